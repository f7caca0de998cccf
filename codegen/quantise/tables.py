"""Piecewise cubic tables of the activation functions."""

import itertools
from copy import replace
from functools import lru_cache

import numpy as np

from vibroc.codegen.formats import fixed_point
from vibroc.codegen.formats.activations import ACTIVATIONS
from vibroc.codegen.formats.validation import DTYPES, SEGMENTS
from vibroc.codegen.ir.program import BITS, ElementType, Table
from vibroc.core.signals import Array

# Chebyshev points, scaled to the ends of the segment so that the table is continuous.
_NODES = np.array([0, 1 - np.sqrt(0.5), np.sqrt(0.5), 1])
_INVERSE_VANDERMONDE = np.linalg.inv(np.vander(_NODES, increasing=True))
_POINTS = (np.arange(64) + 0.5) / 64
_POWERS = np.vander(_POINTS, 4, increasing=True)
_COEFFICIENT_OFFSETS = np.array(list(itertools.product(range(-1, 2), range(-2, 3), range(-3, 4), range(-2, 3))))


def _fit_integer_cubics(samples: Array, origin: float) -> Array:
    """Return the least-squares integer coefficients for each row of `samples`. The first segment starts at `origin`.

    Table errors are systematic, unlike rounding errors, so the neighbours of the rounded solution are searched.
    """
    fitted = np.rint((samples[:, None, :] * np.linalg.pinv(_POWERS)).sum(axis=2))
    fitted[0] = np.rint(np.r_[origin, ((samples[0] - origin) * np.linalg.pinv(_POWERS[:, 1:])).sum(axis=1)])
    residual = (fitted[:, None, :] * _POWERS).sum(axis=2) - samples
    corrections = (_COEFFICIENT_OFFSETS[:, None, :] * _POWERS).sum(axis=2)
    errors = np.round(((residual[:, None, :] + corrections) ** 2).sum(axis=2), 6)
    errors[0, _COEFFICIENT_OFFSETS[:, 0] != 0] = np.inf
    return fitted + _COEFFICIENT_OFFSETS[errors.argmin(axis=1)]


def compute_output_exponent(function: str, element_type: ElementType, exponent: int) -> int:
    """Return the exponent of the result for an argument with `exponent`."""
    activation = ACTIVATIONS[function]
    if activation.shape != "odd":
        return exponent
    fraction_bits = BITS.get(element_type, 1) - 1
    max_value = activation.exact(np.array(2.0 ** (exponent + fraction_bits)))
    return int(np.ceil(np.log2(max_value))) - fraction_bits


@lru_cache(maxsize=256)
def build_table(function: str, element_type: ElementType, exponent: int) -> Table:
    activation, segments = ACTIVATIONS[function], SEGMENTS[element_type]
    domain_bits = activation.saturation_bits - exponent
    if element_type in BITS:
        domain_bits = int(np.clip(domain_bits, np.log2(segments), BITS[element_type] - 1))
    centre = float(activation.exact(np.zeros(1))[0])
    scale = np.ldexp(1.0, -compute_output_exponent(function, element_type, exponent))

    def sample_function(points: Array) -> Array:
        x = np.ldexp((np.arange(segments)[:, None] + points) / segments, domain_bits + exponent)
        # The shapes "hinge" and "bump" tabulate the function at -|x|.
        return scale * (activation.exact(x) - centre if activation.shape == "odd" else activation.exact(-x))

    if element_type == "i16":
        coefficients = _fit_integer_cubics(sample_function(_POINTS), sample_function(np.zeros(1))[0, 0])
    else:
        coefficients = (sample_function(_NODES)[:, None, :] * _INVERSE_VANDERMONDE).sum(axis=2)
    if element_type in BITS:
        max_value = 2 ** (BITS[element_type] - 1) - 1
        coefficients = np.clip(np.rint(coefficients), -max_value, max_value)
        # An argument far coarser than the function's own scale can require coefficients that would overflow.
        gradient_bound = np.abs(coefficients[:, 1:]).sum(axis=1, keepdims=True)
        coefficients[:, 1:] = np.trunc(coefficients[:, 1:] * max_value / np.maximum(gradient_bound, max_value))
    else:
        coefficients[np.abs(coefficients) < 2.0**-40] = 0
    table = Table(activation.shape, coefficients.astype(DTYPES[element_type]), domain_bits, centre * scale)
    if (
        element_type == "i16"
        and table.shape == "odd"
        and (excess := fixed_point.compute_table_excess(table)).max() <= 2
        and not excess[0]
    ):
        coefficients[:, 0] -= excess  # at the asymptote, so that the scalar C needs no saturation
        return replace(table, coefficients=coefficients.astype(np.int16))
    return table
