"""The supervisor's settings in integers, and its state by field name."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.ir.program import INPUT, Clamp, Program
from vibroc.codegen.ir.supervision import (
    FLOAT_FRACTION_BITS,
    INPUT_FIELDS,
    MAINS_PERIOD_SECONDS,
    MODE_FIELDS,
    SCALAR_FIELDS,
    UNIT_GAIN,
)
from vibroc.codegen.ir.supervisor_parameters import MODE_GAIN
from vibroc.codegen.supervision.constants import MAX_LEVEL, MIN_THRESHOLD, RESUME_WINDOWS, TRIP_UNITS
from vibroc.core.signals import Array

_MAX_WEIGHT = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Settings:
    """A `Supervisor` in integers. Weights are in units of 2**-16."""

    window_samples: int
    pulse_samples: int
    mains_samples: int  # one period, which holds the extremes of hum
    resume_step: int
    fast_resume_step: int
    threshold_floor: int
    holds_threshold: bool
    testable_range: int  # an input with this range or more gets no pulse: clipping or feedback could hide it
    input_weights: Array  # from a stored input to a scaled one; 0 if it is not monitored
    inverse_weights: Array  # rounded down
    monitored_inputs: Array
    pulse_weights: Array  # (inputs, outputs): from a scaled response to stored commands
    max_responses: Array  # of each input to a pulse at the command's limit
    law_low: Array
    law_high: Array


@lru_cache(maxsize=16)
def locate_parameter_groups(program: Program) -> dict[str, slice]:
    """Return the words of all parameters, of the targets, of each of the supervisor's groups, and of the filters."""
    assert program.supervisor is not None
    end, mode_count = len(program.supervisor_words) - program.target_count, program.supervisor.mode_count
    start = end - len(program.all_parameters)
    groups = [
        parameter.group or parameter.name
        for parameter in program.all_parameters[: end - start - len(program.parameters)]
    ]
    spans = {
        name: slice(start + groups.index(name), start + groups.index(name) + groups.count(name)) for name in groups
    }
    for index, name in enumerate(reversed(MODE_FIELDS)):
        spans[name] = slice(start - (index + 1) * mode_count, start - index * mode_count)
    spans.setdefault(MODE_GAIN, slice(end, end))
    return {"parameters": slice(start, end), "targets": slice(end, None), **spans}


class State:
    """Views of a batch of states. A scalar field has shape (batch,), and any other (elements, batch)."""

    def __init__(self, program: Program, words: Array) -> None:
        columns, groups = words.T, locate_parameter_groups(program)
        inputs = columns[len(SCALAR_FIELDS) : groups[MODE_FIELDS[0]].start]
        self._fields = dict(zip(SCALAR_FIELDS, columns)) | {name: columns[span] for name, span in groups.items()}
        self._fields |= {name: inputs[index :: len(INPUT_FIELDS)] for index, name in enumerate(INPUT_FIELDS)}

    def __getattr__(self, name: str) -> Array:
        return self._fields[name]

    def assign(self, condition: Array | bool, **values: Array | int) -> None:
        """Set the named fields where `condition` holds."""
        for name, value in values.items():
            np.copyto(self._fields[name], value, where=condition)

    def latch_trip(self, condition: Array, cause: Array | int) -> None:
        self.assign(condition & (self.cause == 0), cause=cause)


def multiply_eighths(x: Array, count: int) -> Array:
    """Return about `count` / 8 times a level or a count that is not negative."""
    return x + ((x >> 3) * (count - 8))


def scale_distances(settings: Settings, distances: Array) -> Array:
    """Return the magnitudes of stored `distances`, with shape (inputs, batch), as levels."""
    return np.minimum(np.abs(distances) * settings.input_weights[:, None] >> 16, MAX_LEVEL)


def convert_to_words(program: Program, stored: Array) -> Array:
    if get_format(program).is_integer:
        return stored.astype(np.int64)
    return np.ldexp(np.clip(stored, -8, 8).astype(np.float64), FLOAT_FRACTION_BITS).astype(np.int64)


def scale_to_words(program: Program, name: str, physical: Array) -> Array:
    """Return differences in the physical units of the value `name` as words, without rounding."""
    fraction_bits = 0 if get_format(program).is_integer else FLOAT_FRACTION_BITS
    return np.ldexp(physical, fraction_bits - np.asarray(program.values[name].exponent))


@lru_cache(maxsize=16)
def compute_settings(program: Program) -> Settings:
    supervisor, clamp = program.supervisor, program.producers[program.output]
    assert supervisor is not None and isinstance(clamp, Clamp)
    low, high = convert_to_words(program, clamp.low), convert_to_words(program, clamp.high)
    trip = np.maximum(scale_to_words(program, INPUT, supervisor.trip), 1)
    pulses = np.zeros((len(trip), len(low))) if supervisor.pulse_commands is None else supervisor.pulse_commands
    pulse_weights = np.rint(scale_to_words(program, program.output, pulses) * 2**16 / TRIP_UNITS)
    pulse_weights[np.abs(pulse_weights).max(axis=1) > _MAX_WEIGHT] = 0  # no pulse within the limits could be measured
    limit_fractions = (np.abs(pulse_weights) / np.maximum(np.maximum(-low, high), 1)).max(axis=1)
    max_responses = np.divide(2**16, limit_fractions, out=np.zeros(len(trip)), where=limit_fractions > 0)
    input_weights = np.clip(np.rint(TRIP_UNITS * 2**16 / trip), 1, _MAX_WEIGHT).astype(np.int64)
    input_weights[list(supervisor.unmonitored_inputs)] = max_responses[list(supervisor.unmonitored_inputs)] = 0
    return Settings(
        window_samples=supervisor.window_samples,
        pulse_samples=supervisor.pulse_samples,
        mains_samples=min(max(round(MAINS_PERIOD_SECONDS / program.dt), 1), supervisor.window_samples),
        resume_step=-(-UNIT_GAIN // (RESUME_WINDOWS * supervisor.window_samples)),
        fast_resume_step=UNIT_GAIN // max(supervisor.window_samples // 16, 1),
        threshold_floor=max(round(supervisor.min_threshold * TRIP_UNITS), MIN_THRESHOLD),
        holds_threshold=supervisor.holds_threshold,
        testable_range=1 if supervisor.cancels_pulses else TRIP_UNITS,
        input_weights=input_weights,
        inverse_weights=np.minimum(2**32 // np.maximum(input_weights, 1), _MAX_WEIGHT),
        monitored_inputs=np.array(supervisor.monitored_inputs),
        pulse_weights=pulse_weights.astype(np.int64),
        max_responses=np.minimum(max_responses, TRIP_UNITS).astype(np.int64),
        law_low=low,
        law_high=high,
    )
