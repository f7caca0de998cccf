"""Program validation. A program that passes is safe to interpret and to emit, whatever its origin."""

import re
from collections.abc import Sequence

import numpy as np

from vibroc.codegen.formats import float32, scaling
from vibroc.codegen.formats.activations import ACTIVATIONS
from vibroc.codegen.formats.intrinsics import validate_intrinsic
from vibroc.codegen.formats.overflow import get_accumulation
from vibroc.codegen.formats.registry import FLOAT64, get_format
from vibroc.codegen.formats.sections import validate_sections
from vibroc.codegen.ir.program import (
    BITS,
    DTYPES,
    INPUT,
    Clamp,
    Convert,
    Delay,
    ElementType,
    Intrinsic,
    Linear,
    Lookup,
    Loop,
    Op,
    PrimitiveOp,
    Program,
    ReadSections,
    Round,
    UpdateSections,
    Value,
    get_operands,
)
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

MAX_VALUE_SIZE = 1 << 16
MAX_WEIGHTS = 1 << 24
MAX_TOTAL_SIZE = 1 << 25
MAX_EXPONENT = 899  # scaled values stay within the range of float64
SEGMENTS = {"i16": 16, "i32": 128, "f32": 128, "f64": 128}
# (operand type, result type): the range of `Linear.shift` that the kernels support
_SHIFT_RANGES = {("i16", "i16"): range(31), ("i16", "i32"): range(-16, 15), ("i32", "i32"): range(1, 32)}


def _require_that(condition: object, message: str) -> None:
    if not condition:
        raise ModelError(message)


def _require_equal(actual: object, expected: object, subject: str) -> None:
    if actual != expected:
        raise ModelError(f"{subject} is {actual}; expected {expected}")


def _validate_array(array: Array, shape: tuple[int, ...], dtype: type, subject: str) -> None:
    _require_that(array.shape == shape, f"{subject} has shape {array.shape}, not {shape}")
    _require_that(array.dtype == dtype, f"{subject} holds {array.dtype}, not {np.dtype(dtype)}")
    _require_that(np.isfinite(array).all(), f"{subject} is not finite")


def validate_program(program: Program) -> Program:
    """Return `program` if it is well formed and cannot overflow. Otherwise raise `ModelError`."""
    values = program.values
    _require_that(INPUT in values and program.output in program.producers, "the input or the output is missing")
    number_format = get_format(program)
    _require_that(program.is_quantised or number_format is FLOAT64, f"a {number_format.label} program has no scaling")
    for name, value in values.items():
        _validate_value(program, name, value)
    total = sum(value.size for value in values.values())
    _require_that(total <= MAX_TOTAL_SIZE, f"the model's layers hold {total} values; the limit is {MAX_TOTAL_SIZE}")
    _require_equal(len(program.inputs), values[INPUT].size, "the number of input signals")
    _require_equal(len(program.outputs), values[program.output].size, "the number of output signals")
    _require_that(0 < program.dt < np.inf, f"dt is not a positive number: {program.dt}")
    _validate_array(program.operating_point, (len(program.inputs),), np.float64, "the operating point")
    defined = {INPUT}
    _validate_scope(program, program.delays, program.ops, defined)
    _require_that(defined == set(values), f"value {min(set(values) - defined, default='')} is never computed")
    weights = sum(t.weights.size for op, _ in program.iterate_ops() if isinstance(op, Linear) for t in op.terms)
    _require_that(weights <= MAX_WEIGHTS, f"the model has {weights} weights; the limit is {MAX_WEIGHTS}")
    if program.forecasts:
        _require_equal(len(program.outputs), len(program.inputs), "the number of outputs of a forecaster")
    if program.supervisor:
        clamp = program.producers[program.output]
        includes_zero = isinstance(clamp, Clamp) and (clamp.low <= 0).all() and (clamp.high >= 0).all()
        _require_that(includes_zero, "a supervised program must end in a Clamp whose limits include 0")
        is_valid = program.supervisor.is_valid(len(program.inputs), len(program.outputs))
        _require_that(is_valid, "the safety supervisor's settings are invalid")
        if state := program.supervisor.command_state:
            sources = {delay.out: (delay.source, delay.depth) for delay in program.delays}
            _require_equal(sources.get(state), (program.output, 1), f"the (source, depth) of command_state {state!r}")
    scaling.validate_parameters(program)
    validate_sections(program)
    return program


