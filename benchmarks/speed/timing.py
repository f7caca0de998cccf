"""Interleaved timing, and the tables of results."""

import time

import numpy as np

ROUNDS = 45
ROUND_SECONDS = 0.004


def measure_seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def measure_interleaved(runs, max_samples, rounds=ROUNDS, round_seconds=ROUND_SECONDS):
    """Return the median nanoseconds per sample of each function in `runs`, over interleaved rounds."""
    counts = {}
    for key, run in runs.items():
        seconds_per_sample = min(measure_seconds(run, min(8, max_samples)) for _ in range(2)) / min(8, max_samples)
        seconds_per_sample = (
            measure_seconds(run, count := int(np.clip(round_seconds / seconds_per_sample / 4, 4, max_samples))) / count
        )
        counts[key] = int(np.clip(round_seconds / seconds_per_sample, 4, max_samples))
    duration = [[measure_seconds(run, counts[key]) / counts[key] for key, run in runs.items()] for _ in range(rounds)]
    return dict(zip(runs, 1e9 * np.median(duration, axis=0)))


def print_table(headings, rows):
    print("|", " | ".join(headings), "|\n|---|" + "--:|" * (len(headings) - 1))
    for row in rows:
        print(
            "|", " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True
        )
    print()


def compute_geometric_mean(ratios):
    return float(np.exp(np.mean(np.log(ratios))))
