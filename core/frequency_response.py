"""Measured frequency responses, as python-control's type."""

from collections.abc import Sequence
from typing import Any

import control
import numpy as np
from numpy.typing import ArrayLike

from vibroc.core.errors import DataError
from vibroc.core.local_rational import TERM_COUNT, estimate_response_on_lines
from vibroc.core.recording import Recording, validate_recordings
from vibroc.core.signals import Array, Names, make_labels, make_signals

MAX_LINE_COUNT = 1 << 15


class FrequencyResponse(control.FrequencyResponseData):
    """A `control.FrequencyResponseData` with the quality of its measurement.

    Attributes
    ----------
    coherence
        The fraction of each output's power that the inputs explain, with shape (outputs, lines), or None.
    std
        The standard deviation of each complex value, with the shape of `frdata`, or None.
    input_signals, output_signals
        The channels' names and units.
    correlation_hz
        The errors of lines that are closer than this are not independent.
    """

    def __init__(
        self,
        data: ArrayLike,
        omega: ArrayLike,
        *,
        coherence: Array | None = None,
        std: Array | None = None,
        inputs: Names = None,
        outputs: Names = None,
        correlation_hz: float = 0.0,
        **options: Any,
    ) -> None:
        output_count, input_count = np.shape(data)[:2] if np.ndim(data) == 3 else (1, 1)
        self.input_signals = make_signals(inputs, input_count, "u")
        self.output_signals = make_signals(outputs, output_count, "y")
        labels = make_labels((*self.input_signals, *self.output_signals))
        super().__init__(data, omega, inputs=labels[:input_count], outputs=labels[input_count:], **options)
        self.coherence, self.std, self.correlation_hz = coherence, std, correlation_hz


def estimate_frf(data: Recording | Sequence[Recording]) -> FrequencyResponse:
    """Estimate the frequency response from the inputs to the outputs, with its coherence and standard deviation.

    The local rational method needs no window and no averaging, so it has the resolution of the whole recording, and
    suits any excitation. For a recording with an `excitation`, the result is the open-loop response.
    """
    recordings = validate_recordings(data)
    first = recordings[0]
    if not first.inputs:
        raise DataError("the recording has no input, so it has no frequency response")
    for index, channel in enumerate(first.inputs):
        if not any(np.ptp((r.u if r.excitation is None else r.excitation)[:, index]) for r in recordings):
            raise DataError(f"the excitation of input {channel.name!r} is constant, so it has no frequency response")
    estimate = estimate_response_on_lines([(r.u, r.y, r.excitation) for r in recordings], MAX_LINE_COUNT)
    return FrequencyResponse(
        estimate.response.transpose(1, 2, 0),
        estimate.angles / first.dt,
        coherence=estimate.coherence.T,
        std=estimate.std.transpose(1, 2, 0),
        inputs=first.inputs,
        outputs=first.outputs,
        correlation_hz=estimate.window_angle / (TERM_COUNT - 1) / (2 * np.pi * first.dt),
        dt=first.dt,
    )
