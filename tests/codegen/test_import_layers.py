"""Each supported layer and ONNX form equals its framework, and compiles to 60 dB."""

from pathlib import Path

import networks
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from networks import FunctionModule, compute_snr_db, export_onnx
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn
from torch.nn import functional

import vibroc

EXPORTS = Path(__file__).parent / "onnx_exports"


def assert_imports(source, u, expected, window=None, **options):
    """Return the imported model. `expected` holds the last outputs for the input `u`."""
    model = vibroc.convert(source, 1e-3, window, start="zero", **options)
    np.testing.assert_allclose(model.simulate(u)[-len(expected) :], expected, atol=3e-5 * np.abs(expected).max())
    return model


def assert_compiles(source, u, expected, window=None, **options):
    model = assert_imports(source, u, expected, window, **options)
    assert compute_snr_db(expected, vibroc.compile(model, u).simulate(u)[-len(expected) :]) >= 60
    return model


@pytest.fixture(params=[assert_imports, pytest.param(assert_compiles, marks=pytest.mark.slow)])
def check_source(request):
    return request.param


def wrap_layer(layer):
    return nn.Sequential(nn.Linear(2, 6), layer, nn.Linear(6, 1))


def wrap_function(function, output_count=6):
    layers = nn.Linear(2, 6), nn.Linear(output_count, 1)
    return FunctionModule(lambda x, first, head: head(function(first(x))), *layers)


def apply_channel_prelu(y):
    return functional.prelu(y.transpose(1, 2), torch.arange(6) / 9).transpose(1, 2)


def apply_unfold(y):
    return functional.pad(y, (0, 0, 2, 0)).unfold(1, 3, 1).tanh().flatten(2)


