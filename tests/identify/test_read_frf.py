"""Frequency response files, against the analytic response that was written."""

import control
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import vibroc
from vibroc.cli.file_summary import describe_file
from vibroc.identify.io.frf_reader import read_frf

FREQUENCY_HZ = 0.5 * np.arange(1, 121)
OMEGA = 2 * np.pi * FREQUENCY_HZ
MODE = 1e4 / (150**2 - OMEGA**2 + 6j * OMEGA)
MATRIX = np.array([[1, -2], [3, 0.5], [-1.5, 4]])[:, :, None] * MODE  # (outputs, inputs, lines)
COHERENCE = np.linspace(0.5, 1, 120)
MAGNITUDE, DECIBELS = np.abs(MODE), 20 * np.log10(np.abs(MODE))
RADIANS, DEGREES = np.angle(MODE), np.angle(MODE, deg=True)


def write_uff(path, functions, is_binary=False):
    """Write (function type, response node, reference node, values) as data sets 58 or 58b."""
    with path.open("wb") as file:
        for function_type, response, reference, values in functions:
            numbers = np.ascontiguousarray(values).view("<f8")
            lines = ["    -1", f"    58b{1:6}{2:6}{11:12}{numbers.nbytes:12}" if is_binary else "    58", *["NONE"] * 5]
            lines += [
                f"{function_type:5}{0:10}{0:5}{0:10} {'NONE':10}{response:10}{3:4} {'NONE':10}{reference:10}{-1:4}"
            ]
            lines += [f"{6 if np.iscomplexobj(values) else 4:10}{len(values):10}{1:10}{0.5:13.5E}{0.5:13.5E}{0:13.5E}"]
            axes = (18, "Hz"), (12, "g"), (13, "N"), (0, "NONE")
            lines += [f"{data_type:10}{0:5}{0:5}{0:5} {'NONE':20} {unit:20}" for data_type, unit in axes]
            text = "".join("".join(f"{x:20.12E}" for x in row) + "\n" for row in numbers.reshape(-1, 4))
            file.write("\n".join([*lines, ""]).encode() + (numbers.tobytes() if is_binary else text.encode()))
            file.write(b"    -1\n")


def assert_response(frf, expected):
    assert isinstance(frf, control.FrequencyResponseData)
    np.testing.assert_allclose(frf.omega, OMEGA, rtol=1e-9)
    np.testing.assert_allclose(frf.frdata, np.array(expected, ndmin=3), rtol=1e-9)


@pytest.mark.parametrize("is_binary", [False, True])
def test_uff_matrix_with_coherence(is_binary, tmp_path):
    path = tmp_path / "wheel.uff"
    functions = [(4, 10 + row, 1 + column, MATRIX[row, column]) for column in range(2) for row in range(3)]
    functions += [(6, 10, 1, COHERENCE), (6, 10, 2, COHERENCE / 2), (6, 11, 1, COHERENCE / 3), (26, 11, 0, COHERENCE)]
    write_uff(path, functions, is_binary)
    frf = read_frf(path)
    assert_response(frf, MATRIX)
    assert (frf.input_labels, frf.output_labels) == (["1-X", "2-X"], ["10+Z", "11+Z", "12+Z"]) and frf.coherence is None
    assert (frf.input_signals[0].unit, frf.output_signals[0].unit) == ("N", "g")
    frf = read_frf(path, outputs=["11+Z", 0])
    assert_response(frf, MATRIX[[1, 0]])
    np.testing.assert_allclose(frf.coherence, [COHERENCE, COHERENCE / 2])
    with pytest.raises(vibroc.DataError, match="use read_frf"):
        vibroc.read(path)
    assert "1-X, 2-X -> 10+Z, 11+Z, 12+Z, 120 lines from 0.5 to 60 Hz" in describe_file(path, None)[0]


