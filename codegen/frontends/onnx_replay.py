"""Replays an ONNX graph on element ids. Constant nodes and data movements run in ONNX's reference evaluator."""

from collections.abc import Mapping, Sequence
from itertools import count

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from vibroc.codegen.frontends.onnx_node import GraphValue, NodeCall, TracedValue
from vibroc.codegen.frontends.onnx_operators import apply_operator
from vibroc.codegen.frontends.tracing.layout_search import MAX_TRACE_LENGTH
from vibroc.codegen.frontends.tracing.tracer import StreamingTracer
from vibroc.codegen.lowering.layers import MIN_SOFTPLUS_THRESHOLD
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

DATA_MOVEMENTS = frozenset(
    """Concat Expand Flatten Gather GatherND Identity Pad Reshape ScatterND Slice Split Squeeze Tile Transpose Unsqueeze
    Where""".split()  # noqa: SIM905
)


class GraphReplay:
    """`has_fixed_length` is True if the graph is a stream whose input cannot be made longer than the trace."""

    def __init__(self, model: onnx.ModelProto, tracer: StreamingTracer, has_fixed_length: bool) -> None:
        self._tracer, self._has_fixed_length = tracer, has_fixed_length
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._softplus_inputs = {node.input[0] for node in model.graph.node if node.op_type == "Softplus"}
        self._evaluators: dict[bytes, ReferenceEvaluator] = {}

    def replay_graph(self, graph: onnx.GraphProto, scope: Mapping[str, GraphValue]) -> list[GraphValue]:
        """Return the outputs of `graph`. `scope` holds its inputs and the values of the enclosing graphs."""
        values: dict[str, GraphValue] = {**scope, **{t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}}
        for node in graph.node:
            self._tracer.layer = f"{node.name or node.output[-1]} ({node.op_type})"
            try:
                call = NodeCall(node, [values[name] if name else None for name in node.input], self._tracer)
                values.update(zip(node.output, self._replay_node(call, values)))
            except ModelError:
                raise
            except (ValueError, IndexError, KeyError, TypeError, RuntimeError) as error:
                cause = " ".join(str(error).split())
                raise self._tracer.create_error(f"this form of it is not supported ({cause})") from error
        return [values[output.name] for output in graph.output]

    def _evaluate_node(self, call: NodeCall, inputs: Sequence[Array | None]) -> list[Array]:
        if (key := call.node.SerializeToString()) not in self._evaluators:
            self._evaluators[key] = ReferenceEvaluator(call.node, opsets=self._opsets)
        feeds = {name: value for name, value in zip(call.node.input, inputs) if name}
        return [np.asarray(result) for result in self._evaluators[key].run(None, feeds)]

    def _replay_node(self, call: NodeCall, scope: Mapping[str, GraphValue]) -> Sequence[GraphValue]:
        operator, is_traced = call.node.op_type, any(isinstance(value, TracedValue) for value in call.inputs)
        if operator == "Loop":
            return self._unroll_loop(call, scope)
        if operator == "If":
            return self.replay_graph(call.attributes["then_branch" if call.get_constant(0) else "else_branch"], scope)
        if operator == "Scan" or operator.startswith("Random"):
            raise self._tracer.create_error(f"{operator} is not supported")
        if operator == "CastLike" and is_traced:
            return [TracedValue(call.get_ids()) if call.is_traced(0) else call.get_constant(0).astype(np.float32)]
        if operator in ("Shape", "Size") or not is_traced:
            return self._evaluate_node(call, [v.ids if isinstance(v, TracedValue) else v for v in call.inputs])
        if operator == "Greater" and self._is_softplus_threshold(call):
            return [np.zeros(call.get_ids().shape, bool)]
        if operator in ("Pad", "Conv") and self._has_fixed_length:
            self._require_padding_within_input(call)
        if operator not in DATA_MOVEMENTS:
            return [TracedValue(ids) for ids in apply_operator(call)]
        if call.attributes.get("value"):
            raise self._tracer.create_error("only zeros can be joined to a signal")
        ids = [None if value is None else call.convert_to_ids(value) for value in call.inputs]
        return [TracedValue(result) for result in self._evaluate_node(call, ids)]

    def _is_softplus_threshold(self, call: NodeCall) -> bool:
        """torch exports Softplus as Where(x > threshold, x, Softplus(x)), whose second branch suffices."""
        return call.node.input[0] in self._softplus_inputs and call.get_constant(1).min() >= MIN_SOFTPLUS_THRESHOLD

    def _require_padding_within_input(self, call: NodeCall) -> None:
        """Reject padding of at least the input length: the graph omits that delayed term, unlike its source network."""
        pads = call.attributes.get("pads", [0] if call.node.op_type == "Conv" else call.get_constant(1))
        if (padding := int(np.max(pads))) >= self._tracer.length and self._tracer.length in call.get_ids().shape:
            raise self._tracer.create_error(
                f"it pads by {padding} samples, but the graph's input has only {self._tracer.length}: "
                "export it with a longer or a dynamic time axis, or give a window"
            )

    def _unroll_loop(self, call: NodeCall, scope: Mapping[str, GraphValue]) -> list[GraphValue]:
        """Replay each iteration. The tracer rerolls those of a loop over time."""
        body, trip_count, is_running = call.attributes["body"], call.get_constant(0, np.inf), call.get_constant(1, 1)
        carried = [value for value in call.inputs[2:] if value is not None]
        input_names, scanned = [value.name for value in body.input], []
        for iteration in count():
            if iteration >= trip_count or not is_running:
                break
            if iteration > MAX_TRACE_LENGTH:
                raise self._tracer.create_error(f"its Loop has more than {MAX_TRACE_LENGTH} iterations")
            inputs = dict(zip(input_names, [np.array(iteration, np.int64), np.array(True), *carried]))
            condition, *outputs = self.replay_graph(body, {**scope, **inputs})
            if isinstance(condition, TracedValue):
                raise self._tracer.create_error("the condition of its Loop depends on a signal")
            is_running, carried = condition, outputs[: len(carried)]
            scanned.append(outputs[len(carried) :])
        return [*carried, *(self._stack_values(call, values) for values in zip(*scanned))]

    def _stack_values(self, call: NodeCall, values: Sequence[GraphValue]) -> GraphValue:
        constants = [value for value in values if not isinstance(value, TracedValue)]
        if len(constants) == len(values):
            return np.stack(constants)
        return TracedValue(np.stack([call.convert_to_ids(value) for value in values]))
