"""The state of a model after a short window of measurements.

A few samples cannot show every state. So this is a maximum a posteriori estimate, whose prior is the distribution of
the states that the model takes on its calibration input.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from vibroc.codegen.ir.program import Program
from vibroc.codegen.quantise.calibration import Calibration, select_excerpt
from vibroc.codegen.runtime import interpreter, virtual_machine
from vibroc.core.errors import DataError
from vibroc.core.optimise import minimise_levenberg_marquardt
from vibroc.core.signals import Array

PRIOR_SAMPLE_COUNT = 1000
MAX_WINDOW = 10_000
MAX_STARTS = 8
FINITE_DIFFERENCE_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class _Estimate:
    """`coordinates` are those of the initial state in the prior's basis."""

    coordinates: Array
    cost: float
    residuals: Array
    final_state: Array


@lru_cache(maxsize=4)
def _estimate_prior(program: Program, calibration: Calibration) -> tuple[Array, Array, Array]:
    """Return (mean, basis, samples): a state is mean + z @ basis, where z has unit variance. The samples are such z."""
    runs = select_excerpt(calibration.runs, 1 << 16, 1)
    stride = max(1, sum(map(len, runs)) // PRIOR_SAMPLE_COUNT)
    machine, states = virtual_machine.VirtualMachine(program), [program.initial_state]
    for run in runs:
        for start in range(0, len(run), stride):
            restarts = not start or (calibration.diverges and start % (calibration.horizon or 1) < stride)
            states.append(machine(run[start : start + stride], None if restarts else states[-1])[0])
    mean, scale = np.mean(states, axis=0), np.std(states, axis=0)
    scale = np.where(scale > 0, scale, 1)
    samples, singular_values, directions = np.linalg.svd((states - mean) / scale / np.sqrt(len(states)), False)
    is_kept = singular_values > 1e-6 * singular_values[0]
    return mean, (singular_values[:, None] * directions)[is_kept] * scale, samples[:, is_kept] * np.sqrt(len(states))


def _simulate_batch(program: Program, states: Array, u: Array) -> tuple[Array, Array]:
    """Return the final states and the outputs, (batch, samples, outputs), of one input from many states."""
    outputs = []
    for sample in u:
        states, y, _ = interpreter.step_batch(program, states, np.broadcast_to(sample, (len(states), len(sample))))
        outputs.append(y)
    return states, np.stack(outputs, axis=1)


def estimate_state(
    program: Program, calibration: Calibration, u: Array, y: Array, rmse: Sequence[float] | None
) -> Array:
    """Return the state after the last sample. `rmse` is the model's error in each output, if that is known."""
    if len(u) > MAX_WINDOW:
        raise DataError(f"the start window has {len(u)} samples; the limit is {MAX_WINDOW}")
    output_scale = np.sqrt(np.where(calibration.variance > 0, calibration.variance, 1))
    noise_std = np.maximum(1e-3 * output_scale if rmse is None else np.array(rmse), 1e-7 * output_scale)
    state_from_equilibrium, simulated = virtual_machine.run_program(program, u)
    # The equilibrium is far more probable than any other single state, so it is used wherever it explains the window.
    if np.mean(((simulated - y) / noise_std) ** 2) <= 1 + 4 / np.sqrt(y.size):
        return state_from_equilibrium
    mean, basis, prior_samples = _estimate_prior(program, calibration)

    def evaluate_points(points: Array) -> list[_Estimate]:
        states, simulated = _simulate_batch(program, mean + points @ basis, u)
        residuals = ((simulated - y) / noise_std).reshape(len(points), -1)
        costs = np.nan_to_num(np.sum(residuals**2, axis=1) + np.sum(points**2, axis=1), nan=np.inf)
        return list(map(_Estimate, points, costs, residuals, states))

    def linearise_residuals(estimate: _Estimate) -> Callable[[float], _Estimate]:
        z, identity = estimate.coordinates, np.eye(len(basis))
        perturbed = [point.residuals for point in evaluate_points(z + FINITE_DIFFERENCE_STEP * identity)]
        jacobian = np.nan_to_num(np.reshape(perturbed, (len(z), y.size)) - estimate.residuals) / FINITE_DIFFERENCE_STEP
        step = np.linalg.solve(jacobian @ jacobian.T + identity, jacobian @ estimate.residuals + z)
        # The damping only shortens the step: the prior already regularises its direction.
        return lambda damping: evaluate_points((z - step / (1 + damping))[None])[0]

    with np.errstate(all="ignore"):
        starts = evaluate_points(np.vstack([np.zeros(len(basis)), prior_samples[:: 4 + len(u) // 25]]))
        minima = []
        for start in sorted(starts, key=lambda point: point.cost)[: 1 if program.linear else MAX_STARTS]:
            minima.append(minimise_levenberg_marquardt(start, lambda point: point.cost, linearise_residuals, 20, 1e-3))
            if minima[-1].cost < 10 * y.size:  # otherwise it may be a local minimum
                break
    return min(minima, key=lambda point: point.cost).final_state
