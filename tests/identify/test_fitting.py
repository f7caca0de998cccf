import itertools
import re
import signal as process_signals
import warnings

import joblib
import numpy as np
import pytest
import torch
from nonlinear_structures import compute_r2, record_duffing, record_linear
from scipy import signal

import vibroc
from vibroc.core.budget import CLOCK
from vibroc.identify import sweep


@pytest.mark.parametrize(
    ("kind", "settings", "min_r2"),
    [
        ("lr", {"window": 60}, 0.7),
        ("lr", {"window": 3, "feedback": 3}, 0.7),
        ("mlp", {"window": 40, "epochs": 10}, 0.7),
        pytest.param("mlp", {"window": 3, "feedback": 3, "epochs": 5}, 0.98, marks=pytest.mark.slow),
        pytest.param("rnn", {"width": 16, "epochs": 15}, 0.9, marks=pytest.mark.slow),
        pytest.param(
            "gru", {"window": 20, "width": 12, "layers": 2, "epochs": 3, "batch": 64}, 0.7, marks=pytest.mark.slow
        ),
        ("nlss", {"members": 1, "width": 8}, 0.9995),
    ],
)
def test_family_predicts_unseen_excitation_and_compiles(kind, settings, min_r2):
    model, unseen = vibroc.fit(record_duffing(0), kind, **settings), record_duffing(1, 3000)
    assert compute_r2(model, unseen) > min_r2
    result = vibroc.compile(model).verify(unseen)
    assert result.snr_db >= 60 and result.scores.r2[0] == pytest.approx(compute_r2(model, unseen), abs=1e-3)


def test_lr_is_least_squares(random):
    u, taps = random.normal(size=(3000, 2)), random.normal(size=(5, 2))
    y = sum(signal.lfilter(taps[:, i], 1, u[:, i]) for i in range(2)) + 7
    model = vibroc.fit(vibroc.Recording(u, y, 1), "lr", window=8)
    np.testing.assert_allclose(model.simulate(u)[8:, 0], y[8:], atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("lr", {"window": 9}),
        ("mlp", {"window": 9, "epochs": 2}),
        ("gru", {"window": 4, "width": 4, "epochs": 1, "batch": 16}),
    ],
)
def test_fit_ignores_test_split_and_is_reproducible(kind, settings):
    recording, state = record_linear(0), torch.random.get_rng_state()
    corrupted = vibroc.Recording(recording.u, np.r_[recording.y[:3200], 50 * recording.y[3200:] + 9], 0.01)
    with warnings.catch_warnings(action="ignore"):
        first, second = (vibroc.fit(data, kind, **settings) for data in (recording, corrupted))
    assert vibroc.compile(first).source == vibroc.compile(second).source
    assert first.info["scores"]["test"] != second.info["scores"]["test"]
    assert torch.equal(state, torch.random.get_rng_state())
    if "epochs" in settings:
        assert compute_r2(vibroc.fit(recording, kind, seed=1, **settings), recording) != compute_r2(first, recording)


def test_interrupt_returns_best_model_and_reports_truncation():
    recording, handler = record_duffing(0), process_signals.getsignal(process_signals.SIGINT)
    ticks = itertools.count()

    def read_clock():
        if next(ticks) == 30:
            process_signals.raise_signal(process_signals.SIGINT)
        return 0.0

    with CLOCK.set(read_clock):
        model = vibroc.fit(recording, "rnn", width=8, epochs=10**6, seconds=1e6)
    assert model.kind == "rnn" and np.isfinite(model.simulate(recording)).all()
    assert model.fit_info.has_diagnostic("training_truncated")
    assert process_signals.getsignal(process_signals.SIGINT) is handler


def corrupt_recording(change):
    recording = record_linear(0, 8000)
    return vibroc.Recording(*change(recording.u[:, 0], recording.y[:, 0]), 0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda u, y: (u, np.minimum(y, 1)), "'y' looks clipped"),
        (lambda u, y: (u, np.where(np.arange(8000) > 7000, 0, y)), "'y' is constant from sample 7001"),
        (lambda u, y: (u, y + 2 * np.roll(y, 4000)), "coherence of 'y' with the input is only 0.[12]"),
        (lambda u, y: (np.sin(0.001 * np.pi * 137 * np.arange(8000)), y), "only a few frequencies"),
        (lambda u, y: (np.c_[u, 2 * u + 0.01 * np.roll(u, 9)], y), "inputs are correlated"),
        (lambda u, y: (np.tile(u[:1000], 8), np.tile(y[:1000], 8)), "repeats every 1000 samples"),
    ],
)
def test_data_faults_are_warned_about_and_recorded(change, message):
    with pytest.warns(vibroc.DataWarning) as caught:
        model = vibroc.fit(corrupt_recording(change), "lr", window=5)
    assert any(re.search(message, note) for note in model.info["notes"])
    assert [str(warning.message) for warning in caught] == model.info["notes"]


