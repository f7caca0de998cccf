"""Default tone cancellers, compiled, on the suspension benchmark and on random structures.

python benchmarks/tones.py suspension DATA_DIRECTORY [--kind modal]
python benchmarks/tones.py structures OUTPUT_DIRECTORY [--seeds 2000 2050]

Each structure's fit and result are saved as they finish, so the same command continues after an interruption.
"""

import argparse
import json
import sys
import time
import warnings
from itertools import product
from pathlib import Path

import control
import numpy as np
import suspension
from scipy import signal

import vibroc
from vibroc.core.budget import CLOCK

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from random_structures import generate_structure, record_experiment

SECONDS, SCORED_SECONDS = 12, 6
DRIFT_RATE = 0.005
MIN_SPACING = 0.06  # between two tones, relative to their frequency
TRIAL_COUNT = 2
DELAYS = (0, 1)  # of the true loop, in samples. The designs are not told


def print_level(benchmark, controller, level):
    print(f"Level {level}, delay {benchmark.delay}: global, disturbance and amplification in dB, transient ratio and s")
    for tones in suspension.CONSTANT_TONES[level]:
        scores = benchmark.score_constant_tones(controller, tones)
        print(f"  {tones!s:<14}", *(f"{x:6.2f}" for x in vars(scores).values()), *scores.list_failures(tones))
    for tones in suspension.STEP_TONES[level]:
        peak, seconds = benchmark.score_steps(controller, tones)
        print(f"  steps about {tones}: peak {peak:.3f} V, settled in {seconds:.1f} s")
    open_peak, peak = benchmark.score_chirp(controller, level)
    print(f"  chirp: peak {open_peak:.3f} V in open loop, {peak:.3f} V in closed loop")


def run_suspension(data_directory, kind):
    benchmarks = [suspension.Suspension(data_directory, delay) for delay in DELAYS]
    model = vibroc.fit(benchmarks[0].recording, kind)
    print(model)
    for level in suspension.CONSTANT_TONES:
        controller = vibroc.compile(vibroc.cancel_tones(model, suspension.BAND, level, limit=suspension.LIMIT))
        for benchmark in benchmarks:
            print_level(benchmark, controller, level)


def load_or_fit_model(structure, seed, directory):
    if not (path := directory / f"{seed}.vbm").exists():
        experiment = record_experiment(structure, seed, sample_count=16384)
        vibroc.fit(vibroc.Recording(experiment.u, experiment.y, structure.dt), "modal").save(path)
    return vibroc.load(path)


def measure_tones_db(y, phases):
    """Return the power of `y` within about 2% of each tone's frequency, over the last `SCORED_SECONDS`."""
    start, powers = len(y) - len(y) * SCORED_SECONDS // SECONDS, []
    for phase in phases[start:].T:
        window = np.hanning(round(50 * 2 * np.pi / np.diff(phase).mean()))[: len(phase), None]
        envelope = signal.fftconvolve(y[start:] * np.exp(-1j * phase)[:, None], window, "valid", axes=0)
        powers.append(np.sum(np.abs(envelope) ** 2))
    return 10 * np.log10(powers)


