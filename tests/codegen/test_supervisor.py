"""The supervisor's interface and both implementations, on stored controllers. test_supervision.py closes the loop."""

import subprocess
import zipfile
from pathlib import Path

import control
import numpy as np
import pytest

import vibroc
from vibroc.codegen import supervisor
from vibroc.codegen.verify import equality

RELEASED = Path(__file__).parent / "released"
pytestmark = pytest.mark.filterwarnings("ignore::vibroc.SaturationWarning", "ignore::vibroc.LoopWarning")


@pytest.fixture(scope="module", params=["fixed", "float32"])
def damper(request):
    return vibroc.compile(vibroc.load(RELEASED / "v1-lqg.vbm"), name="damper", format=request.param)


def generate_vibration(damper, sample_count):
    """Two tones whose beat keeps the extremes changing, well below the trip level."""
    index = np.arange(sample_count)
    return 0.02 * damper.program.supervisor.trip[0] * (np.cos(0.1 * index) + 0.3 * np.cos(0.131 * index))


def assert_c_equals_interpreter(damper, y, state=None):
    assert equality.compare_run(damper.program, damper.library.trace, np.reshape(y, (-1, 1)), state)[1] is None


@pytest.mark.parametrize("angle", [0.05, 0.1, 1.0])
def test_format_1_controller_keeps_its_law(damper, angle):
    y = 0.4 * damper.program.supervisor.trip[0] * np.sin(angle * np.arange(3000))
    expected = damper.model.simulate(y)
    assert np.abs(damper.simulate(y) - expected).max() < 1e-5 * np.abs(expected).max()
    assert damper.trip_cause is None


@pytest.mark.parametrize("version", [2, 3])
def test_stored_controller_keeps_its_law_and_detects_a_stuck_sensor(tmp_path, version):
    with zipfile.ZipFile(RELEASED / f"v{version}-damper.zip") as archive:
        damper = vibroc.compile(vibroc.load(archive.extract("model.vbm", tmp_path)))
    y = generate_vibration(damper, 1000)
    expected = damper.model.simulate(y)
    assert np.abs(damper.simulate(y) - expected).max() < 1e-4 * np.abs(expected).max()
    assert not damper.simulate(np.r_[y, np.zeros(30 * damper.program.supervisor.window_samples)])[-1].any()
    assert damper.trip_cause == "sensor_stuck"


def test_command_is_zero_until_enabled_and_then_ramps_to_the_gain(damper):
    ramp = damper.program.supervisor.ramp_samples
    y, index = generate_vibration(damper, 5 * ramp), np.arange(5 * ramp)
    settings = {"enable": (index >= ramp) & (index < 5 * ramp - 50), "gain": np.where(index < 3 * ramp, 1, 0.25)}
    command, full = damper.simulate(y, **settings)[:, 0], damper.model.simulate(y)[:, 0]
    gains = np.minimum((index - ramp) / ramp, np.clip(4 - index / ramp, 0.25, 1))
    assert not command[: ramp + 1].any() and not command[-50:].any()
    settled = slice(ramp + 500, -50)
    np.testing.assert_allclose(command[settled], (gains * full)[settled], atol=5e-3 * np.abs(full).max())
    assert np.array_equal(command, damper.reference(y, **settings)[:, 0])


def test_nan_trips_until_a_reset(damper):
    y, reset = generate_vibration(damper, 3000), np.arange(3000) >= 1500
    y[700] = np.nan
    with pytest.warns(vibroc.LoopWarning, match="tripped at sample 700.*sensor_invalid"):
        command = damper.simulate(y, reset=reset)[:, 0]
    assert command[699] and not command[701:1501].any() and command[-100:].all() and not damper.tripped
    assert np.array_equal(command, damper.reference(y, reset=reset)[:, 0])
    damper.simulate(y, enable=np.arange(3000) > 700)
    assert not damper.tripped


