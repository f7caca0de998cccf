"""A complete RTLib application for the DS1104, and the wiring that it needs."""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from numbers import Real

import numpy as np

from vibroc.codegen.export.context import ExportContext
from vibroc.codegen.export.ports import (
    LEVEL_PORT,
    SAMPLE_COUNTER,
    Port,
    compute_output_limits,
    list_ports,
    list_sensor_ports,
)
from vibroc.codegen.export.targets.excitation import ExcitationSource, connect_generator
from vibroc.codegen.ir.program import Program
from vibroc.codegen.ir.supervisor_parameters import EXCITATION
from vibroc.codegen.model.model import Model
from vibroc.core.errors import DataError
from vibroc.core.signals import Signal

# For each signal's name: (channel, its units per volt) or (channel, its units per volt, its value at 0 V).
Channels = Mapping[str, Sequence[float]]
CHANNEL_COUNT, MULTIPLEXED_CHANNEL_COUNT, FULL_SCALE_VOLTS = 8, 4, 10.0
TIMER_TICK_SECONDS = 80e-9


@dataclass(frozen=True)
class Wire:
    """signal = offset + gain * volts at the connector."""

    port_name: str
    unit: str
    channel: int
    gain: float
    offset: float


@dataclass(frozen=True)
class Wiring:
    adc: list[Wire]
    dac: list[Wire]
    excitation: ExcitationSource | None = None


@dataclass(frozen=True)
class Variable:
    name: str
    type: str
    description: str
    writable: bool = False


STATUS_VARIABLES = (
    Variable(
        "run", "Int32", "1 starts the model from its initial state. 0 stops it, writes 0 V and clears an overrun", True
    ),
    Variable("fault", "Int32", "1: the self-test failed. 2: a sample overran. Either holds the outputs at 0 V"),
    Variable(SAMPLE_COUNTER, "Float64", "Samples computed since the start"),
    Variable("turnaround", "Float64", "Seconds that the latest sample took, converters included"),
    Variable("longest_turnaround", "Float64", "The maximum turnaround in seconds. Write 0 to reset it", True),
    Variable("overruns", "Float64", "Samples that took longer than the sample time"),
    Variable("dac_clipped", "Int32", "1 once an output has gone beyond 10 V since the start"),
)


def _parse_wire(converter: str, port: Port, value: object) -> Wire:
    numbers = list(value) if isinstance(value, tuple | list | np.ndarray) else []
    subject = f"the {converter} of {port.label!r}"
    if len(numbers) not in (2, 3) or not all(isinstance(number, Real) for number in numbers):
        raise DataError(f"{subject} must be (channel, units per volt), not {value!r}")
    channel, gain, offset = map(float, [*numbers, 0][:3])
    if channel not in range(1, CHANNEL_COUNT + 1):
        raise DataError(f"{subject} is channel {channel:g}, but the DS1104 has 1 to {CHANNEL_COUNT}")
    if not (1e-100 < abs(gain) < 1e100 and abs(offset) < 1e100):
        raise DataError(f"{subject} needs a finite gain other than zero, and a finite offset")
    return Wire(port.name, port.unit, int(channel), gain, offset)


def _parse_wires(
    converter: str, signals: Sequence[Signal], ports: Sequence[Port], channels: Channels | None
) -> list[Wire]:
    if len(signals) > CHANNEL_COUNT:
        raise DataError(f"this model needs {len(signals)} {converter} channels, but the DS1104 has {CHANNEL_COUNT}")
    if not isinstance(channels, Mapping | None):
        raise DataError(f"{converter} must map each signal's name to (channel, units per volt)")
    remaining, wires = dict(channels or {}), []
    for signal, port in zip(signals, ports):
        key = next((key for key in (signal.name, port.name) if key in remaining), None)
        if key is None:
            gain_unit = f"{signal.unit or 'units'} per volt"
            raise DataError(
                f"the rtlib target needs the channel and the gain ({gain_unit}) of {signal.name!r}: "
                f"give --{converter} {port.name}=CHANNEL:GAIN, or {converter}={{{signal.name!r}: (channel, gain)}}"
            )
        wires.append(_parse_wire(converter, port, remaining.pop(key)))
    if remaining:
        names = ", ".join(repr(signal.name) for signal in signals)
        raise DataError(f"{converter} names {next(iter(remaining))!r}, but its signals are {names}")
    if len({wire.channel for wire in wires}) < len(wires):
        raise DataError(f"two signals have the same {converter} channel")
    return wires


