"""What LR and the MLP share: windows of inputs, and optionally of past outputs, as features and as programs."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vibroc.codegen.ir.program import Program
from vibroc.codegen.lowering.layers import add_activation
from vibroc.core.errors import DataError
from vibroc.core.signals import Array
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.training_data import find_training_spans

MAX_FEATURES = 4096
DEFAULT_WINDOW = 200  # of a forecaster, and of a model with feedback


def is_stateful(dataset: Dataset, window: int | None, feedback: int, order: int | None, delay: int | None) -> bool:
    """Return whether these settings select the model that is built on the resonators of the linear fit."""
    if window is None and not feedback and not dataset.forecasts:
        return True
    if order is not None or delay is not None:
        raise DataError("order and delay apply only to a model with no window, feedback or forecast")
    return False


class WindowedData:
    """All runs concatenated. The features of sample k are u[k - window + 1 : k + 1], then y[k - feedback : k]."""

    def __init__(self, dataset: Dataset, window: int, feedback: int = 0) -> None:
        self.dataset, self.window, self.feedback = dataset, window, feedback
        self.feature_count = window * len(dataset.inputs) + feedback * len(dataset.outputs)
        if self.feature_count > MAX_FEATURES:
            raise DataError(f"these windows hold {self.feature_count} values; the limit is {MAX_FEATURES}")
        warm_up, sample_count = max(window - 1, feedback), min(run.validation_start for run in dataset.runs)
        if sample_count <= 2 * warm_up:
            raise DataError(f"a window of {warm_up + 1} samples is too long for {sample_count} training samples")
        self.u, self.y = (np.concatenate([getattr(run, side) for run in dataset.runs]) for side in "uy")
        spans, validation_indices = [], []
        for offset, run in zip(np.cumsum([0, *(len(run.u) for run in dataset.runs)]), dataset.runs):
            spans.append(offset + np.maximum(find_training_spans(run), warm_up))
            indices = np.flatnonzero(~(run.is_training | run.is_test))
            validation_indices.append(offset + indices[indices >= warm_up])
        self._training_spans, self._validation_indices = np.concatenate(spans), np.concatenate(validation_indices)
        self.max_span_length = int(np.diff(self._training_spans).max())

    def get_training_indices(self, horizon: int = 1) -> Array:
        """Return the samples from which `horizon` steps stay within the training data."""
        return np.concatenate([np.arange(start, stop - horizon + 1) for start, stop in self._training_spans])

    def sample_validation_indices(self, count: int, random: np.random.Generator) -> Array:
        """Return a stratified sample of about `count` validation samples."""
        stride = max(1, len(self._validation_indices) // count)
        starts = np.arange(0, len(self._validation_indices) - stride + 1, stride)
        return self._validation_indices[starts + random.integers(stride, size=len(starts))]

    def get_input_windows(self, indices: Array) -> Array:
        return _extract_windows(self.u, indices, self.window)

    def get_past_outputs(self, indices: Array) -> Array:
        return _extract_windows(self.y, indices - 1, self.feedback)

    def get_features(self, indices: Array) -> Array:
        return np.concatenate([self.get_input_windows(indices), self.get_past_outputs(indices)], axis=-1)

    def build_program(self, layers: list[tuple[Array, Array]], skip_weights: Array | None = None) -> Program:
        """Return the (weights, bias) `layers` with ELU between them, plus `skip_weights` times the features."""
        builder, u = self.dataset.create_builder()
        builder.layer = "window"
        sources = [builder.add_delay_line(u, self.window - 1), u] if self.window > 1 else [u]
        if self.feedback:
            sources.append(builder.add_state(len(self.dataset.outputs), self.feedback))
        ends = np.cumsum([source.size for source in sources])[:-1]
        x = None
        for index, (weights, bias) in enumerate(layers):
            is_last = index == len(layers) - 1
            builder.layer = "read-out" if is_last else f"layer {index + 1}"
            terms = list(zip(np.split(weights, ends, axis=1), sources)) if x is None else [(weights, x)]
            if is_last and skip_weights is not None:
                terms += zip(np.split(skip_weights, ends, axis=1), sources)
            x = add_activation(builder, "identity" if is_last else "elu", builder.add_linear(terms, bias))
        assert x is not None
        if self.feedback:
            builder.set_next_state(sources[-1], x)
        return self.dataset.build_program(builder, x)


def _extract_windows(series: Array, last_indices: Array, length: int) -> Array:
    if not length:
        return np.zeros((*last_indices.shape, 0))
    channel_count = series.shape[1]
    return sliding_window_view(series.ravel(), length * channel_count)[(last_indices - length + 1) * channel_count]
