"""`check_loop`, shaped multisines and the retraining comparison on random structures, judged against the truth.

python benchmarks/commissioning.py [FIRST_SEED [COUNT]]
"""

import sys
import time
import warnings
from pathlib import Path

import control
import numpy as np

import vibroc

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import captures
import true_loop
from random_structures import SAMPLE_COUNT, generate_structure, record_experiment


def fit_structure(structure, seed):
    experiment = record_experiment(structure, seed, excitation="noise")
    return vibroc.fit(vibroc.Recording(experiment.u, experiment.y, structure.dt), "modal")


def measure_loop_check(structure, model, controller, law, seed):
    """Capture the loop with each mode off by up to 4%, under a disturbance of half the excitation's RMS."""
    factors = np.random.default_rng(seed).uniform(0.96, 1.04, len(structure.frequencies_hz))
    shifted = structure.shift_frequencies(factors)
    start = time.process_time()
    check = vibroc.check_loop(captures.record_capture(shifted, law, seed, disturbance_ratio=0.5), model, controller)
    seconds, expected = time.process_time() - start, captures.compute_true_sensitivity(shifted, law, check.band_hz)
    named_hz = np.array([change.values["hz"] for change in check.changes if change.code == "mode_moved"])
    moved_hz = shifted.frequencies_hz[structure.in_band & (np.abs(factors - 1) > 0.01)]
    unchanged = vibroc.check_loop(
        captures.record_capture(structure, law, seed, disturbance_ratio=0.5), model, controller
    )
    overall = true_loop.evaluate_loop(shifted.matrices, law, structure.dt).peak_sensitivity
    return {
        "peak sensitivity: relative error": abs(check.peak_sensitivity / expected - 1),
        "the same, against the peak over all frequencies": abs(check.peak_sensitivity / overall - 1),
        "peak sensitivity: error over its deviation": abs(check.peak_sensitivity - expected)
        / check.peak_sensitivity_std,
        "shifts above 1%": len(moved_hz),
        "of those, not named": sum(not (np.abs(named_hz / hz - 1) < 0.005).any() for hz in moved_hz),
        "other changes named": len(check.changes) - len(named_hz),
        "changes named on the unchanged structure": len(unchanged.changes),
        "CPU seconds of a capture and its check": seconds,
    }


def measure_excitation(structure, model, seed):
    """Fit recordings with equal peak, duration and sensor noise, and compare their in-band FRFs with the truth."""
    random, band_hz, count = np.random.default_rng(seed), structure.band_hz, structure.input_count
    generator = vibroc.design_excitation(band_hz, limit=1.0, period=SAMPLE_COUNT * structure.dt / 4, model=model)
    white = random.normal(size=(SAMPLE_COUNT, count))
    inputs = vibroc.compile(generator).generate_samples(SAMPLE_COUNT), white / np.abs(white).max(axis=0)
    responses = list(map(structure.simulate, inputs))
    noise = 0.05 * responses[1].std(axis=0) * random.normal(size=responses[1].shape)
    hz = np.linspace(*band_hz, 4000)
    expected, errors = structure.compute_frf(hz), []
    for u, y in zip(inputs, responses):
        recording = vibroc.Recording(u, y + noise, structure.dt)
        fitted = true_loop.compute_frf(control.ssdata(vibroc.fit(recording, "modal").to_control()), hz, structure.dt)
        frf = vibroc.estimate_frf(recording)
        is_in_band = (frf.omega > 2 * np.pi * band_hz[0]) & (frf.omega < 2 * np.pi * band_hz[1])
        on_lines = structure.compute_frf(frf.omega[is_in_band] / (2 * np.pi))
        line_errors = np.abs(frf.frdata.transpose(2, 0, 1)[is_in_band] / on_lines - 1)
        errors.append(
            [np.median(line_errors), np.median(np.abs(fitted / expected - 1)), np.linalg.norm(fitted - expected)]
        )
    ratios = np.divide(*errors)
    return {
        "crest factor": generator.info["crest_factor"],
        "multisine over white noise: estimate_frf, median relative error": ratios[0],
        "multisine over white noise: fit, median relative error": ratios[1],
        "multisine over white noise: fit, RMS absolute error": ratios[2],
    }


def measure_retraining(structure, model, controller, law, seed):
    def compare_models(new, old, plants=()):
        report = vibroc.testing.check_retrained(new, old, plants)
        for check in report.problems:
            print(f"  {check.name}: {check.detail}", file=sys.stderr)
        return report.passed

    retrained = fit_structure(structure, seed + 10_000)
    is_shifted = np.arange(len(structure.frequencies_hz)) == seed % structure.in_band.sum()
    shifted = fit_structure(structure.shift_frequencies(1 + 0.02 * is_shifted), seed + 20_000)
    margin = vibroc.analyse(model, controller).disk_margin
    for gain in 1.05 ** np.arange(1, 120):
        system = gain * control.ss(*law, structure.dt)
        amplified = vibroc.convert(system, inputs=controller.inputs, outputs=controller.outputs)
        if vibroc.analyse(model, amplified).disk_margin <= 0.5 * margin:
            break
    return {
        "retrained plants that fail": not compare_models(retrained, model),
        "redesigned controllers that fail": not compare_models(vibroc.damp(retrained, limit=10.0), controller, model),
        "2% shifts that pass": vibroc.testing.check_retrained(shifted, model).passed,
        "halved margins that pass": vibroc.testing.check_retrained(amplified, controller, model).passed,
    }


def main(first_seed=0, count=20):
    warnings.simplefilter("ignore", vibroc.DataWarning)
    results = []
    for seed in range(first_seed, first_seed + count):
        structure = generate_structure(seed)
        model = fit_structure(structure, seed)
        controller = vibroc.damp(model, limit=10.0)
        law = true_loop.get_controller_matrices(vibroc.compile(controller))
        results.append(
            measure_loop_check(structure, model, controller, law, seed)
            | measure_excitation(structure, model, seed)
            | measure_retraining(structure, model, controller, law, seed)
        )
        print(seed, *(f"{value:.3g}" for value in results[-1].values()), file=sys.stderr, flush=True)
    print(f"{'':66}{'median':>9}{'max':>9}{'sum':>9}")
    for name in results[0]:
        values = np.array([result[name] for result in results], float)
        print(f"{name:66}{np.median(values):9.3g}{values.max():9.3g}{values.sum():9.3g}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
