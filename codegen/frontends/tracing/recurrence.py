"""Tracing of recurrent layers, whether they are called on a whole sequence or once for each sample."""

from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np

from vibroc.codegen.frontends.tracing.element_ids import Pattern, RowGroup, get_signals, get_times, make_ids
from vibroc.codegen.frontends.tracing.graph import GraphLowering, Node
from vibroc.codegen.frontends.tracing.tracer import StreamingTracer, make_operation_key
from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering import layers
from vibroc.codegen.lowering.layers import Cell
from vibroc.codegen.runtime.dynamics import validate_feedback_state_count
from vibroc.core.signals import Array


def apply_recurrent_layer(tracer: StreamingTracer, cell: Cell, x: Array, states: Sequence[Array] = ()) -> list[Array]:
    """Return the hidden state, and the cell state of an LSTM, for `x` of shape (time, batch, channels).

    `states` holds the ids of the previous states, each of shape (batch, size). Without it, `cell.initial` applies.
    """
    if not all(np.isfinite(array).all() for array in cell.parameters):
        raise tracer.create_error("its weights are not finite")
    rows, key = tracer.remove_batch_axis(x, 1), make_operation_key((cell.kind, cell.activations), cell.parameters)
    tracer.state_counts[key] = cell.size * cell.state_count
    if not tracer.is_windowed:  # before the expensive comparison with the framework
        validate_feedback_state_count(sum(tracer.state_counts.values()))
    if states:
        sequences = [tracer.remove_batch_axis(state, 0)[None] for state in states]
        remaining_rows = rows
    else:
        sequences = _start_recurrence(tracer, cell, rows, key)
        remaining_rows = rows[len(sequences[0]) :]
    for row in remaining_rows:
        next_states = _step_recurrence(tracer, cell, row, [sequence[-1] for sequence in sequences], key)
        sequences = [np.vstack(pair) for pair in zip(sequences, next_states)]
    return [np.repeat(sequence[-len(rows) :, None], x.shape[1], axis=1) for sequence in sequences]


def _find_recurrent_rows(tracer: StreamingTracer, rows: Array) -> tuple[RowGroup, int]:
    """Return the group that gives the input of a node with state, and how many rows from the start that node covers."""
    groups = tracer.group_rows(rows)
    if not groups:
        raise tracer.create_error("its input is not a function of the input at the same or an earlier sample")
    if len(rows) > 1 and not np.ptp(get_times(rows).max(axis=1)) and not tracer.is_windowed:
        raise tracer.create_layout_error()
    group = groups[0]
    # The first iteration of a rerolled loop has other ids than the later ones, but the same meaning.
    has_irregular_start = group.indices[0] > 0 and not (tracer.rerolls_loops and tracer.graph.has_rerolled_loop)
    start_times = group.times - group.indices
    if not np.ptp(start_times) and start_times[0] >= 0 and not has_irregular_start:
        return group, int(group.indices[-1]) + 1
    if not tracer.is_windowed or not rows[0].any():
        raise tracer.create_error("it does not run forwards, one sample at a time")
    return tracer.group_rows(rows[:1])[0], 1


def _start_recurrence(tracer: StreamingTracer, cell: Cell, rows: Array, key: Hashable) -> list[Array]:
    """Add a node with state, and return its results for as many of `rows` as it covers."""
    group, row_count = _find_recurrent_rows(tracer, rows)
    start_time = int(group.times[0] - group.indices[0])

    def emit_cell(lowering: GraphLowering, pattern: Pattern) -> Sequence[Ref]:
        x, builder = lowering.gather_elements(pattern), lowering.builder
        previous_names = set(builder.values)
        results = layers.add_recurrent_cell(builder, cell, x, start_time if tracer.is_windowed else 0)
        lowering.state_start_times |= dict.fromkeys(builder.values.keys() - previous_names, start_time)
        return results

    times = start_time + np.arange(row_count)
    node = tracer.graph.add_node(emit_cell, group.pattern, tracer.layer, times, [cell.size] * cell.state_count)
    node.key = key
    return _make_result_ids(node, times, cell)


def _make_result_ids(node: Node, times: Array, cell: Cell) -> list[Array]:
    return [make_ids(signal, times, cell.size) for signal in node.signals]


def _step_recurrence(
    tracer: StreamingTracer, cell: Cell, row: Array, states: Sequence[Array], key: Hashable
) -> list[Array]:
    """Apply `cell` to one sample. If that continues a node with state, the node is extended."""
    node = tracer.graph.nodes.get(int(get_signals(states[0])[0]))
    if tracer.rerolls_loops and node and node.key == key and not tracer.is_invalid(row).any():
        time = node.end_time + 1
        last_states = _make_result_ids(node, np.array([node.end_time]), cell)
        if get_times(row).max() == time and np.array_equal(np.ravel(last_states), np.ravel(states)):
            tracer.graph.extend_node(node, Pattern.from_row(row, time))
            return _make_result_ids(node, np.array([time]), cell)

    def emit_step(lowering: GraphLowering, pattern: Pattern) -> Sequence[Ref]:
        ends = np.cumsum([0, len(row), *map(len, states)])
        x, *previous = (lowering.gather_elements(pattern.slice_elements(slice(*span))) for span in pairwise(ends))
        return layers.add_cell_step(lowering.builder, cell, x, previous)

    operand = np.concatenate([row, *states])[None]
    return tracer.apply_to_rows(operand, [cell.size] * cell.state_count, emit_step, lambda: key)
