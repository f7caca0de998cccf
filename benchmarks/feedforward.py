"""Default feedforward controllers, compiled, against the causal Wiener optimum of the true plant.

python benchmarks/feedforward.py structures [OUTPUT_DIRECTORY] [--seeds 300 315] [--exact]
python benchmarks/feedforward.py endurance

Each structure's fit and result are saved as they finish, so the same command continues after an interruption.
"""

import argparse
import ctypes
import json
import sys
import tempfile
import time
import warnings
from copy import replace
from pathlib import Path

import numpy as np

import vibroc
from vibroc.core.budget import CLOCK

sys.path += [str(Path(__file__).parent / "speed"), str(Path(__file__).parents[1] / "tests")]
from feedforward_reference import build_structure_plant, compute_wiener_power
from libraries import build_library
from random_structures import generate_structure

LEVEL, NOISE_RATIO, LIMIT = 0.1, 0.03, 5.0
PREVIEW, CHANGED_PREVIEW = 4, 7
SAMPLE_COUNT = 100_000
DELAYS = (0, 0.5, 1)  # of the true loop, in samples, for the design that is not given one


def fit_plant(plant, rng):
    u = LEVEL * rng.normal(size=(32768, len(plant.inputs)))
    y = plant.simulate(u)
    y += NOISE_RATIO * y.std(axis=0) * rng.normal(size=y.shape)
    return vibroc.fit(vibroc.Recording(u, y, plant.dt, inputs=plant.inputs, outputs=plant.outputs), "modal")


def measure_attenuations_db(structure, preview, runs, actuator_count, rng):
    """Return the optimum's attenuation with one sample of delay, and that of each (controller, delay) in `runs`.

    A run counts over its second half, and is NaN if the supervisor tripped.
    """
    system = build_structure_plant(structure, actuator_count, preview)
    plant, sensor_count, reference_count = vibroc.convert(system), system.noutputs, system.ninputs - actuator_count
    disturbance = LEVEL * rng.normal(size=(SAMPLE_COUNT, reference_count))
    open_loop = plant.simulate(np.pad(disturbance, ((0, 0), (actuator_count, 0))))
    noise = np.repeat([NOISE_RATIO * open_loop.std(), 0], [sensor_count, reference_count])
    rows, tap_count = sensor_count + np.arange(reference_count), 8192 if system.ninputs == 2 else 512
    open_power, optimum = compute_wiener_power(system, actuator_count, sensor_count, rows, noise / LEVEL, tap_count)
    ratios, half = {"optimum": open_power / optimum}, SAMPLE_COUNT // 2
    for name, (controller, delay) in runs.items():
        delayed = build_structure_plant(structure, actuator_count, preview, delay)
        response = vibroc.closed_loop(delayed, controller, disturbance, 0, noise=noise)
        closed_loop = np.asarray(response.outputs)[:sensor_count].T
        powers = [y[half:].var(axis=0).sum() + noise @ noise for y in (open_loop, closed_loop)]
        ratios[name] = np.nan if response.trip_cause else powers[0] / powers[1]
    return {name: 10 * np.log10(ratio) for name, ratio in ratios.items()}


