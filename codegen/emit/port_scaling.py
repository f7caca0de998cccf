"""The statements that convert between physical units and stored numbers, with their constants in place."""

from collections.abc import Iterator

import numpy as np

from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.syntax import add_offset, make_call
from vibroc.codegen.formats import io_scaling
from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.ir.program import Program

_PHYSICAL_INPUTS, _PHYSICAL_OUTPUTS = c.Name("u"), c.Name("y")


def build_input_scaling(program: Program) -> Iterator[c.Statement]:
    """Yield the statements that set `RAW_INPUTS`. One integer comparison admits a sample that needs no limit.

    The base is 0 or within a factor of two of the input, so in fixed point every floating-point operation is exact.
    """
    scaling, number_format = io_scaling.compute_input_scaling(program), get_format(program)
    # Every double whose upper word is below this is finite and within the range. Its zero half loads faster.
    max_words = np.maximum(np.minimum(-scaling.low, scaling.high), 0.0).view(np.int64) >> 48 << 16
    for index, max_word in enumerate(max_words.tolist()):
        sample: c.Expression = make_call("vb_limit_input", _PHYSICAL_INPUTS, index, c.Unary("&", c.Name("flags")))
        if max_word > 0:
            may_exceed = make_call("vb_may_exceed", add_offset(_PHYSICAL_INPUTS, index), max_word)
            sample = c.Conditional(may_exceed, sample, c.Index(_PHYSICAL_INPUTS, index))
        if scaling.base[index]:
            sample = c.Binary(sample, "-", c.Float64Literal(float(scaling.base[index])))
        gain = float(scaling.gain[index])
        scaled = c.Binary(sample, "*", c.Float64Literal(2 * gain if number_format.is_integer else gain))
        rounded = add_offset(make_call(number_format.input_rounder, scaled), -int(scaling.zero_point[index]))
        yield c.Assign(c.Index(c.RAW_INPUTS, index), rounded)


def build_output_scaling(program: Program) -> Iterator[c.Statement]:
    """Yield the statements that read the words that `StepBuilder.build_output_copy` writes."""
    value = program.values[program.output]
    for index, (exponent, offset) in enumerate(zip(np.asarray(value.exponent), np.asarray(value.offset).tolist())):
        stored: c.Expression = c.Index(c.RAW_OUTPUTS, index)
        if program.output_remainder:
            remainder = c.Binary(c.Index(c.RAW_OUTPUTS, value.size + index), "-", 32768)
            stored = c.Binary(stored, "+", c.Binary(remainder, "/", c.Float64Literal(65536.0)))
        physical = c.Binary(stored, "*", c.Float64Literal(float(np.ldexp(1.0, exponent))))
        if offset or not get_format(program).is_integer:  # adding 0 turns -0 into +0
            physical = c.Binary(physical, "+", c.Float64Literal(offset))
        yield c.Assign(c.Index(_PHYSICAL_OUTPUTS, index), physical)
