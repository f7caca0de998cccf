"""The DS1104 application, against a mock of RTLib and ControlDesk."""

import configparser
from copy import replace

import numpy as np
import pytest
from mock_board import Application
from subjects import (
    CASES,
    DT,
    FITTED,
    compile_case,
    corrupt_selftest,
    create_model,
    generate_noise,
    generate_stimulus,
    is_bit_equal,
    run_reference,
)

import vibroc
from vibroc import testing
from vibroc.codegen.export.boards import POWERPC
from vibroc.codegen.export.targets.excitation import connect_generator

GAIN = 1000.0  # units per volt at the inputs


class Board(Application):
    """The export of `compiled`, with its first input on ADCH5 and its first output on DACH8."""

    def __init__(self, compiled, directory, cpu=None, edit_selftest=str, volts_per_unit=0.5, excitation=None):
        self.compiled = compiled
        self.adc = dict(zip((signal.name for signal in compiled.inputs), [5, 2, 8, 1, 6, 4, 7]))
        adc = {name: (channel, GAIN) for name, channel in self.adc.items()}
        dac = {signal.name: (8 - index, 1 / volts_per_unit) for index, signal in enumerate(compiled.outputs)}
        compiled.export(directory, "rtlib", adc=adc, dac=dac, excitation=excitation)
        selftest = directory / f"{compiled.name}{'_generator' if excitation else ''}_selftest.c"
        selftest.write_text(edit_selftest(selftest.read_text()))
        super().__init__(directory, cpu)

    def run(self, ports, **settings):
        """The DAC values after each sample, ControlDesk's capture, and the messages."""
        adc, count = np.zeros((len(ports), 8)), len(self.adc)
        adc[:, np.array([*self.adc.values()]) - 1] = ports[:, :count] / GAIN / 10
        columns = {name: x for name, x in zip(self.variables[count:], ports[:, count:].T) if name in self.writable}
        dac, self.period, capture, messages = self.run_samples(adc, **{"run": 1} | columns | settings)
        return dac, capture, messages


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    return Board(compile_case("mode"), tmp_path_factory.mktemp("plant"))


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    return Board(compile_case("controller"), tmp_path_factory.mktemp("controller"))