def evaluate_seed(seed, directory, is_exact):
    """The changed primary path is longer, and enters the structure at another point."""
    sensor_count, actuator_count, reference_count = (2, 2, 2) if seed % 5 == 4 else (2 if seed % 5 == 3 else 1, 1, 1)
    counts = {"input_count": actuator_count + reference_count, "output_count": sensor_count}
    structure, rng = generate_structure(seed, **counts, collocated=False), np.random.default_rng([seed, 1])
    system, path = build_structure_plant(structure, actuator_count, PREVIEW), directory / f"{seed}.vbm"
    if not (is_exact or path.exists()):
        fit_plant(vibroc.convert(system), np.random.default_rng(seed)).save(path)
    model, references = vibroc.convert(system) if is_exact else vibroc.load(path), system.input_labels[actuator_count:]
    designs = [vibroc.design_feedforward(model, references, delay, LIMIT) for delay in (1, None)]
    given, default = map(vibroc.compile, designs)
    float64 = replace(designs[0], program=replace(designs[0].program, supervisor=None))
    runs = {"delay=1": (given, 1)} | {f"default at {delay}": (default, delay) for delay in DELAYS}
    shapes = structure.input_shapes.copy()
    shapes[:, actuator_count:] *= rng.uniform(0.5, 1.5, (len(shapes), reference_count))
    shifted = structure.shift_frequencies(1 + 0.01 * rng.choice([-1, 1], len(shapes)))
    cases = {
        "nominal": (structure, PREVIEW, runs | {"float64": (float64, 1)}),
        "changed": (replace(structure, input_shapes=shapes), CHANGED_PREVIEW, runs),
        "shifted": (shifted, PREVIEW, runs),
    }
    return {name: measure_attenuations_db(*case, actuator_count, rng) for name, case in cases.items()}


def run_structures(directory, seeds, is_exact):
    directory.mkdir(exist_ok=True)
    results = []
    for seed in seeds:
        if not (path := directory / f"{seed}.json").exists():
            path.write_text(json.dumps(evaluate_seed(seed, directory, is_exact)))
        results.append(json.loads(path.read_text()))
        print(
            seed,
            *(" ".join(f"{x:5.1f}" for x in case.values()) for case in results[-1].values()),
            sep=" | ",
            flush=True,
        )
    for case, name in ((case, name) for case, runs in results[0].items() for name in list(runs)[1:]):
        optimum, measured = (np.array([result[case][key] for result in results]) for key in ("optimum", name))
        losses = np.sort(optimum - measured)
        print(
            f"{case}, {name}: {np.sum(losses <= 1)} of {len(losses)} within 1 dB of the optimum; least attenuation "
            f"{measured.min():.1f} dB; losses {losses.round(1)}"
        )


def run_endurance():
    """The primary path's gain changes after ten blocks of 10⁷ samples."""
    system = build_structure_plant(generate_structure(1, input_count=2, output_count=1, collocated=False), 1, PREVIEW)
    model, u = vibroc.convert(system), LEVEL * np.random.default_rng(0).normal(size=(20_000, 2))
    plant = vibroc.compile(model, u, name="plant", format="float64")
    controller = vibroc.compile(vibroc.design_feedforward(model, "disturbance0", 1, LIMIT), name="controller")
    noise = NOISE_RATIO * model.simulate(u * [0, 1]).std()
    files = plant.source.files | controller.source.files
    with tempfile.TemporaryDirectory() as directory:
        files["endurance.c"] = Path(__file__).with_name("endurance.c").read_text()
        library = build_library(Path(directory), files, "gcc", "-O2 -march=native")
    library.run_block.restype, library.run_block.argtypes = ctypes.c_double, [ctypes.c_int, *[ctypes.c_double] * 3]
    library.start()
    for index, gain in enumerate([1.0] * 10 + [-0.7]):
        open_power, optimum = compute_wiener_power(system, 1, 1, [1], [noise / LEVEL / abs(gain), 0], 8192)
        library.run_block(20_000 if index in (0, 10) else 1, LEVEL, gain, noise)
        power = library.run_block(10**7 if index < 10 else 10**5, LEVEL, gain, noise) / (gain * LEVEL) ** 2
        print(f"gain {gain}: {10 * np.log10(open_power / power):.2f} dB of {10 * np.log10(open_power / optimum):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["structures", "endurance"])
    parser.add_argument("directory", type=Path, nargs="?", default=Path("feedforward-study"))
    parser.add_argument("--seeds", type=int, nargs=2, default=[300, 315])
    parser.add_argument("--exact", action="store_true", help="design on the true plant, and not on a fit")
    arguments = parser.parse_args()
    CLOCK.set(time.process_time)
    warnings.simplefilter("ignore")
    if arguments.study == "structures":
        run_structures(arguments.directory, range(*arguments.seeds), arguments.exact)
    else:
        run_endurance()
