"""Exported directories, and regression tests on them."""

import re
import shlex
import shutil
import subprocess
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import control
import networks
import numpy as np
import pytest
from torch import nn

import vibroc
from vibroc import testing
from vibroc.codegen.export.checks import platforms
from vibroc.codegen.runtime.toolchain import find_compiler

U = np.random.default_rng(0).normal(size=(2000, 2))


def compile_mode(hz=50.0, damping=0.02, **options):
    w = 2 * np.pi * hz
    model = vibroc.convert(control.tf([w**2], [1, 2 * damping * w, w**2]), dt=1e-3, outputs="strain")
    return vibroc.compile(model, U[:, 0], **{"name": "plant"} | options)


def compile_network(case="GRU-streaming", name="net", **options):
    build, window, _ = networks.CASES[case]
    return vibroc.compile(vibroc.convert(networks.create_random_network(build), 1e-3, window), U, name, **options)


def compile_perceptron(**options):
    network = networks.create_random_network(lambda: nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2)))
    return vibroc.compile(vibroc.convert(network, 1e-3, 4), U[:300], "net", **options)


NETWORKS = [compile_perceptron, pytest.param(compile_network, marks=pytest.mark.slow)]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def build_and_run(directory, *sources):
    subprocess.run([*find_compiler(), "-O2", *sources, "-o", "program"], cwd=directory, check=True)
    return subprocess.run([directory / "program"], capture_output=True, text=True)


@pytest.fixture
def portable_kernels(monkeypatch):
    """For tests that do not depend on the kernels: the SIMD headers take most of a small build's time."""
    monkeypatch.setenv("CC", shlex.join([*find_compiler(), "-DVIBROC_PORTABLE"]))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return compile_perceptron().export(tmp_path_factory.mktemp("a dïrectory"))


