"""The modal form of a discrete state-space system. Its poles are insensitive to coefficient rounding."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from vibroc.core.signals import Array

MAX_BALANCING_GROWTH = 1e3  # of the product of the norms of A, B and C


@dataclass(frozen=True)
class ModalForm:
    """x' = diag(poles) x + b u and y = Re(c x), with one of each conjugate pair, in parallel with a real block.

    The block holds the poles that are too close together to be diagonalised accurately.
    """

    poles: Array
    b: Array
    c: Array
    block: tuple[Array, Array, Array] | None = None

    def to_matrices(self) -> tuple[Array, Array, Array]:
        """Return the same system as real (A, B, C)."""
        parts = [
            (
                np.array([[pole.real, -pole.imag], [pole.imag, pole.real]]),
                np.array([b.real, b.imag]),
                np.c_[c.real, -c.imag],
            )
            if pole.imag
            else (np.array([[pole.real]]), b.real[None], c.real[:, None])
            for pole, b, c in zip(self.poles, self.b, self.c.T)
        ]
        a, b, c = zip(*parts, *filter(None, [self.block]))
        return linalg.block_diag(*a), np.vstack(b), np.hstack(c)


def balance_matrices(a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
    """Scale the states so that the rows and columns of `a` have similar norms, unless that amplifies rounding errors.

    It does so where rounding errors close a chain of delays into a cycle.
    """
    if not len(a):
        return a, b, c
    balanced_a, (scale, _) = linalg.matrix_balance(a, permute=False, separate=True)
    balanced = balanced_a, b / scale[:, None], c * scale
    before, after = (np.prod([np.abs(matrix).max(initial=0) for matrix in system]) for system in ((a, b, c), balanced))
    return (a, b, c) if after > MAX_BALANCING_GROWTH * before else balanced


def _find_clustered_poles(poles: Array, cluster_tolerance: float) -> Array:
    """Return a mask of the poles whose modal response would nearly cancel that of a neighbour."""
    distance = np.abs(poles[:, None] - poles) + np.diag(np.full(len(poles), np.inf))
    return (distance < cluster_tolerance * (np.abs(1 - np.abs(poles)) + 4e-4)).any(axis=1)


def to_modal_form(a: Array, b: Array, c: Array, cluster_tolerance: float = 0.05) -> ModalForm:
    """Poles closer together than `cluster_tolerance` times their distance from the unit circle stay in the block."""
    if not len(a):
        return ModalForm(np.zeros(0), b, c)
    # A fast sample rate puts every pole near 1. Working on a - I keeps their distances accurate.
    centre = float(np.trace(a) > len(a) / 2)
    shifted, b, c = balance_matrices(a - centre * np.eye(len(a)), b, c)
    eigenvalues, left, right = linalg.eig(shifted, left=True)
    is_ill_conditioned = np.abs(np.sum(left.conj() * right, axis=0)) < 1e-7
    is_clustered = _find_clustered_poles(eigenvalues + centre, cluster_tolerance) | is_ill_conditioned

    def is_separable(real: float, imaginary: float) -> bool:
        return not is_clustered[np.abs(eigenvalues - complex(real, imaginary)).argmin()]

    schur, basis, count = linalg.schur(shifted, sort=is_separable)
    b, c, block = basis.T @ b, c @ basis, None
    if count < len(a):
        head, tail = slice(count), slice(count, None)
        coupling = np.zeros((0, len(a)))
        if count:
            coupling = linalg.solve_sylvester(schur[head, head], -schur[tail, tail], -schur[head, tail])
        block = (
            schur[tail, tail] + centre * np.eye(len(a) - count),
            b[tail],
            c[:, tail] + c[:, head] @ coupling,
        )
        if not count:  # the given basis may be sparse, and is no worse
            block = (shifted + centre * np.eye(len(a)), basis @ b, c @ basis.T)
        b, c = b[head] - coupling @ b[tail], c[:, head]
    eigenvalues, vectors = np.linalg.eig(schur[:count, :count])
    is_upper_half = eigenvalues.imag >= 0
    weight = np.where(eigenvalues.imag > 0, 2, 1)
    return ModalForm(
        eigenvalues[is_upper_half] + centre,
        np.linalg.solve(vectors, b)[is_upper_half],
        (c @ vectors * weight)[:, is_upper_half],
        block,
    )
