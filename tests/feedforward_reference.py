"""Feedforward problems, and their causal Wiener optimum from the normal equations. No part of vibroc is used."""

from dataclasses import replace

import control
import numpy as np
from scipy import linalg


def build_duct(dt, primary_delay=12, primary_gain=1.0, feedback_gain=0.0):
    """Return a plant from (speaker, disturbance) to (error, upstream). Its secondary path is not minimum-phase."""

    def build_path(delay, numerator, denominator=(1.0,)):
        padding = delay + len(numerator) - len(denominator)
        return control.ss(control.tf(list(numerator), [*denominator, *np.zeros(padding)], dt))

    paths = control.append(
        build_path(3, [0.4, 0.7, 0.1], [1, -0.6, 0.4]),
        primary_gain * build_path(primary_delay, [0.5, 0.2, -0.1], [1, -1.2, 0.7]),
        feedback_gain * build_path(4, [1.0, 0.3]),
        build_path(0, [1.0, -0.4], [1, -0.2]),
    )
    system = np.kron(np.eye(2), [1, 1]) * paths * np.kron([[1], [1]], np.eye(2))
    return control.ss(*control.ssdata(system), dt, inputs=["speaker", "disturbance"], outputs=["error", "upstream"])


def build_structure_plant(structure, actuator_count, preview, actuator_delay=0):
    """Return `structure` with its last inputs as disturbances, which it receives `preview` samples late.

    `actuator_delay` adds to the continuous-time delay of the actuators, in samples.
    """
    whole_delay, fraction = divmod(structure.fractional_delay + actuator_delay, 1)
    (a, b, c, d), later = map(np.copy, structure.matrices), replace(structure, fractional_delay=fraction).matrices
    held = len(a) - structure.input_count + np.arange(actuator_count)
    a[:, held], b[:, :actuator_count] = later[0][:, held], later[1][:, :actuator_count]
    count = structure.input_count - actuator_count
    delay = control.ss(np.eye(preview, k=-1), np.eye(preview, 1), np.eye(preview)[-1:], 0, structure.dt)
    direct = control.ss(0, 1, 1, 0, structure.dt) ** int(whole_delay)
    system = control.ss(a, b, c, d, structure.dt) * control.append(*[direct] * actuator_count, *[delay] * count)
    inputs = [f"u{i}" for i in range(actuator_count)] + [f"disturbance{i}" for i in range(count)]
    outputs = [f"y{i}" for i in range(structure.output_count)]
    return control.ss(*control.ssdata(system), structure.dt, inputs=inputs, outputs=outputs)


def compute_wiener_power(system, actuator_count, error_count, reference_rows, noise, tap_count=512, line_count=1 << 16):
    """Return the error power in open loop and with the best FIR filter, for unit white disturbances.

    `noise` is the RMS of each error and reference, and `reference_rows` index the outputs and then the disturbances.
    The commands have one sample of delay, and their effect on the references is taken as cancelled.
    """
    a, b, c, d = (np.asarray(matrix) for matrix in control.ssdata(system))
    markov, state = [d], b
    while len(markov) < line_count and np.abs(state).max() > 1e-9 * np.abs(b).max():
        markov.append(c @ state)
        state = a @ state
    response = np.fft.rfft(markov, line_count, axis=0)
    secondary, primary = response[:, :error_count, :actuator_count], response[:, :error_count, actuator_count:]
    secondary = secondary * np.exp(-2j * np.pi * np.fft.rfftfreq(line_count))[:, None, None]
    inputs = np.broadcast_to(np.eye(primary.shape[2]), (len(primary), *[primary.shape[2]] * 2))
    references = np.concatenate([response[:, :, actuator_count:], inputs], axis=1)[:, reference_rows]
    density = references @ references.conj().mT + np.diag(np.square(noise[error_count:]))
    size = actuator_count * len(reference_rows)
    gram = np.einsum("wab,wlk->wakbl", secondary.conj().mT @ secondary, density).reshape(-1, size, size)
    lags = np.fft.irfft(gram, axis=0)
    lags[0] += 1e-11 * lags.max() * np.eye(size)
    cross = np.fft.irfft(secondary.conj().mT @ primary @ references.conj().mT, axis=0)[:tap_count].ravel()
    if size == 1:
        taps = linalg.solve_toeplitz(lags.ravel()[:tap_count], cross)
    else:
        blocks = lags[np.subtract.outer(np.arange(tap_count), np.arange(tap_count))]
        taps = linalg.solve(blocks.transpose(0, 2, 1, 3).reshape(len(cross), -1), cross, assume_a="pos")
    open_power = np.sum(np.fft.irfft(primary, axis=0) ** 2) + np.sum(np.square(noise[:error_count]))
    return open_power, open_power - cross @ taps
