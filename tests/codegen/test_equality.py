"""The C against the interpreter, and the interpreter against plain Python integers."""

import os
from copy import copy, replace

import control
import numpy as np
import programs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import vibroc
from vibroc.codegen.emit.source import emit_source
from vibroc.codegen.formats import fixed_point
from vibroc.codegen.formats.overflow import INT32_MAX, FlushSchedule, select_accumulation
from vibroc.codegen.formats.validation import validate_program
from vibroc.codegen.ir.program import Linear, Ref, Term
from vibroc.codegen.library import Library
from vibroc.codegen.runtime import interpreter
from vibroc.codegen.verify import equality, stress

EXAMPLES = int(os.environ.get("VIBROC_EXAMPLES", 16))
program_settings = settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))


@program_settings
@given(programs.quantised_programs())
def test_c_equals_the_interpreter_on_random_programs(case):
    program, u = case
    source = emit_source(program, "random", "")
    for vector in (True, False):
        library = Library(program, source, vector)
        equality.check_equality(program, library.trace, [u]).raise_on_failure()
        if source.batch:
            library.check_batches(np.concatenate([u, stress.generate_inputs(program, 64)]))
    # The induction that `equality` relies on, against a sequential run from the initial state.
    stress_input = np.concatenate([u[:30], stress.generate_inputs(program, 64)])
    _, y, flags = interpreter.run_program(program, stress_input)
    trace = library.trace(stress_input)
    assert np.array_equal(trace.y, y) and np.array_equal(trace.flags, flags)


@settings(program_settings, max_examples=3 * EXAMPLES)
@given(programs.quantised_programs(at_equilibrium=True))
def test_fixed_point_program_stays_at_equilibrium(case):
    program, _ = case
    state, y, _ = interpreter.run_program(program, np.tile(program.operating_point, (40, 1)))
    assert np.array_equal(state, program.initial_state) and not np.ptp(y, axis=0).any()


def create_random_affine(seed, bits):
    random = np.random.default_rng(seed)
    rows, dtype = int(random.integers(1, 12)), np.int16 if bits == 16 else np.int32
    sizes = random.integers(1, 90, random.integers(1, 4))
    max_weight = 2 ** int(random.integers(2, 16 if bits == 16 else 25)) - 1
    terms = tuple(
        Term(random.integers(-max_weight, max_weight + 1, (rows, n)).astype(dtype), Ref("u", 0, n)) for n in sizes
    )
    bias = random.integers(-(2**40), 2**40, rows) >> int(random.integers(0, 30))
    return Linear("sum_1", terms, bias, int(random.integers(1, 20))), random


@given(st.integers(0, 10**6), st.sampled_from([16, 32]))
def test_affine_result_is_the_exact_sum_shifted_and_saturated(seed, bits):
    op, random = create_random_affine(seed, bits)
    limit = 2 ** (bits - 1)
    sources = [random.integers(-limit, limit, (1, term.source.size)) for term in op.terms]
    result, _, saturated = fixed_point.evaluate_affine(op, sources, bits, bits)
    exact = op.bias.astype(object) + sum(
        t.weights.astype(object) @ x[0].astype(object) for t, x in zip(op.terms, sources)
    )
    shifted = [total // 2**op.shift for total in exact]
    assert result[0].tolist() == [min(max(value, -limit), limit - 1) for value in shifted]
    assert saturated[0] == any(not -limit <= value < limit for value in shifted)


@given(st.integers(0, 10**6), st.sampled_from([-1, 1]))
def test_worst_case_input_stays_within_the_proved_bound(seed, sign):
    op, _ = create_random_affine(seed, 16)
    accumulation = select_accumulation(op, 16, 16)
    for row in range(len(op.bias)):
        total = int(op.bias[row]) % 2**op.shift if accumulation.split_bias else int(op.bias[row])
        for term, flush in zip(op.terms, accumulation.flushes or [FlushSchedule()] * len(op.terms)):
            for column, weight in enumerate(term.weights[row].tolist()):
                if (flush.interval and column % flush.interval == 0) if column else flush.before:
                    total %= 2**op.shift
                total += weight * (32767 if weight * sign > 0 else -32768)
                assert abs(total) <= accumulation.max_magnitude <= (INT32_MAX if accumulation.bits == 32 else 2**63 - 1)


@pytest.fixture(scope="module")
def compiled():
    system = control.ss([[0.9, 0.3], [-0.3, 0.9]], [[1], [0]], [[1, 1]], 0, 1e-3)
    return vibroc.compile(vibroc.convert(system), np.random.default_rng(0).normal(size=500), min_snr_db=135)


def test_verify_detects_incorrect_c(compiled):
    corrupted = replace(compiled.source, code=compiled.source.code.replace("x >= 0)", "x > 1)"))
    assert corrupted.code != compiled.source.code
    broken = copy(compiled)
    broken.library = Library(compiled.program, corrupted)
    with pytest.raises(vibroc.VerificationError, match=r"stress input, at sample \d+ in"):
        broken.verify()
    u = stress.generate_inputs(compiled.program, 2048)
    assert np.array_equal(broken.reference(u), compiled.reference(u))


def test_validation_rejects_a_sum_that_could_overflow(compiled):
    def maximise_weights(op):
        if not isinstance(op, Linear):
            return [op]
        return [replace(op, terms=tuple(Term(np.full_like(t.weights, 2**31 - 2), t.source) for t in op.terms))]

    with pytest.raises(vibroc.ModelError, match="could overflow"):
        validate_program(replace(compiled.program, ops=compiled.program.map_ops(maximise_weights)))