def _validate_value(program: Program, name: str, value: Value) -> None:
    _require_that(re.fullmatch(r"u|[a-z]+_[0-9]+[a-z]*", name), f"{name!r} is not a valid name for a value")
    allowed_types = get_format(program).element_types
    _require_that(value.type in allowed_types, f"{name} has type {value.type}; expected {' or '.join(allowed_types)}")
    _require_that(
        0 < value.size <= MAX_VALUE_SIZE,
        f"layer {value.layer!r} holds {value.size} values; the limit is {MAX_VALUE_SIZE}",
    )
    if program.is_quantised:
        _validate_array(np.asarray(value.exponent), (value.size,), np.int64, f"the exponent of {name}")
        _validate_array(np.asarray(value.offset), (value.size,), np.float64, f"the offset of {name}")
        _require_that(
            np.abs(np.asarray(value.exponent)).max() <= MAX_EXPONENT,
            f"layer {value.layer!r} is out of range: its scale must be within 2^-{MAX_EXPONENT} to 2^{MAX_EXPONENT}",
        )


def _define_value(program: Program, name: str, defined: set[str]) -> None:
    _require_that(name in program.values and name not in defined, f"{name!r} is not declared exactly once")
    defined.add(name)


def _require_layout(program: Program, name: str, size: int, element_type: ElementType) -> None:
    value = program.values[name]
    _require_equal((value.size, value.type), (size, element_type), f"the (size, type) of {name}")


def _validate_scope(program: Program, delays: Sequence[Delay], ops: Sequence[Op], defined: set[str]) -> None:
    values = program.values
    for delay in delays:
        _define_value(program, delay.out, defined)
    for op in ops:
        if isinstance(op, Loop):
            window = {delay.out: (delay.source, delay.depth) for delay in delays}.get(op.past)
            _require_equal(window, (INPUT, op.steps - 1), f"the (source, depth) of the loop's window {op.past!r}")
            _define_value(program, op.item, defined)
            _require_layout(program, op.item, values[INPUT].size, program.input_type)
            _validate_scope(program, op.delays, op.ops, defined)
        else:
            _validate_op(program, op, defined)
    for delay in delays:
        _require_that(delay.source in defined - set(program.all_delays), f"{delay.out} has no computed source")
        value, source = values[delay.out], values[delay.source]
        _require_layout(program, delay.out, delay.depth * source.size, source.type)
        _validate_array(delay.initial, (value.size,), DTYPES[value.type], f"the initial state of layer {value.layer!r}")
    bases = [delay.basis for delay in delays if delay.basis is not None]
    for delay, basis in zip(delays, bases):
        is_valid = delay.basis is basis and len(bases) % 2 == 0 and program.is_quantised
        _require_that(is_valid, "the delays that have a basis must be leading pairs of a quantised program")
        _validate_array(basis, (delay.initial.size, 2), np.float64, f"the basis of {delay.out}")


def _validate_op(program: Program, op: PrimitiveOp, defined: set[str]) -> None:
    refs = get_operands(op)
    _require_that(refs and all(ref.name in defined for ref in refs), f"{op.out} has an undefined operand")
    _define_value(program, op.out, defined)
    out, operand_type = program.values[op.out], program.values[refs[0].name].type
    layer = f"layer {out.layer!r}"
    for ref in refs:
        source = program.values[ref.name]
        _require_that(0 <= ref.start < ref.start + ref.size <= source.size, f"{layer} reads outside {ref.name}")
        _require_equal(source.type, operand_type, f"the type of operand {ref.name} of {layer}")
        if not isinstance(op, Linear | Intrinsic | ReadSections | UpdateSections):
            _require_equal(ref.size, out.size, f"the size of operand {ref.name} of {layer}")
    if isinstance(op, Linear):
        _validate_affine(program, op, layer, defined)
    elif isinstance(op, Convert):
        _require_that(
            {operand_type, out.type} == set(BITS) and 1 <= op.shift <= 16,
            f"{layer} has an invalid conversion: {operand_type} to {out.type} with shift={op.shift}",
        )
    else:
        _require_equal(out.type, operand_type, f"the result type of {layer}")
    if isinstance(op, Intrinsic):
        validate_intrinsic(program, op)
    if isinstance(op, Lookup):
        _validate_lookup(program, op, layer)
    if isinstance(op, Clamp):
        for limit in (op.low, op.high):
            _validate_array(limit, (out.size,), DTYPES[operand_type], f"a limit of {layer}")
        _require_that((op.low <= op.high).all(), f"the limits of {layer} are reversed")
    if isinstance(op, Round):
        _require_that(not program.is_quantised, f"{layer} has a Round operation in a quantised program")
        _validate_array(op.step, (out.size,), np.float64, f"the rounding step of {layer}")


