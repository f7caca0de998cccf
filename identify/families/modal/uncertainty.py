"""The standard deviations of a fit's modes and response, and the bound on its error over frequency."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from vibroc.codegen.model.fit_info import ErrorBudget, ModeEstimate
from vibroc.core.lti import make_resonance_grid
from vibroc.core.signals import Array
from vibroc.identify.families.modal.noise import compute_distortion, compute_local_noise_ratios
from vibroc.identify.families.modal.poles import PoleSet
from vibroc.identify.families.modal.rational import RationalFit, as_real, solve_scaled
from vibroc.identify.families.modal.spectra import MIN_EXCITED_DENSITY, ExcitedBand

MAX_STRUCTURAL_DAMPING = 0.3
MIN_CYCLE_COUNT = 5  # in a record; a slower resonance cannot be distinguished from drift
DEFAULT_DAMPING = 0.01  # of an unseen resonance, if none was seen
UNSEEN_PEAK_FACTOR = 1.5
STD_FACTOR = 3.0
DETECTION_STD_FACTOR = 6.0
GRID_SIZE = 500
BIN_COUNT = 1200


def find_structural_poles(fit: RationalFit, band: ExcitedBand) -> Array:
    """Return a mask of the resonances within the excited band whose decay rate the data determine."""
    poles = fit.poles
    is_resonant = poles.is_driven & (poles.values.imag != 0) & (poles.damping_ratios < MAX_STRUCTURAL_DAMPING)
    is_resonant &= poles.angles > MIN_CYCLE_COUNT * min(spectrum.spacing for spectrum in fit.spectra)
    return np.asarray(is_resonant & fit.is_decay_determined & band.spans(poles.angles))


def estimate_modes(fit: RationalFit, band: ExcitedBand, dt: float) -> tuple[ModeEstimate, ...]:
    poles, is_structural, modes = fit.poles, find_structural_poles(fit, band), []
    noise_ratios = compute_local_noise_ratios(fit)
    for index in np.flatnonzero(poles.is_driven[: poles.pair_count]):
        decay, angle, indices = poles.decays[index], poles.angles[index], [index, len(poles) + index]
        rate = np.hypot(decay, angle)
        jacobian = np.array([[decay**2, angle], [decay * angle**2 / rate**2, -decay * angle / rate**2]]) / rate
        covariance = noise_ratios[index] * jacobian @ fit.pole_covariance[np.ix_(indices, indices)] @ jacobian.T
        (rate_std, damping_std), to_hz = np.sqrt(np.abs(covariance.diagonal())), 1 / (2 * np.pi * dt)
        values = map(float, (rate * to_hz, decay / rate, rate_std * to_hz, damping_std))
        modes.append(ModeEstimate(*values, bool(is_structural[index])))  # type: ignore[call-arg,arg-type]
    return tuple(sorted(modes, key=lambda mode: mode.frequency_hz))


def compute_response_variance(fit: RationalFit, angles: Array) -> Array:
    """Return the variance of G from that of the parameters, with shape (outputs, inputs, angles)."""
    poles, input_count = fit.poles, fit.input_count
    kernels = poles.compute_kernels(np.exp(1j * angles))
    basis, residues = poles.combine_basis(kernels), poles.to_residues(fit.terms[:-1])
    variance = np.empty((*fit.terms.shape[1:], len(angles)))
    for output, column in np.ndindex(variance.shape[:2]):
        rows = slice(column, None, input_count)
        slopes = poles.apply_chain_rule(residues[:, output, column, None] * kernels**2)
        slopes += fit.pole_equations[2][output, rows].T @ basis
        terms = ((basis, fit.covariance[output, rows, rows]), (slopes, fit.pole_covariance))
        variance[output, column] = sum(np.sum(x.conj() * (covariance @ x), axis=0).real for x, covariance in terms)
    return np.abs(variance)


def _make_warped_grid(min_step: float, max_angle: float, count: int) -> Array:
    """Return angles from 0 to `max_angle`: evenly spaced near 0, and then at a constant ratio."""
    offset = min(10 * min_step, max_angle)
    return np.clip(np.geomspace(offset, offset + max_angle, count) - offset, 0, max_angle)


def _bin_residuals(fit: RationalFit, band: ExcitedBand, edges: Array) -> tuple[Array, Array, Array]:
    """Return the mean angle of each bin of lines, and for each (output, input) its information and correlation."""
    angles = np.concatenate([spectrum.angles for spectrum in fit.spectra])
    order = np.argsort(angles)
    # What leaks out of the band cannot be told from a transient.
    inputs = np.hstack([s.u for s in fit.spectra]) * (band.interpolate_density(angles) >= MIN_EXCITED_DENSITY)
    weighted = inputs.conj() / np.hstack([spectrum.variance for spectrum in fit.spectra])[:, None]
    _, starts, counts = np.unique(np.searchsorted(edges, angles[order]), return_index=True, return_counts=True)
    terms = (angles, (weighted * inputs).real, weighted * np.hstack(fit.errors)[:, None])
    angle_sums, information, correlation = (np.add.reduceat(term[..., order], starts, axis=-1) for term in terms)
    return angle_sums / counts, information, correlation


def _build_model_terms(poles: PoleSet, z: Array) -> Array:
    """Return the changes of G that the model's parameters and a short FIR filter can make, with a row for each."""
    kernels = poles.compute_kernels(z)
    return np.vstack([poles.combine_basis(kernels), poles.combine_pairs(kernels**2), 1 / z, 1 / z**2])


