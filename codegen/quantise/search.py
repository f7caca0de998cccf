"""Word-length optimisation: start at 16 bits, and greedily lengthen words until the required SNR is met."""

import math
from collections.abc import Callable, Iterable, Iterator
from copy import replace
from dataclasses import dataclass

from vibroc.codegen.formats import fixed_point
from vibroc.codegen.formats.base import NumberFormat
from vibroc.codegen.formats.fpu_packing import Packing, select_packing
from vibroc.codegen.formats.overflow import select_accumulation
from vibroc.codegen.formats.registry import FIXED_POINT
from vibroc.codegen.ir.program import BITS, INPUT, Clamp, Linear, Lookup, Mul, Program, get_operands
from vibroc.codegen.quantise import accuracy, declared_ranges, modes, noise, ranges, sections
from vibroc.codegen.quantise.accuracy import Simulator
from vibroc.codegen.quantise.calibration import Calibration, is_chaotic
from vibroc.codegen.quantise.costs import VECTOR_COSTS, OperationCosts
from vibroc.codegen.quantise.quantiser import Precision, Quantiser
from vibroc.core.errors import AccuracyError, ModelError

MARGIN_DB = 3.0  # above the required SNR, for inputs that differ from the calibration input
INT32 = -1
# For each operation that may have 16 bits: the extra bits of its weights, or INT32.
WordLengths = dict[str, int]


def get_default_snr_db(program: Program) -> float:
    """Return 80 dB for a linear state-space model. An ARX model feeds back a window, and is not one."""
    windowed_feedback = any(delay.depth > 1 and delay.source != INPUT for delay in program.delays)
    return 80.0 if program.linear and program.recurrent and not windowed_feedback else 60.0


@dataclass(frozen=True)
class _Evaluation:
    quantiser: Quantiser
    program: Program
    simulate: Simulator
    noise_ratio: float


def quantise_program(
    program: Program,
    calibration: Calibration,
    min_snr_db: float | None,
    number_format: NumberFormat,
    build_simulator: Callable[[Program], Simulator],
    costs: OperationCosts = VECTOR_COSTS,
) -> tuple[Program, float]:
    """Return the quantised program and its signal-to-noise ratio in dB, measured through `build_simulator`."""
    required_snr_db = get_default_snr_db(program) if min_snr_db is None else min_snr_db
    float_type = None if number_format.is_integer else number_format.element_types[0]
    if program.is_adaptive:
        if float_type:
            raise ModelError("an adaptive controller compiles only to format='fixed'")
        analysis = declared_ranges.analyse_declared_ranges(program)
    else:
        analysis = modes.centre_modal_inputs(program, ranges.analyse_ranges(program, calibration), not float_type)
    trials = noise.create_trials(program, calibration, 6e9, 1 << 19)

    def evaluate_precision(precision: Precision) -> _Evaluation:
        quantiser = Quantiser(program, analysis, precision)
        simulate = build_simulator(quantised := quantiser.run())
        return _Evaluation(
            quantiser, quantised, simulate, accuracy.measure_noise_ratio(trials, simulate, calibration.variance)
        )

    # A synthetic input also differs from the recording that it stands for.
    margin_db = 2 * MARGIN_DB if calibration.input_statistics else MARGIN_DB
    all_ops, max_noise = frozenset(program.producers), 10 ** (-(required_snr_db + margin_db) / 10)
    # A damped loop runs far below its calibrated range, and chaos amplifies any rounding.
    needs_int32 = program.is_adaptive or (
        min_snr_db is None and (program.supervisor or is_chaotic(program, calibration))
    )
    sectioned, section_noise = program, math.inf
    for sectioned in () if float_type else sections.generate_candidates(program, analysis):
        section_noise = accuracy.measure_noise_ratio(trials, build_simulator(sectioned), calibration.variance)
        if section_noise <= (sections.MAX_CONTROLLER_NOISE if needs_int32 else max_noise):
            return sectioned, accuracy.to_snr_db(section_noise)
    if not (float_type or needs_int32 or analysis.peak_gain_ops == all_ops):
        result = _search_mixed_precision(
            evaluate_precision(Precision(analysis.peak_gain_ops)), calibration, max_noise, evaluate_precision, costs
        )
        if result.noise_ratio <= max_noise:
            return result.program, accuracy.to_snr_db(result.noise_ratio)
    result = evaluate_precision(Precision(all_ops, float_type=float_type))
    if section_noise <= min(4 * result.noise_ratio, max_noise):  # something other than the modes limits the accuracy
        return sectioned, accuracy.to_snr_db(section_noise)
    if result.noise_ratio > max_noise and analysis.linear_feedback_ops and not float_type:
        result = evaluate_precision(Precision(all_ops, extended_precision=True))
    if (snr_db := accuracy.to_snr_db(result.noise_ratio)) >= required_snr_db:
        return result.program, snr_db
    sensitivity = noise.NoiseSensitivity(program, calibration, result.quantiser, result.program)
    noisiest_op = max(program.producers, key=lambda name: sensitivity.measure_noise(name).total)
    label = number_format.label if float_type else f"32-bit {FIXED_POINT.label}"
    raise AccuracyError(
        f"{label} arithmetic reaches {snr_db:.1f} dB, below the {required_snr_db:g} dB required; "
        f"layer {program.values[noisiest_op].layer!r} adds the most noise"
    )


