"""Figures of signals and of models. Each is one column of axes, so that it is legible at any width."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import signal

from vibroc.core.signals import Array, Signal

MAX_PLOTTED_CHANNELS = 4
MAX_PLOTTED_POINTS = 1200
LEGEND_WIDTH = 42  # characters that fit a phone's width


def create_figure(row_count: int, height: float = 1.9) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9, 0.6 + height * row_count), layout="constrained")
    grid = list(figure.subplots(row_count, squeeze=False)[:, 0])
    for axes in grid:
        axes.grid(alpha=0.3)
    return figure, grid


def set_labels(axes: Axes, x: str, y: object) -> None:
    """Set the axis labels. `y` may be a channel name, so it is never parsed as mathtext."""
    axes.set_xlabel(x)
    axes.set_ylabel(str(y), parse_math=False)


def add_legend(axes: Axes) -> None:
    label_length = max(map(len, axes.get_legend_handles_labels()[1]), default=1)
    column_count = int(np.clip(LEGEND_WIDTH // label_length, 1, 3))
    legend = axes.legend(
        loc="lower right", bbox_to_anchor=(1, 0.98), ncols=column_count, frameon=False, handlelength=1, columnspacing=1
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def plot_series(axes: Axes, x: Array, dt: float, name: str | None = None, start: int = 0) -> None:
    """Plot `x` against time. A long series is drawn as the envelope of its minima and maxima."""
    if len(x) <= 2 * MAX_PLOTTED_POINTS:
        axes.plot((start + np.arange(len(x))) * dt, x, linewidth=0.8, label=name)
        return
    starts = np.linspace(0, len(x), MAX_PLOTTED_POINTS, endpoint=False).astype(int)
    low, high = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
    axes.fill_between((start + starts) * dt, low, high, label=name, edgecolor="face", linewidth=0.5)


def choose_segment_length(sample_count: int) -> int:
    return int(np.clip(sample_count // 8, min(sample_count, 16), 1 << 15))


def decimate_spectrum(hz: Array, values: Array) -> tuple[Array, Array]:
    """Return the spectrum without line 0, averaged onto a logarithmic grid where its lines are denser."""
    starts = np.unique(np.geomspace(1, len(hz), MAX_PLOTTED_POINTS, endpoint=False).astype(int))
    counts = np.diff(starts, append=len(hz))
    return np.add.reduceat(hz, starts) / counts, np.add.reduceat(values, starts) / counts


def plot_spectra(axes: Axes, series: dict[str, Array], dt: float, channel: Signal) -> None:
    for name, x in series.items():
        hz, density = decimate_spectrum(*signal.welch(x, 1 / dt, nperseg=choose_segment_length(len(x))))
        axes.loglog(hz, np.where(density > 0, np.sqrt(density), np.nan), linewidth=0.9, label=name)
    set_labels(axes, "frequency, Hz", f"{channel.name} [{channel.unit or '1'}/√Hz]")


def plot_comparison(measured: Array, simulated: Array, outputs: Sequence[Signal], dt: float) -> Figure:
    """Plot, for each output, a segment around the largest response and the spectra of the whole run."""
    figure, grid = create_figure(2 * min(len(outputs), MAX_PLOTTED_CHANNELS))
    for time_axes, frequency_axes, y, prediction, output in zip(
        grid[::2], grid[1::2], measured.T, simulated.T, outputs
    ):
        mean_period = 2 * len(y) / (1 + np.diff(y > y.mean()).sum())
        length = int(np.clip(30 * mean_period, 200, 2 * MAX_PLOTTED_POINTS))
        start = max(0, min(int(np.abs(y - y.mean()).argmax()) - length // 4, len(y) - length))
        series = {"measured": y, "simulated": prediction, "error": y - prediction}
        for name, x in series.items():
            plot_series(time_axes, x[start : start + length], dt, name, start)
        time_axes.lines[0].set_linewidth(2)
        set_labels(time_axes, "time, s", output)
        plot_spectra(frequency_axes, series, dt, output)
    add_legend(grid[0])
    return figure
