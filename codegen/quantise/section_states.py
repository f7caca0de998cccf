"""Converts states and weights between second-order sections and the modes of the float64 model."""

from collections.abc import Iterator

import numpy as np

from vibroc.codegen.formats.fixed_point import join_words, split_words
from vibroc.codegen.formats.sections import MAX_OPERAND, analyse_dynamics
from vibroc.codegen.ir.program import Linear, Program, Ref, Term
from vibroc.codegen.ir.sections import SectionBank, find_section_banks
from vibroc.core.signals import Array


def _iterate_origins(program: Program, bank: SectionBank) -> Iterator[tuple[tuple[str, ...], slice]]:
    """Yield the delays of each bank of the float64 `program`, and the sections that hold its modes."""
    start = 0
    for names in bank.update.origins:
        yield names, slice(start, start := start + program.values[names[0]].size)


def store_section_states(program: Program, quantised: Program, state: Array, stored: Array) -> None:
    """Write the modes of the float64 `state` to the flat state `stored`. Each is limited to its section's range."""
    deviation = state - program.initial_state
    for bank in find_section_banks(quantised):
        x, operands = np.zeros((bank.section_count, 2)), np.zeros((2, bank.padded_count))
        for names, span in _iterate_origins(program, bank):
            x[span, : len(names)] = np.column_stack([deviation[program.state_spans[name]] for name in names])
        p, q = (np.linalg.pinv(bank.update.basis) @ x[:, :, None])[:, :, 0].T
        dynamics = analyse_dynamics(bank.update.weights, bank.read.shift)
        assert dynamics is not None
        operands[:, : len(x)] = np.array([p, q]) / np.maximum(dynamics.compute_amplitude(p, q) / MAX_OPERAND, 1)
        words = split_words(np.ldexp(operands, bank.read.shift).astype(np.int64).ravel())
        stored[quantised.state_spans[bank.read.source.name]] = words


def read_section_states(program: Program, quantised: Program, stored: Array) -> dict[str, tuple[Array, Array]]:
    """Return the deviation from the equilibrium, and the full scale, of each float64 delay that sections hold."""
    results = {}
    for bank in find_section_banks(quantised):
        states = join_words(stored[quantised.state_spans[bank.read.source.name]].astype(np.int64))
        operands = np.ldexp(states.reshape(2, -1)[:, : bank.section_count].T, -bank.read.shift)
        x = (bank.update.basis * operands[:, None]).sum(axis=2)
        full_scale = 2.0**31 * np.abs(bank.update.basis).max(axis=2)
        for names, span in _iterate_origins(program, bank):
            for k, name in enumerate(names):
                results[name] = x[span, k], full_scale[span, k]
    return results


def dequantise_term(op: Linear, term: Term, quantised: Program) -> Term:
    """Return `term` of the quantised `op` with its weights in physical units."""
    rows = np.asarray(quantised.values[op.out].exponent) - op.shift
    columns = np.asarray(quantised.values[term.source.name].exponent)[term.source.span]
    return Term(np.ldexp(term.weights.astype(float), (rows[:, None] if term.dense else rows) - columns), term.source)


def dequantise_sections(program: Program, quantised: Program) -> dict[str, tuple[Term, ...]]:
    """Return the terms that `quantised` applies, for each float64 operation that became sections or reads them."""
    results: dict[str, tuple[Term, ...]] = {}
    for bank in find_section_banks(quantised):
        weights, basis, readout = np.ldexp(bank.update.weights, -bank.read.shift), bank.update.basis, bank.readout
        inverse, (coupling, damping) = np.linalg.pinv(basis), weights[:, :2].T
        change = np.array([[0 * coupling, coupling], [-coupling, -damping]]).transpose(2, 0, 1)
        a = basis @ inverse + basis @ change @ inverse
        b = basis @ weights[:, 2:].reshape(len(weights), -1, 2).transpose(0, 2, 1)
        b_parts = np.split(b, np.cumsum([ref.size for ref in bank.inputs[:-1]]), axis=2)
        terms = [dequantise_term(readout, term, quantised) for term in readout.terms]
        c = np.stack([term.weights.T for term in terms if term.source in bank.operand_refs], axis=2) @ inverse
        results.setdefault(readout.out, tuple(term for term in terms if term.source.name in program.values))
        for names, span in _iterate_origins(program, bank):
            refs = [Ref(name, 0, program.values[name].size) for name in names]
            for row, ref in enumerate(refs):
                inputs = (
                    Term(np.ldexp(part[span, row], -np.asarray(quantised.values[u.name].exponent)[u.span]), u)
                    for part, u in zip(b_parts, bank.inputs)
                )
                feedback = (Term(a[span, row, column], state) for column, state in enumerate(refs))
                results[program.aliases[ref.name]] = (*feedback, *inputs)
                results[readout.out] += (Term(c[span, :, row].T, ref),)
    return results
