"""Pre-trains a stacked GRU over a long window, at a small fraction of the cost of back-propagation through all of it.

The first layer starts as a bank of resonators, which holds the whole window. The other layers then need no long
memory, so they are trained on the first layer's last few outputs, and on more of those in each stage. Each batch
starts from the final state of the previous one, so that they learn to forget what came before those outputs.
"""

import math

import numpy as np
import torch
from scipy import signal
from torch import Tensor, nn

from vibroc.core.signals import Array
from vibroc.identify.context import FitContext
from vibroc.identify.families.training import train_network
from vibroc.identify.families.windows import WindowedData

# Each stage's fraction of the epochs, longest sequence and learning rate.
STAGES = ((0.6, 3, 1e-2), (0.3, 8, 3e-3), (0.1, 16, 1e-3))
STATE_RMS = 0.03  # of the resonators, which keeps tanh nearly linear
MIN_SPACING = 1.5 * math.pi  # of the resonators' frequencies, in radians a window
DECAY_TO_SPACING = 0.42
COVERED_POWER = 0.99  # the resonators span at least the band with this fraction of the output's power
WHITENING_FLOOR = 1e-2  # of the largest variance; a lower one gives weights that are hard to quantise
UPDATE_BIAS = -2.0  # of the upper layers: a short memory
MAX_FEATURE_COUNT = 1 << 25
VALIDATION_WINDOW_COUNT = 4096
WINDOWS_PER_BATCH = 256


def _choose_poles(data: WindowedData, count: int) -> Array:
    """Return `count` poles, evenly spaced from 0 Hz, whose bands overlap."""
    frequencies, density = signal.welch(data.y, nperseg=min(1024, len(data.y)), axis=0)
    power = np.cumsum(density.sum(axis=1))
    band = 2 * np.pi * frequencies[np.searchsorted(power, COVERED_POWER * power[-1])]
    spacing = min(max(MIN_SPACING / data.window, band / count), np.pi / count)
    decay_rate = DECAY_TO_SPACING * max(spacing, MIN_SPACING / data.window)
    return np.exp(-decay_rate + 1j * spacing * (np.arange(count) + 0.5))


@torch.no_grad()
def _create_resonator_layer(data: WindowedData, input_gain: Array, width: int) -> nn.GRU:
    """For small states and a reset gate of 1/2, each pair of units is one resonator on one input."""
    channel_count = len(input_gain)
    layer, poles = nn.GRU(channel_count, width), _choose_poles(data, math.ceil(width / (2 * channel_count)))
    input_weights, state_weights, input_bias, _ = (nn.init.zeros_(weights) for weights in layer.all_weights[0])
    for pair, unit in enumerate(range(0, width - 1, 2)):
        pole, channel = poles[pair // channel_count], pair % channel_count
        leak = min(abs(1 - pole), 0.5)
        gain, row = 2 + 2 * (pole - 1) / leak, 2 * width + unit
        response = signal.lfilter([leak * input_gain[channel]], [1, -pole], data.u[:, channel])
        input_bias[width + unit : width + unit + 2] = math.log(1 / leak - 1)
        input_weights[row, channel] = STATE_RMS / np.abs(response).std()
        state_weights[row : row + 2, unit : unit + 2] = torch.tensor([[gain.real, -gain.imag], [gain.imag, gain.real]])
    return layer


@torch.no_grad()
def _compute_features(layer: nn.GRU, data: WindowedData, input_gain: Array, indices: Array) -> Tensor:
    """Return the last outputs of `layer` on each window, with shape (steps, windows, width)."""
    parts = []
    for batch in np.array_split(indices, math.ceil(len(indices) / WINDOWS_PER_BATCH)):
        sequences = data.get_input_windows(batch).reshape(len(batch), data.window, -1) * input_gain
        parts.append(layer(torch.from_numpy(sequences).float().transpose(0, 1))[0][-STAGES[-1][1] :].clone())
    return torch.cat(parts, dim=1)


def pretrain_gru(
    cells: nn.RNNBase,
    read_out: nn.Linear,
    data: WindowedData,
    input_gain: Array,
    epochs: int,
    batch_size: int,
    context: FitContext,
) -> None:
    """Set the weights of `cells`, which has several layers, and of `read_out`. The input is times `input_gain`."""
    width, random = cells.hidden_size, np.random.default_rng(context.seed)
    first = _create_resonator_layer(data, input_gain, width)
    indices = random.permutation(data.get_training_indices())[: MAX_FEATURE_COUNT // (STAGES[-1][1] * width)]
    validation_indices = data.sample_validation_indices(VALIDATION_WINDOW_COUNT, random)
    x, validation_x = (_compute_features(first, data, input_gain, part) for part in (indices, validation_indices))
    y, validation_y = (torch.from_numpy(data.y[part]).float() for part in (indices, validation_indices))
    mean, (variances, directions) = x[-1].mean(dim=0), torch.linalg.eigh(torch.cov(x[-1].T).reshape(width, width))
    whitening = directions / (variances.abs() + WHITENING_FLOOR * variances[-1] + 1e-12).sqrt()
    x, validation_x = ((part - mean) @ whitening for part in (x, validation_x))
    upper, head = nn.GRU(width, width, cells.num_layers - 1), nn.Linear(width, read_out.out_features)
    with torch.no_grad():
        for input_weights, _, input_bias, _ in upper.all_weights:
            input_weights[2 * width :] *= 2
            input_bias[width : 2 * width] += UPDATE_BIAS

    state = torch.zeros(upper.num_layers, batch_size, width)

    def train_stage(epoch_count: int, length: int, learning_rate: float, time_fraction: float) -> None:
        def compute_batch_loss() -> Tensor:
            nonlocal state
            batch, step_count = (
                torch.randint(len(y), (batch_size,)),
                int(random.integers((length + 1) // 2, length + 1)),
            )
            hidden, state = upper(x[-step_count:, batch], state.detach())
            return nn.functional.mse_loss(head(hidden[-1]), y[batch])

        @torch.no_grad()
        def compute_error() -> float:
            return float(nn.functional.mse_loss(head(upper(validation_x)[0][-1]), validation_y))

        budget = context.budget.split_off(time_fraction)
        train_network(
            nn.ModuleList([upper, head]), compute_batch_loss, compute_error, budget, epoch_count, learning_rate, "gru"
        )

    for index, (fraction, length, learning_rate) in enumerate(STAGES):
        train_stage(math.ceil(fraction * epochs), length, learning_rate, 1 / (len(STAGES) - index))
    with torch.no_grad():
        input_weights, _, input_bias, _ = upper.all_weights[0]
        input_weights[:] = input_weights @ whitening.T
        input_bias.sub_(input_weights @ mean)
        for target, source in zip(cells.parameters(), [*first.parameters(), *upper.parameters()], strict=True):
            target.copy_(source)
    read_out.load_state_dict(head.state_dict())
