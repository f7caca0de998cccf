"""The training loop of the torch families: Adam, a cosine learning-rate schedule, and early stopping."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from vibroc.codegen.formats.validation import MAX_WEIGHTS
from vibroc.core.budget import TimeBudget
from vibroc.core.errors import ModelError

STEPS_PER_EPOCH = 100


@contextmanager
def use_seed(seed: int) -> Iterator[torch.device]:
    """Seed torch, and yield the device to train on. The caller's random state is restored afterwards."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())), torch.enable_grad():
        torch.manual_seed(seed)
        yield device


def validate_weight_count(network: nn.Module, label: str) -> None:
    if (weight_count := sum(parameter.numel() for parameter in network.parameters())) > MAX_WEIGHTS:
        raise ModelError(f"this {label} would have {weight_count} weights; the limit is {MAX_WEIGHTS}")


def train_network(
    network: nn.Module,
    compute_batch_loss: Callable[[], Tensor],
    compute_validation_error: Callable[[], float],
    budget: TimeBudget,
    epochs: int,
    learning_rate: float,
    label: str,
) -> None:
    """Train `network`, and leave it with the weights of lowest validation error.

    The schedule follows the epochs, or the clock where `budget` would expire first.
    """
    validate_weight_count(network, label)
    optimiser = torch.optim.Adam(network.parameters(), learning_rate, fused=True)
    best_weights, min_error, stalled_epochs = copy.deepcopy(network.state_dict()), compute_validation_error(), 0
    start_time, available_seconds = budget.clock(), budget.remaining_seconds
    for epoch in range(epochs):
        elapsed_fraction = (budget.clock() - start_time) / max(available_seconds, 1e-9)
        progress = min(max(epoch / epochs, elapsed_fraction if elapsed_fraction > 0.2 else 0), 1)
        for step in range(STEPS_PER_EPOCH):
            if budget.is_expired:
                break
            warm_up = min(1, (epoch * STEPS_PER_EPOCH + step + 1) / 50)
            optimiser.param_groups[0]["lr"] = learning_rate * warm_up * (0.505 + 0.495 * math.cos(math.pi * progress))
            optimiser.zero_grad()
            compute_batch_loss().backward()
            if nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True).isfinite():
                optimiser.step()
        error, stalled_epochs = compute_validation_error(), stalled_epochs + 1
        if error < min_error:
            best_weights, min_error, stalled_epochs = copy.deepcopy(network.state_dict()), error, 0
        budget.report_progress(f"{label}: epoch {epoch + 1}, error {min_error**0.5:.3g}", progress)
        if budget.is_expired or stalled_epochs > max(10, epochs // 3):
            break
    network.load_state_dict(best_weights)
