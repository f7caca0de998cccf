"""The pass from a float64 program to one in a number format, at a given precision."""

from copy import replace
from dataclasses import dataclass, field

import numpy as np

from vibroc.codegen.formats import scaling
from vibroc.codegen.formats.io_scaling import WIDE_INPUT_BITS
from vibroc.codegen.formats.validation import DTYPES, validate_program
from vibroc.codegen.ir.program import (
    BITS,
    INPUT,
    Clamp,
    Convert,
    Delay,
    ElementType,
    Intrinsic,
    Linear,
    Lookup,
    Loop,
    Mul,
    PrimitiveOp,
    Program,
    Ref,
    Scale,
    Term,
    Value,
    get_operands,
    map_operands,
)
from vibroc.codegen.quantise import affine, intrinsics, tables
from vibroc.codegen.quantise.accuracy import round_to_dtype
from vibroc.codegen.quantise.companion import specialise_modal_banks
from vibroc.codegen.quantise.equilibrium import enforce_equilibrium
from vibroc.codegen.quantise.ranges import RangeAnalysis
from vibroc.core.signals import Array


@dataclass(frozen=True)
class Precision:
    """Word lengths. Operations are named by their results, and have 16-bit operands unless listed as 32-bit."""

    int32_ops: frozenset[str] = frozenset()
    extra_bits: dict[str, int] = field(default_factory=dict)  # for the weights of 16-bit affine operations
    extended_precision: bool = False  # linear feedback states and the output have 48 bits
    float_type: ElementType | None = None  # of every value, in place of integers
    clip_tanh_input: bool = False  # 16-bit arguments of tanh saturate at half their range, which gains one bit


