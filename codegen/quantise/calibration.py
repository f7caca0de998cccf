"""The ranges of a program's values on typical input, and the run length over which its accuracy can be measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vibroc.codegen.ir.program import INPUT, Program
from vibroc.codegen.runtime import dynamics, virtual_machine
from vibroc.core.errors import DataError
from vibroc.core.signal_statistics import SignalStatistics, compute_signal_statistics, round_inward, synthesise_signal
from vibroc.core.signals import Array, require_finite

MAX_HORIZON = 1000
ADAPTIVE_HORIZON = 16  # without its plant, an adaptive controller integrates every error
MAX_ANALYSED_VALUES = 1 << 21  # samples × channels that the input statistics are estimated from


@dataclass(frozen=True, eq=False)
class Calibration:
    """The calibration input is either `recorded_runs` or, after `summarise_calibration`, synthetic.

    Attributes
    ----------
    value_ranges
        For the input and each result, three rows: minimum, maximum and mean.
    variance
        Of each output.
    horizon
        Set where errors never decay. Accuracy is then measured on runs that restart after this many samples.
    diverges
        Whether those runs restart from the initial state.
    """

    value_ranges: dict[str, Array]
    variance: Array
    horizon: int | None = None
    diverges: bool = False
    input_statistics: SignalStatistics | None = None
    recorded_runs: tuple[Array, ...] = ()

    @cached_property
    def runs(self) -> tuple[Array, ...]:
        """The inputs on which accuracy is measured."""
        return (synthesise_signal(self.input_statistics),) if self.input_statistics else self.recorded_runs


def calibrate_program(program: Program, runs: Sequence[Array]) -> Calibration:
    """Measure the ranges of all values of the float64 `program` on the inputs `runs`."""
    for run in runs:
        require_finite(run, program.inputs)
    if not any(np.ptp(run, axis=0).any() or (run[0] != program.operating_point).any() for run in runs):
        raise DataError("the calibration input never leaves the operating point, so it gives no ranges")
    with np.errstate(all="ignore"):
        growth_rate = np.log(max(dynamics.compute_spectral_radius(program), 1e-300))
        horizon = MAX_HORIZON if growth_rate > -1e-9 else None
        if not (program.linear and growth_rate * max(map(len, runs)) > np.log(1e3)):
            ranges, variance = _measure_ranges(program, runs)
            if all(np.abs(value_range).max() < 1e30 for value_range in ranges.values()):
                horizon = _estimate_chaos_horizon(program, runs) or horizon
                return Calibration(ranges, variance, horizon, recorded_runs=tuple(runs))
        horizon = int(np.clip(np.log(100) / growth_rate, 4, MAX_HORIZON)) if growth_rate > 0 else 32
        ranges, variance = _measure_ranges(program, _split_runs(runs, horizon))
    if not all(np.isfinite(value_range).all() for value_range in ranges.values()):
        raise DataError(f"the model overflows within {horizon} samples of the calibration input")
    samples = np.concatenate(runs)
    ranges[INPUT][:2] = round_inward(np.array([samples.min(axis=0), samples.max(axis=0)]))
    return Calibration(ranges, variance, horizon, diverges=True, recorded_runs=tuple(runs))


def summarise_calibration(program: Program, calibration: Calibration) -> Calibration:
    """Return `calibration` with the statistics of its input in place of the recorded samples."""
    if not calibration.recorded_runs:
        return calibration
    excerpt = select_excerpt(calibration.recorded_runs, MAX_ANALYSED_VALUES // len(program.inputs), 8)
    statistics = compute_signal_statistics(np.concatenate(excerpt))
    summary = replace(calibration, input_statistics=statistics, recorded_runs=())
    # Linear feedback is sized by its worst-case gain, but a nonlinear program only for the ranges that it had.
    # An adaptive one declares its ranges.
    for _ in range(0 if program.linear or program.is_adaptive or calibration.diverges else 8):
        with np.errstate(all="ignore"):
            ranges = _measure_ranges(program, summary.runs)[0]
        if all(_is_within_headroom(ranges[name], calibration.value_ranges[name]) for name in ranges):
            break
        quantiles = 0.7 * statistics.quantiles + 0.3 * calibration.value_ranges[INPUT][2]
        summary = replace(summary, input_statistics=(statistics := replace(statistics, quantiles=quantiles)))
    return summary


def _is_within_headroom(actual: Array, calibrated: Array) -> bool:
    """Test against the quantiser's headroom: twice an element's deviation, or that of the value's widest element."""
    deviation, calibrated_deviation = (np.abs(rows[:2] - calibrated[2]).max(axis=0) for rows in (actual, calibrated))
    return bool(deviation.max() <= 1.9 * calibrated_deviation.max() + 1e-9 * np.abs(calibrated).max())


