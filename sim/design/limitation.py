"""Which limit keeps a tuned controller from damping more, from the Lagrange multipliers of its constraints."""

from collections import defaultdict

import numpy as np

from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.signals import Array
from vibroc.sim.design import matrix_stacks as stacks
from vibroc.sim.design.objective import Evaluation, Objective, compute_penalty
from vibroc.sim.design.plant_set import PlantSet
from vibroc.sim.design.requirements import Requirements
from vibroc.sim.design.samples import Perturbations

SLACK_FRACTION = 0.9  # a sample whose sensitivity is below this fraction of its limit is held by the error bound


def find_limitation(
    plants: PlantSet, requirements: Requirements, objective: Objective, point: Evaluation, perturbations: Perturbations
) -> Diagnostic:
    """Return the limit whose multipliers have the largest sum, with the frequency of its largest multiplier.

    A multiplier is the gain in dB of damping for each dB by which its sample's limit is relaxed.
    """
    samples, is_assumed = objective.samples, all(member.is_bound_assumed for member in plants.members)
    nominal_count = len(samples.z) - len(perturbations.angles)
    limits = np.r_[np.full(nominal_count, requirements.max_sensitivity), perturbations.limits]
    sensitivity = np.eye(plants.nominal.command_count) + stacks.multiply_stacks(point.control_sensitivity, samples.loop)
    codes = np.select(
        [
            np.exp(stacks.compute_log_norms(sensitivity)) < SLACK_FRACTION * limits,
            limits == requirements.max_measured_sensitivity,
            limits == requirements.max_shifted_sensitivity,
            limits == requirements.max_delay_variant_sensitivity,
        ],
        [
            "limited_by_truncation" if is_assumed else "limited_by_error_bound",
            "limited_by_measured_frf",
            "limited_by_shifts",
            "limited_by_unknown_delay",
        ],
        "limited_by_sensitivity",
    )
    causes: dict[str, tuple[Array | str, Array]] = {
        "mixed_sensitivity": (codes[:nominal_count], samples.z[:nominal_count]),
        "perturbed_sensitivity": (codes[nominal_count:], samples.z[nominal_count:]),
        "output_sensitivity": ("limited_by_sensitivity", samples.z[:nominal_count]),
        "disk_margin": ("limited_by_sensitivity", samples.z[:nominal_count]),
        "spillover": ("limited_by_spillover", samples.z[samples.bands.rows]),
        "pole_shift": ("limited_by_shifts", samples.modal_z),
    }
    entries = defaultdict(list)
    for name, values in point.constraints.items():
        multipliers = objective.multipliers[name] * compute_penalty(objective.sharpness * values)[1]
        for code, multiplier, z in np.broadcast(causes[name][0], multipliers, causes[name][1]):
            entries[str(code)].append((float(multiplier), float(np.angle(z))))
    code = max(entries, key=lambda code: sum(multiplier for multiplier, _ in entries[code]))
    return Diagnostic(code, {"frequency_hz": abs(max(entries[code])[1]) / (2 * np.pi * plants.nominal.dt)})
