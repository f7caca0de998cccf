"""`read`: recordings from files and data frames."""

import os
import stat
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vibroc.core.errors import DataError, VibrocError
from vibroc.core.recording import Recording
from vibroc.identify.io.channels import ALL, Channel, Selection
from vibroc.identify.io.contents import Contents
from vibroc.identify.io.formats.arrays import read_hdf5, read_numpy
from vibroc.identify.io.formats.frames import read_feather, read_frame, read_parquet, read_workbook
from vibroc.identify.io.formats.instruments import read_mdf, read_tdms, read_wav
from vibroc.identify.io.formats.lvm import read_lvm
from vibroc.identify.io.formats.matlab import load_mat_variables, read_mat
from vibroc.identify.io.formats.text import read_text
from vibroc.identify.io.formats.uff import read_uff
from vibroc.identify.io.frf_columns import has_frequency_response
from vibroc.identify.io.limits import MAX_BYTES, require_channel_count, require_zip_size
from vibroc.identify.io.table_format import DEFAULT_TABLE_FORMAT, TableFormat

_ZIP, _OLE, _HDF5, _ANY = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x89HDF", b""


@dataclass(frozen=True)
class _FileFormat:
    description: str
    suffixes: str
    reader: Callable[..., list[Channel]]
    signatures: tuple[bytes, ...] = ()  # identify the format whatever the suffix
    other_prefixes: tuple[bytes, ...] = ()  # also valid, given one of the suffixes
    is_table: bool = False  # `reader` also takes a TableFormat


