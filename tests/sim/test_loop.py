import control
import numpy as np
import pytest

import vibroc
from vibroc.sim import Beam, Converter, Plate, Rig, SensorFault

PULSE = 0.1 * np.eye(1, 4000)[0]


@pytest.mark.parametrize("delay", [0, 1, 3])
def test_compiled_loop_equals_interconnect_bit_for_bit(plant, damper, rig, delay):
    disturbance = rig.noise(300)
    delay_line = control.ss(control.tf(1, np.eye(1, delay + 1)[0], rig.dt), inputs="command", outputs="delayed")
    structure = plant.to_control().copy("structure")
    structure.update_names(inputs="sum")
    junction = control.summing_junction(["d", "delayed"], "sum", dt=rig.dt)
    loop = control.interconnect(
        [structure, damper.to_control(), delay_line, junction], inputs="d", outputs=["strain", "command"]
    )
    expected = control.input_output_response(loop, np.arange(300) * rig.dt, disturbance)
    response = vibroc.closed_loop(plant.to_control(), damper, disturbance, delay)
    assert isinstance(response, control.TimeResponseData) and np.array_equal(response.outputs, expected.outputs)
    assert response.outputs[1].any() and np.array_equal(response.time, expected.time)


def test_noise_converters_and_slower_controller_equal_explicit_loop(random):
    system = control.ss([[0.9, 0.3], [-0.3, 0.9]], np.eye(2), [[1, 0]], [[0.1, 0]], 0.01, inputs=["disturbance", "u"])
    disturbance = random.normal(size=200)
    settings = {"noise": 0.2, "adc": Converter(2, bits=5), "dac": Converter((-0.25, 0.5)), "seed": 3}
    response = vibroc.closed_loop(system, control.tf(-0.4, 1, 0.03), disturbance, 2, **settings)
    x, commands, outputs = np.zeros(2), [0.0] * 6, []
    for k, noise in enumerate(0.2 * np.random.default_rng(3).normal(size=200)):
        outputs.append(x[0] + 0.1 * disturbance[k])
        x = system.A @ x + [disturbance[k], commands[k]]
        new_command = np.clip(-0.4 * np.clip(np.rint((outputs[-1] + noise) * 8) / 8, -2, 2), -0.25, 0.5)
        commands.append(commands[-1] if k % 3 else new_command)
    np.testing.assert_allclose(response.outputs, [outputs, commands[6:]], atol=1e-12)


def test_python_system_runs_in_the_loop_and_its_exceptions_propagate():
    def update_state(t, x, u, parameters):
        return 0.5 * np.tanh(x) + u if t < 0.5 else 1 // 0

    plant, law = (
        control.nlsys(update_state, lambda t, x, u, p: x, inputs=1, outputs=1, states=1, dt=0.1),
        control.tf(-1, 1, 0.1),
    )
    y = vibroc.closed_loop(plant, law, [1, 0, 0], delay=0).outputs[0]
    np.testing.assert_allclose(y, [0, 1, 0.5 * np.tanh(1) - 1])
    with pytest.raises(ZeroDivisionError):
        vibroc.closed_loop(plant, law, np.zeros(9))


def test_beam_in_the_loop_equals_beam_under_the_same_command():
    beam, law = Beam(), control.ss([], [], [], [[-1e4, -1e3]], 0.01)
    w, _, command = vibroc.closed_loop(beam.to_control(), law, np.zeros(1001)).outputs
    np.testing.assert_allclose(w, beam.simulate(10.0, np.r_[0, command[:-1]]).y[:, 0], atol=1e-12)


LAG = control.ss(0.8, 1, 0.2, 0, 0.001)


def measure_readings(disturbance, **settings):
    """Return the true output and what the controller measured, through a gain too small to act."""
    y, command = vibroc.closed_loop(LAG, 2.0**-70, disturbance, **settings).outputs
    return y, command * 2.0**70


def test_offset_drift_and_hum_add_to_the_measurement(random):
    y, readings = measure_readings(random.normal(size=300), offset=0.5, drift=-2.0, hum=0.1, hum_hz=60)
    time = 0.001 * np.arange(300)
    np.testing.assert_allclose(readings - y, 0.5 - 2 * time + 0.1 * np.sin(120 * np.pi * time), atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "value", "compute_expected"),
    [
        ("reversed", None, lambda y: 0.25 - y),
        ("gain", 10, lambda y: 0.25 + 10 * y),
        ("stuck", None, lambda y: 0.25 + y[99] + 0 * y),
        ("railed", 7, lambda y: 7 + 0 * y),
        ("loose", 2, lambda y: 0.25 + 2 * np.sin(0.1 * np.pi * np.arange(300))),
    ],
)
def test_fault_changes_the_measurement_from_its_time_on(kind, value, compute_expected, random):
    y, readings = measure_readings(random.normal(size=300), offset=0.25, fault=SensorFault(kind, 0.1, value))
    np.testing.assert_allclose(readings, np.r_[0.25 + y[:100], compute_expected(y)[100:]], atol=1e-12)


def test_nan_passes_the_adc(rig, damper):
    with pytest.warns(vibroc.LoopWarning, match="sensor_invalid"):
        run = vibroc.closed_loop(rig, damper, rig.noise(900), fault=SensorFault("nan", 0.1), adc=Converter(1, 16))
    assert run.tripped_at == pytest.approx(0.1) and [one.code for one in run.diagnostics] == ["controller_tripped"]


