"""Removes tones and drift from the recorded output, so that no nonlinear model is rewarded for reproducing them."""

import numpy as np
from scipy import fft, ndimage, signal

from vibroc.codegen.ir.program import Program
from vibroc.core.signals import Array
from vibroc.identify.dataset import Dataset, Run
from vibroc.identify.families.training_data import average_by_phase
from vibroc.identify.selection import ERROR_TOLERANCE, NEGLIGIBLE_ERROR, POOR_ERROR, Candidate

MAX_SEGMENT_LENGTH = 1 << 15
PEAK_WIDTH_LINES, FLOOR_WIDTH_LINES = 5, 65
MIN_PROMINENCE = 4.0  # of a disturbance's density, over the residual's floor; it must also exceed the response
MAX_ENVELOPE_VARIATION = 0.25  # standard deviation over mean; it is 0.52 for narrow-band noise, such as distortion
MIN_LINE_PROMINENCE = 16.0
MIN_LINE_FRACTION = 0.01  # of a periodic residual's power; no single product of intermodulation has as much


def _compute_densities(samples: Array) -> Array:
    length = min(len(samples) // 4, MAX_SEGMENT_LENGTH)
    return np.asarray(signal.welch(samples - samples.mean(axis=0), nperseg=length, detrend=False, axis=0)[1])


def _smooth_series(samples: Array, bandwidth: float) -> Array:
    """Low-pass by the cosine transform, whose even extension has no discontinuity at the ends."""
    return np.asarray(fft.idct(fft.dct(samples)[: 1 + int(bandwidth / np.pi * len(samples))], n=len(samples)))


def _extract_tone(residual: Array, frequency: float, bandwidth: float) -> Array:
    """Return the part of `residual` near the angular `frequency` if its amplitude is steady, and otherwise zeros."""
    carrier = np.exp(1j * frequency * np.arange(len(residual)))
    envelope = _smooth_series(2 * residual * carrier.conj(), bandwidth)
    is_steady = np.abs(envelope).std() < MAX_ENVELOPE_VARIATION * np.abs(envelope).mean()
    return (envelope * carrier).real if is_steady else np.zeros(len(residual))


def _extract_drift(residual: Array, response: Array, bandwidth: float) -> Array:
    """Return the slow part of `residual`, or zeros if it follows the response's power, as even distortion does."""
    drift, power = (_smooth_series(x - x.mean(), bandwidth) for x in (residual, response**2))
    is_distortion = (power @ drift) ** 2 > 0.5 * (power @ power) * (drift @ drift)
    return np.zeros(len(residual)) if is_distortion else drift


def _extract_peaks(residual: Array, response: Array) -> Array:
    """Return the drift and the steady tones in `residual`."""
    densities = ndimage.maximum_filter1d(_compute_densities(residual), PEAK_WIDTH_LINES, axis=0)
    response_density, line_spacing = _compute_densities(response), np.pi / (len(densities) - 1)
    result = np.zeros_like(residual)
    for channel, density in enumerate(densities.T):
        floor = ndimage.median_filter(density, FLOOR_WIDTH_LINES)
        is_peak = density > MIN_PROMINENCE * floor + ndimage.uniform_filter1d(
            response_density[:, channel], PEAK_WIDTH_LINES
        )
        for start, stop in np.flatnonzero(np.diff(is_peak, prepend=False, append=False)).reshape(-1, 2):
            remainder = residual[:, channel] - residual[:, channel].mean() - result[:, channel]
            if start:
                frequency, bandwidth = (start + stop - 1) / 2 * line_spacing, (stop - start + 1) / 2 * line_spacing
                result[:, channel] += _extract_tone(remainder, frequency, bandwidth)
            else:
                result[:, channel] += _extract_drift(remainder, response[:, channel], stop * line_spacing)
    return result


def _extract_isolated_lines(residual: Array, response: Array) -> Array:
    """Return the strong lines of one period of `residual` that are far above their neighbours and the response."""
    spectrum = fft.rfft(residual - residual.mean(axis=0), axis=0)
    powers, response_powers = np.abs(spectrum) ** 2, np.abs(fft.rfft(response, axis=0)) ** 2
    neighbours = ndimage.maximum_filter(powers, footprint=np.array([[1, 1, 0, 1, 1]]).T)
    limits = MIN_LINE_PROMINENCE * (neighbours + response_powers) + MIN_LINE_FRACTION * powers.sum(axis=0)
    return np.asarray(fft.irfft(spectrum * (powers > limits), len(residual), axis=0))


def _estimate_disturbance(run: Run, residual: Array) -> Array:
    input_density, response = _compute_densities(run.u).sum(axis=1), run.y - residual
    if input_density.sum() ** 2 <= FLOOR_WIDTH_LINES / 2 * np.sum(input_density**2):
        return np.zeros_like(residual)  # the harmonics of a few tones cannot be told from a disturbance
    if not run.period:
        return _extract_peaks(residual, response)
    # Distortion repeats with the input. So does hum whose frequency is a multiple of the fundamental.
    phases, weights = np.arange(len(residual)) % run.period, np.ones(len(residual))
    periodic_residual, periodic_response = (average_by_phase(x, phases, weights) for x in (residual, response))
    lines = _extract_isolated_lines(periodic_residual, periodic_response)
    return lines[phases] + _extract_peaks(residual - periodic_residual[phases], response)


def remove_disturbance(dataset: Dataset, program: Program) -> Dataset:
    """Return `dataset` without the tones and the drift that `program` leaves unexplained."""
    outputs = [run.y - _estimate_disturbance(run, -dataset.compute_errors(program, run)) for run in dataset.runs]
    return dataset.replace_signals([run.u for run in dataset.runs], outputs)


def is_at_noise_floor(dataset: Dataset, candidate: Candidate) -> bool:
    """Return whether `candidate` is a good fit that leaves only white noise. Distortion is coloured by the modes."""
    if not NEGLIGIBLE_ERROR < candidate.error < POOR_ERROR:
        return candidate.error < POOR_ERROR
    residuals = [dataset.compute_errors(candidate.program, run)[len(run.u) // 5 :] for run in dataset.runs]
    length = min(max(sum(map(len, residuals)) // 64, 8), *map(len, residuals), MAX_SEGMENT_LENGTH)
    density = sum(len(r) * signal.welch(r, nperseg=length, detrend=False, axis=0)[1][:-1] for r in residuals)
    return bool((np.median(density, axis=0) >= (1 - ERROR_TOLERANCE) ** 2 * np.mean(density, axis=0)).all())
