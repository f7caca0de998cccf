"""Captures from a board, checked against the reference."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.io
from sklearn.linear_model import LinearRegression
from subjects import DT, compile_case, create_model, generate_noise, get_test_vectors
from typer.testing import CliRunner

import vibroc
from vibroc import testing
from vibroc.cli.main import app

WIRING = {"adc": {"force": (5, 1)}, "dac": {"strain": (1, 1)}}


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    return compile_case("mode").export(tmp_path_factory.mktemp("plant"), "rtlib", **WIRING)


@pytest.fixture
def capture():
    u, y = get_test_vectors(compile_case("mode"))
    return pd.DataFrame({"time": DT * np.arange(len(u)), "force": u[:, 0], "strain": y[:, 0]})


def describe_replay(directory, capture, **channels):
    (check,) = testing.check_replay(directory, capture, **channels).checks
    return f"{check.status}: {check.detail}"


def test_a_capture_passes_as_a_file_or_a_recording(plant, capture, tmp_path):
    capture.to_csv(tmp_path / "full.csv", index=False)
    capture.to_csv(tmp_path / "15.csv", index=False, float_format="%.15g")
    scipy.io.savemat(tmp_path / "other.mat", {"adc": capture["force"].to_numpy(), "dac": capture["strain"].to_numpy()})
    expected = "passed: the board equals the reference in every bit, on 300 samples"
    assert describe_replay(plant, tmp_path / "full.csv") == expected
    assert describe_replay(plant, tmp_path / "other.mat", inputs=["adc"], outputs=["dac"]) == expected
    assert describe_replay(plant, vibroc.Recording(capture["force"], capture["strain"], DT)) == expected
    assert describe_replay(plant, tmp_path / "15.csv").startswith(
        "passed: the board equals the reference to the 15 digits"
    )
    with pytest.raises(vibroc.DataError, match="dt = "):
        describe_replay(plant, vibroc.Recording(capture["force"], capture["strain"], 2 * DT))


def test_one_step_of_the_output_is_a_difference(plant, capture):
    program = compile_case("mode").program
    capture.loc[123, "strain"] += 2.0 ** program.values[program.output].exponent[0]
    assert describe_replay(plant, capture).startswith(
        "failed: the board differs from the reference at sample 123 in 'strain'"
    )
    with pytest.raises(AssertionError, match="sample 123"):
        testing.assert_replays(plant, capture)


def test_the_likely_cause_is_named(plant, capture):
    assert "one sample late" in describe_replay(plant, capture.assign(strain=capture["strain"].shift(1, fill_value=0)))
    assert "began after the model did" in describe_replay(plant, capture[50:])
    assert "fewer than 15 digits" in describe_replay(plant, capture.round(6))
    counter = np.arange(1, 301) + (np.arange(300) >= 70)
    assert (
        describe_replay(plant, capture.assign(sample=counter))
        == "not run: the capture misses samples before its sample 70"
    )
    assert "while the model is stopped" in describe_replay(plant, capture.assign(sample=0))
    assert "proves nothing" in describe_replay(plant, capture.assign(force=0.0, strain=0.0))


def test_a_window_model_can_be_captured_at_any_time(tmp_path):
    regression = LinearRegression().fit(generate_noise(50, 10), generate_noise(50, 1, 1))
    compiled, u = vibroc.compile(vibroc.convert(regression, DT, window=10), generate_noise(300)), generate_noise(200)
    partial_capture = vibroc.Recording(u, compiled.simulate(u), DT)[100:]
    assert describe_replay(compiled.export(tmp_path), partial_capture).endswith(
        "on 91 samples; the first 9 depend on earlier input"
    )


def test_a_controller_can_be_captured_from_just_before_it_is_enabled(tmp_path):
    compiled, u, enable = compile_case("controller"), generate_noise(1000)[:, 0], np.arange(1000) >= 600
    u = np.clip(u, -2, 2) * np.linspace(1, 0.5, 1000)  # its peak never increases, so the supervisor never pauses
    recording = vibroc.Recording(np.c_[u, enable], compiled.simulate(u, enable=enable), DT, ["strain", "enable"])
    partial_capture = recording[570:]
    assert partial_capture.y[35:100].any() and describe_replay(compiled.export(tmp_path), partial_capture).endswith(
        "in every bit, on 430 samples"
    )


def test_the_commands_export_for_a_board_and_replay_its_capture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_model("controller").save("controller.vbm")
    create_model("generator").save("generator.vbm")
    wiring = "--adc strain=5:0.2 --dac force=1:1 --clock-mhz 500 --excitation generator.vbm"
    result = CliRunner().invoke(app, f"compile controller.vbm --target rtlib {wiring} --json", catch_exceptions=False)
    assert json.loads(result.stdout)["estimate"]["clock_mhz"] == 500
    assert "0.2) + 0.0; /* ADCH5 */" in (tmp_path / "controller_rtlib" / "controller_main.c").read_text()
    assert '"excitation_level"' in (tmp_path / "controller_rtlib" / "controller_main.trc").read_text()
    names = ["strain", "enable", "gain", "reset", "excitation", *compile_case("controller").parameters, "force"]
    capture = pd.DataFrame(np.hstack(get_test_vectors(compile_case("controller")))[:, : len(names)], columns=names)
    capture.to_csv("capture.csv", index=False)
    replayed = CliRunner().invoke(app, "verify controller_rtlib capture.csv --replay")
    assert replayed.exit_code == 0 and "in every bit, on 2,400 samples" in replayed.stdout
    assert "the capture lacks ('gain')" in describe_replay("controller_rtlib", capture.drop(columns="gain"))
    assert "lacks ('upper_limit')" in describe_replay("controller_rtlib", capture.drop(columns="upper_limit"))
    assert "no 'enable'" in describe_replay("controller_rtlib", capture.drop(columns="enable"))
    for command, cause in {
        "compile controller.vbm --target rtlib --adc strain=5": "--adc takes NAME=CHANNEL:GAIN",
        "verify controller.vbm capture.csv --replay": "takes the exported directory",
    }.items():
        assert cause in str(CliRunner().invoke(app, command).exception)
