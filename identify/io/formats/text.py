"""Text tables. The format is detected from the first lines, and pandas parses the body."""

import csv
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vibroc.core.errors import DataError
from vibroc.identify.io.channels import Channel
from vibroc.identify.io.formats.cells import detect_decimal_mark, is_number, require_unambiguous_marks
from vibroc.identify.io.formats.controldesk_csv import detect_controldesk_layout, extract_controldesk_channels
from vibroc.identify.io.formats.layout import detect_layout
from vibroc.identify.io.formats.rows import HEAD_ROWS, Row, trim_row
from vibroc.identify.io.formats.table import apply_time_bases, extract_columns
from vibroc.identify.io.limits import MAX_LINE_LENGTH, require_channel_count
from vibroc.identify.io.table_format import TableFormat

EXTRA_COLUMNS = 16
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def detect_encoding(path: Path) -> str:
    import chardet

    with path.open("rb") as file:
        encoding = chardet.detect(file.read(1 << 16), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise DataError("it is not a text file; if it is, give encoding")
    return encoding


def _read_head(path: Path, encoding: str, line_count: int) -> list[str]:
    lines: list[str] = []
    size = 0
    with path.open(encoding=encoding, errors="replace", newline="") as file:
        while len(lines) < line_count and size < 2 * MAX_LINE_LENGTH and (line := file.readline(MAX_LINE_LENGTH)):
            if len(line) == MAX_LINE_LENGTH:
                raise DataError(f"line {len(lines) + 1} is longer than the limit of 1 MiB: expected one sample per row")
            lines.append(line)
            size += len(line)
    return lines


def _split_line(line: str, separator: str) -> Row:
    text = line.replace("\t", " ").strip() if separator == " " else line
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])


def _join_quoted_lines(lines: list[str]) -> list[str]:
    """Join each row whose quoted cells contain line breaks onto its first line, and blank its other lines."""
    for first, line in enumerate(lines):
        last, is_open = first, line.count('"') % 2
        while is_open and '"' in "".join(lines[last + 1 : last + 2]):
            last += 1
            is_open ^= lines[last].count('"') % 2
        if last > first and not is_open:
            lines[first : last + 1] = [" ".join(lines[first : last + 1])] + [""] * (last - first)
    return lines