def create_symmetric_convolutions(**options):
    first, second = nn.Conv1d(2, 3, 3, padding=1, **options), nn.Conv1d(3, 2, 4, padding="same")
    return FunctionModule(
        lambda x, stack: stack(x.transpose(1, 2)),
        nn.Sequential(first, nn.Tanh(), second, nn.ELU(), nn.Flatten(), nn.Linear(2 * 12 // first.stride[0], 1)),
    )


def create_convolution_and_lstm():
    def forward(x, convolution, lstm, head):
        return head(lstm(convolution(x.transpose(1, 2)).relu().transpose(1, 2))[0][:, -1])

    return FunctionModule(forward, nn.Conv1d(2, 3, 5, padding=2), nn.LSTM(3, 4, batch_first=True), nn.Linear(4, 1))


def create_pooled_convolutions():
    pooling = nn.MaxPool1d(3, 2), nn.Conv1d(3, 3, 1), nn.AvgPool1d(2, 1), nn.Tanh(), nn.AdaptiveAvgPool1d(1)
    stack = nn.Sequential(nn.Conv1d(2, 3, 3), *pooling, nn.Flatten(), nn.Linear(3, 1))
    return FunctionModule(lambda x, stack: stack(x.transpose(1, 2)), stack)


# name: (constructor, window). Each takes (batch, time, 2).
TORCH_CASES = {
    "PReLU": (lambda: wrap_layer(nn.PReLU()), None),
    "PReLU-per-channel": (lambda: wrap_function(apply_channel_prelu), None),
    "ReLU6": (lambda: wrap_function(lambda y: nn.ReLU6()(4 * y)), None),
    "Softplus": (lambda: wrap_layer(nn.Softplus(beta=2)), None),
    "LayerNorm": (lambda: wrap_layer(nn.LayerNorm(6)), None),
    "powers": (lambda: wrap_function(lambda y: y**2 - 0.1 * y.pow(3) + 0.01 * y**5 + y.abs()), None),
    "sum-mean": (lambda: wrap_function(lambda y: y.tanh() * y.mean(-1, keepdim=True) + y.sum(2)[..., None]), None),
    "mean-over-window": (lambda: wrap_function(lambda y: y.tanh().mean(1)), 12),
    "view_as-moveaxis": (lambda: wrap_function(lambda y: y.moveaxis(1, 2).tanh().moveaxis(2, 1).view_as(y)), None),
    "unfold": (lambda: wrap_function(apply_unfold, 18), None),
    "tile": (lambda: wrap_function(lambda y: y.tile(2).tanh(), 12), None),
    "symmetric-padding": (create_symmetric_convolutions, 12),
    "reflected-padding-and-stride": (lambda: create_symmetric_convolutions(padding_mode="reflect", stride=2), 12),
    "symmetric-padding-lstm": (create_convolution_and_lstm, 12),
    "pooling": (create_pooled_convolutions, 12),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", TORCH_CASES)
def test_torch_layer(name, check_source, random):
    build, window = TORCH_CASES[name]
    module, u = networks.create_random_network(build), random.normal(size=(600, 2))
    check_source(module, u, networks.evaluate_network(module, u, window), window)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("name", "dynamo"),
    [
        *((name, False) for name in TORCH_CASES if name != "unfold"),  # the TorchScript exporter rejects unfold
        *(pytest.param(name, True, marks=pytest.mark.slow) for name in TORCH_CASES),
    ],
)
def test_exported_torch_layer(name, dynamo, random):
    build, window = TORCH_CASES[name]
    module, u = networks.create_random_network(build), random.normal(size=(100, 2))
    graph = export_onnx(module, (1, window or 20, 2), dynamo=dynamo)
    assert_imports(graph, u, networks.evaluate_network(module, u, window), window)


@pytest.mark.parametrize("amplitude", [1e-4, 1e-2, 1, 1e4])
def test_layer_norm_is_exact_at_any_variance(amplitude, random):
    module, u = nn.LayerNorm(5).double(), amplitude * random.normal(size=(200, 5))
    actual = vibroc.convert(module, 1, inputs=5).simulate(u)
    np.testing.assert_allclose(actual, module(torch.tensor(u)).detach(), atol=1e-9)


class CellLoop(nn.Module):
    """Two stacked cells in a loop over time. The first has a learnt initial state."""

    def __init__(self, kind, returns_sequence):
        super().__init__()
        self.cells = nn.ModuleList([nn.GRUCell(2, 5), getattr(nn, kind)(5, 4)])
        self.initial_state, self.head = nn.Parameter(torch.rand(5)), nn.Linear(4, 1)
        self.returns_sequence = returns_sequence

    def forward(self, x):
        first_state, second_state, outputs = self.initial_state.expand(len(x), 5), None, []
        for index in range(x.shape[1]):
            first_state = self.cells[0](x[:, index], first_state)
            second_state = self.cells[1](first_state, second_state)
            outputs.append(second_state[0] if isinstance(second_state, tuple) else second_state)
        return self.head(torch.stack(outputs, 1) if self.returns_sequence else outputs[-1])


@pytest.mark.parametrize("kind", ["GRUCell", "LSTMCell", "RNNCell"])
def test_loop_over_cells_in_a_window_becomes_one_recurrence(kind, check_source, random):
    module, u = networks.create_random_network(lambda: CellLoop(kind, False)), random.normal(size=(600, 2))
    assert len(check_source(module, u, networks.evaluate_network(module, u, 7), 7).program.producers) < 30


@pytest.mark.slow
def test_loop_over_cells_becomes_a_stream(random):
    module, u = networks.create_random_network(lambda: CellLoop("LSTMCell", True)), random.normal(size=(600, 2))
    assert_compiles(module, u, networks.evaluate_network(module, u))


@pytest.mark.parametrize("initial_value", [0.0, 0.5])
def test_handwritten_recurrence_in_a_window(initial_value, random, check_source):
    def forward(x, input_layer, state_layer):
        state = torch.full((len(x), 3), initial_value)
        for index in range(x.shape[1]):
            state = 0.5 * state + torch.tanh(state_layer(state) + input_layer(x[:, index]))
        return state

    module = networks.create_random_network(lambda: FunctionModule(forward, nn.Linear(2, 3), nn.Linear(3, 3)))
    u = random.normal(size=(600, 2))
    check_source(module, u, networks.evaluate_network(module, u, 6), 6)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["RNN-streaming", "RNN-window-no-bias", "GRU-streaming", "LSTM-streaming"])
def test_recurrent_layer_from_the_default_onnx_exporter(case, random):
    build, window, layout = networks.CASES[case]
    module, u = networks.create_random_network(build), random.normal(size=(600, 2))
    graph = export_onnx(module, [{"b": 1, "t": window or 10, "c": 2}[axis] for axis in layout], dynamo=True)
    assert_compiles(graph, u, networks.evaluate_network(module, u, window, layout), window)


@pytest.mark.parametrize("case", ["LSTM-streaming", "GRU-time-first", "convolution-window", "residual-Tanh()"])
def test_onnx_graph_with_a_fixed_batch_size(case, random, check_source):
    build, window, layout = networks.CASES[case]
    module, u = networks.create_random_network(build), random.normal(size=(600, 2))
    graph = export_onnx(module, [{"b": 4, "t": window or 30, "c": 2, "f": 20}[axis] for axis in layout])
    check_source(graph, u, networks.evaluate_network(module, u, window, layout), window)


@pytest.mark.parametrize(
    "name", sorted(path.stem for prefix in ("keras", "sklearn") for path in EXPORTS.glob(f"{prefix}*"))
)
def test_real_export_equals_its_original_framework(name, check_source):
    with np.load(EXPORTS / "expected.npz") as arrays:
        u, expected = arrays["u"], arrays[name].reshape(-1, 1)
    check_source(EXPORTS / f"{name}.onnx", u, expected, len(u) - len(expected) + 1 if len(expected) < len(u) else None)


def test_keras_export_without_its_constants_is_refused_with_the_remedy():
    with pytest.raises(vibroc.ModelError, match="from_keras"):
        vibroc.convert(EXPORTS / "incomplete_normalization.onnx", 1)


def make_graph(operator, shape, constants, outputs=("y",), **attributes):
    """Return a graph of one node, and a function that evaluates it in ONNX Runtime."""
    helper, element_type = onnx.helper, onnx.TensorProto.FLOAT
    tensors = [onnx.numpy_helper.from_array(np.float32(array), name) for name, array in constants.items()]
    node = helper.make_node(operator, ["x", *constants], outputs, **attributes)
    ports = ([helper.make_tensor_value_info(name, element_type, size)] for name, size in (("x", shape), ("y", None)))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    model = helper.make_model(helper.make_graph([node], "test", *ports, tensors), opset_imports=opsets, ir_version=9)
    return model, lambda x: onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": np.float32(x)})[0]


def test_onnx_linear_regressor_gives_the_closed_form():
    attributes = {"domain": "ai.onnx.ml", "coefficients": [0.5, 0.25], "intercepts": [0.125]}
    graph = make_graph("LinearRegressor", [1, 2], {}, **attributes)[0]
    assert vibroc.convert(graph, 1).simulate([[1.0, 1.0]]).item() == 0.875


@pytest.mark.parametrize("window", [None, 2])
def test_onnx_lstm_with_relu_gives_the_closed_form(window):
    weights = {"W": np.ones((1, 4, 1)), "R": np.zeros((1, 4, 1))}
    graph = make_graph("LSTM", [2, 1, 1], weights, ["", "y"], hidden_size=1, activations=["Sigmoid", "Relu", "Relu"])[0]
    gate = 1 / (1 + np.exp(-1))
    assert vibroc.convert(graph, 1, window).simulate([1.0, 1.0])[-1, 0] == pytest.approx(gate**2 * (1 + gate))


@pytest.mark.parametrize(
    ("operator", "activations", "alphas", "betas"),
    [
        ("LSTM", ["HardSigmoid", "Elu", "ScaledTanh"], [0.25, 0.7, 1.5], [0.4, 0.5]),
        ("LSTM", ["Sigmoid", "Softplus", "LeakyRelu"], [0.1], [0.0]),
        ("GRU", ["HardSigmoid", "Relu"], [0.2], [0.5]),
        ("RNN", ["Affine"], [0.5], [0.1]),
    ],
)
def test_onnx_recurrent_operator_with_other_activations(operator, activations, alphas, betas, random, check_source):
    row_count = 3 * {"LSTM": 4, "GRU": 3, "RNN": 1}[operator]
    shapes = {"W": (1, row_count, 2), "R": (1, row_count, 3), "B": (1, 2 * row_count)}
    weights = {name: random.normal(0, 0.3, shape) for name, shape in shapes.items()}
    attributes = {"activations": activations, "activation_alpha": alphas, "activation_beta": betas}
    attributes |= {"linear_before_reset": 1} if operator == "GRU" else {}
    graph, evaluate_graph = make_graph(operator, ["time", 1, 2], weights, hidden_size=3, **attributes)
    u = random.normal(size=(600, 2))
    check_source(graph, u, evaluate_graph(u[:, None])[:, 0, 0])


@pytest.mark.parametrize(
    ("auto_pad", "tap_count", "window"), [("SAME_LOWER", 2, None), ("SAME_LOWER", 4, 9), ("SAME_UPPER", 4, 9)]
)
def test_onnx_convolution_with_automatic_padding(auto_pad, tap_count, window, random, check_source):
    kernel = {"W": random.normal(size=(1, 2, tap_count))}
    graph, evaluate_graph = make_graph("Conv", ["batch", 2, window or "time"], kernel, auto_pad=auto_pad)
    u = random.normal(size=(600, 2))
    expected = evaluate_graph(sliding_window_view(u, window, 0))[:, 0] if window else evaluate_graph(u.T[None])[0].T
    check_source(graph, u, expected, window, outputs=window)
