"""The control law of each design method: its sections, their starting values, and which parameters are tuned."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg

from vibroc.core.lti import Matrices, truncate_balanced
from vibroc.core.modal_form import ModalForm, to_modal_form
from vibroc.core.signals import Array
from vibroc.sim.design.controllers.structure import MIN_DECAY_RATIO, ControlLaw, Parameters
from vibroc.sim.design.plant import GeneralisedPlant, Resonance

MAX_SECTION_COUNT = 32
MAX_PPF_SECTION_COUNT = 4
START_DECAY_RATIO = 0.07
ROLL_OFF_FREQUENCY_RATIOS = (0.5, 1.1, 1.6)  # to the highest target
FAST_POLE_ANGLE = 2.0
MIN_SPILLOVER_GAIN = 0.03
MIN_PEAK = 1e-3  # of a scaled response, where a gain is its inverse
MAX_LQG_ORDER = 72
LQG_DAMPING = 0.03  # that the regulator and the observer each add to a target mode at the start


def _select_highest_peaks(targets: Sequence[Resonance], count: int) -> list[Resonance]:
    return sorted(targets, key=lambda mode: -mode.peak)[:count]


def _compute_unit_gain(plant: GeneralisedPlant, mode: Resonance) -> float:
    """Return the controller gain that gives `mode` a loop gain of 1."""
    return 1 / max(float(np.linalg.norm(plant.compute_peak_response(mode))), MIN_PEAK)


def compute_actuation(plant: GeneralisedPlant, mode: Resonance) -> Array:
    """Return the unit combination of commands that drives `mode` best. Its largest element is real."""
    shapes = plant.input_shapes[plant.mode_indices == mode.mode_index, : plant.command_count]
    direction = np.linalg.svd(shapes)[2][0].conj()
    return np.asarray(direction * np.exp(-1j * np.angle(direction[np.abs(direction).argmax()])))


def _make_idle_start(
    plant: GeneralisedPlant, modes: Sequence[Resonance], angles: Array, lowpass_angle: float
) -> Parameters:
    """Return a controller of zero gain, with a section at each of `angles` that drives the mode of the same index."""
    actuation = np.reshape([compute_actuation(plant, mode) for mode in modes], (len(modes), plant.command_count))
    return Parameters(
        np.log(np.minimum(angles, 3.0)),
        np.full(len(modes), np.log(START_DECAY_RATIO)),
        np.array([actuation.real, actuation.imag]),
        np.zeros((2, len(modes), plant.measurement_count)),
        np.zeros((plant.command_count, plant.measurement_count)),
        np.log([1.0, np.sqrt(2) * min(lowpass_angle, 2.0), np.sqrt(0.5)]),
    )


def _mark_free_parameters(start: Parameters) -> Parameters:
    """Every parameter is free, except the actuation of a single command, which would duplicate the sensing."""
    is_free = Parameters(*(np.ones(part.shape, bool) for part in start))
    is_free.actuation[:] = start.actuation.shape[2] > 1
    return is_free


def _build_law(plant: GeneralisedPlant, start: Parameters, is_free: Parameters, highpass_angle: float) -> ControlLaw:
    unit_gain = 1 / max(plant.max_loop_peak, MIN_PEAK)
    return ControlLaw(start, is_free.to_vector(), unit_gain, highpass_angle, plant.has_feedthrough)


def build_resonant_law(plant: GeneralisedPlant, targets: Sequence[Resonance], highpass_angle: float) -> ControlLaw:
    """A section for each target, and further ones that shape the roll-off. All parameters are tuned."""
    modes = _select_highest_peaks(targets, MAX_SECTION_COUNT)
    top = max(modes, key=lambda mode: mode.angle)
    angles = np.r_[[mode.angle for mode in modes], top.angle * np.array(ROLL_OFF_FREQUENCY_RATIOS)]
    modes += [top for _ in ROLL_OFF_FREQUENCY_RATIOS]
    start = _make_idle_start(plant, modes, angles, 2 * top.angle)
    return _build_law(plant, start, _mark_free_parameters(start), highpass_angle)


def build_ppf_law(plant: GeneralisedPlant, targets: Sequence[Resonance], highpass_angle: float) -> ControlLaw:
    """Positive position feedback: a resonant low-pass section for each of the highest peaks."""
    modes = _select_highest_peaks(targets, MAX_PPF_SECTION_COUNT)
    start = _make_idle_start(plant, modes, np.array([mode.angle for mode in modes]), np.pi)
    start.actuation[1], start.log_decays[:] = 0, np.log(0.3)
    is_free = _mark_free_parameters(start)
    # A real actuation and an imaginary sensing vector give a section a sine as its impulse response.
    is_free.actuation[1] = is_free.sensing[0] = is_free.direct[:] = False
    return _build_law(plant, start, is_free, highpass_angle)


def build_velocity_law(plant: GeneralisedPlant, targets: Sequence[Resonance], highpass_angle: float) -> ControlLaw:
    """A static gain behind the band-pass, which differentiates a strain or integrates an acceleration."""
    angles, weights = np.array([[mode.angle, mode.peak] for mode in targets]).T
    responses = np.array([plant.compute_peak_response(mode) for mode in targets])
    directions = responses / np.maximum(np.linalg.norm(responses, axis=(1, 2), keepdims=True), 1e-300)
    # The corner starts where the band-pass, about s / (s + 1)² relative to it, adds the most damping
    # for its gain at high frequencies. The second low-pass pole starts far above it.
    highest_angle = angles[weights.argmax()]
    corners = np.geomspace(angles.min() / 2, min(10 * highest_angle, 2.0), 40)
    s = 1j * angles / corners[:, None]
    added_damping = np.tensordot(weights * s / (s + 1) ** 2, directions, 1).real
    ratios = np.maximum(angles.max() / corners, 1)  # where its gain from the top target upwards is largest
    spillover_gains = ratios / (1 + ratios**2) + MIN_SPILLOVER_GAIN
    corner = corners[(np.linalg.norm(added_damping, axis=(1, 2)) / spillover_gains).argmax()]
    start, highpass_angle = _make_idle_start(plant, [], np.zeros(0), corner), highpass_angle or highest_angle / 100
    centre = np.sqrt(corner * FAST_POLE_ANGLE)
    start.band_pass[:] = np.log([corner / highpass_angle, centre, (corner + FAST_POLE_ANGLE) / (2 * centre)])
    return _build_law(plant, start, _mark_free_parameters(start), highpass_angle)


def _solve_regulator(a: Array, b: Array, state_weights: Array) -> Array:
    """Return F such that u = F x minimises the sum of `state_weights` x² and u²."""
    cost = linalg.solve_discrete_are(a, b, np.diag(state_weights), np.eye(b.shape[1]))
    return np.asarray(-np.linalg.solve(np.eye(b.shape[1]) + b.T @ cost @ b, b.T @ cost @ a))


def _design_lqg(plant: GeneralisedPlant, targets: Sequence[Resonance]) -> Matrices:
    """Return the LQG regulator of the reduced plant whose weights add about `LQG_DAMPING` to each target."""
    a, b, c, d = truncate_balanced(plant.build_loop_matrices(), 1e-4, MAX_LQG_ORDER)
    form = to_modal_form(a, b, c, cluster_tolerance=0.0)
    scale = np.sqrt(np.linalg.norm(form.c, axis=0) / np.linalg.norm(form.b, axis=1))
    form = ModalForm(form.poles, form.b * scale[:, None], form.c / scale, form.block)
    (a, b, c), angles = form.to_matrices(), np.abs(np.angle(form.poles))
    is_target = np.abs(angles[:, None] / [mode.angle for mode in targets] - 1).min(axis=1) < 0.02
    weights = 2 * (is_target * LQG_DAMPING * angles / np.linalg.norm(form.c, axis=0)) ** 2
    weights = np.repeat(weights, 1 + (form.poles.imag != 0))
    weights = np.pad(weights, (0, len(a) - len(weights))) + 1e-9 * weights.max(initial=0)
    feedback, injection = _solve_regulator(a, b, weights), -_solve_regulator(a.T, c.T, weights).T
    return a + b @ feedback - injection @ (c + d @ feedback), injection, feedback, 0 * d.T


def build_lqg_law(plant: GeneralisedPlant, targets: Sequence[Resonance], highpass_angle: float) -> ControlLaw:
    """The sections start as the dominant complex poles and residues of an LQG regulator, and are then tuned."""
    form = to_modal_form(*_design_lqg(plant, targets)[:3], cluster_tolerance=0.0)
    is_complex = form.poles.imag > 0
    poles, c, b = form.poles[is_complex], form.c.T[is_complex], form.b[is_complex]
    if not poles.size:
        return build_resonant_law(plant, targets, highpass_angle)
    log_poles, c_norms = np.log(poles), np.linalg.norm(c, axis=1, keepdims=True)
    b = b * c_norms / (2 * poles * np.maximum(-log_poles.real, MIN_DECAY_RATIO * log_poles.imag))[:, None]
    modes = [plant.resonances[plant.find_nearest_resonance(angle / (2 * np.pi * plant.dt))] for angle in log_poles.imag]
    loop_gains = np.linalg.norm(b, axis=1) / [_compute_unit_gain(plant, mode) for mode in modes]
    kept = np.argsort(-loop_gains)[: min(len(targets) + 2, MAX_SECTION_COUNT)]
    modes, log_poles, c, b = [modes[index] for index in kept], log_poles[kept], (c / c_norms)[kept], b[kept]
    start = _make_idle_start(plant, modes, log_poles.imag, 3 * max(mode.angle for mode in targets))._replace(
        log_decays=np.log(np.maximum(-log_poles.real / log_poles.imag - MIN_DECAY_RATIO, MIN_DECAY_RATIO)),
        actuation=np.array([c.real, c.imag]),
        sensing=np.array([b.real, b.imag]),
    )
    return _build_law(plant, start, _mark_free_parameters(start), highpass_angle)


LAW_BUILDERS: dict[str, Callable[[GeneralisedPlant, Sequence[Resonance], float], ControlLaw]] = {
    "resonant": build_resonant_law,
    "lqg": build_lqg_law,
    "ppf": build_ppf_law,
    "velocity": build_velocity_law,
    "policy": build_resonant_law,
}
