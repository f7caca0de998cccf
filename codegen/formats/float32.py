"""float32 arithmetic: a fixed order, every product and sum rounded, and no infinity or subnormal result."""

from collections.abc import Sequence

import numpy as np

from vibroc.codegen.formats.base import NumberFormat, OpResult
from vibroc.codegen.formats.unrounded import evaluate_unrounded
from vibroc.codegen.ir.program import Linear, Lookup, PrimitiveOp, Program, Table
from vibroc.core.signals import Array

# Values are scaled so that their calibrated range is about 1. csrc/kernels/float32.h has the same limits.
MAX_MAGNITUDE = np.float32(2.0**20)
MIN_MAGNITUDE = np.float32(2.0**-50)


def saturate_and_flush(x: Array) -> Array:
    """Saturate, and flush magnitudes below `MIN_MAGNITUDE` to +0: subnormals are slow and not portable."""
    return np.where(np.abs(x) < MIN_MAGNITUDE, np.float32(0), np.clip(x, -MAX_MAGNITUDE, MAX_MAGNITUDE))


def evaluate_affine(op: Linear, sources: Sequence[Array]) -> tuple[Array, Array]:
    """Return the result and whether it saturated. The sum starts with the bias and takes the columns in order."""
    total = np.tile(op.bias, (len(sources[0]), 1))
    for term, x in zip(op.terms, sources):
        if term.dense:
            for column, weights in enumerate(np.ascontiguousarray(term.weights.T)):
                total += x[:, column, None] * weights
        else:
            total += x * term.weights
    return saturate_and_flush(total), (np.abs(total) > MAX_MAGNITUDE).any(axis=1)


def evaluate_table(table: Table, x: Array) -> Array:
    """Return the table at `x`, in the dtype of `x`."""
    segments = len(table.coefficients)
    position = np.minimum(np.abs(x) * (segments * 2.0**-table.domain_bits), segments)
    segment = np.minimum(position.astype(np.int32), segments - 1)
    fraction = position - segment.astype(x.dtype)
    powers = table.coefficients.T
    polynomial = powers[3][segment]
    for power in (2, 1, 0):
        polynomial = powers[power][segment] + polynomial * fraction
    if table.shape == "odd":
        return saturate_and_flush(float(table.centre) + np.where(x < 0, -polynomial, polynomial))
    if table.shape == "hinge":
        return saturate_and_flush(np.where(x < 0, polynomial, x))
    return saturate_and_flush(np.maximum(x, 0) + polynomial)


class Float32Format(NumberFormat):
    """IEEE single precision. The C is bit-exact only where the compiler neither fuses nor reorders operations."""

    name = label = "float32"
    element_types = ("f32",)
    is_integer = False
    compute_dtype = np.float32
    raw_c_type = "float"
    input_rounder = "vb_round_to_float"

    def evaluate_op(self, program: Program, op: PrimitiveOp, sources: Sequence[Array]) -> OpResult:
        if isinstance(op, Linear):
            return OpResult(*evaluate_affine(op, sources))
        if isinstance(op, Lookup) and op.table:
            return OpResult(evaluate_table(op.table, sources[0]))
        return OpResult(saturate_and_flush(evaluate_unrounded(op, sources)))

    def encode_input(self, scaled: Array, zero_point: Array) -> Array:
        return saturate_and_flush(scaled.astype(np.float32))
