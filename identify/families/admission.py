"""The test that every model of `auto` and `nlss` must pass, on inputs and from states that its data did not contain.

A low error on held-out samples does not exclude a limit cycle, a second equilibrium or a false resonance.
"""

from functools import cached_property
from typing import Literal

import numpy as np
from scipy import fft

from vibroc.codegen.ir.program import Program
from vibroc.codegen.runtime import dynamics, virtual_machine
from vibroc.core.signals import Array
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.excitation import generate_noise, get_input_spectrum
from vibroc.identify.families.memorisation import MemorisationTest
from vibroc.identify.families.training_data import simulate_scaled

type Violation = Literal[
    "unstable equilibrium", "no return to equilibrium", "large deviation", "out-of-band peak", "memorised period"
]

MIN_PROBE_LENGTH, MAX_PROBE_LENGTH = 1 << 12, 1 << 17
PROBE_BANDS = ((0, 1), (0, 0.5), (0.25, 0.75), (0.5, 1))  # as fractions of the input's cumulative power
MAX_DEVIATION_RATIO = 4.0  # half the band has twice the density, under which a cubic term grows by 2 ** 1.5 = 2.8
STATE_SCALES = (1.0, -2.0, 4.0, -8.0, 32.0)  # of the states that the probes reach
MAX_DECAY_STEPS = 64  # each of about one time constant
SETTLED_FRACTION = 0.01  # of the deviation on the recorded input
MAX_GAIN_RATIO, MIN_RELATIVE_PEAK = 2.0, 0.1


def _compute_time_constant(program: Program) -> float:
    """Return the samples in which the slowest pole decays by a factor e, plus the length of all delay lines."""
    radius = max(dynamics.compute_spectral_radius(program), 1e-9)
    return -1 / np.log(radius) + sum(delay.depth for delay in program.delays) if radius < 1 else np.inf


def _get_state_bounds(program: Program) -> Array:
    """Return the largest magnitude that each state can have by its structure, as a GRU's has."""
    return np.concatenate([np.full(d.initial.size, program.values[d.source].bound or np.inf) for d in program.delays])


def _compute_rms(samples: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.sqrt(np.mean(samples**2)), nan=np.inf, posinf=np.inf))


