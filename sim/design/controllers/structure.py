"""The structure that all designed controllers share, and its derivatives.

K(z) = H(z) (D + sum over sections of Re-symmetrised c b (1 - |p|) z / (z - p)), where H is a first-order high-pass in
series with a second-order low-pass. Every value of the parameters gives a stable controller.
"""

import cmath
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import signal

from vibroc.core.lti import Matrices, connect_series
from vibroc.core.modal_form import ModalForm
from vibroc.core.signals import Array

MIN_DECAY_RATIO = 0.02  # of a pole's decay rate to its frequency, which is nearly its damping ratio
FINITE_DIFFERENCE_STEP = 1e-5


class Parameters(NamedTuple):
    """The parts of a parameter vector.

    Attributes
    ----------
    log_angles, log_decays
        For each section, the logarithms of its pole's angle and of its decay ratio above `MIN_DECAY_RATIO`.
    actuation, sensing
        The vectors c and b of each section, with shape (2, sections, channels): real and imaginary parts.
    direct
        The matrix D.
    band_pass
        The logarithms of the high-pass corner above its minimum, and of the low-pass corner and damping ratio.
    """

    log_angles: Array
    log_decays: Array
    actuation: Array
    sensing: Array
    direct: Array
    band_pass: Array

    def to_vector(self) -> Array:
        return np.concatenate([np.ravel(part) for part in self])


def _compute_log_poles(log_angles: Array, log_decays: Array) -> Array:
    return np.asarray(np.exp(log_angles) * (1j - MIN_DECAY_RATIO - np.exp(log_decays)))