@pytest.fixture
def directory(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


@pytest.mark.parametrize("compile_model", NETWORKS)
def test_the_same_model_gives_the_same_bytes(compile_model, tmp_path):
    assert read_files(compile_model().export(tmp_path / "a")) == read_files(compile_model().export(tmp_path / "b"))


def test_the_directory_builds_without_python(directory):
    assert (
        "self-test passed" in subprocess.run(["make"], cwd=directory, capture_output=True, text=True, check=True).stdout
    )
    testing.assert_export_intact(directory)


def test_one_changed_weight_is_detected_and_located(directory):
    code = (directory / "net.c").read_text()
    changed = re.sub(r"(weights1\[\d+\] NET_ALIGNED = \{\s+)(-?\d+)", lambda m: f"{m[1]}{int(m[2]) + 1}", code, count=1)
    (directory / "net.c").write_text(changed)
    report = testing.check_export(directory)
    assert [(check.name, check.status) for check in report.checks] == [
        ("host", "failed"),
        ("files", "failed"),
    ]
    with pytest.raises(AssertionError, match=r"at sample \d+ in output 'y[01]'"):
        testing.assert_export_intact(directory)
    assert "self-test FAILED" in build_and_run(directory, "main.c", "net.c", "net_selftest.c").stdout


def test_windows_line_ends_do_not_count_as_changes(directory):
    for path in directory.iterdir():
        if path.suffix != ".vbm":
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    testing.assert_export_intact(directory)


def test_a_platform_that_did_not_run_is_not_verified(directory, monkeypatch):
    monkeypatch.setattr(platforms, "PLATFORMS", (platforms.Platform("missing", "no-such-compiler", ""),))
    report = testing.check_export(directory, "all")
    assert report.checks[0].status == "not run" and not report.passed
    assert ElementTree.fromstring(report.format_junit()).get("errors") == "1"


def test_an_export_replaces_only_its_own_files(directory, portable_kernels):
    (directory / "notes.txt").write_text("user text")
    compile_perceptron(min_snr_db=90).export(directory)
    assert (directory / "notes.txt").read_text() == "user text"
    (directory / "main.c").write_text("my own main")
    before = read_files(directory)
    with pytest.raises(vibroc.DataError, match=r"main\.c was not written by an export, or was edited"):
        compile_perceptron().export(directory)
    with pytest.raises(vibroc.DataError, match="holds the export of 'net'"):
        compile_mode().export(directory)
    assert read_files(directory) == before


def test_another_target_replaces_a_released_export(tmp_path, portable_kernels):
    zipfile.ZipFile(Path(__file__).parent / "released" / "v1-slow-mode.zip").extractall(tmp_path)
    directory = tmp_path / "export"
    for user_file in ("README.md", "Makefile"):
        (directory / user_file).write_text("user text")
    for _ in range(2):
        testing.assert_export_intact(compile_mode().export(directory, "fmu"))
    assert (directory / "README.md").read_text() == (directory / "Makefile").read_text() == "user text"
    assert {"plant.fmu", "plant_README.md"} <= set(read_files(directory)) and "main.c" not in read_files(directory)


def test_two_models_and_two_instances_stay_independent(tmp_path):
    plant, net = compile_mode(), compile_perceptron()
    plant.export(tmp_path / "a"), net.export(tmp_path / "b")
    (tmp_path / "both.c").write_text("""
        #include <stdio.h>
        #include "a/plant.h"
        #include "b/net.h"
        int main(void) {
            plant_state first, second; net_state third; double u[2], y[2], first_output, second_output; int k;
            plant_init(&first); plant_init(&second); net_init(&third);
            for (k = 0; k < 50; ++k) {
                u[0] = k % 3; u[1] = -0.5;
                plant_step(&first, u, y); printf("%.17g ", y[0]);
                plant_output(&second, 0, &first_output); plant_output(&second, 0, &second_output);
                plant_update(&second, u + 1);
                net_step(&third, u, y); printf("%.17g %.17g %.17g %.17g\\n", first_output, second_output, y[0], y[1]);
            }
            return plant_selftest() || net_selftest();
        }""")
    process = build_and_run(tmp_path, "both.c", "a/plant.c", "a/plant_selftest.c", "b/net.c", "b/net_selftest.c")
    u = np.c_[np.arange(50) % 3, np.full(50, -0.5)]
    expected = np.hstack([plant.reference(u[:, 0]), *[plant.reference(u[:, 1])] * 2, net.reference(u)])
    assert process.returncode == 0 and np.array_equal(np.loadtxt(process.stdout.splitlines()), expected)


def test_the_raw_step_follows_the_scales_in_the_header(tmp_path):
    plant = compile_mode()
    header = (plant.export(tmp_path) / "plant.h").read_text()
    (u_offset, u_power), (y_offset, y_power) = re.findall(r"physical = (\S+) \+ raw \* 2\^(\S+)", header)
    (tmp_path / "raw.c").write_text("""
        #include <stdio.h>
        #include "plant.h"
        int main(void) {
            plant_state s; plant_i32 u, y; int k;
            plant_init(&s);
            for (k = 0; k < 20; ++k) { u = 100000 * k; plant_step_raw(&s, &u, &y); printf("%d\\n", (int)y); }
            u = 2147483647;
            return plant_step_raw(&s, &u, &y) != PLANT_INPUT_CLIPPED || s.saturated_steps != 1;
        }""")
    process = build_and_run(tmp_path, "raw.c", "plant.c")
    y = float(y_offset) + np.loadtxt(process.stdout.splitlines()) * 2.0 ** int(y_power)
    assert process.returncode == 0
    assert np.array_equal(y, plant.simulate(float(u_offset) + 100_000 * np.arange(20) * 2.0 ** int(u_power))[:, 0])


@pytest.mark.parametrize("compile_model", NETWORKS)
def test_the_c_has_no_heap_libm_or_global_state(compile_model, tmp_path):
    directory = compile_model().export(tmp_path)
    subprocess.run([*find_compiler(), "-O2", "-c", "net.c"], cwd=directory, check=True)
    symbols = [
        line.split()[-2:] for line in subprocess.check_output(["nm", "net.o"], cwd=directory, text=True).splitlines()
    ]
    assert {name for kind, name in symbols if kind == "U"} <= {
        "memcpy",
        "memmove",
        "memset",
        "__stack_chk_fail",
    }
    assert {kind for kind, _ in symbols} <= set("UTtRr")
    assert all(name.startswith("net_") for kind, name in symbols if kind in "TR")


@pytest.mark.parametrize("text", ["a*/b /* ??/", "1st", "int", "Kraft µ", "main", 'x"\\\n#error', "vb_", "../up"])
def test_any_name_stays_text(text, tmp_path, portable_kernels):
    model = vibroc.convert(control.tf(1, [1, -0.5], 1), inputs=[vibroc.Signal(text, text)], outputs=text)
    directory = vibroc.compile(model, U[:, 0], name=text).export(tmp_path / "out")
    testing.assert_export_intact(directory)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_build_is_compared_with_an_earlier_one(tmp_path, portable_kernels):
    old, same = compile_mode().export(tmp_path / "old"), compile_mode(min_snr_db=90).export(tmp_path / "same")
    recording = vibroc.Recording(U[:, 0], compile_mode().simulate(U[:, 0]) + 0.01 * U[:, 1:], 1e-3)
    testing.assert_no_regression(same, old, recording)
    shifted = compile_mode(hz=50.2).export(tmp_path / "shifted")
    report = testing.check_export(shifted, data=recording, against=old)
    assert [check.name for check in report.problems] == ["outputs", "accuracy against data", "modes"]
    assert "0.400%" in report.problems[-1].detail
    suite = ElementTree.fromstring(report.format_junit())
    assert (suite.get("failures"), len(suite)) == ("3", len(report.checks))
    testing.assert_no_regression(shifted, old, agreement_db=10, frequency_change=0.005, snr_drop_db=20)


def test_growth_in_size_and_loss_of_accuracy_are_regressions(original, tmp_path, portable_kernels):
    wide = compile_perceptron(min_snr_db=100).export(tmp_path)
    assert "constant bytes" in [check.name for check in testing.check_export(wide, against=original).problems]
    assert [check.name for check in testing.check_export(original, against=wide).problems] == ["accuracy against float"]


def test_assert_accurate_checks_each_limit():
    plant = compile_mode()
    recording = vibroc.Recording(U[:, 0], plant.simulate(U[:, 0]) + 0.1 * U[:, 1:], 1e-3)
    testing.assert_accurate(plant, recording, min_r2=0.99, max_rmse=0.11)
    for limit in ({"min_r2": 0.9999}, {"max_rmse": 0.09}, {"min_snr_db": 250}):
        with pytest.raises(AssertionError, match=r"does not meet|is below"):
            testing.assert_accurate(plant, recording, **limit)
    with pytest.raises(AssertionError, match="saturate"):
        testing.assert_accurate(plant, 100 * U[:, 0], min_snr_db=-10)


PORTABILITY_CASES = {
    "slow mode, 48 bits": lambda: vibroc.compile(compile_mode(0.3, 0.005).model, np.eye(1, 100_000)[0], min_snr_db=100),
    "LSTM": lambda: compile_network("LSTM-streaming"),
    "windowed GRU, 32 bits": lambda: compile_network("GRU-window", min_snr_db=100),
    "convolution, 16 bits": lambda: compile_network("convolution-streaming", min_snr_db=45),
    "offset input": lambda: vibroc.compile(
        vibroc.convert(control.tf(1, [1, -0.5], 1), rest=1000.1), 1000.1 + 1e-3 * U[:, 0]
    ),
    "float32": lambda: compile_network(format="float32"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", PORTABILITY_CASES)
def test_the_same_bits_on_every_platform(case, tmp_path):
    report = testing.check_export(PORTABILITY_CASES[case]().export(tmp_path), "all")
    inexact = {p.name for p in platforms.PLATFORMS if not p.ieee_float} if case == "float32" else set()
    assert {check.name for check in report.checks if check.status != "passed"} == inexact, report
    assert report.passed


@pytest.mark.slow
def test_the_float32_self_test_detects_a_compiler_that_breaks_its_conditions(tmp_path):
    compile_network(format="float32").export(tmp_path)
    command = ["i686-linux-gnu-gcc", "-O2", "-static", "main.c", "net.c", "net_selftest.c", "-o", "x87"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert "FAILED" in subprocess.run(["qemu-i386", tmp_path / "x87"], capture_output=True, text=True).stdout


@pytest.mark.slow
def test_ziglang_is_used_where_there_is_no_compiler(monkeypatch):
    expected = compile_mode().simulate(U[:, 0])
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert "ziglang" in find_compiler()
    assert np.array_equal(compile_mode().simulate(U[:, 0]), expected)
    assert np.array_equal(compile_network().simulate(U), compile_network().reference(U))
