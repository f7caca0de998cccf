import json
import subprocess
import sys
from importlib import metadata
from xml.etree import ElementTree

import control
import networks
import numpy as np
import pytest
import torch
from commands import run_command, run_process
from scipy import signal, sparse
from scipy.io import savemat

import vibroc


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    directory, random = tmp_path_factory.mktemp("lab"), np.random.default_rng(0)
    u = random.normal(size=5000)
    y = signal.lfilter([0, 0.1], [1, -1.9, 0.99], u) + 0.01 * random.normal(size=5000)
    np.savetxt(
        directory / "run.csv",
        np.c_[np.arange(5000) * 1e-3, u, y],
        delimiter=",",
        header="time,Force [N],Strain",
        comments="",
    )
    run_command(directory, "fit run.csv -i Force -y Strain --kind modal -o plant.vbm")
    return directory


def test_commands_take_a_recording_to_verified_c_and_a_controller(work_directory):
    assert json.loads(run_command(work_directory, "info run.csv --json").stdout)["dt"] == pytest.approx(1e-3)
    (mode,) = json.loads(run_command(work_directory, "info plant.vbm --json").stdout)["modes"]
    assert mode["frequency_hz"] == pytest.approx(np.abs(np.log(np.roots([1, -1.9, 0.99])[0])) / 2e-3 / np.pi, rel=1e-4)
    assert "no input can overflow" in run_command(work_directory, "compile plant.vbm").stdout
    assert "Force [N]" in (work_directory / "plant_c" / "plant.h").read_text()
    result = json.loads(run_command(work_directory, "verify plant_c run.csv --json").stdout)
    assert result["passed"] and result["snr_db"] > 80 and result["scores"]["r2"][0] > 0.999
    run_command(work_directory, "run plant_c run.csv -o simulated.csv")
    expected = vibroc.compile(vibroc.load(work_directory / "plant.vbm")).simulate(
        vibroc.read(work_directory / "run.csv", "Force", "Strain")
    )
    assert np.array_equal(np.loadtxt(work_directory / "simulated.csv", delimiter=",", skiprows=1)[:, 1:], expected)
    assert json.loads(run_command(work_directory, "damp plant.vbm --limit 2 --json").stdout)["energy_reduction_db"] > 6
    assert "Force [N] from -2 to 2" in run_command(work_directory, "info controller.vbm").stdout
    assert "0 of" in run_command(work_directory, "verify controller.vbm").stdout


@pytest.mark.slow
def test_report_analyses_the_loop_on_every_plant(work_directory, tmp_path):
    plant = vibroc.load(work_directory / "plant.vbm")
    plant.save(tmp_path / "plant.vbm")
    vibroc.convert(-plant.to_control(), inputs=plant.inputs, outputs=plant.outputs).save(tmp_path / "reversed.vbm")
    run_command(tmp_path, "damp plant.vbm --limit 2")
    assert "safe? No." in run_command(tmp_path, "report plant.vbm reversed.vbm --controller controller.vbm").stdout
    assert "one recording" in run_command(tmp_path, "report plant.vbm a.csv b.csv -o page.html", status=1).stderr


def test_run_calibrates_a_converted_model_and_fit_scores_a_separate_test(work_directory):
    vibroc.convert(control.tf([0.1, 0], [1, -1.9, 0.99], 1e-3)).save(work_directory / "own.vbm")
    assert "choose with --input" in run_command(work_directory, "run own.vbm run.csv", status=1).stderr
    assert (
        json.loads(run_command(work_directory, "run own.vbm run.csv -i Force -y Strain --json").stdout)["scores"]["r2"][
            0
        ]
        > 0.999
    )
    table = np.loadtxt(work_directory / "run.csv", delimiter=",", skiprows=1) * [1, 1, -1]
    np.savetxt(work_directory / "other.csv", table, delimiter=",", header="time,Force [N],Strain", comments="")
    command_line = "fit run.csv -i Force -y Strain -k modal --test other.csv -o tested.vbm --json"
    assert json.loads(run_command(work_directory, command_line).stdout)["scores"]["test"]["r2"][0] < 0


