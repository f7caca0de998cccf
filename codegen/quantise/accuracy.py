"""Measurement of the error of a program against its float64 free run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from vibroc.codegen.formats import float32
from vibroc.codegen.ir.program import Program
from vibroc.codegen.quantise.calibration import Calibration
from vibroc.codegen.quantise.companion import to_companion_state
from vibroc.codegen.quantise.section_states import store_section_states
from vibroc.codegen.runtime import dynamics, virtual_machine
from vibroc.core.signals import Array

# (input, float64 initial state, or None for the default) -> output
Simulator = Callable[[Array, Array | None], Array]


@dataclass(frozen=True, eq=False)
class Trial:
    """A float64 run. The first `skip` samples are not scored."""

    u: Array
    state: Array | None
    y: Array
    skip: int = 0


def is_operating_point_remote(program: Program, u: Array) -> bool:
    """Test whether the operating point is far outside the range of some channel of the input `u`."""
    span = np.ptp(u, axis=0)
    return bool(((span > 0) & (np.abs(program.operating_point - u.mean(axis=0)) > 2 * span)).any())


def centre_operating_point(program: Program, runs: Sequence[Array]) -> Program | None:
    """Return `program` at its equilibrium for the mean of `runs`, or None unless its operating point is remote.

    Ranges include the initial state, so a remote one leaves few bits for the signal.
    """
    u = np.concatenate(runs)
    if program.supervisor or not is_operating_point_remote(program, u):
        return None
    return dynamics.start_at_equilibrium(program, u.mean(axis=0))


def create_trials(program: Program, calibration: Calibration, runs: Sequence[Array]) -> list[Trial]:
    """Return whole runs from the initial state, or short restarted runs if errors never decay."""
    trials = []
    for u in runs:
        if calibration.horizon is None:
            # From an operating point outside the data, the initial transient would dominate the signal.
            is_remote = is_operating_point_remote(program, u)
            trials.append(Trial(u, None, virtual_machine.run_program(program, u)[1], len(u) // 2 if is_remote else 0))
            continue
        state = None
        horizon = calibration.horizon
        stride = horizon * max(1, len(u) // (500 * horizon))
        for start in range(0, len(u), stride):
            next_state, y = virtual_machine.run_program(
                program, u[start : start + (horizon if calibration.diverges else stride)], state
            )
            trials.append(Trial(u[start : start + horizon], state, y[:horizon]))
            state = None if calibration.diverges else next_state
    return trials


def measure_noise_ratio(runs: Sequence[Trial], simulate: Simulator, variance: Array | None = None) -> float:
    """Return the ratio of error power to signal variance, for the worst output.

    `variance` limits the signal variance, so that a high-amplitude excerpt cannot lower the ratio.
    """
    y = np.concatenate([run.y[run.skip :] for run in runs])
    with np.errstate(all="ignore"):
        error = np.concatenate([simulate(run.u, run.state)[run.skip :] for run in runs]) - y
        signal = y.var(axis=0) if variance is None else np.minimum(y.var(axis=0), variance)
        mean_square = np.mean(y**2, axis=0)
        signal = np.where(signal > 1e-24 * mean_square, signal, mean_square)  # for a constant output
        power = np.mean(error**2, axis=0)
        return float(np.nan_to_num(np.where(power == 0, 0, power / signal).max(), nan=1e30, posinf=1e30))


def to_snr_db(noise: float) -> float:
    """Return the signal-to-noise ratio, at most 300 dB."""
    return float(-10 * np.log10(max(noise, 1e-30)))


def quantise_state(program: Program, quantised: Program, state: Array | None) -> Array:
    """Return the state of `quantised` that is nearest to `state` of the float64 `program`."""
    stored = quantised.initial_state
    if state is None:
        return stored
    for delay in quantised.delays:
        if span := program.state_spans.get(delay.out):
            exact = quantised.values[delay.out].to_stored(state[span])
            stored[quantised.state_spans[delay.out]] = round_to_dtype(exact, delay.initial.dtype)
    store_section_states(program, quantised, state, stored)
    return to_companion_state(quantised, stored)


def round_to_dtype(x: Array, dtype: np.dtype | type) -> Array:
    """Return the nearest numbers of type `dtype`."""
    if np.dtype(dtype).kind == "f":
        underflows = np.abs(x) < float32.MIN_MAGNITUDE
        return np.where(underflows, 0, np.clip(x, -float32.MAX_MAGNITUDE, float32.MAX_MAGNITUDE)).astype(dtype)
    limits = np.iinfo(dtype)
    return np.clip(np.rint(x), limits.min, limits.max).astype(dtype)
