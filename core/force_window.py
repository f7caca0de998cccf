"""The force window of an impact test."""

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.signal import detrend

from vibroc.core.signals import Array

MAX_ACTIVE_FRACTION = 0.02
MIN_CREST_FACTOR = 20.0
NOISE_THRESHOLD = 6.0  # standard deviations
MARGIN = 2  # samples on each side of an impact
MIN_BLOCK_LENGTH, MAX_BLOCK_COUNT = 128, 64
MAX_QUARTILE_RATIO = 2.0  # of the levels of the blocks; a hammer's noise gives up to 1.5


def _is_stationary(u: Array) -> Array:
    """Return whether each channel's spread within a block is steady, as noise is. A load cell's ringing decays.

    The spread is taken about a straight line, since a force sensor drifts.
    """
    blocks = np.array_split(u, int(np.clip(len(u) // MIN_BLOCK_LENGTH, 1, MAX_BLOCK_COUNT)))
    spreads = [np.median(np.abs(detrend(block, axis=0)), axis=0) for block in blocks]
    low, high = np.quantile(spreads, [0.25, 0.75], axis=0)
    return np.asarray(high <= MAX_QUARTILE_RATIO * low)


def apply_force_window(u: Array) -> Array:
    """Return `u` with each channel that consists of a few short impacts held at its median between them.

    There the sensor records only its own noise, which the structure does not respond to. Over a long record that noise
    can hold as much energy as the impact, and least squares would underestimate the gain by that much.
    """
    level = np.median(u, axis=0)
    deviation = np.abs(u - level)
    noise_std = 1.48 * np.median(deviation, axis=0)
    is_active = deviation > NOISE_THRESHOLD * noise_std
    is_impulsive = (is_active.mean(axis=0) < MAX_ACTIVE_FRACTION) & (
        deviation.max(axis=0) > MIN_CREST_FACTOR * noise_std
    )
    if not is_impulsive.any():
        return u
    is_impulsive &= _is_stationary(u)
    return np.where(maximum_filter1d(is_active, 2 * MARGIN + 1, axis=0) | ~is_impulsive, u, level)
