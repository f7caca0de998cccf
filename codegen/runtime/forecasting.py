"""Multi-step forecasts, from a model that predicts the next sample."""

from collections.abc import Callable

import numpy as np

from vibroc.codegen.ir.analysis import compute_receptive_field
from vibroc.codegen.ir.program import Program
from vibroc.core.errors import DataError, ModelError
from vibroc.core.signals import Array

MAX_STEPS = 10_000_000


def run_forecast(program: Program, advance: Callable[[Array], Array], past: Array, steps: int) -> Array:
    """Return `steps` predictions after `past`. `advance` updates its own state and returns an output per sample."""
    if not program.forecasts:
        raise ModelError("this model does not forecast: fit or convert it with forecast=True")
    if not isinstance(steps, int | np.integer) or not 1 <= steps <= MAX_STEPS:
        raise DataError(f"steps must be a whole number from 1 to {MAX_STEPS}, not {steps!r}")
    window = 1 if program.recurrent else compute_receptive_field(program) + 1
    if len(past) < window:
        raise DataError(f"this model forecasts from at least {window} past samples, not {len(past)}")
    predictions = np.empty((steps, past.shape[1]))
    for index in range(steps):
        predictions[index] = advance(
            predictions[index - 1 : index] if index else past if program.recurrent else past[-window:]
        )[-1]
    return predictions
