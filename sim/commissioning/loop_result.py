"""`LoopCheck`: what a capture shows of a running loop, and its display."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.signals import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Measurement:
    """A measured value with its standard deviation, and the model's prediction of it."""

    value: float
    std: float
    predicted: float

    def format_cells(self, digit_count: int) -> list[str]:
        std = max(self.std, 10.0**-digit_count)
        return [f"{self.value:z.{digit_count}f} ± {std:.{digit_count}f}", f"{self.predicted:z.{digit_count}f}"]


@dataclass(frozen=True)
class ModeCheck:
    """A mode's frequency, and the reduction of its peak in the response from the actuators to the sensors."""

    frequency_hz: Measurement
    reduction_db: Measurement


@dataclass(frozen=True, eq=False, repr=False)
class LoopCheck:
    """The loop broken at the actuators, within the excited band. The margins are those of `Analysis`.

    Attributes
    ----------
    changes
        Each difference between the rig and the design that the capture shows beyond doubt.
    """

    peak_sensitivity: float
    peak_sensitivity_std: float
    predicted_peak_sensitivity: float
    disk_margin: Measurement
    gain_margin_db: Measurement
    phase_margin_degrees: Measurement
    modes: tuple[ModeCheck, ...]
    changes: tuple[Diagnostic, ...]
    safe_sensitivity: float
    curves: dict[str, Array]

    @property
    def band_hz(self) -> tuple[float, float]:
        return float(self.curves["hz"][0]), float(self.curves["hz"][-1])

    @property
    def has_safe_margins(self) -> bool:
        return self.peak_sensitivity <= self.safe_sensitivity

    def has_change(self, *codes: str) -> bool:
        return any(change.code in codes for change in self.changes)

    def as_dict(self) -> dict[str, Any]:
        values = {name: value for name, value in asdict(self).items() if name != "curves"}
        return values | {"band_hz": self.band_hz}

    def format_summary(self) -> str:
        comparison = "within" if self.has_safe_margins else "ABOVE"
        return (
            f"From {self.band_hz[0]:.3g} to {self.band_hz[1]:.4g} Hz, the measured peak sensitivity is "
            f"{self.peak_sensitivity:.2f}, {comparison} the safe limit of {self.safe_sensitivity:.3g}"
        )

    def format_rows(self) -> list[list[str]]:
        """Return a label, the measurement and the prediction of each metric."""
        peak = Measurement(self.peak_sensitivity, self.peak_sensitivity_std, self.predicted_peak_sensitivity)
        rows = [
            ["peak sensitivity", *peak.format_cells(2)],
            ["disk margin", *self.disk_margin.format_cells(2)],
            ["gain margin, dB", *self.gain_margin_db.format_cells(1)],
            ["phase margin, degrees", *self.phase_margin_degrees.format_cells(0)],
        ]
        for number, mode in enumerate(self.modes, 1):
            rows.append([f"mode {number}: frequency, Hz", *mode.frequency_hz.format_cells(2)])
            rows.append([f"mode {number}: reduction, dB", *mode.reduction_db.format_cells(1)])
        return rows

    def __repr__(self) -> str:
        changes = [f"Changed: {change}" for change in self.changes] or ["The loop agrees with its design"]
        rows = (["", "measured", "predicted"], *self.format_rows())
        return "\n".join([self.format_summary(), *changes, *("  {:<24}{:>16}{:>12}".format(*row) for row in rows)])

    def plot(self) -> Figure:
        """Plot the measured sensitivity, with two standard deviations, against the predicted one."""
        from vibroc.core import plotting  # Matplotlib is slow to import

        figure, (axes,) = plotting.create_figure(1, 2.8)
        hz, measured, std = self.curves["hz"], self.curves["measured"], self.curves["std"]
        axes.fill_between(hz, measured - 2 * std, measured + 2 * std, alpha=0.3, linewidth=0)
        axes.semilogx(hz, measured, linewidth=1.2, label="measured")
        axes.semilogx(hz, self.curves["predicted"], "k", linewidth=0.8, label="predicted")
        axes.axhline(self.safe_sensitivity, color="tab:red", linestyle=":", label="safe limit")
        axes.set_ylim(0, 1.1 * max(self.peak_sensitivity, self.safe_sensitivity))
        plotting.set_labels(axes, "frequency, Hz", "sensitivity")
        plotting.add_legend(axes)
        return figure
