"""A run-time gain for each mode, and the ranges in which any combination of these and the overall gain is stable.

A tuned controller's own sections move and cancel each other, so scaling one does not act on one mode. Instead the
command passes through I + sum (g - 1) B(z) d d', where the band-pass B is 1 at the mode, and d is its input shape.
"""

from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from itertools import product

import numpy as np

from vibroc.codegen.ir.mode_filters import MAX_MODE_COUNT, ModeFilters
from vibroc.core.lti import Matrices, compute_frequency_response, compute_loop_poles, compute_max_singular_values
from vibroc.core.signals import Array
from vibroc.sim.design import worst_case
from vibroc.sim.design.analysis import GRID_SPACING, POINTS_PER_POLE
from vibroc.sim.design.controllers.laws import compute_actuation
from vibroc.sim.design.matrix_stacks import invert_stack, multiply_stacks
from vibroc.sim.design.plant import GeneralisedPlant, Resonance
from vibroc.sim.design.plant_set import PlantSet
from vibroc.sim.design.requirements import RAMP_GAINS, Requirements

BANDWIDTH_RATIO = 0.1  # of a band-pass's half-width to the distance from the next mode; wider ones interact
LOW_GAINS, HIGH_GAINS = (0.0, 0.1, 0.25, 0.5, 0.75), (2.0, 1.5, 1.25, 1.1)  # the candidates, widest first
SHIFTED_SENSITIVITY_RATIO = 2.0  # to `safe_sensitivity`, for shifted modes, along the ramp and at other delays
MAX_RAISED_SENSITIVITY = 4.0  # at an overall gain above 1; twice this with the modes' gains raised too


@dataclass(frozen=True, eq=False)
class _Case:
    """One loop: K G and each band-pass at the same frequencies, and the peak sensitivity that it may reach."""

    loop: Array
    band_passes: Array
    max_sensitivity: float

    def compute_worst_sensitivity(self, directions: Array, low: float, high: float) -> float:
        """Minimise |det(I - K G)| at each frequency by coordinate descent. It is affine in each gain."""
        sensitivity = invert_stack(np.eye(directions.shape[1]) - self.loop)
        offsets = np.zeros(self.band_passes.shape)
        for index in [*range(len(directions))] * worst_case.SWEEP_COUNT:
            column = sensitivity @ directions[index]
            row = multiply_stacks((directions[index] @ self.loop)[:, None], sensitivity)[:, 0]
            row *= self.band_passes[:, index, None]
            slope = row @ directions[index]  # a step multiplies the determinant by 1 - step * slope
            best = offsets[:, index] + slope.real / (np.abs(slope) ** 2 + 1e-300)
            step = np.clip(best, low - 1, high - 1) - offsets[:, index]
            offsets[:, index] += step
            sensitivity += (step / (1 - step * slope))[:, None, None] * column[:, :, None] * row[:, None]
        is_candidate = np.linalg.norm(sensitivity, axis=(1, 2)) > self.max_sensitivity
        return float(compute_max_singular_values(sensitivity[is_candidate]).max()) if is_candidate.any() else 0.0


def _design_band_passes(angles: Array) -> tuple[Array, Array]:
    """Return the poles and the readouts of band-passes that are exactly 1 at their own angles."""
    distances = np.abs(angles[:, None] - angles) + np.diag(np.minimum(angles, 2 * (np.pi - angles)))
    poles = np.exp(1j * angles - BANDWIDTH_RATIO * distances.min(axis=1))
    image = (1 - np.abs(poles)) / (1 - poles.conj() * np.exp(-1j * angles))  # the conjugate pole's response there
    return poles, 2 * (1 - image) / (1 - np.abs(image) ** 2)


