"""Import of python-control linear systems. A continuous one is sampled with a zero-order hold."""

from copy import replace
from typing import Any

import control
import numpy as np
from numpy.typing import ArrayLike
from scipy import signal

from vibroc.codegen.formats.validation import MAX_VALUE_SIZE
from vibroc.codegen.frontends.comparison import require_match
from vibroc.codegen.frontends.request import ImportRequest
from vibroc.codegen.frontends.transfer_function import realise_transfer_function
from vibroc.codegen.ir.program import Program, Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.lowering.sparse_terms import make_sparse_terms
from vibroc.codegen.lowering.state_space import ModalStates
from vibroc.codegen.runtime import virtual_machine
from vibroc.codegen.runtime.dynamics import validate_feedback_state_count
from vibroc.core.errors import DataError, ModelError
from vibroc.core.modal_form import balance_matrices, to_modal_form
from vibroc.core.signals import Array, make_signals


def _resolve_sample_time(system: control.LTI, dt: float | None) -> float | None:
    if not system.isdtime(strict=True) or system.dt is True:
        return dt
    if dt and abs(dt / system.dt - 1) > 1e-9:
        raise DataError(f"the system has dt = {system.dt:g} s, not {dt:g} s")
    return float(system.dt)


def _discretise_system(system: control.StateSpace, dt: float) -> control.StateSpace:
    """Return `system`, balanced and sampled, without its feedthrough."""
    matrices = *balance_matrices(system.A, system.B, system.C), np.zeros(system.D.shape)
    return control.ss(*matrices, dt) if system.isdtime(strict=True) else control.ss(*matrices, 0).sample(dt)


def _lower_system(builder: Builder, fir: Array, subsystems: dict[int, control.StateSpace]) -> Ref:
    """Add the sum of the filter `fir` and of `subsystems`, each of which gets the input delayed by its key."""
    u, depth = builder.input, len(fir) - 1
    builder.layer = "delay line"
    history = builder.add_delay_line(u, depth) if depth else u
    builder.layer = "modes"
    states = {delay: ModalStates(builder, to_modal_form(s.A, s.B, s.C)) for delay, s in subsystems.items()}
    terms: list[tuple[ArrayLike, Ref]] = [term for group in states.values() for term in group.output_terms]
    weights = fir[:0:-1].transpose(1, 0, 2).reshape(fir.shape[1], -1)
    if (indices := np.flatnonzero(weights.any(axis=0))).size:
        terms += make_sparse_terms(history, indices, weights[:, indices])
    builder.layer = "output"
    y = builder.add_linear([*terms, (fir[0], u)] if fir[0].any() or not terms else terms)
    builder.layer = "modes"
    for delay, group in states.items():
        group.connect_inputs([history.slice_elements((depth - delay) * u.size, u.size) if delay else u])
    return y


def _check_program(program: Program, fir: Array, subsystems: dict[int, control.StateSpace]) -> None:
    """Compare the responses to noise, for longer than the longest delay but not until an unstable system overflows."""
    growth_rate = np.log(max([1.0, *(np.abs(subsystem.poles()).max() for subsystem in subsystems.values())]))
    length = int(min(2000 + len(fir), 4 + min(subsystems, default=0) + 10 / max(growth_rate, 1e-9)))
    u = np.random.default_rng(0).normal(size=(length, fir.shape[2]))
    expected = signal.fftconvolve(fir, u[:, None], axes=0)[:length].sum(axis=2)
    for delay, subsystem in subsystems.items():
        delayed_u = np.pad(u, [(delay, 0), (0, 0)])[:length]
        expected += control.forced_response(subsystem, U=delayed_u.T, squeeze=False).outputs.T
    require_match(virtual_machine.run_program(program, u)[1], expected, 1e-6, "python-control")


def import_control(system: Any, request: ImportRequest) -> Program:
    if not isinstance(system, control.StateSpace | control.TransferFunction):
        raise ModelError(f"cannot import a {type(system).__name__}: give a StateSpace or a TransferFunction")
    if request.window:
        raise DataError(f"a linear system has its own state, so it takes no window, but window={request.window}")
    is_rational = isinstance(system, control.TransferFunction)
    arrays = [p for row in (*system.num, *system.den) for p in row] if is_rational else control.ssdata(system)
    if not all(np.isfinite(array).all() for array in arrays):
        raise ModelError(f"cannot import system {system.name!r}: its coefficients are not finite")
    request = replace(request, dt=_resolve_sample_time(system, request.dt))
    dt = request.require_sample_time()
    if is_rational:
        if (order := max(map(len, arrays)) - 1) > MAX_VALUE_SIZE:
            raise ModelError(f"the transfer function has order {order}; the limit is {MAX_VALUE_SIZE}")
        fir, subsystems = realise_transfer_function(system)
    else:
        validate_feedback_state_count(system.nstates)
        fir, subsystems = np.array(system.D, float)[None], {0: system} if system.nstates else {}
    subsystems = {delay: _discretise_system(subsystem, dt) for delay, subsystem in subsystems.items()}
    builder = Builder(int(system.ninputs))
    program = request.build_program(builder, _lower_system(builder, fir, subsystems))
    _check_program(program, fir, subsystems)
    inputs = make_signals(list(system.input_labels), system.ninputs, "u")
    return replace(program, inputs=inputs, outputs=make_signals(list(system.output_labels), system.noutputs, "y"))
