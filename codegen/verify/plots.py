"""The figure of a verification: the quantisation noise spectrum and the headroom."""

import numpy as np
from matplotlib.figure import Figure

from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.ir.program import BITS, Linear, Program
from vibroc.codegen.quantise.calibration import Calibration
from vibroc.codegen.runtime import virtual_machine
from vibroc.core.plotting import MAX_PLOTTED_CHANNELS, add_legend, create_figure, plot_spectra, set_labels
from vibroc.core.signals import Array


def plot_quantisation(
    float_program: Program, quantised: Program, calibration: Calibration, u: Array, y: Array
) -> Figure:
    """Plot the quantisation noise spectrum of the output `y`, and each affine result's headroom above its peak."""
    reference = virtual_machine.run_program(float_program, u)[1]
    affine_names = [
        op.out
        for op in float_program.producers.values()
        if isinstance(op, Linear) and op.out in quantised.values and get_format(quantised).is_integer
    ]
    figure, grid = create_figure(min(len(float_program.outputs), MAX_PLOTTED_CHANNELS) + bool(affine_names), 2.2)
    for axes, actual, expected, output in zip(
        grid[: -1 if affine_names else None], y.T, reference.T, float_program.outputs
    ):
        plot_spectra(axes, {"float model": expected, "quantisation noise": actual - expected}, float_program.dt, output)
    add_legend(grid[0])
    if affine_names:
        values = [quantised.values[name] for name in affine_names]
        peaks = [
            np.abs(value.to_stored(calibration.value_ranges[name][:2])).max()
            for name, value in zip(affine_names, values)
        ]
        widths = np.array([BITS[value.type] - 1 for value in values])
        used, positions = np.clip(np.log2(np.maximum(peaks, 1)), 0, widths), 1 + np.arange(len(affine_names))
        grid[-1].bar(positions, used, label="used in calibration")
        grid[-1].bar(positions, widths - used, bottom=used, color="0.8", label="headroom")
        grid[-1].xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        set_labels(grid[-1], "affine operation, in the order of the C", "bits")
        add_legend(grid[-1])
    return figure
