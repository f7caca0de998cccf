"""Archives: a zip of NumPy arrays and one JSON description, decoded into declared types. Loading runs no code."""

import io
import json
import os
import stat
import zipfile
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from vibroc.codegen.model.migrations import migrate_content
from vibroc.core.atomic_write import PathLike
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

FORMAT_VERSION = 4
MAX_BYTES = 1 << 29
MAX_DESCRIPTION_BYTES = 1 << 25
_DESCRIPTION = "model.json"
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # these can be unpacked up to a stated size


def _check_description_size(byte_count: int) -> None:
    if byte_count > MAX_DESCRIPTION_BYTES:
        raise ModelError(f"the model's description is longer than the limit of {MAX_DESCRIPTION_BYTES >> 20} MiB")


def _create_entry(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)
    entry.create_system = 3  # the default depends on the operating system
    return entry


def pack_archive(content: Any) -> bytes:
    """Serialise dataclasses, structs and arrays. The same content always gives the same bytes."""
    arrays: list[Array] = []

    def encode_numpy(item: Array | np.generic) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        arrays.append(np.ascontiguousarray(item, item.dtype.newbyteorder("<")))
        return {"array": len(arrays) - 1}

    builtins = msgspec.to_builtins(content, enc_hook=encode_numpy)
    description = json.dumps({"format": "vibroc", "version": FORMAT_VERSION, "content": builtins})
    _check_description_size(len(description))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(_create_entry(_DESCRIPTION), description)
        for index, array in enumerate(arrays):
            with archive.open(_create_entry(f"{index}.npy"), "w") as file:
                np.save(file, array, allow_pickle=False)
    if buffer.tell() > MAX_BYTES:
        raise ModelError(f"the model would take {buffer.tell() >> 20} MiB; the limit is {MAX_BYTES >> 20} MiB")
    return buffer.getvalue()


def _read_entries(path: PathLike) -> dict[str, bytes]:
    if not stat.S_ISREG((status := os.stat(path)).st_mode):
        raise ModelError("it is a directory" if stat.S_ISDIR(status.st_mode) else "it is not a regular file")
    if status.st_size > MAX_BYTES:
        raise ModelError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    if not status.st_size:
        raise ModelError("it is empty: it was truncated, or never written")
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        if _DESCRIPTION not in archive.namelist() or any(e.compress_type not in _COMPRESSION_METHODS for e in entries):
            raise ModelError("it is not a vibroc model file")
        if sum(entry.file_size for entry in entries) > MAX_BYTES:
            raise ModelError(f"it unpacks to more than the limit of {MAX_BYTES >> 20} MiB")
        _check_description_size(archive.getinfo(_DESCRIPTION).file_size)
        return {entry.filename: archive.open(entry).read(entry.file_size + 1) for entry in entries}


def _decode_content[Content](entries: dict[str, bytes], content_type: type[Content]) -> Content:
    def decode_array(_: type, reference: dict[str, int]) -> Array:
        # Each entry is consumed, so a description cannot multiply an array by referring to it repeatedly.
        array = np.lib.format.read_array(io.BytesIO(entries.pop(f"{reference['array']}.npy")), allow_pickle=False)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"Expected an array of real numbers, got {array.dtype}")
        return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)

    description = json.loads(entries.pop(_DESCRIPTION))
    if not isinstance(description, dict) or description.get("format") != "vibroc":
        raise ModelError("it is not a vibroc model file")
    if description["version"] not in range(1, FORMAT_VERSION + 1):
        raise ModelError(f"it has format version {description['version']!r}, which needs a newer vibroc")
    content = migrate_content(description["content"], description["version"])
    return msgspec.convert(content, content_type, dec_hook=decode_array)


def unpack_archive[Content, Result](
    path: PathLike, content_type: type[Content], build: Callable[[Content], Result]
) -> Result:
    """Return `build(content)`. Any failure, of reading or of `build`, becomes a `ModelError` that names `path`."""
    try:
        return build(_decode_content(_read_entries(path), content_type))
    except zipfile.BadZipFile as error:
        raise ModelError(f"cannot load {path}: it is truncated, damaged or not a vibroc model file") from error
    except Exception as error:  # a damaged description can raise any exception
        cause = getattr(error, "strerror", None) or f"it is damaged ({type(error).__name__}: {str(error)[:200]})"
        raise ModelError(f"cannot load {path}: {error if isinstance(error, ModelError) else cause}") from error
