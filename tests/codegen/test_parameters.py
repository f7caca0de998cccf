"""Run-time parameters and the excitation input, on a small law whose response is known in closed form."""

import pickle
import subprocess
from copy import replace

import control
import numpy as np
import pytest

import vibroc
from vibroc.codegen.ir.parameters import Parameter
from vibroc.codegen.ir.supervision import Supervisor
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.model.model import Model
from vibroc.codegen.verify import equality
from vibroc.core.signals import make_signals

DT, RAMP_SAMPLES = 1e-3, 50
SLOPE = Parameter("slope", 1.0, 0.25, 3.0, is_ramped=True)
BIAS = Parameter("bias", 0.0, 0.0, 0.1)
MUTE = Parameter("mute", 0, 0, 1, is_integer=True)
TIME = np.arange(400)
Y = 0.1 * np.cos(0.7 * TIME) * np.linspace(1, 0.3, len(TIME))  # it never reaches a new high, so there is no pause


def create_law(parameters=(SLOPE, BIAS, MUTE), command_weight=0.0):
    """command = (1 - mute) * slope * y + bias + command_weight * the previous command, from -0.3 to 0.7."""
    builder, (slope, bias, mute) = Builder(1), parameters
    previous = builder.add_state(1)
    scaled = builder.add_scale(builder.add_scale(builder.input, [slope]), [mute], selector=0)
    terms = [(1.0, scaled), (1.0, builder.add_parameter(bias)), (command_weight, previous)]
    command = builder.add_clamp(builder.add_linear(terms), -0.3, 0.7)
    builder.set_next_state(previous, command)
    program = builder.build_program(command, make_signals(None, 1, "y"), make_signals(None, 1, "u"), DT)
    settings = Supervisor(20, RAMP_SAMPLES, np.ones(1), command_state=previous.name)
    return Model(replace(program, supervisor=settings), "controller").calibrated(5 * Y)


@pytest.fixture(scope="module", params=["fixed", "float32"])
def shared_law(request):
    return vibroc.compile(create_law(), name="law", format=request.param)


@pytest.fixture
def law(shared_law):
    return pickle.loads(pickle.dumps(shared_law))


def assert_commands(law, expected, **settings):
    actual = law.simulate(Y, **settings)
    np.testing.assert_allclose(actual[:, 0], expected, atol=2e-6)
    assert np.array_equal(actual, law.reference(Y, **settings))


def test_parameters_list_their_ranges_in_the_users_numbers(law):
    assert {name: (p.default, p.low, p.high) for name, p in law.parameters.items() if name != "trip_level"} == {
        "lower_limit": (-0.3, -0.3, 0.0),
        "upper_limit": (0.7, 0.0, 0.7),
        "ramp_time": (0.05, 0.0, 60.0),
        "slope": (1.0, 0.25, 3.0),
        "bias": (0.0, 0.0, 0.1),
        "mute": (0, 0, 1),
    }


@pytest.mark.parametrize("ramp_samples", [RAMP_SAMPLES, 20])
def test_ramped_parameter_changes_by_one_per_ramp_time_and_others_at_once(law, ramp_samples):
    slope, bias, mute = np.where(TIME < 100, 0.5, 2.5), 0.04 * (TIME >= 250), 0.7 * (TIME >= 300)
    ramped = np.clip(0.5 + (TIME - 100) / ramp_samples, 0.5, 2.5)
    settings = {"slope": slope, "bias": bias, "mute": mute, "ramp_time": ramp_samples * DT}
    assert_commands(law, ramped * Y * (TIME < 300) + bias, parameters=settings)


def test_excitation_is_added_before_the_limits_and_plays_while_disabled(law):
    excitation, high = 0.35 * np.sin(0.3 * TIME), np.where(TIME < 200, 0.7, 0.2)
    assert_commands(law, np.clip(Y + excitation, -0.3, high), excitation=excitation, parameters={"upper_limit": high})
    assert_commands(law, np.clip(excitation, -0.3, 0.7), excitation=excitation, enable=False)
    np.testing.assert_allclose([law.step(0.1, excitation=0.2), law.step(0.1)], [[0.3], [0.1]], atol=1e-6)


def test_trip_level_trips_and_silences_the_excitation(law):
    law.set_parameter("trip_level", 0.5)
    y = np.where(TIME == 150, 0.6, Y)
    with pytest.warns(vibroc.LoopWarning, match="sample 150: trip_level"):
        command = law.simulate(y, excitation=0.1)[:, 0]
    assert command[149] and not command[151:].any()
    law.set_parameter("trip_level", 0.7)
    assert law.simulate(y)[-1].any() and not law.tripped


