"""The proof that no accumulator overflows, for any operand values.

An affine operation is defined by the exact integer sum. 32-bit operands use one 64-bit accumulator. 16-bit operands
use a 32-bit accumulator, whose upper bits are flushed into a second one wherever it could otherwise overflow.
"""

import math
from copy import replace
from dataclasses import dataclass

import numpy as np

from vibroc.codegen.ir.program import BITS, Linear, Program, Term
from vibroc.core.signals import Array

INT32_MAX = 2**31 - 1
MIN_VECTOR_ROWS = 4  # fewer rows would leave most lanes of a vector unused


@dataclass(frozen=True)
class FlushSchedule:
    """The accumulator flushes of one term."""

    before: bool = False
    interval: int = 0  # columns between flushes within the term, or 0 if there are none


@dataclass(frozen=True)
class Accumulation:
    """How one fixed-point `Linear` is summed."""

    bits: int  # of the accumulator
    max_magnitude: int  # bounds every value that the accumulator takes
    is_rowwise: bool = False  # one dot product for each row, in 64 bits
    flushes: tuple[FlushSchedule, ...] = ()  # for each term, with a 32-bit accumulator
    flush_count: int = 0
    split_bias: bool = False  # the upper bits of the bias are added to the second accumulator
    may_saturate: bool = True

    @property
    def is_safe(self) -> bool:
        return self.max_magnitude < 1 << self.bits - 1

    @property
    def headroom_bits(self) -> float:
        return self.bits - 1 - math.log2(max(self.max_magnitude, 1))


def _get_magnitudes(term: Term) -> Array:
    return np.abs(term.weights.astype(np.int64)).reshape(len(term.weights), -1)


def _find_flush_interval(magnitudes: Array, max_sum: int) -> tuple[int, Array]:
    """Return the longest interval whose `magnitudes` sum to at most `max_sum` in every row, or 0, and those sums."""
    cumulative = np.cumsum(np.pad(magnitudes, ((0, 0), (1, 0))), axis=1)
    column_count = cumulative.shape[1] - 1
    even_splits = (2 * math.ceil(column_count / 2 / count) for count in (1, 2, 3, 4, 5, 6, 8, 10, 13))
    for interval in sorted({*even_splits, 2, 4, 8, 12, 16, 24, 32, 64, 128, 256}, reverse=True):
        if interval <= column_count + 1:
            sums = np.diff(cumulative[:, [*range(0, column_count, interval), column_count]])
            if sums.max() <= max_sum:
                return interval, sums
    return 0, cumulative


def _schedule_flushes(magnitudes: list[Array], initial_bound: Array, flushed_bound: int) -> Accumulation | None:
    """Return a 32-bit accumulation that starts within `initial_bound`, and is within `flushed_bound` after a flush."""
    flushes, flush_count, bound, max_magnitude = [], 0, initial_bound, int(initial_bound.max())
    for term in magnitudes:
        if (unflushed := bound + (term.sum(axis=1) << 15)).max() <= INT32_MAX:
            flushes.append(FlushSchedule())
            bound = unflushed
        else:
            before = bool(flushes) or int(initial_bound.max()) > flushed_bound
            interval, sums = _find_flush_interval(term, INT32_MAX - flushed_bound >> 15)
            if not interval:
                return None
            flushes.append(FlushSchedule(before, interval if sums.shape[1] > 1 else 0))
            flush_count += before + sums.shape[1] - 1
            bound = flushed_bound + (sums[:, -1] << 15)
            max_magnitude = max(max_magnitude, flushed_bound + (int(sums.max()) << 15))
        max_magnitude = max(max_magnitude, int(bound.max()))
    return Accumulation(32, max_magnitude, flushes=tuple(flushes), flush_count=flush_count)


def select_accumulation(op: Linear, bits: int, out_bits: int) -> Accumulation:
    """Return the cheapest accumulation of `op`, for operands of `bits` and a result of `out_bits`."""
    magnitudes = [_get_magnitudes(term) for term in op.terms]
    rows = zip(np.asarray(sum(term.sum(axis=1) for term in magnitudes)).tolist(), op.bias.tolist())
    max_magnitude = max((total << bits - 1) + abs(bias) for total, bias in rows)
    if op.product_signs:  # each rounding adds less than one upper word, so their sum fits 32 bits if this fits 64
        max_magnitude += 1 + sum(map(len, op.product_signs)) << 32
    rowwise = Accumulation(64, max_magnitude, is_rowwise=True)
    if len(op.bias) < MIN_VECTOR_ROWS:
        return rowwise
    if bits == 32:
        return Accumulation(64, max_magnitude)
    split = op.shift + out_bits - 16
    low_mask = (1 << split) - 1
    candidates = []
    bias_fits = max(map(abs, op.bias.tolist())) <= INT32_MAX
    if bias_fits and (candidate := _schedule_flushes(magnitudes, np.abs(op.bias), low_mask)):
        candidates.append(candidate)
    needs_flush = not candidates or candidates[0].flush_count
    if needs_flush and (candidate := _schedule_flushes(magnitudes, op.bias & low_mask, low_mask)):
        candidates.append(replace(candidate, split_bias=True))
    if not candidates or (max_magnitude >> split) + 2 > INT32_MAX:
        return rowwise
    return replace(min(candidates, key=lambda item: item.flush_count), may_saturate=max_magnitude >> split >= 2**15)


def get_accumulation(program: Program, op: Linear) -> Accumulation:
    source, result = program.values[op.terms[0].source.name], program.values[op.out]
    return select_accumulation(op, BITS[source.type], BITS[result.type])
