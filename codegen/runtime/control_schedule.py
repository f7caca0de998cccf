"""A controller's settings over the samples of a run: enable, gain, reset, the excitation and the parameters."""

import warnings
from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np

from vibroc.codegen import supervisor
from vibroc.codegen.ir.program import Program
from vibroc.codegen.ir.supervisor_parameters import EXCITATION
from vibroc.core.errors import DataError, LoopWarning
from vibroc.core.signals import Array, as_samples


@dataclass(frozen=True, eq=False)
class Schedule:
    """The settings that are applied before each step.

    Attributes
    ----------
    controls
        The columns enable, gain, and whether to reset.
    indices, values
        The parameters that are set, as indices into `Program.all_parameters`, and a column for each.
    """

    controls: Array
    indices: Array
    values: Array
    starts_enabled: bool = True

    def select_rows(self, rows: slice | Array) -> Schedule:
        return replace(self, controls=self.controls[rows], values=self.values[rows])

    def apply_rows(self, program: Program, states: Array) -> Array:
        """Return a batch of flat states after the settings of one row each."""
        states = supervisor.apply_controls(program, states, *self.controls.T)
        return supervisor.set_parameters(program, states, dict(zip(self.indices.tolist(), self.values.T)))

    def prepare_state(self, program: Program, state: Array) -> Array:
        """Return the flat state that a run starts from. The first row's parameters hold without a ramp."""
        first_values = dict(zip(self.indices.tolist(), self.values[0])) if len(self.values) else {}
        state = supervisor.set_parameters(program, state, first_values, at_once=True)
        return state if self.starts_enabled else supervisor.apply_controls(program, state, False, 1.0, False)

    def mark_clamped_values(self, program: Program) -> Array:
        """Return, for each element of `values`, whether it is out of range or not finite."""
        low, high = np.array([(p.low, p.high) for p in program.all_parameters])[self.indices].T
        return np.asarray(~((low <= self.values) & (self.values <= high)))

    def warn_of_clamping(self, program: Program, stacklevel: int) -> None:
        indices = self.indices[self.mark_clamped_values(program).any(axis=0)]
        ranges = [f"{p.name} ({p.low:g} to {p.high:g})" for p in (program.all_parameters[i] for i in indices)]
        gains, max_gain = self.controls[:, 1], supervisor.get_max_gain(program)
        ranges += [f"gain (0 to {max_gain:g})"] if ((gains < 0) | (gains > max_gain)).any() else []
        if ranges:
            warnings.warn(f"values were clamped to their range: {', '.join(ranges)}", LoopWarning, stacklevel + 1)


def require_supervisor(program: Program, subject: str) -> None:
    if not program.has_supervisor:
        raise DataError(f"{subject} for compiled controllers: this model has no safety supervisor")


def find_parameter_indices(program: Program, name: str) -> list[int]:
    """Return the indices in `program.all_parameters` of the parameter or the group `name`."""
    require_supervisor(program, "run-time parameters are")
    indices = [index for index, p in enumerate(program.all_parameters) if name and name in (p.name, p.group)]
    if not indices:
        names = ", ".join(parameter.name for parameter in program.all_parameters[len(program.outputs) :])
        raise DataError(f"there is no parameter {name!r}: choose from {names}")
    return indices


def broadcast_setting(name: str, value: Any, sample_count: int, column_count: int = 1) -> Array:
    """Return `value` with shape (samples, columns). A vector is one row if that fits, and otherwise one column."""
    table = np.atleast_1d(value)
    table = as_samples(table[None] if table.shape == (column_count,) else table, name)
    if len(table) not in (1, sample_count) or table.shape[1] not in (1, column_count):
        columns = f" and each of its {column_count} elements" if column_count > 1 else ""
        raise DataError(
            f"{name} must be one value, or one for each of the {sample_count} samples{columns}, not shape {table.shape}"
        )
    return np.broadcast_to(table, (sample_count, column_count))


def create_schedule(
    program: Program,
    sample_count: int,
    *,
    enable: Any = None,
    gain: Any = None,
    reset: Any = None,
    excitation: Any = None,
    parameters: Mapping[str, Any] | None = None,
) -> Schedule | None:
    """Return None if nothing is set. `reset` acts on its rising edge. With `enable`, the run starts disabled."""
    if enable is gain is reset is excitation is parameters is None:
        return None
    require_supervisor(program, "enable, gain, reset, excitation and parameters are")
    if not isinstance(parameters, Mapping | None):
        raise DataError(f"parameters must map names to values, not be a {type(parameters).__name__}")
    enables, gains, resets = (
        np.nan_to_num(
            broadcast_setting(name, default if value is None else value, sample_count)[:, 0], posinf=0, neginf=0
        )
        for name, value, default in (("enable", enable, 1), ("gain", gain, 1), ("reset", reset, 0))
    )
    controls = np.column_stack([enables != 0, gains, np.diff((resets != 0).astype(int), prepend=0) > 0])
    columns: dict[int, Array] = {}
    for name, value in (dict(parameters or {}) | ({} if excitation is None else {EXCITATION: excitation})).items():
        indices = find_parameter_indices(program, name)
        columns |= zip(indices, broadcast_setting(name, value, sample_count, len(indices)).T)
    values = np.ascontiguousarray(np.column_stack([np.zeros((sample_count, 0)), *columns.values()]))
    return Schedule(controls, np.array(list(columns), np.intc), values, starts_enabled=enable is None)
