"""The default fit and `nlss` on nonlinear structures."""

import warnings

import numpy as np
import pytest
from nonlinear_structures import (
    DT,
    MODES,
    compute_r2,
    compute_relative_error,
    generate_noise,
    record_duffing,
    record_linear,
    record_response,
    simulate_feedback,
    simulate_modes,
)
from scipy import signal

import vibroc
from vibroc.codegen.runtime import dynamics, virtual_machine
from vibroc.core import lti


def saturate_input(u, gain=4.0):
    return np.tanh(gain * u) / gain + 0.12 * np.tanh(gain * u) ** 2


def add_curvature(y):
    return y + 0.07 * y**2


def compute_gains(model, frequencies_hz):
    response = lti.compute_frequency_response(
        dynamics.linearise_program(model.program), 2 * np.pi * frequencies_hz * model.dt
    )
    return np.abs(response[:, 0, 0])


def assert_returns_to_equilibrium(model, step_count, random):
    program = model.program
    constant_input = np.tile(program.operating_point, (step_count, 1))
    for scale in (1, 100):
        state = program.initial_state + scale * random.normal(size=program.initial_state.size)
        y = virtual_machine.run_program(program, constant_input, state)[1]
        assert np.abs(y - model.simulate(constant_input))[-step_count // 10 :].max() < 0.05 * min(model.rmse)


@pytest.mark.parametrize(
    ("actuator", "sensor", "expected_name"),
    [
        (saturate_input, add_curvature, "Hammerstein-Wiener"),
        pytest.param(lambda u: np.clip(u, -0.4, 0.3), lambda y: y, "Hammerstein nlss", marks=pytest.mark.slow),
        (lambda u: u, np.tanh, "Wiener nlss"),
    ],
)
def test_auto_identifies_static_nonlinearities(actuator, sensor, expected_name, random):
    u, test_u = generate_noise(1, 10_000, 400), generate_noise(2, 6000, 250)
    model = vibroc.fit(record_response(u, sensor(simulate_modes(actuator(u)))))
    assert model.fit_info.diagnostics[0].values["selected"].startswith(expected_name)
    assert compute_relative_error(vibroc.compile(model), test_u, sensor(simulate_modes(actuator(test_u)))) < 0.01
    assert_returns_to_equilibrium(model, 12_000, random)


def test_block_model_does_not_depend_on_seed_and_keeps_linear_fit_info():
    u = generate_noise(1, 6000, 400)
    recording = record_response(u, simulate_modes(np.tanh(u)))
    first, second, linear = (vibroc.fit(recording, kind, seed=i) for i, kind in enumerate(["auto", "nlss", "modal"]))
    np.testing.assert_array_equal(first.simulate(u), second.simulate(u))
    for model in (first, second):
        assert model.kind == "nlss" and not model.fit_info.has_diagnostic("training_truncated")
        np.testing.assert_array_equal(model.fit_info.error_bound.magnitude, linear.fit_info.error_bound.magnitude)
        np.testing.assert_array_equal(model.fit_info.measured_frf.real, linear.fit_info.measured_frf.real)


def test_auto_identifies_different_nonlinearities_on_two_channels():
    def simulate_structure(u):
        forces = np.c_[np.tanh(2 * u[:, 0]), u[:, 1] + 0.3 * u[:, 1] ** 2]
        q = np.column_stack([simulate_modes(forces @ b, [mode]) for b, mode in zip([[1, 0.5], [-1, 2]], MODES)])
        return np.c_[add_curvature(q @ [1, 1]), q @ [0.5, -2]]

    u, test_u = (np.column_stack([generate_noise(seed + i, 8000, 400) for i in range(2)]) for seed in (1, 5))
    model = vibroc.fit(record_response(u, simulate_structure(u)))
    assert compute_relative_error(model, test_u, simulate_structure(test_u)) < 0.01


@pytest.mark.parametrize("period", [None, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore::vibroc.DataWarning")
def test_auto_does_not_learn_hum_or_drift(period):
    u, test_u, time = generate_noise(1, 16_000, 400), generate_noise(2, 6000, 250), np.arange(16_000) * DT
    u = np.resize(u[:period], len(u))
    y = simulate_modes(saturate_input(u))
    disturbance = 0.2 * np.sin(2 * np.pi * 60 * time) + 0.2 * np.linspace(-1, 1, len(u)) ** 3
    model = vibroc.fit(record_response(u, y + y.std() * disturbance))
    assert compute_relative_error(model, test_u, simulate_modes(saturate_input(test_u))) < 0.02
    assert not [mode for mode in model.modes if abs(mode.frequency_hz - 60) < 5 and mode.damping < 0.05]


def test_auto_selects_linear_model_for_linear_structure():
    model = vibroc.fit(record_linear(0))
    assert (model.kind, len(model.modes)) == ("modal", 1)
    assert len(model.fit_info.candidates) > 1 and not model.fit_info.has_diagnostic("training_truncated")


@pytest.mark.parametrize(
    ("sensor", "expected_kind"), [(lambda y: y, "modal"), pytest.param(np.tanh, "nlss", marks=pytest.mark.slow)]
)
@pytest.mark.filterwarnings("ignore::vibroc.DataWarning")
def test_nlss_distinguishes_nonlinearity_from_drift_under_sweep(sensor, expected_kind):
    time = np.arange(8000) * DT
    u = 0.1 * signal.chirp(time, 5, time[-1], 250)
    y, drift = sensor(simulate_modes(u)), np.cumsum(np.random.default_rng(1).normal(size=len(u)))
    model = vibroc.fit(record_response(u, y + 0.1 * y.std() * drift / drift.std()), "nlss", width=2, members=1)
    assert model.kind == expected_kind
    assert ("no significant improvement" in str(model.info["notes"])) == (expected_kind == "modal")


def test_auto_has_true_small_signal_gain_after_two_level_input(random):
    u, frequencies_hz = 0.5 * random.choice([-1, 1], 4000), np.array([10.0, 31, 60])
    model = vibroc.fit(record_response(u, np.tanh(0.5 * simulate_modes(u, MODES[:1]))))
    expected = np.abs(np.fft.rfft(0.5 * simulate_modes(signal.unit_impulse(4000), MODES[:1])))[[20, 62, 120]]
    np.testing.assert_allclose(compute_gains(model, frequencies_hz), expected, rtol=0.02)
    assert model.fit_info.has_diagnostic("two_level_input")
    assert not [candidate for candidate in model.fit_info.candidates if "Hammerstein" in candidate.name]


@pytest.mark.filterwarnings("ignore::vibroc.DataWarning")
def test_auto_identifies_nonlinearity_without_linear_part(random):
    u = random.normal(size=6000)
    model = vibroc.fit(vibroc.Recording(u, signal.lfilter([0.3], [1, -0.7], np.abs(u)), 1), seconds=25)
    assert model.kind == "nlss" and model.info["scores"]["test"]["r2"][0] > 0.99


def test_auto_does_not_overfit_periodic_excitation(random):
    u = np.tile(random.normal(size=700), 6)
    periodic_noise = 0.1 * np.tile(random.normal(size=700), 6)
    with warnings.catch_warnings(action="error"):  # a modal model cannot memorise the period
        model = vibroc.fit(vibroc.Recording(u, signal.lfilter([0, 0.3], [1, -1.2, 0.6], u) + periodic_noise, 0.01))
    assert model.kind == "modal" and compute_r2(model, record_linear(1, noise=0)) > 0.999


def test_nlss_with_cubic_spring_is_stable_and_has_no_out_of_band_peak(random):
    def simulate_structure(u):
        return simulate_feedback(u, lambda y, _: 0.02 * y**3, [(31, 0.05, 1), (97, 0.04, 0.3)])

    u, test_u = generate_noise(1, 10_000, 150), generate_noise(2, 4000, 130)
    model = vibroc.fit(record_response(u, simulate_structure(0.6 * u)), "nlss", width=4, members=1)
    assert compute_relative_error(model, test_u, simulate_structure(0.6 * test_u)) < 0.02
    assert np.abs(model.simulate(1e3 * random.normal(size=50_000))).max() < 1e5
    assert_returns_to_equilibrium(model, 8000, random)
    assert compute_gains(model, np.arange(400, 1000)).max() < 0.01 * compute_gains(model, np.arange(20, 40)).max()


@pytest.mark.slow
def test_nlss_accepts_load_cell_that_measures_shaker_reaction_to_distortion():
    def simulate_shaker(drive):
        y = simulate_feedback(drive, lambda y, change: 0.1 * y**3 + 0.05 * y + change)
        return drive - 0.05 * y - np.diff(y, prepend=0), y

    recording = record_response(*simulate_shaker(generate_noise(1, 10_000, 150)))
    with pytest.raises(vibroc.DataError, match="made under feedback"):
        vibroc.fit(recording, "modal")
    model = vibroc.fit(recording, "nlss", members=1, seconds=60)
    assert compute_relative_error(model, *simulate_shaker(0.8 * generate_noise(2, 4000, 150))) < 0.05


@pytest.mark.parametrize("seconds", [1e-9, 3])
def test_auto_reports_truncation_and_returns_stable_model(seconds):
    model = vibroc.fit(record_duffing(0, 3000), seconds=seconds)
    assert model.fit_info.has_diagnostic("training_truncated")
    assert dynamics.compute_spectral_radius(model.program) < 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::vibroc.DataWarning")
def test_auto_on_slow_modes_at_high_rate_generalises_to_narrower_band():
    def simulate_structure(u):
        modes = [(13.7, 0.008, 3), (47.2, 0.012, -1), (52.9, 0.006, 0.7), (263, 0.015, -0.4), (1130, 0.02, -0.1)]
        return add_curvature(simulate_modes(saturate_input(u, 2), modes, 5e-5))

    u, test_u = generate_noise(1, 200_000, 2000, 5e-5), generate_noise(2, 150_000, 1500, 5e-5)
    model = vibroc.fit(record_response(u, simulate_structure(u), 5e-5))
    assert compute_relative_error(model, test_u, simulate_structure(test_u)) < 0.02


@pytest.mark.filterwarnings("ignore::vibroc.DataWarning")
def test_auto_on_measured_aircraft_has_no_limit_cycle_or_out_of_band_peak(measured, random):
    whole = vibroc.read(measured / "f16" / "F16Data_FullMSine_Level5.mat", "Force", "Acceleration")
    recording = vibroc.Recording(whole.u[8192:40960], whole.y[8192:40960, 1], 1 / 400)
    model, linear = vibroc.fit(recording, "nlss", members=1, seconds=20), vibroc.fit(recording, "modal")
    assert model.kind == "nlss" and model.info["scores"]["test"]["r2"] > linear.info["scores"]["test"]["r2"]
    assert_returns_to_equilibrium(model, 40_000, random)
    frequencies_hz = np.arange(0.05, 200, 0.02)
    assert 2 < frequencies_hz[compute_gains(model, frequencies_hz).argmax()] < 15
