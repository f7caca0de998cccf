"""A plant or a controller in float64, as fitted, imported or designed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from vibroc.codegen.formats.validation import validate_program
from vibroc.codegen.ir.analysis import find_linear_cycles
from vibroc.codegen.ir.program import INPUT, Program
from vibroc.codegen.model import storage
from vibroc.codegen.model.adaptive_info import AdaptiveInfo
from vibroc.codegen.model.design_info import DesignInfo
from vibroc.codegen.model.excitation_info import ExcitationInfo
from vibroc.codegen.model.fit_info import FitInfo
from vibroc.codegen.model.migrations import add_missing_supervisor
from vibroc.codegen.model.modes import describe_modes
from vibroc.codegen.model.state_estimation import estimate_state
from vibroc.codegen.model.system import SystemBase, as_list
from vibroc.codegen.quantise.calibration import Calibration, calibrate_program, summarise_calibration
from vibroc.codegen.runtime import dynamics, virtual_machine
from vibroc.codegen.runtime.forecasting import run_forecast
from vibroc.core.atomic_write import PathLike, write_atomically
from vibroc.core.errors import DataError, ModelError
from vibroc.core.recording import Recording
from vibroc.core.signals import Array, Signal, make_labels, require_finite

if TYPE_CHECKING:
    import control

MAX_START_WINDOW = 3000


@dataclass(frozen=True, eq=False)
class ModelFile:
    """The contents of a model file. The one in an exported directory also has the `quantised` program."""

    program: Program
    kind: str
    calibration: Calibration | None
    metadata: FitInfo | DesignInfo | ExcitationInfo | AdaptiveInfo | None
    quantised: Program | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Model(SystemBase):
    """A causal float64 model."""

    program: Program
    kind: str
    calibration: Calibration | None = None
    metadata: FitInfo | DesignInfo | ExcitationInfo | AdaptiveInfo | None = None

    @property
    def info(self) -> dict[str, Any]:
        """The settings and scores of a fit, or the metrics of a design. Changing the result has no effect."""
        return self.metadata.as_dict() if self.metadata else {}

    @property
    def fit_info(self) -> FitInfo | None:
        return self.metadata if isinstance(self.metadata, FitInfo) else None

    @property
    def design_info(self) -> DesignInfo | None:
        return self.metadata if isinstance(self.metadata, DesignInfo) else None

    @property
    def excitation_info(self) -> ExcitationInfo | None:
        return self.metadata if isinstance(self.metadata, ExcitationInfo) else None

    @property
    def adaptive_info(self) -> AdaptiveInfo | None:
        return self.metadata if isinstance(self.metadata, AdaptiveInfo) else None

    @property
    def modes(self) -> list[dynamics.Mode]:
        """The modes at the operating point."""
        return describe_modes(self.program, self.fit_info)

    @property
    def rmse(self) -> Sequence[float] | None:
        """A fitted model's error in each output: over short segments where long runs may be chaotic."""
        if not self.fit_info:
            return None
        validation = self.fit_info.scores.get("validation")
        return self.fit_info.segment_rmse or (validation.rmse if validation else None)

    def get_start_window_length(self) -> int:
        """Return one period of the slowest mode, since a fraction of a period cannot show its state."""
        has_horizon = self.calibration and self.calibration.horizon
        if has_horizon or not find_linear_cycles(self.program) or not (modes := dynamics.compute_modes(self.program)):
            return 0
        return min(round(1 / (modes[0].frequency_hz * self.dt)), MAX_START_WINDOW)

    def estimate_state(self, start: Recording) -> Array:
        """Return the most probable state at the end of the short recording `start`."""
        if not isinstance(start, Recording):
            raise DataError("start must be a Recording of the samples just before the input")
        u = self.get_input_samples(start)
        if self.program.forecasts or not self.program.recurrent:
            return virtual_machine.run_program(self.program, u)[0]
        if self.calibration is None:
            raise ModelError("start needs the model's signal ranges: call calibrated() first")
        return estimate_state(self.program, self.calibration, u, self.get_measured_outputs(start), self.rmse)

    def simulate(self, u: Any, start: Any = None) -> Array:
        """Return the free run in physical units, of shape (samples, outputs).

        It begins at rest, or in the state estimated from `start`, a recording of the samples just before `u`.
        """
        samples = self.get_input_samples(u)
        require_finite(samples, self.inputs)
        state = None if start is None else self.estimate_state(start)
        return virtual_machine.run_program(self.program, samples, state)[1]

    def forecast(self, past: Any, steps: int = 1) -> Array:
        """Return the `steps` samples that follow the measurements `past`, for a model made with `forecast=True`."""
        samples, state = self.get_input_samples(past), None
        require_finite(samples, self.inputs)

        def advance_state(u: Array) -> Array:
            nonlocal state
            state, y = virtual_machine.run_program(self.program, u, state)
            return y

        return run_forecast(self.program, advance_state, samples, steps)

    def calibrated(self, data: Any) -> Model:
        """Return this model with the signal ranges that it has on `data`: inputs, recordings, or a list of them."""
        runs = [self.get_input_samples(run) for run in as_list(data)]
        if min(map(len, runs)) < 2:
            raise DataError("a calibration input needs at least two samples")
        return replace(self.adopt_signal_names(data), calibration=calibrate_program(self.program, runs))

    def adopt_signal_names(self, data: Any) -> Model:
        """Return this model with the channel names of the recording in `data`, where it has only default names."""
        recording, program = as_list(data)[0], self.program
        if not isinstance(recording, Recording):
            return self
        recorded_inputs = recording.outputs if program.forecasts else recording.inputs
        if len(self.inputs) == len(recorded_inputs) and _has_default_names(self.inputs):
            program = replace(program, inputs=recorded_inputs)
        if len(self.outputs) == len(recording.outputs) and _has_default_names(self.outputs):
            program = replace(program, outputs=recording.outputs)
        return replace(self, program=program)

    def summarise_calibration(self) -> Model:
        """Return this model as a file holds it: with the statistics of its calibration input, and no sample of it."""
        return replace(self, calibration=self.calibration and summarise_calibration(self.program, self.calibration))

    def to_control(self) -> control.StateSpace:
        """Return a linear model as a discrete python-control system, in deviations from its operating point."""
        import control  # slow to import

        if not self.program.linear:
            raise ModelError(
                f"this {self.kind} model is not linear: vibroc.compile(model).to_control() gives a nonlinear system, "
                "which control.linearize takes"
            )
        labels = make_labels((*self.inputs, *self.outputs))
        input_labels, output_labels = labels[: len(self.inputs)], labels[len(self.inputs) :]
        return control.ss(
            *dynamics.linearise_program(self.program), self.dt, inputs=input_labels, outputs=output_labels
        )

    def serialise_model(self, quantised: Program | None = None) -> bytes:
        """Return the bytes of a model file."""
        calibration = self.summarise_calibration().calibration
        return storage.pack_archive(ModelFile(self.program, self.kind, calibration, self.metadata, quantised))

    def save(self, path: PathLike) -> None:
        """Write a model file. An existing file is replaced only once the new one is complete."""
        data = self.serialise_model()
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(data)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, signals)) for signals in (self.inputs, self.outputs))
        return (
            f"{self.kind} model: {inputs} -> {outputs} at {1 / self.dt:g} Hz, "
            f"{self.program.initial_state.size} states, {self.program.multiply_adds} multiply-adds a sample"
        )


