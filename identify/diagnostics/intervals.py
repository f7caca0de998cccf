"""Prediction intervals for any model, by split conformal prediction on its errors."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import optimize, signal

from vibroc.codegen.model.system import as_list
from vibroc.core.errors import DataError
from vibroc.core.recording import Recording
from vibroc.core.signals import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _compute_running_power(y: Array, mean: Array, time_constant: float) -> Array:
    """Return the exponentially weighted mean square of each output about `mean`. `time_constant` is in samples."""
    return np.asarray(signal.lfilter([1 / time_constant], [1, 1 / time_constant - 1], (y - mean) ** 2, axis=0))


@dataclass(frozen=True, eq=False, repr=False)
class Intervals:
    """Each output's half-width is sqrt(offset + gain * P), where P is the running power of the prediction."""

    model: Any
    level: float
    mean: Array
    time_constant: float
    offset: Array
    gain: Array

    def around(self, y: Array) -> tuple[Array, Array]:
        """Return the lower and upper bounds for the model's output `y`, of shape (samples, outputs)."""
        width = np.sqrt(self.offset + self.gain * _compute_running_power(y, self.mean, self.time_constant))
        return y - width, y + width

    def coverage(self, recording: Recording) -> Array:
        """Return the fraction of `recording` that is within the intervals, for each output."""
        measured, y = self.model.against(recording)
        low, high = self.around(y)
        return np.mean((low <= measured) & (measured <= high), axis=0)

    def plot(self, recording: Recording, samples: int = 1000) -> Figure:
        """Plot the prediction error and its interval around the largest response."""
        from vibroc.core import plotting

        measured, y = self.model.against(recording)
        start = max(0, int(np.abs(y - self.mean)[:, 0].argmax()) - samples // 4)
        span, width = slice(start, start + samples), self.around(y)[1] - y
        time = np.arange(len(y))[span] * recording.dt
        figure, grid = plotting.create_figure(min(y.shape[1], plotting.MAX_PLOTTED_CHANNELS))
        for index, (axes, output) in enumerate(zip(grid, self.model.outputs)):
            axes.fill_between(
                time, -width[span, index], width[span, index], alpha=0.3, label=f"{self.level:.0%} interval"
            )
            axes.plot(time, (measured - y)[span, index], "k", linewidth=0.6, label="measured − predicted")
            plotting.set_labels(axes, "time, s", output)
        plotting.add_legend(grid[0])
        return figure

    def __repr__(self) -> str:
        widths = (
            f"±{offset**0.5:.3g} at equilibrium, and ±{gain**0.5:.3g} times the running RMS"
            for offset, gain in zip(self.offset, self.gain)
        )
        return f"{self.level:.0%} intervals: " + "; ".join(
            f"{output} {width}" for output, width in zip(self.model.outputs, widths)
        )


def intervals(model: Any, data: Recording | list[Recording], level: float = 0.9) -> Intervals:
    """Return intervals that contain the fraction `level` of the measurements, for a float or compiled model.

    `data` must be held out from training, and representative of the data that the intervals are for. The intervals
    widen with the predicted vibration to the extent that the errors do.
    """
    if not 0 < level < 1:
        raise DataError(f"level={level!r}: expected a value between 0 and 1")
    pairs = [model.against(recording) for recording in as_list(data)]
    measured, y = map(np.concatenate, zip(*pairs))
    if len(y) * (1 - level) < 10:
        raise DataError(f"a {level:.0%} interval needs at least {np.ceil(10 / (1 - level)):.0f} samples, not {len(y)}")
    mean = y.mean(axis=0)
    time_constant = max(4.0, 2 * y.size / (1 + int(np.diff(y > mean, axis=0).sum())))  # about one cycle
    power = np.concatenate([_compute_running_power(predicted, mean, time_constant) for _, predicted in pairs])
    parameters = []
    for squared_errors, powers in zip(((measured - y) ** 2).T + 1e-300, power.T):
        mean_power = powers.mean() + 1e-300
        basis, expected = np.c_[np.ones(len(y)), powers / mean_power], np.full(len(y), squared_errors.mean())
        for _ in range(8):  # iteratively reweighted least squares, relative to the expected squared error
            coefficients = optimize.nnls(basis * squared_errors.mean() / expected[:, None], squared_errors / expected)[
                0
            ] + [1e-9, 0]
            expected = squared_errors.mean() * basis @ coefficients
        scale = squared_errors.mean() * np.quantile(squared_errors / expected, level, method="higher")
        parameters.append(scale * coefficients / [1, mean_power])
    offset, gain = np.transpose(parameters)
    return Intervals(model, level, mean, time_constant, offset, gain)
