"""`design_feedforward`: from one or more plant models to an adaptive filter of measured references."""

from copy import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from vibroc.codegen.model.model import Model
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.errors import DataError, ModelError
from vibroc.core.lti import compute_frequency_response
from vibroc.core.signals import Array
from vibroc.sim.adaptive import feedforward_problem, frame, plant_errors
from vibroc.sim.adaptive.feedforward_analysis import analyse_feedforward
from vibroc.sim.adaptive.feedforward_law import design_law, get_max_tap_count
from vibroc.sim.adaptive.feedforward_problem import FeedforwardProblem
from vibroc.sim.adaptive.feedforward_program import add_feedforward
from vibroc.sim.adaptive.filters import compute_variances
from vibroc.sim.adaptive.results import FeedforwardAnalysis
from vibroc.sim.design import arguments, signal_levels
from vibroc.sim.design.goal import parse_spectrum
from vibroc.sim.design.plant_set import PlantSet
from vibroc.sim.design.requirements import Requirements
from vibroc.sim.wiring import Connection

MAX_PATH_COUNT = 96  # of filtered references: (sensors + actuators) × actuators × references
MIN_SILENT_ATTENUATION_DB = 3.0
CREST_FACTOR = 3.0
CALIBRATION_RESIDUAL = 0.01  # of the errors. Without the plant, the whole error would wind up the coefficients


def _select_channels(
    model: Model, references: arguments.Channels, actuators: arguments.Channels, sensors: arguments.Channels
) -> tuple[Connection, int]:
    """Return the connection, whose measurements are the error sensors and then the references, and the sensor count."""
    output_count, signals = len(model.outputs), (*model.outputs, *model.inputs)
    reference_indices = arguments.find_channel_indices(signals, references, "references", "outputs and inputs")
    controls = arguments.find_actuator_indices(model, actuators)
    errors = tuple(range(output_count))
    if sensors is not None:
        errors = arguments.find_channel_indices(model.outputs, sensors, "sensors", "outputs")
    kept_controls = tuple(index for index in controls if output_count + index not in reference_indices)
    kept_errors = tuple(index for index in errors if index not in reference_indices)
    for name, given, all_indices, kept in (
        ("actuators", actuators, controls, kept_controls),
        ("sensors", sensors, errors, kept_errors),
    ):
        if not kept or (given is not None and kept != all_indices):
            raise DataError(
                f"references={references!r} must differ from the {name}, of which there must be one or more"
            )
    path_count = (len(kept_errors) + len(kept_controls)) * len(kept_controls) * len(reference_indices)
    if path_count > MAX_PATH_COUNT:
        raise DataError(
            f"(sensors + actuators) × actuators × references is {path_count}; the limit is {MAX_PATH_COUNT}"
        )
    return Connection(kept_controls, (*kept_errors, *reference_indices)), len(kept_errors)


def _require_signal_paths(plants: PlantSet, problem: FeedforwardProblem) -> None:
    if not compute_variances(problem.error_path).any():
        raise ModelError("the actuators do not move the error sensors in this model")
    variances, count = compute_variances(problem.primary), problem.error_count
    if not variances[:count].any():
        raise ModelError("the disturbances do not move the error sensors in this model")
    for reference, variance in zip(plants.measurement_signals[count:], variances[count:]):
        if variance < 1e-20 * variances.max():
            raise ModelError(f"the reference {reference.name!r} measures no disturbance in this model")


def _diagnose_attenuation(analysis: FeedforwardAnalysis) -> list[Diagnostic]:
    if analysis.attenuation_db >= MIN_SILENT_ATTENUATION_DB:
        return []
    limits_db = {
        "limited_by_coherence": analysis.coherence_limit_db,
        "limited_by_authority": analysis.noncausal_limit_db,
        "limited_by_causality": analysis.causal_limit_db,
    }
    code = next((code for code, db in limits_db.items() if db < 2 * MIN_SILENT_ATTENUATION_DB), "limited_by_effort")
    return [
        Diagnostic("weak_feedforward", {"attenuation_db": analysis.attenuation_db, "limitation": str(Diagnostic(code))})
    ]


def _generate_calibration_input(problem: FeedforwardProblem) -> Array:
    """Return the scaled measurements in open loop, over one period of a random disturbance."""
    angles = 2 * np.pi * np.fft.rfftfreq(frame.CALIBRATION_SAMPLE_COUNT)
    noise = np.random.default_rng(0).normal(size=(frame.CALIBRATION_SAMPLE_COUNT, problem.primary[1].shape[1], 1))
    return np.fft.irfft(compute_frequency_response(problem.primary, angles) @ np.fft.rfft(noise, axis=0), axis=0)[
        ..., 0
    ]


