"""`damp`: from one or more plant models to a controller that is a model too."""

import warnings
from copy import replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from vibroc.codegen.compiler import compile_model
from vibroc.codegen.executable import Executable
from vibroc.codegen.ir.program import Program
from vibroc.codegen.model.design_info import DesignInfo
from vibroc.codegen.model.model import Model
from vibroc.codegen.quantise.calibration import is_chaotic
from vibroc.codegen.runtime import dynamics
from vibroc.core.budget import TimeBudget, start_budget
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.errors import DataError, LoopWarning, ModelError
from vibroc.core.lti import Matrices
from vibroc.core.signals import Array
from vibroc.identify.diagnostics.quality import MAX_UNEXPLAINED_POWER, assess_fit
from vibroc.sim.design import arguments, signal_levels
from vibroc.sim.design.analysis import analyse_loop, linearise_controller
from vibroc.sim.design.controllers import lowering, policy
from vibroc.sim.design.controllers.laws import LAW_BUILDERS
from vibroc.sim.design.goal import Goal, parse_goal
from vibroc.sim.design.mode_gains import design_mode_filters, find_max_gain
from vibroc.sim.design.plant_set import LoopLayout, PlantSet, build_plant_set
from vibroc.sim.design.requirements import Requirements
from vibroc.sim.design.supervision import configure_supervisor
from vibroc.sim.design.tuning import Tuner
from vibroc.sim.wiring import compute_rate_ratio, convert_system, get_sample_time

HIGHPASS_RATIO = 0.05  # the default lowest corner of the high-pass, relative to the lowest target
MAX_SILENT_BACK_OFF_DB = 1.0
MIN_SILENT_REDUCTION_DB = 6.0  # of the main target
MIN_REDUCTION_DB = 1.0


def _has_chaotic_response(model: Model) -> bool:
    return not model.program.linear and model.calibration is not None and is_chaotic(model.program, model.calibration)


def require_adequate_fit(model: Model) -> None:
    """A controller is only as safe as its model, so one that does not explain its own recording is refused."""
    info, calibration, reason = model.fit_info, model.calibration, None
    if info and info.segment_rmse and calibration and _has_chaotic_response(model):
        # No model follows a long run of a chaotic structure, so it is judged on short segments.
        if (fraction := float(np.max(np.square(info.segment_rmse) / calibration.variance))) > MAX_UNEXPLAINED_POWER[1]:
            reason = Diagnostic("unexplained_response", {"fraction": fraction})
    elif info and (assessment := assess_fit(info, is_linear=model.kind == "modal")) and assessment.grade == "poor":
        reason = assessment.reason
    if reason:
        raise ModelError(
            f"the model does not explain its data: {reason}. Record each operating point separately, with the command "
            "as the input and a broadband excitation well above the disturbances, and give damp the list of fits"
        )


def _resolve_highpass_angle(plants: PlantSet, goal: Goal, highpass: float | None) -> float:
    lowest = goal.select_targets(plants.members[0])[0]
    if highpass is None:
        return HIGHPASS_RATIO * lowest.angle
    if not (highpass == 0 or (arguments.is_positive(highpass) and highpass < lowest.frequency_hz)):
        raise DataError(f"highpass must be from 0 to the lowest mode's {lowest.frequency_hz:.4g} Hz, not {highpass!r}")
    return 2 * np.pi * highpass * plants.nominal.dt


def _design_linear_law(
    plants: PlantSet, requirements: Requirements, goal: Goal, method: str, highpass: float | None, budget: TimeBudget
) -> tuple[Matrices, list[Diagnostic], Diagnostic]:
    """Return the law, the findings to warn of, and the limit that costs most damping."""
    targets, highpass_angle = goal.select_targets(plants.members[0]), _resolve_highpass_angle(plants, goal, highpass)
    law = LAW_BUILDERS[method](plants.nominal, targets, highpass_angle)
    result = Tuner(plants.fill_frequency_gaps(), requirements, goal, law).tune_controller(budget)
    if result.max_reduction_db < MIN_REDUCTION_DB:
        remedy = f"shorten the delay or move the sensor. Damping is limited by {result.limitation}"
        remedy = "allow more seconds" if budget.is_expired else remedy
        raise ModelError(f"no {method} design lowers a peak by {MIN_REDUCTION_DB:g} dB with safe margins: {remedy}")
    diagnostics = [] if result.is_complete else [Diagnostic("tuning_truncated")]
    if result.back_off_db > MAX_SILENT_BACK_OFF_DB:
        diagnostics.append(Diagnostic("gain_backed_off", {"loss_db": result.back_off_db}))
    if not diagnostics and result.main_reduction_db < MIN_SILENT_REDUCTION_DB:
        values: dict[str, float | int | str] = {
            "reduction_db": result.main_reduction_db,
            "limitation": str(result.limitation),
        }
        diagnostics.append(
            Diagnostic("weak_design" if result.main_reduction_db > 0 else "main_peak_not_lowered", values)
        )
    return law.build_matrices(result.parameters), diagnostics, result.limitation


