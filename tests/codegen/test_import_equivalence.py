"""An import equals its source, or is refused: long memory, layouts, output steps and wrapped modules."""

import warnings
from collections import deque

import networks
import numpy as np
import pytest
import torch
from networks import FunctionModule, evaluate_module, export_onnx
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn
from torch.nn import functional

import vibroc


def assert_stream_matches(model, module, u, layout):
    expected = evaluate_module(module, u, layout)
    np.testing.assert_allclose(model.simulate(u), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("tap_count", [38, 200, 1500])
def test_functional_convolution_keeps_every_tap(tap_count, random):
    kernel = torch.tensor(random.normal(size=(1, 1, tap_count))).float()
    module = FunctionModule(lambda x: functional.conv1d(functional.pad(x, (tap_count - 1, 0)), kernel))
    assert_stream_matches(vibroc.convert(module, 1e-3), module, random.normal(size=(2000, 1)), "bct")


def shift_by_padding(x, lag):
    return functional.pad(x, (0, 0, lag, 0))[:, : x.shape[1]]


def shift_by_assignment(x, lag):
    y = torch.zeros_like(x)
    y[:, lag:] = x[:, :-lag]
    return y


def shift_by_concatenation(x, lag):
    return torch.cat([torch.zeros(len(x), lag, 1), x[:, :-lag]], 1)


def shift_if_long_enough(x, lag):
    """On a short input, no torch function receives the lag."""
    return shift_by_padding(x, lag) if x.shape[1] > lag else 0 * x


@pytest.mark.parametrize("shift", [shift_by_padding, shift_by_assignment, shift_by_concatenation, shift_if_long_enough])
@pytest.mark.parametrize("lag", [50, pytest.param(5000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("direct_gain", [0, 0.5])
def test_echo_is_imported_whatever_its_lag(shift, lag, direct_gain, random):
    module = FunctionModule(lambda x: direct_gain * x + shift(x, lag) if direct_gain else shift(x, lag))
    u = random.normal(size=(6000, 1))
    expected = direct_gain * u + np.pad(u, [(lag, 0), (0, 0)])[: len(u)]
    np.testing.assert_allclose(vibroc.convert(module, 1e-3).simulate(u), expected, atol=1e-12)


def test_delayed_layer_gives_its_bias_before_the_delay_has_elapsed(random):
    module = networks.create_random_network(
        lambda: FunctionModule(lambda x, a, b: a(x) + b(shift_by_padding(x, 60)).sigmoid(), *[nn.Linear(2, 3)] * 2)
    )
    assert_stream_matches(vibroc.convert(module, 1, start="zero"), module, random.normal(size=(200, 2)), "btc")


def test_memory_beyond_the_limit_is_refused():
    with pytest.raises(vibroc.ModelError, match=r"limit .*65536"):
        vibroc.convert(FunctionModule(lambda x: x + shift_by_padding(x, 100_000)), 1, layout="btc")


@pytest.mark.slow
def test_memory_in_a_python_container_is_imported(random):
    def add_echo(x):
        history, outputs = deque(maxlen=300), []
        for sample in x.unbind(1):
            outputs.append(sample + (0.5 * history[0] if len(history) == 300 else 0))
            history.append(sample)
        return torch.stack(outputs, 1)

    module = FunctionModule(add_echo)
    assert_stream_matches(vibroc.convert(module, 1, layout="btc"), module, random.normal(size=(700, 1)), "btc")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + functional.pad(x, (0, 0, 0, 1))[:, 1:],
        lambda x: x - x.mean(1, keepdim=True),
        lambda x: x.flip(1),
        lambda x: x + x.roll(3, 1),
        lambda x: x * torch.arange(x.shape[1])[:, None],
        lambda x: x * (1 + (x.shape[1] > 500)),
        lambda x: x[:, ::2],
    ],
    ids=["advance", "mean", "flip", "roll", "ramp", "length", "decimate"],
)
def test_stream_that_is_not_causal_and_time_invariant_is_refused(function):
    with pytest.raises(vibroc.ModelError, match=r"causal|time-invariant|needs a window"):
        vibroc.convert(FunctionModule(function), 1, layout="btc")


def create_temporal_convolution(channel_count):
    return nn.Sequential(nn.ConstantPad1d((7, 0), 0.0), nn.Conv1d(channel_count, 8, 8), nn.Tanh(), nn.Conv1d(8, 1, 1))


@pytest.mark.parametrize("channel_count", [1, 2])
@pytest.mark.parametrize("dynamic_axes", [(), (2,), (0, 2)])
def test_onnx_convolution_keeps_its_memory_with_any_dynamic_axes(channel_count, dynamic_axes, random):
    module = networks.create_random_network(lambda: create_temporal_convolution(channel_count))
    model = vibroc.convert(export_onnx(module, (1, channel_count, 100), dynamic_axes), 1, start="zero")
    assert_stream_matches(model, module, random.normal(size=(300, channel_count)), "bct")


@pytest.mark.parametrize("layout", ["btc", "tbc", "tc"])
def test_onnx_time_axis_is_distinguished_from_the_batch_axis_by_behaviour(layout, random):
    pad = (0, 0, 0, 0, 45, 0) if layout == "tbc" else (0, 0, 45, 0)
    index = np.s_[:, :-45] if layout == "btc" else np.s_[:-45]
    module = FunctionModule(lambda x: x.tanh() + functional.pad(x, pad)[index])
    shape = [{"b": 1, "t": 60, "c": 2}[axis] for axis in layout]
    model = vibroc.convert(export_onnx(module, shape, range(len(layout) - 1)), 1)
    assert_stream_matches(model, module, random.normal(size=(200, 2)), layout)


def test_onnx_graph_shorter_than_its_delay_is_refused():
    graph = export_onnx(FunctionModule(lambda x: x + shift_by_padding(x, 50)), (1, 30, 1))
    with pytest.raises(vibroc.ModelError, match="pads by 50 samples"):
        vibroc.convert(graph, 1)


@pytest.mark.parametrize("offset", [0, 1000])
def test_flattened_window_of_several_channels_needs_a_layout(offset, random):
    """With an offset of 1000, unit noise would saturate every tanh and make the layouts look equal."""
    stack = networks.create_random_network(
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
    )
    module, u = FunctionModule(lambda x, stack: stack(x - offset), stack), offset + random.normal(size=(100, 2))
    with pytest.raises(vibroc.ModelError, match="layout='btc' and layout='bct'"):
        vibroc.convert(module, 1, window=8)
    windows = torch.tensor(sliding_window_view(u, 8, 0).copy()).float()
    for layout, x in [("bct", windows), ("btc", windows.transpose(1, 2))]:
        actual = vibroc.convert(module, 1, window=8, layout=layout).simulate(u)[7:]
        np.testing.assert_allclose(actual, module(x).detach(), atol=1e-3 if offset else 1e-5)


def test_flattened_window_of_one_channel_needs_no_layout(random):
    module, u = nn.Sequential(nn.Flatten(), nn.Linear(8, 1)), random.normal(size=(50, 1))
    actual = vibroc.convert(module, 1, window=8).simulate(u)
    np.testing.assert_allclose(actual, networks.evaluate_network(module, u, 8), atol=1e-5)


def test_invalid_layout_is_refused():
    with pytest.raises(vibroc.DataError, match="layout must be"):
        vibroc.convert(nn.Linear(1, 1), 1, layout="nchw")


def test_several_output_steps_are_dropped_only_with_a_warning_or_on_request(random):
    core = networks.create_random_network(lambda: networks.Recurrent("GRU", batch_first=True))
    module, u = FunctionModule(lambda x, core: core(x)[:, -3:], core), random.normal(size=(40, 2))
    expected = module(torch.tensor(sliding_window_view(u, 8, 0).copy()).float().transpose(1, 2)).detach().flatten(1)
    with pytest.warns(vibroc.DataWarning, match="3 output steps.*outputs=2.*outputs=6"):
        default = vibroc.convert(module, 1, window=8)
    with warnings.catch_warnings(action="error"):
        last_step, all_steps = (vibroc.convert(module, 1, window=8, outputs=count) for count in (2, 6))
    np.testing.assert_allclose(all_steps.simulate(u)[7:], expected, atol=1e-5)
    for model in (default, last_step):
        np.testing.assert_allclose(model.simulate(u)[7:], expected[:, -2:], atol=1e-5)
    with pytest.raises(vibroc.ModelError, match="2 outputs, not 5"):
        vibroc.convert(module, 1, window=8, outputs=5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("case", ["GRU-streaming", "convolution-window"])
def test_module_of_any_precision_imports_with_its_exact_weights(dtype, case, random):
    build, window, layout = networks.CASES[case]
    module, u = networks.create_random_network(build).to(dtype), random.normal(size=(100, 2))
    model = vibroc.convert(module, 1, window, start="zero")
    assert all(parameter.dtype == dtype for parameter in module.parameters())
    np.testing.assert_allclose(
        model.simulate(u), networks.evaluate_network(module.float(), u, window, layout), atol=2e-5
    )


@pytest.mark.parametrize("is_nested", [False, True])
def test_compiled_module_imports(is_nested, random):
    module, u = networks.create_random_network(lambda: networks.create_mlp(8, 4, 1)), random.normal(size=(50, 1))
    compiled = torch.compile(module, backend="eager")
    actual = vibroc.convert(nn.Sequential(compiled) if is_nested else compiled, 1, window=8).simulate(u)
    np.testing.assert_allclose(actual, networks.evaluate_network(module, u, 8, "bf"), atol=1e-5)
