"""The interface that a model and its compiled form share: signals, input checks and comparison with a recording."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from vibroc.codegen.ir.program import Program
from vibroc.core.errors import DataError
from vibroc.core.recording import Recording
from vibroc.core.signals import Array, Signal, as_samples, make_signals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

START_WINDOW = 100  # the minimum number of samples that an initial state is estimated from


def as_list(data: Any) -> list[Any]:
    """Return a list of recordings or arrays, given one of them or a list of them."""
    if isinstance(data, list | tuple) and all(isinstance(run, Recording) or getattr(run, "ndim", 0) for run in data):
        if not data:
            raise DataError("the list of recordings is empty")
        return list(data)
    return [data]


class SystemBase(ABC):
    program: Program

    @property
    def dt(self) -> float:
        """The sample time, in seconds."""
        return self.program.dt

    @property
    def inputs(self) -> tuple[Signal, ...]:
        return self.program.inputs

    @property
    def outputs(self) -> tuple[Signal, ...]:
        return self.program.outputs

    @abstractmethod
    def simulate(self, u: Any, start: Any = None) -> Array: ...

    @abstractmethod
    def get_start_window_length(self) -> int:
        """Return the number of samples that this system's state needs to be observable."""

    def get_input_samples(self, data: Any) -> Array:
        """Return the input in an array, or in a recording that matches this system. A forecaster takes its `y`."""
        if not isinstance(data, Recording):
            return as_samples(data, "the input", len(self.inputs))
        if abs(data.dt / self.dt - 1) > 1e-3:
            raise DataError(f"the recording has dt = {data.dt:g} s, but the model has dt = {self.dt:g} s: resample it")
        units = {signal.name: signal.unit for signal in (*self.inputs, *self.outputs) if signal.unit}
        for signal in (*data.inputs, *data.outputs):
            if signal.unit and units.get(signal.name, signal.unit) != signal.unit:
                raise DataError(f"the recording has {signal}, but the model has it in {units[signal.name]}")
        if self.program.forecasts:
            return as_samples(data.y, "the measured signal", len(self.inputs))
        if self.inputs == data.outputs != make_signals(None, len(data.outputs), "y") and self.inputs != data.inputs:
            raise DataError(f"the model's input {self.inputs[0].name!r} is the recording's output: pass its y")
        for expected_signals, actual_signals in ((self.inputs, data.inputs), (self.outputs, data.outputs)):
            expected, actual = [s.name for s in expected_signals], [s.name for s in actual_signals]
            if expected != actual and sorted(expected) == sorted(actual):
                raise DataError(f"the recording has its channels in the order {actual}, not {expected}")
        return as_samples(data.u, "the input", len(self.inputs))

    def get_measured_outputs(self, recording: Recording) -> Array:
        """Return the expected output on `recording`. For a forecaster that is the next sample; the last repeats."""
        y = as_samples(recording.y, "the measured output", len(self.outputs))
        return np.concatenate([y[1:], y[-1:]]) if self.program.forecasts else y

    def against(self, recording: Recording) -> tuple[Array, Array]:
        """Return the measured and the simulated outputs, without the first samples, which give the initial state."""
        if not isinstance(recording, Recording):
            raise DataError(f"recording must be a Recording with measured outputs, not a {type(recording).__name__}")
        min_length = max([START_WINDOW, *(delay.depth for delay in self.program.delays)])
        length = min(max(min_length, min(self.get_start_window_length(), len(recording) // 8)), len(recording) // 2)
        end = -1 if self.program.forecasts else None
        simulated = self.simulate(recording[length:], recording[:length] if length else None)
        return self.get_measured_outputs(recording)[length:end], simulated[:end]

    def plot(self, recording: Recording) -> Figure:
        """Plot the measured against the simulated outputs, in time and in frequency."""
        from vibroc.core.plotting import plot_comparison  # Matplotlib is slow to import

        return plot_comparison(*self.against(recording), self.outputs, self.dt)
