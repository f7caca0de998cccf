"""Stacked GRU and Elman networks, streaming or over a window."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from vibroc.codegen.frontends.torch_recorder import convert_cell, to_array
from vibroc.codegen.ir.program import Program
from vibroc.codegen.lowering.layers import add_recurrent_cell
from vibroc.codegen.passes.windowing import apply_window
from vibroc.core.signals import Array
from vibroc.identify.context import FitContext, FitResult
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.stateful.search import fit_network
from vibroc.identify.families.stateful.settings import NetworkSettings
from vibroc.identify.families.training import train_network, use_seed, validate_weight_count
from vibroc.identify.families.window_curriculum import pretrain_gru
from vibroc.identify.families.windows import WindowedData, is_stateful

DEFAULT_WIDTH = 32
STREAM_COUNT = 64  # the batch size of a streaming network
TRUNCATION_LENGTH = 64  # of back-propagation through time; the state persists between batches
VALIDATION_WINDOW_COUNT = 1024
LEARNING_RATES = {"gru": 1e-2, "rnn": 3e-3}
# After pre-training, all layers are trained on whole windows for this fraction of the epochs.
FINE_TUNING_FRACTION, FINE_TUNING_BATCH, FINE_TUNING_LEARNING_RATE = 0.02, 64, 3e-5


class _RecurrentNetwork(nn.Module):
    def __init__(self, kind: str, dataset: Dataset, layer_count: int, width: int) -> None:
        super().__init__()
        self.kind, self.dataset = kind, dataset
        self.cells = (nn.GRU if kind == "gru" else nn.RNN)(len(dataset.inputs), width, layer_count)
        self.output_layer = nn.Linear(width, len(dataset.outputs))
        # Sparse pulses are hundreds of standard deviations high, and would saturate every gate.
        input_peaks = np.max([np.abs(run.u[run.is_training]).max(axis=0) for run in dataset.runs], axis=0)
        self.input_gain = np.minimum(1, 8 / input_peaks)

    def to_tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.output_layer.weight.device)

    def build_program(self) -> Program:
        builder, x = self.dataset.create_builder()
        x = builder.add_linear([(self.input_gain, x)])
        for index, weights in enumerate(self.cells.all_weights):
            builder.layer = f"{self.kind} layer {index + 1}"
            x = add_recurrent_cell(builder, convert_cell("gru" if self.kind == "gru" else "tanh", weights), x)[0]
        builder.layer = "read-out"
        y = builder.add_linear([(to_array(self.output_layer.weight), x)], to_array(self.output_layer.bias))
        return self.dataset.build_program(builder, y)


def _make_streaming_loss(network: _RecurrentNetwork, random: np.random.Generator) -> Callable[[], Tensor]:
    data = WindowedData(network.dataset, 1)
    length = min(TRUNCATION_LENGTH, max(data.max_span_length // 4, 1))
    start_indices = data.get_training_indices(2 * length)
    # Half of the streams start shortly before a large input, so that sparse pulses are sampled often enough.
    input_power = np.sum(data.u[np.minimum(start_indices + length + length // 4, len(data.u) - 1)] ** 2, axis=1)
    cumulative_weights = np.cumsum(input_power / input_power.sum() + 1 / len(start_indices))
    can_continue = np.zeros(len(data.u) + length, bool)
    can_continue[data.get_training_indices(length)] = True
    positions = np.full(STREAM_COUNT, len(data.u))
    state = network.to_tensor(np.zeros((network.cells.num_layers, STREAM_COUNT, network.cells.hidden_size)))

    def compute_loss() -> Tensor:
        nonlocal state, positions
        is_restarted = ~can_continue[positions] | (random.random(STREAM_COUNT) < 0.03)
        draws = np.searchsorted(cumulative_weights, cumulative_weights[-1] * random.random(STREAM_COUNT))
        positions = np.where(is_restarted, start_indices[draws], positions)
        indices = positions + np.arange(length)[:, None]
        positions = positions + length
        mask = network.to_tensor(~is_restarted)[:, None]
        hidden, state = network.cells(network.to_tensor(data.u[indices] * network.input_gain), state.detach() * mask)
        # The state of a restarted stream is unknown, so its first batch is not scored.
        error = (network.output_layer(hidden) - network.to_tensor(data.y[indices])) * mask
        return (error.square().mean() + 1e-12).sqrt()

    return compute_loss


def _make_window_losses(
    network: _RecurrentNetwork, data: WindowedData, batch_size: int, random: np.random.Generator
) -> tuple[Callable[[], Tensor], Callable[[], float]]:
    """Return the functions that give a batch's loss and the validation error."""
    training_indices = data.get_training_indices()
    validation_indices = data.sample_validation_indices(VALIDATION_WINDOW_COUNT, random)

    def compute_loss(indices: Array) -> Tensor:
        sequences = data.get_input_windows(indices).reshape(len(indices), data.window, -1) * network.input_gain
        hidden = network.cells(network.to_tensor(sequences).transpose(0, 1))[0][-1]
        return nn.functional.mse_loss(network.output_layer(hidden), network.to_tensor(data.y[indices]))

    return (
        lambda: compute_loss(random.choice(training_indices, batch_size)),
        torch.no_grad()(lambda: float(compute_loss(validation_indices))),
    )


def fit_recurrent(
    kind: str,
    dataset: Dataset,
    context: FitContext,
    window: int | None = None,
    layers: int = 1,
    width: int = DEFAULT_WIDTH,
    epochs: int = 100,
    batch: int = 256,
) -> FitResult:
    """Fit a plain stack of recurrent layers, which streams if `window` is None."""
    random, learning_rate = np.random.default_rng(context.seed), LEARNING_RATES[kind]
    with use_seed(context.seed) as device:
        network = _RecurrentNetwork(kind, dataset, layers, width).to(device)
        validate_weight_count(network, kind)
        if window is None:
            losses = (
                _make_streaming_loss(network, random),
                lambda: dataset.compute_validation_error(network.build_program()),
            )
        else:
            data = WindowedData(dataset, window)
            if kind == "gru" and layers > 1 and width >= 2 * len(dataset.inputs):
                arguments = data, network.input_gain, epochs, batch, context.split_off(0.8)
                pretrain_gru(network.cells, network.output_layer, *arguments)
                epochs, batch = (math.ceil(FINE_TUNING_FRACTION * epochs), min(batch, FINE_TUNING_BATCH))
                learning_rate = FINE_TUNING_LEARNING_RATE
            losses = _make_window_losses(network, data, batch, random)
        train_network(network, *losses, context.budget, epochs, learning_rate, kind)
    program = network.build_program() if window is None else apply_window(network.build_program(), window)
    return FitResult(dataset.start_at_equilibrium(program), kind).mark_truncation(context.budget)


fit_rnn = partial(fit_recurrent, "rnn")


def fit_gru(
    dataset: Dataset,
    context: FitContext,
    window: int | None = None,
    layers: int | None = None,
    width: int | None = None,
    epochs: int = 100,
    batch: int = 256,
    order: int | None = None,
    delay: int | None = None,
) -> FitResult:
    """With no `window` the GRU layers surround the linear fit, whose settings are `order` and `delay`."""
    if is_stateful(dataset, window, 0, order, delay):
        return fit_network(dataset, context, NetworkSettings("gru", width, layers, epochs), order, delay)
    return fit_recurrent("gru", dataset, context, window, layers or 1, width or DEFAULT_WIDTH, epochs, batch)