class AdmissionTest:
    """Compares programs with `reference`, the linear fit of `dataset`. All signals here are scaled."""

    def __init__(self, dataset: Dataset, reference: Program) -> None:
        self._dataset, self._reference = dataset, reference
        self._violations: dict[Program, Violation | None] = {reference: None}
        self._memorisation = MemorisationTest(dataset, reference)

    @cached_property
    def _probes(self) -> list[tuple[Array, Array]]:
        """Noise in parts of the excited band, and white noise, each with the reference's response.

        Neither the input nor that response is stronger than in the recording.
        """
        dataset, random, probes = self._dataset, np.random.default_rng(0), []
        length = int(np.clip(4 * _compute_time_constant(self._reference), MIN_PROBE_LENGTH, MAX_PROBE_LENGTH))
        length = fft.next_fast_len(length, real=True)
        densities = [
            get_input_spectrum(self._dataset).select_band(low, high, length) / (high - low) for low, high in PROBE_BANDS
        ]
        recorded = np.concatenate([run.u for run in dataset.runs])
        for density in [*densities, np.ones_like(densities[0])]:
            u = np.clip(generate_noise(density, length, random), recorded.min(axis=0), recorded.max(axis=0))
            u /= max(1, simulate_scaled(dataset, self._reference, u).std(axis=0).max())
            probes.append((u, simulate_scaled(dataset, self._reference, u)))
        return probes

    def _measure_recorded_deviation(self, program: Program) -> float:
        """Return the RMS difference from the reference on the recorded input, where the data support it."""
        inputs = [run.u[: 2 * MAX_PROBE_LENGTH] for run in self._dataset.runs]
        outputs = (
            np.concatenate([simulate_scaled(self._dataset, p, u) for u in inputs]) for p in (program, self._reference)
        )
        return _compute_rms(np.subtract(*outputs))

    def _measure_probe_deviation(self, program: Program) -> float:
        return max(_compute_rms(simulate_scaled(self._dataset, program, u) - y) for u, y in self._probes)

    def _is_attracted(self, program: Program, time_constant: float, tolerance: float, is_multistable: bool) -> bool:
        """Return whether the output settles, at constant input, from multiples of the states that the probes reach."""
        dataset, equilibrium = self._dataset, program.initial_state
        step_length = int(np.clip(time_constant, 256, MAX_PROBE_LENGTH))
        constant_input = np.tile(program.operating_point, (step_length, 1))
        equilibrium_output = virtual_machine.run_program(program, constant_input[:1])[1]
        bounds = _get_state_bounds(program)
        machine = virtual_machine.VirtualMachine(program)
        # A pole too slow to settle within the test must still decay, at half of its nominal rate or faster.
        decay_factor = np.exp(-MAX_DECAY_STEPS * step_length / time_constant / 2)
        for (u, _), scale in zip(self._probes, STATE_SCALES):
            for part in np.split(u[: len(u) // 2 * 2], 2):
                state = equilibrium + scale * (machine(part * dataset.u_scale + dataset.u_mean)[0] - equilibrium)
                state, limit = np.clip(state, -bounds, bounds), None
                for _ in range(MAX_DECAY_STEPS):
                    state, y = machine(constant_input, state)
                    with np.errstate(all="ignore"):
                        distance = _compute_rms(
                            (y - (y[-1] if is_multistable else equilibrium_output)) / dataset.y_scale
                        )
                    limit = limit or max(tolerance, decay_factor * min(distance, 1e3))
                    if distance <= limit:
                        break
                else:
                    return False
        return True

    def _compute_gains(self, program: Program, length: int) -> Array:
        """Return the norm of the linearisation's frequency response, from its response to small impulses."""
        dataset, amplitude = self._dataset, 1e-4
        inputs = np.zeros((len(dataset.inputs) + 1, length, len(dataset.inputs)))
        inputs[1:, 0] = amplitude * np.eye(len(dataset.inputs))
        responses = np.array([simulate_scaled(dataset, program, u) for u in inputs])
        window = np.cos(np.linspace(0, np.pi / 2, length))[:, None] ** 2  # against leakage from a slow mode
        return np.linalg.norm(fft.rfft((responses[1:] - responses[0]) * window, axis=1), axis=(0, 2)) / amplitude

    def _has_out_of_band_peak(self, program: Program) -> bool:
        length = 2 * len(self._probes[0][0])
        is_excited = get_input_spectrum(self._dataset).find_excited_lines(length)
        if is_excited.all():
            return False
        gains, reference_gains = self._compute_gains(program, length), self._compute_gains(self._reference, length)
        # Saturation and friction make the small-signal gain higher than the linear fit's, at all frequencies.
        peak, reference_peak = gains[is_excited].max(), reference_gains[is_excited].max()
        scale = max(1, peak / max(reference_peak, 1e-12))
        limits = MAX_GAIN_RATIO * scale * reference_gains + MIN_RELATIVE_PEAK * max(peak, reference_peak)
        return not (gains <= limits)[~is_excited].all()

    def _run_checks(self, program: Program, is_physical: bool) -> Violation | None:
        time_constant = _compute_time_constant(program)
        if time_constant == np.inf:
            return "unstable equilibrium"
        if not is_physical and self._memorisation.is_memorised(program):
            return "memorised period"
        deviation = self._measure_recorded_deviation(program)
        if not is_physical and self._has_out_of_band_peak(program):
            return "out-of-band peak"
        if not self._measure_probe_deviation(program) <= MAX_DEVIATION_RATIO * deviation < np.inf:
            return "large deviation"
        can_oscillate = program.recurrent and not program.linear
        if can_oscillate and not self._is_attracted(program, time_constant, SETTLED_FRACTION * deviation, is_physical):
            return "no return to equilibrium"
        return None

    def find_violation(self, program: Program, is_physical: bool = False) -> Violation | None:
        """Return why `program` is not admitted, or None if it is.

        A model that `is_physical` is an equation of motion, fitted where the linear fit fails. It may have several
        equilibria, as a buckled structure does, and resonances that the reference lacks.
        """
        if program not in self._violations:
            self._violations[program] = self._run_checks(program, is_physical)
        return self._violations[program]
