"""`analyse`: the reductions and margins of a controller on a set of plants."""

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from vibroc.codegen.executable import Executable
from vibroc.codegen.model.design_info import Reduction
from vibroc.codegen.model.model import Model
from vibroc.codegen.quantise.dequantise import dequantise_weights
from vibroc.codegen.runtime import dynamics
from vibroc.core.errors import ModelError
from vibroc.core.lti import Matrices, compute_frequency_response, compute_loop_poles, compute_max_singular_values
from vibroc.core.signals import Array
from vibroc.sim.compiled_law import linearise_with_parameters
from vibroc.sim.design import arguments, worst_case
from vibroc.sim.design.loop_metrics import Analysis
from vibroc.sim.design.matrix_stacks import compute_determinants, compute_return_difference, compute_sensitivity
from vibroc.sim.design.plant import GeneralisedPlant
from vibroc.sim.design.plant_set import LoopLayout, Member, PlantSet, build_plant_set
from vibroc.sim.design.requirements import MAX_FREQUENCY_ERROR, Requirements
from vibroc.sim.wiring import compute_rate_ratio, convert_system, get_sample_time

TOLERANCE_STEPS = (0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.125, 0.15, 0.175, MAX_FREQUENCY_ERROR)
GRID_SPACING = 0.004
POINTS_PER_POLE = 21
DC_ANGLE = 1e-10  # stands for 0 Hz, where an integrator has no finite gain


@dataclass(frozen=True, eq=False)
class ClosedLoop:
    """The frequency responses of one loop. Gains are from the disturbances to the performance outputs."""

    angles: Array
    sensitivity: Array
    control_sensitivity: Array
    command: Array
    open_gain: Array
    closed_gain: Array
    open_peaks_db: Array
    reductions_db: Array


def compute_closed_loop(plant: GeneralisedPlant, controller: Matrices, poles: Array) -> ClosedLoop:
    """`poles` are those of the closed loop, which the grid resolves."""
    angles = worst_case.make_frequency_grid(plant, np.r_[poles, plant.poles], GRID_SPACING, POINTS_PER_POLE)
    (yu, yd, zu, zd), gain = plant.compute_response(angles), compute_frequency_response(controller, angles)
    sensitivity = compute_sensitivity(gain, yu)
    command = sensitivity @ gain @ yd
    closed_gain, masks = zd + zu @ command, plant.find_band_masks(angles)
    before, after = (20 * np.log10((masks * compute_max_singular_values(x)).max(axis=1)) for x in (zd, closed_gain))
    return ClosedLoop(angles, sensitivity, sensitivity @ gain, command, zd, closed_gain, before, before - after)


def _compute_frequency_tolerance(plant: GeneralisedPlant, controller: Matrices, max_error: float) -> float:
    def is_tolerated(error: float) -> bool:
        corners = worst_case.make_corner_factors(plant, error)[:2]
        return error <= max_error and worst_case.is_stable_at_factors(plant, controller, corners)

    return max(takewhile(is_tolerated, TOLERANCE_STEPS), default=0.0)


def _analyse_shifts(
    plant: GeneralisedPlant, controller: Matrices, frequency_error: float
) -> tuple[bool, worst_case.WorstCase, dict[int, float]]:
    """Return the stability with independent shifts, the worst of them, and the shifted reductions by mode index."""
    extremes = [plant.scale_frequencies(1 + sign * frequency_error) for sign in (-1, 1)]
    poles = [compute_loop_poles(extreme.build_loop_matrices(), controller) for extreme in extremes]
    reductions_db: dict[int, float] = {}
    for extreme, extreme_poles in zip(extremes, poles):
        values = compute_closed_loop(extreme, controller, extreme_poles).reductions_db if extreme.resonances else ()
        for mode, value in zip(extreme.resonances, values):
            reductions_db[mode.mode_index] = min(float(value), reductions_db.get(mode.mode_index, np.inf))
    opposed_factors = worst_case.make_corner_factors(plant, frequency_error)[2:]
    poles += [compute_loop_poles(plant.build_loop_matrices(factors), controller) for factors in opposed_factors]
    angles = worst_case.make_frequency_grid(plant, np.concatenate(poles), GRID_SPACING, 5)
    worst = worst_case.find_worst_shifts(plant, angles, compute_frequency_response(controller, angles), frequency_error)
    factors = worst_case.make_critical_factors(plant, worst)
    is_stable = np.abs(np.concatenate(poles)).max() < 1 and worst_case.is_stable_at_factors(plant, controller, factors)
    return bool(is_stable), worst, reductions_db