def test_growth_that_continues_with_the_loop_open_does_not_trip(damper):
    damper.simulate(y := generate_vibration(damper, 6000) * np.exp(np.linspace(-3, 3, 6000)))
    assert not damper.tripped
    assert_c_equals_interpreter(damper, y)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (vibroc.sim.SensorFault("reversed", 2.0), "unstable"),
        (vibroc.sim.SensorFault("stuck", 2.0), "sensor_stuck"),
        (vibroc.sim.SensorFault("railed", 2.0, 1e3), "sensor_railed"),
        (vibroc.sim.SensorFault("loose", 2.0, 0.1), "sensor_loose"),
    ],
)
def test_c_equals_interpreter_through_each_trip(damper, fault, cause, random):
    omega = 0.1 / damper.dt
    plant = control.tf(omega**2, [1, 0.04 * omega, omega**2])
    run = vibroc.closed_loop(plant, damper, 0.1 * random.normal(size=12_000), fault=fault)
    assert run.trip_cause == cause and not run.outputs[1, run.time > run.tripped_at].any()
    y, start = run.outputs[0], round(fault.at / damper.dt)
    hum = 0.1 * np.sin(2 * np.pi * 50 * run.time)
    readings = {"reversed": -y, "stuck": y[start - 1], "railed": 1e3, "loose": hum}[fault.kind]
    measured = np.where(np.arange(len(y)) < start, y, readings)
    assert np.array_equal(damper.simulate(measured)[:, 0], run.outputs[1]) and damper.trip_cause == cause
    assert_c_equals_interpreter(damper, measured)


def test_c_equals_interpreter_from_stress_states(damper, random):
    state, word_count = damper.program.initial_state, len(supervisor.get_state_names(damper.program))
    for _ in range(150):
        state[-word_count:] = supervisor.draw_stress_state(damper.program, random)
        assert_c_equals_interpreter(damper, 10 ** random.uniform(-3, 1) * random.normal(size=6), state)


@pytest.mark.parametrize("name", ["enable", "gain", "excitation", "upper_limit", "trip_level", "knock"])
def test_short_path_gives_way_to_a_change_within_a_nominal_window(damper, name):
    """The interpreter has no short path. The trip level is one that earlier samples of the window have passed."""
    window = damper.program.supervisor.window_samples
    y, is_changed = generate_vibration(damper, 5 * window), np.arange(5 * window) >= 7 * window // 2
    unchanged = damper.simulate(y)
    if name in damper.parameters:
        settings = {"parameters": {name: np.where(is_changed, 1e-4, damper.parameters[name].default)}}
    else:
        settings = {} if name == "knock" else {name: 0.1 * is_changed if name == "excitation" else 1 - is_changed}
    y = y * np.where(is_changed & (name == "knock"), 10, 1)
    command = damper.simulate(y, **settings)
    assert np.array_equal(command, damper.reference(y, **settings)) and not np.array_equal(command, unchanged)


def test_no_gain_and_no_input_takes_the_command_past_its_limits(damper, random):
    y = random.choice([1e30, -1e30, 0], 600)
    for gain in (2.0, 1e9, -1.0, np.nan):
        command = damper.simulate(y, gain=gain)
        assert np.abs(command).max() <= 2 and np.array_equal(command, damper.reference(y, gain=gain))
    damper.reset()
    damper.operate(enable=False)
    assert not any(damper.step(float(sample))[0] for sample in np.r_[generate_vibration(damper, 200), np.zeros(2000)])


def test_exported_c_starts_disabled_and_names_the_cause(damper, tmp_path):
    directory = damper.export(tmp_path / "damper")
    y = np.r_[generate_vibration(damper, 1000), np.zeros(1500)]
    (directory / "use.c").write_text(f"""#include <stdio.h>
        #include "damper.h"
        int main(void) {{
            static const double y[] = {{{", ".join(map(repr, y.tolist()))}}};
            damper_state s; double u; int k, flags = 0;
            damper_init(&s);
            for (k = 0; k < 2500; ++k) {{
                if (k == 80) damper_enable(&s, 1);
                flags = damper_step(&s, y + k, &u);
                printf("%.17g ", u);
            }}
            if (damper_selftest() || !(flags & DAMPER_TRIPPED)) return 1;
            return DAMPER_TRIP_CAUSE(flags) != DAMPER_CAUSE_SENSOR_STUCK;
        }}""")
    sources = ["use.c", "damper.c", "damper_selftest.c"]
    subprocess.run(["cc", "-std=c89", "-pedantic-errors", *sources, "-o", "use"], cwd=directory, check=True)
    printed = np.array(subprocess.run([directory / "use"], capture_output=True, check=True).stdout.split(), float)
    assert np.array_equal(printed, damper.simulate(y, enable=np.arange(2500) >= 80)[:, 0])
    assert np.flatnonzero(printed)[0] == supervisor.get_startup_samples(damper.program)
