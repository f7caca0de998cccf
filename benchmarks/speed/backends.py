"""A network in ONNX, for emx-onnx-cgen and for ONNX Runtime."""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import torch
from libraries import build_library
from torch import nn


class _ExplicitState(nn.Module):
    """A streamed network as a function of its input and its state, which is how ONNX holds it."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x, *state):
        y, new = self.net.core(x, state if len(state) > 1 else state[0])
        return self.net.head(y), *(new if len(state) > 1 else [new])


def export_onnx(shape, net, directory):
    """Return the path, and an example of each input."""
    if shape.window:
        example = [torch.zeros((1, shape.window) if shape.kind == "mlp" else (shape.window, 1, shape.channels))]
    else:
        states = (torch.zeros(shape.layers, 1, shape.width) for _ in range(1 + (shape.kind == "lstm")))
        net, example = _ExplicitState(net), [torch.zeros(1, 1, shape.channels), *states]
    if not (directory / "peer.onnx").exists():
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(net, tuple(example), directory / "peer.onnx", dynamo=False)
    return directory / "peer.onnx", example


def generate_emx_sources(shape, net, directory, single_step=False):
    """Return emx-onnx-cgen's C with a driver loop, which reads windows in place and double-buffers the state."""
    path, example = export_onnx(shape, net, directory)
    if not (directory / "generated.c").exists():
        generator = shutil.which("emx-onnx-cgen", path=Path(sys.executable).parent)
        if generator is None:
            raise FileNotFoundError(f"emx-onnx-cgen is not installed for {sys.executable}")
        options = ["--model-name", "peer", "--large-weight-threshold", "0", "--large-temp-threshold", "0"]
        subprocess.run(
            [generator, "compile", *options, path, "generated.c"], cwd=directory, check=True, capture_output=True
        )
    old, new = ("".join(f", (void *)h[{i}][{k} & 1]" for i in range(len(example) - 1)) for k in ("k", "~k"))
    loop = f"""void run(float *u, float *y, int n) {{
        float h[2][2][{example[-1].numel()}] = {{0}};
        for (int k = 0; k < n; ++k) peer((void *)(u + {shape.channels} * k){old}, (void *)(y + k){new});
    }}"""
    if single_step:  # one step a call, for counted.c
        loop = f"""static float h[2][2][{example[-1].numel()}]; static int k; void *start(void) {{ return 0; }}
        void step(void *state, float *u, float *y) {{ peer((void *)u{old}, (void *)y{new}); ++k; }}"""
    return {"peer.c": (directory / "generated.c").read_text() + loop}


def build_peers(shape, net, directory, march):
    """Return, by (peer, build), each `run(const float *u, float *y, int n)`: n outputs from the zero state."""
    files = generate_emx_sources(shape, net, directory)
    return {
        ("emx-onnx-cgen", f"{compiler} {flags}"): build_library(directory, files, compiler, flags).run
        for compiler in filter(shutil.which, ["gcc", "clang"])
        for flags in ("-O2", *(f"-O3 -march={m} -ffast-math" for m in (march, "haswell")))
    }


def create_onnx_session(path, example):
    """Return (call, inputs, outputs) on bound buffers, ONNX Runtime's fastest interface from Python."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    inputs = {port.name: x.numpy().copy() for port, x in zip(session.get_inputs(), example)}
    outputs, binding = session.run(None, inputs), session.io_binding()
    for name, x in inputs.items():
        binding.bind_input(name, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
    for port, y in zip(session.get_outputs(), outputs):
        binding.bind_output(port.name, "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    # The buffers are bound by address, so the call keeps them alive.
    return lambda _buffers=(inputs, outputs): session.run_with_iobinding(binding), list(inputs.values()), outputs


def create_empty_session(directory, ports):
    """Return a call that computes nothing, with as many inputs and outputs as a network has."""
    from onnx import TensorProto, helper, save

    inputs, outputs = (
        [helper.make_tensor_value_info(f"{side}{port}", TensorProto.FLOAT, [1]) for port in range(ports)]
        for side in "uy"
    )
    nodes = [helper.make_node("Identity", [u.name], [y.name]) for u, y in zip(inputs, outputs)]
    graph = helper.make_graph(nodes, "empty", inputs, outputs)
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), directory / "empty.onnx")
    return create_onnx_session(directory / "empty.onnx", [torch.zeros(1)] * ports)[0]
