"""MATLAB objects, which mat-io decodes: tables, timetables, timeseries, and what Simulink logs in them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vibroc.core.signals import Signal
from vibroc.identify.io.channels import Channel, TimeBase
from vibroc.identify.io.formats.arrays import StructParser, extract_channels, split_array
from vibroc.identify.io.formats.frames import read_frame
from vibroc.identify.io.limits import import_optional
from vibroc.identify.io.time_bases import SECONDS_PER_UNIT

_STREAM_ERROR = (
    "is a Simulink Dataset in a version 7.3 file, whose sample stream is undocumented: "
    "load it in MATLAB and save it again with '-v7'"
)


def _get_properties(value: Any) -> Mapping[str, Any]:
    properties = getattr(value, "properties", None)
    return properties if isinstance(properties, dict) else {}


def _get_text(properties: Mapping[str, Any], name: str) -> str:
    value = properties.get(name)
    return str(value.item()) if isinstance(value, np.ndarray) and value.dtype.kind in "UT" and value.size == 1 else ""


def _get_numbers(properties: Mapping[str, Any], name: str) -> Any:
    value = properties.get(name)
    return value if isinstance(value, np.ndarray) and value.size else None


def _parse_timeseries(path: str, properties: Mapping[str, Any]) -> list[Channel]:
    """Uniform time is stored as a start and an increment. A To File block stores its samples in `Storage_`."""
    axis, data = _get_properties(properties.get("TimeInfo")), _get_numbers(properties, "Data_")
    data = _get_numbers(_get_properties(properties.get("Storage_")), "Data") if data is None else data
    if (timestamps := _get_numbers(axis, "Time_")) is None:
        start, increment, length = (np.ravel(axis.get(name, 0)).sum() for name in ("Start_", "Increment_", "Length"))
        timestamps = start + increment * np.arange(min(length, np.size(data)))
    time_unit, info = _get_text(axis, "Units"), _get_properties(properties.get("DataInfo"))
    time_base = TimeBase(Channel(Signal("time", time_unit), timestamps.ravel()), SECONDS_PER_UNIT.get(time_unit))
    unit = _get_text(info, "Units") or _get_text(_get_properties(info.get("Units")), "Name")
    return [
        replace(channel, signal=Signal(channel.signal.name, unit), time_base=time_base)
        if len(channel.data) == timestamps.size
        else replace(
            channel, error=channel.error or f"has {len(channel.data)} samples for {timestamps.size} timestamps"
        )
        for channel in split_array(path, data, timestamps.size)
    ]


def _parse_table(path: str, frame: Any) -> list[Channel]:
    units = frame.attrs.get("VariableUnits") or frame.attrs.get("varUnits") or ()
    if len(units) == frame.shape[1]:  # otherwise a variable has several columns
        frame.columns = [f"{name} [{unit}]" if unit else name for name, unit in zip(frame.columns, units)]
    return [replace(c, signal=Signal(f"{path}.{c.signal.name}", c.signal.unit)) for c in read_frame(frame)]


def _convert_to_plain(value: Any) -> Any:
    """Convert structs to dicts, struct and cell arrays to lists, and character arrays to strings. Drop objects."""
    if not isinstance(value, np.ndarray):
        return None
    if value.dtype.names:
        structs = [{name: _convert_to_plain(item[name]) for name in value.dtype.names} for item in value.ravel()]
        return structs[0] if len(structs) == 1 else structs
    if value.dtype == object:
        return [_convert_to_plain(item) for item in value.ravel()]
    return str(value.item()) if value.dtype.kind in "UT" and value.size == 1 else value


def _find_channels(
    path: str, value: Any, parse_struct: StructParser, ancestors: tuple[int, ...] = ()
) -> Iterator[Channel]:
    """Yield the channels within `value`. Within an object such as a Dataset, paths follow the elements' names."""
    properties, class_name = _get_properties(value), getattr(value, "classname", None)
    name = _get_text(properties, "Name")
    path = f"{path}.{name}" if name and ancestors else path
    if hasattr(value, "iloc"):
        yield from _parse_table(path, value)
    elif class_name == "timeseries" and properties:
        yield from _parse_timeseries(path, properties)
    elif class_name == "Simulink.SimulationData.Storage.MatFileDatasetStorage":
        yield Channel(Signal(path), np.zeros(0), _STREAM_ERROR)
    elif class_name == "Simulink.SimulationOutput":
        yield from _find_channels(path, properties.get("Data"), parse_struct)
        yield from extract_channels({path: _convert_to_plain(properties.get("Data"))}, parse_struct)
    elif properties and id(value) not in ancestors:
        for key, item in properties.items():
            # The fields of a bus are signal names. Those of other structs within an object are its implementation.
            yield from _find_channels(path, item, parse_struct, () if key == "Values" else (*ancestors, id(value)))
    elif isinstance(value, np.ndarray) and (value.dtype.names or value.dtype == object):
        for index, item in enumerate(value.ravel()):
            is_named = ancestors and _get_text(_get_properties(item), "Name")
            item_path = f"{path}[{index}]" if value.size > 1 and not is_named else path
            if not value.dtype.names:
                yield from _find_channels(item_path, item, parse_struct, ancestors)
            for field in value.dtype.names or ():
                field_path = item_path if ancestors else f"{item_path}.{field}"
                yield from _find_channels(field_path, item[field], parse_struct, ancestors)


def read_objects(path: Path, variable_names: Sequence[str], parse_struct: StructParser) -> list[Channel]:
    """Return the channels of the objects within these variables of a MAT file."""
    matio = import_optional("matio", "mat-io")
    variables = matio.load_from_mat(path, variable_names=list(variable_names), add_table_attrs=True, spmatrix=False)
    return [channel for name in variable_names for channel in _find_channels(name, variables.get(name), parse_struct)]
