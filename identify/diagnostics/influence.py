"""The sensitivity of a model's outputs to each past input sample."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from vibroc.codegen.ir.analysis import compute_receptive_field
from vibroc.codegen.runtime.virtual_machine import run_program
from vibroc.core.errors import DataError
from vibroc.core.signals import Array, Signal, require_finite

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FINITE_DIFFERENCE_STEP = 1e-5  # in standard deviations of the input


@dataclass(frozen=True, eq=False, repr=False)
class Influence:
    """`sensitivity[lag, output, input]` is the RMS derivative of an output by the input `lag` samples earlier.

    Both are in standard deviations. Lag 0 is the latest sample that the model receives.
    """

    sensitivity: Array
    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]

    def plot(self) -> Figure:
        from vibroc.core import plotting

        figure, grid = plotting.create_figure(min(len(self.outputs), plotting.MAX_PLOTTED_CHANNELS))
        for axes, output, curves in zip(grid, self.outputs, self.sensitivity.transpose(1, 2, 0)):
            for signal, curve in zip(self.inputs, curves):
                axes.plot(curve, marker="o" if len(curve) <= 40 else None, linewidth=1, label=signal.name)
            plotting.set_labels(axes, "input lag, samples", f"sensitivity of {output.name}, σ/σ")
            axes.set_ylim(bottom=0)
        plotting.add_legend(grid[0])
        return figure

    def __repr__(self) -> str:
        energy = np.sum(self.sensitivity**2, axis=(1, 2))
        return (
            f"the sensitivity over {len(energy)} lags peaks at lag {int(energy.argmax())}, "
            f"and 90% of its energy is within lag {int(np.searchsorted(energy.cumsum(), 0.9 * energy.sum()))}"
        )


def influence(model: Any, data: Any, lags: int | None = None, point_count: int = 16) -> Influence:
    """Differentiate the outputs by one input sample, by finite differences at `point_count` points in `data`.

    The default of `lags` is the model's window, or 1000 samples for a recurrent model.
    """
    program, u = getattr(model, "model", model).program, model.get_input_samples(data)
    require_finite(u, program.inputs)
    if lags is None:
        lags = min(1000, len(u) // 2) if program.recurrent else compute_receptive_field(program) + 1
    if not (point_count > 0 and 0 < lags <= len(u) // 2):
        raise DataError(
            f"point_count={point_count} and lags={lags} must be positive, and lags at most half of the {len(u)} samples"
        )
    perturbations = np.diag(FINITE_DIFFERENCE_STEP * np.where(u.std(axis=0) > 0, u.std(axis=0), 1))
    state, previous_start, derivatives, outputs = None, 0, [], []
    for start in np.unique(np.linspace(lags, len(u) - lags, point_count).astype(int)):
        state = run_program(program, u[previous_start if program.recurrent else start - lags : start], state)[0]
        previous_start, segment = start, u[start : start + lags]
        outputs.append(nominal := run_program(program, segment, state)[1])
        perturbed = [run_program(program, np.r_[segment[:1] + step, segment[1:]], state)[1] for step in perturbations]
        derivatives.append((np.stack(perturbed, axis=2) - nominal[:, :, None]) / FINITE_DIFFERENCE_STEP)
    output_std = np.maximum(np.concatenate(outputs).std(axis=0), 1e-300)[:, None]
    return Influence(np.sqrt(np.mean(np.square(derivatives), axis=0)) / output_std, program.inputs, program.outputs)
