"""Recordings as DFT lines.

For any finite record, Y(z) = G(z) U(z) + T(z) holds exactly on the DFT lines, where the transient T has the poles of G.
So a least-squares fit of G and T minimises the simulation error, with the initial state free. Arrays here have the
lines on their last axis.
"""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, signal
from scipy.ndimage import uniform_filter1d

from vibroc.core.local_rational import estimate_line_step
from vibroc.core.signals import Array

MIN_LINES_PER_RECORD = 600
MIN_EXCITED_DENSITY = 1e-4
MAX_SILENT_DENSITY = 1e-6


def transform_samples(samples: Array) -> Array:
    """Return the DFT with shape (channels, lines), scaled so that squares add up as they do in time."""
    return np.asarray(fft.rfft(samples.T) * np.sqrt(2 / len(samples)))


def find_equilibrium_input(u: Array, y: Array) -> Array | None:
    """Return the input's level before an impact at the start of the record, or None if there is no such impact.

    The response to that impact cannot be told from an initial state. So the structure is taken to start at
    equilibrium, unless the samples before the impact show otherwise.
    """
    level = np.median(u, axis=0)
    energy = np.cumsum((u - level) ** 2, axis=0)
    if not (energy[len(u) // 10] > 0.9 * energy[-1]).any():
        return None
    onset = int((energy > 1e-3 * energy[-1]).any(axis=1).argmax())
    is_quiet = onset < 4 or (y[: onset - 2].std(axis=0) <= 0.03 * np.ptp(y, axis=0)).all()
    return level if is_quiet else None


class Record:
    """The samples of one recording, and their DFTs."""

    def __init__(self, u: Array, y: Array) -> None:
        self.u, self.y, self.output_lines = u, y, transform_samples(y)
        self.equilibrium_input = find_equilibrium_input(u, y)
        self._input_lines: dict[int, Array] = {}

    @cached_property
    def input_density(self) -> Array:
        return _estimate_input_density(self)

    def delay_input(self, delay: int) -> Array:
        padding = np.tile(self.u[0] if self.equilibrium_input is None else self.equilibrium_input, (delay, 1))
        return np.concatenate([padding, self.u[: len(self.u) - delay]])

    def get_input_lines(self, delay: int) -> Array:
        if delay not in self._input_lines:
            recent = dict(list(self._input_lines.items())[-3:])
            self._input_lines = recent | {delay: transform_samples(self.delay_input(delay))}
        return self._input_lines[delay]

    def select_spectrum(self, count: int | None = None) -> Spectrum:
        """Return about `count` lines, or all, without line 0, which holds the sensor's offset."""
        power = np.sum(np.abs(self.get_input_lines(0)[:, 1:]) ** 2, axis=0) + 1e-60
        relative_power = power / np.maximum(uniform_filter1d(power, 33), 1e-20 * power.max())
        indices = select_line_indices(power, relative_power, self.output_lines[:, 1:], count or len(power))
        lines, spacing = indices + 1, 2 * np.pi / len(self.u)
        y = self.output_lines[:, lines]
        is_excited, is_tone = relative_power[indices] > 0.01, power[indices] > 0.02 * power.sum()
        u = self.get_input_lines(0)[:, lines]
        density = self.input_density.sum(axis=0) + 1e-100
        is_silent = density[indices] < MAX_SILENT_DENSITY * np.average(density, weights=density)
        tail = np.cumsum(density[::-1])[::-1][indices] / density.sum()
        return Spectrum(spacing * lines, u, y, np.ones(y.shape), spacing, is_excited, is_tone, self, is_silent, tail)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Some lines of one record or, with no `record` and so no transient, of a frequency response.

    Attributes
    ----------
    variance
        Of the noise in the real part and in the imaginary part of `y`.
    spacing
        The angle between neighbouring lines before any were left out.
    is_excited
        False for the lines between those of a periodic input.
    is_tone
        True for a line that alone holds much of the input's power.
    is_silent
        True where the input, apart from leakage, has no power to speak of.
    tail_fractions
        The fraction of the input's power that lies on each line or above it.
    noise_shape
        The variance up to a smooth factor, if it is known.
    lines_per_error
        The number of neighbouring lines whose errors are correlated.
    noisy_lines
        Under feedback, `u` and `y` are the responses to the excitation, and these are the measured (u, y).
    """

    angles: Array
    u: Array
    y: Array
    variance: Array
    spacing: float
    is_excited: Array
    is_tone: Array
    record: Record | None = None
    is_silent: Array | bool = False
    tail_fractions: Array | float = 1.0
    delay: int = 0
    noise_shape: Array | None = None
    lines_per_error: float = 1.0
    noisy_lines: tuple[Array, Array] | None = None

    @cached_property
    def z(self) -> Array:
        return np.exp(1j * self.angles)

    @property
    def starts_at_equilibrium(self) -> bool:
        return self.record is not None and self.record.equilibrium_input is not None

    def with_delay(self, delay: int) -> Spectrum:
        if delay == self.delay:
            return self
        if self.record:
            lines = np.rint(self.angles / self.spacing).astype(int)
            return replace(self, u=self.record.get_input_lines(delay)[:, lines], delay=delay)
        rotation = self.z ** (self.delay - delay)
        noisy_lines = self.noisy_lines and (self.noisy_lines[0] * rotation, self.noisy_lines[1])
        return replace(self, u=self.u * rotation, delay=delay, noisy_lines=noisy_lines)

    def select_lines(self, count: int) -> Spectrum:
        """Return about `count` of these lines."""
        if self.record:
            return self.record.select_spectrum(count).with_delay(self.delay)
        power = np.sum(np.abs(self.u) ** 2, axis=0) + 1e-60
        indices = select_line_indices(power, self.is_excited.astype(float), self.y, count)
        fields = ("angles", "u", "y", "variance", "is_excited", "is_tone", "noise_shape")
        arrays = {name: array[..., indices] for name in fields if (array := getattr(self, name)) is not None}
        noisy_lines = self.noisy_lines and (self.noisy_lines[0][:, indices], self.noisy_lines[1][:, indices])
        return replace(self, noisy_lines=noisy_lines, **arrays)


def select_line_indices(input_power: Array, relative_power: Array, y: Array, count: int) -> Array:
    """Return about `count` indices, densest where the response is largest."""
    indices = np.arange(len(input_power))
    if len(indices) <= count:
        return indices
    response = np.maximum(uniform_filter1d(np.linalg.norm(y, axis=0), 9), 0) * np.minimum(np.sqrt(relative_power), 4)
    terms = (response**2, response, np.sqrt(input_power), 1 / (indices + 1), np.ones(len(indices)))
    density = sum(weight * term / max(term.sum(), 1e-300) for weight, term in zip((0.3, 1.3, 0.6, 0.2, 0.1), terms))
    probability = np.minimum(1, density * count / 2.5)
    for _ in range(20):  # lines that have reached 1 pass their excess on
        probability = np.minimum(1, probability * count / probability.sum())
    return indices[np.diff(np.floor(np.cumsum(probability)), prepend=0) > 0]


def select_spectra(sources: Sequence[Spectrum], count: int, delay: int) -> list[Spectrum]:
    """Return about `count` lines in all, from spectra that hold every line."""
    total = sum(len(source.angles) for source in sources)
    counts = (max(MIN_LINES_PER_RECORD, count * len(source.angles) // total) for source in sources)
    return [source.select_lines(count).with_delay(delay) for source, count in zip(sources, counts)]


@dataclass(frozen=True, eq=False)
class ExcitedBand:
    """Each input's power density at `angles`, free of leakage, relative to that within its band."""

    angles: Array
    density: Array

    @property
    def peak_angles(self) -> Array:
        return np.asarray(self.angles[self.density.argmax(axis=1)])

    def interpolate_density(self, angles: Array) -> Array:
        return np.array([np.interp(angles, self.angles, row, left=0, right=0) for row in self.density])

    def contains(self, angles: Array, min_density: float = 1e-3) -> Array:
        return np.asarray(self.interpolate_density(angles).max(axis=0) >= min_density)

    def spans(self, angles: Array) -> Array:
        """Test which `angles` lie between the lowest and the highest excited line."""
        excited = self.angles[self.contains(self.angles)]
        return np.asarray((angles >= excited[0]) & (angles <= excited[-1]))


def _estimate_input_density(record: Record) -> Array:
    """Return the lower of the plain and the tapered periodogram, each of which leaks for some inputs."""
    lines = record.get_input_lines(0)[:, 1:]
    width, candidates = 1 + 8 * round(estimate_line_step(lines.T)), [lines]
    if record.equilibrium_input is None:
        taper = signal.get_window(("tukey", 0.04), len(record.u))[:, None]
        candidates.append(transform_samples(taper * (record.u - record.u.mean(axis=0)))[:, 1:])
    return np.asarray(np.min([np.abs(uniform_filter1d(np.abs(x) ** 2, width)) for x in candidates], axis=0))


def estimate_excited_band(records: Sequence[Record]) -> ExcitedBand:
    grids = [2 * np.pi * fft.rfftfreq(len(record.u))[1:] for record in records]
    angles, densities = max(grids, key=len), (record.input_density for record in records)
    density = 1e-100 + sum(np.array([np.interp(angles, x, row) for row in rows]) for x, rows in zip(grids, densities))
    return ExcitedBand(angles, density / np.average(density, axis=1, weights=density, keepdims=True))
