"""The trackers of a tone canceller. Their signals are scaled so that the trip level of the measurements is about 1."""

from collections.abc import Sequence
from itertools import batched, chain, zip_longest

import numpy as np

from vibroc.codegen.ir.parameters import Parameter
from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.model.adaptive_info import ToneSchedule
from vibroc.core.signals import Array
from vibroc.sim.adaptive import tone_schedule
from vibroc.sim.adaptive.filters import split_elements

SIGNAL_LIMIT = 4.0


def _interleave_operands(left: Sequence[Ref], right: Sequence[Ref]) -> list[Ref]:
    return list(chain.from_iterable(zip(left, right)))


def to_position(schedule: ToneSchedule, angles: Array | float) -> Array:
    """Return the table coordinate of `angles`: the normalised frequency, from -1 to 1 over `schedule.angles`."""
    return np.asarray(2 * (angles - schedule.angles[0]) / np.ptp(schedule.angles) - 1)


class Trackers:
    """A harmonic observer of `disturbance`: one complex phasor estimate for each tone and sensor.

    `step_size` and each tone's element of `bandwidth_factors` multiply the bandwidth that `schedule` gives.

    Attributes
    ----------
    residual
        The innovation of each sensor: `disturbance` minus the real parts of the predicted phasors.
    phasors
        After the present sample's correction: for each sensor the real parts, and then for each the imaginary parts.
    amplitudes
        The approximate Euclidean norm of each tone's phasors over the sensors.
    """

    def __init__(
        self,
        builder: Builder,
        schedule: ToneSchedule,
        positions: Ref,
        disturbance: Ref,
        step_size: Parameter | None,
        bandwidth_factors: Ref | None = None,
    ) -> None:
        self._builder, self._schedule, count = builder, schedule, positions.size
        builder.layer = "schedule"
        angles, sensor_count = schedule.angles, disturbance.size
        gains, inverses = (matrices.reshape(len(angles), -1) for matrices in (2 * schedule.gains, schedule.inverses))
        self._inverse_scale = float(np.abs(inverses).max()) or 1.0
        frequency_gains = tone_schedule.FREQUENCY_GAIN_RATIO * schedule.bandwidths * 2 / np.ptp(angles)
        columns = [np.cos(angles), np.sin(angles), -np.sin(angles), -frequency_gains]
        columns += [inverses.real / self._inverse_scale, -inverses.imag / self._inverse_scale]
        columns += [gains.real, gains.imag] if sensor_count > 1 else [gains.real]  # one sensor's gain is real
        table = builder.add_intrinsic("interpolate", [positions], 2, np.column_stack(columns).clip(-1, 1))
        cosine, sine, negative_sine, self._frequency_gains, *entries = split_elements(table, count)
        self._inverses, gain_entries = entries[: 2 * inverses.shape[1]], entries[2 * inverses.shape[1] :]

        if bandwidth_factors:
            self._frequency_gains, *gain_entries = (
                builder.add_intrinsic("multiply_add", [bandwidth_factors, entry], 2)
                for entry in (self._frequency_gains, *gain_entries)
            )

        builder.layer = "trackers"
        states = [builder.add_state(count) for _ in range(2 * sensor_count)]  # real parts, then imaginary parts
        sums = [(-np.outer(row, np.ones(count)), real) for row, real in zip(np.eye(sensor_count), states)]
        self.residual = builder.add_linear([(1.0, disturbance), *sums], bound=SIGNAL_LIMIT)
        self._step_size = step_size
        innovations = split_elements(self._apply_step_size(self.residual), 1)
        self._corrections = [
            builder.add_intrinsic("multiply_add", _interleave_operands(row, innovations), SIGNAL_LIMIT)
            for row in batched(gain_entries, sensor_count, strict=True)
        ]
        self.phasors = [
            builder.add_linear([(1.0, state), (1.0, correction)], bound=SIGNAL_LIMIT) if correction else state
            for state, correction in zip_longest(states, self._corrections)
        ]
        self.amplitudes = builder.add_intrinsic("magnitude", self.phasors, SIGNAL_LIMIT)
        self._states, self._rotations = states, ((cosine, negative_sine), (sine, cosine))

    def advance_phasors(self, transfers: Sequence[Ref] = ()) -> None:
        """Rotate `phasors` by one sample into the next states, and add to each its element of `transfers`, if any."""
        builder, sensor_count = self._builder, len(self.phasors) // 2
        builder.layer = "trackers"
        for index, (state, transfer) in enumerate(zip_longest(self._states, transfers)):
            operands = _interleave_operands(
                self._rotations[index // sensor_count], self.phasors[index % sensor_count :: sensor_count]
            )
            rotated = builder.add_intrinsic("multiply_add", operands, SIGNAL_LIMIT)
            terms = [(1.0, rotated), (1.0, transfer)]
            builder.set_next_state(state, builder.add_linear(terms, bound=SIGNAL_LIMIT) if transfer else rotated)

    def _apply_step_size(self, source: Ref) -> Ref:
        return self._builder.add_scale(source, [self._step_size]) if self._step_size else source

    def add_cancelling_signal(self) -> Ref:
        """Return the equaliser's input that cancels all tracked tones."""
        builder, (_, command_count, sensor_count) = self._builder, self._schedule.inverses.shape
        builder.layer, terms = "inverse", []
        for index, row in enumerate(np.eye(command_count)):
            real, imaginary = (
                self._inverses[(offset + index) * sensor_count :][:sensor_count] for offset in (0, command_count)
            )
            operands = _interleave_operands([*real, *imaginary], self.phasors)
            total = builder.add_intrinsic("dot", operands, SIGNAL_LIMIT / self._inverse_scale)
            terms.append((-self._inverse_scale * row[:, None], total))
        return builder.add_linear(terms)

    def add_frequency_steps(self) -> Ref:
        """Return the increment of each position: the loop gain times the phase increment due to the correction."""
        builder = self._builder
        builder.layer = "frequency-locked loop"
        sensor_count = len(self.phasors) // 2
        quadratures = self.phasors[sensor_count:]
        if sensor_count > 1:
            quadratures += [builder.add_linear([(-1.0, real)]) for real in self.phasors[:sensor_count]]
        quadratures = [builder.add_intrinsic("divide", [part, self.amplitudes], 1) for part in quadratures]
        cross_products = builder.add_intrinsic(
            "multiply_add", _interleave_operands(self._corrections, quadratures), SIGNAL_LIMIT
        )
        phase_errors = builder.add_intrinsic("divide", [cross_products, self.amplitudes], 1)
        return builder.add_intrinsic("multiply_add", [self._frequency_gains, self._apply_step_size(phase_errors)], 1)
