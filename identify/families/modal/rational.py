"""Weighted least-squares fit of G(z) = D + sum of R / (z - pole) for given poles, and refinement of those poles.

The residues and the transients are eliminated (variable projection). Costs are in units of chi-square.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from vibroc.core.optimise import minimise_levenberg_marquardt
from vibroc.core.signals import Array
from vibroc.identify.families.modal.poles import MAX_DECAY, PoleSet, compute_final_states
from vibroc.identify.families.modal.spectra import Spectrum

EXCLUDED = 1e60  # a ridge that holds a coefficient at 0
MIN_DECAY_PER_RECORD = 0.02  # in nepers
MAX_DISTURBANCE_DECAY = 0.5
MAX_DECAY_UNCERTAINTY = 0.5  # relative


def solve_scaled(gram: Array, rhs: Array) -> Array:
    """Solve a batch of positive semidefinite systems, whose diagonals may differ by many orders of magnitude."""
    scale = 1 / np.sqrt(np.maximum(np.abs(np.einsum("...ii->...i", gram)), 1e-300))[..., None]
    return np.asarray(scale * np.linalg.solve(scale * gram * scale.mT + 1e-13 * np.eye(gram.shape[-1]), scale * rhs))


def invert_scaled(gram: Array) -> Array:
    return solve_scaled(gram, np.eye(gram.shape[-1]))


def as_real(lines: Array) -> Array:
    """Return a view with the real and imaginary parts interleaved, whose dot products are Re(a · conj(b))."""
    return np.ascontiguousarray(lines).view(np.float64)


class Regressors:
    """The regressors of one spectrum: a row for each (basis function, input), then those of the transient."""

    def __init__(self, spectrum: Spectrum, poles: PoleSet) -> None:
        self.spectrum, self.kernels = spectrum, poles.compute_kernels(spectrum.z)
        basis, input_count = poles.combine_basis(self.kernels), len(spectrum.u)
        self.forced_count = len(basis) * input_count
        self.rows = np.empty((self.forced_count + (len(basis) if spectrum.record else 0), len(spectrum.z)), complex)
        forced = self.rows[: self.forced_count].reshape(len(basis), input_count, -1)
        np.multiply(basis[:, None], spectrum.u, out=forced)
        self.final_states = np.zeros((2, len(self.kernels), input_count), complex)
        if record := spectrum.record:
            np.multiply(basis, spectrum.z, out=self.rows[self.forced_count :])
            if record.equilibrium_input is not None:
                # From equilibrium, the transient is the known effect of cutting the response off.
                u = (record.delay_input(spectrum.delay) - record.equilibrium_input) * np.sqrt(2 / len(record.u))
                self.final_states = compute_final_states(poles.with_conjugates, u)
                forced[:-1] -= (
                    poles.combine_pairs(self.final_states[0, :, :, None] * self.kernels[:, None]) * spectrum.z
                )

    @cached_property
    def normal_equations(self) -> tuple[Array, Array]:
        """The weighted Gram matrix and right-hand side of each output."""
        weighted = (as_real(self.rows * weight) for weight in self.spectrum.variance**-0.5)
        rhs = as_real(self.spectrum.y / self.spectrum.variance) @ as_real(self.rows).T
        return np.array([rows @ rows.T for rows in weighted]), rhs[..., None]

    def compute_errors(self, coefficients: Array, transient: Array) -> Array:
        return np.asarray(self.spectrum.y - (np.hstack([coefficients, transient]) @ as_real(self.rows)).view(complex))


class RationalFit:
    """`coefficients` has a row for each output, and a column for each (basis function, input).

    A weak prior on each term's energy stops large terms from cancelling where the input shows nothing. `is_included`
    masks poles out, and `regressors` are reused, so that pruning needs no new Gram matrix.
    """

    def __init__(
        self,
        spectra: Sequence[Spectrum],
        poles: PoleSet,
        is_included: Array | None = None,
        regressors: Sequence[Regressors] | None = None,
    ) -> None:
        self.spectra, self.poles, self.input_count = spectra, poles, len(spectra[0].u)
        self.regressors = regressors or [Regressors(spectrum, poles) for spectrum in spectra]
        self.is_included = np.ones(len(poles), bool) if is_included is None else is_included
        self.count = 2 * sum(spectrum.y.size for spectrum in spectra)
        prior = poles.energies + poles.peak_penalties
        self.ridge = np.repeat(self._expand_ridge(prior, self.is_included & poles.is_driven, 1), self.input_count)
        size = len(self.ridge)
        self.gram, rhs = np.diag(self.ridge), np.zeros((size, 1))
        self.transient_ridges, self.transient_grams, self.projections, offsets = [], [], [], []
        for part in self.regressors:
            gram, part_rhs = part.normal_equations
            ridge = self._get_transient_ridge(part.spectrum)
            transient_gram = gram[:, size:, size:] + np.diag(ridge)
            solution = solve_scaled(transient_gram, np.concatenate([gram[:, size:, :size], part_rhs[:, size:]], axis=2))
            eliminated = gram[:, :size, size:] @ solution
            self.gram = self.gram + gram[:, :size, :size] - eliminated[..., :-1]
            rhs = rhs + part_rhs[:, :size] - eliminated[..., -1:]
            self.transient_ridges.append(ridge)
            self.transient_grams.append(transient_gram)
            self.projections.append(solution[..., :-1])
            offsets.append(solution[..., -1])
        self.coefficients = solve_scaled(self.gram, rhs)[..., 0]
        self.transients = [
            offset - np.matvec(projection, self.coefficients) for offset, projection in zip(offsets, self.projections)
        ]

    def _expand_ridge(self, pole_ridge: Array, is_free: Array, constant_ridge: float) -> Array:
        return np.append(np.where(is_free, pole_ridge, EXCLUDED)[self.poles.pole_indices], constant_ridge)

    def _get_transient_ridge(self, spectrum: Spectrum) -> Array:
        """A transient may hold about as much energy as the whole record."""
        if spectrum.record is None:
            return np.zeros(0)
        if spectrum.starts_at_equilibrium:
            return self._expand_ridge(self.poles.energies / 2, self.is_included & ~self.poles.is_driven, EXCLUDED)
        return self._expand_ridge(self.poles.energies / 2, self.is_included, 0.5)

    @property
    def terms(self) -> Array:
        """The coefficients with shape (basis functions, outputs, inputs)."""
        return self.coefficients.reshape(len(self.coefficients), -1, self.input_count).swapaxes(0, 1)

    @cached_property
    def errors(self) -> list[Array]:
        return [part.compute_errors(self.coefficients, t) for part, t in zip(self.regressors, self.transients)]

    @cached_property
    def weighted_squares(self) -> float:
        return float(sum(np.sum(np.abs(error) ** 2 / s.variance) for s, error in zip(self.spectra, self.errors)))

    @cached_property
    def cost(self) -> float:
        priors = zip([self.ridge, *self.transient_ridges], [self.coefficients, *self.transients])
        return float(self.weighted_squares + sum(np.sum(values**2 @ ridge) for ridge, values in priors))

    @cached_property
    def covariance(self) -> Array:
        """Of each output's coefficients, for fixed poles."""
        return invert_scaled(self.gram)

    def compute_response(self, angles: Array) -> Array:
        """Return G without the delay, with shape (outputs, inputs, angles)."""
        basis = self.poles.combine_basis(self.poles.compute_kernels(np.exp(1j * angles)))
        return np.tensordot(self.terms, basis, (0, 0))

    def _compute_jacobians(self, part: Regressors, transient: Array) -> Array:
        """Return the derivatives of the modelled lines by the pole parameters: shape (outputs, parameters, lines)."""
        spectrum, residues = part.spectrum, self.poles.to_residues(self.terms[:-1]).swapaxes(0, 1)
        state_terms, state_derivatives = np.einsum("oqi,dqi->doq", residues, part.final_states)
        if spectrum.record:
            state_terms -= self.poles.to_residues(transient[:, :-1].T).T
        inputs = np.vstack([spectrum.u, spectrum.z])
        derivatives = np.concatenate([residues, -state_terms[..., None]], axis=2) @ inputs
        derivatives *= part.kernels
        if spectrum.starts_at_equilibrium:
            derivatives -= state_derivatives[..., None] * spectrum.z
        derivatives *= part.kernels
        return np.array([self.poles.apply_chain_rule(rows) for rows in derivatives])

    @cached_property
    def pole_equations(self) -> tuple[Array, Array, Array]:
        """Gauss-Newton's matrix and right-hand side for a step of the poles, and the coefficients' change with it."""
        poles, size = self.poles, len(self.ridge)
        matrix, rhs = np.zeros((poles.order, poles.order)), np.zeros(poles.order)
        cross = np.zeros((len(self.coefficients), size, poles.order))
        for index, part in enumerate(self.regressors):
            jacobians = self._compute_jacobians(part, self.transients[index])
            weighted = as_real(jacobians / part.spectrum.variance[:, None])
            products = as_real(part.rows) @ weighted.mT
            overlap = products[:, size:]
            eliminated = overlap.mT @ solve_scaled(self.transient_grams[index], overlap)
            matrix += np.sum(weighted @ as_real(jacobians).mT - eliminated, axis=0)
            cross += products[:, :size] - self.projections[index].mT @ overlap
            rhs += np.matvec(weighted, as_real(self.errors[index])).sum(axis=0)
        sensitivity = -solve_scaled(self.gram, cross)
        matrix += np.sum(cross.mT @ sensitivity, axis=0)
        # The prior falls as a pole's decay rate rises.
        squares = np.bincount(poles.pole_indices, np.sum(self.terms[:-1] ** 2, axis=(1, 2)), len(poles))
        prior_slope = squares * (poles.energies / 2 + poles.peak_penalties)
        rhs[: len(poles)] += prior_slope
        matrix[range(len(poles)), range(len(poles))] += prior_slope
        return matrix, rhs, sensitivity

    @cached_property
    def pole_covariance(self) -> Array:
        """Of the pole parameters, with a prior that bounds it for a pole that the data do not determine."""
        return invert_scaled(self.pole_equations[0] + np.diag(0.01 / self.poles.parameter_scales**2))

    @property
    def is_decay_determined(self) -> Array:
        return np.asarray(self.pole_covariance.diagonal()[: len(self.poles)] < MAX_DECAY_UNCERTAINTY**2)

    @property
    def min_decay(self) -> float:
        return MIN_DECAY_PER_RECORD * min(spectrum.spacing for spectrum in self.spectra) / (2 * np.pi)


def refine_poles(
    fit: RationalFit, max_iterations: int, min_gain: float, should_stop: Callable[[], bool]
) -> RationalFit:
    """Iterate until a step lowers the cost by less than `min_gain` for each observation."""

    def linearise(point: RationalFit) -> Callable[[float], RationalFit]:
        matrix, rhs, _ = point.pole_equations
        metric = np.diag(np.abs(matrix.diagonal()) + 10 / point.poles.parameter_scales**2)

        # After an impact, a decaying disturbance could be fitted instead of a mode.
        is_steady = ~point.poles.is_driven & any(spectrum.starts_at_equilibrium for spectrum in point.spectra)
        max_decays = np.where(is_steady, point.min_decay * MAX_DISTURBANCE_DECAY / MIN_DECAY_PER_RECORD, MAX_DECAY)

        def compute_trial(lm_damping: float) -> RationalFit:
            step = solve_scaled(matrix + lm_damping * metric, rhs[:, None])[:, 0]
            return RationalFit(point.spectra, point.poles.apply_step(step, point.min_decay, max_decays))

        return compute_trial

    if not len(fit.poles):
        return fit
    return minimise_levenberg_marquardt(fit, lambda point: point.cost, linearise, max_iterations, min_gain, should_stop)
