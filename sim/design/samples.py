"""The frequency samples of a plant set on which the tuner evaluates its cost and constraints."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from vibroc.core.signals import Array
from vibroc.sim.design import matrix_stacks as stacks
from vibroc.sim.design.goal import Goal
from vibroc.sim.design.plant import PEAK_BANDWIDTH, PlantResponse
from vibroc.sim.design.plant_set import Member, PlantSet
from vibroc.sim.design.requirements import (
    BOUND_SAFETY_FACTOR,
    MAX_SHIFTED_UNCERTAINTY_GAIN,
    MAX_UNCERTAINTY_GAIN,
    Requirements,
)

SHIFT_LEVEL_COUNT = 7
UNIFORM_SHIFTS = (-1, -0.5, 0.5, 1)  # of the frequency error
POINTS_PER_SHIFT = 11
# The weight of a target's band with its flanks, relative to that of the band alone. With the band alone, the optimum
# moves a closed-loop peak just outside it.
FLANK_WEIGHT = 0.4


@dataclass(frozen=True, eq=False)
class ClosedLoopMap:
    """offset + left Q right at consecutive samples from `start`, where Q = K (I - G K)^-1. None is the identity."""

    start: int
    offset: Array
    left: Array | None
    right: Array | None

    def _compute_map(self, control_sensitivity: Array, selection: Array | slice) -> Array:
        product = control_sensitivity
        if self.left is not None:
            product = stacks.multiply_stacks(self.left[selection], product)
        if self.right is not None:
            product = stacks.multiply_stacks(product, self.right[selection])
        return np.asarray(self.offset[selection] + product)

    def compute_log_norms(self, control_sensitivity: Array) -> Array:
        own_samples = control_sensitivity[self.start : self.start + len(self.offset)]
        return stacks.compute_log_norms(self._compute_map(own_samples, slice(None)))

    def compute_adjoints(self, control_sensitivity: Array, loop: Array, selection: Array) -> tuple[Array, Array]:
        """Return the selected samples' indices, and Y such that each log norm changes by Re trace(Y dK)."""
        rows = self.start + selection
        q, g = control_sensitivity[rows], loop[rows]
        factors = [
            np.eye(g.shape[1]) + stacks.multiply_stacks(g, q),
            None if self.right is None else self.right[selection],
            stacks.differentiate_log_norms(self._compute_map(q, selection)),
            None if self.left is None else self.left[selection],
        ]
        adjoints = np.eye(g.shape[2]) + stacks.multiply_stacks(q, g)
        for factor in reversed(factors):
            adjoints = adjoints if factor is None else stacks.multiply_stacks(factor, adjoints)
        return rows, adjoints


def _compute_design_uncertainty(member: Member, angles: Array) -> tuple[Array, Array]:
    """Return the weights of the whole error bound, and of its broad parts.

    A narrow peak of the bound is mostly the error of a mode, and comes from data. The safety factor applies only to the
    broad parts: in full where they reach the highest resonance, and not at all where they are small.
    """
    below, centre, above = (
        member.compute_uncertainty_weights(angles * (1 + side * PEAK_BANDWIDTH)) for side in (-1, 0, 1)
    )
    broad = np.minimum(centre, np.maximum(below, above))
    if not member.is_bound_assumed:
        fractions = np.minimum(broad.max(axis=1, keepdims=True) / member.plant.max_loop_peak, 1)
        broad *= 1 + (BOUND_SAFETY_FACTOR - 1) * fractions
    return np.maximum(centre, broad), broad


def _build_mixed_sensitivity(start: int, loop: Array, limits: Array | float, uncertainty: Array) -> ClosedLoopMap:
    """Return [S / limits, K S diag(uncertainty)], where S = I + Q G is the sensitivity at the actuators."""
    count, measurement_count, command_count = loop.shape
    scales = np.broadcast_to(1 / limits, count)[:, None, None]
    right = np.concatenate([scales * loop, uncertainty[:, None] * np.eye(measurement_count)], axis=2)
    return ClosedLoopMap(start, scales * np.eye(command_count, command_count + measurement_count), None, right)


class Perturbations(NamedTuple):
    """Responses of plants other than the nominal ones, each with a sensitivity limit and uncertainty weights."""

    angles: Array
    loop: Array
    limits: Array
    uncertainty: Array

    def select_rows(self, selection: Array) -> Perturbations:
        return Perturbations(*(column[selection] for column in self))

    def build_map(self, start: int) -> ClosedLoopMap:
        return _build_mixed_sensitivity(start, self.loop, self.limits, self.uncertainty)