def test_valid_data_give_no_diagnostics(random):
    binary = random.choice([-1.0, 1.0], 8000)
    for recording in (
        record_linear(0),
        vibroc.Recording(binary, np.round(signal.lfilter([9], [1, -0.8], binary)), 1),
    ):
        assert vibroc.fit(recording, "lr", window=5).info["notes"] == []


@pytest.mark.parametrize(
    ("data", "kind", "settings", "message"),
    [
        (corrupt_recording(lambda u, y: (np.c_[u, 0 * u], y)), "lr", {}, "'u1' is constant"),
        (record_linear(0, 30), "lr", {}, "too short"),
        (record_linear(0, 300), "lr", {"window": 200}, "window of 200 samples is too long"),
        (record_linear(0), "mlp", {"window": 5, "order": 4}, "order and delay apply only to a model with no window"),
        (record_linear(0), "gru", {"width": 500}, "without a window the limit is"),
        (record_linear(0), "lstm", {}, "unknown kind"),
        (record_linear(0), "lr", {"layers": 2}, "no setting 'layers'; it has window, feedback"),
        (record_linear(0), "mlp", {"window": 10**9}, "from 1 to 4096"),
        (
            [record_linear(0), vibroc.Recording([1, 2], [1, 2], 1)],
            "lr",
            {},
            "differ in their channels or their rate",
        ),
        ("plant.csv", "auto", {"dt": 1e-3}, "not str: read a file"),
    ],
)
def test_invalid_data_or_settings_raise_data_error(data, kind, settings, message):
    with pytest.raises(vibroc.DataError, match=message):
        vibroc.fit(data, kind, **settings)


GRID = {"kind": "lr", "window": [2, 10, 30], "seed": [0]}


def test_sweep_resumes_after_interrupt(tmp_path, monkeypatch):
    fitted = []

    def fit_with_interrupt(data, **settings):
        fitted.append(settings["window"])
        if fitted == [2, 10]:
            raise KeyboardInterrupt
        return vibroc.fit(data, **settings)

    monkeypatch.setattr(sweep, "fit", fit_with_interrupt)
    with pytest.raises(KeyboardInterrupt):
        vibroc.sweep(record_linear(0), GRID, tmp_path, jobs=1)
    results = vibroc.sweep(record_linear(0), GRID, tmp_path, jobs=1)
    assert fitted == [2, 10, 10, 30]
    assert [result.load().info["settings"]["window"] for result in results] == [2, 10, 30]
    vibroc.sweep(record_linear(1), GRID, tmp_path, jobs=1)
    assert len(fitted) == 7


@pytest.mark.slow
def test_sweep_is_identical_on_processes_and_dask(tmp_path):
    from distributed import Client

    local = vibroc.sweep(record_linear(0), GRID, tmp_path / "local", jobs=2)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(**options) as client, joblib.parallel_config(backend="dask"):
        remote = vibroc.sweep(record_linear(0), GRID, tmp_path / "remote")
        assert any(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert [result.path.read_bytes() for result in remote] == [result.path.read_bytes() for result in local]


def test_families_fit_measured_three_input_mirror(measured):
    u, y = (np.load(measured / "mirror" / f"{side}_100mV_train.npy")[:, :, :3, 0] for side in "uy")
    recordings = [vibroc.Recording(u[..., index], y[..., index], 1 / 6400) for index in range(3)]
    for kind, settings in [
        ("modal", {"order": 24}),
        ("lr", {"window": 200}),
        ("mlp", {"window": 64, "epochs": 5}),
        ("gru", {"order": 24, "epochs": 1}),
    ]:
        result = vibroc.compile(vibroc.fit(recordings[:2], kind, **settings)).verify(recordings[2])
        assert result.snr_db >= 60 and min(result.scores.r2) > 0.4
