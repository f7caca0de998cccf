"""The interface between instruction selection and the functions that sequence its statements."""

from dataclasses import dataclass
from typing import Protocol

from vibroc.codegen.emit.syntax import Expression, Statement
from vibroc.codegen.ir.program import Delay, PrimitiveOp


@dataclass(frozen=True)
class SelectedCode:
    """The statements of one operation. They refer to values as `ValueArray`, and may set `SATURATION_FLAG`."""

    description: str
    statements: tuple[Statement, ...]
    writes_padding: bool = True
    updated_states: frozenset[str] = frozenset()  # delays that the statements update in place
    fpu_statements: tuple[Statement, ...] = ()  # in place of `statements`, where the FPU sums 16-bit products


class InstructionSelector(Protocol):
    def select_op(self, op: PrimitiveOp) -> SelectedCode:
        """Return the code that computes the results of `op`."""

    def select_copy(self, target: Expression, source: Expression, count: int) -> Statement:
        """Return a copy of exactly `count` elements. `target` may overlap `source` from below."""

    def select_state_copy(self, target: Expression, source: Expression, delay: Delay) -> Statement:
        """Return a copy of all elements of `delay`, which may include their padding."""

    def select_shift(self, line: Expression, sample: Expression, delay: Delay) -> list[Statement]:
        """Return the statements that drop the oldest sample of `delay` from `line`, and append `sample`."""

    def add_initial_value(self, delay: Delay) -> Expression:
        """Return a constant array that holds `delay.initial`."""