def assert_matches_reference(board):
    compiled, ports = board.compiled, generate_stimulus(board.compiled)
    dac, capture, messages = board.run(ports)
    received, computed = np.hsplit(capture.to_numpy()[:, : board.variables.index("run")], [ports.shape[1]])
    assert "the self-test passed" in messages and (board.period // 80e-9 == 12_500).all()
    np.testing.assert_allclose(received, ports, rtol=1e-14)
    assert is_bit_equal(computed, run_reference(compiled, received)) and capture["saturated"].any()
    volts = np.clip(0.5 * computed[:, : len(compiled.outputs)], -10, 10)
    volts[np.asarray(capture.get("tripped", np.zeros(len(ports)))) == 1] = 0
    np.testing.assert_allclose(10 * dac[:, ::-1][:, : len(compiled.outputs)], volts, rtol=1e-14)
    assert (dac[:, : -len(compiled.outputs)] == 9).all()
    assert "in every bit" in testing.assert_replays(board.directory, capture).checks[0].detail


@pytest.mark.slow
@pytest.mark.parametrize("case", [*CASES[:2], "designs", "tones", "feedforward", *FITTED])
def test_it_equals_the_reference_on_big_endian_powerpc(case, tmp_path):
    assert_matches_reference(Board(compile_case(case), tmp_path, POWERPC))


def test_it_equals_the_reference_on_the_host(plant, controller, tmp_path):
    for board in (plant, controller, Board(compile_case("names", "int"), tmp_path)):
        assert_matches_reference(board)


def test_outputs_are_zero_until_run_and_enable(plant, controller):
    ports = generate_stimulus(controller.compiled)[:500]
    assert not plant.run(ports[:, :1], run=np.nan)[0][:, 7].any()
    assert controller.run(ports)[0][:, 7].any()
    assert not controller.run(ports, enable=np.nan, excitation=np.nan)[0][:, 7].any()


def test_a_stop_writes_zero_and_the_next_start_is_from_the_initial_state(plant):
    running = np.arange(120) % 60 < 40
    dac, capture, _ = plant.run(np.tile(generate_stimulus(plant.compiled)[:60], (2, 1)), run=running)
    assert not dac[~running, 7].any() and dac[1:40, 7].all() and np.array_equal(dac[:60], dac[60:])
    assert capture["sample"].tolist() == [*range(1, 41), *[0] * 20] * 2
    assert "on 80 samples" in testing.assert_replays(plant.directory, capture).checks[0].detail


def test_a_trip_writes_zero_in_the_same_sample(controller):
    dac, capture, _ = controller.run(generate_stimulus(controller.compiled))
    tripped = capture["tripped"].to_numpy() == 1
    assert dac[tripped.argmax() - 1, 7] and not dac[tripped, 7].any()


@pytest.mark.parametrize("cause", ["turnaround", "at the adc", "at the dac"])
def test_an_overrun_writes_zero_until_a_stop_clears_it(plant, cause):
    k = np.arange(60)
    overrun_options = {
        "turnaround": {"turnaround": np.where(k == 20, 1.1 * DT, 1e-5)},
        "at the adc": {"second_interrupt": 1 * (k == 20)},
        "at the dac": {"second_interrupt": 2 * (k == 20)},
    }[cause]
    dac, capture, _ = plant.run(generate_stimulus(plant.compiled)[:60], run=k != 40, **overrun_options)
    assert np.array_equal(dac[:, 7] != 0, (k > 0) & ((k < 20) | (k > 41)))
    assert np.array_equal(capture["fault"], 2 * ((k > 20) & (k < 40))) and capture["overruns"].iloc[-1] == 1
    assert capture["longest_turnaround"].iloc[-1] == np.max(overrun_options.get("turnaround", 1e-5))


def test_a_failed_self_test_never_starts_the_timer(tmp_path):
    board = Board(compile_case("mode"), tmp_path, edit_selftest=corrupt_selftest)
    dac, capture, messages = board.run(generate_stimulus(board.compiled))
    assert messages.startswith("error") and not dac[:, 7].any() and not board.period.any()
    assert (capture["fault"] == 1).all()


@pytest.mark.parametrize(
    ("adc", "dac", "cause"),
    [
        (None, None, "needs the channel and the gain .µm/m per volt. of 'strain'"),
        ({"strain": (5, 1)}, None, "--dac force=CHANNEL:GAIN"),
        ({"strain": 5}, {"force": (1, 1)}, "must be .channel, units per volt."),
        ({"strain": (9, 1)}, {"force": (1, 1)}, "has 1 to 8"),
        ({"strain": (5, 0)}, {"force": (1, 1)}, "other than zero"),
        ({"strain": (5, np.nan)}, {"force": (1, 1)}, "finite gain"),
        ({"strain": (5, 1), "other": (6, 1)}, {"force": (1, 1)}, "names 'other'"),
        ({"strain": (5, 1)}, {"force": (1, 0.5)}, "is 15 V at the dac"),
        ({"strain": (5, 1)}, {"force": (1, 1, 2)}, "cannot have an offset"),
    ],
)
def test_invalid_wiring_is_refused(adc, dac, cause, tmp_path):
    with pytest.raises(vibroc.DataError, match=cause):
        compile_case("controller").export(tmp_path / "out", "rtlib", adc=adc, dac=dac)
    assert not (tmp_path / "out").exists()


def test_the_system_description_names_the_application_and_its_variables(plant):
    description = configparser.ConfigParser()
    description.read(plant.directory / "plant.sdf")
    processor = description[description["System"]["RTP"]]
    assert (processor["Type"], processor["File"]) == ("DS1104", "plant_main.ppc")
    assert (plant.directory / processor["TraceFile"]).is_file()


@pytest.mark.parametrize("cpu", [None, pytest.param(POWERPC, marks=pytest.mark.slow)])
def test_a_generator_plays_and_captures_sensors(cpu, tmp_path):
    generator, level = compile_case("generator"), generate_stimulus(compile_case("generator"))
    adc = {"strain µ": (5, 3.0), "force": (2, 0.5, 1.0), "Level": (6, 1.0)}
    application = Application(generator.export(tmp_path, "rtlib", adc=adc, dac={"force": (3, 2.0)}), cpu)
    readings = 0.1 * generate_noise(len(level), 8)
    dac, _, capture, _ = application.run_samples(readings, run=1, level=level[:, 0])
    assert is_bit_equal(capture[["force", "saturated"]].to_numpy(), run_reference(generator, level))
    np.testing.assert_allclose(20 * dac[:, 2], capture["force"], rtol=1e-14)
    sensors = capture[["strain_u", "force_2", "Level_2"]]
    np.testing.assert_allclose(sensors, readings[:, [4, 1, 5]] * [30, 5, 10] + [0, 1, 0], rtol=1e-14)
    testing.assert_replays(tmp_path, capture)
    assert not application.run_samples(readings, run=1)[0][:, 2].any()
    assert "multisine from 20 to 200 Hz, with a period of 0.2 s" in (tmp_path / "README.md").read_text()


def test_a_controller_plays_its_generator_with_the_loop_open_or_closed(tmp_path):
    compiled, generator = compile_case("controller"), compile_case("generator", "controller")
    board, ports = Board(compiled, tmp_path, excitation=generator), generate_stimulus(compiled)
    level = np.choose(np.digitize(np.arange(len(ports)), [5, 300, 400, 500, 700]), [0, 1, -1, 0.4, np.inf, 7])
    _, capture, _ = board.run(ports, excitation_level=level)
    was_tripped = np.r_[0, capture["tripped"][:-1]] == 1
    expected = generator.reference(np.where(was_tripped | np.isinf(level), 0, level).clip(0, 1))
    assert is_bit_equal(capture[["excitation"]].to_numpy(), expected) and was_tripped[1149]
    assert (
        capture["parameter_clamped"][(level < 0) | (level > 1)].all() and not capture["parameter_clamped"][:300].any()
    )
    assert not capture["force"][was_tripped & (capture["tripped"] == 1)].any()
    assert "in every bit" in testing.assert_replays(tmp_path, capture).checks[0].detail

    running = np.arange(200) % 100 < 90
    dac, capture, _ = board.run(ports[:200, :1], excitation_level=1, run=running)
    np.testing.assert_allclose(20 * dac[running, 7], np.tile(generator.generate_samples(90)[:, 0], 2), atol=1e-7)
    assert not dac[~running, 7].any() and "excitation" not in board.writable


@pytest.mark.slow
def test_a_failed_self_test_of_the_generator_never_starts_the_timer(tmp_path):
    generator = create_model("generator")
    board = Board(compile_case("controller"), tmp_path, edit_selftest=corrupt_selftest, excitation=generator)
    assert board.run(np.zeros((5, 1)))[2].startswith("error") and not board.period.any()


@pytest.mark.parametrize(
    ("names", "expected"), [(["c", "a"], [1, None, 0]), (["x", "y", "z"], [0, 1, 2]), (["b", "c", "a"], [2, 0, 1])]
)
def test_a_generator_is_connected_by_name_or_else_by_position(names, expected):
    program = replace(create_model("controller").program, outputs=tuple(map(vibroc.Signal, "abc")))
    generator = vibroc.design_excitation((20, 200), DT, 1.0, 0.2, "noise", actuators=names)
    assert connect_generator(program, generator).output_indices == expected


@pytest.mark.parametrize(
    ("case", "target", "settings", "cause"),
    [
        ("controller", "rtlib", None, "must be a generator from design_excitation"),
        ("controller", "rtlib", {"dt": DT / 2}, "dt=0.0005 s; expected the controller's 0.001 s"),
        ("controller", "rtlib", {"actuators": ["force", "other"]}, "the controller's commands are .'force'."),
        ("controller", "rtlib", {"actuators": [vibroc.Signal("force", "V")]}, "is in 'V'; expected 'N'"),
        ("controller", "fmu", {}, "export the generator too"),
        ("generator", "rtlib", {}, "excitation is for a controller"),
    ],
)
def test_an_unsuitable_generator_is_refused(case, target, settings, cause, tmp_path):
    defaults = {"band": (20, 200), "dt": DT, "limit": 1.0, "period": 0.2, "kind": "noise"}
    generator = create_model("mode") if settings is None else vibroc.design_excitation(**defaults | settings)
    wiring = {"adc": {"strain": (5, 1)}, "dac": {"force": (1, 1)}} if target == "rtlib" else {}
    with pytest.raises(vibroc.DataError, match=cause):
        compile_case(case).export(tmp_path / "out", target, excitation=generator, **wiring)
    assert not (tmp_path / "out").exists()


def test_a_generator_beyond_the_range_of_the_dac_is_refused(tmp_path):
    with pytest.raises(vibroc.DataError, match="is 20 V at the dac"):
        compile_case("generator").export(tmp_path, "rtlib", dac={"force": (1, 0.1)})
