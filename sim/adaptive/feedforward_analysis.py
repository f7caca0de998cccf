"""The analysis of a feedforward controller: its attenuation beside the limits, and its averaged adaptation."""

import numpy as np

from vibroc.codegen.model.adaptive_info import FeedforwardLaw
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.lti import compute_max_singular_values
from vibroc.core.signals import Array
from vibroc.sim.adaptive import filters, plant_errors, wiener
from vibroc.sim.adaptive.feedforward_loop import MAX_POWER_RATIO, Equilibrium, FeedforwardLoop, flatten_coefficients
from vibroc.sim.adaptive.feedforward_problem import MIN_EFFORT_WEIGHT, FeedforwardProblem, build_problem
from vibroc.sim.adaptive.filters import compute_variances
from vibroc.sim.adaptive.results import FeedforwardAnalysis
from vibroc.sim.design.plant_set import PlantSet

MIN_RATE = 1e-4  # the error of the quadrature in an eigenvalue of the adaptation


def _compute_causal_residual(problem: FeedforwardProblem, effort_weight: float) -> float:
    predictable = wiener.design_whitener(filters.reduce_order(problem.primary), problem.noise[problem.error_count :])[1]
    equaliser = filters.design_equaliser(problem.error_path, effort_weight)
    cancelled = compute_variances(wiener.solve_wiener_filter(problem.error_path, equaliser, predictable)).sum()
    return float(problem.variances[: problem.error_count].sum() - cancelled)


def analyse_feedforward(
    plants: PlantSet, law: FeedforwardLaw, frequency_error: float, step_size: float, leakage: float
) -> FeedforwardAnalysis:
    """`plants` has the scales that `law` was designed with."""
    error_count, to_hz = len(law.model[2]) - law.coefficients.shape[1], 1 / (2 * np.pi * plants.nominal.dt)
    problem = build_problem(plants, error_count, law.shaping, frequency_error)
    loop, weights, initial = FeedforwardLoop(problem, law), problem.quadrature_weights, flatten_coefficients(law)
    leakage, listed_count = max(leakage, MIN_RATE), len(plants.members)

    def evaluate_plant(plant: FeedforwardProblem) -> tuple[Equilibrium, Array]:
        result = loop.solve_equilibrium(plant, initial, leakage if step_size else None)
        return result, loop.compute_rates(plant, result.coefficients) + leakage

    def is_convergent(rates: Array) -> bool:
        return not step_size or bool(rates.real.min() > 0)

    def is_tolerated(error: float) -> bool:
        if error <= frequency_error and all(result.is_stable for result in results) and is_convergent(all_rates):
            return True
        evaluations = map(evaluate_plant, problem.list_plants(plants, error)[listed_count:])
        return all(result.is_stable and is_convergent(rates) for result, rates in evaluations)

    def find_divergent_hz(plant_count: int) -> float:
        index, mode = np.unravel_index(all_rates[:plant_count].real.argmin(), all_rates.shape)
        return to_hz * loop.find_mode_angle(cases[index], results[index].coefficients, all_rates[index, mode] - leakage)

    cases = problem.list_plants(plants, frequency_error)
    results, rate_rows = zip(*map(evaluate_plant, cases))
    all_rates, faults, cautions = np.array(rate_rows), [], []
    initial_db, final_db = -10 * np.log10([[result.initial_ratio, result.final_ratio] for result in results]).T
    if not all(result.is_stable for result in results[:listed_count]):
        faults.append(Diagnostic("loop_unstable"))
    elif not is_convergent(all_rates[:listed_count]):
        faults.append(Diagnostic("adaptation_diverges", {"frequency_hz": find_divergent_hz(listed_count)}))
    elif not all(result.is_stable for result in results):
        cautions.append(Diagnostic("unstable_reference_path", {"error": frequency_error}))
    elif not is_convergent(all_rates):
        values = {"error": frequency_error, "frequency_hz": find_divergent_hz(len(cases))}
        cautions.append(Diagnostic("adaptation_diverges_with_shifts", dict(values)))
    elif (gain_db := -float(min(*initial_db, *final_db))) > 10 * np.log10(MAX_POWER_RATIO):
        cautions.append(Diagnostic("amplifies_with_shifts", {"gain_db": gain_db}))
    tolerance = 0.0 if faults else plant_errors.find_frequency_tolerance(is_tolerated)

    commands, initial_commands = (loop.compute_commands(problem, x)[0] for x in (results[0].coefficients, initial))
    min_effort_weight = MIN_EFFORT_WEIGHT * float(compute_variances(problem.error_path).sum())
    densities = {
        "open loop": problem.compute_densities(0 * commands),
        "initial": problem.compute_densities(initial_commands),
        "adapted": problem.compute_densities(commands),
        "noncausal": problem.compute_densities(problem.solve_noncausal_commands(min_effort_weight)),
    }
    incoherent = np.sum(np.abs(problem.source_response[:, :error_count] - problem.coherent_response) ** 2, axis=(1, 2))
    noncausal_residual = weights @ densities["noncausal"]
    rates = all_rates[:listed_count].ravel()
    rate = step_size / law.coefficients.size / plants.nominal.dt * float(np.median(rates.real))
    reference_loops = (loop.compute_reference_loop(x, result.coefficients)[1] for x, result in zip(cases, results))
    curves = {name: 10 * np.log10(density / densities["open loop"].max()) for name, density in densities.items()}
    return FeedforwardAnalysis(
        stable=not faults,
        faults=tuple(faults),
        cautions=tuple(cautions),
        convergence_time=float(np.log(100) / rate) if rate > 0 else np.inf,
        phase_margin_degrees=float(90 - np.abs(np.angle(rates, deg=True)).max()),
        frequency_tolerance=tolerance,
        curves=curves | {"hz": to_hz * problem.angles},
        attenuation_db=float(final_db[:listed_count].min()),
        shifted_attenuation_db=float(final_db.min()),
        initial_attenuation_db=float(initial_db[:listed_count].min()),
        causal_limit_db=problem.to_attenuation_db(
            max(_compute_causal_residual(problem, min_effort_weight), noncausal_residual)
        ),
        noncausal_limit_db=problem.to_attenuation_db(noncausal_residual),
        coherence_limit_db=problem.to_attenuation_db(weights @ incoherent),
        misadjustment_db=float(10 * np.log10(2 / (2 - step_size))),
        effort=float(problem.compute_command_rms(commands).max()),
        reference_loop_gain=max(float(compute_max_singular_values(x).max()) for x in reference_loops),
    )
