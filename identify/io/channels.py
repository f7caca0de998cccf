"""Channels as stored in a file, and their selection by name, path or index."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vibroc.core.errors import DataError
from vibroc.core.signals import Array, Signal

Selection = str | int | Sequence[str | int] | None
ALL = slice(None)
QUARTZ_TOLERANCE = 50e-6
# dSPACE time stamps are synchronised to a second clock. A measured 1 ms raster deviates by 157 ppm.
RECORDER_TOLERANCE = 200e-6
_NAME_WITH_UNIT = re.compile(r"(.*?)(?:\(([^()]*)\)|\[([^\[\]]*)\])", re.DOTALL)
_FULL_WIDTH_BRACKETS = str.maketrans("（）［］", "()[]")
_INDEX_SUFFIX = re.compile(r"\[\d+\]$")
_DEFAULT_NAMES = {"input": "u", "output": "y"}
_MAX_LISTED = 30


@dataclass(frozen=True, eq=False)
class TimeBase:
    """The sampling instants: `timestamps`, or every `dt` seconds from `start`.

    With timestamps, `dt` is the nominal sample time that the file states.
    """

    timestamps: Channel | None = None
    seconds_per_unit: float | None = 1.0  # None if the unit of the timestamps is unknown
    dt: float | None = None
    start: float = 0.0
    is_inferred: bool = False  # the column is not labelled as time, so the caller's dt takes precedence
    tolerance: float = QUARTZ_TOLERANCE  # relative rate error of the clock that produced the timestamps


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Frequency-domain data, with the axis and signals that the file format states for it."""

    values: Array
    frequency_hz: Array | None = None
    output: Signal | None = None
    input: Signal | None = None
    is_coherence: bool = False


@dataclass(frozen=True, eq=False)
class Channel:
    signal: Signal
    data: Array
    error: str = ""  # why it is not a usable time record; raised only if the channel is selected
    time_base: TimeBase | None = None
    aliases: tuple[str, ...] = ()
    line_numbers: Sequence[int] | Array | None = None  # of each sample, in a table
    cells: Array | None = None  # the text of each sample, if some are not numbers
    intact_count: int | None = None  # in a truncated file, the number of leading samples that are complete
    spectrum: Spectrum | None = None

    def describe_position(self, index: int) -> str:
        return f"sample {index}" + ("" if self.line_numbers is None else f" (line {self.line_numbers[index]})")

    def require_intact(self, span: slice = ALL) -> None:
        """Raise unless `span` explicitly ends within the intact samples of a truncated file."""
        count = self.intact_count
        if count is not None and (span.stop is None or not 0 <= span.stop <= count or (span.start or 0) < 0):
            advice = f": give samples=slice(0, {count}) (--samples 0:{count}) to read them" if count else ""
            raise DataError(f"the file is truncated: channel {self.signal.name!r} has {count} intact samples{advice}")

    def get_samples(self, span: slice = ALL) -> Array:
        """Return finite float64 samples, or raise an error that names the first invalid one."""
        self.require_intact(span)
        if self.error or not len(self.data):
            raise DataError(f"channel {self.signal.name!r} {self.error or 'has no samples'}")
        samples = np.asarray(self.data[span], np.float64)
        if (is_finite := np.isfinite(samples)).all():
            return samples
        index = range(len(self.data))[span][is_finite.argmin()]
        cell = None if self.cells is None else self.cells[index]
        if np.isinf(self.data[index]):
            cause = "is infinite"
        elif isinstance(cell, str) and cell.strip().casefold() not in ("", "nan"):
            cause = f"holds {cell[:40]!r}, which is not a number,"
        else:
            cause = "is NaN or empty"
        is_last_line = self.line_numbers is not None and index == len(self.data) - 1
        advice = ": the file may be truncated" if is_last_line else ""
        raise DataError(f"channel {self.signal.name!r} {cause} at {self.describe_position(index)}{advice}")


