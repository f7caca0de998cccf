"""The linear fit against structures whose modes are known."""

import itertools
from dataclasses import replace

import control
import numpy as np
import pytest
import random_structures as reference
import scipy.io
from scipy import signal

import vibroc
from vibroc.codegen.runtime.dynamics import linearise_program
from vibroc.core.budget import CLOCK
from vibroc.core.lti import compute_frequency_response
from vibroc.identify.diagnostics.quality import assess_fit
from vibroc.identify.families.modal.poles import PoleSet
from vibroc.identify.families.modal.rational import RationalFit
from vibroc.identify.families.modal.spectra import Record

pytestmark = pytest.mark.filterwarnings("ignore::vibroc.DataWarning")
HZ, DAMPING, DT = np.array([11.0, 47.0, 52.0, 180.0]), np.array([0.01, 0.02, 0.005, 0.03]), 1e-3
ANGLES = 2 * np.pi * np.fft.rfftfreq(20_000)
SHAPE = 0.22 * np.array([[1.0, 0.9, 0.7, 0.6, 0.5]])
RIG = reference.Structure(np.array([18.0, 47, 112, 205, 390]), np.array([8, 6, 5, 5, 4]) / 1e3, SHAPE.T, SHAPE)


def build_system(random, inputs=1, outputs=1, hz=HZ, damping=DAMPING, dt=DT):
    w = 2 * np.pi * hz
    a = np.block([[np.diag(0 * w), np.diag(w)], [-np.diag(w), -np.diag(2 * damping * w)]])
    b, c = (random.choice([-1, 1], (len(w), n)) * random.uniform(0.5, 1, (len(w), n)) for n in (inputs, outputs))
    return control.ss(a, np.r_[0 * b, b], np.c_[c.T, 0 * c.T], 0).sample(dt)


def simulate_system(system, u):
    return reference.simulate_system(control.ssdata(system), u)


def add_noise(y, random, ratio=0.01):
    return y + ratio * y.std(axis=0) * random.normal(size=y.shape)


def fit_modal(u, y, dt=reference.DT, **options):
    return vibroc.fit(vibroc.Recording(u, y, dt), "modal", **options)


def compute_frf(model, frequency_hz):
    return compute_frequency_response(linearise_program(model.program), 2 * np.pi * model.dt * frequency_hz)


def assert_modes(model, hz=HZ, damping=DAMPING, damping_tolerance=0.05):
    modes = [mode for mode in model.modes if mode.is_structural]
    np.testing.assert_allclose([mode.frequency_hz for mode in modes], hz, rtol=1e-3)
    np.testing.assert_allclose([mode.damping for mode in modes], damping, rtol=damping_tolerance)


def assert_matches_structure(model, structure, tolerance=0.01):
    hz = np.linspace(*structure.band_hz, 3000)
    expected = structure.compute_frf(hz)
    assert np.linalg.norm(compute_frf(model, hz) - expected) < tolerance * np.linalg.norm(expected)
    actual_hz = [mode.frequency_hz for mode in model.modes if mode.is_structural]
    actual_hz = [value for value in actual_hz if value < structure.band_hz[1]]
    np.testing.assert_allclose(actual_hz, structure.frequencies_hz[structure.in_band], rtol=2e-3)


def get_grade(model):
    return assess_fit(model.fit_info, is_linear=True).grade


def mark_slow_except(values, *quick_values):
    return [pytest.param(value, marks=() if value in quick_values else pytest.mark.slow) for value in values]


@pytest.mark.parametrize("excitation", mark_slow_except(reference.EXCITATIONS, "sweep_up", "multisine", "impacts"))
def test_each_excitation_gives_every_mode_and_a_score_on_a_response(excitation):
    structure = replace(RIG, feedthrough=2.0, ac_coupling_hz=2.0)
    experiment = reference.record_experiment(structure, excitation=excitation, disturbances=(), noise_ratio=0.01)
    model = fit_modal(experiment.u, experiment.y)
    assert_matches_structure(model, structure)
    assert min(scores["r2"][0] for scores in model.info["scores"].values()) > 0.999
    assert get_grade(model) == "good"


@pytest.mark.parametrize("excitation", mark_slow_except(["noise", "impacts"], "noise"))
@pytest.mark.parametrize("disturbance", reference.DISTURBANCES)
def test_disturbance_becomes_no_mode(disturbance, excitation):
    options = {"excitation": excitation, "disturbances": [disturbance], "disturbance_ratio": 0.2, "noise_ratio": 0.01}
    experiment = reference.record_experiment(RIG, 1, **options)
    model = fit_modal(experiment.u, experiment.y)
    assert_matches_structure(model, RIG, 0.02)
    assert get_grade(model) == "good"


