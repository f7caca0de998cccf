"""The reference interpreter, which defines the semantics of a program. Generated C must equal this, bit for bit.

Every value is an array of shape (batch, elements), so that many steps can be evaluated at once.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vibroc.codegen import supervisor
from vibroc.codegen.formats import io_scaling, scaling
from vibroc.codegen.formats.base import OpResult
from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.ir.program import (
    INPUT,
    SATURATED,
    Delay,
    Linear,
    Loop,
    PrimitiveOp,
    Program,
    Scale,
    get_operands,
)
from vibroc.core.signals import Array

ValueHook = Callable[[str, Array], None]


@dataclass
class Evaluation:
    """The values of a batch of steps."""

    program: Program
    values: dict[str, Array]
    flags: Array
    observe: ValueHook = field(default=lambda name, value: None)
    supervisor_words: Array = field(default_factory=lambda: np.zeros((0, 0)))  # they hold the parameters

    def apply_op(self, op: PrimitiveOp) -> None:
        sources = [self.values[ref.name][:, ref.span] for ref in get_operands(op)]
        if isinstance(op, Scale):
            result = OpResult(scaling.evaluate_scale(self.program, op, sources[0], self.supervisor_words))
        else:
            result = get_format(self.program).evaluate_op(self.program, op, sources)
        self.values[op.out] = result.value
        if isinstance(op, Linear):
            if result.saturated is not False and not op.suppress_saturation_flag:
                self.flags = self.flags | SATURATED * result.saturated
            if op.remainder and result.remainder is not None:
                self.values[op.remainder] = result.remainder
        self.observe(op.out, result.value)

    def shift_delay(self, delay: Delay) -> Array:
        newest = self.values[delay.source]
        if delay.depth == 1:
            return newest
        return np.concatenate([self.values[delay.out][:, newest.shape[1] :], newest], axis=1)

    def run_loop(self, loop: Loop) -> None:
        batch, size = self.values[INPUT].shape
        window = np.concatenate([self.values[loop.past], self.values[INPUT]], axis=1)
        state = {d.out: np.tile(_to_compute_dtype(self.program, d.initial), (batch, 1)) for d in loop.delays}
        for index in range(loop.steps):
            self.values |= state | {loop.item: window[:, index * size : (index + 1) * size]}
            for op in loop.ops:
                self.apply_op(op)
            state = {delay.out: self.shift_delay(delay) for delay in loop.delays}

    def run_ops(self, on_result: Callable[[str], None] = lambda name: None) -> Array:
        """Run every operation, and return the output in physical units."""
        for op in self.program.ops:
            if isinstance(op, Loop):
                self.run_loop(op)
                results = [inner.out for inner in op.ops]
            else:
                self.apply_op(op)
                results = [op.out]
            for name in results:
                on_result(name)
        y = self.values[self.program.output]
        if remainder := self.program.output_remainder:
            y = y + (self.values[remainder] - 32768) / 65536
        return self.program.values[self.program.output].to_real(y)


def _to_compute_dtype(program: Program, array: Array) -> Array:
    return array.astype(get_format(program).compute_dtype or array.dtype, copy=False)


def choose_batch_size(program: Program) -> int:
    """Return the steps to evaluate at once: enough to amortise Python's overhead, few enough for the cache."""
    return int(np.clip(2**20 // sum(value.size for value in program.values.values()), 32, 8192))


def create_evaluation(program: Program, states: Array, u: Array) -> Evaluation:
    """Return a batch of independent steps from the given states, not yet evaluated."""
    stored, flags = io_scaling.quantise_input(program, u)
    words = states[:, states.shape[1] - len(program.supervisor_words) :]
    states = _to_compute_dtype(program, states)
    values = {name: states[:, span] for name, span in program.state_spans.items()}
    return Evaluation(program, values | {INPUT: stored}, flags, supervisor_words=words)


def step_batch(program: Program, states: Array, u: Array) -> tuple[Array, Array, Array]:
    """Return the next states, the outputs and the flags of a batch of independent steps."""
    evaluation = create_evaluation(program, states, u)
    input_flags = evaluation.flags
    y = evaluation.run_ops()
    next_state = [states[:, :0], *(evaluation.shift_delay(delay) for delay in program.delays)]
    next_states = np.concatenate(next_state, axis=1)
    if not program.has_supervisor:
        return next_states, y, evaluation.flags
    size, values = next_states.shape[1], evaluation.values
    words, command, flags, resets_law = supervisor.step_supervisor(
        program, states[:, size:], values[INPUT], values[program.output], input_flags
    )
    if program.supervisor and program.supervisor.command_state:
        next_states[:, program.state_spans[program.supervisor.command_state]] = command
    next_states = np.hstack([np.where(resets_law[:, None], program.initial_state[:size], next_states), words])
    return next_states, program.values[program.output].to_real(command), evaluation.flags | flags


def _run_feedforward(program: Program, state: Array, u: Array, observe: ValueHook) -> tuple[Array, Array, Array]:
    """Run consecutive steps of a program without feedback as one batch: each delay is a window on its source."""
    evaluation = create_evaluation(program, state[None], u)
    evaluation.observe = observe
    next_state = state.copy()

    def fill_delays(source: str) -> None:
        for delay in program.delays:
            if delay.source == source:
                series = evaluation.values[source]
                history = np.concatenate([evaluation.values[delay.out][0], series.ravel()])
                windows = sliding_window_view(history, delay.initial.size)[:: series.shape[1]]
                evaluation.values[delay.out] = np.ascontiguousarray(windows[:-1])
                next_state[program.state_spans[delay.out]] = windows[-1]

    fill_delays(INPUT)
    return next_state, evaluation.run_ops(fill_delays), evaluation.flags


def run_program(
    program: Program, u: Array, state: Array | None = None, observe: ValueHook = lambda name, value: None
) -> tuple[Array, Array, Array]:
    """Run consecutive steps, and return the final state, the outputs and the flags.

    In a program with no feedback, `observe` receives each result as it is computed.
    """
    state = program.initial_state if state is None else state
    y, flags = np.empty((len(u), len(program.outputs))), np.empty(len(u), np.int32)
    sequential = program.recurrent or program.has_supervisor
    size = 1 if sequential else choose_batch_size(program)
    for start in range(0, len(u), size):
        span = slice(start, start + size)
        if sequential:
            states, y[span], flags[span] = step_batch(program, state[None], u[span])
            state = states[0]
        else:
            state, y[span], flags[span] = _run_feedforward(program, state, u[span], observe)
    return state, y, flags
