"""Compares a retrained plant or a redesigned controller with a baseline, by behaviour and not by coefficients."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vibroc.codegen.export.checks.regression import RetrainingTolerances
from vibroc.codegen.export.checks.report import Check, create_check
from vibroc.codegen.model.model import Model
from vibroc.codegen.runtime.dynamics import Mode, linearise_program
from vibroc.core.lti import compute_frequency_response
from vibroc.core.signals import Array
from vibroc.sim.design.analysis import analyse
from vibroc.sim.design.loop_metrics import Analysis

MIN_STD_COUNT = 5.0
GRID_SIZE = 1000
SHIFT_COUNT = 41


def _find_common_band(models: Sequence[Model]) -> tuple[float, float]:
    """Return the frequencies that both recordings excited. A model that was not fitted holds at all frequencies."""
    lines = [
        model.fit_info.measured_frf.frequency_hz for model in models if model.fit_info and model.fit_info.measured_frf
    ]
    return max([1e-5 / models[0].dt, *(hz[0] for hz in lines)]), min([0.5 / models[0].dt, *(hz[-1] for hz in lines)])


def _compute_excess(mode: Mode, other: Mode, tolerances: RetrainingTolerances) -> float:
    """Return the larger of the differences in frequency and in damping, each over what is allowed."""
    frequency_std, damping_std = (
        np.hypot(mode.frequency_std_hz or 0, other.frequency_std_hz or 0),
        np.hypot(mode.damping_std or 0, other.damping_std or 0),
    )
    allowed_hz = max(tolerances.frequency_change * mode.frequency_hz, MIN_STD_COUNT * frequency_std, 1e-300)
    allowed_damping = max(tolerances.damping_change * abs(mode.damping), MIN_STD_COUNT * damping_std, 1e-300)
    return float(
        max(
            abs(other.frequency_hz - mode.frequency_hz) / allowed_hz,
            abs(other.damping - mode.damping) / allowed_damping,
        )
    )


def _compare_modes(
    modes: Sequence[list[Mode]], band_hz: tuple[float, float], tolerances: RetrainingTolerances
) -> Check:
    """A structural mode of either model must be among the other's poles, where it may be too weak to be structural."""
    differences, count = [], 0
    for own, others, label in ((modes[1], modes[0], "the baseline's"), (modes[0], modes[1], "the new")):
        for mode in (mode for mode in own if mode.is_structural and band_hz[0] <= mode.frequency_hz <= band_hz[1]):
            count += own is modes[1]
            if min((_compute_excess(mode, other, tolerances) for other in others), default=np.inf) > 1:
                nearest = min(others, key=lambda other: abs(other.frequency_hz - mode.frequency_hz), default=None)
                counterpart = f"{nearest.frequency_hz:.5g} Hz at {nearest.damping:.2%}" if nearest else "none"
                differences.append(
                    f"{label} mode of {mode.frequency_hz:.5g} Hz at {mode.damping:.2%} has no match "
                    f"(the nearest is {counterpart})"
                )
    if not count and not differences:
        return Check("structural modes", "not applicable", "neither model has one")
    return create_check("structural modes", not differences, "; ".join(differences) or f"all {count} agree")


def _interpolate_error_bound(model: Model, hz: Array) -> Array | float:
    if not (bound := model.fit_info and model.fit_info.error_bound):
        return 0.0
    return np.apply_along_axis(lambda column: np.interp(hz, bound.frequency_hz, column), 0, bound.magnitude)


def _compare_responses(
    new: Model, old: Model, modes: list[Mode], band_hz: tuple[float, float], tolerances: RetrainingTolerances
) -> Check:
    """Each line may match the baseline at any frequency within `frequency_change`, as a sharp peak needs."""
    peaks_hz = np.array([mode.frequency_hz * (1 + mode.damping * np.linspace(-2, 2, 9)) for mode in modes]).ravel()
    hz = np.r_[np.geomspace(*band_hz, GRID_SIZE), peaks_hz[(peaks_hz > band_hz[0]) & (peaks_hz < band_hz[1])]]
    angles, baseline = 2 * np.pi * old.dt * hz, linearise_program(old.program)
    response = compute_frequency_response(linearise_program(new.program), angles)
    factors = 1 + tolerances.frequency_change * np.linspace(-1, 1, SHIFT_COUNT)
    error = np.min([np.abs(response - compute_frequency_response(baseline, angles * x)) for x in factors], axis=0)
    # An antiresonance has no relative accuracy, so each path has a floor at its median gain.
    scale = np.maximum(np.abs(response), np.median(np.abs(response), axis=0)) + 1e-300
    allowed = tolerances.frf_change * scale + _interpolate_error_bound(new, hz) + _interpolate_error_bound(old, hz)
    worst = np.unravel_index((error / (allowed + 1e-300)).argmax(), error.shape)
    detail = (
        f"from {band_hz[0]:.3g} to {band_hz[1]:.4g} Hz, the worst difference is {error[worst] / scale[worst]:.1%}, "
        f"where {allowed[worst] / scale[worst]:.1%} is allowed: from {old.inputs[worst[2]].name!r} "
        f"to {old.outputs[worst[1]].name!r} at {hz[worst[0]]:.5g} Hz"
    )
    return create_check("frequency response", bool(error[worst] <= allowed[worst]), detail)