def _lower_own_controller(
    plants: PlantSet, requirements: Requirements, controller: Model, limits: tuple[Array, Array]
) -> tuple[Program, Matrices]:
    matrices = plants.scale_controller(linearise_controller(controller))
    if fault := analyse_loop(plants, matrices, requirements).fault:
        raise ModelError(f"this controller is not safe: {fault}. vibroc.analyse shows more")
    program, offset = controller.program, np.zeros(len(controller.outputs))
    if program.linear:
        equilibrium = signal_levels.compute_equilibrium(plants)
        law = lowering.LimitedLaw(matrices, lowering.compute_back_calculation(matrices), limits, equilibrium)
        # A delay line is kept, since its modal form is a dense matrix.
        if law.back_calculation.any() or all(delay.depth == 1 for delay in program.delays):
            return lowering.lower_controller(plants, law).simplify_program(), matrices
        program = dynamics.start_at_equilibrium(program, equilibrium)
        offset = -dynamics.compute_steady_output(program, equilibrium)
    program = lowering.append_limits(program, limits, offset)
    return replace(program, inputs=plants.measurement_signals, outputs=plants.command_signals), matrices


def _verify_and_describe(
    plants: PlantSet,
    requirements: Requirements,
    controller: Model,
    limits: tuple[Array, Array],
    diagnostics: list[Diagnostic],
    limitation: Diagnostic | None,
) -> Model:
    """Analyse the quantised controller, and return `controller` with the results as its metadata."""
    quantised = linearise_controller(compile_model(Executable, controller))  # a later compile reuses this build
    analysis = analyse_loop(plants, plants.scale_controller(quantised), requirements)
    if analysis.fault:
        raise ModelError(f"once this controller is quantised, {analysis.fault}")
    for diagnostic in diagnostics:
        warnings.warn(str(diagnostic), LoopWarning, stacklevel=3)
    settings = {
        "delay": plants.layout.delay,
        "limits": [side.tolist() for side in limits],
        "performance": [plants.models[0].outputs[index].name for index in plants.layout.performance_indices],
        "antialias": plants.layout.antialias,
        "diagnostics": diagnostics,
        "limitation": limitation,
    }
    info = msgspec.to_builtins(analysis.as_dict() | settings, enc_hook=float)
    return replace(controller, metadata=msgspec.convert(info, DesignInfo))


