"""The exported C against its peers, against the machine's limits, and in each instruction set."""

import ctypes
from collections import Counter

import backends
import libraries
import networks
import numpy as np
import rtneural
from cases import Case
from timing import compute_geometric_mean, measure_interleaved, print_table

import vibroc

PEAK = {"AVX2": 32, "AVX-512": 32, "AVX-512 VNNI": 64}  # 16-bit multiply-adds a cycle, with two multipliers
RUNTIME = "ONNX Runtime"


def _repeat_call(call):
    return lambda n: [call() for _ in range(n)] and None


def _build_runs(case, options):
    """Return the functions to time for one network, by (backend, build)."""
    runs = {
        ("vibroc", name): case.build_vibroc(flags) for name, flags in libraries.get_vibroc_flags(options.march).items()
    }
    for build, settings in {"float32": {"format": "float32"}, "100 dB": {"min_snr_db": 100}}.items():
        if case.shape in networks.HEADLINE[:2]:
            other = vibroc.compile(case.model, case.calibration, name="timed", **settings)
            runs["vibroc", build] = case.build_vibroc(f"-O2 -march={options.march}", other)
    peers = backends.build_peers(case.shape, case.net, case.directory, options.march)
    peers |= rtneural.build_peers(case.shape, case.net, case.directory, options.march, options.rtneural)
    runs |= {key: case.wrap_peer(run) for key, run in peers.items()}
    call, inputs, outputs = backends.create_onnx_session(*backends.export_onnx(case.shape, case.net, case.directory))
    inputs[0][...] = case.u[: case.warmup_samples + 1].reshape(inputs[0].shape)
    call()
    np.testing.assert_allclose(outputs[0].ravel()[0], case.expected[0], atol=1e-3)
    runs[RUNTIME, ""] = _repeat_call(call)
    runs["empty graph", ""] = _repeat_call(backends.create_empty_session(case.directory, len(inputs)))
    limits = libraries.build_library(
        options.work, {"limits.c": (libraries.SOURCE_DIRECTORY / "limits.c").read_text()}, "gcc", "-O2 -march=native"
    )
    memory = np.zeros(case.compiled.source.cost.constant_bytes + 256, np.uint8)
    memory[:] = 1
    start, vectors = ctypes.c_void_p(memory.ctypes.data + -memory.ctypes.data % 64), (len(memory) - 256) // 128 * 4
    runs["reading", ""] = lambda n, _keep=memory: limits.read_memory(start, vectors, n)
    runs["1000 cycles", ""] = limits.run_cycles
    return runs


def _get_best_build(times, backend):
    return min(((ns, build) for (name, build), ns in times.items() if name == backend), default=(np.inf, ""))


def prepare_report(options):
    cases = [Case(shape, options.work) for shape in networks.list_shapes(options)]
    runs = [_build_runs(case, options) for case in cases]
    accuracy = [
        case.compute_snr_db(
            case.compiled.simulate(case.u[: case.warmup_samples + len(case.expected)])[case.warmup_samples :, 0]
        )
        for case in cases
    ]
    return lambda: _print_report(
        cases, accuracy, [measure_interleaved(r, case.max_samples) for r, case in zip(runs, cases)], options
    )


def _print_report(cases, accuracy, times, options):
    for case_times in times:  # subtract Python's call overhead
        case_times[RUNTIME, ""] -= case_times["empty graph", ""]
    names = sorted(
        {name for case_times in times for name, _ in case_times} - {"vibroc", "empty graph", "reading", "1000 cycles"}
    )
    vibroc_times = np.array([case_times["vibroc", "best"] for case_times in times])
    peer_ns = np.array([[_get_best_build(case_times, name)[0] for name in names] for case_times in times])
    ratios = peer_ns.min(axis=1) / vibroc_times
    print(f"Nanoseconds a sample, with {cases[0].compiled.library.kernels} available and -march={options.march}\n")
    rows = zip(cases, accuracy, vibroc_times, peer_ns, ratios)
    print_table(
        ["network", "dB", "vibroc", *names, "ratio"],
        ([case.shape, f"{db:.1f}", vibroc_ns, *others, f"{ratio:.2f}×"] for case, db, vibroc_ns, others, ratio in rows),
    )
    print(f"Geometric mean of the random networks: {compute_geometric_mean(ratios[-options.count :]):.2f}×")
    for name in names:
        print(f"{name} was fastest as", dict(Counter(_get_best_build(case_times, name)[1] for case_times in times)))
    _print_instruction_sets(cases, times)
    _print_limits(cases, times)
    if options.chart:
        _draw_chart(cases, names, peer_ns / vibroc_times[:, None], options.chart)


def _print_instruction_sets(cases, times):
    builds = [build for name, build in times[0] if name == "vibroc"]
    plain = [case_times["emx-onnx-cgen", "gcc -O2"] / case_times["vibroc", "plain"] for case_times in times]
    print()
    print_table(
        ["network", *builds, "emx-onnx-cgen -O2", "ratio to plain"],
        (
            [
                case.shape,
                *(case_times.get(("vibroc", b), "") for b in builds),
                case_times["emx-onnx-cgen", "gcc -O2"],
                f"{ratio:.1f}×",
            ]
            for case, case_times, ratio in zip(cases, times, plain)
        ),
    )
    print(f"Geometric mean: {compute_geometric_mean(plain):.2f}×\n")


def _print_limits(cases, times):
    def format_row(case, case_times):
        program, cycle = case.compiled.program, case_times["1000 cycles", ""] / 1000
        passes = max((loop.steps for loop in program.loops), default=1)
        size, duration = passes * case.compiled.source.cost.constant_bytes, case_times["vibroc", "best"]
        reading, multiplying = passes * case_times["reading", ""], program.multiply_adds / peak * cycle
        return [
            case.shape,
            f"{size / passes / 1024:,.0f}",
            f"{program.multiply_adds / duration * cycle:.1f}",
            f"{size / duration * cycle:.0f}",
            f"{size / reading * cycle:.0f}",
            f"{max(reading, multiplying) / duration:.0%}",
        ]

    peak = PEAK.get(cases[0].compiled.library.kernels, 16)
    print(f"The clock is {np.median([1000 / case_times['1000 cycles', ''] for case_times in times]):.2f} GHz\n")
    headings = ["network", "KiB", "multiply-adds a cycle", "bytes a cycle", "reading alone", "of the limit"]
    print_table(headings, map(format_row, cases, times))


def _draw_chart(cases, names, ratios, path):
    from matplotlib.figure import Figure

    figure = Figure((8, 6), layout="constrained")
    axes, rows = figure.add_subplot(), np.arange(len(cases))
    for name, column, marker in zip(names, ratios.T, "so^D"):
        axes.plot(column, rows, marker, label=name, markersize=7)
    axes.axvline(1, color="black", label="vibroc")
    axes.axvline(2, color="black", linestyle=":")
    ticks = [1, 2, 5, 10, 20, 50, 100]
    axes.set(xscale="log", xlim=(0.9, 1.3 * ratios[np.isfinite(ratios)].max()), ylim=(len(cases) - 0.5, -0.5))
    axes.set_xticks(ticks := [tick for tick in ticks if tick < axes.get_xlim()[1]], [f"{tick}×" for tick in ticks])
    axes.set_yticks(rows, [str(case.shape) for case in cases])
    axes.set_xlabel("time a sample, as a multiple of vibroc's")
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(names) + 1, frameon=False)
    figure.savefig(path, dpi=100)