def compare_plants(new: Model, old: Model, tolerances: RetrainingTolerances) -> Iterator[Check]:
    """Compare two models of one plant at their operating points, within the band that both recordings excited."""
    band_hz, modes = _find_common_band([new, old]), [new.modes, old.modes]
    if band_hz[0] >= band_hz[1]:
        yield Check("frequency response", "not run", "the two recordings excited no common band")
        return
    yield _compare_modes(modes, band_hz, tolerances)
    yield _compare_responses(new, old, modes[0] + modes[1], band_hz, tolerances)


def _compute_peak_reduction(analysis: Analysis) -> float:
    """Return how far the highest closed-loop peak of a structural mode lies below the highest open-loop one, in dB."""
    peaks = [peak for _, peak in analysis.peaks()]
    return max(peak.open_db for peak in peaks) - max(peak.open_db - peak.reduction_db for peak in peaks)


def _list_margins(analysis: Analysis) -> tuple[float, float, float]:
    """Return the modulus margin, the same with shifted modes, and the disk margin. An unstable loop has none."""
    shifted = bool(analysis.stable_with_shifts) / (analysis.worst_peak_sensitivity or np.inf)
    return analysis.stable / analysis.peak_sensitivity, shifted, analysis.disk_margin


def _compare_loops(new: Analysis, old: Analysis, label: str, tolerances: RetrainingTolerances) -> Iterator[Check]:
    # An error bound belongs to one recording, so only a controller that was designed on that recording meets it.
    known_codes = {"unstable_within_error_bound", *(fault.code for fault in old.faults)} - {"loop_unstable"}
    faults = [str(fault) for fault in new.faults if fault.code not in known_codes]
    yield create_check(f"safety on {label}", not faults, "; ".join(faults) or "stable, with no new fault")
    margins = list(map(_list_margins, (new, old)))
    losses = tolerances.margin_loss, tolerances.margin_loss, tolerances.disk_margin_loss
    yield create_check(
        f"margins on {label}",
        all(margin >= (1 - loss) * baseline for margin, baseline, loss in zip(*margins, losses)),
        "modulus margin {:.2f}, with shifted modes {:.2f}, disk margin {:.2f}; were {:.2f}, {:.2f} and {:.2f}".format(
            *margins[0], *margins[1]
        ),
    )
    reductions = [(analysis.energy_reduction_db, _compute_peak_reduction(analysis)) for analysis in (new, old)]
    yield create_check(
        f"reductions on {label}",
        new.stable and all(value >= baseline - tolerances.reduction_loss_db for value, baseline in zip(*reductions)),
        "the RMS falls by {:.1f} dB and the highest peak by {:.1f} dB; were {:.1f} and {:.1f} dB".format(
            *reductions[0], *reductions[1]
        ),
    )


def compare_controllers(
    new: Model, old: Model, plants: Sequence[Any], tolerances: RetrainingTolerances
) -> Iterator[Check]:
    """Compare two controllers in closed loop with each of `plants`, at the baseline's delay and frequency error."""
    design = old.design_info
    if design and new.design_info:
        is_similar = np.allclose(new.design_info.limits, design.limits, tolerances.limit_change, 0)
        yield create_check("limits", is_similar, f"{new.design_info.limits}; were {design.limits}")
    delay, frequency_error = (design.delay, design.frequency_error) if design else (None, None)
    for index, plant in enumerate(plants):
        new_loop, old_loop = (analyse(plant, law, delay, frequency_error=frequency_error) for law in (new, old))
        yield from _compare_loops(new_loop, old_loop, f"plant {index}", tolerances)
