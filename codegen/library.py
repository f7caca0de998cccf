"""Generated C, built for this machine and called through cffi."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from vibroc import csrc
from vibroc.codegen.emit.source import Source
from vibroc.codegen.emit.text import apply_prefix
from vibroc.codegen.formats.overflow import INT32_MAX
from vibroc.codegen.ir.program import Program
from vibroc.codegen.runtime.control_schedule import Schedule
from vibroc.codegen.runtime.state_layout import COUNTERS, StateLayout
from vibroc.codegen.runtime.toolchain import FFI, load_library
from vibroc.core.errors import BuildError, VerificationError
from vibroc.core.signals import Array, as_samples

THREAD_MULTIPLY_ADDS = 50_000_000  # the minimum work for one thread
FFI.cdef("""
    const char *vibroc__kernels(void);
    int vibroc__state_bytes(void);
    void vibroc__init(void *);
    void vibroc__operate(void *, int, double, int);
    int vibroc__set(void *, int, double);
    void vibroc__run_schedule(void *, void *, void *, void *, void *, long long, void *, void *, int, void *);
    int vibroc__step(void *, void *, void *);
    void vibroc__output(void *, void *, void *);
    int vibroc__update(void *, void *);
    void vibroc__run(void *, void *, void *, void *, void *, long long, int);
""")


def _count_cores() -> int:
    """Return the number of cores that this process may use, or fewer if OMP_NUM_THREADS says so."""
    usable = os.process_cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable, int(limit)) if limit.isdecimal() else usable


@dataclass(frozen=True, eq=False)
class Trace:
    """Consecutive steps. `states` has one more row than `y`: it begins with the starting state."""

    y: Array
    flags: Array
    states: Array


class Library:
    """States are records of `layout.dtype`, in arrays of length one."""

    def __init__(self, program: Program, source: Source, vector: bool = True) -> None:
        wrapper = apply_prefix(csrc.read_source("host/library.c"), source.name)
        self.layout = StateLayout(program, source.state)
        flags = ["-O2", "-fvisibility=hidden", *([] if vector else ["-DVIBROC_PORTABLE"])]
        self.functions = load_library(
            source.files | {"_library.c": f'#include "{source.name}.c"\n{wrapper}', "_batch.c": source.batch},
            "_library.c",
            flags,
        )
        self.kernels = FFI.string(self.functions.vibroc__kernels()).decode()
        self._input_count, self._output_count = len(program.inputs), len(program.outputs)
        # Without feedback, a run can be split anywhere: this many samples determine the whole state.
        self._memory_samples = sum(delay.depth for delay in program.delays) if source.batch else None
        self._multiply_adds = program.multiply_adds
        if self.functions.vibroc__state_bytes() != self.layout.dtype.itemsize:
            raise BuildError("the C compiler lays out the state differently than expected")

    def create_state(self, state: Array | None = None) -> Array:
        """Return a new record: the initial state, or the interpreter's flat `state`."""
        if state is not None:
            return self.layout.create_state(state)
        record = self.layout.allocate_record()
        self.functions.vibroc__init(FFI.from_buffer(record))
        return record

    def run(
        self, record: Array, u: Array, history: Array | None = None, schedule: Schedule | None = None
    ) -> tuple[Array, Array]:
        """Return the outputs and flags. `record` is updated, and `history` receives it after every step."""
        u = as_samples(u, "the input", self._input_count)
        y, flags = np.empty((len(u), self._output_count)), np.empty(len(u), np.intc)
        segment_count = 1
        if self._memory_samples and history is None:
            segment_count = min(
                len(u) * self._multiply_adds // THREAD_MULTIPLY_ADDS, len(u) // (8 * self._memory_samples)
            )
        if schedule:
            controls, values = (FFI.from_buffer(np.ascontiguousarray(x)) for x in (schedule.controls, schedule.values))
            states = FFI.NULL if history is None else FFI.from_buffer(history)
            settings = controls, FFI.from_buffer(schedule.indices), len(schedule.indices), values
            self.functions.vibroc__run_schedule(*map(FFI.from_buffer, (record, u, y, flags)), states, len(u), *settings)
        elif segment_count > 1 and (thread_count := min(segment_count, _count_cores())) > 1:
            self._run_in_threads(record, u, y, flags, thread_count)
        else:
            self._call_run(record, u, y, flags, history)
        return y, flags

    def _call_run(
        self, record: Array, u: Array, y: Array, flags: Array, history: Array | None = None, stepwise: bool = False
    ) -> None:
        states = FFI.NULL if history is None else FFI.from_buffer(history)
        self.functions.vibroc__run(
            *map(FFI.from_buffer, (record, u, y, flags)), states, len(u), stepwise or history is not None
        )

    def _run_in_threads(self, record: Array, u: Array, y: Array, flags: Array, thread_count: int) -> None:
        def run_segment(span: slice) -> Array:
            segment_state = record.copy()
            self.run(segment_state, u[max(span.start - (self._memory_samples or 0), 0) : span.start])
            for counter in COUNTERS:
                segment_state[counter] = 0
            self._call_run(segment_state, u[span], y[span], flags[span])
            return segment_state

        boundaries = [len(u) * index // thread_count for index in range(thread_count + 1)]
        with ThreadPoolExecutor(thread_count) as pool:
            final_states = list(pool.map(run_segment, map(slice, boundaries, boundaries[1:])))
        for counter in COUNTERS:
            final_states[-1][counter] = min(sum(int(end[counter][0]) for end in (record, *final_states)), INT32_MAX)
        record[:] = final_states[-1]

    def check_batches(self, u: Array) -> None:
        """Raise `VerificationError` unless batched steps and single steps give equal results for `u`."""
        records = self.create_state(), self.create_state()
        y, flags = self.run(records[0], u)
        steps = np.empty_like(y), np.empty_like(flags)
        self._call_run(records[1], np.ascontiguousarray(u), *steps, stepwise=True)
        final_states = [
            np.r_[self.layout.flatten_records(record)[0], *(record[counter] for counter in COUNTERS)]
            for record in records
        ]
        if not all(map(np.array_equal, (y, flags, final_states[0]), (*steps, final_states[1]))):
            raise VerificationError("the C gives other results in batches than one step at a time")

    def trace(self, u: Array, state: Array | None = None, schedule: Schedule | None = None) -> Trace:
        """Return the steps for `u` from the flat `state`, or from the initial state."""
        history = np.empty(len(u) + 1, self.layout.dtype)
        history[:1] = record = self.create_state(state)
        return Trace(*self.run(record, u, history[1:], schedule), self.layout.flatten_records(history))
