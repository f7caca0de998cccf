"""The compiled supervisor in closed loop with true structures. benchmarks/supervisor.py runs many more."""

import control
import numpy as np
import pytest
from random_structures import generate_structure
from supervisor_scenarios import EVENTS, Bench

import vibroc
from vibroc.sim import Converter, SensorFault

CAUSES = {"reversed": "unstable", "gain": "unstable", "delay": "unstable", "hum": "sensor_loose"}
CAUSES |= {"nan": "sensor_invalid"} | {kind: f"sensor_{kind}" for kind in ("stuck", "railed", "loose")}
pytestmark = pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")


def create_bench(seed, sensor, channel_count=1, **settings):
    structure = generate_structure(seed, input_count=channel_count, sensor=sensor, collocated=True)
    model = vibroc.convert(control.ss(*structure.matrices, structure.dt))
    return Bench(structure, vibroc.compile(vibroc.damp(model, limit=4.0, **settings)))


@pytest.fixture(
    scope="module",
    params=[
        (900, "strain"),
        pytest.param((901, "acceleration", 2), marks=pytest.mark.slow),
        pytest.param((902, "feedthrough"), marks=pytest.mark.slow),
    ],
)
def bench(request):
    return create_bench(*request.param)


@pytest.mark.parametrize("kind", CAUSES)
def test_fault_at_full_gain_trips_below_five_times_the_open_loop(bench, kind):
    result = next(result for seed in range(9) if (result := bench.run_fault(kind, seed)))
    assert result.cause == CAUSES[kind] and result.final_command == 0 and result.peak_ratio < 5


@pytest.mark.parametrize("kind", ["reversed", "stuck", "railed", "loose", "hum"])
def test_fault_before_the_ramp_trips(bench, kind):
    result = bench.run_fault(kind, 0, at_full_gain=False)
    assert result.cause == CAUSES[kind] and result.final_command == 0 and result.peak_ratio < 5


@pytest.mark.parametrize("growth_rate", [0.02, 0.2])
def test_slow_instability_trips_below_five_times_the_open_loop(bench, random, growth_rate):
    disturbance, count = 0.02 * random.normal(size=(600_000, bench.structure.input_count)), bench.structure.output_count
    open_peak = np.abs(bench.simulate(disturbance[:40_000], on_at=np.inf).outputs[:count]).max()
    run = bench.simulate(disturbance, fault=SensorFault("gain", 0.0, bench.find_sensor_gain(growth_rate)), on_at=0.5)
    assert run.trip_cause == "unstable" and np.abs(run.outputs[:count]).max() < 5 * open_peak


@pytest.mark.parametrize("period_samples", [3000, 5000, 12_000])
def test_periodic_impacts_slightly_above_the_noise_do_not_trip(bench, random, period_samples):
    noise = 0.02 * random.normal(size=(12 * period_samples, bench.structure.input_count))
    impacts = (np.arange(len(noise)) % period_samples == period_samples - 1)[:, None]
    causes = [bench.simulate(noise + size * impacts, on_at=0.0).trip_cause for size in (0.15, 0.22, 0.33, 0.5)]
    assert causes == [None] * 4


@pytest.mark.parametrize("kind", EVENTS)
def test_correctly_wired_damper_does_not_trip_and_keeps_working(bench, kind):
    results = [bench.run_event(kind, seed) for seed in range(5)]
    assert [result.cause for result in results] == [None] * 5
    assert np.median([result.loss_db for result in results]) < 0.5