def create_wiring(
    program: Program, adc: Channels | None, dac: Channels | None, is_generator: bool, excitation: Model | None
) -> Wiring:
    """Validate `adc` and `dac`. They have no defaults, since a wrong gain would scale the loop gain.

    The input of a generator is a variable, so its `adc` names any sensors that are to be captured.
    """
    ports, limits = list_ports(program), compute_output_limits(program)
    inputs, input_ports = program.inputs, ports.inputs
    if is_generator:
        sensors = [*map(str, adc)] if isinstance(adc, Mapping) else []
        inputs, input_ports = tuple(map(Signal, sensors)), list_sensor_ports(sensors, ports)
    wiring = Wiring(
        _parse_wires("adc", inputs, input_ports, adc),
        _parse_wires("dac", program.outputs, ports.outputs, dac),
        None if excitation is None else connect_generator(program, excitation),
    )
    if (ports.is_controller or is_generator) and limits is not None:
        for wire, port, max_command in zip(wiring.dac, ports.outputs, np.abs(limits).max(axis=0)):
            if wire.offset:
                raise DataError(f"the dac of {port.label!r} cannot have an offset: a zero command must give 0 V")
            if (volts := max_command / abs(wire.gain)) > FULL_SCALE_VOLTS * (1 + 1e-3):
                raise DataError(
                    f"the limit of {port.label!r} is {volts:.4g} V at the dac, which gives 10 V: "
                    "check its gain, or design with a lower limit"
                )
    return wiring


def round_to_timer(dt: float) -> float:
    """Return the period nearest to `dt` that the DS1104's timer can generate."""
    return max(round(dt / TIMER_TICK_SECONDS), 1) * TIMER_TICK_SECONDS


def _list_excitation_ports(context: ExportContext) -> list[Port]:
    names = {parameter.name for parameter in context.program.all_parameters if parameter.group == EXCITATION}
    return [port for port in context.ports.inputs if port.name in names]


def _list_variables(context: ExportContext, wiring: Wiring) -> list[Port]:
    """Return the ports as ControlDesk sees them. It writes those that are settings."""
    inputs, outputs = context.ports.inputs, context.ports.outputs
    if context.model.excitation_info:
        sensors = (Port(wire.port_name, wire.port_name, "a sensor") for wire in wiring.adc)
        return [replace(inputs[0], is_setting=True), *sensors, *outputs]
    if not wiring.excitation:
        return [*inputs, *outputs]
    played = _list_excitation_ports(context)
    return [*(replace(port, is_setting=False) if port in played else port for port in inputs), *outputs, LEVEL_PORT]


def render_files(context: ExportContext, wiring: Wiring) -> dict[str, str]:
    # Channels 1 to 4 share converter 1. Channels 5 to 8 have converters 2 to 5.
    multiplexed = [wire.channel for wire in wiring.adc if wire.channel <= MULTIPLEXED_CHANNEL_COUNT]
    converters = {
        wire.channel: wire.channel - MULTIPLEXED_CHANNEL_COUNT + 1
        for wire in wiring.adc
        if wire.channel > MULTIPLEXED_CHANNEL_COUNT
    }
    readings = {channel: f"ds1104_adc_read_conv({converter})" for channel, converter in converters.items()}
    readings |= {channel: f"scanned[{index}]" for index, channel in enumerate(multiplexed)}
    # The quarter tick gives the same count whether RTLib truncates or rounds.
    timer_period = round_to_timer(context.program.dt) + TIMER_TICK_SECONDS / 4
    variables = {
        "timer_period": timer_period,
        "wiring": wiring,
        "multiplexed": multiplexed,
        "converters": list(converters.values()),
        "readings": readings,
        "variables": _list_variables(context, wiring),
        "excitation_ports": _list_excitation_ports(context),
        "status": STATUS_VARIABLES,
    }
    # dSPACE's build may write NAME_main.sdf, which must not replace a file of the manifest.
    templates = {"_main.c": "main.c", "_main.trc": "main.trc", ".sdf": "application.sdf"}
    return {
        context.name + suffix: context.render_template(f"rtlib/{template}", **variables)
        for suffix, template in templates.items()
    }
