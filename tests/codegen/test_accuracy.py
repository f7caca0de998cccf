"""Accuracy and ranges of a compiled model with the default settings."""

import warnings

import control
import networks
import numpy as np
import pytest
import torch
from networks import compute_snr_db
from scipy import signal

import vibroc
from vibroc.codegen.formats import io_scaling
from vibroc.codegen.quantise import ranges
from vibroc.codegen.quantise.quantiser import Precision, Quantiser
from vibroc.codegen.runtime import interpreter

RATE = 30_000
W = 2 * np.pi * 10
SLOW_MODE = control.tf([W**2], [1, 2 * 0.005 * W, W**2])

pytestmark = pytest.mark.filterwarnings("error::vibroc.SaturationWarning")


def make_pulse(sample_count):
    return np.r_[1.0, np.zeros(sample_count - 1)]


@pytest.fixture(scope="module", params=["fixed", "float32"])
def slow_mode(request):
    return vibroc.compile(vibroc.convert(SLOW_MODE, dt=1 / RATE), make_pulse(10 * RATE), format=request.param)


def test_a_slow_mode_keeps_its_frequency_and_damping(slow_mode):
    y = slow_mode.simulate(make_pulse(10 * RATE))[:, 0]
    peaks = signal.find_peaks(y, distance=RATE // 20)[0]
    period = np.polyfit(np.arange(len(peaks)), peaks / RATE, 1)[0]
    decay = -np.polyfit(peaks / RATE, np.log(y[peaks]), 1)[0]
    assert 1 / period == pytest.approx(10 * np.sqrt(1 - 0.005**2), rel=1e-5)
    assert decay / W == pytest.approx(0.005, rel=1e-3)
    verification = slow_mode.verify(make_pulse(10 * RATE))
    (mode,) = verification.modes
    assert verification.snr_db >= 80 and mode.frequency_hz == pytest.approx(10)
    assert 0 < abs(mode.frequency_drift) < 1e-4 and abs(mode.damping_drift) < 1e-2


def test_resonance_does_not_clip_a_model_calibrated_on_a_pulse_and_then_rings_down(slow_mode):
    u = np.r_[2 * np.sin(W * np.arange(30 * RATE) / RATE), np.zeros(60 * RATE)]
    y = slow_mode.simulate(u)
    assert np.abs(y).max() == pytest.approx(2 / (2 * 0.005), rel=1e-3) and slow_mode.saturated_samples == 0
    assert np.abs(y[-RATE:]).max() < 10 ** (-140 / 20) * np.abs(y).max()


@pytest.fixture(scope="module")
def gru():
    net = networks.create_random_network(
        lambda: networks.Recurrent("GRU", inputs=1, width=20, outputs=1, batch_first=True)
    )
    return vibroc.convert(net, dt=1e-3), np.random.default_rng(0).uniform(-1, 1, 4000)


@pytest.mark.parametrize("format", ["fixed", "float32"])
def test_long_free_run_is_accurate_on_new_input_and_at_twice_the_amplitude(gru, format, random):
    model, u = gru
    compiled = vibroc.compile(model, u, format=format)
    test_input = random.uniform(-1, 1, 200_000)
    assert compute_snr_db(model.simulate(test_input), compiled.simulate(test_input)) >= 60
    assert compute_snr_db(model.simulate(2 * u), compiled.simulate(2 * u)) >= 60
    compiled.verify(test_input[:20_000])


def test_min_snr_db_trades_accuracy_for_width(gru):
    model, u = gru
    low_snr, high_snr = (vibroc.compile(model, u, min_snr_db=min_snr_db) for min_snr_db in (30, 120))
    assert (
        30
        <= compute_snr_db(model.simulate(u), low_snr.simulate(u))
        < 120
        <= compute_snr_db(model.simulate(u), high_snr.simulate(u))
    )
    assert {row.operand_bits for row in low_snr.headroom} == {16} and {
        row.operand_bits for row in high_snr.headroom
    } == {32}
    assert all(row.headroom_bits >= 0 for row in low_snr.headroom + high_snr.headroom)


def test_a_gru_stays_in_16_bits_and_mixes_its_state_by_plain_additions(gru):
    compiled = vibroc.compile(*gru)
    assert {row.operand_bits for row in compiled.headroom} == {16}
    assert compiled.source.code.count("    model_plus16(") == 2


@pytest.mark.parametrize(("peak", "is_clipped"), [(2.1, True), (3.9, False)])
def test_an_argument_of_tanh_gains_a_bit_only_where_the_calibration_stays_below_4(peak, is_clipped, random):
    net = torch.nn.Sequential(torch.nn.Linear(1, 4, bias=False), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    net[0].weight.data[:, 0], net[2].weight.data[0] = peak * torch.tensor([1, 0.3, 0.1, 0.05]), torch.ones(4)
    model, u = vibroc.convert(net, dt=1), np.r_[1, random.uniform(-1, 1, 2000)]
    program = model.calibrated(u).program
    analysis = ranges.analyse_ranges(program, model.calibrated(u).calibration)
    unclipped, clipped = (Quantiser(program, analysis, Precision(clip_tanh_input=clip)).run() for clip in (False, True))
    nominal_snr, doubled_snr = (
        [compute_snr_db(model.simulate(x), interpreter.run_program(p, x[:, None])[1]) for p in (unclipped, clipped)]
        for x in (u, 2 * u)
    )
    assert (nominal_snr[1] > nominal_snr[0] + 2) == is_clipped and min(doubled_snr) > 70


def test_unreachable_accuracy_names_the_noisiest_layer(random):
    net = networks.create_random_network(lambda: networks.create_mlp(1, 4, 2, torch.nn.ReLU)).double()
    net[2].bias.data += 1e9  # the next layer must resolve the signal on this offset
    net[4].bias.data -= 1e9 * net[4].weight.sum()
    with pytest.raises(vibroc.AccuracyError, match=r"below the 60 dB required; layer '[34] \("):
        vibroc.compile(vibroc.convert(net, dt=1), random.normal(size=500))


@pytest.mark.parametrize(
    ("mean", "size"),
    [(1000, 1e-3), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(0, 1e-6), (1000, 1), (0, 1e9)])],
)
@pytest.mark.parametrize("kind", ["modal", "lr", "mlp", "gru"])
def test_tiny_and_offset_signals_meet_the_default_accuracy(kind, mean, size, random):
    u = random.normal(size=3000)
    y = signal.lfilter([0, 1], [1, -1.2, 0.7], u) + 0.01 * random.normal(size=3000)
    recording = vibroc.Recording(mean + size * u, mean + size * y, 1e-3)
    settings = {
        "modal": {},
        "lr": {"window": 30},
        "mlp": {"window": 30, "epochs": 3},
        "gru": {"width": 8, "epochs": 2},
    }
    model = vibroc.fit(recording, kind, **settings[kind])
    compiled = vibroc.compile(model)
    verification = compiled.verify(recording)
    assert verification.snr_db >= (80 if kind == "modal" else 60) and verification.scores.r2[0] > 0.9
    assert np.ptp(compiled.simulate(np.full(2000, recording.u[:2400].mean()))) == 0


