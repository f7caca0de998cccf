"""The interface of a network in its own framework, and the layouts of its input."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vibroc.codegen.frontends.tracing.tracer import StreamingTracer
from vibroc.core.errors import DataError
from vibroc.core.signals import Array

SEQUENCE_LAYOUTS = ("btc", "tbc", "bct")
MAX_PLAUSIBLE_LAG = 1 << 20  # a larger integer in a network is a sentinel, such as the end of an open slice


def validate_layout(layout: object) -> None:
    if not isinstance(layout, str) or (layout != "bf" and sorted(layout) not in (["b", "c", "t"], ["c", "t"])):
        raise DataError(f"layout must be 'bf' or an order of the letters b, t and c, not {layout!r}")


@dataclass(frozen=True)
class InputFormat:
    """One interpretation of a network's input tensor. `length` and `batch_size` are None where they are dynamic."""

    layout: str
    channel_count: int
    length: int | None
    batch_size: int | None = None

    def arrange_batch(self, batch: Array) -> Array:
        """Return `batch`, of shape (batch, time, channels), as the network's input tensor."""
        if self.layout == "bf":
            return batch.reshape(len(batch), -1)
        axes = ["btc"[-len(self.layout) :].index(axis) for axis in self.layout]
        return np.ascontiguousarray((batch if "b" in self.layout else batch[0]).transpose(axes))

    def arrange_samples(self, samples: Array) -> Array:
        """Return the input tensor with `samples`, of shape (time, channels), in every batch entry."""
        return self.arrange_batch(np.repeat(samples[None], self.batch_size or 1, axis=0))


@dataclass(frozen=True)
class MemoryBound:
    """Upper bounds on the finite memory of a network, in samples, from the integer arguments of its operations.

    Attributes
    ----------
    operation_lag
        For any one operation.
    total_lag
        For the whole network.
    peak_tensor_size
        The number of elements in its largest padded or concatenated tensor, where known.
    """

    operation_lag: int
    total_lag: int
    peak_tensor_size: int = 0


class NetworkSource(Protocol):
    framework: str
    tolerance: float  # of its rounding errors, relative to the peak of an output

    def evaluate_network(self, x: Array) -> Array:
        """Return the framework's output for the tensor `x`, or raise `LayoutError` if it rejects that shape."""

    def compute_memory_bound(self, x: Array) -> MemoryBound:
        """Return the bounds that an evaluation on the tensor `x` gives."""

    def trace_network(self, tracer: StreamingTracer, ids: Array, input_format: InputFormat) -> Array:
        """Replay the network on the tensor `ids`, and return the ids of its output."""
