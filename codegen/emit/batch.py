"""The body of the host's batch function: many steps of a program without feedback, one operation at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from vibroc.codegen.emit import layout
from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.step import StepBuilder, get_result_names
from vibroc.codegen.emit.syntax import add_offset
from vibroc.codegen.emit.text import C_TYPES
from vibroc.codegen.ir.program import DTYPES, INPUT, Program

MAX_STACK_BYTES = 1 << 17
MIN_BATCH_STEPS, MAX_BATCH_STEPS = 4, 32
_STEP_INDEX, _STEP_COUNT = c.Name("k"), c.Name("VB_BATCH")


def choose_step_count(program: Program) -> int:
    """Return the steps in a batch: as many as fit on the stack, or 0 if batching is invalid or gains nothing."""
    if program.recurrent or program.has_supervisor or not program.delays:
        return 0
    byte_counts = {
        name: length * np.dtype(DTYPES[program.values[name].type]).itemsize
        for name, length in layout.compute_array_lengths(program).items()
    }
    sources = {delay.out: delay.source for delay in program.delays}
    history_bytes = sum(byte_counts[name] for name in sources)
    step_bytes = sum(byte_counts[sources.get(name, name)] for name in byte_counts)
    step_count = min((MAX_STACK_BYTES - history_bytes) // step_bytes, MAX_BATCH_STEPS)
    return step_count if step_count >= MIN_BATCH_STEPS else 0


class BatchBuilder(StepBuilder):
    """Step k uses row k of each value, and a view into each delay's history, so no delay line is shifted."""

    def _get_sample_size(self, delay_name: str) -> int:
        return self.program.values[self.program.aliases[delay_name]].size

    def resolve_operand(self, node: c.Node) -> c.Expression | None:
        if node == c.SATURATION_FLAG:
            return c.Index(c.SATURATION_FLAG, _STEP_INDEX)
        if not isinstance(node, c.ValueArray):
            return None
        if (name := node.value_name) in self.program.state_spans:
            return add_offset(c.Name(name), _STEP_INDEX, self._get_sample_size(name))
        return c.Index(c.Name(name), _STEP_INDEX)

    def build_per_step(self, statements: Sequence[c.Statement]) -> tuple[c.Statement, ...]:
        return (c.For(_STEP_INDEX, _STEP_COUNT, super().build_per_step(statements)),) if statements else ()

    def build_declarations(self) -> Iterator[c.Statement]:
        histories = []
        for name, length in self.lengths.items():
            c_type = C_TYPES[self.program.values[name].type]
            if name in self.program.state_spans:
                history_length = add_offset(length, _STEP_COUNT, self._get_sample_size(name))
                histories.append(c.Declare(c_type, name, (history_length,), is_zeroed=True))
            else:
                yield c.Declare(
                    c_type, name, (_STEP_COUNT, length), ("VB_ALIGNED",), is_zeroed=self.needs_zeroing(name)
                )
        yield from histories

    def build_body(self) -> Iterator[c.Statement]:
        """Yield the statements between the input copy and the output copy. They update `STATE`."""
        yield from self._build_histories({INPUT})
        for op in self.program.ops:
            yield from self.build_op(op)
            yield from self._build_histories(get_result_names(op))

    def _build_histories(self, source_names: set[str]) -> Iterator[c.Statement]:
        """Yield, for each delay of these sources: load the state, append the batch's samples, store the state."""
        for delay in self.program.delays:
            if delay.source in source_names:
                history, state = c.Name(delay.out), c.Member(c.STATE, delay.out)
                length, size = delay.initial.size, self._get_sample_size(delay.out)
                newest = add_offset(add_offset(history, length), _STEP_INDEX, size)
                yield self.selector.select_copy(history, state, length)
                yield from self.build_per_step([self.selector.select_copy(newest, c.ValueArray(delay.source), size)])
                yield self.selector.select_copy(state, add_offset(history, _STEP_COUNT, size), length)
