"""Which models fit the papers' period of 33.3 µs on this machine, with each step timed on its own."""

import ctypes
import time

import control
import libraries
import networks
import numpy as np
from cases import Case
from networks import WINDOWS, Shape
from timing import measure_interleaved, print_table

import vibroc

PERIOD_NS = 1e9 / 30_000
STEPS = 10_000
FAMILIES = {
    "LR": lambda window: Shape("mlp", 0, 1, window),
    **{f"MLP, {n} layers": lambda window, n=n: Shape("mlp", n, window, window) for n in (2, 4, 6)},
    **{
        f"GRU {n} × {width}": lambda window, n=n, width=width: Shape("gru", n, width, window)
        for n, width in [(2, 32), (4, 32), (6, 32), (2, 64)]
    },
}


def _prepare_latency(case, march):
    """Return a function that gives the median and the 99.9th percentile, in bold unless both fit."""
    built, u = libraries.build_vibroc(case.compiled, case.directory, f"-O2 -march={march}"), case.u.astype(np.float64)
    built.read_ticks.restype = ctypes.c_double

    def measure_latency():
        start, first = time.perf_counter_ns(), built.read_ticks()
        ticks = libraries.call_kernel(built.measure_latencies, u, STEPS + 100)[100:]
        time.sleep(0.02)
        tick = (time.perf_counter_ns() - start) / (built.read_ticks() - first)
        median, tail = np.percentile(ticks, [50, 99.9]) * tick
        text = " / ".join(f"{ns / 1000:.{2 if ns < 1e3 else 1}f}" for ns in (median, tail))
        return text if tail < PERIOD_NS else f"**{text}**"

    return measure_latency


def _build_loop():
    """Return the loop of a plant of 30 modes with its LQG damper, as a function of a number of samples."""
    rates = 2 * np.pi * np.geomspace(25, 3000, 30)
    system = control.parallel(*(control.ss(control.tf([rates[0] ** 2], [1, 0.02 * w, w**2])) for w in rates), 0)
    force = np.random.default_rng(0).normal(size=200_000)
    model = vibroc.convert(system, 1 / 30_000).calibrated(force[:30_000])
    plant, damper = vibroc.compile(model), vibroc.compile(vibroc.damp(model, delay=1, limit=5.0))
    print(f"The plant has {plant.program.multiply_adds} multiply-adds, and its damper {damper.program.multiply_adds}\n")
    return lambda n: vibroc.closed_loop(plant, damper, force[:n], delay=1), len(force)


def prepare_report(options):
    def prepare_cell(shape):
        return _prepare_latency(Case(shape, options.work), options.march)

    rows = {name: [prepare_cell(shape(window)) for window in WINDOWS] for name, shape in FAMILIES.items()}
    streamed = {name: prepare_cell(shape(None)) for name, shape in FAMILIES.items() if name.startswith("GRU")}
    rnn, (loop, samples) = prepare_cell(networks.BEAM_RNN), _build_loop()

    def print_report():
        print_table(
            ["µs: median / 99.9th percentile", *(f"window {window}" for window in WINDOWS), "streamed"],
            ([name, *(cell() for cell in row), streamed.get(name, str)()] for name, row in rows.items()),
        )
        print(f"{networks.BEAM_RNN}: {rnn()}")
        duration = measure_interleaved({"loop": loop}, samples, rounds=7, round_seconds=1)["loop"]
        print(f"closed_loop on 30 modes: {duration:.0f} ns a sample, {duration / PERIOD_NS:.2%} of the period\n")

    return print_report
