"""Straight-line C for small 32-bit operations: one statement for each product, with the constants in place."""

from collections.abc import Container, Iterator, Mapping, Sequence

from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.selection import SelectedCode
from vibroc.codegen.emit.syntax import add_offset, make_call
from vibroc.codegen.formats.overflow import get_accumulation
from vibroc.codegen.ir.program import Clamp, Linear, PrimitiveOp, Program

SUM = c.Name("sum")


def get_element(name: str, index: int) -> c.Expression:
    return c.Index(c.ValueArray(name), index)


def describe_sum(program: Program, op: Linear) -> str:
    counts = " + ".join(str(term.source.size if term.dense else 1) for term in op.terms)
    kind = "upper words of products" if op.product_signs else "products of 32 bits in 64"
    return f"sum of {counts} {kind}, with {get_accumulation(program, op).headroom_bits:.1f} bits of headroom"


def _generate_products(op: Linear, row: int, skipped_names: Container[str]) -> Iterator[tuple[str, c.Expression]]:
    """Yield each product of `row`, with the operator that adds it."""
    for index, term in enumerate(op.terms):
        if term.source.name in skipped_names:
            continue
        columns = enumerate(term.weights[row].tolist()) if term.dense else [(row, int(term.weights[row]))]
        for column, weight in columns:
            x = get_element(term.source.name, term.source.start + column)
            if weight and op.product_signs:
                sign = int(op.product_signs[index][column if term.dense else 0])
                yield "+=" if sign > 0 else "-=", make_call("vb_get_upper_product", sign * weight, x)
            elif weight:
                yield "+=", c.Binary(c.Cast("vb_i64", weight), "*", x)


def _build_sum(total: c.Expression, op: Linear, row: int, addends: list[tuple[str, c.Expression]]) -> list[c.Assign]:
    """Return the statements that set `total` to the bias of `row` plus `addends`."""
    bias = int(op.bias[row])
    low = (bias + 2**31) % 2**32 - 2**31
    whole_bias = bias if bias == low else make_call("vb_join64", bias >> 32, low)
    first: c.Expression = bias >> 32 if op.product_signs else whole_bias
    if not bias and addends and addends[0][0] == "+=":
        (_, first), *addends = addends
    return [c.Assign(total, first), *(c.Assign(total, addend, operator) for operator, addend in addends)]


def select_sums(
    op: Linear, skipped_names: Container[str] = (), partial_sums: Mapping[int, Sequence[c.Expression]] | None = None
) -> tuple[c.Statement, ...]:
    """Return the code of each row. `partial_sums` stand for the terms that read `skipped_names`."""
    is_direct = op.shift == 32  # the sum of the upper words is the result, and it is proved to fit
    statements: list[c.Statement] = []
    for row in range(len(op.bias)):
        addends = [("+=", x) for x in (partial_sums or {}).get(row, ())] + [*_generate_products(op, row, skipped_names)]
        statements += _build_sum(get_element(op.out, row) if is_direct else SUM, op, row, addends)
        if is_direct:
            continue
        function = "vb_store_upper_sum" if op.product_signs else "vb_store_row32"
        store = make_call(function, add_offset(c.ValueArray(op.out), row), SUM, int(op.shift))
        statements.append(store if op.suppress_saturation_flag else c.Assign(c.SATURATION_FLAG, store, "|="))
        if op.remainder:
            statements.append(
                c.Assign(get_element(op.remainder, row), make_call("vb_get_remainder", SUM, int(op.shift)))
            )
    declaration = c.Declare("vb_i32" if op.product_signs else "vb_i64", SUM.identifier)
    return tuple(statements) if is_direct else (c.Block((declaration, *statements)),)


def select_scalar_op(program: Program, op: PrimitiveOp) -> SelectedCode:
    if isinstance(op, Linear):
        return SelectedCode(describe_sum(program, op), select_sums(op), writes_padding=False)
    assert isinstance(op, Clamp)
    statements = (
        c.Assign(get_element(op.out, i), make_call("vb_limit", get_element(op.source.name, op.source.start + i), *pair))
        for i, pair in enumerate(zip(op.low.tolist(), op.high.tolist()))
    )
    return SelectedCode("clamp", tuple(statements), writes_padding=False)
