"""Instruction selection for `Intrinsic` operations, with the kernels of csrc/kernels/intrinsics.h."""

from functools import reduce
from itertools import batched

from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.constants import ConstantPool
from vibroc.codegen.emit.selection import SelectedCode
from vibroc.codegen.emit.syntax import ROW, add_offset, make_call
from vibroc.codegen.formats.intrinsics import ROW_BITS, count_guard_bits, get_result_size
from vibroc.codegen.ir.program import Intrinsic, PrimitiveOp, Ref, get_operands

MIN_VECTOR_SIZE = 8  # a shorter operand stays in scalar registers, from which a vector load would stall
_SUMS = c.Name("sums")


def is_straight_line(op: PrimitiveOp) -> bool:
    """Return whether `op`, of an adaptive program, is scalar C that needs no padded arrays."""
    if isinstance(op, Intrinsic) and op.function not in ("multiply_add", "dot"):
        return True
    return max(len(getattr(op, "bias", ())), *(ref.size for ref in get_operands(op))) < MIN_VECTOR_SIZE


def _get_element(ref: Ref, index: c.Expression) -> c.Expression:
    offset = index + ref.start if isinstance(index, int) else add_offset(index, ref.start)
    return c.Index(c.ValueArray(ref.name), ref.start if ref.size == 1 else offset)


def _build_inner_product(a: Ref, b: Ref, shift: int) -> c.Expression:
    kernel = "vb_inner_product" if a.size < MIN_VECTOR_SIZE else "vb_long_inner_product"
    total = make_call(kernel, c.get_address(a), c.get_address(b), a.size, count_guard_bits(a.size))
    return make_call("VB_SHIFT_SUM", total, shift)


def _build_sum(op: Intrinsic, index: c.Expression) -> c.Expression:
    terms = [
        _build_inner_product(a, b, shift)
        if op.function == "dot"
        else make_call("VB_PRODUCT", _get_element(a, index), _get_element(b, index), shift)
        for (a, b), shift in zip(batched(op.operands, 2, strict=True), op.shifts)
    ]
    return make_call("VB_ROUND_SUM", reduce(lambda left, right: c.Binary(left, "+", right), terms), op.shifts[-1])


def _build_element(op: Intrinsic, index: c.Expression) -> c.Expression:
    """Return element `index` of the result."""
    elements = [_get_element(ref, index) for ref in op.operands]
    match op.function:
        case "divide":
            return make_call("vb_divide", *elements, op.shifts[0])
        case "positive":
            return make_call("vb_indicate_positive", *elements)
        case "magnitude":
            magnitudes = (make_call("vb_fold_sign", element) for element in elements)
            return reduce(lambda a, b: make_call("vb_combine_magnitudes", a, b), magnitudes)
    return _build_sum(op, index)


def _build_product_loop(op: Intrinsic, size: int) -> c.Statement:
    """Return a `multiply_add` that takes as many elements at a time as the instruction set allows."""

    def load_factors(ref: Ref) -> c.Expression:
        if ref.size == 1:
            return make_call("vb_splat_factors", _get_element(ref, 0))
        return make_call("vb_load_factors", c.get_address(ref, ROW), remaining)

    remaining, total = c.Binary(size, "-", ROW), make_call("vb_zero_sums")
    body: list[c.Statement] = [c.Declare("vb_sums", _SUMS.identifier, value=total)]
    for (a, b), shift in zip(batched(op.operands, 2, strict=True), op.shifts):
        body.append(c.Assign(_SUMS, make_call("vb_add_products", _SUMS, load_factors(a), load_factors(b), shift)))
    body.append(make_call("vb_store_sums", add_offset(c.ValueArray(op.out), ROW), _SUMS, op.shifts[-1], remaining))
    return c.For(ROW, size, tuple(body), c.Name("VB_PRODUCT_LANES"))


def _build_interpolation(op: Intrinsic, table: c.Name, shape: tuple[int, ...]) -> list[c.Statement]:
    """Return one call for each argument. A table's results are stored as [column][argument]."""
    (source,), (row_count, column_count) = op.operands, shape

    def build_call(index: c.Expression) -> c.Statement:
        out, x = add_offset(c.ValueArray(op.out), index), _get_element(source, index)
        return make_call("vb_interpolate", out, source.size, x, table, column_count, row_count.bit_length() - 1)

    return c.build_elementwise(source.size, build_call)


def select_intrinsic(constants: ConstantPool, op: Intrinsic) -> SelectedCode:
    out, source, size = c.ValueArray(op.out), op.operands[0], get_result_size(op)
    statements: list[c.Statement]
    if op.table is not None and op.function == "read_row":
        table = constants.add_array(f"{op.out}_table", op.table)
        statements = [make_call("vb_read_row", out, _get_element(source, 0), 31 - ROW_BITS, table, *op.table.shape)]
    elif op.table is not None:
        statements = _build_interpolation(op, constants.add_array(f"{op.out}_table", op.table), op.table.shape)
    elif op.function == "hardmax":
        statements = [make_call("vb_hardmax", out, c.get_address(source), source.size)]
    elif op.function == "multiply_add" and not is_straight_line(op):
        statements = [_build_product_loop(op, size)]
    else:
        statements = c.build_elementwise(size, lambda index: c.Assign(c.Index(out, index), _build_element(op, index)))
    description = f"{op.function.replace('_', '-')}, saturating at {op.limit:g}"
    return SelectedCode(description, tuple(statements), writes_padding=False)
