"""`design_excitation`: a test signal for identification, as a program that compiles and exports like any other."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d

from vibroc.codegen.formats.intrinsics import MAX_ROW_TABLE_SIZE
from vibroc.codegen.model.excitation_info import ExcitationInfo
from vibroc.codegen.model.model import Model
from vibroc.codegen.runtime.dynamics import Mode, linearise_program
from vibroc.core.errors import DataError
from vibroc.core.lti import compute_frequency_response
from vibroc.core.signals import Array, make_signals, validate_sample_time
from vibroc.sim import wiring
from vibroc.sim.commissioning.generator import build_generator
from vibroc.sim.commissioning.waveforms import WAVEFORMS, WaveformRequest
from vibroc.sim.design.arguments import find_actuator_indices, is_positive

MAX_CHANNEL_COUNT = 16
MAX_LINE_COUNT = 1 << 16
DEFAULT_CYCLE_COUNT = 40  # of the lowest frequency in one period, without a model
FREQUENCY_ERROR = 0.01  # of a first model's resonances, by which their notches are widened
TARGET_FRF_ERROR = 0.05  # on the median single line, from which the duration follows
PERIOD_COUNTS = 3, 16  # the limits of the duration. The first period holds the transient
RAMP_CYCLE_COUNT = 2


def _parse_band(band: Any, dt: float) -> tuple[float, float]:
    if np.shape(band) != (2,) or not all(isinstance(hz, Real) for hz in band) or not 0 < band[0] < band[1] <= 0.5 / dt:
        raise DataError(f"band must be (low, high) in Hz, with 0 < low < high <= {0.5 / dt:g}, not {band!r}")
    return float(band[0]), float(band[1])


def _parse_peaks(limit: Any, channel_count: int, name: str) -> Array:
    low, high = wiring.parse_limits(limit, channel_count, name)
    return np.minimum(-low, high)


def _choose_sample_count(period: float | None, low_hz: float, modes: list[Mode], channel_count: int, dt: float) -> int:
    """By default each channel has two lines within the half-power bandwidth of every mode."""
    max_count = MAX_ROW_TABLE_SIZE // channel_count
    if period is None:
        periods = [channel_count / (max(abs(mode.damping), 1e-4) * mode.frequency_hz) for mode in modes]
        count = np.ceil(max([4 / low_hz, *periods] if modes else [DEFAULT_CYCLE_COUNT / low_hz]) / dt - 1e-6)
        return int(min(2 * fft.next_fast_len(int(min(count, max_count) + 1) // 2, True), max_count // 2))
    if not is_positive(period) or not 4 <= period / dt <= max_count:
        raise DataError(
            f"period must be from {4 * dt:g} to {max_count * dt:g} s for {channel_count} channels, not {period!r}"
        )
    return round(period / dt)


def _shape_amplitudes(response: Array, lines: Array) -> Array:
    """Return amplitudes that fall with the square root of the gain, where that is above its RMS over the band.

    That exponent minimises the mean square of the FRF's relative error for a given input power.
    """
    gains = np.abs(response)
    relative_gains = (gains / np.maximum(np.sqrt(np.mean(gains**2, axis=0)), 1e-300)).max(axis=1)
    # On a logarithmic grid, a filter of constant length covers a constant relative error of frequency.
    log_lines, step = np.log(lines), FREQUENCY_ERROR / 8
    cells = np.rint((log_lines - log_lines[0]) / step).astype(int)
    peaks = np.zeros((cells[-1] + 1, gains.shape[2]))
    np.maximum.at(peaks, cells, relative_gains)
    return np.asarray(np.maximum(maximum_filter1d(peaks, 17, axis=0)[cells], 1) ** -0.5)


def _choose_period_count(model: Model | None, output_lines: Array, sample_count: int) -> int:
    """Return the periods after which the median line has `TARGET_FRF_ERROR`, if the model's error is white noise."""
    if model is None or model.rmse is None:
        return PERIOD_COUNTS[0] + 1
    signal_to_noise = np.median(np.abs(output_lines), axis=0) / np.maximum(model.rmse, 1e-300) / np.sqrt(sample_count)
    return int(np.clip(1 + np.ceil(1 / max(TARGET_FRF_ERROR * signal_to_noise.min(), 1e-9) ** 2), *PERIOD_COUNTS))


