"""Validation of the arguments that `damp` and `analyse` take."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from vibroc.codegen.ir.program import INPUT
from vibroc.codegen.model.adaptive_info import AdaptiveInfo
from vibroc.codegen.model.design_info import DesignInfo
from vibroc.codegen.model.model import Model
from vibroc.codegen.quantise.calibration import Calibration
from vibroc.core.errors import DataError, ModelError
from vibroc.core.signals import Array, Signal, make_labels
from vibroc.sim import wiring
from vibroc.sim.band_limited import AnalogueFilter
from vibroc.sim.design.linearisation import parse_antialias

MAX_MODEL_COUNT = 32
UNFILTERED_KINDS = ("modal-table", "structural")  # models of the structure alone, with no filter or delay

Channels = Sequence[str | int] | str | int | None


def convert_plants(plant: Any, dt: float | None) -> list[Model]:
    """Return the models of one plant or a list of plants. A continuous one is sampled at `dt`."""
    sources = list(plant) if isinstance(plant, list | tuple) else [plant]
    if not 1 <= len(sources) <= MAX_MODEL_COUNT:
        raise DataError(f"the list of plants must hold 1 to {MAX_MODEL_COUNT} models, not {len(sources)}")
    dt = next(filter(None, map(wiring.get_sample_time, sources)), dt)
    models = [wiring.convert_system(source, dt, "plant") for source in sources]
    for index, model in enumerate(models):
        if model.program.forecasts:
            raise ModelError("a forecaster has no input to drive: fit the recording without forecast=True")
        if abs(model.dt / models[0].dt - 1) > 1e-6 or (model.inputs, model.outputs) != (
            models[0].inputs,
            models[0].outputs,
        ):
            raise ModelError(
                f"the plants need equal signals and dt: plant 0 is {models[0]}, but plant {index} is {model}"
            )
    return models


def find_channel_indices(signals: Sequence[Signal], channels: Any, parameter: str, role: str) -> tuple[int, ...]:
    """Return the indices in `signals` of distinct channels, which are given by name or by index."""
    names = [signal.name.casefold() for signal in signals]
    requested = [str(name).casefold() for name in (channels if np.ndim(channels) else [channels])]
    indices = tuple(names.index(name) if name in names else int(name) if name.isdecimal() else -1 for name in requested)
    if not indices or len(set(indices)) < len(indices) or not all(0 <= index < len(names) for index in indices):
        known = [signal.name for signal in signals]
        raise DataError(f"{parameter} must be among the model's {role}, {known}, each once, not {channels!r}")
    return indices


def find_performance_indices(model: Model, performance: Channels) -> tuple[int, ...]:
    if performance is None:
        return tuple(range(len(model.outputs)))
    return find_channel_indices(model.outputs, performance, "performance", "outputs")


def find_actuator_indices(model: Model, actuators: Channels) -> tuple[int, ...]:
    if actuators is not None:
        return find_channel_indices(model.inputs, actuators, "actuators", "inputs")
    indices = tuple(index for index, signal in enumerate(model.inputs) if not wiring.is_disturbance(signal.name))
    return indices or tuple(range(len(model.inputs)))


def select_channels(model: Model, actuators: Channels, sensors: Channels) -> wiring.Connection:
    """Return the connection of a controller that is yet to be designed."""
    control_indices, output_count = find_actuator_indices(model, actuators), len(model.outputs)
    if sensors is None:
        return wiring.Connection(control_indices, tuple(range(output_count)))
    undriven = [index for index in range(len(model.inputs)) if index not in control_indices]
    measurable = [*model.outputs, *(model.inputs[index] for index in undriven)]
    indices = [*range(output_count), *(output_count + index for index in undriven)]
    selection = find_channel_indices(measurable, sensors, "sensors", "outputs and disturbance inputs")
    return wiring.Connection(control_indices, tuple(indices[index] for index in selection))


def connect_controller(
    model: Model, controller: Model, actuators: Channels = None, sensors: Channels = None
) -> wiring.Connection:
    """Return the connection of an existing controller. `actuators` and `sensors` say where unnamed signals go."""
    plant_inputs, plant_outputs = make_labels(model.inputs), make_labels(model.outputs)
    inputs, outputs = make_labels(controller.inputs), make_labels(controller.outputs)
    selected = select_channels(model, actuators, sensors)
    if actuators is not None:
        outputs = _select_labels(outputs, [plant_inputs[i] for i in selected.control_indices], "actuators")
    if sensors is not None:
        inputs = _select_labels(
            inputs, [(plant_outputs + plant_inputs)[i] for i in selected.measurement_indices], "sensors"
        )
    return wiring.connect_signals(plant_inputs, plant_outputs, inputs, outputs)


def _select_labels(labels: list[str], selected_labels: list[str], parameter: str) -> list[str]:
    if len(labels) != len(selected_labels):
        raise ModelError(f"{parameter} names {len(selected_labels)} channels, but the controller has {len(labels)}")
    return labels if set(labels) == set(selected_labels) else selected_labels


def resolve_delay_and_filter(
    models: Sequence[Model], delay: float | None, antialias: Any, design: DesignInfo | AdaptiveInfo | None = None
) -> tuple[float, AnalogueFilter | None]:
    """Return the delay and the filter. `antialias` is Ellipsis if it was not given."""
    if any(model.kind in UNFILTERED_KINDS for model in models):
        if design is None and (delay is None or antialias is ...):
            raise DataError(
                "a model from a modal table or structural matrices holds no delay or filter: give delay in samples, "
                "and antialias as a cutoff in Hz, a continuous filter, or None if there is none"
            )
        stored_filter = design.antialias if design else None
    else:
        stored_filter = None
    if delay is None:
        delay = design.delay if design else 1
    wiring.validate_delay(delay)
    return float(delay) if delay % 1 else int(delay), stored_filter if antialias is ... else parse_antialias(antialias)


def get_measured_calibration(model: Model) -> Calibration | None:
    """Return the model's calibration if it shows the real signal levels."""
    return None if model.fit_info and model.fit_info.is_from_frf else model.calibration


def resolve_limits(models: Sequence[Model], control_indices: Sequence[int], limit: Any) -> tuple[Array, Array]:
    """Return the lower and upper command limits. The default is the largest input that any model was fitted on."""
    if limit is not None:
        return wiring.parse_limits(limit, len(control_indices), "limit")
    deviations = [
        np.abs(calibration.value_ranges[INPUT][:2] - model.program.operating_point)
        for model in models
        if (calibration := get_measured_calibration(model))
    ]
    if not deviations:
        raise DataError("limit is required: the model has no recorded input from which to derive a default")
    largest = np.concatenate(deviations).max(axis=0)[list(control_indices)]
    return -largest, largest


def resolve_rate_ratio(model: Model, rate: float | None) -> int:
    """Return the number of model samples in one sample of a controller that runs at `rate` Hz."""
    ratio = 1.0 if rate is None else 1 / (rate * model.dt) if is_positive(rate) else 0.0
    if not 1 <= round(ratio) <= wiring.MAX_RATE_RATIO or abs(ratio / round(ratio) - 1) > 1e-3:
        raise DataError(f"rate must be the model's {1 / model.dt:g} Hz divided by a whole number, not {rate!r}")
    return round(ratio)


def is_positive(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < np.inf