def test_regression_sets_exit_status_and_writes_junit(work_directory):
    run_command(work_directory, "compile plant.vbm -o old")
    run_command(work_directory, "fit run.csv -i Force -y Strain --kind lr --window 20 -o window.vbm")
    run_command(work_directory, "compile window.vbm -o new")
    process = run_command(
        work_directory, "verify new --against old --junit report.xml --tolerance size_growth=9", status=1
    )
    assert len(process.stderr.splitlines()) == 1
    failed = {
        case.get("name")
        for case in ElementTree.parse(work_directory / "report.xml").getroot()
        if case.find("failure") is not None
    }
    assert {"outputs", "modes"} <= failed and "constant bytes" not in failed


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compile_takes_an_onnx_file(work_directory):
    net = networks.create_random_network(lambda: networks.create_mlp(12, 16, 2))
    torch.onnx.export(net, (torch.zeros(1, 12),), work_directory / "net.onnx", dynamo=False)
    assert "--calibration" in run_command(work_directory, "compile net.onnx", status=1).stderr
    run_command(work_directory, "compile net.onnx --calibration run.csv -i Force")
    u = vibroc.read(work_directory / "run.csv", "Force", "Strain").u
    expected = networks.evaluate_network(net, u, 12, "bf")
    assert np.std(vibroc.Compiled.from_export(work_directory / "net_c").simulate(u) - expected) < 1e-3 * expected.std()


