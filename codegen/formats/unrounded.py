"""The mathematical meaning of each operation, which every number format approximates."""

from collections.abc import Sequence

import numpy as np

from vibroc.codegen.formats import intrinsics
from vibroc.codegen.formats.activations import ACTIVATIONS
from vibroc.codegen.ir.program import Clamp, Intrinsic, Linear, Lookup, Mul, PrimitiveOp, Round
from vibroc.core.signals import Array


def evaluate_unrounded(op: PrimitiveOp, sources: Sequence[Array]) -> Array:
    """Apply `op` in the arithmetic of the operands' dtype."""
    x = sources[0]
    if isinstance(op, Linear):
        products = (x @ term.weights.T if term.dense else x * term.weights for term, x in zip(op.terms, sources))
        return sum(products, op.bias)
    if isinstance(op, Intrinsic):
        return intrinsics.evaluate_float(op, sources)
    if isinstance(op, Mul):
        return x * sources[1]
    if isinstance(op, Lookup):
        return ACTIVATIONS[op.function].exact(x)
    if isinstance(op, Clamp):
        return np.where(x.real < op.low, op.low, np.where(x.real > op.high, op.high, x))
    assert isinstance(op, Round)
    return np.rint(x / op.step) * op.step
