"""The closed-loop frequency responses in a capture: from the excitation to the total command and to the sensors."""

from dataclasses import dataclass

import numpy as np
from scipy import signal
from scipy.ndimage import maximum_filter1d, median_filter, uniform_filter1d

from vibroc.core.errors import DataError
from vibroc.core.local_rational import estimate_local_response
from vibroc.core.recording import Recording
from vibroc.core.signals import Array, Signal
from vibroc.sim.design.plant_set import PlantSet

MAX_LINE_COUNT = 2048
LINES_PER_WINDOW = 4
CORRELATED_LINE_COUNT = 2  # neighbouring estimates share their DFT lines
MIN_RELATIVE_POWER = 1e-2  # of the excitation at the edges of its band, to its mean within the band
SMOOTHING_LENGTHS = (3, 9, 27, 81, 243)
SMOOTHING_STD_COUNT = 4.0
MIN_TIME_CONSTANTS = 3.0  # of the slowest mode, in a capture
MIN_PAUSE_LENGTH = 16
MAX_PAUSE_LEVEL = 1e-3  # of the feedback, relative to its mean level: the rounding of a capture


@dataclass(frozen=True, eq=False)
class MeasuredResponse:
    """`value` and `std` have shape (angles, outputs, inputs)."""

    angles: Array
    value: Array
    std: Array

    def select_nearest(self, angles: Array) -> MeasuredResponse:
        """Return the value of the nearest line, with a deviation that includes its change towards the next."""
        lines = np.rint(np.interp(angles, self.angles, np.arange(len(self.angles)))).astype(int)
        std = np.hypot(self.std, np.abs(np.gradient(self.value, axis=0)))
        return MeasuredResponse(angles, self.value[lines], std[lines])

    def estimate_deviation(self, expected: Array) -> MeasuredResponse:
        """Return the deviation from `expected`, averaged over as many lines as the noise allows.

        This is Lepski's rule: each line takes the longest average that agrees with all shorter ones. A wrong
        `expected` therefore costs precision, but the result stays a measurement.
        """
        deviation = self.value - expected
        std = np.maximum(self.std, median_filter(self.std, 9, mode="nearest", axes=0)) + 1e-9
        estimates, is_accepted = [(deviation, std)], np.ones(std.shape, bool)
        result, result_std = deviation, std
        for length in SMOOTHING_LENGTHS:
            # The floor keeps the rounding error of the running sum small where the weights span many decades.
            weights = 1 / np.maximum(std, 1e-3 * np.median(std)) ** 2
            total, weighted = (uniform_filter1d(x, length, 0, mode="constant") for x in (weights, weights * deviation))
            mean, mean_std = weighted / total, np.sqrt(CORRELATED_LINE_COUNT / (length * np.abs(total)))
            for shorter, shorter_std in estimates:
                is_accepted &= np.abs(mean - shorter) <= SMOOTHING_STD_COUNT * shorter_std
            # The deviation of the previous length also covers the bias of this one.
            result, result_std = (
                np.where(is_accepted, mean, result),
                np.where(is_accepted, estimates[-1][1], result_std),
            )
            estimates.append((mean, mean_std))
        return MeasuredResponse(self.angles, result, result_std)


def _find_columns(
    signals: tuple[Signal, ...], captured: tuple[Signal, ...], indices: list[int], role: str
) -> list[int]:
    """Return the capture's columns for the model's `signals` at `indices`: by name, or else by position."""
    names, expected = [item.name for item in captured], [signals[index].name for index in indices]
    if set(expected) <= set(names):
        return [names.index(name) for name in expected]
    if len(captured) in (len(signals), len(indices)):
        return indices if len(captured) == len(signals) else list(range(len(indices)))
    raise DataError(f"the capture's {role} {names} do not include the loop's {expected}")


