"""Construction of a float64 program, one operation at a time."""

from collections.abc import Sequence
from copy import replace

import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.formats.intrinsics import get_result_size
from vibroc.codegen.formats.validation import validate_program
from vibroc.codegen.ir.parameters import Parameter
from vibroc.codegen.ir.program import (
    INPUT,
    Clamp,
    Delay,
    Intrinsic,
    IntrinsicFunction,
    Linear,
    Lookup,
    Mul,
    PrimitiveOp,
    Program,
    Ref,
    Scale,
    Term,
    Value,
)
from vibroc.codegen.passes.simplify import simplify_program
from vibroc.core.signals import Array, Signal

UNLIMITED = float(np.finfo(np.float64).max)


def _broadcast_vector(data: ArrayLike, size: int) -> Array:
    return np.broadcast_to(np.asarray(data, np.float64), (size,)).copy()


class Builder:
    """Collects operations. Set `layer` to the name that errors and comments should give the next ones."""

    def __init__(self, inputs: int) -> None:
        self.layer = "input"
        self.values = {INPUT: Value(inputs, self.layer)}
        self.input = Ref(INPUT, 0, inputs)
        self._ops: list[PrimitiveOp] = []
        self._delays: dict[str, Delay] = {}
        self._parameters: dict[str, Parameter] = {}
        self._constant_one: Ref | None = None

    def _declare_value(self, prefix: str, size: int, bound: float | None = None) -> Ref:
        name = f"{prefix}_{len(self.values)}"
        self.values[name] = Value(size, self.layer, bound=bound)
        return Ref(name, 0, size)

    def add_linear(
        self, terms: Sequence[tuple[ArrayLike, Ref]], bias: ArrayLike = 0.0, bound: float | None = None
    ) -> Ref:
        """Add an affine operation of (weights, operand) terms. A number or a vector of weights acts elementwise."""
        linear_terms = tuple(
            Term(np.array(weights, np.float64) if np.ndim(weights) == 2 else _broadcast_vector(weights, ref.size), ref)
            for weights, ref in terms
        )
        out = self._declare_value("sum", len(linear_terms[0].weights), bound)
        self._ops.append(Linear(out.name, linear_terms, _broadcast_vector(bias, out.size)))
        return out

    def add_product(self, left: Ref, right: Ref) -> Ref:
        out = self._declare_value("product", left.size)
        self._ops.append(Mul(out.name, left, right))
        return out

    def add_intrinsic(
        self, function: IntrinsicFunction, operands: Sequence[Ref], limit: float, table: Array | None = None
    ) -> Ref:
        """Add an `Intrinsic` that saturates at `limit`, rounded up to a power of two."""
        op = Intrinsic("", function, tuple(operands), float(2 ** np.ceil(np.log2(limit))), table)
        out = self._declare_value(function.replace("_", ""), get_result_size(op))
        self._ops.append(replace(op, out=out.name))
        return out

    def add_scale(self, source: Ref, parameters: Sequence[Parameter], selector: int | None = None) -> Ref:
        """Add a `Scale` by one run-time parameter, or by one for each element, and declare those that are new."""
        self._parameters |= {parameter.name: parameter for parameter in parameters}
        out = self._declare_value("scaled", source.size)
        self._ops.append(Scale(out.name, source, tuple(parameter.name for parameter in parameters), selector))
        return out

    def add_parameter(self, parameter: Parameter, selector: int | None = None) -> Ref:
        """Add the present value of a run-time parameter as an operand of one element."""
        if self._constant_one is None:
            self._constant_one = self.add_state(1, initial=1.0)
            self.set_next_state(self._constant_one, self.add_linear([(0.0, self._constant_one)], 1.0))
        return self.add_scale(self._constant_one, [parameter], selector)

    def add_lookup(self, function: str, source: Ref) -> Ref:
        if not any(isinstance(op, Linear) and op.out == source.name for op in self._ops):
            source = self.add_linear([(1.0, source)])  # only an affine result can have the uniform scale of a table
        out = self._declare_value(function.split("_")[0], source.size)
        self._ops.append(Lookup(out.name, source, function))
        return out

    def add_clamp(self, source: Ref, low: ArrayLike = -UNLIMITED, high: ArrayLike = UNLIMITED) -> Ref:
        out = self._declare_value("limited", source.size)
        self._ops.append(Clamp(out.name, source, _broadcast_vector(low, out.size), _broadcast_vector(high, out.size)))
        return out

    def add_state(self, size: int, depth: int = 1, initial: ArrayLike = 0.0) -> Ref:
        """Add a state: the last `depth` samples, oldest first, of the value later passed to `set_next_state`."""
        out = self._declare_value("past", size * depth)
        self._delays[out.name] = Delay(out.name, "", depth, _broadcast_vector(initial, out.size))
        return out

    def set_next_state(self, state: Ref, source: Ref) -> None:
        self._delays[state.name] = replace(self._delays[state.name], source=self._materialise_value(source).name)

    def add_delay_line(self, source: Ref, depth: int) -> Ref:
        """Add a state that holds the `depth` samples of `source` before the present one, oldest first."""
        state = self.add_state(source.size, depth)
        self.set_next_state(state, source)
        return state

    def add_delay(self, source: Ref, sample_count: int) -> Ref:
        return self.add_delay_line(source, sample_count).slice_elements(0, source.size) if sample_count else source

    def make_window_terms(self, weights: Array, source: Ref) -> list[tuple[ArrayLike, Ref]]:
        """Return the terms that apply `weights` to a window of `source`, oldest first, that ends at the present."""
        depth = weights.shape[1] // source.size - 1
        present: list[tuple[ArrayLike, Ref]] = [(weights[:, -source.size :], source)]
        return [(weights[:, : -source.size], self.add_delay_line(source, depth)), *present] if depth else present

    def _materialise_value(self, ref: Ref) -> Ref:
        is_whole_value = ref.size == self.values[ref.name].size and ref.name not in self._delays
        return ref if is_whole_value else self.add_linear([(1.0, ref)])

    def build_program(
        self, output: Ref, inputs: Sequence[Signal], outputs: Sequence[Signal], dt: float, simplified: bool = True
    ) -> Program:
        """Return the validated program, with a zero operating point."""
        output = self.add_linear([(1.0, output)]) if output.name == INPUT else self._materialise_value(output)
        delays, ops, operating_point = tuple(self._delays.values()), tuple(self._ops), np.zeros(self.input.size)
        program = Program(self.values, delays, ops, output.name, tuple(inputs), tuple(outputs), dt, operating_point)
        program = replace(program, parameters=tuple(self._parameters.values()))
        return (
            validate_program(simplify_program(validate_program(program))) if simplified else validate_program(program)
        )