def test_incomplete_uff_matrix_requires_a_selection(tmp_path):
    write_uff(tmp_path / "a.uff", [(4, 10, 1, MODE), (4, 11, 2, 2 * MODE)])
    with pytest.raises(vibroc.DataError, match=r"0 responses from '2-X' to '10\+Z'.*give inputs and outputs"):
        read_frf(tmp_path / "a.uff")
    assert_response(read_frf(tmp_path / "a.uff", "2-X", "11+Z"), 2 * MODE)


@pytest.mark.parametrize(
    "columns",
    [
        {"Frequency (Hz)": FREQUENCY_HZ, "Real": MODE.real, "Imag": MODE.imag},
        {"Hz": FREQUENCY_HZ, "real": MODE.real, "imag": MODE.imag},
        {"f": FREQUENCY_HZ, "Im(H)": MODE.imag, "Re(H)": MODE.real},
        {"omega": OMEGA, "|H|": MAGNITUDE, "phase [rad]": RADIANS},
        {"Frequency [rad/s]": OMEGA, "Magnitude (dB)": DECIBELS, "Phase (°)": DEGREES},
        {"freq_khz": FREQUENCY_HZ / 1000, "gain_dB": DECIBELS, "phase_deg": DEGREES},
        {"Freq/Hz": FREQUENCY_HZ[::-1], "Amplitude (m/N)": MAGNITUDE[::-1], "Phase (deg)": DEGREES[::-1]},
        {"f": FREQUENCY_HZ, "Magnitude (deg/Nm)": MAGNITUDE, "Phase (rad)": RADIANS},
        {"f": FREQUENCY_HZ, "Magnitude (dB re 1 g/N)": DECIBELS, "Phase (deg)": DEGREES, "Imag": MODE.imag},
        {"f": FREQUENCY_HZ, "Magnitude (dB/V)": DECIBELS, "Phase (deg)": DEGREES},
    ],
)
def test_labelled_table(columns, tmp_path):
    pd.DataFrame(columns).to_csv(tmp_path / "frf.csv", index=False, sep=";", decimal=",")
    assert_response(read_frf(tmp_path / "frf.csv"), MODE)
    assert describe_file(tmp_path / "frf.csv", None)[1]["frf"]["lines"] == 120


@pytest.mark.parametrize("template", ["{0.real:.12e}{0.imag:+.12e}i", "{0.real:.15g} {0.imag:+.15g}i", "{0}"])
def test_complex_cells_with_an_empty_coherence_column(template, tmp_path):
    rows = (f"{hz},{template.format(value)},\n" for hz, value in zip(FREQUENCY_HZ, MODE.tolist()))
    (tmp_path / "frf.csv").write_text("f,H,Coherence\n" + "".join(rows))
    assert_response(frf := read_frf(tmp_path / "frf.csv"), MODE)
    assert frf.coherence is None


