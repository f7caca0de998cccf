"""`read_frf`: measured frequency responses from files and data frames."""

import math
from typing import Any

import numpy as np

from vibroc.core.errors import DataError
from vibroc.core.frequency_response import FrequencyResponse
from vibroc.core.signals import Array, Signal
from vibroc.identify.io.channels import Channel, Selection, Spectrum, select_channels
from vibroc.identify.io.contents import Contents
from vibroc.identify.io.frf_columns import FrfFormat, extract_spectra
from vibroc.identify.io.reader import read_contents
from vibroc.identify.io.table_format import TableFormat

_Key = tuple[str, str | None]  # the output and input names; a multiple coherence has no input


def _select_signals(signals: list[Signal | None], selection: Selection, role: str) -> list[Signal]:
    unique = list({signal.name: signal for signal in signals if signal}.values())
    if selection is None:
        return unique
    selected = select_channels([Channel(signal, np.empty(0)) for signal in unique], selection, role)
    return [channel.signal for channel in dict.fromkeys(selected)]


def _index_spectra(spectra: list[Spectrum]) -> dict[_Key, list[Spectrum]]:
    index: dict[_Key, list[Spectrum]] = {}
    for spectrum in spectra:
        if spectrum.output:
            index.setdefault((spectrum.output.name, spectrum.input.name if spectrum.input else None), []).append(
                spectrum
            )
    return index


def _has_axis(spectrum: Spectrum, frequency_hz: Array) -> bool:
    axis = np.asarray(spectrum.frequency_hz)
    return axis.shape == frequency_hz.shape and np.allclose(axis, frequency_hz, rtol=1e-5, atol=0)


def _get_response(index: dict[_Key, list[Spectrum]], output: Signal, reference: Signal) -> Spectrum:
    matches = index.get((output.name, reference.name), [])
    if len(matches) != 1:
        raise DataError(
            f"it has {len(matches)} responses from {reference.name!r} to {output.name!r}; expected one: "
            "give inputs and outputs to select a complete matrix"
        )
    return matches[0]


def _assemble_coherence(
    spectra: list[Spectrum], outputs: list[Signal], inputs: list[Signal], frequency_hz: Array
) -> Array | None:
    """Return each output's multiple coherence if stored, or else its lowest ordinary coherence with any input."""
    index = _index_spectra([s for s in spectra if s.is_coherence and _has_axis(s, frequency_hz)])
    rows = []
    for output in outputs:
        ordinary = [spectrum for signal in inputs for spectrum in index.get((output.name, signal.name), [])]
        if not (matches := index.get((output.name, None), ordinary)):
            return None
        rows.append(np.min([spectrum.values.real for spectrum in matches], axis=0))
    return np.clip(np.nan_to_num(rows), 0, 1)  # analysers exceed 1 on lines without excitation


def assemble_frf(contents: Contents, inputs: Selection, outputs: Selection, frf_format: FrfFormat) -> FrequencyResponse:
    """Return the selected responses in `contents` as one matrix on increasing frequencies."""
    with contents.add_error_context():
        spectra = [channel.spectrum for channel in contents.channels if channel.spectrum and channel.spectrum.output]
        spectra = spectra or extract_spectra(contents.channels, frf_format, outputs is not None)
        responses = [spectrum for spectrum in spectra if not spectrum.is_coherence]
        if not responses or not all(np.iscomplexobj(response.values) for response in responses):
            raise DataError("it holds no complex frequency response, or one without its phase")
        output_signals = _select_signals([response.output for response in responses], outputs, "output")
        input_signals = _select_signals([response.input for response in responses], inputs, "input")
        index = _index_spectra(responses)
        selected = [_get_response(index, y, u) for y in output_signals for u in input_signals]
        frequency_hz = np.asarray(selected[0].frequency_hz, np.float64)
        if not all(_has_axis(response, frequency_hz) for response in selected):
            raise DataError("the responses have different frequency axes: give inputs and outputs to select one axis")
        data = np.array([response.values for response in selected], complex)
        is_finite = np.isfinite(data).all(axis=0)
        if len(invalid := np.flatnonzero(~is_finite & (frequency_hz != 0))):
            raise DataError(f"a response is not a finite number at {frequency_hz[invalid[0]]:.6g} Hz")
        order = np.argsort(frequency_hz)
        order = order[is_finite[order]]  # an analyser may divide by zero at 0 Hz
        if len(order) < 2 or frequency_hz[order[0]] < 0 or not (np.diff(frequency_hz[order]) > 0).all():
            raise DataError("expected at least two frequencies, all distinct and none negative")
        coherence = _assemble_coherence(spectra, output_signals, input_signals, frequency_hz)
    return FrequencyResponse(
        data[:, order].reshape(len(output_signals), len(input_signals), -1),
        math.tau * frequency_hz[order],
        coherence=None if coherence is None else coherence[:, order],
        inputs=input_signals,
        outputs=output_signals,
    )


def read_frf(
    path: Any,
    inputs: Selection = None,
    outputs: Selection = None,
    *,
    frequency_unit: str | None = None,
    phase_unit: str | None = None,
    form: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    encoding: str | None = None,
) -> FrequencyResponse:
    """Read frequency responses from a UFF, MAT, NumPy or HDF5 file, a table or a pandas frame.

    Parameters
    ----------
    inputs, outputs
        The references and responses, by name or by index from 0. The default is all of them.
    frequency_unit
        "Hz", "kHz" or "rad/s", if the file does not state it.
    phase_unit
        "deg" or "rad", if the file does not state it.
    form
        "real-imaginary", "magnitude-phase" or "db-phase": what each pair of columns after the frequency holds, if
        their names do not state it.
    separator, decimal, header_row, encoding
        As for `read`.

    Returns
    -------
    A `control.FrequencyResponseData`. Its `coherence` has shape (outputs, lines), or is None if the file has none.
    """
    frf_format = FrfFormat(frequency_unit, phase_unit, form)
    contents = read_contents(path, None, TableFormat(separator, decimal, header_row, encoding))
    return assemble_frf(contents, inputs, outputs, frf_format)
