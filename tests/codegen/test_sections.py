"""Second-order sections: the fixed-point form of a linear model's stable modes."""

from copy import replace

import control
import numpy as np
import programs
import pytest
from networks import compute_snr_db
from scipy import signal

import vibroc
from vibroc.codegen.formats import io_scaling
from vibroc.codegen.formats.sections import compute_max_operand
from vibroc.codegen.formats.validation import validate_program
from vibroc.codegen.ir.program import UpdateSections
from vibroc.codegen.ir.sections import find_section_banks
from vibroc.codegen.quantise.accuracy import quantise_state
from vibroc.codegen.quantise.dequantise import dequantise_weights
from vibroc.codegen.quantise.section_states import read_section_states
from vibroc.codegen.runtime import dynamics, virtual_machine
from vibroc.core.modal_form import ModalForm

RATE = 30_000
OPERATING_POINT = np.array([3.0, -1.0])
# Slow, near the Nyquist frequency, nearly critically damped, and two real poles.
POLES = np.array([np.exp(-2e-3 + 0.02j), np.exp(-0.01 + 2.9j), np.exp(-0.3 + 0.03j), 0.99, -0.6])


@pytest.fixture(scope="module")
def system():
    random = np.random.default_rng(0)
    b, c = (random.normal(size=shape) + 1j * random.normal(size=shape) for shape in [(5, 2), (3, 5)])
    b[2, 0] = 0  # the first input need not drive every mode
    return control.ss(*ModalForm(POLES, b, c).to_matrices(), random.normal(size=(3, 2)), 1)


@pytest.fixture(scope="module")
def compiled(system):
    u = OPERATING_POINT + np.random.default_rng(1).normal(size=(3000, 2))
    return vibroc.compile(vibroc.convert(system, rest=OPERATING_POINT), u)


def test_complex_and_real_poles_share_one_bank_that_matches_scipy(system, compiled, random):
    (bank,), deviation = find_section_banks(compiled.program), random.normal(size=(3000, 2))
    expected = (
        signal.dlsim((system.A, system.B, system.C, system.D, 1), deviation)[1] + system.dcgain() @ OPERATING_POINT
    )
    assert bank.section_count == len(POLES) and len(compiled.program.delays) == 1
    assert compute_snr_db(expected, compiled.simulate(deviation + OPERATING_POINT)) >= 80
    assert not np.ptp(compiled.simulate(np.tile(OPERATING_POINT, (100, 1))), axis=0).any()


def test_the_worst_input_for_each_operand_stays_within_the_proved_bound(compiled):
    program, scaling = compiled.program, io_scaling.compute_input_scaling(compiled.program)
    (bank,), peaks = find_section_banks(program), []
    for index, weights in enumerate(np.ldexp(bank.update.weights, -bank.read.shift)):
        a, b = np.array([[1, weights[0]], [-weights[0], 1 - weights[1]]]), weights[2:].reshape(-1, 2).T
        responses = np.stack(signal.dimpulse((a, b, np.eye(2), np.zeros((2, 2)), 1), n=3000)[1], axis=2)
        for k in (0, 1):
            states = compiled.library.trace(np.where(responses[:0:-1, k] > 0, scaling.high, scaling.low)).states
            upper_word = states[-1, 2 * (k * bank.padded_count + index) + 1]
            peaks.append(np.ldexp(upper_word, 32 - bank.read.shift))
            assert peaks[-1] == pytest.approx(np.abs(responses[:, k]).sum() * 2**27, rel=1e-4, abs=100)
    assert 2**30 < max(peaks) <= compute_max_operand(bank) < 2**31


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ([1, 1, 1, 2, 1, 2], "could overflow"),
        ([1, 0, 1, 1, 1, 1], "could overflow"),
        ([0, 1, 1, 1, 1, 1], "could overflow"),
        ([[1]] * 4, "int32 weights"),
    ],
    ids=["input gain", "no damping", "no coupling", "shape"],
)
def test_validation_rejects_weights_without_a_proof(compiled, factors, message):
    def change_weights(op):
        if not isinstance(op, UpdateSections):
            return [op]
        weights = op.weights[:, :4] if np.ndim(factors) == 2 else np.clip(op.weights * factors, 1 - 2**31, 2**31 - 1)
        return [replace(op, weights=weights.astype(np.int32))]

    with pytest.raises(vibroc.ModelError, match=message):
        validate_program(replace(compiled.program, ops=compiled.program.map_ops(change_weights)))


