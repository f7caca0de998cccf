"""Small torch networks, written the ways that users write them. Every bias is random and non-zero."""

import io
import warnings

import numpy as np
import onnx
import torch
from torch import nn


class FunctionModule(nn.Module):
    """Computes `function(x, *layers)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


class Recurrent(nn.Module):
    def __init__(self, kind, inputs=2, width=9, outputs=2, last=False, **options):
        super().__init__()
        self.core = getattr(nn, kind)(inputs, width, **options)
        self.head = nn.Linear(width, outputs)
        self.last = last

    def forward(self, x):
        sequence, state = self.core(x)
        if self.last:
            return self.head((state[0] if isinstance(state, tuple) else state)[-1])
        return self.head(sequence)


class Residual(nn.Module):
    """Takes a flattened window."""

    def __init__(self, features, activation):
        super().__init__()
        self.register_buffer("mean", torch.randn(features))
        self.first = nn.Linear(features, 21)
        self.block = nn.Sequential(nn.BatchNorm1d(21), activation, nn.Dropout(0.3), nn.Linear(21, 21, bias=False))
        self.head = nn.Linear(21, 1)

    def forward(self, x):
        x = self.first((x - self.mean) / 1.5)
        x = x + self.block(x)
        return 3 * self.head(torch.tanh(x)).squeeze(-1) - 1


class Temporal(nn.Module):
    """Causal convolutions in both usual styles: padding on the left, and padding both sides then cropping."""

    def __init__(self, last=False):
        super().__init__()
        self.first = nn.Conv1d(2, 6, 3)
        self.norm = nn.BatchNorm1d(6)
        self.second = nn.Conv1d(6, 6, 3, dilation=4, padding=8, groups=2)
        self.head = nn.Conv1d(6, 1, 1)
        self.last = last

    def forward(self, x):
        x = nn.functional.elu(self.norm(self.first(nn.functional.pad(x.transpose(1, 2), (2, 0)))))
        x = x + torch.relu(self.second(x)[:, :, :-8])
        y = self.head(x).permute(0, 2, 1)
        return y[:, -1] if self.last else y


class ConvolutionThenGru(nn.Module):
    def __init__(self, padding):
        super().__init__()
        self.pad = nn.ConstantPad1d((padding, 0), 0.0)
        self.conv = nn.Conv1d(2, 5, 4)
        self.gru = nn.GRU(5, 7, batch_first=True)
        self.head = nn.Linear(7, 1)

    def forward(self, x):
        features = self.conv(self.pad(x.transpose(1, 2))).tanh().transpose(1, 2)
        return self.head(self.gru(features, torch.zeros(1, x.size(0), 7))[0])


def create_mlp(features, width, depth, activation=nn.ELU):
    sizes = [features] + [width] * depth
    hidden = [layer for size in sizes[:-1] for layer in (nn.Linear(size, width), activation())]
    return nn.Sequential(*hidden, nn.Linear(width, 1))


def create_random_network(build, seed=0):
    torch.manual_seed(seed)
    net = build()
    with torch.no_grad():
        for name, tensor in net.state_dict().items():
            if "bias" in name or "running_mean" in name:
                tensor.uniform_(-0.5, 0.5)
            elif "running_var" in name or (name.endswith("weight") and tensor.ndim == 1):
                tensor.uniform_(0.5, 2)
            elif "weight" in name:
                tensor.mul_(1.5)
    return net.eval()


def evaluate_network(net, u, window=None, layout="btc"):
    """Return the network's own output for every sample of `u`. A window initially holds zeros."""
    x = torch.tensor(u, dtype=torch.float32)[None]
    if window:
        x = torch.cat([torch.zeros(window - 1, u.shape[1]), x[0]]).unfold(0, window, 1).transpose(1, 2)
    batch = len(x)
    with torch.no_grad():
        y = net({"btc": x, "tbc": x.transpose(0, 1), "bf": x.reshape(batch, -1)}[layout])
    if y.ndim == 3:
        y = y.transpose(0, 1) if layout == "tbc" else y
        y = y[:, -1] if window else y[0]
    return y.reshape(len(u), -1).numpy().astype(np.float64)


def evaluate_module(module, u, layout):
    """Return the output of a module whose input and output both have `layout`, with shape (samples, channels)."""
    axes = "btc"[-len(layout) :]
    x = torch.tensor(u, dtype=torch.float32).reshape(*[1] * (len(layout) - 2), *u.shape)
    with torch.no_grad():
        y = module(x.permute([axes.index(axis) for axis in layout]))
    return y.permute([layout.index(axis) for axis in axes]).reshape(len(u), -1).double().numpy()


def export_onnx(module, shape, dynamic_axes=(), dynamo=False):
    """Return the graph from torch's TorchScript exporter or, with `dynamo`, from its default one."""
    x = (torch.zeros(tuple(shape)),)
    with warnings.catch_warnings(action="ignore"):
        if dynamo:
            shapes = (dict.fromkeys(dynamic_axes, torch.export.Dim.AUTO),) if dynamic_axes else None
            return torch.onnx.export(module, x, dynamic_shapes=shapes, verbose=False).model_proto
        file, axes = io.BytesIO(), {"x": {axis: f"axis_{axis}" for axis in dynamic_axes}}
        torch.onnx.export(module, x, file, input_names=["x"], dynamic_axes=axes, dynamo=False)
    return onnx.load_from_string(file.getvalue())


def compute_snr_db(expected, actual):
    """Return the signal-to-noise ratio of the worst output."""
    return np.min(10 * np.log10(expected.var(axis=0) / np.mean((expected - actual) ** 2, axis=0)))


def _generate_cases():
    for kind, options in [("GRU", {}), ("LSTM", {}), ("RNN", {}), ("RNN", {"nonlinearity": "relu"})]:
        name = kind + options.get("nonlinearity", "")
        first = {"batch_first": True, "num_layers": 2} | options
        yield f"{name}-streaming", (lambda k=kind, o=first: Recurrent(k, **o), None, "btc")
        yield (
            f"{name}-window-no-bias",
            (lambda k=kind, o=options: Recurrent(k, last=True, bias=False, **o), 6, "tbc"),
        )
    yield "GRU-time-first", (lambda: Recurrent("GRU"), None, "tbc")
    yield "GRU-window", (lambda: Recurrent("GRU", batch_first=True, num_layers=2), 8, "btc")
    activations = [
        nn.ELU(),
        nn.ELU(0.5),
        nn.ReLU(True),
        nn.LeakyReLU(0.2),
        nn.Tanh(),
        nn.Sigmoid(),
        nn.SiLU(),
    ]
    for activation in [*activations, nn.GELU(), nn.GELU("tanh")]:
        yield f"residual-{activation}", (lambda a=activation: Residual(20, a), 10, "bf")
    yield "convolution-streaming", (Temporal, None, "btc")
    yield "convolution-window", (lambda: Temporal(last=True), 16, "btc")
    yield "convolution-short-window", (lambda: Temporal(last=True), 7, "btc")
    yield "convolution-gru-streaming", (lambda: ConvolutionThenGru(3), None, "btc")
    yield "convolution-gru-window", (lambda: ConvolutionThenGru(0), 9, "btc")


# name: (constructor, window, layout). Each takes two channels.
CASES = dict(_generate_cases())
