"""The analysis of an adaptive controller on any set of plants."""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from vibroc.codegen.executable import Executable
from vibroc.codegen.model.adaptive_info import ToneLaw
from vibroc.codegen.model.model import Model
from vibroc.core.errors import DataError, ModelError
from vibroc.core.signals import make_labels
from vibroc.sim import wiring
from vibroc.sim.adaptive.feedforward_analysis import analyse_feedforward
from vibroc.sim.adaptive.plant_errors import MIN_DELAY, span_delays
from vibroc.sim.adaptive.results import AdaptiveAnalysis
from vibroc.sim.adaptive.tone_analysis import analyse_tones
from vibroc.sim.design import arguments
from vibroc.sim.design.plant_set import LoopLayout, build_plant_set
from vibroc.sim.design.requirements import Requirements


def analyse_adaptive(
    plant: Any,
    controller: Model | Executable,
    delay: float | None = None,
    *,
    performance: arguments.Channels = None,
    max_sensitivity: float | None = None,
    frequency_error: float | None = None,
    antialias: Any = ...,
) -> AdaptiveAnalysis:
    """The arguments are those of `analyse`."""
    model = controller.model if isinstance(controller, Executable) else controller
    info, models = model.adaptive_info, arguments.convert_plants(plant, model.dt)
    assert info is not None
    if performance is not None:
        raise DataError(f"performance={performance!r} does not apply: an adaptive controller lowers its own sensors")
    law, first = info.law, models[0]
    signals = first.inputs, first.outputs, model.inputs[: len(info.measurement_scale)], model.outputs
    connection = wiring.connect_signals(*map(make_labels, signals))
    sensor_count = len(info.measurement_scale) - (0 if isinstance(law, ToneLaw) else law.coefficients.shape[1])
    sensor_indices = connection.measurement_indices[:sensor_count]
    if max(sensor_indices) >= len(first.outputs):
        raise ModelError(f"the controller's sensors {make_labels(model.inputs)[:sensor_count]} must be plant outputs")
    nominal_delay = MIN_DELAY if info.max_delay and not delay else delay
    timing = arguments.resolve_delay_and_filter(models, nominal_delay, antialias, info)
    layout = LoopLayout(connection, sensor_indices, wiring.compute_rate_ratio(first.dt, model.dt), *timing)
    requirements = Requirements(
        info.max_sensitivity if max_sensitivity is None else max_sensitivity,
        info.frequency_error if frequency_error is None else frequency_error,
    )
    parameters = {
        p.name: float(controller.get_parameter(p.name)) if isinstance(controller, Executable) else p.default
        for p in model.program.parameters
    }
    with threadpool_limits(1):  # the matrices are small
        plants = build_plant_set(models, layout, np.abs(info.limits).max(axis=0), False, info.measurement_scale)
        max_delay = info.max_delay if delay is None else None
        if isinstance(law, ToneLaw):
            return analyse_tones(plants, law, requirements, max_delay, parameters["step_size"])
        plants = span_delays(plants, max_delay) if max_delay else plants
        step_size = 0.0 if parameters["freeze"] else parameters["step_size"]
        return analyse_feedforward(plants, law, requirements.frequency_error, step_size, parameters["leakage"])