def test_a_float_state_converts_to_sections_and_back_and_is_limited_to_their_range(compiled, random):
    program, u = compiled.model.program, OPERATING_POINT + random.normal(size=(500, 2))
    state = virtual_machine.run_program(program, u)[0]
    expected = virtual_machine.run_program(program, u, state)[1]
    assert compute_snr_db(expected, compiled.simulate_from_float_state(u, state)) >= 80
    restored = read_section_states(program, compiled.program, quantise_state(program, compiled.program, state))
    for name, span in program.state_spans.items():
        np.testing.assert_allclose(restored[name][0], (state - program.initial_state)[span], atol=1e-6)
    stored = quantise_state(program, compiled.program, 1e9 * state)
    upper_words = compiled.library.trace(u, stored).states[:, 1::2]
    shift = find_section_banks(compiled.program)[0].read.shift
    assert 2**29 < np.abs(np.ldexp(upper_words, 32 - shift)).max() < 2**31


def test_dequantised_weights_predict_the_interpreter_better_than_the_float_model():
    w = 2 * np.pi * 5
    model = vibroc.convert(control.tf([w**2], [1, 0.004 * w, w**2]) + control.tf(1, [1e-3, 1]), dt=1 / RATE)
    step = np.ones((3 * RATE, 1))
    compiled = vibroc.compile(model, np.r_[0 * step[:1], step], min_snr_db=60)
    rounded, actual = dequantise_weights(model.program, compiled.program), compiled.simulate(step)
    snr_db = [compute_snr_db(virtual_machine.run_program(p, step)[1], actual) for p in (model.program, rounded)]
    assert find_section_banks(compiled.program) and snr_db[1] > snr_db[0] + 10
    assert dynamics.compute_modes(rounded)[0].damping == pytest.approx(0.002, rel=1e-3)


@pytest.mark.parametrize(("frequency_hz", "damping"), [(300, 0.02), (1000, 0.003), (3000, 0.3)])
def test_a_fast_mode_rings_down_by_140_db(frequency_hz, damping, random):
    w = 2 * np.pi * frequency_hz
    model = vibroc.convert(control.tf([w**2], [1, 2 * damping * w, w**2]), dt=1 / RATE)
    compiled = vibroc.compile(model, np.clip(random.normal(size=RATE), -1, 1))
    y = compiled.simulate(np.r_[2 * np.sin(w * np.arange(RATE) / RATE), np.zeros(2 * RATE)])
    assert find_section_banks(compiled.program)
    assert np.abs(y[-RATE // 2 :]).max() < 10 ** (-140 / 20) * np.abs(y).max()


def test_a_higher_min_snr_db_replaces_the_truncated_readout(compiled):
    precise = vibroc.compile(compiled.model, min_snr_db=compiled.snr_db + 10)
    assert [bool(c.program.producers[c.program.output].product_signs) for c in (compiled, precise)] == [True, False]
    assert precise.snr_db >= compiled.snr_db + 10


def test_a_mode_without_input_keeps_its_pole(random):
    form = ModalForm(POLES[:2], np.array([[1.0], [0.0]]), np.ones((1, 2)))
    system = control.ss(*form.to_matrices(), 0, 1)
    compiled = vibroc.compile(vibroc.convert(system), random.normal(size=500))
    assert [abs(mode.damping_drift) < 1e-4 for mode in compiled.verify().modes] == [True, True]


def test_numpy_integer_port_counts_compile(random):
    system = control.ss(0.5, [[1, 2]], 1, 0, 1)
    system.ninputs = np.int64(2)  # as control.drss leaves it
    assert vibroc.compile(vibroc.convert(system, dt=1), random.normal(size=(500, 2))).snr_db >= 80


def test_a_fitted_modal_model_with_delay_and_offsets_gets_sections(random):
    u = random.normal(size=3000)
    y = signal.lfilter([0, 0, 0, 1], [1, -1.2, 0.7], u) + 0.01 * random.normal(size=3000)
    compiled = vibroc.compile(vibroc.fit(vibroc.Recording(5 + u, 100 + y, 1e-3), "modal"))
    assert find_section_banks(compiled.program) and compiled.snr_db >= 80


def test_the_kernel_test_program_has_every_kind_of_bank():
    banks = find_section_banks(programs.build_every_section_kernel()[0])
    assert sorted((bank.section_count, bank.readout.shift == 32) for bank in banks) == [
        (2, True),
        (5, True),
        (13, False),
        (37, True),
    ]
