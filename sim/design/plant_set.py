"""The set of plants that one controller is designed for, or analysed on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from vibroc.codegen.model.fit_info import ErrorBound, ModeEstimate
from vibroc.codegen.model.model import Model
from vibroc.codegen.runtime import dynamics
from vibroc.core.errors import ModelError
from vibroc.core.lti import Matrices, compute_frequency_response
from vibroc.core.signals import Array, Signal
from vibroc.sim.band_limited import AnalogueFilter, absorb_fractional_delay
from vibroc.sim.design import uncertainty
from vibroc.sim.design.linearisation import add_analogue_filter, linearise_over_amplitudes
from vibroc.sim.design.plant import GeneralisedPlant, Resonance, build_generalised_plant
from vibroc.sim.wiring import Connection

MAX_FREQUENCY_GAP = 0.06  # between neighbouring members of a design's set
MAX_AMPLITUDE_GAP = 0.1  # between the frequencies of a nonlinear model's linearisations
INSTANT_DELAY = 1e-3  # samples: the command follows its measurement at once, but cannot feed through to it


@dataclass(frozen=True)
class LoopLayout:
    """The signals, timing and filter of a loop, which all members of a set share.

    Inputs that are not driven are disturbances. If every input is driven, the disturbances add to the commands.
    With `may_lack_delay`, `delay` is only nominal: `PlantSet.delay_variants` has the ends of its range.
    """

    connection: Connection
    performance_indices: tuple[int, ...]
    rate_ratio: int
    delay: float
    antialias: AnalogueFilter | None = None
    may_lack_delay: bool = False


@dataclass(frozen=True, eq=False)
class Member:
    """One linear plant of a set, in scaled units.

    Attributes
    ----------
    error_bound
        On the response from the commands to the measurements.
    is_bound_assumed
        The bound allows for truncated modes, and does not come from data.
    measured_angles, measured_response
        The same response as it was measured. They are empty if the model holds no measured FRF.
    is_deviating
        Whether each measured line differs from the model by more than its noise.
    is_at_operating_point
        False for the linearisations of a nonlinear model at larger amplitudes.
    estimates
        The modes of the model's linear fit, if it has one.
    """

    plant: GeneralisedPlant
    error_bound: ErrorBound
    is_bound_assumed: bool
    measured_angles: Array
    measured_response: Array
    is_deviating: Array
    is_at_operating_point: bool
    estimates: tuple[ModeEstimate, ...]

    def compute_uncertainty_weights(self, angles: Array) -> Array:
        return uncertainty.compute_uncertainty_weights(self.error_bound, self.plant, angles)

    def is_structural(self, mode: Resonance) -> bool:
        """A resonance has the class of the nearest estimate."""
        distances = [np.hypot(x.frequency_hz / mode.frequency_hz - 1, x.damping - mode.damping) for x in self.estimates]
        return not self.estimates or self.estimates[int(np.argmin(distances))].is_structural

    def replace_plant(self, plant: GeneralisedPlant) -> Member:
        """Return a member with the same error bound, to which no measured line applies."""
        return replace(self, plant=plant, is_deviating=np.zeros_like(self.is_deviating))


@dataclass(frozen=True, eq=False)
class PlantSet:
    """Each model's linearisation at its operating point and, if it is nonlinear, at larger amplitudes.

    The first member is the nominal one: the first model at its operating point.

    Attributes
    ----------
    command_scale, disturbance_scale, measurement_scale
        The physical size of one scaled unit of each signal.
    """

    models: tuple[Model, ...]
    members: tuple[Member, ...]
    layout: LoopLayout
    command_scale: Array
    disturbance_scale: Array
    measurement_scale: Array

    @property
    def nominal(self) -> GeneralisedPlant:
        return self.members[0].plant

    @property
    def disturbance_indices(self) -> list[int]:
        return _find_disturbance_indices(self.models[0], self.layout)

    @property
    def command_signals(self) -> tuple[Signal, ...]:
        return tuple(self.models[0].inputs[index] for index in self.layout.connection.control_indices)

    @property
    def measurement_signals(self) -> tuple[Signal, ...]:
        signals = (*self.models[0].outputs, *self.models[0].inputs)
        return tuple(signals[index] for index in self.layout.connection.measurement_indices)

    @cached_property
    def undelayed_members(self) -> list[Member]:
        """Each member without the loop's delay, if the layout allows for that. A fit has no intersample model."""
        delay = 0 if all(model.fit_info for model in self.models) else INSTANT_DELAY
        members = self.members if self.layout.may_lack_delay else ()
        return [member.replace_plant(replace(member.plant, delay=delay)) for member in members]

    @cached_property
    def delay_variants(self) -> list[Member]:
        """The members at the other ends of an unknown delay's range. An analyser's FRF may lack the hold's delay."""
        is_from_frf = any(model.fit_info and model.fit_info.is_from_frf for model in self.models)
        members = self.members if self.layout.may_lack_delay and is_from_frf else ()
        later = [member.replace_plant(replace(member.plant, delay=self.layout.delay + 1)) for member in members]
        return self.undelayed_members + later

    @property
    def constrained_members(self) -> tuple[Member, ...]:
        """The members, and then their delay variants, which have limits but add nothing to the cost."""
        return *self.members, *self.delay_variants

    def scale_controller(self, controller: Matrices) -> Matrices:
        """Return a controller in physical units as one between the scaled signals."""
        return _scale_system(controller, self.measurement_scale, 1 / self.command_scale)

    def unscale_controller(self, controller: Matrices) -> Matrices:
        return _scale_system(controller, 1 / self.measurement_scale, self.command_scale)

    def build_physical_loop(self) -> Matrices:
        """Return the nominal system from the commands to the measurements, with the delay, in physical units."""
        return _scale_system(self.nominal.build_loop_matrices(), 1 / self.command_scale, self.measurement_scale)

    def fill_frequency_gaps(self) -> PlantSet:
        """Return this set with frequency-scaled members added between the listed models that are far apart."""
        listed = [member for member in self.members if member.is_at_operating_point]
        log_ratios = [_estimate_log_frequency_ratio(member.plant, self.nominal) for member in listed]
        added = []
        for (low, member), (high, _) in pairwise(sorted(zip(log_ratios, listed), key=lambda pair: pair[0])):
            steps = np.linspace(0, high - low, int(np.ceil((high - low) / MAX_FREQUENCY_GAP)) + 1)[1:-1]
            added += [member.replace_plant(member.plant.scale_frequencies(np.exp(step))) for step in steps]
        return replace(self, members=(*self.members, *added))


