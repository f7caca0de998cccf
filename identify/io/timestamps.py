"""Estimate the sample time from timestamps, and diagnose gaps and rate changes."""

import math

import numpy as np

from vibroc.core.errors import DataError
from vibroc.core.signals import Array
from vibroc.identify.io.channels import Channel

RATE_TOLERANCE = 0.01  # within which two sample times are the same nominal one
_MAX_REGRESSION_POINTS = 1 << 16


def _fit_line(time: Array) -> tuple[float, Array]:
    """Return the least-squares slope of `time` over the sample index, and the residuals."""
    index, centred = np.arange(len(time)) - (len(time) - 1) / 2, time - time.mean()
    slope = float(index @ centred / (index @ index))
    return slope, centred - slope * index


def _is_quantised(steps: Array, residuals: Array, is_confirmed: bool) -> bool:
    """Return whether the timestamps are uniform ones, rounded to a resolution comparable to one step."""
    min_step, max_step = steps.min(), steps.max()
    long_count = np.count_nonzero(steps > (min_step + max_step) / 2)
    if min_step < 0 or min(long_count, len(steps) - long_count) < 4 or np.ptp(residuals) > 1.15 * np.ptp(steps):
        return False
    # An infrequent double step is indistinguishable from a dropped sample.
    is_plausible = is_confirmed or long_count > 0.19 * len(steps)
    return bool(min_step == 0 or (abs(max_step / min_step - 2) < 0.01 and is_plausible))


def describe_discontinuities(timestamps: Channel, time: Array, indices: Array, offset: int) -> str:
    """Describe the first of the irregular steps at `indices`, and count them. `time` starts at sample `offset`."""
    index, median_step = int(indices[0]), np.median(np.diff(time))
    step = time[index + 1] - time[index]
    if step <= 0:
        cause = "time runs backwards" if step else "a repeated timestamp"
    else:
        cause = "a gap" if step > median_step else "a short step"
    count = f" (the first of {len(indices)} irregular steps)" if len(indices) > 1 else ""
    return (
        f"time jumps from {time[index]:.15g} to {time[index + 1]:.15g} at "
        f"{timestamps.describe_position(offset + index + 1)}, where a step is {abs(median_step):.6g}: {cause}{count}"
    )


def _find_irregular_steps(steps: Array) -> Array:
    """Return the indices of the steps that deviate by more than half a step and by more than the jitter."""
    median_step = np.median(steps)
    deviations = np.abs(steps - median_step)
    is_irregular = (steps < 0) | (deviations > max(0.5 * median_step, 4 * np.median(deviations)))
    return np.flatnonzero(is_irregular) if is_irregular.any() else deviations.argmax(keepdims=True)


def estimate_step(timestamps: Channel, time: Array, offset: int, expected_step: float | None) -> float:
    """Return the step of timestamps that may jitter or be rounded. Raise for a gap, a reversal or a rate change."""
    steps = np.diff(time)
    min_step, max_step, mean_step = steps.min(), steps.max(), (time[-1] - time[0]) / len(steps)
    if min_step > 0 and max_step - min_step < 0.004 * mean_step:
        return float(mean_step)
    stride = 1 + len(steps) // _MAX_REGRESSION_POINTS
    if min_step > 0.5 * mean_step > 0 and max_step < min(1.5 * mean_step, 1.75 * np.median(steps[::stride])):
        # The timing error of a software-timed loop is a random walk; a rate change exceeds its bound.
        slope, residuals = _fit_line(time[::stride])
        random_walk_bound = 2 * steps[::stride].std() * len(steps) ** 0.5
        if np.abs(residuals).max() < max(mean_step, 1e-3 * mean_step * len(steps), random_walk_bound):
            return slope / stride
        index = int(np.abs(time - np.linspace(time[0], time[-1], len(time))).argmax())
        raise DataError(
            f"the time step changes from {steps[:index].mean():.6g} to {steps[index:].mean():.6g} near "
            f"{timestamps.describe_position(offset + index)}: give samples to select one rate, or resample"
        )
    step, residuals = _fit_line(time)
    # A delayed sample is followed by a short step, and a dropped sample is not.
    has_compensating_step = 0 < min_step < step - 0.5 * (max_step - step)
    if has_compensating_step and len(steps) >= 50 and np.ptp(residuals) < 0.85 * step:
        return step
    if _is_quantised(steps, residuals, expected_step is not None and abs(step / expected_step - 1) < 1e-3):
        return step
    message = describe_discontinuities(timestamps, time, _find_irregular_steps(steps), offset)
    if _is_quantised(steps, residuals, True):
        message += f". If the timestamps are only rounded, give dt (a step is then {step:.6g})"
    elif min_step >= 0:
        message += ". Give samples (--samples) to read one segment, or resample (--resample) for a variable step"
    raise DataError(message)


def estimate_step_error(time: Array) -> float:
    """Return three standard errors of the step, relative to it, from the scatter of `time` about a line."""
    subset = time[:: 1 + len(time) // _MAX_REGRESSION_POINTS]
    slope, residuals = _fit_line(subset)
    return float(3 * residuals.std() * math.sqrt(12 / len(subset) ** 3) / slope)


def round_sample_time(dt: float, tolerance: float) -> float:
    """Return the nearest round sample time within the relative `tolerance` of `dt`, or else `dt`.

    A round period or rate has two significant digits. A rate may also be a power of two times 1, 10, 100 or 1000,
    as in FFT analysers.
    """
    binary_rates = [scale * 2.0 ** round(math.log2(1 / dt / scale)) for scale in (1, 10, 100, 1000) if scale * dt < 1]
    candidates = [float(f"{dt:.2g}"), *(1 / rate for rate in (float(f"{1 / dt:.2g}"), *binary_rates))]
    nearest = min(candidates, key=lambda candidate: abs(candidate - dt))
    # Twelve digits discard the rounding error of subtracting timestamps.
    return nearest if abs(nearest / dt - 1) <= tolerance else float(f"{dt:.12g}")
