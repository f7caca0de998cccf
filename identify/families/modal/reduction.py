"""A state-space realisation of a fit, with no more states than the data support.

The fit gives every pole a full matrix of residues, which takes several states. A structure's mode needs only one.
"""

import numpy as np

from vibroc.core.modal_form import ModalForm
from vibroc.core.signals import Array
from vibroc.identify.families.modal.rational import RationalFit, invert_scaled, solve_scaled

MIN_STATE_GAIN = 5e-4  # of the cost, for each observation


def _find_input_directions(fit: RationalFit) -> list[Array]:
    """Return each pole's right singular vectors as rows, with every channel weighted by its precision."""
    poles, directions = fit.poles, []
    residues = poles.to_residues(fit.terms[:-1])
    variances = np.einsum("oii->oi", fit.covariance).reshape(len(fit.coefficients), -1, fit.input_count)
    for index, pole in enumerate(poles.values):
        log_std = np.log(np.abs(variances[:, index]) + 1e-300) / 2
        row_scale, column_scale = np.exp(log_std.mean(axis=1))[:, None], np.exp((log_std - log_std.mean()).mean(axis=0))
        weighted = residues[index] / row_scale / column_scale
        right = np.linalg.svd(weighted if pole.imag else weighted.real, full_matrices=False)[2] * column_scale
        directions.append(right / np.linalg.norm(right, axis=1, keepdims=True))
    return directions


def realise_fit(fit: RationalFit) -> tuple[ModalForm, Array]:
    """Return the modal form and the feedthrough, after backward elimination of the states of little saliency."""
    poles, input_count, size = fit.poles, fit.input_count, len(fit.ridge)
    directions = _find_input_directions(fit)
    states = [(index, row) for index in np.flatnonzero(poles.is_driven) for row in directions[index]]
    # A state's coefficients in terms of its output weight: a column for the real part, and one for the imaginary.
    columns, state_indices = [], []
    for state, (index, row) in enumerate(states):
        for part in (row, 1j * row) if index < poles.pair_count else (row,):
            column = np.zeros((poles.order + 1, input_count))
            column[index] = part.real
            if index < poles.pair_count:
                column[len(poles) + index] = part.imag
            columns.append(column.ravel())
            state_indices.append(state)
    transform = np.column_stack([*columns, np.eye(size)[:, -input_count:]])
    column_states, weighted = np.array(state_indices + [-1] * input_count), transform.T @ fit.gram
    gram, rhs = weighted @ transform, weighted @ fit.coefficients[..., None]
    covariance, weights = invert_scaled(gram), solve_scaled(gram, rhs)
    remaining = {state: np.flatnonzero(column_states == state) for state in range(len(states))}
    output_count, first_states = len(gram), {index: state for state, (index, _) in reversed(list(enumerate(states)))}
    while optional := [state for state in remaining if state not in first_states.values()]:
        merits = []
        for indices in (remaining[state] for state in optional):
            saliency = np.sum(
                weights[:, indices] * solve_scaled(covariance[:, indices][..., indices], weights[:, indices])
            )
            penalty = len(indices) * (output_count + input_count) * np.log(fit.count) / 2
            merits.append(saliency / max(penalty, MIN_STATE_GAIN * fit.count))
        if min(merits) > 1:
            break
        indices = remaining.pop(optional[int(np.argmin(merits))])
        gain = solve_scaled(covariance[:, indices][..., indices], covariance[:, indices]).mT
        weights, covariance = weights - gain @ weights[:, indices], covariance - gain @ covariance[:, indices]
    kept = np.concatenate([*remaining.values(), np.flatnonzero(column_states < 0)])
    weights = np.zeros(weights.shape[:2])
    weights[:, kept] = solve_scaled(gram[:, kept][..., kept], rhs[:, kept])[..., 0]
    c = [weights[:, indices] @ ([2, 2j] if len(indices) == 2 else [1]) for indices in remaining.values()]
    form = ModalForm(
        poles.values[[states[state][0] for state in remaining]],
        np.array([states[state][1] for state in remaining], complex).reshape(-1, input_count),
        np.array(c, complex).reshape(-1, output_count).T,
    )
    return form, weights[:, -input_count:]