class Quantiser:
    """After `run`, `candidates` holds every version of each 16-bit affine operation, cheapest first."""

    def __init__(self, program: Program, analysis: RangeAnalysis, precision: Precision) -> None:
        self.source, self.analysis, self.precision = program, analysis, precision
        self.candidates: dict[str, list[Linear]] = {}
        self._values: dict[str, Value] = {}
        self._error_feedback_delays: list[Delay] = []
        self._feedback_delays = {
            delay.out: delay for delay in program.delays if delay.source in analysis.linear_feedback_ops
        }

    def run(self) -> Program:
        ops = tuple(
            replace(op, delays=tuple(map(self._quantise_delay, op.delays))) if isinstance(op, Loop) else op
            for op in self.source.map_ops(self._quantise_op)
        )
        delays = (*map(self._quantise_delay, self.source.delays), *self._error_feedback_delays)
        values = {name: self.get_value(name) for name in self.source.values} | self._values
        program = validate_program(replace(self.source, values=values, delays=delays, ops=ops))
        if self.precision.float_type == "f64":
            return validate_program(specialise_modal_banks(program, self.analysis.modal_ops))
        return validate_program(enforce_equilibrium(program)) if self.analysis.is_at_equilibrium else program

    def get_operand_type(self, op: PrimitiveOp) -> ElementType:
        return (
            self.precision.float_type
            if self.precision.float_type
            else "i32"
            if op.out in self.precision.int32_ops or isinstance(op, Scale)
            else "i16"
        )

    def get_value(self, name: str) -> Value:
        if name not in self._values:
            self._values[name] = self._select_format(name)
        return self._values[name]

    def _select_format(self, name: str) -> Value:
        value, op = self.source.values[name], self.source.producers.get(name)
        if name in self.source.aliases:
            origin = self.get_value(self.source.resolve_alias(name))
            exponent, offset = (np.resize(np.asarray(a), value.size) for a in (origin.exponent, origin.offset))
            return replace(value, type=origin.type, exponent=exponent, offset=offset)
        if op is None or isinstance(op, Linear):
            ops = [*self.source.consumers[name], *filter(None, [op])]
            element_type = max(self.get_operand_type(user) for user in ops)
            if element_type == "i16" and not self.source.consumers[name]:
                element_type = "i32"
            bits = WIDE_INPUT_BITS if (name, element_type) == (INPUT, "i32") else BITS.get(element_type, 1)
            value_range = self.analysis.ranges[name]
            range_bits = value_range.range_bits - (
                self.precision.clip_tanh_input and value_range.is_clippable and element_type == "i16"
            )
            return replace(value, type=element_type, exponent=range_bits - (bits - 1), offset=value_range.offset)
        element_type = self.get_operand_type(op)
        if isinstance(op, Intrinsic):
            exponent = np.full(value.size, intrinsics.compute_result_exponent(op))
        elif isinstance(op, Mul):
            exponent = (
                self.get_exponent(op.left, element_type)
                + self.get_exponent(op.right, element_type)
                + BITS.get(element_type, 1)
                - 1
            )
        else:
            exponent = self.get_exponent(get_operands(op)[0], element_type)
        if isinstance(op, Scale):
            exponent = exponent + scaling.get_range_bits(self.source, op)
        if isinstance(op, Lookup):
            exponent = np.full(value.size, tables.compute_output_exponent(op.function, element_type, int(exponent[0])))
        return replace(value, type=element_type, exponent=exponent, offset=np.zeros(value.size))

    def _get_conversion_shift(self, name: str, element_type: ElementType) -> int:
        """Return the increase of the exponent when the value `name` is converted to `element_type`."""
        if self.get_value(name).type == element_type:
            return 0
        return (
            -16 if element_type == "i32" else WIDE_INPUT_BITS - 16 if self.source.resolve_alias(name) == INPUT else 16
        )

    def get_exponent(self, ref: Ref, element_type: ElementType) -> Array:
        return np.asarray(self.get_value(ref.name).exponent)[ref.span] + self._get_conversion_shift(
            ref.name, element_type
        )

    def _quantise_op(self, op: PrimitiveOp) -> list[PrimitiveOp]:
        element_type = self.get_operand_type(op)
        conversions: list[PrimitiveOp] = []

        def convert_operand(ref: Ref) -> Ref:
            value, shift = self.get_value(ref.name), self._get_conversion_shift(ref.name, element_type)
            if not shift:
                return ref
            name = ("input_0" if ref.name == INPUT else ref.name) + ("wide" if element_type == "i32" else "narrow")
            if name not in self._values:
                self._values[name] = replace(value, type=element_type, exponent=np.asarray(value.exponent) + shift)
                conversions.append(Convert(name, Ref(ref.name, 0, value.size), abs(shift)))
            return replace(ref, name=name)

        result = (
            self._quantise_affine_op(op, element_type)
            if isinstance(op, Linear)
            else self._quantise_elementwise_op(op, element_type)
        )
        result = map_operands(result, lambda ref: convert_operand(ref) if ref.name in self.source.values else ref)
        return [*conversions, result]

    def _quantise_elementwise_op(self, op: PrimitiveOp, element_type: ElementType) -> PrimitiveOp:
        if isinstance(op, Intrinsic):
            return intrinsics.quantise_intrinsic(op, [self.get_exponent(ref, element_type) for ref in op.operands])
        if isinstance(op, Lookup):
            return replace(
                op,
                table=tables.build_table(op.function, element_type, int(self.get_exponent(op.source, element_type)[0])),
            )
        if isinstance(op, Clamp):
            with np.errstate(over="ignore"):
                low, high = (self.get_value(op.out).to_stored(limit) for limit in (op.low, op.high))
            return Clamp(op.out, op.source, *_round_limits_inward(low, high, DTYPES[element_type]))
        return op

    def _describe_operands(self, op: Linear, element_type: ElementType) -> list[affine.Operand]:
        operands = []
        for ref in (term.source for term in op.terms):
            value, exponent = self.get_value(ref.name), self.get_exponent(ref, element_type)
            nominal = np.resize(self.analysis.nominal_values[self.source.resolve_alias(ref.name)], value.size)[ref.span]
            offset = np.asarray(value.offset)[ref.span]
            stored = np.ldexp(nominal - offset, -exponent)
            stored = np.rint(stored) if element_type in BITS else stored
            if (
                element_type == "i32"
                and self.analysis.is_at_equilibrium
                and self.source.resolve_alias(ref.name) == INPUT
            ):
                offset = nominal - np.ldexp(stored, exponent)  # the rounded operating point represents the exact one
            operands.append(affine.Operand(ref, exponent, offset, stored))
        return operands

    def _quantise_affine_op(self, op: Linear, element_type: ElementType) -> Linear:
        out, operands = self.get_value(op.out), self._describe_operands(op, element_type)
        if element_type == "i32":
            op, operands = self._add_error_feedback(op, operands)
        exact = affine.rescale_affine_op(op, operands, np.asarray(out.exponent), np.asarray(out.offset))
        exact = replace(exact, suppress_saturation_flag=self.analysis.ranges[op.out].suppress_saturation_flag)
        if element_type == "f64":
            is_centred = not any(operand.nominal.any() for operand in operands) and self.analysis.is_at_equilibrium
            return affine.quantise_float64(exact, has_bias=not (is_centred and op.out in self.analysis.modal_ops))
        if element_type == "f32":
            return affine.quantise_float32(exact, next((d.out for d in self.source.delays if d.source == op.out), None))
        if element_type == "i32":
            rounded = affine.quantise_int32(exact, operands)
            # A stable mode does not accumulate the half step of its remainder, and without a bias its loop is shorter.
            is_negligible = op.out in self.analysis.modal_ops and not self.precision.extended_precision
            if is_negligible and np.abs(rounded.bias).max() <= 1 << rounded.shift >> 16:
                return replace(rounded, bias=np.zeros_like(rounded.bias))
            return rounded
        candidates = self.candidates[op.out] = affine.quantise_int16(exact, operands, BITS[out.type])
        return candidates[min(self.precision.extra_bits.get(op.out, 0), len(candidates) - 1)]

    def _declare_remainder(self, name: str, suffix: str) -> str:
        """Declare the rounding remainder of the value `name`: 16 more bits, from -1/2 to 1/2 of its step."""
        value = self.get_value(name)
        exponent = np.asarray(value.exponent)
        self._values[name + suffix] = replace(value, exponent=exponent - 16, offset=-np.ldexp(0.5, exponent))
        return name + suffix

    def _add_error_feedback(self, op: Linear, operands: list[affine.Operand]) -> tuple[Linear, list[affine.Operand]]:
        """Keep the rounding remainder of a linear feedback state, whose error a lightly damped mode would amplify.

        Adding the remainder back to its own state is cheap, and nearly always sufficient. With extended precision,
        every consumer reads 48-bit states, and the output has 48 bits.
        """
        out = self.get_value(op.out)
        own_delays = [delay for delay in self._feedback_delays.values() if delay.source == op.out]
        if self.precision.extended_precision:
            remainder_terms = [
                (term.weights, term.source) for term in op.terms if term.source.name in self._feedback_delays
            ]
        else:
            remainder_terms = [
                (np.ones(out.size), Ref(d.out, (d.depth - 1) * out.size, out.size)) for d in own_delays[:1]
            ]
        for weights, ref in remainder_terms:
            ref = replace(ref, name=self._declare_remainder(ref.name, "carry"))
            value = self._values[ref.name]
            exponent, offset = (np.asarray(array)[ref.span] for array in (value.exponent, value.offset))
            op = replace(op, terms=(*op.terms, Term(weights, ref)))
            operands = [*operands, affine.Operand(ref, exponent, offset, np.full(ref.size, 32768.0))]
        if own_delays:
            remainder = self._declare_remainder(op.out, "remainder")
            for delay in own_delays:
                half = np.full(delay.initial.size, 32768, np.int32)
                self._error_feedback_delays.append(
                    Delay(self._declare_remainder(delay.out, "carry"), remainder, delay.depth, half)
                )
            return replace(op, remainder=remainder), operands
        # With a large offset, float64 cannot represent 16 more bits.
        fits_float64 = (np.abs(np.asarray(out.offset)) <= np.ldexp(1.0, np.asarray(out.exponent) + 35)).all()
        if self.precision.extended_precision and op.out == self.source.output and fits_float64:
            op = replace(op, remainder=self._declare_remainder(op.out, "remainder"))
        return op, operands

    def _quantise_delay(self, delay: Delay) -> Delay:
        value = self.get_value(delay.out)
        return replace(delay, initial=round_to_dtype(value.to_stored(delay.initial), DTYPES[value.type]))


def _round_limits_inward(low: Array, high: Array, dtype: type) -> tuple[Array, Array]:
    """Return limits of type `dtype` that lie within `low` and `high`."""
    if dtype is np.float32:
        near_low, near_high = round_to_dtype(low, dtype), round_to_dtype(high, dtype)
        low = np.where(near_low < low, np.nextafter(near_low, np.float32(np.inf)), near_low)
        high = np.where(near_high > high, np.nextafter(near_high, np.float32(-np.inf)), near_high)
    elif dtype is not np.float64:
        low, high = np.ceil(low), np.floor(high)
    return round_to_dtype(low, dtype), round_to_dtype(np.maximum(low, high), dtype)
