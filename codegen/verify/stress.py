"""Stress vectors: inputs and states outside the nominal range, which drive every accumulator to its limits."""

import numpy as np

from vibroc.codegen import supervisor
from vibroc.codegen.formats import float32, io_scaling
from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.ir.program import BITS, Program
from vibroc.codegen.runtime.control_schedule import Schedule
from vibroc.core.signals import Array

_SPECIAL_VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, -1e-310, 3e9, -3e9, 1e19, -1e19, 1e308, -1e308]


def generate_inputs(program: Program, samples: int) -> Array:
    """Return full-scale noise, constant and alternating limits, rounding ties, and special floating-point values."""
    random = np.random.default_rng(0)
    scaling = io_scaling.compute_input_scaling(program)
    shape = (max(samples // 8, len(_SPECIAL_VALUES)), len(program.inputs))
    centre, half_range = (scaling.high + scaling.low) / 2, (scaling.high - scaling.low) / 2
    if not get_format(program).is_integer:  # its limits are far beyond the calibrated range
        half_range = half_range / float(float32.MAX_MAGNITUDE) * 4
    signs = random.choice([-1.0, 1.0], shape)
    ties = centre + (random.integers(-1000, 1000, shape) + 0.5) / scaling.gain
    segments = [
        centre + half_range * random.uniform(-1, 1, shape),
        centre + half_range * signs,
        np.resize(scaling.high, shape),
        np.resize(scaling.low, shape),
        np.resize([scaling.low, scaling.high], shape),
        np.where(random.random(shape) < 0.5, ties, np.nextafter(ties, signs * np.inf)),
        centre + half_range * signs * 10 ** random.uniform(-9, 3, shape),
        random.permuted(np.resize(_SPECIAL_VALUES, shape[::-1]).T, axis=0),
    ]
    return np.concatenate(segments)


def generate_states(program: Program, count: int) -> list[Array]:
    """Return states across their types' ranges, half of them at the limits."""
    random = np.random.default_rng(1)
    states = []
    for index in range(count if program.initial_state.size else 0):
        parts = []
        for delay in program.delays:
            element_type, size = program.values[delay.out].type, delay.initial.size
            fraction = random.choice([-1.0, 1.0], size) if index % 2 else random.uniform(-1, 1, size)
            if element_type in BITS:
                parts.append(np.floor(fraction * (2 ** (BITS[element_type] - 1) - 0.5)) + 0.0)
            else:
                parts.append((fraction * (float(float32.MAX_MAGNITUDE) if index % 2 else 1)).astype(np.float32))
        if program.has_supervisor:
            parts.append(supervisor.draw_stress_state(program, random))
        states.append(np.concatenate(parts).astype(np.float64))
    return states


def generate_schedule(program: Program, segment_count: int = 64, segment_length: int = 4) -> tuple[Array, Schedule]:
    """Return small inputs, and settings that change in each segment: to defaults, within range, and then beyond it."""
    assert program.supervisor is not None
    random, parameters = np.random.default_rng(2), program.all_parameters
    default, low, high = np.array([(p.default, p.low, p.high) for p in parameters]).T
    shape = segment_count, len(parameters)
    is_late = (np.arange(segment_count) >= segment_count // 2)[:, None]
    values = low + (high - low) * np.where(is_late, random.uniform(-0.3, 1.3, shape), random.uniform(0.1, 1, shape))
    values = np.where(is_late & (random.random(shape) < 0.3), random.choice(_SPECIAL_VALUES, shape), values)
    values = np.where(random.random(shape) < 0.3, default, values)
    enable = np.arange(segment_count) < segment_count - 4
    controls = np.column_stack([enable, random.uniform(0.5, 2.2, segment_count), is_late])
    schedule = Schedule(controls, np.arange(len(parameters), dtype=np.intc), values)
    u = 0.01 * program.supervisor.trip * random.uniform(-1, 1, (segment_count * segment_length, len(program.inputs)))
    return program.operating_point + u, schedule.select_rows(np.arange(len(u)) // segment_length)
