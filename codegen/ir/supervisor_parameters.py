"""The run-time parameters that the supervisor applies: excitation, limits, trip level, ramp time and mode gains."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from vibroc.codegen.ir.parameters import MAX_WORD, Parameter, name_group_members
from vibroc.codegen.ir.supervision import MAX_INPUT, MAX_SAMPLE_COUNT, TRIP_UNITS, UNIT_GAIN, Supervisor
from vibroc.core.signals import Array, Signal

EXCITATION, LOWER_LIMIT, UPPER_LIMIT = "excitation", "lower_limit", "upper_limit"
TRIP_LEVEL, RAMP_TIME, MODE_GAIN = "trip_level", "ramp_time", "mode_gain"
MAX_RAMP_SECONDS = 60.0


def _find_shortest_decimal(low: float, high: float) -> float:
    """Return the number with the fewest digits from `low` up to, but excluding, `high`."""
    candidates = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next((value for value in candidates if low <= value < high), low) if low else 0.0


def list_command_parameters(
    signals: Sequence[Signal], stored: Array, steps: Array, word_scale: float
) -> list[Parameter]:
    """Return the excitations, the lower limits and the upper limits.

    `stored` has the law's lower and upper limits as rows, in units of `steps`. A stored unit is `word_scale` words.
    The quantiser rounded the limits inward, so each range ends at the shortest decimal that rounds to the same limit.
    """
    magnitudes = np.abs(stored.astype(np.float64))
    spacings = np.spacing(np.abs(stored)) if stored.dtype.kind == "f" else np.ones(stored.shape)
    bounds = np.vectorize(_find_shortest_decimal)(magnitudes * steps, (magnitudes + spacings) * steps)
    max_words = np.minimum(magnitudes * word_scale, MAX_WORD)
    bounds = np.minimum(bounds, MAX_WORD / word_scale * steps)

    def list_group(group: str, text: str, default: Array, low: Array, high: Array, words: Array) -> Iterator[Parameter]:
        for index, name in enumerate(name_group_members(group, len(signals))):
            value, minimum, maximum = (float(column[index]) + 0.0 for column in (default, low, high))
            signal, scale = signals[index], float(word_scale / steps[index])
            description = f"{text} {signal.name}"
            yield Parameter(
                name,
                value,
                minimum,
                maximum,
                signal.unit,
                description,
                group=group,
                scale=scale,
                max_word=int(words[index]),
            )

    zero, widest = np.zeros(len(signals)), bounds.max(axis=0)
    return [
        *list_group(EXCITATION, "is added before the limits to", zero, -widest, widest, max_words.max(axis=0)),
        *list_group(LOWER_LIMIT, "the lower limit of", -bounds[0], -bounds[0], zero, max_words[0]),
        *list_group(UPPER_LIMIT, "the upper limit of", bounds[1], zero, bounds[1], max_words[1]),
    ]


def list_trip_parameters(supervisor: Supervisor, signals: Sequence[Signal], steps: Array) -> Iterator[Parameter]:
    """Yield each sensor's trip level. Without `trip` it defaults to the top of its range, which is unreachable."""
    indices = supervisor.monitored_inputs
    for name, index in zip(name_group_members(TRIP_LEVEL, len(indices)), indices):
        signal, trip = signals[index], max(supervisor.trip[index], steps[index])
        unreachable = 2 * MAX_INPUT / TRIP_UNITS * float(trip)
        high = _find_shortest_decimal(1.001 * unreachable, 1.1 * unreachable)
        default = float(trip) if supervisor.trip_latches else high
        description = f"the amplitude of {signal.name} that trips the supervisor"
        yield Parameter(
            name, default, 0.0, high, signal.unit, description, group=TRIP_LEVEL, scale=TRIP_UNITS / float(trip)
        )


def create_ramp_parameter(supervisor: Supervisor, dt: float) -> Parameter:
    default = _find_shortest_decimal((supervisor.ramp_samples - 0.25) * dt, (supervisor.ramp_samples + 0.25) * dt)
    high = max(default, min(MAX_RAMP_SECONDS, math.floor(MAX_SAMPLE_COUNT * dt)))
    return Parameter(RAMP_TIME, default, 0.0, high, "s", "the time in which a gain changes by 1", scale=1 / dt)


def list_mode_gains(supervisor: Supervisor, dt: float) -> Iterator[Parameter]:
    if filters := supervisor.mode_filters:
        frequencies_hz = np.angle(filters.poles) / (2 * np.pi * dt)
        for name, hz in zip(name_group_members(MODE_GAIN, len(frequencies_hz)), frequencies_hz):
            bounds, description = (float(filters.low), float(filters.high)), f"the gain of the mode at {hz:.4g} Hz"
            yield Parameter(name, 1.0, *bounds, "", description, is_ramped=True, group=MODE_GAIN, scale=UNIT_GAIN)
