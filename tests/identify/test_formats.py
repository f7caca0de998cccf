import os
import struct
import subprocess
import sys
import wave
import zipfile
import zlib

import lab_files
import numpy as np
import pandas as pd
import pytest
from lab_files import DT, FORCE, FRAME, STRAIN, TIME, WRITERS
from scipy.io import savemat

import vibroc
from vibroc.identify.io import limits
from vibroc.identify.io.reader import read_contents


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("Messungen été")
    for name, write in WRITERS.items():
        write(directory / name)
    return directory


def assert_matches_source(recording):
    assert np.array_equal(recording.u[:, 0], FORCE) and np.array_equal(recording.y[:, 0], STRAIN)
    assert recording.dt == pytest.approx(DT)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_recording(name, directory):
    recording = vibroc.read(directory / name, "force", "STRAIN")
    assert_matches_source(recording)
    assert recording.inputs[0].unit == ("" if name.startswith(("scope", "plain")) or name == "run.npz" else "N")


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_file_is_rejected_or_gives_only_original_samples(name, directory, tmp_path, capfd):
    data, rejected_count = (directory / name).read_bytes(), 0
    for length in [*range(0, len(data), len(data) // 11), len(data) - 3]:
        (tmp_path / name).write_bytes(data[:length])
        try:
            recording = vibroc.read(tmp_path / name, "Force", "Strain")
        except vibroc.DataError as error:
            assert "\n" not in str(error) and str(error).count(str(tmp_path)) == 1
            rejected_count += 1
        else:
            assert np.array_equal(np.c_[recording.u, recording.y], np.c_[FORCE, STRAIN][: len(recording)])
    assert rejected_count >= 8 and capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "saved_as", "message"),
    [
        ("run.xlsx", "run.csv", "it is a zip archive, such as a workbook or a model file, not a text table"),
        ("run.csv", "run.mat", "not a MAT file"),
        ("run.csv", "run.mf4", "not an MDF file"),
        ("run.csv", "run.npy", "not a NumPy file"),
        ("run.csv", "run.wav", "not a WAV file"),
        ("run.csv", "run.uff", "not a universal file"),
        ("run.csv", "run.xyz", "does not end in one of"),
        ("run.xlsx", "run.npz", "no numeric series"),
    ],
)
def test_wrong_format_is_named_in_the_error(name, saved_as, message, directory, tmp_path):
    (tmp_path / saved_as).write_bytes((directory / name).read_bytes())
    with pytest.raises(vibroc.DataError, match=message):
        vibroc.read(tmp_path / saved_as)


@pytest.mark.parametrize("name", ["run.lvm", "old.mdf", "desk.mat"])
def test_file_signature_overrides_the_suffix(name, directory, tmp_path):
    (tmp_path / "run.dat").write_bytes((directory / name).read_bytes())
    assert_matches_source(vibroc.read(tmp_path / "run.dat", "Force", "Strain"))


def test_channels_are_selected_by_name_path_or_index(directory):
    path = directory / "desk.mat"
    for name in ("Model Root/Force/In1", "force/in1", "rec1_001/Model Root/Force/In1", 0, np.int64(0), "0"):
        assert_matches_source(vibroc.read(path, name, 2))
    with pytest.raises(
        vibroc.DataError, match=r"matches channels 0 and 1 and 2 \('Model Root/Force/In1', 'Model Root/Sl"
    ):
        vibroc.read(path, "In1", 2)
    with pytest.raises(vibroc.DataError, match="no channel 'orce'; the channels are 'Model Root/Force/In1'"):
        vibroc.read(path, "orce", 2)


def test_unit_reaches_the_c_header(directory):
    model = vibroc.fit(vibroc.read(directory / "run.tdms", "Force", "Strain", resample=DT / 4), "lr", window=1)
    assert "Force [N]" in vibroc.compile(model, name="plant").source.files["plant.h"]


@pytest.mark.parametrize("name", ["desk.mat", "desk_v73.mat", "desk.mf4"])
def test_two_rasters_are_resampled_only_on_request(name, directory):
    with pytest.raises(vibroc.DataError, match=r"24 samples every 0\.004 s.*12 samples every 0\.008 s.*give resample"):
        vibroc.read(directory / name, "Force", "Slow")
    recording = vibroc.read(directory / name, "Force", "Slow", resample=True)
    assert recording.dt == pytest.approx(2 * DT) and np.array_equal(recording.y[:, 0], STRAIN[::2])