def make_perturbations(member: Member, requirements: Requirements, angles: Array, loop: Array) -> Perturbations:
    """Return samples of `member` with shifted modes or a lower gain, where its response is `loop`."""
    # At a structural mode, a narrow peak of the bound is mostly the error of its frequency, which the shifts cover.
    # At any other resonance it is the error of its height, and applies wherever that resonance may move.
    uncertainty = _compute_design_uncertainty(member, angles)[1]
    for mode in filterfalse(member.is_structural, member.plant.resonances):
        is_reached = np.abs(angles / mode.angle - 1) <= requirements.frequency_error
        peak_error = member.compute_uncertainty_weights(np.array([mode.angle]))
        uncertainty = np.maximum(uncertainty, is_reached[:, None] * peak_error)
    limits = np.full(len(angles), requirements.max_shifted_sensitivity)
    return Perturbations(angles, loop, limits, uncertainty / MAX_SHIFTED_UNCERTAINTY_GAIN)


def sample_measured_frf(member: Member, requirements: Requirements) -> Perturbations:
    """Return the measured lines that differ significantly from the model."""
    angles, response = member.measured_angles[member.is_deviating], member.measured_response[member.is_deviating]
    limits = np.full(len(angles), requirements.max_measured_sensitivity)
    return Perturbations(angles, response, limits, np.zeros(response.shape[:2]))


def sample_unshifted(member: Member, angles: Array, max_sensitivity: float) -> Perturbations:
    """Return samples of `member` as it is, with its whole error bound."""
    uncertainty = _compute_design_uncertainty(member, angles)[0] / MAX_UNCERTAINTY_GAIN
    limits = np.full(len(angles), float(max_sensitivity))
    return Perturbations(angles, member.plant.compute_response(angles).yu, limits, uncertainty)


def sample_error_bound(member: Member, requirements: Requirements) -> Perturbations:
    """Return nominal samples at the frequencies of a fit's error bound, whose peaks and edges a grid can miss."""
    frequency_hz = np.zeros(0) if member.is_bound_assumed else member.error_bound.frequency_hz
    angles = np.abs(np.angle(np.exp(2j * np.pi * member.plant.dt * frequency_hz)))
    return sample_unshifted(member, angles, requirements.max_sensitivity)


def concatenate_perturbations(parts: Sequence[Perturbations]) -> Perturbations:
    return Perturbations(*map(np.concatenate, zip(*parts)))


def sample_uniform_shifts(plants: PlantSet, requirements: Requirements) -> Perturbations:
    """Return samples around every resonance of each member, with all of its modes shifted by the same factor."""
    parts = []
    for member in plants.constrained_members:
        plant = member.plant
        centres, widths = plant.mode_log_poles.imag[:, None], -plant.mode_log_poles.real[:, None]
        offsets = widths * np.sinh(
            np.linspace(-1, 1, POINTS_PER_SHIFT) * np.arcsinh(PEAK_BANDWIDTH / 2 * centres / widths)
        )
        for factor in 1 + requirements.frequency_error * np.array(UNIFORM_SHIFTS):
            angles = np.abs(np.angle(np.exp(1j * factor * (centres + offsets)))).ravel()
            parts.append(make_perturbations(member, requirements, angles, plant.compute_response(angles, factor).yu))
    return concatenate_perturbations(parts)


@dataclass(frozen=True, eq=False)
class Bands:
    """The samples near each resonance of each member, as one list of entries that is sorted by band.

    `starts` and `weights` have one element for each band, and the others one for each entry.
    """

    starts: Array
    weights: Array
    indices: Array
    rows: Array
    log_open_peaks: Array


@dataclass(frozen=True, eq=False)
class Samples:
    """The nominal samples of all members, followed by the perturbed ones.

    Attributes
    ----------
    limits
        The maps whose norms must be at most 1.
    modal_z, modal_loop
        Each mode's own response at its resonance, at several shifts.
    """

    z: Array
    loop: Array
    limits: dict[str, ClosedLoopMap]
    performance: ClosedLoopMap
    effort: ClosedLoopMap
    bands: Bands
    modal_z: Array
    modal_loop: Array


def _add_flanks(mask: Array, gains: Array) -> Array:
    """Return the contiguous `mask`, extended on each side to the nearest local minimum of `gains`."""
    low, high = np.flatnonzero(mask)[[0, -1]]
    below, above = (np.logical_and.accumulate(np.diff(side) <= 0).sum() for side in (gains[low::-1], gains[high:]))
    indices = np.arange(len(mask))
    return np.asarray((indices >= low - below) & (indices <= high + above))


