"""`Analysis`: the metrics of a loop, the findings that follow from them, and their display."""

from dataclasses import asdict, dataclass, field, fields
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from vibroc.codegen.model.design_info import Reduction
from vibroc.codegen.model.model import Model
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.signals import Array
from vibroc.sim.design.requirements import MAX_FREQUENCY_ERROR, Requirements

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """The linearised loop, broken at the actuators.

    Stability and margins are the worst over the listed plants, and over the amplitudes of a nonlinear one. A metric
    is None where the plant holds no data for it, or the controller's file predates it.

    Attributes
    ----------
    disk_margin, gain_margin_db, phase_margin_degrees
        The balanced disk margin, and the change in gain or in phase that it allows. With several actuators it
        holds for all at once, and for coupling between them.
    spillover_db
        The largest rise of any mode's peak.
    effort, energy_reduction_db
        Under a white disturbance: the command's RMS over the disturbance's, and the fall of the outputs' RMS.
        For a fitted model, the disturbance is limited to the band of the measured FRF.
    frequency_tolerance
        The fraction by which all frequencies together may be off, either way, with a stable loop. At most 0.2.
    stable_with_shifts, worst_peak_sensitivity
        With each mode's frequency off by up to `frequency_error`, independently of the others.
    uncertainty_gain
        The largest loop gain through the fit's error bound. Below 1, no error within it can destabilise the loop.
    stable_on_measured_frf, measured_peak_sensitivity
        The Nyquist criterion and the peak sensitivity on the FRF that was measured for the fit.
    dc_gain, relative_dc_gain
        The controller's gain at 0 Hz: in physical units, and relative to its largest gain at a mode.
    limitation
        The limit that cost most damping when `damp` designed the controller.
    """

    stable: bool
    stable_on_ramp: bool
    modes: tuple[Reduction, ...]
    peak_sensitivity: float
    disk_margin: float
    gain_margin_db: float
    phase_margin_degrees: float
    spillover_db: float
    effort: float
    energy_reduction_db: float
    frequency_tolerance: float
    max_sensitivity: float = Requirements.max_sensitivity
    frequency_error: float = Requirements.frequency_error
    stable_with_shifts: bool | None = None
    worst_peak_sensitivity: float | None = None
    uncertainty_gain: float | None = None
    stable_on_measured_frf: bool | None = None
    measured_peak_sensitivity: float | None = None
    dc_gain: float | None = None
    relative_dc_gain: float | None = None
    limitation: Diagnostic | None = None
    curves: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def stated_by(cls, controller: Model) -> Analysis:
        """Return the metrics that `damp` stored with `controller`. They have no curves to plot."""
        stored = {metric.name: getattr(controller.design_info, metric.name, None) for metric in fields(cls)}
        return cls(**{name: value for name, value in stored.items() if value is not None})

    @property
    def requirements(self) -> Requirements:
        return Requirements(self.max_sensitivity, self.frequency_error)

    @property
    def faults(self) -> tuple[Diagnostic, ...]:
        """The reasons why the loop is not safe to switch on."""
        if not self.stable:
            return (Diagnostic("loop_unstable"),)
        limit, measured = self.requirements.safe_sensitivity, self.measured_peak_sensitivity or 0.0
        return _select_diagnostics(
            (self.peak_sensitivity > limit, "high_sensitivity", {"value": self.peak_sensitivity, "limit": limit}),
            (self.stable_on_measured_frf is False, "unstable_on_measured_frf", {}),
            (measured > limit, "high_measured_sensitivity", {"value": measured, "limit": limit}),
            (self.stable_with_shifts is False, "unstable_with_shifts", {"error": self.frequency_error}),
            ((self.uncertainty_gain or 0) >= 1, "unstable_within_error_bound", {"value": self.uncertainty_gain}),
            (not self.stable_on_ramp, "unstable_on_ramp", {}),
        )

    @property
    def cautions(self) -> tuple[Diagnostic, ...]:
        """Weaknesses that do not make the loop unstable, but keep it from being called safe."""
        worst, limit = self.worst_peak_sensitivity or 0.0, self.requirements.safe_shifted_sensitivity
        return _select_diagnostics(
            (
                worst > limit,
                "high_shifted_sensitivity",
                {"value": worst, "error": self.frequency_error, "limit": limit},
            ),
            ((self.relative_dc_gain or 0) > 1.001, "high_dc_gain", {"value": self.dc_gain}),
        )

    @property
    def fault(self) -> str | None:
        """The text of the first of `faults`, if there is one."""
        return next(map(str, self.faults), None)

    def reduction_at(self, hz: float) -> float:
        """Return the reduction in dB of the mode nearest to `hz`."""
        return min(self.modes, key=lambda mode: abs(mode.frequency_hz - hz)).reduction_db

    def peaks(self) -> list[tuple[str, Reduction]]:
        """Return the frequencies of structural modes that share one peak, with the smallest of their reductions."""
        modes = [mode for mode in self.modes if mode.is_structural] or self.modes
        groups = (list(group) for _, group in groupby(modes, lambda mode: mode.open_db))
        return [
            (", ".join(f"{mode.frequency_hz:.4g}" for mode in group), min(group, key=lambda mode: mode.reduction_db))
            for group in groups
        ]

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "curves"}

    def format_rows(self) -> list[tuple[str, str]]:
        """Return a label and a text for each metric."""
        rows = [("peak sensitivity", f"{self.peak_sensitivity:.2f}")]
        if self.worst_peak_sensitivity is not None:
            worst = f"{self.worst_peak_sensitivity:.2f}" if self.stable_with_shifts else "unstable"
            rows.append(("worst case", f"{worst} with each mode off by up to {100 * self.frequency_error:.3g}%"))
        if self.measured_peak_sensitivity is not None:
            measured = f"stable, with a peak sensitivity of {self.measured_peak_sensitivity:.2f}"
            rows.append(("on the measured FRF", measured if self.stable_on_measured_frf else "unstable"))
        if self.uncertainty_gain is not None:
            rows.append(("robust stability", f"small-gain test on the error bound: {self.uncertainty_gain:.2f} of 1"))
        if self.dc_gain is not None:
            rows.append(("DC gain", f"{self.dc_gain:.2g}: {self.relative_dc_gain:.1%} of the largest gain at a mode"))
        is_lower_bound = self.frequency_tolerance == MAX_FREQUENCY_ERROR
        return [
            *rows,
            (
                "disk margin",
                f"{self.disk_margin:.2f}: ±{self.gain_margin_db:.1f} dB or ±{self.phase_margin_degrees:.0f}°",
            ),
            ("frequency error tolerated", f"±{self.frequency_tolerance:.1%}{' or more' if is_lower_bound else ''}"),
            ("spillover", f"no peak rises by more than {self.spillover_db:.1f} dB"),
            ("under a white disturbance", f"the RMS falls by {self.energy_reduction_db:.1f} dB"),
            ("effort", f"the command's RMS is {self.effort:.2f} of that disturbance's"),
            *([("damping is limited by", str(self.limitation))] if self.limitation else []),
        ]

    def __repr__(self) -> str:
        lines = [f"Not safe: {fault}" for fault in self.faults] or [f"Caution: {caution}" for caution in self.cautions]
        lines = lines or ["On the model, the loop is stable and has safe margins"]
        if self.stable:
            lines += [f"  {label + ':':<27}{text}" for label, text in self.format_rows()]
            lines += [f"  {_describe_peak(hz, mode)}" for hz, mode in self.peaks()]
        return "\n".join(lines)

    def plot(self) -> Figure:
        """Plot the gain from disturbance to output without and with the controller, above the sensitivity."""
        from vibroc.core import plotting  # Matplotlib is slow to import

        figure, (top, bottom) = plotting.create_figure(2, 2.4)
        curves, hz = self.curves, self.curves["hz"]
        for name in ("open loop", "closed loop"):
            top.semilogx(hz, 20 * np.log10(curves[name] / curves["open loop"].max()), label=name, linewidth=1)
        limit, shifted_limit = self.requirements.safe_sensitivity, self.requirements.safe_shifted_sensitivity
        bottom.semilogx(hz, curves["worst sensitivity"], "0.6", label="worst case", linewidth=1)
        if "measured hz" in curves:
            bottom.semilogx(curves["measured hz"], curves["measured sensitivity"], label="measured FRF", linewidth=1)
        bottom.semilogx(hz, curves["sensitivity"], "k", label="nominal", linewidth=1)
        bottom.axhline(limit, color="k", linestyle=":", label="safe limits")
        bottom.axhline(shifted_limit, color="0.6", linestyle=":")
        span = self.modes[0].frequency_hz / 4, min(2.5 * self.modes[-1].frequency_hz, hz[-1])
        top.set(xlabel="frequency, Hz", ylabel="gain, dB re highest peak", xlim=span, ylim=(-60, 5))
        max_sensitivity = min(max(curves["worst sensitivity"].max(), shifted_limit), 10)
        bottom.set(xlabel="frequency, Hz", ylabel="sensitivity", xlim=span, ylim=(0, 1.1 * max_sensitivity))
        plotting.add_legend(top)
        plotting.add_legend(bottom)
        return figure


def _select_diagnostics(*candidates: tuple[bool, str, dict[str, Any]]) -> tuple[Diagnostic, ...]:
    return tuple(Diagnostic(code, values) for applies, code, values in candidates if applies)


def _describe_peak(frequencies: str, mode: Reduction) -> str:
    change = "lowered" if mode.reduction_db > -0.05 else "raised "
    text = f"peak of {mode.open_db:z5.1f} dB {change} by {abs(mode.reduction_db):4.1f} dB near {frequencies} Hz"
    if mode.min_reduction_db != mode.max_reduction_db:
        text += f" ({mode.min_reduction_db:z.1f} to {mode.max_reduction_db:z.1f} dB over plants and amplitudes)"
    return text
