"""The identification benchmarks, with their official splits, start windows and scores."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import vibroc


@dataclass(frozen=True)
class Benchmark:
    """`compute_metrics` maps the errors after the start window, one array a test, to the metrics in `columns`."""

    training: list[vibroc.Recording]
    tests: list[vibroc.Recording]
    window: int
    seconds: float
    columns: str
    compute_metrics: Callable[[list[np.ndarray]], list[float]]


def compute_rmse(error):
    return np.sqrt(np.mean(error**2, axis=0))


def load_silverbox(directory: Path):
    recording = vibroc.read(directory / "silverbox" / "SNLS80mV.csv", "V1", "V2", dt=1 / 610.35)
    tests = [recording[105_712:127_400], recording[100:40_575], recording[100:32_100]]
    columns = "RMSE in mV: multisine, arrow, arrow without extrapolation"
    return Benchmark(
        [recording[40_650:105_712]], tests, 50, 300, columns, lambda errors: [1e3 * compute_rmse(e)[0] for e in errors]
    )


def mirror_recordings(directory: Path, part: str):
    """Return each realisation, with its two periods concatenated."""
    recordings = []
    for level in (100, 200, 300):
        u, y = (np.load(directory / "mirror" / f"{side}_{level}mV_{part}.npy").transpose(2, 3, 0, 1) for side in "uy")
        recordings += [vibroc.Recording(a.reshape(-1, 3), b.reshape(-1, 3), 1 / 6400) for a, b in zip(u, y)]
    return recordings


def load_mirror(directory: Path):
    tests = [period for r in mirror_recordings(directory, "test") for period in (r[:8192], r[8192:])]

    def compute_metrics(errors):
        return list(1e6 * np.reshape([compute_rmse(error) for error in errors], (3, -1)).mean(axis=1))

    return Benchmark(
        mirror_recordings(directory, "train"), tests, 100, 600, "RMSE in µm: 100, 200, 300 mV", compute_metrics
    )


def load_f16(directory: Path):
    def read_level(name):
        return vibroc.read(directory / "f16" / f"F16Data_FullMSine_Level{name}.mat", "Force", "Acceleration")

    columns = "RMSE on level 6: the three accelerations"
    return Benchmark(
        [read_level(n) for n in (1, 3, 5, 7)],
        [read_level("6_Validation")],
        50,
        600,
        columns,
        lambda e: list(compute_rmse(e[0])),
    )


def simulate_plate(directory: Path):
    """Simulate the paper's experiment, with the load cell as the input. Both tests start at rest."""
    rig = vibroc.sim.Rig()
    pulses, noise = rig.record(rig.pulses(), "force"), rig.record(rig.noise(120_000), "force", seed=1)
    test_start = round(0.8 * len(pulses))

    def compute_metrics(errors):
        return [
            1 - np.mean(errors[0][test_start:] ** 2) / pulses.y[test_start:].var(),
            1 - np.mean(errors[1] ** 2) / noise.y.var(),
        ]

    return Benchmark(
        [pulses[:test_start]], [pulses, noise], 0, 60, "R²: test split, random excitation", compute_metrics
    )


BENCHMARKS = {"silverbox": load_silverbox, "mirror": load_mirror, "f16": load_f16, "plate": simulate_plate}
