"""What `damp` records with a controller. The field names are part of the model file format."""

from dataclasses import dataclass
from typing import Any

import msgspec

from vibroc.core.diagnostics.diagnostic import Diagnostic


@dataclass(frozen=True)
class Reduction:
    """The reduction of the largest gain from the disturbances to the outputs, within 10% of a mode's frequency.

    Attributes
    ----------
    open_db
        The open-loop peak, relative to the highest.
    min_reduction_db, max_reduction_db
        The range over the listed plants, and over the amplitudes of a nonlinear one.
    shifted_reduction_db
        The smaller of the reductions with all frequencies low and high by the frequency error.
    is_structural
        False for a pole that the fit does not class as a mode of the structure.
    """

    frequency_hz: float
    damping: float
    open_db: float
    reduction_db: float
    min_reduction_db: float | None = None
    max_reduction_db: float | None = None
    shifted_reduction_db: float | None = None
    is_structural: bool = True


class DesignInfo(msgspec.Struct, frozen=True, eq=False, tag="design", omit_defaults=True):
    """The design's settings, and the metrics of `Analysis`. A metric is None in a file that predates it.

    Attributes
    ----------
    performance
        The names of the outputs that the design lowers.
    antialias
        The stated filter's numerator and denominator, as polynomials in s.
    limitation
        The limit that cost the design most damping.
    """

    delay: int | float
    limits: tuple[tuple[float, ...], tuple[float, ...]]
    peak_sensitivity: float
    energy_reduction_db: float
    stable: bool | None = None
    stable_on_ramp: bool | None = None
    modes: tuple[Reduction, ...] = ()
    disk_margin: float | None = None
    gain_margin_db: float | None = None
    phase_margin_degrees: float | None = None
    spillover_db: float | None = None
    effort: float | None = None
    frequency_tolerance: float | None = None
    max_sensitivity: float | None = None
    frequency_error: float | None = None
    stable_with_shifts: bool | None = None
    worst_peak_sensitivity: float | None = None
    uncertainty_gain: float | None = None
    stable_on_measured_frf: bool | None = None
    measured_peak_sensitivity: float | None = None
    dc_gain: float | None = None
    relative_dc_gain: float | None = None
    performance: tuple[str, ...] = ()
    antialias: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    limitation: Diagnostic | None = None

    def as_dict(self) -> dict[str, Any]:
        """Return the contents of `Model.info`."""
        info = {name: value for name, value in msgspec.to_builtins(self).items() if name not in ("type", "diagnostics")}
        if self.limitation:
            info["limitation"] = str(self.limitation)
        return info | {"notes": list(map(str, self.diagnostics))}