def _validate_affine(program: Program, op: Linear, layer: str, defined: set[str]) -> None:
    out, operand_type = program.values[op.out], program.values[op.terms[0].source.name].type
    dtype, overflow_message = DTYPES[operand_type], f"the sum of {layer} could overflow"
    _validate_array(op.bias, (out.size,), np.int64 if operand_type in BITS else dtype, f"the bias of {layer}")
    for term in op.terms:
        if not term.dense:
            _require_equal(term.source.size, out.size, f"the size of operand {term.source.name} of {layer}")
        shape = (out.size, term.source.size) if term.dense else (out.size,)
        _validate_array(term.weights, shape, dtype, f"a weight of {layer}")
    if op.remainder:
        _define_value(program, op.remainder, defined)
        _require_equal(operand_type, "i32", f"the operand type of {layer}, which has a remainder,")
        _require_layout(program, op.remainder, out.size, "i32")
    if op.product_signs:
        _validate_truncation(op, operand_type, layer)
    if operand_type not in BITS and program.is_quantised:
        max_weight = max(float(np.abs(array).max()) for array in (op.bias, *(term.weights for term in op.terms)))
        _require_that(max_weight * float(float32.MAX_MAGNITUDE) < 2.0**100, overflow_message)
    if operand_type in BITS:
        _require_that(
            op.shift in _SHIFT_RANGES.get((operand_type, out.type), ()) or (op.product_signs and op.shift == 32),
            f"{layer} has an invalid shift={op.shift} from {operand_type} to {out.type}",
        )
        # Two products of -32768 and -32768 overflow the paired multiply-add of x86 and Arm.
        min_integer = -(2 ** (BITS[operand_type] - 1))
        _require_that(all(term.weights.min() > min_integer for term in op.terms), overflow_message)
        _require_that(get_accumulation(program, op).is_safe, overflow_message)


def _validate_truncation(op: Linear, operand_type: ElementType, layer: str) -> None:
    _require_that(operand_type == "i32" and not op.remainder, f"{layer} truncates, so it needs i32 and no remainder")
    _require_equal(len(op.product_signs), len(op.terms), f"the length of product_signs of {layer}")
    for term, signs in zip(op.terms, op.product_signs):
        _validate_array(signs, (term.source.size if term.dense else 1,), np.int8, f"product_signs of {layer}")
        _require_that(np.isin(signs, (-1, 1)).all(), f"product_signs of {layer} must be 1 or -1")
        _require_that(not (term.weights & 1).any(), f"{layer} truncates, so its weights must be even")


def _validate_lookup(program: Program, op: Lookup, layer: str) -> None:
    _require_that(op.function in ACTIVATIONS, f"{layer} applies an unknown function, {op.function!r}")
    _require_that((op.table is not None) == program.is_quantised, f"{layer} must have a table if and only if quantised")
    if op.table is None:
        return
    table, element_type = op.table, program.values[op.out].type
    _validate_array(table.coefficients, (SEGMENTS[element_type], 4), DTYPES[element_type], f"the table of {layer}")
    domain_range = range(-99, 100)
    if element_type in BITS:
        max_integer = 2 ** (BITS[element_type] - 1) - 1
        max_variation = np.abs(table.coefficients[:, 1:].astype(np.int64)).sum(axis=1).max()
        _require_that(max_variation <= max_integer >= abs(table.centre), f"the table of {layer} could overflow")
        domain_range = range(SEGMENTS[element_type].bit_length() - 1, BITS[element_type])
    _require_that(
        table.domain_bits in domain_range,
        f"the table of {layer} has domain_bits={table.domain_bits}; expected {domain_range[0]} to {domain_range[-1]}",
    )
