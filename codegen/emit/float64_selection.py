"""Instruction selection for float64: plain C, in exactly the order of `formats.float64.evaluate_affine`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.constants import ConstantPool
from vibroc.codegen.emit.scalar_selection import get_element
from vibroc.codegen.emit.selection import SelectedCode
from vibroc.codegen.emit.syntax import ROW, add_offset, make_call
from vibroc.codegen.ir.modal_banks import ModalBank
from vibroc.codegen.ir.program import Linear, Program, Term
from vibroc.core.signals import Array

MAX_LOOP_PRODUCTS = 96  # in the body of a modal loop, which keeps it within 2 KiB of an instruction cache
_WEIGHTS = c.Name("w")


def _add_all(operands: Iterable[c.Expression]) -> c.Expression:
    return reduce(lambda left, right: c.Binary(left, "+", right), operands)


def _store_sum(op: Linear, target: c.Expression, total: c.Expression) -> c.Statement:
    if op.suppress_saturation_flag:
        return c.Assign(target, total)
    return c.Assign(c.SATURATION_FLAG, make_call("vb_store_double", c.Unary("&", target), total), "|=")


def _build_row(op: Linear, row: int, partial_sums: Mapping[int, c.Expression]) -> c.Statement:
    """Return `row` with its constants in place. `partial_sums` stand for some terms, by index."""

    def multiply_element(weight: float, term: Term, column: int) -> c.Expression:
        x = get_element(term.source.name, term.source.start + column)
        return x if weight == 1 else c.Binary(c.Float64Literal(weight), "*", x)

    def sum_term(term: Term) -> c.Expression:
        columns = enumerate(term.weights[row].tolist()) if term.dense else [(row, float(term.weights[row]))]
        return _add_all(multiply_element(weight, term, column) for column, weight in columns)

    sums = [partial_sums.get(index) or sum_term(term) for index, term in enumerate(op.terms)]
    bias = [c.Float64Literal(float(op.bias[row]))] if op.bias.any() else []
    return _store_sum(op, get_element(op.out, row), _add_all([*sums, *bias]))


def _describe_sum(op: Linear) -> str:
    return f"sum of {' + '.join(str(term.source.size if term.dense else 1) for term in op.terms)} products"


def select_straight_line(op: Linear) -> SelectedCode:
    return SelectedCode(_describe_sum(op), tuple(_build_row(op, row, {}) for row in range(len(op.bias))))


def select_row_loop(op: Linear, constants: ConstantPool) -> SelectedCode:
    sums: list[c.Expression] = []
    for index, term in enumerate(op.terms):
        weights = constants.add_array(f"{op.out}_weights{index}", term.weights)
        x, size = c.get_address(term.source), term.source.size
        if term.dense:
            sums.append(make_call("vb_dot_double", add_offset(weights, ROW, size), x, size))
        else:
            sums.append(c.Binary(c.Index(weights, ROW), "*", c.Index(x, ROW)))
    if op.bias.any():
        sums.append(c.Index(constants.add_array(f"{op.out}_bias", op.bias), ROW))
    store = _store_sum(op, c.Index(c.ValueArray(op.out), ROW), _add_all(sums))
    return SelectedCode(_describe_sum(op), (c.For(ROW, len(op.bias), (store,)),))


def _get_partial_sum(row: int, term_index: int) -> c.Name:
    return c.Name(f"y{row}_{term_index}")


class _BankBuilder:
    """The code of `bank`: its readout if it has one, and its update if `updates_states`.

    A mode's constants are consecutive. Leading modes are straight-line C, and a loop takes the others in groups.
    """

    def __init__(self, bank: ModalBank, updates_states: bool) -> None:
        self._bank, self._updates = bank, bank.updates if updates_states else ()
        self._states = {delay.out: c.Name(f"x{index}") for index, delay in enumerate(bank.delays)}
        self._inputs: dict[tuple[str, int], c.Name] = {}
        self._columns: dict[bytes, tuple[int, Array]] = {}
        self._build_mode(0, 0, is_first=True)  # collects the inputs and the columns

    def _get_weight(self, weights: Array, mode: int) -> c.Expression:
        index, _ = self._columns.setdefault(weights.tobytes(), (len(self._columns), weights))
        return c.Index(_WEIGHTS, mode * len(self._columns) + index)

    def _multiply_column(self, weights: Array, x: c.Expression, mode: int) -> c.Expression:
        if (weights == 1).all():
            return x
        if (-weights).tobytes() in self._columns:
            return c.Unary("-", c.Binary(self._get_weight(-weights, mode), "*", x))
        return c.Binary(self._get_weight(weights, mode), "*", x)

    def _sum_term(self, term: Term, mode: int) -> c.Expression:
        if not term.dense:
            return self._multiply_column(term.weights, self._states[term.source.name], mode)
        elements = ((term.source.name, term.source.start + column) for column in range(term.source.size))
        operands = [self._inputs.setdefault(element, c.Name(f"u{len(self._inputs)}")) for element in elements]
        return _add_all(self._multiply_column(weights, x, mode) for weights, x in zip(term.weights.T, operands))

    def _build_mode(self, start: c.Expression, mode: int, is_first: bool) -> list[c.Statement]:
        """Return the statements of the mode `start + mode`, whose constants are those of index `mode` at `_WEIGHTS`."""
        bank, index = self._bank, mode if start == 0 else add_offset(start, mode)
        is_in_place = bank.readout and self._updates
        locate: Callable[[str], c.Expression] = (
            (lambda name: c.Member(c.NEXT_STATE, name)) if is_in_place else c.ValueArray
        )
        statements: list[c.Statement] = [c.Assign(x, c.Index(locate(name), index)) for name, x in self._states.items()]
        for term_index, term in enumerate(bank.readout.terms if bank.readout else ()):
            for row, weights in enumerate(term.weights if term.source.name in self._states else ()):
                product = self._multiply_column(weights, self._states[term.source.name], mode)
                statements.append(c.Assign(_get_partial_sum(row, term_index), product, "=" if is_first else "+="))
        for op, delay in zip(self._updates, bank.delays):
            sums = [self._sum_term(term, mode) for term in op.terms]
            if op.bias.any():
                is_uniform = not np.ptp(op.bias)
                sums.append(c.Float64Literal(float(op.bias[0])) if is_uniform else self._get_weight(op.bias, mode))
            statements.append(
                _store_sum(op, c.Index(locate(delay.out if is_in_place else op.out), index), _add_all(sums))
            )
        return statements

    def build_block(self, constants: ConstantPool) -> c.Block:
        count, width = self._bank.mode_count, max(len(self._columns), 1)
        group_size = max(MAX_LOOP_PRODUCTS // width, 1)
        group_count = (count - 1) // group_size if count > 2 * group_size else 0
        leading_count = count - group_count * group_size
        statements: list[c.Statement] = [c.Declare("double", x.identifier) for x in self._states.values()]
        statements += [c.Declare("const double", u.identifier, value=get_element(*e)) for e, u in self._inputs.items()]
        if self._columns:
            name = f"{self._bank.updates[0].out}_{'modes' if self._updates else 'readout'}"
            table = constants.add_array(name, np.column_stack([weights for _, weights in self._columns.values()]))
            # Through a pointer that the compiler cannot follow, each constant is one load, not an address and a load.
            statements.append(c.Declare("const double", "*volatile table", value=table))
            statements.append(c.Declare("const double", "*w", value=c.Name("table")))
        statements += [s for mode in range(leading_count) for s in self._build_mode(0, mode, is_first=not mode)]
        if group_count:
            start = add_offset(leading_count, ROW)
            body = [s for mode in range(group_size) for s in self._build_mode(start, mode, is_first=False)]
            if self._columns:
                statements.append(c.Assign(_WEIGHTS, leading_count * width, "+="))
                body.append(c.Assign(_WEIGHTS, group_size * width, "+="))
            statements.append(c.For(ROW, group_count * group_size, tuple(body), group_size))
        return c.Block(tuple(statements))


def select_update(bank: ModalBank, constants: ConstantPool) -> SelectedCode:
    """Return the code of all updates of a bank that has no fused readout."""
    return SelectedCode(f"update of {bank.mode_count} modes", (_BankBuilder(bank, True).build_block(constants),))


def select_readout(program: Program, op: Linear, banks: Sequence[ModalBank], constants: ConstantPool) -> SelectedCode:
    """Return the code of `op` that also updates the states of `banks` in place, unless `NEXT_STATE` is null."""

    def build_blocks(updates_states: bool) -> Iterator[c.Statement]:
        return (_BankBuilder(bank, updates_states).build_block(constants) for bank in banks)

    states, rows = frozenset(delay.out for bank in banks for delay in bank.delays), range(len(op.bias))
    indices = [index for index, term in enumerate(op.terms) if term.source.name in states]
    block = (
        *(c.Declare("double", _get_partial_sum(row, index).identifier) for row in rows for index in indices),
        c.If(c.NEXT_STATE, tuple(build_blocks(True)), tuple(build_blocks(False))),
        *(_build_row(op, row, {index: _get_partial_sum(row, index) for index in indices}) for row in rows),
    )
    description = f"{_describe_sum(op)}, and the update of {sum(bank.mode_count for bank in banks)} modes"
    return SelectedCode(description, (c.Block(block),), updated_states=states)
