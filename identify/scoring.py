"""The free-run scores of a fitted model on each split of its data."""

from collections.abc import Sequence
from copy import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vibroc.codegen.ir.program import INPUT, Program
from vibroc.codegen.model.fit_info import FitInfo
from vibroc.codegen.model.model import Model
from vibroc.codegen.model.system import START_WINDOW
from vibroc.codegen.runtime import interpreter
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.metrics import Scores, compute_scores
from vibroc.core.recording import Recording
from vibroc.core.signals import Array
from vibroc.identify.dataset import SPLIT_NAMES, TEST

MAX_MULTIPLY_ADDS = 3e10  # a few seconds
RESULT_COST = 80  # multiply-adds that NumPy does in the time of one elementwise result
MIN_SCORED_SAMPLES = 4096


def compute_sample_limit(program: Program) -> int | None:
    """Return on how many samples a window model is scored and calibrated, or None for a model with feedback."""
    if len(program.delays) != 1 or program.delays[0].source != INPUT:
        return None
    result_count = sum(program.values[op.out].size * times for op, times in program.iterate_ops())
    return max(MIN_SCORED_SAMPLES // 2, int(MAX_MULTIPLY_ADDS / (program.multiply_adds + RESULT_COST * result_count)))


def _simulate_samples(model: Model, recording: Recording, window: int, fraction: float) -> tuple[Array, Array]:
    """Return the indices of the samples that are scored, and the model's output for them."""
    start = min(window, len(recording) // 8)
    if fraction >= 1:
        return np.arange(start, len(recording)), model.simulate(recording[start:], recording[:start] if start else None)
    program, u = model.program, recording.u
    # One random sample from each short segment: a constant stride could be in phase with a vibration.
    offsets = np.arange(start, len(u) - 1 / fraction, 1 / fraction)
    indices = (offsets + np.random.default_rng(0).random(len(offsets)) / fraction).astype(int)
    states = sliding_window_view(np.r_[program.initial_state, u.ravel()], program.initial_state.size)[:: u.shape[1]]
    batches = np.array_split(indices, 1 + len(indices) // interpreter.choose_batch_size(program))
    return indices, np.concatenate([interpreter.step_batch(program, states[batch], u[batch])[1] for batch in batches])


def _score_splits(
    model: Model, data: Sequence[tuple[Recording, Array]], window: int, fraction: float
) -> dict[str, Scores]:
    parts = []
    for recording, splits in data:
        indices, simulated = _simulate_samples(model, recording, window, fraction)
        parts.append((splits[indices], recording.y[indices], simulated))
    labels, measured, simulated = map(np.concatenate, zip(*parts))
    return compute_split_scores(measured, simulated, labels)


def compute_split_scores(measured: Array, simulated: Array, labels: Array) -> dict[str, Scores]:
    return {SPLIT_NAMES[i]: compute_scores(measured[labels == i], simulated[labels == i]) for i in np.unique(labels)}


def score_model(
    model: Model, data: Sequence[tuple[Recording, Array]], tests: Sequence[Recording]
) -> tuple[dict[str, Scores], list[Diagnostic]]:
    """Score one free run through each (recording, splits) of `data`, and through each of `tests`.

    The first samples of a recording give the initial state, and are not scored.
    """
    labelled = [*data, *((test, np.full(len(test), TEST)) for test in tests)]
    total = sum(len(recording) for recording, _ in labelled)
    fraction = max(compute_sample_limit(model.program) or total, MIN_SCORED_SAMPLES) / total
    if model.program.recurrent and data and not (model.fit_info and model.fit_info.segment_rmse):
        # State estimation needs the model's typical error, which a run from equilibrium shows.
        model = replace(model, metadata=FitInfo(scores=_score_splits(model, data, 0, fraction)))
    diagnostics = [Diagnostic("subsampled_scores", {"stride": 1 / fraction})] if fraction < 1 else []
    return _score_splits(model, labelled, START_WINDOW, fraction), diagnostics
