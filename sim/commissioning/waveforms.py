"""One period of each kind of excitation, with shape (samples, channels). The channels are uncorrelated."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, optimize, signal
from threadpoolctl import threadpool_limits

from vibroc.core.errors import DataError
from vibroc.core.signals import Array

OVERSAMPLING = 6  # of the highest line over the Nyquist rate, on the grid that the crest factor is minimised on
NORM_ORDERS = (4, 16, 64, 256)
SUFFICIENT_CREST_FACTOR = 1.55
ODD_GROUP_SIZE = 6  # one line in each group of odd lines is left out, to show odd distortion
PRBS_BANDWIDTH = 0.44  # over its clock rate, where the power has fallen by 3 dB
SWEEP_TAPER = 0.02  # the fraction of a sweep's period over which it fades in, and out


@dataclass(frozen=True, eq=False)
class WaveformRequest:
    """`lines` are the DFT lines of the band, and `amplitudes` has shape (lines, channels)."""

    sample_count: int
    lines: Array
    amplitudes: Array
    random: np.random.Generator

    @property
    def channel_count(self) -> int:
        return int(self.amplitudes.shape[1])


def _synthesise_lines(lines: Array, coefficients: Array, sample_count: int) -> Array:
    spectrum = np.zeros(sample_count // 2 + 1, complex)
    spectrum[lines] = coefficients
    return np.asarray(fft.irfft(spectrum, sample_count))


def _minimise_crest_factor(lines: Array, amplitudes: Array, request: WaveformRequest) -> Array:
    """Return a multisine whose phases minimise ever higher norms, which tend to the peak (Guillaume's method)."""
    size = min(request.sample_count, fft.next_fast_len(2 * OVERSAMPLING * int(lines[-1]), True))

    def compute_log_norm(phases: Array, order: int) -> tuple[float, Array]:
        coefficients = amplitudes * np.exp(1j * phases)
        x = _synthesise_lines(lines, coefficients, size)
        scaled = x / (peak := np.abs(x).max())
        powers = np.maximum(np.abs(scaled), 0.1 ** (100 / order)) ** (order - 2)  # the floor avoids slow denormals
        total = powers @ scaled**2
        gradient = -2 / size * (coefficients * fft.rfft(powers * scaled)[lines].conj()).imag / (peak * total)
        return len(lines) * (np.log(peak) + np.log(total) / order), len(lines) * gradient

    # Random phases spread each frequency over the period. Schroeder's resemble a sweep, and suit sparse lines.
    power = amplitudes**2 / np.sum(amplitudes**2)
    schroeder = (
        -2 * np.pi * np.cumsum(np.r_[0, np.cumsum(power)[:-1] * np.diff(lines)]) / max(np.gcd.reduce(np.diff(lines)), 1)
    )
    starts = list(request.random.uniform(0, 2 * np.pi, (1 + min(200 // len(lines), 15), len(lines))))
    best, best_crest_factor = np.zeros(0), np.inf
    for phases in (starts[0], schroeder, *starts[1:]):
        for order in NORM_ORDERS:
            phases = optimize.minimize(compute_log_norm, phases, order, "L-BFGS-B", True, options={"maxiter": 60}).x
        x = _synthesise_lines(lines, amplitudes * np.exp(1j * phases), request.sample_count)
        if (crest_factor := np.abs(x).max() / x.std()) < best_crest_factor:
            best, best_crest_factor = x, crest_factor
        if best_crest_factor <= SUFFICIENT_CREST_FACTOR:
            break
    return best


def _interleave_multisines(request: WaveformRequest, indices: Array, has_gaps: bool) -> Array:
    """Give the lines at `indices` to the channels in turn, which makes the channels orthogonal."""
    count, channels = request.channel_count, []
    if len(indices) < count:
        raise DataError(f"the band holds {len(indices)} usable lines for {count} channels: lengthen the period")
    for channel in range(count):
        own = indices[channel::count]
        starts = ODD_GROUP_SIZE * np.arange(len(own) // ODD_GROUP_SIZE if has_gaps else 0)
        own = np.delete(own, starts + request.random.integers(1, ODD_GROUP_SIZE, len(starts)))
        with threadpool_limits(1):  # L-BFGS-B's vectors are small
            channels.append(_minimise_crest_factor(request.lines[own], request.amplitudes[own, channel], request))
    return np.column_stack(channels)


def create_multisine(request: WaveformRequest) -> Array:
    return _interleave_multisines(request, np.arange(len(request.lines)), has_gaps=False)


def create_odd_multisine(request: WaveformRequest) -> Array:
    """Even distortion falls on the even lines, and odd distortion shows on the odd lines that are left out."""
    return _interleave_multisines(request, np.flatnonzero(request.lines % 2), has_gaps=True)


def _stagger_channels(waveforms: list[Array]) -> Array:
    return np.column_stack([np.roll(x, index * len(x) // len(waveforms)) for index, x in enumerate(waveforms)])


def create_sweep(request: WaveformRequest) -> Array:
    """Return a linear sweep upward. Each channel is at another frequency at any time."""
    count, (first, last) = request.sample_count, request.lines[[0, -1]]
    progress = np.arange(count) / count
    sweep = signal.chirp(progress, first, 1, last, phi=-90) * signal.windows.tukey(count, 2 * SWEEP_TAPER, sym=False)
    lines = first + (last - first) * progress
    return _stagger_channels([sweep * np.interp(lines, request.lines, column) for column in request.amplitudes.T])


def create_prbs(request: WaveformRequest) -> Array:
    """Return the shortest maximum-length sequence that fills the period, which it may lengthen to about twice."""
    hold_count = max(round(PRBS_BANDWIDTH * request.sample_count / request.lines[-1]), 1)
    bit_count = max(int(np.ceil(np.log2(request.sample_count / hold_count + 1))), 2)
    sequence = 2.0 * signal.max_len_seq(bit_count)[0] - 1
    return _stagger_channels([np.repeat(np.roll(sequence, -bit_count), hold_count)] * request.channel_count)


def create_noise(request: WaveformRequest) -> Array:
    """Return Gaussian noise within the band."""
    real, imag = request.random.normal(size=(2, *request.amplitudes.shape))
    columns = (request.amplitudes * (real + 1j * imag)).T
    return np.column_stack([_synthesise_lines(request.lines, column, request.sample_count) for column in columns])


WAVEFORMS = {
    "multisine": create_multisine,
    "odd_multisine": create_odd_multisine,
    "sweep": create_sweep,
    "prbs": create_prbs,
    "noise": create_noise,
}
