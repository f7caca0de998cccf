"""A feedforward problem: its paths, its disturbance and noise levels, and the best that any filter can do."""

from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, signal

from vibroc.core.lti import (
    Matrices,
    compute_frequency_response,
    connect_series,
    make_resonance_grid,
    sample_with_delay,
)
from vibroc.core.signals import Array
from vibroc.sim.adaptive import filters, plant_errors
from vibroc.sim.adaptive.filters import compute_variances
from vibroc.sim.design.plant import PlantResponse
from vibroc.sim.design.plant_set import PlantSet

SPECTRUM_ORDER = 16
MIN_RELATIVE_DENSITY = 1e-3  # of the disturbance's spectrum, which bounds the gain of the whitener
MIN_NOISE_RATIO = 1e-3  # of a measurement's RMS
ASSUMED_REFERENCE_NOISE_RATIO = 1e-2  # of a reference sensor in a model that was not fitted
ASSUMED_LEVEL = 0.01  # without a recording, the disturbance acts as a command with this RMS over its limit
MIN_EFFORT_WEIGHT = 1e-9  # relative to the mean squared gain of the secondary path
SHIFT_MARGIN = 1.2  # on frequency_error in the design, since the model has other errors too
UNIFORM_ANGLES = np.linspace(0, np.pi, 2049)


def fit_spectral_factor(density: Array) -> Matrices:
    """Return an all-pole filter whose squared gain follows the positive `density`, given at `UNIFORM_ANGLES`."""
    correlation = np.fft.irfft(density)[: SPECTRUM_ORDER + 1]
    if np.ptp(density) < 1e-9 * density.max():
        return filters.make_static_system(np.sqrt(correlation[:1, None]))
    weights = linalg.solve_toeplitz(correlation[:-1], correlation[1:])
    gain = np.sqrt([[correlation[0] - weights @ correlation[1:]]])
    return linalg.companion(np.r_[1, -weights]), np.eye(SPECTRUM_ORDER, 1), gain * weights, gain


def _get_recorded_disturbance(plants: PlantSet) -> Array | None:
    """Return the scaled calibration input of the disturbances, unless they are the commands' own inputs."""
    model, indices = plants.models[0], plants.disturbance_indices
    if model.calibration is None or model.fit_info is None or indices == list(plants.layout.connection.control_indices):
        return None
    return np.asarray(np.concatenate(model.calibration.runs)[:, indices] / plants.disturbance_scale)


def design_shaping_filter(plants: PlantSet, spectrum: tuple[Array, Array] | None) -> Matrices:
    """Return a filter of unit variance for `spectrum`, which is (Hz, density), or else for the recorded disturbance."""
    if spectrum is None and (recorded := _get_recorded_disturbance(plants)) is not None:
        hz, densities = signal.welch(recorded, 1 / plants.models[0].dt, nperseg=min(128, len(recorded)), axis=0)
        spectrum = hz[1:-1], densities[1:-1]  # the two ends are biased
    hz, densities = spectrum or (np.zeros(1), np.ones((1, 1)))
    density = np.interp(UNIFORM_ANGLES / (2 * np.pi * plants.nominal.dt), hz, densities.sum(axis=1))
    density = np.maximum(density, MIN_RELATIVE_DENSITY * density.max() or 1.0)
    return fit_spectral_factor(density / density.mean())


