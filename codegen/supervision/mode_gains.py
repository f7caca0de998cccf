"""The gain for each mode, in integers. csrc/kernels/mode_gains.h is the same in C.

Every stored word saturates, and the weights are limited so that no 64-bit sum can overflow.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from vibroc.codegen.formats.fixed_point import saturate
from vibroc.codegen.ir.program import Program
from vibroc.codegen.ir.supervision import UNIT_GAIN
from vibroc.codegen.supervision.state import State, compute_settings, scale_to_words
from vibroc.core.signals import Array

_MAX_INPUT = 2**29  # of a band-pass, whose states cannot exceed it


@dataclass(frozen=True, eq=False)
class ModeWeights:
    """`ModeFilters` in integers. Commands are first shifted left by `mode_shift`, to fill 32 bits."""

    mode_shift: int
    mode_poles: Array  # in units of 2**-30
    mode_readouts: Array  # 2**-28
    mode_input_weights: Array  # 2**-30
    mode_output_weights: Array  # 2**-24


def _round_weights(weights: Array, fraction_bits: int, limit: int = 2**30) -> Array:
    return np.clip(np.rint(np.ldexp(weights, fraction_bits)), -limit, limit).astype(np.int64)


@lru_cache(maxsize=16)
def compute_mode_weights(program: Program) -> ModeWeights:
    assert program.supervisor and program.supervisor.mode_filters
    filters = program.supervisor.mode_filters
    settings = compute_settings(program)
    limits = np.maximum(np.maximum(-settings.law_low, settings.law_high), 1)
    shift = max(31 - int(limits.max()).bit_length(), 0)
    words_per_unit = scale_to_words(program, program.output, np.full(len(limits), 2.0**shift))
    input_weights = filters.input_weights / words_per_unit
    scale = (_MAX_INPUT / (np.abs(input_weights) @ (limits << shift)))[:, None]
    return ModeWeights(
        shift,
        _round_weights(filters.pole_parts, 30),
        _round_weights(filters.readout_parts, 28),
        _round_weights((1 - np.abs(filters.poles))[:, None] * scale * input_weights, 30, 2**30 // len(limits)),
        _round_weights(filters.output_weights * words_per_unit / scale, 24),
    )


def apply_mode_gains(program: Program, s: State, law: Array) -> Array:
    """Return the filtered commands, and advance the filter of each mode whose gain is not 1."""
    if not (program.supervisor and program.supervisor.mode_filters and s.is_tuning.any()):
        return law
    weights, is_active = compute_mode_weights(program), (s.mode_gain != UNIT_GAIN) & (s.is_tuning != 0)
    (pole_real, pole_imaginary), readouts = weights.mode_poles.T[..., None], weights.mode_readouts.T[..., None]
    drive = weights.mode_input_weights @ (law.T << weights.mode_shift)
    real = saturate(pole_real * s.mode_real - pole_imaginary * s.mode_imaginary + drive + 2**29 >> 30, 32)
    imaginary = saturate(pole_imaginary * s.mode_real + pole_real * s.mode_imaginary + 2**29 >> 30, 32)
    s.assign(is_active, mode_real=real, mode_imaginary=imaginary)
    band = saturate(readouts[0] * real - readouts[1] * imaginary >> 28, 32)
    change = np.where(is_active, saturate(band * (s.mode_gain - UNIT_GAIN) >> 29, 32), 0)
    terms = change[:, :, None] * weights.mode_output_weights[:, None] >> 24 + weights.mode_shift
    return saturate(law + terms.sum(axis=0), 32)
