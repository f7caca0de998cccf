"""`design_feedforward`, compiled, against a Wiener filter from the normal equations."""

from itertools import product

import control
import numpy as np
import pytest
from feedforward_reference import build_duct, build_structure_plant, compute_wiener_power
from random_structures import Structure, generate_structure

import vibroc

DT = 1e-3
LEVEL, NOISE = 0.25, 0.003
DISTURBANCE = LEVEL * np.random.default_rng(0).normal(size=24_000)
LONG_DISTURBANCE = np.tile(DISTURBANCE, 3)


def compute_optimum_db(system, noise_ratios=(NOISE / LEVEL,) * 2):
    open_power, residual_power = compute_wiener_power(system, 1, 1, [1], noise_ratios, 128, 2048)
    return 10 * np.log10(open_power / residual_power)


def run_loop(system, controller, disturbance=DISTURBANCE, delay=1, **settings):
    """Return the attenuation in dB of the measured error over the last third, and the response."""
    response = vibroc.closed_loop(system, controller, disturbance, delay, noise=NOISE, **settings)
    runs = vibroc.convert(system).simulate(response.inputs.T)[:, 0], np.asarray(response.outputs)[0]
    open_power, closed_power = (y[-len(y) // 3 :].var() + NOISE**2 for y in runs)
    return 10 * np.log10(open_power / closed_power), response


@pytest.fixture(scope="module")
def duct():
    return build_duct(DT, feedback_gain=0.8)


@pytest.fixture(scope="module")
def controller(duct):
    return vibroc.compile(vibroc.design_feedforward(duct, ["upstream"], delay=1, limit=5.0))


def test_c_equals_interpreter_and_file_keeps_analysis(duct, controller, tmp_path):
    assert [signal.name for signal in controller.inputs] == ["error", "upstream"]
    verification = controller.verify(DISTURBANCE[:400].reshape(-1, 2))
    assert verification.snr_db > 80 and verification.saturated_samples == 0
    controller.model.save(tmp_path / "filter.vbm")
    loaded = vibroc.load(tmp_path / "filter.vbm")
    assert vibroc.analyse(duct, loaded).attenuation_db == pytest.approx(loaded.info["attenuation_db"])


@pytest.mark.parametrize("freeze", [0, 1])
def test_attenuation_is_within_1_db_of_wiener_optimum(duct, controller, freeze):
    attenuation_db = run_loop(duct, controller, parameters={"freeze": freeze}, on_at=0.1)[0]
    assert attenuation_db == pytest.approx(compute_optimum_db(duct), abs=1)


def test_adaptation_recovers_from_changed_primary_path(controller):
    changed = build_duct(DT, primary_delay=17, primary_gain=-1.5, feedback_gain=0.8)
    assert run_loop(changed, controller)[0] == pytest.approx(compute_optimum_db(changed), abs=1)


def test_parameters_stop_or_limit_adaptation(controller):
    weaker = build_duct(DT, primary_gain=0.8, feedback_gain=0.8)
    initial_db = 20 * np.log10(0.8 / 0.2)
    for parameters, expected_db in [
        ({"freeze": 1}, initial_db),
        ({"step_size": 0}, initial_db),
        ({"leakage": 1}, initial_db + 6),
    ]:
        assert run_loop(weaker, controller, parameters=parameters)[0] == pytest.approx(expected_db, abs=0.7)


@pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")
def test_saturation_and_sensor_offset_do_not_wind_up_coefficients(duct, controller):
    overload = DISTURBANCE * np.where(np.arange(len(DISTURBANCE)) < 14_000, 16, 1)
    attenuation_db, response = run_loop(duct, controller, overload, offset=[0.1, 0])
    assert np.mean(np.abs(response.outputs[2, :14_000]) > 4.99) > 0.05
    assert attenuation_db > compute_optimum_db(duct) - 2


@pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")
def test_supervisor_trips_on_reversed_error_sensor(duct, controller):
    fault = vibroc.sim.SensorFault("reversed", at=1.0, sensor="error")
    assert run_loop(duct, controller, fault=fault)[1].trip_cause == "unstable"


@pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")
def test_analysis_predicts_divergence_with_more_delay():
    plant = build_duct(DT)
    compiled = vibroc.compile(vibroc.design_feedforward(plant, "disturbance", 1, 5.0, sensors="error", tap_count=33))
    assert vibroc.analyse(plant, compiled).stable and run_loop(plant, compiled, on_at=0.1)[0] > 30
    assert vibroc.analyse(plant, compiled, delay=3).faults[0].code == "adaptation_diverges"
    assert run_loop(plant, compiled, delay=3)[1].trip_cause == "unstable"


def test_limit_far_above_the_needed_command_compiles():
    plant = vibroc.convert(build_duct(DT))
    u = np.random.default_rng(0).normal(size=(4000, 2))
    fitted = vibroc.fit(vibroc.Recording(u, plant.simulate(u)[:, :1], DT, inputs=plant.inputs), "lr", window=48)
    assert vibroc.compile(vibroc.design_feedforward(fitted, "disturbance", 1, 1e4)).snr_db > 80


def test_prediction_names_causality_as_limit():
    late = build_duct(DT, primary_delay=2)
    with pytest.warns(vibroc.LoopWarning, match="limited by causality"):
        info = vibroc.design_feedforward(late, "upstream", delay=1, limit=5.0).info
    assert info["attenuation_db"] == pytest.approx(compute_optimum_db(late), abs=0.1)
    assert info["causal_limit_db"] == pytest.approx(info["attenuation_db"], abs=0.1)
    assert info["coherence_limit_db"] > 35


def create_structure(frequencies_hz, damping, shapes, feedthrough=0.0, antialias_hz=350.0):
    """The columns of `shapes` are the actuator's, which the sensor shares, and the disturbance's."""
    shapes, damping_ratios = np.array(shapes), np.full(len(shapes), damping)
    modes = np.array(frequencies_hz, float), damping_ratios, shapes, shapes.T[:1], np.array([[feedthrough, 0.0]])
    return Structure(*modes, antialias_hz=antialias_hz, dt=DT)


def run_structure(structure, controller, delay=1, **settings):
    """`delay` is in continuous time."""
    return run_loop(build_structure_plant(structure, 1, 4, delay), controller, delay=0, **settings)[0]


def compute_structure_optimum_db(structure):
    powers = compute_wiener_power(build_structure_plant(structure, 1, 4), 1, 1, [1], [NOISE / LEVEL] * 2, 2048)
    return 10 * np.log10(powers[0] / powers[1])


def test_adaptation_follows_shifted_zeros_beside_lightly_damped_modes():
    structure = create_structure([60, 140], 0.007, [[0.2, 0.15], [0.2, -0.2]], feedthrough=1.0, antialias_hz=700.0)
    designed = vibroc.design_feedforward(build_structure_plant(structure, 1, 4), "disturbance0", 1, 50.0)
    compiled, shifted = vibroc.compile(designed), structure.shift_frequencies(1.008)
    assert run_structure(shifted, compiled, disturbance=LONG_DISTURBANCE) > compute_structure_optimum_db(shifted) - 3
    assert 0 < run_structure(shifted, compiled, parameters={"freeze": 1}) < 10


@pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")
@pytest.mark.slow
def test_mode_that_shifts_past_its_zero_is_not_amplified():
    structure = create_structure([320], 0.003, [[0.2, 0.2]], feedthrough=1.6)
    designed = vibroc.design_feedforward(build_structure_plant(structure, 1, 4), "disturbance0", 1, 50.0, tap_count=17)
    compiled = vibroc.compile(designed)
    for factor, freeze in product((0.99, 1.005, 1.01), (0, 1)):
        assert run_structure(structure.shift_frequencies(factor), compiled, parameters={"freeze": freeze}) > 0
    assert run_structure(structure, compiled) > 10


@pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")
def test_default_design_converges_with_any_delay_from_0_to_1_sample():
    structure = create_structure([70, 340], 0.015, [[0.2, 0.15], [0.2, -0.2]])  # one sample is 122° at 340 Hz
    plant = build_structure_plant(structure, 1, 4)
    compiled = vibroc.compile(vibroc.design_feedforward(plant, "disturbance0", limit=50.0))
    optimum_db = compute_structure_optimum_db(structure)
    for delay in (0, 0.3, 0.7, 1):
        assert run_structure(structure, compiled, delay) > optimum_db - 1
    for delay, factor in product((0, 1), (0.99, 1.01)):
        assert run_structure(structure.shift_frequencies(factor), compiled, delay, disturbance=LONG_DISTURBANCE) > 15
    assert run_structure(structure, compiled, 0, parameters={"freeze": 1}) > 0
    assert vibroc.analyse(plant, compiled).attenuation_db == pytest.approx(compiled.model.info["attenuation_db"])


def test_own_filter_goes_through_analyse_and_closed_loop():
    mode = control.ss(control.tf([0.1], [1, -1.9, 0.99], DT))
    delays = control.ss(0, [[0, 1]], 1, [[1, 0]], DT)
    plant = control.ss(mode * delays, inputs=["u", "disturbance"], outputs=["y"])
    own = control.ss([], [], [], [[-0.9]], DT, inputs=["disturbance"], outputs=["u"])
    assert vibroc.analyse(plant, own).energy_reduction_db == pytest.approx(20, abs=0.01)
    assert run_loop(plant, own, 10 * DISTURBANCE)[0] == pytest.approx(20, abs=0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")
def test_several_references_actuators_and_sensors_reach_wiener_optimum(random):
    structure = generate_structure(3, input_count=4, output_count=2, sensor="strain", collocated=False)
    plant = build_structure_plant(structure, 2, 4)
    compiled = vibroc.compile(vibroc.design_feedforward(plant, ["disturbance0", "disturbance1"], 1, 5.0))
    response = vibroc.closed_loop(plant, compiled, 0.1 * random.normal(size=(80_000, 2)), on_at=1.0)
    runs = vibroc.convert(plant).simulate(response.inputs.T).T, np.asarray(response.outputs)[:2]
    open_power, closed_power = (y[:, 40_000:].var(axis=1).sum() for y in runs)
    expected = compute_wiener_power(plant, 2, 2, [2, 3], np.zeros(4), 256)
    assert 10 * np.log10(open_power / closed_power) > 10 * np.log10(expected[0] / expected[1]) - 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"references": "downstream"}, "references must be among"),
        ({"references": ["upstream", "error"]}, "must differ from the sensors"),
        ({"references": "speaker"}, "must differ from the actuators"),
        ({"tap_count": 5000}, "tap_count must be"),
        ({"disturbance_spectrum": [1, 2, 3]}, "disturbance_spectrum must be"),
        ({"references": "error", "sensors": "upstream"}, "actuators do not move"),
    ],
)
def test_invalid_setting_is_refused(settings, message):
    with pytest.raises(vibroc.VibrocError, match=message):
        vibroc.design_feedforward(build_duct(DT), **{"references": "upstream", "limit": 5.0} | settings)


@pytest.mark.parametrize(
    ("actuator_count", "reference_count", "tap_count", "message"),
    [
        (4, 1, 513, "from 2 to 512 with 4 actuators"),
        (1, 8, None, "at most 8 measurements"),
        (5, 4, None, "limit is 96"),
    ],
)
def test_size_beyond_limit_is_refused(actuator_count, reference_count, tap_count, message):
    plant = control.ss(0.5, np.ones((1, actuator_count + reference_count)), 1, 0, DT)
    with pytest.raises(vibroc.DataError, match=message):
        vibroc.design_feedforward(plant, plant.input_labels[actuator_count:], limit=1.0, tap_count=tap_count)


def test_plant_with_long_delay_and_rounding_errors_is_imported():
    a, b, c, d = control.ssdata(build_duct(DT, primary_delay=17))
    system = control.ss(a + 1e-17 * np.ones(a.shape), b, c, d, DT)
    u = DISTURBANCE[:200].reshape(-1, 2)
    expected = control.forced_response(system, U=u.T).outputs.T
    np.testing.assert_allclose(vibroc.convert(system).simulate(u), expected, atol=1e-10)
