"""The interface of a number format. A format is independent of the compilation stage, `Program.is_quantised`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vibroc.codegen.ir.program import ElementType, PrimitiveOp, Program
from vibroc.core.signals import Array


@dataclass(frozen=True)
class OpResult:
    """The results of one operation for a batch of steps."""

    value: Array
    saturated: Array | bool = False  # for each step, whether an affine operation saturated
    remainder: Array | None = None  # see `Linear.remainder`


class NumberFormat(ABC):
    """The arithmetic of one kind of number, and the properties that other stages select by."""

    name: str  # as users pass it and files store it
    label: str  # as an adjective in prose
    element_types: tuple[ElementType, ...]
    is_integer: bool  # results are the same under any floating-point flags, and accumulators have overflow proofs
    compute_dtype: type[np.generic] | None  # in the interpreter; None keeps the operands' own, which may be complex
    raw_c_type: str  # of a stored input or output in C
    input_rounder: str  # the C kernel that rounds as `encode_input` does

    @abstractmethod
    def evaluate_op(self, program: Program, op: PrimitiveOp, sources: Sequence[Array]) -> OpResult:
        """Apply `op` to `sources`, each of shape (batch, elements)."""

    @abstractmethod
    def encode_input(self, scaled: Array, zero_point: Array) -> Array:
        """Round clipped and scaled float64 inputs to stored numbers."""

    def __repr__(self) -> str:
        return f"<NumberFormat {self.name}>"
