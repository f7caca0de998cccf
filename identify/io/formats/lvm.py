"""LabVIEW measurement files: a file header, then segments of rows, each of which may have a header."""

import csv
import io
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vibroc.core.errors import DataError
from vibroc.core.signals import Signal
from vibroc.identify.io.channels import Channel, TimeBase
from vibroc.identify.io.formats.cells import detect_decimal_mark, is_number
from vibroc.identify.io.formats.rows import Row, trim_row
from vibroc.identify.io.formats.table import Layout, extract_columns
from vibroc.identify.io.formats.text import EXTRA_COLUMNS, detect_encoding, is_last_number_truncated, parse_table
from vibroc.identify.io.limits import require_channel_count
from vibroc.identify.io.table_format import TableFormat
from vibroc.identify.io.timestamps import round_sample_time

_NAMES_TAG = "X_Value"


@dataclass(frozen=True)
class _Segment:
    header: dict[str, Row]  # by tag, one cell per channel
    first_row: int

    def get_field(self, tag: str, channel_index: int) -> str:
        return "".join(self.header.get(tag, [])[channel_index : channel_index + 1])

    def get_start(self, channel_index: int) -> tuple[float, float]:
        """Return the start in seconds according to `X0`, and according to the time of day."""
        match = re.fullmatch(r"(\d+):(\d+):([\d.,]+)", self.get_field("Time", channel_index))
        time_of_day = 3600 * int(match[1]) + 60 * int(match[2]) + _parse_number(match[3]) if match else 0.0
        return _parse_number(self.get_field("X0", channel_index) or "0"), time_of_day


def _parse_number(cell: str) -> float:
    return float(cell.replace(",", "."))


def _extract_segments(lines: list[str], separator: str) -> list[_Segment]:
    """Parse the segment headers, and blank every header line in `lines`."""
    segments: list[_Segment] = []
    header: dict[str, Row] = {}
    in_special_block = False
    for index, line in enumerate(lines):
        if "Channels" in header and line.startswith(separator) and not in_special_block:
            # Some writers omit the label of the row of names.
            cells = trim_row(line.split(separator))
            line = _NAMES_TAG + line if cells and not is_number(cells[1]) else line
        if in_special_block or (line[:1].isalpha() and not line.startswith(("NaN", "Inf"))) or line.startswith("***"):
            tag, *cells = trim_row(line.split(separator)) or [""]
            in_special_block = tag == "***Start_Special***" or (in_special_block and tag != "***End_Special***")
            header[tag], lines[index] = cells, ""
            if tag == _NAMES_TAG and not in_special_block:
                segments.append(_Segment(header, index + 1))
                header = {}
    if not segments or "Channels" in header:
        raise DataError("it is truncated within a header, or a header has no row of channel names")
    return segments


def _make_stated_time_base(column: Channel, segments: list[_Segment], channel_index: int) -> TimeBase | None:
    """Return the time base of `Delta_X`. Raise unless each segment starts where the previous one ends."""
    if not (delta_text := segments[0].get_field("Delta_X", channel_index)):
        return None
    dt, digits = _parse_number(delta_text), re.fullmatch(r"\d*[.,](\d+)(?:[eE]([-+]?\d+))?", delta_text)
    rounding_error = 0.5 * 10.0 ** (int(digits[2] or 0) - len(digits[1])) if digits else 0.0
    starts = np.array([segment.get_start(channel_index) for segment in segments])
    durations = np.diff(starts[:, 0]) if np.ptp(starts[:, 0]) else np.diff(starts[:, 1]) % 86400
    offsets = np.searchsorted(np.asarray(column.line_numbers), [segment.first_row + 1 for segment in segments])
    for segment, duration, count, offset in zip(segments[1:], durations, np.diff(offsets), offsets[1:]):
        is_contiguous = abs(duration - count * dt) <= 0.5 * dt + count * rounding_error
        if segment.get_field("Delta_X", channel_index) != delta_text or not is_contiguous:
            raise DataError(
                f"has a gap or a new rate at sample {offset} (line {segment.first_row + 1}), which starts a segment: "
                f"the {count} samples before it, of {dt:g} s each, span {duration:.6g} s"
            )
    # LabVIEW writes six decimals, so 1,024 Hz is stated as 0.000977 s.
    return TimeBase(dt=round_sample_time(dt, rounding_error / dt) if dt > 0 else dt, start=float(starts[0, 0]))


def _complete_channel(column: Channel, x_column: TimeBase, segments: list[_Segment], channel_index: int) -> Channel:
    """Give `column` its time base, and drop its trailing empty cells if `Samples` confirms the length."""
    count = int(np.flatnonzero(~np.isnan(column.data))[-1]) + 1
    if segments[0].get_field("Samples", channel_index) == str(count):
        column = replace(column, data=column.data[:count])
    if x_column.timestamps and not np.isnan(x_column.timestamps.data).all():
        return replace(column, time_base=x_column)
    try:
        return replace(column, time_base=_make_stated_time_base(column, segments, channel_index))
    except DataError as error:
        return replace(column, error=str(error))


def read_lvm(path: Path, table_format: TableFormat) -> list[Channel]:
    text = path.read_text(table_format.encoding or detect_encoding(path), errors="replace")
    stated_separator = "," if re.search(r"^Separator.Comma", text[:4096], re.MULTILINE) else "\t"
    separator = table_format.separator or stated_separator
    lines = text.split("\n")
    segments = _extract_segments(lines, separator)
    first = segments[0]
    if changed := next((s for s in segments if s.header[_NAMES_TAG] != first.header[_NAMES_TAG]), None):
        raise DataError(f"its channels change at line {changed.first_row}")
    names = [_NAMES_TAG, *first.header[_NAMES_TAG]]
    if names[-1] != "Comment":
        names.append("Comment")
    require_channel_count(len(names))
    body = lines[first.first_row :]
    cells = (cell for line in body[:100] for cell in line.split(separator))
    decimal = table_format.decimal or detect_decimal_mark(cells, separator)
    source, width = io.StringIO("\n".join(body)), len(names) + EXTRA_COLUMNS
    table = parse_table(source, separator, decimal, width, quoting=csv.QUOTE_NONE, skipinitialspace=True)
    units = ["", *(first.get_field("Y_Unit_Label", index) for index in range(len(names) - 1))]
    columns = extract_columns(table.iloc[:, : len(names)], Layout(first.first_row, names, units), decimal)[:-1]
    intact_count = len(columns[0].data) - 1 if is_last_number_truncated(path, separator) else None
    channels, x_column = [], TimeBase(replace(columns[0], signal=Signal(_NAMES_TAG, "s")))
    for index, column in enumerate(columns[1:]):
        if column.signal.name == _NAMES_TAG:
            x_column = TimeBase(column)
        elif (axis := first.get_field("X_Dimension", index) or "Time") != "Time":
            channels.append(replace(column, error=f"is not a time record: its axis is {axis}"))
        elif not np.isnan(column.data).all():
            channels.append(_complete_channel(replace(column, intact_count=intact_count), x_column, segments, index))
    return channels
