"""Equilibrium, linearisation and modes of a float64 program at its operating point."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass, field

import numpy as np

from vibroc.codegen.ir.analysis import find_live_values
from vibroc.codegen.ir.program import INPUT, Program
from vibroc.codegen.runtime import interpreter, virtual_machine
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

MAX_FEEDBACK_STATES = 2048
MAX_OSCILLATORY_DAMPING = 0.7
_COMPLEX_STEP = 1e-30


def _compute_jacobians(program: Program, columns: Array) -> tuple[Array, Array]:
    """Return the complex-step Jacobians of the next state and the output, for `columns` of (state, input)."""
    point = np.concatenate([program.initial_state, program.operating_point])
    perturbed = np.tile(point.astype(complex), (len(columns), 1))
    perturbed[np.arange(len(columns)), columns] += 1j * _COMPLEX_STEP
    order = program.initial_state.size
    states, y, _ = interpreter.step_batch(program, perturbed[:, :order], perturbed[:, order:])
    return states.imag.T / _COMPLEX_STEP, y.imag.T / _COMPLEX_STEP


def linearise_program(program: Program) -> tuple[Array, Array, Array, Array]:
    """Return (A, B, C, D) at the initial state and the operating point."""
    order = program.initial_state.size
    ab, cd = _compute_jacobians(program, np.arange(order + len(program.inputs)))
    return ab[:, :order], ab[:, order:], cd[:, :order], cd[:, order:]


def validate_feedback_state_count(state_count: int) -> None:
    if state_count > MAX_FEEDBACK_STATES:
        raise ModelError(f"the model has {state_count} states in feedback; the limit is {MAX_FEEDBACK_STATES}")


def find_feedback_states(program: Program) -> Array:
    """Return the indices of the states that depend on themselves. The other states only add poles at z = 0."""
    spans = [program.state_spans[d.out] for d in program.delays if d.out in find_live_values(program, [d.source])]
    indices = np.concatenate([np.zeros(0, int), *(np.arange(span.start, span.stop) for span in spans)])
    validate_feedback_state_count(len(indices))
    return indices


def _compute_feedback_matrix(program: Program) -> tuple[Array, Array]:
    """Return the indices of the feedback states, and their submatrix of A."""
    indices = find_feedback_states(program)
    return indices, _compute_jacobians(program, indices)[0][indices] if len(indices) else np.zeros((0, 0))


def compute_equilibrium_residual(program: Program) -> Array:
    """Return the change of the initial state in one step at the operating point."""
    state = program.initial_state
    return interpreter.step_batch(program, state[None], program.operating_point[None])[0][0] - state


def is_at_equilibrium(program: Program) -> bool:
    """The tolerance allows for rounding error, which a large offset on a small signal magnifies."""
    magnitude = np.abs(program.initial_state)
    tolerance = 1e-7 * (magnitude + 1e-3 * magnitude.max(initial=0))
    return bool((np.abs(compute_equilibrium_residual(program)) <= tolerance).all())


def _advance_initial_state(program: Program, sample_count: int) -> Program:
    """Return `program` with the state that it has after `sample_count` samples at its operating point."""
    u = np.tile(program.operating_point, (sample_count, 1))
    return program.replace_initial_state(virtual_machine.run_program(program, u)[0])


def _apply_newton_step(program: Program) -> Program:
    """Return `program` with its feedback states moved by one Newton step towards an equilibrium."""
    (indices, a), state = _compute_feedback_matrix(program), program.initial_state
    if np.isfinite(a).all():
        residual = np.nan_to_num(compute_equilibrium_residual(program)[indices])
        state[indices] += np.linalg.lstsq(np.eye(len(a)) - a, residual, 1e-12)[0]
    return program.replace_initial_state(state)


def start_at_equilibrium(program: Program, operating_point: Array) -> Program:
    """Return `program`, starting at its equilibrium for a constant input. Without one the initial state is kept."""
    program = replace(program, operating_point=np.array(operating_point, np.float64))
    if all(delay.source == INPUT for delay in program.delays):
        return program.replace_initial_state(np.resize(program.operating_point, program.initial_state.size))
    depth = sum(delay.depth for delay in program.delays)
    settled = program
    with np.errstate(all="ignore"):
        for sample_count in (1000, 30_000) if program.recurrent and not program.linear else (0,):
            refined = settled = _advance_initial_state(settled, depth + sample_count)
            for _ in range(4):
                if not np.isfinite(refined.initial_state).all():
                    return program
                if not compute_equilibrium_residual(refined).any():
                    break
                refined = _advance_initial_state(_apply_newton_step(refined), depth)
            if is_at_equilibrium(refined) and (program.linear or compute_spectral_radius(refined) <= 1):
                return refined
    return program


def compute_steady_output(program: Program, u: Array) -> Array:
    """Return the output at the equilibrium, stable or not, for the constant input `u` nearest the initial state."""
    program, depth = replace(program, operating_point=u), sum(delay.depth for delay in program.delays)
    for _ in range(6):
        state, y = virtual_machine.run_program(_apply_newton_step(program), np.tile(u, (depth + 1, 1)))
        program = program.replace_initial_state(state)
    return np.asarray(y[-1])


def compute_poles(program: Program) -> Array:
    """An adaptive controller or a generator has no linearisation, and so no poles."""
    if program.is_adaptive:
        return np.zeros(0, complex)
    return np.linalg.eigvals(_compute_feedback_matrix(program)[1]).astype(complex)


def compute_spectral_radius(program: Program) -> float:
    """Return the largest magnitude of a pole."""
    return float(np.abs(compute_poles(program)).max(initial=0))


@dataclass(frozen=True)
class Mode:
    """A pair of complex poles. Modes are equal if their `frequency_hz` and `damping` are.

    Attributes
    ----------
    frequency_hz, damping
        The undamped natural frequency and the damping ratio.
    shape
        The mode shape, with one element for each output.
    frequency_std_hz, damping_std
        The standard deviations of the estimates, for a fitted model.
    is_structural
        Whether the poles are a resonance of the structure, and not of a filter or of the noise.
    """

    frequency_hz: float
    damping: float
    shape: Array | None = field(default=None, compare=False, repr=False)
    frequency_std_hz: float | None = field(default=None, compare=False)
    damping_std: float | None = field(default=None, compare=False)
    is_structural: bool = field(default=True, compare=False)

    def format_stds(self) -> list[str]:
        """Return " ± " and one digit of the deviations of the frequency and of the damping in percent, where known."""
        stds = self.frequency_std_hz, self.damping_std and 100 * self.damping_std
        return [f" ± {float(f'{std:.1g}'):g}" if std else "" for std in stds]


def compute_modes(program: Program) -> list[Mode]:
    """Return the modes with a damping ratio below `MAX_OSCILLATORY_DAMPING`, in order of frequency."""
    poles = compute_poles(program)
    continuous_poles = np.log(poles[poles.imag > 1e-9])
    modes = (Mode(float(abs(s) / (2 * np.pi * program.dt)), float(-s.real / abs(s))) for s in continuous_poles)
    return sorted((m for m in modes if m.damping < MAX_OSCILLATORY_DAMPING), key=lambda mode: mode.frequency_hz)


def compute_mode_change(mode: Mode, others: Sequence[Mode]) -> tuple[float, float]:
    """Return the relative changes in frequency and damping from `mode` to the nearest of `others`."""
    nearest = min(
        others,
        key=lambda other: np.hypot(other.frequency_hz / mode.frequency_hz - 1, other.damping - mode.damping),
        default=Mode(0.0, 1.0),
    )
    damping_change = (nearest.damping - mode.damping) / max(abs(mode.damping), 1e-6)
    return nearest.frequency_hz / mode.frequency_hz - 1, damping_change
