"""The filters of a feedforward controller: its effort weight, its taps and resonators, and its initial optimum."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from vibroc.codegen.model.adaptive_info import FeedforwardLaw
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.errors import ModelError
from vibroc.core.lti import Matrices
from vibroc.core.signals import Array
from vibroc.sim.adaptive import feedforward_model, feedforward_problem, filters, wiener
from vibroc.sim.adaptive.feedforward_problem import MIN_EFFORT_WEIGHT, SHIFT_MARGIN, UNIFORM_ANGLES, FeedforwardProblem
from vibroc.sim.adaptive.feedforward_program import STEP_SIZE
from vibroc.sim.adaptive.feedforward_tuning import TunedLaw, tune_law
from vibroc.sim.adaptive.filters import compute_variances
from vibroc.sim.design.plant_set import PlantSet

MAX_TAP_COUNT = 1025
MAX_TOTAL_TAP_COUNT = 2 * MAX_TAP_COUNT  # over the actuators: the order of the analysis's eigenvalue problem
TAP_COUNTS = (17, 33, 49, 65, 97, 129, 193, 257, 385, 513, 769, MAX_TAP_COUNT)  # the earlier samples fill whole vectors
SPARE_TAP_STEPS = 2  # within TAP_COUNTS, for a primary path that becomes longer
RELATIVE_LOSS = 0.02  # of the residual power, that the effort weight and the truncation may each cost
MEAN_ERROR_RATIO = 0.06  # of a fit's error to its bound, over the bandwidth that the taps resolve: twice the median
COMMAND_MARGIN = 1.4  # on the commands' RMS, since clipping comes in bursts and the primary path may grow
MAX_ZERO_COUNT = 8  # of the plant's zeros that get resonators
ZERO_NEIGHBOURHOOD = 0.1  # relative to a zero's frequency
DAMPING_FACTORS = (0, 1, 2)  # times frequency_error, for `feedforward_model.damp_modes`
MAX_SILENT_LOSS_DB = 3.0
MAX_RATE_RATIO = 0.25  # of a resonator's adaptation to its decay


def get_max_tap_count(actuator_count: int) -> int:
    return min(MAX_TAP_COUNT, MAX_TOTAL_TAP_COUNT // actuator_count)


def _compute_uncertainty_density(plants: PlantSet, error_count: int) -> Array:
    """Return the effort weight at `UNIFORM_ANGLES` with which the adaptation converges despite each fit's smooth error.

    For a gain s and an error of at most b, the gradient's gain is at least s² - s b + weight, so b² / 4 suffices.
    """
    bound = np.zeros(len(UNIFORM_ANGLES))
    for member in (member for member in plants.members if not member.is_bound_assumed):
        bound = np.maximum(bound, member.compute_uncertainty_weights(UNIFORM_ANGLES)[:, :error_count].max(axis=1))
    smooth_bound = ndimage.median_filter(bound, len(bound) // 32)  # its peaks are small beside those of the gain
    return np.asarray((MEAN_ERROR_RATIO * smooth_bound) ** 2 / 4)


def _select_effort_weights(problem: FeedforwardProblem, uncertainty: Array) -> tuple[Array, float]:
    """Return the weights to try, from the largest that costs next to nothing upwards, and the residual at the first."""
    path_power = compute_variances(problem.error_path).sum()
    weights, costs = path_power * np.geomspace(10 * MIN_EFFORT_WEIGHT, 10, 19), []
    for weight in weights:
        commands = problem.solve_noncausal_commands(weight + np.interp(problem.angles, UNIFORM_ANGLES, uncertainty))
        rms = COMMAND_MARGIN * problem.compute_command_rms(commands).clip(1e-9)
        # The power that a limit of 1 clips from a Gaussian command, taken as white.
        clipped = 2 * (rms**2 + 1) * special.ndtr(-1 / rms) - rms * np.sqrt(2 / np.pi) * np.exp(-0.5 / rms**2)
        costs.append(problem.quadrature_weights @ problem.compute_densities(commands) + path_power * clipped.mean())
    index = np.flatnonzero(np.array(costs) <= (1 + RELATIVE_LOSS) * min(costs))[-1]
    return weights[index:], costs[index]


def _select_zeros(problem: FeedforwardProblem, equaliser: Matrices, frequency_error: float, max_loss: float) -> Array:
    """Return the poles of `equaliser`, which lie at the plant's zeros, whose shift could cost more than `max_loss`."""
    poles = wiener.select_tail_poles(np.linalg.eigvals(equaliser[0]).astype(complex))
    logs = np.log(poles := poles[poles.imag > 0])[:, None]
    # A shift changes the plant by this fraction. The taps correct it where it varies slowly with the frequency.
    errors = (frequency_error * logs.imag / np.abs(1j * problem.angles - logs)).clip(0, 1)
    is_near = np.abs(problem.angles / logs.imag - 1) < ZERO_NEIGHBOURHOOD
    coherent_densities = np.sum(np.abs(problem.coherent_response) ** 2, axis=(1, 2))
    losses = (is_near * errors**2) @ (problem.quadrature_weights * coherent_densities)
    order = np.argsort(-losses)[:MAX_ZERO_COUNT]
    return np.asarray(poles[order[losses[order] > max_loss]])


