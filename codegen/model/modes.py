"""The modes of a model, with their shapes and with the uncertainty that its fit recorded."""

from collections.abc import Sequence
from copy import replace

import numpy as np

from vibroc.codegen.ir.program import Program
from vibroc.codegen.model.fit_info import FitInfo, ModeEstimate
from vibroc.codegen.runtime import dynamics
from vibroc.core.lti import equalise_state_scales


def describe_modes(program: Program, info: FitInfo | None) -> list[dynamics.Mode]:
    """Return the modes at the operating point. Each shape is complex, and scaled so that its largest element is 1."""
    if not (modes := dynamics.compute_modes(program)):
        return []
    a, _, c, _ = equalise_state_scales(dynamics.linearise_program(program))
    poles, vectors = np.linalg.eig(a)
    described, is_available = [], np.ones(len(poles), bool)
    for mode in modes:
        rate = 2 * np.pi * mode.frequency_hz * program.dt * complex(-mode.damping, np.sqrt(1 - mode.damping**2))
        index = np.where(is_available, np.abs(poles - np.exp(rate)), np.inf).argmin()
        shape, is_available[index] = c @ vectors[:, index], False
        described.append(replace(mode, shape=shape / (shape[np.abs(shape).argmax()] or 1)))
    return _add_estimates(described, info.modes, program.linear) if info and info.error_budget else described


def _add_estimates(
    modes: list[dynamics.Mode], estimates: Sequence[ModeEstimate], is_linear: bool
) -> list[dynamics.Mode]:
    """Give each mode the class and the deviations of its estimate in the linear fit.

    A nonlinear model's poles differ a little from those, and an ensemble has a copy of each for each member. So only
    the pole that is nearest to an estimate gets its class, and no deviation.
    """
    results = [replace(mode, is_structural=False) for mode in modes]
    hz, damping = np.transpose([(mode.frequency_hz, mode.damping) for mode in modes])
    distances = np.array([np.hypot(e.frequency_hz / hz - 1, e.damping - damping) for e in estimates])
    for estimate, row in zip(estimates, distances):
        max_distance = 1e-4 if is_linear else min(row.min(), 0.2)
        for index in np.flatnonzero((row == distances.min(axis=0)) & (row <= max_distance)):
            results[index] = mode = replace(modes[index], is_structural=estimate.is_structural)
            if is_linear:
                results[index] = replace(
                    mode, frequency_std_hz=estimate.frequency_std_hz, damping_std=estimate.damping_std
                )
    return results