def _check_measured_frf(member: Member, controller: Matrices) -> tuple[bool, Array]:
    """Return whether det(I - K G) encircles the origin as often on the measured as on the modelled G, and |S|."""
    gain = compute_frequency_response(controller, member.measured_angles)
    measured, modelled = (
        compute_determinants(compute_return_difference(gain, response))
        for response in (member.measured_response, member.plant.compute_response(member.measured_angles).yu)
    )
    phase = np.unwrap(np.angle(measured / modelled))
    sensitivity = compute_max_singular_values(compute_sensitivity(gain, member.measured_response))
    return bool(abs(phase[-1] - phase[0]) < np.pi), sensitivity


def _compute_mean_square(response: Array, angles: Array, measured_angles: Array) -> float:
    """The input is white noise of unit variance, within the band of `measured_angles` if there is one."""
    low, high = measured_angles[[0, -1]] if len(measured_angles) > 1 else (0, np.pi)
    grid = angles.clip(low, high)
    return float(np.trapezoid(np.sum(np.abs(response) ** 2, axis=(1, 2)), grid) / (high - low))


def _list_reductions(plants: PlantSet, loops: list[ClosedLoop], shifted_db: dict[int, float]) -> tuple[Reduction, ...]:
    reductions, nominal = [], loops[0]
    for index, mode in enumerate(plants.nominal.resonances):
        over_members = [
            float(loop.reductions_db[member.plant.find_nearest_resonance(mode.frequency_hz)])
            for member, loop in zip(plants.members, loops)
        ]
        open_db = float(nominal.open_peaks_db[index] - nominal.open_peaks_db.max())
        range_db = min(over_members), max(over_members)
        is_structural = plants.members[0].is_structural(mode)
        values_db = open_db, over_members[0], *range_db, shifted_db.get(mode.mode_index)
        reductions.append(Reduction(mode.frequency_hz, mode.damping, *values_db, is_structural))
    return tuple(reductions)


def compute_disk_margins(max_imbalance: float) -> tuple[float, float, float]:
    """Return the balanced disk margin, and its gain margin in dB and phase margin in degrees, for max |S - I / 2|."""
    margin = min(1 / max_imbalance, 1.999)
    return margin, float(20 * np.log10((2 + margin) / (2 - margin))), float(np.degrees(2 * np.arctan(margin / 2)))


def analyse_loop(plants: PlantSet, controller: Matrices, requirements: Requirements) -> Analysis:
    """`controller` is between the scaled signals of `plants`."""
    members, to_hz = plants.members, 1 / (2 * np.pi * plants.nominal.dt)
    if controller[3].any() and any(member.plant.has_feedthrough for member in members):
        raise ModelError("the loop has no delay, while both plant and controller have feedthrough")
    poles = [compute_loop_poles(member.plant.build_loop_matrices(), controller) for member in members]
    loops = [compute_closed_loop(member.plant, controller, own) for member, own in zip(members, poles)]
    is_stable = all(worst_case.is_nominally_stable(member.plant, controller) for member in members)
    tolerance = MAX_FREQUENCY_ERROR if is_stable else 0.0
    for member in members:
        tolerance = _compute_frequency_tolerance(member.plant, controller, tolerance)
    is_tolerated = all(step <= tolerance for step in TOLERANCE_STEPS if step <= requirements.frequency_error)
    shift_stabilities, worst_cases, shifted_reductions_db = zip(
        *(_analyse_shifts(member.plant, controller, requirements.frequency_error) for member in members)
    )
    sensitivities = [compute_max_singular_values(loop.sensitivity) for loop in loops]
    half_identity, nominal = np.eye(plants.nominal.command_count) / 2, loops[0]
    max_imbalance = max(float(compute_max_singular_values(loop.sensitivity - half_identity).max()) for loop in loops)
    disk_margin, gain_margin_db, phase_margin_degrees = compute_disk_margins(max_imbalance if is_stable else np.inf)
    uncertainty_gains = [
        float(
            compute_max_singular_values(
                loop.control_sensitivity * m.compute_uncertainty_weights(loop.angles)[:, None]
            ).max()
        )
        for m, loop in zip(members, loops)
        if not m.is_bound_assumed
    ]
    measured_members = [member for member in members if member.measured_angles.size]
    measured_checks = [_check_measured_frf(member, controller) for member in measured_members]
    gain_angles = np.array([DC_ANGLE, *(mode.angle for mode in plants.nominal.resonances)])
    dc_gain, *modal_gains = compute_max_singular_values(compute_frequency_response(controller, gain_angles)).tolist()
    physical_dc_gain = compute_frequency_response(plants.unscale_controller(controller), gain_angles[:1])
    worst_curves = [np.interp(nominal.angles, worst.angles, worst.sensitivity) for worst in worst_cases]
    curves = {
        "hz": to_hz * nominal.angles,
        "open loop": compute_max_singular_values(nominal.open_gain),
        "closed loop": compute_max_singular_values(nominal.closed_gain),
        "sensitivity": sensitivities[0],
        "worst sensitivity": np.max([sensitivities[0], *worst_curves], axis=0),
    }
    if measured_members:
        curves |= {
            "measured hz": to_hz * measured_members[0].measured_angles,
            "measured sensitivity": measured_checks[0][1],
        }
    open_power, closed_power, command_power = (
        _compute_mean_square(response, nominal.angles, members[0].measured_angles)
        for response in (nominal.open_gain, nominal.closed_gain, plants.command_scale[:, None] * nominal.command)
    )
    return Analysis(
        stable=is_stable,
        stable_on_ramp=all(worst_case.is_stable_on_ramp(member.plant, controller) for member in members),
        modes=_list_reductions(plants, loops, shifted_reductions_db[0]),
        peak_sensitivity=float(max(map(np.max, sensitivities))),
        disk_margin=disk_margin,
        gain_margin_db=gain_margin_db,
        phase_margin_degrees=phase_margin_degrees,
        spillover_db=max(0.0, *(-float(loop.reductions_db.min()) for loop in loops)),
        effort=(command_power / float(np.sum(plants.disturbance_scale**2))) ** 0.5,
        energy_reduction_db=float(10 * np.log10(open_power / closed_power)),
        frequency_tolerance=tolerance,
        max_sensitivity=float(requirements.max_sensitivity),
        frequency_error=float(requirements.frequency_error),
        stable_with_shifts=is_stable and is_tolerated and all(shift_stabilities),
        worst_peak_sensitivity=float(max(map(np.max, [*sensitivities, *(worst.sensitivity for worst in worst_cases)]))),
        uncertainty_gain=max(uncertainty_gains, default=None),
        stable_on_measured_frf=all(check[0] for check in measured_checks) if measured_checks else None,
        measured_peak_sensitivity=max((float(check[1].max()) for check in measured_checks), default=None),
        dc_gain=float(compute_max_singular_values(physical_dc_gain)[0]),
        relative_dc_gain=dc_gain / max(*modal_gains, 1e-300),
        curves=curves,
    )


