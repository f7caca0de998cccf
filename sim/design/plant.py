"""One linear plant as its controller sees it: scaled, at the controller's rate, and behind the loop delay."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from vibroc.core.errors import ModelError
from vibroc.core.lti import (
    Matrices,
    compute_frequency_response,
    find_resonant_poles,
    sample_with_delay,
    truncate_balanced,
)
from vibroc.core.modal_form import ModalForm, to_modal_form
from vibroc.core.signals import Array

MIN_RELATIVE_PEAK = 0.003  # of a listed resonance, to the highest
PEAK_BANDWIDTH = 0.1  # a mode's peak is the largest gain within this fraction of its frequency
MAX_ORDER = 300
MAX_NEGATIVE_DAMPING = 0.01
LAG_CANDIDATES = np.arange(-0.3, 8 * np.pi, 0.02)  # radians, at the mean frequency of the resonances
LAG_PENALTY = 0.02  # per radian, so that of several lags that explain the phases the smallest is taken


@dataclass(frozen=True)
class Resonance:
    """A lightly damped mode.

    Attributes
    ----------
    angle
        The frequency in radians per controller sample.
    peak
        The mode's own contribution to the scaled gain from the disturbances to the performance outputs.
    mode_index
        Its index in the `factors` of `GeneralisedPlant`.
    """

    frequency_hz: float
    damping: float
    angle: float
    peak: float
    mode_index: int


class PlantResponse(NamedTuple):
    """Frequency responses from the commands u and disturbances d to the measurements y and performance outputs z."""

    yu: Array
    yd: Array
    zu: Array
    zd: Array


@dataclass(frozen=True, eq=False)
class GeneralisedPlant:
    """The inputs are the commands and then the disturbances; the outputs, the measurements and then the performance.

    The plant is a sum of resonant poles and a `residual` system, at the model's rate. Poles that overlap form one
    mode. Methods take `factors`, which scale each mode's frequency and keep its damping ratio and static gain.
    The model's own filters and delays stay in place, so a mode that moves takes on their phase at its new frequency.

    Attributes
    ----------
    log_poles
        The logarithm of each resonant pole, with a positive imaginary and a negative real part.
    original_log_poles
        The same before marginally unstable poles were reflected.
    input_shapes, output_shapes
        Of shapes (poles, inputs) and (outputs, poles). The real part of their product is the static gain.
    mode_indices
        The mode of each pole.
    group_delay
        Of the filters and delays within the model, in its samples.
    """

    log_poles: Array
    original_log_poles: Array
    input_shapes: Array
    output_shapes: Array
    mode_indices: Array
    group_delay: float
    residual: Matrices
    command_count: int
    measurement_count: int
    rate_ratio: int
    delay: float
    dt: float

    @property
    def mode_count(self) -> int:
        return int(self.mode_indices.max(initial=-1)) + 1

    @property
    def has_feedthrough(self) -> bool:
        return not self.delay and bool(self.residual[3][: self.measurement_count, : self.command_count].any())

    @cached_property
    def poles(self) -> Array:
        """At the controller's rate, without those of the delay and with one of each resonant pair."""
        return np.r_[np.exp(self.log_poles), np.linalg.eigvals(self.residual[0])] ** self.rate_ratio

    @cached_property
    def mode_log_poles(self) -> Array:
        """For each mode, the logarithm of its sharpest pole at the controller's rate, without aliasing."""
        groups = (self.log_poles[self.mode_indices == index] for index in range(self.mode_count))
        return self.rate_ratio * np.array([group[group.real.argmax()] for group in groups], complex)

    @cached_property
    def resonances(self) -> tuple[Resonance, ...]:
        """The modes below the controller's Nyquist frequency that show in the performance outputs, lowest first."""
        resonances = []
        for index, log_pole in enumerate(self.mode_log_poles.tolist()):
            response = self._sum_poles(self.mode_indices == index, np.array([log_pole.imag]), 1.0)
            frequency_hz, damping = abs(log_pole) / (2 * np.pi * self.dt), -log_pole.real / abs(log_pole)
            peak = float(np.linalg.norm(self._split_response(response).zd))
            resonances += (
                [Resonance(frequency_hz, damping, log_pole.imag, peak, index)] if log_pole.imag < np.pi else []
            )
        max_peak = max((mode.peak for mode in resonances), default=0)
        return tuple(mode for mode in resonances if mode.peak > MIN_RELATIVE_PEAK * max_peak)

    @cached_property
    def max_loop_peak(self) -> float:
        """The highest of the resonances' own peaks from the commands to the measurements, with a positive floor."""
        return max(1e-150, *(float(np.linalg.norm(self.compute_peak_response(mode), 2)) for mode in self.resonances))

    @cached_property
    def _sampled_residual(self) -> Matrices:
        """Without the whole samples of the delay."""
        return sample_with_delay(self.residual, self.rate_ratio, self.delay % 1, self.command_count)

    def _split_response(self, response: Array) -> PlantResponse:
        rows, columns = self.measurement_count, self.command_count
        measured, performance = response[:, :rows], response[:, rows:]
        return PlantResponse(
            measured[..., :columns], measured[..., columns:], performance[..., :columns], performance[..., columns:]
        )

    def _compute_shape_factors(self, factors: Array | float, selection: Array | slice = slice(None)) -> Array:
        """Return what multiplies the shapes of the selected poles if `factors` scale their frequencies."""
        return np.asarray(np.exp(-1j * self.group_delay * self.log_poles[selection].imag * (factors - 1)))

    def _sum_poles(
        self, selection: Array | slice, angles: Array, factors: Array | float, is_loop: bool = False
    ) -> Array:
        """Return the response of the selected poles. `factors` broadcasts to (angles, selected poles)."""
        log_poles = self.rate_ratio * self.log_poles[selection] * factors
        outputs, inputs = self.output_shapes[:, selection], self.input_shapes[selection]
        if is_loop:
            outputs, inputs = outputs[: self.measurement_count], inputs[:, : self.command_count]
        z, poles = np.exp(1j * angles)[:, None], np.exp(log_poles)
        rotations = self._compute_shape_factors(factors, selection)
        partial_poles = np.exp((1 - self.delay % 1) * log_poles) if self.delay % 1 else poles

        def sum_residues(partial: Array, columns: Array) -> Array:
            residues = (outputs.T[:, :, None] * columns[:, None]).reshape(
                len(columns), len(outputs) * columns.shape[1]
            ) / 2
            current, previous = rotations * (1 - partial), rotations * (partial - poles)
            direct = (current + previous / z) / (z - poles)
            mirrored = (current.conj() + previous.conj() / z) / (z - poles.conj())
            return (direct @ residues + mirrored @ residues.conj()).reshape(len(z), len(outputs), columns.shape[1])

        commanded = sum_residues(partial_poles, inputs[:, : self.command_count]) / z[:, None] ** int(self.delay)
        if is_loop:
            return commanded
        return np.concatenate([commanded, sum_residues(poles, inputs[:, self.command_count :])], axis=2)

    def compute_response(self, angles: Array, factor: Array | float = 1.0) -> PlantResponse:
        """Return the response with the frequencies scaled by `factor`, which broadcasts to (angles, poles)."""
        residual = compute_frequency_response(self._sampled_residual, angles)
        residual[..., : self.command_count] *= np.exp(-1j * int(self.delay) * angles)[:, None, None]
        return self._split_response(residual + self._sum_poles(slice(None), angles, factor))

    def compute_mode_response(self, mode_index: int, angles: Array, factors: Array) -> Array:
        """Return one mode's part of `yu`, with its own frequency factor at each angle."""
        return self._sum_poles(self.mode_indices == mode_index, angles, factors[:, None], is_loop=True)

    def find_band_masks(self, angles: Array) -> Array:
        """Return, with shape (resonances, angles), whether each angle is within `PEAK_BANDWIDTH` of each resonance."""
        return np.abs(angles / np.array([[mode.angle] for mode in self.resonances]) - 1) <= PEAK_BANDWIDTH

    def find_nearest_resonance(self, frequency_hz: float) -> int:
        """Return an index into `resonances`."""
        return int(np.abs(np.log([mode.frequency_hz / frequency_hz for mode in self.resonances])).argmin())

    def compute_peak_response(self, mode: Resonance) -> Array:
        """Return the mode's own part of `yu` at its resonance."""
        return np.asarray(self.compute_mode_response(mode.mode_index, np.array([mode.angle]), np.ones(1))[0])

    def build_matrices(self, factors: Array | None = None, is_original: bool = False) -> Matrices:
        """Return the state-space system between all inputs and outputs, at the model's rate and without the delay."""
        if not self.log_poles.size:
            return self.residual
        pole_factors = 1.0 if factors is None else factors[self.mode_indices]
        poles = np.exp((self.original_log_poles if is_original else self.log_poles) * pole_factors)
        input_shapes = self.input_shapes * (self._compute_shape_factors(pole_factors) * (1 - poles))[:, None]
        modal, (a, b, c, d) = ModalForm(poles, input_shapes, self.output_shapes).to_matrices(), self.residual
        return linalg.block_diag(modal[0], a), np.vstack([modal[1], b]), np.hstack([modal[2], c]), d

    def build_loop_matrices(self, factors: Array | None = None, is_original: bool = False) -> Matrices:
        """Return the state-space system from the commands to the measurements, with the delay."""
        (a, b, c, d), rows, columns = (
            self.build_matrices(factors, is_original),
            self.measurement_count,
            self.command_count,
        )
        return sample_with_delay(
            (a, b[:, :columns], c[:rows], d[:rows, :columns]), self.rate_ratio, self.delay, columns
        )

    def scale_frequencies(self, factor: float) -> GeneralisedPlant:
        return replace(
            self,
            log_poles=factor * self.log_poles,
            original_log_poles=factor * self.original_log_poles,
            input_shapes=self.input_shapes * self._compute_shape_factors(factor)[:, None],
        )


