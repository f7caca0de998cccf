"""The cost that tuning minimises on a fixed set of frequency samples, and its Gauss-Newton model.

The cost is the logarithm of a weighted mean of the closed-loop peaks, plus a small term for the effort away from the
modes, plus an exponential penalty on each constraint. Every constraint value is at most 0 where it is met.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from vibroc.core.signals import Array
from vibroc.sim.design import matrix_stacks as stacks
from vibroc.sim.design.controllers.structure import ControlLaw
from vibroc.sim.design.requirements import MAX_SPILLOVER_DB
from vibroc.sim.design.samples import ClosedLoopMap, Samples

PEAK_EXPONENT = 0.5  # of each peak ratio in the mean
EFFORT_WEIGHT = 0.02  # 1 dB of peak reduction is worth 1 / EFFORT_WEIGHT dB of effort
MAX_POLE_SHIFT = 0.7  # the outward movement of a mode's pole at first order, relative to its decay rate
REGULARISATION_WEIGHT = 1e-3
NEGLIGIBLE_WEIGHT = 1e-5


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The cost at one parameter vector, with what its derivatives need.

    Attributes
    ----------
    performance, log_peak_ratios
        The logarithms of the weighted mean, and of each band's ratio of the closed-loop peak to the open-loop one.
    control_sensitivity
        K (I - G K)^-1 at each sample.
    peak_weights, band_weights, effort_weights
        The derivatives of the cost by each sample's log gain within its band, by each band's log peak, and by each
        sample's log effort.
    """

    parameters: Array
    performance: float
    log_peak_ratios: Array
    cost: float
    determinants: Array
    control_sensitivity: Array
    modal_loop_gains: Array
    constraints: dict[str, Array]
    peak_weights: Array
    band_weights: Array
    effort_weights: Array


def compute_penalty(t: Array) -> tuple[Array, Array, Array]:
    """Return exp(t), continued as a quadratic above 0, and its first and second derivatives."""
    curvature, excess = np.exp(np.minimum(t, 0)), np.maximum(t, 0)
    return curvature + excess + excess**2 / 2, curvature + excess, curvature


