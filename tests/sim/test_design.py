"""`damp`: its methods, arguments and refusals."""

import control
import numpy as np
import pytest
import torch
import true_loop

import vibroc
from vibroc.sim import Beam, Plate
from vibroc.sim.design.controllers import lowering

PULSE = np.eye(1, 50_000)[0]
MODE = control.tf(1e4, [1, 2, 1e4])
PHASE_LEAD = control.tf([-2e-3, 0], [1e-3, 1])  # damps MODE


def simulate_reductions(plant, controller, hz, disturbance=PULSE, delay=1, output=0):
    """Return the reductions in dB, from the spectra of the simulated pulse responses.

    The pulse is large enough that the command's rounding noise, about 1e-6 of its limit, does not show.
    """
    runs = (vibroc.closed_loop(plant, controller, 0.5 * disturbance, delay, on_at=on) for on in (np.inf, None))
    spectra = [(np.fft.rfftfreq(len(r.time), r.time[1]), np.abs(np.fft.rfft(r.outputs[output]))) for r in runs]
    before, after = (np.array([gain[np.abs(f / one - 1) <= 0.1].max() for one in hz]) for f, gain in spectra)
    return 20 * np.log10(before / after)


def test_damper_designed_on_fit_achieves_stated_reductions_on_true_plate(rig, damper):
    stated = damper.model.info["modes"]
    reductions = simulate_reductions(rig, damper, [mode["frequency_hz"] for mode in stated])
    np.testing.assert_allclose(reductions, [mode["reduction_db"] for mode in stated], atol=1)
    assert reductions[1] >= 15 and reductions.min() >= -2
    assert damper.verify().snr_db >= 60


@pytest.mark.slow
def test_faint_and_barely_damped_mode_does_not_prevent_design():
    plant = vibroc.convert(control.ss(MODE) + control.ss(control.tf(0.1, [1, 0.02, 103**2])), 2e-3)
    assert vibroc.damp(plant, limit=1.0, band=(10, 20)).info["modes"][0]["reduction_db"] > 10


@pytest.mark.parametrize(
    "method", ["ppf", *(pytest.param(name, marks=pytest.mark.slow) for name in ("lqg", "velocity"))]
)
def test_each_method_at_lower_rate_against_separate_disturbance(method):
    model = vibroc.convert(Plate(max_hz=150, D0=(0.9, 0.1)).to_control(), dt=1e-4)
    designed = vibroc.damp(model, limit=(-2.5, 7.5), method=method, modes=25, rate=2500)
    assert [signal.name for signal in designed.outputs] == ["force"] and designed.dt == pytest.approx(4e-4)
    (reduction,) = simulate_reductions(model, vibroc.compile(designed), [25])
    assert reduction > 10 and reduction == pytest.approx(vibroc.analyse(model, designed).reduction_at(25), abs=0.3)


def test_several_actuators_and_sensors_of_different_scales(random):
    w = np.array([30.0, 70.0, 160.0])
    a = np.block([[np.zeros((3, 3)), np.diag(w)], [-np.diag(w), -0.01 * np.diag(w)]])
    b = np.r_[np.zeros((3, 2)), random.normal(size=(3, 2))]
    system = control.ss(a, b, np.c_[random.normal(size=(2, 3)) * [[1], [1e-6]], np.zeros((2, 3))], 0)
    model, pulses = vibroc.convert(system, dt=1e-3), np.c_[PULSE, -PULSE][:2000]
    designed = vibroc.damp(model, limit=[(-1, 1), (-0.5, 2)])
    closed = vibroc.closed_loop(system, vibroc.compile(designed), pulses).outputs[:2].T
    assert (closed[1000:].std(axis=0) < 0.1 * model.simulate(pulses)[1000:].std(axis=0)).all()


def test_own_controller_gets_supervisor_and_asymmetric_limits():
    model = vibroc.convert(MODE, 1e-3)
    designed = vibroc.compile(vibroc.damp(model, limit=(-0.0025, 0.0075), controller=PHASE_LEAD, trip=1))
    expected = vibroc.analyse(model, PHASE_LEAD).reduction_at(16)
    assert designed.model.info["modes"][0]["reduction_db"] == pytest.approx(expected, abs=0.01)
    command = vibroc.closed_loop(MODE, designed, 0.5 * PULSE[:1000]).outputs[1]
    assert -0.0025 <= command.min() < -0.00249 and 0.00749 < command.max() <= 0.0075
    assert not designed.simulate(np.zeros(500)).any()


def test_own_fir_controller_keeps_its_delay_line(random):
    taps = np.convolve([-1, 1], 0.1 ** np.arange(40)) + 1e-3 * random.normal(size=41)
    model = vibroc.convert(MODE, 1e-3, rest=2.0)
    designed = vibroc.damp(model, limit=1.0, controller=control.tf(taps, np.eye(41)[0], 1e-3))
    deviation, equilibrium = 0.05 * random.normal(size=200), model.simulate([2.0])[0, 0]
    command = vibroc.compile(designed).simulate(equilibrium + deviation)[:, 0]
    np.testing.assert_allclose(command[:3], np.convolve(deviation, taps)[:3], atol=1e-4)
    np.testing.assert_allclose(designed.simulate(equilibrium + deviation)[:, 0], np.convolve(deviation, taps)[:200])
    assert designed.program.multiply_adds < 2 * len(taps)


