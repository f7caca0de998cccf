"""`cancel_tones`, compiled, on plants that it was not designed on."""

import importlib
from copy import replace
from pathlib import Path

import control
import numpy as np
import pytest
from random_structures import Structure
from scipy import signal

import vibroc
from vibroc.sim.adaptive import tone_schedule

DT = 1 / 1000
TIME = np.arange(8000) * DT
BAND = (40, 110)
NOISE = 1e-4


def create_plant(gain=1.0, numerator=(0, 0.3, 0.1), **names):
    """A well damped plant. `names` may list a second input, which has no effect."""
    a, b, c, d = signal.tf2ss(gain * np.trim_zeros(np.array(numerator), "f"), [1, -1.1, 0.5, 0][: len(numerator)])
    padding = (0, 0), (0, len(names.get("inputs", "u")) - 1)
    return vibroc.convert(control.ss(a, np.pad(b, padding), c, np.pad(d, padding), DT, **names))


def generate_tones(*frequencies_hz, amplitude=0.1):
    return sum(amplitude * np.sin(2 * np.pi * DT * np.cumsum(hz + 0 * TIME)) for hz in frequencies_hz)


def run_loop(plant, controller, disturbance, delay=1, **settings):
    """Return the attenuation in dB over the last 2 s, and the response."""
    response = vibroc.closed_loop(plant, controller, disturbance, delay, noise=NOISE, **settings)
    open_loop = plant.simulate(response.inputs.T)[-2000:]
    return 20 * np.log10(open_loop.std() / response.outputs[: len(plant.outputs), -2000:].std()), response


@pytest.fixture(scope="module")
def canceller():
    return vibroc.compile(vibroc.cancel_tones(create_plant(), BAND, tone_count=2, delay=1, limit=1.0))


def test_c_equals_interpreter_and_file_keeps_analysis(canceller, tmp_path):
    assert canceller.verify(generate_tones(60)[:300]).saturated_samples == 0
    canceller.model.save(tmp_path / "canceller.vbm")
    loaded = vibroc.load(tmp_path / "canceller.vbm")
    assert loaded.info["coverage"] == 1
    assert vibroc.analyse(create_plant(), loaded).peak_sensitivity == pytest.approx(loaded.info["peak_sensitivity"])


@pytest.mark.parametrize(
    ("frequencies_hz", "min_db"),
    [
        ((40, 110), 50),
        ((71, 74.5), 50),
        ((71, 73), 50),
        ((63,), 50),
        ((70 + 0.35 * TIME,), 25),
        ((50 + TIME, 100 - TIME), 25),
        ((np.where(TIME < 4, 45, 90), 66), 50),
    ],
    ids=["band edges", "5% apart", "3% apart", "spare tracker", "spare tracker and drift", "drift", "step"],
)
def test_unknown_tones_are_cancelled_despite_gain_error(canceller, frequencies_hz, min_db):
    assert run_loop(create_plant(1.2), canceller, generate_tones(*frequencies_hz))[0] > min_db


def test_tone_outside_band_is_not_amplified(canceller):
    for hz in (20, 37, 118, 250):
        assert abs(run_loop(create_plant(), canceller, generate_tones(hz))[0]) < 1


def test_leakage_leaves_its_fraction_and_freeze_holds_frequency(canceller):
    plant, moving = create_plant(), generate_tones(np.where(TIME < 4, 60, 90))
    assert run_loop(plant, canceller, moving, parameters={"leakage": 0.1})[0] == pytest.approx(20, abs=0.5)
    assert run_loop(plant, canceller, generate_tones(60), parameters={"freeze": TIME > 3})[0] > 40
    assert run_loop(plant, canceller, moving, parameters={"freeze": TIME > 3})[0] < 3
    assert run_loop(plant, canceller, moving, parameters={"step_size": 0})[0] == pytest.approx(0, abs=0.01)


def test_saturation_does_not_wind_up_trackers(canceller):
    overload = np.where(TIME < 4, 20, 1) * generate_tones(70)
    attenuation_db, response = run_loop(create_plant(), canceller, overload)
    assert np.abs(response.outputs[1]).max() == pytest.approx(1.0) and attenuation_db > 40


@pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")
@pytest.mark.parametrize(("kind", "cause"), [("reversed", "unstable"), ("nan", "sensor_invalid")])
def test_supervisor_trips_on_sensor_fault(canceller, kind, cause):
    fault = vibroc.sim.SensorFault(kind, at=1.0)
    attenuation_db, response = run_loop(create_plant(), canceller, generate_tones(70), fault=fault)
    assert response.trip_cause == cause and attenuation_db == pytest.approx(0, abs=0.01)


@pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")
@pytest.mark.parametrize(("delay", "is_stable"), [(2, True), (5, False)])
def test_analysis_predicts_tolerated_delay(canceller, delay, is_stable):
    analysis = vibroc.analyse(create_plant(), canceller, delay)
    assert analysis.curves["nominal"][-1] == pytest.approx(360 * BAND[1] * DT * (delay - 1), abs=1)
    assert analysis.stable == is_stable == (run_loop(create_plant(), canceller, generate_tones(90), delay)[0] > 30)


