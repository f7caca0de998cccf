"""The search for tones of unknown frequency: a filter bank detects each, and a frequency-locked loop tracks it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.ir.parameters import Parameter
from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.model.adaptive_info import ToneSchedule
from vibroc.core.signals import Array
from vibroc.sim.adaptive.filters import add_resonators, split_elements
from vibroc.sim.adaptive.frame import FREEZE
from vibroc.sim.adaptive.tone_trackers import SIGNAL_LIMIT, Trackers, to_position

BIN_SPACING = 0.04  # of the filter bank, relative to the frequency
MAX_BIN_COUNT = 64
CAPTURE_RATIO = 1.5  # of a spectral peak to the lowest priority, above which that tracker is reassigned
NEAR_BINS = 0.6  # a peak within this distance of a tracker is attributed to it
NEIGHBOUR_DISTANCE = 0.1  # relative, within which a tracker reduces the bandwidth of another
MIN_NEIGHBOUR_AMPLITUDE = 0.1  # relative to the other's, below which it does not
NEIGHBOUR_RATE = 0.5  # the smoothing coefficient of the bandwidth factors, for each search
MIN_BANDWIDTH_FACTOR = 0.3
DUPLICATE_DISTANCE = 0.018  # relative, within which two trackers are merged


def design_filter_bank(schedule: ToneSchedule) -> tuple[Array, Array, Array]:
    """Return the edges of the bins, the pole of a resonator at each, and the weight of each bin."""
    low, high = schedule.angles[[0, -1]]
    edges = np.geomspace(low, high, min(8 * int(np.log(high / low) / BIN_SPACING / 8 + 1), MAX_BIN_COUNT))
    poles = np.exp(1j * edges - 0.7 * np.gradient(edges))
    # The difference of two neighbouring resonators falls twice as steeply as each.
    centres = np.exp(0.5j * (edges[1:] + edges[:-1]))
    weights = 2 / np.abs(1 / (centres - poles[1:]) - 1 / (centres - poles[:-1]))
    return edges, poles, weights


def compute_search_period(edges: Array) -> float:
    """Return the samples between two searches: about the settling time of the middle bin."""
    return float(1 / (np.log(edges[1] / edges[0]) * np.sqrt(edges[0] * edges[-1])))


def _add_timer(builder: Builder, period_samples: float) -> Ref:
    """Return an indicator that is 1 once in `period_samples`, and at the start, so that a cost estimate covers it."""
    builder.layer = "timer"
    phase, step = builder.add_state(1, initial=0.5), 2.0**-24
    is_due = builder.add_intrinsic("positive", [phase], 2)
    increment = max(round(1 / period_samples / step), 1) * step  # exact in every format
    builder.set_next_state(phase, builder.add_linear([(1.0, phase), (-1.0, is_due)], increment, bound=2.0))
    return is_due


def _add_comparison(builder: Builder, terms: Sequence[tuple[ArrayLike, Ref]], bias: float = 0.0) -> Ref:
    """Return 1 where the affine function is positive, and otherwise 0."""
    return builder.add_intrinsic("positive", [builder.add_linear(terms, bias, bound=2.0)], 2)


def _add_peak_search(builder: Builder, weights: Array, resonators: Sequence[Ref]) -> tuple[Ref, Ref]:
    """Return the amplitude of the highest peak in the filter bank, and its one-hot bin."""
    builder.layer, parts = "peak search", []
    for state in resonators:
        lower, upper = (state.slice_elements(start, len(weights)) for start in (0, 1))
        parts.append(builder.add_linear([(weights, upper), (-weights, lower)], bound=SIGNAL_LIMIT))
    spectrum = builder.add_intrinsic("magnitude", parts, SIGNAL_LIMIT)
    selection = builder.add_intrinsic("hardmax", [spectrum], 2)
    return builder.add_intrinsic("dot", [selection, spectrum], SIGNAL_LIMIT), selection


def _add_interactions(
    builder: Builder, schedule: ToneSchedule, trackers: Trackers, positions: Ref
) -> tuple[list[Ref], Ref]:
    """Return the change of each of the phasors that merges duplicates, and a factor on each tracker's bandwidth.

    Two trackers on one tone must merge, since large, opposite phasors would prevent both from locking.
    Two trackers that are less than about twice their bandwidth apart would drive each other into a limit cycle.
    """
    builder.layer, centre, identity = "neighbours", -float(to_position(schedule, 0.0)), np.eye(positions.size)
    first, second = identity[np.array(np.nonzero(1 - identity))]  # they select the two trackers of each ordered pair
    distances = builder.add_intrinsic("magnitude", [builder.add_linear([(first - second, positions)], bound=2.0)], 2)
    widths = builder.add_linear(
        [(NEIGHBOUR_DISTANCE * first, positions)], NEIGHBOUR_DISTANCE * centre, bound=1 + centre
    )
    ratios = builder.add_intrinsic("divide", [distances, widths], 1)
    is_close = _add_comparison(builder, [(-1.0, ratios)], DUPLICATE_DISTANCE / NEIGHBOUR_DISTANCE)
    is_smaller = _add_comparison(builder, [(second - first, trackers.amplitudes)])
    is_duplicate = builder.add_intrinsic("multiply_add", [is_close, is_smaller], 2)
    first_amplitudes = builder.add_linear([(first, trackers.amplitudes)], bound=SIGNAL_LIMIT)
    duplicate_amplitudes = builder.add_intrinsic("multiply_add", [first_amplitudes, is_duplicate], SIGNAL_LIMIT)
    is_largest = builder.add_intrinsic(
        "hardmax", [duplicate_amplitudes], 2
    )  # one at a time, since a phasor has one destination
    is_merged, transfers = builder.add_intrinsic("multiply_add", [is_largest, is_duplicate], 2), []
    for phasor in trackers.phasors:
        first_phasor = builder.add_linear([(first, phasor)], bound=SIGNAL_LIMIT)
        duplicate = builder.add_intrinsic("multiply_add", [is_merged, first_phasor], SIGNAL_LIMIT)
        transfers.append(builder.add_linear([((second - first).T, duplicate)], bound=SIGNAL_LIMIT))
    is_significant = _add_comparison(builder, [(second - MIN_NEIGHBOUR_AMPLITUDE * first, trackers.amplitudes)])
    # A duplicate does not reduce the bandwidth of the tracker that it merges into.
    is_significant = _add_comparison(builder, [(1.0, is_significant), (-1.0, is_close), (1.0, is_duplicate)], -0.5)
    overlaps = builder.add_linear([(-1.0, ratios)], 1.0, bound=2.0)
    overlaps = builder.add_intrinsic("multiply_add", [overlaps, is_significant], 2)
    return transfers, builder.add_clamp(
        builder.add_linear([(-first.T, overlaps)], 1.0, bound=2.0), MIN_BANDWIDTH_FACTOR, 1
    )


def _add_reassignment(
    builder: Builder, schedule: ToneSchedule, resonators: Sequence[Ref], priorities: Ref, positions: Ref
) -> Ref:
    """Return steps of `positions` that reassign the tracker of lowest priority to any stronger, untracked tone."""
    edges, _, weights = design_filter_bank(schedule)
    peak, selection = _add_peak_search(builder, weights, resonators)
    builder.layer, ones = "reassignment", np.ones((positions.size, 1))
    width, centre = NEAR_BINS * np.log(edges[1] / edges[0]), -float(to_position(schedule, 0.0))
    candidate = builder.add_linear([(to_position(schedule, (edges[1:] + edges[:-1]) / 2)[None], selection)], bound=1.0)
    steps = builder.add_linear([(ones, candidate), (-1.0, positions)], bound=2.0)
    distances = builder.add_intrinsic("magnitude", [steps], 2)
    is_near = _add_comparison(builder, [(width, positions), (-1.0, distances)], width * centre)
    is_lowest = builder.add_intrinsic("hardmax", [builder.add_linear([(-1.0, priorities)], bound=SIGNAL_LIMIT)], 2)
    is_exceeded = _add_comparison(builder, [(ones, peak), (-CAPTURE_RATIO, priorities)])
    is_reassigned = _add_comparison(builder, [(1.0, is_lowest), (1.0, is_exceeded), (-ones * ones.T, is_near)], -1.5)
    return builder.add_intrinsic("multiply_add", [steps, is_reassigned], 2)


def add_frequency_tracking(
    builder: Builder, schedule: ToneSchedule, count: int, disturbance: Ref, step_size: Parameter | None
) -> tuple[Trackers, Ref]:
    """Return `count` trackers that find the strongest tones in `disturbance`, and their positions in `schedule`."""
    builder.layer = "frequencies"
    initial_angles = np.geomspace(schedule.angles[0], schedule.angles[-1], 2 * count + 1)[1::2]
    positions = builder.add_state(count, initial=to_position(schedule, initial_angles))
    factors = builder.add_state(count, initial=1.0) if count > 1 else None
    trackers = Trackers(builder, schedule, positions, disturbance, step_size, factors)
    builder.layer, (edges, poles, _) = "filter bank", design_filter_bank(schedule)
    errors = split_elements(trackers.residual, 1)
    resonators = [state for error in errors for state in add_resonators(builder, poles, np.ones(len(edges)), error)]
    is_due = _add_timer(builder, compute_search_period(edges))

    def add_when_due(source: Ref, limit: float) -> Ref:
        """The C skips the consecutive operations that only such products read."""
        return builder.add_intrinsic("multiply_add", [is_due, source], limit)

    priorities = trackers.amplitudes
    transfers: list[Ref] = []
    if factors:  # two trackers that share one tone both have a large amplitude, but a narrow bandwidth
        priorities = builder.add_intrinsic("multiply_add", [priorities, factors], SIGNAL_LIMIT)
    steps = add_when_due(_add_reassignment(builder, schedule, resonators, priorities, positions), 2)
    if factors:
        transfers, targets = _add_interactions(builder, schedule, trackers, positions)
        transfers = [add_when_due(transfer, SIGNAL_LIMIT) for transfer in transfers]
        changes = add_when_due(
            builder.add_linear([(NEIGHBOUR_RATE, targets), (-NEIGHBOUR_RATE, factors)], bound=2.0), 2
        )
        builder.set_next_state(factors, builder.add_linear([(1.0, factors), (1.0, changes)], bound=2.0))
    trackers.advance_phasors(transfers)
    steps = builder.add_linear([(1.0, trackers.add_frequency_steps()), (1.0, steps)], bound=2.0)
    builder.layer = "frequencies"
    advanced = builder.add_linear([(1.0, positions), (1.0, builder.add_scale(steps, [FREEZE], selector=0))], bound=1.0)
    builder.set_next_state(positions, builder.add_clamp(advanced, -1, 1))
    return trackers, positions
