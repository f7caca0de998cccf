"""The output noise of each rounding, measured by applying that rounding alone to the float64 program."""

from copy import replace
from dataclasses import dataclass

import msgspec
import numpy as np

from vibroc.codegen.formats import fixed_point
from vibroc.codegen.formats.activations import ACTIVATIONS
from vibroc.codegen.ir.program import (
    BITS,
    INPUT,
    Linear,
    Lookup,
    Mul,
    PrimitiveOp,
    Program,
    Ref,
    Round,
    Value,
    get_operands,
    map_operands,
)
from vibroc.codegen.quantise import accuracy
from vibroc.codegen.quantise.accuracy import Trial
from vibroc.codegen.quantise.affine import apply_weights
from vibroc.codegen.quantise.calibration import Calibration, select_excerpt
from vibroc.codegen.quantise.dequantise import dequantise_terms
from vibroc.codegen.quantise.quantiser import Quantiser
from vibroc.codegen.runtime import virtual_machine


def create_trials(
    program: Program, calibration: Calibration, multiply_add_budget: float, max_samples: int
) -> list[Trial]:
    """Return trials on as much of the calibration input as `multiply_add_budget` allows."""
    depth = sum(delay.depth for delay in program.delays)
    cost_per_sample = program.multiply_adds + sum(
        20 * program.values[op.out].size * count for op, count in program.iterate_ops()
    )
    samples = int(np.clip(multiply_add_budget / cost_per_sample, 4 * (depth + 100), max(max_samples, 8 * depth)))
    return accuracy.create_trials(
        program, calibration, select_excerpt(calibration.runs, samples, 2 if program.recurrent else 4)
    )


def _inline_loops(program: Program) -> Program:
    """Return `program` with the bodies of its loops run once a step, and their states kept."""
    items = {loop.item: INPUT for loop in program.loops}
    ops = (
        map_operands(op, lambda ref: replace(ref, name=items.get(ref.name, ref.name)))
        for op, _ in program.iterate_ops()
    )
    delays = (replace(delay, source=items.get(delay.source, delay.source)) for delay in program.all_delays.values())
    values = {name: value for name, value in program.values.items() if name not in items}
    return replace(program, values=values, delays=tuple(delays), ops=tuple(ops))


@dataclass(frozen=True)
class Noise:
    """Error power over signal variance at the output, from one operation."""

    operands: dict[str, float]  # from rounding its operands, by the name of their source
    result: float  # from rounding a product or a table. An affine result counts for its consumers
    weights: float

    @property
    def total(self) -> float:
        return sum(self.operands.values()) + self.result + self.weights


