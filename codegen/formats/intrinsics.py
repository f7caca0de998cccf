"""The meaning of each `Intrinsic` in float64 and in 32-bit fixed point, its validation, and its overflow proof.

| function       | operands         | result                                                                       |
|----------------|------------------|------------------------------------------------------------------------------|
| `multiply_add` | a1, b1, a2, b2 … | a1 b1 + a2 b2 + …, elementwise. An operand of one element is broadcast       |
| `dot`          | a1, b1, a2, b2 … | One element: the sum of the pairs' inner products                            |
| `divide`       | n, d             | n / d elementwise, with d raised to the smallest positive number             |
| `magnitude`    | a1, a2 …         | The elementwise Euclidean norm, as larger + 3/8 smaller for each next operand |
| `positive`     | x                | 1 where x > 0, else 0                                                        |
| `hardmax`      | x                | 1 at the first largest element, else 0                                       |
| `interpolate`  | x                | Each column of `table`, whose rows span -1 <= x <= 1, at each x in turn      |
| `read_row`     | x                | The row of `table` at index floor(x 2**ROW_BITS), or the nearest one          |

csrc/kernels/intrinsics.h is the same in fixed-point C, and csrc/host/float64.c in float64.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import batched

import numpy as np

from vibroc.codegen.ir.program import Intrinsic, Program
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

FIXED_ONE = 1 << 30  # the result of `positive` and `hardmax`, whose limit is 2
MAX_TABLE_SEGMENTS = 1 << 12
ROW_BITS = 22
MAX_ROW_TABLE_SIZE = 1 << 21
MIN_DIVISOR = 1e-300
DIVIDE_SHIFTS = range(14, 32)  # less a normalisation of 0 to 30 bits, these stay within -16 to 31


def get_result_size(op: Intrinsic) -> int:
    if op.function == "dot":
        return 1
    size = max(ref.size for ref in op.operands)
    return size if op.table is None else size * op.table.shape[1]


def count_guard_bits(term_count: int) -> int:
    """Return the right shift of each of `term_count` terms, after which their sum is as small as one term was."""
    return (term_count - 1).bit_length()


def _interpolate_rows(table: Array, index: Array) -> tuple[Array, Array]:
    """Return the entries at `index` and their steps to the next row, with shape (batch, columns, elements)."""
    lower = table[index].transpose(0, 2, 1)
    return lower, table[index + 1].transpose(0, 2, 1) - lower


def _read_rows(op: Intrinsic, index: Array) -> Array:
    assert op.table is not None
    return np.asarray(op.table[np.clip(index[:, 0], 0, len(op.table) - 1).astype(int)])


def _mark_maximum(x: Array) -> Array:
    return np.arange(x.shape[1]) == x.argmax(axis=1)[:, None]


def evaluate_float(op: Intrinsic, sources: Sequence[Array]) -> Array:
    if np.iscomplexobj(sources[0]):
        raise ModelError("an adaptive controller or an excitation generator has no linearisation")
    x = sources[0]
    match op.function:
        case "multiply_add":
            result = np.asarray(sum(a * b for a, b in batched(sources, 2, strict=True)))
        case "dot":
            result = np.asarray(sum((a * b).sum(axis=1, keepdims=True) for a, b in batched(sources, 2, strict=True)))
        case "divide":
            with np.errstate(over="ignore"):
                result = x / np.maximum(sources[1], MIN_DIVISOR)
        case "magnitude":
            result = reduce(lambda a, b: np.maximum(a, b) + 0.375 * np.minimum(a, b), map(np.abs, sources))
        case "positive":
            result = 1.0 * (x > 0)
        case "hardmax":
            result = 1.0 * _mark_maximum(x)
        case "read_row":
            result = _read_rows(op, np.floor(np.nan_to_num(x) * 2**ROW_BITS))
        case "interpolate":
            assert op.table is not None
            position = (np.clip(np.nan_to_num(x), -1, 1) + 1) / 2 * (len(op.table) - 1)
            index = np.minimum(position.astype(int), len(op.table) - 2)
            lower, step = _interpolate_rows(op.table, index)
            result = (lower + step * (position - index)[:, None]).reshape(len(x), -1)
    return np.clip(result, -op.limit, op.limit)


def _divide_fixed(numerator: Array, divisor: Array, shift: int) -> Array:
    """Multiply by a 16-bit reciprocal of the normalised divisor, which needs only a 32-bit division."""
    divisor = np.maximum(divisor, 1)
    normalisation = 31 - np.frexp(divisor)[1].astype(np.int64)
    product, right_shift = numerator * ((2**31 - 1) // (divisor << normalisation >> 15)), shift - normalisation
    widened = np.clip(product, -(2**32), 2**32) << np.maximum(-right_shift, 0)
    return np.where(right_shift < 0, widened, product >> np.maximum(right_shift, 0))


def _combine_magnitudes(a: Array, b: Array) -> Array:
    smaller = np.minimum(a, b)
    return np.minimum(np.maximum(a, b) + (smaller >> 2) + (smaller >> 3), 2**31 - 1)


def evaluate_fixed(op: Intrinsic, sources: Sequence[Array]) -> Array:
    x = sources[0]
    match op.function:
        case "multiply_add" | "dot":
            total = np.zeros((1, 1), np.int64)
            for (a, b), shift in zip(batched(sources, 2, strict=True), op.shifts):
                if op.function == "dot":
                    total = total + (((a >> count_guard_bits(a.shape[1])) * b).sum(axis=1, keepdims=True) >> shift)
                else:
                    total = total + (a * b >> shift)
            result = (total >> op.shifts[-1] - 1) + 1 >> 1
        case "divide":
            result = _divide_fixed(x, sources[1], op.shifts[0])
        case "magnitude":
            result = reduce(_combine_magnitudes, (source ^ source >> 63 for source in sources))
        case "positive":
            result = FIXED_ONE * (x > 0)
        case "hardmax":
            result = FIXED_ONE * _mark_maximum(x)
        case "read_row":
            result = _read_rows(op, x >> 31 - ROW_BITS).astype(np.int64)
        case "interpolate":
            assert op.table is not None
            position = (x + 2**31) * (len(op.table) - 1)
            lower, step = _interpolate_rows(op.table.astype(np.int64), position >> 32)
            result = (lower + (step * ((position & 2**32 - 1) >> 1)[:, None] >> 31)).reshape(len(x), -1)
    return np.clip(result, -(2**31), 2**31 - 1)


def compute_max_sum(op: Intrinsic) -> int:
    """Return a bound on the 64-bit accumulator of `multiply_add` or `dot`, for any operands.

    A product is at most 2**62, and so is an inner product, because its first operand is shifted by its guard bits.
    """
    return sum((2**62 >> shift) + 1 for shift in op.shifts[:-1]) + 1


def _has_valid_operands(op: Intrinsic) -> bool:
    sizes = [ref.size for ref in op.operands]
    match op.function:
        case "multiply_add":
            return len(sizes) % 2 == 0 and set(sizes) <= {1, max(sizes)}
        case "dot":
            return sizes[::2] == sizes[1::2]
        case "divide":
            return len(sizes) == 2 and sizes[0] == sizes[1]
        case "magnitude":
            return len(set(sizes)) == 1
        case "read_row":
            return sizes == [1]
    return len(sizes) == 1


def _has_valid_table(op: Intrinsic, is_quantised: bool) -> bool:
    needs_table = op.function in ("interpolate", "read_row")
    if op.table is None or not needs_table:
        return op.table is None and not needs_table
    if op.table.ndim != 2 or not op.table.size or op.table.dtype != (np.int32 if is_quantised else np.float64):
        return False
    segment_count = len(op.table) - 1
    max_entry = FIXED_ONE - 1 if is_quantised else op.limit / 2  # so that the step between two rows fits in 32 bits
    is_in_range = bool((np.abs(op.table.astype(np.float64)) <= max_entry).all())
    if op.function == "read_row":
        return op.table.size <= MAX_ROW_TABLE_SIZE and is_in_range
    return 2 <= segment_count <= MAX_TABLE_SEGMENTS and segment_count.bit_count() == 1 and is_in_range


def _has_valid_shifts(op: Intrinsic, is_quantised: bool) -> bool:
    if is_quantised and op.function in ("multiply_add", "dot"):
        is_in_range = all(0 <= shift < 64 for shift in op.shifts) and len(op.shifts) == len(op.operands) // 2 + 1
        return is_in_range and op.shifts[-1] > 0 and compute_max_sum(op) < 2**63
    if is_quantised and op.function == "divide":
        return len(op.shifts) == 1 and op.shifts[0] in DIVIDE_SHIFTS
    return not op.shifts


def validate_intrinsic(program: Program, op: Intrinsic) -> None:
    """Raise `ModelError` unless `op` stays within its arrays and cannot overflow."""
    out = program.values[op.out]
    subject = f"the {op.function} operation of layer {out.layer!r}"
    if program.loops or out.type != ("i32" if program.is_quantised else "f64"):
        raise ModelError(f"{subject} has type {out.type}; expected float64 or 32-bit fixed point, with no window loop")
    if not _has_valid_table(op, program.is_quantised):
        raise ModelError(f"{subject} has an invalid table")
    if not _has_valid_operands(op) or out.size != get_result_size(op):
        raise ModelError(f"{subject} has operands of sizes {[ref.size for ref in op.operands]} and {out.size} results")
    if np.frexp(op.limit)[0] != 0.5:
        raise ModelError(f"{subject} has limit={op.limit}; expected a power of two")
    if not _has_valid_shifts(op, program.is_quantised):
        raise ModelError(f"{subject} could overflow with shifts={op.shifts}")