def linearise_controller(controller: Executable | Model) -> Matrices:
    """Return the linearisation in physical units. That of a compiled controller has its C's weights and parameters."""
    if isinstance(controller, Executable):
        return linearise_with_parameters(dequantise_weights(controller.model.program, controller.program), controller)
    return dynamics.linearise_program(controller.program)


def prepare_loop(
    plant: Any,
    controller: Any,
    delay: float | None = None,
    *,
    performance: arguments.Channels = None,
    max_sensitivity: float | None = None,
    frequency_error: float | None = None,
    antialias: Any = ...,
) -> tuple[PlantSet, Matrices, Requirements]:
    """Return the arguments of `analyse_loop` for those of `analyse`."""
    plant_dt = get_sample_time(plant[0] if isinstance(plant, list | tuple) and plant else plant)
    law = convert_system(controller, plant_dt, "controller")
    models, design = arguments.convert_plants(plant, law.dt), law.design_info
    first = models[0]
    if performance is None and design and set(design.performance) <= {signal.name for signal in first.outputs}:
        performance = design.performance or None
    connection = arguments.connect_controller(first, law)
    layout = LoopLayout(
        connection,
        arguments.find_performance_indices(first, performance),
        compute_rate_ratio(first.dt, law.dt),
        *arguments.resolve_delay_and_filter(models, delay, antialias, design),
    )
    settings = {"max_sensitivity": max_sensitivity, "frequency_error": frequency_error}
    settings = {name: getattr(design, name, None) if value is None else value for name, value in settings.items()}
    requirements = Requirements(**{name: value for name, value in settings.items() if value is not None})
    plants = build_plant_set(models, layout, np.abs(design.limits).max(axis=0) if design else np.ones(len(law.outputs)))
    matrices = linearise_controller(controller if isinstance(controller, Executable) else law)
    return plants, plants.scale_controller(matrices), requirements


def analyse(
    plant: Any,
    controller: Any,
    delay: float | None = None,
    *,
    performance: arguments.Channels = None,
    max_sensitivity: float | None = None,
    frequency_error: float | None = None,
    antialias: Any = ...,
) -> Analysis:
    """Return the reductions and margins of any controller, with the rounded weights if it is compiled.

    `plant` is a model, a compiled model, a linear python-control system, or a list of them. `controller` is one of
    these or a static gain. It is connected by signal name, and its output is added to the plant's input. The other
    parameters are those of `damp`. They default to those that `damp` stored with the controller.
    """
    limits = {"max_sensitivity": max_sensitivity, "frequency_error": frequency_error}
    loop = prepare_loop(plant, controller, delay, performance=performance, antialias=antialias, **limits)
    model = controller.model if isinstance(controller, Executable) else controller
    design = model.design_info if isinstance(model, Model) else None
    return replace(analyse_loop(*loop), limitation=design.limitation if design else None)
