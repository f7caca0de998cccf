import networks
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from networks import compute_snr_db
from torch import nn

import vibroc

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore:Exporting a model", "ignore:Constant fold", "ignore:.*output steps"
)


@pytest.mark.parametrize("name", networks.CASES)
def test_torch_network_compiles_to_the_output_of_torch(name, random):
    build, window, layout = networks.CASES[name]
    net, u = networks.create_random_network(build), random.normal(size=(1500, 2))
    model = vibroc.convert(net, dt=1e-3, window=window, start="zero")
    np.testing.assert_allclose(model.simulate(u), networks.evaluate_network(net, u, window, layout), atol=2e-5)
    compiled = vibroc.compile(model, calibration=u)
    test_input = random.normal(size=(1500, 2))
    compiled.verify(test_input)
    assert (
        compute_snr_db(networks.evaluate_network(net, test_input, window, layout), compiled.simulate(test_input)) >= 60
    )


@pytest.mark.parametrize("name", networks.CASES)
def test_onnx_export_imports_with_the_output_of_torch(name, random, tmp_path):
    build, window, layout = networks.CASES[name]
    net, u = networks.create_random_network(build), random.normal(size=(200, 2))
    length = window or 30
    shape = {"btc": (1, length, 2), "tbc": (length, 1, 2), "bf": (1, 2 * length)}[layout]
    torch.onnx.export(net, (torch.zeros(shape),), tmp_path / "net.onnx", opset_version=17, dynamo=False)
    model = vibroc.convert(tmp_path / "net.onnx", dt=1e-3, window=window, start="zero")
    np.testing.assert_allclose(model.simulate(u), networks.evaluate_network(net, u, window, layout), atol=2e-5)


def make_onnx_gru(random, steps, reset_after):
    helper, floats = onnx.helper, onnx.TensorProto.FLOAT
    shapes = {"W": (1, 15, 2), "R": (1, 15, 5), "B": (1, 30)}
    weights = [onnx.numpy_helper.from_array(random.normal(0, 0.5, s).astype("f"), n) for n, s in shapes.items()]
    node = helper.make_node(
        "GRU", ["x", *shapes, "", "h"], ["y", "next"], hidden_size=5, linear_before_reset=reset_after
    )
    inputs = [
        helper.make_tensor_value_info("x", floats, [steps, 1, 2]),
        helper.make_tensor_value_info("h", floats, [1, 1, 5]),
    ]
    graph = helper.make_graph([node], "gru", inputs, [helper.make_tensor_value_info("y", floats, None)], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)


@pytest.mark.parametrize("reset_after", [0, 1])
@pytest.mark.parametrize("steps", ["time", 1])
def test_both_onnx_gru_reset_variants(reset_after, steps, random):
    u = random.normal(size=(400, 2))
    session = onnxruntime.InferenceSession(
        make_onnx_gru(np.random.default_rng(1), "time", reset_after).SerializeToString()
    )
    expected = session.run(None, {"x": u[:, None].astype("f"), "h": np.zeros((1, 1, 5), "f")})[0][:, 0, 0]
    model = vibroc.convert(make_onnx_gru(np.random.default_rng(1), steps, reset_after), dt=1, start="zero")
    np.testing.assert_allclose(model.simulate(u), expected, atol=1e-5)
    assert compute_snr_db(expected, vibroc.compile(model, u).simulate(u)) >= 60


def test_unpadded_convolution_streams(random):
    net, u = networks.create_random_network(lambda: networks.ConvolutionThenGru(0)), random.normal(size=(300, 2))
    expected = net(torch.tensor(u[None]).float())[0].detach()
    np.testing.assert_allclose(vibroc.convert(net, dt=1).simulate(u)[-100:], expected[-100:], atol=1e-5)


def test_converted_network_starts_at_equilibrium():
    net = networks.create_random_network(networks.CASES["LSTM-streaming"][0])
    constant_input = np.tile([0.3, -1.0], (500, 1))
    y = vibroc.convert(net, dt=1, rest=constant_input[0]).simulate(constant_input)
    np.testing.assert_allclose(
        y, np.broadcast_to(networks.evaluate_network(net, constant_input)[-1], y.shape), atol=1e-5
    )


def test_convert_does_not_modify_the_module():
    net = networks.Residual(20, nn.ELU()).train()
    before = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    vibroc.convert(net, dt=1, window=20)
    assert all(layer.training and not layer._forward_hooks for layer in net.modules())
    assert all(torch.equal(before[name], tensor) for name, tensor in net.state_dict().items())


class CallCountingModule(nn.Module):
    """Each call gives another result."""

    def __init__(self):
        super().__init__()
        self.layer, self.calls = nn.Linear(1, 1), 0

    def forward(self, x):
        self.calls += 1
        return self.layer(x) * self.calls


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def create_network_with_nan():
    net = networks.create_mlp(1, 3, 1)
    net[2].weight.data[0, 1] = torch.nan
    return net


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Sequential(nn.Linear(1, 4), nn.Softmax(-1)), r"'1 \(Softmax\)'"),
        (lambda: nn.Sequential(nn.Linear(1, 4), nn.Mish()), r"'1 \(Mish\)'"),
        (lambda: nn.Sequential(nn.Conv1d(3, 1, 3, padding=1)), r"'0 \(Conv1d\)'.*not causal"),
        (lambda: nn.Sequential(nn.Conv1d(3, 1, 3, stride=2)), r"'0 \(Conv1d\)'.*stride"),
        (lambda: nn.GRU(1, 3, bidirectional=True), "'GRU'.*not causal"),
        (lambda: nn.Sequential(nn.Conv1d(3, 1, 1), nn.MaxPool1d(2)), r"'1 \(MaxPool1d\)'.*only in a window"),
        (create_network_with_nan, "'2.weight'.*not finite"),
        (Branching, "'Branching'"),
        (CallCountingModule, "differs from torch"),
    ],
)
def test_unsupported_layer_is_refused_by_name(build, message):
    with pytest.raises(vibroc.ModelError, match=message):
        vibroc.convert(build(), dt=1)


def test_state_limit_is_enforced_before_the_comparison_with_torch(monkeypatch):
    monkeypatch.setattr("vibroc.codegen.frontends.tracing.equivalence.check_network", None)
    monkeypatch.setattr("vibroc.codegen.runtime.dynamics.MAX_FEEDBACK_STATES", 19)
    with pytest.raises(vibroc.ModelError, match="20 states in feedback; the limit is 19"):
        vibroc.convert(nn.LSTM(1, 5, 2), dt=1)


def test_onnx_refusals(tmp_path):
    net = nn.Sequential(nn.Linear(4, 4), nn.Softmax(1))
    torch.onnx.export(net, (torch.zeros(1, 4),), tmp_path / "net.onnx", dynamo=False)
    with pytest.raises(vibroc.ModelError, match="Softmax"):
        vibroc.convert(tmp_path / "net.onnx", dt=1)
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "net.onnx").read_bytes()[:90])
    with pytest.raises(vibroc.ModelError, match=r"cannot read .*cut.onnx"):
        vibroc.convert(tmp_path / "cut.onnx", dt=1)
