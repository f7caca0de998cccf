"""The weights of csrc/kernels/fpu_sums.h, and the proof that its floating-point sums are exact.

The sums cover the dense terms of an operation. With 16-bit operands they include the bias. A 32-bit operand is split
into two halves of 16 bits, each with a sum of its own.
"""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from vibroc.codegen.ir.program import Linear
from vibroc.core.signals import Array

OPERAND_OFFSET = 98304  # that vb_set_fpu_operand16 adds to each operand
FIELD_SHIFT = 18  # between the two sums that share an accumulator
MAX_PACKED_SUM = 2**34
MAX_SINGLE_SUM = 2**51
BLOCK_ACCUMULATORS = 24


class Packing(StrEnum):
    """How rows share accumulators. Each value is the macro that loops over the blocks of rows."""

    TRIPLES = "VB_FPU_TRIPLES"
    SINGLES = "VB_FPU_SINGLES"
    HALVES = "VB_FPU_HALVES"

    @property
    def part_count(self) -> int:
        """The number of FPU operands in an operand, and of totals in a row."""
        return 2 if self is Packing.HALVES else 1


def _stack_dense_weights(op: Linear) -> Array:
    return np.hstack([term.weights for term in op.terms if term.dense]).astype(np.int64)


def _has_wide_operands(op: Linear) -> bool:
    return bool(op.terms[0].weights.dtype == np.int32)


def compute_remaining_bias(op: Linear) -> Array:
    """Return the constant that the sums over both halves of 32-bit operands leave out."""
    return op.bias + 2**15 * _stack_dense_weights(op).sum(axis=1)


def _compute_starts(op: Linear, weights: Array) -> Array:
    return (0 if _has_wide_operands(op) else op.bias) - OPERAND_OFFSET * weights.sum(axis=1)


def select_packing(op: Linear) -> Packing | None:
    """Return the cheapest packing in which every partial sum, in any order, is exact, or None if there is none."""
    weights = _stack_dense_weights(op)
    starts = _compute_starts(op, weights)
    positive, negative = (np.maximum(sign * weights, 0).sum(axis=1) for sign in (1, -1))
    whole = int((np.abs(starts + OPERAND_OFFSET * (positive - negative)) + 2**15 * (positive + negative)).max())
    partial = int((np.abs(starts) + (OPERAND_OFFSET + 2**15) * np.maximum(positive, negative)).max())
    if max(whole, partial) >= MAX_SINGLE_SUM:
        return None
    if _has_wide_operands(op):
        return Packing.HALVES
    return Packing.TRIPLES if whole < MAX_PACKED_SUM and (partial << FIELD_SHIFT) + partial < 2**53 else Packing.SINGLES


def pack_weights(ops: Sequence[Linear], packing: Packing) -> Array:
    """Return the rows of `ops`, which have the same dense operands, as [block][column][row or packed row]."""
    rows = np.vstack([np.c_[_compute_starts(op, weights := _stack_dense_weights(op)), weights] for op in ops])
    packed_count = len(rows) // 3 * 3 if packing is Packing.TRIPLES else 0
    triples = rows[:packed_count].reshape(-1, 3, rows.shape[1])
    pairs = (triples[:, :2] << FIELD_SHIFT) + triples[:, 1:]
    rows = np.vstack([pairs.reshape(-1, rows.shape[1]), rows[packed_count:]])
    block_rows = BLOCK_ACCUMULATORS // packing.part_count
    blocks = np.split(rows, range(block_rows, len(rows), block_rows))
    return np.concatenate([block.T.ravel() for block in blocks]).astype(np.float64)
