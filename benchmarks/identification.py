"""`vibroc.fit` with its default settings on the public benchmarks, beside the linear fit and SysIdentPy.

    python benchmarks/identification.py DATA_DIRECTORY [silverbox mirror f16 plate hammer] [--seeds 0 1 2] [--peer]

Each vibroc figure is the free run of the compiled fixed-point C. Budgets and times are in CPU seconds, summed over
all threads, so that other load on the machine does not change a result. The peer gets as long as vibroc took.
"""

import argparse
import time
import warnings
from pathlib import Path

import narx_peer
import numpy as np
from datasets import BENCHMARKS

import vibroc
from vibroc.codegen.runtime.dynamics import linearise_program
from vibroc.core.budget import CLOCK
from vibroc.core.modal_form import to_modal_form


def print_row(label, metrics, seconds, description):
    print(
        f"| {label} | {', '.join(f'{metric:.4g}' for metric in metrics)} | {seconds:.0f} | {description} |", flush=True
    )


def measure_fit(benchmark, kind, seed, model_path):
    start = time.process_time()
    # With `test` the training data keep no test split of their own. The tests are only scored.
    model = vibroc.fit(benchmark.training, kind, test=benchmark.tests, seconds=benchmark.seconds, seed=seed)
    seconds = time.process_time() - start
    if model_path:
        model.save(model_path)
    compiled, errors = vibroc.compile(model), []
    for test in benchmark.tests:
        start_window = test[: benchmark.window] if benchmark.window else None
        errors.append(compiled.simulate(test[benchmark.window :], start_window) - test.y[benchmark.window :])
    verification = compiled.verify(benchmark.tests)
    description = f"{model.kind}, {model.program.multiply_adds} multiply-adds, {verification.snr_db:.0f} dB, "
    description += f"{verification.saturated_samples} saturated"
    print_row(f"{kind}, seed {seed}", benchmark.compute_metrics(errors), seconds, description)
    return model, seconds


def measure_peer(benchmark, seconds):
    fits = narx_peer.fit_models(benchmark.training, seconds, benchmark.window or 100)
    if not all(fits):
        print(f"| SysIdentPy | no model within the budget | {seconds:.0f} | |")
        return
    errors = []
    for test in benchmark.tests:
        outputs = [narx_peer.simulate_free_run(model, test.u, y) for (_, model), y in zip(fits, test.y.T)]
        errors.append((np.column_stack(outputs) - test.y)[benchmark.window :])
    description = f"(lags, degree, terms) = {', '.join(str(settings) for settings, _ in fits)}"
    print_row("SysIdentPy", benchmark.compute_metrics(errors), seconds, description)


def print_plate_mode_errors(model):
    plate = vibroc.sim.Plate()
    for expected_hz in plate.frequencies[(plate.frequencies < 300) & (np.abs(plate.residues) > 0.1)]:
        mode = min(model.modes, key=lambda mode: abs(mode.frequency_hz - expected_hz))
        print(
            f"{expected_hz:8.3f} Hz: frequency error {mode.frequency_hz / expected_hz - 1:+.4%}, "
            f"damping error {mode.damping / plate.damping - 1:+.2%}"
        )


def sort_modes_by_peak(model):
    """Return the modal frequencies in Hz, the highest peak first."""
    form = to_modal_form(*linearise_program(model.program)[:3], cluster_tolerance=0.0)
    peaks = np.abs(form.c[0] * form.b[:, 0]) / (1 - np.abs(form.poles)) * (form.poles.imag > 0)
    return np.abs(np.log(form.poles[np.argsort(-peaks)[: np.count_nonzero(peaks)]])) / (2 * np.pi * model.dt)


def measure_hammer_repeatability(directory):
    """Fit each impact separately, and compare the five strongest modes of the first with those of the others."""
    print("\nhammer")
    frequencies = []
    for number in range(1, 6):
        recording = vibroc.read(directory / "hammer" / f"measurements_{number}.npy", 1, 2, dt=1 / 25_600)
        model = vibroc.fit(recording, "modal")
        frequencies.append(sort_modes_by_peak(model))
        r2 = model.info["scores"]["training"]["r2"][0]
        print(f"impact {number}: training R² {r2:.4f}; {frequencies[-1][:5].round(1)} Hz")
    # The order of the peaks differs between impacts, so each mode is matched among an impact's ten strongest.
    for frequency_hz in frequencies[0][:5]:
        matches = [modes[:10][np.abs(modes[:10] - frequency_hz).argmin()] for modes in frequencies]
        print(f"{frequency_hz:.1f} Hz: spread {np.ptp(matches) / frequency_hz:.3%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", choices=[*BENCHMARKS, "hammer"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--peer", action="store_true", help="also fit SysIdentPy's polynomial NARX")
    parser.add_argument("--models", type=Path, help="an existing directory in which to save the default fits")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", vibroc.DataWarning)
    CLOCK.set(time.process_time)
    for name in arguments.names or [*BENCHMARKS, "hammer"]:
        if name == "hammer":
            measure_hammer_repeatability(arguments.directory)
            continue
        benchmark = BENCHMARKS[name](arguments.directory)
        print(f"\n| {name} | {benchmark.columns} | CPU seconds | model |\n|---|---|--:|---|")
        for seed in arguments.seeds:
            model, seconds = measure_fit(
                benchmark, "auto", seed, arguments.models and arguments.models / f"{name}-{seed}.vbm"
            )
        measure_fit(benchmark, "modal", 0, None)
        if arguments.peer:
            measure_peer(benchmark, seconds)
        print("\n" + "\n".join(model.info["notes"]))
        if name == "plate":
            print_plate_mode_errors(model)


if __name__ == "__main__":
    main()
