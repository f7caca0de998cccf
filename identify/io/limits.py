"""Preconditions of the readers: size limits and optional dependencies."""

import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

from vibroc.core.errors import DataError

MAX_BYTES = 8 << 30
MAX_FILE_CHANNELS = 1 << 14
MAX_LINE_LENGTH = 1 << 20


def require_size(unpacked_bytes: int) -> None:
    if unpacked_bytes > MAX_BYTES:
        raise DataError(f"it unpacks to more than the limit of {MAX_BYTES >> 30} GiB")


def require_zip_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        require_size(sum(entry.file_size for entry in archive.infolist()))


def require_channel_count(channel_count: int) -> None:
    if channel_count > MAX_FILE_CHANNELS:
        raise DataError(f"it has more than the limit of {MAX_FILE_CHANNELS} channels: expected one sample per row")


def import_optional(module: str, package: str) -> Any:
    """Import `module`, or raise a `DataError` that names the `package` to install."""
    try:
        return import_module(module)
    except ImportError as error:
        raise DataError(f"this file format requires {package}: run `pip install {package}`") from error
