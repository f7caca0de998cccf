"""The search for the poles, the order and the input delay: add poles, refine, reweight, prune, and repeat."""

from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np

from vibroc.core.budget import TimeBudget
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.identify.families.modal.noise import reweight_fit
from vibroc.identify.families.modal.poles import PoleSet
from vibroc.identify.families.modal.proposals import propose_delays, propose_poles
from vibroc.identify.families.modal.pruning import (
    compute_parameter_counts,
    demote_undetermined_peaks,
    find_slow_poles,
    merge_duplicate_poles,
    prune_poles,
)
from vibroc.identify.families.modal.rational import RationalFit, refine_poles
from vibroc.identify.families.modal.spectra import Spectrum, select_spectra

MAX_ORDER = 400
MIN_SEARCH_LINES = 3000
LINES_PER_POLE = 40
MAX_STALLED_ITERATIONS = 2
MIN_GAIN = 0.005  # of the criterion for each observation, for a larger model to be better
MIN_REARRANGEMENT_GAIN = 0.3  # for an iteration that adds no pole to count only half


@dataclass(frozen=True, eq=False)
class SearchResult:
    fit: RationalFit
    diagnostics: tuple[Diagnostic, ...]


def compute_gain(previous: RationalFit, fit: RationalFit) -> float:
    """Return by how much `fit` lowers the Bayesian information criterion, for each observation."""
    parameter_count = compute_parameter_counts(fit).sum() - compute_parameter_counts(previous).sum()
    triples = zip(fit.spectra, previous.errors, fit.errors)
    fall = sum(np.sum((np.abs(before) ** 2 - np.abs(after) ** 2) / s.variance) for s, before, after in triples)
    return float((fall - parameter_count * np.log(fit.count)) / fit.count)


def _select_delay(fit: RationalFit, should_stop: Callable[[], bool]) -> RationalFit:
    for delay in propose_delays(fit):
        trial = RationalFit([spectrum.with_delay(delay) for spectrum in fit.spectra], fit.poles)
        trial = refine_poles(trial, 2, 1e-2, should_stop)
        # Some delay always fits the noise a little better. Of equals, a model with no feedthrough is more useful.
        preference = {(0, 1): -1, (1, 0): 2}.get((fit.spectra[0].delay, delay), 1)
        if trial.cost + 4 * np.log(fit.count) * preference < fit.cost:
            fit = trial
    return fit


def _extend_fit(fit: RationalFit, max_order: int, searches_delay: bool, should_stop: Callable[[], bool]) -> RationalFit:
    proposals = propose_poles(fit, 3 + int(fit.poles.is_driven.sum()) // 3)
    # A pole that was taken for a disturbance while other modes were missing is tested again.
    poles = replace(fit.poles, is_driven=fit.poles.is_driven | ~find_slow_poles(fit))
    poles = poles if poles.driven_order <= max_order else fit.poles
    proposals = proposals[np.cumsum(1 + (proposals.imag != 0)) <= max_order - poles.driven_order]
    fit = refine_poles(RationalFit(fit.spectra, poles.append(proposals)), 6, 2e-3, should_stop)
    fit = refine_poles(reweight_fit(fit), 4, 2e-3, should_stop)
    if searches_delay and not should_stop():
        fit = _select_delay(fit, should_stop)
    return reweight_fit(refine_poles(prune_poles(reweight_fit(fit)), 4, 2e-3, should_stop))


def _simplify_fit(fit: RationalFit, should_stop: Callable[[], bool]) -> RationalFit:
    """Merge and prune until the poles that the last refinement moved pass too."""
    fit = merge_duplicate_poles(fit, should_stop)
    for _ in range(4):
        pruned = prune_poles(demote_undetermined_peaks(fit))
        if np.array_equal(pruned.poles.is_driven, fit.poles.is_driven):
            break
        fit = reweight_fit(refine_poles(reweight_fit(pruned), 4, 1e-3, should_stop))
    return fit


def select_model_order(
    sources: Sequence[Spectrum], max_order: int | None, delay: int | None, budget: TimeBudget
) -> SearchResult:
    """Return the fit of lowest criterion with at most `max_order` poles, on some of the lines of `sources`."""
    line_count, order_limit = MIN_SEARCH_LINES, max_order or MAX_ORDER
    best = fit = reweight_fit(RationalFit(select_spectra(sources, line_count, delay or 0), PoleSet()))
    stalled_count, highest_order = 0.0, 0
    while stalled_count < MAX_STALLED_ITERATIONS and not budget.is_expired:
        fit = _extend_fit(fit, order_limit, delay is None, lambda: budget.is_expired)
        gain, is_larger = compute_gain(best, fit), fit.poles.driven_order > best.poles.driven_order
        if gain > MIN_GAIN and fit.poles.driven_order > highest_order:
            stalled_count, highest_order = 0.0, fit.poles.driven_order
        else:  # disturbances may have taken every proposal
            stalled_count += 0.5 if gain > MIN_REARRANGEMENT_GAIN else 1
        if gain > (MIN_GAIN if is_larger else 0):
            best = fit
        if best is fit and LINES_PER_POLE * fit.poles.order > line_count:
            line_count *= 2
            best = fit = reweight_fit(fit, select_spectra(sources, line_count, fit.spectra[0].delay))
        budget.report_progress(f"modal: {best.poles.driven_order} poles", best.poles.driven_order / order_limit)
    is_truncated = budget.is_expired
    best = _simplify_fit(best, lambda: budget.is_expired)
    values: dict[str, float | int | str] = {"order": best.poles.driven_order}
    if is_truncated:
        return SearchResult(best, (Diagnostic("search_truncated", values),))
    if max_order is None and best.poles.driven_order >= MAX_ORDER - 1:
        return SearchResult(best, (Diagnostic("order_limit", values),))
    return SearchResult(best, ())
