"""Import of torch modules. The module's own `forward` runs, and each torch function that it calls is recorded."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vibroc.codegen.frontends.request import ImportRequest
from vibroc.codegen.frontends.torch_modes import HALF_DTYPES, Float32Mode, MemoryBoundMode, iterate_tensors
from vibroc.codegen.frontends.torch_recorder import TorchRecorder, to_array
from vibroc.codegen.frontends.tracing.errors import LayoutError
from vibroc.codegen.frontends.tracing.layout_search import import_network
from vibroc.codegen.frontends.tracing.source import SEQUENCE_LAYOUTS, InputFormat, MemoryBound
from vibroc.codegen.frontends.tracing.tracer import StreamingTracer
from vibroc.codegen.ir.program import Program
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

_MAX_GUESSED_CHANNELS = 8


@contextmanager
def _track_layers(
    module: nn.Module, set_name: Callable[[str], None] = lambda name: None
) -> Iterator[list[tuple[str, nn.Module]]]:
    """Yield the stack of the (name, module) pairs that are running. `set_name` gets the innermost name."""
    stack: list[tuple[str, nn.Module]] = []

    def push_layer(path: str, layer: nn.Module, *_: Any) -> None:
        stack.append((f"{path} ({type(layer).__name__})" if path else type(layer).__name__, layer))
        set_name(stack[-1][0])

    def pop_layer(*_: Any) -> None:
        stack.pop()
        set_name(stack[-1][0] if stack else "output")

    with ExitStack() as hooks:
        for path, layer in module.named_modules():
            hooks.enter_context(layer.register_forward_pre_hook(partial(push_layer, path)))
            hooks.enter_context(layer.register_forward_hook(pop_layer))
        yield stack


class _TorchSource:
    framework, tolerance = "torch", 2e-4

    def __init__(self, module: nn.Module) -> None:
        weights = [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
        self._module, self._has_half_weights = module, any(tensor.dtype in HALF_DTYPES for tensor in weights)
        first_weight = weights[0] if weights else torch.zeros(0)
        self._dtype, self._device = torch.promote_types(first_weight.dtype, torch.float32), first_weight.device

    def _create_tensor(self, x: Array) -> Tensor:
        return torch.tensor(x, dtype=self._dtype, device=self._device)

    def _call_module(self, x: Tensor) -> Tensor:
        """Return the first tensor that the module returns."""
        with Float32Mode() if self._has_half_weights else nullcontext():
            y = next(iterate_tensors(self._module(x)), None)
        if y is None:
            raise ModelError("the module does not return a tensor")
        return y

    def evaluate_network(self, x: Array) -> Array:
        try:
            return to_array(self._call_module(self._create_tensor(x)))
        except ModelError:
            raise
        except Exception as error:  # the user's forward may fail in any way on a shape that it does not expect
            raise LayoutError(f"an input of shape {x.shape} fails: {' '.join(str(error).split())}") from error

    def compute_memory_bound(self, x: Array) -> MemoryBound:
        tensor = self._create_tensor(x)
        with _track_layers(self._module) as layers, MemoryBoundMode(self._module, layers) as mode:
            self._call_module(tensor)
        return mode.get_bound()

    def trace_network(self, tracer: StreamingTracer, ids: Array, input_format: InputFormat) -> Array:
        self.evaluate_network(np.zeros(ids.shape))  # separates the module's own errors from those of tracing
        x, recorder = self._create_tensor(np.zeros(ids.shape)), TorchRecorder(tracer)
        recorder.set_ids(x, ids)
        with _track_layers(self._module, partial(setattr, tracer, "layer")), recorder:
            y = self._call_module(x)
        if not recorder.is_traced(y):
            raise ModelError("the module's output does not depend on its input")
        return recorder.get_ids(y)


def _list_input_formats(module: nn.Module, request: ImportRequest) -> list[list[InputFormat]]:
    """Return the formats for each possible number of channels. The size of the first layer gives the likeliest."""
    attributes = ("in_features", "input_size", "in_channels")
    sizes = ((name, getattr(layer, name, None)) for layer in module.modules() for name in attributes)
    attribute, size = next(((name, size) for name, size in sizes if isinstance(size, int) and size > 0), ("", 1))
    counts = [size, *range(1, _MAX_GUESSED_CHANNELS + 1)]
    if request.window and attribute == "in_features" and size % request.window == 0:
        counts.insert(0, size // request.window)
    layouts = [request.layout] if request.layout else [*SEQUENCE_LAYOUTS, *(["bf"] if request.window else [])]
    return [
        [InputFormat(layout, count, request.window or (1 if layout == "bf" else None)) for layout in layouts]
        for count in ([request.input_count] if request.input_count else dict.fromkeys(counts))
    ]


@contextmanager
def _evaluate_eagerly(module: nn.Module) -> Iterator[None]:
    """Set evaluation mode, and disable gradients and `torch.compile`, for the duration."""
    with ExitStack() as stack:
        for layer in module.modules():
            stack.callback(setattr, layer, "training", layer.training)
        if "torch._dynamo" in sys.modules:  # slow to import, and nothing is compiled without it
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.no_grad())
        module.eval()
        yield


def import_torch(module: nn.Module, request: ImportRequest) -> Program:
    module = getattr(module, "_orig_mod", module)  # the module within the wrapper of torch.compile
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise ModelError(f"cannot import a {type(module).__name__}: give a plain torch.nn.Module, or an ONNX file")
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if not tensor.isfinite().all():
            raise ModelError(f"cannot import {name!r}: its weights are not finite")
    with _evaluate_eagerly(module):
        return import_network(_TorchSource(module), request, _list_input_formats(module, request))