def test_controller_reads_named_outputs_and_a_measured_disturbance(random):
    plant = control.ss(0.5, [[1, 2]], [[1], [3]], 0, 0.01, inputs=["disturbance", "u"], outputs=["near", "far"])
    law = control.ss([], [], [], [[-0.25, -0.1]], True, inputs=["disturbance", "far"], outputs=["u"])
    disturbance = random.normal(size=100)
    run = vibroc.closed_loop(plant, law, disturbance, fault=SensorFault("reversed", 0.5, sensor="far"))
    x, command, expected = 0.0, 0.0, []
    for index, value in enumerate(disturbance):
        next_command = -0.25 * value - 0.1 * 3 * x * (1 if index < 50 else -1)
        expected.append([x, 3 * x, next_command])
        x, command = 0.5 * x + value + 2 * command, next_command
    np.testing.assert_allclose(run.outputs.T, expected, atol=1e-12)


@pytest.mark.parametrize("delay", [0.25, 1.75])
def test_fractional_delay_equals_a_whole_delay_at_four_times_the_rate(delay, random):
    plant = control.ss([[0, 200], [-200, -8]], [[0, 0], [50, 200]], [[1, 0]], 0, inputs=["disturbance", "u"])
    law, disturbance = control.tf([-0.3, 0.3], [1, -0.1], 0.002), random.normal(size=200)
    coarse = vibroc.closed_loop(plant, law, disturbance, delay)
    fine = vibroc.closed_loop(plant.sample(0.0005), law, np.repeat(disturbance, 4), delay)
    np.testing.assert_allclose(coarse.outputs, fine.outputs[:, ::4], atol=1e-10)


def test_fractional_delay_interpolates_the_commands_of_a_nonlinear_plant():
    plant = control.nlsys(lambda t, x, u, p: np.tanh(u), lambda t, x, u, p: x, inputs=1, outputs=1, states=1, dt=True)
    y, command = vibroc.closed_loop(plant, control.tf(0.5, 1, 0.1), [1, 0, 0, 0, 0, 0], 1.25).outputs
    np.testing.assert_allclose(y[3:], np.tanh(0.75 * command[1:-2] + 0.25 * command[:-3]))
    assert y[3:].all()


@pytest.mark.parametrize(
    ("create_settings", "message"),
    [
        (lambda: {"fault": "reversed"}, "fault must be a vibroc.sim.SensorFault"),
        (lambda: {"fault": SensorFault("wet")}, "unknown fault kind 'wet'"),
        (lambda: {"fault": SensorFault("gain")}, "needs a value"),
        (lambda: {"fault": SensorFault("nan", value=1)}, "takes no value"),
        (lambda: {"fault": SensorFault("nan", -1)}, "must be a time from 0"),
        (lambda: {"fault": SensorFault("nan", sensor="tip")}, "sensor 'tip' is not one"),
        (lambda: {"offset": [1, 2]}, "offset must be a finite number"),
        (lambda: {"noise": -1}, "noise must be a standard deviation"),
        (lambda: {"hum_hz": 0}, "hum_hz must be a positive"),
        (lambda: {"on_at": 1.0}, "safety supervisor"),
    ],
)
def test_invalid_setting_is_named(create_settings, message):
    with pytest.raises(vibroc.DataError, match=message):
        vibroc.closed_loop(LAG, -0.5, PULSE, **create_settings())


def test_unreliable_run_warns_or_raises(plant, damper, rig):
    with pytest.warns(vibroc.LoopWarning) as caught:
        vibroc.closed_loop(plant, damper, rig.noise(4000, volts=1.0))
    assert any("'strain' leaves the range that the plant was trained on" in str(one.message) for one in caught)
    with pytest.raises(vibroc.ModelError, match="diverges: it overflows at"):
        vibroc.closed_loop(control.tf(1, [1, -3], rig.dt), damper, PULSE)
    with pytest.warns(vibroc.LoopWarning, match="diverges: its vibration grows"):
        vibroc.closed_loop(control.tf(1, [1, -0.9], 1), control.tf(0.102, 1, 1), PULSE)


def test_feedthrough_of_a_disturbance_alone_allows_a_loop_without_delay(random):
    plant = control.ss(0.5, [[1, 0.3]], 1, [[0, 2]], 1, inputs=["u", "disturbance"], outputs="y")
    gain, disturbance = control.ss([], [], [], -0.4, 1, inputs="y", outputs="u"), random.normal(size=50)
    expected = control.forced_response(plant.feedback(np.array([[0.4], [0]]))[0, 1], inputs=disturbance).outputs
    np.testing.assert_allclose(vibroc.closed_loop(plant, gain, disturbance, delay=0).outputs[0], expected, atol=1e-12)


def test_incompatible_systems_are_refused(damper, rig):
    with pytest.raises(vibroc.ModelError, match=r"dt = 0\.1 s"):
        vibroc.closed_loop(control.tf(1, [1, 0.5], 0.1), damper, PULSE)
    with pytest.raises(vibroc.ModelError, match="both plant and controller have feedthrough"):
        vibroc.closed_loop(control.tf(1, 1, rig.dt), damper, PULSE, delay=0)
    with pytest.raises(vibroc.DataError, match="'strain' is the recording's output"):
        damper.simulate(rig.record(PULSE))


def test_monte_carlo_runs_are_saved_and_resumed(damper, rig, tmp_path):
    plants = [
        Rig(Plate(max_hz=300, E1=23e9 * scale, k=sign), dt=rig.dt) for scale, sign in ((0.95, 1), (1.05, 1), (1, -1))
    ]
    result = vibroc.monte_carlo(plants, damper, rig.noise(40_000), tmp_path, jobs=1, on_at=0.5)
    assert [run.trip_cause for run in result.runs] == [None, None, "unstable"] and "1 tripped" in repr(result)
    assert min(run.reduction_db[0] for run in result.runs[:2]) > 4
    written = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert vibroc.monte_carlo(plants, damper, rig.noise(40_000), tmp_path, jobs=1, on_at=0.5) == result
    assert len(written) == 3 and written == {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
