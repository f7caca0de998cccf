"""The test that finds a stuck, railed or loose sensor. csrc/kernels/supervisor/sensor_test.h is the same in C.

Each function changes only the states where `mask` holds. Arrays of the inputs have the shape (inputs, batch).
"""

import numpy as np

from vibroc.codegen.ir.supervision import TripCause
from vibroc.codegen.supervision import constants as c
from vibroc.codegen.supervision.state import Settings, State, multiply_eighths, scale_distances
from vibroc.core.signals import Array


def _measure_extremes(s: State, settings: Settings) -> tuple[Array, Array]:
    """Return each input's range in the current window, and the change of its extremes from the previous one."""
    change = np.abs(s.maximum - s.last_maximum) + np.abs(s.minimum - s.last_minimum)
    return scale_distances(settings, s.maximum - s.minimum), scale_distances(settings, change)


def check_for_hum(s: State, mask: Array, settings: Settings) -> None:
    """Open the loop at a pure tone that is new and large. As hum, it could drive a mode that no sensor shows."""
    ranges, changes = _measure_extremes(s, settings)
    is_tone = (changes < ranges >> c.TONE_SHIFT) & (ranges < settings.testable_range)
    is_new = is_tone & (ranges > np.maximum(s.threshold >> 1, s.accepted_tone)) & (s.activity > ranges >> 4)
    mask = mask & (s.applied_gain != 0) & (s.resume_gain != 0)
    s.assign(mask & is_new.any(axis=0), resume_limit=0, is_fast_resume=1, nominal_end=0)
    largest = np.where(is_tone, multiply_eighths(ranges, 10), 0).max(axis=0)
    s.assign(mask, accepted_tone=np.maximum(s.accepted_tone, largest))


def _get_detection_level(s: State) -> Array:
    """Return the change that answers a pulse. It is near the input's noise, so that the pulses can start small."""
    return np.minimum(s.activity >> c.STEADY_SHIFT, np.maximum(4 * s.residual, c.MIN_DETECTION))


def _get_largest_closed_pulse(s: State) -> Array:
    return 2 * np.maximum(s.activity, c.MIN_RESPONSE)


def _advance_pulses(s: State, is_steady: Array, ranges: Array, changes: Array, settings: Settings) -> None:
    """End a window in which an input was steady. Its pulses run only once it has stopped ringing down."""
    restarts = is_steady & ((s.steady_windows == 0) | (multiply_eighths(ranges, 9) < s.steady_range))
    s.assign(restarts, steady_windows=0, steady_range=ranges, residual=0, pulse=0)
    s.assign(is_steady & (s.pulse == 0), residual=np.maximum(s.residual, changes))
    s.assign(is_steady, steady_windows=np.minimum(s.steady_windows + 1, c.PULSE_STEADY_WINDOWS))

    size, largest = np.abs(s.pulse), _get_largest_closed_pulse(s)
    is_dead = is_steady & (size > multiply_eighths(largest, 12))
    is_railed = scale_distances(settings, s.maximum + s.minimum) >= c.TRIP_UNITS
    causes = np.select(
        [is_railed, ranges != 0], [TripCause.SENSOR_RAILED, TripCause.SENSOR_LOOSE], TripCause.SENSOR_STUCK
    )
    s.latch_trip(is_dead.any(axis=0), np.take_along_axis(causes, is_dead.argmax(axis=0)[None], axis=0)[0])
    next_size = np.where(size < largest, np.minimum(4 * size, largest), multiply_eighths(size, 10))
    s.assign(is_steady & ~is_dead, pulse=-np.sign(s.pulse) * next_size)


def advance_tests(s: State, mask: Array, settings: Settings) -> Array:
    """End a window, and return where a suspect input keeps the loop open in the next."""
    (ranges, changes), is_off = _measure_extremes(s, settings), s.applied_gain == 0
    may_start = mask & ~is_off & ~s.pulse.any(axis=0)  # for one input at a time, since two inputs' pulses could cancel
    max_responses, steady_level = settings.max_responses[:, None], s.activity >> c.STEADY_SHIFT
    is_drifting = (s.steady_windows != 0) & (s.pulse == 0) & (np.abs(ranges - s.steady_range) > steady_level)
    is_testable = (ranges < settings.testable_range) & ~is_drifting
    has_changed = changes >= np.where(s.pulse != 0, _get_detection_level(s), steady_level)
    is_active = mask & (has_changed | ~is_testable | (s.activity <= c.MIN_ACTIVITY))

    activity = np.maximum(changes, np.where(s.pulse != 0, 0, multiply_eighths(s.activity, 6)))
    max_activity = np.minimum(np.maximum(s.threshold >> 1, c.MIN_RESPONSE), max_responses)
    max_activity = np.where((s.age != 0) | is_off, max_activity, 0)  # with no ramp, the first change is from init
    s.assign(is_active, activity=np.minimum(activity, max_activity), steady_windows=0, pulse=0)
    s.assign(mask & is_off, activity=np.maximum(s.activity, np.minimum(max_responses, c.MIN_RESPONSE)))
    is_steady = (np.minimum(changes, ranges) < s.activity >> c.STEADY_SHIFT) & (s.activity > c.MIN_ACTIVITY)
    _advance_pulses(s, mask & is_steady & is_testable, ranges, changes, settings)
    is_due = may_start & (s.steady_windows >= c.PULSE_STEADY_WINDOWS)
    s.assign(is_due & (is_due.cumsum(axis=0) == 1), pulse=4 * _get_detection_level(s))

    s.assign(mask, accepted_tone=s.accepted_tone - (s.accepted_tone >> c.TONE_DECAY_SHIFT))
    is_open = is_off | (s.phase != c.CLOSED) | (s.resume_gain == 0)
    is_suspect = (s.steady_windows != 0) & (is_open | (np.abs(s.pulse) > _get_largest_closed_pulse(s)))
    return np.asarray(is_suspect.any(axis=0))
