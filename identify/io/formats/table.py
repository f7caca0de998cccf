"""Convert the body of a table to channels, given its layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vibroc.core.errors import DataError
from vibroc.identify.io.channels import Channel, TimeBase, add_group_path, parse_signal
from vibroc.identify.io.formats.cells import convert_column, is_value
from vibroc.identify.io.formats.rows import ERROR_VALUE, Row
from vibroc.identify.io.time_bases import assign_time_bases, find_time_bases, infer_time_base, make_time_base

_MAX_FOOTER_ROWS = 50


@dataclass(frozen=True)
class Layout:
    first_sample_row: int
    names: Row  # one per column; empty for an unnamed column
    units: Row
    dt: float | None = None  # as stated in the header
    increment: float | None = None  # seconds per count of the first column
    groups: Sequence[str] = ()  # the row of group names above the names
    time_columns: Mapping[int, float] = field(default_factory=dict)  # unlabelled timestamps, with their stated dt
    settings_columns: Sequence[int] = ()


def _drop_empty_rows(table: Any, first_line_number: int) -> tuple[Any, Any]:
    """Return `table` without its footer and empty rows, and the line number of each remaining row."""
    end, min_end = len(table), max(len(table) - _MAX_FOOTER_ROWS, 1)
    while end > min_end and not any(is_value(str(cell)) for cell in table.iloc[end - 1].dropna()):
        end -= 1
    if any(ERROR_VALUE.fullmatch(str(cell)) for cell in table.iloc[end:].to_numpy(object).ravel()):
        end = len(table)  # invalid samples, not a footer
    table = table.iloc[:end]
    line_numbers: Any = range(first_line_number, first_line_number + end)
    # In a table of one column, an empty row is a missing sample.
    if table.shape[1] > 1 and table.iloc[:, 0].hasnans:
        is_kept = table.notna().any(axis=1).to_numpy()
        table, line_numbers = table[is_kept], np.flatnonzero(is_kept) + first_line_number
    return table, line_numbers


def extract_columns(table: Any, layout: Layout, decimal: str, is_decimal_explicit: bool = False) -> list[Channel]:
    """Return the channels of `table`, a pandas frame of every row from `layout.first_sample_row` on."""
    width = len(layout.names)
    table, line_numbers = _drop_empty_rows(table, layout.first_sample_row + 1)
    if table.shape[1] > width and len(long_rows := np.flatnonzero(table.iloc[:, width:].notna().any(axis=1))):
        index = int(long_rows[0])
        raise DataError(f"sample {index} has more than the {width} cells of the others (line {line_numbers[index]})")
    columns, names = [], set(layout.names)
    for index, (name, unit) in enumerate(zip(layout.names, layout.units)):
        signal = parse_signal(name or (f"column {index}" if str(index) in names else str(index)), unit)
        if index in layout.settings_columns:
            columns.append(Channel(signal, np.full(len(table), np.nan), "holds settings, not samples"))
            continue
        column = convert_column(signal, table.iloc[:, index], name, line_numbers, decimal, is_decimal_explicit)
        group = layout.groups[index] if layout.groups else ""
        columns.append(add_group_path(group, column, as_name=False) if group else column)
    return columns


def apply_time_bases(columns: list[Channel], layout: Layout) -> list[Channel]:
    if layout.increment:
        return assign_time_bases(columns, {}, TimeBase(columns[0], layout.increment))
    time_bases = {
        columns[index]: replace(make_time_base(columns[index]), seconds_per_unit=None, dt=dt)
        for index, dt in layout.time_columns.items()
    }
    default = TimeBase(dt=layout.dt) if layout.dt else None
    if default is None and columns[0].signal.name in ("0", "X") and len(columns) > 1:
        default = infer_time_base(columns[0])
    return assign_time_bases(columns, time_bases or find_time_bases(columns, layout.dt), default)
