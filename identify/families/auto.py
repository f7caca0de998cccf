"""Tries the families that could have the lowest error, the most probable first."""

from copy import replace

import numpy as np

from vibroc.codegen.model.fit_info import FitInfo
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.identify.context import FitContext, FitResult
from vibroc.identify.dataset import Dataset, Run
from vibroc.identify.families.cubic.fallback import fit_fallback_equation
from vibroc.identify.families.cubic.fit import lower_cubic
from vibroc.identify.families.disturbance import is_at_noise_floor
from vibroc.identify.families.nlss.fit import ModelSearch
from vibroc.identify.selection import (
    GOOD_ERROR,
    NEGLIGIBLE_ERROR,
    POOR_ERROR,
    Candidate,
    evaluate_program,
    select_candidate,
    select_model,
)

MAX_WINDOW = 32
MIN_FRACTION_NEAR_MEAN = 0.01  # of the samples; it is 0.11 for a sine and 0.2 for Gaussian noise


def _evaluate_result(dataset: Dataset, result: FitResult, context: FitContext) -> Candidate:
    if result.info.has_diagnostic("training_truncated"):
        context.truncated.set()
    return evaluate_program(dataset, result.kind, result.kind, result.program)


def _fit_forecaster(dataset: Dataset, context: FitContext, window: int) -> FitResult:
    """Both candidates are functions of a window, with no feedback, so they need no admission test."""
    from vibroc.identify.families.regression import fit_lr

    candidates = [_evaluate_result(dataset, fit_lr(dataset, context, window), context)]
    if candidates[0].error > GOOD_ERROR:
        from vibroc.identify.families.perceptron import fit_mlp

        candidates.append(_evaluate_result(dataset, fit_mlp(dataset, context, window), context))
    return select_model(candidates, context, lambda program: None, FitInfo())


def _try_cubic(dataset: Dataset, search: ModelSearch, context: FitContext) -> FitResult | None:
    """Return the equation of motion or, if that is not admitted, an MLP that starts from it and is always bounded.

    `dataset` is as it was recorded, and the result takes neither the linear fit's FRF nor its error bound.
    """
    if not (problem := fit_fallback_equation(dataset, context, search.min_error)):
        return None
    result = lower_cubic(dataset, problem)
    if context.check_cost(result.program) or search.admission.find_violation(result.program, is_physical=True):
        from vibroc.identify.families.stateful.equation_start import fit_from_equation
        from vibroc.identify.families.stateful.settings import NetworkSettings

        return fit_from_equation(dataset, context, problem, NetworkSettings("mlp"))
    reason = Diagnostic("selected_cubic", {"linear_error": search.candidates[0].error ** 0.5})
    info = replace(result.info, diagnostics=(reason, *result.info.diagnostics))
    return replace(result, info=info).mark_truncation(context.budget)


def _has_two_level_input(run: Run) -> bool:
    """Return whether an input is hardly ever near its mean, as a binary sequence is.

    A nonlinear function of it then has an arbitrary slope at the operating point, where controllers are designed.
    """
    is_near_mean = np.abs(run.u - run.u.mean(axis=0)) <= 0.25 * run.u.std(axis=0)
    return bool(is_near_mean.mean(axis=0).min() < MIN_FRACTION_NEAR_MEAN)


def _select_wiener_model(search: ModelSearch) -> FitResult:
    """Return the best candidate that has no nonlinearity but a static one of the output."""
    search.candidates = [candidate for candidate, model in search.blocks.models.items() if not model.input_splines]
    result = search.select_model()
    diagnostics = (*result.info.diagnostics, Diagnostic("two_level_input"))
    return replace(result, info=replace(result.info, diagnostics=diagnostics))


def _is_nonlinearity_left(search: ModelSearch) -> bool:
    """Return whether a nonlinear model beats the linear fit, and the best one leaves more than white noise."""
    best = select_candidate(search.candidates)
    return search.blocks.significance.is_significant(best.program) and not is_at_noise_floor(search.dataset, best)


def _add_stateful_families(search: ModelSearch, context: FitContext) -> None:
    """Add LR, MLP and GRU with state. They share the linear fit and the splines of `search`."""
    from vibroc.identify.families.stateful.regression import fit_state_regression
    from vibroc.identify.families.stateful.search import NetworkSearch
    from vibroc.identify.families.stateful.settings import NetworkSettings

    program = fit_state_regression(search.dataset, search.linear).program
    search.candidates.append(evaluate_program(search.dataset, "lr", "lr on states", program))
    for kind, time_fraction in (("mlp", 0.35), ("gru", 0.5)):
        networks = NetworkSearch(search, NetworkSettings(kind), context.split_off(time_fraction))
        networks.add_networks()
        search.candidates += networks.candidates


def fit_auto(dataset: Dataset, context: FitContext) -> FitResult:
    sample_count = min(run.validation_start for run in dataset.runs)
    window = min(MAX_WINDOW, sample_count // 4)
    if dataset.forecasts:
        return _fit_forecaster(dataset, context, window)
    search = ModelSearch(dataset, context)
    recorded, dataset = dataset, search.dataset

    if all(map(_has_two_level_input, dataset.runs)) and search.candidates[0].error < POOR_ERROR:
        return _select_wiener_model(search)

    def should_continue(error_threshold: float) -> bool:
        return search.min_error > error_threshold and not context.should_stop()

    if result := _try_cubic(recorded, search, context):
        return result
    # A short window cannot match a good linear fit whose impulse response is longer.
    has_short_memory = np.abs(search.linear.form.poles).max(initial=0) ** window < 0.5
    if should_continue(NEGLIGIBLE_ERROR if has_short_memory else POOR_ERROR):
        from vibroc.identify.families.regression import fit_lr

        search.candidates.append(_evaluate_result(dataset, fit_lr(dataset, context, window), context))
    search.add_networks()
    if should_continue(GOOD_ERROR) and _is_nonlinearity_left(search):
        _add_stateful_families(search, context)
    if should_continue(POOR_ERROR):
        from vibroc.identify.families.perceptron import fit_mlp

        result = fit_mlp(dataset, context.split_off(0.3), window, epochs=30)
        search.candidates.append(_evaluate_result(dataset, result, context))
    if should_continue(POOR_ERROR):
        from vibroc.identify.families.recurrent import fit_recurrent

        result = fit_recurrent("gru", dataset, context.split_off(0.6), epochs=30)
        search.candidates.append(_evaluate_result(dataset, result, context))
    return search.select_model()
