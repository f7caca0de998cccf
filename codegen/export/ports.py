"""The scalar ports that every target gives a model: its signals, followed by its settings or its flags."""

import re
from collections.abc import Callable, Iterable, Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np

from vibroc.codegen.emit.text import to_ascii_word, to_single_line
from vibroc.codegen.ir.program import INPUT_CLIPPED, INPUT_INVALID, SATURATED, Clamp, Program
from vibroc.codegen.ir.supervision import FLAG_BITS, LIMITED, PARAMETER_CLAMPED, TRIP_CAUSE_SHIFT, TRIP_CAUSES, TRIPPED
from vibroc.codegen.ir.supervisor_parameters import EXCITATION
from vibroc.codegen.runtime import interpreter
from vibroc.core.signals import Array


@dataclass(frozen=True)
class Port:
    """`name` is an identifier in C and MATLAB, and `label` is the user's text. Each is unique in the model."""

    name: str
    label: str
    description: str
    unit: str = ""
    initial_value: float = 0.0
    is_boolean: bool = False
    is_setting: bool = False
    is_parameter: bool = False  # a setting whose initial value a target must supply
    has_feedthrough: bool = False  # an input that acts on the outputs of the same sample
    flag_mask: int = 0  # the bits of a step's flags that this output reports
    flag_shift: int = 0  # the position of those bits, if the output is an integer

    def decode_flags(self, flags: Array) -> Array:
        """Return the value of this output for each element of `flags`."""
        bits = flags & self.flag_mask
        return np.asarray(bits != 0 if self.is_boolean else bits >> self.flag_shift)


def _create_setting(name: str, description: str, initial_value: float = 0.0, is_boolean: bool = True) -> Port:
    return Port(name, name, description, "", initial_value, is_boolean, is_setting=True, has_feedthrough=True)


def _create_flag(name: str, description: str, mask: int, shift: int = 0) -> Port:
    return Port(name, name, description, is_boolean=not shift, flag_mask=mask, flag_shift=shift)


SETTING_PORTS = (
    _create_setting("enable", "1 ramps the command up; 0 makes it zero at once"),
    _create_setting("gain", "scales the command", 1.0, is_boolean=False),
    _create_setting("reset", "a rising edge clears a trip"),
)
_SATURATED_PORT = _create_flag(
    "saturated", "an input or an internal value was out of range", INPUT_CLIPPED | INPUT_INVALID | SATURATED
)
# A new port is appended, so that the indices in users' block diagrams stay valid.
_CONTROLLER_FLAG_PORTS = (
    _create_flag("tripped", "the safety supervisor detected a fault; the command is zero until a reset", TRIPPED),
    _create_flag("limited", "a command is at its limit", LIMITED),
    _SATURATED_PORT,
    _create_flag(
        "trip_cause",
        ", ".join(f"{code}: {cause}" for code, cause in ({0: "none"} | TRIP_CAUSES).items()),
        (1 << FLAG_BITS) - (1 << TRIP_CAUSE_SHIFT),
        TRIP_CAUSE_SHIFT,
    ),
    _create_flag(
        "parameter_clamped", "gain, a parameter or an excitation is out of range or not finite", PARAMETER_CLAMPED
    ),
)
SAMPLE_COUNTER = "sample"
LEVEL_PORT = _create_setting("excitation_level", "the excitation's amplitude, from 0 to 1", is_boolean=False)
_RESERVED_NAMES = ("time", "run", SAMPLE_COUNTER, LEVEL_PORT.name)  # what a target or a capture adds to the ports


@dataclass(frozen=True)
class PortList:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    is_controller: bool


def _deduplicate_names(originals: Sequence[str], sanitise: Callable[[str], str], reserved: Iterable[str]) -> list[str]:
    """Return sanitised names that are unique, ignoring case. A name that `sanitise` leaves unchanged has priority."""
    used, names = set(reserved), list(map(sanitise, originals))
    for index in sorted(range(len(originals)), key=lambda index: names[index] != originals[index]):
        stem, suffix = names[index], 1
        while names[index].casefold() in used:
            suffix += 1
            names[index] = f"{stem}_{suffix}"
        used.add(names[index].casefold())
    return names


def _to_port_name(name: str) -> str:
    return re.sub(r"^(?=\d|$)", "x", to_ascii_word(name))


def list_setting_ports(program: Program) -> tuple[Port, ...]:
    """Return a controller's enable, gain and reset, and then a port for each of `program.all_parameters`."""
    if not program.supervisor:
        return ()
    enable, gain, reset = SETTING_PORTS
    gain = replace(gain, description=f"{gain.description}, from 0 to {program.supervisor.max_gain:g}")
    parameter_ports = (
        replace(
            _create_setting(
                p.name, to_single_line(f"{p.description}, from {p.low:.6g} to {p.high:.6g}"), is_boolean=False
            ),
            initial_value=float(program.parameter_values.get(p.name, p.default)),
            unit=to_single_line(p.unit),
            is_parameter=p.group != EXCITATION,
        )
        for p in program.all_parameters
    )
    return enable, gain, reset, *parameter_ports


def list_ports(program: Program) -> PortList:
    is_controller = program.supervisor is not None
    settings, flags = list_setting_ports(program), _CONTROLLER_FLAG_PORTS if is_controller else (_SATURATED_PORT,)
    signals = [*program.inputs, *program.outputs]
    originals, reserved = [s.name for s in signals], [*_RESERVED_NAMES, *(port.name for port in settings + flags)]
    names = _deduplicate_names(originals, _to_port_name, reserved)
    labels = _deduplicate_names(originals, lambda name: to_single_line(name) or "x", reserved)
    if is_controller:  # it starts disabled
        initial_outputs = np.zeros(len(program.outputs))
    else:
        initial_outputs = interpreter.run_program(program, program.operating_point[None])[1][0] + 0.0
    ports = tuple(
        Port(
            name,
            label,
            to_single_line(str(signal)),
            to_single_line(signal.unit),
            float(value),
            has_feedthrough=program.feedthrough,
        )
        for name, label, signal, value in zip(names, labels, signals, [*program.operating_point, *initial_outputs])
    )
    input_count = len(program.inputs)
    return PortList(ports[:input_count] + settings, ports[input_count:] + flags, is_controller)


def list_sensor_ports(sensors: Sequence[str], ports: PortList) -> tuple[Port, ...]:
    """Return a port for each sensor that an application samples for the capture alone, beside the model's `ports`."""
    reserved = [*_RESERVED_NAMES, *(port.name.casefold() for port in ports.inputs + ports.outputs)]
    names = _deduplicate_names(sensors, _to_port_name, reserved)
    return tuple(Port(name, to_single_line(sensor), to_single_line(sensor)) for name, sensor in zip(names, sensors))


def compute_output_limits(program: Program) -> Array | None:
    """Return the lower and upper limit of each output in physical units, as two rows, or None without limits."""
    clamp = program.producers[program.output]
    if not isinstance(clamp, Clamp):
        return None
    return program.values[program.output].to_real(np.array([clamp.low, clamp.high]))
