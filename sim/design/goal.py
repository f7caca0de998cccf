"""What a design is to lower: the target modes, their weights, and the spectrum of the disturbance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vibroc.core.errors import DataError
from vibroc.core.signals import Array, as_samples
from vibroc.sim.design.plant import PEAK_BANDWIDTH, Resonance
from vibroc.sim.design.plant_set import Member, PlantSet

MIN_PEAK_TO_ERROR = 0.66  # below this ratio, robust stability allows a reduction of less than 5 dB
PEAK_WEIGHT_EXPONENT = 0.5


def _compute_peak_to_error(member: Member, mode: Resonance) -> float:
    """Return the ratio of the mode's peak to the error bound, in the best combination of the measurements."""
    errors = member.compute_uncertainty_weights(np.array([mode.angle]))[0]
    return float(np.linalg.norm(member.plant.compute_peak_response(mode) / (errors[:, None] + 1e-30), 2))


@dataclass(frozen=True, eq=False)
class Goal:
    """`modes_hz` and `band_hz` select the targets. `spectrum` is (frequencies in Hz, densities by disturbance).

    With `should_stiffen`, the highest gain from DC to the first resonance counts as much as the main target.
    """

    modes_hz: Array | None = None
    band_hz: tuple[float, float] | None = None
    spectrum: tuple[Array, Array] | None = None
    should_stiffen: bool = False

    def find_dominant_resonance(self, member: Member) -> int | None:
        """Return the index of the highest structural peak, unless the user has said which peaks matter."""
        if not (self.modes_hz is self.band_hz is self.spectrum is None):
            return None
        return int(np.argmax([mode.peak * member.is_structural(mode) for mode in member.plant.resonances]))

    def compute_disturbance_amplitudes(self, frequency_hz: Array) -> Array:
        """Return the disturbances' relative amplitudes, which broadcast to (frequencies, outputs, disturbances)."""
        if self.spectrum is None:
            return np.ones((len(frequency_hz), 1, 1))
        lines, density = self.spectrum
        columns = [np.interp(frequency_hz, lines, column) for column in density.T]
        return np.asarray(np.sqrt(np.transpose(columns) / density.max() + 1e-8)[:, None])

    def select_targets(self, member: Member) -> list[Resonance]:
        """Return the requested resonances. By default these are all that the error bound allows to be damped."""
        targets = list(member.plant.resonances)
        if self.modes_hz is not None:
            nearest = (min(targets, key=lambda mode: abs(mode.frequency_hz - hz)) for hz in self.modes_hz)
            targets = list(dict.fromkeys(nearest))
        if self.band_hz is not None:
            targets = [mode for mode in targets if self.band_hz[0] <= mode.frequency_hz <= self.band_hz[1]]
        if self.modes_hz is not None or not targets:
            return targets
        return [mode for mode in targets if _compute_peak_to_error(member, mode) > MIN_PEAK_TO_ERROR] or targets

    def compute_weights(self, member: Member) -> Array:
        """Return each resonance's weight. Requested modes count equally; by default, high peaks count most."""
        resonances, targets = member.plant.resonances, self.select_targets(member)
        amplitudes = self.compute_disturbance_amplitudes(np.array([mode.frequency_hz for mode in resonances]))
        peaks = np.array([mode.peak if self.modes_hz is self.band_hz is None else 1 for mode in resonances])
        weights = (peaks * amplitudes.max(axis=(1, 2))) ** PEAK_WEIGHT_EXPONENT * [
            mode in targets for mode in resonances
        ]
        return np.asarray(weights / (weights.sum() or 1))


def parse_goal(
    plants: PlantSet, modes: ArrayLike | None, band: Any, spectrum: Any, should_stiffen: bool = False
) -> Goal:
    """Validate the arguments `modes`, `band` and `disturbance_spectrum` of `damp`."""
    listing = ", ".join(f"{mode.frequency_hz:.4g}" for mode in plants.nominal.resonances)
    modes_hz = None if modes is None else as_samples(np.atleast_1d(modes), "modes", 1)[:, 0]
    known_hz = np.array([mode.frequency_hz for member in plants.members for mode in member.plant.resonances])
    for hz in () if modes_hz is None else modes_hz:
        if not np.abs(known_hz - hz).min() <= PEAK_BANDWIDTH * hz < np.inf:
            raise DataError(f"the model has no resonance within 10% of {hz:g} Hz; it has {listing} Hz")
    if band is not None and (np.shape(band) != (2,) or np.asarray(band).dtype.kind not in "iuf"):
        raise DataError(f"band must be (low, high) in Hz, not {band!r}")
    band_hz = None if band is None else (float(band[0]), float(band[1]))
    spectrum = None if spectrum is None else parse_spectrum(spectrum, len(plants.disturbance_scale))
    goal = Goal(modes_hz, band_hz, spectrum, should_stiffen)
    if not goal.select_targets(plants.members[0]):
        raise DataError(f"none of the model's resonances is among those requested; it has {listing} Hz")
    return goal


def parse_spectrum(spectrum: Any, disturbance_count: int) -> tuple[Array, Array]:
    if not (isinstance(spectrum, tuple | list) and len(spectrum) == 2):
        raise DataError("disturbance_spectrum must be (frequencies in Hz, power spectral density)")
    lines = as_samples(spectrum[0], "the frequencies of disturbance_spectrum", 1)[:, 0]
    density = as_samples(spectrum[1], "the density of disturbance_spectrum")
    if len(lines) < 2 or not (np.isfinite(lines).all() and (np.diff(lines) > 0).all()):
        raise DataError("disturbance_spectrum needs at least two finite frequencies, in increasing order")
    if density.shape not in ((len(lines), 1), (len(lines), disturbance_count)):
        raise DataError(
            f"the density of disturbance_spectrum has shape {density.shape}; "
            f"expected {len(lines)} rows, and 1 or {disturbance_count} columns"
        )
    if not (np.isfinite(density).all() and (density >= 0).all() and density.any()):
        raise DataError("the density of disturbance_spectrum must be finite, non-negative and not all zero")
    return lines, density
