"""The leakage, the step size and the initial filter with which a feedforward law never diverges or amplifies."""

from copy import replace
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from vibroc.codegen.model.adaptive_info import FeedforwardLaw
from vibroc.core.signals import Array
from vibroc.sim.adaptive.feedforward_loop import MAX_POWER_RATIO, Equilibrium, FeedforwardLoop, flatten_coefficients
from vibroc.sim.adaptive.feedforward_problem import FeedforwardProblem
from vibroc.sim.adaptive.feedforward_program import LEAKAGE, STEP_SIZE

MIN_DAMPING = 0.1  # of a mode of the adaptation, since a finite step size lags and adds noise
MAX_MISADJUSTMENT = 0.4  # relative to the residual. From about 0.5 the noise of the coefficients can sustain itself
MIN_STEP_SIZE = 0.015  # a law that needs a smaller one converges too slowly
LEAKAGE_FACTOR = 2.5  # between the values that are tried
MIN_PLANT_WEIGHT = 0.01  # of a shifted plant on which the initial filter would amplify
MAX_REWEIGHTING_COUNT = 20
REGULARISATION = 1e-6  # of the coefficients, relative to the cost's mean curvature
FIRST_TIME, TIME_COUNT = 32, 6  # in time constants of the adaptation. Each further time doubles it
PRIMARY_CHANGE = 0.5  # relative. The score counts the part of such a change that the leakage leaves


@dataclass(frozen=True, eq=False)
class TunedLaw:
    """A law with its initial filter, and the defaults of its parameters.

    Attributes
    ----------
    min_leakage
        What the eigenvalues of the adaptation alone need.
    critical_angle
        The frequency at which the law would diverge or amplify with less leakage or a larger step size.
    final_ratio
        Of the errors' power to the open loop's, after the adaptation on the worst listed plant.
    score
        The logarithm of that ratio, half on the listed plants and half on the worst of all, with costs for the
        leakage and for a smaller step size. It is infinite if the law is not safe.
    """

    law: FeedforwardLaw
    min_leakage: float
    critical_angle: float
    leakage: float
    step_size: float = 0.0
    final_ratio: float = np.inf
    score: float = np.inf

    @property
    def has_default_parameters(self) -> bool:
        return (self.leakage, self.step_size) == (LEAKAGE.default, STEP_SIZE.default)


def _compute_leakages(rates: Array) -> Array:
    """Return the leakage that each eigenvalue of the adaptation needs."""
    return np.asarray(MIN_DAMPING * np.abs(rates.imag) - rates.real + LEAKAGE.default / 2)


def _fit_initial_filter(
    loop: FeedforwardLoop,
    plants: list[FeedforwardProblem],
    listed_count: int,
    zero: Array,
    leakage: float,
    ratio: float,
) -> Array:
    """Return the Wiener filter of the listed plants, to which each plant that it would amplify on adds more weight.

    The leakage and the slowest modes of the adaptation retain a part of it, whose cost is divided by `ratio`.
    """
    identity, final_hessian, final_gradient = np.eye(len(zero)), np.zeros(1), np.zeros(1)
    for plant in plants[:listed_count]:
        hessian, gradient = loop.compute_cost([plant], np.array([1 / ratio / TIME_COUNT]))
        jacobian, offset = loop.linearise_adaptation(plant, zero)
        jacobian += leakage * identity
        inverse, decay = np.linalg.inv(jacobian), linalg.expm(-FIRST_TIME * jacobian)
        for _ in range(TIME_COUNT):
            response = (identity - decay) @ inverse
            retained, decay = decay + leakage * response, decay @ decay
            final_hessian = final_hessian + retained.T @ hessian @ retained
            final_gradient = final_gradient + retained.T @ (gradient - hessian @ response @ offset)
    weights = 1.0 * (np.arange(len(plants)) < listed_count)
    for _ in range(MAX_REWEIGHTING_COUNT):
        hessian, gradient = loop.compute_cost(plants, weights)
        hessian += REGULARISATION * np.median(np.diag(hessian)) * identity
        initial = -np.linalg.solve(hessian + final_hessian, gradient + final_gradient)
        is_amplified = np.array([loop.compute_power_ratio(plant, initial) > MAX_POWER_RATIO for plant in plants])
        if not is_amplified.any() or not all(loop.is_reference_loop_stable(plant, initial) for plant in plants):
            break
        weights[is_amplified] = np.maximum(2 * weights[is_amplified], MIN_PLANT_WEIGHT)
    return np.asarray(initial)


