"""MAT files: plain variables, objects, and the structs of ControlDesk, Simulink and Simcenter Testlab."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vibroc.core.errors import DataError
from vibroc.core.signals import Signal
from vibroc.identify.io.channels import RECORDER_TOLERANCE, Channel, TimeBase
from vibroc.identify.io.formats.arrays import extract_channels, require_hdf5_size, split_array
from vibroc.identify.io.formats.mat_validation import open_validated
from vibroc.identify.io.formats.matlab_objects import read_objects
from vibroc.identify.io.limits import import_optional
from vibroc.identify.io.time_bases import SECONDS_PER_UNIT, parse_raster

_OBJECT_REFERENCE = 0xDD000000  # the first word of a reference to a MATLAB object
_VERSION_5, _VERSION_7_3 = 1, 2  # SciPy's major version numbers
_Struct = Mapping[str, Any]


def _as_text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""


def _as_structs(value: Any) -> list[dict[str, Any]]:
    """Return the elements of a struct array, which loads as a plain struct if it has only one."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def _set_time_base(channels: list[Channel], time_base: TimeBase | None) -> list[Channel]:
    count = len(time_base.timestamps.data) if time_base and time_base.timestamps else None
    return [
        replace(channel, time_base=time_base)
        if count in (None, len(channel.data))
        else replace(channel, error=channel.error or f"has {len(channel.data)} samples for {count} timestamps")
        for channel in channels
    ]


def _make_time_base(values: Any, unit: str = "", **fields: Any) -> TimeBase | None:
    vectors = split_array("time", values)
    if len(vectors) != 1:
        return None
    timestamps = replace(vectors[0], signal=Signal("time", unit))
    return TimeBase(timestamps, SECONDS_PER_UNIT.get(unit.casefold() or "s"), **fields)


def _parse_controldesk(path: str, axes: list[dict[str, Any]], traces: list[dict[str, Any]]) -> list[Channel]:
    """Channel names omit the name of the struct, which differs between recordings."""
    time_bases = {
        number: _make_time_base(
            axis["Data"],
            _as_text(axis.get("Unit")),
            dt=parse_raster(_as_text(axis.get("Raster"))),
            tolerance=RECORDER_TOLERANCE,
        )
        for number, axis in enumerate(axes, 1)
    }
    channels = []
    for trace in traces:
        name = "/".join(filter(None, (_as_text(trace.get("Path")), _as_text(trace["Name"]))))
        for channel in _set_time_base(split_array(name, trace["Data"]), time_bases.get(int(trace.get("XIndex", 1)))):
            signal = Signal(channel.signal.name, _as_text(trace.get("Unit")))
            channels.append(replace(channel, signal=signal, aliases=(f"{path}/{signal.name}",)))
    return channels


def _add_aliases(channels: list[Channel], name: str, aliases: list[str]) -> list[Channel]:
    """Give the channels of the array `name` these aliases, each with the channel's index suffix."""
    return [replace(c, aliases=tuple(alias + c.signal.name[len(name) :] for alias in aliases)) for c in channels]


def _parse_simulink(path: str, time: Any, signals: list[dict[str, Any]]) -> list[Channel]:
    time_base, channels = _make_time_base(time), []
    for index, signal in enumerate(signals):
        label = _as_text(signal.get("label")).strip("<>") or _as_text(signal.get("title"))
        field = f"{path}.signals[{index}]" if len(signals) > 1 else f"{path}.signals"
        name = path if len(signals) == 1 else f"{path}.{label}" if label else field
        members = _set_time_base(split_array(name, signal["values"], np.size(time)), time_base)
        channels += _add_aliases(members, name, [f"{field}.values", *([f"{path}.{label}"] if label else [])])
    return channels


def _parse_testlab(path: str, axis: _Struct, values: Any) -> list[Channel]:
    """Parse a struct whose `x_values` state a start and an increment."""
    name = f"{path}.y_values.values"
    channels = _add_aliases(split_array(name, values, axis.get("number_of_values")), name, [path])
    unit = next((_as_text(quantity.get("label")) for quantity in _as_structs(axis.get("quantity"))), "") or "s"
    if unit.casefold() not in SECONDS_PER_UNIT:
        return [replace(channel, error=f"is not a time record: its axis is in {unit!r}") for channel in channels]
    scale = SECONDS_PER_UNIT[unit.casefold()]
    time_base = TimeBase(dt=float(axis["increment"]) * scale, start=float(axis.get("start_value", 0)) * scale)
    return _set_time_base(channels, time_base)


