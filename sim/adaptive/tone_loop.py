"""The fixed filters of a tone canceller, and the responses of its loop on each plant that it must tolerate."""

from dataclasses import dataclass

import numpy as np

from vibroc.codegen.model.adaptive_info import ToneFilters
from vibroc.core.lti import Matrices, compute_frequency_response, compute_max_singular_values
from vibroc.core.signals import Array
from vibroc.sim.adaptive import filters, plant_errors
from vibroc.sim.design.plant_set import PlantSet

MIN_AUTHORITY = 1e-3  # the plant's gain at a tone, relative to its largest in the band
EQUALISER_FLOOR = 0.5  # the gain below which the plant is not equalised, relative to its median in the band
ERROR_WEIGHT = 2.5  # the equalised error of a shifted mode is at most its inverse
SHIFTED_BAND_RATIO = 1.5  # modes further outside the band are left to the band-pass
EQUALISER_TOLERANCE = 1e-3  # of its Hankel singular values. The schedule inverts whatever remains
HIGHPASS_RATIO, LOWPASS_RATIO = 0.6, 2.5  # the corners of the wide band-pass, relative to the edges of the band
NARROW_HIGHPASS_RATIO, NARROW_LOWPASS_RATIO = 0.8, 1.02


def list_bandpasses(band: tuple[float, float]) -> list[Matrices]:
    """Return a wide band-pass of little delay, and a steep one for a model that is uncertain just above the band."""
    return [
        filters.design_bandpass(HIGHPASS_RATIO * band[0], LOWPASS_RATIO * band[1], 4),
        filters.design_bandpass(NARROW_HIGHPASS_RATIO * band[0], NARROW_LOWPASS_RATIO * band[1], 6, "ellip"),
    ]


def list_tone_filters(
    plants: PlantSet, band: tuple[float, float], frequency_error: float, damper: Matrices | None
) -> list[ToneFilters]:
    """Return the candidates with `damper`, which differ in their band-pass."""
    angles = np.geomspace(*band, 200)
    plant = plant_errors.select_central_plant(plants, angles)
    mode_angles = plant.mode_log_poles.imag
    is_shifted = (mode_angles > band[0] / SHIFTED_BAND_RATIO) & (mode_angles < band[1] * SHIFTED_BAND_RATIO)
    loops = [plant.build_loop_matrices(1 + sign * frequency_error * is_shifted) for sign in (0, -1, 1)]
    model, *shifted = (filters.close_loop(filters.remove_feedthrough(loop), damper) for loop in loops)
    gains = np.linalg.svd(compute_frequency_response(model, angles), compute_uv=False)
    floor = max(EQUALISER_FLOOR * np.median(gains[:, -1]), MIN_AUTHORITY * gains.max(), 1e-9)
    weighted = filters.append_errors(model, list(filter(filters.is_stable, shifted)), ERROR_WEIGHT)
    equaliser = filters.reduce_order(filters.design_equaliser(weighted, floor**2), EQUALISER_TOLERANCE)
    return [ToneFilters(model, equaliser, bandpass, damper) for bandpass in list_bandpasses(band)]


@dataclass(frozen=True, eq=False)
class LoopResponses:
    """Responses with shape (angles, sensors, commands), each behind the equaliser and the band-pass.

    Attributes
    ----------
    errors
        Each plant of `plant_errors.generate_responses` less the model.
    bounded_error
        The fit's error is a contraction times this.
    """

    angles: Array
    nominal: Array
    errors: list[Array]
    bounded_error: Array


def compute_loop_responses(plants: PlantSet, loop: ToneFilters, frequency_error: float, angles: Array) -> LoopResponses:
    prefilter = compute_frequency_response(loop.equaliser, angles) * compute_frequency_response(loop.bandpass, angles)
    responses = [response.yu for response in plant_errors.generate_responses(plants, frequency_error, angles)]
    weights = plant_errors.compute_error_weights(plants, angles)
    bounded_error = weights.max(axis=1)[:, None, None] * prefilter
    if loop.damper:
        damper, first = compute_frequency_response(loop.damper, angles), responses[0]
        sensor_identity, command_identity = map(np.eye, first.shape[1:])
        gains = compute_max_singular_values(np.linalg.inv(sensor_identity - first @ damper) * weights[:, None])
        bounded_error = gains[:, None, None] * np.linalg.solve(command_identity - damper @ first, prefilter)
        responses = [np.linalg.solve(sensor_identity - response @ damper, response) for response in responses]
    nominal = compute_frequency_response(loop.model, angles)
    errors = [(response - nominal) @ prefilter for response in responses]
    return LoopResponses(angles, nominal @ prefilter, errors, bounded_error)
