"""The manifest of an export: its settings in a comparison, its state layout, and version 1."""

import json
import zipfile
from copy import replace
from dataclasses import fields, make_dataclass
from functools import cache
from pathlib import Path

import control
import numpy as np
import pytest

import vibroc
from vibroc import testing
from vibroc.codegen.export.checks.settings import compare_settings
from vibroc.codegen.export.directory import read_export
from vibroc.codegen.ir.program import Program

U = np.random.default_rng(0).normal(size=2000)
RELEASED = Path(__file__).parent / "released"


@cache
def compile_controller(delay=1, limit=5.0, ramp=1.48, trip=35.0):
    w = 2 * np.pi * 50
    plant = vibroc.convert(control.tf([w**2], [1, 0.04 * w, w**2]), 1e-3, inputs="force", outputs="strain")
    feedback = control.tf([-0.3, 0.3], [1, -0.1], 1e-3)
    return vibroc.compile(vibroc.damp(plant.calibrated(U), delay, limit, controller=feedback, ramp=ramp, trip=trip))


def export_rtlib(compiled, directory, adc=(5, 2.0), dac=(1, 1.0)):
    return compiled.export(directory, "rtlib", adc={"strain": adc}, dac={"force": dac})


def compare_strictly(new, old):
    return compare_settings(new, old, testing.Tolerances.setting_change, testing.Tolerances.range_change)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return read_export(export_rtlib(compile_controller(), tmp_path_factory.mktemp("baseline")))


def test_a_shorter_ramp_is_a_regression(baseline, tmp_path):
    testing.assert_no_regression(export_rtlib(compile_controller(), tmp_path), baseline.directory)
    with pytest.raises(AssertionError, match=r"settings failed: .*supervisor\.\w*ramp"):
        testing.assert_no_regression(export_rtlib(compile_controller(ramp=0.01), tmp_path), baseline.directory)


@pytest.mark.parametrize(
    ("design", "wiring", "expected"),
    [
        ({"limit": 4.9}, {}, "limits[0]"),
        ({"delay": 2}, {}, "delay is 2, was 1"),
        ({}, {"adc": (6, 2.0)}, "wiring.adc[0].channel is 6, was 5"),
        ({}, {"adc": (5, 2.0, 0.1)}, "wiring.adc[0].offset is 0.1, was 0.0"),
        ({}, {"dac": (1, -1.0)}, "wiring.dac[0].gain is -1.0, was 1.0"),
    ],
)
def test_a_changed_setting_is_named(design, wiring, expected, baseline, tmp_path):
    new = compile_controller(**design)
    check = compare_strictly(read_export(export_rtlib(new, tmp_path, **wiring)), baseline)
    assert check.status == "failed" and expected in check.detail


def test_the_operating_point_and_the_input_range_are_compared(tmp_path):
    def export_filter(name, rest=0.0, scale=1.0):
        model = vibroc.convert(control.tf(1, [1, -0.5], 1), rest=rest)
        return read_export(vibroc.compile(model, scale * U).export(tmp_path / name))

    old = export_filter("old")
    assert "operating_point[0] is 0.01" in compare_strictly(export_filter("offset", rest=0.01), old).detail
    assert "input_range[0]" in compare_strictly(export_filter("narrow", scale=0.25), old).detail


def test_a_field_that_is_added_later_is_compared(baseline):
    extended_type = make_dataclass("Extended", [("dither", float, 0.0)], bases=(Program,), frozen=True, eq=False)
    program = extended_type(**{field.name: getattr(baseline.program, field.name) for field in fields(Program)})
    new, old = (replace(baseline, program=replace(program, dither=dither)) for dither in (0.5, 0.0))
    assert compare_strictly(new, old).detail == "dither is 0.5, was 0.0"


def test_verification_uses_the_stored_state_layout(tmp_path):
    path = compile_controller().export(tmp_path) / "manifest.json"
    manifest = json.loads(path.read_text())
    assert manifest["vibroc_export"] == 4
    next(field for field in manifest["state"]["fields"] if field["role"] == "supervisor")["offset"] += 4
    path.write_text(json.dumps(manifest))
    assert [check.name for check in testing.check_export(tmp_path).problems] == ["host"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"vibroc_export": 5, "cost": None}, "needs a newer vibroc"),
        ({"snr_db": "high"}, r"damaged.*snr_db"),
        ({"state": None}, r"damaged.*state"),
        ({"files": {"../outside": ""}}, r"damaged.*file name"),
    ],
)
def test_an_invalid_manifest_is_refused(change, message, baseline, tmp_path):
    manifest = json.loads((baseline.directory / "manifest.json").read_text())
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | change))
    with pytest.raises(vibroc.DataError, match=message):
        testing.check_export(tmp_path)


@pytest.mark.parametrize("version", [2, 4])
def test_a_released_controller_verifies_against_its_own_golden_vectors(tmp_path, version):
    zipfile.ZipFile(RELEASED / f"v{version}-damper.zip").extractall(tmp_path)
    directory = tmp_path / "export"
    assert "not compared with the interpreter" in testing.assert_export_intact(directory).checks[0].detail
    with pytest.raises(vibroc.DataError, match="export again"):
        testing.check_replay(directory, vibroc.Recording(U, U, 0.002))
    table = np.loadtxt(directory / "golden.csv", delimiter=",", skiprows=1)
    table[50, 1] += 1
    np.savetxt(directory / "golden.csv", table, delimiter=",", header="u0,y0,flags")
    host, files = testing.check_export(directory).problems
    assert "golden vectors at sample 50" in host.detail and "golden.csv" in files.detail
