"""Both adaptive controllers from the command line to a report and an export, and their examples."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from feedforward_reference import build_duct
from typer.testing import CliRunner

import vibroc
from vibroc.cli.main import app


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("arguments", "metric", "minimum", "target"),
    [
        ("cancel-tones --band 50:95 --tone-count 2 --sensor error", "coverage", 1, "fmu"),
        ("design-feedforward --reference upstream --delay 1", "attenuation_db", 35, "simulink"),
    ],
)
def test_command_designs_controller_that_is_reported_and_exported(tmp_path, arguments, metric, minimum, target):
    plant = vibroc.convert(build_duct(1e-3)).calibrated(np.random.default_rng(0).normal(size=(2000, 2)))
    plant.save(tmp_path / "plant.vbm")
    paths = [str(tmp_path / "plant.vbm"), "--out", str(tmp_path / "controller.vbm")]
    result = CliRunner().invoke(app, [*arguments.split(), *paths, "--limit", "5", "--json"], catch_exceptions=False)
    assert json.loads(result.stdout)[metric] >= minimum
    controller = vibroc.compile(vibroc.load(tmp_path / "controller.vbm"), name="controller")
    report = vibroc.report(plant, controller=controller)
    assert "converges in about" in report.verdicts[-1].reason and "1 samples, and each mode" in report.html()
    controller.export(tmp_path / "export", target)
    vibroc.testing.assert_export_intact(tmp_path / "export")
    assert "step_size" in (tmp_path / "export" / "README.md").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")
@pytest.mark.parametrize(("name", "min_db"), [("cancel_tones", 20), ("feedforward", 20)])
def test_example_lowers_vibration_and_draws_spectrogram(name, min_db, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
    assert float(re.search(r"falls by (\S+) dB", capsys.readouterr().out)[1]) > min_db
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