def test_zero_in_band_is_left_out_and_named():
    plant = create_plant(numerator=(0, 1, -2 * np.cos(2 * np.pi * 70 * DT), 1))
    with pytest.warns(vibroc.LoopWarning, match="left out|while they drift"):
        diagnostics = vibroc.cancel_tones(plant, BAND, limit=1.0).adaptive_info.diagnostics
    assert {"no_authority", "slow_tracking"} <= {diagnostic.code for diagnostic in diagnostics}
    for diagnostic in diagnostics:
        assert all(abs(float(hz) - 70) < 2 for hz in diagnostic.values["ranges"].replace(" to", ",").split(","))


@pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")
def test_default_delay_is_stable_from_0_to_1_sample_and_names_what_that_leaves_out():
    plant = create_plant()
    compiled = vibroc.compile(vibroc.cancel_tones(plant, (100, 400), limit=1.0))
    for delay in (0, 0.5, 1):
        assert run_loop(plant, compiled, generate_tones(130), delay)[0] > 50
        assert abs(run_loop(plant, compiled, generate_tones(330), delay)[0]) < 1  # one sample is 119° there
    omission = compiled.model.adaptive_info.diagnostics[0]
    assert omission.code == "uncertain_phase" and 215 < float(omission.values["ranges"].split()[0]) < 230  # 80°


@pytest.mark.parametrize("source", ["tachometer", pytest.param("reference", marks=pytest.mark.slow)])
def test_only_chosen_orders_are_cancelled(source):
    plant, speed_hz = create_plant(inputs=["u", "shaft"], outputs=["y"]), 22 + 0.2 * TIME
    channel = vibroc.Signal("shaft", "rpm") if source == "tachometer" else "shaft"
    compiled = vibroc.compile(vibroc.cancel_tones(plant, BAND, limit=1.0, orders=[2, 4], **{source: channel}))
    shaft = 60 * speed_hz if source == "tachometer" else 5.0 * (np.cumsum(speed_hz * DT) % 1 < 0.2)
    assert run_loop(plant, compiled, np.c_[generate_tones(2 * speed_hz, 4 * speed_hz), shaft])[0] > 25
    assert run_loop(plant, compiled, np.c_[generate_tones(3 * speed_hz), shaft])[0] < 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")
def test_tone_at_shifted_resonance_is_cancelled_with_two_actuators(monkeypatch):
    """The damper is kept although its schedule scores as 3 times slower."""

    def design_schedule(plants, filters, original=tone_schedule.design_schedule, **settings):
        return replace(original(plants, filters, **settings), score=-np.log(3) if filters.damper else 0.0)

    monkeypatch.setattr(tone_schedule, "design_schedule", design_schedule)
    shapes = np.array([[0.2, 0.1], [0.15, -0.2], [0.1, 0.2]])
    structure = Structure(np.array([30.0, 70, 160]), np.full(3, 0.004), shapes, shapes.T, antialias_hz=400, dt=DT)
    design_plant, true_plant = (
        vibroc.convert(control.ss(*structure.shift_frequencies(scale).matrices, DT)) for scale in (1, 1.01)
    )
    compiled = vibroc.compile(vibroc.cancel_tones(design_plant, (55, 90), limit=1.0))
    assert compiled.model.adaptive_info.law.filters.damper is not None
    assert run_loop(true_plant, compiled, np.outer(generate_tones(70.5), [1, -0.5]))[0] > 40
    overload = np.outer(generate_tones(58, amplitude=5.0), [1, -0.5])
    is_limited = np.abs(run_loop(true_plant, compiled, overload)[1].outputs[2:]) > 0.999
    assert is_limited.all(axis=0).sum() < 0.02 * is_limited.any(axis=0).sum()  # they are scaled, and not each clipped


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"band": (90, 50)}, "band must be"),
        ({"band": (50, 600)}, "band must be"),
        ({"band": 50}, "band must be"),
        ({"tone_count": 0}, "tone_count must be"),
        ({"tone_count": 9}, "from 1 to 8"),
        ({"tone_count": 1.5}, "tone_count must be"),
        ({"orders": [1, 2]}, "one tachometer or reference"),
        ({"tachometer": "speed", "orders": [1, 1]}, "distinct positive"),
        ({"tachometer": "speed", "orders": [1, 2], "tone_count": 3}, "differs from the number of orders"),
        ({"damper": "lqg"}, "damper must be"),
        ({"damper": 50.0}, "damper must be stable"),
        ({"limit": None}, "limit is required"),
    ],
)
def test_invalid_setting_is_refused(settings, message):
    with pytest.raises(vibroc.VibrocError, match=message):
        vibroc.cancel_tones(create_plant(), **{"band": BAND, "limit": 1.0} | settings)


def test_suspension_benchmark_meets_level_3_specification(measured, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    suspension = importlib.import_module("suspension")
    benchmark = suspension.Suspension(measured)
    designed = vibroc.cancel_tones(vibroc.fit(benchmark.recording, "modal"), suspension.BAND, 3, limit=suspension.LIMIT)
    compiled = vibroc.compile(designed)
    for tones in suspension.CONSTANT_TONES[3]:
        scores = benchmark.score_constant_tones(compiled, tones)
        assert scores.list_failures(tones) == [] and scores.transient_seconds < 1
    assert benchmark.score_chirp(compiled, 3)[1] < 0.025
    benchmark.delay = 1
    assert benchmark.score_constant_tones(compiled, (65, 80, 95)).global_attenuation_db > 35
