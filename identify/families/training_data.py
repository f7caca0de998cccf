"""The weighted samples on which the state-space families minimise their simulation error."""

from copy import replace
from dataclasses import dataclass
from typing import Literal

import numpy as np

from vibroc.codegen.ir.program import Program
from vibroc.codegen.runtime import virtual_machine
from vibroc.core.signals import Array
from vibroc.identify.dataset import Dataset, Run
from vibroc.identify.families.excitation import generate_noise, get_input_spectrum
from vibroc.identify.families.modal.fit import LinearFit

type Split = Literal["training", "held_out", "all"]

MAX_SAMPLES = {"training": 1 << 18, "held_out": 1 << 20, "all": 1 << 20}
MAX_APERIODIC_POWER = 0.01  # the fraction of an input's power that averaging over its periods may remove
# The cost is the data's mean square error times 1 + OUT_OF_BAND_PENALTY * mean |G - G_linear|², where the mean is over
# all frequencies and the difference counts only where the input has no power.
OUT_OF_BAND_PENALTY = 30.0
PENALTY_INPUT_RMS = 0.1  # small, so that the penalty acts on the linearisation


@dataclass(frozen=True, eq=False)
class TrainingRun:
    """Scaled signals, and the weight of each sample's error. A run that `is_penalty` is synthetic."""

    u: Array
    y: Array
    weights: Array
    is_penalty: bool = False

    def delay_input(self, delays: list[int]) -> TrainingRun:
        """Return this run with one copy of the input for each of `delays`."""
        u = np.hstack([np.pad(self.u, [(delay, 0), (0, 0)], "edge")[: len(self.u)] for delay in delays])
        return TrainingRun(u, self.y, self.weights, self.is_penalty)


def find_training_spans(run: Run) -> Array:
    """Return the (start, stop) of each contiguous block of training samples."""
    return np.flatnonzero(np.diff(run.is_training, prepend=False, append=False)).reshape(-1, 2)


def simulate_scaled(dataset: Dataset, program: Program, u: Array) -> Array:
    """Return the scaled response of `program`, from its equilibrium, to the scaled input `u`."""
    with np.errstate(all="ignore"):
        y = virtual_machine.run_program(program, u * dataset.u_scale + dataset.u_mean)[1]
        return (y - dataset.y_mean) / dataset.y_scale


def damp_unresolved_poles(dataset: Dataset, linear: LinearFit) -> LinearFit:
    """Return `linear` with a short time constant for each pole that would ring for many times the recording.

    Such a pole fits the distortion on one line. A model that started from it would never forget its initial state.
    """
    poles, duration = linear.form.poles, max(len(run.u) for run in dataset.runs)
    is_unresolved = np.abs(poles) > np.exp(-1 / (10 * duration))
    poles = np.where(is_unresolved, poles * np.exp(-100 / duration), poles)
    return replace(linear, form=replace(linear.form, poles=poles))


def compute_warm_up(dataset: Dataset, linear: LinearFit) -> int:
    """Return the number of samples after which 0.1% of the energy that the input puts into the modes remains."""
    form, length = linear.form, 64
    radii = np.abs(form.poles)
    energies = (np.linalg.norm(form.b, axis=1) * np.linalg.norm(form.c, axis=0)) ** 2 / (1 - radii**2)
    energies *= get_input_spectrum(dataset).get_density(np.abs(np.angle(form.poles)))
    max_length = min(len(run.u) for run in dataset.runs) // 5
    while length < max_length and energies @ radii ** (2 * length) > 1e-3 * energies.sum():
        length += length // 5
    return min(length + linear.delay, max_length)


def average_by_phase(samples: Array, phases: Array, mask: Array) -> Array:
    """Return, for each of the integer `phases`, the mean of the `samples` that `mask` selects."""
    sums = np.column_stack([np.bincount(phases, column * mask) for column in samples.T])
    return sums / np.maximum(np.bincount(phases, mask), 1)[:, None]


def _average_periods(run: Run, mask: Array, warm_up: int) -> TrainingRun | None:
    """Return the mean period in steady state, which has the same least-squares solution as all of them.

    Return None if the input does not repeat accurately, or if no samples would be saved.
    """
    start, period = 2 * warm_up, run.period
    if not period or len(run.u) < start + period + period // 4:
        return None
    phases = np.arange(len(run.u) - start) % period
    u = average_by_phase(run.u[start:], phases, np.ones(len(phases)))
    y = average_by_phase(run.y[start:], phases, mask[start:])
    if np.var(run.u[start:] - u[phases]) > MAX_APERIODIC_POWER * np.var(run.u[start:]):
        return None
    indices = np.arange(-start, period) % period
    return TrainingRun(u[indices], y[indices], np.r_[np.zeros(start), np.sqrt(np.bincount(phases, mask[start:]))])


def _select_excerpts(run: TrainingRun, fraction: float, min_length: int) -> list[TrainingRun]:
    """Return evenly spaced excerpts that hold about `fraction` of the run."""
    total_length = max(int(fraction * len(run.u)), min_length)
    if total_length >= len(run.u):
        return [run]
    count = min(total_length // min_length, 8)
    starts = np.linspace(0, len(run.u) - total_length // count, count).astype(int)
    spans = [slice(start, start + total_length // count) for start in starts]
    return [TrainingRun(run.u[span], run.y[span], run.weights[span]) for span in spans]


def prepare_runs(dataset: Dataset, split: Split, warm_up: int) -> list[TrainingRun]:
    """Return the samples of `split`. Periods are averaged, and very long recordings are reduced to excerpts."""
    runs = []
    for run in dataset.runs:
        mask = ~run.is_test & {"training": ~run.held_out, "held_out": run.held_out, "all": True}[split]
        padded = run.pad_pretrigger(warm_up)
        weights = np.pad(mask.astype(float), (len(padded.u) - len(mask), 0))
        runs.append(_average_periods(run, mask, warm_up) or TrainingRun(padded.u, padded.y, weights))
    fraction = MAX_SAMPLES[split] / sum(len(run.u) for run in runs)
    if split != "held_out":
        runs = [excerpt for run in runs for excerpt in _select_excerpts(run, fraction, max(8 * warm_up, 1 << 14))]
    return [run for run in runs if run.weights.any()]


def make_penalty_run(dataset: Dataset, linear: LinearFit, runs: list[TrainingRun], warm_up: int) -> list[TrainingRun]:
    """Return the linear fit's response to noise outside the excited band, or no run if every frequency is excited.

    With these weights its mean square error, normalised as that of `runs`, is mean |G - G_linear|².
    """
    scored_count = max(2 * warm_up, sum(len(run.u) for run in runs) // 32)
    sample_count = warm_up + scored_count
    is_unexcited = ~get_input_spectrum(dataset).find_excited_lines(sample_count)
    if not is_unexcited[1:].any():
        return []
    density = PENALTY_INPUT_RMS**2 * np.outer(is_unexcited, np.ones(len(dataset.inputs)))
    u = generate_noise(density, sample_count, np.random.default_rng(0))
    u *= np.minimum(np.arange(sample_count) / (warm_up / 2), 1)[:, None]  # a step would excite every frequency
    weight = np.sqrt(sum(run.weights @ run.weights for run in runs) / scored_count) / PENALTY_INPUT_RMS
    y = simulate_scaled(dataset, linear.to_program(dataset), u)
    return [TrainingRun(u, y, weight * (np.arange(sample_count) >= warm_up), is_penalty=True)]
