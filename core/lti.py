"""Discrete linear systems as (A, B, C, D): frequency responses, resampling, delay, reduction and stability."""

import numpy as np
from scipy import linalg

from vibroc.core.modal_form import to_modal_form
from vibroc.core.signals import Array

Matrices = tuple[Array, Array, Array, Array]

MIN_CONTINUOUS_POLE = 0.05  # a pole of smaller magnitude is treated as a pure delay
MAX_RESONANT_DAMPING = 0.3


def equalise_state_scales(system: Matrices) -> Matrices:
    """Return `system` with states of similar magnitude, so that orthogonal transforms keep the small ones."""
    a, b, c, d = system
    input_norms, output_norms = np.linalg.norm(b, axis=1), np.linalg.norm(c, axis=0)
    coupling = np.block([[a - np.diag(np.diag(a)), input_norms[:, None]], [output_norms, 0]])
    scale = linalg.matrix_balance(coupling, permute=False, separate=True)[1][0][:-1]
    return a * scale / scale[:, None], b / scale[:, None], c * scale, d


def compute_frequency_response(system: Matrices, angles: Array) -> Array:
    """Return the response at `angles` in radians a sample, with shape (angles, outputs, inputs)."""
    if not len(system[0]):
        return np.repeat(system[3][None].astype(complex), len(angles), axis=0)
    (a, b, c, d), z = equalise_state_scales(system), np.exp(1j * angles)
    upper, basis = linalg.schur(a, output="complex")
    x = np.repeat((basis.conj().T @ b)[:, None], len(z), axis=1)
    for row in reversed(range(len(a))):
        x[row] = (x[row] + np.tensordot(upper[row, row + 1 :], x[row + 1 :], 1)) / (z - upper[row, row])[:, None]
    return np.tensordot(c @ basis, x, 1).transpose(1, 0, 2) + d


def compute_max_singular_values(response: Array) -> Array:
    """Return the largest singular value of each matrix along the first axis."""
    return np.linalg.norm(response, None if min(response.shape[1:]) == 1 else 2, axis=(1, 2))


def downsample_zoh(system: Matrices, samples: int) -> Matrices:
    """Return `system` sampled once in `samples` steps, with a zero-order hold on its input."""
    a, b, c, d = system
    power = np.linalg.matrix_power(np.block([[a, b], [np.zeros(b.T.shape), np.eye(b.shape[1])]]), samples)
    return power[: len(a), : len(a)], power[: len(a), len(a) :], c, d


def _has_continuous_equivalent(poles: Array) -> Array:
    return (np.abs(poles) > MIN_CONTINUOUS_POLE) & ((poles.imag != 0) | (poles.real > 0))


def _compute_partial_step(a: Array, b: Array, fraction: float) -> Array:
    """Return the state that a unit input, held for `fraction` of a sample, produces from zero.

    This is exact for each pole that has a continuous equivalent. The others are interpolated linearly.
    """
    form = to_modal_form(a, b, np.eye(len(a)), cluster_tolerance=0.0)
    is_exact = _has_continuous_equivalent(form.poles) & (form.poles != 1)
    log_poles = np.log(np.where(is_exact, form.poles, 0.5).astype(complex))
    factors = np.where(is_exact, np.expm1(fraction * log_poles) / np.expm1(log_poles), fraction)
    state = ((form.c * factors) @ form.b).real
    if form.block is None:
        return state
    block_a, block_b, block_c = form.block
    if not _has_continuous_equivalent(np.linalg.eigvals(block_a)).all():
        return state + fraction * block_c @ block_b
    augmented = np.block([[block_a, block_b], [np.zeros(block_b.T.shape), np.eye(b.shape[1])]])
    return state + block_c @ linalg.fractional_matrix_power(augmented, fraction).real[: len(block_a), len(block_a) :]


def sample_with_delay(system: Matrices, rate_ratio: int, delay: float, input_count: int) -> Matrices:
    """Return `system` sampled once in `rate_ratio` steps, with its first `input_count` inputs delayed.

    `delay` counts the slower samples. A fractional part moves the instant at which the held input changes.
    """
    a, b, c, d = downsample_zoh(system, rate_ratio)
    if fraction := delay % 1:
        step_count, step_fraction = divmod(rate_ratio * (1 - fraction), 1)
        power, current_b = downsample_zoh(system, int(step_count))[:2]
        if step_fraction and len(a):
            current_b = current_b + power @ _compute_partial_step(*system[:2], step_fraction)
        is_delayed = np.arange(b.shape[1]) < input_count
        a, b, c, d = (
            np.block([[a, (b - current_b)[:, is_delayed]], [np.zeros((input_count, len(a) + input_count))]]),
            np.vstack([np.where(is_delayed, current_b, b), np.eye(input_count, b.shape[1])]),
            np.hstack([c, d[:, is_delayed]]),
            d * ~is_delayed,
        )
    return add_input_delay((a, b, c, d), int(delay), input_count)


