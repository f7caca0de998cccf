"""The CPU time of each command and public function, on a short recording and on one ten times the usual length.

    python benchmarks/commands.py [SAMPLES ...]

The structure is the simulated plate to 300 Hz, on its shaker at 5 kHz. Each size starts with an empty build cache.
The other inputs grow with the recording: an FRF has a line for each 20 samples, a stiffness matrix a row for each
500, a modal table a mode for each 5,000, a set a plant for each 50,000, and a canceller a tone for each 125,000.
"""

import os
import resource
import subprocess
import sys
import tempfile
import warnings

import control
import numpy as np

import vibroc

MEMORY_CAP = 4 << 30
MIN_CAPTURE_SAMPLES = 60_000
COMMANDS = [
    "info run.csv",
    "fit run.csv --kind modal --out fitted.vbm",
    "excite --band 5:300 --limit 1 --model plant.vbm --out excitation.wav",
    "compile plant.vbm --out from_command",
    "verify from_command run.csv",
    "run from_command run.csv --out simulated.csv",
    "damp plant.vbm --out damper.vbm",
    "check-loop capture.npz plant.vbm damper.vbm --excitation excitation",
    "cancel-tones plant.vbm --band 50:95 --tone-count 2 --out canceller.vbm",
    "design-feedforward upstream.vbm --reference upstream --limit 10 --out feedforward.vbm",
    "build modes.npz --dt 2e-4 --out built.vbm",
    "compare fitted.vbm plant.vbm",
    "report plant.vbm run.csv --controller damper.vbm --out page.html",
]


def get_cpu_seconds():
    """Include child processes, such as the C compiler."""
    return sum(os.times()[:4])


class Timer:
    def __init__(self):
        self.seconds = {}

    def __call__(self, name, function, *arguments, **keywords):
        start = get_cpu_seconds()
        result = function(*arguments, **keywords)
        self.seconds[name] = get_cpu_seconds() - start
        print(f"{name}: {self.seconds[name]:.2f}", file=sys.stderr, flush=True)
        return result


