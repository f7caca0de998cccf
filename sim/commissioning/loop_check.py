"""`check_loop`: the margins and reductions of a running loop, measured from a capture, beside their prediction."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vibroc.codegen.executable import Executable
from vibroc.codegen.model.model import Model
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.errors import ModelError
from vibroc.core.lti import Matrices, compute_frequency_response, compute_max_singular_values
from vibroc.core.recording import Recording
from vibroc.core.signals import Array
from vibroc.sim.commissioning.changes import (
    Change,
    Parameters,
    ShiftedPlant,
    estimate_controller_change,
    estimate_plant_change,
)
from vibroc.sim.commissioning.loop_result import LoopCheck, Measurement, ModeCheck
from vibroc.sim.commissioning.measurement import MeasuredResponse, measure_loop
from vibroc.sim.design.analysis import compute_disk_margins, prepare_loop
from vibroc.sim.design.matrix_stacks import compute_sensitivity
from vibroc.sim.design.plant import PEAK_BANDWIDTH
from vibroc.sim.design.plant_set import PlantSet

# A change is named if it exceeds both this many standard deviations and the smallest size that matters to a damper.
MIN_STD_COUNT = 4.0
MIN_FREQUENCY_CHANGE = 0.005
MIN_GAIN_CHANGE = 0.1
MIN_PHASE_CHANGE = 0.1  # radians, at the highest excited frequency
MIN_UNEXPLAINED = 0.15
MIN_ACTIVE_GAIN = 0.01
GRID_SIZE = 3000


def _measure_peak(value: Array, std: Array) -> tuple[float, float]:
    """Return the largest gain and its standard deviation. Choosing the line by a lower bound excludes noise peaks."""
    gains, deviations = compute_max_singular_values(value), np.sqrt(np.sum(std**2, axis=(1, 2)) / 2)
    lower, upper = gains - 2 * deviations, gains + 2 * deviations
    return float(gains[lower.argmax()]), float(upper.max() - lower.max()) / 4


def _measure_margins(sensitivity: MeasuredResponse, predicted: Array) -> list[Measurement]:
    """Return the disk, gain and phase margins."""
    half_identity = np.eye(predicted.shape[1]) / 2
    imbalance, std = _measure_peak(sensitivity.value - half_identity, sensitivity.std)
    predicted_imbalance = float(compute_max_singular_values(predicted - half_identity).max())
    margins = zip(*map(compute_disk_margins, (imbalance, imbalance + std, predicted_imbalance)))
    return [Measurement(value, value - lower, prediction) for value, lower, prediction in margins]


@dataclass(frozen=True, eq=False)
class _Loop:
    """The loop as it was designed, and the changes that the capture shows."""

    plants: PlantSet
    controller: Matrices
    plant_change: Change
    controller_change: Change

    def compute_predicted(self, angles: Array) -> tuple[Array, Array]:
        """Return the plant's response and the sensitivity."""
        plant = self.plants.nominal.compute_response(angles).yu
        return plant, compute_sensitivity(compute_frequency_response(self.controller, angles), plant)

    @property
    def plant_update(self) -> Parameters:
        """The plant's change without the shifts that noise could cause, each of which could give a false peak."""
        value, std = self.plant_change.value, self.plant_change.std
        return value.reset_modes(np.abs(value.modes[:, 0]) < MIN_STD_COUNT * std.modes[:, 0])

    def compute_updated(self, angles: Array) -> tuple[Array, Array]:
        plant = ShiftedPlant(self.plants.nominal, angles)(self.plant_update)
        law = compute_frequency_response(self.controller, angles)
        return plant, compute_sensitivity(self.controller_change.value.apply_gains_and_delay(law, angles), plant)


def _check_modes(loop: _Loop, sensor: MeasuredResponse) -> Iterator[ModeCheck]:
    """The open-loop peak is that of the updated plant, since a closed loop does not show it."""

    def to_db(numerator: Array, denominator: Any) -> float:
        return float(20 * np.log10(compute_max_singular_values(numerator).max() / max(np.max(denominator), 1e-300)))

    plant, sensitivity = loop.compute_updated(sensor.angles)
    deviation, fitted_modes = sensor.estimate_deviation(plant @ sensitivity), loop.plants.models[0].modes
    for mode in loop.plants.nominal.resonances:
        shift, (shift_std, log_damping_std, *_) = (
            loop.plant_change.value.modes[mode.mode_index, 0],
            loop.plant_change.std.modes[mode.mode_index],
        )
        fitted = min(fitted_modes, key=lambda other: abs(other.frequency_hz - mode.frequency_hz))
        if not (fitted.is_structural and sensor.angles[0] < mode.angle * np.exp(shift) < sensor.angles[-1]):
            continue
        offsets = np.r_[mode.damping * np.linspace(-1, 1, 21), PEAK_BANDWIDTH * np.linspace(-1, 1, 81)]
        angles = mode.angle * (1 + offsets)
        plant, sensitivity = loop.compute_predicted(angles)
        predicted_db = to_db(plant, compute_max_singular_values(plant @ sensitivity))
        plant, sensitivity = loop.compute_updated(
            angles := angles * np.exp(loop.plant_update.modes[mode.mode_index, 0])
        )
        nearby = deviation.select_nearest(angles)
        peak, peak_std = _measure_peak(plant @ sensitivity + nearby.value, nearby.std)
        std_db = 20 / np.log(10) * np.hypot(peak_std / max(peak, 1e-300), log_damping_std)
        frequency_std_hz = np.hypot(mode.frequency_hz * shift_std, fitted.frequency_std_hz or 0)
        yield ModeCheck(
            Measurement(float(mode.frequency_hz * np.exp(shift)), float(frequency_std_hz), mode.frequency_hz),
            Measurement(to_db(plant, peak), float(std_db), predicted_db),
        )


