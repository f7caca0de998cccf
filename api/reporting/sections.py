"""The body of a report: for each topic its text, tables and figures."""

import importlib.metadata
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.figure import Figure

from vibroc.codegen.export.cost import Estimate
from vibroc.codegen.export.manifest import compute_sha256
from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.ir.supervisor_parameters import MODE_GAIN
from vibroc.codegen.model import storage
from vibroc.codegen.model.fit_info import CandidateScore
from vibroc.codegen.model.model import Model
from vibroc.codegen.verify.result import Verification
from vibroc.compiled import Compiled
from vibroc.core import plotting
from vibroc.core.metrics import Scores, compute_scores
from vibroc.core.recording import Recording
from vibroc.core.signals import Array
from vibroc.reporting.frf_plot import plot_frf
from vibroc.sim.commissioning.loop_result import LoopCheck
from vibroc.sim.design.loop_metrics import Analysis

type Table = tuple[Sequence[str], Sequence[Sequence[str]]]  # the headings, which may be empty, and the rows


@dataclass(frozen=True)
class Section:
    title: str
    text: Sequence[str] = ()
    tables: Sequence[Table] = ()
    figures: dict[str, Figure] = field(default_factory=dict)  # by caption


def to_sentence(text: object) -> str:
    return f"{str(text)[0].upper()}{str(text)[1:]}."


def describe_data(recording: Recording) -> Section:
    groups = (("input", recording.inputs, recording.u), ("output", recording.outputs, recording.y))
    rows = [
        [str(signal), role, f"{x.min():.3g}", f"{x.max():.3g}", f"{x.std():.2g}"]
        for role, signals, samples in groups
        for signal, x in zip(signals, samples.T)
    ]
    return Section(
        "The data",
        [f"{len(recording):,} samples at {1 / recording.dt:g} Hz, which is {len(recording) * recording.dt:.4g} s."],
        [(["channel", "role", "min", "max", "σ"], rows)],
        {"The channels, and the coherence of each output with the inputs.": recording.plot()},
    )


def describe_fit(plant: Compiled, outputs_pair: tuple[Array, Array] | None, recording_scores: Scores | None) -> Section:
    """`outputs_pair` holds the measured and the simulated outputs of the recording."""
    info = plant.model.fit_info
    scores_by_split = dict(info.scores) if info else {}
    if recording_scores:
        scores_by_split["the recording, compiled"] = recording_scores
    rows = [
        [split, str(output), "undefined" if r2 is None else f"{r2:.5f}", f"{rmse:.4g}"]
        for split, scores in scores_by_split.items()
        for output, r2, rmse in zip(plant.outputs, scores.r2, scores.rmse)
    ]
    caption = "The compiled model on the recording: in time around the largest response, and in frequency."
    return Section(
        "Measured against simulated",
        [f"{plant.model!r}.", *map(to_sentence, info.diagnostics if info else ())],
        [(["data", "output", "R²", "RMSE"], rows)] if rows else [],
        {caption: plotting.plot_comparison(*outputs_pair, plant.outputs, plant.dt)} if outputs_pair else {},
    )


def describe_frf(model: Model) -> Section | None:
    if not (model.fit_info and model.fit_info.measured_frf):
        return None
    text = "The error bound is how far the true FRF may be from the model's. It is large where nothing was excited."
    figure = plot_frf(model, model.fit_info.measured_frf, model.fit_info.error_bound)
    return Section(
        "Frequency response", [text], [], {"The FRF of the fitted data, and of the linearised model.": figure}
    )


def describe_modes(model: Model, verification: Verification) -> Section:
    if not (modes := model.modes):
        return Section("Modes", ["This model has no resonance, so it cannot be the plant of a damping loop."])
    rows = [
        [f"{mode.frequency_hz:#.5g}{hz_std}", f"{100 * mode.damping:#.3g}{std}", "yes" if mode.is_structural else "no"]
        for mode in modes
        for hz_std, std in [mode.format_stds()]
    ]
    text = [
        "The modes of the model, linearised at its operating point, ± one standard deviation. A pole that is not "
        "structural stands for a filter, or for a mode outside the excited band."
    ]
    if any(mode.frequency_drift or mode.damping_drift for mode in verification.modes):
        frequency, damping = np.abs([[m.frequency_drift, m.damping_drift] for m in verification.modes]).max(axis=0)
        text.append(
            f"Quantising the weights changes frequency by at most {frequency:.0e} and damping by at most "
            f"{damping:.0e}, relatively."
        )
    figure, (axes,) = plotting.create_figure(1, 2.2)
    for is_structural, marker, label in ((True, "o", "structural"), (False, "x", "not structural")):
        if points := [(m.frequency_hz, 100 * abs(m.damping)) for m in modes if m.is_structural == is_structural]:
            axes.loglog(*zip(*points), marker, markersize=4, label=label)
    plotting.add_legend(axes)
    plotting.set_labels(axes, "frequency, Hz", "damping, % of critical")
    axes.set_ylim(min(0.1, 0.5 * axes.get_ylim()[0]), 100)
    return Section("Modes", text, [(["Hz", "damping, %", "structural"], rows)], {"Each complex pole pair.": figure})


def _list_candidates(model: Model, others: Sequence[Model], recording: Recording | None) -> list[CandidateScore]:
    if not others:
        return list(model.fit_info.candidates) if model.fit_info else []
    candidates: list[CandidateScore] = []
    for other in (model, *others):
        scores = other.fit_info.scores.get("test") if other.fit_info else None
        if scores := scores or (compute_scores(*other.against(recording)) if recording else None):
            error = float(np.mean([1 - (r2 or 0) for r2 in scores.r2]) ** 0.5)
            is_repeated = any(candidate.name == other.kind for candidate in candidates)
            name = f"{other.kind} {len(candidates) + 1}" if is_repeated else other.kind
            candidates.append(CandidateScore(name, other.program.multiply_adds, error))
    return candidates


