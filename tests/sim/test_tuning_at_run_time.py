"""Mode gains and stored designs, on the compiled C and the true structure."""

import copy
import itertools

import control
import numpy as np
import pytest
from random_structures import generate_structure
from true_loop import compute_frf, compute_loop_poles, evaluate_loop, get_controller_matrices

import vibroc


@pytest.fixture(scope="module", params=[(900, "strain", 1), pytest.param((901, "strain", 2), marks=pytest.mark.slow)])
def design(request):
    seed, sensor, channel_count = request.param
    structure = generate_structure(seed, input_count=channel_count, sensor=sensor, collocated=True)
    model = vibroc.convert(control.ss(*structure.matrices, structure.dt))
    modes_hz = structure.frequencies_hz[structure.in_band][:3]
    return structure, model, modes_hz, vibroc.compile(vibroc.damp(model, limit=4.0, modes=modes_hz))


def measure_response(damper, frequency_hz, direction, **parameters):
    """The C's complex command for a small tone, whose slow decay keeps the supervisor from pausing or testing."""
    phase, envelope = 2 * np.pi * frequency_hz * damper.dt * np.arange(6000), np.linspace(1, 0.9, 6000)
    y = 1e-3 * damper.program.supervisor.trip.min() * np.real(np.outer(envelope * np.exp(1j * phase), direction))
    command = damper.simulate(y, parameters=parameters)
    assert np.array_equal(command, damper.reference(y, parameters=parameters))
    return (np.hanning(3000) * np.exp(-1j * phase[3000:])) @ command[3000:]


def compute_modal_response(structure, law, hz):
    """The closed loop's gain at a mode's frequency and along its shapes. A peak nearby depends on other modes."""
    (plant,), (controller,) = (compute_frf(matrices, [hz], structure.dt) for matrices in (structure.matrices, law))
    output_shapes, _, input_shapes = np.linalg.svd(plant)
    loop = controller @ plant * np.exp(-2j * np.pi * hz * structure.dt)
    return abs(output_shapes[:, 0].conj() @ plant @ np.linalg.solve(np.eye(len(loop)) - loop, input_shapes[0].conj()))


def test_mode_gain_scales_the_loop_gain_of_its_own_mode(design):
    structure, _, modes_hz, damper = design
    ratios = np.empty((3, 3), complex)
    for index, (hz, response) in enumerate(zip(modes_hz, compute_frf(structure.matrices, modes_hz, structure.dt))):
        output_shapes, _, input_shapes = np.linalg.svd(response)
        forces = [
            input_shapes[0] @ measure_response(damper, hz, output_shapes[:, 0], **parameters)
            for parameters in ({}, *({f"mode_gain_{number}": 0.75} for number in (1, 2, 3)))
        ]
        ratios[index] = np.divide(forces[1:], forces[0])
    np.testing.assert_allclose(ratios.real, 1 - 0.25 * np.eye(3), atol=0.02)


def test_every_corner_of_the_mode_gains_is_stable_on_the_true_structure(design):
    structure, model, modes_hz, damper = design
    damper, bounds = copy.copy(damper), damper.parameters["mode_gain_1"]
    assert bounds.low < 1 < bounds.high
    responses = {}
    for gains in itertools.product((bounds.low, bounds.high), repeat=3):
        damper.set_parameter("mode_gain", gains)
        loop = evaluate_loop(structure.matrices, get_controller_matrices(damper), structure.dt)
        assert loop.peak_sensitivity < 2.05
        a, b, c, d = law = get_controller_matrices(damper)
        responses[gains] = [compute_modal_response(structure, law, hz) for hz in modes_hz]
        for gain in (0.05, 0.5, damper.program.supervisor.max_gain):
            assert np.abs(compute_loop_poles(structure.matrices, (a, b, gain * c, gain * d))).max() < 1
    assert (20 * np.log10(np.divide(responses[(bounds.low,) * 3], responses[(bounds.high,) * 3])) > 1).all()
    assert vibroc.analyse(model, damper).peak_sensitivity == pytest.approx(loop.peak_sensitivity, rel=0.02)


def test_gain_is_clamped_below_the_gain_margin(design):
    structure, model, _, damper = design
    a, b, c, d = get_controller_matrices(damper)
    gains = np.geomspace(1, 100, 50)
    radii = [np.abs(compute_loop_poles(structure.matrices, (a, b, g * c, g * d))).max() for g in gains]
    scale = gains[np.argmax(np.array(radii) >= 1)] / 1.9  # a gain of 2 then makes the loop unstable
    law = control.ss(a, b, scale * c, scale * d, structure.dt)
    strong = vibroc.compile(vibroc.damp(model, limit=4.0, controller=law, max_sensitivity=5, frequency_error=0))
    max_gain = strong.program.supervisor.max_gain
    assert damper.program.supervisor.max_gain == 2 and max_gain < 2
    assert evaluate_loop(structure.matrices, (a, b, max_gain * law.C, max_gain * law.D), structure.dt).is_stable
    y = 1e-3 * strong.program.supervisor.trip * (np.cos(0.1 * np.arange(900)) * np.linspace(1, 0.5, 900))[:, None]
    with pytest.warns(vibroc.LoopWarning, match=rf"gain \(0 to {max_gain:g}\)"):
        command = strong.simulate(y, gain=2.0)
    assert np.array_equal(command, strong.reference(y, gain=max_gain))


def test_switch_between_stored_designs_fades_from_one_law_to_the_other(design, tmp_path):
    structure, model, modes_hz, first = design
    second = vibroc.damp(model, limit=4.0, modes=modes_hz[:1], method="ppf")
    vibroc.combine_designs(model, [first, second]).save(tmp_path / "both.vbm")
    both, time = vibroc.compile(vibroc.load(tmp_path / "both.vbm")), np.arange(3000)
    y = 0.01 * both.program.supervisor.trip * (np.cos(0.1 * time) * np.linspace(1, 0.5, len(time)))[:, None]
    parameters = {"design": time >= 1000, "ramp_time": 500 * structure.dt}
    fraction = np.clip((time - 1000) / 500, 0, 1)[:, None]
    expected = (1 - fraction) * first.model.simulate(y) + fraction * second.simulate(y)
    command = both.simulate(y, parameters=parameters)
    np.testing.assert_allclose(command, expected, atol=1e-3 * np.abs(expected).max())
    assert np.array_equal(command, both.reference(y, parameters=parameters))

    reversed_plant = control.ss(*structure.matrices, structure.dt) * -1
    with pytest.raises(vibroc.ModelError, match="design 0 is unstable on the given plant"):
        vibroc.combine_designs(reversed_plant, [first, second])
    with pytest.raises(vibroc.ModelError, match="controller 1 is not from damp"):
        vibroc.combine_designs(model, [first, model])
