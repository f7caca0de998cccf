"""Linear regression on a window of inputs, and optionally on past outputs (ARX)."""

import numpy as np
from sklearn.linear_model import Ridge

from vibroc.codegen.runtime import dynamics
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array
from vibroc.identify.context import FitContext, FitResult
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.modal.fit import fit_linear
from vibroc.identify.families.stateful.regression import fit_state_regression
from vibroc.identify.families.windows import DEFAULT_WINDOW, WindowedData, is_stateful

RIDGE_PENALTIES = 10.0 ** np.arange(2, -11, -1)


def fit_ridge(data: WindowedData, context: FitContext) -> tuple[Array, Array]:
    """Return the weights and bias for the penalty that gives the best stable free run on the validation samples."""
    indices, feature_count = data.get_training_indices(), data.feature_count
    moments = np.zeros((1 + feature_count + data.y.shape[1],) * 2)
    for batch in np.array_split(indices, 1 + len(indices) * feature_count // 2**21):
        rows = np.column_stack([np.ones(len(batch)), data.get_features(batch), data.y[batch]])
        moments += rows.T @ rows
    # A square root of the covariance gives the same regression as all of the samples, in a few rows.
    mean = moments[0, 1:] / len(indices)
    eigenvalues, eigenvectors = np.linalg.eigh(moments[1:, 1:] / len(indices) - np.outer(mean, mean))
    x, y = np.split((eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T, [feature_count], axis=1)
    best, min_error = None, np.inf
    for index, penalty in enumerate(RIDGE_PENALTIES):
        weights = Ridge(penalty, fit_intercept=False).fit(x, y).coef_.reshape(y.shape[1], -1)
        bias = mean[feature_count:] - weights @ mean[:feature_count]
        program = data.build_program([(weights, bias)])
        is_stable = dynamics.compute_spectral_radius(program) < 1
        error = data.dataset.compute_validation_error(program) if is_stable else np.inf
        if error < 0.999 * min_error:
            best, min_error = (weights, bias), error
        context.budget.report_progress(f"lr: error {min_error**0.5:.3g}", (index + 1) / len(RIDGE_PENALTIES))
    if best is None:
        raise ModelError("no regression on past outputs is stable: lower feedback, or fit 'modal'")
    return best


def fit_lr(
    dataset: Dataset,
    context: FitContext,
    window: int | None = None,
    feedback: int = 0,
    order: int | None = None,
    delay: int | None = None,
) -> FitResult:
    """With no `window` the regressors are the states of the linear fit, whose settings are `order` and `delay`."""
    if is_stateful(dataset, window, feedback, order, delay):
        return fit_state_regression(dataset, fit_linear(dataset, context, order, delay))
    data = WindowedData(dataset, window or DEFAULT_WINDOW, feedback)
    return FitResult(dataset.start_at_equilibrium(data.build_program([fit_ridge(data, context)])), "lr")