@pytest.mark.parametrize("friction", [-0.2, pytest.param(0, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("controller", "max_ratio"), [(PHASE_LEAD, 1e-3), (None, 1e-2)])
def test_mode_with_zero_or_slightly_negative_damping_is_damped(friction, controller, max_ratio):
    model = vibroc.convert(control.tf(1e4, [1, friction, 1e4]), 1e-3)
    y = vibroc.closed_loop(
        model, vibroc.compile(vibroc.damp(model, limit=1.0, controller=controller)), PULSE[:2000]
    ).outputs[0]
    assert np.abs(y[-100:]).max() < max_ratio * np.abs(y).max()


def test_integrator_does_not_wind_up_at_its_limit():
    back_calculation = lowering.compute_back_calculation((np.eye(1), np.eye(1), 0.01 * np.eye(1), np.zeros((1, 1))))
    state = 0.0
    for _ in range(10_000):
        state += 1 + back_calculation.item() * (np.clip(0.01 * state, -1, 1) - 0.01 * state)
    assert 1 < 0.01 * state < 1.2


@pytest.mark.slow
def test_own_network_is_analysed_by_its_linearisation():
    network = torch.nn.Sequential(torch.nn.Linear(2, 1, bias=False), torch.nn.Tanh())
    network[0].weight.data[:] = torch.tensor([[1.0, -1.0]])
    model = vibroc.convert(MODE, 1e-3)
    designed = vibroc.damp(model, limit=0.5, controller=vibroc.convert(network, 1e-3, window=2))
    expected = vibroc.analyse(model, control.tf([-1, 1], [1, 0], 1e-3)).reduction_at(16)
    assert designed.info["modes"][0]["reduction_db"] == pytest.approx(expected, abs=0.05) and expected > 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"controller": -PHASE_LEAD}, "not safe: the loop is unstable"),
        ({"controller": 12 * PHASE_LEAD}, "not safe: the (peak sensitivity is|loop is unstable)"),
        ({"modes": [40]}, "no resonance within 10% of 40 Hz; it has 15.92 Hz"),
        ({"band": (100, 200)}, "none of the model's resonances"),
        ({"rate": 300}, "divided by a whole number"),
        ({"method": "pid"}, "unknown method"),
        ({"limit": (1, 2)}, "around zero"),
        ({"limit": None}, "limit is required"),
        ({"delay": -0.5}, "delay must be a number of samples"),
        ({"actuators": "nothing"}, "actuators must be among the model's inputs"),
        ({"sensors": ["nothing"]}, "sensors must be among the model's outputs"),
        ({"performance": [0, 0]}, "performance must be among the model's outputs"),
        ({"max_sensitivity": 1.0}, "max_sensitivity must be from"),
        ({"frequency_error": 5}, "frequency_error must be a fraction"),
        ({"highpass": 20}, "highpass must be from 0 to the lowest mode"),
        ({"antialias": -1}, "antialias must be a cutoff"),
        ({"disturbance_spectrum": ([1, 2], [1, -1])}, "non-negative"),
        ({"method": "policy"}, "disturbance is required"),
        ({"method": "policy", "delay": 1.5}, "a whole delay"),
        ({"seconds": 0.01}, "allow more seconds"),
    ],
)
def test_refusal_names_its_cause(settings, message):
    with pytest.raises(vibroc.VibrocError, match=message):
        vibroc.damp(vibroc.convert(MODE, 1e-3), **{"limit": 1.0} | settings)


def test_plants_of_a_list_need_equal_sample_times():
    with pytest.raises(vibroc.ModelError, match="equal signals and dt"):
        vibroc.damp([vibroc.convert(MODE, dt) for dt in (1e-3, 2e-3)], limit=1.0)


def test_truncated_tuning_is_reported():
    with pytest.warns(vibroc.LoopWarning, match="stopped by its time budget"):
        designed = vibroc.damp(MODE, limit=1.0, rate=1000, seconds=0.4)
    assert "time budget" in designed.info["notes"][0] and designed.info["peak_sensitivity"] <= 1.5


@pytest.mark.filterwarnings("ignore::vibroc.DataWarning")
def test_window_model_has_nothing_to_damp(rig):
    with pytest.raises(vibroc.ModelError, match="no resonance to damp: fit 'modal'"):
        vibroc.damp(vibroc.fit(rig.record(rig.noise(2000)), "lr", window=20))


@pytest.mark.slow
def test_default_design_on_reference_plate():
    plate = Plate()
    system = plate.to_control().sample(1e-4)
    controller = true_loop.get_controller_matrices(vibroc.compile(vibroc.damp(system, delay=1, limit=5.0)))
    loop = true_loop.evaluate_loop(control.ssdata(system), controller, 1e-4, [25, 137, 209])
    assert (loop.reductions_db >= [25, 16, 12]).all() and loop.peak_sensitivity <= 1.5
    for factor in (0.95, 1.05):
        shifted = Plate(rho=plate.rho / factor**2, max_hz=2000 * factor).to_control().sample(1e-4)
        assert true_loop.evaluate_loop(control.ssdata(shifted), controller, 1e-4).peak_sensitivity <= 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::vibroc.DataWarning")
def test_controller_from_recording_suppresses_chaotic_beam(random):
    model = vibroc.fit(
        Beam(3450).simulate(140.0, np.repeat(random.uniform(-2000, 2000, 1401), 10)[:14_001]), "cubic", order=4
    )
    beam = Beam(4500, 41 * np.pi)
    damper = vibroc.compile(vibroc.damp(model, limit=1.5 * beam.Q1))
    closed = vibroc.closed_loop(beam, damper, np.zeros(14_001), on_at=60).outputs[0]
    assert np.linalg.norm(closed[10_000:]) < 10**-1.5 * np.linalg.norm(beam.simulate(140.0).y[10_000:, 0])
