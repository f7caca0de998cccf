"""The ONNX operators that compute, in terms of the tracer's operations."""

import numpy as np
import onnx

from vibroc.codegen.frontends.onnx_node import NodeCall
from vibroc.codegen.frontends.tracing import operations
from vibroc.codegen.frontends.tracing.recurrence import apply_recurrent_layer
from vibroc.codegen.lowering.layers import ActivationSpec, Cell
from vibroc.core.signals import Array

# By ONNX's name: the function of `add_activation`, and the defaults of those of alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "affine": ("affine", (1.0, 0.0)),
    "elu": ("elu", (1.0,)),
    "erf": ("erf", ()),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "relu": ("relu", ()),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
    "sigmoid": ("sigmoid", ()),
    "softplus": ("softplus", ()),
    "tanh": ("tanh", ()),
}
# The standard activations, and the index in ONNX's order of each of torch's gates.
RECURRENT_OPERATORS = {
    "GRU": (["sigmoid", "tanh"], [1, 0, 2]),
    "LSTM": (["sigmoid", "tanh", "tanh"], [0, 2, 3, 1]),
    "RNN": (["tanh"], [0]),
}
_FLOAT_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


def apply_operator(call: NodeCall) -> list[Array]:
    """Return the ids of the outputs of a node with a traced input."""
    if call.node.op_type in RECURRENT_OPERATORS:
        return _apply_recurrent_operator(call)
    if call.node.op_type in ("Add", "Sub", "Sum", "Mul"):
        return [_apply_arithmetic(call)]
    return [_apply_unary_operator(call, call.get_ids())]


def _apply_arithmetic(call: NodeCall) -> Array:
    traced = [index for index in range(len(call.inputs)) if call.is_traced(index)]
    constants = [index for index in range(len(call.inputs)) if index not in traced]
    if call.node.op_type == "Mul":
        if constants:
            return operations.add_tensors(call.tracer, [(call.get_constant(constants[0]), call.get_ids(traced[0]))])
        return operations.multiply_tensors(call.tracer, call.get_ids(0), call.get_ids(1))
    signs = [1, -1] if call.node.op_type == "Sub" else [1] * len(call.inputs)
    offset = sum(signs[index] * call.get_constant(index) for index in constants)
    return operations.add_tensors(call.tracer, [(signs[index], call.get_ids(index)) for index in traced], offset)


def _apply_unary_operator(call: NodeCall, x: Array) -> Array:
    """Apply an operator whose only traced input is its first, `x`."""
    tracer, operator, attributes = call.tracer, call.node.op_type, call.attributes
    if operator.lower() in _ACTIVATIONS:
        function, defaults = _ACTIVATIONS[operator.lower()]
        parameters = (attributes.get(name, default) for name, default in zip(("alpha", "beta"), defaults))
        return operations.apply_activation(tracer, function, x, *parameters)
    match operator:
        case "Gelu":
            is_approximate = attributes.get("approximate") == b"tanh"
            return operations.apply_activation(tracer, "gelu_tanh" if is_approximate else "gelu", x)
        case "PRelu" | "Abs":
            return operations.apply_prelu(tracer, x, call.get_constant(1, -1.0))
        case "Clip":
            low, high = attributes.get("min", -np.inf), attributes.get("max", np.inf)
            return operations.apply_clamp(tracer, x, call.get_constant(1, low), call.get_constant(2, high))
        case "Dropout" if not call.get_constant(2):
            return x
        case "Cast" if attributes["to"] in _FLOAT_TYPES:
            return x
        case "Neg" | "Div":
            return operations.add_tensors(tracer, [(1 / call.get_constant(1, -1.0), x)])
        case "Pow":
            return operations.apply_power(tracer, x, call.get_constant(1))
        case "ReduceSum" | "ReduceMean":
            axes = call.get_constant(1, attributes.get("axes", [])).astype(int).ravel().tolist() or range(x.ndim)
            return operations.reduce_axes(tracer, x, axes, operator == "ReduceMean", attributes.get("keepdims", 1))
        case "MatMul" if call.get_constant(1).ndim <= 2:
            y = operations.apply_linear(tracer, x, np.atleast_2d(call.get_constant(1).T))
            return y if call.get_constant(1).ndim == 2 else y[..., 0]
        case "Gemm":
            weights = call.get_constant(1) * attributes.get("alpha", 1)
            x, weights = x.T if attributes.get("transA") else x, weights if attributes.get("transB") else weights.T
            if call.is_traced(2):
                terms = [
                    (1.0, operations.apply_linear(tracer, x, weights)),
                    (attributes.get("beta", 1), call.get_ids(2)),
                ]
                return operations.add_tensors(tracer, terms)
            return operations.apply_linear(
                tracer, x, weights, np.ravel(call.get_constant(2)) * attributes.get("beta", 1)
            )
        case "LinearRegressor" if attributes.get("post_transform", b"NONE") == b"NONE":
            weights = np.reshape(attributes["coefficients"], (attributes.get("targets", 1), -1))
            return operations.apply_linear(tracer, x, weights, attributes.get("intercepts", 0.0))
        case "Scaler":
            scale = np.asarray(attributes["scale"])
            return operations.add_tensors(tracer, [(scale, x)], -scale * attributes["offset"])
        case "BatchNormalization" if not attributes.get("training_mode"):
            scale, shift, mean, variance = map(call.get_constant, range(1, 5))
            return operations.apply_batch_norm(tracer, x, mean, variance, scale, shift, attributes.get("epsilon", 1e-5))
        case "LayerNormalization":
            axis_count, epsilon = x.ndim - attributes.get("axis", -1) % x.ndim, attributes.get("epsilon", 1e-5)
            return operations.apply_layer_norm(
                tracer, x, axis_count, call.get_constant(1), call.get_constant(2), epsilon
            )
        case "GlobalAveragePool":
            return operations.reduce_axes(tracer, x, range(2, x.ndim), True, True)
        case "AveragePool" | "MaxPool" if x.ndim == 3:
            has_padding = any(attributes.get("pads", ())) or attributes.get("auto_pad", b"").startswith(b"SAME")
            if has_padding or attributes.get("dilations", [1]) != [1] or attributes.get("ceil_mode"):
                raise tracer.create_error("pooling with padding, dilation or ceil_mode is not supported")
            (size,), (stride,) = attributes["kernel_shape"], attributes.get("strides", [1])
            return operations.apply_pooling(tracer, x, size, stride, operator == "MaxPool")
        case "Conv":
            return _apply_convolution(call, x)
    raise tracer.create_error(f"{operator} is not supported")


