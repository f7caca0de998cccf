"""No file of an export holds a recorded sample, as binary data or as text."""

import io
import re
import warnings
import zipfile
from functools import cache

import control
import numpy as np
import pytest
import scipy.signal

import vibroc
from vibroc.codegen.export.targets.registry import TARGETS

U = np.random.default_rng(7).normal(size=3000)
Y = scipy.signal.lfilter([0, 0.1, 0.2], [1, -1.6, 0.8], U) + 0.01 * np.random.default_rng(8).normal(size=3000)
RECORDING = vibroc.Recording(U, Y, 1e-3, ["force"], ["strain"])
SAMPLES = np.sort(np.r_[U, Y])
DECIMAL = re.compile(rb"-?\d+\.\d+(?:[eE][-+]?\d+)?")
HEXADECIMAL = re.compile(rb"0[xX]([0-9a-fA-F]{8})")


def count_recorded_samples(data):
    """Count matches among doubles of either byte order at any offset, decimals, and pairs of hexadecimal words."""
    if data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return sum(count_recorded_samples(archive.read(name)) for name in archive.namelist())
    words = np.array([int(word, 16) for word in HEXADECIMAL.findall(data)], np.uint32)
    buffers = data, words.astype("<u4").tobytes(), words.astype(">u4").tobytes()
    candidates = [np.array([float(text) for text in DECIMAL.findall(data)])]
    for buffer in buffers:
        for offset in range(8):
            tail = buffer[offset:]
            candidates += [np.frombuffer(tail, dtype, len(tail) // 8) for dtype in ("<f8", ">f8")]
    with np.errstate(invalid="ignore"):
        values = np.concatenate(candidates)
        values = values[np.abs(values) < 100]
    tolerance = 1e-11 * np.abs(values)
    lower, upper = np.searchsorted(SAMPLES, values - tolerance), np.searchsorted(SAMPLES, values + tolerance)
    return int(np.count_nonzero(upper > lower))


@cache
def compile_case(case):
    if case == "calibrated":
        return vibroc.compile(vibroc.convert(control.tf([0.1, 0.2], [1, -1.6, 0.8], 1e-3)), calibration=RECORDING)
    with warnings.catch_warnings(action="ignore"):
        model = vibroc.fit(RECORDING, "lr", window=20, forecast=case == "forecaster")
    return vibroc.compile(model, calibration=RECORDING if case == "recalibrated" else None)


def test_the_search_finds_each_encoding():
    high, low = np.frombuffer(U[5:6].astype(">f8").tobytes(), ">u4")
    archive = io.BytesIO()
    np.savez_compressed(archive, U[:1])
    encodings = b"abc" + U[:1].astype(">f8").tobytes(), b"%.13g," % Y[9], b"0x%08xu, 0x%08xu" % (high, low)
    assert [count_recorded_samples(data) for data in (*encodings, archive.getvalue())] == [1, 1, 1, 1]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "case", ["calibrated", "forecaster", *(pytest.param(c, marks=pytest.mark.slow) for c in ("fitted", "recalibrated"))]
)
def test_no_file_holds_a_recorded_sample(case, target, tmp_path):
    compiled = compile_case(case)
    wiring = {"adc": {compiled.inputs[0].name: (5, 1.0)}, "dac": {compiled.outputs[0].name: (1, 1.0)}}
    compiled.export(tmp_path, target, **(wiring if target == "rtlib" else {}))
    counts = {path.name: count_recorded_samples(path.read_bytes()) for path in tmp_path.iterdir()}
    assert len(counts) >= 8 and not any(counts.values()), counts
