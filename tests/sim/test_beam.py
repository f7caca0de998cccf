import control
import numpy as np
import pytest

import vibroc
from vibroc.sim import Beam


def test_matrices_match_an_independent_computation():
    equation = Beam().equation
    expected = {
        "K": [[1.1378931622, -0.0126059172], [5.12082708e-5, 44.680834879]],
        "Cd": [[2.3086041e-3, -1.807215e-7], [2.883651e-8, 2.3083873e-3]],
        "R": [[-1.9122449828, 26.1686060805], [-4.1755486903, 29.6241950593]],
        "S": [[4.6470997189, -7.3789577517], [-7.3789577517, 32.4149946403]],
        "g": [4.173033e-4, 2.312628e-4],
        "tau": 108.2911669,
    }
    for name, value in expected.items():
        np.testing.assert_allclose(getattr(equation, name), value, rtol=1e-6, err_msg=name)
    np.testing.assert_allclose(Beam().shape_at_p, [1.315382461, 0.27008056], rtol=1e-7)


@pytest.mark.parametrize(
    ("q1", "q2", "expected", "exponent"),
    [
        (5450, 20, [0.271933, 0.923213, -0.223117], 0.10),
        (3450, 20, [0.172319, 0.709212, 0.371709], 0.07),
        (4500, 23, [0.256777, 0.928680, 0.110024], 0.11),
        (4500, 41, [0.433565, 0.328285, -0.973237], 0.16),
    ],
)
def test_response_and_lyapunov_exponent_for_the_paper_loads(q1, q2, expected, exponent):
    beam = Beam(q1, q2 * np.pi)
    w = beam.simulate(140.0).y[:, 0]
    np.testing.assert_allclose(w[[100, 500, 1000]], expected, atol=1e-6)
    assert 1.7 < np.abs(w).max() < 2.6 and beam.lyapunov() == pytest.approx(exponent, rel=0.5)


def test_lyapunov_exponent_of_a_nearly_linear_beam_is_its_decay_rate():
    beam = Beam(Q1=1, c=400)
    assert beam.lyapunov(starts=1) == pytest.approx(-beam.equation.Cd[0, 0] / 2, rel=0.03)


def test_four_modes_with_spring_and_control_load_match_python_control():
    beam, time, start = Beam(modes=4, spring=(0.5, 2.0)), np.arange(201) * 0.01, 0.002 * np.arange(8)
    options = {"method": "DOP853", "rtol": 1e-9, "atol": 1e-12}
    expected = control.input_output_response(beam.to_control(), time, 900 + 0 * time, start, solve_ivp_kwargs=options)
    np.testing.assert_allclose(beam.simulate(2.0, 900 + 0 * time, start).y, expected.outputs.T, atol=2e-4)
    assert len(beam.plot(2.0).axes) == 4


def test_tip_spring_gives_the_analytic_static_deflection():
    """With a spring k at its tip, a uniformly loaded Euler-Bernoulli cantilever deflects q / 8 / (EI + k / 3) there."""
    free, sprung = (Beam(0, P=1, c=2000, modes=4, spring=(k, 0)) for k in (0, 1.0))
    free_deflection, sprung_deflection = (beam.simulate(40.0, np.ones(4001)).y[-1, 0] for beam in (free, sprung))
    stiffness = free.equation.K[0, 0] / 1.875**4
    assert sprung_deflection / free_deflection == pytest.approx(stiffness / (stiffness + 1 / 3), rel=0.01)


def test_invalid_beam_parameters_are_rejected():
    with pytest.raises(vibroc.DataError, match="symmetric"):
        Beam(layup=(0, 90))
    with pytest.raises(vibroc.DataError, match="needs 101 samples"):
        Beam().simulate(1.0, np.zeros(100))
    with pytest.raises(vibroc.ModelError, match="use an even number"):
        Beam(modes=3).simulate(10.0)
