"""The operations of adaptive controllers, against NumPy formulas and between the C and the interpreter."""

from copy import replace

import numpy as np
import pytest
from test_instruction_sets import PLATFORMS, check_platform

import vibroc
from vibroc.codegen.emit.conditional_selection import find_conditional_regions
from vibroc.codegen.formats.validation import validate_program
from vibroc.codegen.ir.program import Intrinsic
from vibroc.codegen.ir.supervision import Supervisor
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.model.model import Model
from vibroc.codegen.runtime import interpreter, virtual_machine
from vibroc.core.signals import make_signals

SIZE, SHORT_SIZE = 19, 3  # vectors with a remainder, and straight-line C
TABLE = np.random.default_rng(0).uniform(-1, 1, (9, 2))
U = np.random.default_rng(1).uniform(-0.99, 0.99, (400, 2 * SIZE))


def compute_expected(u):
    a, b = np.hsplit(u, 2)
    columns = [np.interp(a, np.linspace(-1, 1, len(TABLE)), column) for column in TABLE.T]
    quotient = np.where(b > 0, a / b, np.sign(a) * np.inf)
    larger, smaller = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    return np.hstack([
        np.clip(a * b + a[:, :1] * a, -1, 1), np.sum(a * b + a * a, axis=1, keepdims=True), np.clip(quotient, -4, 4),
        np.minimum(larger + 3 / 8 * smaller, 1), a > 0, np.eye(SIZE)[a.argmax(axis=1)], *columns,
        (a * b)[:, :SHORT_SIZE], np.sum((a * b)[:, 1:][:, :SHORT_SIZE], axis=1, keepdims=True),
        (a[:, :1] > 0) * (a - b) * b,
    ])  # fmt: skip


@pytest.fixture(scope="module")
def compiled():
    """Every intrinsic, on states, so that the stress vectors of `verify` reach the limits of each operand."""
    builder = Builder(2 * SIZE)
    state = builder.add_delay_line(builder.add_linear([(1.0, builder.input)], bound=1.0), 1)
    a, b = state.slice_elements(0, SIZE), state.slice_elements(SIZE, SIZE)
    results = [
        builder.add_intrinsic("multiply_add", [a, b, a.slice_elements(0, 1), a], 1),
        builder.add_intrinsic("dot", [a, b, a, a], 32),
        builder.add_intrinsic("divide", [a, b], 4),
        builder.add_intrinsic("magnitude", [a, b], 1),
        builder.add_intrinsic("positive", [a], 2),
        builder.add_intrinsic("hardmax", [a], 2),
        builder.add_intrinsic("interpolate", [a], 2, TABLE),
        builder.add_intrinsic("multiply_add", [ref.slice_elements(0, SHORT_SIZE) for ref in (a, b)], 1),
        builder.add_intrinsic("dot", [ref.slice_elements(1, SHORT_SIZE) for ref in (a, b)], 4),
    ]
    condition = builder.add_intrinsic("positive", [a.slice_elements(0, 1)], 2)
    skipped = builder.add_intrinsic("multiply_add", [builder.add_linear([(1.0, a), (-1.0, b)], bound=2.0), b], 2)
    results.append(builder.add_intrinsic("multiply_add", [condition, skipped], 2))
    sizes = [ref.size for ref in results]
    y = builder.add_linear(list(zip(np.hsplit(np.eye(sum(sizes)), np.cumsum(sizes)[:-1]), results)))
    signals = make_signals(None, 2 * SIZE, "u"), make_signals(None, y.size, "y")
    program = builder.build_program(builder.add_clamp(y, -31, 31), *signals, 0.001)
    return vibroc.compile(Model(replace(program, supervisor=Supervisor(20, 40, np.ones(2 * SIZE))), "controller"), U)


def test_float64_interpreter_and_virtual_machine_equal_formulas(compiled):
    program, expected = compiled.model.program, compute_expected(U)[:-1]
    np.testing.assert_allclose(interpreter.run_program(program, U)[1][1:], expected, atol=1e-12)
    np.testing.assert_allclose(virtual_machine.VirtualMachine(program)(U)[1][1:], expected, atol=1e-12)


def test_fixed_point_is_accurate_and_equals_c_on_stress_vectors(compiled):
    compiled.verify()
    actual = compiled.simulate_from_float_state(U, None)[1:]
    np.testing.assert_allclose(actual, compute_expected(U)[:-1], rtol=7e-5, atol=1e-6)


def test_only_operations_without_another_effect_are_conditional(compiled):
    program = compiled.program
    (region,) = set(find_conditional_regions(program).values())
    assert len(region.ops) == 3 and "that only an indicator passes" in compiled.source.code
    flagged = program.map_ops(lambda op: [replace(op, suppress_saturation_flag=False) if op is region.ops[0] else op])
    assert set(find_conditional_regions(replace(program, ops=flagged))) == {op.out for op in region.ops[1:]}


@pytest.mark.slow
@pytest.mark.parametrize("platform", [p for p in PLATFORMS if "VNNI" not in p.name], ids=lambda p: p.name)
def test_every_intrinsic_in_every_instruction_set(compiled, platform, tmp_path):
    check_platform(compiled.program, U[:50], platform, tmp_path)


@pytest.mark.parametrize(
    ("function", "changes", "message"),
    [
        ("multiply_add", {"shifts": (0, 0, 31)}, "could overflow"),
        ("dot", {"shifts": (1, 1, 64)}, "could overflow"),
        ("divide", {"shifts": (3,)}, "could overflow"),
        ("interpolate", {"table": np.full((9, 2), 2**30, np.int32)}, "invalid table"),
        ("interpolate", {"table": np.zeros((8, 2), np.int32)}, "invalid table"),
        ("interpolate", {"table": np.zeros((9, 3), np.int32)}, "operands of sizes"),
    ],
)
def test_validation_rejects_unsafe_intrinsic(compiled, function, changes, message):
    def change_op(op):
        return [replace(op, **changes) if isinstance(op, Intrinsic) and op.function == function else op]

    with pytest.raises(vibroc.ModelError, match=message):
        validate_program(replace(compiled.program, ops=compiled.program.map_ops(change_op)))


def test_float32_is_refused(compiled):
    with pytest.raises(vibroc.ModelError, match="only to format='fixed'"):
        vibroc.compile(compiled.model, U, format="float32")
