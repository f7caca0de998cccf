"""The spectrum of the recorded input, and synthetic inputs derived from it."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import fft, signal

from vibroc.core.signals import Array
from vibroc.identify.dataset import Dataset

MAX_SEGMENT_LENGTH = 4096
MIN_RELATIVE_DENSITY = 1e-3  # of the power-weighted mean density; a frequency with less is not excited


class InputSpectrum:
    """`density` has shape (lines, inputs), from 0 to the Nyquist frequency. It is 1 for unit white noise."""

    def __init__(self, dataset: Dataset) -> None:
        hop = min(MAX_SEGMENT_LENGTH, *(len(run.u) // 4 for run in dataset.runs)) // 2
        # Zero padding gives the first samples, where an impact may lie, the same weight as the others.
        padded = [np.pad(run.u - np.median(run.u, axis=0), [(hop, 2 * hop), (0, 0)]) for run in dataset.runs]
        density = sum(len(u) * signal.welch(u, nperseg=2 * hop, detrend=False, axis=0)[1] for u in padded)
        self.density: Array = density / np.mean(density, axis=0)
        self._total_density = self.density.mean(axis=1)

    def get_density(self, angles: Array) -> Array:
        """Return the mean density of the inputs at `angles`, in radians a sample."""
        return np.interp(angles, np.linspace(0, np.pi, len(self._total_density)), self._total_density)

    def find_excited_lines(self, sample_count: int) -> Array:
        """Return whether each line of a real FFT of `sample_count` samples is excited."""
        threshold = MIN_RELATIVE_DENSITY * np.mean(self._total_density**2)
        return self.get_density(2 * np.pi * fft.rfftfreq(sample_count)) > threshold

    def select_band(self, low: float, high: float, sample_count: int) -> Array:
        """Return the density on those lines that lie between the fractions `low` and `high` of the cumulative power."""
        frequencies = np.linspace(0, 0.5, len(self.density))
        density = np.column_stack([np.interp(fft.rfftfreq(sample_count), frequencies, x) for x in self.density.T])
        cumulative_power = np.cumsum(density, axis=0) / density.sum(axis=0)
        return density * ((cumulative_power >= low) & (cumulative_power <= high))


_SPECTRA: WeakKeyDictionary[Dataset, InputSpectrum] = WeakKeyDictionary()


def get_input_spectrum(dataset: Dataset) -> InputSpectrum:
    """Return the input spectrum of `dataset`, which is computed once."""
    if dataset not in _SPECTRA:
        _SPECTRA[dataset] = InputSpectrum(dataset)
    return _SPECTRA[dataset]


def generate_noise(density: Array, sample_count: int, random: np.random.Generator) -> Array:
    """Return random-phase noise with zero mean and the given `density`, of shape (lines, channels)."""
    spectrum = np.sqrt(density * sample_count) * np.exp(2j * np.pi * random.random(density.shape))
    spectrum[0] = 0
    return np.asarray(fft.irfft(spectrum, sample_count, axis=0))
