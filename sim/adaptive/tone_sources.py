"""The frequencies of a shaft's orders, from a tachometer or from a periodic reference signal."""

from dataclasses import dataclass

import numpy as np

from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.model.adaptive_info import ToneSchedule
from vibroc.core.signals import Array, Signal
from vibroc.sim.adaptive import filters, tone_schedule
from vibroc.sim.adaptive.frame import AuxiliaryInput
from vibroc.sim.adaptive.tone_search import add_frequency_tracking
from vibroc.sim.adaptive.tone_trackers import to_position

REFERENCE_BANDWIDTH = 0.125  # relative. A higher one would pass more of a pulse train's harmonics
REFERENCE_SCALE = 10.0  # the range of an analogue input, in volts


@dataclass(frozen=True)
class OrderSource:
    """The controller's last input, and the multiples of its frequency to cancel."""

    signal: Signal
    orders: tuple[float, ...]
    is_tachometer: bool

    def _get_angle_per_unit(self, dt: float) -> float:
        return 2 * np.pi * dt / (60 if self.signal.unit.casefold() == "rpm" else 1)

    def describe_input(self, band: tuple[float, float], dt: float) -> AuxiliaryInput:
        max_speed = band[1] / min(self.orders) / self._get_angle_per_unit(dt)
        return AuxiliaryInput(self.signal, max_speed if self.is_tachometer else REFERENCE_SCALE)

    def generate_signal(self, tone_angles: Array, dt: float) -> Array:
        """Return the input at which the first order has `tone_angles`, in radians a sample."""
        angles = tone_angles / self.orders[0]
        return angles / self._get_angle_per_unit(dt) if self.is_tachometer else np.sin(np.cumsum(angles))

    def _add_reference_tracking(self, builder: Builder, channel: Ref, band: tuple[float, float]) -> tuple[Ref, Array]:
        """Return the position of the reference's fundamental, and the angles that its range stands for."""
        low = band[0] / max(self.orders)
        schedule = tone_schedule.make_tracking_schedule(
            (low, min(band[1] / min(self.orders), 0.9 * np.pi)), REFERENCE_BANDWIDTH
        )
        builder.layer = "reference"
        # The gain falls across the band, so that the fundamental of a pulse train exceeds each harmonic.
        bandpass = filters.design_bandpass(low / 2, low, lowpass_order=2)
        fundamental = filters.add_filter(builder, bandpass, builder.add_linear([(1 / REFERENCE_SCALE, channel)]))
        return add_frequency_tracking(builder, schedule, 1, fundamental, None)[1], schedule.angles[[0, -1]]

    def add_positions(self, builder: Builder, schedule: ToneSchedule, band: tuple[float, float], dt: float) -> Ref:
        """Return the position of each order in `schedule`. One beyond it stays at the nearest end."""
        speed = builder.input.slice_elements(builder.input.size - 1, 1)
        angles = np.array([-1, 1]) * self._get_angle_per_unit(dt)
        if not self.is_tachometer:
            speed, angles = self._add_reference_tracking(builder, speed, band)
        builder.layer = "orders"
        low, high = to_position(schedule, np.outer(angles, self.orders))
        positions = builder.add_linear([((high - low)[:, None] / 2, speed)], (high + low) / 2, bound=1.0)
        return builder.add_clamp(positions, -1, 1)
