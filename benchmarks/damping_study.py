"""Default dampers for random structures, from recording to compiled controller, judged on the true plant.

python benchmarks/damping_study.py OUTPUT_DIRECTORY [--seeds 0 200] [--fits DIRECTORY] [--kind auto]

Each result is saved as it finishes, so the same command continues after an interruption.
"""

import argparse
import json
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import vibroc
from vibroc.core.budget import CLOCK

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import true_loop
from random_structures import generate_structure, record_experiment


def load_or_fit_model(structure, seed, fit_directory, kind):
    path = fit_directory / f"{seed}.vbm"
    if not path.exists():
        experiment = record_experiment(structure, seed)
        vibroc.fit(vibroc.Recording(experiment.u, experiment.y, structure.dt), kind).save(path)
    return vibroc.load(path)


def evaluate_seed(seed, fit_directory, kind):
    structure = generate_structure(seed)
    result = {"seed": seed, "size": f"{structure.output_count}x{structure.input_count}", "sensor": structure.sensor}
    try:
        model = load_or_fit_model(structure, seed, fit_directory, kind)
        start = time.process_time()
        designed = vibroc.damp(model)
    except vibroc.VibrocError as error:
        return result | {"refusal": str(error)}
    seconds, modes_hz = time.process_time() - start, structure.frequencies_hz[structure.in_band]
    controller = true_loop.get_controller_matrices(vibroc.compile(designed))
    loop = true_loop.evaluate_loop(structure.matrices, controller, structure.dt, modes_hz)
    earlier_plants = [true_loop.advance_structure(structure, samples) for samples in (0.5, 1)]
    stated = designed.info["modes"]
    nearest = [min(stated, key=lambda mode: abs(mode["frequency_hz"] - hz)) for hz in modes_hz]
    return result | {
        "seconds": seconds,
        "is_stable": loop.is_stable,
        "sensitivity": loop.peak_sensitivity,
        "predicted_sensitivity": designed.info["peak_sensitivity"],
        "early_sensitivity": max(
            true_loop.evaluate_loop(plant, controller, structure.dt).peak_sensitivity for plant in earlier_plants
        ),
        "disk_margin": loop.disk_margin,
        "shifted_sensitivity": true_loop.compute_shifted_sensitivity(structure, controller, draw_count=6),
        "predicted_shifted_sensitivity": designed.info["worst_peak_sensitivity"],
        "reductions_db": loop.reductions_db.tolist(),
        "predicted_reductions_db": [mode["reduction_db"] for mode in nearest],
        "fit_kind": model.kind,
        "limitation": designed.design_info.limitation.code,
        "notes": designed.info["notes"],
    }


def print_summary(results):
    designs = [result for result in results if "refusal" not in result]
    print(f"{len(results)} structures, {len(results) - len(designs)} refused")
    print(f"unstable: {sum(not design['is_stable'] for design in designs)}")
    print(f"with a warning: {sum(bool(design['notes']) for design in designs)}")
    for name in ("fit_kind", "limitation"):
        print(f"{name}: {dict(Counter(design[name] for design in designs))}")
    print("| metric | min | 5% | median | 95% | 99% | max |")
    columns = {name: np.hstack([design[name] for design in designs]) for name in list(designs[0])[3:-3]}
    columns["reduction_error_db"] = np.abs(columns["reductions_db"] - columns["predicted_reductions_db"])
    columns["sensitivity_ratio"] = columns["sensitivity"] / columns["predicted_sensitivity"]
    columns["shifted_ratio"] = columns["shifted_sensitivity"] / columns["predicted_shifted_sensitivity"]
    for name, values in columns.items():
        percentiles = np.percentile(values.astype(float), [0, 5, 50, 95, 99, 100], method="inverted_cdf")
        print(f"| {name} |", " | ".join(f"{value:.2f}" for value in percentiles), "|")
    for name, limit in (("sensitivity", 2), ("early_sensitivity", 2), ("shifted_sensitivity", 3)):
        print(f"{name} above {limit}: seeds", [design["seed"] for design in designs if design[name] > limit])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 200), metavar=("START", "STOP"))
    parser.add_argument("--fits", type=Path, help="where fitted models are cached, as SEED.vbm")
    parser.add_argument("--kind", default="auto")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    CLOCK.set(time.process_time)  # the results then do not depend on the machine's load
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    paths = {seed: arguments.output_directory / f"{seed}.json" for seed in range(*arguments.seeds)}
    for seed, path in paths.items():
        if not path.exists():
            path.write_text(json.dumps(evaluate_seed(seed, arguments.fits or path.parent, arguments.kind)))
    print_summary([json.loads(path.read_text()) for path in paths.values()])
