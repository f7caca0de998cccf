import control
import networks
import numpy as np
import pytest

import vibroc


@pytest.mark.parametrize("case", ["GRU-streaming", "convolution-window"])
@pytest.mark.parametrize("format", ["fixed", "float32"])
def test_python_control_runs_the_same_bits(case, format, random):
    build, window, _ = networks.CASES[case]
    u = random.normal(size=(300, 2))
    model = vibroc.convert(networks.create_random_network(build), 0.01, window, inputs=["left", "rig.right"])
    compiled = vibroc.compile(model, u, format=format)
    system = compiled.to_control()
    response = control.input_output_response(system, np.arange(300) * 0.01, u.T, squeeze=False)
    assert np.array_equal(response.outputs.T, compiled.simulate(u))
    assert (system.input_labels, system.dt) == (["left", "rig_right"], 0.01)


def test_linearising_a_compiled_plant_gives_its_true_response(rig, plant):
    z = np.exp(2j * np.pi * np.array([25.1, 133]) * rig.dt)
    np.testing.assert_allclose(control.linearize(plant.to_control(), 0, 0)(z), rig.to_control()(z), rtol=0.02)


DT = 1e-3
POINTS = np.exp(1j * np.array([0.01, 0.3, 0.33, 2.0]))
RESONANCE = control.tf([0.1], [1, -1.89, 0.99], DT, inputs="force", outputs="strain")


@pytest.mark.parametrize("format", ["fixed", "float32"])
@pytest.mark.parametrize("amplitude", [1e-8, 1, 1e6])
def test_interconnection_is_linearised_through_the_float_model(format, amplitude, random):
    """python-control's step of 1e-6 is far beyond the smallest range, and far below one bit of the largest."""
    lead = control.tf([-0.5, 0.4], [1, -0.2], DT, inputs="strain", outputs="command")
    u = amplitude * random.normal(size=1000)
    plant, controller = (
        vibroc.compile(vibroc.convert(system), u, name, format).to_control()
        for name, system in (("plant", RESONANCE), ("controller", lead))
    )
    junction = control.summing_junction(["disturbance", "command"], "force", dt=DT)
    loop = control.interconnect([plant, controller, junction], inputs="disturbance", outputs="strain")
    expected = control.feedback(RESONANCE, lead, sign=1)(POINTS)
    for system in (loop, control.feedback(plant, lead, sign=1)):
        # python-control's own evaluation loses digits where states differ in scale by 1e8.
        a, b, c, d = control.ssdata(control.linearize(system, 0, 0))
        actual = [(c @ np.linalg.solve(z * np.eye(len(a)) - a, b) + d).item() for z in POINTS]
        np.testing.assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize("format", ["fixed", "float32"])
def test_nonlinear_block_is_linearised_at_the_given_operating_point(format, random):
    """The block is y[k] = tanh(u[k - 1]), whose gain at u = 0.8 is 1 - tanh(0.8)**2."""
    module = networks.FunctionModule(lambda x: x[:, :1].tanh())
    compiled = vibroc.compile(vibroc.convert(module, DT, 2, layout="bf"), random.normal(size=500), format=format)
    system, expected = compiled.to_control(), (1 - np.tanh(0.8) ** 2) / POINTS
    state = control.input_output_response(system, np.arange(3) * DT, 0.8).states[:, -1]
    linear = control.linearize(system, control.OperatingPoint(state, [0.8]), name="tangent")
    assert linear.name == "tangent"
    np.testing.assert_allclose(linear(POINTS), expected, rtol=1e-3)
    series = control.series(control.ss([], [], [], 2, DT), system)
    np.testing.assert_allclose(control.linearize(series, state, 0.4)(POINTS), 2 * expected, rtol=1e-3)
    response = control.input_output_response(series, np.arange(50) * DT, np.arange(50) / 64)
    assert np.array_equal(response.outputs, compiled.simulate(np.arange(50) / 32)[:, 0])
    with pytest.raises(vibroc.DataError, match="u0 has 2 elements; expected 1"):
        control.linearize(system, 0, [1, 2])


def test_block_without_state_is_linearised_in_an_interconnection(random):
    model = vibroc.convert(networks.FunctionModule(lambda x: x.tanh()), DT)
    series = control.series(RESONANCE, vibroc.compile(model, random.normal(size=500)).to_control())
    np.testing.assert_allclose(control.linearize(series, 0, 0)(POINTS), RESONANCE(POINTS), rtol=1e-7)


def test_different_signals_get_different_labels(random):
    model = vibroc.convert(control.ss([], [], [], [[1, 2]], DT), inputs=["a.b", "a_b"], outputs="a_b_")
    system = vibroc.compile(model, random.normal(size=(100, 2))).to_control()
    assert (system.input_labels, system.output_labels) == (["a_b__", "a_b"], ["a_b_"])
    assert system.input_labels == model.to_control().input_labels