def run_trial(structure, controller, band, tone_count, rng):
    """Yield the scores of steady and of drifting tones. They and weak noise enter with the commands."""
    true = structure.shift_frequencies(1 + 0.01 * rng.choice([-1, 1], len(structure.frequencies_hz)))
    plant, log_band = vibroc.convert(control.ss(*true.matrices, true.dt)), np.log(band) + np.array([0.03, -0.03])
    while np.diff(log_hz := np.sort(rng.uniform(*log_band, tone_count))).min(initial=1) < MIN_SPACING:
        pass
    time_offsets, shape = np.arange(-SECONDS / 2, SECONDS / 2, true.dt), (tone_count, true.input_count)
    amplitudes = rng.uniform(0.08, 0.2, shape) * rng.choice([-1, 1], shape)
    noise = 1e-3 * rng.normal(size=(len(time_offsets), true.input_count))
    for rate in (0.0, DRIFT_RATE * rng.choice([-1, 1])):
        phases = 2 * np.pi * true.dt * np.cumsum(np.outer(1 + rate * time_offsets, np.exp(log_hz)), axis=0)
        disturbance = np.sin(phases) @ amplitudes + noise
        open_loop = true.simulate(disturbance)
        floor = true.simulate(noise) + 1e-3 * open_loop.std() * rng.normal(size=open_loop.shape)
        open_db, floor_db = (measure_tones_db(y, phases) for y in (open_loop, floor))
        for delay in DELAYS:
            response = vibroc.closed_loop(plant, controller, disturbance, delay, noise=1e-3 * open_loop.std())
            closed_loop = np.asarray(response.outputs)[: true.output_count].T
            yield {
                "rate": rate,
                "delay": delay,
                "hz": np.exp(log_hz).tolist(),
                "attenuation_db": (open_db - measure_tones_db(closed_loop, phases)).tolist(),
                "floor_db": (open_db - floor_db).tolist(),
                "total_db": 20 * np.log10(open_loop[len(noise) // 2 :].std() / closed_loop[len(noise) // 2 :].std()),
                "trip_cause": response.trip_cause,
            }


def evaluate_seed(seed, directory):
    structure, rng, tone_count = generate_structure(seed), np.random.default_rng(seed), 1 + seed % 3
    high_hz = structure.band_hz[1] * rng.uniform(0.6, 0.95)
    band = high_hz / rng.uniform(2, 6), high_hz
    try:
        model, start = load_or_fit_model(structure, seed, directory), time.process_time()
        designed = vibroc.cancel_tones(model, band, tone_count, limit=1.0)
        seconds, controller = time.process_time() - start, vibroc.compile(designed)
    except vibroc.VibrocError as error:
        return {"refusal": str(error)}
    runs = [run for _ in range(TRIAL_COUNT) for run in run_trial(structure, controller, band, tone_count, rng)]
    return {"seconds": seconds, "snr_db": controller.snr_db, "info": designed.info, "runs": runs}


def run_structures(directory, seeds):
    directory.mkdir(exist_ok=True)
    results = {}
    for seed in seeds:
        if not (path := directory / f"{seed}.json").exists():
            path.write_text(json.dumps(evaluate_seed(seed, directory)))
        results[seed] = json.loads(path.read_text())
    runs = [run | {"seed": seed} for seed, result in results.items() for run in result.get("runs", ())]
    print(
        *(f"{seed} is refused: {result['refusal']}\n" for seed, result in results.items() if "refusal" in result),
        end="",
    )
    for delay, (name, is_drifting, target_db) in product(DELAYS, [("steady", False, 30), ("drifting", True, 15)]):
        selected = [run for run in runs if (run["delay"], bool(run["rate"])) == (delay, is_drifting)]
        tones = [
            (run["seed"], *tone) for run in selected for tone in zip(run["hz"], run["attenuation_db"], run["floor_db"])
        ]
        misses = [tone for tone in tones if tone[2] < min(target_db, tone[3] - 3)]
        percentiles = np.percentile([tone[2] for tone in tones], [5, 50]).round(1)
        print(
            f"{name}, delay {delay}: {len(tones) - len(misses)} of {len(tones)} fall by {target_db} dB or to the noise"
        )
        print(
            f"  5th percentile and median: {percentiles} dB; least total: {min(r['total_db'] for r in selected):.1f} dB"
        )
        print(
            *("  {}: {:.1f} Hz falls by {:.1f} dB; the noise is at {:.1f}\n".format(*miss) for miss in misses), end=""
        )
    seconds = [result["seconds"] for result in results.values() if "runs" in result]
    print(f"trips: {[(run['seed'], run['trip_cause']) for run in runs if run['trip_cause']]} in {len(runs)} runs")
    print(f"least accuracy: {min(result.get('snr_db', np.inf) for result in results.values()):.0f} dB")
    print(f"design: {np.median(seconds):.1f} CPU seconds in the median, {max(seconds):.1f} at most")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["suspension", "structures"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, nargs=2, default=[2000, 2050])
    parser.add_argument("--kind", default="auto", help="of the suspension's fit")
    arguments = parser.parse_args()
    CLOCK.set(time.process_time)
    warnings.simplefilter("ignore")
    if arguments.study == "suspension":
        run_suspension(arguments.directory, arguments.kind)
    else:
        run_structures(arguments.directory, range(*arguments.seeds))
