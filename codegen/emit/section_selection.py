"""The C of second-order sections: straight-line C for one or two, and otherwise one loop with their readout.

The loop is written in the primitives of csrc/kernels/sections, so the same statements serve every instruction set.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import batched

import numpy as np

from vibroc.codegen.emit import layout
from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.constants import ConstantPool
from vibroc.codegen.emit.scalar_selection import describe_sum, get_element, select_sums
from vibroc.codegen.emit.selection import SelectedCode
from vibroc.codegen.emit.syntax import ROW, add_offset, make_call
from vibroc.codegen.ir.program import Linear, PrimitiveOp, Program
from vibroc.codegen.ir.sections import SECTION_LANES, SectionBank, find_section_banks
from vibroc.core.signals import Array

_NEON_LANES = 4
_STATES, _ADDRESSES = (c.Name("P"), c.Name("Q")), (c.Name("p_words"), c.Name("q_words"))
_OPERANDS, _WEIGHT_PAIR = (c.Name("p"), c.Name("q")), (c.Name("w0"), c.Name("w1"))
_TABLE, _LANES = c.Name("weights"), c.Name("VB_SECTION_LANES")


@dataclass(frozen=True, eq=False)
class _Column:
    """A weight for each section, and its products as (primitive, total, operand)."""

    weights: Array
    products: tuple[tuple[str, c.Name, c.Name], ...]
    is_truncated: bool = False


def _is_vectorised(bank: SectionBank) -> bool:
    return bank.padded_count % SECTION_LANES == 0


def _list_inputs(bank: SectionBank) -> list[c.Expression]:
    return [get_element(ref.name, ref.start + index) for ref in bank.inputs for index in range(ref.size)]


def _get_sum_kind(readout: Linear) -> str:
    return "upper" if readout.product_signs else "whole"


def _generate_readout_columns(bank: SectionBank) -> Iterator[_Column]:
    op = bank.readout
    indices = [index for index, term in enumerate(op.terms) if term.source in bank.operand_refs]
    for row in range(len(op.bias)):
        for index, operand in zip(indices, _OPERANDS):
            sign = int(op.product_signs[index][0]) if op.product_signs else 1
            product = f"vb_{'add' if sign > 0 else 'subtract'}_{_get_sum_kind(op)}_outputs", c.Name(f"y{row}"), operand
            yield _Column(sign * op.terms[index].weights[row], (product,), bool(op.product_signs))


def _generate_update_columns(bank: SectionBank) -> Iterator[_Column]:
    (coupling, damping, *input_weights), (p, q) = bank.update.weights.T, _OPERANDS
    yield _Column(coupling, (("vb_add_to_states", _STATES[0], q), ("vb_subtract_from_states", _STATES[1], p)))
    yield _Column(damping, (("vb_subtract_from_states", _STATES[1], q),))
    for index, weights in enumerate(input_weights):
        yield _Column(weights, (("vb_add_to_states", _STATES[index % 2], c.Name(f"u{index // 2}")),))


def _add_table(name: str, columns: Sequence[_Column], constants: ConstantPool) -> c.Name:
    """Return the weights as [pair of columns][section][column], and for NEON as [vector][column][lane]."""
    weights = layout.pad_array(np.array([column.weights for column in columns], np.int32), 2, 1)
    halved = weights.copy()
    halved[np.flatnonzero([column.is_truncated for column in columns])] >>= 1
    pairs = layout.pad_array(weights, 1, SECTION_LANES).reshape(len(weights) // 2, 2, -1).transpose(0, 2, 1)
    vectors = layout.pad_array(halved, 1, _NEON_LANES).reshape(len(weights), -1, _NEON_LANES).transpose(1, 0, 2)
    return constants.add_variants(name, "VB_NEON_SECTIONS", pairs, vectors)


def _build_loop(bank: SectionBank, constants: ConstantPool, updates_states: bool) -> c.Block:
    """Return the loop that adds the sections to the outputs, and that updates them in place if `updates_states`."""
    columns = [*_generate_readout_columns(bank), *(_generate_update_columns(bank) if updates_states else ())]
    columns = [column for column in columns if column.weights.any()] or columns[:1]
    used_names = {name for column in columns for _, *names in column.products for name in names}
    state_name, stride = bank.read.source.name, 2 * bank.padded_count
    words = c.Member(c.NEXT_STATE, state_name) if updates_states else c.ValueArray(state_name)
    table = _add_table(f"{state_name}_{'weights' if updates_states else 'readout'}", columns, constants)
    pointer = make_call("vb_open_table", table)
    declarations: list[c.Statement] = [c.Declare("const vb_i32", f"*{_TABLE.identifier}", value=pointer)]
    for index, element in enumerate(_list_inputs(bank)):
        if c.Name(f"u{index}") in used_names:
            declarations.append(c.Declare("const vb_operands", f"u{index}", value=make_call("vb_splat_input", element)))
    loads: list[c.Statement] = [make_call("VB_DECLARE_SECTIONS")]
    stores: list[c.Statement] = []
    for index, (state, address, operand) in enumerate(zip(_STATES, _ADDRESSES, _OPERANDS)):
        if used_names & {state, operand}:
            c_type = "vb_i32" if updates_states else "const vb_i32"
            declarations.append(c.Declare(c_type, f"*{address.identifier}", value=add_offset(words, index * stride)))
            loads.append(make_call("vb_load_states", state, operand, address, bank.read.shift))
            advance = c.Assign(address, c.Binary(2, "*", _LANES), "+=")
            stores.append(make_call("vb_store_states", address, state) if updates_states else advance)
    products: list[c.Statement] = []
    for index, pair in enumerate(batched(columns, 2, strict=False)):
        products.append(make_call("vb_load_weight_pair", _TABLE, index * stride))
        for weights, column in zip(_WEIGHT_PAIR, pair):
            products += [make_call(primitive, total, weights, x) for primitive, total, x in column.products]
    loop = c.For(ROW, bank.section_count, (*loads, *products, *stores), _LANES, "VB_UNROLL_SECTIONS")
    return c.Block((*declarations, loop))


def _select_readout(program: Program, banks: Sequence[SectionBank], constants: ConstantPool) -> SelectedCode:
    """Return the code of the readout that also updates `banks` in place, unless `NEXT_STATE` is null."""
    op = banks[0].readout
    kind, totals = _get_sum_kind(op), [c.Name(f"y{row}") for row in range(len(op.bias))]
    partial_sums = {row: [make_call(f"vb_reduce_{kind}_outputs", total)] for row, total in enumerate(totals)}
    loops = (tuple(_build_loop(bank, constants, updates_states) for bank in banks) for updates_states in (True, False))
    block = (
        *(c.Declare(f"vb_{kind}_outputs", y.identifier, value=c.Name(f"VB_ZERO_{kind.upper()}")) for y in totals),
        c.If(c.NEXT_STATE, *loops),
        *select_sums(op, {bank.read.out for bank in banks}, partial_sums),
    )
    description = f"{describe_sum(program, op)}, and the update of {sum(b.section_count for b in banks)} sections"
    states = frozenset(bank.read.source.name for bank in banks)
    return SelectedCode(description, (c.Block(block),), writes_padding=False, updated_states=states)


def _select_scalar_read(bank: SectionBank) -> SelectedCode:
    words, indices = c.ValueArray(bank.read.source.name), range(2 * bank.padded_count)
    values = (make_call("vb_read_section", add_offset(words, 2 * index), bank.read.shift) for index in indices)
    statements = (c.Assign(get_element(bank.read.out, index), value) for index, value in zip(indices, values))
    return SelectedCode("32 bits of each 64-bit state", tuple(statements), writes_padding=False)


def _select_scalar_update(bank: SectionBank) -> SelectedCode:
    words, inputs, statements = c.Member(c.NEXT_STATE, bank.read.source.name), _list_inputs(bank), []
    for row, (coupling, damping, *input_weights) in enumerate(bank.update.weights.tolist()):
        p, q = (get_element(bank.read.out, index) for index in (row, bank.padded_count + row))
        for k, feedback in enumerate([[(coupling, q)], [(-coupling, p), (-damping, q)]]):
            operands = [*feedback, *zip(input_weights[k::2], inputs)]
            products: list[c.Expression] = [make_call("vb_multiply_wide", w, x) for w, x in operands if w]
            if products:
                total = reduce(lambda left, right: c.Binary(left, "+", right), products)
                address = add_offset(words, 2 * (k * bank.padded_count + row))
                statements.append(make_call("vb_add_to_section", address, total))
    description = "the update in delta form. No input within its limits can make a state overflow"
    states = frozenset([bank.read.source.name])
    return SelectedCode(description, tuple(statements), updated_states=states)


def select_op(program: Program, op: PrimitiveOp, constants: ConstantPool) -> SelectedCode | None:
    """Return the code of `op`, or None unless it belongs to a bank of sections."""
    banks = [bank for bank in find_section_banks(program) if op in (bank.read, bank.readout, bank.update)]
    if not banks:
        return None
    if isinstance(op, Linear):
        if vectorised := list(filter(_is_vectorised, banks)):
            return _select_readout(program, vectorised, constants)
        return SelectedCode(describe_sum(program, op), select_sums(op), writes_padding=False)
    if _is_vectorised(banks[0]):
        return SelectedCode("", ())
    return _select_scalar_read(banks[0]) if op is banks[0].read else _select_scalar_update(banks[0])
