"""`cancel_tones`: from one or more plant models to an adaptive controller that rejects tones."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from vibroc.codegen.model.adaptive_info import ToneLaw
from vibroc.codegen.model.model import Model
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.errors import DataError, LoopWarning, ModelError
from vibroc.core.lti import Matrices
from vibroc.core.signals import Array, Signal
from vibroc.sim.adaptive import frame, plant_errors, tone_program, tone_schedule
from vibroc.sim.adaptive.filters import is_stable
from vibroc.sim.adaptive.plant_errors import DEFAULT_MAX_DELAY
from vibroc.sim.adaptive.tone_analysis import analyse_tones
from vibroc.sim.adaptive.tone_loop import list_tone_filters
from vibroc.sim.adaptive.tone_sources import OrderSource
from vibroc.sim.design import arguments, signal_levels, worst_case
from vibroc.sim.design.analysis import linearise_controller
from vibroc.sim.design.damping import damp
from vibroc.sim.design.plant_set import PlantSet
from vibroc.sim.design.requirements import MAX_FREQUENCY_ERROR, Requirements
from vibroc.sim.wiring import Connection, convert_system

MAX_TONE_COUNT = 8
MAX_BAND_RATIO = 30
BAND_LIMITS = (1e-4, 0.45)  # relative to the sample rate
COARSE_SEGMENT_COUNT = 64  # of the schedules by which the candidates are compared
SCORE_TOLERANCE = 0.2  # in the logarithm of the bandwidth, within which the earlier candidate is kept
DAMPER_ERROR_RATIO = 2  # of the damper's frequency error to the canceller's


def _parse_band(band: Any, dt: float) -> tuple[float, float]:
    """Return `band` in radians a sample."""
    min_hz, max_hz = (limit / dt for limit in BAND_LIMITS)
    is_pair = isinstance(band, Sequence | np.ndarray) and len(band) == 2 and all(map(arguments.is_positive, band))
    if not (is_pair and min_hz <= band[0] < band[1] <= min(max_hz, MAX_BAND_RATIO * band[0])):
        raise DataError(
            f"band must be (low, high) within {min_hz:g} to {max_hz:g} Hz, with high at most {MAX_BAND_RATIO} times "
            f"low, not {band!r}"
        )
    return 2 * np.pi * dt * float(band[0]), 2 * np.pi * dt * float(band[1])


def _parse_source(model: Model, tachometer: Any, reference: Any, orders: Any) -> OrderSource | None:
    channels = [channel for channel in (tachometer, reference) if channel is not None]
    if not channels and orders is None:
        return None
    if len(channels) != 1 or not isinstance(channel := channels[0], str | Signal):
        raise DataError(f"orders need the name of one tachometer or reference, not {tachometer!r} and {reference!r}")
    values = np.ravel(np.array(1 if orders is None else orders, object)).tolist()
    if not (all(map(arguments.is_positive, values)) and 1 <= len(set(values)) == len(values) <= MAX_TONE_COUNT):
        raise DataError(f"orders must be 1 to {MAX_TONE_COUNT} distinct positive numbers, not {orders!r}")
    if isinstance(channel, str):
        channel = next(
            (signal for signal in (*model.outputs, *model.inputs) if signal.name == channel), Signal(channel)
        )
    return OrderSource(channel, tuple(map(float, values)), is_tachometer=tachometer is not None)


def _select_channels(
    model: Model, actuators: arguments.Channels, sensors: arguments.Channels, source: OrderSource | None
) -> Connection:
    """By default the source's channel is neither driven nor cancelled."""
    excluded = source.signal.name if source else None
    connection = arguments.select_channels(model, actuators, None)
    sensor_indices = connection.measurement_indices
    if sensors is not None:
        sensor_indices = arguments.find_channel_indices(model.outputs, sensors, "sensors", "outputs")
    connection = Connection(
        tuple(index for index in connection.control_indices if model.inputs[index].name != excluded),
        tuple(index for index in sensor_indices if model.outputs[index].name != excluded),
    )
    if not (connection.control_indices and connection.measurement_indices):
        raise DataError(f"the tachometer or reference {excluded!r} is the only actuator or sensor")
    return connection


