"""Models from a modal table, or from mass, damping and stiffness matrices."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import control
import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from vibroc.codegen.conversion import convert
from vibroc.codegen.model.model import Model
from vibroc.core.errors import DataError
from vibroc.core.signals import Array, Names, as_samples, make_labels, make_signals, validate_sample_time

RESPONSES = ("displacement", "velocity", "acceleration")
MAX_DEGREES_OF_FREEDOM = 4000
MAX_MODES = 1000  # below the Nyquist frequency
Response = str | Sequence[str]


def _to_matrix(values: Any, name: str) -> Array:
    """Return a dense, finite matrix. A number or a vector becomes a column."""
    if sparse.issparse(values) and max(values.shape) > MAX_DEGREES_OF_FREEDOM:
        raise DataError(f"{name} has shape {values.shape}; the limit is {MAX_DEGREES_OF_FREEDOM} degrees of freedom")
    dense: Any = values.toarray() if sparse.issparse(values) else values
    matrix = as_samples(np.atleast_1d(dense) if isinstance(dense, Real | np.ndarray | complex) else dense, name)
    if not (matrix.size and np.isfinite(matrix).all()):
        raise DataError(f"{name} is empty, or holds NaN or infinity")
    return matrix


def _orient_rows(matrix: Array, row_count: int, name: str, row_meaning: str) -> Array:
    """Return `matrix` with `row_count` rows, transposing it only where it cannot be used as it is."""
    if row_count not in matrix.shape:
        raise DataError(f"{name} has shape {matrix.shape}; expected {row_count} entries, one for each {row_meaning}")
    return matrix if len(matrix) == row_count else matrix.T


def _get_derivative_orders(response: Response, output_count: int) -> Array:
    names = [response] * output_count if isinstance(response, str) else list(response)
    if len(names) != output_count or not set(names) <= set(RESPONSES):
        raise DataError(
            f"response must be one of {', '.join(RESPONSES)}, or one for each of the {output_count} outputs, "
            f"not {response!r}"
        )
    return np.array([RESPONSES.index(name) for name in names])


def _build_state_space(
    omega: Array, modal_damping: Array, input_shapes: Array, output_shapes: Array, dt: float, response: Response
) -> control.StateSpace:
    """Return q'' + modal_damping q' + omega² q = input_shapes u, with outputs from output_shapes.T q.

    Modes from the Nyquist frequency up would alias, so only their static displacement is kept.
    """
    orders = _get_derivative_orders(response, output_shapes.shape[1])[:, None]
    is_kept = omega < np.pi / dt
    if not 0 < (count := int(is_kept.sum())) <= MAX_MODES:
        raise DataError(f"{count} modes lie below the Nyquist frequency of {0.5 / dt:g} Hz; expected 1 to {MAX_MODES}")
    residual_flexibility = output_shapes[~is_kept].T / omega[~is_kept] ** 2 @ input_shapes[~is_kept]
    omega, forcing, sensing = omega[is_kept], input_shapes[is_kept], output_shapes[is_kept].T
    # The states are (scale q, q'), which have similar magnitudes.
    scale, zeros = np.maximum(omega, 1e-3 * omega.max() or 1.0), np.zeros((count, count))
    accelerations = np.hstack([-np.diag(omega**2 / scale), -modal_damping[np.ix_(is_kept, is_kept)]])
    a, b = np.vstack([np.hstack([zeros, np.diag(scale)]), accelerations]), np.vstack([0 * forcing, forcing])
    c = [np.hstack([sensing / scale, 0 * sensing]), np.hstack([0 * sensing, sensing]), sensing @ accelerations]
    d = [residual_flexibility, 0 * residual_flexibility, sensing @ forcing]
    signals = make_signals(None, forcing.shape[1], "u"), make_signals(None, len(sensing), "y")
    inputs, outputs = map(make_labels, signals)
    return control.ss(a, b, np.choose(orders, c), np.choose(orders, d), inputs=inputs, outputs=outputs)


def build_modal_model(
    frequencies_hz: ArrayLike,
    damping_ratios: ArrayLike,
    input_shapes: ArrayLike,
    output_shapes: ArrayLike,
    dt: float,
    *,
    response: Response = "displacement",
    inputs: Names = None,
    outputs: Names = None,
) -> Model:
    """Build a model from a modal table, sampled with a zero-order hold. It has no filter and no delay.

    Each mode adds output_shape × input_shape / (s² + 2 ζ ω s + ω²) to the displacement.

    Parameters
    ----------
    frequencies_hz, damping_ratios
        The undamped frequency of each mode, and its fraction of critical damping (or one for all modes).
    input_shapes, output_shapes
        The real, mass-normalised mode shapes: one row for each mode, and one column for each actuator or sensor.
    response
        "displacement", "velocity" or "acceleration": for all outputs, or a list with one for each.
    inputs, outputs
        Names for the channels.
    """
    dt, omega = validate_sample_time(dt), 2 * np.pi * _to_matrix(frequencies_hz, "frequencies_hz").ravel()
    ratios = _to_matrix(damping_ratios, "damping_ratios").ravel()
    if len(omega) > MAX_DEGREES_OF_FREEDOM or (omega < 0).any():
        raise DataError(f"frequencies_hz must be at most {MAX_DEGREES_OF_FREEDOM} numbers from 0")
    if len(ratios) not in (1, len(omega)) or not ((ratios >= 0) & (ratios < 1)).all():
        raise DataError(
            f"damping_ratios must be 1 or {len(omega)} fractions of critical damping from 0 to below 1, "
            "such as 0.01 for 1%"
        )
    forcing, sensing = (
        _orient_rows(_to_matrix(shapes, name), len(omega), name, "mode")
        for name, shapes in (("input_shapes", input_shapes), ("output_shapes", output_shapes))
    )
    system = _build_state_space(omega, np.diag(2 * ratios * omega), forcing, sensing, dt, response)
    return replace(convert(system, dt, inputs=inputs, outputs=outputs), kind="modal-table")


def build_structural_model(
    mass: Any,
    damping: Any,
    stiffness: Any,
    input_matrix: Any,
    output_matrix: Any,
    dt: float,
    *,
    response: Response = "displacement",
    inputs: Names = None,
    outputs: Names = None,
) -> Model:
    """Build a model of M x'' + C x' + K x = input_matrix u, sampled with a zero-order hold, with no filter or delay.

    Parameters
    ----------
    mass, damping, stiffness
        Square matrices, dense or sparse. `mass` and `stiffness` are symmetric. `damping` need not be proportional.
    input_matrix, output_matrix
        Of shapes (degrees of freedom, inputs) and (outputs, degrees of freedom).
    response, inputs, outputs
        As in `build_modal_model`. The outputs are `output_matrix` times x, x' or x''.
    """
    dt = validate_sample_time(dt)
    matrices = {"mass": mass, "damping": damping, "stiffness": stiffness}
    matrices = {name: _to_matrix(matrix, name) for name, matrix in matrices.items()}
    if (size := len(matrices["mass"])) > MAX_DEGREES_OF_FREEDOM:
        raise DataError(f"mass has {size} degrees of freedom; the limit is {MAX_DEGREES_OF_FREEDOM}")
    for name, matrix in matrices.items():
        if matrix.shape != (size, size):
            raise DataError(f"{name} has shape {matrix.shape}; expected {(size, size)}")
        if name != "damping" and np.abs(matrix - matrix.T).max() > 1e-6 * np.abs(matrix).max():
            raise DataError(f"{name} is not symmetric: if only one triangle was exported, fill in the other")
    forcing = _orient_rows(_to_matrix(input_matrix, "input_matrix"), size, "input_matrix", "degree of freedom")
    sensing = _orient_rows(_to_matrix(output_matrix, "output_matrix").T, size, "output_matrix", "degree of freedom")
    try:
        eigenvalues, shapes = linalg.eigh(matrices["stiffness"], matrices["mass"])
    except linalg.LinAlgError as error:
        raise DataError("mass is not positive definite: condense the degrees of freedom that have no mass") from error
    if eigenvalues[0] < -1e-9 * abs(eigenvalues[-1]):
        raise DataError(f"stiffness has a negative eigenvalue (ω² = {eigenvalues[0]:.3g}): the structure is unstable")
    omega, modal_damping = np.sqrt(np.maximum(eigenvalues, 0)), shapes.T @ matrices["damping"] @ shapes
    system = _build_state_space(omega, modal_damping, shapes.T @ forcing, shapes.T @ sensing, dt, response)
    return replace(convert(system, dt, inputs=inputs, outputs=outputs), kind="structural")
