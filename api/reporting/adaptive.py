"""A report's section and verdict on an adaptive controller: its convergence, and the plant error that it tolerates."""

from vibroc.codegen.model.model import Model
from vibroc.reporting.sections import Section, to_sentence
from vibroc.reporting.verdicts import Verdict
from vibroc.sim.adaptive.results import AdaptiveAnalysis


def describe_adaptation(analysis: AdaptiveAnalysis, controller: Model, delay: float) -> Section:
    assert controller.adaptive_info is not None
    title, findings = "Convergence and tolerated plant error", (*analysis.faults, *controller.adaptive_info.diagnostics)
    text = [f"The {controller.kind} controller on the model's linearisation, with a delay of {delay:g} of its samples."]
    text.append(f"It was designed for {controller.adaptive_info.describe_design(controller.dt)}.")
    text += map(to_sentence, findings)
    if not analysis.stable:
        return Section(title, text)
    return Section(title, text, [([], analysis.format_rows())], {analysis.plot_caption: analysis.plot()})


def evaluate_adaptation(analysis: AdaptiveAnalysis, model_verdict: Verdict) -> Verdict:
    question = "Is the loop safe?"
    if analysis.fault:
        return Verdict(question, "no", f"On the model, {analysis.fault}.")
    reason = (
        f"On the model, it converges in about {analysis.convergence_time:.2g} s. It tolerates a phase error of "
        f"{analysis.phase_margin_degrees:.0f}°, or each mode off by {analysis.frequency_tolerance:.1%}."
    )
    if analysis.cautions:
        return Verdict(question, "partly", f"{reason} But {analysis.cautions[0]}.")
    if model_verdict.answer in ("no", "not checked"):
        return Verdict(question, "partly", f"{reason} But the model itself is not validated.")
    return Verdict(question, "yes", reason)
