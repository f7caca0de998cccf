"""The filters behind a controller's run-time gain for each mode. They act on the control law's limited command."""

from dataclasses import dataclass

import numpy as np

from vibroc.core.lti import Matrices
from vibroc.core.signals import Array

MAX_MODE_COUNT = 32
MAX_MODE_GAIN = 2.0


@dataclass(frozen=True, eq=False)
class ModeFilters:
    """For each mode, x = pole x + (1 - |pole|) input_weights . command, and (gain - 1) Re(readout x) output_weights
    is added to the command.

    Attributes
    ----------
    pole_parts, readout_parts
        The real and the imaginary part for each mode, as columns.
    input_weights, output_weights
        Of shape (modes, commands), in physical units.
    low, high
        The range of every gain.
    """

    pole_parts: Array
    readout_parts: Array
    input_weights: Array
    output_weights: Array
    low: float = 1.0
    high: float = 1.0

    @property
    def poles(self) -> Array:
        return np.asarray(self.pole_parts @ [1, 1j])

    def compute_band_passes(self, angles: Array) -> Array:
        """Return the response of each band-pass, with shape (angles, modes)."""
        delay, weights = np.exp(-1j * angles)[:, None], (1 - np.abs(self.poles)) * (self.readout_parts @ [1, 1j]) / 2
        return np.asarray(weights / (1 - self.poles * delay) + weights.conj() / (1 - self.poles.conj() * delay))

    def build_matrices(self, gains: Array) -> Matrices:
        """Return the state-space system from the law's command to the filtered one."""
        real, imaginary = (np.diag(part) for part in self.pole_parts.T)
        a = np.block([[real, -imaginary], [imaginary, real]])
        b = np.vstack([(1 - np.abs(self.poles))[:, None] * self.input_weights, np.zeros(self.input_weights.shape)])
        c = np.hstack([self.output_weights.T * (gains - 1) * part for part in (self.readout_parts * [1, -1]).T])
        return a, b, c @ a, np.eye(len(c)) + c @ b

    def is_valid(self, output_count: int) -> bool:
        count, arrays = (
            len(self.pole_parts),
            (self.pole_parts, self.readout_parts, self.input_weights, self.output_weights),
        )
        return (
            [array.shape for array in arrays] == [(count, 2)] * 2 + [(count, output_count)] * 2
            and 0 < count <= MAX_MODE_COUNT
            and 0 <= self.low <= 1 <= self.high <= MAX_MODE_GAIN
            and all(np.isfinite(array).all() for array in arrays)
            and bool((np.abs(self.poles) < 1).all() and self.input_weights.any(axis=1).all())
        )