def add_input_delay(system: Matrices, delay: int, input_count: int) -> Matrices:
    """Return `system` with its first `input_count` inputs delayed by `delay` whole samples."""
    if not delay:
        return system
    (a, b, c, d), size = system, delay * input_count
    oldest, is_delayed = np.eye(input_count, size), np.arange(b.shape[1]) < input_count
    return (
        np.block([[a, b[:, is_delayed] @ oldest], [np.zeros((size, len(a))), np.eye(size, k=input_count)]]),
        np.vstack([b * ~is_delayed, np.eye(size, b.shape[1], input_count - size) * is_delayed]),
        np.hstack([c, d[:, is_delayed] @ oldest]),
        d * ~is_delayed,
    )


def connect_series(first: Matrices, second: Matrices) -> Matrices:
    """Return the system in which the outputs of `first` drive `second`."""
    (a1, b1, c1, d1), (a2, b2, c2, d2) = first, second
    a = np.block([[a1, np.zeros((len(a1), len(a2)))], [b2 @ c1, a2]])
    return a, np.vstack([b1, b2 @ d1]), np.hstack([d2 @ c1, c2]), d2 @ d1


def compute_loop_poles(plant: Matrices, controller: Matrices) -> Array:
    """Return the poles for u = K y, where K drives the plant's first inputs."""
    (a, b, c, d), (ak, bk, ck, dk) = plant, controller
    b, d = b[:, : len(ck)], d[:, : len(ck)]
    command = np.linalg.solve(np.eye(len(ck)) - dk @ d, np.hstack([dk @ c, ck]))
    open_loop = np.block([[a, np.zeros((len(a), len(ak)))], [bk @ c, ak]])
    return np.linalg.eigvals(open_loop + np.vstack([b, bk @ d]) @ command).astype(complex)


def make_resonance_grid(poles: Array, points: int, reach: float) -> Array:
    """Return `points` angles around each pole, out to sinh(`reach`) times its half-power half-width."""
    log_poles = np.log(poles[(np.abs(poles) > 0.1) & (poles.imag >= 0)])
    angles = log_poles.imag[:, None] - log_poles.real[:, None] * np.sinh(np.linspace(-reach, reach, points))
    return angles[(angles > 0) & (angles <= np.pi)]


def compute_gramian_factor(a: Array, b: Array) -> Array:
    """Return a square root of the controllability Gramian. Doubling the factor is accurate near the unit circle."""
    root = b.T
    for _ in range(64):
        root, a = linalg.qr(np.concatenate([root, root @ a.T]), mode="economic", check_finite=False)[1], a @ a
        if np.abs(a).max() < 1e-10:
            break
    return root.T


def truncate_balanced(system: Matrices, tolerance: float, max_order: int) -> Matrices:
    """Keep at most `max_order` states, whose Hankel singular values exceed `tolerance` times the largest."""
    a, b, c, d = equalise_state_scales(system)
    controllability, observability = compute_gramian_factor(a, b), compute_gramian_factor(a.T, c.T)
    left, hankel_values, right = np.linalg.svd(observability.T @ controllability)
    order = min(max_order, int(np.sum(hankel_values > tolerance * hankel_values[0])))
    scale = np.sqrt(hankel_values[:order])
    projection, embedding = (observability @ left[:, :order] / scale).T, controllability @ right[:order].T / scale
    return projection @ a @ embedding, projection @ b, c @ embedding, d


def find_resonant_poles(poles: Array) -> Array:
    """Return a mask of the poles with a positive imaginary part and a damping ratio below `MAX_RESONANT_DAMPING`."""
    log_poles = np.log(np.where(poles == 0, 1e-300, poles).astype(complex))
    return np.asarray((poles.imag > 1e-9) & (-log_poles.real < MAX_RESONANT_DAMPING * np.abs(log_poles)))
