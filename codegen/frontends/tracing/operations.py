"""The operations that the torch and ONNX importers share. Tensors are arrays of element ids."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from vibroc.codegen.frontends.tracing.element_ids import Pattern, find_time_axis
from vibroc.codegen.frontends.tracing.graph import GraphLowering
from vibroc.codegen.frontends.tracing.tracer import StreamingTracer, make_operation_key
from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering import layers
from vibroc.codegen.lowering.builder import UNLIMITED
from vibroc.core.signals import Array

MAX_EXPONENT = 16


def _apply_weights(tracer: StreamingTracer, rows: Array, weights: Array, bias: ArrayLike) -> Array:
    return tracer.apply_to_rows(
        rows,
        [len(weights)],
        lambda lowering, pattern: [lowering.add_affine(pattern, weights, bias)],
        lambda: make_operation_key("linear", [weights, bias]),
    )[0]


def apply_linear(tracer: StreamingTracer, x: Array, weights: Array, bias: ArrayLike = 0.0) -> Array:
    """Return x @ weights.T + bias."""
    return _apply_weights(tracer, x.reshape(-1, x.shape[-1]), weights, bias).reshape(*x.shape[:-1], len(weights))


def apply_convolution(
    tracer: StreamingTracer,
    x: Array,
    kernel: Array,
    bias: ArrayLike,
    padding: Sequence[int],
    dilation: int,
    group_count: int,
    stride: int,
) -> Array:
    """Convolve `x`, of shape (batch, channels, time), with `kernel`, of shape (outputs, channels / groups, taps)."""
    if x.ndim != 3 or kernel.ndim != 3:
        raise tracer.create_error("only convolutions along time are supported")
    sequence = tracer.remove_batch_axis(x, 0)
    if not tracer.is_windowed and find_time_axis(tracer.get_valid_times(sequence)) == 0:
        raise tracer.create_layout_error()
    if stride != 1 and not tracer.is_windowed:
        raise tracer.create_error(f"stride={stride} changes the sample rate, so it is supported only in a window")
    output_count, group_size, tap_count = kernel.shape
    weights = np.zeros((output_count, group_count, group_size, tap_count))
    weights[np.arange(output_count), np.arange(output_count) // (output_count // group_count)] = kernel
    padded = np.pad(sequence, [(0, 0), (padding[0], padding[1])])
    windows = sliding_window_view(padded, (tap_count - 1) * dilation + 1, axis=1)[:, ::stride, ::dilation]
    y = _apply_weights(tracer, windows.transpose(1, 0, 2), weights.reshape(output_count, -1), bias).T
    return np.broadcast_to(y, (len(x), *y.shape))


def add_tensors(tracer: StreamingTracer, terms: Sequence[tuple[ArrayLike, Array]], offset: ArrayLike = 0.0) -> Array:
    """Return the sum of gain * tensor over `terms`, plus `offset`."""

    def emit_sum(lowering: GraphLowering, pattern: Pattern, bias: Array, *gains: Array) -> Ref:
        return lowering.add_affine(pattern, np.hstack([np.diag(gain) for gain in gains]), bias)

    gains, tensors = zip(*terms)
    return tracer.apply_elementwise("sum", tensors, [offset, *gains], emit_sum)


def multiply_tensors(tracer: StreamingTracer, left: Array, right: Array) -> Array:
    def emit_product(lowering: GraphLowering, pattern: Pattern) -> Ref:
        size = len(pattern.signals) // 2
        factors = (lowering.gather_elements(pattern.slice_elements(span)) for span in np.s_[:size, size:])
        return lowering.builder.add_product(*factors)

    return tracer.apply_elementwise("product", [left, right], [], emit_product)


def apply_power(tracer: StreamingTracer, x: Array, exponent: Array) -> Array:
    """Return x**exponent, by repeated squaring."""
    if exponent.size != 1 or exponent.item() not in range(1, MAX_EXPONENT + 1):
        raise tracer.create_error(f"the exponent must be an integer from 1 to {MAX_EXPONENT}, not {exponent}")
    bits, squares = f"{int(exponent.item()):b}"[::-1], [x]
    for _ in bits[1:]:
        squares.append(multiply_tensors(tracer, squares[-1], squares[-1]))
    factors = [square for square, bit in zip(squares, bits) if bit == "1"]
    return reduce(lambda left, right: multiply_tensors(tracer, left, right), factors)


def reduce_axes(tracer: StreamingTracer, x: Array, axes: Sequence[int], is_mean: bool, keeps_axes: bool) -> Array:
    """Return the sum or the mean over `axes`."""
    moved = np.moveaxis(x, axes, range(len(axes)))
    slices = moved.reshape(-1, *moved.shape[len(axes) :])
    if (
        not tracer.is_windowed
        and find_time_axis(tracer.get_valid_times(slices)) == 0
        and len(slices) >= tracer.length > 1
    ):
        raise tracer.create_error("a sum or mean over all of time needs a window")
    y = add_tensors(tracer, [(1 / len(slices) if is_mean else 1.0, np.asarray(part)) for part in slices])
    return np.expand_dims(y, tuple(axes)) if keeps_axes else y


def apply_pooling(tracer: StreamingTracer, x: Array, size: int, stride: int, is_max: bool) -> Array:
    """Return the maximum or the mean of each `size` elements along the last axis."""
    if not tracer.is_windowed:
        raise tracer.create_error("pooling is supported only in a window")
    parts = list(np.moveaxis(sliding_window_view(x, size, axis=-1)[..., ::stride, :], -1, 0))
    if not is_max:
        return add_tensors(tracer, [(1 / size, part) for part in parts])

    def compute_maximum(left: Array, right: Array) -> Array:
        excess = apply_activation(tracer, "relu", add_tensors(tracer, [(1.0, right), (-1.0, left)]))
        return add_tensors(tracer, [(1.0, left), (1.0, excess)])

    return reduce(compute_maximum, parts)


def apply_activation(tracer: StreamingTracer, function: str, x: Array, alpha: float = 1.0, beta: float = 1.0) -> Array:
    """Apply one of the functions of `layers.add_activation`."""

    def emit_activation(lowering: GraphLowering, pattern: Pattern) -> Ref:
        return layers.add_activation(lowering.builder, function, lowering.gather_elements(pattern), alpha, beta)

    return tracer.apply_elementwise((function, alpha, beta), [x], [], emit_activation)


def apply_prelu(tracer: StreamingTracer, x: Array, slope: ArrayLike) -> Array:
    return add_tensors(tracer, [(slope, x), (1 - np.asarray(slope), apply_activation(tracer, "relu", x))])


def apply_clamp(tracer: StreamingTracer, x: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Limit `x`. An infinite limit has no effect."""

    def emit_clamp(lowering: GraphLowering, pattern: Pattern, low: Array, high: Array) -> Ref:
        return lowering.builder.add_clamp(lowering.gather_elements(pattern), low, high)

    return tracer.apply_elementwise("clamp", [x], [np.clip(a, -UNLIMITED, UNLIMITED) for a in (low, high)], emit_clamp)


def apply_batch_norm(
    tracer: StreamingTracer, x: Array, mean: Array, variance: Array, scale: Array, shift: Array, epsilon: float
) -> Array:
    gain = scale / np.sqrt(variance + epsilon)
    channel_shape = (-1, *[1] * (x.ndim - 2))
    return add_tensors(tracer, [(gain.reshape(channel_shape), x)], (shift - gain * mean).reshape(channel_shape))


def apply_layer_norm(
    tracer: StreamingTracer, x: Array, axis_count: int, scale: Array, shift: Array, epsilon: float
) -> Array:
    """Normalise over the last `axis_count` axes."""
    if not epsilon > 0:
        raise tracer.create_error(f"its epsilon must be positive, not {epsilon}")
    rows = x.reshape(-1, int(np.prod(x.shape[-axis_count:])))
    (y,) = tracer.apply_to_rows(
        rows,
        [rows.shape[1]],
        lambda lowering, pattern: [layers.add_layer_norm(lowering.builder, lowering.gather_elements(pattern), epsilon)],
        lambda: ("layer_norm", epsilon),
    )
    return add_tensors(tracer, [(scale, y.reshape(x.shape))], shift)
