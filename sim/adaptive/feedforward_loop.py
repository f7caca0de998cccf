"""The averaged adaptation of a feedforward controller on one plant: its eigenvalues and its equilibrium.

Coefficients are matrices of shape (commands × regressors, references).
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from vibroc.codegen.model.adaptive_info import FeedforwardLaw
from vibroc.core.lti import compute_frequency_response
from vibroc.core.signals import Array
from vibroc.sim.adaptive import plant_errors, wiener
from vibroc.sim.adaptive.feedforward_problem import FeedforwardProblem

MAX_NEWTON_STEP_COUNT = 8
NEWTON_TOLERANCE = 1e-3  # of a step's output power to the errors' in open loop
TRANSIENT_TIME_COUNT = 6  # from 1 time constant of the adaptation on the model, doubling
MAX_POWER_RATIO = 1.001  # of the errors to the open loop's, above which a filter amplifies


def flatten_coefficients(law: FeedforwardLaw) -> Array:
    return law.coefficients.mT.reshape(-1, law.coefficients.shape[1])


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """The result of the adaptation on one plant. A ratio is of the errors' power to the open loop's.

    Attributes
    ----------
    is_stable
        Whether the loop through the references is stable, with the initial and with the adapted filter.
    """

    coefficients: Array
    initial_ratio: float
    final_ratio: float
    is_stable: bool


class FeedforwardLoop:
    """The frequency responses of the fixed filters of `law`. Methods take the `plant` to close the loop around."""

    def __init__(self, problem: FeedforwardProblem, law: FeedforwardLaw) -> None:
        self._weights, self._angles, self._error_count = problem.quadrature_weights, problem.angles, problem.error_count
        self._model, self._whitener, self._equaliser, effort = (
            compute_frequency_response(system, problem.angles)
            for system in (law.model, law.whitener, law.equaliser, law.effort_filter)
        )
        self._effort_weights, self._law = np.abs(effort) ** 2, law
        self._basis = np.ascontiguousarray(wiener.compute_basis_response(law.tap_count, law.tail_poles, self._angles).T)
        self._identity = np.eye(len(law.coefficients))

    def _correlate_regressors(self, responses: Array) -> Array:
        """Return the covariance of each regressor with each row of `responses`."""
        return np.asarray(self._basis.view(float) @ np.ascontiguousarray(responses).view(float).T)

    def _build_gram(self, gains: Array) -> Array:
        weighted = gains.transpose(1, 2, 0) * self._weights
        return np.block([[self._correlate_regressors(gain * self._basis) for gain in row] for row in weighted])

    def _project_gains(self, gains: Array) -> Array:
        return np.vstack([self._correlate_regressors(row) for row in gains.transpose(1, 2, 0) * self._weights])

    def _apply_preconditioner(self, gradients: Array) -> Array:
        blocks = gradients.reshape(len(self._identity), len(self._basis), -1)
        if self._law.preconditioner is not None:
            blocks[:, self._law.tap_count :] = self._law.preconditioner @ blocks[:, self._law.tap_count :]
        return blocks.reshape(gradients.shape)

    def _expand_coefficients(self, coefficients: Array) -> Array:
        """Return the response of the adaptive filter."""
        return np.tensordot(self._basis, coefficients.reshape(len(self._identity), len(self._basis), -1), (0, 1))

    def _get_reference_error(self, plant: FeedforwardProblem) -> Array:
        return np.asarray((plant.secondary_response - self._model)[:, self._error_count :])

    def has_reference_loop(self, plant: FeedforwardProblem) -> bool:
        return bool(np.abs(self._get_reference_error(plant)).max() > 1e-6 * np.abs(self._model).max())

    def compute_reference_loop(self, plant: FeedforwardProblem, coefficients: Array) -> tuple[Array, Array]:
        """Return the response of the whole filter, and that of the loop through the references."""
        response = self._equaliser @ self._expand_coefficients(coefficients) @ self._whitener
        return response, response @ self._get_reference_error(plant)

    def is_reference_loop_stable(self, plant: FeedforwardProblem, coefficients: Array) -> bool:
        return not self.has_reference_loop(plant) or plant_errors.is_nyquist_stable(
            self._identity - self.compute_reference_loop(plant, coefficients)[1]
        )

    def compute_commands(self, plant: FeedforwardProblem, coefficients: Array) -> tuple[Array, Array]:
        """Return the commands' response to the sources, and the sensitivity of the loop through the references."""
        response, loop = self.compute_reference_loop(plant, coefficients)
        sensitivity = np.linalg.inv(self._identity - loop) if self.has_reference_loop(plant) else self._identity
        return sensitivity @ response @ plant.source_response[:, self._error_count :], sensitivity

    def compute_power_ratio(self, plant: FeedforwardProblem, coefficients: Array) -> float:
        densities = plant.compute_densities(self.compute_commands(plant, coefficients)[0])
        return float(self._weights @ densities / plant.open_loop_power)

    def _compute_gradient_gains(
        self, plant: FeedforwardProblem, coefficients: Array, model: Array
    ) -> tuple[Array, Array]:
        """Return the densities of the Jacobian and of the gradient, for regressors that are filtered by `model`.

        The Jacobian takes several references' innovations as uncorrelated and of equal density.
        """
        count, (commands, sensitivity) = self._error_count, self.compute_commands(plant, coefficients)
        path, adjoint = plant.secondary_response[:, :count], model[:, :count].conj().mT
        innovations = self._whitener @ (plant.source_response[:, count:] + self._get_reference_error(plant) @ commands)
        density = np.sum(np.abs(innovations) ** 2, axis=2, keepdims=True).mean(axis=1, keepdims=True)
        hessian = adjoint @ path + self._effort_weights * self._identity
        gradient = (adjoint @ plant.source_response[:, :count] + hessian @ commands) @ innovations.conj().mT
        left = self._equaliser.conj().mT
        return density * left @ hessian @ sensitivity @ self._equaliser, left @ gradient

    def linearise_adaptation(self, plant: FeedforwardProblem, coefficients: Array) -> tuple[Array, Array]:
        """Return the Jacobian, whose eigenvalues are about 1 on the model, and the gradient. Both omit the leakage."""
        jacobian, gradient = self._compute_gradient_gains(plant, coefficients, self._model)
        return self._apply_preconditioner(self._build_gram(jacobian)), self._apply_preconditioner(
            self._project_gains(gradient)
        )

    def compute_cost(self, plants: list[FeedforwardProblem], weights: Array) -> tuple[Array, Array]:
        """Return the Hessian of the weighted sum of the `plants`' power ratios, and its gradient with no filter."""
        zero, hessian, gradient = 0 * flatten_coefficients(self._law), np.zeros(1), np.zeros(1)
        for plant, weight in ((plant, weight) for plant, weight in zip(plants, weights) if weight):
            gains = self._compute_gradient_gains(plant, zero, plant.secondary_response)
            hessian, gradient = (x + weight / plant.open_loop_power * y for x, y in zip((hessian, gradient), gains))
        return self._build_gram(hessian), self._project_gains(gradient)

    def compute_rates(self, plant: FeedforwardProblem, coefficients: Array) -> Array:
        return np.linalg.eigvals(self.linearise_adaptation(plant, coefficients)[0])

    def compute_misadjustment(self, plant: FeedforwardProblem, coefficients: Array, leakage: float) -> float:
        """Return the power that the coefficients' noise adds, relative to the residual, for each unit of step size.

        It is 1/2 on the model, and far more where a shifted resonance concentrates both the residual and the gain.
        """
        count, commands = self._error_count, self.compute_commands(plant, coefficients)[0]
        errors = (plant.source_response + plant.secondary_response @ commands)[:, :count]
        gradients = (self._model[:, :count] @ self._equaliser).conj().mT @ errors
        noise = self._apply_preconditioner(
            self._apply_preconditioner(self._build_gram(gradients @ gradients.conj().mT)).T.copy()
        )
        jacobian = self.linearise_adaptation(plant, coefficients)[0] + leakage * np.eye(len(noise))
        covariance = linalg.solve_continuous_lyapunov(jacobian, noise / len(noise))
        excess = np.sum(self.compute_cost([plant], np.ones(1))[0] * covariance)
        return float(excess / self.compute_power_ratio(plant, coefficients))

    def find_mode_angle(self, plant: FeedforwardProblem, coefficients: Array, rate: complex) -> float:
        """Return the median frequency of the mode of the adaptation whose eigenvalue is `rate`."""
        rates, modes = np.linalg.eig(self.linearise_adaptation(plant, coefficients)[0])
        mode = modes[:, np.abs(rates - rate).argmin()]
        densities = np.sum(np.abs(self._expand_coefficients(np.c_[mode.real, mode.imag])) ** 2, axis=(1, 2))
        power = np.cumsum(self._weights * densities)
        return float(np.interp(power[-1] / 2, power, self._angles))

    def compute_transient_ratio(self, plant: FeedforwardProblem, initial: Array, final: Array, leakage: float) -> float:
        """Return the largest power ratio on the way from the `initial` coefficients to the `final` ones."""
        jacobian = self.linearise_adaptation(plant, final)[0]
        decay, ratios = linalg.expm(-jacobian - leakage * np.eye(len(jacobian))), []
        for _ in range(TRANSIENT_TIME_COUNT):
            ratios.append(self.compute_power_ratio(plant, final + decay @ (initial - final)))
            decay = decay @ decay
        return max(ratios)

    def find_peak_angle(self, plant: FeedforwardProblem, coefficients: Array) -> float:
        return float(self._angles[plant.compute_densities(self.compute_commands(plant, coefficients)[0]).argmax()])

    def solve_equilibrium(self, plant: FeedforwardProblem, initial: Array, leakage: float | None) -> Equilibrium:
        """A `leakage` of None holds the coefficients. The gradient is linear in them unless the references respond."""
        coefficients, is_stable = initial, self.is_reference_loop_stable(plant, initial)
        for _ in range(MAX_NEWTON_STEP_COUNT if is_stable else 0):
            if leakage is None:
                break
            jacobian, gradient = self.linearise_adaptation(plant, coefficients)
            step = np.linalg.solve(
                jacobian + leakage * np.eye(len(jacobian)), gradient + leakage * (coefficients - initial)
            )
            coefficients = coefficients - step
            is_stable = self.is_reference_loop_stable(plant, coefficients)
            step_power = self._weights @ np.sum(np.abs(self._expand_coefficients(step)) ** 2, axis=(1, 2))
            if not self.has_reference_loop(plant) or step_power < NEWTON_TOLERANCE * plant.open_loop_power:
                break
        ratios = (self.compute_power_ratio(plant, x) for x in (initial, coefficients))
        return Equilibrium(coefficients, next(ratios), next(ratios), is_stable)
