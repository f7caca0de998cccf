"""Quantisation of an `Intrinsic`: its shifts and its table follow from the exponents of its operands and its result."""

from collections.abc import Sequence
from copy import replace
from itertools import batched

import numpy as np

from vibroc.codegen.formats.intrinsics import FIXED_ONE, count_guard_bits
from vibroc.codegen.ir.program import Intrinsic
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array


def compute_result_exponent(op: Intrinsic) -> int:
    return int(np.log2(op.limit)) - 31


def quantise_intrinsic(op: Intrinsic, operand_exponents: Sequence[Array]) -> Intrinsic:
    """Return `op` in 32-bit fixed point. Validation rejects shifts that are out of range."""
    exponents, result = [int(exponent[0]) for exponent in operand_exponents], compute_result_exponent(op)
    required = {"magnitude": result, "interpolate": -31, "read_row": -31}.get(op.function)
    if any(np.ptp(exponent) for exponent in operand_exponents) or (required and set(exponents) != {required}):
        raise ModelError(f"the operands of {op.out} have exponents {exponents}, which {op.function} does not take")
    if op.table is not None:
        table = np.clip(np.rint(np.ldexp(op.table, -result)), 1 - FIXED_ONE, FIXED_ONE - 1)
        return replace(op, table=table.astype(np.int32))
    if op.function == "divide":
        return replace(op, shifts=(46 + result + exponents[1] - exponents[0],))
    if op.function not in ("multiply_add", "dot"):
        return op
    guard_bits = [count_guard_bits(ref.size) if op.function == "dot" else 0 for ref in op.operands[::2]]
    totals = [
        result - left - right - guard for (left, right), guard in zip(batched(exponents, 2, strict=True), guard_bits)
    ]
    # Each term is shifted as little as the accumulator allows, and the sum is rounded once.
    final_shift = min(min(totals) - count_guard_bits(len(totals)), 63)
    return replace(op, shifts=(*(min(total - final_shift, 63) for total in totals), final_shift))
