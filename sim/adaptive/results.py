"""`AdaptiveAnalysis`: the convergence of an adaptive controller, and the plant error that it tolerates."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.signals import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def format_ranges(hz: Array, mask: Array) -> str:
    """Return the runs of `hz` where `mask` holds, as in "45.1 to 46.3, 98.5"."""
    starts, stops = np.flatnonzero(np.diff(np.r_[False, mask, False])).reshape(-1, 2).T
    runs = (dict.fromkeys(f"{hz[index]:.4g}" for index in (start, stop - 1)) for start, stop in zip(starts, stops))
    return ", ".join(map(" to ".join, runs))


@dataclass(frozen=True, eq=False, repr=False)
class AdaptiveAnalysis:
    """Each metric is the worst over the listed plants.

    Attributes
    ----------
    faults, cautions
        The reasons why the loop is not safe to switch on, and the weaknesses of one that is.
    convergence_time
        The seconds in which an error of the adapted state falls by 40 dB.
    phase_margin_degrees
        A further error of the plant's phase, at all frequencies together, that the loop is sure to tolerate.
    frequency_tolerance
        The largest tested fraction by which the modes may be off, independently, with a loop that converges.
    curves
        Arrays over the frequencies "hz".
    """

    plot_caption: ClassVar[str]
    stable: bool
    faults: tuple[Diagnostic, ...]
    cautions: tuple[Diagnostic, ...]
    convergence_time: float
    phase_margin_degrees: float
    frequency_tolerance: float
    curves: dict[str, Array]

    @property
    def fault(self) -> str | None:
        """The text of the first of `faults`, if there is one."""
        return next(map(str, self.faults), None)

    def as_dict(self) -> dict[str, float]:
        """Return the finite numeric metrics."""
        values = {metric.name: getattr(self, metric.name) for metric in fields(self)}
        return {name: float(value) for name, value in values.items() if isinstance(value, float) and np.isfinite(value)}

    def format_rows(self) -> list[tuple[str, str]]:
        """Return a label and a text for each metric."""
        raise NotImplementedError

    def format_lines(self) -> list[str]:
        return [f"  {label + ':':<27}{text}" for label, text in self.format_rows()]

    def _list_panels(self) -> dict[str, Sequence[str]]:
        """Return the names of the curves in each panel of the plot, by the label of its axis."""
        raise NotImplementedError

    def __repr__(self) -> str:
        lines = [f"Not safe: {fault}" for fault in self.faults] or ["On the model, the loop is stable and converges"]
        lines += [f"Caution: {caution}" for caution in self.cautions]
        return "\n".join([*lines, *(self.format_lines() if self.stable else ())])

    def plot(self) -> Figure:
        """Plot the curves against frequency."""
        from vibroc.core import plotting  # Matplotlib is slow to import

        panels = self._list_panels()
        figure, grid = plotting.create_figure(len(panels))
        for axes, (label, names) in zip(grid, panels.items()):
            for name in names:
                axes.plot(self.curves["hz"], self.curves[name], label=name, linewidth=1)
            axes.set(xlabel="frequency, Hz", ylabel=label, xlim=self.curves["hz"][[0, -1]])
            plotting.add_legend(axes)
        return figure


@dataclass(frozen=True, eq=False, repr=False)
class ToneAnalysis(AdaptiveAnalysis):
    """The loop with one tone at a time across the band. `convergence_time` is at the median frequency.

    Attributes
    ----------
    max_drift_rate
        The relative change of frequency a second at which a tone still falls by 15 dB, at the median frequency.
    peak_sensitivity, worst_peak_sensitivity
        The largest amplification beside a tone, beyond a damper's: nominal, and with the modes shifted.
    coverage
        The fraction of the band in which tones are cancelled.
    """

    plot_caption = "The time to 40 dB of attenuation, and the model's phase error, against the tone's frequency."
    max_convergence_time: float
    max_drift_rate: float
    peak_sensitivity: float
    worst_peak_sensitivity: float
    coverage: float

    def format_rows(self) -> list[tuple[str, str]]:
        times = f"{self.convergence_time:.2g} s at the median frequency, and {self.max_convergence_time:.2g} s at most"
        return [
            ("band covered", f"{self.coverage:.1%}"),
            ("time to 40 dB", times),
            ("frequency drift tracked", f"{100 * self.max_drift_rate:.2g}%/s with 15 dB of attenuation, in the median"),
            ("phase error tolerated", f"±{self.phase_margin_degrees:.0f}°, analysed one tone at a time"),
            ("frequency error tolerated", f"±{self.frequency_tolerance:.1%} in each mode"),
            ("peak sensitivity", f"{self.peak_sensitivity:.2f}; {self.worst_peak_sensitivity:.2f} at frequency_error"),
        ]

    def _list_panels(self) -> dict[str, Sequence[str]]:
        return {"convergence, s": ["by 40 dB"], "phase error, °": ["nominal", "shifted modes"]}


@dataclass(frozen=True, eq=False, repr=False)
class FeedforwardAnalysis(AdaptiveAnalysis):
    """Attenuations are of the error sensors' total power, with the recorded noise and disturbance levels.

    Attributes
    ----------
    attenuation_db, shifted_attenuation_db
        Once the adaptation has converged: on the listed plants, and with their modes off by the frequency error.
    initial_attenuation_db
        On the listed plants, before the adaptation.
    causal_limit_db, noncausal_limit_db, coherence_limit_db
        Of the best causal filter, of the best filter with any preview, and of perfect actuators with any preview.
    misadjustment_db
        What the noise of the adaptation adds to the residual, at the present step size.
    effort
        The largest RMS of a command, over its limit.
    reference_loop_gain
        The largest gain of the loop from the actuators through the references, with the modes shifted.
    """

    plot_caption = "The error's spectrum: in open loop, before and after the adaptation, and with unlimited preview."
    attenuation_db: float
    shifted_attenuation_db: float
    initial_attenuation_db: float
    causal_limit_db: float
    noncausal_limit_db: float
    coherence_limit_db: float
    misadjustment_db: float
    effort: float
    reference_loop_gain: float

    def format_rows(self) -> list[tuple[str, str]]:
        return [
            ("attenuation", f"{self.attenuation_db:.1f} dB, less {self.misadjustment_db:.1f} dB while it adapts"),
            ("with shifted modes", f"{self.shifted_attenuation_db:z.1f} dB"),
            ("before it adapts", f"{self.initial_attenuation_db:z.1f} dB"),
            ("best causal filter", f"{self.causal_limit_db:.1f} dB"),
            ("with any preview", f"{self.noncausal_limit_db:.1f} dB"),
            ("coherence allows", f"{self.coherence_limit_db:.1f} dB"),
            ("time to converge", f"{self.convergence_time:.2g} s, for 40 dB in the coefficients' error"),
            ("phase error tolerated", f"±{self.phase_margin_degrees:.0f}° at all frequencies together"),
            ("frequency error tolerated", f"±{self.frequency_tolerance:.1%} in each mode"),
            ("loop through references", f"a gain of {self.reference_loop_gain:.2g} with shifted modes"),
            ("effort", f"the command's RMS is {self.effort:.2g} of its limit"),
        ]

    def _list_panels(self) -> dict[str, Sequence[str]]:
        return {"power, dB re peak": ["open loop", "initial", "adapted", "noncausal"]}
