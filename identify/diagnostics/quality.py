"""Whether a fitted model explains its data, with noise and disturbances allowed for."""

from dataclasses import dataclass
from typing import Literal

from vibroc.codegen.model.fit_info import FitInfo
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.metrics import Scores

type Grade = Literal["good", "approximate", "poor"]

# The limits of "good" and of "approximate".
MAX_UNEXPLAINED_POWER = (0.02, 0.25)
MAX_UNCERTAINTY = (0.0125, 0.5)
MAX_RESIDUAL_POWER = (0.5, 0.9)  # above it, what was taken for disturbance could hide anything
LIMITING_CODES = ("search_truncated", "order_limit", "narrowband_excitation", "correlated_inputs", "closed_loop_scores")


@dataclass(frozen=True)
class Assessment:
    """A "good" model is right in the excited band. A "poor" one is no basis for a controller."""

    grade: Grade
    reason: Diagnostic


def _get_unexplained_power(scores: Scores) -> float:
    return 1 - min((r2 for r2 in scores.r2 if r2 is not None), default=0.0)


def assess_fit(info: FitInfo, is_linear: bool, other_scores: Scores | None = None) -> Assessment | None:
    """Grade a fit, also on `other_scores` from a further recording. Return None if there is no score.

    Hum, drift and sensor noise lower R², but not the grade: the residual counts only at the frequencies that carry
    the response, and where it is clearly larger on new samples than on the training samples.
    """
    held_out = [scores for scores in (info.scores.get("test"), other_scores) if scores]
    if not held_out:
        return None
    total = unexplained = max(map(_get_unexplained_power, held_out))
    uncertainty = 0.0
    if budget := info.error_budget:
        # A linear fit's error budget already covers every sample of its own recordings.
        unseen = held_out if info.has_separate_test or not is_linear else held_out[1:]
        excess = max(map(_get_unexplained_power, unseen), default=0) - 2 * _get_unexplained_power(
            info.scores["training"]
        )
        unexplained = min(total, max(budget.distortion**2, excess))
        # The distortion that a nonlinear model explains counts as noise in the linear fit's uncertainty.
        if is_linear or total > MAX_UNEXPLAINED_POWER[0]:
            uncertainty = budget.uncertainty
    limits = [diagnostic for diagnostic in info.diagnostics if diagnostic.code in LIMITING_CODES]
    checks: list[tuple[Diagnostic, float, tuple[float, float]]] = [
        (Diagnostic("unexplained_response", {"fraction": unexplained}), unexplained, MAX_UNEXPLAINED_POWER),
        (Diagnostic("uncertain_response", {"uncertainty": uncertainty}), uncertainty, MAX_UNCERTAINTY),
        (Diagnostic("dominant_disturbance", {"fraction": min(total, 1.0)}), total, MAX_RESIDUAL_POWER),
    ]
    if reasons := [reason for reason, value, (_, limit) in checks if value > limit]:
        return Assessment("poor", reasons[0])
    if reasons := limits + [reason for reason, value, (limit, _) in checks if value > limit]:
        return Assessment("approximate", reasons[0])
    return Assessment("good", Diagnostic("explained_response", {"fraction": unexplained}))
