"""The conversion between physical units and stored numbers.

In fixed point every floating-point operation here is exact, so no compiler flag or CPU can change a result.
"""

from dataclasses import dataclass

import numpy as np

from vibroc.codegen.formats import float32
from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.ir.program import BITS, INPUT, INPUT_CLIPPED, INPUT_INVALID, Program
from vibroc.core.signals import Array

# A 32-bit input uses 28 bits. The other four add precision to the small input weights of slow modes.
WIDE_INPUT_BITS = 28
MAX_STORED_INPUT = {"i16": 2.0**15 - 1, "i32": 2.0 ** (WIDE_INPUT_BITS - 1) - 1}
MAX_STORED_INPUT |= dict.fromkeys(("f32", "f64"), float(float32.MAX_MAGNITUDE))


@dataclass(frozen=True)
class InputScaling:
    """stored = round((clip(u, low, high) - base) * gain) - zero_point, for each channel. Ties round away from 0."""

    low: Array
    high: Array
    base: Array
    gain: Array
    zero_point: Array


def compute_input_scaling(program: Program) -> InputScaling:
    value = program.values[INPUT]
    max_stored = np.full(value.size, MAX_STORED_INPUT[value.type])
    offset = value.to_real(np.zeros(value.size))
    gain = np.ldexp(1.0, -np.asarray(value.exponent))
    # Subtracting numbers within a factor of two is exact. A smaller offset is subtracted as an integer.
    base = offset if value.type not in BITS else np.where(np.abs(offset) * gain >= 2 * max_stored, offset, 0.0)
    zero_point = ((offset - base) * gain).astype(np.int64)
    return InputScaling(value.to_real(-max_stored), value.to_real(max_stored), base, gain, zero_point)


def quantise_input(program: Program, u: Array) -> tuple[Array, Array]:
    """Return the stored inputs and their flags. NaN and infinity are replaced by the operating point."""
    if not program.is_quantised:
        return u, np.zeros(len(u), np.int32)
    scaling = compute_input_scaling(program)
    is_finite = np.isfinite(u)
    valid = np.where(is_finite, u, program.operating_point)
    clipped = np.clip(valid, scaling.low, scaling.high)
    flags = INPUT_INVALID * ~is_finite.all(axis=1) | INPUT_CLIPPED * (clipped != valid).any(axis=1)
    scaled = (clipped - scaling.base) * scaling.gain
    return get_format(program).encode_input(scaled, scaling.zero_point), flags.astype(np.int32)
