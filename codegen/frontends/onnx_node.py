"""One ONNX node with the values of its inputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from vibroc.codegen.frontends.tracing.tracer import StreamingTracer
from vibroc.core.signals import Array


@dataclass(frozen=True, eq=False)
class TracedValue:
    """A tensor that depends on the input, as element ids. Any other value in a graph is a constant array."""

    ids: Array


type GraphValue = TracedValue | Array


@dataclass(frozen=True, eq=False)
class NodeCall:
    """`inputs` has None for an omitted input."""

    node: onnx.NodeProto
    inputs: list[GraphValue | None]
    tracer: StreamingTracer

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in self.node.attribute}

    def get_input(self, index: int) -> GraphValue | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def is_traced(self, index: int) -> bool:
        return isinstance(self.get_input(index), TracedValue)

    def get_ids(self, index: int = 0) -> Array:
        if not isinstance(value := self.get_input(index), TracedValue):
            raise self.tracer.create_error(f"its input {index} is a constant, where a signal is expected")
        return value.ids

    def get_constant(self, index: int, default: Any = 0.0) -> Array:
        if isinstance(value := self.get_input(index), TracedValue):
            raise self.tracer.create_error(f"its input {index} is a signal, where a constant is expected")
        return np.asarray(default if value is None else value, np.float64)

    def convert_to_ids(self, value: GraphValue) -> Array:
        """Return an operand of a data movement. Float zeros become padding, and indices stay as they are."""
        if isinstance(value, TracedValue):
            return value.ids
        if value.dtype.kind != "f":
            return value
        if value.any():
            raise self.tracer.create_error("only zeros can be joined to a signal")
        return np.zeros(value.shape, np.int64)
