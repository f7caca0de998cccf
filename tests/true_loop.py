"""Evaluation of a controller on a true plant with NumPy and python-control, and no part of vibroc's analysis."""

import itertools
from dataclasses import dataclass, replace

import control
import numpy as np
from random_structures import diagonalise_system

PEAK_BANDWIDTH = 0.1


def get_controller_matrices(compiled):
    """Return (A, B, C, D) of a compiled controller, with the rounded weights of its C."""
    return control.ssdata(control.linearize(compiled.to_control(), 0, 0))


def compute_frf(matrices, frequency_hz, dt):
    """Return the FRF with shape (lines, outputs, inputs), from the eigenvectors if they are well conditioned."""
    a, b, c, d = matrices
    z = np.exp(2j * np.pi * np.asarray(frequency_hz) * dt)[:, None, None]
    if np.linalg.cond(np.linalg.eig(a)[1]) < 1e9:
        poles, b, c = diagonalise_system(a, b, c)
        return (c / (z - poles)) @ b + d
    return np.concatenate([c @ np.linalg.solve(chunk * np.eye(len(a)) - a, b) + d for chunk in np.array_split(z, 50)])


def compute_gains(response):
    return np.linalg.norm(response, None if min(response.shape[1:]) == 1 else 2, axis=(1, 2))


def compute_loop_poles(plant, controller):
    """Return the poles for a command that reaches the plant one sample late."""
    (a, b, c, d), (ak, bk, ck, dk) = plant, controller
    zeros = np.zeros((len(a), len(ak)))
    return np.linalg.eigvals(np.block([[a, zeros, b], [bk @ c, ak, bk @ d], [dk @ c, ck, dk @ d]]))


def advance_structure(structure, samples):
    """Return (A, B, C, D) of `structure` less up to one sample of delay, which shortens that of `evaluate_loop`."""
    whole, fraction = divmod(structure.fractional_delay - samples, 1)
    a, b, c, d = replace(structure, fractional_delay=fraction).matrices
    return (a, b, c @ a, c @ b) if whole else (a, b, c, d)


@dataclass(frozen=True)
class TrueLoop:
    is_stable: bool
    peak_sensitivity: float
    reductions_db: np.ndarray
    disk_margin: float


def evaluate_loop(plant, controller, dt, modes_hz=()):
    """`plant` and `controller` are (A, B, C, D). The delay is one sample, and disturbances add to the commands."""
    poles = compute_loop_poles(plant, controller)
    all_poles = np.r_[poles, np.linalg.eigvals(plant[0])].astype(complex)
    log_poles = np.log(all_poles[(all_poles.imag > 0) & (np.abs(all_poles) > 0.5)])
    near_poles = (log_poles.imag[:, None] + log_poles.real[:, None] * np.linspace(-3, 3, 25)) / (2 * np.pi * dt)
    hz = np.r_[np.geomspace(2e-5 / dt, 0.5 / dt, 2000), near_poles[near_poles > 0]]
    open_loop = compute_frf(plant, hz, dt)
    loop_gain = compute_frf(controller, hz, dt) @ open_loop * np.exp(-2j * np.pi * hz * dt)[:, None, None]
    sensitivity = np.linalg.inv(np.eye(loop_gain.shape[1]) - loop_gain)
    bands = np.abs(hz / np.reshape(modes_hz, (-1, 1)) - 1) <= PEAK_BANDWIDTH
    before, after = ((bands * compute_gains(x)).max(axis=1) for x in (open_loop, open_loop @ sensitivity))
    reductions_db = 20 * np.log10(before / after)
    if not np.abs(poles).max() < 1:
        return TrueLoop(False, np.inf, reductions_db, 0.0)
    disk_margin = 1 / compute_gains(sensitivity - np.eye(loop_gain.shape[1]) / 2).max()
    return TrueLoop(True, compute_gains(sensitivity).max(), reductions_db, disk_margin)


def compute_shifted_sensitivity(structure, controller, error=0.05, draw_count=12):
    """Return the largest peak sensitivity over shifts of a `Structure`'s modes, or infinity if one is unstable.

    The shifts are all modes low, all high, each mode alone low and high, random signs, and random values between.
    """
    count, random = len(structure.frequencies_hz), np.random.default_rng(0)
    shifts = itertools.chain(
        [-np.ones(count), np.ones(count)],
        np.r_[-np.eye(count), np.eye(count)],
        random.choice([-1, 1], (draw_count, count)),
        random.uniform(-1, 1, (draw_count // 2, count)),
    )
    plants = (structure.shift_frequencies(1 + error * shift).matrices for shift in shifts)
    return max(evaluate_loop(plant, controller, structure.dt).peak_sensitivity for plant in plants)