def _detect_separator(lines: list[str]) -> str:
    probe = [line for line in lines if re.search(r"\d", line)][-24:]
    probe = probe[len(probe) // 3 :]

    def is_plausible(separator: str) -> bool:
        rows = [trim_row(_split_line(line, separator)) for line in probe]
        return 2 * sum(sum(map(is_number, row)) for row in rows if len(row) > 1) >= max(len(probe), 1)

    # A comma may be a decimal mark, so it has the lowest precedence.
    if separator := next(filter(is_plausible, ";\t|"), None):
        if separator == "\t" and any(re.search(r"\d +-?\d+[.,]\d+ |[.,]\d+ +-?\d", line) for line in probe):
            return " "
        return "," if all(",\t" in line for line in probe) else separator
    if is_plausible(" ") and not any(re.search(r", | ,|\.\d+,|[^\W\d],", line) for line in probe):
        return " "
    titles = [line for line in lines if line.strip() and not re.fullmatch(r"[-+\d,eE;\s]*", line)]
    is_single_number = all(re.fullmatch(r"\s*-?\d+(,\d+)?([eE][-+]?\d+)?;?\s*", line) for line in probe)
    return ";" if is_single_number and titles and "," not in titles[-1] else ","  # one column with decimal commas


def parse_table(source: Any, separator: str, decimal: str, width: int, **options: Any) -> Any:
    """Return a frame with one row per line. Only empty cells are missing, so that errors can quote other text."""
    import pandas as pd

    return pd.read_csv(
        source,
        sep=r"\s+" if separator == " " else separator,
        decimal=decimal,
        header=None,
        names=range(width),
        index_col=False,
        skip_blank_lines=False,
        keep_default_na=False,
        na_values=[""],
        **options,
    )


def _parse_after_header(path: Path, encoding: str, header: list[str], *arguments: Any, **options: Any) -> Any:
    # pandas parses a path in parallel, but its skiprows miscounts lines with unbalanced quotes or CR endings.
    if all(line.count('"') % 2 == 0 and line.endswith("\n") for line in header):
        options |= {"skiprows": len(header), "encoding": encoding, "encoding_errors": "replace", "compression": None}
        return parse_table(path.absolute(), *arguments, **options)
    with path.open(encoding=encoding, errors="replace") as file:
        for _ in header:
            file.readline()
        return parse_table(file, *arguments, **options)


def _parse_body(
    path: Path, encoding: str, lines: list[str], first_row: int, separator: str, decimal: str, width: int
) -> Any:
    """Parse the samples. Skipping spaces and allowing extra columns are slow, so they are used only if required."""
    from pandas.errors import ParserError

    parse_columns = partial(_parse_after_header, path, encoding, lines[:first_row], separator, decimal)
    has_padding = any(f"{separator} " in line or line.startswith(" ") for line in lines[first_row:])
    try:
        table = parse_columns(width, skipinitialspace=has_padding)
    except ParserError:  # a later line has more separators
        try:
            return parse_columns(width + EXTRA_COLUMNS, skipinitialspace=True)
        except ParserError as error:
            cause = "a quote is never closed" if "inside string" in str(error) else "a line has too many cells"
            raise DataError(f"{cause} ({str(error).partition('C error: ')[2].strip()})") from error
    first_texts = table.select_dtypes(exclude="number").iloc[:1].to_numpy(object).ravel()
    has_unparsed_numbers = any(not isinstance(cell, str) or is_number(cell) for cell in first_texts)
    return parse_columns(width, skipinitialspace=True) if has_unparsed_numbers and not has_padding else table


def _read_tail(path: Path) -> list[str]:
    """Return the last lines, of which only the ASCII is meaningful. The last is empty after a final newline."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - (1 << 13), 0))
        return re.split(r"\r\n|\r|\n", file.read().replace(b"\0", b"").decode("latin-1"))


def is_last_number_truncated(path: Path, separator: str) -> bool:
    """Return whether the file ends in a number that is shorter than the fixed format of its column."""
    *lines, last_line = _read_tail(path)

    def get_fractions(line: str) -> list[str]:
        """Return the text of each cell from its decimal mark on."""
        return ["".join(re.findall(r"[.,]\d*(?:[eE][-+]?\d*)?$", cell)) for cell in line.split(separator)]

    rows = [get_fractions(line) for line in lines[1:] if is_number(line.split(separator)[-1])]
    lengths = {len(row[-1]) for row in rows}
    # A format that keeps trailing zeros, or always has an exponent, has a fixed length.
    is_padded = any(len(cell) in lengths and re.search(r"\d0$|[eE]", cell) for row in rows for cell in row)
    is_fixed = len(rows) > 2 and len(lengths) == 1 and is_padded
    ends_in_number = re.fullmatch(r"\s*[-+\d][-+\d.,eE]*", last_line.split(separator)[-1])
    return bool(is_fixed and ends_in_number and len(get_fractions(last_line)[-1]) < lengths.pop())


def _invalidate_short_rows(columns: list[Channel]) -> list[Channel]:
    """Set whole rows to NaN where a cell is missing, because whitespace separators do not show which one."""
    if columns[-1].cells is not None or not (is_short := np.isnan(columns[-1].data)).any():
        return columns
    return [replace(column, data=np.where(is_short, np.nan, column.data), cells=None) for column in columns]


def read_text(path: Path, table_format: TableFormat) -> list[Channel]:
    encoding = table_format.encoding or detect_encoding(path)
    raw_lines = _read_head(path, encoding, HEAD_ROWS + (table_format.header_row or 0))
    lines = _join_quoted_lines([line.strip("\r\n\ufeff") for line in raw_lines])
    require_channel_count(max((line.count(mark) for line in lines for mark in ",;\t"), default=0) // 2)
    separator = table_format.separator or _detect_separator(lines)
    cells = [_split_line(line, separator) for line in lines]
    rows = [trim_row(row) for row in cells]
    controldesk_layout = detect_controldesk_layout(rows)
    layout = controldesk_layout or detect_layout(cells, separator, table_format.header_row)
    first_row = layout.first_sample_row
    probe = rows[first_row : first_row + 100]
    decimal = table_format.decimal or detect_decimal_mark((cell for row in probe for cell in row[:64]), separator)
    if separator != "," and not table_format.decimal:
        require_unambiguous_marks(probe)
    width = max(len(layout.names) + bool(controldesk_layout), *map(len, cells[first_row:]))
    table = _parse_body(path, encoding, raw_lines, first_row, separator, decimal, width)
    if controldesk_layout:
        return extract_controldesk_channels(table, layout, decimal, rows, not _read_tail(path)[-1].strip())
    columns = extract_columns(table, layout, decimal, bool(table_format.decimal))
    channels = apply_time_bases(_invalidate_short_rows(columns) if separator == " " else columns, layout)
    if is_last_number_truncated(path, separator):
        return [replace(channel, intact_count=len(columns[0].data) - 1) for channel in channels]
    return channels
