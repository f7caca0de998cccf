"""`convert`: models from other frameworks, as programs."""

import os
from copy import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.formats.validation import MAX_VALUE_SIZE
from vibroc.codegen.frontends.request import ImportRequest
from vibroc.codegen.frontends.tracing.source import validate_layout
from vibroc.codegen.model.model import Model
from vibroc.codegen.runtime import dynamics
from vibroc.core.errors import DataError, ModelError
from vibroc.core.signals import Names, as_samples, make_signals, require_finite, validate_sample_time


def _count_channels(names: int | Names, parameter: str) -> int | None:
    count = names if isinstance(names, int) or names is None else 1 if isinstance(names, str) else len(names)
    if count is not None and not 0 < count <= MAX_VALUE_SIZE:
        raise DataError(f"{parameter} must give from 1 to {MAX_VALUE_SIZE} channels, not {count}")
    return count


def convert(
    source: Any,
    dt: float | None = None,
    window: int | None = None,
    inputs: int | Names = None,
    outputs: int | Names = None,
    rest: ArrayLike | None = None,
    start: Literal["rest", "zero"] = "rest",
    layout: str | None = None,
    forecast: bool = False,
) -> Model:
    """Import a trained model, and check the result against the framework that it came from.

    Parameters
    ----------
    source
        A torch module, a scikit-learn regressor, an ONNX file, or a python-control system.
    dt
        The sample time in seconds. A discrete python-control system has its own.
    window
        The model sees this many samples, oldest first, and gives the output for the last. Without a window
        it is streaming: it carries its state from sample to sample.
    inputs, outputs
        Names for the channels, or their number. `inputs` is needed where the first layer does not show it.
        For a window with several output steps, `outputs` selects the last step or all of them.
    rest
        The input at the operating point. Zero by default.
    start
        "rest" starts in the steady state for that input. "zero" starts as the source framework does.
    layout
        The order of the axes of a network's input, from b(atch), t(ime) and c(hannel), such as "bct", or "bf"
        for a window flattened sample by sample. By default each is tried, and the network is refused
        if two fit that give different models.
    forecast
        The model takes measurements and gives their next sample, so it can also run on its own forecasts.
    """
    if window is not None and not (isinstance(window, int | np.integer) and 0 < window <= MAX_VALUE_SIZE):
        raise DataError(f"window must be a whole number of samples from 1 to {MAX_VALUE_SIZE}, not {window!r}")
    if start not in ("rest", "zero"):
        raise DataError(f"start must be 'rest' or 'zero', not {start!r}")
    if layout is not None:
        validate_layout(layout)
    request = ImportRequest(
        dt=None if dt is None else validate_sample_time(dt),
        window=None if window is None else int(window),
        input_count=_count_channels(inputs, "inputs"),
        output_count=_count_channels(outputs, "outputs"),
        layout=layout,
    )
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if isinstance(source, str | os.PathLike) or "onnx" in packages:
        from vibroc.codegen.frontends.from_onnx import import_onnx

        kind, program = "onnx", import_onnx(source, request)
    elif "torch" in packages:
        from vibroc.codegen.frontends.from_torch import import_torch

        kind, program = "torch", import_torch(source, request)
    elif "sklearn" in packages:
        from vibroc.codegen.frontends.from_sklearn import import_sklearn

        kind, program = "scikit-learn", import_sklearn(source, request)
    elif "control" in packages:
        from vibroc.codegen.frontends.from_control import import_control

        kind, program = "state-space", import_control(source, request)
    else:
        raise ModelError(
            f"cannot convert a {type(source).__name__}: give a torch module, a scikit-learn regressor, "
            "an ONNX file or a python-control system"
        )
    size = len(program.inputs)
    if request.input_count not in (None, size):
        raise ModelError(f"the model takes {size} inputs, not {request.input_count}")
    dynamics.find_feedback_states(program)  # enforces the limit on their number
    if inputs is not None and not isinstance(inputs, int):
        program = replace(program, inputs=make_signals(inputs, size, "u"))
    if isinstance(outputs, int):
        if outputs != len(program.outputs):
            raise ModelError(f"the model has {len(program.outputs)} outputs, not {outputs}")
    elif outputs is not None:
        program = replace(program, outputs=make_signals(outputs, len(program.outputs), "y"))
    rest_value = np.asarray(0.0 if rest is None else rest)
    point = as_samples(np.ravel(rest_value)[None] if rest_value.ndim else np.full((1, size), rest_value), "rest", size)
    require_finite(point, program.inputs)
    if start == "rest" or window:
        program = dynamics.start_at_equilibrium(program, point[0] if start == "rest" else np.zeros(size))
    if forecast:
        if len(program.outputs) != size:
            raise ModelError(f"a forecaster of {size} signals needs {size} outputs, not {len(program.outputs)}")
        is_unnamed = outputs is None or isinstance(outputs, int)
        program = replace(program, outputs=program.inputs if is_unnamed else program.outputs, forecasts=True)
    return Model(replace(program, operating_point=point[0]), kind)
