"""The modal fit on random structures, with random excitation and disturbances, against the true structure.

    python benchmarks/modal_accuracy.py [--first 0] [--count 200] [--output-directory DIRECTORY]

With an output directory, each model is saved there as SEED.vbm, and an interrupted run resumes.
"""

import argparse
import json
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import vibroc
from vibroc.codegen.runtime.dynamics import linearise_program
from vibroc.core.lti import compute_frequency_response
from vibroc.identify.diagnostics.quality import assess_fit

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from random_structures import generate_structure, record_experiment

MAX_ERROR = 0.03


def compare_modes(model, structure):
    """Return the standardised errors of frequency and damping, and the numbers of missed and of false modes."""
    modes = [mode for mode in model.modes if mode.is_structural]
    errors, missed_count = [], 0
    for hz, damping in zip(structure.frequencies_hz[structure.in_band], structure.damping_ratios[structure.in_band]):
        mode = min(modes, key=lambda mode, hz=hz: abs(mode.frequency_hz - hz), default=None)
        if mode is None or abs(mode.frequency_hz / hz - 1) > 0.02:
            missed_count += 1
        else:
            errors.append(
                [(mode.frequency_hz - hz) / mode.frequency_std_hz, (mode.damping - damping) / mode.damping_std]
            )
    in_band_hz = np.array([mode.frequency_hz for mode in modes if mode.frequency_hz < structure.band_hz[1]])
    false_count = int(np.sum(np.abs(in_band_hz[:, None] / structure.frequencies_hz - 1).min(axis=1) > 0.02))
    return errors, missed_count, false_count


def evaluate_seed(seed, output_directory):
    structure = generate_structure(seed)
    experiment, start = record_experiment(structure, seed), time.process_time()
    model = vibroc.fit(vibroc.Recording(experiment.u, experiment.y, structure.dt), "modal")
    seconds, info = time.process_time() - start, model.fit_info
    model.save(output_directory / f"{seed}.vbm")
    hz = np.linspace(0, 0.5 / structure.dt, 10_001)[1:]
    expected = structure.compute_frf(hz)
    error = np.abs(compute_frequency_response(linearise_program(model.program), 2 * np.pi * hz * model.dt) - expected)
    is_in_band = (hz >= structure.band_hz[0]) & (hz <= structure.band_hz[1])
    bound = np.apply_along_axis(
        lambda row: np.interp(hz, info.error_bound.frequency_hz, row), 0, info.error_bound.magnitude
    )
    ratios = (error / bound).max(axis=(1, 2))
    mode_errors, missed_count, false_count = compare_modes(model, structure)
    error_norms, norms = (np.linalg.norm(x[is_in_band], axis=(0, 2)) for x in (error, expected))
    return {
        "seed": seed,
        "excitation": experiment.excitation_kind,
        "seconds": seconds,
        "error": float(np.max(error_norms / norms)),
        "grade": assess_fit(info, is_linear=True).grade,
        "in_band_ratio": ratios[is_in_band].max(),
        "out_of_band_ratio": ratios[~is_in_band].max(),
        "relative_bound": np.median(bound[is_in_band] / np.abs(expected[is_in_band])),
        "missed_count": missed_count,
        "false_count": false_count,
        "mode_errors": mode_errors,
    }


def print_summary(rows):
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0] if name != "mode_errors"}
    errors, is_good = columns["error"], columns["grade"] == "good"
    mode_errors = np.abs([pair for row in rows for pair in row["mode_errors"]])
    print(f"{len(rows)} structures; median {np.median(columns['seconds']):.1f} CPU seconds a fit")
    print(f"RMS error of the in-band FRF, worst output: median {np.median(errors):.2%}, maximum {errors.max():.2%}")
    print(f"within {MAX_ERROR:.0%}: {np.sum(errors <= MAX_ERROR)}; graded good: {is_good.sum()}")
    print(f"wrong and graded good: {np.sum(is_good & (errors > MAX_ERROR))}")
    print(
        f"modes: {len(mode_errors)} found, {columns['missed_count'].sum()} missed, {columns['false_count'].sum()} false"
    )
    print("95% intervals hold the frequency {:.1%} and the damping {:.1%}".format(*np.mean(mode_errors < 1.96, axis=0)))
    for name in ("in_band_ratio", "out_of_band_ratio"):
        ratios = columns[name]
        print(f"{name} of error to bound: above 1 in {np.sum(ratios > 1)}, maximum {ratios.max():.2f}")
    print(f"median in-band bound over the gain: {np.median(columns['relative_bound']):.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--output-directory", type=Path)
    arguments, rows = parser.parse_args(), []
    warnings.simplefilter("ignore", vibroc.DataWarning)
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.output_directory or Path(temporary_directory)
        output_directory.mkdir(parents=True, exist_ok=True)
        for seed in range(arguments.first, arguments.first + arguments.count):
            if not (path := output_directory / f"{seed}.json").exists():
                path.write_text(json.dumps(evaluate_seed(seed, output_directory)))
            rows.append(json.loads(path.read_text()))
    print_summary(rows)


if __name__ == "__main__":
    main()
