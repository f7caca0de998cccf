"""float64 arithmetic. Before quantisation, activations are exact and operands may be complex, for derivatives."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from vibroc.codegen.formats import float32
from vibroc.codegen.formats.base import NumberFormat, OpResult
from vibroc.codegen.formats.unrounded import evaluate_unrounded
from vibroc.codegen.ir.program import Linear, Lookup, PrimitiveOp, Program
from vibroc.core.signals import Array

DENORMAL_GUARD = 2.0**-100  # far below the signal, and far above the subnormal numbers, which are slow


def evaluate_affine(op: Linear, sources: Sequence[Array]) -> OpResult:
    """Sum each term from left to right, then the terms in order, and then the bias unless it is all zero."""
    sums = [
        reduce(np.add, (x[:, column, None] * weights for column, weights in enumerate(term.weights.T)))
        if term.dense
        else x * term.weights
        for term, x in zip(op.terms, sources)
    ]
    total = reduce(np.add, [*sums, op.bias] if op.bias.any() else sums)
    if op.suppress_saturation_flag:
        return OpResult(total)
    return OpResult(float32.saturate_and_flush(total), (np.abs(total) > float32.MAX_MAGNITUDE).any(axis=1))


class Float64Format(NumberFormat):
    """The format of every program before quantisation. Once quantised it has a fixed order, and float32's limits."""

    name = label = "float64"
    element_types = ("f64",)
    is_integer = False
    compute_dtype = None
    raw_c_type = "double"
    input_rounder = "vb_guard_double"

    def evaluate_op(self, program: Program, op: PrimitiveOp, sources: Sequence[Array]) -> OpResult:
        if not program.is_quantised:
            return OpResult(evaluate_unrounded(op, sources))
        if isinstance(op, Linear):
            return evaluate_affine(op, sources)
        if isinstance(op, Lookup) and op.table:
            return OpResult(float32.evaluate_table(op.table, sources[0]))
        return OpResult(float32.saturate_and_flush(evaluate_unrounded(op, sources)))

    def encode_input(self, scaled: Array, zero_point: Array) -> Array:
        return scaled + DENORMAL_GUARD
