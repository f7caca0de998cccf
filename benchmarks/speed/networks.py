"""The networks that are timed, each trained briefly on the simulated plate or left as torch draws it."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import scipy.signal
import torch
from torch import nn

import vibroc

TRAINING_SAMPLES = 40_000
ACTIVATIONS = {"elu": nn.ELU, "relu": nn.ReLU, "tanh": nn.Tanh}


@dataclass(frozen=True)
class Shape:
    """A recurrent network without a window is streamed. With one, it restarts from zero on every sample."""

    kind: str  # "mlp", "gru", "lstm" or "rnn"
    layers: int
    width: int
    window: int | None = None
    activation: str = "elu"
    channels: int = 1
    untrained_seed: int = 0  # if not 0, of the weights and of the spectrum and the amplitude of the input

    @property
    def key(self):
        return "-".join(str(part or 0) for part in vars(self).values())

    def __str__(self):
        if self.untrained_seed:
            return f"{replace(self, untrained_seed=0)}, untrained"
        if self.kind == "mlp" and not self.layers:
            return f"LR {self.window}"
        if self.kind == "mlp":
            return f"MLP {self.window} → {self.layers} × {self.width}, {ACTIVATIONS[self.activation].__name__}"
        return f"{self.kind.upper()} {self.layers} × {self.width}" + (f", window {self.window}" if self.window else "")


def draw_shapes(count, seed):
    """Every second network is untrained."""
    random = np.random.default_rng(seed)
    for index in range(count):
        kind, layers = ("mlp", "gru", "mlp", "gru", "lstm")[index % 5], int(random.integers(1, 4))
        shape = Shape(kind, layers, int(random.integers(8, 128 if kind == "mlp" else 64)))
        if kind == "mlp":
            window, activation = int(random.integers(10, 200)), str(random.choice(list(ACTIVATIONS)))
            shape = replace(shape, layers=layers + 1, window=window, activation=activation)
        yield replace(shape, untrained_seed=index % 2 * int(random.integers(1, 1 << 20)))


BEAM_RNN = Shape("rnn", 1, 50, 10, "relu", channels=2)
HEADLINE = [Shape("mlp", 6, 200, 200), Shape("gru", 2, 32), Shape("gru", 2, 64), Shape("gru", 2, 32, 200), BEAM_RNN]
WINDOWS = (10, 50, 100, 200)


def list_shapes(options):
    return [*(HEADLINE if options.papers else []), *draw_shapes(options.count, options.seed)]


class Recurrent(nn.Module):
    """Takes (time, batch, channels), and returns the output at the last time and the state."""

    def __init__(self, shape):
        super().__init__()
        options = {"nonlinearity": shape.activation} if shape.kind == "rnn" else {}
        self.core = getattr(nn, shape.kind.upper())(shape.channels, shape.width, shape.layers, **options)
        self.head = nn.Linear(shape.width, 1)

    def forward(self, x):
        return self.head(self.core(x)[0])


class LastOutput(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return self.net.head(self.net.core(x)[0][-1])


def create_network(shape):
    if shape.kind != "mlp":
        return Recurrent(shape)
    sizes = [shape.window] + [shape.width] * shape.layers
    hidden = ((nn.Linear(size, shape.width), ACTIVATIONS[shape.activation]()) for size in sizes[:-1])
    return nn.Sequential(*(part for layer in hidden for part in layer), nn.Linear(sizes[-1], 1))


@cache
def generate_signals(channels):
    """Return (samples, channels) and (samples,), of unit variance. A second channel is the previous output."""
    rig = vibroc.sim.Rig(dt=1e-3)
    recording = rig.record(rig.noise(60_000))
    u, y = (torch.tensor(x[:, 0] / x.std(), dtype=torch.float32) for x in (recording.u, recording.y))
    return torch.stack([u, y.roll(1)][:channels], dim=1), y


def generate_input(shape):
    """Return the plate's input, or for an untrained network white or low-pass noise with an RMS from 0.5 to 2."""
    u = generate_signals(shape.channels)[0].numpy()
    if not shape.untrained_seed:
        return u
    random = np.random.default_rng(shape.untrained_seed)
    u = scipy.signal.lfilter([1], [1, -random.choice([0, 0.9 * random.random()])], random.normal(size=u.shape), axis=0)
    return (u / u.std() * 2 ** random.uniform(-1, 1)).astype(np.float32)


def predict_outputs(shape, net, u):
    """`u` is (time, batch, channels). A window model gives an output wherever its window is full."""
    if not shape.window:
        return net(u)[..., 0]
    windows = u.unfold(0, shape.window, 1)
    if shape.kind == "mlp":
        return net(windows[:, :, 0])[..., 0]
    return net(windows.flatten(0, 1).permute(2, 0, 1)).reshape(windows.shape[:2])


def train_network(shape, directory, steps=400):
    """Weights are kept in `directory`. A recurrent network is trained as a stream, for use with any window."""
    training_shape = shape if shape.kind == "mlp" else replace(shape, window=None)
    path = directory / f"{training_shape.key}.pt"
    torch.manual_seed(shape.untrained_seed)
    net = create_network(training_shape)
    if not path.exists():
        u, y = generate_signals(shape.channels)
        optimiser = torch.optim.Adam(net.parameters(), 1e-3 if training_shape.window else 1e-2)
        length = training_shape.window + 7 if training_shape.window else shape.window if shape.kind == "rnn" else 128
        for _ in range(0 if shape.untrained_seed else steps):
            samples = torch.randint(TRAINING_SAMPLES - length, (32,)) + torch.arange(length)[:, None]
            output = predict_outputs(training_shape, net, u[samples])
            optimiser.zero_grad()
            nn.functional.mse_loss(output, y[samples][-len(output) :]).backward()
            optimiser.step()
        torch.save(net.state_dict(), path)
    net.load_state_dict(torch.load(path, weights_only=True))
    return (net if training_shape == shape else LastOutput(net)).eval()


def convert_network(shape, net):
    """Return the model, and its calibration input."""
    restarted = shape.kind != "mlp" and shape.window
    u = generate_input(shape)[: 4000 if restarted else TRAINING_SAMPLES]
    return vibroc.convert(net, 1e-3, shape.window, start="zero"), u
