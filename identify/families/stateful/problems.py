"""The training problems of a stateful network: its simulation error, and that of single subnetworks."""

from collections.abc import Callable

import numpy as np

from vibroc.core.signals import Array
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.blocks.model import Splines, apply_splines
from vibroc.identify.families.modal.fit import LinearFit
from vibroc.identify.families.nlss.objective import Objective
from vibroc.identify.families.stateful.runs import prepare_settled_runs
from vibroc.identify.families.stateful.training import TrainingProblem
from vibroc.identify.families.training_data import (
    Split,
    TrainingRun,
    compute_warm_up,
    make_penalty_run,
    simulate_scaled,
)

SUBNETWORK_WARM_UP = 32
SPLINE_SAMPLE_COUNT = 4096
SPLINE_RANGE = 1.25  # a subnetwork follows a spline over this multiple of the recorded range


def _make_problem(name: str, get_runs: Callable[[Split], list[TrainingRun]], warm_up: int) -> TrainingProblem:
    """`warm_up` is the number of samples in which the module forgets its state."""
    return TrainingProblem(name, lambda kernel, split, pool: Objective(kernel, get_runs(split), warm_up, pool))


def make_simulation_problem(name: str, dataset: Dataset, linear: LinearFit, delays: list[int]) -> TrainingProblem:
    """Return the problem of a whole network, whose gain is held near that of `linear` outside the excited band."""
    warm_up = compute_warm_up(dataset, linear)

    def get_runs(split: Split) -> list[TrainingRun]:
        runs = prepare_settled_runs(dataset, split, warm_up)
        runs += [] if split == "held_out" else make_penalty_run(dataset, linear, runs, warm_up)
        return [run.delay_input(delays) for run in runs]

    return _make_problem(name, get_runs, warm_up)


def make_sensor_problem(name: str, dataset: Dataset, linear: LinearFit) -> TrainingProblem:
    """Return the simulation error as a function of a subnetwork after `linear`, which stays fixed."""
    warm_up, program = compute_warm_up(dataset, linear), linear.to_program(dataset)

    def get_runs(split: Split) -> list[TrainingRun]:
        runs = prepare_settled_runs(dataset, split, warm_up)
        outputs = [simulate_scaled(dataset, program, run.u) for run in runs]
        return [TrainingRun(z, run.y - z, run.weights) for run, z in zip(runs, outputs)]

    return _make_problem(name, get_runs, SUBNETWORK_WARM_UP)


def make_static_problem(name: str, x: Array, y: Array) -> TrainingProblem:
    """Return the problem of mapping each row of `x` to that of `y`. Independent rows keep a GRU memoryless."""
    return _make_problem(name, lambda split: [TrainingRun(x, y, np.ones(len(x)))], SUBNETWORK_WARM_UP)


def make_spline_problem(name: str, splines: Splines, samples: Array, seed: int) -> TrainingProblem:
    """Return the problem of following the nonlinear part of `splines`."""
    random = np.random.default_rng(seed)
    low, high = SPLINE_RANGE * samples.min(axis=0), SPLINE_RANGE * samples.max(axis=0)
    uniform = random.uniform(low, high, (SPLINE_SAMPLE_COUNT // 4, len(low)))
    x = random.permutation(np.vstack([uniform, random.choice(samples, SPLINE_SAMPLE_COUNT - len(uniform))]))
    return make_static_problem(name, x, apply_splines(splines, x) - x)
