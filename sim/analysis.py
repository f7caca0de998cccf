"""`analyse`, for linear and for adaptive controllers."""

from typing import Any

from vibroc.codegen.executable import Executable
from vibroc.codegen.model.model import Model
from vibroc.sim.adaptive.analysis import analyse_adaptive
from vibroc.sim.adaptive.results import AdaptiveAnalysis
from vibroc.sim.design import analysis, arguments
from vibroc.sim.design.loop_metrics import Analysis


def analyse(
    plant: Any,
    controller: Any,
    delay: float | None = None,
    *,
    performance: arguments.Channels = None,
    max_sensitivity: float | None = None,
    frequency_error: float | None = None,
    antialias: Any = ...,
) -> Analysis | AdaptiveAnalysis:
    """Return the reductions and margins of any controller, or the convergence and tolerances of an adaptive one.

    `plant` is a model, a compiled model, a linear python-control system, or a list of them. `controller` is one of
    these or a static gain. It is connected by signal name, and its output is added to the plant's input. A compiled one
    has its present parameters. The other arguments are those of `damp`, and default to those of the design.
    """
    model = controller.model if isinstance(controller, Executable) else controller
    function = analyse_adaptive if isinstance(model, Model) and model.adaptive_info else analysis.analyse
    limits = {"max_sensitivity": max_sensitivity, "frequency_error": frequency_error}
    return function(plant, controller, delay, performance=performance, antialias=antialias, **limits)