def test_tone_after_single_impact_becomes_no_pair_of_modes():
    structure = reference.generate_structure(6021)
    experiment = reference.record_experiment(structure, 6021)
    assert (experiment.excitation_kind, experiment.disturbance_kinds) == ("impacts", ("tones",))
    actual_hz = [mode.frequency_hz for mode in fit_modal(experiment.u, experiment.y).modes if mode.is_structural]
    assert actual_hz == pytest.approx(structure.frequencies_hz[structure.in_band], rel=1e-3)


def test_error_bound_holds_is_tight_in_band_and_covers_an_unexcited_mode():
    structure = replace(RIG, feedthrough=2.0, band_hz=(3.0, 135.0))
    experiment = reference.record_experiment(structure, excitation="multisine", disturbances=(), noise_ratio=0.01)
    model, hz = fit_modal(experiment.u, experiment.y), np.linspace(0, 1000, 20_000)
    bound, expected = model.fit_info.error_bound, structure.compute_frf(hz)[:, 0, 0]
    limit = np.interp(hz, bound.frequency_hz, bound.magnitude[:, 0, 0])
    assert (np.abs(compute_frf(model, hz)[:, 0, 0] - expected) < limit).all()
    is_in_band = (hz > 10) & (hz < 120)
    assert np.median(limit[is_in_band] / np.abs(expected[is_in_band])) < 0.02
    measured_frf = model.fit_info.measured_frf
    error = np.abs(measured_frf.real + 1j * measured_frf.imag - structure.compute_frf(measured_frf.frequency_hz))
    assert 0.3 < np.median(error / measured_frf.std) < 1.5 and measured_frf.frequency_hz.max() < 140


@pytest.mark.slow
def test_standard_deviations_match_the_scatter_of_repeated_fits(random):
    system, errors = build_system(random, hz=HZ[1:], damping=DAMPING[1:]), []
    for u in random.normal(size=(8, 3000)):
        modes = fit_modal(u, add_noise(simulate_system(system, u), random, 0.1), DT).modes
        for mode, hz, damping in zip(modes, HZ[1:], DAMPING[1:], strict=True):
            errors += [(mode.frequency_hz - hz) / mode.frequency_std_hz, (mode.damping - damping) / mode.damping_std]
    assert 0.7 < np.sqrt(np.mean(np.square(errors))) < 1.4


def record_under_feedback(dither_rms, disturbance_rms):
    a, b, c, _ = RIG.matrices
    gain, observer_gain = control.dlqr(a, b, c.T @ c, 0.05)[0], control.dlqe(a, b, c, 1, 1e-3)[0]
    dither, disturbance = (reference.generate_excitation("noise", RIG, seed) for seed in (1, 2))
    controller = a - b @ gain - observer_gain @ c, observer_gain, -gain, 0
    u, y = reference.record_closed_loop(RIG, controller, dither_rms * dither, disturbance_rms * disturbance)
    return vibroc.Recording(u, y, RIG.dt, excitation=dither_rms * dither)


@pytest.mark.slow
def test_excitation_gives_the_open_loop_plant_under_feedback():
    recording = record_under_feedback(1.0, 0.1)
    model = vibroc.fit(recording)
    assert_modes(model, RIG.frequencies_hz[:4], RIG.damping_ratios[:4], 0.1)
    assert get_grade(model) == "approximate"
    with pytest.raises(vibroc.DataError, match="feedback would bias a 'nlss' model"):
        vibroc.fit(recording, "nlss")
    with pytest.raises(vibroc.DataError, match="excitation of input 'u' is constant"):
        vibroc.fit(record_under_feedback(0.0, 1.0))


def test_fit_under_saturated_and_interrupted_feedback_has_only_the_true_modes(random):
    system = build_system(random, hz=np.array([40.0, 110.0]), damping=np.array([0.01, 0.005]))
    (a, b, c, d), dither = control.ssdata(system), random.normal(size=6000)
    gain, state, u, y = control.dlqr(a, b, np.eye(len(a)), 1e-2)[0], np.zeros(len(a)), np.zeros(6000), np.zeros(6000)
    for k in range(len(u)):
        u[k] = np.clip(dither[k] - (k % 1500 > 400) * (gain @ state)[0], -0.7, 0.7)
        y[k], state = c[0] @ state + d[0, 0] * u[k], a @ state + b[:, 0] * u[k]
    model = vibroc.fit(vibroc.Recording(u, y + 1e-3 * y.std() * random.normal(size=len(y)), DT, excitation=dither))
    assert len([mode for mode in model.modes if mode.is_structural]) == 2
    assert_modes(model, [40, 110], [0.01, 0.005], 0.005)


