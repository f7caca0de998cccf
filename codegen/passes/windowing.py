"""Turns a streaming program into one that restarts on every window of the input."""

from copy import replace

import numpy as np

from vibroc.codegen.formats.validation import validate_program
from vibroc.codegen.ir.analysis import compute_receptive_field, find_live_values
from vibroc.codegen.ir.program import INPUT, Delay, Loop, Program, Value, map_operands
from vibroc.core.errors import DataError


def apply_window(program: Program, window: int) -> Program:
    """Return a program that restarts `program` on the latest `window` inputs and gives its last output."""
    if not program.recurrent and compute_receptive_field(program) < window:
        return program
    steps, size = window, len(program.inputs)
    if steps < 2:
        raise DataError(f"window={window} is too short: a network with state needs at least 2 samples")
    item, past = "sample_0", "window_0"
    values = program.values | {item: Value(size, "input"), past: Value(size * (steps - 1), "input")}
    loop_values = find_live_values(program, [delay.source for delay in program.delays])
    ops = [
        map_operands(op, lambda r: replace(r, name=item) if r.name == INPUT else r) for op, _ in program.iterate_ops()
    ]
    delays = tuple(replace(d, source=item) if d.source == INPUT else d for d in program.delays)
    loop = Loop(item, past, steps, delays, tuple(op for op in ops if op.out in loop_values))
    history = Delay(past, INPUT, steps - 1, np.zeros(values[past].size))
    epilogue = (op for op in ops if op.out not in loop_values)
    return validate_program(replace(program, values=values, delays=(history,), ops=(loop, *epilogue)))
