"""The spectrum of the noise, from a fit's residuals. Its inverse weights the lines."""

from collections.abc import Sequence
from copy import replace

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter, uniform_filter1d
from scipy.special import gammainccinv

from vibroc.core.signals import Array
from vibroc.identify.families.modal.rational import RationalFit, Regressors
from vibroc.identify.families.modal.spectra import Spectrum

BASELINE_WIDTH = 65
PEAK_WIDTHS = (3, 9, 27)
FALSE_PEAK_PROBABILITY = 1e-4
MIN_RELATIVE_VARIANCE = 0.3  # quieter lines add little to the error in time, and would attract poles
MIN_NOISE_TO_SIGNAL = 1e-9
MIN_LIKELIHOOD_GAIN = 5.0
MAX_REACTION_FRACTION = 1e-4  # of the input's power
EXCLUDED_LINE_FACTOR = 1e4  # of a line's variance


def compute_weighted_quantile(values: Array, weights: Array, fraction: float) -> Array:
    """Return the quantile of each row of `values`."""
    weights = np.broadcast_to(weights + 1e-100, values.shape)
    return np.asarray(np.quantile(values, fraction, axis=-1, weights=weights, method="inverted_cdf"))


def _estimate_baseline(power: Array, spectrum: Spectrum) -> Array:
    """Return a trimmed running mean over the excited lines: only they hold a periodic input's distortion."""
    indices = np.flatnonzero(spectrum.is_excited & ~spectrum.is_tone)
    if len(indices) < PEAK_WIDTHS[-1]:
        indices = np.arange(len(power))
    width = min(BASELINE_WIDTH, (len(indices) - 1) | 1)
    trimmed = np.minimum(power[indices], 9 * median_filter(power[indices], width, mode="reflect"))
    mean = np.convolve(np.pad(trimmed, width // 2, "symmetric"), np.full(width, 1 / width), "valid")
    return np.interp(spectrum.angles, spectrum.angles[indices], mean) + 1e-100


def _add_resonances(power: Array, baseline: Array, response_power: Array, is_excited: Array) -> Array:
    """Add the likeliest multiple of `response_power`: distortion, and forces that enter beside the input.

    Their peaks are too sharp for a running mean, and further poles would fit them.
    """
    shape = response_power / baseline
    shape = np.minimum(shape / (shape[is_excited].max(initial=0) + 1e-100), 1)
    levels = np.r_[0, np.geomspace(1, 1e7, 15)]
    is_used = is_excited & (shape > 1e-8)
    factors = 1 + levels[:, None] * shape[is_used]
    # Student's likelihood, so that a tone counts for little.
    costs = np.sum(np.log(factors) + 9 * np.log1p((power / baseline)[is_used] / (8 * factors)), axis=1)
    return np.asarray(baseline * (1 + levels[np.argmin(costs + MIN_LIKELIHOOD_GAIN * (levels > 0))] * shape))


def _add_peaks(power: Array, baseline: Array, is_tone: Array) -> Array:
    """Raise `baseline` wherever the power of a few neighbouring lines exceeds it by more than chance."""
    variance = baseline
    for width in PEAK_WIDTHS:
        excess = uniform_filter1d(np.where(is_tone, 1, np.minimum(power / variance, 1e12)), width)
        is_peak = (excess > gammainccinv(width, FALSE_PEAK_PROBABILITY) / width) & ~is_tone
        variance = variance * np.where(is_peak, excess, 1)
    return variance


def compute_distortion(fit: RationalFit, spectra: Sequence[Spectrum], errors: Sequence[Array]) -> Array:
    """Return each output's ratio of residual to response power, at the frequencies that carry the response.

    It is a quantile over the lines, weighted by the response, so tones and drift do not count.
    """
    if spectra[0].noisy_lines:  # under feedback the residual is mostly the response to other forces
        return np.zeros(len(errors[0]))
    ratios, powers = [], []
    for spectrum, error in zip(spectra, errors):
        power = np.abs(np.einsum("oik,ik->ok", fit.compute_response(spectrum.angles), spectrum.u)) ** 2
        local_error, local_power = (np.abs(uniform_filter1d(x, 9)) + 1e-100 for x in (np.abs(error) ** 2, power))
        ratios.append(np.minimum(local_error / local_power, 1))
        powers.append(power)
    return compute_weighted_quantile(np.hstack(ratios), np.hstack(powers), 0.75)


def estimate_noise(fit: RationalFit, spectra: Sequence[Spectrum], errors: Sequence[Array]) -> list[Spectrum]:
    """Return `spectra` with the variance that their `errors` show."""
    shapes = [np.ones(s.y.shape) if s.noise_shape is None else s.noise_shape for s in spectra]
    powers = [np.abs(error) ** 2 / (2 * shape) for error, shape in zip(errors, shapes)]
    baselines = [np.array([_estimate_baseline(row, s) for row in power]) for s, power in zip(spectra, powers)]
    input_power = np.concatenate([np.sum(np.abs(s.u) ** 2, axis=0) for s in spectra])
    floor = MIN_RELATIVE_VARIANCE * compute_weighted_quantile(np.hstack(baselines), input_power, 0.5)[:, None]
    is_silent = np.concatenate([np.broadcast_to(s.is_silent, len(s.angles)) for s in spectra])
    if is_silent.sum() >= BASELINE_WIDTH:  # these lines show the sensor's noise, which no model can go below
        floor = np.maximum(floor, np.median(np.hstack(powers)[:, is_silent], axis=1, keepdims=True))
    # If the peaks cannot be fitted, quiet lines must not outweigh them: the peaks decide the error in time.
    distortion = MIN_RELATIVE_VARIANCE * compute_distortion(fit, spectra, errors) + MIN_NOISE_TO_SIGNAL
    mean_powers = [np.trapezoid(np.abs(s.y) ** 2, s.angles) / (2 * np.ptp(s.angles)) for s in spectra]
    min_variance = (distortion * np.mean(mean_powers, axis=0))[:, None] + 1e-30
    baselines = [np.maximum(rows, np.maximum(floor, min_variance / shape)) for rows, shape in zip(baselines, shapes)]
    variances, results, max_reaction = [], [], min(MAX_REACTION_FRACTION, distortion.max() / 3)
    for spectrum, power, baseline, shape in zip(spectra, powers, baselines, shapes):
        input_density = np.abs(uniform_filter1d(np.abs(spectrum.u) ** 2, BASELINE_WIDTH))
        response_power = np.sum(np.abs(fit.compute_response(spectrum.angles)) ** 2 * input_density, axis=1) / shape
        is_used = spectrum.is_excited & ~spectrum.is_tone
        variances.append(np.array([_add_resonances(*rows, is_used) for rows in zip(power, baseline, response_power)]))
    for spectrum, power, baseline, variance, shape in zip(spectra, powers, baselines, variances, shapes):
        pooled = np.zeros(1)
        if spectrum.record:  # else the run of lowest amplitude, with the least distortion, would decide the model
            others = [[np.interp(spectrum.angles, s.angles, x) for x in rows] for s, rows in zip(spectra, variances)]
            pooled = np.mean(others, axis=0)
        variance = _add_peaks(power, np.maximum(variance, pooled), spectrum.is_tone)
        if not spectrum.noisy_lines:  # an error above the measured output is the model's, and not noise
            max_variance = baseline + maximum_filter1d(np.abs(spectrum.y) ** 2 / shape, 3)
            variance = np.minimum(variance, np.maximum(max_variance, pooled) if len(spectra) > 1 else max_variance)
        # A shaker reacts to the structure's harmonics. Above the band, the measured force may be that reaction alone.
        if not spectrum.starts_at_equilibrium:  # a hammer has left the structure before it rings
            variance = variance * np.where(spectrum.tail_fractions < max_reaction, EXCLUDED_LINE_FACTOR, 1)
        results.append(replace(spectrum, variance=variance * shape * spectrum.lines_per_error))
    return results


def compute_local_noise_ratios(fit: RationalFit) -> Array:
    """Return, for each pole, the residual power around it over the variance that weights the fit, up to 1.

    That variance has floors, so this corrects the pole's covariance.
    """
    sums, totals = np.zeros((2, len(fit.poles)))
    for part, error in zip(fit.regressors, compute_noise_errors(fit)):
        spectrum = part.spectrum
        weights = np.sum(np.abs(spectrum.u) ** 2, axis=0) * spectrum.is_excited / spectrum.variance
        ratios = np.abs(error) ** 2 * spectrum.lines_per_error / (2 * spectrum.variance)
        local = [np.abs(uniform_filter1d(values * spectrum.is_excited, 31)) for values in (ratios, ratios**0)]
        shares = np.abs(part.kernels[: len(fit.poles)]) ** 2
        sums += shares @ np.sum(weights * local[0] / (local[1] + 1e-9), axis=0)
        totals += shares @ weights.sum(axis=0)
    return np.asarray(np.minimum(sums / (totals + 1e-300), 1))


def compute_noise_errors(fit: RationalFit, spectra: Sequence[Spectrum] | None = None) -> list[Array]:
    """Return the measured minus the modelled output, on the fit's own lines or on other lines of the same records."""
    if fit.spectra[0].noisy_lines:
        pairs = ((s.noisy_lines or (s.u, s.y), s.angles) for s in spectra or fit.spectra)
        return [y - np.einsum("oik,ik->ok", fit.compute_response(angles), u) for (u, y), angles in pairs]
    if spectra is None:
        return fit.errors
    return [Regressors(s, fit.poles).compute_errors(fit.coefficients, t) for s, t in zip(spectra, fit.transients)]


def reweight_fit(fit: RationalFit, spectra: Sequence[Spectrum] | None = None) -> RationalFit:
    """Return the fit of the same poles, weighted by the noise that `fit` leaves on its own lines or on `spectra`."""
    return RationalFit(estimate_noise(fit, spectra or fit.spectra, compute_noise_errors(fit, spectra)), fit.poles)
