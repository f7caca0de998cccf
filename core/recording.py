"""Measured inputs and outputs on one time base."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from vibroc.core.errors import DataError
from vibroc.core.resampling import count_samples, resample_channel
from vibroc.core.signals import Array, Names, as_samples, make_signals, require_finite, validate_sample_time

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CHANNELS = 256


class Recording:
    """`u` and `y` have shape (samples, channels), and `dt` is in seconds. `recording[a:b]` is a segment of it.

    `inputs` and `outputs` name the channels, as strings or as `Signal(name, unit)`. If only a response was measured,
    `u` is None, and becomes an array with no channels.

    In a recording made under feedback, `u` is the total command and `excitation` is its injected part, with the shape
    of `u`. An input that received no excitation has a column of zeros.
    """

    def __init__(
        self,
        u: ArrayLike | None,
        y: ArrayLike,
        dt: float,
        inputs: Names = None,
        outputs: Names = None,
        *,
        excitation: ArrayLike | None = None,
    ) -> None:
        self.y, self.dt = as_samples(y, "y"), validate_sample_time(dt)
        self.u = np.empty((len(self.y), 0)) if u is None else as_samples(u, "u")
        if len(self.u) != len(self.y) or not self.y.size:
            raise DataError(
                f"u and y need the same number of samples, above 0: their shapes are {self.u.shape} and {self.y.shape}"
            )
        if (channel_count := max(self.u.shape[1], self.y.shape[1])) > MAX_CHANNELS:
            raise DataError(f"{channel_count} channels are more than the limit of {MAX_CHANNELS}: samples go in rows")
        self.inputs = make_signals(inputs, self.u.shape[1], "u")
        self.outputs = make_signals(outputs, self.y.shape[1], "y")
        require_finite(self.u, self.inputs)
        require_finite(self.y, self.outputs)
        self.excitation = None if excitation is None else as_samples(excitation, "excitation")
        if self.excitation is not None:
            if self.excitation.shape != self.u.shape:
                raise DataError(
                    f"excitation has shape {self.excitation.shape}; expected the shape of u, {self.u.shape}"
                )
            require_finite(self.excitation, make_signals(None, self.u.shape[1], "excitation"))

    @property
    def time(self) -> Array:
        return np.arange(len(self)) * self.dt

    def __len__(self) -> int:
        return len(self.u)

    def _map_channels(self, transform: Callable[[Array], Array], dt: float) -> Recording:
        excitation = None if self.excitation is None else transform(self.excitation)
        return Recording(transform(self.u), transform(self.y), dt, self.inputs, self.outputs, excitation=excitation)

    def __getitem__(self, span: slice) -> Recording:
        if not isinstance(span, slice) or span.step not in (None, 1):
            raise DataError("a recording is sliced as recording[start:stop]; skipping samples would alias")
        return self._map_channels(lambda samples: samples[span], self.dt)

    def crop(self, start: float | None = None, stop: float | None = None) -> Recording:
        """Return the segment from `start` up to `stop`, in seconds after the first sample."""
        duration = len(self) * self.dt
        bounds = np.array([start or 0.0, duration if stop is None else min(stop, duration)])
        first, last = np.ceil(bounds / self.dt - 1e-6)
        if not 0 <= first < last:
            raise DataError(f"the segment from {start} to {stop} s is not within the {duration:g} s of the recording")
        return self[int(first) : int(last)]

    def detrend(self, kind: str = "linear") -> Recording:
        """Subtract each channel's least-squares line, or with `kind="mean"` only its mean."""
        if kind not in ("linear", "mean"):
            raise DataError(f"a trend is 'linear' or 'mean', not {kind!r}")
        ramp = np.arange(len(self)) - (len(self) - 1) / 2 if kind == "linear" else np.zeros(len(self))

        def subtract_trend(samples: Array) -> Array:
            centred = samples - samples.mean(axis=0)
            return centred - np.outer(ramp, ramp @ centred / (ramp @ ramp or 1))

        return self._map_channels(subtract_trend, self.dt)

    def resample(self, dt: float) -> Recording:
        """Return the recording at sample time `dt`, with no delay, after an anti-aliasing filter."""
        dt = validate_sample_time(dt)
        count = count_samples((len(self) - 1) * self.dt, dt, len(self.inputs) + len(self.outputs))

        def resample_columns(samples: Array) -> Array:
            columns = [resample_channel(column, self.dt, dt, count) for column in samples.T]
            return np.column_stack(columns) if columns else np.empty((count, 0))

        return self._map_channels(resample_columns, dt)

    def decimate(self, factor: int) -> Recording:
        """Return every `factor`th sample, after the filter of `resample`."""
        if not isinstance(factor, int | np.integer) or factor < 1:
            raise DataError(f"the factor of decimation must be a whole number from 1, not {factor!r}")
        return self.resample(self.dt * factor)

    def plot(self) -> Figure:
        """Plot the channels in time, and the coherence of each output with the inputs."""
        from vibroc.core.recording_plot import plot_recording

        return plot_recording(self.u, self.y, self.excitation, self.dt, self.inputs, self.outputs)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"Recording: {inputs or 'no input'} -> {outputs}, {len(self)} samples at {1 / self.dt:g} Hz"


def validate_recordings(data: Recording | Sequence[Recording], reference: Recording | None = None) -> list[Recording]:
    """Return `data` as a list of recordings with the channels and sample time of `reference`, or of the first."""
    recordings: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
    if not recordings or not all(isinstance(recording, Recording) for recording in recordings):
        raise DataError("the data must be a Recording or a list of them")
    reference = recordings[0] if reference is None else reference
    for other in recordings:
        has_other_rate = abs(other.dt / reference.dt - 1) > 1e-3
        if has_other_rate or (other.inputs, other.outputs) != (reference.inputs, reference.outputs):
            hint = "; resample them with recording.resample(dt) or --resample" if has_other_rate else ""
            raise DataError(
                f"the recordings differ in their channels or their rate: {reference!r}, but {other!r}{hint}"
            )
    return recordings
