"""A plant and its controller in closed loop, as one run in C."""

import math
import warnings
from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from numbers import Real
from typing import Any

import control
import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.runtime.dynamics import linearise_program
from vibroc.codegen.runtime.toolchain import FFI
from vibroc.core.errors import DataError, LoopWarning, ModelError
from vibroc.core.signals import Array, as_samples, make_signals, require_finite
from vibroc.sim.loop.blocks import Block, create_block
from vibroc.sim.loop.diagnostics import diagnose_run
from vibroc.sim.loop.runtime import load_loop_library
from vibroc.sim.loop.schedule import apply_schedule
from vibroc.sim.loop.sensors import Converter, SensorFault, Sensors
from vibroc.sim.wiring import compute_rate_ratio, connect_signals, delay_model_inputs, get_sample_time, validate_delay

CHUNK_SAMPLES = 1 << 20  # between checks for a keyboard interrupt


@dataclass(frozen=True, eq=False)
class _Wiring:
    """What follows from the names of the signals alone. `fields` are those of the C struct."""

    control_indices: list[int]
    fields: dict[str, Any]
    input_labels: list[str]
    output_labels: list[str]


@lru_cache(maxsize=64)
def _create_wiring(inputs: tuple[str, ...], outputs: tuple[str, ...], *controller_labels: tuple[str, ...]) -> _Wiring:
    connection = connect_signals(inputs, outputs, *controller_labels)
    fields = {
        "input_count": len(inputs),
        "output_count": len(outputs),
        "command_count": len(connection.control_indices),
        "measurement_count": len(connection.measurement_indices),
        "control_indices": FFI.new("int[]", connection.control_indices),
        "measurement_indices": FFI.new("int[]", connection.measurement_indices),
    }
    output_labels = [*outputs, *(f"{inputs[index]} feedback" for index in connection.control_indices)]
    return _Wiring(list(connection.control_indices), fields, [f"{name} disturbance" for name in inputs], output_labels)


def _parse_disturbance(disturbance: ArrayLike, input_count: int, control_indices: Sequence[int]) -> Array:
    """Return a column for each plant input."""
    samples = as_samples(disturbance, "the disturbance")
    undriven_indices = [index for index in range(input_count) if index not in control_indices]
    if undriven_indices and samples.shape[1] == len(undriven_indices):
        samples = samples @ np.eye(input_count)[undriven_indices]
    samples = as_samples(samples, "the disturbance", input_count)
    if len(samples) < 2:
        raise DataError("the disturbance needs at least two samples")
    if math.isnan(load_loop_library().compute_range(FFI.from_buffer("double[]", samples), samples.size, 1)):
        require_finite(samples, make_signals(None, input_count, "disturbance"))
    return samples


def _apply_fractional_delay(plant: Block, control_indices: Sequence[int], fraction: float) -> tuple[Block, float]:
    """Return a linear float plant with the exact delay in it. Return any other with the fraction still to apply."""
    if not fraction or plant.is_compiled or not plant.model or not plant.model.program.linear:
        return plant, fraction
    delayed = create_block(delay_model_inputs(plant.model, control_indices, fraction), "plant")
    return replace(delayed, model=plant.model, has_feedthrough=False), 0.0


def _has_command_feedthrough(plant: Block, control_indices: Sequence[int]) -> bool:
    """A linear plant may feed through only its disturbances, which makes no algebraic loop."""
    if plant.has_feedthrough and plant.model and plant.model.program.linear:
        return bool(linearise_program(plant.model.program)[3][:, list(control_indices)].any())
    return plant.has_feedthrough


def _get_entry_points(block: Block) -> list[Any]:
    return [block.functions.vibroc__step, block.functions.vibroc__output, block.state]


