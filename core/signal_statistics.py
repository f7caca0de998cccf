"""The spectrum and amplitude distribution of a signal, and synthetic signals that reproduce them.

Stored files keep these statistics in place of recorded samples.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from vibroc.core.signals import Array

MAX_SAMPLE_COUNT = 1 << 16
MAX_SEGMENT_LENGTH = 8192
MAX_SPECTRUM_SIZE = 1 << 18  # lines × channels²
SURROGATE_ITERATIONS = 12


@dataclass(frozen=True, eq=False)
class SignalStatistics:
    """What `synthesise_signal` needs.

    Attributes
    ----------
    spectral_factor
        Shape (2, lines, channels, channels): the real and imaginary parts of a square root of the cross-spectral
        density, on evenly spaced lines from 0 to the Nyquist frequency. It is an average, and holds no phase.
    quantiles
        Shape (probabilities, channels), at `_make_probabilities(sample_count)`.
    """

    sample_count: int
    spectral_factor: Array
    quantiles: Array

    def __post_init__(self) -> None:
        if not 2 <= self.sample_count <= MAX_SAMPLE_COUNT:
            raise ValueError(f"sample_count={self.sample_count} is not from 2 to {MAX_SAMPLE_COUNT}")
        channel_count = self.quantiles.shape[-1]
        if (
            self.quantiles.shape != (len(_make_probabilities(self.sample_count)), channel_count)
            or self.spectral_factor.shape != (2, max(self.spectral_factor.shape[1], 2), channel_count, channel_count)
            or not (np.isfinite(self.quantiles).all() and np.isfinite(self.spectral_factor).all())
        ):
            raise ValueError("the signal statistics have inconsistent shapes, or are not finite")


def round_inward(values: Array) -> Array:
    """Round each column towards its midpoint, to about six digits of its span, so that no recorded number is kept."""
    low, high = values.min(axis=0), values.max(axis=0)
    step, centre = np.ldexp(1.0, np.frexp(high - low)[1] - 20), low / 2 + high / 2
    rounded = np.where(values > centre, np.floor(values / step), np.ceil(values / step)) * step
    return np.where(high > low, rounded, values)


def _make_probabilities(sample_count: int) -> Array:
    """Return probabilities from 0 to 1 that resolve the tails, which is where sparse pulses lie."""
    lower_half = np.unique(np.r_[np.geomspace(1 / sample_count, 0.5, 32)[:-1], np.linspace(0, 0.5, 16)[:-1]])
    return np.r_[lower_half, 0.5, 1 - lower_half[::-1]]


def _standardise(signal: Array) -> Array:
    centred = signal - signal.mean(axis=0)
    return centred / np.maximum(np.abs(centred).max(axis=0), 1e-300)


def compute_signal_statistics(signal: Array) -> SignalStatistics:
    """Return the statistics of `signal`, of shape (samples, channels)."""
    channel_count, sample_count = signal.shape[1], min(len(signal), MAX_SAMPLE_COUNT)
    hop = max(min(len(signal) // 8, MAX_SEGMENT_LENGTH // 2, MAX_SPECTRUM_SIZE // channel_count**2), 1)
    # The squares of this window add up to 1 at half overlap, so every sample has the same weight.
    window = np.sin(np.pi / 2 * np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop)) ** 2)
    padded = np.pad(_standardise(signal), [(hop, hop + -len(signal) % hop), (0, 0)])
    segments = np.lib.stride_tricks.sliding_window_view(padded, 2 * hop, axis=0)[::hop]
    spectra = fft.rfft(segments * window).transpose(2, 1, 0)
    powers, directions = np.linalg.eigh(spectra @ spectra.conj().mT / (len(segments) * hop))
    # The Hermitian root varies smoothly from line to line.
    factor = (directions * np.sqrt(np.maximum(powers, 0))[:, None]) @ directions.conj().mT
    quantiles = round_inward(np.quantile(signal, _make_probabilities(sample_count), axis=0))
    return SignalStatistics(sample_count, np.array([factor.real, factor.imag], np.float32), quantiles)


def synthesise_signal(statistics: SignalStatistics) -> Array:
    """Return a seeded random signal with these statistics.

    This is the iterated amplitude-adjusted Fourier transform, with one phase rotation a line for all channels so that
    their cross-spectra are kept.
    """
    count, quantiles, random = statistics.sample_count, statistics.quantiles, np.random.default_rng(0)
    factor = statistics.spectral_factor[0] + 1j * statistics.spectral_factor[1]
    nearest_lines = np.rint(2 * fft.rfftfreq(count) * (len(factor) - 1)).astype(int)
    phases = np.exp(2j * np.pi * random.random((len(nearest_lines), quantiles.shape[1])))
    blocks = np.split(phases, np.searchsorted(nearest_lines, np.arange(1, len(factor))))
    target = np.concatenate([block @ root.T for block, root in zip(blocks, factor)])
    target[0] = 0
    probabilities, ranks = _make_probabilities(count), np.linspace(0, 1, count)
    amplitudes = np.column_stack([np.interp(ranks, probabilities, column) for column in quantiles.T])
    signal, scaled_amplitudes = fft.irfft(target, count, axis=0), _standardise(amplitudes)
    for _ in range(SURROGATE_ITERATIONS):
        np.put_along_axis(signal, signal.argsort(axis=0), scaled_amplitudes, axis=0)
        rotation = np.angle(np.sum(fft.rfft(signal, axis=0) * target.conj(), axis=1, keepdims=True))
        signal = fft.irfft(target * np.exp(1j * rotation), count, axis=0)
    mean = amplitudes.mean(axis=0)
    gain = scaled_amplitudes.std(axis=0) / np.maximum(signal.std(axis=0), 1e-300)
    return np.clip(mean + signal * gain * np.abs(amplitudes - mean).max(axis=0), quantiles[0], quantiles[-1])