def test_simulink_structs_keep_their_own_time_base(tmp_path):
    def make_logged_struct(time, values):
        return {"time": time[:, None], "signals": {"values": values, "label": ""}}

    wide = np.outer(FORCE, np.arange(30))  # more channels than samples
    run = {
        "u": make_logged_struct(TIME, FORCE.astype(np.int16)),
        "y": make_logged_struct(TIME, wide),
        "slow": make_logged_struct(2 * TIME, STRAIN),
    }
    savemat(tmp_path / "run.mat", {"run": run})
    recording = vibroc.read(tmp_path / "run.mat")
    assert np.array_equal(recording.y, wide) and np.array_equal(recording.u[:, 0], np.trunc(FORCE))
    assert np.array_equal(vibroc.read(tmp_path / "run.mat", "u", "run.y.signals.values").y, wide)
    with pytest.raises(vibroc.DataError, match="differ in length, rate or start"):
        vibroc.read(tmp_path / "run.mat", "u", "slow")


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.uff", lambda path: lab_files.write_uff(path, function_type=9), "not a time record"),
        (
            "a.lvm",
            lambda path: lab_files.write_lvm(path, second_start="10:00:00,052"),
            "gap or a new rate at sample 12",
        ),
        ("a.mf4", lambda path: lab_files.write_mdf(path, np.arange(24) == 5), "'Force' is NaN or empty at sample 5"),
        ("a.xlsx", lambda path: FRAME.mask(FRAME.eq(FORCE[5])).to_excel(path), r"empty at sample 5 \(line 7\)"),
    ],
)
def test_spectra_gaps_and_invalid_samples_are_rejected(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(vibroc.DataError, match=message):
        vibroc.read(tmp_path / name, "Force", "Strain")


def test_frame_time_base_is_a_column_or_the_index():
    after, plain = pd.to_timedelta(4 * np.arange(24), "ms"), FRAME.drop(columns="time")
    dated = pd.Timestamp("2024-02-29 23:59:59.95", tz="UTC") + after
    for frame in (
        FRAME,
        FRAME.set_index("time"),
        plain.set_index(after),
        plain.set_index(dated),
        plain.assign(at=dated),
    ):
        assert_matches_source(vibroc.read(frame, "Force", "Strain"))
    with pytest.raises(vibroc.DataError, match="the data frame: it has no time base"):
        vibroc.read(plain, "Force", "Strain")
    with pytest.raises(vibroc.DataError, match="NaN or empty at sample 2"):
        vibroc.read(FRAME.convert_dtypes().mask(FRAME.eq(FORCE[2])), "Force", "Strain")


def test_missing_library_error_gives_the_install_command(directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "nptdms", None)
    with pytest.raises(vibroc.DataError, match="run `pip install npTDMS`"):
        vibroc.read(directory / "run.tdms")


@pytest.mark.parametrize(
    "name",
    ["desk.mat", "desk_v73.mat", "desk.mf4", "run.npz", "run.parquet", "run.feather", "run.h5", "run.tdms", "run.xlsx"],
)
def test_size_limit_applies_to_decompressed_data(name, directory, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 300)
    with pytest.raises(vibroc.DataError, match="unpacks to more than the limit"):
        read_contents(directory / name)


def test_input_past_a_limit_is_rejected_before_parsing(directory, tmp_path):
    (tmp_path / "long.csv").write_text("1.5," * 300_000)
    (tmp_path / "wide.csv").write_text(("1," * 20_000 + "\n") * 3)
    with zipfile.ZipFile(directory / "run.xlsx") as old, zipfile.ZipFile(tmp_path / "far.xlsx", "w") as new:
        for part in old.namelist():
            new.writestr(part, old.read(part).replace(b':D27"', b':XFD1048576"'))
    cases = {"long.csv": "longer than the limit", "wide.csv": "limit of 16384 channels", "far.xlsx": "limit of 8 GiB"}
    if sys.platform != "win32":  # where an empty file of this size would fill the disk
        (tmp_path / "huge.csv").touch()
        os.truncate(tmp_path / "huge.csv", limits.MAX_BYTES + 1)
        os.mkfifo(tmp_path / "pipe.csv")
        cases |= {"huge.csv": "larger than the limit of 8 GiB", "pipe.csv": "not a regular file"}
    for name, message in cases.items():
        with pytest.raises(vibroc.DataError, match=message):
            read_contents(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "samples", "dt", "first"),
    [
        ("dspace_di_rec1_006.mf4", 4952, 1e-3, {"Position1": 45, "Speed Out": 0, "Volt": 0.45587839}),
        ("dspace_v73_di_exp1_006.mat", 4952, 1e-3, {"Position1": 45, "Speed Out": 0, "Volt": 0.45587839}),
        ("dspace_v5_sq_amp24_freq016.mat", 374, 36.43e-3, {"Velocity": 257.1798225, "enc I//F/w1": 256.8499023}),
        ("dspace_controldesk75_t_base.csv", 60002, 1e-3, {"Task Info/Timer Task 1/turnaroundTime": 1.44e-6}),
        ("simulink_R03_pid_ffw.mat", 1001, 0.01, {"u": 1.1660063}),
        ("labview_long_single_header_multi_ch.lvm", 16384, 1 / 1024, {"F": 0.05253, "m_1": 0.234571, "m_2": 0.24444}),
        ("labview_short.lvm", 10, 3.90625e-5, {0: 0.914018, 1: 1.204792}),
        ("labview_raw1.tdms", 2000, 2e-5, {"First Channel": -0.1840266}),
        ("uff_Sample_UFF58_ascii.uff", 79292, 1.52588e-5, {0: -0.0147553}),
        ("scope_rigol_DS1102E-D.csv", 600, 2e-6, {"CH1": -1.28, "CH2": 5.4}),
        ("picoscope_Wellenform.csv", 7817, 1.28e-6, {"Channel A": -0.00045778}),
    ],
)
def test_files_from_real_instruments(name, samples, dt, first, measured):
    recording = vibroc.read(measured / "formats" / name, [], list(first))
    assert len(recording) == samples and recording.dt == pytest.approx(dt, rel=1e-4)
    np.testing.assert_allclose(recording.y[0], list(first.values()), rtol=1e-7)


