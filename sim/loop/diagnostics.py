"""The diagnostics of a finished closed-loop run."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from vibroc.codegen.ir.program import INPUT, INPUT_CLIPPED, SATURATED
from vibroc.codegen.ir.supervision import TRIP_CAUSE_SHIFT, TRIP_CAUSES, TRIPPED
from vibroc.codegen.runtime.toolchain import FFI
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.signals import Array
from vibroc.sim.loop.blocks import Block
from vibroc.sim.loop.runtime import load_loop_library

MAX_AMPLITUDE_RATIO = 1.25  # to the amplitude in training, beyond which a signal has left the model's range
_RANGE_FLAGS = INPUT_CLIPPED | SATURATED


def _compute_segment_ranges(columns: Array) -> list[list[float]]:
    """Return for each of the contiguous `columns` its peak-to-peak value over each of the run's last five eighths."""
    compute_range, numbers = load_loop_library().compute_range, FFI.from_buffer("double[]", columns)
    width, starts = columns.shape[1], [len(columns) * index // 8 for index in range(3, 9)]
    return [
        [compute_range(numbers + start * width + column, end - start, width) for start, end in pairwise(starts)]
        for column in range(width)
    ]


def _is_diverging(results: Array, output_count: int, disturbance: Array) -> bool:
    if len(results) < 64:
        return False
    for ranges in _compute_segment_ranges(results)[:output_count]:
        if all(later > 1.5 * earlier for earlier, later in pairwise(ranges)):
            disturbance_ranges = np.max(_compute_segment_ranges(disturbance), axis=0)
            return bool(disturbance_ranges[-1] <= 2 * disturbance_ranges[0])
    return False


def diagnose_run(
    plant: Block,
    disturbance: Array,
    control_indices: Sequence[int],
    results: Array,
    flags: Array,
    raised_flags: Sequence[int],
) -> Iterator[Diagnostic]:
    """`results` has the plant's outputs and then the commands, and `flags` the plant's and the controller's.

    `raised_flags` is the union of each column of `flags`.
    """
    output_count = len(plant.outputs)
    if raised_flags[1] & TRIPPED:
        index = int(np.argmax(flags[:, 1] & TRIPPED))
        cause = TRIP_CAUSES[int(flags[index, 1]) >> TRIP_CAUSE_SHIFT]
        yield Diagnostic("controller_tripped", {"time": index * plant.dt, "cause": cause})
    elif _is_diverging(results, output_count, disturbance):
        yield Diagnostic("loop_diverges")
    for column, role in enumerate(("plant", "controller")):
        if raised_flags[column] & _RANGE_FLAGS:
            index = int(np.argmax(flags[:, column] & _RANGE_FLAGS != 0))
            yield Diagnostic("compiled_range_exceeded", {"role": role, "time": index * plant.dt})
    model = plant.model
    if model and model.calibration and model.rmse:
        u, y = disturbance.copy(), results[:, :output_count]
        u[:, control_indices] += results[:, output_count:]  # the loop delay is too short to change the range
        ranges = np.hstack([model.calibration.value_ranges[name] for name in (INPUT, model.program.output)])
        for name, x, (low, high, mean) in zip([*plant.inputs, *plant.outputs], [*u.T, *y.T], ranges.T):
            ratio = max(x.max() - mean, mean - x.min()) / max(high - mean, mean - low, 1e-300)
            if ratio > MAX_AMPLITUDE_RATIO:
                yield Diagnostic("training_range_exceeded", {"channel": name, "ratio": float(ratio)})
