"""The Levenberg-Marquardt driver and the Adam update."""

from collections.abc import Callable

import numpy as np

from vibroc.core.signals import Array

MAX_LM_DAMPING = 1e4


def minimise_levenberg_marquardt[Point](
    start: Point,
    get_cost: Callable[[Point], float],
    linearise: Callable[[Point], Callable[[float], Point]],
    max_iterations: int,
    tolerance: float,
    should_stop: Callable[[], bool] = lambda: False,
    initial_damping: float = 1e-3,
) -> Point:
    """Return the point of lowest cost that damped Gauss-Newton steps reach from `start`.

    `linearise(point)` forms the normal equations, and returns a function that solves them for a damping factor and
    gives the trial point. The iteration has converged when a step with at most `initial_damping` lowers the cost by
    less than the fraction `tolerance`.
    """
    point, damping = start, initial_damping
    for _ in range(max_iterations):
        compute_trial = linearise(point)
        while True:
            if damping >= MAX_LM_DAMPING or should_stop():
                return point
            if get_cost(trial := compute_trial(damping)) < get_cost(point):
                break
            damping *= 10
        if get_cost(trial) > (1 - tolerance) * get_cost(point) and damping <= 1.01 * initial_damping:
            return trial
        point, damping = trial, max(damping / 10, 1e-12)
    return point


class Adam:
    """The moment estimates of Kingma and Ba's method, for one parameter vector."""

    def __init__(self, size: int, beta1: float = 0.8, beta2: float = 0.98) -> None:
        self._beta1, self._beta2, self._step_count = beta1, beta2, 0
        self._mean, self._mean_square = np.zeros(size), np.zeros(size)

    def compute_step(self, gradient: Array, learning_rate: float) -> Array:
        """Update the moments with `gradient`, and return the step to add to the parameters."""
        self._step_count += 1
        self._mean += (1 - self._beta1) * (gradient - self._mean)
        self._mean_square += (1 - self._beta2) * (gradient**2 - self._mean_square)
        mean = self._mean / (1 - self._beta1**self._step_count)
        return -learning_rate * mean / (np.sqrt(self._mean_square / (1 - self._beta2**self._step_count)) + 1e-8)
