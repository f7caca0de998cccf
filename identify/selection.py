"""Selects one of the fitted candidates, and records why."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass

from vibroc.codegen.ir.program import Program
from vibroc.codegen.model.fit_info import CandidateScore, FitInfo
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.identify.context import FitContext, FitResult
from vibroc.identify.dataset import Dataset, compute_mean_square

ERROR_TOLERANCE = 0.02  # RMS errors that differ by less than this fraction are equal
NEGLIGIBLE_ERROR = 1e-10  # as are all mean square errors below this fraction of the signal's
GOOD_ERROR = 1e-3  # a mean square error below this fraction of the signal's needs no further family
POOR_ERROR = 0.2  # a mean square error above this fraction means that the model's structure is wrong


@dataclass(frozen=True, eq=False)
class Candidate:
    """`error` is the mean square of the scaled free-run error on the held-out samples.

    `retrain` is called only if the candidate is selected. It returns the model trained on those samples too.
    """

    kind: str
    name: str
    program: Program
    error: float
    retrain: Callable[[FitContext], Program] | None = None


def evaluate_program(dataset: Dataset, kind: str, name: str, program: Program) -> Candidate:
    return Candidate(kind, name, program, compute_mean_square([dataset.compute_held_out_errors(program)]))


def is_clearly_lower(error: float, other_error: float) -> bool:
    return max(error, NEGLIGIBLE_ERROR) * (1 + ERROR_TOLERANCE) ** 2 < other_error


def select_candidate(candidates: Sequence[Candidate]) -> Candidate:
    """Return the cheapest of the candidates that are as accurate as any, and no worse than the first."""
    min_error, max_error = min(c.error for c in candidates), max(candidates[0].error, NEGLIGIBLE_ERROR)
    equals = [c for c in candidates if not is_clearly_lower(min_error, c.error) and c.error <= max_error]
    return min(equals, key=lambda candidate: candidate.program.multiply_adds)


def _describe_selection(selected: Candidate, candidates: Sequence[Candidate]) -> Diagnostic:
    """List the baseline, the selected candidate and the most accurate one. `FitInfo.candidates` has them all."""
    best = min(candidates, key=lambda candidate: candidate.error)
    listed = dict.fromkeys([candidates[0], selected, best])
    errors = "; ".join(
        f"{c.name} {100 * c.error**0.5:.3g}% with {c.program.multiply_adds} multiply-adds" for c in listed
    )
    code = "selected_lowest_error" if selected.error == best.error else "selected_cheapest"
    return Diagnostic(code, {"selected": selected.name, "errors": errors, "tolerance": ERROR_TOLERANCE})


def _describe_rejections(rejections: dict[str, list[str]]) -> Diagnostic:
    parts = (
        f"{first} and {len(others)} more ({violation})" if others else f"{first} ({violation})"
        for violation, (first, *others) in rejections.items()
    )
    return Diagnostic("not_admitted", {"candidates": ", ".join(parts)})


def select_model(
    candidates: Sequence[Candidate],
    context: FitContext,
    find_violation: Callable[[Program], str | None],
    info: FitInfo,
) -> FitResult:
    """Return the best candidate that fits the board and has no violation, with `info` and the reasons for the choice.

    The first candidate is the baseline, which must have no violation.
    """
    too_costly = [c for c in candidates if context.check_cost(c.program)]
    remaining = [candidates[0], *(c for c in candidates[1:] if c not in too_costly)]
    rejections: dict[str, list[str]] = defaultdict(list)  # names by violation
    if candidates[0] in too_costly and len(remaining) > 1:
        remaining = [c for c in remaining[1:] if not find_violation(c.program)] or remaining
    while violation := find_violation((selected := select_candidate(remaining)).program):
        remaining.remove(selected)
        rejections[violation].append(selected.name)
    program = selected.program
    if selected.retrain and not context.should_stop():
        retrained = selected.retrain(context)
        if violation := find_violation(retrained):
            rejections[violation].append(f"{selected.name} trained on all samples")
        elif not context.check_cost(retrained):
            program = retrained
    # Of several candidates with one name, the diagnostics list only the best.
    by_name = {c.name: min((o for o in remaining if o.name == c.name), key=lambda o: o.error) for c in remaining}
    listed = list((by_name | {selected.name: selected}).values())
    diagnostics = [_describe_selection(selected, listed)]
    if too_costly:
        diagnostics.append(Diagnostic("exceeds_board", {"candidates": ", ".join(c.name for c in too_costly)}))
    if rejections:
        diagnostics.append(_describe_rejections(rejections))
    if context.truncated.is_set():
        diagnostics.append(Diagnostic("training_truncated"))
    scores = (CandidateScore(c.name, c.program.multiply_adds, c.error**0.5) for c in listed if c.error < float("inf"))
    return FitResult(program, selected.kind, replace(info, candidates=tuple(scores))).add_diagnostics(*diagnostics)