_LVM_SIGNATURES = (b"LabVIEW Measurement", b"\xef\xbb\xbfLabVIEW Measurement")
_FORMATS = (
    _FileFormat("a text table", ".csv .tsv .txt .dat .asc", read_text, (), (_ANY,), is_table=True),
    _FileFormat("a MAT file", ".mat", read_mat, (b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT"), (_ANY,)),
    _FileFormat("a NumPy file", ".npy .npz", read_numpy, (b"\x93NUMPY",), (_ZIP,)),
    _FileFormat("an HDF5 file", ".h5 .hdf5 .hdf", read_hdf5, (_HDF5,), (_ANY,)),
    _FileFormat("an MDF file", ".mf4 .mdf", read_mdf, (b"MDF     ", b"UnFinMF ")),
    _FileFormat("a TDMS file", ".tdms", read_tdms, (b"TDSm",)),
    _FileFormat("a LabVIEW measurement file", ".lvm", read_lvm, _LVM_SIGNATURES, is_table=True),
    _FileFormat("a universal file", ".uff .unv .uff58 .ufb", read_uff, (), (_ANY,)),
    _FileFormat("a WAV file", ".wav", read_wav, (), (b"RIFF", b"RIFX", b"RF64")),
    _FileFormat("a workbook", ".xlsx .xlsm .xlsb .xls .ods", read_workbook, (), (_ZIP, _OLE), is_table=True),
    _FileFormat("a Parquet file", ".parquet", read_parquet, (b"PAR1\x15",), (b"PAR1",)),
    _FileFormat("a Feather file", ".feather .arrow", read_feather, (b"ARROW1\0",)),
)
_FORMATS_BY_SUFFIX = {suffix: file_format for file_format in _FORMATS for suffix in file_format.suffixes.split()}
_FOREIGN_SIGNATURES = {
    _ZIP: "a zip archive, such as a workbook or a model file",
    _OLE: "an Office document",
    b"%PDF": "a PDF document",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"\x1f\x8b": "compressed with gzip",
    b"version https://git-lfs": "a Git LFS pointer to the data",
}


def _detect_format(path: Path) -> _FileFormat:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise DataError("it is a directory" if path.is_dir() else "it is not a regular file")
    if not 0 < status.st_size <= MAX_BYTES:
        raise DataError(f"it is larger than the limit of {MAX_BYTES >> 30} GiB" if status.st_size else "it is empty")
    with path.open("rb") as file:
        prefix = file.read(32)
    for file_format in _FORMATS:
        if prefix.startswith(file_format.signatures):
            return file_format
    if path.suffix.lower() == ".vbm":
        raise DataError("it is a model file, not a recording")
    if path.suffix.lower() not in _FORMATS_BY_SUFFIX:
        raise DataError(f"its name does not end in one of {', '.join(_FORMATS_BY_SUFFIX)}")
    file_format = _FORMATS_BY_SUFFIX[path.suffix.lower()]
    for signature, description in _FOREIGN_SIGNATURES.items():
        if prefix.startswith(signature) and signature not in file_format.other_prefixes:
            raise DataError(f"it is {description}, not {file_format.description}")
    if not prefix.startswith(file_format.other_prefixes):
        raise DataError(f"it is not {file_format.description}, or its header is truncated or damaged")
    return file_format


def _read_file(path: Path, table_format: TableFormat) -> list[Channel]:
    file_format = _detect_format(path)
    return file_format.reader(path, table_format) if file_format.is_table else file_format.reader(path)


def _describe_failure(error: Exception) -> str:
    if isinstance(error, VibrocError):
        return str(error)
    if isinstance(error, MemoryError):
        return "it needs more memory than is available, or is damaged"
    if isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError):
        return str(error.strerror)
    return f"it is truncated or damaged ({' '.join(str(error).split())[:200] or type(error).__name__})"


def read_variables(path: Path) -> dict[str, Any]:
    """Read the matrices of a MAT or NPZ file, by name."""
    try:
        if _detect_format(path).reader is read_mat:
            return load_mat_variables(path)[0]
        if path.suffix.lower() != ".npz":
            raise DataError("it is not a MAT or NPZ file")
        require_zip_size(path)
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except Exception as error:  # the libraries raise many exception types for a damaged file
        raise DataError(f"cannot read {path}: {_describe_failure(error)}") from error


def read_contents(source: Any, time: str | int | None = None, table_format: TableFormat | None = None) -> Contents:
    """Read every channel of a file or a data frame. `time` selects the channel that is the time base."""
    is_file = isinstance(source, str | os.PathLike)
    if not (is_file or hasattr(source, "iloc")):
        raise DataError(f"read takes a path or a pandas frame, not {type(source).__name__}: for arrays, use Recording")
    if table_format is None or table_format == TableFormat():
        table_format = DEFAULT_TABLE_FORMAT.get()
    name = str(source) if is_file else "the data frame"
    try:
        with warnings.catch_warnings(action="ignore"):  # the libraries warn about content that is not used
            channels = _read_file(Path(source), table_format) if is_file else read_frame(source)
        if not any(len(channel.data) for channel in channels):
            raise DataError("it holds no numeric series")
        require_channel_count(len(channels))
    except Exception as error:  # the libraries raise many exception types for a damaged file
        raise DataError(f"cannot read {name}: {_describe_failure(error)}") from error
    contents = Contents(name, channels)
    return contents if time is None else contents.replace_time_base(time)


def read(
    path: Any,
    inputs: Selection = None,
    outputs: Selection = None,
    dt: float | None = None,
    *,
    excitation: Selection = None,
    time: str | int | None = None,
    samples: slice = ALL,
    resample: float | bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    encoding: str | None = None,
) -> Recording:
    """Read a text table, workbook, MAT, NumPy, HDF5, Parquet, Feather, WAV, MF4, TDMS, LVM or UFF file, or a frame.

    Parameters
    ----------
    inputs, outputs
        Channels by name, by part of their path or by index from 0. The name of a matrix selects all of its channels.
        The defaults are the channels named u and y. `inputs=[]` reads a response without an input.
    dt
        The sample time in seconds, if the file has no time base.
    excitation
        For a recording made under feedback, the channels that hold the injected part of each input.
    time
        The channel that holds time, if its name does not identify it.
    samples
        The segment to read, as `slice(start, stop)`. Gaps, invalid cells and truncation outside it are ignored.
    resample
        The sample time in seconds to which every channel is resampled, or True for that of the slowest channel.
    separator, decimal, header_row, encoding
        For a table, these override detection: the cell delimiter, the decimal mark ("." or ","), the index from 0 of
        the line that holds the channel names, and the text encoding.
    """
    contents = read_contents(path, time, TableFormat(separator, decimal, header_row, encoding))
    try:
        return contents.extract_recording(inputs, outputs, dt, samples, resample, excitation)
    except DataError as error:
        if has_frequency_response(contents.channels) and not any(channel.error for channel in contents.channels):
            raise DataError(f"{error}. For its frequency response, use read_frf (--frf)") from error
        raise