def _estimate_log_frequency_ratio(plant: GeneralisedPlant, reference: GeneralisedPlant) -> float:
    """Return the median log ratio of the frequencies of the reference's highest peaks to their nearest in `plant`."""
    if not (plant.resonances and reference.resonances):
        return 0.0
    highest = sorted(reference.resonances, key=lambda mode: -mode.peak)[:3]
    ratios = np.log([[mode.angle / other.angle for mode in plant.resonances] for other in highest])
    return float(np.median(ratios[np.arange(len(highest)), np.abs(ratios).argmin(axis=1)]))


def _scale_system(system: Matrices, input_factors: Array, output_factors: Array) -> Matrices:
    a, b, c, d = system
    return a, b * input_factors, output_factors[:, None] * c, output_factors[:, None] * d * input_factors


def _equalise_similar_scales(scales: Array) -> Array:
    """Channels within a factor of 10 of each other share a scale, so that they keep their physical proportions."""
    if not scales.size or scales.max() < 10 * scales.min():
        return np.full(len(scales), scales.max(initial=0))
    return np.maximum(scales, 1e-150)


def _find_disturbance_indices(model: Model, layout: LoopLayout) -> list[int]:
    control_indices = list(layout.connection.control_indices)
    return [index for index in range(len(model.inputs)) if index not in control_indices] or control_indices


