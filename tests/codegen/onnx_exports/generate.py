"""Write the ONNX files in this directory, each with its framework's own output on a fixed input.

It needs tensorflow-cpu, keras, tf2onnx and skl2onnx, which the tests do not. The files were written by versions
2.22.1, 3.16.0, 1.18.0 and 1.21.0, with NumPy 2.3.
"""

from pathlib import Path

import keras
import numpy as np
import skl2onnx
import tensorflow as tf
import tf2onnx
from keras import layers
from sklearn import linear_model, neural_network, pipeline, preprocessing

DIRECTORY = Path(__file__).parent
WINDOW = 6


def create_keras_layers():
    """Return (window or None, layers) by file name. Each network takes two channels."""
    normalisation = layers.Normalization()
    normalisation.adapt(np.random.default_rng(1).normal([0.5, -0.2], [1.5, 0.7], (10, 20, 2)))
    convolutions = [
        layers.Conv1D(4, 3, padding="causal", activation="tanh"),
        layers.Conv1D(4, 2, padding="causal", dilation_rate=3, activation="relu"),
    ]
    return {
        "keras_gru": (None, [layers.GRU(5, return_sequences=True)]),
        "keras_gru_window": (WINDOW, [layers.GRU(5, reset_after=False)]),
        "keras_simple_rnn": (None, [layers.SimpleRNN(5, return_sequences=True)]),
        "keras_simple_rnn_window": (WINDOW, [layers.SimpleRNN(5, return_sequences=True), layers.SimpleRNN(3)]),
        "keras_lstm": (None, [layers.LSTM(5, return_sequences=True)]),
        "keras_causal_conv": (None, [normalisation, *convolutions]),
        "keras_conv_window": (WINDOW, [layers.Conv1D(3, 3, padding="same", activation="elu"), layers.Flatten()]),
    }


def write_exports():
    random = np.random.default_rng(0)
    u = random.normal(size=(300, 2)).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(u, WINDOW, axis=0).transpose(0, 2, 1)
    outputs = {"u": u}
    keras.utils.set_random_seed(0)
    for name, (window, stack) in create_keras_layers().items():
        model = keras.Sequential([keras.Input((window, 2)), *stack, layers.Dense(1)])
        for weight in model.trainable_weights:
            weight.assign(random.normal(0, 0.4, weight.shape))
        outputs[name] = model.predict(windows if window else u[None], batch_size=len(u), verbose=0).ravel()
        path = str(DIRECTORY / f"{name}.onnx")
        if isinstance(stack[0], layers.Normalization):  # model.export omits its mean
            model.export(str(DIRECTORY / "incomplete_normalization.onnx"), format="onnx", verbose=False)
            tf2onnx.convert.from_keras(model, [tf.TensorSpec(model.input_shape)], output_path=path)
        else:
            model.export(path, format="onnx", verbose=False)
    features = windows.reshape(len(windows), -1)
    regressors = {
        "sklearn_ridge": linear_model.Ridge(),
        "sklearn_mlp": neural_network.MLPRegressor(hidden_layer_sizes=(6,), max_iter=20, random_state=0),
    }
    for name, regressor in regressors.items():
        estimator = pipeline.make_pipeline(preprocessing.StandardScaler(), regressor)
        outputs[name] = estimator.fit(features, features @ random.normal(size=2 * WINDOW) + 1).predict(features)
        (DIRECTORY / f"{name}.onnx").write_bytes(skl2onnx.to_onnx(estimator, features[:1]).SerializeToString())
    np.savez_compressed(DIRECTORY / "expected.npz", **outputs)


if __name__ == "__main__":
    write_exports()
