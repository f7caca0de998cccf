"""The modes of a rectangular orthotropic Kirchhoff plate, by Rayleigh-Ritz on Legendre polynomials."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike
from scipy import linalg

from vibroc.core.signals import Array


@dataclass(frozen=True)
class Axis:
    """Orthonormal polynomials over one side, alternately even and odd. With `is_pinned` they vanish at its ends."""

    length: float
    term_count: int
    is_pinned: bool

    @cached_property
    def _coefficients(self) -> Array:
        degree_count = self.term_count + 2 * self.is_pinned
        norms = np.sqrt(self.length / (2 * np.arange(degree_count) + 1))[:, None]
        basis = np.eye(degree_count, self.term_count) - self.is_pinned * np.eye(degree_count, self.term_count, -2)
        return linalg.solve_triangular(linalg.cholesky((norms * basis).T @ (norms * basis)), basis.T, trans="T").T

    def evaluate_basis(self, x: ArrayLike, derivative: int = 0) -> Array:
        """Return a derivative of each polynomial at `x`, with shape (points, terms)."""
        coefficients = legendre.legder(self._coefficients, derivative, 2 / self.length)
        return np.asarray(legendre.legval(2 * np.atleast_1d(x) / self.length - 1, coefficients)).T

    def compute_mean(self, centre: float, width: float, derivative: int = 0) -> Array:
        """Return each polynomial's mean over an interval, whose `width` may be 0."""
        points, weights = legendre.leggauss(self.term_count)
        return weights / 2 @ self.evaluate_basis(centre + points * width / 2, derivative)

    def integrate_products(self, first: int, second: int) -> Array:
        """Return the Gram matrix of the derivatives of orders `first` and `second`."""
        points, weights = legendre.leggauss(self.term_count + 2)
        x = (points + 1) * self.length / 2
        return (self.evaluate_basis(x, first).T * weights * self.length / 2) @ self.evaluate_basis(x, second)


def compute_modes(axis1: Axis, axis2: Axis, d11: float, d22: float, d12: float, d66: float) -> tuple[Array, Array]:
    """Return the squared angular frequencies in increasing order, and a column of orthonormal coefficients for each."""
    energy_terms = [(d11, 2, 2, 0, 0), (d22, 0, 0, 2, 2), (4 * d66, 1, 1, 1, 1), (d12, 2, 0, 0, 2), (d12, 0, 2, 2, 0)]
    stiffness = sum(
        d * np.kron(axis1.integrate_products(a, b), axis2.integrate_products(c, e)) for d, a, b, c, e in energy_terms
    )
    eigenvalues, eigenvectors = np.empty(axis1.term_count * axis2.term_count), np.zeros_like(stiffness)
    first, second = np.divmod(np.arange(len(eigenvalues)), axis2.term_count)
    for parity in product((0, 1), repeat=2):  # the four symmetry classes are uncoupled
        in_class = (first % 2 == parity[0]) & (second % 2 == parity[1])
        eigenvalues[in_class], eigenvectors[np.ix_(in_class, in_class)] = linalg.eigh(
            np.asarray(stiffness)[np.ix_(in_class, in_class)], driver="evd"
        )
    order = np.argsort(eigenvalues, kind="stable")
    return eigenvalues[order], eigenvectors[:, order]
