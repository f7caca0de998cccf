"""The proof that no input takes second-order sections out of their range, so that they need no saturation.

Without input, a step multiplies the norm sqrt(p^2 + q^2 + p q damping / coupling) by exactly the pole's radius. Inputs
are limited, so each step adds a bounded norm, and a large enough ellipse is never left.
"""

from dataclasses import dataclass

import numpy as np

from vibroc.codegen.formats.io_scaling import MAX_STORED_INPUT
from vibroc.codegen.ir.program import INPUT, Program
from vibroc.codegen.ir.sections import SectionBank, find_section_banks
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

SHIFTS = range(28, 33)
MAX_OPERAND = 0.999 * 2.0**31  # the margin covers the rounding errors of the proof itself


@dataclass(frozen=True, eq=False)
class SectionDynamics:
    """For each section: damping / (2 coupling), a lower bound on 1 - |pole|, and max(coupling, damping)."""

    cosine: Array
    sine: Array
    decay_rate: Array
    max_weight: Array

    def compute_amplitude(self, p: Array, q: Array) -> Array:
        """Return the largest operand on the ellipse through (p, q). The last axis is that of the sections."""
        return np.asarray(np.hypot((p + self.cosine * q) / self.sine, q))

    def compute_peak_amplitude(self, input_weights: Array) -> Array:
        """Return a bound on the operands for any input, given weights that alternate between P and Q."""
        per_step = self.compute_amplitude(input_weights.T[::2], input_weights.T[1::2]).sum(axis=0)
        return np.asarray(per_step * MAX_STORED_INPUT["i32"] / self.decay_rate)


def analyse_dynamics(weights: Array, shift: int) -> SectionDynamics | None:
    """Return None unless every section is a stable complex or real pole. Differences are taken in exact integers."""
    rows = []
    for coupling, damping in weights[:, :2].tolist():
        if coupling:
            sine_squared = (4 * coupling**2 - damping**2) / (4 * coupling**2)
            energy_loss = ((damping << shift) - coupling**2) / 4**shift  # 1 - |pole|^2
            if min(sine_squared, energy_loss) <= 0:
                return None
            decay_rate = energy_loss / (1 + max(1 - energy_loss, 0) ** 0.5)
            rows.append((damping / (2 * coupling), sine_squared**0.5, decay_rate))
        elif 0 < damping < 2 << shift:
            rows.append((0.0, 1.0, min(damping, (2 << shift) - damping) / 2**shift))
        else:
            return None
    cosine, sine, decay_rate = np.array(rows).T
    return SectionDynamics(cosine, sine, decay_rate, np.abs(weights[:, :2] / 2**shift).max(axis=1))


def compute_max_operand(bank: SectionBank) -> float:
    """Return a bound on every operand of `bank`, for any input."""
    weights, shift = bank.update.weights, bank.read.shift
    dynamics = analyse_dynamics(weights, shift)
    if dynamics is None or weights[weights[:, 0] == 0, 2::2].any():
        return np.inf
    # An operand is up to 1 below its state, and the feedback passes that error on.
    rounding = 2 * dynamics.max_weight / dynamics.sine / dynamics.decay_rate + 1
    return float((dynamics.compute_peak_amplitude(weights[:, 2:] / 2**shift) + rounding).max())


def validate_sections(program: Program) -> None:
    for bank in find_section_banks(program):
        update, layer = bank.update, f"layer {program.values[bank.update.out].layer!r}"
        count, input_count = bank.section_count, sum(ref.size for ref in bank.inputs)
        signs = (s for t, s in zip(bank.readout.terms, bank.readout.product_signs) if t.source in bank.operand_refs)
        requirements = {
            "32-bit words": program.values[update.out].type == program.input_type == "i32",
            "a shift from 28 to 32": bank.read.shift in SHIFTS,
            "int32 weights, two more than twice its inputs for each section": update.weights.dtype == np.int32
            and update.weights.shape[1] == 2 + 2 * input_count
            and count <= bank.padded_count,
            "a finite 2 x 2 basis for each section": update.basis.shape == (count, 2, 2)
            and np.isfinite(update.basis).all(),
            "the program's input as its input": all(program.resolve_alias(ref.name) == INPUT for ref in bank.inputs),
            "an initial state of zero": not program.all_delays[bank.read.source.name].initial.any(),
            "one product sign for each term of its readout": not any(map(np.ptp, signs)),
        }
        for requirement, is_met in requirements.items():
            if not is_met:
                raise ModelError(f"the sections of {layer} need {requirement}")
        if not compute_max_operand(bank) <= MAX_OPERAND:
            raise ModelError(f"the sections of {layer} could overflow")