def _has_default_names(signals: Sequence[Signal]) -> bool:
    """Test for the names that vibroc or python-control gives to unnamed signals, such as u, y0 and u[1]."""
    return all(re.fullmatch(r"[uy](\d*|\[\d+\])", str(signal)) for signal in signals)


def _validate_calibration(program: Program, calibration: Calibration) -> None:
    for name in (INPUT, *program.producers):
        value_range = calibration.value_ranges[name]
        if value_range.shape != (3, program.values[name].size) or not np.isfinite(value_range).all():
            raise ModelError(f"it is damaged: the range of {name!r} does not match its program")
    if (calibration.horizon or 1) < 1 or calibration.variance.shape != (len(program.outputs),):
        raise ModelError("it is damaged: its calibration does not match its program")
    statistics = calibration.input_statistics
    for table in (statistics.quantiles,) if statistics else calibration.recorded_runs or (np.zeros(0),):
        if table.shape[1:] != (len(program.inputs),) or table.dtype != np.float64 or not table.size:
            raise ModelError("it is damaged: its calibration input is missing")
        require_finite(table, program.inputs)


def restore_model(content: ModelFile) -> Model:
    """Validate the contents of a model file, and return its model."""
    program = validate_program(content.program)
    if program.is_quantised:
        raise ModelError(f"its program has format {program.format}, not float64")
    if content.calibration:
        _validate_calibration(program, content.calibration)
        program = validate_program(add_missing_supervisor(program, content.kind, content.calibration))
    return Model(program, content.kind, content.calibration, content.metadata)


def load(path: PathLike) -> Model:
    """Read a model file. This runs no code from the file, and does not import torch."""
    return storage.unpack_archive(path, ModelFile, restore_model)
