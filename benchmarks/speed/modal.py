"""Modal plants and dampers against the hand-written loop: instructions on the boards, and time on this machine."""

from copy import replace

import counting
import libraries
import numpy as np
from plants import Damper, draw_plants
from timing import compute_geometric_mean, measure_interleaved, print_table

import vibroc
from vibroc.codegen.export.boards import ARM, POWERPC, X86_64

STEPS = 6
AVX2 = replace(X86_64, flags="-O2 -march=haswell")
PEER_LOOP = """#include "plant.h"
void *start(void); int step(void *, const double *, double *);
void run(const double *u, double *y, int n) {
    for (void *state = start(); n--; u += INPUTS, y += OUTPUTS) step(state, u, y);
}"""


def count_system(system, directory, cmsis):
    """Return a row of instruction counts for PowerPC and Arm, and one for x86-64. The peers have the boards' flags."""
    fixed, on_board = system.compile_model(), system.compile_model("ds1104")
    peer, u = system.generate_peer_sources(), system.u[len(system.u) // 2 :]
    warmup = np.tile(system.u, (10, 1))[: -len(u)]  # until a supervisor's start-up pauses are over

    def count_vibroc(cpu, compiled=fixed):
        return counting.count_vibroc(compiled, cpu, u, STEPS, directory, warmup)

    def count_peer(cpu, flags=""):
        return counting.count_step(peer, cpu, flags, u, STEPS, directory)

    def format_cells(count, *peer_counts):
        return [count, *peer_counts, f"{min(peer_counts) / count:.2f}×"]

    biquads = np.inf
    if cmsis:
        files = {"plant.h": peer["plant.h"], "biquads.c": (libraries.SOURCE_DIRECTORY / "biquads.c").read_text()}
        flags = f"-O3 -ffast-math -D__GNUC_PYTHON__ -I{cmsis} -I{cmsis}/Include -I{cmsis}/PrivateInclude"
        biquads = counting.count_step(files, ARM, flags, u.astype(np.float32), STEPS, directory)
    powerpc = format_cells(count_vibroc(POWERPC, on_board), count_peer(POWERPC))
    arm = format_cells(count_vibroc(ARM), count_peer(ARM), biquads)
    sse = format_cells(count_vibroc(X86_64), count_peer(X86_64))
    avx2 = format_cells(count_vibroc(AVX2), count_peer(AVX2), count_peer(AVX2, "-O3 -ffast-math"))
    return [system, f"{fixed.snr_db:.0f}", count_vibroc(POWERPC), *powerpc, *arm], [system, *sse, *avx2]


def build_runs(system, directory, march):
    """Return the functions to time, by build. Each is first checked against the float64 model."""
    compiled, u = system.compile_model(), np.ascontiguousarray(system.u)
    files, y = system.generate_peer_sources() | {"driver.c": PEER_LOOP}, np.empty((len(u), len(compiled.outputs)))
    builds = {"vibroc": libraries.build_vibroc(compiled, directory, f"-O2 -march={march}")}
    for build in ("gcc -O2", *(f"{compiler} -O3 -march={march} -ffast-math" for compiler in ("gcc", "clang"))):
        builds[build] = libraries.build_library(directory, files, *build.split(" ", 1))
    runs = {build: lambda n, run=library.run: libraries.run_into(run, u, y, n) for build, library in builds.items()}
    expected = {"vibroc": compiled.reference(u[:200])}
    for build, run in runs.items():
        run(200)
        reference = expected.get(build, system.model.simulate(u[:200]))
        np.testing.assert_allclose(y[:200], reference, atol=0 if build in expected else 1e-6 * np.abs(reference).max())
    return runs


def list_systems(options):
    plants = draw_plants(options.count, options.seed)
    damped = plants[: len(plants) // 2 : 2]
    return [*plants, *(Damper(plant, options.work, flag) for flag in (False, True) for plant in damped)]


def prepare_counts(options):
    def print_report():
        rows, x86_rows = zip(*(count_system(system, options.work, options.cmsis) for system in list_systems(options)))
        headings = ["instructions a step", "dB", "PowerPC, fixed", "with `board=`", "by hand", "ratio"]
        print_table([*headings, "Cortex-A15", "by hand", "CMSIS-DSP", "ratio"], rows)
        headings = ["instructions a step", "SSE4.1", "by hand", "ratio"]
        print_table([*headings, "AVX2", "by hand, `-O2`", "by hand, `-O3 -ffast-math`", "ratio"], x86_rows)

    return print_report


def prepare_times(options):
    runs = {system: build_runs(system, options.work, options.march) for system in list_systems(options)}

    def print_report():
        rows, ratios = [], []
        for system, functions in runs.items():
            vibroc_ns, plain, *optimised = measure_interleaved(functions, len(system.u)).values()
            ratios.append((plain / vibroc_ns, min(plain, *optimised) / vibroc_ns))
            times = (f"{ns:.1f}" for ns in (vibroc_ns, plain, min(plain, *optimised)))
            rows.append([system, *times, *(f"{ratio:.2f}×" for ratio in ratios[-1])])
        print_table(["ns a sample", "vibroc", "by hand, `-O2`", "by hand, best", "ratio to `-O2`", "to the best"], rows)
        print("Geometric means:", *(f"{compute_geometric_mean(column):.2f}×" for column in zip(*ratios)), "\n")

    return print_report


def prepare_plate(options):
    """The simulated plate and its damper together on a DS1104, at 30 kHz."""
    force = 0.05 * np.random.default_rng(0).normal(size=30_000)
    plant = vibroc.convert(vibroc.sim.Plate().to_control(), 1 / 30_000).calibrated(force)
    if not (path := options.work / "plate-damper.vbm").exists():
        vibroc.damp(plant, delay=1, limit=5.0).save(path)

    def format_row(settings):
        compiled = [vibroc.compile(model, **settings) for model in (plant, vibroc.load(path))]
        estimates = [item.estimate("ds1104") for item in compiled]
        cells = (f"{c.program.format}: {e.instructions:,} / {e.cycles:,}" for c, e in zip(compiled, estimates))
        return [settings, *cells, f"{sum(estimate.load for estimate in estimates):.1%}"]

    rows = map(format_row, [{"board": "ds1104"}, {"format": "fixed"}])
    return lambda: print_table(["instructions / cycles", "plate", "damper", "of the period"], rows)
