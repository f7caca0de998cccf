"""pandas frames, and the files that hold them: Parquet, Feather and workbooks."""

import re
import zipfile
from pathlib import Path
from typing import Any

from vibroc.core.errors import DataError
from vibroc.identify.io.channels import Channel, TimeBase, add_group_path, parse_signal
from vibroc.identify.io.formats.cells import convert_column, detect_decimal_mark
from vibroc.identify.io.formats.layout import detect_layout
from vibroc.identify.io.formats.rows import HEAD_ROWS, NoSamplesError
from vibroc.identify.io.formats.table import apply_time_bases, extract_columns
from vibroc.identify.io.limits import import_optional, require_channel_count, require_size, require_zip_size
from vibroc.identify.io.table_format import TableFormat
from vibroc.identify.io.time_bases import assign_time_bases, detect_time_base, find_time_bases, infer_time_base

_BYTES_PER_CELL = 32  # in calamine, which also allocates the empty cells of a sheet's range


def read_frame(frame: Any) -> list[Channel]:
    """Return the columns of `frame`, with a time column or the index as their time base."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    require_channel_count(frame.shape[1])
    if frame.empty:
        return []
    titles = ["/".join(map(str, title)) if isinstance(title, tuple) else str(title) for title in frame.columns]
    columns = [convert_column(parse_signal(title), frame.iloc[:, i], title) for i, title in enumerate(titles)]
    time_bases, default = find_time_bases(columns), None
    if not time_bases and frame.index.nlevels == 1:
        index = convert_column(parse_signal(str(frame.index.name or "index")), frame.index.to_series())
        default = TimeBase(index) if "time" in index.aliases else detect_time_base(index) or infer_time_base(index)
    return assign_time_bases(columns, time_bases, default)


def read_parquet(path: Path) -> list[Channel]:
    with path.open("rb") as file:
        parquet = import_optional("pyarrow.parquet", "pyarrow").ParquetFile(file)
        require_size(8 * parquet.metadata.num_rows * parquet.metadata.num_columns)
        return read_frame(parquet.read(use_pandas_metadata=True).to_pandas())


def read_feather(path: Path) -> list[Channel]:
    pyarrow = import_optional("pyarrow", "pyarrow")
    with path.open("rb") as file:
        reader = pyarrow.ipc.open_file(file)
        batches, byte_count = [], 0
        for index in range(reader.num_record_batches):  # the file does not state its decompressed size
            batches.append(batch := reader.get_batch(index))
            batch.validate(full=True)
            require_size(byte_count := byte_count + batch.nbytes)
        return read_frame(pyarrow.Table.from_batches(batches, reader.schema).to_pandas())


def _require_sheet_sizes(path: Path) -> None:
    require_zip_size(path)
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as entry:
                last_cell = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d+)"', entry.read(4096))
            if last_cell:
                column_count = sum((letter - 64) * 26**power for power, letter in enumerate(last_cell[1][::-1]))
                require_size(_BYTES_PER_CELL * column_count * int(last_cell[2]))


def _format_cell(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()


def _read_sheet(cells: list[list[Any]], table_format: TableFormat) -> list[Channel]:
    import pandas as pd

    head = [list(map(_format_cell, row)) for row in cells[: HEAD_ROWS + (table_format.header_row or 0)]]
    margins = (next(i for i, cell in enumerate(row) if cell) for row in head[len(head) // 2 :] if any(row))
    margin = min(margins, default=0)
    layout = detect_layout([row[margin:] for row in head], header_row=table_format.header_row)
    rows = [[None if cell == "" else cell for cell in row[margin:]] for row in cells[layout.first_sample_row :]]
    texts = (cell for row in rows[:100] for cell in row if isinstance(cell, str))
    decimal = table_format.decimal or detect_decimal_mark(texts, ";")
    return apply_time_bases(extract_columns(pd.DataFrame(rows), layout, decimal, bool(table_format.decimal)), layout)


def read_workbook(path: Path, table_format: TableFormat) -> list[Channel]:
    """Read every sheet that holds a table. If there are several, a channel's name starts with its sheet."""
    calamine = import_optional("python_calamine", "python-calamine")
    if zipfile.is_zipfile(path):
        _require_sheet_sizes(path)
    sheets, empty_sheet_errors = {}, []
    with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as workbook:
        for name in workbook.sheet_names:
            cells = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            try:
                sheets[name] = _read_sheet(cells, table_format)
            except NoSamplesError as error:
                empty_sheet_errors.append(f"in sheet {name!r}, {error}")
            except DataError as error:
                raise DataError(f"in sheet {name!r}, {error}") from error
    if empty_sheet_errors and not sheets:
        raise DataError(empty_sheet_errors[0])
    return [add_group_path(name, c, as_name=len(sheets) > 1) for name, channels in sheets.items() for c in channels]
