"""Multiple shooting: Levenberg-Marquardt on short segments that each have their own initial state.

A chaotic response cannot be simulated accurately for long, but it can over each segment.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vibroc.core.budget import TimeBudget
from vibroc.core.optimise import minimise_levenberg_marquardt
from vibroc.core.signals import Array
from vibroc.identify.families.cubic.equation import Equation, simulate_features

FINITE_DIFFERENCE_STEP = 1e-7
MAX_RESIDUAL = 1e6


@dataclass(frozen=True, eq=False)
class MultipleShootingProblem:
    """`forcing` and `y` have shape (steps, elements, segments), and `initial_states` (states, segments)."""

    equation: Equation
    forcing: Array
    y: Array
    initial_states: Array

    @property
    def segment_length(self) -> int:
        return len(self.y)

    @cached_property
    def features(self) -> Array:
        with np.errstate(all="ignore"):
            return simulate_features(self.equation.rates, self.equation.force_matrix, self.initial_states, self.forcing)

    @cached_property
    def residuals(self) -> Array:
        with np.errstate(all="ignore"):
            residuals = np.nan_to_num(self.y - self.equation.output_matrix @ self.features, nan=MAX_RESIDUAL)
            return np.clip(residuals, -MAX_RESIDUAL, MAX_RESIDUAL)

    @cached_property
    def mean_square_error(self) -> float:
        return float(np.mean(self.residuals**2))

    def resize_segments(self, length: int) -> MultipleShootingProblem:
        """Return the same samples in segments of `length`, which start on the present trajectories."""

        def split_series(series: Array) -> Array:
            count = len(series) * series.shape[2] // length
            return series.transpose(2, 0, 1).reshape(count, length, series.shape[1]).transpose(1, 2, 0)

        states = split_series(self.features[:, : len(self.initial_states)])[0]
        return MultipleShootingProblem(self.equation, split_series(self.forcing), split_series(self.y), states)

    def minimise_error(
        self, max_iterations: int, budget: TimeBudget, tolerance: float = 0.01, fit_weights: bool = True
    ) -> MultipleShootingProblem:
        """Return the problem with optimised initial states and, if `fit_weights`, an optimised equation."""
        return minimise_levenberg_marquardt(
            self,
            lambda problem: problem.mean_square_error,
            lambda problem: problem._linearise_residuals(fit_weights),
            max_iterations,
            tolerance,
            lambda: budget.is_expired,
            initial_damping=1e-4,
        )

    def _compute_jacobians(self, fit_weights: bool) -> tuple[Array, Array]:
        """Return the outputs' Jacobians by the initial states and by the weights: (segments, values, unknowns)."""
        equation, (state_count, segment_count) = self.equation, self.initial_states.shape
        force_matrix, output_matrix = equation.force_matrix, equation.output_matrix
        steps = FINITE_DIFFERENCE_STEP * np.eye(state_count + (force_matrix.size if fit_weights else 0))
        if fit_weights:
            force_matrix = force_matrix + steps[:, state_count:].reshape(-1, *force_matrix.shape)
        with np.errstate(all="ignore"):
            states = self.initial_states + steps[:, :state_count, None]
            changes = simulate_features(equation.rates, force_matrix, states, self.forcing) - self.features[:, None]
            jacobian = np.nan_to_num(output_matrix @ changes / FINITE_DIFFERENCE_STEP, posinf=0, neginf=0)
        jacobian = jacobian.transpose(3, 0, 2, 1).reshape(segment_count, -1, len(steps))
        by_states, by_weights = jacobian[..., :state_count], jacobian[..., state_count:]
        if fit_weights:
            by_output_matrix = np.einsum("tfs,oq->stoqf", self.features, np.eye(len(output_matrix)))
            by_weights = np.concatenate([by_weights, by_output_matrix.reshape(*jacobian.shape[:2], -1)], axis=2)
        return by_states, by_weights

    def _linearise_residuals(self, fit_weights: bool) -> Callable[[float], MultipleShootingProblem]:
        by_states, by_weights = self._compute_jacobians(fit_weights)
        residuals = self.residuals.transpose(2, 0, 1).reshape(len(by_states), -1, 1)
        state_blocks, coupling, state_gradients = (by_states.mT @ part for part in (by_states, by_weights, residuals))
        weight_rows = by_weights.reshape(residuals.size, by_weights.shape[2])
        weight_block, weight_gradient = weight_rows.T @ weight_rows, weight_rows.T @ residuals.ravel()

        def solve_step(damping: float) -> MultipleShootingProblem:
            # The Schur complement eliminates the initial states, segment by segment.
            inverses = np.linalg.inv(_add_damping(state_blocks, damping))
            complement = _add_damping(weight_block, damping) - np.sum(coupling.mT @ inverses @ coupling, axis=0)
            gradient = weight_gradient - np.sum(coupling.mT @ inverses @ state_gradients, axis=0)[:, 0]
            weight_step = np.linalg.solve(complement, gradient)
            state_step = (inverses @ (state_gradients - coupling @ weight_step[:, None]))[..., 0].T
            return self._apply_step(weight_step, state_step)

        return solve_step

    def _apply_step(self, weight_step: Array, state_step: Array) -> MultipleShootingProblem:
        equation = self.equation
        if len(weight_step):
            rows = weight_step.reshape(-1, equation.force_matrix.shape[1])
            force_step, output_step = np.split(rows, [len(equation.force_matrix)])
            equation = Equation(
                equation.rates, equation.force_matrix + force_step, equation.output_matrix + output_step
            )
        return replace(self, equation=equation, initial_states=self.initial_states + state_step)


def _add_damping(matrix: Array, damping: float) -> Array:
    diagonal = np.diagonal(matrix, axis1=-2, axis2=-1)
    floor = 1e-3 * diagonal.sum() / max(diagonal.size, 1) + 1e-30
    return matrix + damping * (diagonal + floor)[..., None] * np.eye(matrix.shape[-1])


def select_segments(runs: Sequence[tuple[Array, Array]], length: int, max_samples: int) -> tuple[Array, Array]:
    """Return the `forcing` and `y` of up to `max_samples` samples of the runs (u, y), in evenly spaced segments."""
    starts = [(u, y, start) for u, y in runs for start in range(1, len(u) - length + 1, length)]
    indices = np.unique(np.linspace(0, len(starts) - 1, max(1, max_samples // length)).astype(int))
    selected = [starts[index] for index in indices]
    forcing = [
        np.c_[u[s : s + length], np.diff(u[s - 1 : s + length], axis=0), np.ones(length)] for u, _, s in selected
    ]
    return np.stack(forcing, axis=2), np.stack([y[s : s + length] for _, y, s in selected], axis=2)
