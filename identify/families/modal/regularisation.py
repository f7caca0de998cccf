"""Keeps a fit from placing high resonances where the input had no power.

Poles there only shape the response within the band, and a high peak does that a little better than a low one.
"""

from copy import replace

import numpy as np

from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.identify.families.modal.rational import RationalFit, refine_poles
from vibroc.identify.families.modal.spectra import MIN_EXCITED_DENSITY, ExcitedBand

PEAK_COST = 10.0  # chi-square, of an unexcited peak as high as the highest measured gain
MAX_PEAK_RATIO = 3.0
ERROR_EXPONENT = 0.25  # lowering a peak may raise the squared error by its ratio to this power


def _compute_max_measured_gain(fit: RationalFit, band: ExcitedBand) -> float:
    angles = np.r_[fit.poles.angles, band.angles[:: 1 + len(band.angles) // 1024], band.peak_angles]
    gains = np.linalg.norm(fit.compute_response(angles[band.contains(angles, MIN_EXCITED_DENSITY)]), axis=(0, 1))
    return float(gains.max(initial=1e-100))


def regularise_out_of_band(fit: RationalFit, band: ExcitedBand, peak_cost: float = PEAK_COST) -> RationalFit:
    """Return `fit` with a prior on the peak gain of each pole that is outside `band` or is poorly determined."""
    weights = peak_cost / _compute_max_measured_gain(fit, band) ** 2
    is_excited = band.contains(fit.poles.angles, MIN_EXCITED_DENSITY)
    poles = replace(fit.poles, peak_weights=np.where(is_excited & fit.is_decay_determined, 0, weights))
    return RationalFit(fit.spectra, poles, regressors=fit.regressors)


def _compute_peak_ratio(fit: RationalFit, band: ExcitedBand) -> float:
    poles = fit.poles
    angles = poles.angles[~band.contains(poles.angles, MIN_EXCITED_DENSITY) & (poles.damping_ratios < 0.3)]
    peak = np.linalg.norm(fit.compute_response(angles), axis=(0, 1)).max(initial=0)
    return float(peak / _compute_max_measured_gain(fit, band))


def lower_unexcited_peaks(fit: RationalFit, band: ExcitedBand) -> RationalFit:
    """Strengthen the prior while a peak outside `band` is too high, unless the data clearly need that peak."""
    max_squares = _compute_peak_ratio(fit, band) ** ERROR_EXPONENT * fit.weighted_squares
    for peak_cost in PEAK_COST * 4.0 ** np.arange(1, 7):
        if _compute_peak_ratio(fit, band) <= MAX_PEAK_RATIO:
            break
        trial = refine_poles(regularise_out_of_band(fit, band, peak_cost), 6, 1e-3, lambda: False)
        if trial.weighted_squares > max_squares:
            break
        fit = trial
    return fit


def diagnose_unexcited_peaks(fit: RationalFit, band: ExcitedBand) -> list[Diagnostic]:
    ratio = _compute_peak_ratio(fit, band)
    return [Diagnostic("unexcited_peak", {"ratio": ratio})] if ratio > MAX_PEAK_RATIO else []