def _compute_loop(
    plant: GeneralisedPlant, nominal: GeneralisedPlant, law: Matrices, extra_poles: Array
) -> tuple[Array, Array]:
    """Return angles that resolve the loop's poles and `extra_poles`, and K G at those."""
    poles = np.r_[compute_loop_poles(plant.build_loop_matrices(), law), plant.poles, extra_poles]
    angles = worst_case.make_frequency_grid(nominal, poles, GRID_SPACING, POINTS_PER_POLE)
    return angles, compute_frequency_response(law, angles) @ plant.compute_response(angles).yu


def find_max_gain(plants: PlantSet, laws: Sequence[Matrices]) -> float:
    """Return the highest of `HIGH_GAINS`, or 1, up to which each scaled law is stable with a margin on each plant."""
    gains = sorted(HIGH_GAINS)
    for law, plant in product(laws, (member.plant for member in plants.constrained_members)):
        loop, matrices = _compute_loop(plant, plant, law, np.zeros(0))[1], plant.build_loop_matrices()
        for index, gain in enumerate(gains):
            peak = compute_max_singular_values(invert_stack(np.eye(loop.shape[1]) - gain * loop)).max()
            if not (peak <= MAX_RAISED_SENSITIVITY and worst_case.is_stable(matrices, law, gain)):
                del gains[index:]
                break
    return max(gains, default=1.0)


def _list_cases(
    plants: PlantSet, law: Matrices, requirements: Requirements, filters: ModeFilters, max_gain: float
) -> Iterator[_Case]:
    relaxed = SHIFTED_SENSITIVITY_RATIO * requirements.safe_sensitivity
    bounds = dict.fromkeys(RAMP_GAINS, relaxed) | {g: 2 * MAX_RAISED_SENSITIVITY for g in HIGH_GAINS if g <= max_gain}
    for member in plants.members:
        for shift in dict.fromkeys((0.0, -requirements.frequency_error, requirements.frequency_error)):
            plant = member.plant.scale_frequencies(1 + shift) if shift else member.plant
            angles, loop = _compute_loop(plant, member.plant, law, filters.poles)
            band_passes = filters.compute_band_passes(angles)
            yield _Case(loop, band_passes, relaxed if shift else requirements.safe_sensitivity)
            yield from (_Case(gain * loop, band_passes, bound) for gain, bound in bounds.items() if not shift)
    for member in plants.delay_variants:
        angles, loop = _compute_loop(member.plant, member.plant, law, filters.poles)
        yield _Case(loop, filters.compute_band_passes(angles), relaxed)


def design_mode_filters(
    plants: PlantSet, law: Matrices, requirements: Requirements, targets: Sequence[Resonance], max_gain: float
) -> ModeFilters | None:
    """Return the filters for the scaled `law`, or None if no gain but 1 keeps the margins.

    The loop is stable at gains of 1. It cannot become unstable within the range, since its sensitivity stays bounded.
    """
    modes = sorted(sorted(targets, key=lambda mode: -mode.peak)[:MAX_MODE_COUNT], key=lambda mode: mode.angle)
    if not modes:
        return None
    directions = np.array([compute_actuation(plants.nominal, mode).real for mode in modes])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    poles, readouts = _design_band_passes(np.array([mode.angle for mode in modes]))
    arrays = np.c_[poles.real, poles.imag], np.c_[readouts.real, readouts.imag]
    filters = ModeFilters(*arrays, directions / plants.command_scale, directions * plants.command_scale)
    cases = list(_list_cases(plants, law, requirements, filters, max_gain))

    def select_range(ranges: list[tuple[float, float]]) -> tuple[float, float]:
        """Return the first of the nested `ranges` that every case passes, or else the last."""
        for case in cases:
            while (
                len(ranges) > 1 and not case.compute_worst_sensitivity(directions, *ranges[0]) <= case.max_sensitivity
            ):
                ranges.pop(0)
        return ranges[0]

    low, _ = select_range([(gain, 1.0) for gain in (*LOW_GAINS, 1.0)])
    low, high = select_range([(low, gain) for gain in (*HIGH_GAINS, 1.0)])
    return replace(filters, low=low, high=high) if low < high else None
