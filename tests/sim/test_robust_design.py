"""Dampers from recordings, judged on the true structure."""

from copy import replace

import control
import numpy as np
import pytest
import true_loop
from captures import delay_controller
from random_structures import Structure, generate_structure, record_experiment
from scipy import signal

import vibroc

pytestmark = pytest.mark.filterwarnings("ignore::vibroc.DataWarning")

STRUCTURE = Structure(
    frequencies_hz=np.array([18.0, 47.0, 112.0, 205.0, 390.0]),
    damping_ratios=np.array([0.008, 0.006, 0.005, 0.005, 0.004]),
    input_shapes=0.22 * np.array([[1.0], [0.9], [0.7], [0.6], [0.5]]),
    output_shapes=0.22 * np.array([[1.0, -0.8, 0.6, 0.7, -0.5]]),
)
DT = STRUCTURE.dt


def record_structure(structure, seed=0, excitation="noise"):
    experiment = record_experiment(structure, seed, excitation=excitation, disturbances=(), noise_ratio=0.01)
    return vibroc.Recording(experiment.u, experiment.y, DT)


def convert_structure(structure, **names):
    return vibroc.convert(control.ss(*structure.matrices, DT), **names)


def get_matrices(designed):
    return true_loop.get_controller_matrices(vibroc.compile(designed))


@pytest.mark.parametrize(
    ("sensor", "feedthrough"),
    [("feedthrough", 1.0), *(pytest.param(name, 0.0, marks=pytest.mark.slow) for name in ("strain", "acceleration"))],
)
def test_modes_above_excited_band_keep_their_margins(sensor, feedthrough, random):
    shapes = 0.22 * random.uniform(0.4, 1.2, (2, 8)) * random.choice([-1, 1], (2, 8))
    hz = np.array([18, 47, 112, 160, 230, 330, 470, 640.0])
    structure = Structure(hz, random.uniform(0.002, 0.006, 8), shapes[:1].T, shapes[1:], feedthrough, sensor, (2, 135))
    designed = vibroc.damp(vibroc.fit(record_structure(structure, excitation="multisine"), "modal"))
    controller = get_matrices(designed)
    loop = true_loop.evaluate_loop(structure.matrices, controller, DT, hz[:3])
    assert loop.peak_sensitivity <= 2 and loop.reductions_db.max() > 12
    assert true_loop.compute_shifted_sensitivity(structure, controller, draw_count=4) <= 3
    assert designed.info["stable_on_measured_frf"] and designed.info["measured_peak_sensitivity"] <= 1.6


@pytest.mark.slow
def test_barely_excited_mode_keeps_its_margin_when_it_moves():
    structure = generate_structure(6009)  # impacts leave the damping of its mode at 657 Hz uncertain by a factor of 2
    experiment = record_experiment(structure, 6009)
    controller = get_matrices(vibroc.damp(vibroc.fit(vibroc.Recording(experiment.u, experiment.y, DT), "modal")))
    assert true_loop.compute_shifted_sensitivity(structure, controller, draw_count=6) <= 3


@pytest.mark.slow
def test_drift_under_a_stepped_sine_is_no_mode_and_leaves_room_to_damp():
    structure = generate_structure(6095)
    experiment = record_experiment(structure, 6095)
    model = vibroc.fit(vibroc.Recording(experiment.u, experiment.y, DT), "modal")
    modes_hz = structure.frequencies_hz[structure.in_band]
    assert [mode.frequency_hz for mode in model.modes if mode.is_structural] == pytest.approx(modes_hz, rel=0.01)
    loop = true_loop.evaluate_loop(structure.matrices, get_matrices(vibroc.damp(model)), DT, modes_hz)
    assert loop.peak_sensitivity <= 2 and loop.reductions_db.min() > 10


def test_default_design_is_safe_with_any_delay_up_to_one_sample():
    shapes = STRUCTURE.input_shapes[[1, 4]]
    structure = Structure(np.array([120.0, 420.0]), np.array([0.006, 0.004]), shapes, shapes.T)
    default, exact = (get_matrices(vibroc.damp(convert_structure(structure), delay, 4.0)) for delay in (None, 1))
    for delay in (0, 0.3, 0.6, 1):
        loop = true_loop.evaluate_loop(true_loop.advance_structure(structure, 1 - delay), default, DT, [120, 420])
        assert loop.peak_sensitivity <= 2 and loop.reductions_db.min() > 10
    assert true_loop.evaluate_loop(true_loop.advance_structure(structure, 1), exact, DT).peak_sensitivity > 3


