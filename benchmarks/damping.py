"""The damping results for the plate, its shaker rig, sets of plants, large plants, the beam and measured structures.

python benchmarks/damping.py plate rig plant_set scaling beam
python benchmarks/damping.py f16 mirror --data DATA_DIRECTORY
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import control
import numpy as np
from scipy import io

import vibroc
from vibroc.core.budget import CLOCK
from vibroc.sim import Beam, Plate, Rig

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import true_loop
from random_structures import Structure, generate_structure, record_experiment

BEAM_LOADS = [(5450, 20), (3450, 20), (4500, 23), (4500, 41)]
F16_LEVELS = ("1", "2_Validation", "3", "4_Validation", "5", "6_Validation", "7")
F16_PERIOD = 8192
NONCOLLOCATED_STRUCTURE = Structure(
    frequencies_hz=np.array([18.0, 47, 112, 205, 390, 610, 840]),
    damping_ratios=np.array([0.008, 0.006, 0.005, 0.005, 0.004, 0.004, 0.004]),
    input_shapes=0.05 * np.array([[1, 0.9, 0.7, 0.6, 0.5, 0.45, 0.4]]).T,
    output_shapes=np.array([[1, -0.8, 0.6, 0.7, -0.5, 0.45, -0.4]]),
)


def design_damper(model, *arguments, **settings):
    start = time.process_time()
    controller = vibroc.damp(model, *arguments, **settings)
    print(f"  designed in {time.process_time() - start:.1f} s of one core: {controller}")
    return vibroc.compile(controller)


def print_row(*cells):
    print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def format_decibels(values):
    return ", ".join(f"{value:.1f}" for value in values)


def print_analysis(name, analysis, hz):
    reductions = format_decibels(map(analysis.reduction_at, hz))
    metrics = analysis.peak_sensitivity, analysis.worst_peak_sensitivity, analysis.disk_margin
    print_row(name, reductions, *metrics, analysis.spillover_db, analysis.effort)


def measure_plate(arguments):
    reference, hz = vibroc.convert(Plate().to_control(), 1e-4), [25, 137, 209]
    cases = [{}, {"modes": hz}, *({"method": method} for method in ("lqg", "ppf", "velocity"))]
    for settings in cases:
        analysis = vibroc.analyse(reference, design_damper(reference, 1, 5.0, **settings))
        print_analysis(settings or "default", analysis, hz)
        if not settings and arguments.figure:
            analysis.plot().savefig(arguments.figure, dpi=90)


def measure_rig(arguments):
    shaker, hz = Rig(dt=1e-4), [10, 25, 133, 205]
    true = vibroc.convert(shaker.to_control())
    print_analysis("designed on the true rig", vibroc.analyse(true, design_damper(true, 1, 5.0)), hz)
    fitted = vibroc.fit(shaker.record(shaker.noise(160_000, volts=1.0)), "modal")
    damper = design_damper(fitted, 1, 5.0)
    print_analysis("designed on the fit", vibroc.analyse(true, damper), hz)
    print_analysis("as the fit predicts", vibroc.analyse(fitted, damper), hz)


def measure_plant_set(arguments):
    """Each damper is designed on three fits, and judged on the true plants from 10% below to 10% above nominal."""
    sensors = ("strain", "acceleration")
    structures = [
        generate_structure(n, input_count=1, output_count=1, sensor=sensors[n % 2]) for n in range(arguments.count)
    ]
    for seed, structure in [(0, NONCOLLOCATED_STRUCTURE), *enumerate(structures)]:
        experiments = (
            record_experiment(structure.shift_frequencies(x), seed, excitation="noise") for x in (1, 0.9, 1.1)
        )
        models = [vibroc.fit(vibroc.Recording(e.u, e.y, structure.dt), "modal") for e in experiments]
        plants = [structure.shift_frequencies(factor) for factor in np.linspace(0.9, 1.1, 17)]
        for settings in ({}, {"modes": structure.frequencies_hz[:2], "max_sensitivity": 1.9}):
            controller = true_loop.get_controller_matrices(design_damper(models, **settings))
            loops = [true_loop.evaluate_loop(p.matrices, controller, p.dt, p.frequencies_hz[:2]) for p in plants]
            reductions = format_decibels(np.min([loop.reductions_db for loop in loops], axis=0))
            modes, peak = format_decibels(structure.frequencies_hz[:2]), max(loop.peak_sensitivity for loop in loops)
            print_row(structure.sensor, modes, ", ".join(settings) or "default", reductions, peak)


def generate_large_structure(mode_count, channel_count):
    random = np.random.default_rng(mode_count)
    frequencies_hz = np.geomspace(12, 700, mode_count) * random.uniform(0.98, 1.02, mode_count)
    shapes = 0.2 * random.uniform(0.4, 1.2, (2, mode_count, channel_count))
    shapes *= random.choice([-1, 1], shapes.shape)
    return Structure(frequencies_hz, random.uniform(0.003, 0.01, mode_count), shapes[0], shapes[1].T)


def measure_scaling(arguments):
    for mode_count, channel_count, plant_count in ((30, 1, 1), (8, 4, 10)):
        structure = generate_large_structure(mode_count, channel_count)
        factors = np.random.default_rng(0).uniform(0.96, 1.04, (plant_count, mode_count))
        plants = [structure.shift_frequencies(row) for row in factors]
        damper = design_damper([control.ss(*plant.matrices, plant.dt) for plant in plants], limit=1.0)
        controller = true_loop.get_controller_matrices(damper)
        loops = [true_loop.evaluate_loop(p.matrices, controller, p.dt, p.frequencies_hz) for p in plants]
        name = f"{plant_count} plants of {mode_count} modes, {channel_count} x {channel_count}"
        print_row(name, np.median([loop.reductions_db for loop in loops]), max(loop.peak_sensitivity for loop in loops))


def measure_beam(arguments):
    """One recording for each load, with a random control load of at most half that load added."""
    for q1, q2 in BEAM_LOADS[-arguments.count :]:
        beam = Beam(q1, q2 * np.pi)
        excitation = np.repeat(np.random.default_rng(0).uniform(-q1 / 2, q1 / 2, 1401), 10)[:14_001]
        model, open_loop = vibroc.fit(beam.simulate(140.0, excitation), "cubic", order=4), beam.simulate(140.0)
        cells = []
        for limit, method, highpass in (
            (1.5, "resonant", None),
            (1.5, "resonant", 0),
            (0.8, "resonant", 0),
            (0.8, "policy", 0),
        ):
            damper = design_damper(model, 1, limit * q1, method=method, highpass=highpass, disturbance=open_loop.u)
            closed = vibroc.closed_loop(beam, damper, np.zeros(14_001), on_at=60)
            ratio = np.linalg.norm(open_loop.y[10_000:, 0]) / np.linalg.norm(closed.outputs[0, 10_000:])
            cells.append(f"{20 * np.log10(ratio):.1f}{', tripped' if closed.tripped_at else ''}")
        print_row(f"{q1} Pa, {q2}π", *cells)


def compute_f16_frf(path):
    """Return the excited lines, and the FRF from the mean spectra of the steady-state periods."""
    data = io.loadmat(path)
    force, acceleration = (
        np.fft.rfft(data[name].reshape(len(data[name]), -1, F16_PERIOD)[:, 1:].mean(axis=1))
        for name in ("Force", "Acceleration")
    )
    hz = np.fft.rfftfreq(F16_PERIOD, 1 / 400)
    is_excited = (hz >= 2) & (hz <= 15)
    return hz[is_excited], (acceleration / force).T[is_excited, :, None]


def measure_f16(arguments):
    """The damper is designed on the four training levels, and judged on the measured FRFs of all seven."""
    paths = [arguments.data / "f16" / f"F16Data_FullMSine_Level{name}.mat" for name in F16_LEVELS]
    models = [vibroc.fit(vibroc.read(path, "Force", "Acceleration"), "modal") for path in paths[::2]]
    damper = design_damper(models)
    print(vibroc.analyse(models, damper))
    controller = true_loop.get_controller_matrices(damper)
    for name, path in zip(F16_LEVELS, paths):
        hz, frf = compute_f16_frf(path)
        difference = 1 - (true_loop.compute_frf(controller, hz, 1 / 400) @ frf)[:, 0, 0] * np.exp(
            -2j * np.pi * hz / 400
        )
        turns = np.ptp(np.unwrap(np.angle(difference))[[0, -1]]) / (2 * np.pi)
        gains = true_loop.compute_gains(frf)
        reduction = 20 * np.log10(gains.max() / np.abs(gains / difference).max())
        print_row(name, 1 / np.abs(difference).min(), reduction, f"{round(turns)} encirclements")


def measure_mirror(arguments):
    levels = []
    for millivolts in (100, 200, 300):
        u, y = (
            np.load(arguments.data / "mirror" / f"{x}_{millivolts}mV_train.npy").transpose(2, 3, 0, 1) for x in "uy"
        )
        levels.append([vibroc.Recording(a.reshape(-1, 3), b.reshape(-1, 3), 1 / 6400) for a, b in zip(u, y)])
    models = [vibroc.fit(recordings, "modal") for recordings in levels]
    damper = design_damper(models[1])
    for millivolts, model in zip((100, 200, 300), models):
        analysis = vibroc.analyse(model, damper)
        highest = max(analysis.modes, key=lambda mode: mode.open_db)
        print_row(
            f"{millivolts} mV", highest.reduction_db, analysis.peak_sensitivity, analysis.measured_peak_sensitivity
        )


if __name__ == "__main__":
    parts = {name.removeprefix("measure_"): part for name, part in globals().items() if name.startswith("measure_")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--figure", type=Path, help="where to save the plot of the plate's default design")
    parser.add_argument("--count", type=int, default=4, help="the number of random plant sets or beam loads")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    CLOCK.set(time.process_time)  # the results then do not depend on the machine's load
    for part in arguments.parts:
        parts[part](arguments)