def test_value_out_of_range_is_clamped_and_flagged(law):
    assert not law.set_parameter("upper_limit", 0.7)
    with pytest.warns(vibroc.LoopWarning, match="slope=9 is outside 0.25 to 3"):
        assert law.set_parameter("slope", 9)
    assert law.get_parameter("slope") == 3
    np.testing.assert_allclose(law.simulate(Y / 2)[:, 0], 1.5 * Y, atol=2e-6)
    with pytest.warns(vibroc.LoopWarning, match=r"clamped.*slope \(0.25 to 3\)"):
        assert_commands(law, 0.25 * Y, parameters={"slope": np.where(TIME < 9, -1, np.nan)})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("slop", 1, "no parameter 'slop': choose from lower_limit"),
        ("slope", np.nan, "must be finite"),
        ("slope", [1, 2], "must be one value"),
        ("excitation", 0.1, "is a signal"),
    ],
)
def test_invalid_setting_is_refused(law, name, value, message):
    with pytest.raises(vibroc.DataError, match=message):
        law.set_parameter(name, value)


@pytest.mark.parametrize("slope", [replace(SLOPE, low=-1), replace(SLOPE, default=4), replace(SLOPE, name="a*/b")])
def test_invalid_declaration_is_refused(slope):
    with pytest.raises(vibroc.ModelError, match="invalid name or range"):
        create_law((slope, BIAS, MUTE))


def test_command_state_holds_the_total_command():
    law, excitation = vibroc.compile(create_law(command_weight=0.5)), 0.1 * np.sin(0.3 * TIME)
    expected = [0.0]
    for value in Y + excitation:
        expected.append(np.clip(value + 0.5 * expected[-1], -0.3, 0.7))
    assert_commands(law, expected[1:], excitation=excitation)


def test_exported_c_starts_with_the_set_values_and_has_setters(law, tmp_path):
    law.set_parameter("slope", 2.0)
    directory = law.export(tmp_path)
    (directory / "use.c").write_text("""#include <stdio.h>
        #include "law.h"
        int main(void) {
            law_state s; double y = 0.1, r = 0.05, u;
            law_init(&s);
            law_enable_at_once(&s);
            printf("%d ", law_set_excitation(&s, &r));
            law_step(&s, &y, &u);
            printf("%.6g %d ", u, law_set_parameter(&s, LAW_PARAMETER_UPPER_LIMIT, 0.125));
            law_step(&s, &y, &u);
            printf("%.6g %d ", u, law_set_parameter(&s, LAW_PARAMETER_BIAS, 5.0) == LAW_PARAMETER_CLAMPED);
            printf("%.6g %d", law_get_parameter(&s, LAW_PARAMETER_BIAS), !law_set_parameter(&s, 99, 0.0));
            return 0;
        }""")
    subprocess.run(["cc", "-std=c89", "-pedantic-errors", "use.c", "law.c", "-o", "use"], cwd=directory, check=True)
    assert subprocess.check_output([directory / "use"], text=True) == "0 0.25 0 0.125 1 0.1 0"
    assert vibroc.Compiled.from_export(directory).get_parameter("slope") == 2


@pytest.mark.parametrize("rate_ratio", [1, 2])
def test_closed_loop_applies_the_excitation_and_parameter_changes(law, rate_ratio):
    law.set_parameter("bias", 0.01)
    plant = control.ss(0.5, 0.05, 1, 0, DT / rate_ratio)
    settings = {"excitation": Y, "parameters": {"slope": np.where(TIME < 150, 2, 0.5)}}
    y, command = vibroc.closed_loop(plant, law, np.zeros(rate_ratio * len(Y)), **settings).outputs[:, ::rate_ratio]
    assert np.array_equal(command, law.reference(y, **settings)[:, 0])
    np.testing.assert_allclose(command[250:], (0.5 * y + Y + 0.01)[250:], atol=2e-6)
    with pytest.raises(vibroc.DataError, match="need a compiled controller"):
        vibroc.closed_loop(plant, plant, Y, excitation=Y)


@pytest.mark.parametrize(
    ("settings", "is_paused"), [({}, True), ({"holds_threshold": True}, False), ({"min_threshold": 0.2}, False)]
)
def test_threshold_decays_unless_it_is_held_or_has_a_floor(settings, is_paused):
    model = create_law()
    law = vibroc.compile(
        replace(model, program=replace(model.program, supervisor=replace(model.program.supervisor, **settings)))
    )
    y = np.r_[Y, np.resize(Y / 10, 150_000), Y]
    command = law.simulate(y)[-len(Y) :]
    assert (not command.all()) == is_paused
    assert equality.compare_run(law.program, law.library.trace, y[:, None])[1] is None


def test_unmonitored_input_neither_pauses_nor_has_a_trip_level():
    builder = Builder(2)
    command = builder.add_clamp(builder.add_linear([([[0.0, 1.0]], builder.input)]), -1.0, 1.0)
    program = builder.build_program(command, make_signals(None, 2, "y"), make_signals(None, 1, "u"), DT)
    settings, u = Supervisor(20, 1, np.ones(2), True, unmonitored_inputs=(0,)), np.c_[3.0 * (TIME > 99), Y]
    law = vibroc.compile(Model(replace(program, supervisor=settings), "controller"), u)
    np.testing.assert_allclose(law.simulate(u)[:, 0], Y, atol=1e-6)
    assert np.array_equal(law.simulate(u), law.reference(u)) and "trip_level" in law.parameters
