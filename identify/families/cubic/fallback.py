"""The equation of motion that replaces the linear fit where that explains little, as under chaos."""

from vibroc.identify.context import FitContext
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.cubic.fit import MAX_SEGMENT_LENGTH, fit_equation
from vibroc.identify.families.cubic.shooting import MultipleShootingProblem
from vibroc.identify.selection import GOOD_ERROR, POOR_ERROR

MAX_ORDER = 6
TIME_FRACTION = 0.4


def fit_fallback_equation(dataset: Dataset, context: FitContext, min_error: float) -> MultipleShootingProblem | None:
    """Return the fitted equation if `min_error`, that of the other models, is poor and its own is good.

    Under chaos even the true equation has a poor free run, so it is scored on its segments. The linear fit cannot tell
    a chaotic response from a disturbance, so `dataset` must be as it was recorded.
    """
    sample_count = min(run.validation_start for run in dataset.runs)
    if sample_count < 8 * MAX_SEGMENT_LENGTH or min_error <= POOR_ERROR or context.should_stop():
        return None
    problem = fit_equation(dataset, context.budget.split_off(TIME_FRACTION), MAX_ORDER)
    is_accurate = problem.segment_length == MAX_SEGMENT_LENGTH and problem.mean_square_error < GOOD_ERROR
    return problem if is_accurate else None
