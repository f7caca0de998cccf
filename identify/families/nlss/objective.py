"""The simulation error of a network: its value, its gradient and its curvature.

The runs are concatenated and split into segments, one for each SIMD lane. A segment starts in the state that the
previous one last reached there, and early enough that an error in that state has decayed before its samples are scored.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from vibroc.core.signals import Array
from vibroc.identify.families.lanes import STATE_STRIDE, LaneKernel, Trajectory, get_lane_count
from vibroc.identify.families.training_data import OUT_OF_BAND_PENALTY, TrainingRun

THREAD_COUNT = min(os.process_cpu_count() or 1, 8)
SEGMENT_MULTIPLE = 16  # of every lane count, so that the segments are the same on every CPU
MIN_SEGMENT_LENGTH = 2048
MAX_CURVATURE_STEPS = 2048
PEAK_SPAN_LENGTH = 4 * STATE_STRIDE


@dataclass(frozen=True, eq=False)
class _Batch:
    """One segment for each lane. `indices` has shape (steps, lanes), and the others (steps, channels, lanes)."""

    indices: Array
    u: Array
    y: Array
    data_weights: Array
    penalty_weights: Array


def _remove_weighted_mean(values: Array, weights: Array) -> Array:
    """Return `values * weights`, less the weighted mean of each lane."""
    squares = weights * weights
    return (values - np.sum(values * squares, axis=0) / np.maximum(squares.sum(axis=0), 1e-30)) * weights


class Objective[Kernel: LaneKernel]:
    """`warm_up` is the number of samples in which the model forgets its state. No run's first `warm_up` are scored.

    The error on a run that `is_penalty` adds to the cost, without its mean, but not to the reported error.
    """

    def __init__(self, network: Kernel, runs: Sequence[TrainingRun], warm_up: int, pool: Executor) -> None:
        self.network, self._pool = network, pool
        self._warm_up = warm_up = -(-warm_up // STATE_STRIDE) * STATE_STRIDE
        weights = [run.weights * (np.arange(len(run.u)) >= min(warm_up, len(run.u) // 2)) for run in runs]
        # Only the scored samples and twice the warm-up before them need to be simulated.
        cumulative_count = np.cumsum(np.concatenate(weights) > 0)
        is_needed = np.pad(cumulative_count, (0, 2 * warm_up), "edge")[2 * warm_up :] > np.r_[0, cumulative_count[:-1]]
        self._u, self._y, self._weights, self._is_penalty = (
            np.concatenate(parts, dtype=np.float32)[is_needed]
            for parts in (
                [run.u for run in runs],
                [run.y for run in runs],
                weights,
                [np.full(len(run.u), run.is_penalty) for run in runs],
            )
        )
        self.sample_count = len(self._u)
        self._total_weight = float(self._weights**2 @ (1 - self._is_penalty)) * network.output_count
        self._penalty_scale = np.float32(0)
        scored_count = max(self.sample_count - warm_up, 1)
        group_count = max(1, round(scored_count / (SEGMENT_MULTIPLE * max(8 * warm_up, MIN_SEGMENT_LENGTH))))
        segment_count = SEGMENT_MULTIPLE * group_count
        length = -(-scored_count // (segment_count * STATE_STRIDE)) * STATE_STRIDE
        starts = (length * np.arange(segment_count)).reshape(-1, get_lane_count())
        self._batches = [self._make_batch(row, warm_up + length, warm_up) for row in starts]
        self._states = np.zeros(((segment_count * length + warm_up) // STATE_STRIDE, network.state_count), np.float32)

    def _make_batch(self, starts: Array, step_count: int, unscored_count: int) -> _Batch:
        indices = starts + np.arange(step_count)[:, None]
        valid_indices = np.minimum(indices, self.sample_count - 1)
        weights = (self._weights[valid_indices] * (indices == valid_indices))[:, None]
        weights[:unscored_count] = 0
        u, y = (np.ascontiguousarray(side[valid_indices].transpose(0, 2, 1)) for side in (self._u, self._y))
        penalty_weights = weights * self._is_penalty[valid_indices][:, None]
        return _Batch(indices, u, y, weights - penalty_weights, penalty_weights)

    def _simulate_batch(self, weights: Array, batch: _Batch) -> Trajectory:
        return self.network.simulate_lanes(weights, self._states[batch.indices[0] // STATE_STRIDE].T, batch.u)

    def _map_parallel(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return list(self._pool.map(np.errstate(all="ignore")(function), items))

    def scale_penalty(self, error: float) -> None:
        """Make the penalty proportional to the mean square `error`, as a prior is."""
        self._penalty_scale = np.float32(np.sqrt(OUT_OF_BAND_PENALTY * error))

    def reset_states(self) -> None:
        self._states[:] = 0

    def update_states(self, parameters: Array) -> float:
        """Store the states that the segments reach, and return the mean square error."""
        weights = self.network.pack_weights(parameters)

        def run_batch(batch: _Batch) -> tuple[float, Array]:
            trajectory = self._simulate_batch(weights, batch)
            square_sum = np.sum(((trajectory.y - batch.y) * batch.data_weights) ** 2, dtype=np.float64)
            return float(square_sum), trajectory.states.transpose(0, 2, 1)

        square_sums, states = zip(*self._map_parallel(run_batch, self._batches))
        first = self._warm_up // STATE_STRIDE
        self._states[:first] = states[0][:first, 0]  # only the first segment has a history for these samples
        for batch, batch_states in zip(self._batches, states):
            self._states[batch.indices[self._warm_up :: STATE_STRIDE] // STATE_STRIDE] = batch_states[first:]
        return float(sum(square_sums) / self._total_weight)

    def measure_peaks(self, parameters: Array) -> Array:
        """Return the largest magnitude of each signal of a step's row on the scored samples."""
        weights = self.network.pack_weights(parameters)

        def run_batch(batch: _Batch) -> Array:
            trajectory, peaks = self._simulate_batch(weights, batch), np.zeros(self.network.row_size)
            for start in range(self._warm_up, len(batch.u), PEAK_SPAN_LENGTH):
                span = slice(start, start + PEAK_SPAN_LENGTH)
                rows = self.network.record_signals(weights, trajectory, span) * (batch.data_weights[span] > 0)
                peaks = np.maximum(peaks, np.abs(rows).max(axis=0).max(axis=1))
            return peaks

        return np.asarray(np.max(self._map_parallel(run_batch, self._batches), axis=0))

    def compute_state_rms(self) -> Array:
        weights = (self._weights**2 * (1 - self._is_penalty))[::STATE_STRIDE].astype(np.float64)
        return np.sqrt(weights @ self._states[: len(weights)].astype(np.float64) ** 2 / max(weights.sum(), 1e-30))

    def compute_cost(self, parameters: Array) -> tuple[float, Array]:
        """Return half the sum of the mean square error and the penalty, and its gradient."""
        weights = self.network.pack_weights(parameters)

        def run_batch(batch: _Batch) -> tuple[float, Array]:
            trajectory = self._simulate_batch(weights, batch)
            error = trajectory.y - batch.y
            residuals, sample_weights = error * batch.data_weights, batch.data_weights
            if batch.penalty_weights.any():
                penalty_weights = self._penalty_scale * batch.penalty_weights
                residuals += _remove_weighted_mean(error, penalty_weights)
                sample_weights = sample_weights + penalty_weights
            gradient = self.network.propagate_adjoint(weights, residuals * sample_weights, trajectory)
            return float(np.sum(residuals**2, dtype=np.float64)), gradient.sum(axis=0, dtype=np.float64)

        square_sums, gradients = zip(*self._map_parallel(run_batch, self._batches))
        with np.errstate(all="ignore"):
            gradient = self.network.apply_chain_rule(parameters, np.sum(gradients, axis=0))
            return sum(square_sums) / self._total_weight / 2, gradient / self._total_weight

    @np.errstate(all="ignore")  # a chaotic model overflows its gradients, and the caller checks for that
    def estimate_curvature(self, parameters: Array, draw_count: int, random: np.random.Generator) -> Array:
        """Estimate the Gauss-Newton matrix, as the covariance of the gradients for random residuals."""
        weights, lane_count = self.network.pack_weights(parameters), get_lane_count()
        step_count = min(self._warm_up // 2, MAX_CURVATURE_STEPS)

        def run_batch(starts: Array) -> Array:
            batch = self._make_batch(starts, step_count, 0)
            signs = 2 * np.random.default_rng(starts).integers(0, 2, batch.y.shape, np.int8) - 1
            adjoint = signs * batch.data_weights
            if batch.penalty_weights.any():
                adjoint += self._penalty_scale * _remove_weighted_mean(signs, batch.penalty_weights)
            return self.network.propagate_adjoint(weights, adjoint, self._simulate_batch(weights, batch))

        batch_count = -(-draw_count // lane_count)
        starts = STATE_STRIDE * random.integers(-(-self.sample_count // STATE_STRIDE), size=(batch_count, lane_count))
        rows = self.network.apply_chain_rule(parameters, np.concatenate(self._map_parallel(run_batch, starts)))
        return np.asarray(rows.T @ rows * (self.sample_count / (len(rows) * step_count * self._total_weight)))
