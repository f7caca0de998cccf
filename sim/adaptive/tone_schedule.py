"""The gain schedule of a tone canceller: at each frequency, the plant's inverse and the bandwidth that is safe.

A tracker of bandwidth g has the loop gains g t in the observer, g m through the model and g e through its error. The
sensitivity is (1 + g (t - m)) / (1 + g (t + e)), so a limit on it is a quadratic inequality in g. Its smallest root
over all frequencies and plants is the bandwidth. With several sensors, each singular direction has its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vibroc.codegen.model.adaptive_info import ToneFilters, ToneSchedule
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.lti import compute_frequency_response
from vibroc.core.signals import Array
from vibroc.sim.adaptive import plant_errors
from vibroc.sim.adaptive.results import format_ranges
from vibroc.sim.adaptive.tone_loop import MIN_AUTHORITY, LoopResponses, compute_loop_responses
from vibroc.sim.design.plant_set import PlantSet
from vibroc.sim.design.requirements import Requirements

SEGMENT_COUNT = 512
BAND_MARGIN = 1.02  # so that a tone at an edge of the band is tracked from both sides
MAX_RELATIVE_BANDWIDTH = 0.045  # tones further apart than this are tracked separately
MIN_RELATIVE_BANDWIDTH = 0.001  # a narrower tracker could not track any drift
MAX_DELAYED_SENSITIVITY = 30.0  # with the longest delay and shifted modes together, where only stability is required
# Where a recording has excitation, its bound is the height of a narrow resonance that the noise could hide. The error
# of the smooth response is typically 30 times smaller. Where it has none, this fraction of the bound exceeds the gain.
SMOOTH_ERROR_RATIO = 0.2
DRIFT_ATTENUATION_DB = 15.0
TYPICAL_DRIFT_RATE = 0.005  # relative, a second
FREQUENCY_GAIN_RATIO = 0.35  # of the frequency-locked loop to the bandwidth, for a damping ratio of 0.85


@dataclass(frozen=True, eq=False)
class ScheduleDesign:
    """`diagnostics` name the frequencies that `schedule` omits or tracks slowly.

    `score` is the mean logarithm of the relative bandwidth, in which each direction counts by its part of the plant's
    squared gain. What is left out counts as a tenth of `MIN_RELATIVE_BANDWIDTH`.
    """

    schedule: ToneSchedule
    diagnostics: list[Diagnostic]
    score: float


def _find_first_root(quadratic: Array, linear: Array, constant: float) -> Array:
    """Return for each row the smallest g > 0 at which quadratic g² + 2 linear g + `constant` is 0, in any column."""
    discriminant = linear**2 - quadratic * constant
    rates = np.where(discriminant >= 0, np.sqrt(np.abs(discriminant)) - linear, 0)
    return np.asarray(constant / rates.max(axis=1).clip(1e-9))


def _compute_bandwidths(
    responses: LoopResponses, angles: Array, directions: Array, inverses: Array, limits: Sequence[tuple[Array, float]]
) -> Array:
    """Return the bandwidth at each of `angles` for one of its `directions`, which the input `inverses` produces.

    `limits` has errors of the loop, each with the largest sensitivity that it may cause.
    """
    own = np.arange(len(angles)), np.searchsorted(responses.angles, angles)
    poles, z = (1 - 1e-7) * np.exp(1j * angles[:, None]), np.exp(1j * responses.angles)
    direct, mirrored = z / (z - poles), z / (z - poles.conj())  # from the residual to the phasor and its conjugate
    tracking, mirrored_inverses = direct + mirrored - 2, inverses.conj() * np.sum(directions**2, axis=1)[:, None]

    def project_response(response: Array, left: Array, right: Array) -> Array:
        weights = (left.conj()[:, :, None] * right[:, None]).reshape(len(angles), -1)
        return np.asarray(weights @ response.reshape(len(response), -1).T)

    def compute_powers(response: Array) -> Array:
        return project_response(response.conj().mT @ response, inverses, inverses).real

    def compute_loop(response: Array) -> tuple[Array, Array]:
        gain = project_response(response, directions, inverses)
        return gain, direct * gain + mirrored * project_response(response, directions, mirrored_inverses)

    nominal_gain, nominal = compute_loop(responses.nominal)
    numerator = tracking - nominal
    other_powers = (compute_powers(responses.nominal) - np.abs(nominal_gain) ** 2).clip(0)  # in the other directions
    numerator_powers = np.abs(numerator) ** 2 + np.abs(direct) ** 2 * other_powers

    def limit_sensitivity(error: Array, limit: float) -> Array:
        gain, loop = compute_loop(error)
        loop += tracking
        quadratic = limit**2 * (loop.real**2 + loop.imag**2) - numerator_powers
        roots = _find_first_root(quadratic, limit**2 * loop.real - numerator.real, limit**2 - 1)
        # Close to the tone the peak sensitivity is 1 / cos(phase error), at any bandwidth.
        magnitudes, cosines = np.abs(1 + gain[own]), np.cos(np.angle(1 + gain[own]))
        # The Routh-Hurwitz condition of the tracker with its frequency-locked loop does not depend on it either.
        is_locked = 2 * cosines * (magnitudes + FREQUENCY_GAIN_RATIO * cosines) > FREQUENCY_GAIN_RATIO
        return np.where((limit * cosines > 1) & is_locked, roots, 0)

    bounded_powers = compute_powers(responses.bounded_error)
    small_gain = _find_first_root(np.abs(tracking) ** 2 - np.abs(direct) ** 2 * bounded_powers, tracking.real, 1)
    bandwidths = [np.where(bounded_powers[own] < 1, small_gain, 0), *(limit_sensitivity(*pair) for pair in limits)]
    return np.asarray(np.min(bandwidths, axis=0))


def make_tracking_schedule(
    band: tuple[float, float], relative_bandwidth: float, segment_count: int = SEGMENT_COUNT
) -> ToneSchedule:
    """Return a schedule that tracks one signal and cancels nothing."""
    angles = np.linspace(band[0] / BAND_MARGIN, band[1] * BAND_MARGIN, segment_count + 1)
    bandwidths = np.minimum(relative_bandwidth * np.minimum(angles, np.pi - angles), np.ptp(angles))
    gain_parts = np.multiply.outer([1, 0], bandwidths)[..., None, None]
    return ToneSchedule(angles, bandwidths, gain_parts, np.zeros(gain_parts.shape))


def compute_drift_rates(angles: Array, bandwidths: Array, dt: float) -> Array:
    """Return the relative change of frequency a second at which a tone still falls by `DRIFT_ATTENUATION_DB`."""
    return np.asarray(10 ** (-DRIFT_ATTENUATION_DB / 20) * FREQUENCY_GAIN_RATIO * bandwidths**2 / angles / dt)


def _list_omissions(hz: Array, has_authority: Array, is_used: Array, drift_rates: Array) -> list[Diagnostic]:
    """The masks have shape (frequencies, directions). `drift_rates` are those of the strongest direction."""
    masks = {
        "no_authority": ~has_authority.any(axis=1),
        "uncertain_phase": has_authority.any(axis=1) & ~is_used.any(axis=1),
        "partial_cancellation": is_used.any(axis=1) & ~is_used.all(axis=1),
        "slow_tracking": is_used[:, 0] & (drift_rates < TYPICAL_DRIFT_RATE),
    }
    return [Diagnostic(code, {"ranges": format_ranges(hz, mask)}) for code, mask in masks.items() if mask.any()]


def design_schedule(
    plants: PlantSet,
    loop: ToneFilters,
    band: tuple[float, float],
    requirements: Requirements,
    max_delay: float | None,
    segment_count: int = SEGMENT_COUNT,
) -> ScheduleDesign:
    """With a `max_delay`, the loop is also stable with that delay."""
    tracking, error = make_tracking_schedule(band, MAX_RELATIVE_BANDWIDTH, segment_count), requirements.frequency_error
    angles = tracking.angles
    grid = np.union1d(plant_errors.make_angle_grid(plants, error, band), angles)
    responses = compute_loop_responses(plants, loop, error, grid)
    # Within the band the error is that of the estimate, which is random and spreads over all directions.
    error_ratio = SMOOTH_ERROR_RATIO / np.sqrt(min(responses.nominal.shape[1:]))
    responses.bounded_error[(grid >= angles[0]) & (grid <= angles[-1])] *= error_ratio
    limits = [(0 * responses.nominal, requirements.max_sensitivity)]
    limits += [(response, requirements.max_shifted_sensitivity) for response in responses.errors]
    if max_delay:
        delayed = compute_loop_responses(plant_errors.replace_delay(plants, max_delay), loop, error, grid)
        limits += [(response, MAX_DELAYED_SENSITIVITY) for response in delayed.errors]
    directions, authorities, _ = np.linalg.svd(compute_frequency_response(loop.model, angles), full_matrices=False)
    inverses = np.linalg.pinv(responses.nominal[np.searchsorted(grid, angles)], rtol=1e-9) @ directions
    columns = zip(directions.transpose(2, 0, 1), inverses.transpose(2, 0, 1))
    bandwidths = np.column_stack([_compute_bandwidths(responses, angles, *pair, limits) for pair in columns])
    has_authority = authorities > MIN_AUTHORITY * authorities.max()
    is_used = has_authority & (bandwidths >= MIN_RELATIVE_BANDWIDTH * angles[:, None])
    rows = (angles >= band[0]) & (angles <= band[1])
    dt, fractions = plants.nominal.dt, authorities**2 / np.sum(authorities**2, axis=1, keepdims=True).clip(1e-300)
    drift_rates = compute_drift_rates(angles, bandwidths[:, 0], dt)
    diagnostics = _list_omissions(*(x[rows] for x in (angles / (2 * np.pi * dt), has_authority, is_used, drift_rates)))
    relative = np.where(is_used, bandwidths / angles[:, None], 0).clip(
        MIN_RELATIVE_BANDWIDTH / 10, MAX_RELATIVE_BANDWIDTH
    )
    score = float(np.mean(np.sum(fractions * np.log(relative), axis=1)))
    # What is left out is still tracked. Its higher bandwidth starts one row later, where the inverse is zero.
    max_bandwidths = tracking.bandwidths[:, None]
    bandwidths = ndimage.minimum_filter1d(np.where(is_used, bandwidths, np.inf), 3, axis=0).clip(None, max_bandwidths)
    shortfalls = (directions * (max_bandwidths - bandwidths)[:, None]) @ directions.conj().mT
    gains = max_bandwidths[:, None] * np.eye(directions.shape[1]) - shortfalls
    is_used[[0, -1]] = False  # a tone beyond the band holds its tracker at the nearest end
    inverses = inverses * is_used[:, None] @ directions.conj().mT
    parts = (np.array([matrices.real, matrices.imag]) for matrices in (gains, inverses))
    return ScheduleDesign(ToneSchedule(angles, bandwidths[:, 0], *parts), diagnostics, score)
