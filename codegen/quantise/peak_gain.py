"""Peak-gain bounds on the linear feedback within a program."""

from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import connected_components

from vibroc.codegen.ir.program import Linear, Program
from vibroc.core.lti import compute_gramian_factor
from vibroc.core.signals import Array


def compute_peak_gains(
    program: Program, cycle: frozenset[str], get_deviation_bound: Callable[[str], Array], horizon: int | None
) -> dict[str, Array]:
    """Return a bound on the deviation of each affine operation of `cycle`, given the bounds on its inputs.

    Where the feedback is not stable the bound holds for `horizon` samples, and without a `horizon` it is 0.
    """
    affine_ops = [op for op in program.ops if isinstance(op, Linear) and op.out in cycle]
    delays = [delay for delay in program.delays if delay.source in cycle]
    external_refs = [
        t.source for op in affine_ops for t in op.terms if program.resolve_alias(t.source.name) not in cycle
    ]
    external_refs = list(dict.fromkeys(external_refs))
    order = sum(delay.initial.size for delay in delays)
    # Each value as a matrix over (states, external signals scaled to +-1).
    basis = iter(np.split(np.eye(order + sum(ref.size for ref in external_refs)), np.cumsum(
        [*(delay.initial.size for delay in delays), *(ref.size for ref in external_refs)]
    )))  # fmt: skip
    rows = {delay.out: next(basis) for delay in delays}
    external_rows = {
        ref: np.resize(get_deviation_bound(program.resolve_alias(ref.name)), ref.start + ref.size)[ref.span, None]
        * next(basis)
        for ref in external_refs
    }
    for op in affine_ops:
        sources = (
            external_rows[t.source] if t.source in external_rows else rows[t.source.name][t.source.span]
            for t in op.terms
        )
        rows[op.out] = np.sum([term.matrix @ source for term, source in zip(op.terms, sources)], axis=0)
    transition = np.concatenate([np.concatenate([rows[d.out], rows[d.source]])[-d.initial.size :] for d in delays])
    deviation = np.concatenate(
        [
            compute_state_bounds(transition[:, :order], transition[:, order:], horizon),
            np.ones(transition.shape[1] - order),
        ]
    )
    bounds = {name: np.abs(rows[name]) @ deviation for name in cycle}
    for delay in delays:  # a result that is stored is itself a state, and has that tighter bound
        bounds[delay.source] = (rows[delay.out] @ deviation)[-program.values[delay.source].size :]
    return bounds


def compute_state_bounds(a: Array, b: Array, horizon: int | None = None) -> Array:
    """Return an upper bound on each |x| for x' = a x + b w with every |w| <= 1, or 0 if there is none.

    By Cauchy-Schwarz, sum |h[k]| <= sqrt(sum h[k]**2 / r**k * sum r**k). With r the radius of the slowest
    pole this is exact for one real pole, and about 11% high for one mode. The lower limits on r keep 1 / r**k
    small along a shift register, whose poles are at zero. For an integrator, or any block that is not stable, both sums
    end at `horizon`, and r is just above the squared radius.
    """
    bounds = np.zeros(len(a))
    count, labels = connected_components(a != 0, connection="weak")
    for component in (labels == label for label in range(count)):
        block, input_matrix = a[np.ix_(component, component)], b[component]
        radius = max(float(np.abs(np.linalg.eigvals(block)).max()), 0.5, 1 - 8 / len(block))
        if radius < 1 - 1e-9:
            ratio, series_sum = radius, 1 / (1 - radius)
        elif horizon:
            ratio = (max(radius, 1) * np.exp(1 / horizon)) ** 2
            series_sum = (ratio**horizon - 1) / (ratio - 1)
        else:
            continue
        block, (scale, _) = linalg.matrix_balance(block, permute=False, separate=True)
        for column in (input_matrix / scale[:, None]).T[input_matrix.any(axis=0)]:
            energy = np.sum(compute_gramian_factor(block / np.sqrt(ratio), column[:, None]) ** 2, axis=1)
            bounds[component] += scale * np.sqrt(energy * series_sum)
    return bounds