def build_plant_set(
    models: Sequence[Model],
    layout: LoopLayout,
    command_limits: Array,
    requires_resonance: bool = True,
    sensor_scale: Array | None = None,
) -> PlantSet:
    """Linearise and scale `models`, which have the same signals and sample time.

    `sensor_scale` sets the first elements of `measurement_scale`.
    """
    first, controls = models[0], list(layout.connection.control_indices)
    disturbances, input_count = _find_disturbance_indices(first, layout), len(first.inputs)
    command_scale = _equalise_similar_scales(command_limits)
    disturbance_scale = command_scale if disturbances == controls else np.full(len(disturbances), command_scale.max())
    input_map = np.eye(input_count)[:, controls + disturbances] * np.r_[command_scale, disturbance_scale]
    sensors = np.array(layout.connection.measurement_indices)
    rows = np.r_[sensors, layout.performance_indices]

    def select_signals(model: Model, system: Matrices) -> Matrices:
        """The inputs are appended to the outputs, as `Connection.measurement_indices` counts them."""
        a, b, c, d = add_analogue_filter(model, system, layout.antialias) if layout.antialias else system
        c, d = np.vstack([c, np.zeros((input_count, len(a)))]), np.vstack([d, np.eye(input_count)])
        return a, b @ input_map, c[rows], d[rows] @ input_map

    linearisations = [dynamics.linearise_program(model.program) for model in models]
    # Slightly off each pole's angle, where an undamped mode has a finite gain.
    angles = np.r_[1.0001 * np.abs(np.angle(dynamics.compute_poles(first.program))).clip(1e-9), np.pi / 2]
    peaks = np.abs(compute_frequency_response(select_signals(first, linearisations[0]), angles)).max(axis=(0, 2))
    output_scale = np.concatenate([_equalise_similar_scales(part) for part in np.split(peaks, [len(sensors)])])
    if sensor_scale is not None:
        output_scale[: len(sensor_scale)] = sensor_scale
    measurement_scale = output_scale[: len(sensors)]

    def select_loop(response: Array) -> Array:
        padded = np.pad(response, ((0, 0), (0, input_count), (0, 0)))
        return padded[:, sensors][..., controls] * command_scale / measurement_scale[:, None]

    def build_member(model: Model, system: Matrices, bound: ErrorBound | None, is_at_operating_point: bool) -> Member:
        scaled = _scale_system(select_signals(model, system), np.ones(input_map.shape[1]), 1 / output_scale)
        dt = layout.rate_ratio * model.dt
        scaled, delay = absorb_fractional_delay(model, scaled, layout.rate_ratio, layout.delay, len(controls))
        plant = build_generalised_plant(scaled, len(controls), len(sensors), layout.rate_ratio, delay, dt)
        if requires_resonance and not plant.resonances:
            band = f" below {0.5 / dt:g} Hz" if layout.rate_ratio > 1 else ""
            raise ModelError(f"this {model.kind} model has no resonance to damp{band}: fit 'modal', which has state")
        measured = uncertainty.compute_measured_deviation(model, system) if is_at_operating_point else None
        hz, deviation = measured or (np.zeros(0), np.zeros((0, len(first.outputs), input_count)))
        is_kept = (hz > 0) & (hz < 0.5 / dt)
        angles, deviation = 2 * np.pi * dt * hz[is_kept], select_loop(deviation[is_kept])
        lag = uncertainty.compute_hold_response(angles, layout.rate_ratio) * np.exp(-1j * layout.delay * angles)
        response = plant.compute_response(angles).yu + deviation * lag[:, None, None]
        scaled_bound = bound and ErrorBound(bound.frequency_hz, select_loop(bound.magnitude))
        scaled_bound = scaled_bound or uncertainty.estimate_truncation_bound(plant)
        is_deviating, estimates = deviation.any(axis=(1, 2)), model.fit_info.modes if model.fit_info else ()
        return Member(
            plant, scaled_bound, bound is None, angles, response, is_deviating, is_at_operating_point, estimates
        )

    members = []
    for model, linearisation in zip(models, linearisations):
        bound = uncertainty.get_error_bound(model, linearisation)
        members.append(build_member(model, linearisation, bound, is_at_operating_point=True))
        for lower, higher in pairwise([linearisation, *linearise_over_amplitudes(model)]):
            last = build_member(model, higher, bound, is_at_operating_point=False)
            # Linearisations of one model share their states, so those at the amplitudes between can be interpolated.
            gap = abs(_estimate_log_frequency_ratio(last.plant, members[-1].plant))
            for fraction in np.linspace(0, 1, int(gap / MAX_AMPLITUDE_GAP) + 2)[1:-1]:
                a, b, c, d = (low + fraction * (high - low) for low, high in zip(lower, higher))
                members.append(build_member(model, (a, b, c, d), bound, is_at_operating_point=False))
            members.append(last)
    return PlantSet(tuple(models), tuple(members), layout, command_scale, disturbance_scale, measurement_scale)