def _is_significant(change: float, std: float, min_change: float) -> bool:
    return abs(change) > max(MIN_STD_COUNT * std, min_change)


def _diagnose_gains(loop: _Loop) -> Iterator[Diagnostic]:
    plant, controller = loop.plant_change, loop.controller_change
    commands, sensors = (
        [item.name for item in signals] for signals in (loop.plants.command_signals, loop.plants.measurement_signals)
    )
    for (row, column), gain in np.ndenumerate(plant.value.gains):
        if _is_significant(gain - 1, float(plant.std.gains[row, column]), MIN_GAIN_CHANGE):
            code = "sign_reversed" if gain < -MIN_GAIN_CHANGE else "plant_gain_changed"
            yield Diagnostic(code, {"actuator": commands[column], "sensor": sensors[row], "gain": float(gain)})
    for command, (gain,), (std,) in zip(commands, controller.value.gains.tolist(), controller.std.gains.tolist()):
        if _is_significant(gain - 1, std, MIN_GAIN_CHANGE):
            code = "controller_gain_changed" if abs(gain) > MIN_ACTIVE_GAIN else "controller_off"
            yield Diagnostic(code, {"actuator": command, "gain": gain})


def _diagnose_changes(loop: _Loop, modes: tuple[ModeCheck, ...], max_angle: float) -> Iterator[Diagnostic]:
    plant, controller = loop.plant_change, loop.controller_change
    yield from _diagnose_gains(loop)
    # The plant holds the design's delay, wherever the capture has it, so only the sum shows a change.
    delay, delay_std = plant.value.delay + controller.value.delay, np.hypot(plant.std.delay, controller.std.delay)
    if _is_significant(delay, delay_std, MIN_PHASE_CHANGE / max_angle):
        yield Diagnostic(
            "delay_changed", {"delay": loop.plants.layout.delay + delay, "design": loop.plants.layout.delay}
        )
    for frequency in (mode.frequency_hz for mode in modes):
        change = frequency.value / frequency.predicted - 1
        if _is_significant(change, frequency.std / frequency.predicted, MIN_FREQUENCY_CHANGE):
            yield Diagnostic("mode_moved", {"model_hz": frequency.predicted, "hz": frequency.value, "change": change})
    for code, estimate in (("plant_unexplained", plant), ("controller_unexplained", controller)):
        if estimate.unexplained > MIN_UNEXPLAINED:
            yield Diagnostic(code, {"fraction": estimate.unexplained})


def check_loop(recording: Recording, plant: Any, controller: Any, delay: float | None = None) -> LoopCheck:
    """Measure the sensitivity, margins and reductions of a running loop, and name what differs from its design.

    Parameters
    ----------
    recording
        A capture at the controller's rate: the total commands, the sensors, and the `excitation` in each command.
    plant, controller, delay
        As in `analyse`. They give the prediction. Of a list of plants, the first is the nominal one.
    """
    model = controller.model if isinstance(controller, Executable) else controller
    if isinstance(model, Model) and model.adaptive_info:
        raise ModelError("check_loop needs a linear controller: analyse an adaptive one on a fit of the capture")
    plants, law, requirements = prepare_loop(plant, controller, delay)
    command, sensor = measure_loop(recording, plants)
    angles = command.angles
    loop = _Loop(
        plants,
        law,
        estimate_plant_change(plants.nominal, command, sensor),
        estimate_controller_change(compute_frequency_response(law, angles), command, sensor),
    )
    deviation = command.estimate_deviation(loop.compute_updated(angles)[1])
    # The updated model interpolates between the measured lines, which may be too coarse for a sharp peak.
    angles = np.geomspace(angles[0], angles[-1], GRID_SIZE)
    sensitivity, predicted = deviation.select_nearest(angles), loop.compute_predicted(angles)[1]
    sensitivity = replace(sensitivity, value=sensitivity.value + loop.compute_updated(angles)[1])
    peak, peak_std = _measure_peak(sensitivity.value, sensitivity.std)
    modes, predicted_gains = tuple(_check_modes(loop, sensor)), compute_max_singular_values(predicted)
    disk_margin, gain_margin_db, phase_margin_degrees = _measure_margins(sensitivity, predicted)
    return LoopCheck(
        peak,
        peak_std,
        float(predicted_gains.max()),
        disk_margin,
        gain_margin_db,
        phase_margin_degrees,
        modes=modes,
        changes=tuple(_diagnose_changes(loop, modes, angles[-1])),
        safe_sensitivity=requirements.safe_sensitivity,
        curves={
            "hz": angles / (2 * np.pi * plants.nominal.dt),
            "measured": compute_max_singular_values(sensitivity.value),
            "std": np.sqrt(np.sum(sensitivity.std**2, axis=(1, 2)) / 2),
            "predicted": predicted_gains,
        },
    )
