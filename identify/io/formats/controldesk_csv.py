"""ControlDesk's CSV export: labelled header rows, the last of which (`trace_values`) holds the first sample."""

import itertools
from dataclasses import replace
from typing import Any

from vibroc.core.errors import DataError
from vibroc.identify.io.channels import RECORDER_TOLERANCE, Channel, TimeBase
from vibroc.identify.io.formats.rows import Row
from vibroc.identify.io.formats.table import Layout, extract_columns
from vibroc.identify.io.time_bases import SECONDS_PER_UNIT, assign_time_bases, parse_raster


def _get_cells(rows: list[Row], label: str) -> Row:
    return next((row[1:] for row in rows if row[:1] == [label]), [])


def detect_controldesk_layout(rows: list[Row]) -> Layout | None:
    """Return the layout of the columns after the label column. An unnamed trace is a time axis."""
    names, paths, units = (_get_cells(rows, label) for label in ("trace_names", "path", "trace_units"))
    if not names:
        return None
    first_sample_row = next((index for index, row in enumerate(rows) if row[1:] and row[0] == "trace_values"), None)
    if first_sample_row is None:
        raise DataError("it is truncated before its trace_values")
    traces = list(itertools.zip_longest(names, paths, units, fillvalue=""))
    names = ["/".join(filter(None, (path, name))) if name else "time" for name, path, _ in traces]
    return Layout(first_sample_row, names, [unit for *_, unit in traces])


def extract_controldesk_channels(
    table: Any, layout: Layout, decimal: str, rows: list[Row], has_final_newline: bool
) -> list[Channel]:
    columns = extract_columns(table.iloc[:, 1:], layout, decimal)
    stated_count = max((int(size) for size in _get_cells(rows, "trace_size") if size.isdecimal()), default=0)
    complete_count = len(columns[0].data) - (0 if has_final_newline else 1)
    intact_count = complete_count if complete_count < max(stated_count, len(columns[0].data)) else None
    time_bases = {
        column: TimeBase(
            column, SECONDS_PER_UNIT.get(column.signal.unit or "s"), parse_raster(raster), tolerance=RECORDER_TOLERANCE
        )
        for column, raster in zip(columns, itertools.chain(_get_cells(rows, "raster"), itertools.repeat("")))
        if column.signal.name == "time"
    }
    channels = assign_time_bases(columns, time_bases)
    return [replace(channel, intact_count=intact_count) for channel in channels if channel.signal.name != "time"]
