"""Removal of the poles that explain little more than noise would."""

from collections.abc import Callable
from copy import replace

import numpy as np

from vibroc.core.signals import Array
from vibroc.identify.families.modal.rational import (
    MIN_DECAY_PER_RECORD,
    RationalFit,
    Regressors,
    invert_scaled,
    refine_poles,
    solve_scaled,
)

MIN_DECAY_SIGNIFICANCE = 1.5  # worst-case standard deviations
MAX_PEAK_RESIDUAL = 0.05  # of the power in a peak: a tone of wandering frequency is no single exponential
MAX_SHARP_DAMPING = 0.05
MAX_TONE_DECAY = 2.0  # nepers over a record; a tone of wandering frequency appears to decay


def compute_saliency(coefficients: Array, covariance: Array, indices: Array) -> float:
    """Return the rise in cost if the coefficients at `indices` were 0 and the others made up for it."""
    values = coefficients[:, indices, None]
    return float(np.sum(values * solve_scaled(covariance[:, indices[:, None], indices], values)))


def compute_parameter_counts(fit: RationalFit) -> Array:
    """Return the number of real parameters that each pole adds."""
    output_count, poles = len(fit.coefficients), fit.poles
    column_counts = np.where(poles.is_driven, fit.input_count, len(fit.spectra))
    return np.asarray(np.bincount(poles.pole_indices) * (output_count * column_counts + 1))


def _count_supporting_lines(fit: RationalFit) -> Array:
    """Return the effective number of lines that each pole's residue rests on."""
    sums, squares = np.zeros((2, len(fit.poles)))
    for part in fit.regressors:
        spectrum = part.spectrum
        information = np.sum(np.abs(spectrum.u) ** 2, axis=0) * np.sum(1 / spectrum.variance, axis=0)
        shares = np.abs(part.kernels[: len(fit.poles)]) ** 2 * information
        sums, squares = np.maximum(sums, shares.sum(axis=1)), np.maximum(squares, np.sum(shares**2, axis=1))
    return np.asarray(sums**2 / (squares + 1e-300) + 1e-9)


def _compute_leakage_fractions(fit: RationalFit, part: Regressors) -> Array:
    """Return the fraction of the weighted power of each pole's transient that lies outside its strongest line."""
    shares = np.abs(part.kernels[: len(fit.poles)]) ** 2 * np.sum(1 / part.spectrum.variance, axis=0)
    return np.asarray(1 - shares.max(axis=1) / shares.sum(axis=1))


def _compute_merits(fit: RationalFit, outlier_factors: Array) -> Array:
    """Return each pole's saliency over its cost by the Bayesian information criterion.

    A driven pole counts only for what the input explains through it, never for its transient. A disturbance counts
    only for its leakage: the noise model covers a single line, such as the distortion of a periodic input.
    """
    poles, saliencies = fit.poles, np.full(len(fit.poles), np.inf)
    forced_pole_indices = np.repeat(poles.pole_indices, fit.input_count)
    for index in np.flatnonzero(fit.is_included & poles.is_driven):
        saliency = compute_saliency(fit.coefficients, fit.covariance, np.flatnonzero(forced_pole_indices == index))
        saliencies[index] = saliency / outlier_factors[index]
    if len(disturbances := np.flatnonzero(fit.is_included & ~poles.is_driven)):
        saliencies[disturbances] = 0
        for part, transient, gram, projection in zip(
            fit.regressors, fit.transients, fit.transient_grams, fit.projections
        ):
            fractions = _compute_leakage_fractions(fit, part)
            covariance = invert_scaled(gram) + projection @ fit.covariance @ projection.mT
            for index in disturbances if transient.size else ():
                indices = np.flatnonzero(poles.pole_indices == index)
                saliencies[index] += fractions[index] * compute_saliency(transient, covariance, indices)
    return np.asarray(saliencies / (compute_parameter_counts(fit) * np.log(fit.count)))


def find_slow_poles(fit: RationalFit) -> Array:
    """Return a mask of the poles that decay so little over a record that they could be tones."""
    return np.asarray(fit.poles.decays < MAX_TONE_DECAY * fit.min_decay / MIN_DECAY_PER_RECORD)


