"""Detects a model that has memorised the one period of a repeated excitation.

Parts of every period are held out, but a resonance rings into them from the training samples before. A model that
reproduces those samples therefore lowers the held-out error too. It does not lower the part that is new there: the
error's innovations.
"""

from functools import cached_property

import numpy as np
from scipy import linalg, signal

from vibroc.codegen.ir.program import Program
from vibroc.core.signals import Array
from vibroc.identify.dataset import MIN_HELD_OUT_PERIOD, Dataset, compute_mean_square
from vibroc.identify.selection import is_clearly_lower

WHITENING_ORDER = 32
WHITENING_FLOOR = 0.1  # of the error's mean density, so that a band with hardly any error is not amplified


def _fit_whitening_filter(errors: Array) -> Array:
    """Return the prediction error filter of `errors`, by the Yule-Walker equations."""
    correlation = signal.correlate(errors, errors)[len(errors) - 1 :][: WHITENING_ORDER + 1]
    correlation[0] = (1 + WHITENING_FLOOR) * correlation[0] + 1e-300
    return np.r_[1, -linalg.solve_toeplitz(correlation[:-1], correlation[1:])]


class MemorisationTest:
    """Compares programs with `reference`, the linear fit, on the periodic runs of `dataset`."""

    def __init__(self, dataset: Dataset, reference: Program) -> None:
        self._dataset, self._reference = dataset, reference
        self._runs = [run for run in dataset.runs if (run.period or 0) >= MIN_HELD_OUT_PERIOD]

    def _simulate_errors(self, program: Program) -> tuple[Array, Array]:
        """Return the errors after the first fifth of each run, without their mean, and the held-out mask."""
        errors = [self._dataset.compute_errors(program, run)[len(run.u) // 5 :] for run in self._runs]
        masks = [run.held_out[len(run.u) // 5 :] for run in self._runs]
        return np.concatenate([part - part.mean(axis=0) for part in errors]), np.concatenate(masks)

    @cached_property
    def _filters(self) -> list[Array]:
        return [_fit_whitening_filter(column) for column in self._simulate_errors(self._reference)[0].T]

    def _measure_errors(self, program: Program) -> tuple[float, float]:
        """Return the held-out mean squares of the error and of its innovations."""
        with np.errstate(all="ignore"):
            errors, is_held_out = self._simulate_errors(program)
            innovations = np.column_stack([signal.lfilter(taps, 1, x) for taps, x in zip(self._filters, errors.T)])
        return compute_mean_square([errors[is_held_out]]), compute_mean_square([innovations[is_held_out]])

    @cached_property
    def _reference_errors(self) -> tuple[float, float]:
        return self._measure_errors(self._reference)

    def is_memorised(self, program: Program) -> bool:
        """Return whether `program` has a lower held-out error than the reference, but no lower innovations."""
        if not self._runs or program.linear:
            return False
        (error, innovation), (reference_error, reference_innovation) = (
            self._measure_errors(program),
            self._reference_errors,
        )
        return is_clearly_lower(error, reference_error) and innovation >= reference_innovation
