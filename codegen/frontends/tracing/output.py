"""Selects the output of a trace, and builds its program."""

from dataclasses import dataclass

import numpy as np

from vibroc.codegen.frontends.request import ImportRequest
from vibroc.codegen.frontends.tracing.element_ids import Pattern, find_time_axis, get_signals
from vibroc.codegen.frontends.tracing.errors import LayoutError, ShortTraceError, create_layer_error
from vibroc.codegen.frontends.tracing.graph import GraphLowering
from vibroc.codegen.frontends.tracing.tracer import NOT_CAUSAL, NOT_TIME_INVARIANT, StreamingTracer
from vibroc.codegen.ir.program import Program
from vibroc.codegen.passes.windowing import apply_window
from vibroc.core.signals import Array


@dataclass(frozen=True)
class OutputLayout:
    """The axes of a network's output tensor. `time_axis` counts without the batch axis."""

    batch_axis: int | None
    time_axis: int | None
    channel_count: int

    def extract_samples(self, y: Array) -> Array:
        """Return the first batch entry of `y` with shape (samples, channels)."""
        if self.batch_axis is not None:
            y = y.take(0, self.batch_axis)
        if y.size % self.channel_count:
            raise create_layer_error("output", f"{NOT_TIME_INVARIANT}: its shape {y.shape} is not one row a sample")
        return (y if self.time_axis is None else np.moveaxis(y, self.time_axis, 0)).reshape(-1, self.channel_count)


@dataclass(frozen=True, eq=False)
class TracedNetwork:
    """A program that is not yet checked against its source.

    Attributes
    ----------
    state_start_times
        See `GraphLowering`.
    step_count
        The number of samples in the traced output, of which the program gives the last.
    """

    program: Program
    output_layout: OutputLayout
    state_start_times: dict[str, int]
    step_count: int


def _find_batch_axis(y: Array, batch_size: int) -> int | None:
    if batch_size == 1:
        return None
    for axis, size in enumerate(y.shape):
        if size == batch_size and not np.ptp(y, axis).any():
            return axis
    raise LayoutError(f"the output of shape {y.shape} has no axis of {batch_size} independent batch entries")


def _find_output_layout(tracer: StreamingTracer, y: Array, request: ImportRequest) -> OutputLayout:
    """An axis is the time axis if its entries have consecutive times. Without one, every element is a channel."""
    batch_axis = _find_batch_axis(y, tracer.batch_size)
    times = tracer.get_valid_times(y if batch_axis is None else y.take(0, batch_axis))
    axis = find_time_axis(times)
    if axis is None or (tracer.is_windowed and request.output_count == times.size):
        return OutputLayout(batch_axis, None, times.size)
    row_times = np.moveaxis(times, axis, 0).reshape(times.shape[axis], -1).max(axis=1)
    if not np.isin(np.diff(row_times[row_times >= 0]), (0, 1)).all():
        return OutputLayout(batch_axis, None, times.size)
    # Where the channels are flattened into the time axis, several entries have each time.
    counts = np.unique(row_times[row_times >= 0], return_counts=True)[1]
    rows_per_sample = 1 if np.ptp(counts) else int(counts[0])
    return OutputLayout(batch_axis, axis, times.size // len(row_times) * rows_per_sample)


def build_traced_network(tracer: StreamingTracer, y: Array, request: ImportRequest) -> TracedNetwork:
    """Return the program whose output is the last sample of the ids `y`."""
    if not y.any():
        raise ShortTraceError(f"the output does not depend on the last {tracer.length} samples of the input")
    layout = _find_output_layout(tracer, y, request)
    samples = layout.extract_samples(y)
    for signal in get_signals(samples[-1]).tolist():
        if signal in tracer.errors:
            raise tracer.errors[signal]
    if not samples[-1].any():
        raise create_layer_error("output", NOT_CAUSAL)
    lowering = GraphLowering(tracer.graph)
    program = request.build_program(
        lowering.builder, lowering.lower_graph(Pattern.from_row(samples[-1], tracer.length - 1))
    )
    if request.window:
        return TracedNetwork(apply_window(program, request.window), layout, {}, len(samples))
    start_times = {name: time for name, time in lowering.state_start_times.items() if name in program.state_spans}
    return TracedNetwork(program, layout, start_times, len(samples))