def compare_families(model: Model, others: Sequence[Model], recording: Recording | None) -> Section | None:
    if len(candidates := _list_candidates(model, others, recording)) < 2:
        return None
    figure, (axes,) = plotting.create_figure(1, 2.4 + 0.22 * len(candidates))  # with a legend row for each
    for candidate, marker in zip(candidates, "os^vDP*X" * len(candidates)):
        axes.loglog(candidate.multiply_adds, 100 * candidate.error, marker, markersize=8, label=candidate.name)
    decades = np.log10([[max(c.multiply_adds, 1), max(100 * c.error, 1e-9)] for c in candidates])
    low, high = 10 ** np.floor(decades.min(axis=0) - 0.1), 10 ** np.ceil(decades.max(axis=0) + 0.1)
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], min(high[1], 3 * 10 ** decades[:, 1].max() + 10 * low[1])))
    plotting.set_labels(axes, "multiply-adds a sample", "RMS error, % of the signal")
    plotting.add_legend(axes)
    rows = [[c.name, f"{c.multiply_adds:,}", f"{c.error:.2%}"] for c in candidates]
    return Section(
        "Model families",
        ["The free-run error on data that was kept out of training. Lower and further left is better."],
        [(["model", "multiply-adds", "RMS error"], rows)],
        {"Accuracy against cost.": figure},
    )


def describe_quantisation(
    systems: Sequence[Compiled], verifications: Sequence[Verification], estimates: Sequence[Estimate]
) -> Section:
    rows = [
        ["format", *(verification.format for verification in verifications)],
        ["bits equal to Python's", *(f"{v.equality.compared_bits:,}" for v in verifications)],
        ["against the float model", *(f"{verification.snr_db:.1f} dB" for verification in verifications)],
        ["samples beyond the range", *(f"{verification.saturated_samples:,}" for verification in verifications)],
        ["multiply-adds a sample", *(f"{system.source.cost.multiply_adds:,}" for system in systems)],
        ["bytes of constants", *(f"{system.source.cost.constant_bytes:,}" for system in systems)],
    ]
    tables: list[Table] = [(["", *(system.name for system in systems)], rows)]
    tables += [([system.name, "estimate"], estimate.format_rows()) for system, estimate in zip(systems, estimates)]
    text = "In fixed point, no accumulator can overflow. A value beyond its range saturates, and is flagged."
    has_integers = any(get_format(system.program).is_integer for system in systems)
    figures = {
        "The model's quantisation noise and, in fixed point, each operation's headroom.": verifications[0].plot()
    }
    return Section("Quantisation", [text] if has_integers else [], tables, figures)


def describe_loop(analysis: Analysis, delay: float, plant_count: int) -> Section:
    title = "Open against closed loop"
    text = [f"The quantised controller on the model's linearisation. The loop delay, in its samples, is {delay:g}."]
    if plant_count > 1:
        text.append(f"The margins are the worst of {plant_count} plants. The plots and reductions are of the first.")
    if not analysis.stable:
        return Section(title, text)
    rows = [[hz, f"{mode.open_db:z.1f}", f"{mode.reduction_db:z.1f}"] for hz, mode in analysis.peaks()]
    return Section(
        title,
        text,
        [([], analysis.format_rows()), (["modes, Hz", "open-loop peak, dB", "lowered by, dB"], rows)],
        {"The gain from disturbance to output, and the sensitivity with its limits.": analysis.plot()},
    )


def describe_parameters(controller: Compiled) -> Section | None:
    """The modes' gains have their own table, since a long table is collapsed and the limits must show."""
    rows: dict[bool, list[list[str]]] = {}
    for name, item in controller.parameters.items():
        values = f"{controller.get_parameter(name):.4g}", f"{item.low:.4g} to {item.high:.4g}"
        rows.setdefault(item.group == MODE_GAIN, []).append([name, *values, item.unit, item.description])
    tables = [(["parameter", "value", "range", "unit", "meaning"], group) for group in rows.values()]
    return Section("Limits and run-time parameters", tables=tables) if tables else None


def describe_loop_check(check: LoopCheck) -> Section:
    changes = list(map(to_sentence, check.changes)) or ["The loop agrees with its design."]
    return Section(
        "The loop as measured",
        [f"{check.format_summary()}.", *changes],
        [(["", "measured", "predicted"], check.format_rows())],
        {"The sensitivity in the capture, with two standard deviations, and as predicted.": check.plot()},
    )


def describe_provenance(systems: Sequence[Compiled], recording: Recording | None) -> Section:
    rows = [["vibroc", importlib.metadata.version("vibroc")], ["NumPy", np.__version__]]
    if recording:
        samples = b"".join(x.astype("<f8").tobytes() for x in (recording.u, recording.y))
        rows.append(["recording", compute_sha256(samples)])
    for system in systems:
        info = system.model.info
        settings = {key: info[key] for key in ("settings", "seed", "delay", "limits") if key in info}
        rows += [
            [f"{system.name}: settings", f"{system.model.kind} {json.dumps(settings)}"],
            [f"{system.name}: model", compute_sha256(storage.pack_archive({"program": system.model.program}))],
            [f"{system.name}.c", compute_sha256(system.source.code.encode())],
        ]
    text = "Hashes are SHA-256. Those of a model and its C are in the manifest of its export too."
    return Section("Provenance", [text], [([], rows)])
