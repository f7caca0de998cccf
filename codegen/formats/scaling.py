"""The arithmetic and the validation of `Scale`. csrc/kernels/scale.h is the same in C."""

import numpy as np

from vibroc.codegen.formats import float32
from vibroc.codegen.ir.parameters import FRACTION_BITS, MAX_PARAMETERS
from vibroc.codegen.ir.program import Program, Scale
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

_FLOAT_FACTOR_BITS = 23  # a factor of these converts to float32 exactly


def get_range_bits(program: Program, op: Scale) -> Array:
    """Return, for each element, the exponent of a power of two that no factor exceeds."""
    bits = [0 if op.selector is not None else program.law_parameters[name].range_bits for name in op.parameters]
    return np.resize(np.array(bits, np.int64), op.source.size)


def evaluate_scale(program: Program, op: Scale, x: Array, supervisor_words: Array) -> Array:
    """Return `x` times the factors in a batch of the supervisor's states."""
    if not program.is_quantised:
        return x * program.get_default_factors(op)
    start = program.locate_parameter(op.parameters[0])
    factors = supervisor_words[:, start : start + len(op.parameters)].astype(np.int64)
    if op.selector is not None:
        bits = program.law_parameters[op.parameters[0]].range_bits
        unit = 1 << FRACTION_BITS - bits
        factors = np.maximum(unit - np.abs(factors - op.selector * unit), 0) << bits
    if x.dtype.kind == "i":
        return x * factors + (1 << FRACTION_BITS - 1) >> FRACTION_BITS
    fractions = np.ldexp(factors >> FRACTION_BITS - _FLOAT_FACTOR_BITS, -_FLOAT_FACTOR_BITS).astype(x.dtype)
    return float32.saturate_and_flush(x * fractions)


def validate_parameters(program: Program) -> None:
    """Raise `ModelError` unless each `Scale` reads consecutive, bounded parameters, whose names are unique."""
    if len(program.parameters) > MAX_PARAMETERS:
        raise ModelError(f"the program has {len(program.parameters)} parameters; the limit is {MAX_PARAMETERS}")
    for parameter in program.parameters:
        if not parameter.is_valid_factor():
            raise ModelError(f"parameter {parameter.name!r} has an invalid name or range")
    if program.parameters and program.is_quantised and not program.supervisor:
        raise ModelError("a compiled program with run-time parameters needs a safety supervisor")
    names = [parameter.name for parameter in program.all_parameters]
    if len({*names, "enable", "gain", "reset"}) < len(names) + 3:
        raise ModelError(f"the parameter names are not unique: {', '.join(names)}")
    if unknown := program.parameter_values.keys() - set(names):
        raise ModelError(f"parameter_values sets the unknown parameter {min(unknown)!r}")
    if not np.isfinite(list(program.parameter_values.values())).all():
        raise ModelError("parameter_values is not finite")
    for op, _ in program.iterate_ops():
        if isinstance(op, Scale):
            _validate_scale(program, op)


def _validate_scale(program: Program, op: Scale) -> None:
    names, value = list(program.law_parameters), program.values[op.out]
    start = names.index(op.parameters[0]) if op.parameters and op.parameters[0] in names else len(names)
    if len(op.parameters) not in (1, value.size) or tuple(names[start : start + len(op.parameters)]) != op.parameters:
        raise ModelError(f"layer {value.layer!r} must be scaled by one declared parameter, or by {value.size} in order")
    first = program.law_parameters[op.parameters[0]]
    if op.selector is not None and not (
        len(op.parameters) == 1 and first.is_integer and 0 <= op.selector <= first.high
    ):
        raise ModelError(f"selector={op.selector} of layer {value.layer!r} is not a value of one integer parameter")
    if value.type == "i16" or program.loops:
        raise ModelError(f"layer {value.layer!r} is scaled by a parameter, which needs 32 bits and no window loop")
