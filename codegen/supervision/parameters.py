"""The words of the run-time parameters in a batch of supervisor states. csrc/kernels/parameters.h is the same in C."""

import numpy as np

from vibroc.codegen.ir.program import Program
from vibroc.codegen.ir.supervision import UNIT_GAIN
from vibroc.codegen.supervision.state import State
from vibroc.core.signals import Array


def set_parameter(program: Program, s: State, index: int, values: Array | float, at_once: bool = False) -> None:
    """Set `program.all_parameters[index]`. A value that is not finite changes nothing, but zeroes an excitation."""
    parameter, is_finite = program.all_parameters[index], np.isfinite(values)
    words = parameter.encode_values(np.where(is_finite, values, 0.0))
    is_accepted = np.asarray(is_finite | (index < len(program.outputs)))
    is_immediate = at_once or not parameter.is_ramped or s.applied_gain == 0
    s.assign(is_accepted & (s.parameters[index] != words), nominal_end=0)
    np.copyto(s.parameters[index], words, where=is_accepted & is_immediate)
    if (target_index := index - len(s.parameters) + len(s.targets)) >= 0:
        s.assign(is_accepted & (s.targets[target_index] != words), is_tuning=1)
        np.copyto(s.targets[target_index], words, where=is_accepted)


def compute_ramp_step(s: State, words: Array | int) -> Array:
    """Return the change in one sample that adds up to `words` in the ramp time."""
    return -(-words // np.maximum(s.ramp_time[0], 1))


def ramp_parameters(program: Program, s: State) -> None:
    """Move the parameters towards their targets: all the way while the applied gain is zero."""
    if not (is_tuning := s.is_tuning != 0).any() or not len(s.targets):
        s.assign(True, is_tuning=0)
        return
    values = s.parameters[len(s.parameters) - len(s.targets) :]
    steps = compute_ramp_step(
        s, np.array([p.ramp_words for p in program.all_parameters[-len(s.targets) :]], np.int64)[:, None]
    )
    ramped = np.where(s.applied_gain == 0, s.targets, values + np.clip(s.targets - values, -steps, steps))
    np.copyto(values, ramped, where=is_tuning)
    s.assign(is_tuning, is_tuning=(values != s.targets).any(axis=0) | (s.mode_gain != UNIT_GAIN).any(axis=0))


def draw_parameter_words(program: Program, s: State, random: np.random.Generator) -> None:
    """Set each parameter and each target of one state to its default, to an end of its range, or between."""
    s.assign(True, is_tuning=0)
    for index, parameter in enumerate(program.all_parameters):
        for at_once in (True, False):
            choices = [*[parameter.default] * 3, parameter.low, parameter.high]
            value = random.choice([*choices, random.uniform(parameter.low, parameter.high)])
            set_parameter(program, s, index, value, at_once)
