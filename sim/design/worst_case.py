"""Exact stability checks, and the search for the worst independent shifts of the modes."""

from dataclasses import dataclass

import numpy as np

from vibroc.core.lti import Matrices, compute_loop_poles, make_resonance_grid
from vibroc.core.signals import Array
from vibroc.sim.design.matrix_stacks import compute_log_norms, compute_sensitivity, compute_squared_norms
from vibroc.sim.design.plant import PEAK_BANDWIDTH, GeneralisedPlant
from vibroc.sim.design.requirements import RAMP_GAINS

CANDIDATE_COUNT = 17  # shifts of one mode that are tried at each frequency near it
SWEEP_COUNT = 2
DITHER_RATE = 240.0  # radians per unit of log frequency
MIN_RELATIVE_SPACING = 1e-8  # angles that differ only by rounding are one sample


@dataclass(frozen=True, eq=False)
class WorstCase:
    """At each of `angles`: the worst frequency factor of each mode, the plant's response then, and the sensitivity."""

    angles: Array
    factors: Array
    response: Array
    sensitivity: Array


def is_stable(loop: Matrices, controller: Matrices, gain: float = 1.0) -> bool:
    a, b, c, d = controller
    return bool(np.abs(compute_loop_poles(loop, (a, b, gain * c, gain * d))).max() < 1)


def is_stable_on_ramp(plant: GeneralisedPlant, controller: Matrices) -> bool:
    loop = plant.build_loop_matrices()
    return all(is_stable(loop, controller, gain) for gain in RAMP_GAINS)


def is_stable_at_factors(plant: GeneralisedPlant, controller: Matrices, factor_rows: Array) -> bool:
    return all(is_stable(plant.build_loop_matrices(factors), controller) for factors in factor_rows)


def is_nominally_stable(plant: GeneralisedPlant, controller: Matrices) -> bool:
    """A model with marginally unstable modes is checked both as it is and with these reflected."""
    variants = {False, bool((plant.log_poles != plant.original_log_poles).any())}
    return all(is_stable(plant.build_loop_matrices(is_original=variant), controller) for variant in variants)


def make_corner_factors(plant: GeneralisedPlant, frequency_error: float) -> Array:
    """Return four rows of frequency factors: all modes low, all high, and neighbours moving in opposite directions."""
    signs = np.array([np.ones(plant.mode_count), (-1.0) ** np.arange(plant.mode_count)])
    return 1 + frequency_error * np.vstack([-signs[:1], signs, -signs[1:]])


def make_frequency_grid(plant: GeneralisedPlant, poles: Array, spacing: float, points_per_pole: int) -> Array:
    """Return angles with the relative `spacing` across the resonances, which also resolve each sharp one of `poles`."""
    centres = np.array([mode.angle for mode in plant.resonances])
    low, high = 0.6 * centres[0], min(1.5 * centres[-1], np.pi)
    edges = np.minimum(np.outer(centres, 1 + 0.9999 * PEAK_BANDWIDTH * np.array([-1, 0, 1])), np.pi).ravel()
    log_poles = np.log(poles[poles != 0].astype(complex))
    log_poles = log_poles.real + 1j * np.abs(log_poles.imag)
    sharp_poles = np.exp(log_poles[-log_poles.real < 3 * spacing * np.abs(log_poles)])
    grids = [
        np.geomspace(start, stop, int(np.log(stop / start) / step) + 2)
        for start, stop, step in ((0.01 * low, low, 8 * spacing), (low, high, spacing), (high, np.pi, 2 * spacing))
    ]
    resonance_grid = make_resonance_grid(sharp_poles, points_per_pole, np.log(points_per_pole))
    angles = np.sort(np.concatenate([*grids, edges, resonance_grid]))
    return angles[np.diff(angles, prepend=0) > MIN_RELATIVE_SPACING * angles]


