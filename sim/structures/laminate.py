"""The modal equation of a laminated cantilever, from Reddy's third-order shear theory and Galerkin's method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from vibroc.core.signals import Array


@dataclass(frozen=True, eq=False)
class Equation:
    """w'' + Cd w' + K w + (w S w) R w = g q, with w in thicknesses, q in Pa, and time in units of 1 / tau seconds."""

    K: Array
    Cd: Array
    R: Array
    S: Array
    g: Array
    tau: float
    tip_force: Array  # the contribution of a unit dimensionless tip force to w''


def compute_mode_shapes(mode_count: int, x: ArrayLike, derivative: int = 0) -> Array:
    """Return a cantilever's mode shapes as (points, modes). Roots are rounded to three decimals, as in the paper."""
    asymptotes = (np.arange(mode_count) + 0.5) * np.pi
    roots = np.round([brentq(lambda r: np.cos(r) + 1 / np.cosh(r), m - 1, m + 1) for m in asymptotes], 3)
    ratio = (np.cosh(roots) + np.cos(roots)) / (np.sinh(roots) + np.sin(roots))
    # Write cosh - ratio sinh as two exponentials, with 1 - ratio in closed form to avoid cancellation in high modes.
    one_minus_ratio = (np.sin(roots) - np.cos(roots) - np.exp(-roots)) / (np.sinh(roots) + np.sin(roots))
    z = np.atleast_1d(x)[:, None] * roots
    phase = z + derivative * np.pi / 2
    hyperbolic = (one_minus_ratio * np.exp(z) + (-1) ** derivative * (1 + ratio) * np.exp(-z)) / 2
    return np.asarray(roots**derivative * (hyperbolic - np.cos(phase) + ratio * np.sin(phase)))


def build_equation(
    plies: Sequence[tuple[float, float]], length: float, h: float, rho: float, viscous_damping: float, mode_count: int
) -> Equation:
    """Return the modal equation. `plies` have equal thickness, and each is (Q11, Q55)."""
    edges, (bending, shear) = np.linspace(-h / 2, h / 2, len(plies) + 1), np.transpose(plies)

    def compute_moments(values: Array, *powers: int) -> list[float]:
        return [float(np.sum(values * np.diff(edges ** (power + 1))) / (power + 1)) for power in powers]

    a11, d11, f11, h11 = compute_moments(bending, 0, 2, 4, 6)
    a55, d55, f55 = compute_moments(shear, 0, 2, 4)
    i0, i4, i6 = compute_moments(np.array(rho), 0, 4, 6)
    c1 = 4 / (3 * h**2)
    kappa = (c1 * f11 - d11) / (a55 - 6 * c1 * d55 + 9 * c1**2 * f55)
    d0 = bending[len(plies) // 2] * h**3 / 12
    tau = float(np.sqrt(d0 / (i0 * length**4)))

    points, weights = legendre.leggauss(64)
    x, weights = (points + 1) / 2, weights / 2
    weighted, slopes = compute_mode_shapes(mode_count, x).T * weights, compute_mode_shapes(mode_count, x, 1)
    projected = {order: weighted @ compute_mode_shapes(mode_count, x, order) for order in (0, 2, 4, 6)}
    inverse_mass = np.linalg.inv(
        projected[0]
        - c1 * i4 / (i0 * length**2) * projected[2]
        + c1 * (i4 - c1 * i6) * kappa / (i0 * length**4) * projected[4]
    )
    return Equation(
        K=inverse_mass @ (d11 / d0 * projected[4] - c1 * (f11 - c1 * h11) * kappa / (d0 * length**2) * projected[6]),
        Cd=viscous_damping / (i0 * tau) * inverse_mass @ projected[0],
        R=-a11 * h**2 / (2 * d0) * inverse_mass @ projected[2],
        S=(slopes.T * weights) @ slopes,
        g=length**4 / (d0 * h) * inverse_mass @ weighted.sum(axis=1),
        tau=tau,
        tip_force=inverse_mass @ compute_mode_shapes(mode_count, 1.0)[0],
    )
