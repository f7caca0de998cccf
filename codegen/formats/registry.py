"""The number formats, by name."""

from vibroc.codegen.formats.base import NumberFormat
from vibroc.codegen.formats.fixed_point import FixedPointFormat
from vibroc.codegen.formats.float32 import Float32Format
from vibroc.codegen.formats.float64 import Float64Format
from vibroc.codegen.ir.program import Program
from vibroc.core.errors import DataError

FIXED_POINT: NumberFormat = FixedPointFormat()
FLOAT32: NumberFormat = Float32Format()
FLOAT64: NumberFormat = Float64Format()
FORMATS = (FIXED_POINT, FLOAT32, FLOAT64)
_FORMAT_BY_TYPE = {element_type: item for item in FORMATS for element_type in item.element_types}


def get_format(program: Program) -> NumberFormat:
    return _FORMAT_BY_TYPE[program.input_type]


def parse_format(name: str) -> NumberFormat:
    """Return the format that the `format` argument of `compile` names, or raise `DataError`."""
    for item in FORMATS:
        if item.name == name:
            return item
    raise DataError(f"unknown format {name!r}: choose from {', '.join(item.name for item in FORMATS)}")
