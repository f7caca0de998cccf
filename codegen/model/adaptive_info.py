"""What `cancel_tones` and `design_feedforward` record with a controller. The field names are part of the file format.

Filters are between scaled signals: a command or a measurement over its scale in `AdaptiveInfo`.
"""

from typing import Any

import msgspec
import numpy as np

from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.lti import Matrices
from vibroc.core.signals import Array


class ToneFilters(msgspec.Struct, frozen=True, eq=False):
    """`model` is the plant with its delay, and with `damper` closed around it."""

    model: Matrices
    equaliser: Matrices
    bandpass: Matrices
    damper: Matrices | None


class ToneSchedule(msgspec.Struct, frozen=True, eq=False):
    """Arrays over evenly spaced `angles`, in radians a sample. A first axis of two has the real and imaginary parts.

    Attributes
    ----------
    bandwidths
        Of a tracker, in the plant's strongest direction.
    gain_parts
        The bandwidths in all directions, as matrices of shape (sensors, sensors).
    inverse_parts
        Matrices of shape (commands, sensors), which are zero in each direction that is left out.
    """

    angles: Array
    bandwidths: Array
    gain_parts: Array
    inverse_parts: Array

    @property
    def gains(self) -> Array:
        return np.asarray(self.gain_parts[0] + 1j * self.gain_parts[1])

    @property
    def inverses(self) -> Array:
        return np.asarray(self.inverse_parts[0] + 1j * self.inverse_parts[1])


class ToneLaw(msgspec.Struct, frozen=True, eq=False, tag="tones"):
    """`band` is in radians a sample."""

    band: tuple[float, float]
    filters: ToneFilters
    schedule: ToneSchedule


class FeedforwardLaw(msgspec.Struct, frozen=True, eq=False, tag="feedforward"):
    """The command is `equaliser` times the adaptive filter times `whitener` times the compensated references.

    Attributes
    ----------
    model
        From the commands to the error sensors and then the references, with the delay.
    effort_filter
        The power of each command through it adds to the cost.
    shaping
        From white noise to each disturbance.
    tail_pole_parts
        The real and imaginary parts of the poles of the resonators that continue the delay line.
    coefficients
        The initial ones, with shape (commands, references, taps + 2 × poles). The oldest tap is first.
    preconditioner
        It multiplies the gradient of the resonators' coefficients. None stands for the identity.
    """

    model: Matrices
    whitener: Matrices
    equaliser: Matrices
    effort_filter: Matrices
    shaping: Matrices
    tail_pole_parts: Array
    coefficients: Array
    preconditioner: Array | None = None

    @property
    def tail_poles(self) -> Array:
        return np.asarray(self.tail_pole_parts[0] + 1j * self.tail_pole_parts[1])

    @property
    def tap_count(self) -> int:
        return int(self.coefficients.shape[2] - self.tail_pole_parts.size)


class AdaptiveInfo(msgspec.Struct, frozen=True, eq=False, tag="adaptive"):
    """The settings have the meaning that they have in `DesignInfo`. `metrics` are those of `analyse`.

    With a `max_delay`, the loop's delay was not given: the design tolerates any from `delay` to `max_delay`.
    """

    law: ToneLaw | FeedforwardLaw
    delay: int | float
    antialias: tuple[tuple[float, ...], tuple[float, ...]] | None
    limits: tuple[tuple[float, ...], tuple[float, ...]]
    measurement_scale: Array
    max_sensitivity: float
    frequency_error: float
    metrics: dict[str, float] = {}
    diagnostics: tuple[Diagnostic, ...] = ()
    max_delay: int | float | None = None

    def describe_design(self, dt: float) -> str:
        """Return the conditions that the controller was designed for, as a phrase."""
        delays = f"{self.delay:g}" if self.max_delay is None else f"{self.delay:g} to {self.max_delay:g}"
        text = f"a loop delay of {delays} samples, and each mode's frequency off by ±{self.frequency_error:.1%}"
        if isinstance(self.law, ToneLaw):
            return "tones from {:.4g} to {:.4g} Hz, ".format(*np.divide(self.law.band, 2 * np.pi * dt)) + text
        return text

    def as_dict(self) -> dict[str, Any]:
        """Return the contents of `Model.info`."""
        settings = {name: getattr(self, name) for name in ("delay", "limits", "max_sensitivity", "frequency_error")}
        settings["max_delay"] = self.delay if self.max_delay is None else self.max_delay
        return settings | self.metrics | {"notes": list(map(str, self.diagnostics))}