def _find_steady_tones(fit: RationalFit) -> Array:
    """After an impact at the start of a record, a tone or a drift differs from a mode only by not decaying."""
    poles, spacing = fit.poles, min(spectrum.spacing for spectrum in fit.spectra)
    fit = RationalFit(fit.spectra, replace(poles, is_driven=np.ones(len(poles), bool)), regressors=fit.regressors)
    is_steady = (np.hypot(poles.decays, poles.angles) < spacing) | (poles.decays < 3 * fit.min_decay)
    # Two slow poles within one line can cancel each other's decay, so neither decay is evidence of a mode.
    is_slow = find_slow_poles(fit)
    is_steady |= is_slow & _find_overlaps(fit)[:, is_slow].any(axis=1)
    for index in np.flatnonzero((poles.decays < 2 * spacing) & ~is_steady):
        rows, signal, residual = np.flatnonzero(np.repeat(poles.pole_indices, fit.input_count) == index), 0.0, 0.0
        for part, error in zip(fit.regressors, fit.errors):
            lines = np.argsort(np.abs(part.spectrum.angles - poles.angles[index]))[:9]
            signal += np.sum(np.abs(fit.coefficients[:, rows] @ part.rows[np.ix_(rows, lines)]) ** 2)
            residual += np.sum(np.abs(error[:, lines]) ** 2)
        # The variance of the decay over a record is 6 × residual / signal, if the residual is fully correlated.
        decay, ratio = 2 * np.pi * poles.decays[index] / spacing, residual / (signal + 1e-300)
        is_steady[index] = ratio > MAX_PEAK_RESIDUAL or decay < MIN_DECAY_SIGNIFICANCE * np.sqrt(6 * ratio)
    return np.asarray(is_steady)


def _find_overlaps(fit: RationalFit) -> Array:
    """Return a matrix that is true for two different resonances whose peaks overlap."""
    poles, spacing = fit.poles, min(spectrum.spacing for spectrum in fit.spectra)
    gaps = np.abs(poles.values[:, None] - poles.values) - poles.decays[:, None] - poles.decays
    is_sharp = poles.damping_ratios < MAX_SHARP_DAMPING
    # Broad peaks overlap almost everything, so they must lie within each other's half-power points.
    is_close = np.where(
        np.outer(is_sharp, is_sharp), gaps < spacing / 2, gaps < -np.maximum.outer(poles.decays, poles.decays)
    )
    return np.asarray(is_close & ~np.eye(len(poles), dtype=bool))


def prune_poles(fit: RationalFit) -> RationalFit:
    """Demote driven poles of little merit to disturbances, and remove disturbances of little merit."""
    is_driven, is_included = fit.poles.is_driven.copy(), fit.is_included.copy()
    if len(is_driven) and any(spectrum.starts_at_equilibrium for spectrum in fit.spectra):
        is_driven, outlier_factors = ~_find_steady_tones(fit), np.ones(len(is_driven))
        can_be_disturbance = find_slow_poles(fit) | ~is_driven
    else:  # one stray line is no evidence of a mode
        can_be_disturbance, outlier_factors = np.ones(len(is_driven), bool), 1 + 100 / _count_supporting_lines(fit) ** 2
    # The transient of an undamped pole would imitate the response to a sinusoidal input.
    tone_angles = np.concatenate([spectrum.angles[spectrum.is_tone] for spectrum in fit.spectra])
    distances = np.abs(fit.poles.angles[:, None] - tone_angles).min(axis=1, initial=np.inf)
    is_included &= ~find_slow_poles(fit) | (distances > max(spectrum.spacing for spectrum in fit.spectra))
    is_driven &= is_included
    while len(is_driven):
        fit = RationalFit(fit.spectra, replace(fit.poles, is_driven=is_driven.copy()), is_included, fit.regressors)
        merits = _compute_merits(fit, outlier_factors)
        if not (weak_count := np.count_nonzero(merits < 1)):
            # A disturbance within the peak of a mode would take over part of that mode's response.
            if not (is_hidden := is_included & ~is_driven & _find_overlaps(fit)[:, is_driven].any(axis=1)).any():
                break
            is_included &= ~is_hidden
            continue
        # Each of two poles may be redundant only because of the other, so few go at a time.
        weakest = np.argsort(merits)[: 1 + weak_count // 6]
        is_included[weakest] = is_driven[weakest] & can_be_disturbance[weakest]
        is_driven[weakest] = False
    return fit if is_included.all() else RationalFit(fit.spectra, fit.poles.select(is_included))


def demote_undetermined_peaks(fit: RationalFit) -> RationalFit:
    """Turn into disturbances the resonances that are narrower than a line and whose damping the data leave open.

    Under a repeated input, a few such poles can imitate a tone of wandering frequency.
    """
    poles, spacing = fit.poles, min(spectrum.spacing for spectrum in fit.spectra)
    is_driven = poles.is_driven & (fit.is_decay_determined | (poles.decays > spacing) | (poles.angles < spacing))
    return RationalFit(fit.spectra, replace(poles, is_driven=is_driven), regressors=fit.regressors)


def merge_duplicate_poles(fit: RationalFit, should_stop: Callable[[], bool]) -> RationalFit:
    """Replace two overlapping resonances by one wherever that is as good.

    Pruning holds the poles fixed, so it keeps two that straddle one mode.
    """
    index = 0
    while index < fit.poles.pair_count and not should_stop():
        poles, others = fit.poles, np.arange(len(fit.poles)) != index
        if _find_overlaps(fit)[index, poles.is_driven].any():
            trial = refine_poles(RationalFit(fit.spectra, poles.select(others)), 4, 1e-3, should_stop)
            if trial.cost < fit.cost + compute_parameter_counts(fit)[index] * np.log(fit.count):
                fit = trial
                continue
        index += 1
    return fit