def time_identification(time_call, rig, sample_count):
    simulated = time_call("`Rig.record`", rig.record, rig.noise(sample_count))
    np.savetxt("run.csv", np.c_[simulated.time, simulated.u, simulated.y], "%.9g", ",", header="time,u,y", comments="")
    recording = time_call("`read`", vibroc.read, "run.csv")
    time_call("`estimate_frf`", vibroc.estimate_frf, recording)
    time_call("`compute_stabilisation_diagram`", vibroc.compute_stabilisation_diagram, recording)
    hz, random = np.linspace(1, 500, sample_count // 20), np.random.default_rng(0)
    response = control.frequency_response(rig.to_control(), 2 * np.pi * hz).complex
    response += 0.01 * np.abs(response).mean() * random.normal(size=2 * len(hz)).view(complex)
    np.savetxt("frf.csv", np.c_[hz, response.real, response.imag], "%.9g", ",", header="Hz,real,imag", comments="")
    time_call("`fit` to an FRF", vibroc.fit, time_call("`read_frf`", vibroc.read_frf, "frf.csv"), dt=recording.dt)
    time_call('`fit`, "auto"', vibroc.fit, recording)
    model = time_call('`fit`, "modal"', vibroc.fit, recording, "modal")
    time_call("`sweep`, 2 fits", vibroc.sweep, recording, {"kind": "lr", "window": [20, 200]}, "sweep", jobs=1)
    time_call("`save`, `load`", lambda: (model.save("plant.vbm"), vibroc.load("plant.vbm")))
    time_call("`Model.simulate`", model.simulate, recording)
    return recording, model


def time_compiler(time_call, rig, recording, model):
    converted = time_call("`convert`", vibroc.convert, rig.to_control())
    time_call("`compile`, with calibration", vibroc.compile, converted, recording.u)
    plant = vibroc.compile(model, name="timed")
    time_call("`simulate`", plant.simulate, recording)
    time_call("`verify`", plant.verify, recording)
    time_call("`export`, FMU", plant.export, "fmu", "fmu")
    for function in (vibroc.intervals, vibroc.influence, vibroc.horizon):
        time_call(f"`{function.__name__}`", function, plant, recording)
    return plant


def time_control(time_call, rig, recording, plant):
    model, u = plant.model, recording.u
    damper = vibroc.compile(time_call("`damp`", vibroc.damp, model))
    time_call("`combine_designs`", vibroc.combine_designs, model, [damper.model] * min(len(u) // 10_000, 8))
    time_call("`damp`, a set", vibroc.damp, [model] * max(len(u) // 50_000, 2))
    time_call("`analyse`", vibroc.analyse, plant, damper)
    time_call("`design_excitation`", vibroc.design_excitation, (5, 300), None, 1, len(u) * model.dt / 4, model=model)
    time_call("`closed_loop`", vibroc.closed_loop, rig, damper, u)
    excitation = 0.3 * rig.record(rig.noise(max(len(u), MIN_CAPTURE_SAMPLES))).u[:, 0]
    y, command = np.asarray(vibroc.closed_loop(rig, damper, 0 * excitation, excitation=excitation).outputs)
    np.savez("capture.npz", u=command, y=y, excitation=excitation, dt=model.dt)
    capture = vibroc.read("capture.npz", "u", "y", model.dt, excitation="excitation")
    time_call("`check_loop`", vibroc.check_loop, capture, plant, damper)
    time_call("`monte_carlo`, 4 plants", vibroc.monte_carlo, [rig] * 4, damper, u, jobs=1)
    time_call("`report`", lambda: vibroc.report(plant, recording, damper).html())


def time_adaptive_control(time_call, rig, recording, model):
    canceller = time_call("`cancel_tones`", vibroc.cancel_tones, model, (50, 95), max(1, len(recording) // 125_000))
    time_call("`analyse`, a canceller", vibroc.analyse, model, canceller)
    upstream = np.random.default_rng(1).normal(size=recording.u.shape)
    y = rig.record(recording.u + np.pad(upstream, [(40, 0), (0, 0)])[:-40]).y
    fitted = vibroc.fit(vibroc.Recording(np.c_[recording.u, upstream], y, model.dt, ["u", "upstream"]), "modal")
    fitted.save("upstream.vbm")
    feedforward = time_call("`design_feedforward`", vibroc.design_feedforward, fitted, ["upstream"], limit=10.0)
    time_call("`analyse`, feedforward", vibroc.analyse, fitted, feedforward)


def time_modal_tables(time_call, sample_count):
    size, random = sample_count // 500, np.random.default_rng(0)
    stiffness = 1e3 * size**2 * (2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1))
    matrices = np.eye(size), 1e-5 * stiffness, stiffness, np.eye(size, 1), np.eye(1, size)
    time_call("`build_structural_model`", vibroc.build_structural_model, *matrices, 1e-2)
    count = sample_count // 5000
    table = {"frequencies_hz": np.geomspace(10, 2000, count), "damping_ratios": np.full(count, 0.01)}
    table |= {"input_shapes": random.normal(size=(count, 1)), "output_shapes": random.normal(size=(count, 4))}
    np.savez("modes.npz", **table)
    model = time_call("`build_modal_model`", vibroc.build_modal_model, **table, dt=2e-4)
    time_call("`compute_mac`", vibroc.compute_mac, model, model)


def measure_times(sample_count):
    time_call, rig = Timer(), vibroc.sim.Rig(vibroc.sim.Plate(max_hz=300), dt=2e-4)
    recording, model = time_identification(time_call, rig, sample_count)
    time_control(time_call, rig, recording, time_compiler(time_call, rig, recording, model))
    time_adaptive_control(time_call, rig, recording, model)
    time_modal_tables(time_call, sample_count)
    for line in COMMANDS:
        command = [sys.executable, "-m", "vibroc", *line.split()]
        time_call(f"`vibroc {line.split()[0]}`", subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    return time_call.seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    columns = {}
    for sample_count in map(int, sys.argv[1:] or [20_000, 1_000_000]):
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)
            os.environ["VIBROC_CACHE"] = os.path.join(directory, "cache")
            columns[sample_count] = measure_times(sample_count)
            os.chdir("..")
    print("| CPU seconds |", " | ".join(f"{count:,} samples" for count in columns), "|\n|---|" + "--:|" * len(columns))
    for name in next(iter(columns.values())):
        print(f"| {name} |", " | ".join(f"{times[name]:.2f}" for times in columns.values()), "|")
    peak_kilobytes = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(f"Peak memory: {peak_kilobytes / 1e6:.2f} GB")
