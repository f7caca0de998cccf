"""A controller's excitation and parameter changes in a closed loop."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.runtime.control_schedule import Schedule, create_schedule
from vibroc.core.errors import DataError
from vibroc.sim.loop.blocks import Block


def apply_schedule(
    controller: Block,
    sample_count: int,
    rate_ratio: int,
    excitation: ArrayLike | None,
    parameters: Mapping[str, ArrayLike] | None,
) -> Schedule:
    """Return the settings for each of the plant's samples, and start `controller` with those of the first."""
    if not (compiled := controller.executable):
        raise DataError("excitation and parameters need a compiled controller with a safety supervisor")

    def convert_to_plant_rate(value: ArrayLike) -> ArrayLike:
        is_slow = rate_ratio > 1 and np.shape(value)[:1] == (-(-sample_count // rate_ratio),)
        return np.repeat(value, rate_ratio, axis=0)[:sample_count] if is_slow else value

    if isinstance(parameters, Mapping):
        parameters = {name: convert_to_plant_rate(value) for name, value in parameters.items()}
    excitation = None if excitation is None else convert_to_plant_rate(excitation)
    schedule = create_schedule(compiled.program, sample_count, excitation=excitation, parameters=parameters)
    assert schedule is not None
    schedule.warn_of_clamping(compiled.program, stacklevel=3)
    controller.state_owner[:] = compiled.library.create_state(compiled.prepare_state(schedule=schedule))
    return schedule