def _scale_damper(plants: PlantSet, damper: Any) -> Matrices:
    """Return the linearisation of `damper`, between all of the scaled measurements and commands."""
    own, dt = plants.layout.connection, plants.nominal.dt
    law = convert_system(damper, dt, "damper")
    connection = arguments.connect_controller(plants.models[0], law)
    inputs = np.equal.outer(connection.measurement_indices, own.measurement_indices)
    outputs = np.equal.outer(own.control_indices, connection.control_indices)
    if abs(law.dt / dt - 1) > 1e-6 or not (inputs.any(axis=1).all() and outputs.any(axis=0).all()):
        raise ModelError(
            f"damper must run at {1 / dt:g} Hz on the canceller's sensors and actuators, but it is a {law}"
        )
    a, b, c, d = linearise_controller(law)
    matrices = plants.scale_controller((a, b @ inputs, outputs @ c, outputs @ d @ inputs))
    is_loop_stable = all(worst_case.is_nominally_stable(member.plant, matrices) for member in plants.members)
    if not is_loop_stable or not is_stable(matrices):
        raise ModelError("damper must be stable, both by itself and in its loop: vibroc.analyse shows more")
    return matrices


def _design_damper(
    plants: PlantSet, band: tuple[float, float], frequency_error: float, **settings: Any
) -> Model | None:
    """Return a damper for the resonances that may be in `band`, or None if there are none or no damper is safe."""
    margin, connection = 1 + frequency_error, plants.layout.connection
    modes = [m.frequency_hz for m in plants.nominal.resonances if band[0] / margin <= m.angle <= band[1] * margin]
    if modes:
        with warnings.catch_warnings(action="ignore", category=LoopWarning), suppress(ModelError):
            return damp(
                plants.models,
                modes=modes,
                actuators=connection.control_indices,
                sensors=connection.measurement_indices,
                performance=connection.measurement_indices,
                frequency_error=min(DAMPER_ERROR_RATIO * frequency_error, MAX_FREQUENCY_ERROR),
                **settings,
            )
    return None


def _design_law(
    plants: PlantSet,
    band: tuple[float, float],
    requirements: Requirements,
    dampers: Sequence[Any],
    max_delay: float | None,
) -> tuple[ToneLaw, list[Diagnostic]]:
    """Return the first law with one of `dampers` that converges about as fast as any, and what it leaves out."""
    candidates = [
        candidate
        for damper in dampers
        for candidate in list_tone_filters(
            plants, band, requirements.frequency_error, None if damper is None else _scale_damper(plants, damper)
        )
    ]
    design_schedule = partial(
        tone_schedule.design_schedule, plants, band=band, requirements=requirements, max_delay=max_delay
    )
    scores = np.array([design_schedule(x, segment_count=COARSE_SEGMENT_COUNT).score for x in candidates])
    filters = candidates[np.flatnonzero(scores > scores.max() - SCORE_TOLERANCE)[0]]
    design = design_schedule(filters)
    law, diagnostics = ToneLaw(band, filters, design.schedule), design.diagnostics
    if not law.schedule.inverse_parts[:, (law.schedule.angles >= band[0]) & (law.schedule.angles <= band[1])].any():
        raise ModelError(f"no tone in band can be cancelled: {'; '.join(map(str, diagnostics))}")
    return law, diagnostics


def _generate_calibration_input(law: ToneLaw, trip: Array, source: OrderSource | None, dt: float) -> Array:
    """Return noise within the band at a hundredth of the trip level, and a signal of `source` that sweeps the band."""
    count, lines = frame.CALIBRATION_SAMPLE_COUNT, 2 * np.pi * np.fft.rfftfreq(frame.CALIBRATION_SAMPLE_COUNT)[:, None]
    is_in_band = (lines >= law.band[0] - lines[1]) & (lines <= law.band[1] + lines[1])
    noise = np.fft.irfft(
        is_in_band * np.fft.rfft(np.random.default_rng(0).normal(size=(count, len(trip))), axis=0), axis=0
    )
    angles, measurements = np.linspace(*law.band, count), noise / noise.std(axis=0) * trip / 100
    return np.c_[measurements, source.generate_signal(angles, dt)] if source else measurements