def parse_signal(title: str, unit: str = "") -> Signal:
    """Parse a column title that may end in a bracketed unit. `unit` is one that the file states separately."""
    title, unit = (text.translate(_FULL_WIDTH_BRACKETS).strip() for text in (title, unit))
    unit = (unit[1:-1] if unit[:1] + unit[-1:] in ("()", "[]") else unit).strip(" -")
    if (match := _NAME_WITH_UNIT.fullmatch(title)) and not _INDEX_SUFFIX.search(title):
        bracketed_unit = (match[2] or match[3] or "").strip(" -")
        if unit in ("", bracketed_unit):
            title, unit = match[1].strip() or title, bracketed_unit
    return Signal(re.sub(r"(^|;)'(?=[ \"]*[-=+@])", r"\1", title), unit)  # undo the formula escape of write_csv


def add_group_path(group: str, channel: Channel, *, as_name: bool) -> Channel:
    """Return `channel` with the path `group/name` as its name, or else as an alias."""
    path = f"{group}/{channel.signal.name}"
    if as_name:
        return replace(channel, signal=replace(channel.signal, name=path))
    return replace(channel, aliases=(*channel.aliases, path))


def format_names(channels: Iterable[Channel]) -> str:
    names = [repr(channel.signal.name[:120]) for channel in channels]
    remainder = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + remainder


def _normalise_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def match_channels(channels: Sequence[Channel], query: str) -> list[list[Channel]]:
    """Return the closest matches of `query`. Each is one channel, or all the channels of a matrix."""
    normalised = _normalise_name(query)
    predicates: list[Callable[[str], object]] = [query.__eq__, lambda name: _normalise_name(name) == normalised]
    if normalised and not normalised.isdecimal():
        component = r"(?:^|[/\\.])" + re.escape(normalised)
        suffix, infix = re.compile(component + "$"), re.compile(component + r"[/\\.]")
        predicates += [
            lambda name: suffix.search(_normalise_name(name)),
            lambda name: infix.search(_normalise_name(name)),
        ]
    for is_match in predicates:
        vectors: list[list[Channel]] = []
        matrices: dict[str, list[Channel]] = {}
        for channel in channels:
            names = (channel.signal.name, str(channel.signal), *channel.aliases)
            if any(map(is_match, names)):
                vectors.append([channel])
            elif any(_INDEX_SUFFIX.search(name) and is_match(_INDEX_SUFFIX.sub("", name)) for name in names):
                matrices.setdefault(_INDEX_SUFFIX.sub("", channel.signal.name), []).append(channel)
        if vectors or matrices:
            return vectors or list(matrices.values())
    return []


def _resolve_key(channels: Sequence[Channel], key: str | int) -> list[Channel]:
    query = str(key).strip()
    matches = match_channels(channels, query) if isinstance(key, str) else []
    if len(matches) > 1:
        first_channels = [match[0] for match in matches]
        indices = " and ".join(str(channels.index(channel)) for channel in first_channels[:_MAX_LISTED])
        raise DataError(
            f"the name {query!r} matches channels {indices} ({format_names(first_channels)}): "
            "select one by its path or its index"
        )
    if matches:
        return matches[0]
    if query.isdecimal() and int(query[:18]) < len(channels):
        return [channels[int(query)]]
    raise DataError(f"there is no channel {key!r}; the channels are {format_names(channels)}")


def _find_default_channels(channels: Sequence[Channel], role: str) -> list[Channel]:
    pattern = re.compile(rf"(.*[/.])?{_DEFAULT_NAMES[role]}(\d+|\[\d+\])?", re.IGNORECASE)
    groups: dict[str | None, list[Channel]] = {}
    for channel in channels:
        if match := pattern.fullmatch(channel.signal.name):
            groups.setdefault(match[1], []).append(channel)
    return groups.get(None) or (groups.popitem()[1] if len(groups) == 1 else [])


def select_channels(channels: Sequence[Channel], selection: Selection, role: str) -> list[Channel]:
    """Resolve `selection`. If it is None, the "input" and "output" roles default to the channels named u and y."""
    if selection is None:
        selected = _find_default_channels(channels, role)
    else:
        keys = selection if isinstance(selection, Iterable) and not isinstance(selection, str) else [selection]
        selected = [channel for key in keys for channel in _resolve_key(channels, key)]
    if not selected and channels and all(channel.error for channel in channels):
        raise DataError(f"channel {channels[0].signal.name!r} {channels[0].error}")
    if not selected:
        raise DataError(f"no {role} channel is selected; the channels are {format_names(channels)}")
    return selected
