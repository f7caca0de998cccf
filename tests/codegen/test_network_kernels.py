"""The code that depends on a network's size and weights, and the word lengths that depend on the target."""

from copy import replace

import numpy as np
import programs
import pytest
from test_instruction_sets import PLATFORMS, check_platform

from vibroc.codegen.compiler import compile_model
from vibroc.codegen.emit.source import emit_source
from vibroc.codegen.executable import Executable
from vibroc.codegen.export.checks.platforms import Platform
from vibroc.codegen.formats.fpu_packing import Packing, select_packing
from vibroc.codegen.formats.validation import validate_program
from vibroc.codegen.ir.program import Term
from vibroc.codegen.library import Library
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.lowering.layers import Cell, add_recurrent_cell
from vibroc.codegen.model.model import Model
from vibroc.codegen.quantise import ranges
from vibroc.codegen.quantise.calibration import calibrate_program
from vibroc.codegen.quantise.costs import VECTOR_COSTS
from vibroc.codegen.quantise.quantiser import Precision, Quantiser
from vibroc.codegen.verify import equality
from vibroc.core.signals import make_signals

FPU_ON_HOST = Platform("FPU sums", "host", "-O1 -ffast-math -DVIBROC_PORTABLE -DVIBROC_FPU_SUMS")
FPU_UNDER_UNSAFE_MATH = Platform(
    "FPU sums",
    "powerpc-linux-gnu-gcc",
    "-O3 -mcpu=e500mc -funsafe-math-optimizations -static",
    "qemu-ppc -cpu e500mc",
    ">",
)
U = np.random.default_rng(0).normal(size=(200, 1))


def build_program(builder, y):
    return builder.build_program(y, make_signals(None, 1, "u"), make_signals(None, y.size, "y"), 1e-3)


def quantise_to_16_bits(program):
    return Quantiser(program, ranges.analyse_ranges(program, calibrate_program(program, [U])), Precision()).run()


def add_dense(builder, random, rows, x):
    return builder.add_linear([(random.normal(size=(rows, x.size)) / x.size**0.5, x)], random.normal(size=rows))


def build_extreme_layer(max_weight):
    """Return a layer whose largest sums, of either sign, are next to small ones in each position of a triple."""
    random, builder = np.random.default_rng(0), Builder(1)
    program = quantise_to_16_bits(
        build_program(builder, add_dense(builder, random, 41, builder.add_delay_line(builder.input, 40)))
    )
    weights = random.integers(-9, 10, (41, 40))
    weights[::4], weights[2::4] = max_weight, -max_weight
    (op,) = program.ops
    op = replace(op, terms=(Term(weights.astype(np.int16), op.terms[0].source),), bias=np.arange(41), shift=5)
    return validate_program(replace(program, ops=(op,)))


def build_small_network():
    """Return 16-bit layers and cells of at most 8 units, with each shape of activation, after a window."""
    random, builder = np.random.default_rng(0), Builder(1)
    x = builder.add_delay_line(builder.input, 19)
    for function in ("elu", "gelu", "erf"):
        x = builder.add_lookup(function, add_dense(builder, random, 4, x))
    x = programs.add_gru(builder, builder.add_clamp(add_dense(builder, random, 4, x), low=0.0), 5, random)
    cell = Cell("lstm", *(random.normal(size=shape) for shape in [(16, 5), (16, 4), 16, 16]))
    y = add_dense(builder, random, 1, add_recurrent_cell(builder, cell, x)[0])
    return quantise_to_16_bits(build_program(builder, y))


@pytest.mark.parametrize("platform", [FPU_ON_HOST, pytest.param(FPU_UNDER_UNSAFE_MATH, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("max_weight", "packing"), [(3744, Packing.TRIPLES), (3745, Packing.SINGLES)])
def test_fpu_sums_are_exact_on_both_sides_of_the_packing_limit(max_weight, packing, platform, tmp_path):
    program = build_extreme_layer(max_weight)
    assert select_packing(program.ops[0]) is packing
    check_platform(program, np.repeat([[1e9], [-1e9]], 50, axis=0), platform, tmp_path)


def test_small_network_on_this_machine():
    program = build_small_network()
    source = emit_source(program, "small", "")
    assert "#define SMALL_FEW_UNITS" in source.code
    equality.check_equality(program, Library(program, source).trace, [U]).raise_on_failure()


@pytest.mark.parametrize(
    "platform",
    [FPU_ON_HOST, *(pytest.param(p, marks=pytest.mark.slow) for p in PLATFORMS if p.name in ("AVX2", "FPU sums"))],
    ids=lambda platform: f"{platform.name} {platform.compiler}",
)
def test_small_network_in_other_instruction_sets(platform, tmp_path):
    check_platform(build_small_network(), U, platform, tmp_path)


@pytest.mark.parametrize(
    ("costs", "expected_type"),
    [(VECTOR_COSTS._replace(flush=10**6), "i32"), (VECTOR_COSTS._replace(column=(2, 10**6)), "i16")],
)
def test_word_length_search_takes_the_cheaper_of_longer_weights_and_wider_operands(costs, expected_type):
    random, builder = np.random.default_rng(0), Builder(1)
    program = build_program(builder, add_dense(builder, random, 4, builder.add_delay_line(builder.input, 100)))
    u = random.normal(size=(2000, 1))
    compiled = compile_model(Executable, Model(program, "mlp"), u, min_snr_db=68, costs=costs)
    assert compiled.snr_db >= 68 and compiled.program.input_type == expected_type
