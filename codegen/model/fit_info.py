"""What `fit` records with a model. The field names are part of the model file format."""

from dataclasses import dataclass
from typing import Any

import msgspec

from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.metrics import Scores
from vibroc.core.signals import Array


@dataclass(frozen=True)
class CandidateScore:
    """One model that was tried. `error` is its RMS error on held-out samples, relative to the signal."""

    name: str
    multiply_adds: int
    error: float


@dataclass(frozen=True, eq=False)
class MeasuredFrf:
    """The nonparametric FRF on the excited lines. Arrays have shape (lines, outputs, inputs), in physical units.

    `std` is that of the complex value.
    """

    frequency_hz: Array
    real: Array
    imag: Array
    std: Array


@dataclass(frozen=True, eq=False)
class ErrorBound:
    """A bound on |true FRF - model's FRF| from 0 Hz to the Nyquist frequency, to be interpolated linearly.

    `magnitude` has shape (lines, outputs, inputs), in physical units.
    """

    frequency_hz: Array
    magnitude: Array


@dataclass(frozen=True)
class ModeEstimate:
    """A complex pole pair of the linear fit. It is structural if it is a resonance that the data determine."""

    frequency_hz: float
    damping: float
    frequency_std_hz: float
    damping_std: float
    is_structural: bool


@dataclass(frozen=True)
class ErrorBudget:
    """The errors of the linear fit that are not disturbances. Each is an RMS value over that of the response, in the
    worst output.

    Attributes
    ----------
    uncertainty
        The standard deviation of the FRF in the excited band, with any error that is correlated with the input.
    distortion
        The residual at the frequencies that carry the response: nonlinearity, or a plant that changed.
    """

    uncertainty: float
    distortion: float


class FitInfo(msgspec.Struct, frozen=True, eq=False, tag="fit"):
    """The settings, scores and diagnostics of a fit.

    Attributes
    ----------
    scores
        By split: "training", "validation" and "test".
    segment_rmse
        The error of each output over short segments, for a model whose long runs may be chaotic.
    error_spectrum
        The error's power density over its mean, from 0 to the Nyquist frequency.
    """

    settings: dict[str, int | None] = {}
    seed: int = 0
    scores: dict[str, Scores] = {}
    diagnostics: tuple[Diagnostic, ...] = ()
    candidates: tuple[CandidateScore, ...] = ()
    segment_rmse: tuple[float, ...] = ()
    error_spectrum: tuple[float, ...] = ()
    measured_frf: MeasuredFrf | None = None
    error_bound: ErrorBound | None = None
    modes: tuple[ModeEstimate, ...] = ()
    error_budget: ErrorBudget | None = None
    has_separate_test: bool = False

    @property
    def is_from_frf(self) -> bool:
        """Such a model's calibration input is synthetic, and says nothing of the real signal levels."""
        return self.has_diagnostic("fitted_to_frf")

    def has_diagnostic(self, *codes: str) -> bool:
        return any(diagnostic.code in codes for diagnostic in self.diagnostics)

    def as_dict(self) -> dict[str, Any]:
        """Return the contents of `Model.info`."""
        info = {"settings": self.settings, "seed": self.seed, "scores": self.scores, "candidates": self.candidates}
        return dict(msgspec.to_builtins(info), notes=list(map(str, self.diagnostics)))