@dataclass(frozen=True, eq=False)
class _LawFamily:
    """The laws with one effort weight. With `has_delay_range`, `plants` is from `plant_errors.span_delays`."""

    plants: PlantSet
    problem: FeedforwardProblem
    shaping: Matrices
    whitener: Matrices
    effort_filter: Matrices
    tap_count: int
    frequency_error: float
    has_delay_range: bool

    def build_law(self, zeros: Array, damping_factor: float) -> FeedforwardLaw:
        """Return the law with resonators about the plant's `zeros`, and with coefficients of 0."""
        path, model = self.problem.error_path, self.problem.secondary
        error, command_count = self.frequency_error, path[1].shape[1]
        # Without delay, a transient of the adaptation grows by the inverse of this radius with each tap.
        radius = 1 - 1 / (self.tap_count + TAP_COUNTS[0])
        factor = damping_factor * error
        if self.has_delay_range:
            loops = [x.plant.build_loop_matrices() for x in (self.plants.members[0], self.plants.undelayed_members[0])]
            path = feedforward_model.add_phase_lead(feedforward_model.damp_modes(path, factor, radius), radius)
            model = feedforward_model.append_reference_paths(path, loops)
        equaliser = filters.design_equaliser(wiener.append_effort(path, self.effort_filter), 0.0)
        min_damping = (error + factor * feedforward_model.compute_lead_tangents(radius, np.angle(zeros))) / 2
        poles = np.r_[_select_poles(path, self.shaping), wiener.list_shifted_poles(zeros, error, min_damping)]
        preconditioner = None
        coefficients = np.zeros((command_count, len(self.whitener[3]), self.tap_count + 2 * len(poles)))
        if zeros.size:
            # An adaptation that is faster than a resonator's decay would oscillate once the plant has an error there.
            rates = MAX_RATE_RATIO * (1 - np.abs(poles)) * coefficients.size / STEP_SIZE.default
            preconditioner = wiener.design_preconditioner(poles, np.minimum(rates, 1))
        systems = model, self.whitener, equaliser, self.effort_filter, self.shaping
        return FeedforwardLaw(*systems, np.array([poles.real, poles.imag]), coefficients, preconditioner)


def _select_poles(path: Matrices, shaping: Matrices) -> Array:
    return wiener.select_tail_poles(np.r_[np.linalg.eigvals(path[0]), np.linalg.eigvals(shaping[0])].astype(complex))


def _select_tap_count(optimum: Matrices, poles: Array, max_loss: float) -> int:
    counts = [count for count in TAP_COUNTS if count <= get_max_tap_count(len(optimum[3]))]
    losses = (wiener.compute_truncation_loss(optimum, count, poles) for count in counts)
    index = next((index for index, loss in enumerate(losses) if loss <= max_loss), len(counts))
    return counts[min(index + SPARE_TAP_STEPS, len(counts) - 1)]