@pytest.mark.parametrize("is_paused", [False, True])
def test_rail_never_reaches_the_command(bench, random, is_paused):
    supervisor, output_count = bench.damper.program.supervisor, bench.structure.output_count
    disturbance, window = 0.02 * random.normal(size=(8000, bench.structure.input_count)), supervisor.window_samples
    start = 4000 + 5 * window // 2
    if is_paused:  # a second knock so soon counts as a return
        disturbance[4000], disturbance[start - window // 2] = 3, 9
    fault = SensorFault("railed", start * bench.structure.dt, 3 * supervisor.trip[0], sensor=0)
    run = bench.simulate(disturbance, fault=fault)
    commands = np.asarray(run.outputs[output_count:])
    assert run.trip_cause == "sensor_railed" and commands[:, start - 4 : start].any() != is_paused
    assert not commands[:, start + 1 : start + 6 * window].any()


@pytest.mark.parametrize("period", [1.0, 2.5, 6.0])
def test_repeated_sweep_stops_causing_pauses(bench, period):
    time, (low_hz, high_hz) = np.arange(100_000) * bench.structure.dt, bench.structure.band_hz
    phase = 2 * np.pi * (time % period) * (low_hz + (high_hz - low_hz) * (time % period) / (2 * period))
    sweep = np.outer(0.2 * np.sin(phase) * (time > 1), np.ones(bench.structure.input_count))
    run = bench.simulate(sweep, on_at=0.0, noise=1e-4 * bench.damper.program.supervisor.trip)
    is_zero = np.asarray(run.outputs[-1, time > 25]) == 0  # one sample alone can round to zero
    assert run.trip_cause is None and not (is_zero[1:] & is_zero[:-1]).any()


@pytest.mark.parametrize("trip_levels", [-3.5, 1.0, 3.5])
def test_offset_within_the_input_range_gives_no_command(bench, random, trip_levels):
    disturbance, count = 0.1 * random.normal(size=(20_000, bench.structure.input_count)), bench.structure.output_count
    expected = bench.simulate(disturbance, on_at=0.5).outputs[count:, -4000:]
    run = bench.simulate(disturbance, on_at=0.5, offset=trip_levels * bench.damper.program.supervisor.trip)
    commands = run.outputs[count:, -4000:]
    assert run.trip_cause is None and np.abs(commands.mean(axis=1)).max() < 0.1 * expected.std()
    assert commands.std() == pytest.approx(expected.std(), rel=0.3)


def test_coarse_converter_without_noise_does_not_trip(bench):
    knocks = np.zeros((40_000, bench.structure.input_count))
    knocks[::4000] = np.geomspace(0.01, 30, 10)[:, None]
    adc = Converter([(-2 * level, 2 * level) for level in bench.damper.program.supervisor.trip], bits=8)
    run = bench.simulate(knocks, adc=adc, on_at=0.0)
    assert run.trip_cause is None and run.outputs[-1].any()


def test_limit_cycle_below_the_threshold_trips(bench, random):
    """A large knock leaves the threshold far above the limit cycle, so only its saturation starts the pauses."""
    disturbance = 0.02 * random.normal(size=(40_000, bench.structure.input_count))
    disturbance[1000] = 1000
    run = bench.simulate(disturbance, fault=SensorFault("gain", 6.0, 10.0))
    assert run.trip_cause == "unstable" and run.tripped_at > 6


def test_impulse_response_is_that_of_the_linear_law(bench):
    """The ring-down makes the measurement steady, but no test pulse may disturb it."""
    impulse, law = np.zeros((8000, bench.structure.input_count)), control.ss(*bench.law, bench.structure.dt)
    impulse[0] = 0.1
    actual, expected = (bench.simulate(impulse, controller).outputs[0] for controller in (None, law))
    assert np.abs(actual - expected).max() < 0.03 * np.abs(expected).max()


def test_steady_noise_is_damped_as_by_the_linear_law(rig, damper):
    disturbance, law = rig.noise(150_000, 0.3), control.linearize(damper.to_control(), 0, 0)
    supervised = vibroc.closed_loop(rig, damper, disturbance, on_at=0.0).outputs[0, 20_000:]
    linear = vibroc.closed_loop(rig, law, disturbance).outputs[0, 20_000:]
    assert 20 * np.log10(supervised.std() / linear.std()) < 0.5


def test_first_knock_on_a_still_plate_is_damped(rig, damper):
    knock, law = 5 * np.eye(1, 30_000, 15_000)[0], control.linearize(damper.to_control(), 0, 0)
    supervised = vibroc.closed_loop(rig, damper, knock, on_at=0.0).outputs[0]
    assert 20 * np.log10(supervised.std() / vibroc.closed_loop(rig, law, knock).outputs[0].std()) < 3.5


def test_saturated_limit_cycle_below_the_open_loop_vibration_trips(rig, damper):
    disturbance = rig.noise(75_000, 0.3)
    run = vibroc.closed_loop(rig, damper, disturbance, fault=SensorFault("gain", 5.0, 10.0))
    opened, first_second = vibroc.closed_loop(rig, damper, disturbance, on_at=np.inf), slice(25_000, 30_000)
    assert run.outputs[0, first_second].std() < opened.outputs[0].std()
    assert run.trip_cause == "unstable" and run.tripped_at > 5


def test_tone_that_saturates_only_at_full_gain_does_not_trip(bench):
    """At the peak of the sensitivity a correct loop raises the law's output, as a limit cycle does."""
    frequencies_hz, dt = np.arange(5.0, 900), bench.structure.dt
    plant = bench.structure.compute_frf(frequencies_hz)
    law = np.moveaxis(control.ss(*bench.law, dt)(np.exp(2j * np.pi * frequencies_hz * dt), squeeze=False), -1, 0)
    loop = law @ plant * np.exp(-2j * np.pi * frequencies_hz * dt)[:, None, None]
    closed = np.abs(np.linalg.solve(np.eye(loop.shape[1]) - loop, loop)[:, :, 0]).max(axis=1)
    index = np.argmax(closed / np.abs(loop[:, :, 0]).max(axis=1))
    tone = np.outer(np.sin(2 * np.pi * frequencies_hz[index] * bench.time), np.eye(loop.shape[1])[0])
    for overload in (1.05, 1.15, 1.3):
        run = bench.simulate(overload * bench.limit / closed[index] * tone, on_at=0.0)
        assert run.trip_cause is None and np.abs(run.outputs[len(plant[0]) :]).max() == pytest.approx(bench.limit)


def test_hum_at_a_damped_mode_opens_the_loop_within_two_windows(bench):
    window, mode_hz = bench.damper.program.supervisor.window_samples, bench.structure.frequencies_hz
    disturbance, count = 0.1 * bench.generate_noise(np.random.default_rng(0)), bench.structure.output_count
    peak = np.abs(bench.simulate(disturbance, on_at=np.inf).outputs[0]).max()
    fault = SensorFault("loose", 5.0, 2 * float(peak), sensor=0)
    run = bench.simulate(disturbance, fault=fault, hum_hz=mode_hz[mode_hz > 50].min(), on_at=0.5)
    assert run.trip_cause == "sensor_loose" and not run.outputs[count:, 10_000 + 2 * window :][:, : 5 * window].any()


@pytest.mark.parametrize("on_at", [None, 0.0, 1.5])
def test_reversed_sensor_trips_under_pulses(rig, damper, on_at):
    run = vibroc.closed_loop(-rig.to_control(), damper, rig.pulses(50_000), on_at=on_at)
    opened = vibroc.closed_loop(rig, damper, rig.pulses(50_000), on_at=np.inf)
    assert run.trip_cause == "unstable" and np.abs(run.outputs[0]).max() < 5 * np.abs(opened.outputs[0]).max()


def test_given_trip_level_is_a_hard_limit(random):
    bench = create_bench(900, "strain", trip=0.5, ramp=0.25)
    assert bench.damper.program.supervisor.ramp_samples == 500
    run = bench.simulate(np.linspace(0, 5, 20_000) * random.normal(size=20_000))
    before = run.outputs[0, run.time <= run.tripped_at]
    assert run.trip_cause == "trip_level" and 0.35 < np.abs(before).max() < 0.7
