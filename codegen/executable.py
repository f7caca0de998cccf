"""A quantised program with its C, built for this machine and callable."""

import warnings
from collections.abc import Mapping
from copy import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from vibroc.codegen import supervisor
from vibroc.codegen.emit.source import emit_source
from vibroc.codegen.ir.parameters import Parameter
from vibroc.codegen.ir.program import Program
from vibroc.codegen.ir.supervision import TRIP_CAUSE_SHIFT, TRIP_CAUSES, TRIPPED
from vibroc.codegen.ir.supervisor_parameters import EXCITATION
from vibroc.codegen.library import Library
from vibroc.codegen.model.model import Model
from vibroc.codegen.model.system import SystemBase
from vibroc.codegen.quantise import accuracy
from vibroc.codegen.quantise.calibration import Calibration
from vibroc.codegen.runtime.control_schedule import Schedule, broadcast_setting, create_schedule, find_parameter_indices
from vibroc.codegen.runtime.forecasting import run_forecast
from vibroc.codegen.runtime.toolchain import FFI
from vibroc.core.errors import DataError, LoopWarning, SaturationWarning
from vibroc.core.signals import Array, as_samples, make_labels


class Executable(SystemBase):
    """`program` is the quantised form of the calibrated `model`. `simulate` leaves `step`'s state unchanged."""

    def __init__(self, model: Model, program: Program, name: str, snr_db: float, vector: bool = True) -> None:
        assert model.calibration is not None
        self.model, self.program, self.name, self.snr_db, self._vector = model, program, name, snr_db, vector
        self.calibration: Calibration = model.calibration
        subject = f"An excitation generator ({info})" if (info := model.excitation_info) else f"A {model.kind} model"
        self.source = emit_source(program, name, f"{subject} in {program.format} format.")
        self.library = Library(program, self.source, vector)
        self._state = self._latest_state = self.library.create_state()
        self._parameter_values: dict[int, float] = {}  # by index in `program.all_parameters`
        self._u, self._y = np.zeros(len(self.inputs)), np.zeros(len(self.outputs))
        self._step_function = self.library.functions.vibroc__step
        self._step_arguments = tuple(map(FFI.from_buffer, (self._state, self._u, self._y)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy loads the library again, from the build cache, and has its own state."""
        arguments = self.model, self.program, self.name, self.snr_db, self._vector
        return type(self), arguments, (self._state, self._latest_state, self._parameter_values)

    def __setstate__(self, states: tuple[Array, Array, dict[int, float]]) -> None:
        self._state[:], self._latest_state, self._parameter_values = states[0], states[1].copy(), dict(states[2])

    def simulate_from_float_state(self, u: Array, float_state: Array | None) -> Array:
        """Return the outputs from a state of the float64 model, with the safety supervisor unable to trip."""
        state = accuracy.quantise_state(self.model.program, self.program, float_state)
        return self.library.run(self.library.create_state(supervisor.disable_monitoring(self.program, state)), u)[0]

    @cached_property
    def signal_labels(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The python-control labels of the inputs and of the outputs."""
        return tuple(make_labels(self.inputs)), tuple(make_labels(self.outputs))

    def get_start_window_length(self) -> int:
        return self.model.get_start_window_length()

    def quantise_start_state(self, start: Any) -> Array | None:
        """Return the stored state at the end of the recording `start`, or None without one."""
        if start is None:
            return None
        return accuracy.quantise_state(self.model.program, self.program, self.model.estimate_state(start))

    def prepare_state(self, start: Any = None, schedule: Schedule | None = None) -> Array | None:
        """Return the flat state that a run begins with, parameters included, or None for the initial state."""
        state = self.quantise_start_state(start)
        if not (schedule or self._parameter_values):
            return state
        state = self.program.initial_state if state is None else state
        state = supervisor.set_parameters(self.program, state, self._parameter_values, at_once=True)
        return schedule.prepare_state(self.program, state) if schedule else state

    @property
    def parameters(self) -> dict[str, Parameter]:
        """A controller's run-time parameters by name, each with its `default`, `low`, `high` and `unit`."""
        return {p.name: p for p in self.program.all_parameters if p.group != EXCITATION}

    def get_parameter(self, name: str) -> float | Array:
        """Return the value that `set_parameter` stored, or the initial one. A group gives an array."""
        values = []
        for index in find_parameter_indices(self.program, name):
            parameter = self.program.all_parameters[index]
            initial_value = self.program.parameter_values.get(parameter.name, parameter.default)
            values.append(self._parameter_values.get(index, initial_value))
        return values[0] if len(values) == 1 else np.array(values)

    def set_parameter(self, name: str, value: Any) -> bool:
        """Set a parameter, or a group to one value or one each, for `step` and for later runs and exports.

        A value outside its range is clamped, with a `LoopWarning`. Returns whether that happened.
        """
        indices = find_parameter_indices(self.program, name)
        if indices[0] < len(self.outputs):
            raise DataError(f"{name} is a signal, not a parameter: pass excitation= to step or simulate")
        values, is_clamped = broadcast_setting(name, value, 1, len(indices))[0], False
        if not np.isfinite(values).all():
            raise DataError(f"{name} must be finite, not {value!r}")
        for index, requested in zip(indices, values.tolist()):
            p = self.program.all_parameters[index]
            clamped = min(max(requested, p.low), p.high)
            self._parameter_values[index] = clamped = float(np.floor(clamped + 0.5) if p.is_integer else clamped)
            if self.library.functions.vibroc__set(FFI.from_buffer(self._state), index, requested):
                message = f"{p.name}={requested:g} is outside {p.low:g} to {p.high:g}, and was clamped to {clamped:g}"
                warnings.warn(message, LoopWarning, stacklevel=2)
                is_clamped = True
        return is_clamped

    def bind_parameters(self) -> Self:
        """Return the executable whose C starts with the values that `set_parameter` stored."""
        if not self._parameter_values:
            return self
        values = {self.program.all_parameters[index].name: value for index, value in self._parameter_values.items()}
        program = replace(self.program, parameter_values=self.program.parameter_values | values)
        return type(self)(self.model, program, self.name, self.snr_db, self._vector)

    @property
    def saturated_samples(self) -> int:
        return int(self._latest_state["saturated_steps"][0])

    @property
    def invalid_samples(self) -> int:
        return int(self._latest_state["invalid_steps"][0])

    @property
    def tripped(self) -> bool:
        """Whether a controller's safety supervisor is tripped, after the latest `simulate` or `step`."""
        return self.trip_cause is not None

    @property
    def trip_cause(self) -> str | None:
        """Why the safety supervisor is tripped, or None if it is not."""
        if not self.program.has_supervisor:
            return None
        return supervisor.get_trip_cause(self.program, self._latest_state[supervisor.STATE_FIELD][0])

    def operate(self, enable: bool = True, gain: float = 1.0, reset: bool = False) -> None:
        """Set a controller's safety supervisor for the steps that follow. `reset` clears a trip."""
        if schedule := create_schedule(self.program, 1, enable=enable, gain=gain, reset=reset):
            schedule.warn_of_clamping(self.program, stacklevel=2)
            enable, gain, reset = schedule.controls[0].tolist()
            self.library.functions.vibroc__operate(FFI.from_buffer(self._state), bool(enable), gain, bool(reset))

    def simulate(
        self,
        u: Any,
        start: Any = None,
        *,
        enable: Any = None,
        gain: Any = None,
        reset: Any = None,
        excitation: Any = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> Array:
        """Return the free run of the C, as in `Model.simulate`. It warns if anything saturates or trips.

        A controller is on from the first sample. Given `enable`, it starts off, as an export does. `enable`, `gain`,
        `reset`, `excitation` and each entry of `parameters` are one value, or one for each sample.
        """
        samples, controls = self.get_input_samples(u), {"enable": enable, "gain": gain, "reset": reset}
        schedule = create_schedule(self.program, len(samples), **controls, excitation=excitation, parameters=parameters)
        state = self.library.create_state(self.prepare_state(start, schedule))
        y, flags = self.library.run(state, samples, schedule=schedule)
        self._latest_state = state
        if schedule:
            schedule.warn_of_clamping(self.program, stacklevel=2)
        if self.program.has_supervisor and (is_tripped := (flags & TRIPPED) != 0).any():
            index = is_tripped.argmax()
            cause = TRIP_CAUSES.get(flags[index] >> TRIP_CAUSE_SHIFT)
            warnings.warn(f"{self.name} tripped at sample {index}: {cause}", LoopWarning, stacklevel=2)
        if self.saturated_samples or self.invalid_samples:
            warnings.warn(
                f"{self.name}: of {len(y)} samples, {self.saturated_samples} went beyond the calibrated range "
                f"and {self.invalid_samples} had a NaN or infinite input",
                SaturationWarning,
                stacklevel=2,
            )
        return y

    def step(self, u: Any, excitation: Any = None) -> Array:
        """Run one sample through the C, and advance its state. A controller adds `excitation` in this sample."""
        if excitation is not None:
            self._set_excitation(excitation)
            y = self.step(u)
            self._set_excitation(0.0)
            return y
        if type(u) is float and len(self._u) == 1:
            self._u[0] = u
        elif type(u) is np.ndarray and u.shape == self._u.shape and u.dtype.kind == "f":
            self._u[...] = u
        else:
            self._u[...] = as_samples(np.reshape(u, (1, -1)), "one sample of the input", len(self._u))[0]
        self._step_function(*self._step_arguments)
        self._latest_state = self._state
        return self._y.copy()

    def _set_excitation(self, excitation: Any) -> None:
        indices = find_parameter_indices(self.program, EXCITATION)
        for index, value in zip(indices, broadcast_setting(EXCITATION, excitation, 1, len(indices))[0]):
            self.library.functions.vibroc__set(FFI.from_buffer(self._state), index, value)

    def reset(self, start: Any = None) -> None:
        """Set the state of `step` to the equilibrium, or to the state at the end of the recording `start`."""
        self._state[:] = self.library.create_state(self.prepare_state(start))
        self._latest_state = self._state

    def forecast(self, past: Any, steps: int = 1) -> Array:
        """Return the C's forecast of the `steps` samples after `past`, as in `Model.forecast`."""
        state = self.library.create_state()
        return run_forecast(self.program, lambda u: self.library.run(state, u)[0], self.get_input_samples(past), steps)

    def __repr__(self) -> str:
        cost = self.source.cost
        return (
            f"{self.name}: {self.model.kind} model as {self.program.format} C ({self.library.kernels} kernels), "
            f"{self.snr_db:.1f} dB against float, {cost.multiply_adds} multiply-adds a sample, "
            f"{cost.constant_bytes} bytes of constants"
        )
