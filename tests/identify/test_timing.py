import numpy as np
import pandas as pd
import pytest
from scipy import signal
from typer.testing import CliRunner

import vibroc
from vibroc.cli.main import app

INDEX = np.arange(2000)
NOISE = np.random.default_rng(0).uniform(-1, 1, 2000)


def read_timestamps(time, name="time", /, **options):
    return vibroc.read(pd.DataFrame({name: time, "u": compute_tones(time), "y": NOISE[: len(time)]}), **options)


def compute_tones(time):
    return 5 + np.sin(2 * np.pi * 3 * time + 1) + 0.5 * np.cos(2 * np.pi * 39 * time)


@pytest.mark.parametrize(
    ("time", "dt"),
    [
        (1.7e9 + INDEX * 1e-3, 1e-3),
        ((INDEX + 0.2 * NOISE) * 1e-3, 1e-3),
        ((INDEX + 0.4 * NOISE) * 1e-3, 1e-3),
        ((INDEX + 0.7 * (INDEX % 97 == 5)) * 1e-3, 1e-3),
        (np.round(INDEX / 30_000, 5), 1 / 30_000),
        (np.round(INDEX / 30_000, 4), 1 / 30_000),
        (np.round(INDEX / 1024, 3), 1 / 1024),
        (np.round(INDEX / 610.35, 3), 1 / 610.35),
        (np.round(INDEX / 800, 3), 1 / 800),
        (np.float32(200 + INDEX / 30_000), 1 / 30_000),
    ],
)
def test_jitter_rounding_and_start_offset_are_tolerated(time, dt):
    assert read_timestamps(time).dt == pytest.approx(dt, rel=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_dropped_or_repeated_sample_is_detected_under_jitter(seed):
    random = np.random.default_rng(seed)
    count = int(10 ** random.uniform(0.8, 3.2))
    time, index = (INDEX + random.uniform(0, 0.1) * NOISE)[:count] * 1e-3, random.integers(1, count - 1)
    with pytest.raises(vibroc.DataError, match=f"at sample {index}, .*a gap"):
        read_timestamps(np.delete(time, index))
    with pytest.raises(vibroc.DataError, match=f"at sample {index + 1}, .*a repeated timestamp"):
        read_timestamps(np.insert(time, index, time[index]))


@pytest.mark.parametrize(
    ("time", "message"),
    [
        (np.r_[INDEX[:900], INDEX[:900]] * 1e-3, "at sample 900, .*backwards"),
        (np.cumsum(np.where(INDEX < 900, 1e-3, 1.25e-3)), "changes from 0.001 to 0.00125 near sample 899"),
        (INDEX[INDEX % 200 < 150] * 1e-3, "a gap"),
        (INDEX[INDEX % 10 != 5] * 1e-3, "a gap .*If the timestamps are only rounded, give dt"),
        (1.7e12 + INDEX, "no unit, and does not appear to be in seconds"),
        (0.0 * INDEX, "a repeated timestamp"),
    ],
)
def test_invalid_time_base_is_diagnosed(time, message):
    with pytest.raises(vibroc.DataError, match=message):
        read_timestamps(time)


def test_time_unit_is_taken_from_the_title():
    for name in ("Time (ms)", "t [ms]", "time_ms", "Zeit/ms", "Time in ms", "Elapsed time (milliseconds)"):
        assert read_timestamps(4.0 * INDEX, name).dt == 0.004
    assert read_timestamps(4.0 * INDEX, "Uhr [µs]", time="Uhr").dt == 4e-6
    assert read_timestamps(4.0 * INDEX, "time [ticks]", dt=0.5).dt == read_timestamps(NOISE, "T [°C]", dt=0.5).dt == 0.5
    with pytest.raises(vibroc.DataError, match="unknown unit 'ticks'"):
        read_timestamps(4.0 * INDEX, "time [ticks]")


def test_segment_beside_a_gap_can_be_read():
    time = np.delete(INDEX, 100) * 1e-3
    assert np.array_equal(read_timestamps(time, samples=slice(100, None)).u[:, 0], compute_tones(time[100:]))
    for options in ({"samples": slice(50, None)}, {"resample": True}, {"resample": 1e-3}):
        with pytest.raises(vibroc.DataError, match=r"at sample 100, .*a gap"):
            read_timestamps(time, **options)


def test_variable_step_is_resampled_on_request():
    time = np.cumsum(1e-3 * (0.55 + 0.45 * np.sin(INDEX / 50)))
    with pytest.raises(vibroc.DataError, match=r"time jumps.*resample \(--resample\)"):
        read_timestamps(time)
    recording = read_timestamps(time, resample=0.005)
    np.testing.assert_allclose(recording.u[40:-40, 0], compute_tones(time[0] + recording.time)[40:-40], atol=4e-3)


@pytest.mark.parametrize("dt", [1e-3 / 7, 0.99985e-3, 1e-3, 2e-3, np.pi * 1e-3, 0.01])
def test_resampling_keeps_the_passband_and_rejects_aliases(dt):
    time = INDEX * 1e-3
    aliasing_tone = np.sin(2 * np.pi * 0.505 / dt * time) if dt > 1.1e-3 else 0
    recording = vibroc.Recording(compute_tones(time), compute_tones(time) + aliasing_tone, 1e-3).resample(dt)
    assert recording.dt == dt and 0 <= time[-1] - recording.time[-1] + 1e-12 < dt
    inner = np.abs(recording.time - 1) < 1 - 33 * max(dt, 1e-3)
    for x in (recording.u, recording.y):
        np.testing.assert_allclose(x[inner, 0], compute_tones(recording.time[inner]), atol=3e-5)
    np.testing.assert_allclose(recording.u[:, 0], compute_tones(recording.time), atol=0.5)


def test_channels_with_different_rates_and_starts_are_aligned(tmp_path):
    fast, slow = INDEX * 1e-3, 0.1234 + INDEX[:400] * 4e-3
    columns = [fast, compute_tones(fast), slow, compute_tones(slow)]
    table = pd.concat(map(pd.Series, columns), axis=1)
    table.to_csv(tmp_path / "run.csv", header=["time", "u", "time", "y"], index=False)
    recording = vibroc.read(tmp_path / "run.csv", resample=True)
    assert np.array_equal(recording.y[:, 0], compute_tones(slow))
    np.testing.assert_allclose(recording.u, recording.y, atol=3e-5)


def test_crop_detrend_and_decimate():
    recording = vibroc.Recording(NOISE + 0.01 * INDEX, np.c_[NOISE**2, compute_tones(INDEX * 1e-3)], 1e-3)
    assert np.array_equal(recording.crop(0.3, 0.7).u, recording.u[300:700]) and len(recording.crop(1.5, 9)) == 500
    np.testing.assert_allclose(recording.detrend().u, signal.detrend(recording.u, 0), atol=1e-12)
    np.testing.assert_allclose(recording.detrend("mean").y, signal.detrend(recording.y, 0, "constant"), atol=1e-12)
    np.testing.assert_allclose(recording.decimate(4).y[40:-40, 1], recording.y[::4][40:-40, 1], atol=3e-5)
    assert vibroc.Recording(None, NOISE, 1).detrend().decimate(3).u.shape == (667, 0)
    for invalid_call, message in [
        (lambda: recording.crop(3), "not within the 2 s"),
        (lambda: recording.decimate(2.5), "whole number"),
        (lambda: recording.resample(10), "longer than"),
        (lambda: recording.resample(1e-12), "more than the limit"),
    ]:
        with pytest.raises(vibroc.DataError, match=message):
            invalid_call()


def test_command_line_preprocesses_recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"clock": INDEX * 1e-3, "u": NOISE, "y": 2 * NOISE + INDEX}).to_csv("run.csv", index=False)
    steps = "run.csv --time clock --crop 0.2:1.8 --detrend linear"
    CliRunner().invoke(app, f"fit {steps} --decimate 2 --kind lr --window 1", catch_exceptions=False)
    model = vibroc.load("plant.vbm")
    assert model.dt == 0.002 and model.simulate([0.5])[0, 0] == pytest.approx(1, abs=1e-6)
    with pytest.raises(vibroc.DataError, match=r"^run\.csv: its own sample time is 0\.001 s, not 0\.002 s"):
        CliRunner().invoke(app, f"run plant.vbm {steps}", catch_exceptions=False)
    assert "800 samples" in CliRunner().invoke(app, f"run plant.vbm {steps} --resample", catch_exceptions=False).output


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        (INDEX * 0.00999997, 0.01),
        (INDEX * 1.000025e-3, 0.001),
        ((INDEX + 0.2 * NOISE) / 30_000, 1 / 30_000),
        (np.round(INDEX / 25_600, 5), 1 / 25_600),
        (np.round(INDEX / 1024, 3), 1 / 1024),
    ],
)
def test_round_sample_time_within_the_clock_error_is_exact(time, expected):
    assert read_timestamps(time).dt == read_timestamps(time, resample=True).dt == expected
    assert np.array_equal(read_timestamps(time, resample=expected).y[:, 0], NOISE)


