"""Import of ONNX files."""

import os
from collections.abc import Iterator
from copy import deepcopy, replace
from typing import Any

import numpy as np

from vibroc.codegen.frontends.request import ImportRequest
from vibroc.codegen.frontends.tracing.errors import LayoutError
from vibroc.codegen.frontends.tracing.layout_search import import_network
from vibroc.codegen.frontends.tracing.source import MAX_PLAUSIBLE_LAG, SEQUENCE_LAYOUTS, InputFormat, MemoryBound
from vibroc.codegen.frontends.tracing.tracer import StreamingTracer
from vibroc.codegen.ir.program import Program
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
try:
    import onnx
    import onnxruntime

    from vibroc.codegen.frontends.onnx_node import TracedValue
    from vibroc.codegen.frontends.onnx_operators import RECURRENT_OPERATORS
    from vibroc.codegen.frontends.onnx_replay import DATA_MOVEMENTS, GraphReplay
except ImportError as missing:
    raise ModelError("reading ONNX needs two more packages: run `pip install onnx onnxruntime`") from missing


def _get_declared_shape(value: onnx.ValueInfoProto) -> list[int | None]:
    """Return the dimensions, with None for a dynamic one."""
    return [dimension.dim_value if dimension.dim_value > 0 else None for dimension in value.type.tensor_type.shape.dim]


def _iterate_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _iterate_graphs(attribute.g)


def _list_lags(graph: onnx.GraphProto) -> Iterator[int]:
    """Yield for each node the largest of its constant integers and dimensions that could be a number of samples."""
    tensors = {tensor.name: tensor for subgraph in _iterate_graphs(graph) for tensor in subgraph.initializer}
    nodes = [node for subgraph in _iterate_graphs(graph) for node in subgraph.node]
    tensors |= {node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"}
    for node in nodes:
        integers = [n for attribute in node.attribute for n in attribute.ints]
        integers += [node.attribute[0].i] if node.op_type == "Constant" else []
        for tensor in (tensors[name] for name in node.input if name in tensors):
            if tensor.data_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64):
                integers += onnx.numpy_helper.to_array(tensor).ravel().tolist()
            elif node.op_type == "Conv" and len(tensor.dims) > 2:
                dilations = [n for attribute in node.attribute if attribute.name == "dilations" for n in attribute.ints]
                integers.append(max(tensor.dims[2:]) * max(dilations, default=1))
            elif node.op_type in DATA_MOVEMENTS:
                integers += tensor.dims
        yield max((abs(n) for n in integers if abs(n) <= MAX_PLAUSIBLE_LAG), default=0)


def _create_session(model: onnx.ModelProto, input_name: str) -> Any:
    """Return a session that accepts any dimensions of the input, so that a single-step graph can run for longer."""
    model = deepcopy(model)
    del model.graph.value_info[:]
    for value in (*model.graph.output, *(value for value in model.graph.input if value.name == input_name)):
        for dimension in value.type.tensor_type.shape.dim:
            dimension.Clear()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


class _OnnxSource:
    """The first input of the graph is the signal. Any others are recurrent states, which start at zero."""

    framework = "ONNX Runtime"

    def __init__(self, model: onnx.ModelProto) -> None:
        initialised = {tensor.name for tensor in model.graph.initializer}
        self.signal, *states = (value for value in model.graph.input if value.name not in initialised)
        self._model, self._session = model, _create_session(model, self.signal.name)
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(self.signal.type.tensor_type.elem_type)
        self._states = {s.name: np.zeros([size or 1 for size in _get_declared_shape(s)], self._dtype) for s in states}
        self.tolerance = 2e-2 if self._dtype == np.float16 else 2e-4

    def validate_state_inputs(self) -> None:
        nodes = self._model.graph.node
        state_names = {name for node in nodes if node.op_type in RECURRENT_OPERATORS for name in node.input[5:7]}
        for node in reversed(nodes):
            if node.op_type in DATA_MOVEMENTS and state_names & set(node.output):
                state_names.update(node.input)
        if other_names := self._states.keys() - state_names:
            raise ModelError(
                f"the graph's input {min(other_names)!r} is not the state of a GRU, LSTM or RNN: "
                "concatenate all signals into one input. If it is a constant, the exporter has left out its value, "
                "as Keras's model.export does for Normalization: use tf2onnx.convert.from_keras"
            )

    def evaluate_network(self, x: Array) -> Array:
        try:
            outputs = self._session.run(None, self._states | {self.signal.name: x.astype(self._dtype)})
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base class
            raise LayoutError(f"an input of shape {x.shape} fails: {' '.join(str(error).split())}") from error
        return np.asarray(outputs[0], np.float64)

    def compute_memory_bound(self, x: Array) -> MemoryBound:
        lags = [0, *_list_lags(self._model.graph)]
        return MemoryBound(max(lags), sum(lags))

    def trace_network(self, tracer: StreamingTracer, ids: Array, input_format: InputFormat) -> Array:
        replay = GraphReplay(self._model, tracer, input_format.length is not None and not tracer.is_windowed)
        y = replay.replay_graph(self._model.graph, {**self._states, self.signal.name: TracedValue(ids)})[0]
        if not isinstance(y, TracedValue):
            raise ModelError("the graph's first output does not depend on its first input")
        return y.ids


def _list_input_formats(shape: list[int | None], request: ImportRequest) -> list[InputFormat]:
    """Return each interpretation of the declared input `shape`, likeliest first."""
    matrix_layouts = ["bf"] if shape[:1] == [1] else ["bf", "tc"]
    layouts = [request.layout] if request.layout else [*matrix_layouts, *SEQUENCE_LAYOUTS]
    formats: dict[InputFormat, bool] = {}  # whether the shape declares the channel count
    for layout in (layout for layout in layouts if len(layout) == len(shape)):
        sizes, length = dict(zip(layout, shape)), request.window or 1
        if layout == "bf":
            if (feature_count := sizes["f"] or 0) % length:
                continue
            sizes |= {"t": length, "c": feature_count // length or None}
        channel_count = sizes["c"] or request.input_count or 1
        if request.input_count in (None, channel_count) and request.window in (None, sizes["t"] or request.window):
            input_format = InputFormat(layout, channel_count, sizes["t"] or request.window, sizes.get("b", 1))
            if sizes["t"] == 1 and not request.window and layout != "bf":  # one sample would show no memory
                formats[replace(input_format, length=None)] = sizes["c"] is not None
            formats[input_format] = sizes["c"] is not None
    # A dynamic axis is taken for the channels only if no fixed one can be.
    candidates = [input_format for input_format, is_declared in formats.items() if is_declared] or list(formats)
    return sorted(candidates, key=lambda input_format: (input_format.batch_size or 1) > 1)


def import_onnx(source: Any, request: ImportRequest) -> Program:
    try:
        network = _OnnxSource(source if isinstance(source, onnx.ModelProto) else onnx.load(source, format="protobuf"))
    except Exception as error:  # protobuf's and ONNX Runtime's exceptions share no narrower base class
        name = "the graph" if isinstance(source, onnx.ModelProto) else source
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise ModelError(f"cannot read {name} as ONNX: {cause}") from error
    network.validate_state_inputs()
    shape = _get_declared_shape(network.signal)
    if len(shape) == 2 and request.layout in (None, "bf") and request.input_count and not request.window:
        window = (shape[1] or 0) // request.input_count  # more features than channels can only be a flat window
        request = replace(request, window=window if window > 1 else None)
    return import_network(network, request, [_list_input_formats(shape, request)])
