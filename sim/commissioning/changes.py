"""Estimation of how the plant and the controller in a running loop differ from their models.

Each is fitted to the measured responses at its input and at its output. The plant's estimate therefore holds whatever
the controller did, also if it was off or had tripped.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from vibroc.core.optimise import minimise_levenberg_marquardt
from vibroc.core.signals import Array
from vibroc.sim.commissioning.measurement import CORRELATED_LINE_COUNT, MeasuredResponse
from vibroc.sim.design.plant import GeneralisedPlant

MODEL_ERROR = 0.03  # the relative error that a model may have on any line, whatever the noise
COMMON_SHIFTS = np.linspace(-0.3, 0.3, 61)  # of the logarithm of frequency
MODE_SHIFTS = np.linspace(-0.16, 0.16, 33)
LAG_ANGLES = np.linspace(-4 * np.pi, 8 * np.pi, 200)  # of a delay, at the highest excited frequency
# For each mode, the prior deviations of: log frequency, log damping, and the real and imaginary part of the exponent
# with which its residue follows its frequency. That is -2 after a change of stiffness, and 0 after one of mass.
MODE_PRIOR_STD = (0.1, 0.3, 2.0, 1.0)
GAIN_PRIOR_STD = 3.0


@dataclass(frozen=True, eq=False)
class Parameters:
    """The change of a system: `delay` in samples, `gains` as factors, and one row of `MODE_PRIOR_STD` for each mode."""

    delay: float
    gains: Array
    modes: Array

    def to_vector(self) -> Array:
        return np.r_[self.delay, self.gains.ravel(), self.modes.ravel()]

    def replace_values(self, vector: Array) -> Parameters:
        gains, modes = np.split(vector[1:], [self.gains.size])
        return Parameters(float(vector[0]), gains.reshape(self.gains.shape), modes.reshape(self.modes.shape))

    def reset_modes(self, selection: Array | int) -> Parameters:
        modes = self.modes.copy()
        modes[selection] = 0
        return replace(self, modes=modes)

    def apply_gains_and_delay(self, response: Array, angles: Array) -> Array:
        return self.gains * response * np.exp(-1j * self.delay * angles)[:, None, None]


@dataclass(frozen=True, eq=False)
class Change:
    """`unexplained` is the RMS residual beyond the noise, relative to the measured output."""

    value: Parameters
    std: Parameters
    unexplained: float


class ShiftedPlant:
    """The response from the commands to the measurements at fixed angles, as a function of `Parameters`."""

    def __init__(self, plant: GeneralisedPlant, angles: Array) -> None:
        self._plant, self._angles = plant, angles
        self._compute_mode = lru_cache(2 * plant.mode_count + 8)(self._compute_shifted_mode)
        modes = sum(self._compute_mode(index, 0.0, 0.0) for index in range(plant.mode_count))
        self._remainder = plant.compute_response(angles).yu - modes

    def _compute_shifted_mode(self, index: int, log_frequency: float, log_damping: float) -> Array:
        poles = self._plant.log_poles
        plant = replace(self._plant, log_poles=poles.real * np.exp(log_damping) + 1j * poles.imag)
        return plant.compute_mode_response(index, self._angles, np.full(len(self._angles), np.exp(log_frequency)))

    def __call__(self, parameters: Parameters) -> Array:
        response = self._remainder.copy()
        for index, (shift, log_damping, real, imag) in enumerate(parameters.modes.tolist()):
            response += np.exp(shift * complex(real, imag)) * self._compute_mode(index, shift, log_damping)
        return parameters.apply_gains_and_delay(response, self._angles)


@dataclass(frozen=True, eq=False)
class _Equation:
    """output = response(parameters) @ input, with noise on both sides."""

    compute_response: Callable[[Parameters], Array]
    input: MeasuredResponse
    output: MeasuredResponse
    floor: float = 0.0  # the output error that is negligible on any line

    def compute_errors(self, parameters: Parameters) -> tuple[Array, Array, Array]:
        """Return the error, the variance that noise gives it, and the variance that `MODEL_ERROR` allows."""
        response = self.compute_response(parameters)
        expected = response @ self.input.value
        noise = self.output.std**2 + np.abs(response) ** 2 @ self.input.std**2
        power = np.mean(np.abs(expected) ** 2 + np.abs(self.output.value) ** 2, axis=2, keepdims=True)
        return self.output.value - expected, noise, MODEL_ERROR**2 * power + self.floor**2 + 1e-30

    def compute_residuals(self, parameters: Parameters) -> Array:
        """Return real residuals whose squares sum to twice the negative log-likelihood, with Cauchy tails."""
        error, noise, allowed = self.compute_errors(parameters)
        ratio = (error / np.sqrt(noise + allowed)).ravel()
        squares = np.abs(ratio) ** 2 / 4 + 1e-12
        return (ratio * np.sqrt(2 * np.log1p(squares) / squares / CORRELATED_LINE_COUNT)).view(np.float64)

    def compute_cost(self, parameters: Parameters) -> float:
        return float(np.sum(self.compute_residuals(parameters) ** 2))


def _refine_change(equation: _Equation, start: Parameters, prior_mean: Parameters) -> Change:
    prior_std = Parameters(
        LAG_ANGLES[-1] / equation.input.angles[-1],
        np.maximum(np.abs(start.gains), 1) * GAIN_PRIOR_STD,
        np.broadcast_to(MODE_PRIOR_STD, start.modes.shape),
    ).to_vector()

    def compute_residuals(vector: Array) -> Array:
        prior = (vector - prior_mean.to_vector()) / prior_std
        return np.r_[equation.compute_residuals(start.replace_values(vector)), prior]

    def compute_normal_equations(vector: Array) -> tuple[Array, Array]:
        residuals = compute_residuals(vector)
        jacobian = (
            np.array([compute_residuals(vector + step) - residuals for step in 1e-7 * np.eye(len(vector))]) / 1e-7
        )
        return jacobian @ jacobian.T, jacobian @ residuals

    def linearise(vector: Array) -> Callable[[float], Array]:
        hessian, gradient = compute_normal_equations(vector)
        return lambda damping: vector - np.linalg.solve(hessian + damping * np.diag(np.diag(hessian)), gradient)

    vector = minimise_levenberg_marquardt(
        start.to_vector(), lambda vector: float(np.sum(compute_residuals(vector) ** 2)), linearise, 30, 1e-3
    )
    value = start.replace_values(vector)
    error, noise, allowed = equation.compute_errors(value)
    reduced_chi_square = max(1.0, float(np.mean(np.abs(error) ** 2 / (noise + allowed))))
    std = start.replace_values(
        np.sqrt(reduced_chi_square * np.diag(np.linalg.inv(compute_normal_equations(vector)[0])))
    )
    # The cost of a weak mode has many narrow minima, whose curvature understates its deviation. So the deviation is
    # at least that of the parabola through the cost without the shift, which makes its test a likelihood ratio.
    cost = equation.compute_cost(value)
    for index, shift in enumerate(value.modes[:, 0]):
        increase = (equation.compute_cost(value.reset_modes(index)) - cost) / reduced_chi_square
        std.modes[index, 0] = max(std.modes[index, 0], abs(shift) / np.sqrt(max(increase, 1)))
    weights = allowed / (noise + allowed)  # lines that noise dominates count less
    power = np.sum(weights * (np.abs(equation.output.value) ** 2 + equation.floor**2)) + 1e-300
    excess = np.sum(weights * (np.abs(error) ** 2 - 2 * noise)) / power
    return Change(value, std, float(np.sqrt(max(excess, 0))))


def _correlate_phases(actual: Array, expected: Array, weights: Array | float, angles: Array) -> tuple[float, Array]:
    """Return the delay, and the sign of each element, that align the phases of two responses best."""
    delays = LAG_ANGLES / angles[-1]
    rotations = weights * np.exp(1j * np.angle(actual * expected.conj()))
    correlations = np.tensordot(np.exp(1j * np.outer(delays, angles)), rotations, 1).real
    best = np.abs(correlations).sum(axis=(1, 2)).argmax()
    return float(delays[best]), correlations[best]


def estimate_plant_change(plant: GeneralisedPlant, command: MeasuredResponse, sensor: MeasuredResponse) -> Change:
    """`command` and `sensor` are the responses to the excitation. `gains` has one factor for each path."""
    equation = _Equation(ShiftedPlant(plant, command.angles), command, sensor)
    nominal = Parameters(0.0, np.ones(sensor.value.shape[1:]), np.zeros((plant.mode_count, len(MODE_PRIOR_STD))))
    measured = sensor.value @ np.linalg.pinv(command.value)
    power = np.abs(sensor.value) ** 2
    weights = power / (power + 100 * sensor.std**2 + 1e-300) + 1e-9

    def shift_modes(parameters: Parameters, indices: int | slice, shift: float) -> Parameters:
        modes = parameters.modes.copy()
        modes[indices, 0] += shift
        return replace(parameters, modes=modes)

    def compare_magnitudes(parameters: Parameters) -> tuple[Array, float]:
        """Return the mean log ratio of each path's magnitude, and the deviation from it, which needs no phase."""
        ratios = np.log((np.abs(measured) + 1e-30) / (np.abs(equation.compute_response(parameters)) + 1e-30))
        mean = np.average(ratios, 0, weights)
        return mean, float(np.sum(weights * np.abs(ratios - mean)))

    start = min((shift_modes(nominal, slice(None), x) for x in COMMON_SHIFTS), key=lambda p: compare_magnitudes(p)[1])
    # A search would move a mode from outside the band to wherever it fits the noise.
    mode_angles = plant.mode_log_poles.imag * np.exp(start.modes[:, 0])
    excited_indices = np.flatnonzero((mode_angles > command.angles[0]) & (mode_angles < command.angles[-1])).tolist()
    for index in excited_indices:
        start = min((shift_modes(start, index, x) for x in MODE_SHIFTS), key=lambda p: compare_magnitudes(p)[1])
    delay, signs = _correlate_phases(measured, equation.compute_response(start), weights, command.angles)
    start = replace(start, delay=delay, gains=np.copysign(np.exp(compare_magnitudes(start)[0]), signs))
    for index in excited_indices:
        start = min((shift_modes(start, index, x) for x in MODE_SHIFTS), key=equation.compute_cost)
    # A stuck sensor or a reversed gain gives no guide, so the nominal plant is a second start.
    return _refine_change(equation, min(start, nominal, key=equation.compute_cost), nominal)


