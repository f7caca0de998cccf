"""Table layouts that state each channel's name, unit and sample time as key-value pairs."""

import itertools
import re

from vibroc.identify.io.channels import parse_signal
from vibroc.identify.io.formats.cells import is_number
from vibroc.identify.io.formats.rows import Row
from vibroc.identify.io.formats.table import Layout
from vibroc.identify.io.time_bases import PERIOD_NAME, is_time_name, parse_stated_dt

_NAME_KEY = re.compile(r"(?:channel|signal)?[ _]?name|channel|signal|source", re.IGNORECASE)
_UNIT_KEY = re.compile(r"(?:vertical |y[ _]?)?units?", re.IGNORECASE)


def _find_value(pairs: list[Row], key: re.Pattern[str]) -> str:
    value = next((pair[1] for pair in pairs if len(pair) > 1 and key.fullmatch(pair[0])), "")
    return "" if value == "(None)" else value


def detect_key_value_header(header: list[Row], width: int, first_sample_row: int) -> Layout | None:
    """Detect a header with one row per channel property, such as `Name`, `Unit` and `SampleTime[ms]`.

    Either the key precedes every value, above a time column for each channel (TwinCAT), or it is in the first column.
    """
    starts = [index for index, row in enumerate(header) if len(row) == width > 1 and _NAME_KEY.fullmatch(row[0])]
    if not starts or is_time_name(parse_signal(header[-1][0]).name):
        return None
    rows = header[starts[-1] :]
    is_paired = width % 2 == 0 and len(set(rows[0][::2])) == 1
    names, units, time_columns = ["time"] * width, [""] * width, {}
    for index in range(1, width, 2 if is_paired else 1):
        pairs = [[row[0], *row[index : index + 1]] for row in rows]
        names[index], units[index] = rows[0][index], _find_value(pairs, _UNIT_KEY)
        if dt := parse_stated_dt(pairs):
            time_columns[index - 1 if is_paired else 0] = dt
    if not time_columns and not any(_UNIT_KEY.fullmatch(row[0]) for row in rows):
        return None
    if not time_columns and width > 2 and not is_paired:
        names[0] = ""
    return Layout(first_sample_row, names, units, parse_stated_dt(header), time_columns=time_columns)


def detect_settings_columns(rows: list[Row]) -> Layout | None:
    """Detect blocks of key, value and unit columns, each left of a time column and its samples (Tektronix)."""
    key_columns = sorted(
        {
            index
            for row in rows[:32]
            for index, cell in enumerate(row[:-4])
            if re.fullmatch(PERIOD_NAME, cell.casefold()) and is_number(row[index + 1])
        }
    )
    if not key_columns:
        return None
    first_time_index = key_columns[0] + 3
    first = next((i for i, row in enumerate(rows) if any(map(is_number, row[first_time_index:][:2]))), 0)
    last_row = next(row for row in reversed(rows) if row)
    width = max(len(rows[first]), len(last_row))
    names, units, time_columns, settings_columns = [""] * width, [""] * width, {}, []
    for start, stop in itertools.pairwise([*key_columns, width]):
        pairs = [row[start : start + 2] for row in rows[first:] if any(row[start : start + 1])]
        dt = parse_stated_dt(pairs, default_unit="s")
        time_index, value_index = start + 3, start + 4
        is_header_of_wide_table = is_number("".join(last_row[start : start + 1]))
        if not dt or value_index >= stop or is_header_of_wide_table:
            return None
        names[time_index], time_columns[time_index] = "time", dt
        names[value_index], units[value_index] = _find_value(pairs, _NAME_KEY), _find_value(pairs, _UNIT_KEY)
        unused_columns = [index for index in range(value_index + 1, stop) if not any(last_row[index : index + 1])]
        settings_columns += [*range(start, time_index), *unused_columns]
    return Layout(first, names, units, time_columns=time_columns, settings_columns=settings_columns)
