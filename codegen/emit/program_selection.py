"""The instruction selector of a whole program. It follows `planning.plan_program`."""

from vibroc.codegen.emit import float64_selection, modal_selection, section_selection
from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.conditional_selection import select_conditional_op
from vibroc.codegen.emit.constants import ConstantPool
from vibroc.codegen.emit.kernel_selection import KernelSelector
from vibroc.codegen.emit.planning import plan_program
from vibroc.codegen.emit.scalar_selection import select_scalar_op
from vibroc.codegen.emit.selection import SelectedCode
from vibroc.codegen.formats.overflow import MIN_VECTOR_ROWS
from vibroc.codegen.ir.program import Clamp, Delay, Linear, PrimitiveOp, Program


def _build_element_copy(target: c.Expression, source: c.Expression, count: int) -> c.Statement:
    statements = c.build_elementwise(count, lambda i: c.Assign(c.Index(target, i), c.Index(source, i)))
    return statements[0] if len(statements) == 1 else c.Block(tuple(statements))


class ProgramSelector(KernelSelector):
    """Selects straight-line C and fused modal loops where the plan has them, and otherwise the kernels."""

    def __init__(self, program: Program, constants: ConstantPool) -> None:
        super().__init__(program, constants)
        self._plan = plan_program(program)

    def select_copy(self, target: c.Expression, source: c.Expression, count: int) -> c.Statement:
        if count < MIN_VECTOR_ROWS or not self._plan.padded_values:
            return _build_element_copy(target, source, count)
        return super().select_copy(target, source, count)

    def select_state_copy(self, target: c.Expression, source: c.Expression, delay: Delay) -> c.Statement:
        if self._program.resolve_alias(delay.out) in self._plan.padded_values:
            return super().select_state_copy(target, source, delay)
        return _build_element_copy(target, source, delay.initial.size)

    def select_op(self, op: PrimitiveOp) -> SelectedCode:
        return select_conditional_op(self._program, op, self._select_unconditional_op)

    def _select_unconditional_op(self, op: PrimitiveOp) -> SelectedCode:
        if code := section_selection.select_op(self._program, op, self._constants):
            return code
        is_float64 = self._program.input_type == "f64"
        bank_selection = float64_selection if is_float64 else modal_selection
        if op.out in self._plan.scalar_ops and isinstance(op, Linear | Clamp):
            if is_float64 and isinstance(op, Linear):
                return float64_selection.select_straight_line(op)
            return select_scalar_op(self._program, op)
        if isinstance(op, Linear) and (banks := [bank for bank in self._plan.banks if bank.readout is op]):
            return bank_selection.select_readout(self._program, op, banks, self._constants)
        for bank in self._plan.banks:
            if op is bank.updates[0] and not bank.readout:
                return bank_selection.select_update(bank, self._constants)
            if op in bank.updates:
                return SelectedCode("", ())
        if is_float64 and isinstance(op, Linear):
            return float64_selection.select_row_loop(op, self._constants)
        return super().select_op(op)
