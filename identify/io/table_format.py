"""The caller's overrides of table format detection."""

from contextvars import ContextVar
from dataclasses import dataclass

from vibroc.core.errors import DataError

MAX_HEADER_ROW = 100_000
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class TableFormat:
    """The format of a text table or worksheet. A field that is None is detected from the file."""

    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(str(self.separator), str(self.separator))
            if len(separator) != 1 or separator.isalnum() or separator in '"\r\n.-+':
                raise DataError(f"separator={self.separator!r}: expected one delimiter character, 'tab' or 'space'")
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise DataError(f"decimal={self.decimal!r}: expected '.' or ','")
        if self.header_row is not None and (
            type(self.header_row) is not int or not 0 <= self.header_row <= MAX_HEADER_ROW
        ):
            raise DataError(f"header_row={self.header_row!r}: expected a line index from 0 to {MAX_HEADER_ROW}")
        if self.encoding is not None:
            try:
                "0".encode(self.encoding)
            except (LookupError, TypeError, ValueError) as error:
                raise DataError(f"encoding={self.encoding!r} is not a known text encoding") from error


# Applies when a call overrides nothing. The command line sets it once for all the files that a command reads.
DEFAULT_TABLE_FORMAT = ContextVar("DEFAULT_TABLE_FORMAT", default=TableFormat())  # noqa: B039
