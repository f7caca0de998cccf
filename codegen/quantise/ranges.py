"""Range analysis of the input and the affine operations: by peak gain where linear, otherwise by calibration."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from vibroc.codegen.formats import scaling
from vibroc.codegen.formats.activations import ACTIVATIONS
from vibroc.codegen.ir.analysis import find_linear_cycles
from vibroc.codegen.ir.program import INPUT, Clamp, Linear, Lookup, Mul, Program, Ref, Scale
from vibroc.codegen.lowering.builder import UNLIMITED
from vibroc.codegen.quantise.calibration import Calibration
from vibroc.codegen.quantise.peak_gain import compute_peak_gains
from vibroc.codegen.runtime import dynamics, interpreter
from vibroc.core.signals import Array

HEADROOM = 2.0
NONLINEAR_HEADROOM = 32.0  # the maximum further factor: a nonlinear model is invalid so far beyond its data
TRIP_HEADROOM = 4.0  # of the input over the trip level, so that the safety supervisor sees it exceeded
OUTPUT_HEADROOM = 8.0  # a further factor for an output without consumers, which has 32 bits


@dataclass(frozen=True, eq=False)
class Range:
    """Element i is kept within offset[i] +- 2**range_bits[i]."""

    offset: Array
    range_bits: Array
    suppress_saturation_flag: bool = False  # saturating at this range changes nothing downstream
    is_clippable: bool = False  # an argument of tanh, which is within 7e-4 of its limit beyond half this range


@dataclass(frozen=True, eq=False)
class RangeAnalysis:
    ranges: dict[str, Range]
    nominal_values: dict[str, Array]  # for the input and each result, the value at which weight errors cancel
    linear_feedback_ops: frozenset[str]  # affine operations within linear feedback
    peak_gain_ops: frozenset[str]  # those, and the affine operations downstream
    is_at_equilibrium: bool  # the initial state is an equilibrium
    modal_ops: frozenset[str] = frozenset()  # the updates of stable modal banks, after `modes.centre_modal_inputs`


def compute_range_bits(magnitude: Array) -> Array:
    return np.ceil(np.log2(magnitude)).astype(np.int64)


def _is_initial_state_steady(program: Program, calibration: Calibration) -> bool:
    """A zero state gives no scale for a relative tolerance, so the calibrated span is used as well."""
    spans = (
        np.tile(np.ptp(calibration.value_ranges[program.resolve_alias(d.out)], axis=0), d.depth) for d in program.delays
    )
    negligible = 1e-13 * np.concatenate([np.zeros(0), *spans])
    return dynamics.is_at_equilibrium(program) or bool(
        (np.abs(dynamics.compute_equilibrium_residual(program)) <= negligible).all()
    )


def analyse_ranges(program: Program, calibration: Calibration) -> RangeAnalysis:
    is_at_equilibrium = _is_initial_state_steady(program, calibration)
    nominal_values = {name: value_range[2] for name, value_range in calibration.value_ranges.items()}
    if is_at_equilibrium and not program.loops:
        evaluation = interpreter.create_evaluation(program, program.initial_state[None], program.operating_point[None])
        evaluation.run_ops()
        nominal_values = {name: evaluation.values[name][0] for name in nominal_values}
    affine_ops = {name: op for name, op in program.producers.items() if isinstance(op, Linear)}
    cycles = {name: cycle for cycle in find_linear_cycles(program) for name in cycle}
    peak_gain_ops = set(cycles) | {name for name, op in program.producers.items() if isinstance(op, Scale)}
    for name, op in affine_ops.items():
        if any(program.resolve_alias(term.source.name) in peak_gain_ops for term in op.terms):
            peak_gain_ops.add(name)

    def compute_calibrated_bound(name: str) -> Array:
        observed_deviation = np.abs(calibration.value_ranges[name][:2] - nominal_values[name]).max(axis=0)
        mean = np.abs(nominal_values[name])
        # Doubling a signal whose mean is small against its deviation doubles the mean too.
        return HEADROOM * observed_deviation + np.where(mean <= 4 * observed_deviation, mean, 0) * (name == INPUT)

    @cache
    def compute_cycle_bounds(cycle: frozenset[str]) -> dict[str, Array]:
        # An integrator has no peak gain. Its range covers any input within range for as long as the calibration lasts.
        is_marginal = program.linear and calibration.horizon and not calibration.diverges
        horizon = max(map(len, calibration.runs)) if is_marginal else None
        return compute_peak_gains(program, cycle, get_deviation_bound, horizon)

    @cache
    def get_deviation_bound(name: str) -> Array:
        """Return a bound on the deviation of a value from its nominal value."""
        op = program.producers.get(name)
        if name == INPUT and covers_input_range:
            return np.ldexp(1.0, ranges[INPUT].range_bits)
        if name in cycles:
            is_unlimited = program.linear or covers_input_range
            max_bound = np.inf if is_unlimited else NONLINEAR_HEADROOM * compute_calibrated_bound(name).max()
            return np.maximum(
                compute_calibrated_bound(name), np.minimum(compute_cycle_bounds(cycles[name])[name], max_bound)
            )
        if isinstance(op, Linear) and (name in peak_gain_ops or (program.linear and not program.loops)):
            bounds = (
                (t, _tile_channels(program, t.source.name, get_deviation_bound(program.resolve_alias(t.source.name))))
                for t in op.terms
            )
            parts = (np.abs(t.weights) * bound[t.source.span] for t, bound in bounds)
            return np.maximum(compute_calibrated_bound(name), sum(p.sum(axis=1) if p.ndim == 2 else p for p in parts))
        if isinstance(op, Scale):  # for any factor within its range
            origin = program.resolve_alias(op.source.name)
            magnitude = _tile_channels(
                program, op.source.name, get_deviation_bound(origin) + np.abs(nominal_values[origin])
            )
            return np.ldexp(magnitude[op.source.span], scaling.get_range_bits(program, op))
        if isinstance(op, Mul) and (bound := _compute_magnitude_bound(program, name)) is not None:
            return bound + np.abs(nominal_values[name])
        if isinstance(op, Clamp) and _is_two_sided(op):
            return np.maximum(op.high - nominal_values[name], nominal_values[name] - op.low)
        return compute_calibrated_bound(name)

    supervised_range = TRIP_HEADROOM * program.supervisor.trip if program.supervisor else 0.0
    # A damper's sections cancel at DC only while none saturates, so they must hold any offset that the input can.
    covers_input_range = program.supervisor is not None and not program.is_adaptive
    ranges: dict[str, Range] = {}
    for name in (INPUT, *affine_ops):
        bound = (
            np.maximum(compute_calibrated_bound(name), supervised_range) if name == INPUT else get_deviation_bound(name)
        )
        value_range = calibration.value_ranges[name]
        ranges[name] = _select_range(program, name, nominal_values[name], bound, value_range, name in peak_gain_ops)
    return RangeAnalysis(ranges, nominal_values, frozenset(cycles), frozenset(peak_gain_ops), is_at_equilibrium)


def _tile_channels(program: Program, name: str, per_channel: Array) -> Array:
    return np.resize(per_channel, program.values[name].size)


def _compute_magnitude_bound(program: Program, name: str) -> Array | None:
    """Return the largest magnitude of a clamped value, or of a product of such values."""
    op = program.producers.get(name)
    if isinstance(op, Mul):
        left, right = (_compute_magnitude_bound(program, ref.name) for ref in (op.left, op.right))
        return None if left is None or right is None else left[op.left.span] * right[op.right.span]
    return np.maximum(-op.low, op.high) if isinstance(op, Clamp) and _is_two_sided(op) else None


def _is_two_sided(op: Clamp) -> bool:
    return bool((op.low > -UNLIMITED).all() and (op.high < UNLIMITED).all())


def _select_range(
    program: Program, name: str, nominal: Array, deviation_bound: Array, value_range: Array, uses_peak_gain: bool
) -> Range:
    consumers, value = program.consumers[name], program.values[name]
    zero, is_internal = np.zeros(value.size), name != program.output
    if is_internal and len(consumers) == 1 and name != INPUT:
        consumer = consumers[0]
        if isinstance(consumer, Clamp) and _is_two_sided(consumer) and consumer.source == Ref(name, 0, value.size):
            return Range(
                zero,
                compute_range_bits(1.001 * np.maximum(np.abs([consumer.low, consumer.high]).max(axis=0), 1e-200)),
                True,
            )
    doubled = HEADROOM * np.abs(value_range[:2]).max(axis=0)
    is_centred = all(isinstance(op, Linear) for op in consumers)
    magnitude = 1.001 * (deviation_bound if is_centred else np.maximum(deviation_bound + np.abs(nominal), doubled))
    magnitude = np.maximum(magnitude, 2.0**-18 * np.abs(nominal))  # so that offset + value is exact in float64
    max_magnitude = magnitude.max() or 1.0
    if any(isinstance(op, Lookup) for op in consumers):
        magnitude = np.full(value.size, max_magnitude)
    elif not (uses_peak_gain or name in (INPUT, program.output)):
        # An element that was small in calibration gets up to 16 times its range, within that of the largest.
        magnitude = np.minimum(16 * magnitude, max_magnitude)
    magnitude = np.where(magnitude > 1e-60 * max_magnitude, magnitude, max_magnitude)
    if not consumers and not uses_peak_gain:
        magnitude = magnitude * OUTPUT_HEADROOM
    limit = value.bound
    if (
        is_internal
        and consumers
        and all(isinstance(op, Lookup) and ACTIVATIONS[op.function].shape == "odd" for op in consumers)
    ):
        limit = max(2.0 ** ACTIVATIONS[op.function].saturation_bits for op in consumers if isinstance(op, Lookup))
    # An operation with a bound adds operands of that range. With the same range it stays an unscaled addition.
    if limit and magnitude.max() > limit / (8 if value.bound else 2):
        only_tanh = is_internal and {getattr(op, "function", "") for op in consumers} == {"tanh"}
        is_clippable = only_tanh and bool(np.abs(value_range[:2]).max() < 0.45 * limit)
        return Range(zero, compute_range_bits(np.full(value.size, limit)), True, is_clippable)
    range_bits = compute_range_bits(magnitude)
    step = np.ldexp(1.0, range_bits - 15)
    return Range(np.rint(nominal / step) * step if is_centred else zero, range_bits)
