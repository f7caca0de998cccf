"""Compares the C with the interpreter, bit for bit.

The C reports its state after each step, and the interpreter repeats all the steps at once from those states.
If the first state and every step agree, then by induction so does the whole run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vibroc.codegen.ir.program import SATURATED, Program
from vibroc.codegen.ir.supervision import FLAG_BITS
from vibroc.codegen.library import Trace
from vibroc.codegen.runtime import interpreter
from vibroc.codegen.runtime.control_schedule import Schedule
from vibroc.codegen.supervisor import get_state_names
from vibroc.codegen.verify import stress
from vibroc.core.errors import VerificationError
from vibroc.core.signals import Array

_MAX_TRACE_ELEMENTS = 1 << 21  # held at once


class Tracer(Protocol):
    def __call__(self, u: Array, state: Array | None = None, schedule: Schedule | None = None, /) -> Trace:
        """Run the C from the flat `state`, or from the initial state."""


@dataclass(frozen=True)
class Equality:
    samples: int
    stress_samples: int
    compared_bits: int
    differing_bits: int
    first_difference: str | None

    def raise_on_failure(self) -> None:
        if self.first_difference:
            raise VerificationError(f"the C differs from the reference {self.first_difference}")


def _list_columns(program: Program) -> Iterator[tuple[str, int]]:
    """Yield the name and the width in bits of everything that a step produces."""
    yield from ((f"output {signal.name!r}", 64) for signal in program.outputs)
    yield "the flags", FLAG_BITS if program.has_supervisor else SATURATED.bit_length()
    for delay in program.delays:
        layer, width = program.values[delay.out].layer, 8 * delay.initial.itemsize
        yield from ((f"state {delay.out}[{i}] of layer {layer!r}", width) for i in range(delay.initial.size))
    yield from ((f"{name} of the safety supervisor", 32) for name in get_state_names(program))


def count_differing_bits(expected: Array, actual: Array) -> Array:
    """Return the number of differing bits in each element, as float64."""
    return np.bitwise_count(expected.astype(np.float64).view(np.uint64) ^ actual.astype(np.float64).view(np.uint64))


def compare_run(
    program: Program, tracer: Tracer, u: Array, state: Array | None = None, schedule: Schedule | None = None
) -> tuple[int, str | None, Array, Array]:
    """Return the count of differing bits, the first one's location, the reference outputs and the C's last state."""
    count, first_difference, outputs = 0, None, [np.zeros((0, len(program.outputs)))]
    expected_start = program.initial_state if state is None else state
    segment_length, batch = (
        max(1, _MAX_TRACE_ELEMENTS // (expected_start.size + 16)),
        interpreter.choose_batch_size(program),
    )
    for offset in range(0, len(u), segment_length):
        segment = u[offset : offset + segment_length]
        if schedule:
            settings = schedule.select_rows(slice(offset, offset + segment_length))
            trace = tracer(segment, state, settings)
            starts = settings.apply_rows(program, trace.states[:-1])
        else:
            trace = tracer(segment, state)
            starts = trace.states[:-1]
        if bit_count := int(count_differing_bits(trace.states[0], expected_start).sum()):
            count, first_difference = count + bit_count, first_difference or "in its starting state"
        for start in range(0, len(segment), batch):
            span = slice(start, start + batch)
            states, y, flags = interpreter.step_batch(program, starts[span], segment[span])
            expected = np.column_stack([y, flags, states])
            actual = np.column_stack([trace.y[span], trace.flags[span], trace.states[1:][span]])
            bits = count_differing_bits(expected, actual)
            outputs.append(y)
            if bits.any():
                row, column = np.argwhere(bits)[0]
                name = list(_list_columns(program))[column][0]
                count += int(bits.sum())
                first_difference = first_difference or (
                    f"at sample {offset + start + row} in {name}: "
                    f"{float(actual[row, column])!r}, not {float(expected[row, column])!r}"
                )
        state = expected_start = trace.states[-1]
    return count, first_difference, np.concatenate(outputs), expected_start


def check_equality(program: Program, tracer: Tracer, runs: Sequence[Array], stress_state_count: int = 16) -> Equality:
    """Compare outputs, flags and states on each run, on stress inputs, and from stress states."""
    depth = sum(delay.depth for delay in program.delays)
    stress_input = stress.generate_inputs(program, 512 if program.loops else int(np.clip(8 * depth, 2048, 16384)))
    cases: list[tuple[str, Array, Array | None]] = [
        (f"on run {index + 1}, " if len(runs) > 1 else "", run, None) for index, run in enumerate(runs)
    ]
    cases.append(("on stress input, ", stress_input, None))
    for index, state in enumerate(stress.generate_states(program, stress_state_count)):
        cases.append(("from a stress state, ", stress_input[index :: len(stress_input) // 8], state))
    count, first_difference = 0, None
    for label, u, start in cases:
        bit_count, location, *_ = compare_run(program, tracer, u, start)
        count, first_difference = count + bit_count, first_difference or (location and label + location)
    nominal_count, total = sum(map(len, runs)), sum(len(u) for _, u, _ in cases)
    if program.has_supervisor:
        u, schedule = stress.generate_schedule(program)
        bit_count, location, *_ = compare_run(program, tracer, u, None, schedule)
        count, total = count + bit_count, total + len(u)
        first_difference = first_difference or (location and f"while parameters change, {location}")
    return Equality(
        nominal_count,
        total - nominal_count,
        total * sum(width for _, width in _list_columns(program)),
        count,
        first_difference,
    )