class NoiseSensitivity:
    """The noise of each operation, if it alone has the precision that it has in `quantised`."""

    def __init__(self, program: Program, calibration: Calibration, quantiser: Quantiser, quantised: Program) -> None:
        self._quantiser, self._quantised, self._calibration = quantiser, quantised, calibration
        self._program = _inline_loops(program)
        if program.loops:  # in the later half of a window, every step is about as noisy as the last
            steps = program.loops[0].steps
            run = virtual_machine.VirtualMachine(self._program)
            u = np.concatenate([trial.u for trial in create_trials(self._program, calibration, 2e8, 4096)])
            segments = (u[start : start + steps] for start in range(0, len(u), steps))
            self._trials = [Trial(segment, None, run(segment)[1], len(segment) // 2) for segment in segments]
        else:
            self._trials = create_trials(program, calibration, 2e8, 1 << 16)

    def _measure_substitution(self, old: PrimitiveOp, new: list[PrimitiveOp], values: dict[str, Value]) -> float:
        ops = self._program.map_ops(lambda op: new if op is old else [op])
        changed = replace(self._program, ops=ops, values=self._program.values | values)
        run = (
            virtual_machine.VirtualMachine(changed)
            if changed.recurrent
            else lambda u, state: virtual_machine.run_program(changed, u, state)
        )
        return accuracy.measure_noise_ratio(self._trials, lambda u, state: run(u, state)[1], self._calibration.variance)

    def _create_rounding_op(
        self, op: PrimitiveOp, name: str, ref: Ref, format_ref: Ref, step_scale: float = 1.0
    ) -> Round:
        element_type = self._quantiser.get_operand_type(op)
        return Round(
            name,
            ref,
            np.ldexp(
                step_scale if element_type in BITS else 2.0**-24,
                self._quantiser.get_exponent(format_ref, element_type),
            ),
        )

    def measure_noise(self, name: str) -> Noise:
        op = self._program.producers[name]
        origins = dict.fromkeys(self._program.resolve_alias(ref.name) for ref in get_operands(op))
        return Noise(
            {origin: self._measure_operand_noise(op, origin) for origin in origins},
            self._measure_result_noise(op),
            self._measure_weight_noise(op),
        )

    def _measure_operand_noise(self, op: PrimitiveOp, origin: str) -> float:
        rounding_ops: list[PrimitiveOp] = []
        values: dict[str, Value] = {}

        def round_operand(ref: Ref) -> Ref:
            if self._program.resolve_alias(ref.name) != origin:
                return ref
            name = f"rounded_{len(values)}"
            values[name] = Value(ref.size, "")
            rounding_ops.append(self._create_rounding_op(op, name, ref, ref))
            return Ref(name, 0, ref.size)

        changed = map_operands(op, round_operand)
        return self._measure_substitution(op, [*rounding_ops, changed], values)

    def _measure_result_noise(self, op: PrimitiveOp) -> float:
        if not isinstance(op, Mul | Lookup):
            return 0.0
        value = self._program.values[op.out]
        step_scale = self._compute_table_error(op) if isinstance(op, Lookup) else 1.0
        rounding_op = self._create_rounding_op(
            op, op.out, Ref("exact_0", 0, value.size), Ref(op.out, 0, value.size), step_scale
        )
        return self._measure_substitution(
            op, [msgspec.structs.replace(op, out="exact_0"), rounding_op], {"exact_0": value}
        )

    def _compute_table_error(self, op: Lookup) -> float:
        """Return the RMS error of a table over its calibrated arguments, relative to that of rounding."""
        lookup, result = self._quantised.producers[op.out], self._quantised.values[op.out]
        assert isinstance(lookup, Lookup) and lookup.table
        if result.type != "i16":
            return 3.0
        low, high = self._calibration.value_ranges[self._program.resolve_alias(op.source.name)][:2].mean(axis=1)
        exponent = int(self._quantiser.get_exponent(op.source, "i16")[0])
        x = fixed_point.saturate(np.rint(np.ldexp(np.linspace(low, high, 1000), -exponent)), 16).astype(np.int64)
        exact = np.ldexp(ACTIVATIONS[op.function].exact(np.ldexp(1.0, exponent) * x), -np.asarray(result.exponent)[0])
        return max(float(np.sqrt(12 * np.mean((fixed_point.evaluate_table(lookup.table, x, 16) - exact) ** 2))), 1.0)

    def _measure_weight_noise(self, op: PrimitiveOp) -> float:
        if not isinstance(op, Linear):
            return 0.0
        quantised_terms, bias = dequantise_terms(op, self._quantised), op.bias
        if all(np.array_equal(exact.weights, term.weights) for exact, term in zip(op.terms, quantised_terms)):
            return 0.0
        for exact, term in zip(op.terms, quantised_terms):
            source = self._program.resolve_alias(term.source.name)
            nominal = np.resize(self._quantiser.analysis.nominal_values[source], term.source.start + term.source.size)
            bias = bias + apply_weights(exact.weights - term.weights, nominal[term.source.span])
        return self._measure_substitution(op, [replace(op, terms=quantised_terms, bias=bias)], {})
