"""State-space realisation of python-control transfer functions."""

from fractions import Fraction

import control
import numpy as np
from scipy import linalg

from vibroc.codegen.frontends.comparison import require_match
from vibroc.codegen.runtime.dynamics import validate_feedback_state_count
from vibroc.core.errors import ModelError
from vibroc.core.modal_form import balance_matrices
from vibroc.core.signals import Array


def _shift_polynomial(polynomial: Array) -> Array:
    """Return p(z) as a polynomial in z - 1. The arithmetic is exact, since the coefficients nearly cancel."""
    shifted = [Fraction(float(coefficient)) for coefficient in polynomial]
    for end in range(len(shifted), 1, -1):
        for index in range(1, end):
            shifted[index] += shifted[index - 1]
    return np.array(shifted, np.float64)


def _make_companion_form(numerator: Array, denominator: Array, is_discrete: bool) -> tuple[Array, Array, Array, float]:
    order = len(denominator) - 1
    centre = float(is_discrete and order > 0 and -denominator[1] / denominator[0] > order / 2)
    if centre:
        numerator, denominator = _shift_polynomial(numerator), _shift_polynomial(denominator)
    numerator = np.pad(numerator, (order + 1 - len(numerator), 0)) / denominator[0]
    denominator = denominator / denominator[0]
    a = np.eye(order, k=-1)
    a[:1] = -denominator[1:]
    a, b, c = balance_matrices(a, np.eye(order, 1), (numerator[1:] - numerator[0] * denominator[1:])[None])
    return a + centre * np.eye(order), b, c, numerator[0]


def _split_origin_poles(numerator: Array, denominator: Array, is_discrete: bool) -> tuple[Array, Array, Array]:
    """Return (taps, n, d) such that the function is sum(taps[k] z**-k) + z**-len(taps) n / d, with d(0) != 0.

    The taps are the start of the impulse response, and come from long division.
    """
    if len(numerator) > len(denominator):
        raise ModelError("the transfer function is improper: it has more zeros than poles")
    remainder = np.pad(np.asarray(numerator, float), (len(denominator) - len(numerator), 0))
    reduced = np.trim_zeros(np.asarray(denominator, float), "b") if is_discrete else np.asarray(denominator, float)
    taps = np.zeros(len(denominator) - len(reduced))
    for lag in range(len(taps)):
        taps[lag] = remainder[lag] / reduced[0]
        remainder[lag : lag + len(reduced)] -= taps[lag] * reduced
    return taps, remainder[len(taps) :], reduced


def realise_transfer_function(system: control.TransferFunction) -> tuple[Array, dict[int, control.StateSpace]]:
    """Return an FIR filter of shape (lags, outputs, inputs), and systems by input delay, whose sum is `system`.

    Poles at z = 0 become a delay line. As states they would cost a dense matrix and many bits of range.
    """
    is_discrete, shape = system.isdtime(strict=True), (system.noutputs, system.ninputs)
    parts = {(i, j): _split_origin_poles(system.num[i][j], system.den[i][j], is_discrete) for i, j in np.ndindex(shape)}
    validate_feedback_state_count(sum(len(denominator) - 1 for *_, denominator in parts.values()))
    fir = np.zeros((1 + max(len(taps) for taps, *_ in parts.values()), *shape))
    blocks: dict[int, list[tuple[Array, Array, Array]]] = {}
    for (i, j), (taps, numerator, denominator) in parts.items():
        a, b, c, feedthrough = _make_companion_form(numerator, denominator, is_discrete)
        fir[: len(taps) + 1, i, j] = *taps, feedthrough
        if len(a):
            blocks.setdefault(len(taps), []).append((a, b * np.eye(shape[1])[j], c * np.eye(shape[0])[:, [i]]))
    subsystems = {}
    for delay, matrices in blocks.items():
        a_blocks, b_blocks, c_blocks = zip(*matrices)
        a, b, c = linalg.block_diag(*a_blocks), np.vstack(b_blocks), np.hstack(c_blocks)
        subsystems[delay] = control.ss(a, b, c, np.zeros(shape), system.dt)
    _check_realisation(system, fir, subsystems)
    return fir, subsystems


def _check_realisation(system: control.TransferFunction, fir: Array, subsystems: dict[int, control.StateSpace]) -> None:
    """Compare the responses on a circle outside the poles, near enough that the longest delay still shows."""
    pole_radius = max([1, *(np.abs(subsystem.poles()).max() for subsystem in subsystems.values())])
    points = 2 ** min(1, 8 / len(fir)) * pole_radius * np.exp(1j * np.linspace(0.1, 3, 7))
    delays = points ** -np.arange(len(fir))[:, None]
    actual = np.einsum("kij,kp->ijp", fir, delays)
    actual += sum(subsystem(points, squeeze=False) * delays[delay] for delay, subsystem in subsystems.items())
    expected = system(points, squeeze=False)
    require_match(actual.reshape(-1, len(points)).T, expected.reshape(-1, len(points)).T, 1e-6, "python-control")
