"""Parse the numbers and times in table cells, in their regional notations."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vibroc.core.errors import DataError
from vibroc.core.signals import Array, Signal
from vibroc.identify.io.channels import Channel, Spectrum

_TO_ASCII = str.maketrans(
    dict.fromkeys("−–‒－", "-")
    | dict.fromkeys("\u00a0\u202f\u2009'’", " ")
    | dict(zip("０１２３４５６７８９．", "0123456789."))
)
_TIME_OF_DAY = r"(?:^|[ T])(\d{1,3}):(\d\d):(\d\d(?:[.,]\d+)?)"
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_THOUSANDS_MARK = {".": ",", ",": "."}  # by decimal mark
_NUMBER = {
    decimal: re.compile(
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} ][0-9]{{3}})+)(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
        r"(?:[eE][-+]?[0-9]+)?|[-+]?(?i:nan|inf|infinity)"
    )
    for decimal, thousands in _THOUSANDS_MARK.items()
}
_COMPLEX_NUMBER = re.compile(r"\(?[-+]?\d[-+\d.eE ]*[\d.][ij]\)?")
_SECONDS_PER_DAY = 86400.0


def _normalise_cell(cell: str) -> str:
    return cell.translate(_TO_ASCII).strip()


def is_number(cell: str) -> bool:
    text = _normalise_cell(cell)
    return bool(_NUMBER["."].fullmatch(text) or _NUMBER[","].fullmatch(text))


def is_time(cell: str) -> bool:
    return bool(re.search(_TIME_OF_DAY, cell))


def is_value(cell: str) -> bool:
    return is_number(cell) or is_time(cell)


def detect_decimal_mark(cells: Iterable[str], separator: str) -> str:
    """Return the mark that the unambiguous cells require. In a tie, 1,234 is a decimal unless `separator` is ","."""
    marked = [cell for cell in map(_normalise_cell, cells) if ("." in cell or "," in cell) and is_number(cell)]
    comma_votes = sum(bool(_NUMBER[","].fullmatch(cell)) - bool(_NUMBER["."].fullmatch(cell)) for cell in marked)
    if comma_votes == 0 and separator != ",":
        return "," if any("," in cell for cell in marked) else "."
    return "," if comma_votes > 0 else "."


def _describe_ambiguity(cell: str) -> str:
    return f"holds {cell!r}, where {cell[-4]!r} may mark decimals or thousands: give decimal='.' or decimal=','"


def require_unambiguous_marks(rows: Sequence[Sequence[str]]) -> None:
    """Reject 1.234 in a column that also holds 987, unless another cell determines the decimal mark."""
    cells = itertools.chain.from_iterable(rows)
    if any(re.search("[.,]", cell) and not _AMBIGUOUS_NUMBER.fullmatch(cell) and is_number(cell) for cell in cells):
        return
    for index, column in enumerate(itertools.zip_longest(*rows, fillvalue="")):
        ambiguous = next(filter(_AMBIGUOUS_NUMBER.fullmatch, column), None)
        if ambiguous and any(re.fullmatch(r"[-+]?\d{3}", cell) for cell in column):
            raise DataError(f"column {index} {_describe_ambiguity(ambiguous)}")


def _parse_texts(texts: list[str], decimal: str) -> Array:
    is_valid = _NUMBER[decimal].fullmatch
    to_python = str.maketrans({decimal: ".", _THOUSANDS_MARK[decimal]: None, " ": None})
    return np.array([float(text.translate(to_python)) if is_valid(text) else np.nan for text in texts])


def _parse_numbers(cells: Array, decimal: str, is_decimal_explicit: bool) -> tuple[Array, str]:
    """Return a mixed column as numbers, with NaN for invalid cells, and an error message if it is ambiguous."""
    import pandas as pd

    is_text = np.array([isinstance(cell, str) for cell in cells], bool)
    numbers = pd.to_numeric(np.where(is_text, np.nan, cells), errors="coerce").astype(np.float64)
    texts, thousands = [_normalise_cell(cell) for cell in cells[is_text]], _THOUSANDS_MARK[decimal]
    values, error = _parse_texts(texts, decimal), ""
    grouped_text = next((text for text in texts if thousands in text), None)
    if grouped_text and not is_decimal_explicit and not np.any(numbers % 1 > 0):
        # This column may use the opposite convention to the rest of the table.
        alternatives = _parse_texts(texts, thousands)
        recovered_count = np.isnan(values).sum() - np.isnan(alternatives).sum()
        has_hundreds = np.any((np.abs(values) >= 100) & (np.abs(values) < 1000))
        if recovered_count > 0 and not np.any(np.isnan(alternatives) & ~np.isnan(values)):
            values = alternatives
        elif recovered_count == 0 and _AMBIGUOUS_NUMBER.fullmatch(grouped_text) and not has_hundreds:
            error = _describe_ambiguity(grouped_text)
    numbers[is_text] = values
    return numbers, error


def _parse_complex(cell: Any) -> complex:
    """Parse a number as MATLAB or NumPy writes it, 1+2i or (1+2j). An invalid cell is NaN."""
    try:
        return complex(re.sub(r"i$", "j", cell.replace(" ", "")) if isinstance(cell, str) else cell)
    except TypeError, ValueError:
        return complex(np.nan)


def _parse_times(column: Any) -> Array:
    """Return dates, durations or times of day as seconds after the first."""
    import pandas as pd

    if column.dtype.kind not in "mM":
        text = column.astype(str).str.strip().str.replace(",", ".")
        if re.match(r"\d{4}-\d\d-\d\d", text.dropna().iloc[0]):
            column = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        else:  # the order of day and month is unknown, so use the time of day and unwrap it at midnight
            seconds = text.str.extract(_TIME_OF_DAY).astype(float).to_numpy() @ [3600.0, 60.0, 1.0]
            seconds[1:] += _SECONDS_PER_DAY * np.cumsum(np.diff(seconds) < -0.99 * _SECONDS_PER_DAY)
            return np.asarray(np.round(seconds - seconds[np.isfinite(seconds).argmax()], 9))
    return np.asarray((column - column.iloc[column.notna().argmax()]).dt.total_seconds(), np.float64)


def convert_column(
    signal: Signal,
    column: Any,
    title: str = "",
    line_numbers: Sequence[int] | Array | None = None,
    decimal: str = ".",
    is_decimal_explicit: bool = False,
) -> Channel:
    """Convert a pandas column. Dates and times of day become seconds, with the alias "time"."""
    aliases: tuple[str, ...] = (title,) if title else ()
    if column.dtype.kind in "biuf":
        return Channel(signal, column.to_numpy(np.float64, na_value=np.nan), aliases=aliases, line_numbers=line_numbers)
    if column.dtype.kind == "c" or any(_COMPLEX_NUMBER.fullmatch(str(cell).strip()) for cell in column.iloc[:4]):
        spectrum = Spectrum(np.array([_parse_complex(cell) for cell in column]))
        return Channel(signal, spectrum.values.real, "holds complex numbers", aliases=aliases, spectrum=spectrum)
    cells = None if column.dtype.kind in "mM" else column.to_numpy(object)
    error = ""
    if cells is None or 2 * sum(is_time(str(cell)) for cell in cells[:16]) > len(cells[:16]):
        signal, data, aliases = Signal(signal.name, "s"), _parse_times(column), (*aliases, "time")
    elif len(cells) > 4096 and all(isinstance(c, str) and not is_number(c) for c in cells[:: len(cells) // 512]):
        data = np.full(len(cells), np.nan)  # a long column of comments is not parsed cell by cell
    else:
        data, error = _parse_numbers(cells, decimal, is_decimal_explicit)
    return Channel(signal, data, error, aliases=aliases, line_numbers=line_numbers, cells=cells)
