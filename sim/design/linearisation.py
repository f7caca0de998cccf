"""The linear systems that represent a model: at its operating point, at larger amplitudes, and behind a filter."""

from copy import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import linalg, signal

from vibroc.codegen.model.model import Model
from vibroc.codegen.runtime import dynamics, virtual_machine
from vibroc.core.errors import DataError
from vibroc.core.lti import Matrices, compute_frequency_response, connect_series, equalise_state_scales
from vibroc.core.signals import Array
from vibroc.sim.band_limited import AnalogueFilter, filter_inputs

AMPLITUDE_FACTORS = (0.3, 1.0)  # of the calibration input
JACOBIAN_COUNT = 96
MIN_RELATIVE_CHANGE = 0.02  # of the response, below which a linearisation duplicates the nominal one
MAX_REFLECTED_GROWTH = 1e-3  # per sample
MAX_SAMPLE_COUNT = 1 << 15


def _is_distinct(system: Matrices, nominal: Matrices) -> bool:
    """Return whether the responses differ by more than `MIN_RELATIVE_CHANGE` at any pole's frequency."""
    # Slightly off each pole's angle, where an undamped mode has a finite gain.
    angles = 1.0001 * np.abs(np.angle(np.linalg.eigvals(nominal[0]))).clip(1e-9)
    response, nominal_response = (compute_frequency_response(matrices, angles) for matrices in (system, nominal))
    change, gain = (np.linalg.norm(x, axis=(1, 2)) for x in (response - nominal_response, nominal_response))
    return bool((change > MIN_RELATIVE_CHANGE * gain).any())


def linearise_over_amplitudes(model: Model) -> list[Matrices]:
    """Return the stable statistical linearisations of a nonlinear model: its mean Jacobians along a response."""
    program = model.program
    if program.linear or model.calibration is None:
        return []
    deviation = max(model.calibration.runs, key=np.std)[:MAX_SAMPLE_COUNT] - program.operating_point
    systems = []
    for factor in AMPLITUDE_FACTORS:
        state, jacobians = None, []
        for u in np.array_split(program.operating_point + factor * deviation, min(JACOBIAN_COUNT, len(deviation))):
            state = virtual_machine.run_program(program, u, state)[0]
            if not np.isfinite(state).all():
                break
            jacobians.append(
                dynamics.linearise_program(replace(program.replace_initial_state(state), operating_point=u[-1]))
            )
        else:
            a, b, c, d = (np.mean(matrices, axis=0) for matrices in zip(*jacobians))
            # Averaging can give very light damping the wrong sign. Dropping that system would hide its frequencies.
            if (radius := np.abs(np.linalg.eigvals(a)).max(initial=0)) < 1 + MAX_REFLECTED_GROWTH:
                systems.append((a / max(radius + 1e-9, 1) ** 2, b, c, d))
    nominal = dynamics.linearise_program(program)
    return [system for system in systems if _is_distinct(system, nominal)]


def parse_antialias(antialias: Any) -> AnalogueFilter | None:
    """Return the filter for a cutoff in Hz (second-order Butterworth), a continuous system, or None."""
    if antialias is None:
        return None
    if isinstance(antialias, Real) and not isinstance(antialias, bool) and 0 < float(antialias) < np.inf:
        numerator, denominator = signal.butter(2, 2 * np.pi * float(antialias), analog=True)
        return tuple(numerator.tolist()), tuple(denominator.tolist())
    import control  # slow to import

    if isinstance(antialias, control.StateSpace | control.TransferFunction) and antialias.issiso():
        transfer = control.tf(antialias)
        numerator, denominator = transfer.num[0][0].astype(float), transfer.den[0][0].astype(float)
        if transfer.isctime() and len(numerator) <= len(denominator) and (transfer.poles().real < 0).all():
            return tuple(numerator.tolist()), tuple(denominator.tolist())
    raise DataError(
        "antialias must be a cutoff in Hz, a stable continuous python-control filter with one channel, or None, "
        f"not {antialias!r}"
    )


def add_analogue_filter(model: Model, system: Matrices, analogue_filter: AnalogueFilter) -> Matrices:
    """Return `system`, a linearisation of `model`, with the filter ahead of the sampling of each output."""
    (a, b, c, d), dt = system, model.dt
    if model.fit_info:
        return filter_inputs(model, system, b.shape[1], analogue_filter)
    poles = np.linalg.eigvals(a)
    if ((np.abs(poles) < 1e-9) | ((poles.imag == 0) & (poles.real < 0))).any():
        raise DataError("antialias needs a fit, or a zero-order-hold discretisation of a continuous model")
    input_count, order = b.shape[1], len(a)
    generator = linalg.logm(np.block([[a, b], [np.zeros((input_count, order)), np.eye(input_count)]])).real
    numerator, denominator = (np.array(polynomial) for polynomial in analogue_filter)
    time_scale: Array = dt ** np.arange(len(denominator))  # the time unit becomes one sample
    section = signal.tf2ss(numerator * time_scale[len(denominator) - len(numerator) :], denominator * time_scale)
    filter_a, filter_b, filter_c, filter_d = (np.kron(np.eye(len(c)), matrix) for matrix in section)
    continuous = generator[:order, :order], generator[:order, order:], c, d
    filtered = equalise_state_scales(connect_series(continuous, (filter_a, filter_b, filter_c, filter_d)))
    a, b, c, d, _ = signal.cont2discrete(filtered, 1.0)
    return a, b, c, d
