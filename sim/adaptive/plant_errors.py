"""The plants that an adaptive controller must tolerate, as frequency responses."""

from collections.abc import Callable, Iterator
from copy import replace
from itertools import takewhile

import numpy as np
from scipy import linalg

from vibroc.core.lti import make_resonance_grid
from vibroc.core.signals import Array
from vibroc.sim.design.matrix_stacks import compute_determinants
from vibroc.sim.design.plant import GeneralisedPlant, PlantResponse
from vibroc.sim.design.plant_set import PlantSet

MIN_DELAY = 1e-12  # in samples: a command cannot reach the measurement that it is computed from
DEFAULT_MAX_DELAY = 1  # in samples. A recording holds the converters' delay, and the loop adds at most one period
TOLERANCE_STEPS = (0.0025, 0.005, 0.01, 0.02, 0.05)
# Rows of a Hadamard matrix, repeated over the modes: any two modes up to three apart shift both ways, relatively too.
_SHIFT_SIGNS = np.vstack([linalg.hadamard(4)[:3], -linalg.hadamard(4)[:3]])


def make_angle_grid(plants: PlantSet, frequency_error: float, band: tuple[float, float]) -> Array:
    """Return angles up to the Nyquist frequency, dense within `band` and at each resonance, also when shifted."""
    poles = np.concatenate([member.plant.poles for member in plants.members]).astype(complex)
    shifted = np.concatenate([poles[poles != 0] ** (1 + sign * frequency_error) for sign in (-1, 0, 1)])
    parts = np.geomspace(band[0] / 30, np.pi, 300), np.geomspace(*band, 300), make_resonance_grid(shifted, 15, 3.0)
    return np.unique(np.concatenate(parts))


def generate_responses(plants: PlantSet, frequency_error: float, angles: Array) -> Iterator[PlantResponse]:
    """Yield the response of each member, and then with shifted modes."""
    yield from (member.plant.compute_response(angles) for member in plants.members)
    for plant in (member.plant for member in plants.members):
        for signs in _SHIFT_SIGNS if frequency_error and plant.mode_count else ():
            yield plant.compute_response(angles, 1 + frequency_error * signs[plant.mode_indices % 4])


def replace_delay(plants: PlantSet, delay: float) -> PlantSet:
    members = tuple(replace(member, plant=replace(member.plant, delay=delay)) for member in plants.members)
    return replace(plants, members=members, layout=replace(plants.layout, delay=delay))


def span_delays(plants: PlantSet, max_delay: float) -> PlantSet:
    """Return the set of each member with `max_delay`, and then of each with no delay."""
    plants = replace_delay(plants, max_delay)
    plants = replace(plants, layout=replace(plants.layout, may_lack_delay=True))
    return replace(plants, members=(*plants.members, *plants.undelayed_members))


def select_central_plant(plants: PlantSet, angles: Array) -> GeneralisedPlant:
    """Return the member that differs least from the one furthest from it, at `angles`."""
    responses = np.array([member.plant.compute_response(angles).yu.ravel() for member in plants.members])
    distances = [np.linalg.norm(responses - response, axis=1).max() for response in responses]
    return plants.members[int(np.argmin(distances))].plant


def compute_error_weights(plants: PlantSet, angles: Array) -> Array:
    """Return the largest error bound of any member, with shape (angles, measurements)."""
    return np.asarray(np.max([member.compute_uncertainty_weights(angles) for member in plants.members], axis=0))


def is_nyquist_stable(return_difference: Array) -> bool:
    """Test a loop of stable systems, given its return difference at angles from almost 0 to π."""
    phase = np.unwrap(np.angle(compute_determinants(return_difference)))
    return bool(abs(phase[-1] - phase[0]) < np.pi / 2)


def find_frequency_tolerance(is_tolerated: Callable[[float], bool]) -> float:
    return max(takewhile(is_tolerated, TOLERANCE_STEPS), default=0.0)