def _split_runs(runs: Sequence[Array], length: int) -> list[Array]:
    excerpt = select_excerpt(runs, 256 * length, 256)
    return [run[start : start + length] for run in excerpt for start in range(0, len(run), length)]


def _measure_ranges(program: Program, runs: Sequence[Array]) -> tuple[dict[str, Array], Array]:
    """Return the value ranges and the variance of each output."""
    observed: dict[str, virtual_machine.ValueRange] = {}
    y = np.concatenate([virtual_machine.run_program(program, run, None, observed)[1] for run in runs])
    ranges = {name: np.array([r.low, r.high, r.total / r.count]) for name, r in observed.items()}
    # Scaled copies of the input are stored too, but only the input's own extremes are recorded numbers.
    ranges[INPUT][:2] = round_inward(ranges[INPUT][:2])
    for delay in program.all_delays.values():
        rows, initial = ranges[program.resolve_alias(delay.out)], delay.initial.reshape(delay.depth, -1)
        rows[:2] = np.minimum(rows[0], initial.min(axis=0)), np.maximum(rows[1], initial.max(axis=0))
    return ranges, y.var(axis=0)


def _estimate_chaos_horizon(program: Program, runs: Sequence[Array]) -> int | None:
    """Return about the number of samples in which a small error grows tenfold, or None if it does not keep growing."""
    if program.linear or not program.recurrent:
        return None
    if program.is_adaptive and program.supervisor:
        return ADAPTIVE_HORIZON
    u = select_excerpt(runs, 30_000, 1)[0]
    amplitude = np.abs(u - program.operating_point).max(axis=0)
    perturbation = 1e-11 * amplitude * np.random.default_rng(0).normal(size=u.shape)
    y, perturbed_y = (virtual_machine.run_program(program, run)[1] for run in (u, u + perturbation))
    has_diverged = (np.abs(perturbed_y - y) > 1e-8 * np.ptp(y, axis=0)).any(axis=1)
    return int(np.clip(has_diverged.argmax() // 3, 4, MAX_HORIZON)) if has_diverged.any() else None


def is_chaotic(program: Program, calibration: Calibration) -> bool:
    """Test whether small errors keep growing in a bounded run. An unstable equilibrium also sets a horizon."""
    if calibration.horizon is None or calibration.diverges:
        return False
    with np.errstate(all="ignore"):
        return calibration.horizon < MAX_HORIZON or _estimate_chaos_horizon(program, calibration.runs) is not None


def select_excerpt(runs: Sequence[Array], sample_count: int, segment_count: int) -> list[Array]:
    """Return about `sample_count` samples: the segment around the largest input, and others evenly spaced."""
    if sum(map(len, runs)) <= sample_count:
        return list(runs)
    length = min(sample_count // segment_count, max(map(len, runs)))
    mean = np.mean([run.mean(axis=0) for run in runs], axis=0)
    deviations = [np.abs(run - mean) for run in runs]
    scale = np.max([deviation.max(axis=0) for deviation in deviations], axis=0)
    amplitudes = [(deviation / np.where(scale > 0, scale, 1)).max(axis=1) for deviation in deviations]
    peak_run = int(np.argmax([amplitude.max() for amplitude in amplitudes]))
    peak_start = max(0, min(int(amplitudes[peak_run].argmax()) - length // 8, len(runs[peak_run]) - length))
    segments = [run[start : start + length] for run in runs for start in range(0, len(run), length)]
    indices = np.unique(np.linspace(0, len(segments), sample_count // length + 1)[1:-1].astype(int))
    return [runs[peak_run][peak_start : peak_start + length], *(segments[index] for index in indices)]
