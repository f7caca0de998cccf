"""The analysis of a tone canceller: its exact linear loop for one tracker at each of many fixed frequencies."""

from copy import replace
from dataclasses import dataclass

import numpy as np

from vibroc.codegen.model.adaptive_info import ToneLaw
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.lti import Matrices
from vibroc.core.signals import Array
from vibroc.sim.adaptive import plant_errors
from vibroc.sim.adaptive.results import ToneAnalysis, format_ranges
from vibroc.sim.adaptive.tone_loop import compute_loop_responses
from vibroc.sim.adaptive.tone_schedule import compute_drift_rates
from vibroc.sim.design import worst_case
from vibroc.sim.design.matrix_stacks import compute_log_norms, invert_stack, multiply_stacks
from vibroc.sim.design.plant_set import PlantSet
from vibroc.sim.design.requirements import Requirements

TONE_COUNT = 17  # frequencies at which the whole loop is evaluated
LOCAL_OFFSETS = np.sinh(np.linspace(-3, 3, 16))  # of grid points from a tone, in tracker bandwidths


@dataclass(frozen=True, eq=False)
class _ToneLoops:
    """One canceller on a set of plants. `rows` are those of the schedule in which it cancels."""

    plants: PlantSet
    law: ToneLaw
    rows: Array
    step_size: float

    def compute_phase_errors(self, frequency_error: float) -> Array:
        """Return, for each row, the largest angle of an eigenvalue of the loop's gain at the tone."""
        schedule = self.law.schedule
        responses = compute_loop_responses(self.plants, self.law.filters, frequency_error, schedule.angles[self.rows])
        gains = np.eye(responses.nominal.shape[1]) + np.array(responses.errors) @ schedule.inverses[self.rows]
        return np.asarray(np.abs(np.angle(np.linalg.eigvals(gains))).max(axis=(0, 2)))

    def evaluate_loops(self, frequency_error: float, has_sensitivity: bool = True) -> tuple[Array, float, float]:
        """Return whether the loop is stable for each row, and the peaks of the sensitivity and of its complement."""
        schedule, filters = self.law.schedule, self.law.filters
        is_stable = self.compute_phase_errors(frequency_error) < np.pi / 2
        indices = np.unique(np.linspace(0, len(self.rows) - 1, TONE_COUNT).astype(int))
        rows = self.rows[indices]
        local = schedule.angles[rows, None] + self.step_size * schedule.bandwidths[rows, None] * LOCAL_OFFSETS
        angles = plant_errors.make_angle_grid(self.plants, frequency_error, self.law.band)
        angles = np.union1d(angles, local[(local > 0) & (local < np.pi)])
        responses = compute_loop_responses(self.plants, filters, frequency_error, angles)
        errors, z = np.array(responses.errors), np.exp(1j * angles)[:, None, None]
        identity, log_peaks = np.eye(errors.shape[2]), np.zeros(2)
        for index, row in zip(indices, rows):
            gain, inverse = self.step_size * schedule.gains[row], schedule.inverses[row]
            pole = (1 - 1e-9) * np.exp(1j * schedule.angles[row])
            direct, mirrored = gain * z / (z - pole), gain.conj() * z / (z - pole.conjugate())
            residual = invert_stack(identity + direct + mirrored - 2 * gain.real)
            command = multiply_stacks(inverse @ direct + inverse.conj() @ mirrored, residual)
            differences = identity + multiply_stacks(errors, command)
            is_stable[index] &= all(map(plant_errors.is_nyquist_stable, differences))
            if has_sensitivity:
                nominal = identity - multiply_stacks(responses.nominal, command)
                sensitivity = multiply_stacks(nominal, invert_stack(differences))
                log_peaks = np.maximum(
                    log_peaks, [compute_log_norms(x).max() for x in (sensitivity, identity - sensitivity)]
                )
        return is_stable, float(np.exp(log_peaks[0])), float(np.exp(log_peaks[1]))


def _is_damper_stable(plants: PlantSet, damper: Matrices | None) -> bool:
    return not damper or all(worst_case.is_nominally_stable(member.plant, damper) for member in plants.members)


