"""The prediction horizon: how long a free run tracks a recording of a chaotic response."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vibroc.core.errors import DataError
from vibroc.core.recording import Recording


@dataclass(frozen=True, repr=False)
class Horizon:
    """`times` holds the horizon of each run in seconds. The runs end at `max_time`."""

    times: tuple[float, ...]
    max_time: float
    tolerance: float

    @property
    def median(self) -> float:
        return float(np.median(self.times))

    def __repr__(self) -> str:
        qualifier = "at least " if self.median >= self.max_time else ""
        return (
            f"within {self.tolerance:.0%} of the RMS for {qualifier}{self.median:.4g} s "
            f"(the median of {len(self.times)} starts; the shortest is {min(self.times):.4g} s)"
        )


def horizon(model: Any, recording: Recording, tolerance: float = 0.1, starts: int = 20, window: int = 100) -> Horizon:
    """Simulate a float or compiled model from `starts` points in the first half of `recording`, for half its length.

    Each run starts in the state estimated from the preceding `window` samples, and then receives only the input. Its
    horizon ends when the error of any output first exceeds `tolerance` times that output's standard deviation.
    """
    run_length = (len(recording) - window) // 2
    if min(run_length, window, starts) < 1 or not tolerance > 0:
        raise DataError(
            f"tolerance={tolerance}, starts={starts} and window={window} must be positive, "
            f"and window shorter than the {len(recording)} samples of the recording"
        )
    max_error, times = tolerance * recording.y.std(axis=0), []
    for start in np.linspace(window, len(recording) - run_length, starts).astype(int):
        segment = recording[start : start + run_length]
        error = model.simulate(segment, recording[start - window : start]) - model.get_measured_outputs(segment)
        is_within_tolerance = (np.abs(error) <= max_error).all(axis=1)
        times.append(float(np.append(is_within_tolerance, False).argmin() * recording.dt))
    return Horizon(tuple(times), run_length * recording.dt, tolerance)
