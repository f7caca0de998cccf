"""The functions that `Lookup` can apply. They accept complex arguments, for complex-step derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from vibroc.core.signals import Array


@dataclass(frozen=True)
class Activation:
    exact: Callable[[Array], Array]
    shape: Literal["odd", "hinge", "bump"]  # see Table
    saturation_bits: int  # beyond |x| = 2**saturation_bits it is within 2e-6 of its asymptotes


def _evaluate_sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _evaluate_elu(x: Array) -> Array:
    positive = x.real > 0
    return np.where(positive, x, np.expm1(np.where(positive, 0, x)))


def _evaluate_erf(x: Array) -> Array:
    from scipy.special import erf

    return erf(x)


def _evaluate_gelu(x: Array) -> Array:
    return 0.5 * x * (1 + _evaluate_erf(x * np.sqrt(0.5)))


def _evaluate_gelu_tanh(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x * x * x)))


def _evaluate_shifted_softplus(x: Array) -> Array:
    """Return softplus(x) - log(2). It is no larger than |x|, so it fits the number format of its argument."""
    positive = x.real > 0
    return np.where(positive, x, 0) + np.log1p(0.5 * np.expm1(np.where(positive, -x, x)))


def _evaluate_rsqrt_complement(x: Array) -> Array:
    """Return 1 - 1 / sqrt(1 + x) for 0 <= x <= 64. It is odd, and constant beyond that range."""
    sign = np.where(x.real < 0, -1, 1)
    return sign * (1 - 1 / np.sqrt(1 + np.where(np.abs(x.real) < 64, sign * x, 64)))


# csrc/host/float64.c numbers them in this order.
ACTIVATIONS = {
    "tanh": Activation(np.tanh, "odd", 3),
    "sigmoid": Activation(_evaluate_sigmoid, "odd", 4),
    "elu": Activation(_evaluate_elu, "hinge", 4),
    "gelu": Activation(_evaluate_gelu, "bump", 3),
    "gelu_tanh": Activation(_evaluate_gelu_tanh, "bump", 3),
    "erf": Activation(_evaluate_erf, "odd", 2),
    "silu": Activation(lambda x: x * _evaluate_sigmoid(x), "bump", 4),
    "softplus_shifted": Activation(_evaluate_shifted_softplus, "bump", 4),
    "rsqrt_complement": Activation(_evaluate_rsqrt_complement, "odd", 6),
}
