"""Sample rate conversion without aliasing or delay."""

import math

import numpy as np

from vibroc.core.errors import DataError
from vibroc.core.signals import Array

MAX_VALUES = 1 << 28
_PASSBAND_EDGE = 0.8  # as a fraction of the lower Nyquist frequency, at which the stopband starts
_STOPBAND_DB = 100.0
_OVERSAMPLING = 4  # makes the error of a quintic spline smaller than the filter's ripple


def count_samples(seconds: float, dt: float, channel_count: int) -> int:
    """Return the number of samples at spacing `dt` in a closed interval of length `seconds`."""
    step_count = seconds / dt * (1 + 1e-11)
    if not step_count * channel_count < MAX_VALUES:
        raise DataError(f"a sample time of {dt:g} s would give more than the limit of {MAX_VALUES} values")
    if step_count < 1:
        raise DataError(f"a sample time of {dt:g} s is longer than the {seconds:g} s of the recording")
    return int(step_count) + 1


def interpolate_uniformly(samples: Array, time: Array, dt: float) -> tuple[Array, float]:
    """Interpolate non-uniform samples linearly onto a grid finer than `dt`. Return them and the grid's step."""
    seconds = time[-1] - time[0]
    step_count = _OVERSAMPLING * max(len(time), math.ceil(seconds / dt))
    return np.interp(np.linspace(time[0], time[-1], step_count + 1), time, samples), float(seconds / step_count)


def resample_channel(samples: Array, source_dt: float, dt: float, sample_count: int, start: float = 0.0) -> Array:
    """Return `sample_count` values at spacing `dt`, from `start` seconds after the first of `samples`.

    A polyphase low-pass filter converts to a multiple of the lower rate, and a spline interpolates the exact times.
    """
    from scipy import ndimage, signal

    ratio, offset = dt / source_dt, start / source_dt
    if abs(ratio - 1) * sample_count + abs(offset - round(offset)) < 1e-4:
        return samples[round(offset) :][:sample_count]
    decimation = max(ratio, 1.0)
    up, down = math.ceil(_OVERSAMPLING / decimation), max(int(decimation / _OVERSAMPLING), 1)
    nyquist = 1 / (decimation * up)
    tap_count, beta = signal.kaiserord(_STOPBAND_DB, (1 - _PASSBAND_EDGE) * nyquist)
    taps = signal.firwin(tap_count | 1, (1 + _PASSBAND_EDGE) / 2 * nyquist, window=("kaiser", beta))
    # Odd reflection keeps the value and the derivative continuous at both ends.
    padding, mean = tap_count // (2 * up) + 32 * down, samples.mean()
    padded = np.pad(samples - mean, padding, "reflect", reflect_type="odd")
    oversampled = signal.upfirdn(taps * up, padded, up, down)
    indices = ((padding + offset + ratio * np.arange(sample_count)) * up + len(taps) // 2) / down
    return np.asarray(ndimage.map_coordinates(oversampled, [indices], order=5, mode="nearest") + mean)