def _build_probes(probe_poles: Array, z: Array) -> Array:
    """Return the two real basis functions of each resonance in the column `probe_poles`: shape (probes, 2, lines)."""
    own, conjugate = ((1 - np.abs(probe_poles)) / (z - poles) for poles in (probe_poles, probe_poles.conj()))
    return np.stack([own + conjugate, 1j * (own - conjugate)], axis=1)


def scan_hidden_resonances(fit: RationalFit, band: ExcitedBand, grid: Array, damping: float) -> tuple[Array, Array]:
    """Return by how much one more resonance at each angle of `grid` would change G there, and the standard deviation.

    The model's own terms are fitted again beside it. So next to a fitted mode, where the two nearly cancel and the
    height of the new resonance is undetermined, the change is still small.
    """
    spacing, poles = min(spectrum.spacing for spectrum in fit.spectra), fit.poles.select(fit.poles.is_driven)
    top = max(spectrum.angles[-1] for spectrum in fit.spectra)
    angles, information, correlation = _bin_residuals(fit, band, _make_warped_grid(10 * spacing, top, BIN_COUNT))
    z, decays = np.exp(1j * angles), np.maximum(damping * grid, spacing / 2)[:, None]
    centres = np.exp(1j * np.clip(grid[:, None], decays, np.pi - decays))
    probe_poles = centres * np.exp(-decays)
    model, probes = as_real(_build_model_terms(poles, z)), as_real(_build_probes(probe_poles, z))
    model_at_centres = _build_model_terms(poles, centres[:, 0]).T
    probes_at_centres = _build_probes(probe_poles, centres)[..., 0]
    channel_shape, weights = information.shape[:2], np.repeat(information.reshape(-1, len(z)), 2, axis=1)
    own_grams = np.array([[(probes[:, a] * probes[:, b]) @ weights.T for a in (0, 1)] for b in (0, 1)]).T
    changes, stds = [], []
    for weight, residual, own_gram in zip(weights, as_real(correlation.reshape(-1, len(z))), own_grams):
        overlap = (model * weight) @ probes.reshape(-1, len(weight)).T
        projection = solve_scaled((model * weight) @ model.T, overlap).T.reshape(len(grid), 2, -1)
        values, vectors = np.linalg.eigh(own_gram - projection @ overlap.T.reshape(len(grid), 2, -1).mT)
        whitening = vectors.mT / np.sqrt(np.maximum(values, 1e-100))[..., None]
        scores = np.matvec(whitening, probes @ residual - projection @ (model @ residual))
        sensitivities = np.matvec(whitening, probes_at_centres - np.matvec(projection, model_at_centres))
        changes.append(np.abs(np.sum(scores * sensitivities, axis=1)))
        stds.append(np.linalg.norm(sensitivities, axis=1))
    return np.reshape(changes, (*channel_shape, -1)), np.reshape(stds, (*channel_shape, -1))


