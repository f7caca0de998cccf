"""Faults that recordings show before any fit, and that limit how far a model of them can be trusted."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft, signal

from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.local_rational import estimate_response
from vibroc.core.recording import Recording
from vibroc.core.signals import Array

MIN_REPEAT_CORRELATION = 0.98  # inputs that correlate this well are one excitation
MAX_SAMPLE_COUNT = 1 << 20  # of each recording, that are checked
COHERENCE_LINE_COUNT = 32


def _compute_lagged_correlation(first: Array, second: Array) -> Array:
    """Return, for each lag from 0, the correlation of `first` from that sample on with the start of `second`.

    Lags that leave an overlap of less than a fifth, or one that holds little of the energy, give 0.
    """
    first, second = (x[:MAX_SAMPLE_COUNT] - x[:MAX_SAMPLE_COUNT].mean(axis=0) for x in (first, second))
    scale = np.maximum(first.std(axis=0), 1e-300)
    first, second = first / scale, second / scale
    size = fft.next_fast_len(len(first) + len(second), real=True)
    products = fft.irfft(np.sum(fft.rfft(first, size, 0) * fft.rfft(second, size, 0).conj(), axis=1), size)
    lags = np.arange(len(first) - min(len(first), len(second)) // 5)
    overlap = np.minimum(len(first) - lags, len(second))
    first_energy, second_energy = (np.r_[0, np.cumsum(np.sum(x**2, axis=1))] for x in (first, second))
    energy = np.sqrt(np.maximum(first_energy[lags + overlap] - first_energy[lags], 0) * second_energy[overlap])
    min_energy = 0.05 * min(first_energy[-1], second_energy[-1])
    return np.where(energy > min_energy, products[lags] / np.maximum(energy, 1e-300), 0)


def find_period(u: Array) -> int | None:
    """Return the number of samples after which the input repeats, or None if it does not."""
    correlation = _compute_lagged_correlation(u, u)
    lags = np.flatnonzero((correlation > MIN_REPEAT_CORRELATION) & np.logical_or.accumulate(correlation < 0.5))
    if not len(lags):
        return None
    first_peak = np.split(lags, np.flatnonzero(np.diff(lags) > 1) + 1)[0]
    return int(first_peak[correlation[first_peak].argmax()])


def is_repeated(reference: Array, other: Array) -> bool:
    """Test whether `other` starts as some part of `reference` does."""
    return bool(_compute_lagged_correlation(reference, other).max() > MIN_REPEAT_CORRELATION)


def _detect_clipping(recordings: Sequence[Recording]) -> Iterator[Diagnostic]:
    samples = np.concatenate([np.hstack([r.u[:MAX_SAMPLE_COUNT], r.y[:MAX_SAMPLE_COUNT]]) for r in recordings])
    for channel, values in zip((*recordings[0].inputs, *recordings[0].outputs), samples.T):
        levels, counts = np.unique(values, return_counts=True)
        # A distribution's tail thins out towards its end. A saturated converter accumulates samples there.
        for end, neighbours in ((0, counts[1:6]), (-1, counts[-6:-1])):
            if (
                len(levels) > 30
                and levels[end]
                and counts[end] > max(10, 1e-3 * len(values), 5 * int(neighbours.max()))
            ):
                fraction, level = float(counts[end] / len(values)), float(levels[end])
                yield Diagnostic("channel_clipped", {"channel": channel.name, "fraction": fraction, "level": level})
                break


def _detect_stuck_outputs(recordings: Sequence[Recording]) -> Iterator[Diagnostic]:
    for index, channel in enumerate(recordings[0].outputs):
        for recording in recordings:
            values = recording.y[:MAX_SAMPLE_COUNT, index]
            changes = np.flatnonzero(np.r_[True, np.diff(values) != 0, True])
            start, stop = changes[np.diff(changes).argmax() :][:2].tolist()
            if stop - start > max(100, len(values) // 20) and recording.u[start:stop].std() > 0.5 * recording.u.std():
                yield Diagnostic("channel_stuck", {"channel": channel.name, "start": start, "stop": stop})
                break


def _detect_low_coherence(recordings: Sequence[Recording]) -> Iterator[Diagnostic]:
    """Average each output's coherence over lines that divide its power into equal parts."""
    recordings = [recording[:MAX_SAMPLE_COUNT] for recording in recordings]
    longest, quantiles = max(recordings, key=len), (np.arange(COHERENCE_LINE_COUNT) + 0.5) / COHERENCE_LINE_COUNT
    for index, channel in enumerate(longest.outputs):
        power = np.cumsum(np.abs(fft.rfft(longest.y[:, index])[1:]) ** 2)
        angles = 2 * np.pi * (1 + np.searchsorted(power, quantiles * power[-1])) / len(longest)
        records = [(r.u, r.y[:, [index]], r.excitation) for r in recordings]
        if (coherence := float(estimate_response(records, angles).coherence.mean())) < 0.5:
            yield Diagnostic("low_coherence", {"channel": channel.name, "coherence": coherence})


def _detect_poor_excitation(recordings: Sequence[Recording], segment_length: int) -> Iterator[Diagnostic]:
    inputs = [recording.u[:MAX_SAMPLE_COUNT] for recording in recordings]
    scale = np.maximum(inputs[0].std(axis=0), 1e-300)
    padded = (np.pad((u - np.median(u, axis=0)) / scale, [(segment_length // 8, 0), (0, 0)]) for u in inputs)
    density = np.sum([signal.welch(u, 1, ("tukey", 0.2), segment_length, axis=0)[1] for u in padded], (0, 2))
    tone_count = len(signal.find_peaks(density, height=1e-3 * density.max(), distance=8)[0])
    if np.sort(density)[-12:].sum() > 0.98 * density.sum() and tone_count < 5:
        yield Diagnostic("narrowband_excitation")
    if np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(np.concatenate(inputs).T)))[0] < 1 - MIN_REPEAT_CORRELATION:
        yield Diagnostic("correlated_inputs")


def diagnose_data(recordings: Sequence[Recording]) -> list[Diagnostic]:
    diagnostics = [*_detect_clipping(recordings), *_detect_stuck_outputs(recordings)]
    lengths = [len(recording) for recording in recordings]
    if (segment_length := min(*lengths, sum(lengths) // (4 * len(recordings[0].inputs)), 1 << 17)) >= 128:
        diagnostics += [*_detect_low_coherence(recordings), *_detect_poor_excitation(recordings, segment_length)]
    return diagnostics


def diagnose_repetition(
    recordings: Sequence[Recording], periods: Sequence[int | None], tests: Sequence[Recording]
) -> list[Diagnostic]:
    """Find held-out samples whose input repeats a training input. Of `tests`, only the inputs are read."""
    if any(is_repeated(recording.u, test.u) for test in tests[:4] for recording in recordings[:32]):
        return [Diagnostic("test_repeats_training")]
    period = next(filter(None, periods), None)
    return [Diagnostic("periodic_validation" if tests else "periodic_test", {"period": period})] if period else []