def _estimate_group_delay(log_poles: Array, input_shapes: Array, output_shapes: Array) -> float:
    """Return the delay in samples that best explains the phases of the shapes.

    A structure's own shapes are real, or imaginary for a velocity. Squaring them removes their signs.
    """
    squares = (
        np.sum(input_shapes**2, axis=1) * np.sum(output_shapes**2, axis=0) / np.abs(log_poles.real / log_poles) ** 2
    )
    weights = np.abs(squares) ** 0.25
    if not weights.any():
        return 0.0
    delays = LAG_CANDIDATES / np.average(log_poles.imag, weights=weights)
    agreement = np.abs(np.cos(np.angle(squares) + 2 * np.outer(delays, log_poles.imag)) @ weights) / weights.sum()
    return float(delays[np.argmax(agreement - LAG_PENALTY * np.abs(LAG_CANDIDATES))])


def build_generalised_plant(
    system: Matrices, command_count: int, measurement_count: int, rate_ratio: int, delay: float, dt: float
) -> GeneralisedPlant:
    """Split `system`, which runs `rate_ratio` times as fast as the controller with sample time `dt`, into modes."""
    if len(system[0]) > MAX_ORDER and np.abs(np.linalg.eigvals(system[0])).max() < 1:
        system = truncate_balanced(system, 1e-7, MAX_ORDER)
    a, b, c, d = system
    form = to_modal_form(a, b, c, cluster_tolerance=0.0)
    log_poles = np.log(np.where(form.poles == 0, 1e-300, form.poles).astype(complex))
    is_resonant = find_resonant_poles(form.poles)
    residual = np.zeros((0, 0)), b[:0], c[:, :0]
    if form.block or not is_resonant.all():
        residual = ModalForm(
            form.poles[~is_resonant], form.b[~is_resonant], form.c[:, ~is_resonant], form.block
        ).to_matrices()
    indices = np.flatnonzero(is_resonant)[np.argsort(log_poles[is_resonant].imag)]
    original = log_poles[indices]
    is_residual_stable = np.abs(np.linalg.eigvals(residual[0])).max(initial=0) < 1 - 1e-12
    if not is_residual_stable or (original.real > MAX_NEGATIVE_DAMPING * original.imag).any():
        raise ModelError("the model is unstable or drifts at its operating point, so it has no peaks: fit 'modal'")
    # A fit cannot distinguish very light damping from zero or slightly negative damping.
    stable = np.where(
        original.real < -1e-12, original, 1j * original.imag - np.maximum(original.real, 1e-4 * original.imag)
    )
    is_separate = np.diff(stable.imag) > -np.maximum(stable.real[1:], stable.real[:-1])
    mode_indices = np.cumsum(np.r_[0, is_separate])[: len(stable)]
    input_shapes = form.b[indices] / (1 - form.poles[indices])[:, None]
    group_delay = _estimate_group_delay(stable, input_shapes[:, :command_count], form.c[:measurement_count, indices])
    return GeneralisedPlant(
        stable, original, input_shapes, form.c[:, indices], mode_indices, group_delay, (*residual, d),
        command_count, measurement_count, rate_ratio, delay, dt,
    )  # fmt: skip
