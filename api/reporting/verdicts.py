"""The four questions at the top of a report, and their answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from vibroc.codegen.export.boards import BOARDS
from vibroc.codegen.export.cost import SAFE_LOAD, Estimate, check_resource_limits
from vibroc.codegen.model.design_info import Reduction
from vibroc.codegen.model.fit_info import FitInfo
from vibroc.codegen.verify.result import Verification
from vibroc.compiled import Compiled
from vibroc.core.metrics import Scores
from vibroc.core.recording import Recording
from vibroc.identify.data_checks import find_period
from vibroc.identify.diagnostics.quality import Grade, assess_fit
from vibroc.reporting.sections import to_sentence
from vibroc.sim.commissioning.loop_result import LoopCheck
from vibroc.sim.design.loop_metrics import Analysis

type Answer = Literal["yes", "partly", "no", "not checked"]
ANSWERS: dict[Grade, Answer] = {"good": "yes", "approximate": "partly", "poor": "no"}


@dataclass(frozen=True)
class Verdict:
    question: str
    answer: Answer
    reason: str

    def __str__(self) -> str:
        return f"{self.question} {self.answer.capitalize()}. {self.reason}"


def _is_tested_on_new_input(plant: Compiled, recording: Recording | None) -> bool:
    """A flexible model can memorise one period of its excitation. A modal model has too few parameters for that."""
    info = plant.model.fit_info
    if plant.model.kind == "modal" or not (info and info.has_diagnostic("test_repeats_training", "periodic_test")):
        return True
    periods = [diagnostic.values["period"] for diagnostic in info.diagnostics if diagnostic.code == "periodic_test"]
    return recording is not None and bool(periods) and find_period(recording.u) not in periods


def evaluate_model(plant: Compiled, recording: Recording | None, recording_scores: Scores | None) -> Verdict:
    question, info = "Is the model good?", plant.model.fit_info
    scores_by_data = {"held-out data": info.scores.get("test") if info else None, "the recording": recording_scores}
    worst_r2 = {
        name: min((r2 for r2 in scores.r2 if r2 is not None), default=0.0)
        for name, scores in scores_by_data.items()
        if scores
    }
    if not worst_r2:
        return Verdict(question, "not checked", "It was not fitted, and no recording was given.")
    run = "One step ahead" if plant.program.forecasts else "In free-run simulation"
    run = "On the FRF" if info and info.is_from_frf and not recording_scores else run
    subject = "its worst output's" if len(plant.outputs) > 1 else "its"
    reason = f"{run}, {subject} R² is {' and '.join(f'{r2:.4f} on {name}' for name, r2 in worst_r2.items())}."
    assessment = assess_fit(info or FitInfo(), plant.model.kind == "modal", recording_scores)
    assert assessment is not None
    if assessment.grade == "poor" and info and info.segment_rmse and plant.calibration.horizon:
        return Verdict(question, "partly", f"{reason} Its response is chaotic, so no model follows a long run.")
    if info and info.error_budget:
        reason = f"{reason} {to_sentence(assessment.reason)}"
    if assessment.grade == "good" and not _is_tested_on_new_input(plant, recording):
        return Verdict(question, "partly", f"{reason} But the excitation repeats, so check it on another one.")
    return Verdict(question, ANSWERS[assessment.grade], reason)


def evaluate_code(verifications: Sequence[Verification]) -> Verdict:
    """`verify` raises on a differing bit, so the answer is never "no"."""
    question, bit_count = "Is the C exact?", sum(v.equality.compared_bits for v in verifications)
    reason = (
        f"On this computer, all {bit_count:,} compared bits equal Python's. "
        f"Quantisation noise is at least {min(v.snr_db for v in verifications):.0f} dB below the signal."
    )
    if saturated_count := sum(v.saturated_samples for v in verifications):
        return Verdict(question, "partly", f"{reason} {saturated_count:,} samples saturate: calibrate on them.")
    return Verdict(question, "yes", reason)


def evaluate_board(systems: Sequence[Compiled], estimates: Sequence[Estimate]) -> Verdict:
    question = "Does it fit the board?"
    if not estimates:
        feasible = [
            board.title
            for name, board in BOARDS.items()
            if not any(check_resource_limits(system.program, name) for system in systems)
        ]
        boards = "every supported board" if len(feasible) == len(BOARDS) else ", ".join(feasible) or "no board"
        return Verdict(question, "not checked", f"No board was named. By its operation count, it should fit {boards}.")
    if refusal := next(filter(None, (estimate.refusal for estimate in estimates)), None):
        return Verdict(question, "no", to_sentence(refusal))
    percentages = (f"{estimate.load:.0%}" if estimate.load >= 0.01 else "under 1%" for estimate in estimates)
    loads = " and ".join(f"the {role} takes {load}" for role, load in zip(("model", "controller"), percentages))
    reason = (
        f"On the {BOARDS[estimates[0].board].title}, {loads} of a sample period. "
        "This is an estimate: nothing has run on a board."
    )
    max_load = max(estimate.load for estimate in estimates)
    return Verdict(question, "yes" if max_load <= SAFE_LOAD else "partly" if max_load <= 1 else "no", reason)


def _describe_reduction(mode: Reduction) -> str:
    low, high = mode.min_reduction_db or 0.0, mode.max_reduction_db or 0.0
    if low < -0.05:
        return f"rises by {'up to ' if low != high else ''}{-low:.1f} dB"
    return f"falls by {low:z.1f} to {high:z.1f} dB" if low != high else f"falls by {low:z.1f} dB"


def evaluate_loop(analysis: Analysis | None, controller: Compiled | None, model_verdict: Verdict) -> Verdict:
    question = "Is the loop safe?"
    if analysis is None or controller is None:
        return Verdict(question, "not checked", "No controller was given. The command vibroc damp designs one.")
    if analysis.fault:
        return Verdict(question, "no", f"On the model, {analysis.fault}.")
    hz, highest = max(analysis.peaks(), key=lambda peak: peak[1].open_db)
    reason = (
        f"On the model, the highest peak (near {hz} Hz) {_describe_reduction(highest)}. The peak sensitivity is "
        f"{analysis.peak_sensitivity:.2f}, and {analysis.worst_peak_sensitivity:.2f} with each mode off by up to "
        f"{analysis.frequency_error:.0%}."
    )
    if analysis.measured_peak_sensitivity is not None:
        reason += f" On the measured FRF it is {analysis.measured_peak_sensitivity:.2f}."
    design = controller.model.design_info
    reason = " ".join([reason, *map(to_sentence, design.diagnostics if design else ())])
    if analysis.cautions:
        return Verdict(question, "partly", f"{reason} But {analysis.cautions[0]}.")
    if not controller.program.has_supervisor:
        return Verdict(question, "partly", f"{reason} But it has no safety supervisor: vibroc damp adds one.")
    if model_verdict.answer in ("no", "not checked"):
        return Verdict(question, "partly", f"{reason} But the model itself is not validated.")
    if analysis.measured_peak_sensitivity is None or analysis.uncertainty_gain is None:
        return Verdict(question, "partly", f"{reason} But the model has no measured FRF and error bound: fit it again.")
    return Verdict(question, "yes", reason)


def add_measurement(predicted: Verdict, check: LoopCheck | None) -> Verdict:
    """Return the loop's verdict with what a capture shows. A measurement can lower a verdict, but never raise it."""
    if check is None:
        return predicted
    if check.has_change("controller_off", "controller_unexplained"):
        reason = f"{predicted.reason} The capture does not show this controller running."
        answer: Answer = "no" if check.has_change("sign_reversed") else predicted.answer
        return Verdict(predicted.question, answer, " ".join([reason, *map(to_sentence, check.changes[:1])]))
    answer = predicted.answer if check.has_safe_margins else "no"
    reason = " ".join([predicted.reason, f"{check.format_summary()}.", *map(to_sentence, check.changes[:1])])
    return Verdict(predicted.question, "partly" if check.changes and answer == "yes" else answer, reason)