def analyse_tones(
    plants: PlantSet, law: ToneLaw, requirements: Requirements, max_delay: float | None, step_size: float = 1.0
) -> ToneAnalysis:
    """`plants` has the scales that `law` was designed with. The loop's delay may be up to `max_delay`."""
    schedule, damper, error = law.schedule, law.filters.damper, requirements.frequency_error
    is_in_band = (schedule.angles >= law.band[0]) & (schedule.angles <= law.band[1])
    is_used = schedule.inverse_parts.any(axis=(0, 2, 3))[is_in_band]
    hz, rows = schedule.angles[is_in_band] / (2 * np.pi * plants.nominal.dt), np.flatnonzero(is_in_band)[is_used]
    loops = _ToneLoops(plants, law, rows, max(step_size, 1e-6))

    def expand_rows(values: Array) -> Array:
        result = np.full(len(hz), np.nan)
        result[is_used] = values
        return result

    (is_stable, peak, complementary_peak), (is_robust, worst_peak, _) = (
        loops.evaluate_loops(0.0),
        loops.evaluate_loops(error),
    )
    is_damper_stable = _is_damper_stable(plants, damper)
    stable, limit = is_damper_stable and bool(is_stable.all()), requirements.safe_shifted_sensitivity
    faults, cautions = [], []
    if not is_damper_stable:
        faults.append(Diagnostic("loop_unstable"))
    elif not stable:
        faults.append(Diagnostic("unstable_at_tones", {"ranges": format_ranges(hz, expand_rows(~is_stable) == 1)}))
    elif peak > limit:
        faults.append(Diagnostic("high_sensitivity", {"value": peak, "limit": limit}))
    elif not is_robust.all():
        ranges = format_ranges(hz, expand_rows(~is_robust) == 1)
        cautions.append(Diagnostic("unstable_at_tones_with_shifts", {"ranges": ranges, "error": error}))
    elif worst_peak > limit:
        cautions.append(Diagnostic("high_shifted_sensitivity", {"value": worst_peak, "error": error, "limit": limit}))
    if max_delay and not faults:
        delayed = replace(loops, plants=plant_errors.replace_delay(plants, max_delay))
        is_tolerant = delayed.evaluate_loops(0.0, has_sensitivity=False)[0] & _is_damper_stable(delayed.plants, damper)
        if not is_tolerant.all():
            ranges = format_ranges(hz, expand_rows(~is_tolerant) == 1)
            cautions.append(Diagnostic("unstable_at_tones_with_delay", {"ranges": ranges, "delay": max_delay}))

    phase_errors = loops.compute_phase_errors(0.0)
    bandwidths = loops.step_size * schedule.bandwidths[rows] / plants.nominal.dt
    # The frequency-locked loop and the tracker form a second-order system, which decays at half the bandwidth.
    times = np.log(100) / (bandwidths / 2 * np.cos(phase_errors).clip(1e-9))
    drift_rates = compute_drift_rates(
        schedule.angles[rows], loops.step_size * schedule.bandwidths[rows], plants.nominal.dt
    )
    tolerance = plant_errors.find_frequency_tolerance(
        lambda step: stable and bool(loops.evaluate_loops(step, False)[0].all())
    )
    curves = {
        "hz": hz,
        "by 40 dB": expand_rows(times),
        "nominal": expand_rows(np.degrees(phase_errors)),
        "shifted modes": expand_rows(np.degrees(loops.compute_phase_errors(error))),
    }
    return ToneAnalysis(
        stable=stable,
        faults=tuple(faults),
        cautions=tuple(cautions),
        convergence_time=float(np.median(times)),
        frequency_tolerance=tolerance,
        curves=curves,
        max_convergence_time=float(times.max()),
        max_drift_rate=float(np.median(drift_rates)),
        phase_margin_degrees=float(np.degrees(2 * np.arcsin(0.5 / complementary_peak))) if stable else 0.0,
        peak_sensitivity=peak,
        worst_peak_sensitivity=worst_peak,
        coverage=float(is_used.mean()),
    )