def _search_family(family: _LawFamily, cases: list[FeedforwardProblem], zeros: Array, ratio: float) -> TunedLaw:
    """While a law needs more leakage or a smaller step size, damp the model's modes more, and then remove zeros."""
    results: list[TunedLaw] = []

    def tune_candidate(zeros: Array, factor: float) -> TunedLaw:
        max_score = min((result.score for result in results), default=np.inf)
        results.append(tune_law(family.build_law(zeros, factor), cases, len(family.plants.members), ratio, max_score))
        return results[-1]

    def get_rank(result: TunedLaw) -> tuple[float, float]:
        return result.score, result.min_leakage

    for factor in DAMPING_FACTORS if family.has_delay_range and family.frequency_error else DAMPING_FACTORS[:1]:
        if tune_candidate(zeros, factor).has_default_parameters:
            break
    factor, latest = min(zip(DAMPING_FACTORS, results), key=lambda pair: get_rank(pair[1]))
    while zeros.size and not latest.has_default_parameters:
        zeros = np.delete(zeros, np.abs(np.angle(zeros) - latest.critical_angle).argmin())
        previous, latest = latest, tune_candidate(zeros, factor)
        if latest.score >= previous.score and latest.min_leakage > (1 - RELATIVE_LOSS) * previous.min_leakage:
            break
    return min(results, key=get_rank)


def design_law(
    plants: PlantSet,
    problem: FeedforwardProblem,
    shaping: Matrices,
    frequency_error: float,
    tap_count: int | None,
    has_delay_range: bool,
) -> tuple[TunedLaw, list[Diagnostic]]:
    """Raise the effort weight until a law is safe on every plant, also with shifted modes."""
    uncertainty, path = _compute_uncertainty_density(plants, problem.error_count), problem.error_path
    weights, residual = _select_effort_weights(problem, uncertainty)
    whitener, predictable = wiener.design_whitener(
        filters.reduce_order(problem.primary), problem.noise[problem.error_count :]
    )
    cases, max_loss = problem.list_plants(plants, SHIFT_MARGIN * frequency_error), RELATIVE_LOSS * residual
    aliases = feedforward_model.estimate_alias_density(path, UNIFORM_ANGLES) if has_delay_range else 0.0
    best: TunedLaw | None = None
    for weight in weights:
        effort = weight + uncertainty + aliases
        effort_filter = feedforward_problem.fit_spectral_factor(np.maximum(effort, 1e-10 * effort.max()))
        equaliser = filters.design_equaliser(wiener.append_effort(path, effort_filter), 0.0)
        optimum = wiener.solve_wiener_filter(path, equaliser, predictable)
        ratio = 1 - compute_variances(optimum).sum() / problem.variances[: problem.error_count].sum()
        if weight == weights[0]:
            min_ratio = ratio
        count = tap_count or _select_tap_count(optimum, _select_poles(path, shaping), max_loss)
        family = _LawFamily(plants, problem, shaping, whitener, effort_filter, count, frequency_error, has_delay_range)
        tuned = _search_family(family, cases, _select_zeros(problem, equaliser, frequency_error, max_loss), ratio)
        if best and tuned.score >= best.score:
            break
        best = tuned if np.isfinite(tuned.score) else None
        if best and best.leakage == best.min_leakage:  # no further leakage had to keep it from amplifying
            break
    if not best:
        raise ModelError(f"no filter is safe on all of the plants with frequency_error = {frequency_error:.1%}")
    loss_db = float(10 * np.log10(best.final_ratio / min_ratio))
    code = "unknown_delay_back_off" if has_delay_range else "plant_error_back_off"
    return best, [Diagnostic(code, {"loss_db": loss_db})] if loss_db > MAX_SILENT_LOSS_DB else []
