"""The safety supervisor on random structures and on the plate, its instructions, and the speed of `closed_loop`.

python benchmarks/supervisor.py faults events plate instructions speed --cache DIRECTORY
"""

import argparse
import sys
import tempfile
import time
import warnings
from collections import Counter
from copy import replace
from itertools import count, islice
from pathlib import Path

import control
import numpy as np

import vibroc
from vibroc.codegen.emit.source import emit_source
from vibroc.codegen.export import boards, probe
from vibroc.codegen.ir.supervision import Supervisor
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.model.model import Model
from vibroc.core.signals import make_signals

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from random_structures import generate_structure, record_experiment
from supervisor_scenarios import EVENTS, FAULTS, TOTAL_SECONDS, Bench


def generate_benches(first_seed, cache_directory):
    """Yield a `Bench` for each structure from `first_seed` on, skipping those whose design is refused."""
    for seed in count(first_seed):
        structure, path = generate_structure(seed), Path(cache_directory, f"damper_{seed}.vbm")
        if not path.exists():
            experiment = record_experiment(structure, seed, excitation="noise", disturbances=())
            try:
                vibroc.damp(vibroc.fit(vibroc.Recording(experiment.u, experiment.y, structure.dt), "modal")).save(path)
            except vibroc.ModelError as error:
                print(f"structure {seed} is refused: {error}", file=sys.stderr)
                continue
        yield Bench(structure, vibroc.compile(vibroc.load(path)))


def measure_faults(benches, arguments):
    print("| fault | starts | runs | tripped | below 5× | peak: median, largest | seconds: median, largest | causes |")
    for kind in FAULTS:
        seconds = {"reversed": 60.0, "gain": 60.0, "delay": 120.0, "slow": 400.0}.get(kind, TOTAL_SECONDS)
        for at_full_gain in (True, False):
            runs = [
                replace(bench, seconds=seconds).run_fault(kind, arguments.seed + index, at_full_gain, arguments.level)
                for index, bench in enumerate(benches * arguments.repeats)
            ]
            runs = [run for run in runs if run]
            ratios = np.array([run.peak_ratio for run in runs] or [np.nan])
            latencies = [run.latency for run in runs if run.cause and not run.final_command]
            causes = Counter(run.cause for run in runs if run.cause)
            print(
                f"| {kind} | {'at full gain' if at_full_gain else 'before the ramp'} | {len(runs)} | {len(latencies)} "
                f"| {np.sum(ratios < 5)} | {np.median(ratios):.1f}, {ratios.max():.1f} "
                f"| {np.median(latencies or [np.nan]):.1f}, {max(latencies, default=np.nan):.1f} | {dict(causes)} |",
                flush=True,
            )


def measure_events(benches, arguments):
    print("| event | runs | tripped | final loss in dB: median, largest | losses above 3 dB | loop open at the end |")
    for kind in EVENTS:
        runs = [
            benches[index % len(benches)].run_event(kind, arguments.seed + index) for index in range(arguments.runs)
        ]
        losses = np.array([run.loss_db for run in runs])
        print(
            f"| {kind} | {len(runs)} | {sum(run.cause is not None for run in runs)} "
            f"| {np.median(losses):.2f}, {losses.max():.1f} | {np.sum(losses > 3)} "
            f"| {np.mean([run.open_fraction for run in runs]):.1%} |",
            flush=True,
        )


def measure_plate():
    """Print the RMS reduction of the tutorial's damper with the supervisor, and as a linear law without it."""
    rig = vibroc.sim.Rig(vibroc.sim.Plate(max_hz=300), dt=1 / 5000)
    model = vibroc.fit(rig.record(rig.noise(60_000, volts=0.5)), "modal")
    damper, plant = vibroc.compile(vibroc.damp(model, delay=1, limit=5.0)), vibroc.convert(rig.to_control())
    controllers = [(0.0, None), (damper, 0.0), (control.linearize(damper.to_control(), 0, 0), None)]
    start = 15_000  # after the ramp
    disturbances = {
        "noise": rig.noise(300_000, 0.3),
        "pulses": rig.pulses(300_000),
        "first knock": 5 * np.eye(1, 30_000, start)[0],
    }
    for name, disturbance in disturbances.items():
        runs = (vibroc.closed_loop(plant, controller, disturbance, on_at=on_at) for controller, on_at in controllers)
        open_db, supervised_db, linear_db = (20 * np.log10(float(run.outputs[0, start:].std())) for run in runs)
        print(f"| {name} | {open_db - supervised_db:.1f} dB | {open_db - linear_db:.1f} dB |")
    runs = (vibroc.closed_loop(plant, damper, noise) for noise in disturbances["noise"].reshape(20, -1))
    open_seconds = [np.sum(np.asarray(run.outputs[1]) == 0) * rig.dt for run in runs]
    print(f"With no ramp, noise opens the loop for {np.median(open_seconds):.1f} s, at most {max(open_seconds):.1f} s")


