"""The fixed linear filters of an adaptive controller: their design, and their cheapest form in a program."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, signal

from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.lowering.sparse_terms import make_sparse_terms
from vibroc.codegen.lowering.state_space import ModalStates
from vibroc.core.lti import Matrices, compute_gramian_factor, truncate_balanced
from vibroc.core.modal_form import ModalForm, to_modal_form
from vibroc.core.signals import Array

TOLERANCE = 1e-7  # of the Hankel singular values and the impulse response samples that are dropped
MAX_RESIDUE_RATIO = 100  # of the sum of the modes' residues to the filter's RMS gain
RIPPLE_DB, STOPBAND_DB = 1.0, 50.0  # of an elliptic low-pass
FIR_DEPTHS = (0, 1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)


def split_elements(ref: Ref, size: int) -> list[Ref]:
    return [ref.slice_elements(start, size) for start in range(0, ref.size, size)]


def make_static_system(gain: Array) -> Matrices:
    return np.zeros((0, 0)), gain[:0], gain[:, :0], gain


def select_outputs(system: Matrices, rows: slice) -> Matrices:
    a, b, c, d = system
    return a, b, c[rows], d[rows]


def repeat_system(system: Matrices, channel_count: int) -> Matrices:
    """Return `system` applied to each of `channel_count` channels."""
    a, b, c, d = (np.kron(np.eye(channel_count), matrix) for matrix in system)
    return a, b, c, d


def remove_feedthrough(system: Matrices) -> Matrices:
    a, b, c, d = system
    return a, b, c, np.zeros(d.shape)


def advance_system(system: Matrices) -> Matrices:
    """Return the strictly proper `system` one sample earlier."""
    a, b, c, _ = system
    return a, b, c @ a, c @ b


def close_loop(plant: Matrices, controller: Matrices | None) -> Matrices:
    """Return the strictly proper `plant` with `controller`, if any, added to its input."""
    if controller is None:
        return plant
    (a, b, c, d), (ak, bk, ck, dk) = plant, controller
    return (
        np.block([[a + b @ dk @ c, b @ ck], [bk @ c, ak]]),
        np.vstack([b, np.zeros(ck.T.shape)]),
        np.hstack([c, np.zeros(bk.T.shape)]),
        d,
    )


def append_errors(model: Matrices, plants: Sequence[Matrices], weight: float) -> Matrices:
    """Return the system whose outputs are those of `model`, and then `weight` times each plant's less the model's."""
    a, b, c, d = zip(model, *plants)
    mixing = np.eye(len(a))
    mixing[1:] = weight * (mixing[1:] - mixing[0])
    mixing = np.kron(mixing, np.eye(len(c[0])))
    return linalg.block_diag(*a), np.vstack(b), mixing @ linalg.block_diag(*c), mixing @ np.vstack(d)


def is_stable(system: Matrices) -> bool:
    return bool(np.abs(np.linalg.eigvals(system[0])).max(initial=0) < 1)


def reduce_order(system: Matrices, tolerance: float = TOLERANCE) -> Matrices:
    a, b, c, d = system
    return truncate_balanced(system, tolerance, len(a)) if b.any() and c.any() else make_static_system(d)


def compute_impulse_response(system: Matrices, sample_count: int) -> Array:
    """Return the response with shape (samples, outputs, inputs)."""
    a, state, c, d = system
    response = np.empty((sample_count, *d.shape))
    response[0] = d
    for index in range(1, sample_count):
        response[index], state = c @ state, a @ state
    return response


def solve_regulator(system: Matrices, effort_weight: float = 0.0) -> tuple[Array, Array, Array]:
    """Minimise |y|² + `effort_weight` |u|² by u = -F x. Return F, the cost matrix of x, and the Hessian in u."""
    a, b, c, d = system
    input_cost = d.T @ d + effort_weight * np.eye(b.shape[1])
    if not len(a):
        return b.T, a, input_cost
    state_cost = linalg.solve_discrete_are(a, b, c.T @ c, input_cost, s=c.T @ d)
    hessian = input_cost + b.T @ state_cost @ b
    return np.linalg.solve(hessian, b.T @ state_cost @ a + d.T @ c), state_cost, hessian


def design_equaliser(plant: Matrices, effort_weight: float) -> Matrices:
    """Return the stable W for which `plant` times W has a gain of 1 wherever the plant's exceeds √`effort_weight`.

    It is the inverse of the outer spectral factor, and has a zero at each of the plant's resonances.
    """
    a, b, _, _ = plant = reduce_order(plant)
    gain, _, hessian = solve_regulator(plant, effort_weight)
    scaling = np.linalg.inv(linalg.cholesky(hessian))
    return a - b @ gain, b @ scaling, -gain, scaling


def design_bandpass(low_angle: float, high_angle: float, lowpass_order: int, family: str = "butter") -> Matrices:
    """Return a second-order high-pass, and a low-pass of even order unless that is close to the Nyquist frequency."""
    zeros, poles, gain = signal.butter(2, low_angle / np.pi, "highpass", output="zpk")
    if high_angle < 0.9 * np.pi:
        more_zeros, more_poles, factor = signal.iirfilter(
            lowpass_order, high_angle / np.pi, RIPPLE_DB, STOPBAND_DB, "lowpass", ftype=family, output="zpk"
        )
        zeros, poles, gain = np.r_[zeros, more_zeros], np.r_[poles, more_poles], gain * factor
    # Partial fractions keep slow poles accurate, where a companion form would not.
    upper = poles[poles.imag > 0]
    residues = [gain * np.prod(pole - zeros) / np.prod((pole - poles)[poles != pole]) for pole in upper]
    a, b, c = ModalForm(upper, np.ones((len(upper), 1), complex), 2 * np.array([residues])).to_matrices()
    return a, b, c, np.array([[gain]])


def compute_variances(system: Matrices) -> Array:
    """Return the variance of each output for unit white noise."""
    a, b, c, d = system
    return np.asarray(np.sum(np.hstack([c @ compute_gramian_factor(a, b), d] if len(a) else [d]) ** 2, axis=1))


def _realise_tail(a: Array, b: Array, c: Array, norm: float) -> tuple[ModalForm, int]:
    """Return the part of a filter of RMS gain `norm` that follows its taps, and its multiply-adds.

    Behind a long delay the modes would be large and cancel each other. The balanced form is then used as it is.
    """
    system = a, b, c, np.zeros((len(c), b.shape[1]))
    tail_norm = np.sqrt(compute_variances(system).sum())
    if tail_norm <= TOLERANCE * norm:
        return ModalForm(np.zeros(0), b[:0], c[:, :0]), 0
    a, b, c, _ = truncate_balanced(system, TOLERANCE * norm / tail_norm, len(a))
    form = to_modal_form(a, b, c)
    modal_b, modal_c = form.to_matrices()[1:]
    if np.linalg.norm(modal_b, axis=1) @ np.linalg.norm(modal_c, axis=0) > MAX_RESIDUE_RATIO * norm:
        form = ModalForm(np.zeros(0), b[:0], c[:, :0], (a, b, c))
    return form, 2 * len(a) + b.size + c.size + (form.block[0].size if form.block else 0)


def add_filter(builder: Builder, system: Matrices, source: Ref) -> Ref:
    """Add the stable `system` as the cheapest sum of an FIR filter and of modes that its oldest tap drives.

    A system with one input and one output is applied to each element of `source`.
    """
    a, b, c, d = system
    if d.shape == (1, 1) and source.size > 1:
        outputs = [add_filter(builder, system, element) for element in split_elements(source, 1)]
        return builder.add_linear(list(zip(np.eye(source.size)[..., None], outputs)))
    norm = float(np.sqrt(compute_variances(system).sum()))
    candidates: dict[int, tuple[int, ModalForm]] = {}
    for depth in FIR_DEPTHS:
        if any(cost <= depth * d.size for cost, _ in candidates.values()):
            break
        form, cost = _realise_tail(a, np.linalg.matrix_power(a, depth) @ b, c, norm)
        candidates[depth] = cost + depth * d.size, form
    depth = min(candidates, key=lambda depth: candidates[depth][0])
    history = builder.add_delay_line(source, depth) if depth else source
    weights = np.hstack(list(compute_impulse_response(system, depth + 1)[::-1]))
    indices = np.flatnonzero(np.abs(weights[:, : -source.size]).max(axis=0) > TOLERANCE * norm)
    states = ModalStates(builder, candidates[depth][1])
    terms = [*states.output_terms, *(make_sparse_terms(history, indices, weights[:, indices]) if indices.size else [])]
    result = builder.add_linear([*terms, (d, source)] if d.any() or not terms else terms)
    states.connect_inputs([history.slice_elements(0, source.size)])
    return result


def add_resonators(builder: Builder, poles: Array, gains: Array, source: Ref, bound: float | None = None) -> list[Ref]:
    """Return the real and imaginary parts of the states x' = `poles` x + `gains` u, for the one element `source`."""
    real, imaginary = builder.add_state(len(poles)), builder.add_state(len(poles))
    terms = [(poles.real, real), (-poles.imag, imaginary), (gains[:, None], source)]
    builder.set_next_state(real, builder.add_linear(terms, bound=bound))
    builder.set_next_state(imaginary, builder.add_linear([(poles.imag, real), (poles.real, imaginary)], bound=bound))
    return [real, imaginary]