@pytest.mark.parametrize(
    ("command_line", "environment", "message"),
    [
        ("compile plant.vbm -o out", {"CC": "no-such-compiler"}, "'no-such-compiler', was not found"),
        ("compile plant.vbm -o out", {"CC": "false"}, "the C compiler false failed"),
        ("fit gap.csv -i Force -y Strain -o out", {}, "'Strain' is NaN or empty at sample 2"),
        ("fit run.csv -i Farce -y Strain -o out", {}, "no channel 'Farce'"),
        ("fit run.csv -i Force -y Strain -o run.csv", {}, "is also being read"),
        ("fit run.csv -i Force -y Strain", {}, "plant.vbm exists"),
        ("run plant.vbm run.csv -o .", {}, "not a plain file"),
        ("compile cut.vbm -o out", {}, "cut.vbm: it is truncated"),
        ("run plant.vbm missing.csv -o out", {}, "No such file"),
        ("run plant.vbm plant.vbm -o out", {}, "it is a model file"),
        ("damp plant.vbm --disturbance-spectrum missing.csv -o out", {}, "not found"),
    ],
)
def test_failure_prints_one_line_and_writes_nothing(work_directory, tmp_path, command_line, environment, message):
    model, lines = (
        (work_directory / "plant.vbm").read_bytes(),
        (work_directory / "run.csv").read_text().splitlines(keepends=True),
    )
    gap = [*lines[:3], "0.002,1,nan\n", *lines[4:]]
    files = {
        "plant.vbm": model,
        "cut.vbm": model[:999],
        "run.csv": "".join(lines).encode(),
        "gap.csv": "".join(gap).encode(),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    run = run_process if environment else run_command
    (error,) = run(tmp_path, command_line, status=1, **environment).stderr.splitlines()
    assert error.startswith("error: ") and message in error
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_missing_compiler_error_says_what_to_install(work_directory, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(vibroc.BuildError, match="install gcc or clang"):
        vibroc.compile(vibroc.load(work_directory / "plant.vbm"))


def test_version_is_that_of_the_package(tmp_path):
    assert run_command(tmp_path, "--version").stdout == f"vibroc {metadata.version('vibroc')}\n"


def test_help_does_not_import_numerical_libraries():
    code = "import sys, vibroc.cli.main; sys.exit(' '.join({'numpy', 'torch', 'control'} & set(sys.modules)) or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "kind", ["modal", "lr --window 100", "mlp --window 50 --epochs 10", "gru --width 16 --epochs 3"]
)
def test_commands_work_on_the_silverbox(measured, tmp_path, kind):
    data = str(measured / "silverbox" / "SNLS80mV.csv")
    run_command(tmp_path, ["fit", data, *f"-i V1 -y V2 --dt 0.0016384 --samples 40650:105712 --kind {kind}".split()])
    run_command(tmp_path, "compile plant.vbm")
    result = json.loads(run_command(tmp_path, ["verify", "plant_c", data, "--json"]).stdout)
    assert result["samples"] == 131_072 and result["snr_db"] >= 60
    assert (result["kernels"] == "portable") == (kind == "modal")  # one mode is straight-line C
    run_result = json.loads(
        run_command(tmp_path, ["run", "plant_c", data, "--samples", "105712:127400", "--json"]).stdout
    )
    assert run_result["scores"]["r2"][0] > 0.9


@pytest.mark.slow
def test_demo_predicts_the_reduction_and_exports_every_model(tmp_path):
    rows = {row["name"]: row for row in json.loads(run_process(tmp_path, "demo --json").stdout)}
    expected_db = rows["reference"]["reductions_db"]
    assert list(map(float, expected_db)) == pytest.approx([10.4, 25, 133], rel=0.02)
    assert max(expected_db.values()) >= 15 and min(expected_db.values()) >= 10
    for name in ("lr", "mlp", "gru", "modal"):
        assert rows[name]["new_r2"] >= 0.995 and rows[name]["reductions_db"] == pytest.approx(expected_db, abs=1)
    assert max(rows[name]["saturating_error"] for name in ("mlp", "gru")) < 0.02 < 0.15 < rows["lr"]["saturating_error"]
    for name in ("lr", "mlp", "gru", "modal", "controller"):
        assert rows[name]["snr_db"] >= 60
        vibroc.testing.assert_export_intact(tmp_path / "vibroc-demo" / name)
    assert (tmp_path / "vibroc-demo" / "open_and_closed_loop.png").stat().st_size > 10_000


def test_build_takes_matrices_from_a_mat_file(tmp_path):
    stiffness = sparse.csc_array([[2e4, -1e4], [-1e4, 2e4]])
    matrices = {"mass": np.eye(2), "damping": 1e-4 * stiffness, "stiffness": stiffness}
    savemat(tmp_path / "fe.mat", matrices | {"input_matrix": [[1], [0]], "output_matrix": [[0, 1]]})
    modes = json.loads(run_command(tmp_path, "build fe.mat --dt 0.001 --json").stdout)["modes"]
    assert [mode["frequency_hz"] for mode in modes] == pytest.approx(np.sqrt([1e4, 3e4]) / (2 * np.pi))


def test_fit_takes_an_frf_table(tmp_path, random):
    hz = np.arange(1, 200, 0.25)
    response = signal.freqz([0, 0.1], [1, -1.9, 0.99], hz, fs=1000)[1] * (1 + 1e-3 * random.normal(size=len(hz)))
    table = np.c_[hz, response.real, response.imag]
    np.savetxt(tmp_path / "frf.csv", table, delimiter=",", header="frequency,real,imag", comments="")
    assert "(--frequency-unit)" in run_command(tmp_path, "fit frf.csv --dt 0.001", status=1).stderr
    assert "(--frf)" in run_command(tmp_path, "fit frf.csv -i Force -y Strain --dt 0.001", status=1).stderr
    result = json.loads(run_command(tmp_path, "fit frf.csv --frequency-unit Hz --dt 1/1000 --json").stdout)
    assert result["dt"] == 0.001
    assert "holds an FRF" in run_command(tmp_path, "report plant.vbm frf.csv", status=1).stderr
    (mode,) = result["modes"]
    assert mode["frequency_hz"] == pytest.approx(np.abs(np.log(np.roots([1, -1.9, 0.99])[0])) / 2e-3 / np.pi, rel=1e-4)
