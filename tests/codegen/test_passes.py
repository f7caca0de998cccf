"""Passes and tables against the computations that they replace."""

import numpy as np
import programs
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from vibroc.codegen.formats import fixed_point
from vibroc.codegen.lowering import builder
from vibroc.codegen.passes.simplify import simplify_program
from vibroc.codegen.quantise import tables
from vibroc.codegen.quantise.peak_gain import compute_state_bounds
from vibroc.codegen.runtime import dynamics, interpreter, virtual_machine

property_settings = settings(max_examples=60, suppress_health_check=list(HealthCheck))


def make_noise(program):
    return np.random.default_rng(0).normal(size=(60, len(program.inputs)))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-7 * np.abs(expected).max() + 1e-12)


@property_settings
@given(st.data())
def test_simplifying_preserves_outputs_and_adds_no_cost(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builder, "simplify_program", lambda program: program)
        program = data.draw(programs.float_programs().filter(lambda program: not program.loops))
    simplified = simplify_program(program)
    assert_close(
        interpreter.run_program(simplified, make_noise(program))[1],
        interpreter.run_program(program, make_noise(program))[1],
    )
    assert simplified.multiply_adds <= program.multiply_adds + sum(value.size for value in program.values.values())


@property_settings
@given(programs.float_programs())
def test_batched_and_compiled_runs_equal_single_steps(program):
    state, expected = program.initial_state[None], []
    for u in make_noise(program):
        state, y, _ = interpreter.step_batch(program, state, u[None])
        expected.append(y[0])
    final, y = virtual_machine.run_program(program, make_noise(program))
    assert_close(y, np.array(expected))
    if final.size:
        assert_close(final, state[0])


@property_settings
@given(programs.float_programs())
def test_feedthrough_is_declared_wherever_it_exists(program):
    assert program.feedthrough or not dynamics.linearise_program(program)[3].any()


FUNCTIONS = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "erf": torch.erf,
    "elu": torch.nn.ELU(),
    "gelu": torch.nn.GELU(),
    "gelu_tanh": torch.nn.GELU("tanh"),
    "silu": torch.nn.SiLU(),
    "softplus_shifted": lambda x: torch.nn.functional.softplus(x) - np.log(2),
}


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("range_bits", [-3, 1, 3, 4, 6])
@pytest.mark.parametrize(("element_type", "bits", "tolerance"), [("i16", 16, 3e-4), ("i32", 32, 2e-6)])
def test_tables_follow_torch(function, range_bits, element_type, bits, tolerance):
    exponent = range_bits - (bits - 1)
    x = np.linspace(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, 20_001).astype(np.int64)
    result = np.ldexp(
        fixed_point.evaluate_table(tables.build_table(function, element_type, exponent), x, bits),
        tables.compute_output_exponent(function, element_type, exponent),
    )
    expected = FUNCTIONS[function](torch.tensor(np.ldexp(x, exponent))).numpy()
    assert np.abs(result - expected).max() <= tolerance * np.abs(expected).max() * (1 + (range_bits > 3) * 3)


@given(st.integers(0, 10**6))
def test_state_bounds_cover_the_worst_case_closely(seed):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(4, 4)), random.normal(size=(4, 2))
    a *= random.uniform(0.5, 0.97) / np.abs(np.linalg.eigvals(a)).max()
    worst_case = sum(np.abs(np.linalg.matrix_power(a, power) @ b).sum(axis=1) for power in range(900))
    bounds = compute_state_bounds(a, b)
    assert (worst_case <= bounds * (1 + 1e-9)).all() and (bounds <= 6 * worst_case).all()
