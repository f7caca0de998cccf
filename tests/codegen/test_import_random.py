"""Random causal networks are each either equal to their framework or refused."""

from functools import partial

import numpy as np
import pytest
import torch
from networks import evaluate_module, export_onnx
from torch import nn
from torch.nn import functional

import vibroc


def convolve_functionally(x, layer, padding_style):
    """Apply the weights of `layer` to `x`, of shape (batch, channels, time), with causal padding."""
    span = layer.dilation[0] * (layer.kernel_size[0] - 1)
    convolve = partial(functional.conv1d, weight=layer.weight, bias=layer.bias, dilation=layer.dilation)
    if padding_style == "crop":
        return convolve(x, padding=span)[..., :-span]
    return convolve(functional.pad(x, (span, 0)))


def add_shifted_copy(x, lag, gain):
    return x + gain * functional.pad(x, (lag, 0))[..., :-lag]


class RandomCausalNetwork(nn.Module):
    """One to three blocks, with a memory of up to 150 samples each."""

    def __init__(self, seed):
        super().__init__()
        random = np.random.default_rng(seed)
        torch.manual_seed(seed)
        self.layout = str(random.choice(["btc", "tbc", "bct"]))
        self.channel_count = width = int(random.choice([1, 1, 2, 3]))
        self.layers, self.steps = nn.ModuleList(), []
        for _ in range(random.integers(1, 4)):
            kind = random.choice(["module", "pad", "crop", "shift", "gru"])
            dilation, next_width = int(random.choice([1, 1, 2, 25])), int(random.integers(1, 5))
            tap_count = int(random.integers(2, 2 + 150 // dilation))
            if kind == "shift":
                self.steps.append(partial(add_shifted_copy, lag=int(random.integers(1, 150)), gain=random.normal()))
                continue
            if kind == "gru":
                layer = nn.GRU(width, next_width)
                self.steps.append(lambda x, layer=layer: layer(x.permute(2, 0, 1))[0].permute(1, 2, 0))
            else:
                layer = nn.Conv1d(width, next_width, tap_count, dilation=dilation)
                if kind == "module":
                    self.steps += [nn.ConstantPad1d((dilation * (tap_count - 1), 0), 0.0), layer]
                else:
                    self.steps.append(partial(convolve_functionally, layer=layer, padding_style=kind))
            self.layers.append(layer)
            self.steps.append([torch.tanh, functional.elu, torch.sigmoid][random.integers(3)])
            width = next_width

    def forward(self, x):
        x = x.permute([self.layout.index(axis) for axis in "bct"])
        for step in self.steps:
            x = step(x)
        return x.permute(["bct".index(axis) for axis in self.layout])


def create_source(network, route, seed):
    """Return the network or its export. A fixed time axis is sometimes shorter than the network's memory."""
    if route == "torch":
        return network
    sizes = {"b": 1, "t": [40, 400][seed % 2], "c": network.channel_count}
    dynamic_axes = [network.layout.index(axis) for axis in ["t", "bt", ""][seed % 3]]
    return export_onnx(network, [sizes[axis] for axis in network.layout], dynamic_axes, dynamo=route == "dynamo")


@pytest.mark.parametrize(
    ("route", "seeds"),
    [
        ("torch", range(16)),
        ("torchscript", range(16, 32)),
        pytest.param("torch", range(100, 150), marks=pytest.mark.slow),
        pytest.param("torchscript", range(200, 250), marks=pytest.mark.slow),
        pytest.param("dynamo", range(300, 310), marks=pytest.mark.slow),
    ],
)
def test_random_causal_network_is_equal_or_refused(route, seeds):
    refusals = {}
    for seed in seeds:
        network = RandomCausalNetwork(seed).eval()
        source = create_source(network, route, seed)
        inputs = None if network.layers else network.channel_count  # shifts alone accept any number of channels
        try:
            model = vibroc.convert(source, 1e-3, inputs=inputs, start="zero")
        except vibroc.ModelError as error:
            refusals[seed] = str(error)
            continue
        u = np.random.default_rng(seed).normal(size=(1500, network.channel_count))
        expected = evaluate_module(network, u, network.layout)
        np.testing.assert_allclose(model.simulate(u), expected, atol=2e-5 * np.abs(expected).max(), err_msg=f"{seed=}")
    assert len(refusals) <= len(seeds) // 4, refusals
