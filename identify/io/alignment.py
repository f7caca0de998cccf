"""Bring selected channels onto one time base."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from vibroc.core.errors import DataError, DataWarning
from vibroc.core.resampling import count_samples, interpolate_uniformly, resample_channel
from vibroc.core.signals import Array, validate_sample_time
from vibroc.identify.io.channels import ALL, Channel, TimeBase
from vibroc.identify.io.timestamps import (
    RATE_TOLERANCE,
    describe_discontinuities,
    estimate_step,
    estimate_step_error,
    round_sample_time,
)

_MAX_BRIDGED_STEPS = 1.5  # the longest non-uniform step that resampling interpolates, in output steps


@dataclass(frozen=True, eq=False)
class Timing:
    """Sampling every `step` seconds from `start`, or at `nonuniform_time`, on the clock of the file.

    `dt` is the nominal sample time, which differs from `step` by the error of that clock.
    """

    start: float = 0.0
    step: float | None = None
    dt: float | None = None
    nonuniform_time: Array | None = None


@dataclass(frozen=True, eq=False)
class _Series:
    name: str
    samples: Array
    timing: Timing

    @property
    def stop(self) -> float:
        return self.timing.start + (len(self.samples) - 1) * (self.timing.step or 0)

    def __str__(self) -> str:
        timing = f" every {self.timing.dt:.6g} s from {self.timing.start:.6g} s" if self.timing.dt else ""
        return f"{self.name!r} has {len(self.samples)} samples{timing}"


def _is_overridden(timestamps: Channel, requested_dt: float) -> bool:
    """Return whether `requested_dt` replaces inferred timestamps. Dates are kept unless they repeat."""
    median_step = np.median(np.diff(timestamps.data[:32]))
    if timestamps.signal.unit == "s":
        return bool(median_step == 0)
    return not abs(median_step / requested_dt - 1) < RATE_TOLERANCE


def compute_timing(
    time_base: TimeBase | None, rows: range, requested_dt: float | None = None, resample_dt: float | None = None
) -> Timing:
    """Return the timing of `rows`. Non-uniform timestamps need `resample_dt`: the output step, or 0 for their own."""
    time_base = time_base or TimeBase()
    timestamps, scale = time_base.timestamps, time_base.seconds_per_unit
    stated_dt = validate_sample_time(time_base.dt) if time_base.dt else None
    if timestamps is None or (time_base.is_inferred and requested_dt and _is_overridden(timestamps, requested_dt)):
        return Timing(time_base.start + rows.start * (stated_dt or requested_dt or 0), stated_dt, stated_dt)
    expected_dt = stated_dt or requested_dt
    if scale is None and expected_dt is None:
        unit = timestamps.signal.unit
        cause = f"the unknown unit {unit!r}" if unit else "no unit, and does not appear to be in seconds"
        raise DataError(f"the time channel {timestamps.signal.name!r} has {cause}: give dt (--dt)")
    time = timestamps.get_samples(slice(rows.start, rows.stop))
    if len(time) < 2:
        return Timing()
    try:
        step = estimate_step(timestamps, time, rows.start, expected_dt / scale if expected_dt and scale else None)
    except DataError:
        steps = np.diff(time)
        if resample_dt is None or scale is None or steps.min() < 0 or not steps.any():
            raise
        if len(gaps := np.flatnonzero(steps > _MAX_BRIDGED_STEPS * (resample_dt / scale or np.median(steps)))):
            message = describe_discontinuities(timestamps, time, gaps, rows.start)
            raise DataError(f"{message}; interpolating it requires resample >= {steps.max() * scale:.6g}") from None
        mean_step = float(steps.mean() * scale)
        return Timing(time_base.start + time[0] * scale, mean_step, mean_step, time_base.start + time * scale)
    if scale is None:
        return Timing(time[0] / step * stated_dt, stated_dt, stated_dt) if stated_dt else Timing()
    step = validate_sample_time(step * scale)
    if stated_dt is None or abs(step / stated_dt - 1) > RATE_TOLERANCE:
        stated_dt = round_sample_time(step, time_base.tolerance + estimate_step_error(time))
    return Timing(time_base.start + time[0] * scale, step, stated_dt)


def _resolve_dt(file_dt: float | None, requested_dt: float | None) -> float:
    if requested_dt is None and file_dt is None:
        raise DataError("it has no time base: give dt (--dt) in seconds, or the time channel as time (--time)")
    if requested_dt and file_dt and abs(requested_dt / file_dt - 1) > RATE_TOLERANCE:
        raise DataError(
            f"its own sample time is {file_dt:.6g} s, not {requested_dt:.6g} s: give resample to convert it"
        )
    return validate_sample_time(requested_dt or file_dt)


def _has_same_sampling(first: Channel, second: Channel) -> bool:
    """Return whether one sample index refers to the same instant in both channels."""
    a, b = first.time_base, second.time_base
    has_same_raster = a and b and a.dt and (a.dt, a.start) == (b.dt, b.start)
    return bool(len(first.data) == len(second.data) or has_same_raster)


def _extract_series(
    channels: list[Channel], span: slice, requested_dt: float | None, resample_dt: float | None
) -> list[_Series]:
    """`span` indexes the last channel and those with the same sampling. The others are extracted whole."""
    timings, result = {}, []
    for channel in channels:
        channel_span = span if _has_same_sampling(channel, channels[-1]) else ALL
        samples, rows = channel.get_samples(channel_span), range(len(channel.data))[channel_span]
        if not rows:
            raise DataError(f"samples selects none of the {len(channel.data)} samples of {channel.signal.name!r}")
        siblings = (other.time_base for other in channels if len(other.data) == len(channel.data))
        time_base = channel.time_base or next(filter(None, siblings), None)
        if (time_base, rows) not in timings:
            timings[time_base, rows] = compute_timing(time_base, rows, requested_dt, resample_dt)
            inferred = time_base.timestamps if time_base and time_base.is_inferred else None
            if inferred and not inferred.signal.unit and requested_dt is None:
                message = f"using channel {inferred.signal.name!r} as time in seconds; give dt if it is not"
                warnings.warn(message, DataWarning, stacklevel=2)
        result.append(_Series(channel.signal.name, samples, timings[time_base, rows]))
    return result


def _require_synchronous(all_series: list[_Series]) -> None:
    first = all_series[0]
    for series in all_series[1:]:
        skew = max(abs(series.timing.start - first.timing.start), abs(series.stop - first.stop))
        step = series.timing.step and first.timing.step
        if len(series.samples) != len(first.samples) or (step and skew >= 0.5 * step):
            advice = ": give resample to align them" if step else ""
            raise DataError(f"the channels differ in length, rate or start ({first}; {series}){advice}")


def align_channels(channels: list[Channel], span: slice, requested_dt: float | None) -> tuple[list[Array], float]:
    """Return the samples and sample time of channels that must already be synchronous."""
    all_series = _extract_series(channels, span, requested_dt, None)
    _require_synchronous(all_series)
    file_dt = next((series.timing.dt for series in all_series if series.timing.dt), None)
    return [series.samples for series in all_series], _resolve_dt(file_dt, requested_dt)


def resample_channels(
    channels: list[Channel], span: slice, requested_dt: float | None, resample_dt: float | None
) -> tuple[list[Array], float]:
    """Resample the channels over their common interval, to `resample_dt` or else to the longest sample time."""
    all_series = _extract_series(channels, span, requested_dt, resample_dt or 0.0)
    if not all(series.timing.dt for series in all_series):
        _require_synchronous(all_series)
        dt = _resolve_dt(None, requested_dt)
        all_series = [s if s.timing.dt else replace(s, timing=Timing(s.timing.start, dt, dt)) for s in all_series]
    start, stop = max(series.timing.start for series in all_series), min(series.stop for series in all_series)
    if stop <= start:
        raise DataError(f"the channels do not overlap in time ({'; '.join(map(str, all_series[:8]))})")
    slowest = max((series.timing for series in all_series), key=lambda timing: timing.dt or 0)
    dt = resample_dt or validate_sample_time(slowest.dt)
    grid_step = dt * validate_sample_time(slowest.step) / validate_sample_time(slowest.dt)  # on the file's clock
    sample_count, columns = count_samples(stop - start, grid_step, len(all_series)), []
    for series in all_series:
        samples, step = series.samples, validate_sample_time(series.timing.step)
        if series.timing.nonuniform_time is not None:
            samples, step = interpolate_uniformly(samples, series.timing.nonuniform_time, grid_step)
        columns.append(resample_channel(samples, step, grid_step, sample_count, start - series.timing.start))
    return columns, dt