@pytest.mark.parametrize("rate", [610.35, 997.0, 1000.1, 44_100.0, 27.452])
def test_sample_rate_that_is_not_round_is_kept(rate):
    assert read_timestamps(INDEX / rate).dt == pytest.approx(1 / rate, rel=1e-10)


@pytest.mark.parametrize(("name", "dt"), [("millis", 4e-3), ("micros", 4e-6), ("clock_us", 4e-6), ("uptimeMs", 4e-3)])
def test_time_unit_is_taken_from_the_name(name, dt):
    assert read_timestamps(4 * INDEX, name, time=name).dt == dt


@pytest.mark.parametrize("name", ["time", "timestamp", "ticks"])
def test_counter_without_a_unit_is_not_taken_as_seconds(name):
    with pytest.raises(vibroc.DataError, match=r"has no unit.*give dt"):
        read_timestamps(INDEX, name, time=name)
    assert read_timestamps(INDEX, name, time=name, dt=0.002).dt == 0.002


def test_first_of_several_gaps_is_reported_with_their_count():
    time = np.delete(INDEX, [50, *range(120, 130), 400]) * 1e-3
    for resample in (False, True):
        with pytest.raises(vibroc.DataError, match=r"at sample 50, .*a gap \(the first of 3 "):
            read_timestamps(time, resample=resample)
