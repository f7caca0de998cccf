"""The stored settings of a controller's safety supervisor, its state layout, and the flags that it adds to a step."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from vibroc.codegen.ir.mode_filters import ModeFilters
from vibroc.core.signals import Array

TRIPPED = 8
LIMITED = 16
TRIP_CAUSE_SHIFT = 5  # flags >> TRIP_CAUSE_SHIFT is a key of TRIP_CAUSES, or 0
FLAG_BITS = 8  # the width of a supervised step's flags
PARAMETER_CLAMPED = 256  # what a setter returns for a value out of range. Wrappers add it to the flags
UNIT_GAIN = 1 << 29
MAX_GAIN = 2.0
TRIP_UNITS = 1 << 24  # `Supervisor.trip`, in the units of scaled inputs and levels
MAX_INPUT = 8 * TRIP_UNITS
FLOAT_FRACTION_BITS = 27  # a stored floating-point number becomes a word with this many
MAX_INPUT_WORD = (1 << 29) - 1  # the supervisor clips a stored input here, so that sums of four cannot overflow
MAX_SAMPLE_COUNT = 1 << 24  # of a window or a ramp
MAINS_PERIOD_SECONDS = 0.02
RAMP_WINDOWS = 2  # the default ramp


class TripCause(IntEnum):
    UNSTABLE = 1
    SENSOR_INVALID = 2
    SENSOR_STUCK = 3
    SENSOR_RAILED = 4
    SENSOR_LOOSE = 5
    TRIP_LEVEL = 6


TRIP_CAUSES = {cause.value: cause.name.lower() for cause in TripCause}

# The int32 words of the state, in order. Levels and ranges are in units of 2**-24 of the trip level.
SCALAR_FIELDS = {
    "sample_index": "within the current window",
    "nominal_end": "the sample index up to which the short path may run, or 0",
    "enabled": "0 or 1",
    "gain": "the requested gain",
    "applied_gain": "follows gain along the ramp; 0 while disabled or tripped",
    "resume_gain": "a second factor: 0 while the loop is open, then ramped to resume_limit",
    "resume_limit": "1, or less for a sensor test or a saturation test",
    "is_fast_resume": "whether that ramp is the short one",
    "is_tuning": "whether a parameter may differ from its target, or the gain of a mode from 1",
    "cause": "the latched trip cause, or 0",
    "age": "windows since init, up to STARTUP_WINDOWS",
    "threshold": "the level that opens the loop",
    "last_level": "of the previous window",
    "phase": "of the current pause, or CLOSED",
    "peak": "the highest level in the first window of a pause, or before a saturation test",
    "fault_count": "of crossings with the loop closed, since a disturbance last raised the threshold",
    "expiry_counter": "rises while the level is below half the threshold, and falls faster above it",
    "closed_windows": "since the loop was closed",
    "quiet_windows": "consecutive windows well below the threshold",
    "required_windows": "the quiet windows that end the pause",
    "block_windows": "in the current block of a pause",
    "block_peak": "the highest level in that block",
    "last_block_peak": "and in the previous one",
    "saturated_samples": "in the current window",
    "saturated_windows": "consecutive saturated windows, then those of the test; negative during the hold-off",
    "saturation_reference": "the saturated samples above which a window of that test is saturated",
    "accepted_tone": "the range up to which a pure tone does not open the loop",
}
INPUT_FIELDS = {
    "maximum": "of the current window, in stored units as the next five",
    "minimum": "of the current window",
    "centre": "the mean of recent extremes, from which amplitudes are taken",
    "max_deviation": "from the centre, which passes neither the threshold nor the trip level",
    "last_maximum": "of the previous window",
    "last_minimum": "of the previous window",
    "activity": "the recent change of the extremes between two windows, before they became steady",
    "steady_windows": "consecutive windows in which they have hardly changed",
    "steady_range": "the range in the first of those windows",
    "residual": "the largest change of the extremes in those windows, before the first pulse",
    "pulse": "the signed response that the current test pulse is sized for, or 0",
}
MODE_FIELDS = ("mode_real", "mode_imaginary")  # the states of the mode filters


def compute_window_samples(period_samples: float, dt: float) -> int:
    """Return a window that holds `period_samples`, and one period of mains hum, whose extremes are then steady."""
    return int(min(max(period_samples, MAINS_PERIOD_SECONDS / dt), MAX_SAMPLE_COUNT >> 6)) + 1


@dataclass(frozen=True, eq=False)
class Supervisor:
    """The settings of a controller's safety supervisor. It wraps a quantised program that ends in a `Clamp`."""

    window_samples: int  # one period of the slowest strong mode
    ramp_samples: int  # in which the applied gain changes by 1
    trip: Array  # the scale of each input's amplitude, in physical units
    trip_latches: bool = False  # whether an amplitude beyond `trip` is a fault
    pulse_samples: int = 1
    # (inputs, outputs): row i is the command pulse that moves input i by trip[i], peak to peak. Zeros test nothing.
    pulse_commands: Array | None = None
    cancels_pulses: bool = False  # the feedback hides them, so only a constant input is tested
    command_state: str | None = None  # a delay of the law's output, which receives the final command instead
    unmonitored_inputs: tuple[int, ...] = ()  # references and tachometers: only a NaN in them trips
    mode_filters: ModeFilters | None = None
    min_threshold: float = 0.0  # the lowest level that starts a pause, as a fraction of `trip`
    holds_threshold: bool = False  # it does not decay with the loop closed: for laws that leave almost no vibration
    max_gain: float = MAX_GAIN  # the top of the range of `gain`

    @property
    def mode_count(self) -> int:
        return len(self.mode_filters.pole_parts) if self.mode_filters else 0

    @property
    def monitored_inputs(self) -> list[int]:
        return [index for index in range(len(self.trip)) if index not in self.unmonitored_inputs]

    @property
    def state_names(self) -> list[str]:
        """The name of each int32 word of the state, before those of the parameters."""
        inputs = (f"{name}[{index}]" for index in range(len(self.trip)) for name in INPUT_FIELDS)
        return [*SCALAR_FIELDS, *inputs, *(f"{name}[{i}]" for name in MODE_FIELDS for i in range(self.mode_count))]

    @property
    def initial_state(self) -> Array:
        """The state of an enabled supervisor at a gain of 1."""
        values = dict.fromkeys(("gain", "applied_gain", "resume_gain", "resume_limit"), UNIT_GAIN)
        values |= {"enabled": 1, "maximum": -MAX_INPUT_WORD, "minimum": MAX_INPUT_WORD}
        return np.array([values.get(name.partition("[")[0], 0) for name in self.state_names], np.int64)

    def is_valid(self, input_count: int, output_count: int) -> bool:
        counts = self.window_samples, self.ramp_samples, self.pulse_samples
        pulses = np.zeros((input_count, output_count)) if self.pulse_commands is None else self.pulse_commands
        return (
            all(type(count) is int and 0 < count <= MAX_SAMPLE_COUNT for count in counts)
            and 0 <= self.min_threshold <= MAX_INPUT / TRIP_UNITS
            and 1 <= self.max_gain <= MAX_GAIN
            and set(self.unmonitored_inputs) < set(range(input_count))
            and (self.mode_filters is None or self.mode_filters.is_valid(output_count))
            and (self.trip.shape, pulses.shape) == ((input_count,), (input_count, output_count))
            and bool(np.isfinite(self.trip).all() and np.isfinite(pulses).all() and (self.trip >= 0).all())
        )