def design_feedforward(
    model: Any,
    references: arguments.Channels,
    delay: float | None = None,
    limit: Any = None,
    *,
    tap_count: int | None = None,
    rate: float | None = None,
    actuators: arguments.Channels = None,
    sensors: arguments.Channels = None,
    frequency_error: float = 0.01,
    antialias: Any = ...,
    disturbance_spectrum: tuple[ArrayLike, ArrayLike] | None = None,
    trip: ArrayLike | None = None,
    ramp: float | None = None,
) -> Model:
    """Design the optimal causal filter of measured references, which filtered-x LMS then adapts.

    The controller's inputs are the error sensors and then the references. Its `info` holds the predicted attenuation,
    and what coherence and causality allow. It neither diverges nor amplifies on any listed plant whose modes are off by
    up to `frequency_error`. The parameters not listed here are those of `damp`.

    Parameters
    ----------
    references
        Outputs of the model, or inputs that are measured disturbances. The actuators' effect on them is subtracted.
    delay
        The loop's delay in samples beyond the model's own. By default it converges with anything from 0 to 1.
    tap_count
        The length of the adaptive filter. By default, what the optimum needs and about as much again.
    sensors
        The error sensors. By default, all outputs that are not references.
    disturbance_spectrum
        (frequencies in Hz, power spectral density). By default that of the fit's recording, or else white.
    trip
        A hard limit on the amplitude of the error sensors.
    """
    requirements, models = Requirements(frequency_error=frequency_error), frame.convert_models(model, rate)
    connection, count = _select_channels(models[0], references, actuators, sensors)
    max_count = get_max_tap_count(actuator_count := len(connection.control_indices))
    if not (tap_count is None or (isinstance(tap_count, Integral) and 2 <= int(tap_count) <= max_count)):
        raise DataError(
            f"tap_count must be an integer from 2 to {max_count} with {actuator_count} actuators, not {tap_count!r}"
        )
    error_indices = connection.measurement_indices[:count]
    spectrum = None if disturbance_spectrum is None else parse_spectrum(disturbance_spectrum, 1)
    with threadpool_limits(1):  # the matrices are small
        settings = error_indices, delay, limit, rate, antialias
        error_plants, limits = frame.build_plants(
            models, Connection(connection.control_indices, error_indices), *settings
        )
        plants = frame.build_plants(models, connection, *settings, error_plants.measurement_scale)[0]
        max_delay = plant_errors.DEFAULT_MAX_DELAY if delay is None else None
        plants = plant_errors.span_delays(plants, max_delay) if max_delay else plants
        shaping = feedforward_problem.design_shaping_filter(plants, spectrum)
        problem = feedforward_problem.build_problem(plants, count, shaping, frequency_error)
        _require_signal_paths(plants, problem)
        tuned, diagnostics = design_law(plants, problem, shaping, frequency_error, tap_count, delay is None)
        law, parameters = tuned.law, (tuned.step_size, tuned.leakage)
        analysis = analyse_feedforward(plants, law, frequency_error, *parameters)
    if analysis.fault:
        raise ModelError(f"no filter is safe on all of the plants: {analysis.fault}")
    level = max(problem.authority / CREST_FACTOR, 1.0)  # of the largest disturbance that can be cancelled
    peaks = 2 * CREST_FACTOR * level * np.sqrt(problem.variances) * plants.measurement_scale
    error_trip = signal_levels.simulate_typical_measurements(error_plants, trip)[1]
    program_frame = frame.ControllerFrame(plants, limits)
    power = np.cumsum(problem.quadrature_weights * 10 ** (analysis.curves["open loop"] / 10))
    low, high = np.interp([0.05, 0.95], power / power[-1], problem.angles)
    supervisor = program_frame.configure_supervisor(
        (low, high), None, np.r_[error_trip, peaks[count:]], ramp, trip is not None
    )
    # It cancels from its first sample, so the supervisor may never measure the open loop's level.
    min_threshold = min(float(np.max(peaks[:count] / error_trip)) / level / 2, 1.0)
    supervisor = replace(supervisor, unmonitored_inputs=tuple(range(count, len(peaks))), min_threshold=min_threshold)
    with threadpool_limits(1):
        command = add_feedforward(
            program_frame, law, *parameters, float(np.sqrt(problem.variances[:count].sum())), level
        )
    calibration_input = _generate_calibration_input(problem) * plants.measurement_scale
    calibration_input[:, :count] *= CALIBRATION_RESIDUAL
    controller = program_frame.build_model("feedforward", command, supervisor, calibration_input)
    return program_frame.attach_info(
        controller, law, requirements, analysis, [*diagnostics, *_diagnose_attenuation(analysis)], max_delay
    )
