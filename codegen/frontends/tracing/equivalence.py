"""Checks a traced network against its framework, on random input that is independent of the trace."""

from collections.abc import Sequence

import numpy as np

from vibroc.codegen.frontends.comparison import compute_relative_error, describe_mismatch, require_finite_output
from vibroc.codegen.frontends.tracing.errors import ShortTraceError
from vibroc.codegen.frontends.tracing.output import TracedNetwork
from vibroc.codegen.frontends.tracing.source import InputFormat, NetworkSource
from vibroc.codegen.ir.program import INPUT
from vibroc.codegen.runtime import interpreter, virtual_machine
from vibroc.core.signals import Array

SHORT_RUN_COUNT = 8
_AMPLITUDES = (1.0, 1e3, 1e6)
_PERTURBATION, _PERTURBATION_GAIN = 1e-6, 100


def _simulate_stream(network: TracedNetwork, u: Array) -> Array:
    """Return the free run, with each state started at the sample at which the source starts it."""
    program, outputs, start = network.program, [], 0
    state = program.initial_state
    for end in sorted({time for time in network.state_start_times.values() if 0 < time < len(u)} | {len(u)}):
        state, y = virtual_machine.run_program(program, u[start:end], state)
        outputs.append(y)
        for name in (name for name, time in network.state_start_times.items() if time == end):
            state[program.state_spans[name]] = program.initial_state[program.state_spans[name]]
        start = end
    return np.concatenate(outputs)


def _simulate_runs(network: TracedNetwork, runs: Sequence[Array], is_windowed: bool) -> list[Array]:
    """Return the outputs for each run: one for each sample of a stream, or one for a window."""
    program = network.program
    if not is_windowed:
        return [_simulate_stream(network, u) for u in runs]
    if any(delay.source != INPUT for delay in program.delays):
        y = virtual_machine.run_program(program, np.concatenate(runs))[1]
        return list(y[len(runs[0]) - 1 :: len(runs[0]), None])
    windows = np.array(runs)
    histories = [windows[:, -1 - delay.depth : -1].reshape(len(runs), -1) for delay in program.delays]
    states = np.hstack([np.zeros((len(runs), 0)), *histories])
    return list(interpreter.step_batch(program, states, windows[:, -1])[1][:, None])


def _create_runs(network: TracedNetwork, lengths: Sequence[int], is_windowed: bool) -> list[Array]:
    """Return white noise of the first amplitude at which the output varies. A constant output would hide errors."""
    random = np.random.default_rng(0)
    runs = [random.normal(size=(length, len(network.program.inputs))) for length in lengths]
    for amplitude in _AMPLITUDES:
        short_runs = [amplitude * u for u in runs[:SHORT_RUN_COUNT]]
        y = np.array([outputs[-1] for outputs in _simulate_runs(network, short_runs, is_windowed)])
        if (np.ptp(y, axis=0) > 0.01 * np.abs(y).max(axis=0)).any():
            return [amplitude * u for u in runs]
    return runs


def _evaluate_run(source: NetworkSource, input_format: InputFormat, network: TracedNetwork, u: Array) -> Array:
    """Return the framework's output samples for `u`. Other entries of a fixed batch get other input."""
    batch = np.random.default_rng(1).normal(0, u.std(), (input_format.batch_size or 1, *u.shape))
    batch[0] = u
    return network.output_layout.extract_samples(source.evaluate_network(input_format.arrange_batch(batch)))


@np.errstate(all="ignore")
def check_network(
    source: NetworkSource, input_format: InputFormat, network: TracedNetwork, lengths: Sequence[int], is_windowed: bool
) -> None:
    """Compare every output sample on runs of `lengths`, which begin with `SHORT_RUN_COUNT` short ones.

    Raises `ShortTraceError` for the first sample that differs.
    """
    runs = _create_runs(network, lengths, is_windowed)
    actual_runs = _simulate_runs(network, runs, is_windowed)
    expected_runs = [_evaluate_run(source, input_format, network, u)[-len(y) :] for u, y in zip(runs, actual_runs)]
    short_outputs = np.concatenate(expected_runs[:SHORT_RUN_COUNT])
    require_finite_output(short_outputs, source.framework)
    for u, actual, expected in zip(runs, actual_runs, expected_runs):
        if not len(expected):
            continue
        # Running peaks, so that the growth of an unstable network does not hide an earlier error.
        history = np.concatenate([short_outputs, expected])
        peak, deviation = (np.maximum.accumulate(np.abs(y))[-len(expected) :] for y in (history, history - history[0]))
        tolerance = source.tolerance * np.minimum(peak, 10 * deviation + peak / 20)
        error = np.nan_to_num(np.abs(actual[-len(expected) :] - expected), nan=np.inf)
        if (error > tolerance).any():
            # A chaotic or ill-conditioned network amplifies the framework's rounding errors as it does a perturbation.
            noise = np.random.default_rng(2).normal(1, _PERTURBATION, u.shape)
            perturbed = _simulate_runs(network, [u * noise], is_windowed)[0]
            sensitivity = np.maximum.accumulate(np.abs(perturbed - actual))[-len(expected) :]
            if (is_wrong := (error > tolerance + _PERTURBATION_GAIN * sensitivity).any(axis=1)).any():
                relative_error = float((error / np.maximum(peak, 1e-300))[is_wrong].max())
                sample = len(u) - len(expected) + int(is_wrong.argmax())
                raise ShortTraceError(describe_mismatch(relative_error, source.framework), sample)


@np.errstate(all="ignore")
def is_same_function(first: TracedNetwork, second: TracedNetwork, window: int | None) -> bool:
    """Test whether two programs with the same inputs give the same outputs."""
    if len(first.program.outputs) != len(second.program.outputs):
        return False
    length = window or 32 + sum(delay.depth for network in (first, second) for delay in network.program.delays)
    runs = _create_runs(first, [length] * SHORT_RUN_COUNT, bool(window))
    outputs = [np.concatenate(_simulate_runs(network, runs, bool(window))) for network in (first, second)]
    return compute_relative_error(*outputs) <= 1e-6