@pytest.mark.slow
def test_design_on_an_frf_needs_a_limit_and_allows_for_the_hold():
    hz, limit = np.linspace(3, 450, 1500), 0.01
    model = vibroc.fit(control.frd(STRUCTURE.compute_frf(hz)[:, 0, 0], 2 * np.pi * hz), dt=DT)
    with pytest.raises(vibroc.DataError, match="limit is required"):
        vibroc.damp(model)
    designed = vibroc.damp(model, limit=limit)
    response = STRUCTURE.simulate(limit * np.random.default_rng(0).normal(size=10_000))
    assert designed.program.supervisor.trip < np.abs(response).max()
    for extra_delay, advance in ((0, 1), (1, 0.5), (1, 0)):
        controller = delay_controller(get_matrices(designed), extra_delay)
        loop = true_loop.evaluate_loop(true_loop.advance_structure(STRUCTURE, advance), controller, DT)
        assert loop.peak_sensitivity <= 2


def test_sensor_offset_does_not_reach_actuator(random):
    structure = replace(STRUCTURE, sensor="acceleration", ac_coupling_hz=1.0)
    damper = vibroc.compile(vibroc.damp(convert_structure(structure), limit=4.0))
    disturbance = 0.3 * random.normal(size=20_000)
    offset = 0.2 * np.abs(structure.simulate(disturbance)).max()
    reference, response = (
        vibroc.closed_loop(convert_structure(structure), damper, disturbance, offset=value) for value in (0, offset)
    )
    command, reference_command = response.outputs[1, -5000:], reference.outputs[1, -5000:]
    assert response.tripped_at is None and np.abs(command - reference_command).max() < 0.01 * reference_command.std()


@pytest.mark.slow
def test_highpass_of_zero_allows_dc_gain():
    assert vibroc.damp(convert_structure(STRUCTURE), limit=1.0, modes=18, highpass=0).info["relative_dc_gain"] > 1e-3


def test_one_damper_serves_listed_plants_and_those_between():
    models = [convert_structure(STRUCTURE.shift_frequencies(factor)) for factor in (0.9, 1.0, 1.1)]
    controller = get_matrices(vibroc.damp(models, limit=5.0, band=(10, 130)))
    for plant in map(STRUCTURE.shift_frequencies, np.linspace(0.9, 1.1, 11)):
        loop = true_loop.evaluate_loop(plant.matrices, controller, DT, plant.frequencies_hz[:2])
        assert loop.peak_sensitivity <= 2 and loop.reductions_db.min() >= 12


@pytest.mark.slow
def test_fit_of_pooled_operating_points_is_refused():
    recordings = [record_structure(STRUCTURE.shift_frequencies(x), seed) for seed, x in enumerate((0.93, 1.0, 1.07))]
    with pytest.raises(vibroc.ModelError, match=r"does not explain its data.*Record each operating point"):
        vibroc.damp(vibroc.fit(recordings, "modal", seconds=3))


@pytest.mark.slow
def test_design_does_not_depend_on_rounding(random):
    a, b, c, d = generate_structure(4, input_count=1, output_count=1).matrices
    rotation = np.linalg.qr(random.normal(size=a.shape))[0]
    systems = control.ss(a, b, c, d, DT), control.ss(rotation @ a @ rotation.T, rotation @ b, c @ rotation.T, d, DT)
    first, second = (
        true_loop.compute_frf(get_matrices(vibroc.damp(system, limit=1.0)), np.geomspace(1, 999, 200), DT)
        for system in systems
    )
    assert np.abs(first - second).max() < 0.01 * np.abs(first).max()


@pytest.mark.parametrize(
    ("max_sensitivity", "frequency_error"), [(2.0, 0.0), pytest.param(1.2, 0.1, marks=pytest.mark.slow)]
)
def test_requirements_can_be_set(max_sensitivity, frequency_error):
    settings = {"max_sensitivity": max_sensitivity, "frequency_error": frequency_error}
    controller = get_matrices(vibroc.damp(convert_structure(STRUCTURE), limit=1.0, band=(10, 60), **settings))
    loop = true_loop.evaluate_loop(STRUCTURE.matrices, controller, DT)
    assert 0.93 * max_sensitivity < loop.peak_sensitivity <= max_sensitivity
    assert loop.disk_margin >= 0.97 / (max_sensitivity - 0.5)  # the tuner limits it on a coarser grid
    assert true_loop.compute_shifted_sensitivity(STRUCTURE, controller, frequency_error, 2) <= 2 * max_sensitivity