def _apply_convolution(call: NodeCall, x: Array) -> Array:
    """Keras writes a Conv1D as a two-dimensional convolution with one spatial axis of size 1."""
    kernel, attributes, rank = call.get_constant(1), call.attributes, x.ndim - 2
    pads = np.reshape(attributes.get("pads", [0] * 2 * rank), (2, rank))
    is_used = (np.array(x.shape[2:]) > 1) | (np.array(kernel.shape[2:]) > 1) | pads.any(axis=0)
    if is_used.sum() > 1:
        raise call.tracer.create_error("only convolutions along time are supported")
    axis = int(is_used.argmax())
    dilation, stride = (attributes.get(name, [1] * rank)[axis] for name in ("dilations", "strides"))
    x, kernel, padding = x.reshape(*x.shape[:2], -1), kernel.reshape(*kernel.shape[:2], -1), pads[:, axis].tolist()
    if (auto_pad := attributes.get("auto_pad", b"")).startswith(b"SAME"):
        total = max(0, dilation * (kernel.shape[2] - 1) - (x.shape[2] - 1) % stride)
        padding = [total // 2, total - total // 2][:: -1 if auto_pad == b"SAME_LOWER" else 1]
    y = operations.apply_convolution(
        call.tracer, x, kernel, call.get_constant(2), padding, dilation, attributes.get("group", 1), stride
    )
    return y.reshape(*y.shape[:2], *np.where(np.arange(rank) == axis, -1, 1))


def _parse_activations(call: NodeCall, standard_names: list[str]) -> tuple[ActivationSpec, ...]:
    """Return the activations of a recurrent operator, or nothing if they are the standard ones."""
    names = [name.decode().lower() for name in call.attributes.get("activations", [])][: len(standard_names)]
    if names in ([], standard_names):
        return ()
    # Each list of parameters has entries only for the functions that take that parameter.
    parameter_lists = [iter(call.attributes.get(name, ())) for name in ("activation_alpha", "activation_beta")]
    activations = []
    for name in names:
        if name not in _ACTIVATIONS:
            raise call.tracer.create_error(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name]
        alpha, beta, *_ = *map(next, parameter_lists, defaults), 1.0, 1.0
        activations.append((function, alpha, beta))
    return tuple(activations)


def _apply_recurrent_operator(call: NodeCall) -> list[Array]:
    operator, attributes = call.node.op_type, call.attributes
    standard_names, gate_order = RECURRENT_OPERATORS[operator]
    if attributes.get("direction", b"forward") != b"forward":
        raise call.tracer.create_error("a layer that runs backwards is not causal")
    if "clip" in attributes or attributes.get("input_forget") or call.get_constant(7).any():
        raise call.tracer.create_error("clip, input_forget and peepholes are not supported")
    gru_kind = "gru" if attributes.get("linear_before_reset") else "gru_reset_first"
    kind = {"RNN": "tanh", "LSTM": "lstm", "GRU": gru_kind}[operator]

    def reorder_gates(stacked: Array) -> Array:
        return np.concatenate([np.split(stacked, len(gate_order))[gate] for gate in gate_order])

    weights = call.get_constant(1)[0], call.get_constant(2)[0]
    biases = np.split(call.get_constant(3, np.zeros((1, 2 * len(weights[0]))))[0], 2)
    input_weights, state_weights, input_bias, state_bias = map(reorder_gates, (*weights, *biases))
    size, is_batch_first = state_weights.shape[1], attributes.get("layout", 0)
    states = [call.get_ids(index).reshape(-1, size) for index in (5, 6) if call.is_traced(index)]
    hidden, cell_state = (0.0 if states else call.get_constant(index).ravel()[:size] for index in (5, 6))
    activations = _parse_activations(call, standard_names)
    cell = Cell(kind, input_weights, state_weights, input_bias, state_bias, (hidden, cell_state), activations)
    x = call.get_ids().swapaxes(0, 1) if is_batch_first else call.get_ids()
    sequences = apply_recurrent_layer(call.tracer, cell, x, states)
    outputs = [sequences[0][:, None], *(sequence[-1:] for sequence in sequences)]
    return [np.moveaxis(y, -2, 0) for y in outputs] if is_batch_first else outputs
