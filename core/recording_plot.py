"""The figure of a recording."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from vibroc.core import plotting
from vibroc.core.local_rational import estimate_response_on_lines
from vibroc.core.signals import Array, Signal

LINE_COUNT = 1500
MIN_SAMPLES_PER_INPUT = 256


def plot_recording(
    u: Array, y: Array, excitation: Array | None, dt: float, inputs: Sequence[Signal], outputs: Sequence[Signal]
) -> Figure:
    """Plot the channels in time, and the fraction of each output's power that the inputs explain linearly."""
    max_count = plotting.MAX_PLOTTED_CHANNELS
    channels = [*zip(inputs[:max_count], u.T), *zip(outputs[:max_count], y.T)]
    has_coherence = bool(inputs) and len(y) >= MIN_SAMPLES_PER_INPUT * len(inputs)
    figure, grid = plotting.create_figure(len(channels) + has_coherence, 1.5)
    for axes, (channel, samples) in zip(grid, channels):
        plotting.plot_series(axes, samples, dt)
        plotting.set_labels(axes, "time, s", channel)
    if has_coherence:
        estimate = estimate_response_on_lines([(u, y[:, :max_count], excitation)], LINE_COUNT)
        for coherence, output in zip(estimate.coherence.T, outputs):
            grid[-1].semilogx(estimate.angles / (2 * np.pi * dt), coherence, linewidth=0.9, label=output.name)
        plotting.set_labels(grid[-1], "frequency, Hz", "coherence")
        grid[-1].set_ylim(0, 1.05)
        plotting.add_legend(grid[-1])
    return figure
