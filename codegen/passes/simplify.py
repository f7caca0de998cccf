"""Semantics-preserving passes on float64 programs: dead-code elimination and fusion of affine operations."""

from collections.abc import Iterable
from copy import replace

import numpy as np

from vibroc.codegen.ir.analysis import find_live_values
from vibroc.codegen.ir.program import INPUT, Linear, PrimitiveOp, Program, Ref, Term


def simplify_program(program: Program) -> Program:
    program = eliminate_dead_code(program)
    for name in list(program.producers):
        for rewrite in (_sink_input_scaling, fuse_affine_ops):
            op = program.producers.get(name)
            if isinstance(op, Linear) and (rewritten := rewrite(program, op)):
                program = eliminate_dead_code(rewritten)
    return program


def eliminate_dead_code(program: Program) -> Program:
    live = find_live_values(program, [program.output, INPUT])
    return replace(
        program,
        values={name: value for name, value in program.values.items() if name in live},
        delays=tuple(delay for delay in program.delays if delay.out in live),
        ops=program.map_ops(lambda op: [op] if op.out in live else []),
    )


def _compose_terms(outer: Term, inner: Term) -> Term:
    """Return `outer` applied to the part of `inner`'s product that it reads."""
    rows = inner.weights[outer.source.span]
    if not inner.dense:
        return Term(outer.weights * rows, inner.source.slice_elements(outer.source.start, outer.source.size))
    return Term(outer.weights @ rows if outer.dense else outer.weights[:, None] * rows, inner.source)


def _substitute_affine_op(op: PrimitiveOp, inner: Linear) -> PrimitiveOp:
    """Return `op` with `inner` inlined, if `op` is an affine consumer of it."""
    if not isinstance(op, Linear) or all(term.source.name != inner.out for term in op.terms):
        return op
    terms: dict[tuple[Ref, bool], Term] = {}
    bias = op.bias
    for term in op.terms:
        parts = [term]
        if term.source.name == inner.out:
            offset = inner.bias[term.source.span]
            bias = bias + (term.weights @ offset if term.dense else term.weights * offset)
            parts = [_compose_terms(term, part) for part in inner.terms]
        for part in parts:
            existing = terms.get((part.source, part.dense))
            terms[part.source, part.dense] = Term(existing.weights + part.weights, part.source) if existing else part
    return replace(op, terms=tuple(terms.values()), bias=bias)


def _count_operations(ops: Iterable[PrimitiveOp]) -> int:
    """Return the number of multiply-adds, plus one for each element of a result."""
    return sum(op.bias.size + sum(t.weights.size for t in op.terms) for op in ops if isinstance(op, Linear))


def fuse_affine_ops(program: Program, inner: Linear) -> Program | None:
    """Inline `inner` into its affine consumers, unless that costs more or loses its declared bound."""
    consumers = list(dict.fromkeys(program.consumers[inner.out]))
    is_materialised = inner.out == program.output or inner.out in program.aliases.values()
    if is_materialised or program.values[inner.out].bound or not all(isinstance(op, Linear) for op in consumers):
        return None
    fused = {op: _substitute_affine_op(op, inner) for op in consumers}
    if _count_operations(fused.values()) > _count_operations([inner, *consumers]):
        return None
    return replace(program, ops=program.map_ops(lambda op: [fused.get(op, op)]))


def _sink_input_scaling(program: Program, scaler: Linear) -> Program | None:
    """Keep the raw input in a delay, and scale it where the delay is read."""
    term = scaler.terms[0]
    delays = [delay for delay in program.delays if delay.source == scaler.out]
    reads_whole_input = term.source == Ref(INPUT, 0, len(program.inputs))
    if not (delays and reads_whole_input and len(scaler.terms) == 1 and not term.dense and term.weights.all()):
        return None
    if not all(isinstance(op, Linear) for op in program.consumers[scaler.out]):
        return None
    for delay in delays:
        gain, offset = np.tile(term.weights, delay.depth), np.tile(scaler.bias, delay.depth)
        scaled = Linear(delay.out, (Term(gain, Ref(delay.out, 0, gain.size)),), offset)
        raw = replace(delay, source=INPUT, initial=(delay.initial - offset) / gain)
        fused = {op: _substitute_affine_op(op, scaled) for op, _ in program.iterate_ops()}
        program = replace(
            program,
            ops=tuple(fused.values()),
            delays=tuple(raw if other is delay else other for other in program.delays),
        )
    return program
