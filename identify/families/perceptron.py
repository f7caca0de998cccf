"""A multilayer perceptron with ELU on a window of inputs, and optionally on past outputs (NARX)."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from vibroc.codegen.frontends.torch_recorder import to_array
from vibroc.codegen.ir.program import Program
from vibroc.core.signals import Array
from vibroc.identify.context import FitContext, FitResult
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.regression import fit_ridge
from vibroc.identify.families.stateful.search import fit_network
from vibroc.identify.families.stateful.settings import NetworkSettings
from vibroc.identify.families.training import train_network, use_seed
from vibroc.identify.families.windows import DEFAULT_WINDOW, WindowedData, is_stateful

VALIDATION_WINDOW_COUNT = 8192
ROLLOUT_STEPS = 48  # for which a NARX model runs on its own outputs in training


class _Perceptron(nn.Sequential):
    def __init__(self, data: WindowedData, hidden_sizes: list[int]) -> None:
        sizes = [data.feature_count, *hidden_sizes, len(data.dataset.outputs)]
        dense_layers = [nn.Linear(*shape) for shape in itertools.pairwise(sizes)]
        super().__init__(*(module for layer in dense_layers[:-1] for module in (layer, nn.ELU())), dense_layers[-1])
        self.data, self.dense_layers = data, dense_layers

    def to_tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.dense_layers[0].weight.device)

    def build_program(self, skip_weights: Array | None = None) -> Program:
        layers = [(to_array(layer.weight), to_array(layer.bias)) for layer in self.dense_layers]
        return self.data.build_program(layers, skip_weights)


def _train_feedforward(network: _Perceptron, context: FitContext, epochs: int, batch_size: int) -> Program:
    data, random = network.data, np.random.default_rng(context.seed)
    training_indices = data.get_training_indices()
    validation_indices = data.sample_validation_indices(VALIDATION_WINDOW_COUNT, random)

    def compute_loss(indices: Array) -> Tensor:
        outputs = network(network.to_tensor(data.get_input_windows(indices)))
        return nn.functional.mse_loss(outputs, network.to_tensor(data.y[indices]))

    train_network(
        network,
        lambda: compute_loss(random.choice(training_indices, batch_size)),
        torch.no_grad()(lambda: float(compute_loss(validation_indices))),
        context.budget,
        epochs,
        2e-3,
        "mlp",
    )
    return network.build_program()


def _train_narx(network: _Perceptron, context: FitContext, epochs: int, batch_size: int) -> Program:
    """The network adds a correction, initially zero, to a stable ARX model."""
    data, random = network.data, np.random.default_rng(context.seed)
    skip_weights, offset = fit_ridge(data, context)
    network.dense_layers[-1].weight.data.zero_()
    network.dense_layers[-1].bias.data = network.to_tensor(offset)
    step_count = min(ROLLOUT_STEPS, max(data.max_span_length // 4, 1))
    start_indices, skip_matrix = data.get_training_indices(step_count), network.to_tensor(skip_weights.T)

    def compute_rollout_loss() -> Tensor:
        indices = random.choice(start_indices, (batch_size + 1) // 2) + np.arange(step_count)[:, None]
        past_outputs, outputs = network.to_tensor(data.get_past_outputs(indices[0])), []
        for inputs in network.to_tensor(data.get_input_windows(indices)):
            features = torch.cat([inputs, past_outputs], dim=1)
            outputs.append(torch.addmm(network(features), features, skip_matrix))
            past_outputs = torch.cat([past_outputs[:, len(offset) :], outputs[-1]], dim=1)
        return nn.functional.mse_loss(torch.stack(outputs), network.to_tensor(data.y[indices])).sqrt()

    def compute_validation_error() -> float:
        return data.dataset.compute_validation_error(network.build_program(skip_weights))

    train_network(network, compute_rollout_loss, compute_validation_error, context.budget, epochs, 1e-3, "mlp")
    return network.build_program(skip_weights)


def fit_mlp(
    dataset: Dataset,
    context: FitContext,
    window: int | None = None,
    layers: int | None = None,
    width: int | None = None,
    feedback: int = 0,
    epochs: int = 100,
    batch: int = 256,
    order: int | None = None,
    delay: int | None = None,
) -> FitResult:
    """`layers` counts the hidden layers. On a window the default is 2, as wide as `window` and at least 32."""
    if is_stateful(dataset, window, feedback, order, delay):
        return fit_network(dataset, context, NetworkSettings("mlp", width, layers, epochs), order, delay)
    data = WindowedData(dataset, window or DEFAULT_WINDOW, feedback)
    with use_seed(context.seed) as device:
        network = _Perceptron(data, [width or max(data.window, 32)] * (layers or 2)).to(device)
        program = (_train_narx if feedback else _train_feedforward)(network, context, epochs, batch)
    return FitResult(dataset.start_at_equilibrium(program), "mlp").mark_truncation(context.budget)
