import control
import numpy as np
import pytest
from scipy import signal, sparse

import vibroc

DT = 1e-3


def build_chain(size):
    """Return M, C and K of a chain of masses with one discrete damper, so that the damping is not proportional."""
    stiffness = 4e4 * (2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1))
    damping = 1e-5 * stiffness + np.diag(np.r_[6.0, np.zeros(size - 1)])
    return np.diag(np.linspace(1, 2, size)), damping, stiffness


def simulate_physical_coordinates(mass, damping, stiffness, forcing, sensing, u):
    """Return the displacement, velocity and acceleration at `sensing`, without any modal transformation."""
    size, inverse = len(mass), np.linalg.inv(mass)
    a = np.block([[np.zeros((size, size)), np.eye(size)], [-inverse @ stiffness, -inverse @ damping]])
    b, c = np.vstack([0 * forcing, inverse @ forcing]), np.hstack([sensing, 0 * sensing])
    system = a, b, np.vstack([c, c @ a, c @ a @ a]), np.vstack([0 * c @ b, c @ b, c @ a @ b])
    return signal.dlsim(signal.cont2discrete(system, DT), u)[1]


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_structural_model_matches_physical_coordinates(to_matrix, random):
    matrices, forcing, sensing = build_chain(5), random.normal(size=(5, 2)), random.normal(size=(1, 5))
    model = vibroc.build_structural_model(
        *map(to_matrix, matrices),
        forcing,
        np.repeat(sensing, 3, axis=0),
        DT,
        response=["displacement", "velocity", "acceleration"],
    )
    u = random.normal(size=(500, 2))
    expected = simulate_physical_coordinates(*matrices, forcing, sensing, u)
    np.testing.assert_allclose(model.simulate(u) / expected.std(axis=0), expected / expected.std(axis=0), atol=1e-8)
    assert vibroc.compile(model, u).snr_db >= 80


def test_modal_model_matches_closed_form_and_converts_to_python_control():
    model = vibroc.build_modal_model([20, 90], [0.01, 0.02], [2, 3], [1, -1], DT, inputs="a.b", outputs="a_b")
    first, second = 2 * np.pi * 20, 2 * np.pi * 90
    continuous = control.tf(2, [1, 0.02 * first, first**2]) - control.tf(3, [1, 0.04 * second, second**2])
    z, system = np.exp(1j * np.linspace(0.01, 3, 50)), model.to_control()
    np.testing.assert_allclose(system(z), control.c2d(continuous, DT)(z), rtol=1e-6)
    assert system.dt == DT and len({*system.input_labels, *system.output_labels}) == 2
    np.testing.assert_allclose([(m.frequency_hz, m.damping) for m in model.modes], [(20, 0.01), (90, 0.02)])


def test_modes_above_nyquist_keep_their_static_flexibility_and_do_not_alias():
    mass, damping, stiffness = build_chain(6)
    tip = np.eye(6)[-1]
    model = vibroc.build_structural_model(mass, damping, stiffness, tip, tip, dt=0.015)
    assert 0 < len(model.modes) < 6
    assert control.dcgain(model.to_control()) == pytest.approx(np.linalg.inv(stiffness)[-1, -1])


def test_nonlinear_model_has_no_state_space_form():
    torch = pytest.importorskip("torch")
    with pytest.raises(vibroc.ModelError, match="not linear"):
        vibroc.convert(torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Tanh()), DT).to_control()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: vibroc.build_modal_model([20, 90], [1.5, 2], [1, 1], [1, 1], DT), "0.01 for 1%"),
        (lambda: vibroc.build_modal_model([20, 90], 0.01, [1, 1, 1], [1, 1], DT), "input_shapes has shape"),
        (lambda: vibroc.build_modal_model(20, 0.01, 1j, 1, DT), "real numbers"),
        (lambda: vibroc.build_modal_model(900, 0.01, 1, 1, DT), "0 modes lie below the Nyquist"),
        (lambda: vibroc.build_modal_model(20, 0.01, 1, 1, DT, response="strain"), "response must be"),
        (lambda: vibroc.build_structural_model(np.eye(2), np.eye(2), [[2, -1], [0, 2]], [1, 0], [1, 0], DT), "symm"),
        (lambda: vibroc.build_structural_model(0.0, 1.0, 1.0, 1, 1, DT), "positive definite"),
        (lambda: vibroc.build_structural_model(1.0, 1.0, -1.0, 1, 1, DT), "negative eigenvalue"),
        (lambda: vibroc.build_structural_model(*[sparse.eye_array(10**6)] * 5, DT), "the limit is 4000"),
    ],
)
def test_invalid_table_or_matrix_is_refused(build, message):
    with pytest.raises(vibroc.DataError, match=message):
        build()