@pytest.mark.slow
def test_performance_output_is_lowered_through_another_sensor():
    shapes = 0.22 * np.array([[1, 0.1, 0.7, 0.6, 0.5], [0.1, -1.5, 0.1, 0.1, 0]])
    structure = replace(STRUCTURE, output_shapes=shapes)
    model = convert_structure(structure, outputs=["strain", "tip"])
    hz, reductions = np.linspace(42.3, 51.7, 2000), {}
    frf = structure.compute_frf(hz)[..., 0]
    for name in ("strain", "tip"):
        designed = vibroc.damp(model, limit=5.0, sensors=["strain"], performance=[name])
        gain = true_loop.compute_frf(get_matrices(designed), hz, DT)[:, 0, 0] * np.exp(-2j * np.pi * hz * DT)
        reductions[name] = 20 * np.log10(np.abs(frf[:, 1]).max() / np.abs(frf[:, 1] / (1 - gain * frf[:, 0])).max())
    assert [signal.name for signal in designed.inputs] == ["strain"]
    assert reductions["tip"] > max(12, reductions["strain"] + 1)
    assert vibroc.analyse(model, designed).reduction_at(47) == pytest.approx(reductions["tip"], abs=0.1)


@pytest.fixture(scope="module")
def upstream_plant():
    """The disturbance reaches the structure 5 samples after it can be measured."""
    delay = control.ss(np.eye(5, k=-1), np.eye(5)[:, :1] @ [[0, 1]], np.eye(5)[-1:], [[1, 0]], DT)
    system = control.ss(*STRUCTURE.matrices, DT) * delay
    return vibroc.convert(system, inputs=["command", "disturbance"], outputs=["strain"])


@pytest.mark.slow
def test_measured_disturbance_improves_on_feedback(upstream_plant, random):
    disturbance = 0.1 * random.normal(size=20_000)
    feedback_rms, combined_rms = (
        vibroc.closed_loop(upstream_plant, vibroc.compile(designed), disturbance).outputs[0].std()
        for designed in (
            vibroc.damp(upstream_plant, limit=5.0, sensors=sensors) for sensors in (None, ["strain", "disturbance"])
        )
    )
    assert combined_rms < 0.7 * feedback_rms


def test_own_feedforward_cancels_measured_disturbance(upstream_plant, random):
    feedforward = control.tf([-1], [1, 0, 0, 0, 0], DT, inputs="disturbance", outputs="command")
    damper = vibroc.compile(vibroc.damp(upstream_plant, limit=5.0, controller=feedforward))
    disturbance = random.normal(size=4000)
    closed = vibroc.closed_loop(upstream_plant, damper, disturbance).outputs[0]
    assert closed.std() < 1e-3 * STRUCTURE.simulate(disturbance).std()
    assert damper.model.info["energy_reduction_db"] > 60


@pytest.mark.slow
def test_disturbance_spectrum_weights_the_modes():
    model, hz = convert_structure(STRUCTURE), np.linspace(0, 1000, 1001)
    density = np.where(np.abs(hz - 205) < 20, 1, 1e-4)
    white, weighted = (vibroc.damp(model, limit=1.0, disturbance_spectrum=x) for x in (None, (hz, density)))
    white_db, weighted_db = (
        true_loop.evaluate_loop(STRUCTURE.matrices, get_matrices(designed), DT, [205]).reductions_db[0]
        for designed in (white, weighted)
    )
    assert weighted_db > white_db + 2


def test_modal_table_needs_its_delay_and_filter():
    omega = 2 * np.pi * STRUCTURE.frequencies_hz[:, None]
    shapes = omega**2 * STRUCTURE.input_shapes, STRUCTURE.output_shapes.T
    model = vibroc.build_modal_model(STRUCTURE.frequencies_hz, STRUCTURE.damping_ratios, *shapes, DT)
    for settings in ({}, {"delay": 1}, {"antialias": None}):
        with pytest.raises(vibroc.DataError, match="holds no delay or filter"):
            vibroc.damp(model, limit=1.0, **settings)
    lowpass = control.tf(*signal.butter(2, 2 * np.pi * STRUCTURE.antialias_hz, analog=True))
    designed = vibroc.damp(model, 1 + STRUCTURE.fractional_delay, 1.0, antialias=STRUCTURE.antialias_hz)
    loop = true_loop.evaluate_loop(STRUCTURE.matrices, get_matrices(designed), DT, STRUCTURE.frequencies_hz)
    for analysis in (vibroc.analyse(model, designed), vibroc.analyse(model, designed, antialias=lowpass)):
        assert analysis.peak_sensitivity == pytest.approx(loop.peak_sensitivity, rel=0.005)
        np.testing.assert_allclose([mode.reduction_db for mode in analysis.modes], loop.reductions_db, atol=0.1)


@pytest.mark.slow
def test_tuner_recovers_from_a_round_that_ends_next_to_an_instability():
    """The LQG start of the plate reaches such a point, from which no step is accepted."""
    designed = vibroc.damp(vibroc.convert(vibroc.sim.Plate().to_control(), 1e-4), 1, 5.0, method="lqg")
    assert not designed.info["notes"] and max(mode["reduction_db"] for mode in designed.info["modes"]) > 24