def test_real_mf4_equals_its_mat_export_and_real_spectrum_is_rejected(measured):
    names = ("dspace_di_rec1_006.mf4", "dspace_v73_di_exp1_006.mat")
    a, b = (vibroc.read(measured / "formats" / name, "Volt", ["Position1", "Speed Out"]) for name in names)
    assert (a.u.tobytes(), a.y.tobytes(), a.dt, a.outputs) == (b.u.tobytes(), b.y.tobytes(), b.dt, b.outputs)
    with pytest.raises(vibroc.DataError, match="not a time record"):
        read_contents(measured / "formats" / "uff_sample_dataset58_psd.uff")


@pytest.mark.parametrize("name", ["run.csv", "desk.csv", "run.lvm", "scope.mat"])
def test_damaged_file_is_read_or_rejected_in_one_line(name, directory, tmp_path, random):
    data, rejected_count = (directory / name).read_bytes(), 0
    for offset, byte in zip(random.integers(len(data), size=100), random.choice(list(b',;\t \n".-e0#(:\0\xff'), 100)):
        (tmp_path / name).write_bytes(data[:offset] + bytes([byte]) + data[offset + 1 :])
        try:
            vibroc.read(tmp_path / name, "Force", "Strain")
        except vibroc.DataError as error:
            assert "\n" not in str(error) and not isinstance(error.__cause__, IndexError | KeyError | AttributeError)
            rejected_count += 1
    assert rejected_count > 10


@pytest.mark.parametrize("name", ["dspace_di_rec1_006.mf4", "dspace_controldesk75_t_base.csv"])
def test_real_controldesk_recordings_have_their_nominal_sample_time(name, measured):
    assert vibroc.read(measured / "formats" / name, [], 0).dt == 0.001


@pytest.mark.parametrize(("raster", "step", "expected"), [(0.0123, 0.01231, 0.0123), (0.001, 0.004, 0.004)])
def test_mdf_raster_is_used_if_the_timestamps_confirm_it(raster, step, expected, tmp_path):
    from asammdf import MDF, Signal

    with MDF(version="4.10") as file:
        file.append([Signal(STRAIN, step * np.arange(24), name="y")])
        file.groups[0].channels[0].comment = f"<CNcomment><TX/><raster>{raster}</raster></CNcomment>"
        file.save(tmp_path / "run.mf4")
    assert vibroc.read(tmp_path / "run.mf4", []).dt == expected


@pytest.mark.parametrize(
    ("raster", "step", "expected"),
    [("HostService", 0.99985e-3, 1e-3), ("1.25ms", 1.2501e-3, 1.25e-3), ("", 1 / 610.35, pytest.approx(1 / 610.35))],
)
def test_controldesk_clock_error_does_not_reach_the_sample_time(raster, step, expected, tmp_path):
    axis = {"Data": step * np.arange(24), "Raster": raster}
    savemat(tmp_path / "run.mat", {"rec": {"X": axis, "Y": {"Name": "y", "Data": STRAIN}}})
    assert vibroc.read(tmp_path / "run.mat", []).dt == expected


@pytest.mark.parametrize(
    "variables",
    [
        {"Time_domain": np.float32(TIME - 3)},
        {"Time_Sample_Rate": 250.0},
        {"SamplingFrequency": 250},
        {"Tinterval": DT},
        {"t": 4.0 * np.arange(24), "Fs": 250},
    ],
)
def test_mat_time_base_under_other_names(variables, tmp_path):
    savemat(tmp_path / "run.mat", {"u": FORCE, "y": STRAIN} | variables)
    assert_matches_source(vibroc.read(tmp_path / "run.mat"))


