"""Any plant or controller, behind the two entry points that the loop's C calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import control
import numpy as np

from vibroc.codegen.executable import Executable
from vibroc.codegen.model.model import Model
from vibroc.codegen.runtime import virtual_machine
from vibroc.codegen.runtime.toolchain import FFI
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array, make_labels
from vibroc.sim.adapter import CompiledSystem
from vibroc.sim.structures import beam
from vibroc.sim.structures.rig import Rig
from vibroc.sim.wiring import convert_system, get_sample_time


@dataclass(frozen=True, eq=False)
class Block:
    """One instance in its initial state. `functions` has `vibroc__step` and `vibroc__output`, which take `state`."""

    functions: Any
    state: Any
    inputs: Sequence[str]
    outputs: Sequence[str]
    dt: float
    has_feedthrough: bool
    model: Model | None = None
    executable: Executable | None = None
    state_owner: Any = None  # keeps alive the memory that `state` points to
    exceptions: list[BaseException] = field(default_factory=list)  # raised by Python callbacks within the loop

    @property
    def is_compiled(self) -> bool:
        return self.executable is not None

    @property
    def has_supervisor(self) -> bool:
        return self.is_compiled and self.model is not None and self.model.program.supervisor is not None


def create_block(source: Any, role: str, dt: float | None = None) -> Block:
    """Return a new instance of `source`. One that has no sample time gets `dt`. `role` names it in errors."""
    if isinstance(source, Executable):
        record, functions = source.library.create_state(source.prepare_state()), source.library.functions
        labels, has_feedthrough = source.signal_labels, source.program.feedthrough
        return Block(
            functions, FFI.from_buffer(record), *labels, source.dt, has_feedthrough, source.model, source, record
        )
    if isinstance(source, Rig) and (source.actuator or source.sensor):
        raise ModelError("a rig's nonlinear functions cannot run in the loop: give a model fitted to its recordings")
    if isinstance(source, CompiledSystem):
        return create_block(source.compiled, role, dt)
    if isinstance(source, control.NonlinearIOSystem) and not isinstance(source, control.StateSpace):
        if not isinstance(source.params.get("beam"), beam.Beam):
            return _create_python_block(source, role, dt)
        source = source.params["beam"]
    if isinstance(source, beam.Beam):
        names = make_labels(beam.INPUTS), make_labels(beam.OUTPUTS)
        return Block(beam.load_beam_library(), FFI.from_buffer(source.record()), *names, source.dt, False)
    model = convert_system(source, dt, role)
    interface = make_labels(model.inputs), make_labels(model.outputs), model.dt
    if model.program.loops or model.program.supervisor:
        raise ModelError(f"this {role} runs in a loop only as C: pass it through vibroc.compile first")
    machine, functions = virtual_machine.VirtualMachine(model.program), virtual_machine.load_virtual_machine()
    return Block(functions, machine.machine, *interface, model.program.feedthrough, model, state_owner=machine)


@dataclass(frozen=True)
class _Callbacks:
    vibroc__step: Any
    vibroc__output: Any


def _create_python_block(system: control.NonlinearIOSystem, role: str, default_dt: float | None) -> Block:
    dt = get_sample_time(system) or (default_dt if system.dt is True or not system.nstates else None)
    if dt is None:
        raise ModelError(f"the {role} needs a sample time: a nonlinear python-control system must be discrete")
    state, time, exceptions = np.zeros(system.nstates or 0), 0.0, []

    def view_array(pointer: Any, size: int) -> Array:
        return np.frombuffer(FFI.buffer(pointer, 8 * size))

    def create_callback(function: Callable[[Array], Array]) -> Any:
        def call_function(_: Any, u: Any, y: Any) -> int:
            try:
                view_array(y, system.noutputs)[:] = function(view_array(u, system.ninputs).copy())
            except BaseException as error:  # it cannot propagate through C, and NaN stops the loop
                exceptions.append(error)
                view_array(y, system.noutputs)[:] = np.nan
            return 0

        return FFI.callback("int(void *, void *, void *)", call_function)

    def compute_output(u: Array) -> Array:
        return np.asarray(system.output(time, state, u))

    def advance_state(u: Array) -> Array:
        nonlocal state, time
        y = compute_output(u).copy()
        state, time = system.dynamics(time, state, u) if state.size else state, time + dt
        return y

    functions = _Callbacks(create_callback(advance_state), create_callback(compute_output))
    at_zero, at_one = (compute_output(np.full(system.ninputs, value)) for value in (0.0, 1.0))
    has_feedthrough = not np.array_equal(at_zero, at_one)
    names = list(system.input_labels), list(system.output_labels)
    return Block(functions, FFI.NULL, *names, dt, has_feedthrough, exceptions=exceptions)
