"""The secondary path model of a feedforward controller whose loop delay is anything from 0 to 1 sample.

Filtered-x LMS converges while the model's phase is within 90° of the plant's. A minimum-phase factor in the model
changes that phase, and leaves the equilibrium where it is. So the model is the plant with one sample of delay, on
which the adaptation reaches the Wiener filter, times factors that turn its phase towards the middle of the range.
"""

import numpy as np
from scipy import linalg

from vibroc.core.lti import Matrices, compute_frequency_response, connect_series
from vibroc.core.signals import Array
from vibroc.sim.adaptive import filters
from vibroc.sim.adaptive.wiener import TAIL_RADIUS
from vibroc.sim.design.plant import MIN_RELATIVE_PEAK


def add_phase_lead(path: Matrices, radius: float) -> Matrices:
    """Return `path` times (1 + `radius`) / (1 + `radius` / z), which leads by half a sample as `radius` nears 1."""
    a, b, c, d = (gain * np.eye(path[1].shape[1]) for gain in (-radius, 1, -radius * (1 + radius), 1 + radius))
    return connect_series((a, b, c, d), path)


def compute_lead_tangents(radius: float, angles: Array) -> Array:
    """Return the tangent of that lead, which is the model's error at each end of the range of delays."""
    return np.asarray(radius * np.sin(angles) / (1 + radius * np.cos(angles)))


def estimate_alias_density(path: Matrices, angles: Array) -> Array:
    """Return the effort weight with which the adaptation converges although a fractional delay turns the aliases.

    That weight is their squared gain. They are taken to fall from the gain at the Nyquist frequency as behind a hold
    and a second-order filter. Close to that frequency they are below the response itself, and need no weight.
    """
    nyquist_gain, aliases = (
        np.linalg.norm(compute_frequency_response(path, np.array([np.pi]))[0], 2),
        2 * np.pi - angles,
    )
    return np.asarray((nyquist_gain * angles / aliases * (np.pi / aliases) ** 2 * np.cos(angles / 2)) ** 2)


def damp_modes(path: Matrices, damping_factor: float, radius: float) -> Matrices:
    """Return the strictly proper `path` with damping ratios of `damping_factor` times `compute_lead_tangents` or more.

    A shift of a mode then turns its phase by less than the delay leaves of 90°. State feedback keeps the zeros.
    """
    a, b, c, d = path
    poles, left, right = linalg.eig(a, left=True)
    is_slow = (np.abs(poles) > TAIL_RADIUS) & (poles.imag > 0)
    logs, left, right = np.log(poles[is_slow]), left[:, is_slow].conj().T, right[:, is_slow]
    input_gains = np.linalg.norm(left @ b, axis=1)
    peaks = input_gains * np.linalg.norm(c @ right, axis=0) / np.abs(np.sum(left * right.T, axis=1) * logs.real)
    min_decays = damping_factor * logs.imag * compute_lead_tangents(radius, logs.imag)
    is_damped = (min_decays > -logs.real) & (peaks > MIN_RELATIVE_PEAK * peaks.max(initial=0))
    if not is_damped.any():
        return path
    # The optimal regulator of one mode adds its weight times its squared input gain to its squared decay rate.
    weights = np.sqrt((min_decays**2 - logs.real**2)[is_damped]) / input_gains[is_damped]
    rows = weights[:, None] * left[is_damped]
    regulated = a, b, np.vstack([rows.real, rows.imag]), np.zeros((2 * len(rows), b.shape[1]))
    return a - b @ filters.solve_regulator(regulated, 1.0)[0], b, c, d


def append_reference_paths(error_path: Matrices, loops: list[Matrices]) -> Matrices:
    """Return the system with the outputs of `error_path`, and then the mean of the further outputs of `loops`."""
    paths = [filters.select_outputs(loop, slice(len(error_path[2]), None)) for loop in loops]
    a, b, c, d = zip(error_path, *paths)
    mixing = linalg.block_diag(np.eye(len(c[0])), np.tile(np.eye(len(c[1])), len(paths)) / len(paths))
    system = linalg.block_diag(*a), np.vstack(b), mixing @ linalg.block_diag(*c), mixing @ np.vstack(d)
    return filters.reduce_order(filters.remove_feedthrough(system))