def cancel_tones(
    model: Any,
    band: tuple[float, float],
    tone_count: int | None = None,
    delay: float | None = None,
    limit: Any = None,
    *,
    tachometer: str | Signal | None = None,
    reference: str | Signal | None = None,
    orders: ArrayLike | None = None,
    damper: Any = "auto",
    rate: float | None = None,
    actuators: arguments.Channels = None,
    sensors: arguments.Channels = None,
    max_sensitivity: float = 2.0,
    frequency_error: float = 0.01,
    antialias: Any = ...,
    trip: ArrayLike | None = None,
    ramp: float | None = None,
    seconds: float = 300.0,
    progress: bool | None = None,
) -> Model:
    """Design a controller that cancels tones of unknown, changing frequency, with limits and a safety supervisor.

    A `LoopWarning` names the frequencies that it leaves out. The parameters not listed here are those of `damp`.

    Parameters
    ----------
    band
        (low, high) in Hz. Tones outside it are left alone.
    tone_count
        The number of tones to cancel, strongest first. By default 1, or one for each of `orders`.
    delay
        The loop's delay in samples beyond the model's own. The default design is for 0, and tolerates up to 1.
    tachometer, reference
        The name of a last input, from which the frequencies follow. A tachometer gives the shaft's speed in Hz, or in
        rpm if that is its `Signal`'s unit. A reference is a sine or a pulse train with one period a revolution.
    orders
        The multiples of the shaft's speed to cancel. Default 1.
    damper
        A controller to run beneath the canceller, or None. "auto" designs one for the modes within `band`, and with
        one actuator drops it if the tones then converge more slowly.
    max_sensitivity
        The limit on the amplification beside one tone.
    """
    requirements, models = Requirements(max_sensitivity, frequency_error), frame.convert_models(model, rate)
    source = _parse_source(models[0], tachometer, reference, orders)
    count = tone_count if tone_count is not None else len(source.orders) if source else 1
    if not (isinstance(count, Integral) and 1 <= int(count) <= MAX_TONE_COUNT):
        raise DataError(f"tone_count must be an integer from 1 to {MAX_TONE_COUNT}, not {tone_count!r}")
    if source and count != len(source.orders):
        raise DataError(f"tone_count={tone_count} differs from the number of orders, {len(source.orders)}")
    if isinstance(damper, str) and damper != "auto":
        raise DataError(f'damper must be "auto", None or a controller, not {damper!r}')
    connection = _select_channels(models[0], actuators, sensors, source)
    with threadpool_limits(1):  # the matrices are small
        is_delay_known = delay is not None or any(m.kind in arguments.UNFILTERED_KINDS for m in models)
        nominal_delay, max_delay = (delay, None) if is_delay_known else (plant_errors.MIN_DELAY, DEFAULT_MAX_DELAY)
        settings = {"delay": nominal_delay, "limit": limit, "rate": rate, "antialias": antialias}
        plants, limits = frame.build_plants(models, connection, connection.measurement_indices, **settings)
        dt = plants.nominal.dt
        angles, trip_level = _parse_band(band, dt), signal_levels.simulate_typical_measurements(plants, trip)[1]
        dampers = [damper]
        if isinstance(damper, str):
            settings["delay"] = delay if is_delay_known else DEFAULT_MAX_DELAY / 2
            designed = _design_damper(plants, angles, frequency_error, **settings, seconds=seconds, progress=progress)
            # Several actuators saturate at a shifted resonance unless it is damped.
            dampers = [designed, None] if designed and plants.nominal.command_count == 1 else [designed]
        law, diagnostics = _design_law(plants, angles, requirements, dampers, max_delay)
        analysis = analyse_tones(plants, law, requirements, max_delay)
    if analysis.fault:
        raise ModelError(f"no safe tone canceller was found: {analysis.fault}. Narrow band, or lower max_sensitivity")
    program_frame = frame.ControllerFrame(plants, limits, source and source.describe_input(angles, dt))
    supervisor = program_frame.configure_supervisor(angles, law.filters.damper, trip_level, ramp, trip is not None)
    command = tone_program.add_tone_canceller(program_frame, law, int(count), source, trip_level)
    calibration_input = _generate_calibration_input(law, trip_level, source, dt)
    controller = program_frame.build_model("tone-canceller", command, supervisor, calibration_input)
    return program_frame.attach_info(controller, law, requirements, analysis, diagnostics, max_delay)
