"""The constants and the properties of elementwise operations, which kernels and fused loops share."""

from copy import replace
from functools import lru_cache

import numpy as np

from vibroc.codegen.emit import layout
from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.constants import ConstantPool
from vibroc.codegen.formats import fixed_point
from vibroc.codegen.formats.overflow import INT32_MAX
from vibroc.codegen.ir.program import BITS, Clamp, Convert, Lookup, Mul, PrimitiveOp, Program, Ref, Table


def is_relu16(program: Program, op: PrimitiveOp) -> bool:
    if not isinstance(op, Clamp) or program.values[op.out].type != "i16":
        return False
    return not op.low.any() and bool((op.high == 2**15 - 1).all())


def get_lower_bound(program: Program, ref: Ref) -> int:
    """Return a lower bound on the stored integers of `ref`."""
    op, bits = program.producers.get(ref.name), BITS[program.values[ref.name].type]
    if isinstance(op, Convert) and bits == 32:
        return get_lower_bound(program, op.source) << 16
    if isinstance(op, Lookup) and op.table and bits == 16:
        return int(fixed_point.evaluate_full_table(op.table).min())
    return -(1 << bits - 1)


def may_product_overflow(program: Program, op: Mul) -> bool:
    """Return whether both operands can hold the most negative integer, the only one whose square overflows."""
    minimum = -(1 << BITS[program.values[op.out].type] - 1)
    return get_lower_bound(program, op.left) == minimum == get_lower_bound(program, op.right)


def may_table_overflow(table: Table) -> bool:
    """Return whether a fixed-point table needs saturation."""
    if table.shape == "bump":
        return True
    if table.coefficients.dtype == np.int16:
        return bool(fixed_point.compute_table_excess(table).any())
    # A rounded product with a fraction is no larger than the other factor.
    return int(np.abs(table.coefficients.astype(np.int64)).sum(axis=1).max()) + abs(int(table.centre)) > INT32_MAX


def get_table_shape(table: Table) -> c.Name:
    return c.Name(f"VB_{table.shape.upper()}")


def get_table_arguments(table: Table) -> list[c.Expression]:
    """Return the shape, the domain and the centre of a fixed-point table, and whether it needs saturation."""
    return [get_table_shape(table), int(table.domain_bits), int(table.centre), may_table_overflow(table)]


@lru_cache(maxsize=32)
def _evaluate_at_limit(table: Table) -> int:
    """Return the cubic of a 16-bit table at the end of its domain. For x < 0, a hinge is the cubic itself."""
    return int(fixed_point.evaluate_full_table(replace(table, shape="hinge"))[0])


def add_table(program: Program, op: Lookup, constants: ConstantPool) -> c.Name:
    """Return the coefficients of `op`, as the kernels read them."""
    assert op.table is not None
    name, coefficients, element_type = f"{op.out}_table", op.table.coefficients, program.values[op.out].type
    if element_type in ("i32", "f32"):
        return constants.add_variants(name, "VB_TABLES_BY_POWER", coefficients, coefficients.T)
    if element_type == "i16":
        coefficients = layout.pack_table16(coefficients, _evaluate_at_limit(op.table))
    return constants.add_array(name, coefficients)
