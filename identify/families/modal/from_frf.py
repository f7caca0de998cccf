"""A modal model of a measured frequency response, with no time data."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from vibroc.codegen.model.fit_info import MeasuredFrf
from vibroc.codegen.model.model import Model
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.errors import DataError
from vibroc.core.metrics import Scores
from vibroc.core.signals import Array, Signal, make_signals, validate_sample_time
from vibroc.identify.context import FitContext
from vibroc.identify.dataset import SPLIT_NAMES, TEST, TRAINING, VALIDATION, Scaling
from vibroc.identify.families.modal.fit import add_uncertainty, fit_spectra
from vibroc.identify.families.modal.rational import RationalFit, refine_poles
from vibroc.identify.families.modal.spectra import ExcitedBand, Spectrum

if TYPE_CHECKING:
    import control

MIN_LINE_COUNT, MAX_LINE_COUNT = 16, 1 << 20
MIN_SIGNAL_TO_NOISE = 2.0
CALIBRATION_SAMPLE_COUNT = 1 << 16
LINE_SPLITS = np.array([TRAINING, VALIDATION, TRAINING, TRAINING, TEST, TRAINING])


@dataclass(frozen=True, eq=False)
class FrfLines:
    """The usable lines of an FRF. `response` and `variance` have shape (outputs, inputs, lines).

    `variance` is known only up to a factor, and is None if the FRF states no quality.
    """

    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]
    dt: float
    angles: Array
    response: Array
    variance: Array | None
    correlation_angle: float


def _get_variance(frf: control.FrequencyResponseData, response: Array) -> Array | None:
    for name in ("std", "coherence"):
        if (value := getattr(frf, name, None)) is None:
            continue
        value = np.abs(value)
        try:
            value = np.broadcast_to(value[:, None] if value.ndim == 2 else value, response.shape)
        except ValueError as error:
            raise DataError(f"the FRF's {name} has shape {value.shape}; its data have {response.shape}") from error
        if name == "std":
            return np.asarray(value**2)
        return np.asarray(np.abs(response) ** 2 * np.clip(1 - value, 1e-4, 1) / np.clip(value, 1e-6, 1))
    return None


def extract_lines(frf: control.FrequencyResponseData, dt: float | None) -> FrfLines:
    """Return the finite lines above 0 Hz, from the first to the last that stand out from the stated noise."""
    if len(frf.omega) > MAX_LINE_COUNT:
        raise DataError(f"the FRF has {len(frf.omega):,} lines, and the limit is {MAX_LINE_COUNT:,}: keep fewer")
    if dt is None and (frf.dt is True or not frf.dt):
        max_hz = np.max(frf.omega, initial=1e-9) / (2 * np.pi)
        raise DataError(
            "dt is required, since the FRF has no sample time: give dt (--dt), the controller's sample time in "
            f"seconds. The lines end at {max_hz:.4g} Hz, so dt must be below {0.5 / max_hz:.3g}"
        )
    dt, response = validate_sample_time(frf.dt if dt is None else dt), np.asarray(frf.frdata, complex)
    variance, (omega, indices) = _get_variance(frf, response), np.unique(frf.omega, return_index=True)
    is_usable = (omega > 0) & np.isfinite(response[..., indices]).all(axis=(0, 1))
    if variance is not None:
        is_usable &= np.isfinite(variance[..., indices]).all(axis=(0, 1))
        is_clear = np.mean(np.abs(response) ** 2 > MIN_SIGNAL_TO_NOISE**2 * variance, axis=(0, 1))[indices]
        is_clear = uniform_filter1d(is_clear, 1 + len(indices) // 100) > 0.5
        is_usable &= np.logical_or.accumulate(is_clear) & np.logical_or.accumulate(is_clear[::-1])[::-1]
    angles, indices = omega[is_usable] * dt, indices[is_usable]
    if len(angles) < MIN_LINE_COUNT:
        raise DataError(
            f"the FRF has {len(angles)} finite lines above 0 Hz and above its noise; a fit needs {MIN_LINE_COUNT}"
        )
    if angles[-1] > np.pi * (1 + 1e-9):
        raise DataError(
            f"the FRF extends to {angles[-1] / (2 * np.pi * dt):g} Hz, above the Nyquist frequency for dt={dt:g}: "
            f"give dt below {dt * np.pi / angles[-1]:.3g}, or fewer lines"
        )
    output_count, input_count = response.shape[:2]
    inputs = getattr(frf, "input_signals", None) or _name_signals(frf.input_labels, "u")
    outputs = getattr(frf, "output_signals", None) or _name_signals(frf.output_labels, "y")
    for output, column in np.ndindex(output_count, input_count):
        if not response[output][:, indices].any() or not response[:, column, indices].any():
            raise DataError(f"the FRF from {inputs[column].name!r} to {outputs[output].name!r} is 0 on every line")
    variance = None if variance is None else variance[..., indices]
    correlation_angle = 2 * np.pi * dt * getattr(frf, "correlation_hz", 0.0)
    return FrfLines(inputs, outputs, dt, angles, response[..., indices], variance, correlation_angle)


def _name_signals(labels: Sequence[str], prefix: str) -> tuple[Signal, ...]:
    return make_signals(None if labels[0] == f"{prefix}[0]" else labels, len(labels), prefix)


def scale_lines(lines: FrfLines) -> tuple[Scaling, list[Spectrum]]:
    """Return a scaling to gains of about 1, and one spectrum for each input."""
    gains = np.sqrt(np.mean(np.abs(lines.response) ** 2, axis=2))
    y_scale = np.linalg.norm(gains, axis=1)
    u_scale = 1 / np.linalg.norm(gains / y_scale[:, None], axis=0)
    scaling = Scaling(lines.inputs, lines.outputs, lines.dt, 0 * u_scale, u_scale, 0 * y_scale, y_scale)
    spacing, is_line, spectra = float(np.quantile(np.diff(lines.angles), 0.1)), np.ones(len(lines.angles), bool), []
    for column, unit in enumerate(np.eye(len(u_scale), dtype=complex)):
        gain, shape = scaling.gain[:, column, None], None
        if lines.variance is not None:
            shape = lines.variance[:, column] / gain**2
            shape = np.maximum(shape, 1e-4 * np.median(shape, axis=1, keepdims=True) + 1e-30)
        y, lines_per_error = lines.response[:, column] / gain, max(1.0, lines.correlation_angle / spacing)
        spectrum = Spectrum(lines.angles, np.outer(unit, is_line), y, np.ones(y.shape), spacing, is_line, ~is_line)
        spectra.append(replace(spectrum, noise_shape=shape, lines_per_error=lines_per_error))
    return scaling, spectra


def _score_held_out_lines(fit: RationalFit, scaling: Scaling) -> dict[str, Scores]:
    """Refit on the training lines. The scores are those of an input of unit RMS value, spread evenly over a split."""
    labels = [np.resize(LINE_SPLITS, len(spectrum.angles)) for spectrum in fit.spectra]
    spectra = [replace(s, variance=np.where(i == TRAINING, s.variance, 1e30)) for s, i in zip(fit.spectra, labels)]
    errors = refine_poles(RationalFit(spectra, fit.poles), 3, 1e-3, lambda: False).errors
    gains = np.hstack([scaling.gain @ np.abs(spectrum.u) for spectrum in spectra])
    error, measured = (np.abs(np.hstack(parts) * gains) ** 2 for parts in (errors, [s.y for s in spectra]))
    scores = {}
    for label, name in enumerate(SPLIT_NAMES):
        error_power, power = (values[:, np.concatenate(labels) == label].mean(axis=1) for values in (error, measured))
        rmse = np.sqrt(fit.input_count * error_power)
        scores[name] = Scores(tuple((1 - error_power / power).tolist()), tuple(rmse.tolist()))
    return scores


def _summarise_lines(lines: FrfLines, fit: RationalFit, scaling: Scaling, frequency_hz: Array) -> MeasuredFrf:
    """Return the lines nearest to `frequency_hz`, with the standard deviation that the residual shows."""
    all_hz = lines.angles / (2 * np.pi * lines.dt)
    indices = np.unique(np.rint(np.interp(frequency_hz, all_hz, np.arange(len(all_hz)))).astype(int))
    variance = [
        [np.interp(lines.angles[indices], s.angles, 2 * row / s.lines_per_error) for row in s.variance]
        for s in fit.spectra
    ]
    response = lines.response[..., indices].transpose(2, 0, 1)
    return MeasuredFrf(all_hz[indices], response.real, response.imag, np.sqrt(variance).T * scaling.gain)


def _synthesise_input(lines: FrfLines) -> Array:
    """Return noise of unit RMS value with a flat spectrum over the FRF's band."""
    angles = 2 * np.pi * fft.rfftfreq(CALIBRATION_SAMPLE_COUNT)[:, None]
    is_in_band = (angles >= lines.angles[0] - angles[1]) & (angles <= lines.angles[-1] + angles[1])
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random((len(angles), len(lines.inputs))))
    u = fft.irfft(is_in_band * phases, axis=0)
    return np.asarray((u - u.mean(axis=0)) / u.std(axis=0))


def fit_frf(lines: FrfLines, context: FitContext, order: int | None = None, delay: int | None = None) -> Model:
    """Return a calibrated model whose discrete frequency response matches `lines`."""
    scaling, sources = scale_lines(lines)
    band = ExcitedBand(lines.angles, np.ones((len(lines.inputs), len(lines.angles))))
    linear, search, fit = fit_spectra(sources, band, scaling, context, order, delay)
    info = add_uncertainty(linear.info, fit, band, scaling)
    assert info.error_bound is not None
    measured_frf = _summarise_lines(lines, fit, scaling, info.error_bound.frequency_hz)
    info = replace(info, scores=_score_held_out_lines(search.fit, scaling), measured_frf=measured_frf)
    info = replace(info, diagnostics=(*info.diagnostics, Diagnostic("fitted_to_frf")))
    return Model(linear.to_program(scaling), "modal", metadata=info).calibrated(_synthesise_input(lines))
