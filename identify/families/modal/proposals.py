"""Candidates for further poles and for the input delay."""

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.signal import find_peaks

from vibroc.core.signals import Array
from vibroc.identify.families.modal.noise import BASELINE_WIDTH
from vibroc.identify.families.modal.rational import RationalFit, as_real, invert_scaled

MAX_DELAY = 256
TRIAL_DAMPING_RATIOS = (0.0, 0.002, 0.008, 0.03, 0.12, 0.4)


def _find_highest_peaks(power: Array, distance: int, count: int) -> Array:
    peaks = find_peaks(power, distance=distance)[0]
    return np.asarray(peaks[np.argsort(-power[peaks])[:count]])


def propose_poles(fit: RationalFit, count: int) -> Array:
    """Return about `count` well-separated poles that would each explain much of the residual."""
    angles = np.concatenate([spectrum.angles for spectrum in fit.spectra])
    order, spacing = np.argsort(angles), min(spectrum.spacing for spectrum in fit.spectra)
    inputs = np.hstack([np.vstack([s.u, s.z]) if s.record else s.u for s in fit.spectra])[:, order]
    weights, errors = 1 / np.hstack([s.variance for s in fit.spectra])[:, order], np.hstack(fit.errors)[:, order]
    angles = angles[order]
    correlation = ((weights * errors)[:, None] * inputs.conj()).reshape(-1, len(angles))
    information = (weights[:, None] * np.abs(inputs) ** 2).reshape(-1, len(angles))
    information += 1e-9 * information.mean() + 1e-30
    top = min(angles[-1], 3.0)
    centres = [np.geomspace(max(angles[0], spacing), min(2 * top, 3), 20), np.linspace(0.07 * top, top, 8)]
    for width in len(fit.spectra) * np.array([1, 7, 49]):
        powers = [uniform_filter1d(np.sum(np.abs(errors) ** 2, axis=0), width)]
        if width > len(fit.spectra):
            coherent = np.abs(uniform_filter1d(correlation, width)) ** 2
            powers.append(np.sum(coherent / np.abs(uniform_filter1d(information, width)), axis=0))
        centres += [angles[_find_highest_peaks(power, 3 * int(width), 8 + count)] for power in powers]
    centre = np.unique(np.minimum(np.concatenate(centres), 3.1))[:, None]
    decays = np.maximum(centre * TRIAL_DAMPING_RATIOS, 0.1 * spacing)
    rates = np.geomspace(min(2 * spacing, 1), 3, 12)
    poles = np.concatenate([np.unique(np.exp(1j * centre - decays)), np.exp(-rates), -np.exp(-rates[-3:])])
    z, gains = np.exp(1j * angles), []
    # The weights hide a peak of a line or two, which may be a mode. So a second ranking uses their running median.
    factors = np.array([median_filter(row, BASELINE_WIDTH, mode="reflect") / row for row in weights])
    factors = np.repeat(factors, len(inputs), axis=0)
    correlation = np.vstack([correlation, correlation * factors]).T.astype(np.complex64)
    information = np.vstack([information, information * factors]).T.astype(np.float32)
    for batch in np.array_split(poles, 16):
        differences = (z - batch[:, None]).astype(np.complex64)
        powers = np.reciprocal(differences.real**2 + differences.imag**2)
        explained = np.abs((differences * powers) @ correlation).astype(float) ** 2
        gains.append((explained / (powers @ information)).reshape(len(batch), 2, -1).sum(axis=2))
    selected: list[complex] = []
    for ranking, total in zip(np.argsort(-np.concatenate(gains), axis=0).T, (count, count + 1 + count // 8)):
        for pole in poles[ranking]:
            if len(selected) == total:
                break
            if all(abs(pole - other) > 1.5 * (2 - abs(pole) - abs(other)) + 2 * spacing for other in selected):
                selected.append(pole)
    return np.array(selected)


def propose_delays(fit: RationalFit) -> list[int]:
    """Return the delay at which the present poles explain the most, and the neighbours of the present delay.

    A change of delay only rotates the phases of the input.
    """
    delay, size = fit.spectra[0].delay, len(fit.ridge)
    max_delay = int(min(MAX_DELAY, 2 * np.pi / max(spectrum.spacing for spectrum in fit.spectra) / 20))
    gram, rhs = np.diag(fit.ridge), np.zeros(())
    for part, error in zip(fit.regressors, fit.errors):
        spectrum, forced = part.spectrum, part.rows[:size]
        weighted_outputs = (fit.coefficients @ forced + error) / spectrum.variance
        rotations = np.cumprod([spectrum.z**-delay, *[spectrum.z] * max_delay], axis=0)
        gram = gram + part.normal_equations[0][:, :size, :size]
        rhs = rhs + np.array([as_real(forced * y.conj()) @ as_real(rotations).T for y in weighted_outputs])
    best = int(np.sum(rhs * (invert_scaled(gram) @ rhs), axis=(0, 1)).argmax())
    return [
        other for other in dict.fromkeys([best, delay - 1, delay + 1]) if 0 <= other <= max_delay and other != delay
    ]