def _search_mixed_precision(
    result: _Evaluation,
    calibration: Calibration,
    max_noise: float,
    evaluate_precision: Callable[[Precision], _Evaluation],
    costs: OperationCosts,
) -> _Evaluation:
    """Refine the precision of `result`, and return the first evaluation within `max_noise`, or else the last."""
    program, analysis, precision = result.quantiser.source, result.quantiser.analysis, result.quantiser.precision
    if result.noise_ratio > max_noise and any(value_range.is_clippable for value_range in analysis.ranges.values()):
        clipped = evaluate_precision(replace(precision, clip_tanh_input=True))
        # The clipped range lies beyond the calibration input, so it is evaluated at twice that amplitude.
        doubled = replace(
            calibration,
            input_statistics=None,
            recorded_runs=tuple(2 * run - run.mean(axis=0) for run in calibration.runs),
        )
        trials = noise.create_trials(program, doubled, 1e9, 1 << 16)
        before, after = (accuracy.measure_noise_ratio(trials, evaluation.simulate) for evaluation in (result, clipped))
        if clipped.noise_ratio < result.noise_ratio and after <= before:
            result = clipped
    if result.noise_ratio > max_noise:
        optimiser = WordLengthOptimiser(program, calibration, result.quantiser, result.program, costs)
        for index, margin_db in enumerate((0.1, 0.5, 1.5, 4, 10, 20)):
            refined = optimiser.refine_precision(
                max_noise * 10 ** (-margin_db / 10), result.noise_ratio, prefer_int16=not index
            )
            if not refined or len(refined.int32_ops) == len(program.producers):
                break
            if (result := evaluate_precision(refined)).noise_ratio <= max_noise:
                break
    return result


