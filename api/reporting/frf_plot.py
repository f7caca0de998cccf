"""The figure of a fit's measured and modelled FRF, with its error bound."""

import itertools

import numpy as np
from matplotlib.figure import Figure

from vibroc.codegen.model.fit_info import ErrorBound, MeasuredFrf
from vibroc.codegen.model.model import Model
from vibroc.codegen.runtime import dynamics
from vibroc.core import plotting
from vibroc.core.lti import compute_frequency_response, make_resonance_grid

PHASE_TICKS = (-180, -90, 0, 90, 180)


def plot_frf(model: Model, measured: MeasuredFrf, bound: ErrorBound | None) -> Figure:
    """Plot the magnitude and phase of the first input-output pairs, up to the Nyquist frequency."""
    to_hz, system = 1 / (2 * np.pi * model.dt), dynamics.linearise_program(model.program)
    lowest_angle = measured.frequency_hz[measured.frequency_hz > 0].min() / to_hz
    angles = np.r_[np.geomspace(lowest_angle, np.pi, 600), make_resonance_grid(np.linalg.eigvals(system[0]), 11, 2.5)]
    angles = np.sort(angles[angles >= lowest_angle])
    modelled, frf = compute_frequency_response(system, angles), measured.real + 1j * measured.imag
    # The diagonal comes first, since those pairs are usually collocated.
    pairs = sorted(itertools.product(*map(range, frf.shape[1:])), key=lambda pair: pair[0] != pair[1])
    figure, grid = plotting.create_figure(2 * min(len(pairs), plotting.MAX_PLOTTED_CHANNELS), 2.0)
    for magnitude_axes, phase_axes, (row, column) in zip(grid[::2], grid[1::2], pairs):
        for axes, transform in ((magnitude_axes, np.abs), (phase_axes, lambda x: np.angle(x, deg=True))):
            points = measured.frequency_hz, transform(frf[:, row, column])
            axes.semilogx(*points, ".", markersize=2.5, label="measured", rasterized=True)
            axes.semilogx(angles * to_hz, transform(modelled[:, row, column]), linewidth=0.9, label="model")
            axes.set_xlim(lowest_angle * to_hz, np.pi * to_hz)
        peak = np.abs(frf[:, row, column]).max() or 1.0
        if bound:
            magnitude = bound.magnitude[:, row, column]
            magnitude_axes.fill_between(bound.frequency_hz, 1e-6 * peak, magnitude, color="0.85", label="error bound")
        magnitude_axes.set(yscale="log", ylim=(1e-5 * peak, 10 * peak))
        phase_axes.set_yticks(PHASE_TICKS)
        plotting.set_labels(magnitude_axes, "", f"{model.outputs[row].name} / {model.inputs[column].name}")
        plotting.set_labels(phase_axes, "frequency, Hz", "phase, °")
    plotting.add_legend(grid[0])
    return figure
