"""Detect a table's first sample row, column names and units from its first rows."""

import re

import numpy as np

from vibroc.core.errors import DataError
from vibroc.identify.io.channels import parse_signal
from vibroc.identify.io.formats.cells import is_number
from vibroc.identify.io.formats.key_value_layouts import detect_key_value_header, detect_settings_columns
from vibroc.identify.io.formats.rows import (
    NoSamplesError,
    Row,
    compute_steps,
    find_first_sample,
    has_numeric_header,
    is_unit_row,
    trim_row,
)
from vibroc.identify.io.formats.table import Layout
from vibroc.identify.io.limits import require_channel_count
from vibroc.identify.io.time_bases import is_time_name, parse_stated_dt

_COMMENT_PREFIX = re.compile(r"^(?:[#%;!]|//)\s*")
_TAG = r"(?i:(?:header|name|column|channel|label|title|field|signal|variable|unit)s?)"
_RULE = re.compile(r"[-=_*`+|: ]*")


def _is_time_title(cell: str) -> bool:
    return is_time_name(parse_signal(cell).name)


def _normalise_header_row(row: Row, width: int, separator: str) -> Row:
    """Remove a comment prefix, and a leading tag such as "Columns:" that is not above any column."""
    row = [re.sub(rf"^{_TAG}\s*[:=]\s*(?=\S)", "", _COMMENT_PREFIX.sub("", row[0])), *row[1:]]
    if separator == " ":
        row = row if row[0] else row[1:]
        if len(row) > width:  # a bracketed unit belongs to the name before it
            row = re.findall(r"\S+(?: [(\[][^()\[\]]*[)\]])?", " ".join(row))
    if len(row) == width + 1 and not _is_time_title(row[0]):
        is_tag = re.fullmatch(rf"{_TAG}|.*[:=]", row[0]) or _is_time_title(row[1])
        return row[1:] if is_tag else row
    return row


def _collect_title_rows(header: list[Row], width: int, separator: str) -> list[Row]:
    """Return up to three rows of units, names and group names, nearest to the samples first."""
    titles: list[Row] = []
    for row in header[::-1][:3]:
        if titles and len(row) < min(width - 1, 2 * width // 3 + 1):
            if len(row) > 1 and not is_unit_row(titles[-1]):  # group names may be sparse
                titles.append(row)
            break
        is_short = len(row) < max(width - 1, min(width, 2)) and not (row and is_unit_row(row) and not titles)
        if is_short or not row or (separator == " " and len(row) > width):
            break
        titles.append(row)
    return titles


def _reject_split_decimals(names: Row, first_sample: Row, width: int, line_number: int) -> None:
    """Reject a table whose commas are both separators and decimal marks."""
    is_integer_row = all(re.fullmatch(r"-?\d+", cell) for cell in first_sample)
    if 1 < len(names) < width - 1 and is_integer_row and not is_unit_row(names):
        raise DataError(
            f"line {line_number} has {width} cells under {len(names)} names: "
            "if its commas mark decimals too, save it with semicolons"
        )


def _has_row_labels(names: Row, samples: list[Row], width: int) -> bool:
    """Return whether the first column is an unnamed row counter, as R writes it."""
    if not (len(names) == width - 1 > 0 and len(samples) > 2 and is_number(samples[0][-1])):
        return False
    is_counter = np.all(compute_steps(samples) == 1)
    return bool(is_counter and (not is_time_name(names[0]) or np.all(compute_steps(samples, 1) > 0)))


def _pad_row(row: Row, width: int) -> Row:
    return (row + [""] * width)[:width]


def detect_layout(head: list[Row], separator: str = "", header_row: int | None = None) -> Layout:
    """Detect the layout from `head`, the untrimmed cells of the first lines. `header_row` is the index of the names."""
    trimmed = [trim_row(row) for row in head]
    require_channel_count(max(map(len, trimmed), default=0))
    if header_row is None and (layout := detect_settings_columns(trimmed)):
        return layout
    if header_row is not None and not any(trimmed[header_row : header_row + 1]):
        raise NoSamplesError(f"header_row={header_row} (line {header_row + 1}) is empty or past the end")
    indices = [index for index, row in enumerate(trimmed) if not _RULE.fullmatch("".join(row))]
    rows = [trimmed[index] for index in indices]
    start = 0 if header_row is None else sum(index <= header_row for index in indices)
    first, width = find_first_sample(rows[start:])
    first += start if header_row is not None else has_numeric_header(rows[first:])
    samples, first_sample_row = rows[first:], indices[first]
    if header_row is None and (layout := detect_key_value_header(rows[:first], width, first_sample_row)):
        return layout

    header = [_normalise_header_row(row, width, separator) for row in rows[:first]]
    if header_row is None:
        if separator == "," and header:
            _reject_split_decimals(header[-1], samples[0], width, first_sample_row + 1)
        titles = _collect_title_rows(header, width, separator)
        units = titles.pop(0) if len(titles) > 1 and is_unit_row(titles[0]) else []
        names, groups = [*titles, [], []][:2]
    else:
        names = _normalise_header_row(trimmed[header_row], width, separator)
        units, groups = next(filter(is_unit_row, header[start:]), []), []

    increment = None
    if names[-2:] == ["Start", "Increment"] and len(units) == len(names) and is_number(units[-1]):  # Rigol
        names, increment = names[:-2], float(units[-1].replace(",", "."))
    cell_count = max(map(len, head[first_sample_row:]))
    if len(names) > cell_count and header_row is None and not _is_time_title(names[0]):
        names_row = indices[max(index for index, row in enumerate(header) if row[: len(names)] == names)]
        raise DataError(
            f"line {names_row + 1} has {len(names)} names above {cell_count} columns: "
            f"give header_row={names_row} if the first name is that of the first column"
        )
    if _has_row_labels(names, samples, width):
        names, units = ["", *names], ["", *units]
    width = max(width, len(names))
    groups = _pad_row(groups, width)
    for index in range(1, width):  # a group name applies up to the next one
        groups[index] = groups[index] or groups[index - 1]
    dt = parse_stated_dt(rows[:first])
    return Layout(first_sample_row, _pad_row(names, width), _pad_row(units, width), dt, increment, groups)