class WordLengthOptimiser:
    """Estimates the noise and the cost of any word lengths, from the noise sensitivity at the shortest."""

    def __init__(
        self,
        program: Program,
        calibration: Calibration,
        quantiser: Quantiser,
        quantised: Program,
        costs: OperationCosts,
    ) -> None:
        self._costs = costs
        self._program, self._min_precision, self._int32_ops = (
            program,
            quantiser.precision,
            quantiser.analysis.peak_gain_ops,
        )
        self._lengths: WordLengths = {name: 0 for name in program.producers if name not in self._int32_ops}
        sensitivity = noise.NoiseSensitivity(program, calibration, quantiser, quantised)
        self._noises = {name: sensitivity.measure_noise(name) for name in self._lengths}
        self._consumers = {
            name: [op.out for op in program.consumers[name] if op.out in self._lengths] for name in self._lengths
        }
        self._vector_counts = {op.out: count * program.values[op.out].size / 16 for op, count in program.iterate_ops()}
        self._weight_costs = {
            name: [self._estimate_weight_cost(candidate, BITS[quantised.values[name].type]) for candidate in candidates]
            for name, candidates in quantiser.candidates.items()
        }
        self._additions = {
            name for name, candidates in quantiser.candidates.items() if fixed_point.get_addition_sign(candidates[0])
        }

    def _estimate_weight_cost(self, op: Linear, result_bits: int) -> int:
        """Return the cost that the length of its 16-bit weights adds to `op`."""
        cost = self._costs.flush * select_accumulation(op, 16, result_bits).flush_count
        column_count = sum(term.source.size for term in op.terms if term.dense)
        if column_count and self._costs.unpacked_column and select_packing(op) is not Packing.TRIPLES:
            cost += self._costs.unpacked_column * column_count
        return cost

    def _estimate_noise(self, name: str, lengths: WordLengths) -> float:
        def is_representable(origin: str) -> bool:
            exact = origin in self._additions or not isinstance(self._program.producers.get(origin), Linear)
            return exact and lengths.get(origin, INT32) != INT32

        if lengths[name] == INT32:
            return 0.0
        op_noise = self._noises[name]
        rounded = sum(power for origin, power in op_noise.operands.items() if not is_representable(origin))
        return rounded + op_noise.result + op_noise.weights / 4 ** lengths[name]

    def _estimate_cost(self, name: str, lengths: WordLengths) -> float:
        op, is_int32, costs = self._program.producers[name], lengths[name] == INT32, self._costs
        if not isinstance(op, Linear) or name in self._additions:
            by_type = {Linear: costs.addition, Lookup: costs.lookup, Mul: costs.product, Clamp: costs.clamp}
            cost = by_type[type(op)][is_int32]
        else:
            cost = costs.affine[is_int32] + (0 if is_int32 else self._weight_costs[name][lengths[name]])
            cost += sum(
                costs.column[is_int32] * term.source.size if term.dense else costs.diagonal[is_int32]
                for term in op.terms
            )
        sources = ((ref, lengths.get(self._program.resolve_alias(ref.name))) for ref in get_operands(op))
        converted = sum(ref.size for ref, length in sources if length is not None and (length == INT32) != is_int32)
        return self._vector_counts[name] * (cost + costs.conversion * converted / self._program.values[name].size)

    def _generate_moves(self, lengths: WordLengths, allow_int32: bool) -> Iterator[WordLengths]:
        """Yield extra weight bits, or 32 bits for an operation and for consumers that would round it again."""
        for name in (name for name in lengths if lengths[name] != INT32):
            yield from ({name: extra} for extra in range(lengths[name] + 1, len(self._weight_costs.get(name, ()))))
            group = {name: INT32}
            for _ in range(3 * allow_int32):
                yield group
                group = group | {consumer: INT32 for member in group for consumer in self._consumers[member]}

    def _evaluate_move(self, move: WordLengths) -> tuple[float, float]:
        """Return the changes of noise and cost that `move` causes."""
        lengths, affected = self._lengths, dict.fromkeys([*move, *(r for name in move for r in self._consumers[name])])
        previous = {name: lengths[name] for name in move}
        before = self._estimate_totals(affected)
        lengths.update(move)
        after = self._estimate_totals(affected)
        lengths.update(previous)
        return after[0] - before[0], after[1] - before[1]

    def _estimate_totals(self, names: Iterable[str]) -> tuple[float, float]:
        return sum(self._estimate_noise(name, self._lengths) for name in names), sum(
            self._estimate_cost(name, self._lengths) for name in names
        )

    def _apply_greedy_moves(self, excess_noise: float, allow_int32: bool) -> float:
        """Increase word lengths until the estimated noise has fallen by `excess_noise`, and return the remainder."""
        while candidates := [
            (change, cost, move)
            for move in self._generate_moves(self._lengths, allow_int32)
            for change, cost in [self._evaluate_move(move)]
            if change < 0
        ]:
            change, _, move = max(
                candidates, key=lambda candidate: min(-candidate[0], excess_noise) / max(candidate[1], 1)
            )
            self._lengths.update(move)
            if (excess_noise := excess_noise + change) <= 0:
                break
        return excess_noise

    def _remove_surplus_bits(self, noise_margin: float) -> None:
        """Shorten the words that save the most for their noise, while the noise rises by less than `noise_margin`."""
        while candidates := [
            (change, cost, {name: shorter})
            for name, length in self._lengths.items()
            for shorter in range(len(self._weight_costs.get(name, [0])) if length == INT32 else length)
            for change, cost in [self._evaluate_move({name: shorter})]
            if change < noise_margin and cost < 0
        ]:
            change, _, move = min(candidates, key=lambda candidate: candidate[0] / -candidate[1])
            self._lengths.update(move)
            noise_margin -= change

    def refine_precision(self, max_noise: float, measured_noise: float, prefer_int16: bool) -> Precision | None:
        """Return a higher precision than the previous one, which had `measured_noise`, or None if there is none.

        With `prefer_int16`, extra weight bits alone are chosen if they are cheaper and nearly meet `max_noise`.
        """
        previous, estimate = dict(self._lengths), self._estimate_totals(self._lengths)[0]
        # The latest measurement corrects the estimates, unless it exceeds them so far that the cause is not modelled.
        excess_noise = max(estimate - max_noise * max(estimate / measured_noise, 0.25), estimate / 100)
        solutions = []
        for allow_int32 in (True, False)[: 1 + prefer_int16]:
            self._lengths = dict(previous)
            remaining_noise = self._apply_greedy_moves(excess_noise, allow_int32)
            self._remove_surplus_bits(-remaining_noise)
            if remaining_noise < max_noise / 4 or allow_int32:
                solutions.append((self._estimate_totals(self._lengths)[1], self._lengths))
        self._lengths = min(solutions, key=lambda solution: solution[0])[1]
        int32_ops = self._int32_ops | {name for name, length in self._lengths.items() if length == INT32}
        extra_bits = {name: max(length, 0) for name, length in self._lengths.items()}
        return (
            None
            if self._lengths == previous
            else replace(self._min_precision, int32_ops=int32_ops, extra_bits=extra_bits)
        )