def _build_bands(plants: PlantSet, goal: Goal, grids: Sequence[Array], log_open_gains: Array) -> Bands:
    rows, weights, offset = [], [], 0
    for member, angles in zip(plants.members, grids):
        masks, member_weights = list(member.plant.find_band_masks(angles)), list(goal.compute_weights(member))
        for index in np.flatnonzero(member_weights):
            masks.append(_add_flanks(masks[index], log_open_gains[offset : offset + len(angles)]))
            member_weights.append(FLANK_WEIGHT * member_weights[index])
        if goal.should_stiffen:
            masks, member_weights = [*masks, angles <= angles[masks[0]].max()], [*member_weights, max(member_weights)]
        if goal.spectrum is not None:  # the highest gain may then lie away from every resonance
            masks, member_weights = [*masks, angles > 0], [*member_weights, max(member_weights)]
        rows += [offset + np.flatnonzero(mask) for mask in masks]
        weights += member_weights
        offset += len(angles)
    sizes = list(map(len, rows))
    log_open_peaks = np.repeat([log_open_gains[band].max() for band in rows], sizes)
    return Bands(
        np.cumsum([0, *sizes[:-1]]),
        np.array(weights) / sum(weights),
        np.repeat(np.arange(len(rows)), sizes),
        np.concatenate(rows),
        log_open_peaks,
    )


def _build_effort_map(member: Member, angles: Array) -> ClosedLoopMap:
    """The squared norms sum to the mean square of Q over log frequency away from the modes, times the highest peak."""
    plant = member.plant
    widths = np.gradient(np.log(angles)) * ~member.plant.find_band_masks(angles).any(axis=0)
    weights = plant.max_loop_peak * np.sqrt(widths / widths.sum())[:, None, None] * np.eye(plant.measurement_count)
    return ClosedLoopMap(0, np.zeros((len(angles), 1, 1)), None, weights)


def _sample_modes(plants: PlantSet, frequency_error: float) -> tuple[Array, Array]:
    factors = 1 + frequency_error * np.linspace(-1, 1, SHIFT_LEVEL_COUNT)
    angles, responses = [], []
    for member in plants.constrained_members:
        for mode_index, log_pole in enumerate(member.plant.mode_log_poles):
            angles.append(log_pole.imag * factors)
            responses.append(member.plant.compute_mode_response(mode_index, angles[-1], factors))
    return np.exp(1j * np.concatenate(angles)), np.concatenate(responses)


def build_samples(
    plants: PlantSet, requirements: Requirements, goal: Goal, grids: Sequence[Array], perturbations: Perturbations
) -> Samples:
    """`grids` holds the angles at which each member is sampled."""
    pairs, angles = list(zip(plants.members, grids)), np.concatenate(grids)
    yu, yd, zu, zd = PlantResponse(*map(np.concatenate, zip(*(m.plant.compute_response(grid) for m, grid in pairs))))
    amplitudes = goal.compute_disturbance_amplitudes(angles / (2 * np.pi * plants.nominal.dt))
    weights = np.concatenate([_compute_design_uncertainty(member, grid)[0] for member, grid in pairs])
    limit, margin = requirements.max_sensitivity, requirements.min_disk_margin
    half_identity = np.broadcast_to(np.eye(yu.shape[2]) / 2, (len(yu), yu.shape[2], yu.shape[2]))
    limits = {
        "mixed_sensitivity": _build_mixed_sensitivity(0, yu, limit, weights / MAX_UNCERTAINTY_GAIN),
        "disk_margin": ClosedLoopMap(0, margin * half_identity, None, margin * yu),
        "perturbed_sensitivity": perturbations.build_map(len(angles)),
    }
    if yu.shape[1] == yu.shape[2] > 1:
        limits["output_sensitivity"] = ClosedLoopMap(
            0, np.broadcast_to(np.eye(yu.shape[1]) / limit, yu.shape), yu / limit, None
        )
    return Samples(
        np.exp(1j * np.r_[angles, perturbations.angles]),
        np.concatenate([yu, perturbations.loop]),
        limits,
        ClosedLoopMap(0, zd * amplitudes, zu, yd * amplitudes),
        _build_effort_map(*pairs[0]),
        _build_bands(plants, goal, grids, stacks.compute_log_norms(zd * amplitudes)),
        *_sample_modes(plants, requirements.frequency_error),
    )