@pytest.mark.parametrize("levels", [(1.0, 0.1), (0.5, 0.5), (0.0, 1.0)])
def test_unstated_feedback_is_refused_with_its_cause(levels):
    recording = record_under_feedback(*levels)
    with pytest.raises(vibroc.DataError, match="made under feedback"):
        fit_modal(recording.u, recording.y)


@pytest.mark.slow
@pytest.mark.parametrize("levels", [(1.0, 0.1), (0.0, 1.0)])
def test_default_fit_refuses_unstated_feedback(levels):
    recording = record_under_feedback(*levels)
    with pytest.raises(vibroc.DataError, match="made under feedback"):
        vibroc.fit(vibroc.Recording(recording.u[:10_000], recording.y[:10_000], RIG.dt))


def test_unstated_feedback_with_no_disturbance_gives_the_open_loop_plant():
    recording = record_under_feedback(1.0, 0.0)
    assert_matches_structure(fit_modal(recording.u, recording.y), RIG)


@pytest.mark.parametrize("pretrigger", [0, 50, 600])
def test_impact_with_a_noisy_force_sensor(pretrigger, random):
    system, u = build_system(random, hz=np.array([170.0]), damping=np.array([0.0015])), np.zeros(3000)
    u[pretrigger : pretrigger + 3] = 0.5, 1, 0.5
    model = fit_modal(u + 0.01 * random.normal(size=3000), add_noise(simulate_system(system, u), random), DT)
    assert_modes(model, [170], [0.0015])
    assert abs(compute_frf(model, np.array([170.0])).item()) == pytest.approx(abs(system(np.exp(0.34j * np.pi))), 0.03)
    assert model.info["scores"]["test"]["r2"][0] > 0.99 and get_grade(model) == "good"


def record_many_modes(mode_count, random):
    u, hz = random.normal(size=8000), np.geomspace(200, 4000, mode_count)
    y = sum(
        random.choice([-1, 1])
        * signal.lfilter([0, w**1.5], [1, -2 * np.exp(-w / 200) * np.cos(w), np.exp(-w / 100)], u)
        for w in 2e-4 * np.pi * hz
    )
    return vibroc.Recording(u, add_noise(y, random), 1e-4), hz


@pytest.mark.slow
@pytest.mark.parametrize("mode_count", [60, 100])
def test_search_finds_many_modes(mode_count, random):
    recording, hz = record_many_modes(mode_count, random)
    assert_modes(vibroc.fit(recording, "modal"), hz, np.full(mode_count, 0.005), 0.2)


def test_truncated_search_is_diagnosed_and_never_good(random):
    recording = record_many_modes(30, random)[0]
    with CLOCK.set(itertools.count().__next__), pytest.warns(vibroc.DataWarning, match="ended the search for modes"):
        model = vibroc.fit(recording, "modal", seconds=50)
    assert model.fit_info.has_diagnostic("search_truncated") and get_grade(model) != "good"


def test_model_of_several_different_plants_is_poor():
    plants = [RIG.shift_frequencies(scale) for scale in (0.93, 1.0, 1.07)]
    experiments = [
        reference.record_experiment(plant, seed, excitation="noise", disturbances=(), sample_count=8192)
        for seed, plant in enumerate(plants)
    ]
    assert get_grade(vibroc.fit([vibroc.Recording(e.u, e.y, RIG.dt) for e in experiments], "modal")) == "poor"


@pytest.mark.slow
def test_model_of_a_nonlinear_plant_or_of_too_low_an_order_is_not_good(random):
    u = reference.generate_excitation("noise", RIG, sample_count=16384)
    assert get_grade(fit_modal(u, add_noise(RIG.simulate(np.tanh(u)), random))) == "approximate"
    assert get_grade(fit_modal(u, add_noise(RIG.simulate(u), random), order=6)) != "good"


def test_scores_are_of_samples_that_the_scored_fit_did_not_see(random):
    u = random.normal(size=5000)
    y = simulate_system(build_system(random), u)
    y[4000:] *= 0.8
    scores = fit_modal(u, add_noise(y, random), DT).info["scores"]
    assert scores["training"]["r2"][0] > 0.999 and scores["test"]["r2"][0] == pytest.approx(1 - 0.25**2, abs=0.005)