def closed_loop(
    plant: Any,
    controller: Any,
    disturbance: ArrayLike,
    delay: float = 1,
    *,
    on_at: float | None = None,
    excitation: ArrayLike | None = None,
    parameters: Mapping[str, ArrayLike] | None = None,
    noise: ArrayLike = 0.0,
    offset: ArrayLike = 0.0,
    drift: ArrayLike = 0.0,
    hum: ArrayLike = 0.0,
    hum_hz: float = 50.0,
    fault: SensorFault | None = None,
    adc: Converter | None = None,
    dac: Converter | None = None,
    seed: int = 0,
) -> control.TimeResponseData:
    """Simulate the loop from equilibrium. The plant's input is the disturbance plus the delayed command.

    The outputs of the result are the plant's true outputs, then the commands. Its `tripped_at` and `trip_cause` say
    when and why the safety supervisor tripped, or are None. Each of its `diagnostics` is also a `LoopWarning`.

    Parameters
    ----------
    plant, controller
        Compiled models or python-control systems, connected by signal name or else in order. The plant may also be a
        float model, a `Plate`, a `Rig` or a `Beam`, and the controller a static gain. One without a sample time gets
        that of the other. A slower controller holds its command.
    disturbance
        A column for each of the plant's inputs, or for each of those that the controller does not drive.
    delay
        In the controller's samples. It may be fractional.
    on_at
        The time at which the controller is enabled, and its gain starts to ramp. By default it starts at full gain.
    excitation, parameters
        What a compiled controller adds to its command before the limits, and its run-time parameters by name. Each is
        one value, or one for each sample of the plant or of the controller. The commands then hold the excitation.
    noise, offset, drift, hum, hum_hz
        Errors of the measurements: the standard deviation of white noise, a constant, a slope per second, and the
        amplitude and frequency of a sine. All but `hum_hz` may be one value, or one for each measurement.
    fault
        A sensor fault that starts during the run.
    adc, dac
        The converters before and after the controller.
    """
    validate_delay(delay)
    plant_block = create_block(plant, "plant", get_sample_time(controller))
    controller_block, dt = create_block(controller, "controller", plant_block.dt), plant_block.dt
    rate_ratio = compute_rate_ratio(dt, controller_block.dt)
    inputs, outputs = plant_block.inputs, plant_block.outputs
    wiring = _create_wiring(*map(tuple, (inputs, outputs, controller_block.inputs, controller_block.outputs)))
    control_indices, measurement_count = wiring.control_indices, len(controller_block.inputs)
    delay_samples, fraction = divmod(round(float(delay) * rate_ratio, 9), 1)
    plant_block, fraction = _apply_fractional_delay(plant_block, control_indices, fraction)
    has_feedthrough = not delay_samples and _has_command_feedthrough(plant_block, control_indices)
    if has_feedthrough and controller_block.has_feedthrough:
        raise ModelError("the loop's delay is less than one sample, while both plant and controller have feedthrough")
    if on_at is not None and not (controller_block.has_supervisor and isinstance(on_at, Real) and on_at >= 0):
        raise DataError("on_at must be a time from 0, and the controller a compiled one with a safety supervisor")

    samples = _parse_disturbance(disturbance, len(inputs), control_indices)
    time, measured = np.arange(len(samples), dtype=float) * dt, np.zeros(measurement_count)
    errors = {"noise": noise, "offset": offset, "drift": drift, "hum": hum}
    sensors = Sensors(controller_block.inputs, time, **errors, hum_hz=hum_hz, fault=fault, seed=seed)
    results, flags = np.empty((len(time), len(outputs) + len(control_indices))), np.zeros((len(time), 2), np.uint8)
    arrays = {
        "adc": adc.build_table(measurement_count) if adc else None,
        "dac": dac.build_table(len(control_indices)) if dac else None,
        "disturbance": samples,
        "sensor_gains": sensors.gains,
        "sensor_errors": sensors.errors,
        "u": np.zeros(len(inputs)),
        "measured": measured,
        "results": results,
        "flags": flags,
    }
    fields = wiring.fields | {
        "plant": _get_entry_points(plant_block),
        "controller": _get_entry_points(controller_block),
        "rate_ratio": rate_ratio,
        "delay_samples": int(delay_samples),
        "delay_fraction": fraction,
        "plant_feedthrough": has_feedthrough,
    }
    if excitation is not None or parameters is not None:
        schedule = apply_schedule(controller_block, len(time), rate_ratio, excitation, parameters)
        arrays |= {"parameter_indices": schedule.indices, "parameter_values": schedule.values}
        setter = FFI.cast("void *", controller_block.functions.vibroc__set)
        fields |= {"set_parameter": setter, "parameter_count": len(schedule.indices)}
    loop = FFI.new("loop *", fields | {name: FFI.from_buffer(x) for name, x in arrays.items() if x is not None})

    def find_index(seconds: float | None) -> int:
        return len(time) if seconds is None else int(min(np.ceil(seconds / dt - 1e-6), len(time)))

    enable_index, fault_index = find_index(on_at), find_index(fault.at if fault else None)
    if on_at is not None:
        controller_block.functions.vibroc__operate(controller_block.state, False, 1.0, False)
    for start, end in pairwise(sorted({*range(0, len(time), CHUNK_SAMPLES), enable_index, fault_index, len(time)})):
        if start == enable_index:
            controller_block.functions.vibroc__operate(controller_block.state, True, 1.0, False)
        if start == fault_index:
            sensors.inject_fault(start, measured)
        if (stop := load_loop_library().run_loop(loop, start, end)) < end:
            for exception in (*plant_block.exceptions, *controller_block.exceptions):
                raise exception
            reason = "the controller passes on a NaN" if np.isnan(measured).any() else "the loop diverges: it overflows"
            raise ModelError(f"{reason} at {stop * dt:g} s")

    response = control.TimeResponseData(
        time,
        results.T,
        inputs=samples.T,
        issiso=False,
        input_labels=wiring.input_labels,
        output_labels=wiring.output_labels,
        sysname="closed loop",
        squeeze=False,
    )
    response.tripped_at = response.trip_cause = None
    response.diagnostics = tuple(diagnose_run(plant_block, samples, control_indices, results, flags, loop.raised_flags))
    for diagnostic in response.diagnostics:
        if diagnostic.code == "controller_tripped":
            response.tripped_at, response.trip_cause = diagnostic.values["time"], diagnostic.values["cause"]
        warnings.warn(str(diagnostic), LoopWarning, stacklevel=2)
    return response
