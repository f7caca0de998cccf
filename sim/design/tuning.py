"""Tuning of a control law against a plant set, by an exchange method.

Each round minimises the cost on fixed frequency samples. It then computes the closed-loop poles and the worst shifts
of the modes, which give the next round's samples. A round that loses stability is repeated with those samples added.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vibroc.core.budget import TimeBudget
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.lti import compute_loop_poles
from vibroc.core.optimise import minimise_levenberg_marquardt
from vibroc.core.signals import Array
from vibroc.sim.design import matrix_stacks as stacks
from vibroc.sim.design import worst_case
from vibroc.sim.design.controllers.structure import ControlLaw
from vibroc.sim.design.goal import Goal
from vibroc.sim.design.limitation import find_limitation
from vibroc.sim.design.objective import Evaluation, Objective, compute_penalty
from vibroc.sim.design.plant_set import Member, PlantSet
from vibroc.sim.design.requirements import RAMP_GAINS, Requirements
from vibroc.sim.design.samples import (
    Perturbations,
    Samples,
    build_samples,
    concatenate_perturbations,
    make_perturbations,
    sample_error_bound,
    sample_measured_frf,
    sample_uniform_shifts,
    sample_unshifted,
)

SHARPNESS_SCHEDULE = (15, 15, 30, 30, 60, 60, 120, 120, 120)
MAX_ROUND_COUNT = 18
GROWTH_DB = 15.0  # a round that gains more than this is repeated at the same sharpness
ITERATIONS_PER_ROUND = 20
COST_TOLERANCE = 1e-4
STEP_PENALTY = 10.0  # converts the driver's damping factor to the curvature of the cost per squared relative step
GRID_SPACING = 0.01
POINTS_PER_POLE = 9
START_MULTIPLIER = 0.02
CONSTRAINT_MARGIN = 0.008
ACTIVE_FRACTION = 0.8  # of its limit, above which a perturbed sample is kept
START_GAINS = (1.0, 0.3, 0.1, 0.03, 0.0)
BACK_OFF_GAINS = (0.98, 0.95, 0.9, 0.8, 0.6, 0.4, 0.2, 0.1)
DB_PER_NEPER = 20 / np.log(10)


@dataclass(frozen=True, eq=False)
class Assessment:
    """A parameter vector, checked on the samples that are critical for it.

    Attributes
    ----------
    is_stable
        By the closed-loop poles of every member: nominal, shifted, and at the gains of the ramp.
    critical
        The perturbed samples near their limits.
    """

    point: Evaluation
    is_stable: bool
    grids: list[Array]
    critical: Perturbations

    @property
    def is_feasible(self) -> bool:
        return self.is_stable and all((values <= 0).all() for values in self.point.constraints.values())


@dataclass(frozen=True, eq=False)
class TuningResult:
    """A controller that meets every constraint.

    Attributes
    ----------
    main_reduction_db
        The smallest of the targets with the largest weight and of the dominant resonance.
    back_off_db
        The mean reduction that was lost because the tuned controller broke a constraint.
    """

    parameters: Array
    main_reduction_db: float
    max_reduction_db: float
    back_off_db: float
    limitation: Diagnostic
    is_complete: bool


@dataclass(frozen=True, eq=False)
class Tuner:
    plants: PlantSet
    requirements: Requirements
    goal: Goal
    law: ControlLaw

    def _build_samples(self, grids: list[Array], perturbations: Perturbations) -> Samples:
        return build_samples(self.plants, self.requirements, self.goal, grids, perturbations)

    @cached_property
    def _bound_samples(self) -> Perturbations:
        return concatenate_perturbations([sample_error_bound(m, self.requirements) for m in self.plants.members])

    def _select_samples(self, candidates: Perturbations, parameters: Array, fraction: float) -> Perturbations:
        """Return the `candidates` that are above `fraction` of their limits."""
        if not candidates.angles.size:
            return candidates
        response = self.law.compute_response(parameters, np.exp(1j * candidates.angles))
        control_sensitivity = stacks.multiply_stacks(stacks.compute_sensitivity(response, candidates.loop), response)
        return candidates.select_rows(candidates.build_map(0).compute_log_norms(control_sensitivity) > np.log(fraction))

    def _assess_member(self, member: Member, parameters: Array) -> tuple[bool, Array, Perturbations]:
        """Return the member's stability, its nominal grid, and its perturbed samples."""
        plant, error, controller = member.plant, self.requirements.frequency_error, self.law.build_matrices(parameters)
        corners = worst_case.make_corner_factors(plant, error)
        loops = [plant.build_loop_matrices(factors) for factors in (None, *corners)]
        nominal_poles, *shifted_poles = (compute_loop_poles(loop, controller) for loop in loops)
        grid = worst_case.make_frequency_grid(plant, np.r_[plant.poles, nominal_poles], GRID_SPACING, POINTS_PER_POLE)
        extreme_poles = np.exp(np.outer([1 - error, 1 + error], plant.mode_log_poles)).ravel()
        angles = worst_case.make_frequency_grid(plant, np.r_[extreme_poles, *shifted_poles], GRID_SPACING, 5)
        controller_response = self.law.compute_response(parameters, np.exp(1j * angles))
        worst = worst_case.find_worst_shifts(plant, angles, controller_response, error)
        is_stable = (
            np.abs(np.r_[nominal_poles, *shifted_poles]).max() < 1
            and worst_case.is_stable_on_ramp(plant, controller)
            and worst_case.is_stable_at_factors(plant, controller, worst_case.make_critical_factors(plant, worst))
        )
        nominal = make_perturbations(member, self.requirements, grid, plant.compute_response(grid).yu)
        parts = [
            make_perturbations(member, self.requirements, angles, worst.response),
            sample_measured_frf(member, self.requirements),
            *(
                nominal._replace(loop=gain * nominal.loop, uncertainty=gain * nominal.uncertainty)
                for gain in RAMP_GAINS
            ),
        ]
        return bool(is_stable), grid, concatenate_perturbations(parts)

    def assess_parameters(self, parameters: Array, *earlier: Perturbations) -> Assessment:
        """The critical samples are chosen from new ones and from the `earlier` ones."""
        plants, limit = self.plants, self.requirements.max_delay_variant_sensitivity
        stabilities, grids, parts = zip(*(self._assess_member(m, parameters) for m in plants.constrained_members))
        grids, variant_grids = grids[: len(plants.members)], grids[len(plants.members) :]
        parts += tuple(sample_unshifted(m, grid, limit) for m, grid in zip(plants.delay_variants, variant_grids))
        violations = self._select_samples(self._bound_samples, parameters, 1.0)
        candidates = concatenate_perturbations([*parts, violations, *earlier])
        critical = self._select_samples(candidates, parameters, ACTIVE_FRACTION)
        objective = Objective(self.law, self._build_samples(list(grids), critical), 1.0, defaultdict(float))
        return Assessment(objective.evaluate_cost(parameters), all(stabilities), list(grids), critical)

    def _minimise_cost(self, objective: Objective, start: Array, budget: TimeBudget) -> Evaluation:
        def linearise(point: Evaluation) -> Callable[[float], Evaluation]:
            gradient, hessian = objective.compute_derivatives(point)
            scales = self.law.compute_step_scales(point.parameters)
            gradient, hessian = scales * gradient, scales * hessian * scales[:, None]

            def compute_trial(damping: float) -> Evaluation:
                step = np.linalg.solve(hessian + STEP_PENALTY * damping * np.eye(len(scales)), -gradient)
                parameters = point.parameters.copy()
                parameters[self.law.is_free] += scales * step / max(1, np.abs(step).max())
                trial = objective.evaluate_cost(parameters)
                # No sample of det(I - K G) may turn by 90 degrees, so the Nyquist curve cannot jump over the origin.
                keeps_winding = ((trial.determinants * point.determinants.conj()).real > 0).all()
                return trial if keeps_winding else replace(trial, cost=np.inf)

            return compute_trial

        # The driver's tolerance is relative, so the cost, which is a logarithm, is offset to be large and positive.
        return minimise_levenberg_marquardt(
            objective.evaluate_cost(start),
            lambda point: point.cost + 100,
            linearise,
            ITERATIONS_PER_ROUND,
            COST_TOLERANCE / 100,
            lambda: budget.is_expired,
        )

    def _reduce_gain(self, tuned: Assessment, best: Assessment) -> Assessment:
        """Return `tuned` at the highest gain that is feasible, unless the feasible `best` performs better."""
        for gain in () if tuned.is_feasible else BACK_OFF_GAINS:
            trial = self.assess_parameters(self.law.scale_gain(tuned.point.parameters, gain))
            if trial.point.performance >= best.point.performance:
                break
            if trial.is_feasible:
                return trial
        return best

    def tune_controller(self, budget: TimeBudget) -> TuningResult:
        """Return the best controller that meets every constraint. It may have no gain."""
        starts = (self.assess_parameters(self.law.scale_gain(self.law.start.to_vector(), gain)) for gain in START_GAINS)
        current = best = next(start for start in starts if start.is_feasible)
        uniform_shifts, critical = sample_uniform_shifts(self.plants, self.requirements), current.critical
        multipliers: dict[str, float] = defaultdict(lambda: START_MULTIPLIER)
        stage = 0
        for _ in range(MAX_ROUND_COUNT):
            budget.report_progress("tuning the controller", min(stage / len(SHARPNESS_SCHEDULE), 1))
            sharpness = SHARPNESS_SCHEDULE[min(stage, len(SHARPNESS_SCHEDULE) - 1)]
            perturbations = concatenate_perturbations([uniform_shifts, critical])
            objective = Objective(self.law, self._build_samples(current.grids, perturbations), sharpness, multipliers)
            point = self._minimise_cost(objective, current.point.parameters, budget)
            trial = self.assess_parameters(point.parameters, critical)
            if trial.is_feasible and trial.point.performance < best.point.performance:
                best = trial
            if not trial.is_stable:
                critical = concatenate_perturbations([critical, trial.critical])
                continue
            if not trial.is_feasible and np.array_equal(point.parameters, current.point.parameters):
                # Next to a zero of det(I - K G), every step turns it too far. So continue from a lower gain.
                current, critical = self._reduce_gain(trial, best), trial.critical
                continue
            is_growing = DB_PER_NEPER * (current.point.performance - trial.point.performance) > GROWTH_DB
            current, critical, stage = trial, trial.critical, stage + (not is_growing)
            for name, values in point.constraints.items():  # the update of the exponential method of multipliers
                factor = compute_penalty(sharpness * (values.max() + CONSTRAINT_MARGIN))[1]
                multipliers[name] = max(multipliers[name] * float(np.clip(factor, 0.3, 30)), START_MULTIPLIER / 10)
            if budget.is_expired or (trial.is_feasible and stage >= len(SHARPNESS_SCHEDULE)):
                break
        is_complete, result = not budget.is_expired, self._reduce_gain(current, best).point
        back_off_db = DB_PER_NEPER * max(result.performance - point.performance, 0)
        limitation = find_limitation(self.plants, self.requirements, objective, point, perturbations)
        reductions_db, weights = -DB_PER_NEPER * result.log_peak_ratios, objective.samples.bands.weights
        # The first bands are those of the nominal member's resonances.
        is_dominant = np.arange(len(weights)) == self.goal.find_dominant_resonance(self.plants.members[0])
        is_main = (weights == weights.max()) | is_dominant
        main_db, max_db = float(reductions_db[is_main].min()), float(reductions_db.max())
        return TuningResult(result.parameters, main_db, max_db, back_off_db, limitation, is_complete)
