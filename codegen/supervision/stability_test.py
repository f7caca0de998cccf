"""The tests that find an instability or a limit cycle. csrc/kernels/supervisor/stability_test.h is the same in C.

Each function changes only the states where `mask` holds.
"""

import numpy as np

from vibroc.codegen.ir.supervision import TripCause
from vibroc.codegen.supervision import constants as c
from vibroc.codegen.supervision.state import Settings, State, multiply_eighths
from vibroc.core.signals import Array


def is_calibrating(s: State, settings: Settings) -> Array:
    """With no ramp nothing has been measured, so the first quarter of a window sets the threshold."""
    return (s.age == 0) & (s.sample_index <= settings.window_samples // 4)


def _is_impact(s: State, amplitude: Array) -> Array:
    """Return where `amplitude` is more than the overshoot of an instability, in the first window of a pause."""
    is_late = s.closed_windows >= c.RESUME_WINDOWS * (s.fault_count + 1)
    is_large = (amplitude > c.IMPACT_RATIO * s.threshold) & ((s.closed_windows != 0) | (s.is_fast_resume == 0))
    return is_large | is_late & (amplitude > multiply_eighths(s.last_level, c.JUMP_EIGHTHS))


def detect_crossing(s: State, settings: Settings, amplitude: Array) -> Array:
    """Return where `amplitude` opens the loop, or shows that a disturbance rises while it is open."""
    if not (is_above := (amplitude > s.threshold) & (s.applied_gain != 0)).any():
        return is_above
    return is_above & (
        (s.phase == c.CLOSED) & (s.resume_gain != 0) & ~is_calibrating(s, settings)
        | (s.phase == c.SETTLING) & _is_impact(s, amplitude)
        | (s.phase == c.OBSERVING) & (amplitude > multiply_eighths(s.peak, c.RISE_EIGHTHS))
    )


def handle_crossing(s: State, mask: Array, amplitude: Array) -> None:
    """Start a pause where the loop was closed. A crossing within a pause starts a hold, which lasts a few samples.

    The low gain of a saturation test can itself cause a crossing, which then ends that test and restarts the count.
    """
    was_closed, is_testing = s.phase == c.CLOSED, s.saturated_windows >= c.SATURATION_WINDOWS
    count = np.where((s.expiry_counter < c.EXPIRY_WINDOWS) & ~is_testing, s.fault_count, 0)
    increment = np.where((count != 0) & (s.closed_windows < c.RESUME_WINDOWS), 2, 1)
    threshold = s.threshold + increment * (s.threshold >> 4)
    s.assign(mask & was_closed, phase=c.SETTLING, fault_count=count + increment, threshold=threshold)
    s.assign(mask & ~was_closed, is_fast_resume=s.phase == c.SETTLING, phase=c.HOLDING, fault_count=0)
    saturated_windows = np.where(is_testing, -c.HOLD_OFF_WINDOWS, np.minimum(s.saturated_windows, 0))
    s.assign(mask, peak=amplitude, age=np.maximum(s.age, 1), saturated_windows=saturated_windows)


def _close_loop(s: State, mask: Array, threshold: Array) -> None:
    s.assign(mask, phase=c.CLOSED, threshold=np.minimum(threshold, c.MAX_LEVEL))
    s.assign(mask, closed_windows=0, quiet_windows=0, expiry_counter=0)


def advance_hold(s: State, mask: Array, settings: Settings, amplitude: Array) -> None:
    """End a hold once the amplitude has reversed, which that of a railed sensor does not."""
    s.assign(mask, peak=np.maximum(s.peak, amplitude))
    ends = mask & (amplitude < s.peak >> 1) & (s.sample_index >= settings.window_samples >> 5)
    s.assign(ends & (s.peak > c.IMPACT_RATIO * s.threshold), is_fast_resume=1)
    _close_loop(s, ends, multiply_eighths(s.peak, 12) - multiply_eighths(s.threshold, 3))


def _start_observing(s: State, mask: Array, level: Array) -> None:
    """End a pause's first window. Each pause outlasts the cycle before it, so a periodic disturbance shows in it."""
    cycle_windows = np.where(s.fault_count > 1, s.required_windows + s.closed_windows, 0)
    s.assign(mask, required_windows=np.minimum(cycle_windows + c.MIN_QUIET_WINDOWS, c.MAX_QUIET_WINDOWS))
    s.assign(mask, phase=c.OBSERVING, peak=np.maximum(s.peak, level), is_fast_resume=0, quiet_windows=0)
    s.assign(mask, block_windows=0, block_peak=0, last_block_peak=2 * c.MAX_LEVEL)


def _observe_pause(s: State, mask: Array, level: Array) -> None:
    """End a later window of a pause, which lasts until the level has fallen or has stopped falling."""
    s.assign(mask, quiet_windows=np.where(level < multiply_eighths(s.threshold, 5), s.quiet_windows + 1, 0))
    has_rung_down = mask & (s.quiet_windows >= c.MIN_QUIET_WINDOWS)
    s.latch_trip(has_rung_down & (s.fault_count >= c.TRIP_COUNT), TripCause.UNSTABLE)
    s.assign(has_rung_down, peak=0)  # any crossing is then a rise
    has_fallen, block_windows = mask & (s.quiet_windows >= s.required_windows), c.BLOCK_WINDOWS * (s.fault_count + 1)
    s.assign(mask, block_windows=s.block_windows + ~has_fallen, block_peak=np.maximum(s.block_peak, level))
    ends_block = mask & ~has_fallen & (s.block_windows >= block_windows)
    is_falling = s.block_peak <= s.last_block_peak - (s.last_block_peak >> 5)
    persists = ends_block & ~is_falling & (s.quiet_windows < block_windows)
    lasting_level = np.where(persists, np.minimum(s.block_peak, s.last_block_peak), 0)  # not an impact in one block
    threshold = np.maximum(s.threshold, multiply_eighths(lasting_level, c.MARGIN_EIGHTHS))
    s.assign(ends_block, last_block_peak=s.block_peak)
    s.assign(ends_block, block_windows=0, block_peak=0)
    s.assign(persists & (threshold > s.threshold), fault_count=1, required_windows=c.MIN_QUIET_WINDOWS)
    _close_loop(s, has_fallen | persists, threshold)


def get_gain_limit(s: State) -> Array:
    """Return the gain that the saturation test prescribes for the current window."""
    index = s.saturated_windows - c.SATURATION_WINDOWS
    return np.where((index < 0) | (c.PATTERN >> np.maximum(index >> 1, 0) & 1 != 0), c.UNIT_GAIN, c.LOW_GAIN)


def is_saturated(s: State, law: Array) -> Array:
    """Return where the law asks for a limit that is not zero. At the low gain half of it counts, as a margin of 2."""
    shift = (s.resume_limit == c.LOW_GAIN).astype(np.int64)
    is_low, is_high = law <= s.lower_limit >> shift, law >= s.upper_limit >> shift
    return np.asarray((is_low & (s.lower_limit != 0) | is_high & (s.upper_limit != 0)).any(axis=0))


def _test_saturation(s: State, mask: Array, settings: Settings, level: Array) -> None:
    """Trip if saturation follows a pattern of the gain. Otherwise lower the threshold, so that a pause follows."""
    index = s.saturated_windows - c.SATURATION_WINDOWS
    is_expected = (s.saturated_samples > s.saturation_reference) == (get_gain_limit(s) == c.UNIT_GAIN)
    is_overload = mask & (index >= 0) & (index & 1 == 1) & ~is_expected
    counts = (s.saturated_windows < 0) | (index >= 0) | (s.saturated_samples > settings.window_samples >> 3)
    s.assign(mask, saturated_windows=np.where(counts, s.saturated_windows + 1, 0))
    starts = mask & (s.saturated_windows == c.SATURATION_WINDOWS)
    s.assign(starts, peak=level, saturation_reference=multiply_eighths(s.saturated_samples, 6), is_fast_resume=1)
    s.assign(starts, threshold=np.maximum(s.threshold, 2 * level))  # the low gain raises the level
    s.assign(is_overload, saturated_windows=-c.HOLD_OFF_WINDOWS, closed_windows=0, expiry_counter=0)
    s.assign(is_overload, threshold=np.minimum(s.threshold, multiply_eighths(s.peak, 5)))
    s.latch_trip(mask & (s.saturated_windows >= c.SATURATION_WINDOWS + 2 * c.PATTERN_LENGTH), TripCause.UNSTABLE)


def _observe_closed_loop(s: State, mask: Array, settings: Settings, level: Array) -> None:
    """An instability, however slow, runs the expiry counter down to zero before it reaches the threshold."""
    is_quiet = level < s.threshold >> 1
    expiry_counter = np.clip(s.expiry_counter + np.where(is_quiet, 1, -c.EXPIRY_DECREMENT), 0, c.HOLD_WINDOWS)
    s.assign(mask, closed_windows=np.minimum(s.closed_windows + 1, c.HOLD_WINDOWS), expiry_counter=expiry_counter)
    s.assign(mask, quiet_windows=np.where(is_quiet, np.minimum(s.quiet_windows + 1, c.HOLD_WINDOWS), 0))
    if not settings.holds_threshold:
        s.assign(mask & (s.quiet_windows >= c.HOLD_WINDOWS), threshold=s.threshold - (s.threshold >> c.DECAY_SHIFT))
    _test_saturation(s, mask, settings, level)


def advance_test(s: State, mask: Array, settings: Settings, level: Array, half_range: Array) -> None:
    """End a window with this `level`. `half_range` holds no offset, even in the first window."""
    is_closed, is_observing = mask & (s.phase == c.CLOSED), mask & (s.phase == c.OBSERVING)
    _start_observing(s, mask & ~is_closed & ~is_observing, level)
    _observe_pause(s, is_observing, level)
    _observe_closed_loop(s, is_closed & (s.applied_gain != 0), settings, level)
    decayed = s.threshold - (s.threshold >> c.OPEN_DECAY_SHIFT)
    open_threshold = np.maximum(multiply_eighths(half_range, c.MARGIN_EIGHTHS), decayed)
    s.assign(is_closed & (s.applied_gain == 0), threshold=open_threshold)
    s.assign(mask, threshold=np.clip(s.threshold, settings.threshold_floor, c.MAX_LEVEL), last_level=level)
