"""What is known of a model's error: a bound over frequency, and the measured FRF."""

import numpy as np
from scipy import ndimage, signal

from vibroc.codegen.model.fit_info import ErrorBound
from vibroc.codegen.model.model import Model
from vibroc.core.lti import Matrices, compute_frequency_response
from vibroc.core.signals import Array
from vibroc.sim.design.plant import GeneralisedPlant

UNCERTAINTY_FACTOR = 5.0  # times a fit's RMS error, for a resonance that the fit missed
HIDDEN_PEAK_FACTOR = 1.5  # times the highest resonance, for one that was not excited
SIGNIFICANCE = 3.0  # standard deviations, beyond which the measured FRF overrules the model


def get_error_bound(model: Model, system: Matrices) -> ErrorBound | None:
    """Return the fit's error bound, or one estimated from its residual. Return None if the model was not fitted.

    A stored bound is that of a linear fit, which says nothing of a model that is scored on segments and may be chaotic.
    """
    if model.fit_info and model.fit_info.error_bound and not model.fit_info.segment_rmse:
        return model.fit_info.error_bound
    if not (model.fit_info and model.calibration and model.rmse):
        return None
    u = np.concatenate(model.calibration.runs)
    cycles, density = signal.welch(u, nperseg=min(2048, len(u) // 4), axis=0)
    input_power = ndimage.uniform_filter1d(density / 2, 8, axis=0, mode="nearest").clip(1e-300)
    spectrum = model.fit_info.error_spectrum or (1.0, 1.0)
    error_power = np.minimum(np.interp(cycles, np.linspace(0, 0.5, len(spectrum)), spectrum), 1)
    magnitude = (
        UNCERTAINTY_FACTOR * np.array(model.rmse)[:, None] * np.sqrt(error_power[:, None] / input_power)[:, None]
    )
    angles = np.abs(np.angle(np.linalg.eigvals(system[0])))
    max_peak = np.abs(compute_frequency_response(system, np.r_[angles, np.pi])).max(axis=0)
    return ErrorBound(cycles / model.dt, np.minimum(magnitude, HIDDEN_PEAK_FACTOR * max_peak))


def estimate_truncation_bound(plant: GeneralisedPlant) -> ErrorBound:
    """Return a scaled bound for a model that was not fitted, which may lack modes above 1.5 times its highest."""
    if not plant.resonances:
        return ErrorBound(np.zeros(1), np.zeros((1, plant.measurement_count, plant.command_count)))
    highest, nyquist_hz = plant.resonances[-1], plant.rate_ratio / (2 * plant.dt)
    frequency_hz = np.geomspace(min(1.4 * highest.frequency_hz, 0.99 * nyquist_hz), nyquist_hz, 200)
    peak = np.abs(plant.compute_mode_response(highest.mode_index, np.array([highest.angle]), np.ones(1)))
    ratios = highest.frequency_hz / frequency_hz
    envelope = np.where(ratios < 1 / 1.5, ratios**2, 0) * min(1, highest.damping / 0.01) / 4
    return ErrorBound(frequency_hz, envelope[:, None, None] * peak)


def compute_hold_response(angles: Array, rate_ratio: int) -> Array:
    """Return the response of holding each sample for `rate_ratio` steps. `angles` are radians per held sample."""
    half_steps = angles / (2 * rate_ratio)
    return np.sinc(angles / (2 * np.pi)) / np.sinc(half_steps / np.pi) * np.exp(-1j * (rate_ratio - 1) * half_steps)


def compute_uncertainty_weights(bound: ErrorBound, plant: GeneralisedPlant, angles: Array) -> Array:
    """Return w, of shape (angles, measurements), such that the error of `yu` is diag(w) times a contraction.

    At a lower controller rate, the bound at every frequency that aliases to an angle adds to it.
    """
    aliases = angles + 2 * np.pi * (np.arange(plant.rate_ratio)[:, None] - plant.rate_ratio // 2)
    aliases = np.abs((aliases + np.pi * plant.rate_ratio) % (2 * np.pi * plant.rate_ratio) - np.pi * plant.rate_ratio)
    hold_gains, frequency_hz = (
        np.abs(compute_hold_response(aliases, plant.rate_ratio)),
        aliases / (2 * np.pi * plant.dt),
    )
    magnitude = np.zeros((len(angles), *bound.magnitude.shape[1:]))
    for row, column in np.ndindex(magnitude.shape[1:]):
        interpolated = np.interp(frequency_hz, bound.frequency_hz, bound.magnitude[:, row, column])
        magnitude[:, row, column] = np.sum(hold_gains * interpolated, axis=0)
    row_norms = np.linalg.norm(magnitude, axis=2)
    directions = magnitude / np.maximum(row_norms, 1e-300)[..., None]
    return np.asarray(row_norms * np.linalg.norm(directions, 2, axis=(1, 2))[:, None])


def compute_measured_deviation(model: Model, system: Matrices) -> tuple[Array, Array] | None:
    """Return the measured lines in Hz, and the part of the measured FRF's deviation from `system` that is not noise."""
    if not (model.fit_info and (measured := model.fit_info.measured_frf)):
        return None
    modelled = compute_frequency_response(system, 2 * np.pi * model.dt * measured.frequency_hz)
    deviation = measured.real + 1j * measured.imag - modelled
    with np.errstate(all="ignore"):
        significant = deviation * np.maximum(1 - SIGNIFICANCE * measured.std / np.abs(deviation), 0)
    return measured.frequency_hz, np.nan_to_num(significant)
