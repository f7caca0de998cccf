"""Bounded parameters that can change while a compiled controller runs, and their encoding as int32 words."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vibroc.core.signals import Array

FRACTION_BITS = 30  # of a factor in a `Scale`, and of `Encoding.multiplier`
MAX_WORD = 2**31 - 1
MAX_PARAMETERS = 1024


@dataclass(frozen=True)
class Encoding:
    """word = trunc(value * gain) * multiplier / 2**30, rounded to a multiple of `step`, within +-`max_word`.

    `gain` is a power of two, so the one floating-point operation is exact under any compiler flags.
    """

    gain: float
    multiplier: int
    step: int
    max_word: int

    def encode_values(self, values: Array) -> Array:
        words = (values * self.gain).astype(np.int64) * self.multiplier + (1 << FRACTION_BITS - 1) >> FRACTION_BITS
        return np.clip(words + self.step // 2 & -self.step, -self.max_word, self.max_word)


@dataclass(frozen=True)
class Parameter:
    """One number that can be set between two steps. A value outside `low` to `high` is clamped and flagged.

    Attributes
    ----------
    is_integer
        A value is rounded to the nearest integer.
    is_ramped
        While the controller runs, the value follows a change by 1, or by its range if that is less, per ramp time.
    group
        The name that sets this parameter together with those of the other sensors, actuators or modes.
    scale, max_word
        The words per unit and the largest word, where the supervisor needs its own. A `Scale` needs the defaults.
    """

    name: str
    default: float
    low: float
    high: float
    unit: str = ""
    description: str = ""
    is_integer: bool = False
    is_ramped: bool = False
    group: str = ""
    scale: float | None = None
    max_word: int = MAX_WORD

    @property
    def range_bits(self) -> int:
        """The exponent of the smallest power of two that is at least `high`."""
        mantissa, exponent = math.frexp(self.high)
        return exponent - (mantissa == 0.5)

    @property
    def words_per_unit(self) -> float:
        return self.scale or math.ldexp(1.0, FRACTION_BITS - self.range_bits)

    @property
    def ramp_words(self) -> int:
        """The change of the word in one ramp time, or 0 if a new value acts at once."""
        return int(min(self.words_per_unit, 1 << FRACTION_BITS)) if self.is_ramped else 0

    @cached_property
    def encoding(self) -> Encoding:
        scale = self.words_per_unit
        gain = float(scale) if math.frexp(scale)[0] == 0.5 else math.ldexp(1.0, FRACTION_BITS - self.range_bits)
        step = int(scale) if self.is_integer else 1
        return Encoding(gain, round(math.ldexp(scale / gain, FRACTION_BITS)), step, self.max_word)

    def encode_values(self, values: Array | float) -> Array:
        """Return the word of each finite value, after clamping."""
        return self.encoding.encode_values(np.clip(np.asarray(values, np.float64), self.low, self.high))

    def is_valid_factor(self) -> bool:
        """Return whether a `Scale` can read this parameter without overflow."""
        return (
            bool(re.fullmatch("[a-z][a-z0-9_]{0,47}", self.name))
            and 0 <= self.low <= self.default <= self.high
            and 2.0**-60 <= self.high <= 2.0**20
            and (self.scale, self.max_word) == (None, MAX_WORD)
            and not (self.is_integer and (self.low % 1 or self.high % 1))
        )

    def __str__(self) -> str:
        return f"{self.name} = {self.default:g}, from {self.low:g} to {self.high:g} {self.unit}".rstrip()


def name_group_members(group: str, count: int) -> list[str]:
    """Return the names of a parameter for each of `count` sensors, actuators or modes."""
    return [group] if count == 1 else [f"{group}_{index + 1}" for index in range(count)]