def _find_excited_band(excitation: Array) -> tuple[float, float]:
    """Return the lowest and the highest angle at which every channel is excited."""
    frequencies, power = signal.welch(excitation, nperseg=max(len(excitation) // 16, 16), axis=0)
    mean_power = np.sum(power**2, axis=0) / np.sum(power, axis=0)
    is_excited = (power > MIN_RELATIVE_POWER * mean_power)[1:].all(axis=1)
    if is_excited.sum() < 8:
        raise DataError("the excitation covers no band of frequencies: use a multisine, a sweep or noise")
    first, *_, last = 2 * np.pi * frequencies[1:][is_excited][1:-1]
    return first, last


def _find_closed_span(feedback: Array) -> slice:
    """Return the longest span without a pause, in which the supervisor or the user had opened the loop.

    A controller that was off throughout has no such span, and then this is the whole capture.
    """
    levels = maximum_filter1d(np.abs(feedback).max(axis=1), MIN_PAUSE_LENGTH)
    edges = np.flatnonzero(np.diff(levels > MAX_PAUSE_LEVEL * levels.mean(), prepend=False, append=False))
    return slice(*max(edges.reshape(-1, 2).tolist(), key=lambda span: span[1] - span[0], default=[None]))


def measure_loop(recording: Recording, plants: PlantSet) -> tuple[MeasuredResponse, MeasuredResponse]:
    """Return the responses from the excitation to the total command, which is the sensitivity, and to the sensors.

    Both are in the scaled units of `plants`. A measured disturbance does not respond, so its row is zero.
    """
    if not isinstance(recording, Recording) or recording.excitation is None:
        raise DataError("the capture must be a Recording with an excitation: pass excitation= to read or to Recording")
    model, connection, dt = plants.models[0], plants.layout.connection, plants.nominal.dt
    if abs(recording.dt / dt - 1) > 1e-3:
        raise DataError(f"the capture has dt = {recording.dt:g} s, but the controller has dt = {dt:g} s")
    is_sensor = np.array(connection.measurement_indices) < len(model.outputs)
    sensor_indices = np.array(connection.measurement_indices)[is_sensor].tolist()
    commands = _find_columns(model.inputs, recording.inputs, list(connection.control_indices), "inputs")
    sensors = _find_columns(model.outputs, recording.outputs, sensor_indices, "outputs")
    excitation = recording.excitation[:, commands] / plants.command_scale
    for command, span in zip(plants.command_signals, np.ptp(excitation, axis=0)):
        if not span:
            raise DataError(f"the excitation of {command.name!r} is constant: the check needs one on every actuator")
    responses = np.hstack(
        [recording.u[:, commands] / plants.command_scale, recording.y[:, sensors] / plants.measurement_scale[is_sensor]]
    )
    closed_span = _find_closed_span(responses[:, : len(commands)] - excitation)
    excitation, responses = excitation[closed_span], responses[closed_span]
    records = [(excitation, responses)]
    spacing = estimate_local_response(records, np.ones(1)).window_angle / LINES_PER_WINDOW
    low, high = _find_excited_band(excitation)
    angles = np.arange(low, high, spacing)
    if len(angles) > MAX_LINE_COUNT:
        angles = angles[np.unique(np.geomspace(1, len(angles), 2 * MAX_LINE_COUNT).astype(int)) - 1]
    decay_rates = [mode.damping * mode.angle for mode in plants.nominal.resonances if mode.angle < high]
    min_length = MIN_TIME_CONSTANTS / min(decay_rates, default=np.inf)
    if len(angles) < 4 * LINES_PER_WINDOW or len(excitation) < min_length:
        raise DataError(
            f"{len(excitation) * dt:.3g} s of closed loop without a pause are too short to resolve the band and its "
            f"slowest mode: record longer, and at least {min_length * dt:.3g} s"
        )
    estimate, count = estimate_local_response(records, angles), len(commands)
    value, std = (np.zeros((len(angles), len(is_sensor), count), dtype) for dtype in (complex, float))
    value[:, is_sensor], std[:, is_sensor] = estimate.response[:, count:], estimate.std[:, count:]
    sensitivity = MeasuredResponse(angles, estimate.response[:, :count], estimate.std[:, :count])
    return sensitivity, MeasuredResponse(angles, value, std)