def measure_instructions():
    """Count what the supervisor adds to each step of a static gain, on emulated CPUs, for a structure under noise."""
    print("| sensors and actuators | CPU | mean | longest |")
    for size in (1, 4):
        structure = generate_structure(0, input_count=size, output_count=size, sensor="strain")
        y = structure.simulate(np.random.default_rng(0).normal(size=(3000, size)))[2000:]
        y[0] = np.abs(y).max(axis=0)  # which sets the threshold, so that there is no pause
        builder, signals = Builder(size), [make_signals(None, size, name) for name in "yu"]
        command = builder.add_clamp(builder.add_linear([(0.01, builder.input)]), -np.ones(size), np.ones(size))
        law = builder.build_program(command, *signals, structure.dt)
        supervisor = Supervisor(100, 200, np.full(size, 10 * np.abs(y).max()), pulse_commands=np.eye(size))
        supervised = vibroc.compile(Model(replace(law, supervisor=supervisor), "controller"), y)
        sources = supervised.source, emit_source(replace(supervised.program, supervisor=None), "law", "")
        for cpu in (boards.POWERPC, boards.ARM, boards.X86_64):
            counts = []
            for source in sources:
                with tempfile.TemporaryDirectory() as directory:
                    executable = probe.build_probe(source, cpu, Path(directory))[-1]
                    y.astype(f"{cpu.byte_order}f8").tofile(input_path := Path(directory, "y"))
                    counts.append(np.array(probe.trace_steps(cpu, Path(executable), input_path)))
            added = counts[0] - counts[1]
            print(f"| {size} | {cpu.title} | {added[supervisor.window_samples :].mean():.0f} | {added.max()} |")


def measure_speed():
    """Time the compiled plate and its damper, in CPU time, as the median of three interleaved rounds."""
    model = vibroc.convert(vibroc.sim.Plate().to_control(), 1e-4)
    disturbance = 0.05 * np.random.default_rng(0).normal(size=1_000_000)
    plant = vibroc.compile(model, disturbance[:50_000], "plant")
    damper = vibroc.compile(vibroc.damp(model, 1, 5.0), name="damper")
    delay = control.ss(0, 1, 1, 0, 1e-4, inputs="force", outputs="delayed")
    structure = plant.to_control().copy("structure")
    structure.update_names(inputs="sum")
    junction = control.summing_junction(["d", "delayed"], "sum", dt=1e-4)
    loop = control.interconnect(
        [structure, damper.to_control(), delay, junction], inputs="d", outputs=["strain", "force"]
    )
    calls = {
        "interconnect": lambda n: control.input_output_response(loop, np.arange(n) * 1e-4, disturbance[:n]),
        "closed_loop": lambda n: vibroc.closed_loop(plant, damper, disturbance[:n]),
    }
    calls["closed_loop, 20 calls"] = lambda n: [calls["closed_loop"](n // 20) for _ in range(20)]
    cases = [("interconnect", 2000), *(("closed_loop", n) for n in (1000, 10_000, 1_000_000))]
    times = {case: [] for case in [*cases, ("closed_loop, 20 calls", 20_000)]}
    for _ in range(3):
        for (name, sample_count), durations in times.items():
            start = time.process_time()
            calls[name](sample_count)
            durations.append((time.process_time() - start) / sample_count * 1e9)
    for (name, sample_count), durations in times.items():
        speedup = np.median(times["interconnect", 2000]) / np.median(durations)
        print(f"| {name} | {sample_count:,} | {np.median(durations):,.0f} ns | {speedup:,.0f}× |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["faults", "events", "plate", "instructions", "speed"])
    parser.add_argument("--first-structure", type=int, default=7000, help="the seed of the first structure")
    parser.add_argument("--seed", type=int, default=21_000, help="of the first run")
    parser.add_argument("--structures", type=int, default=20)
    parser.add_argument("--runs", type=int, default=200, help="of each kind of event")
    parser.add_argument("--repeats", type=int, default=1, help="of each fault on each structure")
    parser.add_argument("--level", type=float, help="the noise's RMS over the limit during faults; default 0.01 to 0.1")
    parser.add_argument("--cache", help="a directory that keeps the dampers between calls")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if {"faults", "events"} & set(arguments.parts):
        with tempfile.TemporaryDirectory() as directory:
            benches = list(
                islice(generate_benches(arguments.first_structure, arguments.cache or directory), arguments.structures)
            )
        for part, measure in (("faults", measure_faults), ("events", measure_events)):
            if part in arguments.parts:
                measure(benches, arguments)
    if "plate" in arguments.parts:
        measure_plate()
    if "instructions" in arguments.parts:
        measure_instructions()
    if "speed" in arguments.parts:
        measure_speed()


if __name__ == "__main__":
    main()
