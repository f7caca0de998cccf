"""Replays the torch functions that a forward pass calls on element ids."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from vibroc.codegen.frontends.torch_modes import DATA_MOVEMENTS, get_function_name, iterate_tensors
from vibroc.codegen.frontends.tracing import operations
from vibroc.codegen.frontends.tracing.recurrence import apply_recurrent_layer
from vibroc.codegen.frontends.tracing.tracer import StreamingTracer
from vibroc.codegen.lowering.layers import MIN_SOFTPLUS_THRESHOLD, Cell
from vibroc.core.signals import Array

_CASTS = {"bfloat16", "cpu", "double", "float", "half", "to", "type", "type_as"}
# Functions of the shape or type of a tensor, and not of its values.
_QUERIES = {"__len__", "dim", "is_contiguous", "is_floating_point", "ndimension", "numel", "size"}
_CELL_KINDS = {"gru": "gru", "lstm": "lstm", "rnn_tanh": "tanh", "rnn_relu": "relu"}
_ALIASES = {
    "alpha_dropout": "dropout", "dropout1d": "dropout", "dropout2d": "dropout", "clip": "clamp", "mm": "matmul",
    "iadd": "add", "radd": "add", "isub": "sub", "subtract": "sub", "imul": "mul", "rmul": "mul", "multiply": "mul",
    "divide": "div", "truediv": "div", "itruediv": "div",
}  # fmt: skip
_PAD_MODES: dict[str, Any] = {"replicate": "edge", "reflect": "reflect", "circular": "wrap"}


def to_array(value: Any) -> Array:
    """Return a float64 copy of a tensor or a number."""
    return np.array(value.detach().cpu().double().numpy() if isinstance(value, Tensor) else value, np.float64)


def convert_cell(kind: str, weights: Sequence[Tensor], initial: Any = (0.0, 0.0)) -> Cell:
    """Return one recurrent layer from its parameters in torch's order. The biases may be absent."""
    input_weights, state_weights, *biases = map(to_array, weights)
    input_bias, state_bias = biases or [np.zeros(len(input_weights))] * 2
    return Cell(kind, input_weights, state_weights, input_bias, state_bias, initial)