def test_testlab_struct_states_an_increment(tmp_path):
    axis = {"start_value": 0.0, "increment": DT, "number_of_values": 24}
    values = {"values": np.c_[FORCE, STRAIN]}
    savemat(tmp_path / "run.mat", {"Signal": {"x_values": axis, "y_values": values}})
    assert_matches_source(vibroc.read(tmp_path / "run.mat", "Signal[0]", 1))
    savemat(tmp_path / "psd.mat", {"PSD": {"x_values": axis | {"quantity": {"label": "Hz"}}, "y_values": values}})
    with pytest.raises(vibroc.DataError, match="not a time record"):
        vibroc.read(tmp_path / "psd.mat", 0, 1)


def test_lvm_without_x_value_label(directory, tmp_path):
    (tmp_path / "run.lvm").write_text((directory / "run.lvm").read_text().replace("X_Value", ""))
    assert_matches_source(vibroc.read(tmp_path / "run.lvm", "Force", "Strain"))


@pytest.mark.parametrize("byte_count", [1, 2, 3, 4])
def test_wav_full_scale_is_one(byte_count, tmp_path):
    expected = np.tile([[-1, 0.5], [0, -0.25]], (20, 1))
    codes = (expected * 2 ** (8 * byte_count - 1)).astype(int) + (128 if byte_count == 1 else 0)
    with wave.open(str(tmp_path / "run.wav"), "wb") as file:
        file.setparams((2, byte_count, 250, 0, "NONE", ""))
        file.writeframes(b"".join(int(c).to_bytes(byte_count, "little", signed=byte_count > 1) for c in codes.flat))
    recording = vibroc.read(tmp_path / "run.wav", 0, 1)
    assert np.array_equal(np.c_[recording.u, recording.y], expected) and recording.dt == DT
    (tmp_path / "run.wav").write_bytes((tmp_path / "run.wav").read_bytes()[: -20 * byte_count])
    with pytest.raises(vibroc.DataError, match="truncated"):
        vibroc.read(tmp_path / "run.wav", 0, 1)


@pytest.mark.parametrize(
    ("name", "removed_bytes"), [("run.tdms", 20), ("desk.csv", 60), ("run.csv", 3), ("run.lvm", 4)]
)
def test_intact_samples_of_a_truncated_file_are_read_only_on_request(name, removed_bytes, directory, tmp_path):
    (tmp_path / name).write_bytes((directory / name).read_bytes()[:-removed_bytes])
    recording = vibroc.read(tmp_path / name, "Force", "Strain", samples=slice(0, 15))
    assert np.array_equal(np.c_[recording.u, recording.y], np.c_[FORCE, STRAIN][:15])
    for samples in (slice(None), slice(0, 100), slice(-5, None)):
        with pytest.raises(vibroc.DataError, match=r"truncated.*give samples=slice\(0, 2\d\)"):
            vibroc.read(tmp_path / name, "Force", "Strain", samples=samples)


def test_damaged_mat_files_do_not_crash_the_process(tmp_path):
    """Flip bits in an uncompressed file, in a compressed stream, and in data that is compressed afterwards."""
    variables = {"rig": {"u": FORCE[:2], "note": "ab", "z": 1j * FORCE[:2]}}
    savemat(tmp_path / "plain.mat", variables)
    savemat(tmp_path / "compressed.mat", variables, do_compression=True)
    for name in ("plain", "compressed"):
        original = (tmp_path / f"{name}.mat").read_bytes()
        for offset in range(128, len(original), 4):
            for mask in (1, 8):
                data = bytearray(original)
                data[offset] ^= mask
                (tmp_path / f"{name}_{offset}_{mask}.mat").write_bytes(data)
                if name == "plain":
                    body = zlib.compress(data[128:])
                    recompressed = data[:128] + struct.pack("<II", 15, len(body)) + body
                    (tmp_path / f"recompressed_{offset}_{mask}.mat").write_bytes(recompressed)
    script = """
import pathlib, sys, vibroc
for path in pathlib.Path(sys.argv[1]).glob("*_*.mat"):
    try:
        print(path.name, vibroc.read(path, [], "u", dt=1).y[:, 0].tolist())
    except vibroc.DataError:
        print(path.name, "rejected")
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    outcomes = dict(line.split(" ", 1) for line in result.stdout.splitlines())
    compressed_outcomes = {outcome for name, outcome in outcomes.items() if name.startswith("compressed")}
    assert len(outcomes) == len(list(tmp_path.glob("*_*.mat")))
    assert compressed_outcomes - {str(FORCE[:2].tolist())} == {"rejected"}