def test_values_beyond_the_range_saturate_and_are_counted():
    compiled = vibroc.compile(vibroc.convert(control.tf(1, [1, -0.5], 1)), [-1.0, 1.0, 0.0])
    amplitudes = np.geomspace(1, 1e300, 400)
    with pytest.warns(vibroc.SaturationWarning, match="went beyond"):
        y = compiled.simulate(amplitudes)[:, 0]
    assert (np.diff(y) >= 0).all() and 4 < y[-1] < 20
    assert (
        compiled.saturated_samples
        == np.sum(amplitudes > io_scaling.compute_input_scaling(compiled.program).high[0])
        > 390
    )
    integrator = vibroc.compile(vibroc.convert(control.tf(1, [1, -1], 1)), [-1.0, 1.0, 1.0, 0.0])
    with pytest.warns(vibroc.SaturationWarning):
        y = integrator.simulate(np.full(5000, -1.0))[:, 0]
    assert (np.diff(y) <= 0).all() and y[-1] == y[-2] and integrator.saturated_samples > 4000


@pytest.mark.parametrize("format", ["fixed", "float32", "float64"])
def test_nan_and_infinity_act_as_the_operating_point_and_are_flagged(format):
    model = vibroc.convert(control.tf(1, [1, -0.5], 1), rest=3.0)
    compiled = vibroc.compile(model, [2.0, 4.0, 3.0], format=format)
    with pytest.warns(vibroc.SaturationWarning, match="3 had a NaN"):
        y = compiled.simulate([4, np.nan, np.inf, 2, -np.inf, 3])
    assert np.array_equal(y, compiled.simulate([4, 3, 3, 2, 3, 3]))
    compiled.step(np.nan)
    assert (compiled.invalid_samples, compiled.saturated_samples) == (1, 0)


def test_a_chaotic_network_is_measured_over_short_restarted_runs(random):
    torch.manual_seed(1)
    net = networks.Recurrent("RNN", inputs=1, width=100, outputs=1, batch_first=True)
    net.core.weight_hh_l0.data.normal_(0, 2.0 / 100**0.5)
    model, u = vibroc.convert(net, dt=1), 0.1 * random.normal(size=5000)
    compiled = vibroc.compile(model, u)
    verification = compiled.verify(u)
    assert verification.snr_db >= 60 and 4 <= verification.horizon < 200
    assert {row.operand_bits for row in compiled.headroom} == {32}
    with warnings.catch_warnings(action="ignore"):
        assert compute_snr_db(model.simulate(u), compiled.simulate(u)) < 10


S = control.tf("s")


@pytest.mark.parametrize("system", [1 / S, 1 / S**2, 2 + 50 / S + 0.01 * S / (S / 300 + 1)], ids=["I", "II", "PID"])
@pytest.mark.parametrize("sample_count", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_integrator_calibrated_on_noise_follows_a_step_of_the_same_peak(system, sample_count, random):
    model, noise = vibroc.convert(system, dt=1e-3), random.normal(size=sample_count)
    compiled, step = vibroc.compile(model, noise), np.full(sample_count, np.abs(noise).max())
    assert compute_snr_db(model.simulate(step), compiled.simulate(step)) >= 80
    assert compiled.saturated_samples == 0


@pytest.mark.parametrize("amplitude", [pytest.param(1, marks=pytest.mark.slow), 1e-4])
def test_network_for_a_signal_far_from_zero_compiles_without_an_operating_point(amplitude, random):
    core = networks.create_random_network(
        lambda: networks.Recurrent("GRU", inputs=1, width=6, outputs=1, batch_first=True)
    )
    module = networks.FunctionModule(lambda x, core: core((x - 1000) / amplitude), core).double()
    u = 1000 + amplitude * random.normal(size=(2000, 1))
    actual = vibroc.compile(vibroc.convert(module, dt=1), u).simulate(u)
    assert compute_snr_db(module(torch.tensor(u[None]))[0, 200:].detach().numpy(), actual[200:]) >= 60
