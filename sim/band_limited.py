"""Analogue filters and fractional delays for fitted models.

A fit's heavily damped poles only approximate filters and delays, so their continuous equivalents can be far from the
structure between the samples. A fit is therefore put in series with a discrete filter of about the right FRF.
"""

from copy import replace

import numpy as np
from scipy import linalg, signal

from vibroc.codegen.model.model import Model
from vibroc.core.lti import Matrices, connect_series, find_resonant_poles
from vibroc.core.modal_form import to_modal_form

AnalogueFilter = tuple[tuple[float, ...], tuple[float, ...]]  # numerator and denominator, as polynomials in s


def filter_inputs(
    model: Model,
    system: Matrices,
    input_count: int,
    analogue_filter: AnalogueFilter = ((1,), (1,)),
    fraction: float = 0,
) -> Matrices:
    """Return `system`, a linearisation of the fit `model`, with its first `input_count` inputs filtered and delayed.

    The delay, a `fraction` of a sample, is a first-order Padé approximant. It and the filter are discretised by the
    bilinear transform, whose error is then removed at each resonance up to the highest structural mode.
    """
    numerator, denominator = (np.poly1d(polynomial)(np.poly1d([1 / model.dt, 0])) for polynomial in analogue_filter)
    approximant = numerator * np.poly1d([-fraction / 2, 1]), denominator * np.poly1d([fraction / 2, 1])
    section = signal.cont2discrete(signal.tf2ss(*(x.coeffs for x in approximant)), 1.0, "bilinear")[:4]
    a, b, c, d = (np.kron(np.eye(input_count), matrix) for matrix in section)
    other_count = system[1].shape[1] - input_count
    b, c = np.pad(b, [(0, 0), (0, other_count)]), np.pad(c, [(0, other_count), (0, 0)])
    a, b, c, d = connect_series((a, b, c, linalg.block_diag(d, np.eye(other_count))), system)
    form, modes = to_modal_form(a, b, c, cluster_tolerance=0.0), model.fit_info.modes if model.fit_info else ()
    max_angle = 2.02 * np.pi * model.dt * max((mode.frequency_hz for mode in modes if mode.is_structural), default=0)
    rows = np.flatnonzero(find_resonant_poles(form.poles) & (np.angle(form.poles) <= max_angle))
    s, inputs = np.log(form.poles[rows]), form.b.astype(complex)
    exact, warped = numerator(s) / denominator(s) * np.exp(-fraction * s), 2 * np.tanh(s / 2)
    inputs[rows, :input_count] *= (exact * approximant[1](warped) / approximant[0](warped))[:, None]
    return *replace(form, b=inputs).to_matrices(), d


def absorb_fractional_delay(
    model: Model, system: Matrices, rate_ratio: int, delay: float, input_count: int
) -> tuple[Matrices, float]:
    """Return the linearisation `system` of `model`, and the `delay` that `sample_with_delay` must still apply to it.

    A fit takes the part of the delay that is less than one of its own samples, unless the loop would then be algebraic.
    """
    step_count, fraction = divmod(round(delay * rate_ratio, 9), 1)
    if not (fraction and model.fit_info) or (not step_count and system[3][:, :input_count].any()):
        return system, delay
    return filter_inputs(model, system, input_count, fraction=fraction), step_count / rate_ratio
