"""The settings of a controller's safety supervisor, from the plant that it was designed for."""

from collections.abc import Sequence

import numpy as np
from scipy import signal

from vibroc.codegen.ir.supervision import MAX_SAMPLE_COUNT, RAMP_WINDOWS, Supervisor, compute_window_samples
from vibroc.core.lti import Matrices, compute_frequency_response
from vibroc.core.signals import Array
from vibroc.sim.design.plant import Resonance

MIN_RELATIVE_PEAK = 0.1  # a window holds one period of each damped mode, and of each with this much of the highest peak
MIN_CLOSED_RESPONSE = 1 / 8  # to a pulse, over the open loop's: below it every test would have to open the loop
CUTOFF_RATIO = 1.5  # over the highest damped mode


def _compute_step_response(plant: Matrices, controller: Matrices, gain: float, sample_count: int) -> Array:
    """Return the loop's response to a unit step added to each command, with shape (samples, measurements, commands)."""
    (a, b, c, d), (ak, bk, ck, dk) = plant, controller
    state, law_state, response = np.zeros(b.shape), np.zeros(ck.T.shape), np.empty((sample_count, *d.shape))
    for index in range(sample_count):
        u = np.eye(len(ck)) + gain * (ck @ law_state + dk @ c @ state)  # at most one of the two has feedthrough
        response[index] = c @ state + d @ u
        state, law_state = a @ state + b @ u, ak @ law_state + bk @ response[index]
    return response


def _find_damped_angles(plant: Matrices, controller: Matrices, resonances: Sequence[Resonance]) -> Array:
    """Return the angles of the modes at which the loop gain reaches 1, or else of the one where it is largest."""
    angles = np.array([mode.angle for mode in resonances])
    loop = compute_frequency_response(controller, angles) @ compute_frequency_response(plant, angles)
    loop_gains = np.abs(np.linalg.eigvals(loop)).max(axis=1)
    return angles[loop_gains >= min(loop_gains.max(), 1)]


def _design_pulses(
    plant: Matrices, controller: Matrices, damped_angles: Array, window_samples: int, limit: Array, trip: Array
) -> tuple[int, Array, bool]:
    """Return `pulse_samples`, `pulse_commands` and `cancels_pulses`, for the pulse that moves the measurements most.

    A fit can be far too large outside the excited band, and a sensor that misses the predicted response would trip.
    So only the response up to the damped modes counts.
    """
    lowpass = signal.butter(4, min(CUTOFF_RATIO * damped_angles.max() / np.pi, 0.99), output="sos")
    open_steps, closed_steps = (
        signal.sosfilt(lowpass, _compute_step_response(plant, controller, gain, window_samples), axis=0)
        for gain in (0.0, 1.0)
    )

    def compute_ranges(steps: Array, length: int) -> Array:
        """Return the range of each measurement, in trip levels, at a pulse of each command's limit."""
        pulses = steps - np.concatenate([np.zeros_like(steps[:length]), steps[:-length]])
        return np.ptp(pulses, axis=0) * limit / trip[:, None]

    lengths = np.unique(np.clip(np.rint(np.pi / damped_angles), 1, window_samples).astype(int)).tolist()
    length = max(lengths, key=lambda length: np.sqrt(compute_ranges(open_steps, length).max(axis=1)).sum())
    ranges = compute_ranges(open_steps, length)
    is_strongest = (np.arange(len(limit)) == ranges.argmax(axis=1)[:, None]) & (ranges > 1e-6)
    is_cancelled = is_strongest & (compute_ranges(closed_steps, length) < MIN_CLOSED_RESPONSE * ranges)
    return length, np.divide(limit, ranges, out=np.zeros(ranges.shape), where=is_strongest), bool(is_cancelled.any())


def configure_supervisor(
    plant: Matrices,
    controller: Matrices,
    dt: float,
    resonances: Sequence[Resonance],
    limits: tuple[Array, Array],
    trip: Array,
    ramp_seconds: float | None,
    trip_latches: bool,
) -> Supervisor:
    """Return the settings for `plant`, which maps commands to measurements in physical units, with the loop delay."""
    highest_peak = max(mode.peak for mode in resonances)
    damped_angles = _find_damped_angles(plant, controller, resonances)
    strong_angles = [mode.angle for mode in resonances if mode.peak >= MIN_RELATIVE_PEAK * highest_peak]
    window_samples = compute_window_samples(2 * np.pi / min(*strong_angles, *damped_angles), dt)
    pulses = _design_pulses(plant, controller, damped_angles, window_samples, np.maximum(-limits[0], limits[1]), trip)
    ramp_samples = RAMP_WINDOWS * window_samples if ramp_seconds is None else ramp_seconds / dt
    ramp_samples = round(min(max(ramp_samples, 1), MAX_SAMPLE_COUNT))
    return Supervisor(window_samples, ramp_samples, trip, trip_latches, *pulses)
