"""The body of the step function: one commented block for each operation, and the state update."""

from collections.abc import Iterator, Sequence

import numpy as np

from vibroc.codegen.emit import fpu_selection, layout
from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.planning import plan_program
from vibroc.codegen.emit.selection import InstructionSelector
from vibroc.codegen.emit.syntax import WINDOW_INDEX, add_offset
from vibroc.codegen.emit.text import C_TYPES
from vibroc.codegen.ir.program import (
    INPUT,
    Delay,
    Linear,
    Loop,
    Op,
    PrimitiveOp,
    Program,
    ReadSections,
    UpdateSections,
    get_operands,
)
from vibroc.codegen.ir.sections import find_section_banks


def _get_primitives(op: Op) -> tuple[PrimitiveOp, ...]:
    return op.ops if isinstance(op, Loop) else (op,)


def get_result_names(op: Op) -> set[str]:
    primitives = _get_primitives(op)
    remainders = {inner.remainder for inner in primitives if isinstance(inner, Linear) and inner.remainder}
    return {inner.out for inner in primitives} | remainders


def _get_operand_names(op: Op) -> set[str]:
    names = {ref.name for inner in _get_primitives(op) for ref in get_operands(inner)}
    return names | {op.past} if isinstance(op, Loop) else names


class StepBuilder:
    """Sequences the code that `selector` chooses, and gives each value its address."""

    def __init__(self, program: Program, selector: InstructionSelector) -> None:
        self.program, self.selector = program, selector
        self.lengths = layout.compute_array_lengths(program)
        self._code = {op.out: selector.select_op(op) for op, _ in program.iterate_ops()}
        primitives = list(program.producers.values())
        unaligned = {
            ref.name
            for op in primitives
            for ref in get_operands(op)
            if ref.start % layout.LANES[program.values[ref.name].type]
        }
        padded = {name for op in primitives if self._code[op.out].writes_padding for name in get_result_names(op)}
        self._fully_written = padded - unaligned
        self._updated_states = {name for code in self._code.values() for name in code.updated_states}

    def resolve_operand(self, node: c.Node) -> c.Expression | None:
        """Return the address of a `ValueArray`, and None for any other node."""
        if not isinstance(node, c.ValueArray):
            return None
        name = node.value_name
        return c.Member(c.STATE, name) if name in self.program.state_spans else c.Name(name)

    def build_per_step(self, statements: Sequence[c.Statement]) -> tuple[c.Statement, ...]:
        """Return `statements`, with their operands resolved, to be run once for each step of the function."""
        return c.substitute_nodes(tuple(statements), self.resolve_operand)

    def needs_zeroing(self, name: str) -> bool:
        """Return whether padding that vector kernels read may be left unwritten."""
        return name not in self._fully_written and self.program.values[name].size < self.lengths[name]

    def build_declarations(self) -> Iterator[c.Statement]:
        unstored = {self.program.aliases[name] for name in self._updated_states}
        unstored |= {b.read.out for b in find_section_banks(self.program) if not self._code[b.read.out].statements}
        padded_values = plan_program(self.program).padded_values
        for name, length in self.lengths.items():
            if name not in self.program.state_spans and name not in unstored:
                attributes: tuple[str, ...] = ()
                if self.program.resolve_alias(name) in padded_values:
                    attributes = ("VB_ALIGNED", "VB_ZEROED") if self.needs_zeroing(name) else ("VB_ALIGNED",)
                yield c.Declare(C_TYPES[self.program.values[name].type], name, (length,), attributes)

    def build_input_copy(self) -> list[c.Statement]:
        c_type = C_TYPES[self.program.input_type]
        return c.build_elementwise(
            len(self.program.inputs),
            lambda i: c.Assign(c.Index(c.ValueArray(INPUT), i), c.Cast(c_type, c.Index(c.RAW_INPUTS, i))),
        )

    def build_output_copy(self) -> list[c.Statement]:
        def copy_words(name: str, start: int) -> list[c.Statement]:
            target, source = add_offset(c.RAW_OUTPUTS, start), c.ValueArray(name)
            return c.build_elementwise(count, lambda i: c.Assign(c.Index(target, i), c.Index(source, i)))

        count, remainder = len(self.program.outputs), self.program.output_remainder
        return copy_words(self.program.output, 0) + (copy_words(remainder, count) if remainder else [])

    def build_body(self) -> Iterator[c.Statement]:
        """Yield the statements that read `RAW_INPUTS`, and write `RAW_OUTPUTS` and `NEXT_STATE`."""
        program = self.program
        # A delay line shifts right after its last use, so that its stores complete before the next step loads them.
        shift_after = {delay: self._find_last_use(delay) for delay in program.delays if delay.depth > 1}
        yield from self.build_per_step(self.build_input_copy())
        for index, op in enumerate(program.ops):
            yield from self.build_op(op)
            if shifts := self._build_state_updates([delay for delay in shift_after if shift_after[delay] == index]):
                yield c.If(c.NEXT_STATE, shifts)
            if program.output in get_result_names(op):
                yield from self.build_per_step(self.build_output_copy())
                yield c.If(c.Unary("!", c.NEXT_STATE), (c.Return(0),))
        remaining = [d for d in program.delays if d not in shift_after and d.out not in self._updated_states]
        if updates := self._build_state_updates(remaining):
            yield c.Comment("The state update.")
            yield from updates

    def build_op(self, op: Op) -> Iterator[c.Statement]:
        if isinstance(op, Loop):
            yield c.Comment(f"A run from the initial state over the latest {op.steps} inputs, oldest first.")
            yield self._build_window_loop(op)
            return
        code, value = self._code[op.out], self.program.values[op.out]
        if not code.statements:  # the code of another operation includes it
            return
        low, high = np.asarray(value.exponent).min(), np.asarray(value.exponent).max()
        unit = f"2^{low}" if low == high else f"2^{low} to 2^{high}"
        is_scaled = not isinstance(op, ReadSections | UpdateSections)
        result = f"; {value.size} x {value.type} in units of {unit}" if is_scaled else ""
        yield c.Comment(f"{value.layer}: {code.description}{result}")
        match code.statements:
            case (c.ForRowBlocks(macro, row_count, body),):  # one block of weights serves all steps while it is cached
                statements: tuple[c.Statement, ...] = (c.ForRowBlocks(macro, row_count, self.build_per_step(body)),)
            case _:
                statements = self.build_per_step(code.statements)
        if code.fpu_statements:
            yield c.IfDefined(fpu_selection.MACRO, self.build_per_step(code.fpu_statements), statements)
        else:
            yield from statements

    def _find_last_use(self, delay: Delay) -> int:
        """Return the index of the last operation that reads `delay` or computes its source, or 0."""
        uses = [delay.out in _get_operand_names(op) or delay.source in get_result_names(op) for op in self.program.ops]
        return max((index for index, is_used in enumerate(uses) if is_used), default=0)

    def _build_state_updates(self, delays: Sequence[Delay]) -> tuple[c.Statement, ...]:
        updates = (self._build_delay_update(delay, c.Member(c.NEXT_STATE, delay.out)) for delay in delays)
        return self.build_per_step([statement for update in updates for statement in update])

    def _build_delay_update(self, delay: Delay, target: c.Expression) -> list[c.Statement]:
        source = c.ValueArray(delay.source)
        if delay.depth == 1:
            return [self.selector.select_state_copy(target, source, delay)]
        return self.selector.select_shift(target, source, delay)

    def _build_window_loop(self, loop: Loop) -> c.Block:
        selector, size, last_index = self.selector, self.program.values[loop.item].size, loop.steps - 1
        resets = [
            selector.select_state_copy(c.ValueArray(d.out), selector.add_initial_value(d), d) for d in loop.delays
        ]
        past_sample = add_offset(c.ValueArray(loop.past), WINDOW_INDEX, size)
        sample = c.Conditional(c.Binary(WINDOW_INDEX, "<", last_index), past_sample, c.ValueArray(INPUT))
        updates = [statement for d in loop.delays for statement in self._build_delay_update(d, c.ValueArray(d.out))]
        body = (
            *self.build_per_step([selector.select_copy(c.ValueArray(loop.item), sample, size)]),
            *(statement for op in loop.ops for statement in self.build_op(op)),
            c.Comment("The state update, except after the last input."),
            c.If(c.Binary(WINDOW_INDEX, "==", last_index), (c.Break(),)),
            *self.build_per_step(updates),
        )
        counter = c.Declare("int", WINDOW_INDEX.identifier)
        return c.Block((counter, *self.build_per_step(resets), c.For(WINDOW_INDEX, None, body)))
