"""Tests whether a lower held-out error than the linear fit's is more than chance.

Drift has few degrees of freedom, and is much the same in a held-out block as in the training samples around it. Under
a sweep or an impact, a nonlinear model can reproduce some of it from the response's envelope, and so lower the error
by a large fraction. That gain lies in a few spectral lines, where a real nonlinearity's is spread over many.
"""

from functools import cached_property

import numpy as np
from scipy import fft

from vibroc.codegen.ir.program import Program
from vibroc.core.signals import Array
from vibroc.identify.dataset import Dataset

MIN_Z_SCORE = 3.0
NOT_SIGNIFICANT = "no significant improvement"  # the reason for a rejection


class SignificanceTest:
    """A paired test of programs against `reference`, the linear fit, on the spectral lines of the held-out errors."""

    def __init__(self, dataset: Dataset, reference: Program) -> None:
        self._dataset, self._reference = dataset, reference
        self._z_scores: dict[Program, float] = {}

    def _compute_line_powers(self, program: Program) -> Array:
        """Return the squared cosine transform of each block's errors, without the block's mean."""
        blocks = self._dataset.compute_held_out_blocks(program)
        return np.concatenate([fft.dct(block, axis=0, norm="ortho")[1:] ** 2 for block in blocks if len(block)])

    @cached_property
    def _reference_powers(self) -> Array:
        return self._compute_line_powers(self._reference)

    def _compute_z_score(self, program: Program) -> float:
        """Each line's gain is within ±1. If neither model is better, its sign is random, and the score is normal."""
        with np.errstate(all="ignore"):
            powers, reference_powers = self._compute_line_powers(program), self._reference_powers
            # The mean power keeps lines that hardly add to the error from outweighing those that do.
            gains = (reference_powers - powers) / (reference_powers + powers + reference_powers.mean())
            return float(gains.sum() / np.linalg.norm(gains))

    def is_significant(self, program: Program) -> bool:
        """Return whether `program` is significantly better than the reference."""
        if program not in self._z_scores:
            self._z_scores[program] = self._compute_z_score(program)
        return self._z_scores[program] > MIN_Z_SCORE