@dataclass(frozen=True, eq=False)
class Objective:
    """`sharpness` is the inverse temperature of every soft maximum. `multipliers` weight each constraint's penalty."""

    law: ControlLaw
    samples: Samples
    sharpness: float
    multipliers: Mapping[str, float]

    @cached_property
    def regularisation(self) -> Array:
        """A weak pull of the poles towards their start, without which a redundant pole would drift with rounding."""
        return REGULARISATION_WEIGHT * self.law.mark_pole_parameters()

    def evaluate_cost(self, parameters: Array) -> Evaluation:
        samples, bands = self.samples, self.samples.bands
        controller = self.law.compute_response(parameters, samples.z)
        difference = stacks.compute_return_difference(controller, samples.loop)
        control_sensitivity = stacks.multiply_stacks(stacks.invert_stack(difference), controller)
        constraints = {name: limit.compute_log_norms(control_sensitivity) for name, limit in samples.limits.items()}

        log_ratios = samples.performance.compute_log_norms(control_sensitivity)[bands.rows] - bands.log_open_peaks
        constraints["spillover"] = log_ratios - MAX_SPILLOVER_DB * np.log(10) / 20
        modal_controller = self.law.compute_response(parameters, samples.modal_z)
        loop_gains = np.einsum("rij,rji->r", modal_controller, samples.modal_loop)
        constraints["pole_shift"] = (loop_gains.real - MAX_POLE_SHIFT) / (1 + np.abs(loop_gains)) + 0.05

        log_peaks = np.maximum.reduceat(log_ratios, bands.starts)
        peak_weights = np.exp(self.sharpness * (log_ratios - log_peaks[bands.indices]))
        totals = np.add.reduceat(peak_weights, bands.starts)
        band_terms = bands.weights * np.exp(PEAK_EXPONENT * (log_peaks + np.log(totals) / self.sharpness))
        efforts = np.exp(2 * samples.effort.compute_log_norms(control_sensitivity))
        cost = np.log(band_terms.sum()) / PEAK_EXPONENT + EFFORT_WEIGHT * np.log1p(efforts.sum()) / 2
        cost += np.sum(self.regularisation * (parameters - self.law.start.to_vector()) ** 2) / 2
        for name, values in constraints.items():
            cost += self.multipliers[name] * compute_penalty(self.sharpness * values)[0].sum() / self.sharpness
        return Evaluation(
            parameters,
            float(np.log(bands.weights @ np.exp(PEAK_EXPONENT * log_peaks)) / PEAK_EXPONENT),
            log_peaks,
            float(cost),
            stacks.compute_determinants(difference),
            control_sensitivity,
            loop_gains,
            constraints,
            peak_weights / totals[bands.indices],
            band_terms / band_terms.sum(),
            EFFORT_WEIGHT * efforts / (1 + efforts.sum()),
        )

    def _differentiate_map(self, point: Evaluation, closed_loop_map: ClosedLoopMap, selection: Array) -> Array:
        rows, adjoints = closed_loop_map.compute_adjoints(point.control_sensitivity, self.samples.loop, selection)
        return self.law.compute_jacobian(point.parameters, self.samples.z[rows], adjoints)

    def _differentiate_constraint(self, point: Evaluation, name: str, selection: Array) -> Array:
        samples = self.samples
        if name == "spillover":
            return self._differentiate_map(point, samples.performance, samples.bands.rows[selection])
        if name != "pole_shift":
            return self._differentiate_map(point, samples.limits[name], selection)
        gains = point.modal_loop_gains[selection]
        ratios = (gains.real - MAX_POLE_SHIFT) / (1 + np.abs(gains))
        factors = (1 - ratios * np.exp(-1j * np.angle(gains))) / (1 + np.abs(gains))
        adjoints = factors[:, None, None] * samples.modal_loop[selection]
        return self.law.compute_jacobian(point.parameters, samples.modal_z[selection], adjoints)

    def compute_derivatives(self, point: Evaluation) -> tuple[Array, Array]:
        """Return the gradient, and a positive semidefinite approximation of the Hessian."""
        bands, is_free = self.samples.bands, self.law.is_free
        gradient = (self.regularisation * (point.parameters - self.law.start.to_vector()))[is_free]
        hessian = np.diag(self.regularisation[is_free])

        def add_rows(jacobian: Array, slopes: Array, curvatures: Array) -> None:
            gradient[:] += slopes @ jacobian
            scaled = jacobian * np.sqrt(curvatures)[:, None]
            hessian[:] += scaled.T @ scaled

        weights = point.peak_weights * point.band_weights[bands.indices]
        selection = np.flatnonzero(weights > NEGLIGIBLE_WEIGHT / len(bands.starts))
        jacobian = self._differentiate_map(point, self.samples.performance, bands.rows[selection])
        entries = point.peak_weights[selection], (bands.indices[selection], np.arange(len(selection)))
        band_jacobian = sparse.csr_array(entries, (len(bands.starts), len(selection))) @ jacobian
        add_rows(band_jacobian, point.band_weights, point.band_weights)
        add_rows(jacobian - band_jacobian[bands.indices[selection]], 0 * selection, self.sharpness * weights[selection])
        if (selection := np.flatnonzero(point.effort_weights > EFFORT_WEIGHT * NEGLIGIBLE_WEIGHT)).size:
            weights = point.effort_weights[selection]
            add_rows(self._differentiate_map(point, self.samples.effort, selection), weights, weights)
        for name, values in point.constraints.items():
            _, slopes, curvatures = (self.multipliers[name] * x for x in compute_penalty(self.sharpness * values))
            if (selection := np.flatnonzero(slopes > NEGLIGIBLE_WEIGHT)).size:
                jacobian = self._differentiate_constraint(point, name, selection)
                add_rows(jacobian, slopes[selection], self.sharpness * curvatures[selection])
        return gradient, hessian
