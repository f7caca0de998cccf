"""Closed-loop captures of a true structure, simulated with NumPy and SciPy and no part of vibroc's loop."""

import numpy as np
import random_structures
import true_loop
from scipy import linalg

import vibroc


def delay_controller(matrices, delay):
    """Return (A, B, C, D) with the output `delay` samples later. Distinct tiny poles keep A diagonalisable."""
    for step in range(delay):
        a, b, c, d = matrices
        count = len(c)
        leak = np.diag(1e-3 * (1 + step + np.arange(count) / count))
        a = linalg.block_diag(a, leak)
        a[-count:, :-count] = c
        matrices = a, np.vstack([b, d]), np.eye(len(a))[-count:], 0 * d
    return matrices


def record_capture(structure, controller, seed=0, delay=1, gain=1.0, disturbance_ratio=0.2, excitation=None):
    """Return a capture of `structure` under the matrices `controller`, with an unmeasured input disturbance."""
    if excitation is None:
        excitation = random_structures.generate_excitation("noise", structure, seed)
    disturbance = disturbance_ratio * excitation.std() * np.random.default_rng([seed, 5]).normal(size=excitation.shape)
    a, b, c, d = delay_controller(controller, delay)
    u, y = random_structures.record_closed_loop(structure, (a, b, gain * c, d), excitation, disturbance, seed=seed)
    return vibroc.Recording(u, y, structure.dt, excitation=excitation)


def compute_true_sensitivity(structure, controller, band_hz, delay=1, gain=1.0):
    """Return the peak sensitivity within `band_hz`."""
    hz = np.geomspace(*band_hz, 4000)
    lag = np.exp(-2j * np.pi * hz * structure.dt * delay)[:, None, None]
    loop_gain = gain * lag * true_loop.compute_frf(controller, hz, structure.dt) @ structure.compute_frf(hz)
    return true_loop.compute_gains(np.linalg.inv(np.eye(structure.input_count) - loop_gain)).max()