def _solve_safe_equilibrium(
    loop: FeedforwardLoop, plant: FeedforwardProblem, initial: Array, leakage: float
) -> tuple[Equilibrium, bool]:
    """Return the result of the adaptation on `plant`, and whether it is stable and never amplifies."""
    result = loop.solve_equilibrium(plant, initial, leakage)
    is_safe = result.is_stable and max(result.initial_ratio, result.final_ratio) <= MAX_POWER_RATIO
    if is_safe and loop.has_reference_loop(plant):  # the eigenvalues then depend on the coefficients
        is_safe = bool(_compute_leakages(loop.compute_rates(plant, result.coefficients)).max() <= leakage)
    if is_safe:
        is_safe = loop.compute_transient_ratio(plant, initial, result.coefficients, leakage) <= MAX_POWER_RATIO
    return result, is_safe


def _select_step_size(
    tuned: TunedLaw,
    loop: FeedforwardLoop,
    plants: list[FeedforwardProblem],
    results: list[Equilibrium],
    listed_count: int,
) -> TunedLaw:
    """Lower the step size until the noise of the coefficients is small on every plant, and score the law."""
    ratios = np.array([result.final_ratio for result in results])
    noises = np.array([loop.compute_misadjustment(x, y.coefficients, tuned.leakage) for x, y in zip(plants, results)])
    # With its noise, a filter may exceed the open loop's power only by twice the nominal misadjustment.
    step_sizes = np.minimum(MAX_MISADJUSTMENT, (1 + STEP_SIZE.default) / ratios - 1) / noises.clip(1e-9)
    worst, step_size = int(step_sizes.argmin()), min(float(step_sizes.min()), STEP_SIZE.default)
    if step_size < STEP_SIZE.default:
        tuned = replace(tuned, critical_angle=loop.find_peak_angle(plants[worst], results[worst].coefficients))
    logs = np.log((ratios + (PRIMARY_CHANGE * tuned.leakage) ** 2) * np.sqrt(STEP_SIZE.default / step_size))
    score = float(logs[:listed_count].mean() + logs.max()) / 2 if step_size >= MIN_STEP_SIZE else np.inf
    return replace(tuned, step_size=step_size, final_ratio=float(ratios[:listed_count].max()), score=score)


def tune_law(
    law: FeedforwardLaw, plants: list[FeedforwardProblem], listed_count: int, ratio: float, max_score: float
) -> TunedLaw:
    """Raise the leakage until `law` is safe on all `plants`, of which the first `listed_count` are not shifted.

    `ratio` is that of the optimum's residual power to the open loop's. The coefficients of `law` give only their shape.
    It stops at a leakage that alone scores above `max_score`.
    """
    loop, zero = FeedforwardLoop(plants[0], law), 0 * flatten_coefficients(law)
    rates = np.array([loop.compute_rates(plant, zero) for plant in plants])
    worst = np.unravel_index(_compute_leakages(rates).argmax(), rates.shape)
    leakage = min_leakage = max(float(_compute_leakages(rates[worst])), LEAKAGE.default)
    angle = loop.find_mode_angle(plants[worst[0]], zero, rates[worst])
    while leakage <= min(LEAKAGE.high, np.exp(max_score / 2) / PRIMARY_CHANGE):
        initial = _fit_initial_filter(loop, plants, listed_count, zero, leakage, ratio)
        if not all(loop.is_reference_loop_stable(plant, initial) for plant in plants):
            break
        results = []
        for plant in plants:
            result, is_safe = _solve_safe_equilibrium(loop, plant, initial, leakage)
            if not is_safe:
                angle, leakage = loop.find_peak_angle(plant, result.coefficients), LEAKAGE_FACTOR * leakage
                break
            results.append(result)
        else:
            coefficients = np.ascontiguousarray(initial.reshape(law.coefficients.mT.shape).mT)
            tuned = TunedLaw(replace(law, coefficients=coefficients), min_leakage, angle, leakage)
            return _select_step_size(tuned, loop, plants, results, listed_count)
    return TunedLaw(law, min_leakage, angle, leakage)
