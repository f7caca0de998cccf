"""One loop for a fixed-point modal bank: it loads each state once, adds it to the outputs, and updates it.

The loop is written in the primitives of csrc/kernels/modes, so the same statements serve every instruction set.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from vibroc.codegen.emit import layout
from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.constants import ConstantPool
from vibroc.codegen.emit.planning import MODE_LANES
from vibroc.codegen.emit.scalar_selection import describe_sum, get_element, select_sums
from vibroc.codegen.emit.selection import SelectedCode
from vibroc.codegen.emit.syntax import ROW, add_offset, make_call
from vibroc.codegen.ir.modal_banks import ModalBank
from vibroc.codegen.ir.program import Linear, Program
from vibroc.core.signals import Array

_WEIGHTS, _OVERFLOW = c.Name("weights"), c.Name("overflow")
_WEIGHT_PAIR = c.Name("w0"), c.Name("w1")
_NEON_LANES = 4


@dataclass(frozen=True, eq=False)
class _Product:
    """`total` gains `sign` times the product of `operand` and `weights`, which has an element for each mode."""

    total: c.Name
    weights: Array
    operand: c.Name
    sign: int = 1


def _get_output_sum(row: int) -> c.Name:
    return c.Name(f"y{row}")


def _group_by_weights(products: Sequence[_Product]) -> list[list[_Product]]:
    """Return groups that share one load of their weights. A product may be negated to join one."""
    groups: dict[bytes, list[_Product]] = {}
    for product in products:
        if (-product.weights).tobytes() in groups:
            product = _Product(product.total, -product.weights, product.operand, -product.sign)
        groups.setdefault(product.weights.tobytes(), []).append(product)
    return list(groups.values())


class _LoopBuilder:
    """The loop of `bank`, with its readout if it has one, and with its update if `updates_states`."""

    def __init__(self, bank: ModalBank, constants: ConstantPool, updates_states: bool) -> None:
        self._bank, self._constants = bank, constants
        self._updates = bank.updates if updates_states else ()
        self._states = {delay.out: c.Name(f"x{index}") for index, delay in enumerate(bank.delays)}
        self._totals = {op.out: c.Name(f"next{index}") for index, op in enumerate(self._updates)}
        self._inputs: dict[tuple[str, int], c.Name] = {}
        self._columns: list[Array] = []  # of the table

    def _list_readout_products(self) -> Iterator[_Product]:
        op = self._bank.readout
        for row in range(len(op.bias)) if op else ():
            assert op is not None
            for term in op.terms:
                if state := self._states.get(term.source.name):
                    yield _Product(_get_output_sum(row), term.weights[row], state)

    def _list_update_products(self) -> list[_Product]:
        products = []
        for op in self._updates:
            for index, term in enumerate(op.terms):
                for column, weights in enumerate(term.weights.T if term.dense else [term.weights]):
                    if term.dense:
                        element = term.source.name, term.source.start + column
                        operand = self._inputs.setdefault(element, c.Name(f"u{len(self._inputs)}"))
                    else:
                        operand = self._states[term.source.name]
                    products.append(((index, column), _Product(self._totals[op.out], weights, operand)))
        return [product for _, product in sorted(products, key=lambda item: item[0])]

    def _load_columns(self, columns: Sequence[Array]) -> c.Statement:
        """Return the load of one or two columns into `_WEIGHT_PAIR`."""
        stride = layout.round_up(self._bank.mode_count, MODE_LANES)
        offsets = [stride * (len(self._columns) + index) for index in (0, len(columns) - 1)]
        self._columns += [columns[0], columns[-1]]
        return make_call("vb_load_weights", *_WEIGHT_PAIR, _WEIGHTS, *offsets)

    def _build_products(self) -> Iterator[c.Statement]:
        unset = set(self._totals.values())
        for op in self._updates:
            if op.bias.any():
                unset.remove(total := self._totals[op.out])
                yield self._load_columns([op.bias.astype(np.int32), (op.bias >> 32).astype(np.int32)])
                yield c.Assign(total, make_call("vb_join_exact", *_WEIGHT_PAIR))
        products = [*self._list_readout_products(), *self._list_update_products()]
        for groups in batched(_group_by_weights(products), 2, strict=False):
            yield self._load_columns([group[0].weights for group in groups])
            for weights, group in zip(_WEIGHT_PAIR, groups):
                for product in group:
                    total = product.total
                    start = make_call("vb_zero_exact") if total in unset else total
                    function = f"vb_{'add' if product.sign > 0 else 'subtract'}_exact"
                    value = make_call(function, start, weights, product.operand)
                    if total in unset and product.sign > 0:
                        value = make_call("vb_multiply_exact", weights, product.operand)
                    unset.discard(total)
                    yield c.Assign(total, value)

    def _locate_state(self, name: str) -> c.Expression:
        is_in_place = self._updates and self._bank.readout
        return add_offset(c.Member(c.NEXT_STATE, name) if is_in_place else c.ValueArray(name), ROW)

    def _build_stores(self) -> Iterator[c.Statement]:
        delays = {delay.source: delay.out for delay in self._bank.delays}

        def locate_result(name: str) -> c.Expression:
            return self._locate_state(delays[name] if self._bank.readout else name)

        for op in self._updates:
            total = self._totals[op.out]
            yield make_call("vb_store_exact", locate_result(op.out), total, int(op.shift), _OVERFLOW)
            if op.remainder:
                yield make_call("vb_store_mode_remainders", locate_result(op.remainder), total, int(op.shift))

    def _add_table(self) -> c.Expression:
        """Return the weights as [column][mode], and for NEON as [vector][pair of columns][lane][column]."""
        columns = np.array(self._columns, np.int32)
        vectors = layout.pad_array(columns, 1, _NEON_LANES).reshape(len(columns) // 2, 2, -1, _NEON_LANES)
        name = f"{self._bank.updates[0].out}_{'modes' if self._updates else 'readout'}"
        variants = layout.pad_array(columns, 1, MODE_LANES), vectors.transpose(2, 0, 3, 1)
        return self._constants.add_variants(name, "VB_NEON_MODES", *variants)

    def build_block(self) -> c.Block:
        products, stores = list(self._build_products()), list(self._build_stores())
        operands = {p.operand for p in (*self._list_readout_products(), *self._list_update_products())}
        body = (
            *(
                c.Declare("vb_modes", state.identifier, value=make_call("vb_load_modes", self._locate_state(name)))
                for name, state in self._states.items()
                if state in operands
            ),
            *(c.Declare("vb_modes", name.identifier) for name in _WEIGHT_PAIR),
            *(c.Declare("vb_exact", self._totals[op.out].identifier) for op in self._updates),
            *products,
            *stores,
        )
        statements: list[c.Statement] = [c.Declare("const vb_i32", "*weights", value=self._add_table())]
        for element, name in self._inputs.items():
            value = make_call("vb_splat_modes", get_element(*element))
            statements.append(c.Declare("const vb_modes", name.identifier, value=value))
        loop = c.For(ROW, self._bank.mode_count, body, c.Name("VB_MODE_LANES"))
        return c.Block((*statements, loop))


def _build_loops(banks: Sequence[ModalBank], constants: ConstantPool, updates_states: bool) -> tuple[c.Statement, ...]:
    loops = tuple(_LoopBuilder(bank, constants, updates_states).build_block() for bank in banks)
    if not updates_states:
        return loops
    declaration = c.Declare("vb_overflow", _OVERFLOW.identifier, value=make_call("vb_zero_overflow"))
    return (declaration, *loops, c.Assign(c.SATURATION_FLAG, make_call("vb_has_overflow", _OVERFLOW), "|="))


def _describe_update(bank: ModalBank) -> str:
    return f"{bank.mode_count} {'complex' if len(bank.updates) == 2 else 'real'} poles with error feedback"


def select_update(bank: ModalBank, constants: ConstantPool) -> SelectedCode:
    """Return the code of all updates of a bank that has no fused readout."""
    return SelectedCode(_describe_update(bank), (c.Block(_build_loops([bank], constants, True)),))


def select_readout(program: Program, op: Linear, banks: Sequence[ModalBank], constants: ConstantPool) -> SelectedCode:
    """Return the code of `op` that also updates the states of `banks` in place, unless `NEXT_STATE` is null."""
    rows = range(len(op.bias))
    states = frozenset(delay.out for bank in banks for delay in bank.delays)
    partial_sums = {row: [make_call("vb_reduce_exact", _get_output_sum(row))] for row in rows}
    block: tuple[c.Statement, ...] = (
        *(c.Declare("vb_exact", _get_output_sum(row).identifier, value=make_call("vb_zero_exact")) for row in rows),
        c.If(c.NEXT_STATE, _build_loops(banks, constants, True), _build_loops(banks, constants, False)),
        *select_sums(op, states, partial_sums),
    )
    description = f"{describe_sum(program, op)}, and the update of {' and '.join(map(_describe_update, banks))}"
    return SelectedCode(description, (c.Block(block),), writes_padding=False, updated_states=states)
