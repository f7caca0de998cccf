"""A compiled model as a python-control system."""

import inspect
from copy import deepcopy, replace
from types import FrameType
from typing import Any

import control
import numpy as np

from vibroc.codegen.executable import Executable
from vibroc.codegen.ir.program import BITS, Program
from vibroc.codegen.quantise.companion import to_modal_state
from vibroc.codegen.quantise.section_states import read_section_states
from vibroc.codegen.runtime import dynamics, interpreter
from vibroc.codegen.runtime.toolchain import FFI
from vibroc.core.errors import DataError
from vibroc.core.signals import Array, make_labels
from vibroc.sim.compiled_law import bind_law_parameters, linearise_with_parameters

_FINITE_DIFFERENCE_CODE = control.NonlinearIOSystem.linearize.__code__


def _find_linearisation_frame() -> FrameType | None:
    """Return the frame of python-control's finite-difference linearisation, if it is among the callers.

    An interconnection calls the same two functions of a subsystem to simulate and to linearise, and has no hook for
    derivatives. No one function serves both: differences of a quantised step are zero.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not _FINITE_DIFFERENCE_CODE:
        frame = frame.f_back
    return frame


class _StateCodec:
    """Converts between the C state and python-control's state vector.

    The vector holds each 16- or 32-bit word, less its initial value, as a fraction of full scale. So zero is the
    equilibrium, and float64 represents the state exactly.
    """

    def __init__(self, compiled: Executable) -> None:
        self._compiled, self.record = compiled, compiled.library.create_state(compiled.prepare_state())
        self._fields = [
            self.record[name][0, : span.stop - span.start].view(f"i{min(self.record[name].itemsize, 4)}")
            for name, span in compiled.library.layout.spans.items()
        ]
        self._initial_words = np.concatenate([np.zeros(0), *self._fields])
        self._full_scale = np.concatenate([[], *(np.full(len(f), 2.0 ** (8 * f.itemsize - 1)) for f in self._fields)])
        self.size = len(self._initial_words)

    def store_state(self, x: Array) -> None:
        """Write the vector `x` to `record`."""
        words, start = np.rint(x * self._full_scale + self._initial_words), 0
        for field in self._fields:
            field[:] = words[start : (start := start + len(field))]

    def read_state(self) -> Array:
        return (np.concatenate(self._fields) - self._initial_words) / self._full_scale

    def dequantise_state(self, x: Array) -> tuple[Array, Array]:
        """Return the state of the float64 model for the vector `x`, and the full scale of each element."""
        self.store_state(x)
        quantised, program = self._compiled.program, self._compiled.model.program
        state, scale = program.initial_state, np.ones(program.initial_state.size)
        flat_states = self._compiled.library.layout.flatten_records(self.record)[0], quantised.initial_state
        present, initial = (to_modal_state(quantised, flat) for flat in flat_states)
        section_states = read_section_states(program, quantised, present)
        for name, span in program.state_spans.items():
            if name in section_states:
                deviation, scale[span] = section_states[name]
                state[span] += deviation
                continue
            value, stored_span = quantised.values[name], quantised.state_spans[name]
            state[span] += value.to_real(present[stored_span]) - value.to_real(initial[stored_span])
            if value.exponent is not None:
                scale[span] = np.ldexp(1.0, value.exponent + BITS.get(value.type, 1) - 1)
        return state, scale


class CompiledSystem(control.NonlinearIOSystem):
    """Simulation calls the pure output and update functions of the C. Linearisation uses the float64 model."""

    def __init__(self, compiled: Executable) -> None:
        self.compiled, self._codec = compiled, _StateCodec(compiled)
        self._u, self._y = np.zeros(len(compiled.inputs)), np.zeros(len(compiled.outputs))
        self._pointers = [FFI.from_buffer(array) for array in (self._codec.record, self._u, self._y)]
        # While an interconnection is linearised: the nominal (x, u, y), and the Jacobians there.
        self._nominal: tuple[Array, Array, Array] = (np.zeros(0),) * 3
        self._jacobians: tuple[Array, Array] | None = None
        labels = make_labels((*compiled.inputs, *compiled.outputs))
        super().__init__(
            self._update_state if self._codec.size else None,
            self._compute_output,
            states=self._codec.size or None,
            inputs=labels[: len(self._u)],
            outputs=labels[len(self._u) :],
            dt=compiled.dt,
            name=compiled.name,
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledSystem:
        """python-control copies its systems. The copies share the library and its buffers, which hold no state."""
        duplicate = memo[id(self)] = object.__new__(type(self))
        memo.update({id(item): item for item in (self.compiled, self._codec, self._u, self._y, self._pointers)})
        duplicate.__dict__.update(deepcopy(self.__dict__, memo))
        return duplicate

    def _update_state(self, t: float, x: Array, u: Array, parameters: Any) -> Array:
        if frame := _find_linearisation_frame():
            return self._evaluate_tangent(frame, x, u)[0]
        self._codec.store_state(x)
        self._u[:] = u
        self.compiled.library.functions.vibroc__update(*self._pointers[:2])
        return self._codec.read_state()

    def _compute_output(self, t: float, x: Array, u: Array, parameters: Any) -> Array:
        if frame := _find_linearisation_frame():
            return self._evaluate_tangent(frame, x, u)[1]
        self._codec.store_state(x)
        self._u[:] = u
        self.compiled.library.functions.vibroc__output(*self._pointers)
        return self._y.copy()

    def _get_float_program(self, x: Array, u: Array) -> Program:
        """Return the float64 model at the point (x, u). A point of all zeros means the equilibrium."""
        program = bind_law_parameters(self.compiled.model.program, self.compiled)
        if not (np.any(x) or np.any(u)):
            return program
        state = self._codec.dequantise_state(x)[0]
        return replace(program.replace_initial_state(state), operating_point=np.array(u, np.float64))

    def _evaluate_tangent(self, frame: FrameType, x: Array, u: Array) -> tuple[Array, Array]:
        """Return the change of the next state, and the output, of the float64 model's tangent at the nominal point.

        python-control evaluates the nominal point last of all as `H0`, and perturbs it from then on. The tangent makes
        its differences exact for any step, even one that is beyond the range of a small signal.
        """
        change = np.zeros(self._codec.size)
        if "H0" not in frame.f_locals:
            program = self._get_float_program(x, u)
            y = interpreter.step_batch(program, program.initial_state[None], program.operating_point[None])[1][0]
            self._nominal, self._jacobians = (np.array(x), np.array(u), y), None
            return change, y
        nominal_x, nominal_u, nominal_y = self._nominal
        if self._jacobians is None:
            a, b, c, d = dynamics.linearise_program(self._get_float_program(nominal_x, nominal_u))
            scale = self._codec.dequantise_state(nominal_x)[1]
            self._jacobians = np.hstack([a * scale, b]) / scale[:, None], np.hstack([c * scale, d])
        order = len(self._jacobians[0])  # the states of error feedback and of the safety supervisor follow
        perturbation = np.r_[(x - nominal_x)[:order], u - nominal_u]
        change[:order] = self._jacobians[0] @ perturbation
        return change, nominal_y + self._jacobians[1] @ perturbation

    def linearize(
        self,
        x0: Any = 0,
        u0: Any = None,
        t: float = 0,
        params: Any = None,
        eps: float | None = None,
        copy_names: bool = False,
        **names: Any,
    ) -> control.StateSpace:
        """Return the exact linearisation of the float64 model, with its own states.

        `x0` is a state of this system or an `OperatingPoint`. `names` goes to `control.ss`, as `name=` does.
        """
        if isinstance(x0, control.OperatingPoint):
            x0, u0 = x0.states, x0.inputs if u0 is None else u0
        x, u = _broadcast_vector(x0, self._codec.size, "x0"), _broadcast_vector(u0, len(self._u), "u0")
        defaults = {"inputs": self.input_labels, "outputs": self.output_labels}
        if copy_names:
            defaults["name"] = f"{self.name}$linearized"
        return control.ss(
            *linearise_with_parameters(self._get_float_program(x, u), self.compiled), self.dt, **defaults | names
        )


def _broadcast_vector(value: Any, size: int, parameter: str) -> Array:
    vector = np.ravel(np.asarray(0 if value is None else value, np.float64))
    if vector.size != size and vector.size != 1 and vector.any():
        raise DataError(f"{parameter} has {vector.size} elements; expected {size}")
    return np.resize(vector, size)