def damp(
    model: Any,
    delay: float | None = None,
    limit: Any = None,
    *,
    method: str = "resonant",
    modes: ArrayLike | None = None,
    band: tuple[float, float] | None = None,
    rate: float | None = None,
    actuators: arguments.Channels = None,
    sensors: arguments.Channels = None,
    performance: arguments.Channels = None,
    max_sensitivity: float = Requirements.max_sensitivity,
    frequency_error: float = Requirements.frequency_error,
    highpass: float | None = None,
    antialias: Any = ...,
    disturbance_spectrum: tuple[ArrayLike, ArrayLike] | None = None,
    controller: Any = None,
    disturbance: Any = None,
    trip: ArrayLike | None = None,
    ramp: float | None = None,
    seconds: float = 300.0,
    progress: bool | None = None,
) -> Model:
    """Design one damper for a plant or a list of plants, and give it limits and a safety supervisor.

    The controller takes the measurements and gives the command to add to the plant's input, sign included. Its `info`
    holds the metrics of `analyse` for its quantised form. A controller with a fault is never returned.

    Parameters
    ----------
    model
        Any plant that `analyse` takes. A continuous one is sampled at `rate`.
    delay
        Samples of loop delay at the controller's rate, beyond what the model holds. It may be fractional. By default
        the design is for 1, and keeps safe margins from 0 to 1, or to 2 on a model that was fitted to an FRF.
    limit
        The largest command, or (low, high), or such a pair for each actuator. By default, the largest recorded input.
        A model that was fitted to an FRF has none.
    method
        "resonant", "lqg", "ppf" (positive position feedback), "velocity", or "policy": a linear law and a network,
        which is trained through the model for vibrations that drive the command to its limit.
    modes, band
        The frequencies of the modes to damp, or (low, high), in Hz. By default the highest peaks count most.
    rate
        The controller's rate in Hz, where it is lower than the model's.
    actuators
        The inputs that the controller drives; the others are disturbances. By default, all not named "disturbance…".
    sensors, performance
        The outputs or measured disturbances that it reads, and the outputs that it lowers. By default, all outputs.
    max_sensitivity, frequency_error
        The limit on the peak sensitivity, and the relative error that each mode's frequency may have.
    highpass
        The lowest corner in Hz of the high-pass that removes the gain at DC. With 0 there is none, and the
        controller stiffens the structure too. That is the default for a chaotic model.
    antialias
        A sensor filter that the model does not hold: the cutoff in Hz of a second-order Butterworth filter, a
        continuous python-control system, or None. It and `delay` are required for a modal table or structural model.
    disturbance_spectrum
        (frequencies in Hz, power spectral density), which weights the peaks. By default the disturbance is white.
    controller
        Your own controller, to be checked and given limits and a supervisor in place of a design.
    disturbance
        Inputs to train a policy against. By default, inputs like those that the model was fitted on.
    trip, ramp
        A hard limit on the measured amplitude, at which the supervisor trips, and the seconds of its gain ramp.
    seconds, progress
        As in `fit`.
    """
    if method not in LAW_BUILDERS:
        raise DataError(f"unknown method {method!r}: choose from {', '.join(LAW_BUILDERS)}")
    if not (seconds > 0 and (ramp is None or 0 <= ramp < np.inf)):
        raise DataError(f"seconds must be above 0 and ramp at least 0, not {seconds!r} and {ramp!r}")
    requirements = Requirements(max_sensitivity, frequency_error)
    default_dt = 1 / rate if rate and arguments.is_positive(rate) else None
    models = arguments.convert_plants(model, get_sample_time(controller) or default_dt)
    first, rate_ratio = models[0], arguments.resolve_rate_ratio(models[0], rate)
    if controller is None:
        connection = arguments.select_channels(first, actuators, sensors)
    else:
        controller = convert_system(controller, rate_ratio * first.dt, "controller")
        connection = arguments.connect_controller(first, controller, actuators, sensors)
        rate_ratio = compute_rate_ratio(first.dt, controller.dt)
    timing = arguments.resolve_delay_and_filter(models, delay, antialias)
    performance_indices = arguments.find_performance_indices(first, performance)
    layout = LoopLayout(connection, performance_indices, rate_ratio, *timing, delay is None and controller is None)
    limits = arguments.resolve_limits(models, connection.control_indices, limit)
    with threadpool_limits(1), start_budget(seconds, progress) as budget:  # the matrices are small
        plants = build_plant_set(models, layout, np.maximum(-limits[0], limits[1]))
        for fitted in models:
            require_adequate_fit(fitted)
        if highpass is None and any(map(_has_chaotic_response, models)):
            highpass = 0.0  # damping alone would leave the structure to creep back from wherever it was caught
        goal = parse_goal(plants, modes, band, disturbance_spectrum, should_stiffen=highpass == 0)
        measurements, trip_level = signal_levels.simulate_typical_measurements(plants, trip)
        if controller is not None:
            program, matrices = _lower_own_controller(plants, requirements, controller, limits)
            diagnostics: list[Diagnostic] = []
            limitation = None
        else:
            runs = policy.get_training_runs(plants, disturbance) if method == "policy" else None
            matrices, diagnostics, limitation = _design_linear_law(plants, requirements, goal, method, highpass, budget)
            equilibrium = signal_levels.compute_equilibrium(plants, matrices)
            law = lowering.LimitedLaw(matrices, np.zeros(matrices[2].T.shape), limits, equilibrium)
            network = policy.train_policy(plants, law, runs, budget) if runs else None
            program = lowering.lower_controller(plants, law, network).simplify_program()
        loop = plants.build_physical_loop(), plants.unscale_controller(matrices), program.dt, plants.nominal.resonances
        supervisor = configure_supervisor(*loop, limits, trip_level, ramp, trip_latches=trip is not None)
        targets = goal.select_targets(plants.members[0])
        max_gain = find_max_gain(plants, [matrices])
        mode_filters = design_mode_filters(plants, matrices, requirements, targets, max_gain)
        supervisor = replace(supervisor, mode_filters=mode_filters, max_gain=max_gain)
        designed = Model(replace(program, supervisor=supervisor), method if controller is None else "controller")
        designed = designed.calibrated(measurements).summarise_calibration()
        return _verify_and_describe(plants, requirements, designed, limits, diagnostics, limitation)