def _parse_struct(path: str, fields: _Struct) -> list[Channel] | None:
    axes, traces, signals, x_values, y_values = (
        _as_structs(fields.get(name)) for name in ("X", "Y", "signals", "x_values", "y_values")
    )
    if axes and traces and "Data" in axes[0] and {"Name", "Data"} <= traces[0].keys():
        return _parse_controldesk(path, axes, traces)
    if signals and "time" in fields and "values" in signals[0]:
        return _parse_simulink(path, fields["time"], signals)
    if x_values and y_values and "increment" in x_values[0] and "values" in y_values[0]:
        return _parse_testlab(path, x_values[0], y_values[0]["values"])
    return None


def _normalise_value(value: Any, name: str, is_hdf5: bool, object_names: list[str]) -> Any:
    """Convert structs to dicts, and struct and cell arrays to lists. MATLAB objects are listed in `object_names`."""
    if isinstance(value, dict):
        keys = sorted(value) if is_hdf5 else list(value)  # HDF5 does not store the field order
        lengths = {len(value[key]) if isinstance(value[key], list) else 0 for key in keys}
        if is_hdf5 and name and len(lengths) == 1 and (count := lengths.pop()):
            elements = [{key: value[key][index] for key in keys} for index in range(count)]
            return _normalise_value(elements, name, is_hdf5, object_names)
        fields = (key for key in keys if not key.startswith(("__", "#")))
        return {key: _normalise_value(value[key], key, is_hdf5, object_names) for key in fields}
    is_array = isinstance(value, np.ndarray)
    if is_array and (value.dtype.names or (value.dtype == np.uint32 and _OBJECT_REFERENCE in value.flat[:1])):
        object_names.append(name)
        return None
    if isinstance(value, list) or (is_array and value.dtype == object):
        return [_normalise_value(item, name, is_hdf5, object_names) for item in (value.ravel() if is_array else value)]
    return value


def _load_hdf5(path: Path) -> dict[str, Any]:
    with import_optional("h5py", "h5py").File(path, "r") as file:
        require_hdf5_size(file)
    return dict(import_optional("pymatreader", "pymatreader").read_mat(path))


def load_mat_variables(path: Path) -> tuple[dict[str, Any], bool]:
    """Return the variables of a MAT file, and whether it is of version 7.3."""
    from scipy.io import matlab

    with path.open("rb") as file:
        try:
            version = matlab.matfile_version(file)[0]
        except (ValueError, IndexError, matlab.MatReadError) as error:
            raise DataError("it is not a MAT file, or its header is truncated or damaged") from error
        if version == _VERSION_7_3:
            variables = _load_hdf5(path)
        else:
            variables = matlab.loadmat(
                open_validated(file) if version == _VERSION_5 else file, simplify_cells=True, spmatrix=False
            )
    return variables, version == _VERSION_7_3


def read_mat(path: Path) -> list[Channel]:
    """The channels of MATLAB objects come last. Objects that cannot be read are an error only if they are selected."""
    (variables, is_hdf5), object_variables = load_mat_variables(path), []
    values: dict[str, Any] = {}
    for name, value in variables.items():
        object_names: list[str] = []
        values |= _normalise_value({name: value}, "", is_hdf5, object_names)
        object_variables += [name] if object_names else []
    channels = extract_channels(dict(sorted(values.items())) if is_hdf5 else values, _parse_struct)
    try:
        channels += read_objects(path, sorted(object_variables), _parse_struct) if object_variables else []
    except Exception as error:  # mat-io is not installed, or does not know a class
        if not channels:
            raise
        channels += [Channel(Signal(name), np.zeros(0), f"holds objects: {error}") for name in object_variables]
    if object_variables and not channels:
        names = ", ".join(map(repr, object_variables))
        raise DataError(f"its MATLAB objects ({names}) hold no logged signal, table or timeseries")
    if channels and not any(len(channel.data) for channel in channels):
        raise DataError(f"{channels[0].signal.name!r} {channels[0].error}")
    return channels
