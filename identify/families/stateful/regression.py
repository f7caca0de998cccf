"""Ridge regression of the outputs on the states of the linear fit's resonators."""

from copy import replace

import numpy as np
from scipy import signal
from sklearn.linear_model import Ridge

from vibroc.core.signals import Array
from vibroc.identify.context import FitResult
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.disturbance import remove_disturbance
from vibroc.identify.families.modal.fit import LinearFit
from vibroc.identify.families.stateful.runs import prepare_settled_runs
from vibroc.identify.families.training_data import (
    OUT_OF_BAND_PENALTY,
    TrainingRun,
    compute_warm_up,
    damp_unresolved_poles,
    make_penalty_run,
    simulate_scaled,
)

RIDGE_PENALTY = 1e-12  # for regressors of unit norm
BATCH_LENGTH = 1 << 14


def _compute_regression_factor(linear: LinearFit, run: TrainingRun, weights: Array) -> Array:
    """Return a few rows with the same Gram matrix as the weighted rows (1, states, input, output) of `run`."""
    form, u = linear.form, run.delay_input([linear.delay]).u
    states, factors = np.zeros((len(form.poles), 1), complex), []
    for start in range(0, len(u), BATCH_LENGTH):
        span = slice(start, start + BATCH_LENGTH)
        x = form.b.astype(complex) @ u[span].T
        for pole, row, state in zip(form.poles, x, states):
            row[:], state[:] = signal.lfilter([0, 1], [1, -pole], row, zi=state)
        rows = np.column_stack([np.ones(x.shape[1]), x.real.T, x.imag.T, u[span], run.y[span]]) * weights[span, None]
        factors.append(np.linalg.qr(rows[weights[span] > 0], "r"))
    return np.vstack(factors)


def _regress_on_states(dataset: Dataset, linear: LinearFit) -> LinearFit:
    """Return `linear` with the output matrices and offset of a regression on the training and validation samples."""
    warm_up, program = compute_warm_up(dataset, linear), linear.to_program(dataset)
    runs = prepare_settled_runs(dataset, "all", warm_up)
    factors = [_compute_regression_factor(linear, run, run.weights) for run in runs]
    errors = np.concatenate([(simulate_scaled(dataset, program, run.u) - run.y) * run.weights[:, None] for run in runs])
    error = np.mean(errors**2) / np.mean(np.concatenate([run.weights for run in runs]) ** 2)
    for run in make_penalty_run(dataset, linear, runs, warm_up):
        factors.append(_compute_regression_factor(linear, run, run.weights * np.sqrt(OUT_OF_BAND_PENALTY * error)))
    x, y = np.split(np.vstack(factors), [-len(linear.d)], axis=1)
    norms = np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    weights = Ridge(RIDGE_PENALTY, fit_intercept=False, solver="svd").fit(x / norms, y).coef_.reshape(-1, len(norms))
    offset, real, imaginary, d = np.split(weights / norms, 1 + len(linear.form.poles) * np.arange(3), axis=1)
    imaginary = imaginary * (linear.form.poles.imag != 0)
    return replace(linear, form=replace(linear.form, c=real - 1j * imaginary), d=d, offset=offset[:, 0])


def fit_state_regression(dataset: Dataset, linear: LinearFit) -> FitResult:
    """Return the regression, with the FRF, error bound and modes of `linear`."""
    linear = damp_unresolved_poles(dataset, linear)
    regression = _regress_on_states(remove_disturbance(dataset, linear.to_program(dataset)), linear)
    return FitResult(regression.to_program(dataset), "lr", linear.info)
