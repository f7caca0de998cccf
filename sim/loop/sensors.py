"""What lies between a plant and its controller: converters, sensor errors and sensor faults."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vibroc.core.errors import DataError
from vibroc.core.signals import Array, as_samples
from vibroc.sim.wiring import parse_limits

# Whether each kind of fault requires a `value`, allows one, or takes none.
_FAULT_VALUES = {"reversed": False, "gain": True, "stuck": None, "railed": True, "loose": None, "nan": False}


@dataclass(frozen=True)
class Converter:
    """Saturates at ±`range`, or at (low, high), and rounds to `bits` if they are given. Units are the signal's."""

    range: Any
    bits: int | None = None

    def build_table(self, channel_count: int) -> Array:
        """Return a row of (low, high, step) for each channel."""
        if self.bits is not None and self.bits not in range(2, 33):
            raise DataError(f"bits must be a whole number from 2 to 32, not {self.bits!r}")
        low, high = parse_limits(self.range, channel_count, "a converter's range", around_zero=False)
        return np.column_stack([low, high, (high - low) / 2**self.bits if self.bits else np.zeros(channel_count)])


@dataclass(frozen=True)
class SensorFault:
    """A fault of one sensor, or of all, from `at` seconds to the end of the run.

    Parameters
    ----------
    kind
        "reversed" negates the signal, and "gain" multiplies it by `value`. "stuck" reads `value`, by default the last
        reading, and "railed" reads `value`. "loose" loses the signal, and adds mains hum of amplitude `value`, if
        given, to the sensor's other errors. "nan" reads NaN.
    sensor
        The name or the index of one of the controller's inputs.
    """

    kind: str
    at: float = 0.0
    value: float | None = None
    sensor: str | int | None = None

    def __post_init__(self) -> None:
        if self.kind not in _FAULT_VALUES:
            raise DataError(f"unknown fault kind {self.kind!r}: choose from {', '.join(_FAULT_VALUES)}")
        if not (isinstance(self.at, Real) and self.at >= 0):
            raise DataError(f"a fault's `at` must be a time from 0, not {self.at!r}")
        if self.value is not None and not (isinstance(self.value, Real) and np.isfinite(self.value)):
            raise DataError(f"a fault's `value` must be a finite number, not {self.value!r}")
        if _FAULT_VALUES[self.kind] is (self.value is None):
            raise DataError(f"a fault of kind {self.kind!r} {'needs a' if self.value is None else 'takes no'} value")

    def select_sensors(self, names: Sequence[str]) -> Array:
        """Return a mask of the affected measurements."""
        mask = np.array([self.sensor in (None, index, name) for index, name in enumerate(names)])
        if not mask.any():
            raise DataError(f"the fault's sensor {self.sensor!r} is not one of the controller's inputs {list(names)}")
        return mask


class Sensors:
    """The controller measures `gains` times each signal, plus a row of `errors`. Both are None by default."""

    def __init__(
        self,
        names: Sequence[str],
        time: Array,
        *,
        noise: ArrayLike,
        offset: ArrayLike,
        drift: ArrayLike,
        hum: ArrayLike,
        hum_hz: float,
        fault: SensorFault | None,
        seed: int,
    ) -> None:
        if not (fault is None or isinstance(fault, SensorFault)):
            raise DataError(f"fault must be a vibroc.sim.SensorFault, not {fault!r}")
        if not (isinstance(hum_hz, int | float | np.number) and 0 < hum_hz < np.inf):
            raise DataError(f"hum_hz must be a positive frequency, not {hum_hz!r}")
        self.gains: Array | None = None
        self.errors: Array | None = None
        arguments = {"noise": noise, "offset": offset, "drift": drift, "hum": hum}
        if not fault and all(type(value) is float and not value for value in arguments.values()):
            return  # the defaults, whose validation would dominate a short run
        levels = [_parse_levels(value, name, len(names)) for name, value in arguments.items()]
        noise_std, offsets, drift_rates, hum_amplitudes = levels
        if (noise_std < 0).any():
            raise DataError(f"noise must be a standard deviation from 0, not {arguments['noise']!r}")
        self._fault: SensorFault | None = fault
        self._mask: Array = fault.select_sensors(names) if fault else np.zeros(len(names), bool)
        self._time: Array = time[:, None]
        self._hum_hz: float = float(hum_hz)
        errors: Array = offsets + drift_rates * self._time
        if noise_std.any():
            errors += noise_std * np.random.default_rng(seed).normal(size=errors.shape)
        if hum_amplitudes.any():
            errors += hum_amplitudes * self._generate_hum()
        self.gains, self.errors = np.ones(len(names)), errors

    def _generate_hum(self) -> Array:
        return np.sin(2 * np.pi * self._hum_hz * self._time)

    def inject_fault(self, index: int, last_reading: Array) -> None:
        """Apply the fault from sample `index` on."""
        fault, mask = self._fault, self._mask
        assert fault is not None and self.gains is not None and self.errors is not None
        self.gains[mask] = {"reversed": -1, "gain": fault.value}.get(fault.kind, 0)
        if fault.kind == "loose":
            self.errors[index:, mask] += (fault.value or 0) * self._generate_hum()[index:]
        elif fault.kind == "nan":
            self.errors[index:, mask] = np.nan
        elif fault.kind in ("stuck", "railed"):
            self.errors[index:, mask] = last_reading[mask] if fault.value is None else fault.value


def _parse_levels(value: ArrayLike, name: str, count: int) -> Array:
    levels = as_samples(np.atleast_1d(value), name, 1)[:, 0]
    if len(levels) not in (1, count) or not np.isfinite(levels).all():
        raise DataError(f"{name} must be a finite number, or one for each of the {count} measurements, not {value!r}")
    return np.resize(levels, count)
