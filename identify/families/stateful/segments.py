"""The simulation error on short segments whose initial states are known.

Under chaos a long run has no useful gradient.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from vibroc.core.signals import Array
from vibroc.identify.families.lanes import STATE_STRIDE, get_lane_count
from vibroc.identify.families.nlss.objective import Objective
from vibroc.identify.families.stateful.kernel import ModuleKernel
from vibroc.identify.families.stateful.training import TrainingProblem
from vibroc.identify.families.training_data import Split, TrainingRun

SEGMENT_LENGTH = 128
HELD_OUT_STRIDE = 5  # one segment of so many is held out


class SegmentObjective(Objective[ModuleKernel]):
    """`run` is a series of segments of `length` samples. `states` has the state of the resonators at each sample."""

    def __init__(self, kernel: ModuleKernel, run: TrainingRun, states: Array, length: int, pool: Executor) -> None:
        super().__init__(kernel, [run], 0, pool)
        self._warm_up = 2 * length  # the curvature is sampled over half of this
        padding = [(0, 1), (0, kernel.state_count - states.shape[1])]
        self._states = np.pad(states[::STATE_STRIDE], padding).astype(np.float32)
        starts = np.arange(0, self.sample_count, length)
        starts = np.pad(starts, (0, -len(starts) % get_lane_count()), constant_values=self.sample_count)
        self._batches = [self._make_batch(row, length, 0) for row in starts.reshape(-1, get_lane_count())]

    def update_states(self, parameters: Array) -> float:
        """Return the mean square error. The states stay as they were given."""
        return 2 * self.compute_cost(parameters)[0]

    def compute_residuals(self, parameters: Array) -> Array:
        """Return the errors, with shape (steps, outputs, segments)."""
        weights = self.network.pack_weights(parameters)
        residuals = np.concatenate([batch.y - self._simulate_batch(weights, batch).y for batch in self._batches], 2)
        return residuals[..., : self.sample_count // len(residuals)].astype(float)


@dataclass(frozen=True, eq=False)
class Segments:
    """The arguments of `SegmentObjective`."""

    run: TrainingRun
    states: Array


def make_segment_problem(name: str, parts: Sequence[Segments]) -> TrainingProblem:
    columns = zip(*((part.run.u, part.run.y, part.run.weights, part.states) for part in parts))
    u, y, weights, states = map(np.concatenate, columns)
    is_held_out = np.arange(len(states)) // SEGMENT_LENGTH % HELD_OUT_STRIDE == HELD_OUT_STRIDE - 1

    def create_objective(kernel: ModuleKernel, split: Split, pool: Executor) -> SegmentObjective:
        mask = slice(None) if split == "all" else is_held_out == (split == "held_out")
        run = TrainingRun(u[mask], y[mask], weights[mask])
        return SegmentObjective(kernel, run, states[mask], SEGMENT_LENGTH, pool)

    return TrainingProblem(name, create_objective)
