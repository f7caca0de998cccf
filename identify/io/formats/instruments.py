"""Binary formats whose channels carry their own time base: ASAM MDF, TDMS and WAV."""

import gc
import logging
import re
import struct
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np

from vibroc.core.errors import DataError
from vibroc.core.signals import Signal
from vibroc.identify.io.channels import RECORDER_TOLERANCE, Channel, TimeBase, add_group_path, parse_signal
from vibroc.identify.io.formats.arrays import split_array
from vibroc.identify.io.formats.cells import convert_column
from vibroc.identify.io.limits import import_optional, require_channel_count, require_size
from vibroc.identify.io.time_bases import SECONDS_PER_UNIT, find_time_bases

_MDF_SYNC_TIME = 1  # the other sync types of a master channel are angle, distance and index
_UNKNOWN_RIFF_SIZE = 0xFFFFFFFF  # RF64, or written to a stream


@contextmanager
def suppress_library_output() -> Iterator[None]:
    """Suppress the logging and printing with which the libraries duplicate their exceptions."""
    level, hook = logging.root.manager.disable, sys.unraisablehook
    logging.disable()
    sys.unraisablehook = lambda _: None
    try:
        with redirect_stdout(StringIO()):
            yield
    except Exception as error:
        # The finaliser of a partly constructed reader raises too, so collect it while the hook is replaced.
        traceback.clear_frames(error.__traceback__)
        error.__context__ = None
        gc.collect()
        raise
    finally:
        logging.disable(level)
        sys.unraisablehook = hook


def _get_mdf_raster(master: Any) -> float | None:
    """Return the sample time that a master channel states: in its comment (MDF 4) or in a field (MDF 3)."""
    match = re.search(r"<raster\b[^>]*>\s*(\d*\.?\d+(?:[eE][-+]?\d+)?)\s*</raster>", master.comment or "")
    raster = float(match[1] if match else getattr(master, "sampling_rate", 0))
    return raster if 0 < raster < np.inf else None


def _read_mdf_group(mdf: Any, group_index: int) -> list[Channel]:
    group, master_index = mdf.groups[group_index], mdf.masters_db.get(group_index)
    master = None if master_index is None else group.channels[master_index]
    keys = [(None, group_index, index) for index in range(len(group.channels)) if index != master_index]
    channels, time_base = [], None
    for source in mdf.select(keys, ignore_value2text_conversions=True, copy_master=False):
        if len(source.samples) < group.channel_group.cycles_nr:
            raise DataError(f"it is truncated: {source.name!r} lacks some of its samples")
        if time_base is None and master is not None and getattr(master, "sync_type", 1) == _MDF_SYNC_TIME:
            timestamps = Channel(Signal("time", "s"), np.array(source.timestamps))
            time_base = TimeBase(timestamps, dt=_get_mdf_raster(master), tolerance=RECORDER_TOLERANCE)
        is_invalid = False if source.invalidation_bits is None else np.asarray(source.invalidation_bits)
        for member in split_array(source.name, source.samples, len(source.timestamps)):
            data = np.where(is_invalid, np.nan, member.data)
            channel = Channel(Signal(member.signal.name, source.unit), data, member.error, time_base)
            channels.append(add_group_path(source.source.path, channel, as_name=False) if source.source else channel)
    return channels


def read_mdf(path: Path) -> list[Channel]:
    asammdf = import_optional("asammdf", "asammdf")
    with suppress_library_output(), path.open("rb") as file, asammdf.MDF(file) as mdf:
        require_channel_count(sum(len(group.channels) for group in mdf.groups))
        require_size(sum(8 * len(group.channels) * group.channel_group.cycles_nr for group in mdf.groups))
        return [channel for index in range(len(mdf.groups)) for channel in _read_mdf_group(mdf, index)]


def _is_date(value: Any) -> bool:
    """LabVIEW writes its epoch, 1904, for an unknown time."""
    return isinstance(value, np.datetime64) and bool(value > np.datetime64("1905"))


def _read_tdms_group(group: Any, origin: Any, is_truncated: bool) -> list[Channel]:
    import pandas as pd

    channels = []
    for source in group.channels():
        properties = source.properties
        if (data := source[:]).dtype.kind not in "biufM" or not (len(data) or is_truncated):
            continue
        channel = convert_column(parse_signal(source.name, str(properties.get("unit_string", ""))), pd.Series(data))
        axis_unit = str(properties.get("wf_xunit_string") or "s")
        if axis_unit.casefold() not in SECONDS_PER_UNIT:
            channel = replace(channel, error=f"is not a time record: its axis is in {axis_unit!r}")
        elif properties.get("wf_increment"):
            scale, start_date = SECONDS_PER_UNIT[axis_unit.casefold()], properties.get("wf_start_time")
            start = (start_date - origin) / np.timedelta64(1, "s") if _is_date(start_date) else 0.0
            start += properties.get("wf_start_offset", 0.0) * scale
            channel = replace(channel, time_base=TimeBase(dt=properties["wf_increment"] * scale, start=start))
        intact_count = len(data) if is_truncated else None
        channels.append(replace(channel, aliases=(*channel.aliases, source.name), intact_count=intact_count))
    # A time channel takes precedence, because LabVIEW gives plain arrays an increment of 1.
    by_length = {len(channel.data): base for channel, base in reversed(find_time_bases(channels).items())}
    return [replace(channel, time_base=by_length.get(len(channel.data), channel.time_base)) for channel in channels]


def read_tdms(path: Path) -> list[Channel]:
    nptdms = import_optional("nptdms", "npTDMS")
    with suppress_library_output(), path.open("rb") as file, nptdms.TdmsFile.open(file) as tdms:
        is_truncated = tdms.file_status.incomplete_final_segment
        sources = [channel for group in tdms.groups() for channel in group.channels()]
        require_channel_count(len(sources))
        require_size(8 * sum(map(len, sources)))
        origin = min(filter(_is_date, (source.properties.get("wf_start_time") for source in sources)), default=None)
        groups = {g.name: channels for g in tdms.groups() if (channels := _read_tdms_group(g, origin, is_truncated))}
    return [add_group_path(name, c, as_name=len(groups) > 1) for name, channels in groups.items() for c in channels]


def read_wav(path: Path) -> list[Channel]:
    """Read channels named by index. Integer PCM is scaled so that full scale is 1."""
    from scipy.io import wavfile

    with path.open("rb") as file:
        header = file.read(8)
    (riff_size,) = struct.unpack(">4xI" if header.startswith(b"RIFX") else "<4xI", header)
    rate, data = wavfile.read(path)
    if data.dtype.kind in "iu":
        full_scale = 2.0 ** (8 * data.dtype.itemsize - 1)
        data = data / full_scale - (1 if data.dtype.kind == "u" else 0)
    is_truncated = riff_size != _UNKNOWN_RIFF_SIZE and path.stat().st_size < riff_size
    time_base, intact_count = TimeBase(dt=1 / rate), len(data) if is_truncated else None
    return [
        Channel(Signal(str(index)), samples, time_base=time_base, intact_count=intact_count)
        for index, samples in enumerate(np.atleast_2d(data.T))
    ]
