"""The graph of time-invariant operations that a trace records, and its lowering to a program.

A loop over time in the source applies each operation of its body to one sample after another. These applications are
rerolled into one node, which keeps the operands of the last iteration.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.frontends.tracing.element_ids import PADDING, Pattern
from vibroc.codegen.frontends.tracing.errors import create_layer_error
from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.lowering.sparse_terms import make_sparse_terms
from vibroc.core.signals import Array

INPUT_SIGNAL = 1
# Emits an operation on an operand, and returns its results.
type Emitter = Callable[[GraphLowering, Pattern], Sequence[Ref]]


@dataclass(eq=False)
class Node:
    emit: Emitter
    pattern: Pattern
    layer: str
    signals: range  # one for each result
    start_time: int
    end_time: int
    sequence_number: int  # of its latest application, which orders it after its operands
    key: Hashable = None  # equal for applications of the same function with the same constants
    is_rerolled: bool = False


class TraceGraph:
    """The nodes recorded on an input of `length` samples."""

    def __init__(self, length: int, input_count: int) -> None:
        self.length = length
        self.nodes: dict[int, Node] = {}  # by signal
        # By signal, starting with PADDING and INPUT_SIGNAL.
        self.start_times, self.channel_counts = [0, 0], [0, input_count]
        self._application_count = 0
        self._occurrences: Counter[tuple[Hashable, int]] = Counter()
        self._loop_nodes: dict[tuple[Hashable, int], Node] = {}

    @property
    def has_rerolled_loop(self) -> bool:
        return any(node.is_rerolled for node in self.nodes.values())

    def allocate_signals(self, sizes: Sequence[int], start_time: int = 0) -> range:
        self.start_times += [start_time] * len(sizes)
        self.channel_counts += sizes
        return range(len(self.start_times) - len(sizes), len(self.start_times))

    def add_node(self, emit: Emitter, pattern: Pattern, layer: str, times: Array, sizes: Sequence[int]) -> Node:
        start_time = max(int(times.min()), 0)
        signals = self.allocate_signals(sizes, start_time)
        self._application_count += 1
        node = Node(emit, pattern, layer, signals, start_time, int(times.max()), self._application_count)
        self.nodes |= dict.fromkeys(signals, node)
        return node

    def extend_node(self, node: Node, pattern: Pattern) -> Node:
        """Record that `node` is also applied at the sample after its last, to `pattern`."""
        self._application_count += 1
        node.pattern, node.sequence_number = pattern, self._application_count
        node.end_time, node.is_rerolled = node.end_time + 1, True
        return node

    def add_loop_node(
        self, emit: Emitter, pattern: Pattern, layer: str, time: int, sizes: Sequence[int], key: Hashable
    ) -> Node:
        """Record an application at one `time`. The nth with `key` continues the nth at the previous sample."""
        self._occurrences[key, time] += 1
        identity = key, self._occurrences[key, time]
        if (node := self._loop_nodes.get(identity)) and node.end_time == time - 1:
            node.start_time = 0  # the first iteration differs, since its operations on the initial state are constant
            return self.extend_node(node, pattern)
        node = self._loop_nodes[identity] = self.add_node(emit, pattern, layer, np.array([time]), sizes)
        return node

    def find_live_nodes(self, output: Pattern) -> list[Node]:
        """Return the nodes that `output` depends on, in order of execution."""
        live: set[Node] = set()
        pending = [output]
        while pending:
            for signal in np.unique(pending.pop().signals).tolist():
                if (node := self.nodes.get(signal)) and node not in live:
                    live.add(node)
                    pending.append(node.pattern)
        return sorted(live, key=lambda node: node.sequence_number)

    def get_retiming(self, node: Node | None) -> int:
        """Return by how many samples a rerolled node is delayed, so that its last application is the present one.

        An operation on the previous state has the time of that state, although it belongs to the next iteration.
        Postponing it puts the delay on the state itself, whose initial value is zero.
        """
        return self.length - 1 - node.end_time if node and node.is_rerolled else 0


class GraphLowering:
    """Emits the live nodes of a graph into `builder`.

    Attributes
    ----------
    state_start_times
        For each state, the sample at which the source first updates it. It is positive after an unpadded convolution.
    """

    def __init__(self, graph: TraceGraph) -> None:
        self.builder, self._graph = Builder(graph.channel_counts[INPUT_SIGNAL]), graph
        self.state_start_times: dict[str, int] = {}
        self._refs = {INPUT_SIGNAL: self.builder.input}
        self._delay_lines: dict[tuple[int, int], Ref] = {}

    def lower_graph(self, output: Pattern) -> Ref:
        """Emit everything that `output` depends on, and return its value."""
        for node in self._graph.find_live_nodes(output):
            self.builder.layer = node.layer
            results = node.emit(self, self._retime_pattern(node.pattern, node))
            self._refs.update(zip(node.signals, results))
            for (signal, _), state in self._delay_lines.items():
                if signal in node.signals:
                    self.builder.set_next_state(state, self._refs[signal])
        self.builder.layer = "output"
        return self.gather_elements(self._retime_pattern(output, None))

    def _retime_pattern(self, pattern: Pattern, consumer: Node | None) -> Pattern:
        signals, inverse = np.unique(pattern.signals, return_inverse=True)
        retimings = np.array([self._graph.get_retiming(self._graph.nodes.get(signal)) for signal in signals.tolist()])
        lags = pattern.lags + self._graph.get_retiming(consumer) - retimings[inverse]
        is_pending = ~np.isin(pattern.signals, [PADDING, *self._refs])
        if (lags < is_pending).any():
            raise create_layer_error(self.builder.layer, "its loop over time is not time-invariant")
        return Pattern(pattern.signals, pattern.channels, lags)

    def _get_delay_line(self, signal: int, depth: int) -> Ref:
        if (signal, depth) not in self._delay_lines:
            state = self._delay_lines[signal, depth] = self.builder.add_state(self._graph.channel_counts[signal], depth)
            node = self._graph.nodes.get(signal)
            self.state_start_times[state.name] = node.start_time if node else 0
            if signal in self._refs:
                self.builder.set_next_state(state, self._refs[signal])
        return self._delay_lines[signal, depth]

    def add_affine(self, pattern: Pattern, weights: Array, bias: ArrayLike) -> Ref:
        """Emit `weights` times the elements of `pattern`, plus `bias`."""
        if not (np.isfinite(weights).all() and np.isfinite(np.asarray(bias)).all()):
            raise create_layer_error(self.builder.layer, "its weights are not finite")
        terms: list[tuple[ArrayLike, Ref]] = []
        for signal in np.unique(pattern.signals[pattern.signals != PADDING]).tolist():
            if (is_delayed := (pattern.signals == signal) & (pattern.lags > 0)).any():
                depth = int(pattern.lags[is_delayed].max())
                indices = (depth - pattern.lags[is_delayed]) * self._graph.channel_counts[signal] + pattern.channels[
                    is_delayed
                ]
                terms += make_sparse_terms(self._get_delay_line(signal, depth), indices, weights[:, is_delayed])
            if (is_undelayed := (pattern.signals == signal) & (pattern.lags == 0)).any():
                terms += make_sparse_terms(self._refs[signal], pattern.channels[is_undelayed], weights[:, is_undelayed])
        zero_term = np.zeros((len(weights), 1)), self.builder.input.slice_elements(0, 1)
        return self.builder.add_linear(terms or [zero_term], bias)

    def gather_elements(self, pattern: Pattern) -> Ref:
        """Return the elements of `pattern` as one vector: a view if they are contiguous, and otherwise a copy."""
        size = len(pattern.signals)
        signal, start, lag = int(pattern.signals[0]), int(pattern.channels[0]), int(pattern.lags[0])
        is_contiguous = np.array_equal(pattern.channels, start + np.arange(size))
        if is_contiguous and signal != PADDING and not np.ptp(pattern.signals) and not np.ptp(pattern.lags):
            return (self._get_delay_line(signal, lag) if lag else self._refs[signal]).slice_elements(start, size)
        return self.add_affine(pattern, np.eye(size), 0.0)
