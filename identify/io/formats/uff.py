"""Data sets 58 and 58b of the universal file format: time records, frequency responses and coherence."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from vibroc.core.errors import DataError
from vibroc.core.signals import Array, Signal
from vibroc.identify.io.channels import Channel, Spectrum, TimeBase
from vibroc.identify.io.formats.instruments import suppress_library_output
from vibroc.identify.io.limits import import_optional, require_channel_count
from vibroc.identify.io.time_bases import HERTZ_PER_UNIT, SECONDS_PER_UNIT

_GENERAL, _TIME_RESPONSE, _FRF, _COHERENCE, _MULTIPLE_COHERENCE = 0, 1, 4, 6, 26  # function types
_TIME_AXIS = 17  # a specific data type
_DIRECTIONS = ("", "X", "Y", "Z", "RX", "RY", "RZ")
_Record = dict[str, Any]


def _get_text(record: _Record, field: str) -> str:
    text = str(record.get(field, "")).strip()
    return "" if text.upper() == "NONE" else text


def _format_point(record: _Record, role: str) -> str:
    """Return the node and direction of the "rsp" or "ref" point, such as 12+Z."""
    direction = record[f"{role}_dir"]
    sign = "+" if direction > 0 else "-" if direction < 0 else ""
    return f"{record[f'{role}_node']}{sign}{_DIRECTIONS[abs(direction) % 7]}"


def _make_spectrum(record: _Record, values: Array, axis_unit: str) -> Spectrum | None:
    function_type = record["func_type"]
    if function_type not in (_FRF, _COHERENCE, _MULTIPLE_COHERENCE):
        return None
    response, reference = (
        Signal(
            "/".join(filter(None, (_get_text(record, f"{role}_ent_name"), _format_point(record, role)))),
            _get_text(record, f"{axis}_axis_units_lab"),
        )
        for role, axis in (("rsp", "ordinate"), ("ref", "orddenom"))
    )
    scale = 1 / math.tau if axis_unit.startswith("rad") else HERTZ_PER_UNIT.get(axis_unit, 1.0)
    frequency_hz = scale * record["x"][: len(values)]
    is_multiple = function_type == _MULTIPLE_COHERENCE
    return Spectrum(values, frequency_hz, response, None if is_multiple else reference, function_type != _FRF)


def _convert_record(record: _Record, has_unique_title: bool) -> Channel:
    point, title, entity = _format_point(record, "rsp"), _get_text(record, "id1"), _get_text(record, "rsp_ent_name")
    name = title if title and has_unique_title else "/".join(filter(None, (title, entity, point)))
    signal = Signal(name, _get_text(record, "ordinate_axis_units_lab"))
    data, axis_unit = record["data"][: record["num_pts"]], _get_text(record, "abscissa_axis_units_lab").casefold()
    if len(data) < record["num_pts"]:
        raise DataError(f"it is truncated: {name!r} has {len(data)} of its {record['num_pts']} values")
    function_type = record["func_type"]
    has_time_axis = record["abscissa_spec_data_type"] == _TIME_AXIS or axis_unit in SECONDS_PER_UNIT
    if np.iscomplexobj(data) or not (function_type == _TIME_RESPONSE or (function_type == _GENERAL and has_time_axis)):
        spectrum = _make_spectrum(record, data, axis_unit)
        kind = "an FRF or its coherence: use read_frf" if spectrum else f"a function of type {function_type}"
        return Channel(signal, data.real, f"is not a time record, but {kind}", spectrum=spectrum)
    scale = SECONDS_PER_UNIT.get(axis_unit, 1.0)
    if record["abscissa_spacing"]:
        time_base = TimeBase(dt=record["abscissa_inc"] * scale, start=record["abscissa_min"] * scale)
    else:
        time_base = TimeBase(Channel(Signal("time", axis_unit), record["x"][: len(data)]), scale)
    aliases = tuple(filter(None, (entity, point if record["rsp_dir"] else "")))
    return Channel(signal, data, time_base=time_base, aliases=aliases)


def read_uff(path: Path) -> list[Channel]:
    pyuff = import_optional("pyuff", "pyuff")
    with path.open("rb") as file:
        if not file.read(256).lstrip().startswith(b"-1"):
            raise DataError("it is not a universal file")
        file.seek(max(path.stat().st_size - 256, 0))
        if not file.read().rstrip(b" \r\n\0\x1a").endswith(b"    -1"):
            raise DataError("it is truncated: its last data set has no end delimiter")
    with suppress_library_output():
        uff = pyuff.UFF(str(path))
        indices = np.flatnonzero(np.asarray(uff.get_set_types()) == 58)
        require_channel_count(len(indices))
        records = [uff.read_sets(int(index)) for index in indices]
    if not records:
        raise DataError("it holds no data set 58, which stores time records and frequency responses")
    title_counts = Counter(record["id1"] for record in records)
    channels = [_convert_record(record, title_counts[record["id1"]] == 1) for record in records]
    if all(channel.error and not channel.spectrum for channel in channels):
        raise DataError(f"{channels[0].signal.name!r} {channels[0].error}")
    return channels
