"""What Python adds to the C, offline runs against torch, and the time to compile and to start."""

import os
import subprocess
import sys
import tempfile

import control
import networks
import numpy as np
import torch
from cases import Case
from networks import Shape
from timing import measure_interleaved, measure_seconds, print_table

STREAMED = [Shape("gru", 1, 16), Shape("gru", 2, 32)]
WINDOWED = [
    Shape("mlp", 0, 1, 200),
    Shape("mlp", 2, 32, 50),
    Shape("mlp", 6, 200, 200),
    networks.BEAM_RNN,
    Shape("gru", 2, 32, 200),
]
# In a new process, after the imports that any use of a model needs.
COMPILE = """import sys, time, numpy, vibroc
model, u, compile = vibroc.load(sys.argv[1]), numpy.load(sys.argv[2]), vibroc.compile
start = time.perf_counter()
compile(model, u)
print(time.perf_counter() - start)"""


def _measure_call_overhead(case, c_loop):
    u, values = case.u.astype(np.float64), case.u[:, 0].tolist()
    runs = {"C": c_loop, "simulate": lambda n: case.compiled.simulate(u[:n])}
    times_ns = measure_interleaved(
        runs | {"step": lambda n: [case.compiled.step(x) for x in values[:n]]}, case.max_samples
    )
    system, times = case.compiled.to_control(), np.arange(5000) * case.compiled.dt
    times_ns["control"] = measure_seconds(control.input_output_response, system, times, u[:5000, 0]) / 5000 * 1e9
    return [
        case.shape,
        *times_ns.values(),
        f"{times_ns['simulate'] / times_ns['C'] - 1:+.0%}",
        times_ns["step"] - times_ns["C"],
    ]


def _measure_offline(case):
    samples = int(np.clip(1e10 / case.model.program.multiply_adds, 4000, 200_000))
    u = np.resize(case.u, (samples + case.warmup_samples, case.shape.channels))
    doubles, tensor = u.astype(np.float64), torch.tensor(u[:, None])

    def run_batches(size):
        with torch.inference_mode():
            for start in range(0, samples, size):
                networks.predict_outputs(case.shape, case.net, tensor[start : start + size + case.warmup_samples])

    row = [case.shape]
    for threads in (1, os.cpu_count()):
        os.environ["OMP_NUM_THREADS"] = str(threads)
        torch.set_num_threads(threads)
        runs = [lambda: case.compiled.simulate(doubles), *(lambda size=size: run_batches(size) for size in (256, 4096))]
        vibroc_ns, *peer_ns = (
            np.median([[measure_seconds(run) for run in runs] for _ in range(3)], axis=0) / samples * 1e9
        )
        row += [vibroc_ns, min(peer_ns), f"{min(peer_ns) / vibroc_ns:.1f}×"]
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    return row


def _measure_startup(case):
    case.model.save(case.directory / "model.vbm")
    np.save(case.directory / "calibration.npy", case.calibration)
    command = [sys.executable, "-c", COMPILE, case.directory / "model.vbm", case.directory / "calibration.npy"]
    with tempfile.TemporaryDirectory() as cache:
        first, *cached = (
            float(subprocess.check_output(command, env=os.environ | {"VIBROC_CACHE": cache})) for _ in range(4)
        )
    print(f"compiling {case.shape}: {first:.1f} s, and {np.median(cached):.2f} s from the cache")
    for line in (["-c", "import vibroc"], ["-m", "vibroc", "--help"]):
        duration = np.median([measure_seconds(subprocess.check_output, [sys.executable, *line]) for _ in range(5)])
        print(f"python {' '.join(line)}: {duration:.2f} s")


def prepare_report(options):
    streamed, windowed = ([Case(shape, options.work) for shape in shapes] for shapes in (STREAMED, WINDOWED))
    c_loop = [case.build_vibroc("-O2 -march=native") for case in streamed]

    def print_report():
        headings = ["ns a sample", "C", "simulate", "step", "python-control", "simulate adds", "step adds"]
        print_table(headings, map(_measure_call_overhead, streamed, c_loop))
        sides = [f"{side}, {threads}" for threads in (1, os.cpu_count()) for side in ("simulate", "torch", "ratio")]
        print_table(["ns a sample", *sides], map(_measure_offline, windowed))
        _measure_startup(windowed[2])

    return print_report