def test_delay_offset_and_a_start_in_mid_vibration(random):
    system, u = build_system(random), 3 + random.normal(size=14_000)
    y = add_noise(simulate_system(system, np.r_[np.full(17, 3), u[:-17]] - 3), random) + 40
    recording = vibroc.Recording(u, y, DT)[4000:]
    model = vibroc.fit(recording, "modal")
    assert_modes(model)
    assert model.info["scores"]["test"]["r2"][0] > 0.9998 and not model.program.feedthrough
    assert model.program.initial_state.size <= 8 + 18
    for runner in (model, vibroc.compile(model)):
        error = runner.simulate(recording[100:600], start=recording[:100]) - recording.y[100:600]
        assert error.std() < 0.03 * y.std() < 0.2 * (runner.simulate(recording[100:600]) - recording.y[100:600]).std()


def test_several_inputs_outputs_and_recordings_give_one_state_pair_and_the_shape_of_each_mode(random):
    system, inputs = build_system(random, 2, 3), random.normal(size=(3, 6000, 2)) * [1, 1e-4]
    system.B[:, 1] *= 1e4
    recordings = [vibroc.Recording(u, add_noise(simulate_system(system, u), random), DT)[500:] for u in inputs]
    model = vibroc.fit(recordings, "modal")
    assert_modes(model)
    assert np.std(model.simulate(inputs[0]) - simulate_system(system, inputs[0])) < 0.002 * recordings[0].y.std()
    for mode, expected in zip(model.modes, system.C.T):
        np.testing.assert_allclose(mode.shape / mode.shape[0], expected / expected[0], atol=0.02)


@pytest.mark.slow
def test_ten_hertz_at_thirty_kilohertz(random):
    hz, damping = np.array([10.0, 900.0]), np.array([0.005, 0.01])
    system, u = build_system(random, hz=hz, damping=damping, dt=1 / 30_000), random.normal(size=300_000)
    assert_modes(fit_modal(u, add_noise(simulate_system(system, u), random), 1 / 30_000), hz, damping)


def test_noise_free_data_are_fitted_almost_exactly(random):
    system, (u, other) = build_system(random), random.normal(size=(2, 4000))
    model, expected = fit_modal(u, simulate_system(system, u), DT), simulate_system(system, other)
    assert len(model.modes) == 4 and np.std(model.simulate(other)[2000:] - expected[2000:]) < 0.01 * expected.std()
    assert model.info["scores"]["test"]["r2"][0] > 1 - 1e-8


def test_data_from_an_unstable_system_still_give_a_stable_model(random):
    u = random.normal(size=3000)
    model = fit_modal(u, signal.lfilter([1], [1, -1.8, 1.001], u), DT)
    assert np.abs(np.linalg.eigvals(linearise_program(model.program)[0])).max(initial=0) < 1


@pytest.mark.parametrize("is_impact", [False, True])
def test_pole_gradient_matches_finite_differences(is_impact, random):
    u = random.normal(size=(200, 2)) * (np.arange(200)[:, None] < (5 if is_impact else 200))
    spectra = [Record(u, simulate_system(build_system(random, 2, 2), u)).select_spectrum()]
    spectra = [replace(spectra[0], variance=1e-14 * random.uniform(1, 5, spectra[0].y.shape))]
    poles = PoleSet().append(np.array([0.95 + 0.3j, 0.5 + 0.8j, 0.99, -0.3]))
    costs = [[RationalFit(spectra, poles.apply_step(s * step, 0)).cost for s in (1, -1)] for step in 1e-5 * np.eye(6)]
    assert spectra[0].starts_at_equilibrium == is_impact
    np.testing.assert_allclose(RationalFit(spectra, poles).pole_equations[1], np.diff(costs)[:, 0] / 4e-5, rtol=1e-2)


def fit_band_limited(expected, max_angle, random, noise_ratio):
    """Return the fitted response at `ANGLES`, from a multisine of every line up to `max_angle`."""
    lines = (max_angle > ANGLES) * np.exp(2j * np.pi * random.random(len(ANGLES)))
    u, y = np.fft.irfft(lines), add_noise(np.fft.irfft(lines * expected), random, noise_ratio)
    model = vibroc.fit(vibroc.Recording(u, y, DT, excitation=u), "modal")
    return compute_frf(model, ANGLES / (2 * np.pi * DT))[:, 0, 0]


@pytest.mark.slow
def test_resonance_outside_the_excited_band_is_kept_low(random):
    """Least squares alone fits half a sample of skew with a peak 500 times as high as any true one."""
    expected = (build_system(random) + 0.3)(np.exp(1j * ANGLES)) * np.exp(0.5j * ANGLES)
    assert np.abs(fit_band_limited(expected, 2.9, random, 0.1)).max() < 10 * np.abs(expected).max()


