import contextlib
import io
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import networks
import numpy as np
import pytest

import vibroc

RELEASED = Path(__file__).parent / "released"
SLOW_ARCHIVES = {"v3-designs", "v3-feedforward", "v3-gru", "v3-tones", "v4-feedforward", "v4-gru", "v4-tones"}


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    build, window, _ = networks.CASES["GRU-window"]
    model = vibroc.convert(
        networks.create_random_network(build), 1e-3, window, inputs=["Kraft µ", vibroc.Signal("b", "V")]
    )
    model = model.calibrated(np.random.default_rng(0).normal(size=(300, 2)))
    path = tmp_path_factory.mktemp("models") / "ein Modell é.vbm"
    model.save(path)
    return model, path


def rewrite_archive(path, target, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def test_loaded_model_equals_saved_model(saved_model, tmp_path, random):
    model, path = saved_model
    loaded, u = vibroc.load(path), random.normal(size=(50, 2))
    assert np.array_equal(loaded.simulate(u), model.simulate(u)) and loaded.inputs == model.inputs
    assert vibroc.compile(loaded).source == vibroc.compile(model.summarise_calibration()).source
    loaded.save(tmp_path / "again.vbm")
    assert (tmp_path / "again.vbm").read_bytes() == path.read_bytes()


def test_loading_and_compiling_do_not_import_torch(saved_model):
    code = "import sys, vibroc; vibroc.compile(vibroc.load(sys.argv[1])).verify(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, saved_model[1]], check=True)


def test_truncated_or_corrupted_file_is_refused(saved_model, tmp_path, random):
    data, path = saved_model[1].read_bytes(), tmp_path / "damaged.vbm"
    for length in (0, 3, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(vibroc.ModelError, match="truncated"):
            vibroc.load(path)
    u = random.normal(size=(9, 2))
    for index in random.integers(len(data), size=150):
        path.write_bytes(data[:index] + bytes([data[index] ^ 0x11]) + data[index + 1 :])
        try:
            loaded = vibroc.load(path)
        except vibroc.ModelError:
            continue
        assert np.array_equal(loaded.simulate(u), saved_model[0].simulate(u))  # the byte was one that zip ignores


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 4', '"version": 5', "newer vibroc"),
        ('"sample_0"', '"x[0]; exit(1); int y"', "not a valid name"),
        ('"start": 0', '"start": 40', "reads outside"),
        ('"Mul"', '"eval"', "damaged"),
        ('"start": 0', '"start": 0.0', "Expected `int`, got `float`.*source.start"),
        ('"dt": 0.001', '"dt": true', "Expected `float`, got `bool`.*program.dt"),
        ('{"array": 2}', '{"array": 1}', "damaged"),
        ('"horizon": null', '"horizon": -1', "calibration does not match"),
        ('"metadata": null', '"metadata": {"type": "fit", "scores": {"test": {"r2": 1}}}', "scores.*r2"),
        ('"format": "vibroc"', '"format": "other"', "not a vibroc model file"),
    ],
)
def test_edited_description_is_refused(saved_model, tmp_path, old, new, message):
    path = rewrite_archive(
        saved_model[1], tmp_path / "edited.vbm", lambda _, data: data.replace(old.encode(), new.encode())
    )
    with pytest.raises(vibroc.ModelError, match=message):
        vibroc.load(path)


def test_fuzzed_description_loads_completely_or_is_refused(saved_model, tmp_path, random):
    def iterate_entries(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from iterate_entries(node[key])

    with zipfile.ZipFile(saved_model[1]) as archive:
        description = json.loads(archive.read("model.json"))
    nodes, replacements = (
        list(iterate_entries(description)),
        [None, True, 0, -1, 1.5, 2**40, "u", [], {"map": {}}, {"array": 0}],
    )
    loaded = 0
    for index, choice in random.integers([len(nodes), len(replacements)], size=(200, 2)):
        node, key = nodes[index]
        original, node[key] = node[key], replacements[choice]
        text, node[key] = json.dumps(description), original
        rewrite_archive(
            saved_model[1], tmp_path / "x.vbm", lambda name, data, text=text: text if name == "model.json" else data
        )
        with contextlib.suppress(vibroc.ModelError):
            assert np.isfinite(vibroc.load(tmp_path / "x.vbm").simulate(np.ones((3, 2)))).all()
            loaded += 1
    assert 0 < loaded < 40


def test_oversized_file_is_refused_before_unpacking(tmp_path):
    with zipfile.ZipFile(tmp_path / "long.vbm", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("model.json", b" " * (33 << 20))
    for path, message in ((tmp_path / "long.vbm", "limit of 32 MiB"), (tmp_path, "it is a directory")):
        with pytest.raises(vibroc.ModelError, match=message):
            vibroc.load(path)


def test_pickle_is_never_executed(saved_model, tmp_path):
    class CodeOnLoad:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    buffer = io.BytesIO()
    np.save(buffer, np.array([CodeOnLoad()]), allow_pickle=True)
    rewrite_archive(
        saved_model[1], tmp_path / "inner.vbm", lambda name, data: buffer.getvalue() if name == "0.npy" else data
    )
    (tmp_path / "outer.vbm").write_bytes(pickle.dumps(CodeOnLoad()))
    for name in ("inner.vbm", "outer.vbm"):
        with pytest.raises(vibroc.ModelError):
            vibroc.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_failed_save_keeps_the_existing_file(saved_model, tmp_path, monkeypatch):
    def write_to_full_disk(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "plant.vbm").write_text("earlier")
    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)
    with pytest.raises(vibroc.DataError, match="No space left"):
        saved_model[0].save(tmp_path / "plant.vbm")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("plant.vbm", "earlier")]


@pytest.mark.parametrize(
    "archive",
    [
        pytest.param(path, id=path.stem, marks=pytest.mark.slow if path.stem in SLOW_ARCHIVES else ())
        for path in sorted(RELEASED.glob("*.zip"))
    ],
)
def test_files_of_released_versions_load_and_verify(archive, tmp_path):
    """These archives are never regenerated. A new format version adds its own."""
    with zipfile.ZipFile(archive) as files:
        files.extractall(tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    model = vibroc.load(tmp_path / "model.vbm")
    np.testing.assert_allclose(model.simulate(np.array(expected["u"])), expected["y"], rtol=1e-9)
    assert vibroc.compile(model).snr_db >= 60
    model.save(tmp_path / "upgraded.vbm")
    for loaded in (model, vibroc.load(tmp_path / "upgraded.vbm")):
        assert np.array_equal(loaded.simulate(np.array(expected["u"])), model.simulate(np.array(expected["u"])))
        info = json.loads(json.dumps(loaded.info))
        for key in {"settings", "seed", "scores", "notes", "candidates"} & expected.get("info", {}).keys():
            assert info[key] == expected["info"][key]
    vibroc.testing.assert_export_intact(tmp_path / "export")
