"""Minimises simulation error by L-BFGS, preconditioned by a sampled Gauss-Newton matrix that each round renews."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.linalg import blas

from vibroc.core.signals import Array
from vibroc.identify.families.nlss.objective import Objective

STEPS_PER_ROUND = 20
MAX_BACKTRACKS = 8
MAX_REGULARISATION = 2e-4  # a large initial error is not noise, and must not keep the network from learning


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """Its precision is `strength` times the present mean square error times `relative_precisions`."""

    mean: Array
    strength: float
    relative_precisions: Array


class PreconditionedLbfgs:
    """`parameters` changes only by steps that lower the cost."""

    def __init__(self, parameters: Array, prior: GaussianPrior, random: np.random.Generator) -> None:
        self.parameters, self.prior, self._random = parameters, prior, random
        self._curvature: Array | None = None
        self._history: deque[tuple[Array, Array]] = deque(maxlen=40)
        self._damping, self._step_scale = 0.1, 1.0

    def run_round(self, objective: Objective, should_stop: Callable[[], bool], min_decrease: float = 0.0) -> None:
        """Renew the preconditioner and take steps, until one lowers the cost by less than `min_decrease` of it."""
        error = objective.update_states(self.parameters)
        if not np.isfinite(error):
            return
        objective.scale_penalty(error)
        draw_count = max(256, len(self.parameters) // (1 if self._curvature is None else 3))
        sampled = objective.estimate_curvature(self.parameters, draw_count, self._random)
        if not np.isfinite(sampled).all():  # the model is chaotic, so its gradient is of no use
            return
        self._curvature = sampled if self._curvature is None else (self._curvature + sampled) / 2
        regularisation = min(self.prior.strength * error, MAX_REGULARISATION) * self.prior.relative_precisions
        matrix = self._curvature.copy(order="F")
        matrix[np.diag_indices_from(matrix)] += (
            regularisation + self._damping * error + 1e-9 * matrix.diagonal() + 1e-18
        )
        factor = linalg.cholesky(matrix, overwrite_a=True, check_finite=False)

        def apply_preconditioner(vector: Array) -> Array:
            return np.asarray(blas.dtrsv(factor, blas.dtrsv(factor, vector, trans=1)))

        def compute_cost(parameters: Array) -> tuple[float, Array]:
            cost, gradient = objective.compute_cost(parameters)
            deviation = parameters - self.prior.mean
            return cost + deviation @ (regularisation * deviation) / 2, gradient + regularisation * deviation

        cost, gradient = compute_cost(self.parameters)
        step_scales = []
        for _ in range(STEPS_PER_ROUND):
            step = self._compute_direction(gradient, apply_preconditioner)
            for _ in range(MAX_BACKTRACKS):
                if should_stop():
                    return
                new_cost, new_gradient = compute_cost(self.parameters + step)
                if new_cost <= cost + 1e-4 * (gradient @ step) and np.isfinite(new_gradient).all():
                    break
                step = 0.3 * step
            else:
                self._history.clear()
                step_scales.append(0.0)
                break
            change = new_gradient - gradient
            if step @ change > 1e-8 * np.linalg.norm(step) * np.linalg.norm(change):
                self._history.append((step, change))
                step_scales.append(step @ change / (change @ apply_preconditioner(change)))
                # The limits keep one direction of high curvature from shortening the steps in the others.
                self._step_scale = float(np.clip(step_scales[-1], 0.2, 3))
            has_converged = cost - new_cost < min_decrease * cost
            self.parameters, cost, gradient = self.parameters + step, new_cost, new_gradient
            if has_converged:
                break
        # A scale near 1 means that the matrix predicts the cost well, and so needs less damping.
        median_scale = np.median(step_scales or [0])
        multiplier = 0.4 if median_scale > 0.3 else 1 if median_scale > 0.1 else 2
        self._damping = float(np.clip(self._damping * multiplier, 1e-8, 0.3))

    def _compute_direction(self, gradient: Array, apply_preconditioner: Callable[[Array], Array]) -> Array:
        """Return the search direction, by the two-loop recursion."""
        remainder, coefficients = gradient.copy(), []
        for step, change in reversed(self._history):
            coefficients.append(step @ remainder / (step @ change))
            remainder -= coefficients[-1] * change
        direction = self._step_scale * apply_preconditioner(remainder)
        for (step, change), coefficient in zip(self._history, reversed(coefficients)):
            direction += step * (coefficient - change @ direction / (step @ change))
        return -direction