def test_true_mode_just_beyond_the_excited_band_keeps_its_height(random):
    expected, is_near = build_system(random)(np.exp(1j * ANGLES)), np.abs(ANGLES / (2 * np.pi * DT) - 52) < 1
    actual = fit_band_limited(expected, 2 * np.pi * 49.5 * DT, random, 0.001)
    np.testing.assert_allclose(actual[is_near], expected[is_near], rtol=0.05)


def test_true_mode_that_rings_for_many_periods_keeps_its_damping(random):
    lines = (np.fft.rfftfreq(4000, DT) < 250) * np.exp(2j * np.pi * random.random(2001))
    u, system = np.resize(np.fft.irfft(lines), 60_000), build_system(random, damping=np.r_[2e-4, DAMPING[1:]])
    assert fit_modal(u, add_noise(simulate_system(system, u), random), DT).modes[0].damping == pytest.approx(2e-4, 0.05)


@pytest.mark.parametrize("hz", [[30.0], [9.0, 13, 40, 45, 50, 55, 120, 170, 190]])
def test_a_few_tones_are_fitted_where_they_are(hz, random):
    u = np.sin(2 * np.pi * np.outer(np.arange(8000) * DT, hz)).sum(axis=1)
    model = fit_modal(u, add_noise(simulate_system(build_system(random), u), random), DT)
    assert model.info["scores"]["test"]["r2"][0] > 0.99


@pytest.mark.slow
def test_recording_that_is_short_against_the_decay_time_is_fitted():
    rig = vibroc.sim.Rig(vibroc.sim.Plate(max_hz=600))
    assert vibroc.fit(rig.record(rig.noise(60_000)), "modal").info["scores"]["test"]["r2"][0] > 0.99


def test_measured_impact_has_the_modes_of_the_analysers_frf(measured):
    data = scipy.io.loadmat(measured / "impact" / "case1.mat", squeeze_me=True)
    model = fit_modal(data["Time_chan_1"], data["Time_chan_2"], 1 / 1280)
    actual_hz = np.array([mode.frequency_hz for mode in model.modes if mode.is_structural])
    assert np.abs(actual_hz[:, None] - [34.1, 212.2]).min(axis=0).max() < 0.3
    assert model.info["scores"]["test"]["r2"][0] > 0.9


def test_five_hammer_hits_agree(measured):
    frequencies_hz = []
    for hit in range(1, 6):
        recording = vibroc.read(measured / "hammer" / f"measurements_{hit}.npy", 1, 2, dt=1 / 25_600)
        peak_hz = np.abs(np.fft.rfft(recording.y[:, 0])).argmax()
        modes = vibroc.fit(recording, "modal", order=24).modes
        frequencies_hz.append(min((mode.frequency_hz for mode in modes), key=lambda hz: abs(hz - peak_hz)))
    assert np.ptp(frequencies_hz) < 0.005 * np.mean(frequencies_hz)


def test_distortion_on_single_lines_of_the_aircraft_becomes_no_mode(measured):
    recording = vibroc.read(measured / "f16" / "F16Data_FullMSine_Level3.mat", "Voltage", "Acceleration")
    model, hz = vibroc.fit(recording, "modal"), np.geomspace(0.5, 200, 100_000)
    assert hz[np.linalg.norm(compute_frf(model, hz), axis=1).argmax()] == pytest.approx(7.3, abs=0.1)
    assert min(mode.damping for mode in model.modes) > 5e-4


@pytest.mark.parametrize("noise_ratio", [0.0, 0.02])
def test_heavily_damped_mode_is_not_duplicated(noise_ratio):
    random = np.random.default_rng(0)
    u = random.normal(size=4000)
    assert len(fit_modal(u, add_noise(signal.lfilter([0, 0.3], [1, -1.2, 0.6], u), random, noise_ratio)).modes) == 1


def test_aircraft_at_highest_level_has_consistent_scores_and_a_bound_below_its_peak(measured):
    recording = vibroc.read(measured / "f16" / "F16Data_FullMSine_Level7.mat", "Force", "Acceleration")
    model, hz = vibroc.fit(recording, "modal"), np.linspace(7, 7.4, 50)
    scores, bound = model.info["scores"], model.fit_info.error_bound
    np.testing.assert_allclose(scores["test"]["r2"], scores["validation"]["r2"], atol=0.02)
    limit = np.interp(hz, bound.frequency_hz, bound.magnitude[:, 1, 0])
    assert (limit < 0.5 * np.abs(compute_frf(model, hz)[:, 1, 0])).all()