class TorchRecorder(TorchFunctionMode):
    """Keeps a tensor of ids beside each tensor that depends on the input. Views share ids as they share values.

    A method `on_f` has the signature of the torch function `f`, and returns the ids of its result.
    """

    def __init__(self, tracer: StreamingTracer) -> None:
        super().__init__()
        self.tracer = tracer
        self._traced: dict[int, tuple[Tensor, Tensor]] = {}  # the reference to each tensor keeps its id() unique

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, get_function_name(func)
        is_factory = name.startswith("new_") or name.endswith("_like")
        operands = args[:1] if name in _CASTS or name.endswith("_as") else (args, kwargs)
        if name in _QUERIES or is_factory or not any(map(self.is_traced, iterate_tensors(operands))):
            return func(*args, **kwargs)
        if name in ("__setitem__", "copy_") and not self.is_traced(args[0]):
            self.set_ids(args[0], np.zeros(args[0].shape, np.int64))
        if name in DATA_MOVEMENTS or name in ("__setitem__", "copy_"):
            return self._move_data(func, name, args, kwargs)
        ids = self._record_call(name, args, kwargs)  # before an in-place function overwrites a constant operand
        result = func(*args, **kwargs)
        for tensor, tensor_ids in zip(iterate_tensors(result), ids):
            if not tensor.is_floating_point():
                raise self.tracer.create_error(f"{name} to {tensor.dtype} is not supported")
            self.set_ids(tensor, tensor_ids)
        return result

    def _move_data(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        if name == "__get__" and not isinstance(result, Tensor):
            return result
        if name.endswith("_as"):
            args = args[0], torch.zeros_like(args[1])
        elif name == "__setitem__" and not isinstance(args[2], Tensor):
            args = *args[:2], torch.tensor(float(args[2]))
        id_args, id_kwargs = tree_map(self._substitute_ids, (args, kwargs))
        for tensor, ids in zip(iterate_tensors(result), iterate_tensors(func(*id_args, **id_kwargs))):
            self._traced[id(tensor)] = tensor, ids
        return result

    def _substitute_ids(self, item: Any) -> Any:
        if self.is_traced(item):
            return self._traced[id(item)][1]
        if not (isinstance(item, Tensor) and item.is_floating_point()):
            return item.cpu() if isinstance(item, Tensor) else item
        if item.any():
            raise self.tracer.create_error("only zeros can be joined to a signal")
        return torch.zeros(item.shape, dtype=torch.int64)

    def _record_call(self, name: str, args: Any, kwargs: Any) -> Sequence[Array]:
        function = _ALIASES.get(name.strip("_"), name.strip("_"))
        if name in _CASTS:
            return [self.get_ids(args[0])]
        if function in ("relu", "tanh", "sigmoid", "silu", "erf"):
            return [operations.apply_activation(self.tracer, function, self.get_ids([*args, *kwargs.values()][0]))]
        try:
            if kind := _CELL_KINDS.get(function.removesuffix("_cell")):
                record = self._record_cell if function.endswith("_cell") else self._record_layers
                return record(kind, *args, **kwargs)
            if handler := getattr(self, f"on_{function}", None):
                return [handler(*args, **kwargs)]
        except TypeError as error:
            raise self.tracer.create_error(f"this form of {name} is not supported") from error
        raise self.tracer.create_error(f"{name} is not supported")

    def is_traced(self, value: Any) -> bool:
        return id(value) in self._traced

    def set_ids(self, tensor: Tensor, ids: Array) -> None:
        if not self.is_traced(tensor):
            self._traced[id(tensor)] = tensor, torch.empty_like(tensor, dtype=torch.int64, device="cpu")
        self._traced[id(tensor)][1].copy_(torch.from_numpy(np.array(ids).reshape(tensor.shape)))

    def get_ids(self, tensor: Tensor) -> Array:
        if not self.is_traced(tensor):
            raise self.tracer.create_error("it takes a constant where a signal is expected")
        return self._traced[id(tensor)][1].numpy().copy()

    def _get_constant(self, value: Any, default: float = 0.0) -> Array:
        if self.is_traced(value):
            raise self.tracer.create_error("it takes a signal where a constant is expected")
        return to_array(default if value is None else value)

    def on_linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Array:
        weights = np.atleast_2d(self._get_constant(weight))
        return operations.apply_linear(self.tracer, self.get_ids(input), weights, self._get_constant(bias))

    def on_matmul(self, input: Tensor, other: Tensor) -> Array:
        if other.ndim > 2:
            raise self.tracer.create_error("only the product with a constant matrix or vector is supported")
        return operations.apply_linear(self.tracer, self.get_ids(input), np.atleast_2d(self._get_constant(other).T))

    def on_conv1d(
        self, input: Tensor, weight: Tensor, bias: Any = None, stride: Any = 1, padding: Any = 0,
        dilation: Any = 1, groups: int = 1,
    ) -> Array:  # fmt: skip
        dilation, stride = int(np.ravel(dilation)[0]), int(np.ravel(stride)[0])
        span = dilation * (weight.shape[-1] - 1)
        named_paddings = {"valid": (0, 0), "same": (span // 2, span - span // 2)}
        sides = named_paddings[padding] if isinstance(padding, str) else (int(np.ravel(padding)[0]),) * 2
        x, kernel = self.get_ids(input).reshape(-1, *input.shape[-2:]), self._get_constant(weight)
        return operations.apply_convolution(
            self.tracer, x, kernel, self._get_constant(bias), sides, dilation, groups, stride
        )

    def _apply_pooling(self, is_max: bool, input: Tensor, kernel_size: Any, stride: Any, has_options: Any) -> Array:
        if has_options:
            raise self.tracer.create_error("pooling with padding, dilation or ceil_mode is not supported")
        size, step = (int(np.ravel(value)[0]) for value in (kernel_size, stride or kernel_size))
        return operations.apply_pooling(self.tracer, self.get_ids(input), size, step, is_max)

    def on_avg_pool1d(
        self, input: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> Array:  # fmt: skip
        return self._apply_pooling(False, input, kernel_size, stride, np.any(padding) or ceil_mode)

    def on_max_pool1d(
        self, input: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
        ceil_mode: bool = False, return_indices: bool = False,
    ) -> Array:  # fmt: skip
        has_options = np.any(padding) or np.max(dilation) > 1 or ceil_mode
        return self._apply_pooling(True, input, kernel_size, stride, has_options)

    def on_adaptive_avg_pool1d(self, input: Tensor, output_size: Any) -> Array:
        size, remainder = divmod(input.shape[-1], int(np.ravel(output_size)[0]))
        if remainder:
            raise self.tracer.create_error(f"output_size={output_size} does not divide the length {input.shape[-1]}")
        return self._apply_pooling(False, input, size, size, False)

    def on_pad(self, input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Array:
        if value:
            raise self.tracer.create_error(f"padding with the constant {value} is not supported")
        if mode == "constant":
            return nn.functional.pad(torch.from_numpy(self.get_ids(input)), pad).numpy()
        widths = np.reshape([*pad, *[0] * (2 * input.ndim - len(pad))], (-1, 2))[::-1]
        return np.pad(self.get_ids(input), widths, _PAD_MODES[mode])

    def on_batch_norm(
        self, input: Tensor, running_mean: Any, running_var: Any, weight: Any = None, bias: Any = None,
        training: bool = False, momentum: float = 0.1, eps: float = 1e-5,
    ) -> Array:  # fmt: skip
        if training:
            raise self.tracer.create_error("it uses the statistics of the batch")
        mean, variance, shift = map(self._get_constant, (running_mean, running_var, bias))
        scale = self._get_constant(weight, 1)
        return operations.apply_batch_norm(self.tracer, self.get_ids(input), mean, variance, scale, shift, eps)

    def on_layer_norm(
        self, input: Tensor, normalized_shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
    ) -> Array:
        scale, shift = self._get_constant(weight, 1), self._get_constant(bias)
        return operations.apply_layer_norm(self.tracer, self.get_ids(input), len(normalized_shape), scale, shift, eps)

    def on_dropout(self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Array:
        if training and p:
            raise self.tracer.create_error("its dropout is active in evaluation mode")
        return self.get_ids(input)

    def on_elu(self, input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Array:
        return operations.apply_activation(self.tracer, "elu", self.get_ids(input), alpha)

    def on_leaky_relu(self, input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Array:
        return operations.apply_activation(self.tracer, "leaky_relu", self.get_ids(input), negative_slope)

    def on_gelu(self, input: Tensor, approximate: str = "none") -> Array:
        function = "gelu" if approximate == "none" else "gelu_tanh"
        return operations.apply_activation(self.tracer, function, self.get_ids(input))

    def on_prelu(self, input: Tensor, weight: Tensor) -> Array:
        slope = self._get_constant(weight).reshape(-1, *[1] * (input.ndim - 2))
        return operations.apply_prelu(self.tracer, self.get_ids(input), slope)

    def on_abs(self, input: Tensor) -> Array:
        return operations.apply_prelu(self.tracer, self.get_ids(input), -1.0)

    def on_softplus(self, input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Array:
        if threshold < MIN_SOFTPLUS_THRESHOLD:
            raise self.tracer.create_error(f"threshold={threshold} makes it discontinuous")
        y = operations.apply_activation(self.tracer, "softplus", self._add_terms((beta, input)))
        return operations.add_tensors(self.tracer, [(1 / beta, y)])

    def on_clamp(self, input: Tensor, min: Any = None, max: Any = None) -> Array:
        low, high = self._get_constant(min, -np.inf), self._get_constant(max, np.inf)
        return operations.apply_clamp(self.tracer, self.get_ids(input), low, high)

    def on_hardtanh(self, input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Array:
        return self.on_clamp(input, min_val, max_val)

    def on_relu6(self, input: Tensor, inplace: bool = False) -> Array:
        return self.on_clamp(input, 0, 6)

    def _add_terms(self, *terms: tuple[Any, Any]) -> Array:
        """Return the sum of gain * operand, where an operand is a signal or a constant."""
        offset = sum(gain * self._get_constant(value) for gain, value in terms if not self.is_traced(value))
        signals = [(gain, self.get_ids(value)) for gain, value in terms if self.is_traced(value)]
        return operations.add_tensors(self.tracer, signals, offset)

    def on_add(self, input: Any, other: Any, alpha: float = 1) -> Array:
        return self._add_terms((1, input), (alpha, other))

    def on_sub(self, input: Any, other: Any, alpha: float = 1) -> Array:
        return self._add_terms((1, input), (-alpha, other))

    def on_rsub(self, input: Any, other: Any) -> Array:
        return self._add_terms((-1, input), (1, other))

    def on_neg(self, input: Tensor) -> Array:
        return self._add_terms((-1, input))

    def on_mul(self, input: Any, other: Any) -> Array:
        if self.is_traced(input) and self.is_traced(other):
            return operations.multiply_tensors(self.tracer, self.get_ids(input), self.get_ids(other))
        signal, gain = (input, other) if self.is_traced(input) else (other, input)
        return self._add_terms((self._get_constant(gain), signal))

    def on_div(self, input: Any, other: Any) -> Array:
        return self._add_terms((1 / self._get_constant(other), input))

    def on_pow(self, input: Tensor, exponent: Any) -> Array:
        return operations.apply_power(self.tracer, self.get_ids(input), self._get_constant(exponent))

    def on_square(self, input: Tensor) -> Array:
        return self.on_pow(input, 2)

    def _reduce_tensor(
        self, is_mean: bool, input: Tensor, dim: Any = None, keepdim: bool = False, axis: Any = None,
        keepdims: bool = False, dtype: Any = None,
    ) -> Array:  # fmt: skip
        axes = next((np.ravel(given).tolist() for given in (dim, axis) if given is not None), range(input.ndim))
        return operations.reduce_axes(self.tracer, self.get_ids(input), axes, is_mean, keepdim or keepdims)

    def on_sum(self, *args: Any, **kwargs: Any) -> Array:
        return self._reduce_tensor(False, *args, **kwargs)

    def on_mean(self, *args: Any, **kwargs: Any) -> Array:
        return self._reduce_tensor(True, *args, **kwargs)

    def _apply_cell(
        self, kind: str, weights: Sequence[Tensor], x: Array, states: Sequence[Tensor], index: Any
    ) -> list[Array]:
        """Apply one layer to the ids `x`. Its previous states are `index` of each of `states`."""
        if any(map(self.is_traced, states)):
            state_ids = [self._substitute_ids(state).numpy()[index] for state in states]
            return apply_recurrent_layer(self.tracer, convert_cell(kind, weights), x, state_ids)
        initial = [to_array(state)[index][0] for state in (states[0], states[-1])]
        return apply_recurrent_layer(self.tracer, convert_cell(kind, weights, tuple(initial)), x)

    def _record_cell(self, kind: str, x: Tensor, state: Any, *weights: Tensor | None) -> list[Array]:
        parameters = [weight for weight in weights if weight is not None]
        return self._apply_cell(kind, parameters, self.get_ids(x)[None], list(iterate_tensors(state)), ...)

    def _record_layers(
        self, kind: str, x: Tensor, state: Any, weights: Sequence[Tensor], has_bias: bool, layer_count: int,
        dropout: float, training: bool, is_bidirectional: bool, is_batch_first: bool,
    ) -> list[Array]:  # fmt: skip
        weights_per_layer = 4 if has_bias else 2
        if is_bidirectional:
            raise self.tracer.create_error("a bidirectional layer is not causal")
        if len(weights) != weights_per_layer * layer_count:
            raise self.tracer.create_error("proj_size is not supported")
        ids = self.get_ids(x).swapaxes(0, 1) if is_batch_first else self.get_ids(x)
        final_states = []
        for layer, parameters in enumerate(batched(weights, weights_per_layer, strict=True)):
            sequences = self._apply_cell(kind, parameters, ids, list(iterate_tensors(state)), layer)
            ids = sequences[0]
            final_states.append([sequence[-1] for sequence in sequences])
        return [ids.swapaxes(0, 1) if is_batch_first else ids, *map(np.stack, zip(*final_states))]
