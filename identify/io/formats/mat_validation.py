"""Validate a version 5 MAT file before SciPy parses it.

SciPy trusts the type and shape of each element: a damaged one crashes the process or exhausts its memory.
"""

import io
import math
import os
import struct
import zlib
from typing import BinaryIO

from vibroc.core.errors import DataError
from vibroc.identify.io.limits import require_size

_HEADER_BYTES, _TAG_BYTES, _FLAGS_BYTES = 128, 8, 16
_MATRIX, _COMPRESSED = 14, 15  # element types
_DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_SPARSE, _OPAQUE = 5, 17  # array classes
_COMPLEX_FLAG = 0x800
# By array class, the data elements after the flags: shape, name, and values or sparse indices and values.
_DATA_ELEMENT_COUNTS = dict.fromkeys(range(4, 16), 3) | {_SPARSE: 5}
_MAX_DIMENSIONS = 32
_MAX_EMPTY_ELEMENTS = 1 << 16  # a struct array without fields has elements that occupy no bytes


def _is_valid_shape(stream: BinaryIO, byte_order: str, byte_count: int) -> bool:
    """Return whether the shape element at the stream's position fits a matrix of `byte_count` bytes."""
    tag, size = struct.unpack(byte_order + "II", stream.read(_TAG_BYTES))
    if tag >> 16 or not 8 <= size <= 4 * _MAX_DIMENSIONS:
        return False
    shape = struct.unpack_from(f"{byte_order}{size // 4}I", stream.read(size))
    return math.prod(shape) <= max(byte_count, _MAX_EMPTY_ELEMENTS)


def _is_valid_variable(stream: BinaryIO, byte_order: str, end: int) -> bool:
    """Visit the elements from the stream's position to `end`, in the order in which SciPy reads them."""
    pending_count = 0  # data elements that the current matrix must still provide
    while (offset := stream.tell()) < end:
        element_type, length = struct.unpack(byte_order + "II", stream.read(_TAG_BYTES))
        if element_type != _MATRIX:
            if element_type & 0xFFFF not in _DATA_TYPES:
                return False
            is_small = element_type >> 16  # a small element is stored within its tag
            stream.seek(0 if is_small else length + -length % 8, os.SEEK_CUR)
            pending_count -= 1
        elif pending_count > 0:
            return False
        elif length:
            (flags,) = struct.unpack(byte_order + "8xI4x", stream.read(_FLAGS_BYTES))
            array_class = flags & 0xFF
            pending_count = _DATA_ELEMENT_COUNTS.get(array_class, 0) + bool(flags & _COMPLEX_FLAG)
            is_dense = array_class not in (_SPARSE, _OPAQUE)
            if is_dense and not _is_valid_shape(stream, byte_order, min(length, end - offset)):
                return False
            stream.seek(offset + _TAG_BYTES + _FLAGS_BYTES)
    return pending_count <= 0 and stream.tell() < end + 8  # the last element's padding may be omitted


def open_validated(file: BinaryIO) -> BinaryIO:
    """Return an uncompressed copy of the MAT `file`, or raise if a variable is truncated or damaged.

    Each variable is decompressed only here, which also verifies its checksum.
    """
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    copy = io.BytesIO()
    copy.write(header := file.read(_HEADER_BYTES))
    byte_order = "<" if header.endswith(b"IM") else ">"
    while len(tag := file.read(_TAG_BYTES)) == _TAG_BYTES:
        message = f"it is truncated or damaged in the variable at byte {file.tell() - _TAG_BYTES}"
        element_type, length = struct.unpack(byte_order + "II", tag)
        if not 0 < length <= file_size - file.tell():
            raise DataError(message)
        body = file.read(length)
        if element_type == _COMPRESSED:
            decompressor = zlib.decompressobj()
            tag = decompressor.decompress(body, _TAG_BYTES)
            element_type, length = struct.unpack(byte_order + "II", tag)
            require_size(copy.tell() + length)
            body = decompressor.decompress(decompressor.unconsumed_tail, length + _TAG_BYTES)
            if not decompressor.eof:
                raise DataError(message)
        start = copy.tell()
        padding = bytes(-len(body) % 8)
        copy.writelines((struct.pack(byte_order + "II", element_type, len(body) + len(padding)), body, padding))
        end = copy.tell()
        copy.seek(start)
        if element_type != _MATRIX or not _is_valid_variable(copy, byte_order, end):
            raise DataError(message)
        copy.seek(end)
    copy.seek(0)
    return copy
