"""The memory layout of values and weights. One layout serves every instruction set."""

import numpy as np

from vibroc.codegen.emit.planning import MODE_LANES, plan_program
from vibroc.codegen.ir.program import Program, get_operands
from vibroc.core.signals import Array

LANES = {"i16": 16, "i32": 8, "f32": 8, "f64": 1}
_ROW_PERMUTATION = np.r_[0:4, 8:12, 4:8, 12:16]


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def pad_array(array: Array, *multiples: int) -> Array:
    """Return `array` with zeros appended, so that the length of each axis is a multiple of its entry in `multiples`."""
    return np.pad(array, [(0, -length % multiple) for length, multiple in zip(array.shape, multiples)])


def compute_array_lengths(program: Program) -> dict[str, int]:
    """Return the length of each value's array. Kernels can read every view of their operands in whole vectors."""
    plan, lanes = plan_program(program), {}
    for name, value in program.values.items():
        origin = program.resolve_alias(name)
        lanes[name] = (
            MODE_LANES if origin in plan.bank_values else LANES[value.type] if origin in plan.padded_values else 1
        )
    lengths = {name: round_up(value.size, lanes[name]) for name, value in program.values.items()}
    for op, _ in program.iterate_ops():
        for ref in get_operands(op):
            multiple = lanes[ref.name]
            lengths[ref.name] = max(lengths[ref.name], round_up(ref.start + round_up(ref.size, multiple), multiple))
    return lengths


def pack_weights(weights: Array, element_type: str) -> Array:
    """Return `weights` flattened in the order that `vb_locate_weight` and `vb_permute_row` index."""
    column_step = 2 if element_type == "i16" and weights.ndim == 2 else 1
    weights = pad_array(weights.reshape(len(weights), -1), 8, column_step)
    groups = np.split(weights, range(16, len(weights), 16))
    groups = [group[_ROW_PERMUTATION] if element_type == "i16" and len(group) == 16 else group for group in groups]
    return np.concatenate([group.reshape(len(group), -1, column_step).transpose(1, 0, 2).ravel() for group in groups])


def pack_table16(coefficients: Array, value_at_limit: int) -> Array:
    """Return a table in three orders, the last with a 17th constant term.

    They are [segment][power], [power][low or high byte][segment] and [descending power][segment].
    """
    planes = coefficients.astype("<i2").view(np.uint8).T.copy().view("<i2")
    parts = [coefficients.ravel(), planes.ravel(), coefficients.T[::-1].ravel(), np.array([value_at_limit])]
    return pad_array(np.concatenate(parts).astype(np.int16), 16)
