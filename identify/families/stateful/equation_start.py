"""A network that starts from a fitted equation of motion, for a structure that no linear fit describes.

The resonators are the equation's statistical linearisation. The feedback subnetwork gives the remaining force, as an
impulse in the middle of each step: Strang splitting, which adds no numerical damping.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from scipy import linalg

from vibroc.codegen.ir.program import Program
from vibroc.codegen.runtime import dynamics
from vibroc.core.signals import Array
from vibroc.identify.context import FitContext, FitResult
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.cubic.equation import compute_features, list_monomials, simulate_features
from vibroc.identify.families.cubic.fit import describe_segment_errors
from vibroc.identify.families.cubic.shooting import MultipleShootingProblem
from vibroc.identify.families.stateful.kernel import ModuleKernel
from vibroc.identify.families.stateful.network import ResonatorNetwork
from vibroc.identify.families.stateful.problems import make_static_problem
from vibroc.identify.families.stateful.segments import SEGMENT_LENGTH, SegmentObjective, Segments, make_segment_problem
from vibroc.identify.families.stateful.settings import NetworkSettings
from vibroc.identify.families.stateful.subnetworks import Subnetwork
from vibroc.identify.families.stateful.training import ModuleTrainer
from vibroc.identify.families.training import use_seed
from vibroc.identify.families.training_data import TrainingRun
from vibroc.identify.selection import POOR_ERROR

FORCE_SAMPLE_COUNT = 4096
FREE_DECAY_AMPLITUDE = 0.1  # relative to the recorded states
MAX_FORCE_ROUNDS = 20
MAX_STABILISATION_STEPS = 4
MAX_AMPLITUDE_FACTOR = 1.25  # the subnetwork follows the force from zero to this multiple of the recorded deflections


def _concatenate_segments(series: Array) -> Array:
    """Convert shape (steps, elements, segments) to (samples, elements)."""
    return series.transpose(2, 0, 1).reshape(-1, series.shape[1])


class EquationStart:
    """Splits the equation of `problem` into a linear part, over the columns (q, p, u, previous u, 1), and a force."""

    def __init__(self, problem: MultipleShootingProblem) -> None:
        self._problem, equation = problem, problem.equation
        self.mode_count, self._input_count = len(equation.rates), problem.forcing.shape[1] // 2
        count, features = self.mode_count, _concatenate_segments(problem.features)
        self._states, forcing, monomials = np.split(features, [2 * count, -len(list_monomials(count))], axis=1)
        u, change = np.split(forcing[:, :-1], 2, axis=1)
        self._inputs = np.c_[u, u - change]
        self._monomial_fit = linalg.lstsq(np.c_[self._states[:, :count], forcing[:, -1]], monomials)[0].T
        remainder = self._compute_nonlinear_force(self._states[:, :count])
        self._force_scale = np.maximum(remainder.std(axis=0), 1e-12)

    def _compute_nonlinear_force(self, q: Array) -> Array:
        """Return the part of the force that the linearisation omits, at deflections of shape (samples, modes)."""
        monomials = compute_features(np.c_[q, q].T, np.zeros((0, len(q))))[2 * self.mode_count :]
        remainder = monomials - self._monomial_fit @ np.c_[q, np.ones(len(q))].T
        return np.asarray((self._problem.equation.force_matrix[:, -len(monomials) :] @ remainder).T)

    def _linearise_rows(self, matrix: Array) -> Array:
        ends = np.cumsum([self.mode_count, self.mode_count, self._input_count, self._input_count, 1])
        q, p, u, change, bias, polynomial = np.split(matrix, ends, axis=1)
        fitted = polynomial @ self._monomial_fit
        return np.hstack([q + fitted[:, :-1], p, u + change, -change, bias + fitted[:, -1:]])

    def create_network(self, feedback: Subnetwork) -> tuple[ResonatorNetwork, Array]:
        """Return the network around `feedback`, and the matrix from the equation's states to the network's."""
        equation, count, size = self._problem.equation, self.mode_count, 2 * self.mode_count
        forces = self._linearise_rows(equation.force_matrix)
        generator = np.zeros((forces.shape[1],) * 2)
        generator[:size] = np.tile(equation.rates, 2)[:, None] * np.r_[np.eye(count, len(generator), count), forces]
        half_step, step = linalg.expm(generator / 2)[:size], linalg.expm(generator)[:size]
        poles, vectors = np.linalg.eig(step[:, :size])
        poles, rows = poles[poles.imag >= 0], np.linalg.inv(vectors)[poles.imag >= 0]
        poles = poles / np.maximum(np.abs(poles), 1) ** 2
        network = ResonatorNetwork(poles, [0, 1], self._input_count, len(equation.output_matrix))
        basis = network.resonators.split_complex(rows / (rows @ self._states.T).std(axis=1)[:, None])
        to_equation = linalg.block_diag(np.linalg.inv(basis), np.eye(len(generator) - size))
        impulses = basis @ half_step[:, count:size] * equation.rates * self._force_scale
        network.attach_feedback(feedback, torch.from_numpy((half_step[:count] @ to_equation)[:, :-1].copy()))
        with torch.no_grad():
            network.drive[:] = torch.from_numpy(basis @ step[:, size:]) / network.resonators.losses.sqrt()
            network.distribution[:size] = torch.from_numpy(impulses) / network.resonators.losses
            network.read_out[:] = torch.from_numpy(self._linearise_rows(equation.output_matrix) @ to_equation)
        return network, basis

    def make_recorded_segments(self, basis: Array) -> Segments:
        y = _concatenate_segments(self._problem.y)
        return Segments(TrainingRun(self._inputs, y, np.ones(len(y))), self._states @ basis.T)

    def make_free_decays(self, basis: Array, decay_factor: float) -> Segments:
        """Return the equation's free responses at a small amplitude, times `decay_factor` for each step.

        A chaotic recording seldom comes near the equilibrium. These segments keep training from changing it.
        """
        equation, states = self._problem.equation, FREE_DECAY_AMPLITUDE * self._states[:: 4 * SEGMENT_LENGTH].T
        forcing = np.zeros((SEGMENT_LENGTH, 2 * self._input_count + 1, states.shape[1]))
        forcing[:, -1] = 1
        features = simulate_features(equation.rates, equation.force_matrix, states, forcing)
        y = equation.output_matrix @ features * decay_factor ** np.arange(SEGMENT_LENGTH)[:, None, None]
        y, x = _concatenate_segments(y), _concatenate_segments(features[:, : len(states)])
        run = TrainingRun(np.zeros((len(y), 2 * self._input_count)), y, np.full(len(y), 1 / FREE_DECAY_AMPLITUDE))
        return Segments(run, x @ basis.T)

    def follow_force(self, name: str, feedback: Subnetwork, context: FitContext) -> None:
        """Fit `feedback` to the nonlinear force. Small deflections are included, since a damper works at those."""
        random, q = np.random.default_rng(context.seed), self._states[:, : self.mode_count]
        q = random.choice(q, FORCE_SAMPLE_COUNT) * random.uniform(0, MAX_AMPLITUDE_FACTOR, (FORCE_SAMPLE_COUNT, 1))
        feedback.scale[:] = torch.from_numpy(2 * q.std(axis=0))
        problem = make_static_problem(name, q, self._compute_nonlinear_force(q) / self._force_scale)
        ModuleTrainer(feedback, problem).load_best_checkpoint(MAX_FORCE_ROUNDS, context)


def _stabilise_equilibrium(dataset: Dataset, network: ResonatorNetwork) -> Program | None:
    """Return the program of `network`, with damping added until its equilibrium is stable; None if that fails.

    Short segments cannot resolve very light damping, which may therefore be fitted with the wrong sign.
    """
    for _ in range(MAX_STABILISATION_STEPS):
        program = network.build_program(dataset)
        if (radius := dynamics.compute_spectral_radius(program)) < 1:
            return program if dynamics.is_at_equilibrium(program) else None
        network.resonators.scale_poles(radius**-2)
    return None


def fit_from_equation(
    dataset: Dataset, context: FitContext, problem: MultipleShootingProblem, settings: NetworkSettings
) -> FitResult | None:
    """Return the trained network, or None if it does not fit the board, has no stable equilibrium or is inaccurate."""
    start, kind = EquationStart(problem), settings.kind
    for width_divisor in settings.width_divisors:
        with use_seed(context.seed):
            feedback = settings.create_subnetwork(start.mode_count, width_divisor, is_feedback=True)
        start.follow_force(kind, feedback, context)
        network, basis = start.create_network(feedback)
        if not context.check_cost(network.build_program(dataset)):
            break
    else:
        return None
    radius = max(dynamics.compute_spectral_radius(network.build_program(dataset)), 1)
    segments, free_decays = start.make_recorded_segments(basis), start.make_free_decays(basis, radius**-2)
    trainer = ModuleTrainer(network, make_segment_problem(kind, [segments, free_decays]))
    trainer.load_best_checkpoint(settings.max_rounds, context)
    if not (program := _stabilise_equilibrium(dataset, network)):
        return None
    with ThreadPoolExecutor(1) as pool:
        kernel = ModuleKernel(network)
        objective = SegmentObjective(kernel, segments.run, segments.states, problem.segment_length, pool)
        residuals = objective.compute_residuals(kernel.get_parameters())
    if not np.mean(residuals**2) < POOR_ERROR:
        return None
    return FitResult(program, kind, describe_segment_errors(dataset, residuals)).mark_truncation(context.budget)
