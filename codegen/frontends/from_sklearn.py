"""Import of scikit-learn regressors, with their scalers."""

import warnings
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.base import is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from vibroc.codegen.frontends.comparison import require_match
from vibroc.codegen.frontends.request import ImportRequest
from vibroc.codegen.ir.program import Program
from vibroc.codegen.lowering import layers
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.runtime import interpreter
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
_PROBE_DISTANCE = 2.0**40  # so large that the difference gives the scale to full precision, whatever the centre
# (name, weights, bias, activation)
Layer = tuple[str, Array, Array, str]


def _list_steps(estimator: Any) -> list[Any]:
    estimator = getattr(estimator, "best_estimator_", estimator)  # of a search such as GridSearchCV
    if isinstance(estimator, Pipeline):
        return [step for _, part in estimator.steps if part not in (None, "passthrough") for step in _list_steps(part)]
    return [estimator]


def _compute_inverse_scaling(scalers: list[Any], size: int) -> tuple[Array, Array]:
    """Return (scale, centre), where raw = centre + scale * scaled."""
    points = np.array([np.zeros(size), np.full(size, _PROBE_DISTANCE)])
    for scaler in reversed(scalers):
        if isinstance(scaler, preprocessing.FunctionTransformer) and scaler.func is None:
            continue
        if not isinstance(scaler, _SCALERS) or getattr(scaler, "clip", False):
            raise ModelError(
                f"cannot import step {type(scaler).__name__!r}: only scalers that do not clip are supported"
            )
        points = scaler.inverse_transform(points)
    return (points[1] - points[0]) / _PROBE_DISTANCE, points[0]


def _extract_layers(estimator: Any) -> list[Layer]:
    *scalers, regressor = _list_steps(estimator)
    name = type(regressor).__name__
    if isinstance(regressor, TransformedTargetRegressor):
        dense_layers = _extract_layers(regressor.regressor_)
        label, weights, bias, function = dense_layers[-1]
        scale, centre = _compute_inverse_scaling(_list_steps(regressor.transformer_), len(bias))
        dense_layers[-1] = (label, scale[:, None] * weights, centre + scale * bias, function)
    elif isinstance(regressor, MLPRegressor) and regressor.out_activation_ == "identity":
        functions = [regressor.activation.replace("logistic", "sigmoid")] * (len(regressor.coefs_) - 1) + ["identity"]
        parts = enumerate(zip(regressor.coefs_, regressor.intercepts_, functions))
        dense_layers = [(f"{name} layer {index}", w.T.astype(float), b.astype(float), f) for index, (w, b, f) in parts]
    elif (
        is_regressor(regressor) and hasattr(regressor, "coef_") and not hasattr(regressor, "_base_loss")
    ):  # no link function
        weights = np.atleast_2d(regressor.coef_).astype(float)
        # The intercept_ of PLSRegression is for a centred input.
        bias = np.ravel(regressor.predict(np.zeros_like(weights[:1])))
        dense_layers = [(name, weights, bias, "identity")]
    else:
        raise ModelError(f"cannot import step {name!r}: only linear regressors and MLPRegressor are supported")
    label, weights, bias, function = dense_layers[0]
    scale, centre = _compute_inverse_scaling(scalers, weights.shape[1])
    return [(label, weights / scale, bias - (weights / scale) @ centre, function), *dense_layers[1:]]


def import_sklearn(estimator: Any, request: ImportRequest) -> Program:
    try:
        check_is_fitted(estimator)
    except (NotFittedError, TypeError) as error:
        raise ModelError(f"the {type(estimator).__name__} is not fitted") from error
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        dense_layers = _extract_layers(estimator)
        window, feature_count = request.window or 1, dense_layers[0][1].shape[1]
        if feature_count % window:
            raise ModelError(
                f"the regressor takes {feature_count} features, which is not a multiple of window={window}"
            )
        builder = Builder(feature_count // window)
        x = None
        for builder.layer, weights, bias, function in dense_layers:
            terms = builder.make_window_terms(weights, builder.input) if x is None else [(weights, x)]
            x = layers.add_activation(builder, function, builder.add_linear(terms, bias))
        assert x is not None
        program = request.build_program(builder, x)
        # Probe where the scalers put the data, so that the activations are not all saturated.
        scale, centre = _compute_inverse_scaling(
            _list_steps(getattr(estimator, "regressor_", estimator))[:-1], feature_count
        )
        probes = centre + scale * np.random.default_rng(0).normal(size=(16, feature_count))
        expected = np.reshape(estimator.predict(probes), (len(probes), -1))
    channel_count = len(program.inputs)
    actual = interpreter.step_batch(program, probes[:, :-channel_count], probes[:, -channel_count:])[1]
    require_match(actual, expected, 1e-5, "scikit-learn")
    return program
