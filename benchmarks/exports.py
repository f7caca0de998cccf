"""Seconds to export to each target, to estimate a board, and to replay a capture, for a small model and a large one."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from boards import DT, create_mlp, create_modal_model

import vibroc
from vibroc import testing


def measure_seconds(action: Callable[[], object]) -> str:
    start = time.perf_counter()
    action()
    return f"{time.perf_counter() - start:.2f}"


def measure_model(model: vibroc.Model, directory: Path) -> list[str]:
    c, u = vibroc.compile(model), np.random.default_rng(1).normal(size=30_000)
    wiring = {"adc": {c.inputs[0].name: (5, 1.0)}, "dac": {c.outputs[0].name: (1, 1.0)}, "force": True}
    capture = vibroc.Recording(u, c.simulate(u), DT)
    model.save(directory / "model.vbm")
    command = [
        sys.executable,
        "-m",
        "vibroc",
        "compile",
        "model.vbm",
        "--target",
        "fmu",
        "--board",
        "scalexio",
        "--force",
    ]
    actions = [
        partial(c.estimate, "ds1104"),
        *(partial(c.export, directory / target, target) for target in ("c", "simulink", "fmu")),
        partial(c.export, directory / "rtlib", "rtlib", **wiring),  # its estimate is cached by now
        partial(testing.assert_replays, directory / "c", capture),
        partial(subprocess.run, command, cwd=directory, check=True, capture_output=True),
    ]
    return list(map(measure_seconds, actions))


print("| model | estimate | c | simulink | fmu | rtlib | replay of 30,000 samples | whole command |")
for name, model in {"8 modes": create_modal_model(8), "MLP 200 → 6 × 200": create_mlp(200, 200, 6)}.items():
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(f"| {name} |", " | ".join(measure_model(model, Path(temporary_directory))), "|", flush=True)
