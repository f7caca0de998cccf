"""The derivatives and the data reduction that the nonlinear families train with."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy import integrate, signal

import vibroc
from vibroc.codegen.model.fit_info import FitInfo
from vibroc.core.modal_form import ModalForm
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.blocks.gauss_newton import MAX_ITERATIONS, MAX_RATE_CHANGE, BlockProblem
from vibroc.identify.families.blocks.model import BlockModel
from vibroc.identify.families.blocks.spline import Spline
from vibroc.identify.families.lanes import get_lane_count
from vibroc.identify.families.modal.fit import LinearFit
from vibroc.identify.families.nlss.network import Layer, Network
from vibroc.identify.families.nlss.objective import Objective
from vibroc.identify.families.training_data import TrainingRun, prepare_runs

POLES = np.array([0.8 + 0.4j, 0.5, -0.2 + 0.7j])


def test_compiled_gradient_matches_torch(random):
    network = Network(POLES, 2, 2, [Layer(3, has_tanh=False), Layer(11, cube_count=4), Layer(5)], 0.01)
    parameters, lane_count = 0.3 * random.normal(size=network.parameter_count), get_lane_count()
    u, output_adjoint = (random.normal(size=(37, 2, lane_count)).astype(np.float32) for _ in range(2))
    weights = network.pack_weights(parameters)
    trajectory = network.simulate_lanes(weights, np.zeros((5, lane_count)), u)
    lane_gradients = network.propagate_adjoint(weights, output_adjoint, trajectory)
    gradient = network.apply_chain_rule(parameters, lane_gradients.sum(axis=0, dtype=float))

    def simulate_reference(point):
        m = {name: torch.tensor(network.get_matrix(point, name)) for name in network.blocks}
        poles, x, outputs = torch.tensor(network.compute_poles(point))[:, None], torch.zeros(5, lane_count).double(), []
        for sample in torch.tensor(u).double():
            row = torch.cat([x, sample, torch.ones(1, lane_count)])
            z = m["layer 1"] @ m["layer 0"] @ row + m["bias 1"]
            h = (m["layer 2"] @ torch.cat([z[4:].tanh(), z[:4] ** 3]) + m["bias 2"]).tanh()
            outputs.append(m["output"] @ row + m["feedback"][5:] @ h)
            rotated = poles * torch.complex(x[:3], torch.stack([x[3], 0 * x[1], x[4]]))
            x = torch.cat([rotated.real, rotated.imag[[0, 2]]]) + m["input"] @ row[5:] + m["feedback"][:5] @ h
        return torch.stack(outputs).numpy()

    np.testing.assert_allclose(trajectory.y, simulate_reference(parameters), atol=2e-5)
    for direction in (*np.eye(len(parameters))[:5], *random.normal(size=(5, len(parameters)))):
        change = simulate_reference(parameters + 1e-6 * direction) - simulate_reference(parameters - 1e-6 * direction)
        assert gradient @ direction == pytest.approx(np.sum(output_adjoint * change) / 2e-6, rel=1e-3, abs=1e-3)


def test_objective_gradient_with_penalty_matches_finite_differences(random):
    network = Network(POLES, 1, 2, [Layer(4, cube_count=1)], 0.01)
    runs = [
        TrainingRun(random.normal(size=(700, 1)), random.normal(size=(700, 2)) + 1, random.random(700), is_penalty)
        for is_penalty in (False, True)
    ]
    parameters, direction = 0.2 * random.normal(size=(2, network.parameter_count))
    with ThreadPoolExecutor(1) as pool:
        objective = Objective(network, runs, 64, pool)
        objective.scale_penalty(0.1)
        costs = [objective.compute_cost(parameters + step * direction)[0] for step in (-0.01, 0.01)]
        assert objective.compute_cost(parameters)[1] @ direction == pytest.approx(np.diff(costs)[0] / 0.02, rel=2e-3)


@pytest.mark.parametrize(("output_count", "input_count"), [(1, 1), (1, 2), (2, 3)])
def test_block_gradient_matches_finite_differences(output_count, input_count, random):
    poles, knots = np.array([0.8 + 0.4j, 0.5, 0.999 * np.exp(0.3j)]), np.linspace(-2, 2, 9)
    b, c = (random.normal(size=(3, n, 2)) @ [1, 1j] for n in (input_count, output_count))
    b[1], c[1] = b[1].real, c[1].real
    d, offset = random.normal(size=(output_count, input_count)), np.zeros(output_count)
    splines = [tuple(Spline(knots, 1 + random.random(9)) for _ in range(n)) for n in (input_count, output_count)]
    model = BlockModel(LinearFit(ModalForm(poles, b, 0.1 * c.T), d, 1, offset, FitInfo()), *splines)
    u, y = (random.normal(size=(5000, n)) for n in (input_count, output_count))
    problem = BlockProblem(model, [TrainingRun(u, y, 1.0 * (np.arange(5000) > 2100))], True)
    is_free = problem._get_free_mask()
    parameters = 1e-4 * random.normal(size=len(is_free)) * is_free
    gradient = 2 * problem._compute_normal_equations(problem._evaluate_point(parameters))[1]
    steps = 1e-7 * np.eye(len(is_free))[is_free]
    changes = [np.diff([problem._evaluate_point(parameters + s).cost for s in (-step, step)])[0] for step in steps]
    np.testing.assert_allclose(gradient[is_free], np.array(changes) / 2e-7, rtol=1e-4, atol=1e-3)


def test_block_fit_converges_with_decay_rate_at_its_limit(random, monkeypatch):
    u = random.normal(size=(4000, 1))
    y = signal.lfilter([0, 1], [1, -0.8 * np.exp(0.5j)], u, axis=0).real + 0.01 * random.normal(size=u.shape)
    form = ModalForm(np.array([0.98 * np.exp(0.5j)]), np.ones((1, 1), complex), np.full((1, 1), 0.2 + 0j))
    start = BlockModel(LinearFit(form, np.zeros((1, 1)), 0, np.zeros(1), FitInfo()))
    problem, points = BlockProblem(start, [TrainingRun(u, y, np.ones(len(u)))], True), []
    compute_equations = problem._compute_normal_equations
    monkeypatch.setattr(problem, "_compute_normal_equations", lambda p: points.append(p) or compute_equations(p))
    assert abs(problem.minimise_error(lambda: False).linear.form.poles[0]) == pytest.approx(0.98**MAX_RATE_CHANGE)
    assert len(points) < MAX_ITERATIONS // 2


def test_spline_is_integral_of_its_derivative(random):
    spline, x = Spline(np.array([-1, -0.2, 0.5, 2.0]), random.normal(size=4)), np.linspace(-3, 3, 6001)
    expected = integrate.cumulative_trapezoid(np.interp(x, spline.knots, spline.slopes), x, initial=0)
    values = spline.compute_values(x)
    np.testing.assert_allclose(values - values[0], expected, atol=1e-9)
    np.testing.assert_allclose(spline.compute_basis(x) @ spline.slopes, expected - expected[3000], atol=1e-9)


def test_period_averaging_preserves_differences_of_squared_errors(random):
    u = np.tile(random.normal(size=600), 7)
    dataset = Dataset([vibroc.Recording(u, np.tanh(u) + random.normal(size=len(u)), 1)], 0.8, 0.2, False)
    (averaged,), run = prepare_runs(dataset, "training", 50), dataset.runs[0]
    mask = ~run.held_out & (np.arange(len(u)) >= 100)
    expected = [np.sum((run.y - gain * run.u)[mask] ** 2) for gain in (0, 1)]
    actual = [np.sum(((averaged.y - gain * averaged.u)[:, 0] * averaged.weights) ** 2) for gain in (0, 1)]
    assert len(averaged.u) == 700 and np.diff(actual) == pytest.approx(np.diff(expected))
