"""Small nonlinear structures, simulated with NumPy and SciPy alone."""

import numpy as np
from scipy import signal

import vibroc

DT = 5e-4
MODES = ((31.0, 0.02, 1.0), (97.0, 0.015, -0.4), (210.0, 0.02, 0.15))  # frequency in Hz, damping ratio, static gain


def record_duffing(seed, sample_count=8000):
    random = np.random.default_rng(seed)
    u, y = random.normal(size=sample_count), np.zeros(sample_count)
    for k in range(2, sample_count):
        y[k] = 1.5 * y[k - 1] - 0.85 * y[k - 2] - 0.25 * np.tanh(y[k - 1]) ** 3 + 0.2 * u[k - 1]
    return vibroc.Recording(u, y + 0.002 * random.normal(size=sample_count), 0.01)


def record_linear(seed, sample_count=4000, noise=0.02):
    random = np.random.default_rng(seed)
    u = random.normal(size=sample_count)
    y = signal.lfilter([0, 0.3], [1, -1.2, 0.6], u)
    return vibroc.Recording(u, y + noise * random.normal(size=sample_count), 0.01)


def compute_r2(model, recording):
    return 1 - np.mean((model.simulate(recording) - recording.y) ** 2) / recording.y.var()


def generate_noise(seed, sample_count, cutoff_hz, dt=DT):
    """Return low-pass noise with an RMS of 0.5."""
    sections = signal.butter(4, cutoff_hz, fs=1 / dt, output="sos")
    u = signal.sosfilt(sections, np.random.default_rng(seed).normal(size=sample_count))
    return 0.5 * u / u.std()


def _compute_coefficients(modes, dt):
    """Return (b, a1, a2) for q[k] = b force[k - 1] + a1 q[k - 1] + a2 q[k - 2]."""
    frequencies_hz, damping_ratios, gains = np.transpose(modes)
    angles = 2 * np.pi * frequencies_hz * dt
    radii = np.exp(-damping_ratios * angles)
    return gains * angles**2, 2 * radii * np.cos(angles), -(radii**2)


def simulate_modes(force, modes=MODES, dt=DT):
    return sum(signal.lfilter([0, b], [1, -a1, -a2], force) for b, a1, a2 in zip(*_compute_coefficients(modes, dt)))


def simulate_feedback(force, compute_restoring_force, modes=MODES, dt=DT):
    """Return the response with `compute_restoring_force(y, change of y)` acting at the sensor."""
    b, a1, a2 = _compute_coefficients(np.abs(modes), dt)
    q, previous_q, y = np.zeros(len(b)), np.zeros(len(b)), np.zeros(len(force))
    for k, sample in enumerate(force):
        y[k] = q.sum()
        q, previous_q = b * (sample - compute_restoring_force(y[k], y[k] - y[k - 1])) + a1 * q + a2 * previous_q, q
    return y


def record_response(u, y, dt=DT):
    """Return a recording with 0.5% of white noise on `y`."""
    return vibroc.Recording(u, y + 0.005 * y.std(axis=0) * np.random.default_rng(3).normal(size=y.shape), dt)


def compute_relative_error(model, u, expected):
    """Return the RMS error after the first quarter, relative to the signal and without its mean."""
    error = model.simulate(u).reshape(expected.shape) - expected
    return error[len(u) // 4 :].std() / expected.std()