@dataclass(frozen=True, eq=False)
class ControlLaw:
    """A family of controllers between the scaled signals.

    Attributes
    ----------
    start
        The initial parameters.
    is_free
        Whether each element of the flattened parameters is tuned.
    unit_gain
        The gain that gives a loop gain of 1 at the highest resonance. It is the smallest step scale of every section:
        a weak mode's own unit gain would break the limits elsewhere, and force the steps of all parameters towards 0.
    min_highpass_angle
        The lowest corner of the high-pass. With 0 there is no high-pass.
    is_strictly_proper
        The command lags by one more sample, which avoids an algebraic loop.
    """

    start: Parameters
    is_free: Array
    unit_gain: float
    min_highpass_angle: float
    is_strictly_proper: bool

    def split_vector(self, vector: Array) -> Parameters:
        parts, offset = [], 0
        for part in self.start:
            parts.append(vector[offset : offset + part.size].reshape(part.shape))
            offset += part.size
        return Parameters(*parts)

    def mark_pole_parameters(self) -> Array:
        """Return 1 for each element of a parameter vector that is the logarithm of a pole's property, and else 0."""
        marks = self.split_vector(np.ones(len(self.is_free)))
        marks.actuation[:] = marks.sensing[:] = marks.direct[:] = 0
        return marks.to_vector()

    def scale_gain(self, vector: Array, gain: float) -> Array:
        parameters = self.split_vector(vector)
        return parameters._replace(sensing=gain * parameters.sensing, direct=gain * parameters.direct).to_vector()

    def compute_step_scales(self, vector: Array) -> Array:
        """Return, for each free parameter, the step that changes its section's response by about its own size."""
        parameters = self.split_vector(vector)
        sensing = np.hypot(np.linalg.norm(parameters.sensing, axis=(0, 2)), self.unit_gain)
        scales = Parameters(
            np.minimum(MIN_DECAY_RATIO + np.exp(parameters.log_decays), 1),
            np.ones_like(parameters.log_decays),
            np.broadcast_to(np.linalg.norm(parameters.actuation, axis=(0, 2))[:, None], parameters.actuation.shape),
            np.broadcast_to(sensing[:, None], parameters.sensing.shape),
            np.full(parameters.direct.shape, np.hypot(np.linalg.norm(parameters.direct), self.unit_gain)),
            np.ones(3),
        )
        return np.asarray(scales.to_vector()[self.is_free])

    def _compute_filter_poles(self, band_pass: Array) -> tuple[float, complex, complex]:
        """Return the high-pass pole, and the two low-pass poles, which are real for a damping ratio above 1."""
        corner, angle, damping = self.min_highpass_angle * (1 + math.exp(band_pass[0])), *map(math.exp, band_pass[1:])
        ratio = (damping := damping + MIN_DECAY_RATIO) + cmath.sqrt(damping**2 - 1)
        return math.exp(-corner), cmath.exp(-angle * ratio), cmath.exp(-angle / ratio)

    def _compute_filter_response(self, band_pass: Array, z: Array) -> Array:
        highpass_pole, first, second = self._compute_filter_poles(band_pass)
        response = (1 - first) * (1 - second) * (z if self.is_strictly_proper else z * z) / ((z - first) * (z - second))
        return response * (z - 1) / (z - highpass_pole) if self.min_highpass_angle else response

    def compute_response(self, vector: Array, z: Array) -> Array:
        """Return K at the points `z`, with shape (points, commands, measurements)."""
        parameters = self.split_vector(vector)
        poles, c, b = _get_sections(parameters)
        residues = (c[:, :, None] * b[:, None]).reshape(len(poles), parameters.direct.size) * (1 - np.abs(poles))[
            :, None
        ]
        sections = (1 / (z[:, None] - poles)) @ residues + (1 / (z[:, None] - poles.conj())) @ residues.conj()
        unfiltered = (z[:, None] * sections).reshape(len(z), *parameters.direct.shape) + parameters.direct
        return np.asarray(unfiltered * self._compute_filter_response(parameters.band_pass, z)[:, None, None])

    def compute_jacobian(self, vector: Array, z: Array, adjoints: Array) -> Array:
        """Return the derivatives of Re trace(adjoint K(z)) by the free parameters, with one row for each point."""
        parameters = self.split_vector(vector)
        poles, c, b = _get_sections(parameters)
        filter_response = self._compute_filter_response(parameters.band_pass, z)
        adjoints = adjoints * filter_response[:, None, None]
        # A section's conjugate half has the same derivative as the section, at the conjugate point and adjoint.
        halves = [(point[:, None], adjoint) for point, adjoint in ((z, adjoints), (z.conj(), adjoints.conj()))]
        by_c: Array | float = 0.0
        by_b: Array | float = 0.0
        by_log_pole: Array | float = 0.0
        section_traces = []
        for point, adjoint in halves:
            resolvent = 1 / (point - poles)
            response = (1 - np.abs(poles)) * point * resolvent
            toward_c = np.tensordot(adjoint, b, (1, 1)).transpose(0, 2, 1) * response[:, :, None]
            by_c, by_b = (
                by_c + toward_c,
                by_b + np.tensordot(adjoint, c, (2, 1)).transpose(0, 2, 1) * response[:, :, None],
            )
            section_traces.append(np.sum(toward_c * c, axis=2))
            by_log_pole = by_log_pole + section_traces[-1] * poles * resolvent
        by_decay = -(section_traces[0] + section_traces[1]).real * np.abs(poles) / (1 - np.abs(poles))
        log_poles = _compute_log_poles(parameters.log_angles, parameters.log_decays)
        decay_steps = -np.exp(parameters.log_angles + parameters.log_decays)
        trace = (section_traces[0] + section_traces[1].conj()).sum(axis=1) + np.einsum(
            "rij,ji->r", adjoints, parameters.direct
        )
        filter_steps = [
            self._compute_filter_response(parameters.band_pass + step, z)
            - self._compute_filter_response(parameters.band_pass - step, z)
            for step in FINITE_DIFFERENCE_STEP * np.eye(3)
        ]
        columns: list[Array] = [
            np.real(by_log_pole * log_poles) + by_decay * log_poles.real,
            (np.real(by_log_pole) + by_decay) * decay_steps,
            *(np.real(factor * np.asarray(derivative)) for derivative in (by_c, by_b) for factor in (1, 1j)),
            adjoints.real.transpose(0, 2, 1),
            (np.transpose(filter_steps) * (trace / filter_response)[:, None]).real / (2 * FINITE_DIFFERENCE_STEP),
        ]
        return np.hstack([column.reshape(len(z), -1) for column in columns])[:, self.is_free]

    def build_matrices(self, vector: Array) -> Matrices:
        """Return the controller as a state-space system. The filter acts on the side with fewer channels."""
        parameters = self.split_vector(vector)
        (poles, c, b), direct = _get_sections(parameters), parameters.direct
        sections = np.zeros((0, 0)), np.zeros((0, direct.shape[1])), np.zeros((len(direct), 0)), direct
        if poles.size:
            c = 2 * c.T * (1 - np.abs(poles))
            sections = *ModalForm(poles, b, c * poles).to_matrices(), direct + (c @ b).real
        highpass_pole, first, second = self._compute_filter_poles(parameters.band_pass)
        gain = ((1 - first) * (1 - second)).real
        numerator = [gain, 0.0] if self.is_strictly_proper else [gain, 0.0, 0.0]
        band_pass = signal.tf2ss(np.divide(numerator, gain), [1, -(first + second).real, (first * second).real])
        band_pass = band_pass[0], gain * band_pass[1], band_pass[2], gain * band_pass[3]
        if self.min_highpass_angle:
            highpass = np.array([[highpass_pole]]), np.array([[1 - highpass_pole]]), -np.eye(1), np.eye(1)
            band_pass = connect_series(highpass, band_pass)
        a, b, c, d = (np.kron(np.eye(min(direct.shape)), matrix) for matrix in band_pass)
        if len(direct) < direct.shape[1]:
            return connect_series(sections, (a, b, c, d))
        return connect_series((a, b, c, d), sections)


def _get_sections(parameters: Parameters) -> tuple[Array, Array, Array]:
    """Return each section's pole, and its complex vectors c and b as rows."""
    poles = np.exp(_compute_log_poles(parameters.log_angles, parameters.log_decays))
    c, b = (part[0] + 1j * part[1] for part in (parameters.actuation, parameters.sensing))
    return poles, c, b
