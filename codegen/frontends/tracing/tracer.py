"""Records the operations of a network as time-invariant nodes.

An importer replays the network on tensors of element ids. Operations that only move data act on the ids themselves.
An operation that computes is split into rows, one for each sample, and rows that are time shifts of each other become
one node. In a window, each other row gets a node too. In a stream, such a row is invalid, which is an error only if
the output depends on it.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.formats.validation import MAX_VALUE_SIZE
from vibroc.codegen.frontends.tracing import element_ids
from vibroc.codegen.frontends.tracing.element_ids import PADDING, RowGroup, get_signals, get_times, make_ids
from vibroc.codegen.frontends.tracing.errors import LayoutError, create_layer_error
from vibroc.codegen.frontends.tracing.graph import INPUT_SIGNAL, Emitter, TraceGraph
from vibroc.codegen.ir.program import Ref
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

NOT_CAUSAL = "it is not causal: pad it on the left only, or give a window"
NOT_TIME_INVARIANT = "it is not time-invariant"


def make_operation_key(name: Hashable, constants: Sequence[ArrayLike]) -> Hashable:
    """Return a key that is equal for applications of the operation `name` with equal `constants`."""
    return name, *((np.shape(constant), hash(np.asarray(constant).tobytes())) for constant in constants)


class StreamingTracer:
    """One trace on an input of `length` samples. Every entry of a batch has the same ids.

    Attributes
    ----------
    input
        The ids of the input, of shape (time, channels).
    layer
        The name of the layer being replayed, which the importer sets.
    errors
        For each invalid signal, its cause.
    state_counts
        The number of states of each recurrent layer, by its operation key.
    """

    def __init__(self, input_count: int, length: int, batch_size: int, is_windowed: bool, rerolls_loops: bool) -> None:
        self.length, self.batch_size = length, batch_size
        self.is_windowed, self.rerolls_loops = is_windowed, rerolls_loops
        self.graph, self.layer = TraceGraph(length, input_count), "input"
        self.errors: dict[int, ModelError] = {}
        self.state_counts: dict[Hashable, int] = {}
        self.input = make_ids(INPUT_SIGNAL, np.arange(length), input_count)

    def create_error(self, reason: str) -> ModelError:
        return create_layer_error(self.layer, reason)

    def create_layout_error(self) -> LayoutError:
        return LayoutError(f"layer {self.layer!r} does not run along time")

    def is_invalid(self, ids: Array) -> Array:
        return np.isin(get_signals(ids), list(self.errors)) if self.errors else np.zeros(ids.shape, bool)

    def get_valid_times(self, ids: Array) -> Array:
        """Return the time of each element, or -1 for padding and for invalid elements."""
        return np.where(self.is_invalid(ids), -1, get_times(ids))

    def remove_batch_axis(self, x: Array, axis: int) -> Array:
        """Return the first entry along `axis`. The entries differ if the layer has taken time for the batch."""
        entries = np.moveaxis(x, axis, 0)
        if (entries != entries[0]).any():
            raise self.create_layout_error()
        return np.asarray(entries[0])

    def group_rows(self, rows: Array, constants: Sequence[Array] = (), find_all: bool = False) -> list[RowGroup]:
        """Return the main group of the valid `rows` and, with `find_all`, a group for each of the others."""
        counts = element_ids.count_elements(rows)
        is_pending = counts > 0
        if self.errors:
            chunks = element_ids.split_rows(rows, np.arange(len(rows)))
            is_pending &= ~np.concatenate([self.is_invalid(chunk).any(axis=1) for chunk in chunks])
        # A window restarts every delay line at its first sample.
        start_times = np.array(self.graph.start_times) * (not self.is_windowed)
        groups: list[RowGroup] = []
        while is_pending.any() and (find_all or not groups):
            group = element_ids.find_row_group(rows, np.flatnonzero(is_pending), counts, constants, start_times)
            is_pending[group.indices] = False
            groups.append(element_ids.include_leading_padding(group, int((counts > 0).argmax()), self.length))
        return groups

    def make_invalid_ids(self, rows: Array, groups: Sequence[RowGroup], size: int) -> Array:
        """Return results of `size` channels in which the rows outside `groups` are invalid, or padding if empty."""
        results = np.zeros((len(rows), size), np.int64)
        grouped = np.concatenate([np.zeros(0, int), *(group.indices for group in groups)])
        signals: dict[str, int] = {}
        for index in np.setdiff1d(np.arange(len(rows)), grouped):
            row = rows[index].ravel()
            if (inherited := row[self.is_invalid(row)]).size:
                results[index] = inherited[0]
            elif row.any():
                reason = NOT_CAUSAL if index > grouped.max() and PADDING in row else NOT_TIME_INVARIANT
                if reason not in signals:
                    (signals[reason],) = self.graph.allocate_signals([1])
                    self.errors[signals[reason]] = self.create_error(reason)
                results[index] = make_ids(signals[reason], 0, 1)
        return results

    def apply_to_rows(
        self,
        rows: Array,
        sizes: Sequence[int],
        emit: Callable[..., Sequence[Ref]],
        get_key: Callable[[], Hashable],
        constants: Sequence[Array] = (),
    ) -> list[Array]:
        """Record `emit(lowering, pattern, *constants)` on each row, and return the ids of its results.

        Parameters
        ----------
        sizes
            The number of channels of each result.
        get_key
            Identifies the operation among those of a loop body.
        constants
            Arrays with a row for each of `rows`.
        """
        if not rows.size:
            raise self.create_error("its input is empty")
        if max(sizes) > MAX_VALUE_SIZE:
            raise self.create_error(f"it holds {max(sizes)} values; the limit is {MAX_VALUE_SIZE}")
        groups = self.group_rows(rows, constants, find_all=self.is_windowed)
        results = [self.make_invalid_ids(rows, groups, size) for size in sizes]
        for group in groups:
            row_constants = [constant[group.reference_index] for constant in constants]
            emitter: Emitter = partial(_call_with_constants, emit, row_constants)
            if self.rerolls_loops and len(group.indices) == len(rows) and not np.ptp(group.times):
                key = make_operation_key((get_key(), rows[0].size), row_constants)
                node = self.graph.add_loop_node(emitter, group.pattern, self.layer, int(group.times[0]), sizes, key)
            else:
                node = self.graph.add_node(emitter, group.pattern, self.layer, group.times, sizes)
            for result, signal, size in zip(results, node.signals, sizes):
                result[group.indices] = make_ids(signal, group.times, size)
        return results

    def apply_elementwise(
        self, name: Hashable, tensors: Sequence[Array], constants: Sequence[ArrayLike], emit: Callable[..., Ref]
    ) -> Array:
        """Record an operation with broadcasting. `emit` gets one sample of each of `tensors`, concatenated."""
        arrays = np.broadcast_arrays(*tensors, *(np.asarray(constant, np.float64) for constant in constants))
        shape = arrays[0].shape
        if not arrays[0].size:
            raise self.create_error("its input is empty")
        for axis, size in enumerate(shape):
            if size == self.batch_size > 1 and not any(np.ptp(array, axis).any() for array in arrays):
                arrays = tuple(array.take([0], axis) for array in arrays)
        ids, values = arrays[: len(tensors)], arrays[len(tensors) :]

        def select_rows(indices: Array) -> tuple[Array, list[Array]]:
            return np.hstack([a.ravel()[indices] for a in ids]), [a.ravel()[indices] for a in values]

        partitions = _list_partitions(np.max([self.get_valid_times(tensor) for tensor in ids], axis=0))
        for indices in partitions:
            if len(indices) == 1 or any(
                2 * len(g.indices) > len(indices) for g in self.group_rows(*select_rows(indices))
            ):
                break
        else:
            indices = np.arange(ids[0].size)[None] if self.is_windowed else partitions[0]
        rows, row_constants = select_rows(indices)
        result = np.empty(ids[0].size, np.int64)
        (result[indices],) = self.apply_to_rows(
            rows, [indices.shape[1]], lambda *arguments: [emit(*arguments)], lambda: name, row_constants
        )
        return np.broadcast_to(result.reshape(ids[0].shape), shape)


def _call_with_constants(
    emit: Callable[..., Sequence[Ref]], constants: Sequence[Array], *arguments: object
) -> Sequence[Ref]:
    return emit(*arguments, *constants)


def _list_partitions(times: Array) -> list[Array]:
    """Return ways to split a tensor into samples, as flat indices of shape (samples, elements).

    The first follows the time axis. The second sorts by time, for a tensor with time and channels in one axis.
    """
    indices = np.arange(times.size).reshape(times.shape)
    if (axis := element_ids.find_time_axis(times)) is None:
        return [indices.reshape(1, -1)]
    partitions = [np.moveaxis(indices, axis, 0).reshape(times.shape[axis], -1)]
    counts = np.unique(times, return_counts=True)[1]
    if not np.ptp(counts):
        partitions.append(np.argsort(times.ravel(), kind="stable").reshape(len(counts), -1))
    return partitions