@dataclass(frozen=True, eq=False)
class FeedforwardProblem:
    """The nominal plant's measurements are the `error_count` errors and then the references. All signals are scaled.

    Attributes
    ----------
    secondary
        From the commands to the measurements, with the delay.
    primary
        From unit white noise to the measurements.
    noise
        The RMS of each measurement's white noise.
    authority
        The errors' RMS under a white command with an RMS of its limit, over their RMS under the disturbance.
    disturbance_response
        From unit white noise to each disturbance, at `angles`.
    response
        The plant's, at `angles`. It alone differs between the problems of `list_plants`.
    """

    error_count: int
    secondary: Matrices
    primary: Matrices
    noise: Array
    authority: float
    angles: Array
    disturbance_response: Array
    response: PlantResponse

    @property
    def error_path(self) -> Matrices:
        return filters.select_outputs(self.secondary, slice(self.error_count))

    @cached_property
    def variances(self) -> Array:
        """Of each measurement in open loop."""
        return np.asarray(compute_variances(self.primary) + self.noise**2)

    @cached_property
    def quadrature_weights(self) -> Array:
        """Their product with a density at `angles` is its mean."""
        return np.diff(np.r_[0, (self.angles[1:] + self.angles[:-1]) / 2, np.pi]) / np.pi

    @property
    def secondary_response(self) -> Array:
        return self.response.yu

    @cached_property
    def source_response(self) -> Array:
        """From independent unit sources, the disturbances and then the noises, to the measurements."""
        primary = self.response.yd * self.disturbance_response
        return np.concatenate([primary, np.tile(np.diag(self.noise), (len(primary), 1, 1))], axis=2)

    @cached_property
    def coherent_response(self) -> Array:
        """The part of the errors' `source_response` that the references explain."""
        errors, references = np.split(self.source_response, [self.error_count], axis=1)
        return np.asarray(errors @ np.linalg.pinv(references) @ references)

    @cached_property
    def open_loop_power(self) -> float:
        densities = np.sum(np.abs(self.source_response[:, : self.error_count]) ** 2, axis=(1, 2))
        return float(self.quadrature_weights @ densities)

    def list_plants(self, plants: PlantSet, frequency_error: float) -> list[FeedforwardProblem]:
        """Return the problem on each member of `plants`, and then with shifted modes.

        Half of `frequency_error` is among the shifts, since the worst one may put a mode onto a zero of the model.
        """
        responses = list(plant_errors.generate_responses(plants, frequency_error, self.angles))
        for plant in (member.plant for member in plants.members if frequency_error and member.plant.mode_count):
            responses += [plant.compute_response(self.angles, 1 + sign * frequency_error / 2) for sign in (-1, 1)]
        return [replace(self, response=response) for response in responses]

    def compute_densities(self, commands: Array) -> Array:
        """Return the errors' total density at each angle, given the response of `commands` to the sources."""
        errors = (self.source_response + self.secondary_response @ commands)[:, : self.error_count]
        return np.asarray(np.sum(np.abs(errors) ** 2, axis=(1, 2)))

    def compute_command_rms(self, commands: Array) -> Array:
        return np.asarray(np.sqrt(self.quadrature_weights @ np.sum(np.abs(commands) ** 2, axis=2)))

    def solve_noncausal_commands(self, effort_weights: Array | float) -> Array:
        """Return the response to the sources that minimises |errors|² + `effort_weights` |commands|² at each angle."""
        path = self.secondary_response[:, : self.error_count]
        hessian = path.conj().mT @ path + np.reshape(effort_weights, (-1, 1, 1)) * np.eye(path.shape[2])
        return np.asarray(-np.linalg.solve(hessian, path.conj().mT @ self.coherent_response))

    def to_attenuation_db(self, residual_power: float) -> float:
        return float(10 * np.log10(self.open_loop_power / residual_power))


def build_problem(plants: PlantSet, error_count: int, shaping: Matrices, frequency_error: float) -> FeedforwardProblem:
    """The disturbance and the noise have the levels of the fit's recording, if there is one."""
    plant, model, count = plants.nominal, plants.models[0], plants.nominal.command_count
    system = filters.select_outputs(plant.build_matrices(), slice(plant.measurement_count))
    a, b, c, d = sample_with_delay(system, plant.rate_ratio, 0, count)
    recorded = _get_recorded_disturbance(plants)
    levels = np.ones(b.shape[1] - count) if recorded is None else recorded.std(axis=0)
    shaped = filters.repeat_system(shaping, len(levels))
    a, b, c, d = primary = connect_series(shaped, (a, b[:, count:] * levels, c, d[:, count:] * levels))
    secondary, variances = filters.remove_feedthrough(plant.build_loop_matrices()), compute_variances(primary)
    authority = np.sqrt(compute_variances(secondary)[:error_count].sum() / max(variances[:error_count].sum(), 1e-300))
    gain = ASSUMED_LEVEL * authority if recorded is None else 1.0
    rms, indices = gain * np.sqrt(variances), plants.layout.connection.measurement_indices
    noise = MIN_NOISE_RATIO * rms
    for row, index in enumerate(indices):
        if index < len(model.outputs) and model.rmse and recorded is not None:
            noise[row] = max(noise[row], model.rmse[index] / plants.measurement_scale[row])
        elif index < len(model.outputs) and row >= error_count:
            noise[row] = ASSUMED_REFERENCE_NOISE_RATIO * rms[row]
    poles = plant.poles[plant.poles != 0].astype(complex)
    shifted = np.concatenate([poles ** (1 + sign * frequency_error) for sign in (-1, 0, 1)])
    parts = UNIFORM_ANGLES[1:], np.geomspace(1e-6, 0.03, 60), make_resonance_grid(shifted, 31, 4.5)
    scaled_primary, angles = (a, gain * b, c, gain * d), np.unique(np.concatenate(parts))
    responses = gain * levels * compute_frequency_response(shaping, angles), plant.compute_response(angles)
    authority /= gain or 1.0
    return FeedforwardProblem(error_count, secondary, scaled_primary, noise, authority, angles, *responses)
