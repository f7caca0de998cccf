"""Classify the first rows of a table as samples, units or other header rows."""

import itertools
import re
from collections import Counter

import numpy as np

from vibroc.core.errors import DataError
from vibroc.core.signals import Array
from vibroc.identify.io.channels import parse_signal
from vibroc.identify.io.formats.cells import is_number, is_time, is_value
from vibroc.identify.io.time_bases import SECONDS_PER_UNIT, is_time_name

HEAD_ROWS = 400
Row = list[str]
ERROR_VALUE = re.compile(r"#[A-Z/0]+[!?]|#N/?[AV]|##+|(?i:n/a|na|null|none|ovf|ovl|overflow|overload)")
_UNIT = re.compile(
    r"\(.*\)|\[.*\]|-|%|°\w?|[munµμkM]?(s|V|N|Nm|m|A|g|G|Pa|Hz|W|bar|rad|ε|strain)([/*^·²].*)?"
    r"|(?i:sec|seconds?|volts?|amps?|newtons?|deg|db|rpm|counts?|units?|lbf|psi|sequence)"
)
_Pattern = tuple[bool, ...]  # which cells of a row are values


class NoSamplesError(DataError):
    """A table has no row of numbers."""


def trim_row(cells: Row) -> Row:
    """Strip each cell, and remove trailing empty cells."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_unit_row(row: Row) -> bool:
    words = [cell for cell in row if cell and not is_number(cell)]
    unit_count = sum(bool(_UNIT.fullmatch(word)) for word in words)
    return 2 * unit_count > len(words) or (unit_count > 0 and row[0].casefold().strip("()[]") in SECONDS_PER_UNIT)


def compute_steps(rows: list[Row], column: int = 0) -> Array:
    """Return the differences between the first numbers in `column`."""
    cells = [row[column].replace(",", ".") if len(row) > column else "" for row in rows[:8]]
    return np.diff([float(cell) if re.fullmatch(r"-?\d+\.?\d*([eE][-+]?\d+)?", cell) else np.nan for cell in cells])


def has_numeric_header(rows: list[Row]) -> bool:
    """Return whether the first row is a header of column indices (0,1,2), as pandas writes, and not a sample."""
    cells = rows[0] if rows[0][0] else rows[0][1:]
    if len(rows) < 3 or len(rows[0]) < 2 or cells[0] not in ("0", "1"):
        return False
    if cells != [str(int(cells[0]) + index) for index in range(len(cells))]:
        return False
    is_integer_table = all(re.fullmatch(r"-?\d*", cell) for row in rows[1:20] for cell in row)
    steps = compute_steps(rows)
    starts_ramp = steps[0] > 0 and np.allclose(steps, steps[0], rtol=0.1, atol=0)
    is_sample = (starts_ramp and (is_integer_table or len(cells) == 2)) or (is_integer_table and cells[0] == "1")
    return not rows[0][0] or not is_sample


def _is_sample_row(row: Row, pattern: _Pattern, previous_pattern: _Pattern, expected: _Pattern) -> bool:
    """Return whether `row` is a sample, possibly with invalid cells, and not a header row such as "Rate, 250"."""
    valid_count = sum(is_valid and is_expected for is_valid, is_expected in zip(pattern, expected))
    words = [cell for cell, is_valid, is_expected in zip(row, pattern, expected) if cell and is_expected > is_valid]
    if words and all(map(ERROR_VALUE.fullmatch, words)) and len(row) == len(expected):
        return True
    if not words:
        return valid_count > 0 and (len(row) > 1 or len(expected) == 1 or is_number(row[0]))
    is_malformed_number = bool(re.search(r"\d[.,]\d", words[0]))
    if is_time(row[0]) and expected[0]:
        return len(row) == len(expected) and (is_malformed_number or valid_count > 1)
    if pattern[0] and expected[0]:
        return len(words) == 1 or not row[0].isdecimal()
    if len(row) != len(expected) or len(words) > 1 or _UNIT.fullmatch(words[0]):
        return False
    if is_time_name(parse_signal(row[0]).name):
        return False
    follows_names = len(previous_pattern) == len(expected) and not any(previous_pattern)
    return is_malformed_number or (valid_count > 0 and (follows_names or not all(map(str.isdecimal, row[1:]))))


def find_first_sample(rows: list[Row]) -> tuple[int, int]:
    """Return the index of the first sample row, and the number of columns."""
    patterns = [tuple(map(is_value, row)) for row in rows]
    scores: Counter[_Pattern] = Counter()
    for index, pattern in enumerate(patterns):
        scores[pattern] += (index + 1) * sum(pattern)  # later rows are more likely to be samples
    if not scores.total():
        raise NoSamplesError(
            f"its first {HEAD_ROWS} lines hold no row of numbers: check separator, header_row and encoding"
        )
    expected = scores.most_common(1)[0][0]
    groups = itertools.groupby(range(len(rows)), lambda index: patterns[index] == expected)
    runs = [list(run) for is_expected, run in groups if is_expected]
    first = next(run for run in runs if len(run) >= min(3, max(map(len, runs))))[0]
    while first and _is_sample_row(
        rows[first - 1], patterns[first - 1], patterns[first - 2] if first > 1 else (), expected
    ):
        first -= 1
    # Trailing text cells, such as comments, are columns too.
    widths = [
        len(row)
        for row, pattern in zip(rows[first:], patterns[first:])
        if pattern[: len(expected)] == expected and not any(pattern[len(expected) :])
    ]
    return first, max(len(expected), *widths)