def estimate_controller_change(controller: Array, command: MeasuredResponse, sensor: MeasuredResponse) -> Change:
    """`controller` is the law's response at the measured angles. `gains` has one factor for each command."""
    feedback = replace(command, value=command.value - np.eye(command.value.shape[1]))
    expected, angles = controller @ sensor.value, command.angles
    equation = _Equation(
        lambda parameters: parameters.apply_gains_and_delay(controller, angles),
        sensor,
        feedback,
        MODEL_ERROR * float(np.sqrt(np.mean(np.abs(feedback.value) ** 2 + np.abs(MODEL_ERROR * expected) ** 2))),
    )
    nominal = Parameters(0.0, np.ones((controller.shape[1], 1)), np.zeros((0, len(MODE_PRIOR_STD))))
    weights = np.abs(expected) ** 2 / (np.abs(expected) ** 2 + 100 * feedback.std**2 + equation.floor**2 + 1e-300)
    delay, signs = _correlate_phases(feedback.value, expected, weights, angles)
    actual_norm, expected_norm = (np.sum(weights * np.abs(x), axis=(0, 2))[:, None] for x in (feedback.value, expected))
    gains = np.copysign(actual_norm / (expected_norm + 1e-300), signs.sum(axis=1, keepdims=True))
    start = replace(nominal, delay=delay if feedback.value.any() else 0.0, gains=gains)
    return _refine_change(equation, start, nominal)
