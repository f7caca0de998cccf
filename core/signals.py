"""Named signals, and the validation of sample arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vibroc.core.errors import DataError

Array = NDArray[Any]


@dataclass(frozen=True)
class Signal:
    """One input or output channel."""

    name: str
    unit: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", str(self.name))
        object.__setattr__(self, "unit", str(self.unit or ""))

    def __str__(self) -> str:
        return f"{self.name} [{self.unit}]" if self.unit else self.name


Names = str | Sequence[str | Signal] | None


def make_signals(names: Names, count: int, prefix: str) -> tuple[Signal, ...]:
    """Return `count` signals with the user's `names`, or numbered after `prefix` if there are none."""
    if names is None:
        names = [prefix] if count == 1 else [f"{prefix}{index}" for index in range(count)]
    if isinstance(names, str):
        names = [names]
    signals = tuple(name if isinstance(name, Signal) else Signal(str(name)) for name in names)
    if len(signals) != count:
        raise DataError(f"{prefix} has {count} channels, but {len(signals)} names were given")
    if len({signal.name for signal in signals}) != count:
        raise DataError(f"the channels of {prefix} need different names: {', '.join(map(str, signals))}")
    return signals


def as_samples(data: ArrayLike, description: str, channels: int | None = None) -> Array:
    """Return `data` as contiguous float64 of shape (samples, channels)."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise DataError(f"{description} is not a rectangular array") from error
    if array.dtype.kind not in "biuf":
        raise DataError(f"{description} must hold real numbers, not {array.dtype}")
    if isinstance(data, np.ma.MaskedArray):  # masked values are missing samples
        array = np.where(np.ma.getmaskarray(data), np.nan, array)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or (channels is not None and array.shape[1] != channels):
        raise DataError(f"{description} must have shape (samples, {channels or 'channels'}), not {np.shape(data)}")
    return np.require(array, np.float64, ["C", "A", "E"])


def require_finite(samples: Array, signals: Sequence[Signal]) -> None:
    """Raise `DataError` for the first sample that is NaN or infinite."""
    finite = np.isfinite(samples)
    if not finite.all():
        sample, channel = map(int, np.argwhere(~finite)[0])
        kind = "NaN or empty" if np.isnan(samples[sample, channel]) else "infinite"
        raise DataError(f"channel {signals[channel].name!r} is {kind} at sample {sample}")


def validate_sample_time(dt: Any) -> float:
    """Return `dt` as a positive number of seconds."""
    is_real = isinstance(dt, int | float | np.generic | np.ndarray) and np.asarray(dt).dtype.kind in "iuf"
    if not is_real or np.size(dt) != 1 or not 0 < dt < np.inf:
        raise DataError(f"dt must be a positive number of seconds, not {dt!r}")
    return float(np.squeeze(dt))


def make_labels(signals: Sequence[Signal]) -> list[str]:
    """Return the python-control label of each signal. Different names get different labels.

    python-control reserves the full stop, so it becomes an underscore. More are appended while that label is taken.
    """
    labels = {signal.name: signal.name for signal in signals if "." not in signal.name}
    for name in sorted({signal.name for signal in signals} - labels.keys()):
        label = name.replace(".", "_")
        while label in labels.values():
            label += "_"
        labels[name] = label
    return [labels[signal.name] for signal in signals]
