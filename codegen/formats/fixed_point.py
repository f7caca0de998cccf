"""Fixed-point arithmetic, defined on int64 arrays of shape (batch, elements)."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from vibroc.codegen.formats import intrinsics
from vibroc.codegen.formats.base import NumberFormat, OpResult
from vibroc.codegen.formats.unrounded import evaluate_unrounded
from vibroc.codegen.ir.program import (
    BITS,
    Convert,
    Intrinsic,
    Linear,
    Lookup,
    Mul,
    PrimitiveOp,
    Program,
    ReadSections,
    Table,
    Term,
    UpdateSections,
    get_operands,
)
from vibroc.core.signals import Array


def saturate(x: Array, bits: int) -> Array:
    return np.minimum(np.maximum(x, -(1 << bits - 1)), (1 << bits - 1) - 1)


def multiply_rounded(a: Array, b: Array, bits: int) -> Array:
    """Return the product of two fractions of `bits` bits. Ties round up."""
    return np.minimum((a * b + (1 << bits - 2)) >> bits - 1, (1 << bits - 1) - 1)


def convert_to_int16(x: Array, shift: int) -> Array:
    return saturate((x + (1 << shift - 1)) >> shift, 16)


@lru_cache(maxsize=64)
def _transpose_weights(term: Term) -> Array:
    return np.ascontiguousarray(term.weights.T, np.float64)


def _multiply_term(term: Term, x: Array, bits: int) -> Array:
    if not term.dense:
        return x * term.weights
    # float64 holds integers below 2**53, and validation keeps sums over 16-bit operands below that.
    # So the fast matrix product is exact, in any order.
    weights = _transpose_weights(term)
    if bits == 16:
        return (x.astype(np.float64) @ weights).astype(np.int64)
    high, low = ((half.astype(np.float64) @ weights).astype(np.int64) for half in (x >> 16, x & 0xFFFF))
    return (high << 16) + low


def _sum_upper_words(term: Term, signs: Array, x: Array) -> Array:
    if not term.dense:
        return signs * (signs * term.weights * x >> 32)
    return (signs * term.weights * x[:, None] >> 32) @ signs.astype(np.int64)


def evaluate_affine(op: Linear, sources: Sequence[Array], bits: int, out_bits: int) -> tuple[Array, Array, Array]:
    """Return the result, the exact sum, and for each step of the batch whether the result saturated."""
    if op.product_signs:
        total = sum(map(_sum_upper_words, op.terms, op.product_signs, sources), op.bias >> 32) << 32
    else:
        total = sum((_multiply_term(term, x, bits) for term, x in zip(op.terms, sources)), op.bias)
    scaled = total >> op.shift if op.shift >= 0 else saturate(total, 33) << -op.shift
    result = saturate(scaled, out_bits)
    return result, total, (result != scaled).any(axis=1)


def join_words(words: Array) -> Array:
    """Return the inverse of `split_words`."""
    return words[..., 1::2] << 32 | words[..., ::2] & 0xFFFFFFFF


def split_words(states: Array) -> Array:
    """Return the lower and then the upper word of each 64-bit integer along the last axis, as signed numbers."""
    return np.stack([states << 32 >> 32, states >> 32], axis=-1).reshape(*states.shape[:-1], -1)


def _update_sections(weights: Array, words: Array, operands: Array, u: Array) -> Array:
    states, count = join_words(words).reshape(len(words), 2, -1), len(weights)
    p, q = operands.reshape(states.shape)[:, :, :count].transpose(1, 0, 2)
    coupling, damping = weights[:, :2].T
    states[:, 0, :count] += coupling * q + u @ weights[:, 2::2].T
    states[:, 1, :count] += u @ weights[:, 3::2].T - coupling * p - damping * q
    return split_words(states.reshape(len(words), -1))


def get_addition_sign(op: Linear) -> int:
    """Return 1 if `op` is only the sum of two operands, -1 if it is only their difference, and otherwise 0."""
    if (
        len(op.terms) != 2
        or op.shift < 0
        or op.remainder
        or op.product_signs
        or any(t.dense for t in op.terms)
        or (op.bias >> op.shift).any()
    ):
        return 0
    first, second = (term.weights.astype(np.int64) for term in op.terms)
    unit_weight = 1 << op.shift
    return int((first == unit_weight).all()) * (
        int((second == unit_weight).all()) - int((second == -unit_weight).all())
    )


def _evaluate_segments(table: Table, x: Array, bits: int) -> Array:
    segment_bits = table.domain_bits - (len(table.coefficients).bit_length() - 1)
    magnitude = np.minimum(np.abs(x), (1 << table.domain_bits) - 1)
    segment = magnitude >> segment_bits
    fraction = (magnitude - (segment << segment_bits)) << bits - 1 - segment_bits
    powers = table.coefficients.T.astype(np.int64)
    polynomial = powers[3][segment]
    for power in (2, 1, 0):
        polynomial = powers[power][segment] + multiply_rounded(polynomial, fraction, bits)
    return polynomial


@lru_cache(maxsize=32)
def compute_table_excess(table: Table) -> Array:
    """Return by how much each segment of a 16-bit table can exceed the range. All zeros means no saturation."""
    magnitude = np.abs(_evaluate_segments(table, np.arange(1 << table.domain_bits), 16)).reshape(
        len(table.coefficients), -1
    )
    return np.maximum(magnitude.max(axis=1) + abs(int(table.centre)) * (table.shape == "odd") - (2**15 - 1), 0)


def _interpolate_table(table: Table, x: Array, bits: int) -> Array:
    polynomial = saturate(_evaluate_segments(table, x, bits), bits)
    if table.shape == "odd":
        return saturate(int(table.centre) + np.where(x < 0, -polynomial, polynomial), bits)
    if table.shape == "hinge":
        return np.where(x < 0, polynomial, x)
    return saturate(np.maximum(x, 0) + polynomial, bits)


@lru_cache(maxsize=32)
def evaluate_full_table(table: Table) -> Array:
    """Return the result of a 16-bit table for every argument, in ascending order."""
    return _interpolate_table(table, np.arange(-32768, 32768), 16)


def evaluate_table(table: Table, x: Array, bits: int) -> Array:
    return evaluate_full_table(table)[x + 32768] if bits == 16 else _interpolate_table(table, x, bits)


class FixedPointFormat(NumberFormat):
    """16- and 32-bit integers with a power-of-two scale for each element."""

    name = "fixed"
    label = "fixed-point"
    element_types = ("i16", "i32")
    is_integer = True
    compute_dtype = np.int64
    raw_c_type = "vb_i32"
    input_rounder = "vb_round_halves"

    def evaluate_op(self, program: Program, op: PrimitiveOp, sources: Sequence[Array]) -> OpResult:
        bits = BITS[program.values[get_operands(op)[0].name].type]
        if isinstance(op, Linear):
            result, total, saturated = evaluate_affine(op, sources, bits, BITS[program.values[op.out].type])
            return OpResult(
                result, saturated, (total & (1 << op.shift) - 1) << 16 >> op.shift if op.remainder else None
            )
        if isinstance(op, Intrinsic):
            return OpResult(intrinsics.evaluate_fixed(op, sources))
        if isinstance(op, ReadSections):
            return OpResult(join_words(sources[0]) << 32 - op.shift >> 32)
        if isinstance(op, UpdateSections):
            return OpResult(_update_sections(op.weights, sources[0], sources[1], np.hstack(sources[2:])))
        if isinstance(op, Mul):
            return OpResult(multiply_rounded(sources[0], sources[1], bits))
        if isinstance(op, Lookup) and op.table:
            return OpResult(evaluate_table(op.table, sources[0], bits))
        if isinstance(op, Convert):
            return OpResult(convert_to_int16(sources[0], op.shift) if bits == 32 else sources[0] << 16)
        return OpResult(evaluate_unrounded(op, sources))

    def encode_input(self, scaled: Array, zero_point: Array) -> Array:
        halves = (2 * scaled).astype(np.int64)
        return ((halves + (halves >= 0)) >> 1) - zero_point
