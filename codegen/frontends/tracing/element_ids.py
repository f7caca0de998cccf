"""Element ids, and the test of whether rows of them are time-shifted copies of each other.

An id is an int64 that packs a signal number, a sample time and a channel. The id 0 is zero padding. The time of a
computed element is that of the newest input sample that it can depend on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vibroc.core.signals import Array

PADDING = 0
_CHANNEL_BITS, _TIME_BITS = 20, 22
_CHUNK_ELEMENTS = 1 << 20  # bounds the temporary arrays for the overlapping windows of a convolution


def make_ids(signal: int, times: ArrayLike, channel_count: int) -> Array:
    """Return ids of shape (times, channels). A negative time gives padding."""
    column = np.reshape(times, (-1, 1)).astype(np.int64)
    return np.where(column < 0, PADDING, ((signal << _TIME_BITS) + column << _CHANNEL_BITS) + np.arange(channel_count))


def get_signals(ids: Array) -> Array:
    return ids >> _CHANNEL_BITS + _TIME_BITS


def get_times(ids: Array) -> Array:
    """Return the time of each element, or -1 for padding."""
    return np.where(ids == PADDING, -1, ids >> _CHANNEL_BITS & (1 << _TIME_BITS) - 1)


def find_time_axis(times: Array) -> int | None:
    """Return the axis along which the non-negative `times` vary most, or None if they are all equal."""
    known = np.where(times < 0, times.max(initial=0), times)
    spans = [(times.max(axis) - known.min(axis)).max() for axis in range(times.ndim)]
    return int(np.argmax(spans)) if max(spans, default=0) > 0 else None


@dataclass(frozen=True, eq=False)
class Pattern:
    """The operand of an operation: for each element its signal (or `PADDING`), channel and lag in samples."""

    signals: Array
    channels: Array
    lags: Array

    @classmethod
    def from_row(cls, row: Array, time: int) -> Pattern:
        """Return the pattern that reads the ids `row` at `time`."""
        lags = np.where(row == PADDING, 0, time - get_times(row))
        return cls(get_signals(row), row & (1 << _CHANNEL_BITS) - 1, lags)

    def slice_elements(self, span: slice) -> Pattern:
        return Pattern(self.signals[span], self.channels[span], self.lags[span])


@dataclass(frozen=True, eq=False)
class RowGroup:
    """The rows at `indices`, which read `pattern` at `times` with the constants of row `reference_index`."""

    pattern: Pattern
    indices: Array
    times: Array
    reference_index: int


def count_elements(rows: Array) -> Array:
    """Return the number of elements in each row that are not padding."""
    return np.concatenate([np.count_nonzero(chunk, axis=1) for chunk in split_rows(rows, np.arange(len(rows)))])


def split_rows(rows: Array, indices: Array) -> Iterator[Array]:
    """Yield the flattened `rows` at `indices`, in chunks of bounded size."""
    step = max(1, _CHUNK_ELEMENTS // rows[0].size)
    for start in range(0, len(indices), step):
        yield rows[indices[start : start + step]].reshape(-1, rows[0].size)


def find_row_group(
    rows: Array, indices: Array, element_counts: Array, constants: Sequence[Array], start_times: Array
) -> RowGroup:
    """Return the rows among `indices` that are time shifts of a reference row, and have the same `constants`.

    The reference is the middle one of the rows with the least padding, so it is away from both edges. Padding matches
    an element of it from before the entry of `start_times` for that signal, where a delay line holds zero too.
    """
    complete = indices[element_counts[indices] == element_counts[indices].max()]
    reference_index = int(complete[len(complete) // 2])
    reference = rows[reference_index].ravel()
    reference_times = get_times(reference)
    ages = np.where(reference == PADDING, -np.inf, reference_times - start_times[get_signals(reference)])
    shifts, matches = [], []
    for chunk in split_rows(rows, indices):
        is_padding, difference = chunk == PADDING, chunk - reference
        shift = difference[np.arange(len(chunk)), is_padding.argmin(axis=1), None] >> _CHANNEL_BITS
        is_shifted = np.where(is_padding, ages + shift < 0, difference == shift << _CHANNEL_BITS).all(axis=1)
        matches.append(is_shifted & (np.abs(shift[:, 0]) < 1 << _TIME_BITS - 1))
        shifts.append(shift[:, 0])
    is_match = np.concatenate(matches)
    for constant in constants:
        values, expected = constant[indices], constant[reference_index]
        is_match &= ((values == expected) | np.isnan(expected)).all(axis=1)
    time = int(reference_times.max())
    times = time + np.concatenate(shifts)[is_match]
    return RowGroup(Pattern.from_row(reference, time), indices[is_match], times, reference_index)


def include_leading_padding(group: RowGroup, row_count: int, length: int) -> RowGroup:
    """Extend `group` to the first `row_count` rows, which hold only padding because the operand is delayed.

    The operation then reads its operand with a further lag, and so gives its result for zero at those samples.
    """
    if not row_count or group.indices[0] != row_count:
        return group
    lag = int(np.clip(row_count - group.times[0], 0, length - 1 - group.times.max()))
    times = np.r_[group.times[0] + np.arange(-row_count, 0), group.times] + lag
    pattern = Pattern(group.pattern.signals, group.pattern.channels, group.pattern.lags + lag)
    return RowGroup(pattern, np.r_[:row_count, group.indices], times, group.reference_index)
