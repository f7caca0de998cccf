"""Dependency analyses of a program."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse.csgraph import connected_components

from vibroc.codegen.ir.program import INPUT, Linear, Program, get_operands


def find_live_values(program: Program, roots: Iterable[str]) -> set[str]:
    """Return the values that `roots` depend on, directly or through delays."""
    live: set[str] = set()
    pending = list(roots)
    while pending:
        name = pending.pop()
        if name not in live:
            live.add(name)
            if name in program.producers:
                pending.extend(ref.name for ref in get_operands(program.producers[name]))
            elif name in program.aliases:
                pending.append(program.aliases[name])
    return live


def compute_receptive_field(program: Program) -> int:
    """Return the number of earlier inputs that the output of a program without feedback depends on."""
    max_lag = {INPUT: 0} | {loop.item: loop.steps - 1 for loop in program.loops}
    for op, _ in program.iterate_ops():
        lags = []
        for ref in get_operands(op):
            delay = program.all_delays.get(ref.name)
            if delay and delay in program.delays:
                lags.append(max_lag[delay.source] + delay.depth - ref.start // program.values[delay.source].size)
            else:
                lags.append(max_lag.get(ref.name, 0))
        max_lag[op.out] = max(lags)
    return max_lag[program.output]


def find_linear_cycles(program: Program) -> list[frozenset[str]]:
    """Return the strongly connected groups of affine operations, whose cycles hold only such operations and delays."""
    affine_ops = [op for op in program.ops if isinstance(op, Linear)]
    index = {op.out: position for position, op in enumerate(affine_ops)}
    adjacency = np.zeros((len(affine_ops), len(affine_ops)), bool)
    for op in affine_ops:
        for term in op.terms:
            if (source := program.resolve_alias(term.source.name)) in index:
                adjacency[index[op.out], index[source]] = True
    component_count, labels = connected_components(adjacency, connection="strong")
    groups = (np.flatnonzero(labels == label) for label in range(component_count))
    return [frozenset(affine_ops[i].out for i in group) for group in groups if adjacency[np.ix_(group, group)].any()]