def _estimate_unseen_peak(fit: RationalFit, is_structural: Array, min_damping: float) -> Array:
    """Return, for each (output, input), the peak of a mode as strong as any seen and as sharp as any seen.

    It is raised where few modes were seen, since their extremes are then more likely to be exceeded.
    """
    poles = fit.poles.select(is_structural)
    residues = np.abs(fit.poles.to_residues(fit.terms[:-1])[: len(fit.poles)][is_structural])
    peaks = residues * (poles.damping_ratios / min_damping / poles.decays)[:, None, None]
    envelopes = peaks.max(axis=2, keepdims=True) * peaks.max(axis=1, keepdims=True)
    highest = np.max(envelopes / (peaks.max(axis=(1, 2), keepdims=True) + 1e-300), axis=0, initial=0)
    return np.asarray(highest * (1 + 2 / max(len(poles), 2)))


@dataclass(frozen=True, eq=False)
class ErrorAnalysis:
    """`bound` has shape (outputs, inputs, angles), between scaled signals."""

    angles: Array
    bound: Array
    budget: ErrorBudget


def analyse_errors(fit: RationalFit, band: ExcitedBand) -> ErrorAnalysis:
    """Bound the error by the parameters' uncertainty plus the highest resonance that the data cannot exclude.

    Where nothing was excited, that resonance is taken to be a little higher than those that were seen.
    """
    poles, is_structural = fit.poles, find_structural_poles(fit, band)
    damping = float(poles.damping_ratios[is_structural].min()) if is_structural.any() else DEFAULT_DAMPING
    spacing = min(spectrum.spacing for spectrum in fit.spectra)
    grid, driven_poles = _make_warped_grid(spacing, np.pi, GRID_SIZE), poles.values[poles.is_driven]
    angles = np.unique(np.r_[grid, np.pi, band.peak_angles, make_resonance_grid(driven_poles, 21, 3.5)])
    # The residual of a disturbance or of distortion is highest at a pole, and falls off within a few bandwidths.
    grid = np.unique(np.r_[grid, poles.angles, make_resonance_grid(poles.values[is_structural], 12, 3.0)])
    peaks, stds = scan_hidden_resonances(fit, band, grid, damping)
    gain, variance = np.abs(fit.compute_response(angles)), compute_response_variance(fit, angles)
    hidden = maximum_filter1d(peaks + STD_FACTOR * stds, 3)
    hidden = np.apply_along_axis(lambda row: np.interp(angles, grid, row), 2, hidden)
    is_excited = (band.interpolate_density(angles) >= 1e-2) & (angles > MIN_CYCLE_COUNT * spacing)
    unseen_peak = _estimate_unseen_peak(fit, is_structural, damping)
    if not is_structural.any():
        unseen_peak = np.max(gain * is_excited, axis=2) / (2 * DEFAULT_DAMPING)
    bound = np.minimum(hidden + STD_FACTOR * np.sqrt(variance), gain + UNSEEN_PEAK_FACTOR * unseen_peak[..., None])
    widths = is_excited * np.gradient(angles)
    is_detected = (peaks > DETECTION_STD_FACTOR * stds) & band.contains(grid, 1e-2)
    missed_power = np.max(np.where(is_detected, peaks, 0) ** 2 * np.pi * damping * grid, axis=2).sum(axis=1)
    error_power, power = (np.sum(values * widths, axis=(1, 2)) for values in (variance, gain**2))
    uncertainty = np.sqrt(np.max((error_power + missed_power) / (power + 1e-100)))
    distortion = np.sqrt(compute_distortion(fit, fit.spectra, fit.errors).max())
    return ErrorAnalysis(angles, bound, ErrorBudget(float(uncertainty), float(distortion)))
