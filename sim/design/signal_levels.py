"""The levels of a controller's measurements: their equilibrium, their typical signals, and the trip level."""

import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.model.model import Model
from vibroc.codegen.runtime import dynamics
from vibroc.core.errors import DataError
from vibroc.core.lti import Matrices, compute_frequency_response, compute_max_singular_values
from vibroc.core.signals import Array, as_samples
from vibroc.sim.design.arguments import get_measured_calibration
from vibroc.sim.design.plant_set import PlantSet

PROBE_SAMPLE_COUNT = 1 << 15
TRIP_MARGIN = 1.5  # over the largest open-loop response


def _simulate_measurements(plants: PlantSet, model: Model, u: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.hstack([model.simulate(u), u])[:, list(plants.layout.connection.measurement_indices)]


def compute_equilibrium(plants: PlantSet, controller: Matrices | None = None) -> Array:
    """Return the measurements at which the command is zero: those at the nominal model's operating point.

    A scaled `controller` with a static loop gain above 1 holds the structure there. The mean of an excitation about
    zero is random, so such a controller gets the equilibrium for a zero input.
    """
    model, dc_angle = plants.models[0], np.array([1e-9])
    u = model.program.operating_point
    if controller and model.calibration:
        loop_gain = compute_frequency_response(controller, dc_angle) @ plants.nominal.compute_response(dc_angle).yu
        if compute_max_singular_values(loop_gain)[0] > 1:
            u = np.where(np.abs(u) < 0.1 * np.concatenate(model.calibration.runs).std(axis=0), 0, u)
            steady_state = np.r_[dynamics.compute_steady_output(model.program, u), u]
            return np.asarray(steady_state[list(plants.layout.connection.measurement_indices)])
    return np.asarray(_simulate_measurements(plants, model, u[None])[0])


def simulate_typical_measurements(plants: PlantSet, trip: ArrayLike | None) -> tuple[list[Array], Array]:
    """Return open-loop measurements at the controller's rate, and the trip level.

    Each model is driven by its calibration input, and by noise at a third of the command limits. If `trip` is above
    the default level, the measurements are scaled up to match.
    """
    equilibrium, levels = compute_equilibrium(plants), np.zeros(len(plants.models[0].inputs))
    levels[plants.disturbance_indices] = plants.disturbance_scale
    levels[list(plants.layout.connection.control_indices)] = plants.command_scale
    noise = levels / 3 * np.random.default_rng(0).normal(size=(PROBE_SAMPLE_COUNT, len(levels)))
    runs = [
        _simulate_measurements(plants, model, u)[:: plants.layout.rate_ratio] - equilibrium
        for model, calibration in zip(plants.models, map(get_measured_calibration, plants.models))
        for u in (model.program.operating_point + noise, *(calibration.runs if calibration else ()))
    ]
    runs = [run for run in runs if np.isfinite(run).all()]
    default_trip = TRIP_MARGIN * np.maximum(np.abs(np.concatenate(runs)).max(axis=0), 1e-150)
    level = default_trip if trip is None else as_samples(np.atleast_1d(trip), "trip", 1)[:, 0]
    if len(level) not in (1, len(equilibrium)) or not ((level > 0) & (level < np.inf)).all():
        raise DataError(
            f"trip must be a positive level, or one for each of the {len(equilibrium)} sensors, not {trip!r}"
        )
    scale = np.maximum(level / default_trip, 1)
    return [equilibrium + scale * run for run in runs], np.resize(level, len(equilibrium))
