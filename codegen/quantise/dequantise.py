"""The effect of weight quantisation on a program and on its modes."""

from copy import replace
from dataclasses import dataclass

import numpy as np

from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.ir.analysis import find_linear_cycles
from vibroc.codegen.ir.program import Linear, Program, Term
from vibroc.codegen.quantise.section_states import dequantise_sections
from vibroc.codegen.runtime import dynamics


def dequantise_terms(op: Linear, quantised: Program) -> tuple[Term, ...]:
    """Return the terms of the float64 `op`, with the weights that `quantised` applies."""
    if quantised.input_type == "f64":  # scaling by powers of two is exact
        return op.terms
    rounded = quantised.producers[op.out]
    assert isinstance(rounded, Linear)
    rows = np.asarray(quantised.values[op.out].exponent) - rounded.shift
    terms = []
    for term, stored in zip(op.terms, rounded.terms):
        weights = stored.weights.astype(np.float64)
        for added in rounded.terms[len(op.terms) :]:  # float32 adds a state's own value separately
            if not get_format(quantised).is_integer and added.source == stored.source:
                weights = weights + (added.matrix if stored.dense else added.weights)
        columns = np.asarray(quantised.values[stored.source.name].exponent)[stored.source.span]
        terms.append(Term(np.ldexp(weights, (rows[:, None] if term.dense else rows) - columns), term.source))
    return tuple(terms)


@dataclass(frozen=True)
class ModeDrift:
    """A mode of the float64 program, and the relative changes that rounding the weights makes to it."""

    frequency_hz: float
    damping: float
    frequency_drift: float
    damping_drift: float


def dequantise_weights(program: Program, quantised: Program) -> Program:
    """Return the float64 `program`, with the weights that `quantised` applies."""
    terms = dequantise_sections(program, quantised)
    ops = program.map_ops(
        lambda op: [
            replace(op, terms=terms.get(op.out) or dequantise_terms(op, quantised)) if isinstance(op, Linear) else op
        ]
    )
    return replace(program, ops=ops)


def compute_quantised_modes(program: Program, quantised: Program) -> list[dynamics.Mode]:
    """Return the modes with the quantised weights. A program without linear feedback has no structural modes."""
    return dynamics.compute_modes(dequantise_weights(program, quantised)) if find_linear_cycles(program) else []


def compute_mode_drift(program: Program, quantised: Program) -> list[ModeDrift]:
    rounded = compute_quantised_modes(program, quantised)
    exact = dynamics.compute_modes(program) if find_linear_cycles(program) else []
    return [ModeDrift(mode.frequency_hz, mode.damping, *dynamics.compute_mode_change(mode, rounded)) for mode in exact]
