"""The samples on which the stateful families are trained."""

from copy import replace

import numpy as np

from vibroc.identify.dataset import Dataset
from vibroc.identify.families.training_data import Split, TrainingRun, prepare_runs

SETTLING_FACTOR = 1.5  # times the warm-up; the response to an unknown initial state is then 0.5% of its first value


def prepare_settled_runs(dataset: Dataset, split: Split, warm_up: int) -> list[TrainingRun]:
    """Return the samples of `split`, with no weight on those that depend on the unknown initial state."""
    count = int(SETTLING_FACTOR * warm_up)
    return [
        replace(run, weights=run.weights * (np.arange(len(run.u)) >= min(count, len(run.u) // 2)))
        for run in prepare_runs(dataset, split, count)
    ]
