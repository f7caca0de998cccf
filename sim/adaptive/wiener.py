"""The causal Wiener filter of a feedforward problem, in state space, and its expansion in taps and resonators.

A Kalman filter whitens the references. The equaliser makes the path from the filter's output to the errors and the
weighted commands all-pass. The optimum is then the causal part of that path's adjoint times the primary path.
"""

import numpy as np
from scipy import linalg

from vibroc.core.lti import Matrices, compute_gramian_factor, connect_series
from vibroc.core.signals import Array
from vibroc.sim.adaptive import filters

TAIL_RADIUS = 0.9  # a faster pole decays within the taps
SHARP_DAMPING_RATIO = 3  # of a damping ratio to the frequency error, above which one resonator covers a shift
MIN_TAIL_EIGENVALUE = 1e-3  # of their covariance, below which a combination of resonators adapts more slowly
TAIL_SEPARATION = 0.05  # a pole this close to another, relative to its bandwidth, shares that one's resonator


def design_whitener(primary: Matrices, reference_noise: Array) -> tuple[Matrices, Matrices]:
    """Return the filter from the references to their unit innovations, and the system from those to the errors.

    `primary` maps unit white noise to the errors and then the references.
    """
    (a, b, c, d), count = primary, len(reference_noise)
    error_c, error_d, c, d = c[:-count], d[:-count], c[-count:], d[-count:]
    dual = a.T, c.T, np.pad(b.T, ((0, count), (0, 0))), np.vstack([d.T, np.diag(reference_noise)])
    gain, covariance, innovation_covariance = filters.solve_regulator(dual)
    factor = np.linalg.cholesky(innovation_covariance)
    inverse = np.linalg.inv(factor)
    direct = (error_c @ covariance @ c.T + error_d @ d.T) @ inverse.T
    return (a - gain.T @ c, gain.T, -inverse @ c, inverse), (a, gain.T @ factor, error_c, direct)


def append_effort(secondary: Matrices, effort_filter: Matrices) -> Matrices:
    """Return the system from the commands to the errors and then to each command through `effort_filter`."""
    effort = filters.repeat_system(effort_filter, secondary[1].shape[1])
    a, b, c, d = zip(secondary, effort)
    return linalg.block_diag(*a), np.vstack(b), linalg.block_diag(*c), np.vstack(d)


def _sum_power_series(left: Array, middle: Array, right: Array) -> Array:
    """Return the sum of left^i `middle` right^i over all i >= 0, by doubling."""
    for _ in range(64):
        middle, left, right = middle + left @ middle @ right, left @ left, right @ right
        if np.abs(left).max(initial=0) * np.abs(right).max(initial=0) < 1e-16:
            break
    return middle


def solve_wiener_filter(weighted: Matrices, equaliser: Matrices, predictable: Matrices) -> Matrices:
    """Return the optimum from the innovations to the input of `equaliser`, which makes `weighted` all-pass."""
    a, b, c, d = predictable
    path_a, path_b, path_c, path_d = filters.select_outputs(connect_series(equaliser, weighted), slice(len(c)))
    cross = path_b.T @ _sum_power_series(path_a.T, path_c.T @ c, a)
    return a, b, -(path_d.T @ c + cross @ a), -(path_d.T @ d + cross @ b)


def select_tail_poles(poles: Array) -> Array:
    """Return the distinct slow ones of `poles`, with one of each conjugate pair."""
    poles = (poles.real + 1j * np.abs(poles.imag))[np.abs(poles) > TAIL_RADIUS]
    is_close = np.abs(poles[:, None] - poles) < TAIL_SEPARATION * (1 - np.abs(poles))
    return np.asarray(poles[~np.tril(is_close, -1).any(axis=1)])


def list_shifted_poles(poles: Array, frequency_error: float, min_damping: Array) -> Array:
    """Return `poles` with damping ratios of `min_damping` or more, and the sharp ones also off by `frequency_error`."""
    logs = np.log(poles)
    is_sharp = -logs.real < SHARP_DAMPING_RATIO * frequency_error * logs.imag
    logs = np.minimum(logs.real, -min_damping * logs.imag) + 1j * logs.imag
    return np.asarray(np.exp(np.r_[logs, np.outer([1 - frequency_error, 1 + frequency_error], logs[is_sharp]).ravel()]))


def compute_tail_gram(poles: Array) -> Array:
    """Return the covariance of the resonators' real and then imaginary parts, for unit white noise."""
    gains = compute_tail_gains(poles)
    u, v = (np.outer(gains, gains) / (2 - 2 * np.outer(poles, other)) for other in (poles, poles.conj()))
    return np.block([[(u + v).real, (u - v).imag], [(u + v).imag, (v - u).real]])


def design_preconditioner(poles: Array, max_rates: Array) -> Array:
    """Return the matrix on the gradient with which the resonators adapt as orthonormal ones would at `max_rates`."""
    gram = compute_tail_gram(poles)
    orthonormalising = np.linalg.inv(np.linalg.cholesky(gram + MIN_TAIL_EIGENVALUE * np.eye(len(gram))))
    return np.asarray(orthonormalising.T * np.tile(max_rates, 2) @ orthonormalising)


def compute_tail_gains(poles: Array) -> Array:
    """Return the input gains with which a resonator's two states together have twice the variance of its input."""
    return np.asarray(np.sqrt(2 * (1 - np.abs(poles) ** 2)))


def compute_basis_response(tap_count: int, tail_poles: Array, angles: Array) -> Array:
    """Return the response of each regressor, with shape (angles, regressors)."""
    z = np.exp(1j * angles)[:, None]
    taps = np.exp(-1j * np.outer(angles, np.arange(tap_count)[::-1]))
    direct, mirrored = (
        taps[:, :1] * compute_tail_gains(tail_poles) / (z - poles) for poles in (tail_poles, tail_poles.conj())
    )
    return np.hstack([taps, (direct + mirrored) / 2, (direct - mirrored) / 2j])


def compute_truncation_loss(optimum: Matrices, tap_count: int, tail_poles: Array) -> float:
    """Return the power of the optimum's output that taps, and resonators that the oldest tap drives, leave out."""
    (a, b, c, d), gains = optimum, compute_tail_gains(tail_poles)
    if not len(a):
        return 0.0
    state = np.linalg.matrix_power(a, tap_count - 1) @ b
    sums = np.array([gain * c @ np.linalg.solve(np.eye(len(a)) - p * a, state) for gain, p in zip(gains, tail_poles)])
    cross = np.concatenate([sums.real, sums.imag]).reshape(2 * len(gains), d.size)
    gram = compute_tail_gram(tail_poles)
    weights = np.linalg.solve(gram + 1e-6 * np.eye(len(gram)), cross)
    tail_power = np.sum((compute_gramian_factor(a.T, c.T).T @ state) ** 2)
    return float(tail_power - np.sum(weights * (2 * cross - gram @ weights)))
