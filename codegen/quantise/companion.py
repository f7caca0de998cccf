"""The companion form of float64 modes: w1' = a1 w1 + a2 w2 + u and w2' = w1.

It needs two multiplications where a rotation needs six. Its poles are sensitive to rounding, which only 53 bits allow.
"""

from copy import replace

import numpy as np

from vibroc.codegen.formats.float64 import DENORMAL_GUARD
from vibroc.codegen.ir.modal_banks import ModalBank, find_modal_banks
from vibroc.codegen.ir.program import INPUT, Clamp, Linear, Program, Term
from vibroc.core.signals import Array

MAX_CONDITION_NUMBER = 2.0**16  # of a mode's basis; its square multiplies the rounding error of 2^-53
MAX_INPUT_RATIO = 2.0**30  # of a mode's other input weights to those of its first input


def _compute_bases(bank: ModalBank) -> Array | None:
    """Return each mode's T of x = T w, or None if the bank has no well-conditioned companion form."""
    if len(bank.updates) != 2 or not bank.inputs or any(op.bias.any() for op in bank.updates):
        return None
    a, b = _get_matrices(bank)
    first = b[:, :, 0]
    second = (a * first[:, None, :]).sum(axis=2) - np.trace(a, axis1=1, axis2=2)[:, None] * first
    bases = np.stack([first, second], axis=2)
    if not (MAX_INPUT_RATIO * np.abs(first).max(axis=1) > np.abs(b).max(axis=(1, 2))).all():
        return None
    return bases if (np.linalg.cond(bases) < MAX_CONDITION_NUMBER).all() else None


def _get_matrices(bank: ModalBank) -> tuple[Array, Array]:
    """Return A and B of each mode, with shapes (modes, 2, 2) and (modes, 2, inputs)."""
    a = np.array([[bank.get_feedback_weights(row, column) for column in (0, 1)] for row in (0, 1)])
    return a.transpose(2, 0, 1), bank.get_input_weights()


def _solve_modes(bases: Array, x: Array) -> Array:
    """Return T^-1 x for `x` of shape (modes, 2, columns). Cramer's rule gives the same bits with any BLAS."""
    (p, q), (r, s) = bases.transpose(1, 2, 0)[..., None]
    return np.stack([s * x[:, 0] - q * x[:, 1], p * x[:, 1] - r * x[:, 0]], axis=1) / (p * s - q * r)[:, None]


def _transform_bank(program: Program, bank: ModalBank, readout: Linear, bases: Array) -> Program:
    a, b = _get_matrices(bank)
    inputs = [ref.slice_elements(column, 1) for ref in bank.inputs for column in range(ref.size)]
    gains, ones = _solve_modes(bases, b), np.ones(bank.mode_count)
    own_terms = {term.source.name: term.source for op in bank.updates for term in op.terms}
    first, second = (own_terms[delay.out] for delay in bank.delays)
    a1, a2 = a[:, 0, 0] + a[:, 1, 1], a[:, 0, 1] * a[:, 1, 0] - a[:, 0, 0] * a[:, 1, 1]
    terms = [[Term(a1, first), Term(a2, second), Term(ones[:, None], inputs[0])], [Term(ones, first)]]
    ops = {
        op.out: replace(op, terms=(*own, *(Term(gains[:, row, j, None], inputs[j]) for j in range(1, len(inputs)))))
        for row, (op, own) in enumerate(zip(bank.updates, terms))
    }
    c = bank.get_output_weights().T
    state_terms = [Term(c[0] * bases[:, 0, k] + c[1] * bases[:, 1, k], ref) for k, ref in enumerate((first, second))]
    other_terms = [term for term in readout.terms if term.source not in (first, second)]
    ops[readout.out] = replace(readout, terms=(*other_terms, *state_terms))
    initial = _solve_modes(bases, np.stack([delay.initial for delay in bank.delays], axis=1)[..., None])
    delays = {d.out: replace(d, initial=initial[:, k, 0], basis=bases[:, k]) for k, d in enumerate(bank.delays)}
    others = tuple(delay for delay in program.delays if delay.out not in delays)
    return replace(program, ops=program.map_ops(lambda op: [ops.get(op.out, op)]), delays=(*delays.values(), *others))


def specialise_modal_banks(program: Program, stable_ops: frozenset[str]) -> Program:
    """Return the quantised float64 `program` with its stable banks unlimited, and in companion form where possible.

    Bounded inputs keep a stable bank bounded. A tiny constant, in the input or else as a bias, keeps it from decaying
    into subnormal numbers.
    """
    for name in [bank.updates[0].out for bank in find_modal_banks(program) if bank.updates[0].out in stable_ops]:
        (bank,) = (bank for bank in find_modal_banks(program) if bank.updates[0].out == name)
        unlimited = {op.out for op in bank.updates}
        if bank.readout and all(isinstance(op, Clamp) for op in program.consumers[bank.readout.out]):
            unlimited |= {bank.readout.out} - set(program.aliases.values())
        is_guarded = bool(bank.inputs) and program.resolve_alias(bank.inputs[0].name) == INPUT
        if bank.readout and (bases := _compute_bases(bank)) is not None:
            program = _transform_bank(program, bank, bank.readout, bases)
        else:
            is_guarded = False
        ops = {
            op.out: replace(op, suppress_saturation_flag=True)
            for op in program.ops
            if isinstance(op, Linear) and op.out in unlimited
        }
        if not is_guarded:
            ops[name] = replace(ops[name], bias=ops[name].bias + DENORMAL_GUARD)
        program = replace(program, ops=tuple(ops.get(getattr(op, "out", ""), op) for op in program.ops))
    return program


def _transform_state(program: Program, state: Array, is_inverse: bool) -> Array:
    state, delays = state.copy(), [delay for delay in program.delays if delay.basis is not None]
    for pair in zip(delays[::2], delays[1::2]):
        bases = np.stack([np.asarray(delay.basis) for delay in pair], axis=1)
        x = np.stack([state[program.state_spans[delay.out]] for delay in pair], axis=1)
        result = _solve_modes(bases, x[..., None])[..., 0] if is_inverse else (bases * x[:, None]).sum(axis=2)
        for delay, column in zip(pair, result.T):
            state[program.state_spans[delay.out]] = column
    return state


def to_companion_state(program: Program, state: Array) -> Array:
    """Return the flat state of `program` for one whose modes are in the basis of the float64 model."""
    return _transform_state(program, state, is_inverse=True)


def to_modal_state(program: Program, state: Array) -> Array:
    """Return the inverse of `to_companion_state`."""
    return _transform_state(program, state, is_inverse=False)
