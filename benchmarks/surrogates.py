"""LR, MLP and GRU with state, as compiled fixed-point C, on excitations that they were not trained on.

    python benchmarks/surrogates.py plate beam
    python benchmarks/surrogates.py saturation --seeds 0 1 2
    python benchmarks/surrogates.py silverbox f16 mirror --data DATA_DIRECTORY

The other parts are the structures of nonlinear.py. Budgets and times are in CPU seconds.
"""

import argparse
import time
import warnings
from copy import replace
from pathlib import Path

import numpy as np
from damping import BEAM_LOADS, format_decibels, print_row
from datasets import BENCHMARKS
from identification import measure_fit
from nonlinear import STRUCTURES
from nonlinear_structures import compute_relative_error, generate_noise, record_response

import vibroc
from vibroc.core.budget import CLOCK
from vibroc.identify.fit import fit_surrogates

MEASURED = ("silverbox", "f16", "mirror")
PLATE_PEAKS_HZ = (10.4, 25.0, 133.0)


def fit_timed(recording, kind, arguments, seed=0):
    start = time.process_time()
    model = vibroc.fit(recording, kind, seed=seed, seconds=arguments.seconds)
    return model, f"{time.process_time() - start:.0f}"


def measure_plate(arguments):
    """Design a damper on each surrogate of the demo's plate, and analyse it on the reference plate."""
    rig = vibroc.sim.Rig()
    noise = rig.record(rig.noise(60_000), seed=1)
    print("| kind | R² | SNR, dB | multiply-adds | MicroLabBox load | predicted, dB | true, dB | true Ms | stable |")
    for kind, model in fit_surrogates(rig.record(rig.pulses())).items():
        plant, damper = vibroc.compile(model), vibroc.compile(vibroc.damp(model, delay=1, limit=5.0))
        verification, estimate = plant.verify(noise), plant.estimate("microlabbox")
        predicted, true = (vibroc.analyse(system, damper) for system in (plant, rig.to_control()))
        print_row(
            kind,
            f"{verification.scores.r2[0]:.4f}",
            verification.snr_db,
            model.program.multiply_adds,
            f"{estimate.load:.0%}{'' if estimate.counted else ', predicted'}",
            *(format_decibels(map(analysis.reduction_at, PLATE_PEAKS_HZ)) for analysis in (predicted, true)),
            true.peak_sensitivity,
            true.stable,
        )


def measure_beam(arguments):
    """The recording, the command limit and the score are those of damping.py."""
    print("| load | kind | segment error | CPU seconds | SNR, dB | RMS reduction, dB |")
    for q1, q2 in BEAM_LOADS[-arguments.count :]:
        beam = vibroc.sim.Beam(q1, q2 * np.pi)
        excitation = np.repeat(np.random.default_rng(0).uniform(-q1 / 2, q1 / 2, 1401), 10)[:14_001]
        recording, open_loop = beam.simulate(140.0, excitation), beam.simulate(140.0)
        for kind in arguments.kinds:
            model, seconds = fit_timed(recording, kind, arguments)
            damper = vibroc.compile(vibroc.damp(model, 1, 1.5 * q1))
            closed = vibroc.closed_loop(beam, damper, np.zeros(14_001), on_at=60)
            ratio = np.linalg.norm(open_loop.y[10_000:, 0]) / np.linalg.norm(closed.outputs[0, 10_000:])
            error = np.max(model.fit_info.segment_rmse / recording.y.std(axis=0))
            reduction = f"{20 * np.log10(ratio):.1f}{', tripped' if closed.tripped_at else ''}"
            snr_db = vibroc.compile(model).verify(open_loop).snr_db
            print_row(f"{q1} Pa, {q2}π", kind, f"{error:.2%}", seconds, snr_db, reduction)


def measure_structure(name, arguments):
    """The seed selects the recording as well as the fit's random numbers."""
    dt, sample_count, bandwidth_hz, simulate_structure = STRUCTURES[name]
    test_u = generate_noise(1000, sample_count // 2, 2 * bandwidth_hz / 3, dt)
    expected = simulate_structure(test_u)
    for seed in arguments.seeds:
        u = generate_noise(seed, sample_count, bandwidth_hz, dt)
        recording, cells = record_response(u, simulate_structure(u), dt), []
        for kind in ("lr", *arguments.kinds):
            model, seconds = fit_timed(recording, kind, arguments, seed)
            compiled = vibroc.compile(model)
            error = compute_relative_error(compiled, test_u, expected)
            cells.append(f"{kind} {error:.2%}, {seconds} s, {compiled.verify(test_u[:8000]).snr_db:.0f} dB")
        print_row(name, seed, *cells)


def measure_dataset(name, arguments):
    benchmark = replace(BENCHMARKS[name](arguments.data), seconds=arguments.seconds)
    print(f"| {name} | {benchmark.columns} | CPU seconds | model |")
    for seed in arguments.seeds:
        for kind in arguments.kinds:
            measure_fit(benchmark, kind, seed, None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["plate", "beam", *MEASURED, *STRUCTURES])
    parser.add_argument("--kinds", nargs="+", default=["mlp", "gru"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--count", type=int, default=4, help="the number of beam loads")
    parser.add_argument("--data", type=Path, help="the directory of measured data")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    CLOCK.set(time.process_time)
    for part in arguments.parts:
        if part in ("plate", "beam"):
            (measure_plate if part == "plate" else measure_beam)(arguments)
        else:
            (measure_dataset if part in MEASURED else measure_structure)(part, arguments)


if __name__ == "__main__":
    main()
