"""The program of an excitation generator: one period in a table, times an amplitude that ramps towards the input."""

from collections.abc import Sequence

import numpy as np

from vibroc.codegen.formats.intrinsics import ROW_BITS
from vibroc.codegen.ir.program import Program, Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.core.signals import Array, Signal

LEVEL = Signal("level")


def _add_counter(builder: Builder, period: int) -> Ref:
    """Return a state that counts to `period` and restarts. Its steps are a power of two, so it is exact."""
    builder.layer, step = "position in the period", 2.0**-ROW_BITS
    position = builder.add_state(1)
    advanced = builder.add_linear([(1.0, position)], step, bound=1.0)
    remaining = builder.add_linear([(-1.0, advanced)], (period - 0.5) * step, bound=1.0)
    is_within_period = builder.add_intrinsic("positive", [remaining], 2.0)
    builder.set_next_state(position, builder.add_intrinsic("multiply_add", [advanced, is_within_period], 1.0))
    return position


def _add_amplitude(builder: Builder, ramp_sample_count: int) -> Ref:
    builder.layer = "amplitude ramp"
    previous = builder.add_state(1)
    error = builder.add_linear([(1.0, builder.input), (-1.0, previous)], bound=2.0)
    step = builder.add_clamp(error, -1 / ramp_sample_count, 1 / ramp_sample_count)
    amplitude = builder.add_clamp(builder.add_linear([(1.0, previous), (1.0, step)], bound=2.0), 0.0, 1.0)
    builder.set_next_state(previous, amplitude)
    return previous


def build_generator(table: Array, ramp_sample_count: int, outputs: Sequence[Signal], dt: float) -> Program:
    """Return the program that repeats `table`. Its input is the amplitude, from 0 to 1."""
    builder, peaks = Builder(1), np.abs(table).max(axis=0)
    position, amplitude = _add_counter(builder, len(table)), _add_amplitude(builder, ramp_sample_count)
    builder.layer = "waveform"
    sample = builder.add_intrinsic("read_row", [position], 2.0, table / peaks)
    scaled = builder.add_linear([(peaks, builder.add_intrinsic("multiply_add", [sample, amplitude], 2.0))])
    return builder.build_program(builder.add_clamp(scaled, -peaks, peaks), [LEVEL], outputs, dt)
