"""The largest Lyapunov exponent, by Benettin's method of two trajectories with periodic renormalisation."""

from collections.abc import Callable

import numpy as np

from vibroc.core.signals import Array

SEPARATION = 1e-7


def estimate_largest_exponent(
    advance_state: Callable[[Array], None], state: Array, state_count: int, interval_count: int
) -> float:
    """Return the mean logarithmic growth of a perturbation per call of `advance_state`, which updates in place.

    Only the first `state_count` elements of `state` are perturbed. They must be of order 1.
    """
    perturbed, log_growth = state.copy(), 0.0
    perturbed[:state_count] += SEPARATION / np.sqrt(state_count)
    for _ in range(interval_count):
        advance_state(state)
        advance_state(perturbed)
        difference = perturbed[:state_count] - state[:state_count]
        growth = max(float(np.linalg.norm(difference)) / SEPARATION, 1e-9)
        perturbed[:state_count] = state[:state_count] + difference / growth
        log_growth += np.log(growth)
    return log_growth / interval_count
