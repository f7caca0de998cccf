"""A static nonlinearity of one signal, as a quadratic spline."""

from dataclasses import dataclass

import numpy as np

from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering.builder import UNLIMITED, Builder
from vibroc.core.signals import Array

TAIL_PROBABILITY = 5e-4  # of the samples, beyond each outer knot
# Arbitrary, since the offset absorbs it. With 0 the equilibrium state would be pure rounding error.
VALUE_AT_ZERO = 0.01


def make_knots(samples: Array, interval_count: int) -> Array:
    """Return knots halfway between even spacing and the quantiles of `samples`."""
    quantiles = np.quantile(samples, np.linspace(TAIL_PROBABILITY, 1 - TAIL_PROBABILITY, interval_count + 1))
    low, high = (
        (quantiles[0], quantiles[-1]) if np.ptp(quantiles) > 0.1 * np.ptp(samples) else (min(samples), max(samples))
    )
    return (quantiles + np.linspace(low, max(high, low + 1e-6), interval_count + 1)) / 2


@dataclass(frozen=True, eq=False)
class Spline:
    """The function whose derivative interpolates `slopes` linearly between `knots`.

    The derivative is constant beyond the outer knots, so the function is Lipschitz and extrapolates linearly.
    """

    knots: Array
    slopes: Array

    def compute_derivative(self, x: Array) -> Array:
        return np.interp(x, self.knots, self.slopes)

    def _integrate_slopes(self, slopes: Array, x: Array) -> Array:
        """Return the integral from 0 to each `x`, for each column of `slopes`."""
        x, widths = np.r_[0.0, x], np.diff(self.knots)
        clipped = np.clip(x, self.knots[0], self.knots[-1])
        index = np.minimum(np.searchsorted(self.knots, clipped, "right"), len(widths)) - 1
        offset = clipped - self.knots[index]
        right_weight = offset**2 / (2 * widths[index])
        left_weight = offset - right_weight + np.minimum(x - clipped, 0)
        right_weight += np.maximum(x - clipped, 0)
        areas = (slopes[1:] + slopes[:-1]) * widths[:, None] / 2
        values = (np.cumsum(areas, axis=0) - areas).take(index, axis=0)
        values += slopes.take(index, axis=0) * left_weight[:, None]
        values += slopes.take(index + 1, axis=0) * right_weight[:, None]
        return values[1:] - values[:1]

    def compute_values(self, x: Array) -> Array:
        return VALUE_AT_ZERO + self._integrate_slopes(self.slopes[:, None], x)[:, 0]

    def compute_basis(self, x: Array) -> Array:
        """Return the derivatives of the values by `slopes`, with shape (samples, knots)."""
        return self._integrate_slopes(np.eye(len(self.knots)), x)

    def lower_spline(self, builder: Builder, x: Ref) -> tuple[list[tuple[Array, Ref]], float]:
        """Add the function of the scalar `x` to a program. Return it as (row of weights, operand) terms and a bias."""
        widths, origins = np.diff(self.knots), np.r_[self.knots[0], self.knots]
        shifted = builder.add_linear([(np.ones((len(origins), 1)), x)], -origins)
        # How much of each interval, and of each tail, lies between the first knot and x.
        lengths = builder.add_clamp(shifted, np.r_[-UNLIMITED, 0 * self.knots], np.r_[0, widths, UNLIMITED])
        inner_lengths = lengths.slice_elements(1, len(widths))
        terms = [
            (np.r_[self.slopes[0], self.slopes], lengths),
            (np.diff(self.slopes) / (2 * widths), builder.add_product(inner_lengths, inner_lengths)),
        ]
        return terms, float(self.compute_values(self.knots[:1])[0])