def design_excitation(
    band: tuple[float, float],
    dt: float | None = None,
    limit: Any = None,
    period: float | None = None,
    kind: str = "multisine",
    *,
    model: Any = None,
    actuators: Any = None,
    response_limit: Any = None,
    seed: int = 0,
) -> Model:
    """Design a periodic test signal. Its `info` says how long to record, and `compile(...).generate_samples` plays it.

    The result has one input, `level`, from 0 to 1. Its amplitude ramps towards that, which starts and stops it softly.

    Parameters
    ----------
    band
        The lowest and the highest frequency, in Hz.
    dt
        The sample time in seconds. By default, the model's.
    limit
        The peak: a magnitude, (low, high), or one such pair for each actuator. A signal is symmetric about zero.
    period
        In seconds. By default it resolves the model's sharpest mode, or holds 40 cycles of the lowest frequency.
    kind
        "multisine", "odd_multisine", "sweep", "prbs" or "noise".
    model
        A first model of the plant. The spectrum is then lower at its resonances, except for "prbs".
    actuators
        With a model, the inputs to drive, as in `damp`. Without one, their number or their names.
    response_limit
        The largest deviation of each of the model's outputs. The signal is scaled down to meet it.
    """
    if kind not in WAVEFORMS:
        raise DataError(f"unknown kind {kind!r}: choose from {', '.join(WAVEFORMS)}")
    if model is None and response_limit is not None:
        raise DataError("response_limit needs a model to predict the response")
    model = None if model is None else wiring.convert_system(model, dt, "model")
    dt = validate_sample_time(model.dt if model and dt is None else dt)
    low_hz, high_hz = _parse_band(band, max(dt, model.dt) if model else dt)
    indices = list(find_actuator_indices(model, actuators)) if model else []
    names = [model.inputs[i] for i in indices] if model else None if isinstance(actuators, int) else actuators
    count: int = actuators if names is None and actuators is not None else np.array(names, object).size
    if not 1 <= count <= MAX_CHANNEL_COUNT:
        raise DataError(f"an excitation has 1 to {MAX_CHANNEL_COUNT} actuators, not {count}")
    outputs, peaks = make_signals(names, count, "u"), _parse_peaks(limit, count, "limit")
    modes = [m for m in model.modes if m.is_structural and low_hz <= m.frequency_hz <= high_hz] if model else []
    sample_count = _choose_sample_count(period, low_hz, modes, count, dt)

    def find_lines(sample_count: int) -> Array:
        first, last = np.array([low_hz, high_hz]) * sample_count * dt + [-1e-6, 1e-6]
        return np.arange(max(int(np.ceil(first)), 1), min(int(last), (sample_count - 1) // 2) + 1)

    def compute_response(lines: Array, sample_count: int) -> Array:
        assert model is not None
        angles = 2 * np.pi * lines / sample_count * model.dt / dt
        return compute_frequency_response(linearise_program(model.program), angles)[..., indices]

    if not 2 <= len(lines := find_lines(sample_count)) <= MAX_LINE_COUNT:
        raise DataError(
            f"a period of {sample_count * dt:g} s has {len(lines)} lines in the band; expected 2 to {MAX_LINE_COUNT}"
        )
    amplitudes = (
        _shape_amplitudes(compute_response(lines, sample_count), lines) if model else np.ones((len(lines), count))
    )
    table = WAVEFORMS[kind](WaveformRequest(sample_count, lines, amplitudes, np.random.default_rng(seed)))
    table *= peaks / np.abs(table).max(axis=0)
    sample_count, peak_response = len(table), np.zeros(0)
    excited_output: Array = np.zeros(0)
    if model:
        spectrum = fft.rfft(table, axis=0)[: int(len(table) * min(dt / model.dt, 1)) // 2 + 1]
        power = np.sum(np.abs(spectrum / peaks) ** 2, axis=1)
        lines = np.flatnonzero(power > 1e-10 * power.max())
        output = np.zeros((len(spectrum), len(model.outputs)), complex)
        output[lines] = (compute_response(lines, sample_count) @ spectrum[lines, :, None])[..., 0]
        peak_response = np.abs(fft.irfft(output, sample_count, axis=0)).max(axis=0)
        if response_limit is not None:
            allowed = _parse_peaks(response_limit, len(model.outputs), "response_limit")
            scale = 1 / max(1, (peak_response / allowed).max())
            table, output, peak_response = scale * table, scale * output, scale * peak_response
        excited_output = output[np.intersect1d(lines, find_lines(sample_count))]
    ramp_count = int(np.clip(RAMP_CYCLE_COUNT / (low_hz * dt), 2, max(sample_count // 8, 2)))
    info = ExcitationInfo(
        waveform=kind,
        band_hz=(low_hz, high_hz),
        period=sample_count * dt,
        crest_factor=float((np.abs(table).max(axis=0) / np.sqrt(np.mean(table**2, axis=0))).max()),
        ramp_time=ramp_count * dt,
        duration=_choose_period_count(model, excited_output, sample_count) * sample_count * dt,
        peak_response=tuple(peak_response.tolist()),
    )
    generator = Model(build_generator(table, ramp_count, outputs, dt), "excitation", metadata=info)
    length = min(sample_count + ramp_count, 4 * ramp_count + 4096)
    return generator.calibrated(np.r_[np.ones(length), np.zeros(ramp_count + 1)])