def test_table_with_several_responses():
    columns = {"Frequency [Hz]": FREQUENCY_HZ}
    for row, output in enumerate(("tip", "root")):
        columns[f"{output} coherence"] = COHERENCE / (row + 1)
        for column, reference in enumerate(("piezo", "shaker")):
            values = MATRIX[row, column]
            columns |= {f"{output}/{reference} real": values.real, f"{output}/{reference} imag": values.imag}
    frf = read_frf(pd.DataFrame(columns))
    assert_response(frf, MATRIX[:2])
    assert (frf.input_labels, frf.output_labels) == (["piezo", "shaker"], ["tip", "root"])
    np.testing.assert_allclose(frf.coherence, [COHERENCE, COHERENCE / 2])


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"Frequency": OMEGA, "re": MODE.real, "im": MODE.imag}, {"frequency_unit": "rad/s"}),
        ({"f": FREQUENCY_HZ, "mag": MAGNITUDE, "phase": RADIANS}, {"phase_unit": "rad"}),
        ({"f": FREQUENCY_HZ, "mag": DECIBELS, "phase [deg]": DEGREES}, {"form": "db-phase"}),
        ({"f": FREQUENCY_HZ, "Log Mag": MAGNITUDE, "phase [deg]": DEGREES}, {"form": "magnitude-phase"}),
        ({"f": FREQUENCY_HZ, "Betrag": MAGNITUDE, "Phase [°]": DEGREES}, {"form": "magnitude-phase"}),
        ({"f": FREQUENCY_HZ, "Trace 1 [dB]": DECIBELS, "Trace 2 [°]": DEGREES}, {"form": "db-phase"}),
        ({"f": FREQUENCY_HZ, "C1 [dB]": 0 * DECIBELS, "C2 [dB]": DECIBELS, "C2 [°]": DEGREES}, {"outputs": "C2"}),
        ({0: FREQUENCY_HZ, 1: MODE.real, 2: MODE.imag}, {"frequency_unit": "Hz", "form": "real-imaginary"}),
        ({0: OMEGA, 1: DECIBELS, 2: DEGREES}, {"frequency_unit": "rad/s", "form": "db-phase"}),
    ],
)
def test_ambiguous_table_names_the_missing_argument(columns, options, tmp_path):
    pd.DataFrame(columns).to_csv(tmp_path / "frf.csv", index=False, header=0 not in columns)
    for omitted in options:
        with pytest.raises(vibroc.DataError, match=rf"(give|or) {omitted}\b"):
            read_frf(tmp_path / "frf.csv", **{name: value for name, value in options.items() if name != omitted})
    assert_response(read_frf(tmp_path / "frf.csv", **options), MODE)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"f": FREQUENCY_HZ, "Magnitude": MAGNITUDE}, {}, "has no counterpart"),
        ({"f": FREQUENCY_HZ // 1, "H": MODE}, {}, "all distinct"),
        ({"f": FREQUENCY_HZ, "H": np.where(FREQUENCY_HZ == 3, np.nan, MODE)}, {}, "not a finite number at 3 Hz"),
        ({"f [Hz]": FREQUENCY_HZ, "H": MODE}, {"frequency_unit": "rad/s"}, "contradicts"),
        ({"f": FREQUENCY_HZ, "H": MODE}, {"form": "polar"}, "form='polar': expected one of"),
        ({"f": FREQUENCY_HZ, "U": MODE, "Y": MODE}, {}, "give outputs"),
        ({"Frequency [mHz]": FREQUENCY_HZ, "H": MODE}, {}, "is ambiguous"),
        ({"time": FREQUENCY_HZ, "y": MAGNITUDE}, {}, "no channel is named as a frequency axis"),
    ],
)
def test_invalid_response_is_rejected(columns, options, message):
    with pytest.raises(vibroc.DataError, match=message):
        read_frf(pd.DataFrame(columns), **options)


@pytest.mark.parametrize(
    ("values", "expected"),
    [(MODE, MODE), (MATRIX, MATRIX), (MATRIX.transpose(2, 0, 1), MATRIX), (MATRIX[:, 0].T, MATRIX[:, :1])],
)
def test_complex_array_in_mat_file(values, expected, tmp_path):
    savemat(tmp_path / "frf.mat", {"w": OMEGA, "H": values, "H_cross_spec": 2 * values})
    assert_response(read_frf(tmp_path / "frf.mat"), expected)


def test_real_analyser_file_has_its_documented_peaks(measured):
    frf = read_frf(measured / "impact" / "case1.mat")
    frequency_hz, magnitude = frf.omega / (2 * np.pi), np.abs(frf.frdata[0, 0])
    assert frf.output_labels == ["Hf_chan_2"] and frf.coherence.shape == (1, 1601) and frf.coherence.max() <= 1
    for low, high, expected in ((20, 100, 34.1), (100, 400, 212.2)):
        in_band = (low < frequency_hz) & (frequency_hz < high)
        assert frequency_hz[in_band][magnitude[in_band].argmax()] == pytest.approx(expected, abs=0.2)