def find_worst_shifts(
    plant: GeneralisedPlant, angles: Array, controller_response: Array, frequency_error: float
) -> WorstCase:
    """Maximise the sensitivity at each angle over the modes' shifts, by coordinate ascent from the nominal plant.

    Two neighbours can raise the sensitivity between them together though neither does alone. So the ascent is repeated
    from the plant whose modes all move towards that angle, where that is worse.
    """
    approaching = _compute_coinciding_factors(plant, angles).clip(1 - frequency_error, 1 + frequency_error)
    worst = _ascend_coordinates(plant, angles, controller_response, frequency_error, np.ones_like(approaching))
    response = plant.compute_response(angles, approaching[:, plant.mode_indices]).yu
    rows = np.exp(compute_log_norms(compute_sensitivity(controller_response, response))) > worst.sensitivity
    if rows.any():
        other = _ascend_coordinates(plant, angles[rows], controller_response[rows], frequency_error, approaching[rows])
        worst.factors[rows], worst.response[rows] = other.factors, other.response
        worst.sensitivity[rows] = other.sensitivity
    return worst


def _compute_coinciding_factors(plant: GeneralisedPlant, angles: Array) -> Array:
    """Return, with shape (angles, modes), the factor that moves each mode or its nearest alias onto each angle."""
    aliases = np.angle(np.exp(1j * plant.mode_log_poles.imag))
    return np.asarray(1 + (np.copysign(angles[:, None], aliases) - aliases) / plant.mode_log_poles.imag)


def _ascend_coordinates(
    plant: GeneralisedPlant, angles: Array, controller_response: Array, frequency_error: float, factors: Array
) -> WorstCase:
    """Start from `factors`, which has a row for each angle and is updated in place.

    Near its resonance, a mode's response moves round a circle as its frequency changes, so the candidates are spaced
    by its bandwidth. Further away it moves along a line, so the two extreme shifts suffice.
    """
    response = plant.compute_response(angles, factors[:, plant.mode_indices]).yu.copy()
    coinciding_factors = _compute_coinciding_factors(plant, angles)
    extremes = np.array([1 - frequency_error, 1 + frequency_error])
    # Neighbouring angles try different points of the circle.
    dither = np.sin(DITHER_RATE * np.log(angles)) / 2

    def improve_shift(mode_index: int, rows: Array, candidates: Array) -> None:
        candidates = np.c_[factors[rows, mode_index], candidates]
        terms = plant.compute_mode_response(
            mode_index, np.repeat(angles[rows], candidates.shape[1]), candidates.ravel()
        )
        terms = terms.reshape(*candidates.shape, *response.shape[1:])
        trials = response[rows, None] + terms - terms[:, :1]
        best = compute_squared_norms(compute_sensitivity(controller_response[rows, None], trials)).argmax(axis=1)
        selection = np.arange(len(rows)), best
        response[rows], factors[rows, mode_index] = trials[selection], candidates[selection]

    for sweep in range(SWEEP_COUNT if frequency_error else 0):
        for mode_index, log_pole in enumerate(plant.mode_log_poles):
            coinciding, damping = coinciding_factors[:, mode_index], -log_pole.real / log_pole.imag
            is_near = np.abs(coinciding - 1) < 1.3 * frequency_error + 2 * damping
            if (far := np.flatnonzero(~is_near)).size:
                improve_shift(mode_index, far, np.tile(extremes, (len(far), 1)))
            if (near := np.flatnonzero(is_near)).size:
                steps = np.linspace(-1, 1, CANDIDATE_COUNT) + (dither[near, None] + sweep / 2) * 2 / CANDIDATE_COUNT
                offsets = damping * np.sinh(steps * np.arcsinh(2 * frequency_error / damping))
                candidates = np.c_[coinciding[near, None] + offsets, np.tile(extremes, (len(near), 1))]
                improve_shift(mode_index, near, candidates.clip(*extremes))
    sensitivity = np.exp(compute_log_norms(compute_sensitivity(controller_response, response)))
    return WorstCase(angles, factors, response, sensitivity)


def make_critical_factors(plant: GeneralisedPlant, worst_case: WorstCase) -> Array:
    """Return rows of frequency factors: the worst combination overall, and each mode at its own worst shift."""
    distances = np.abs(worst_case.angles / plant.mode_log_poles.imag[:, None] - 1)
    is_near = distances <= np.maximum(distances.min(axis=1, keepdims=True), PEAK_BANDWIDTH)
    worst_rows = np.where(is_near, worst_case.sensitivity, 0).argmax(axis=1)
    own_worst = worst_case.factors[worst_rows, np.arange(plant.mode_count)]
    return np.array([worst_case.factors[worst_case.sensitivity.argmax()], own_worst])
