"""Range analysis of an adaptive program, by interval arithmetic from its declared limits.

A calibration run cannot show how far a coefficient may move on another plant, so none is used.
"""

from functools import cache

import numpy as np

from vibroc.codegen.formats.scaling import get_range_bits
from vibroc.codegen.ir.analysis import find_linear_cycles
from vibroc.codegen.ir.program import INPUT, Clamp, Intrinsic, Linear, Program, Scale, get_operands
from vibroc.codegen.quantise.peak_gain import compute_peak_gains
from vibroc.codegen.quantise.ranges import TRIP_HEADROOM, Range, RangeAnalysis, compute_range_bits
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array


def analyse_declared_ranges(program: Program) -> RangeAnalysis:
    """An affine result with a `bound` saturates there by design. Any other has room for every value of its operands.

    The input's range follows from the supervisor's trip level. Without one, it is a level from -1 to 1.
    """
    input_bound = TRIP_HEADROOM * program.supervisor.trip if program.supervisor else np.ones(len(program.inputs))
    cycles = {name: cycle for cycle in find_linear_cycles(program) for name in cycle}

    @cache
    def compute_cycle_bounds(cycle: frozenset[str]) -> dict[str, Array]:
        return compute_peak_gains(program, cycle, compute_bound, None)

    def compute_operand_bounds(name: str) -> list[Array]:
        return [
            np.resize(compute_bound(program.resolve_alias(ref.name)), program.values[ref.name].size)[ref.span]
            for ref in get_operands(program.producers[name])
        ]

    @cache
    def compute_bound(name: str) -> Array:
        """Return a bound on the magnitude of each element, or for the input on its deviation."""
        op, value = program.producers.get(name), program.values[name]
        if op is None:
            return input_bound
        if limit := op.limit if isinstance(op, Intrinsic) else value.bound:
            return np.full(value.size, limit)
        if isinstance(op, Clamp):
            return np.maximum(-op.low, op.high)
        if isinstance(op, Scale):
            return np.ldexp(compute_operand_bounds(name)[0], get_range_bits(program, op))
        if name in cycles:
            return compute_cycle_bounds(cycles[name])[name]
        if not isinstance(op, Linear):
            raise ModelError(f"layer {value.layer!r} of an adaptive program has no declared range")
        bound = op.bias
        for term in op.terms:
            if program.resolve_alias(term.source.name) == INPUT:
                centre = np.resize(program.operating_point, program.values[term.source.name].size)[term.source.span]
                bound = bound + term.matrix @ centre
        parts = (np.abs(term.matrix) @ operand for term, operand in zip(op.terms, compute_operand_bounds(name)))
        return 1.001 * sum(parts, np.abs(bound))  # a bound that is a power of two needs the next bit

    def select_range(name: str) -> Range:
        value, bound = program.values[name], compute_bound(name)
        if name == INPUT:
            range_bits = compute_range_bits(1.001 * bound)
            step = np.ldexp(1.0, range_bits - 15)
            return Range(np.rint(program.operating_point / step) * step, range_bits)
        largest = bound.max() or 2.0  # a cycle with no input is the constant 1 of a parameter
        is_affine_operand = all(isinstance(op, Linear | Clamp) for op in program.consumers[name])
        bound = np.where(bound > 1e-30 * largest if is_affine_operand else False, bound, largest)
        return Range(np.zeros(value.size), compute_range_bits(bound), suppress_saturation_flag=bool(value.bound))

    affine_names = [name for name, op in program.producers.items() if isinstance(op, Linear)]
    nominal_values = {name: np.zeros(program.values[name].size) for name in program.producers}
    return RangeAnalysis(
        {name: select_range(name) for name in (INPUT, *affine_names)},
        nominal_values | {INPUT: program.operating_point},
        frozenset(cycles),
        frozenset(cycles),
        is_at_equilibrium=False,
    )
