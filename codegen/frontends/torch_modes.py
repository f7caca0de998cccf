"""Torch function modes that adjust or inspect a forward pass, without tracing it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from vibroc.codegen.formats.validation import MAX_VALUE_SIZE
from vibroc.codegen.frontends.tracing.source import MAX_PLAUSIBLE_LAG, MemoryBound

HALF_DTYPES = (torch.float16, torch.bfloat16)
# Functions that only rearrange elements, so that they can be applied to element ids.
DATA_MOVEMENTS = frozenset(
    """__get__ __getitem__ broadcast_to cat chunk clone concat concatenate contiguous detach expand expand_as flatten
    flip hstack index_select moveaxis movedim narrow permute ravel repeat repeat_interleave reshape reshape_as roll
    select split split_with_sizes squeeze stack swapaxes swapdims t tensor_split tile transpose unbind unflatten unfold
    unsqueeze view view_as vstack""".split()  # noqa: SIM905
)
_CONCATENATIONS = {"cat", "concat", "concatenate", "hstack", "vstack"}
_LENGTH_QUERIES = {"__len__", "numel", "size", "unbind", "split", "tensor_split"}


def get_function_name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", str(function))


def iterate_tensors(item: Any) -> Iterator[Tensor]:
    """Yield the tensors in nested tuples, lists and dicts."""
    return (leaf for leaf in tree_leaves(item) if isinstance(leaf, Tensor))


def _promote_half(item: Any) -> Any:
    if isinstance(item, Tensor) and item.dtype in HALF_DTYPES:
        return item.float()
    return torch.float32 if isinstance(item, torch.dtype) and item in HALF_DTYPES else item


class Float32Mode(TorchFunctionMode):
    """Runs a half-precision module in float32, with the same weights. Half precision is too coarse for a check."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(_promote_half, (args, kwargs or {}))
        return (Tensor.float if get_function_name(func) in ("half", "bfloat16") else func)(*args, **kwargs)


def _list_integers(item: Any) -> list[int]:
    """Return the integers that could be a number of samples: arguments, slice bounds and tensor dimensions."""
    integers: list[Any] = []
    for leaf in tree_leaves(item):
        if isinstance(leaf, slice):
            integers += [leaf.start, leaf.stop]
        elif isinstance(leaf, Tensor | torch.Size):
            integers += list(getattr(leaf, "shape", leaf))
        else:
            integers.append(leaf)
    magnitudes = (abs(int(n)) for n in integers if isinstance(n, int | np.integer))
    return [magnitude for magnitude in magnitudes if magnitude <= MAX_PLAUSIBLE_LAG]


class MemoryBoundMode(TorchFunctionMode):
    """Bounds the memory of a forward pass. `layers` is the stack of the modules that are running."""

    def __init__(self, module: nn.Module, layers: list[tuple[str, nn.Module]]) -> None:
        super().__init__()
        self._layers, self._weight_ids = layers, {id(t) for t in (*module.parameters(), *module.buffers())}
        self._lags, self._peak_size, self._reads_length = [0], 0, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result, name = func(*args, **kwargs), get_function_name(func)
        if name == "conv1d":
            arguments = dict(zip(("input", "weight", "bias", "stride", "padding", "dilation"), args)) | kwargs
            self._lags.append(arguments["weight"].shape[-1] * int(np.max(arguments.get("dilation", 1))))
        elif name in _CONCATENATIONS:
            self._lags.append(max(_list_integers((args, kwargs)), default=0))
        elif name in ("pad", "__setitem__", "__getitem__", "narrow", "roll", "unfold"):
            self._lags.append(max(_list_integers((args[1:], kwargs)), default=0))
        is_user_code = not self._layers or not type(self._layers[-1][1]).forward.__module__.startswith("torch.")
        is_length_query = name in _LENGTH_QUERIES or isinstance(result, torch.Size)
        is_unit_size = isinstance(result, int) and result == 1
        self._reads_length |= (
            is_user_code and is_length_query and not is_unit_size and id(args[0]) not in self._weight_ids
        )
        if name == "pad" or name in _CONCATENATIONS:
            self._peak_size = max(self._peak_size, result.numel())
        return result

    def get_bound(self) -> MemoryBound:
        """Python code that reads the length of a signal can branch on it, so its memory may be any that compiles."""
        return MemoryBound(max(self._lags), sum(self._lags) + MAX_VALUE_SIZE * self._reads_length, self._peak_size)
