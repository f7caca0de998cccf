"""The connection of a controller to a plant: signals, delay, sample rates and limits."""

from collections.abc import Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from vibroc.codegen.conversion import convert
from vibroc.codegen.executable import Executable
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.lowering.state_space import add_state_space
from vibroc.codegen.model.model import Model
from vibroc.codegen.runtime import dynamics
from vibroc.core.errors import DataError, ModelError
from vibroc.core.lti import sample_with_delay
from vibroc.core.modal_form import to_modal_form
from vibroc.core.signals import Array
from vibroc.sim.band_limited import absorb_fractional_delay

MAX_DELAY = 256
MAX_RATE_RATIO = 1000


@dataclass(frozen=True)
class Connection:
    """The plant signals that a controller drives and reads.

    Attributes
    ----------
    control_indices
        For each controller output, the plant input that it drives.
    measurement_indices
        For each controller input, an index into the plant's outputs followed by its inputs. An index past the
        outputs is a measured disturbance, which the controller never drives.
    """

    control_indices: tuple[int, ...]
    measurement_indices: tuple[int, ...]


def validate_delay(delay: float) -> None:
    if not isinstance(delay, Real) or not 0 <= delay <= MAX_DELAY:
        raise DataError(f"delay must be a number of samples from 0 to {MAX_DELAY}, not {delay!r}")


def compute_rate_ratio(plant_dt: float, controller_dt: float) -> int:
    """Return the number of plant samples in one controller sample."""
    ratio = controller_dt / plant_dt
    if not 1 <= round(ratio) <= MAX_RATE_RATIO or abs(ratio / round(ratio) - 1) > 1e-9:
        raise ModelError(
            f"the plant has dt = {plant_dt:g} s, and the controller's must be 1 to {MAX_RATE_RATIO} times that, "
            f"not {controller_dt:g} s"
        )
    return round(ratio)


def is_disturbance(name: str) -> bool:
    return name.casefold().startswith("disturbance")


def connect_signals(
    plant_inputs: Sequence[str],
    plant_outputs: Sequence[str],
    controller_inputs: Sequence[str],
    controller_outputs: Sequence[str],
) -> Connection:
    """Connect each side of the controller by name if the plant has all of its names, and otherwise by position."""
    actuators = [index for index, name in enumerate(plant_inputs) if not is_disturbance(name)]
    if len(controller_outputs) == len(plant_inputs):
        actuators = list(range(len(plant_inputs)))
    commands = _match_names(controller_outputs, {name: i for i, name in enumerate(plant_inputs)}, actuators, "outputs")
    measurable = {name: len(plant_outputs) + i for i, name in enumerate(plant_inputs) if i not in commands}
    measurable |= {name: index for index, name in enumerate(plant_outputs)}
    return Connection(commands, _match_names(controller_inputs, measurable, range(len(plant_outputs)), "inputs"))


def _match_names(
    names: Sequence[str], indices: dict[str, int], positional_indices: Sequence[int], side: str
) -> tuple[int, ...]:
    if all(name in indices for name in names):
        return tuple(indices[name] for name in names)
    if len(names) == len(positional_indices) and all(
        indices.get(name, index) == index for name, index in zip(names, positional_indices)
    ):
        return tuple(positional_indices)
    raise ModelError(
        f"cannot connect the controller's {side} {list(names)}: name them after the plant's {list(indices)}, "
        f"or give {len(positional_indices)} {side} in the plant's order"
    )


def get_sample_time(source: Any) -> float | None:
    """Return the sample time in seconds, or None for a gain, a continuous system or one with `dt=True`."""
    dt = getattr(source, "dt", None)
    return float(dt) if dt and dt is not True else None


def convert_system(source: Any, dt: float | None, role: str) -> Model:
    """Return the float model of a model, a compiled model, a reference structure, a linear system or a static gain.

    A source that has no sample time gets `dt`. `role` names the argument in errors.
    """
    if isinstance(source, Executable | Model):
        return source.model if isinstance(source, Executable) else source
    import control  # slow to import

    system = source.to_control() if hasattr(source, "to_control") else source
    if isinstance(system, Real | np.ndarray | list | tuple):
        try:
            system = control.ss([], [], [], np.atleast_2d(np.asarray(system, np.float64)))
        except (TypeError, ValueError) as error:
            raise DataError(f"a static gain must be a number or a matrix of numbers, not {source!r}") from error
    if isinstance(system, control.FrequencyResponseData):
        raise ModelError(f"the {role} is a frequency response: fit a model to it first, with vibroc.fit(frf, dt=...)")
    if not isinstance(system, control.InputOutputSystem):
        raise ModelError(f"the {role} must be a model or a python-control system, not a {type(source).__name__}")
    if (dt := get_sample_time(system) or dt) is None:
        raise ModelError(f"the {role} needs a sample time: pass it through vibroc.convert with dt")
    return convert(system, dt)


def delay_model_inputs(model: Model, input_indices: Sequence[int], delay: float) -> Model:
    """Return the linear `model` with the inputs `input_indices` delayed by `delay` samples, which may be fractional."""
    a, b, c, d = dynamics.linearise_program(model.program)
    order = [*input_indices, *(index for index in range(len(model.inputs)) if index not in input_indices)]
    system, delay = absorb_fractional_delay(model, (a, b[:, order], c, d[:, order]), 1, delay, len(input_indices))
    a, b, c, d = sample_with_delay(system, 1, delay, len(input_indices))
    b, d, operating_point = b[:, np.argsort(order)], d[:, np.argsort(order)], model.program.operating_point
    builder = Builder(len(model.inputs))
    deviation = builder.add_linear([(1.0, builder.input)], -operating_point)
    y = add_state_space(builder, to_modal_form(a, b, c), d, deviation)
    y = builder.add_linear([(1.0, y)], model.simulate(operating_point[None])[0])
    program = builder.build_program(y, model.inputs, model.outputs, model.dt)
    return replace(model, program=dynamics.start_at_equilibrium(program, operating_point), calibration=None)


def parse_limits(given: Any, channels: int, what: str, around_zero: bool = True) -> tuple[Array, Array]:
    """Return the lower and upper limits from a magnitude, (low, high), or one such pair for each channel."""
    with suppress(TypeError, ValueError):
        pairs = np.array(given, np.float64) * (1 if np.ndim(given) else [-1, 1])
        low, high = np.broadcast_to(pairs, (channels, 2)).T
        is_ordered = (low < 0) & (high > 0) if around_zero else low < high
        if pairs.shape[-1] == 2 and np.isfinite(pairs).all() and is_ordered.all():
            return low, high
    pair = "(low, high) around zero" if around_zero else "(low, high)"
    raise DataError(f"{what} must be a positive number, {pair}, or such a pair for each channel, not {given!r}")
