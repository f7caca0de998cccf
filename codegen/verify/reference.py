"""The interpreter's free run of an executable's program."""

from typing import Any

import numpy as np

from vibroc.codegen.executable import Executable
from vibroc.codegen.runtime import interpreter
from vibroc.codegen.runtime.control_schedule import create_schedule
from vibroc.codegen.verify import equality
from vibroc.core.signals import Array


def run_reference(executable: Executable, u: Any, start: Any = None, **settings: Any) -> Array:
    """Return the outputs that `executable.simulate` must give for the same arguments."""
    program, samples = executable.program, executable.get_input_samples(u)
    schedule = create_schedule(program, len(samples), **settings)
    state = executable.prepare_state(start, schedule)
    if (program.recurrent or program.has_supervisor) and len(samples) > 1:
        # The C's states let the interpreter evaluate all steps as one batch. That is valid only if all of them agree.
        differing_bits, _, y, _ = equality.compare_run(program, executable.library.trace, samples, state, schedule)
        if not differing_bits:
            return y
    if schedule is None:
        return interpreter.run_program(program, samples, state)[1]
    y, states = np.empty((len(samples), len(program.outputs))), np.atleast_2d(np.asarray(state))
    for index in range(len(samples)):
        row = slice(index, index + 1)
        states = schedule.select_rows(row).apply_rows(program, states)
        states, y[row], _ = interpreter.step_batch(program, states, samples[row])
    return y
