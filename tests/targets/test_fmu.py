"""FMUs, in FMPy and linked statically as dSPACE does."""

import re
import shutil
import subprocess
import zipfile
from functools import cache
from pathlib import Path

import control
import fmpy
import numpy as np
import pandas as pd
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from subjects import (
    ADAPTIVE_CASES,
    CASES,
    COMMISSIONING_CASES,
    DOUBLES,
    DT,
    NAMES,
    STRICT,
    build_program,
    compile_case,
    corrupt_selftest,
    generate_noise,
    get_test_vectors,
    is_bit_equal,
    run,
)

import vibroc
from vibroc import testing
from vibroc.codegen.runtime.toolchain import find_compiler

TARGETS = ["fmu", "fmu3"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return cache(
        lambda compiled, target: str(compiled.export(tmp_path_factory.mktemp(target), target) / f"{compiled.name}.fmu")
    )


@pytest.fixture(scope="module")
def headers(tmp_path_factory):
    """The standard's headers. FMPy's copy takes the prefix out of one macro, so this puts it back."""
    directory = shutil.copytree(Path(fmpy.__file__).parent / "c-code", tmp_path_factory.mktemp("fmi") / "headers")
    plain, text = "#define fmi2FullName(name) name", (directory / "fmi2Functions.h").read_text()
    pasted = "#define JOIN(a, b) a##b\n#define PASTE(a, b) JOIN(a, b)\n"
    pasted += "#define fmi2FullName(name) PASTE(FMI2_FUNCTION_PREFIX, name)"
    assert plain in text
    (directory / "fmi2Functions.h").write_text(text.replace(plain, pasted))
    return directory


def simulate(path, ports, step=DT):
    """FMPy's log of every port. It sets the inputs, steps, and then logs."""
    variables = [v for v in fmpy.read_model_description(path).modelVariables if v.causality != "independent"]
    inputs = [(v.name, bool if v.type == "Boolean" else float) for v in variables if v.causality == "input"]
    table = np.rec.fromarrays([np.arange(len(ports)) * step, *ports.T], [("time", float), *inputs])
    names = [v.name for v in variables]
    log = fmpy.simulate_fmu(path, stop_time=len(ports) * step, output_interval=step, input=table, output=names)
    return pd.DataFrame(log)[["time", *names]].astype(float)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", [*CASES, "names", *COMMISSIONING_CASES, *ADAPTIVE_CASES])
def test_fmpy_validates_it_and_gets_the_same_bits(case, target, exported):
    compiled = compile_case(case, "int") if case == "names" else compile_case(case)
    path, (ports, expected) = exported(compiled, target), get_test_vectors(compiled)
    assert validate_fmu(path) == []
    log = simulate(path, ports)
    outputs, flags = np.hsplit(log.to_numpy()[:, -expected.shape[1] :], [len(compiled.outputs)])
    has_feedthrough = compiled.program.feedthrough or compiled.program.has_supervisor
    assert is_bit_equal(np.hstack([outputs[1:] if has_feedthrough else outputs[:-1], flags[1:]]), expected)
    testing.assert_replays(Path(path).parent, log)


def test_signal_names_are_preserved(exported):
    variables = fmpy.read_model_description(exported(compile_case("names", "int"), "fmu")).modelVariables
    expected_names = ["a*/b", "a b", "a_b", "A_B_2", "1st", "int", "Kraft µ", '<x>&"', "it's %d", "x", "板", "time_2"]
    assert [v.name for v in variables] == [*expected_names, "saturated_2", "saturated"]
    assert [v.unit for v in variables[:8]] == NAMES[:8]


@pytest.mark.parametrize("target", TARGETS)
def test_a_whole_multiple_holds_the_input_and_any_other_step_is_an_error(target, exported):
    compiled, u = compile_case("mode"), generate_noise(50)
    held = simulate(exported(compiled, target), u, 3 * DT)["strain"].to_numpy()[:-1]
    assert is_bit_equal(held, compiled.reference(np.repeat(u, 3))[::3, 0])
    directory = fmpy.extract(exported(compiled, target), Path(exported(compiled, target)).parent / "unpacked")
    messages = []
    fmu = fmpy.instantiate_fmu(
        directory, fmpy.read_model_description(directory), logger=lambda *a: messages.append(a[-1])
    )
    for step in (0.0, -DT, 0.5 * DT, 1.001 * DT, np.nan, np.inf):
        with pytest.raises(FMICallException):
            fmu.doStep(0.0, step)
    assert all(b"whole multiple of 0.001 s" in message for message in messages) and len(messages) == 6
    for reference in (1, 2, 99):  # an output, a flag and nothing
        with pytest.raises(FMICallException):
            (fmu.setReal if target == "fmu" else fmu.setFloat64)([reference], [1.0])
    fmu.doStep(1e6, (1e6 + DT) - 1e6)
    fmu.freeInstance()


@pytest.mark.parametrize("target", TARGETS)
def test_step_response_timing_nanosecond_steps_and_stop_time(target, exported, tmp_path):
    model = vibroc.convert(control.ss(0.5, 1, 1, 0, 1 / 30_000))
    path = exported(vibroc.compile(model, generate_noise(500)), target)
    fmu = fmpy.instantiate_fmu(fmpy.extract(path, tmp_path), fmpy.read_model_description(path), logger=lambda *_: None)
    if target == "fmu":
        fmu.setupExperiment(stopTime=1e-4)
        fmu.enterInitializationMode()
    else:
        fmu.enterInitializationMode(stopTime=1e-4)
    fmu.exitInitializationMode()
    set_values, get_values = (fmu.setReal, fmu.getReal) if target == "fmu" else (fmu.setFloat64, fmu.getFloat64)
    set_values([0], [1.0])
    response, step = get_values([1]), 33_333e-9
    for index in range(3):
        fmu.doStep(index * step, step)
        response += get_values([1])
    assert response == pytest.approx([0, 1, 1.5, 1.75], abs=1e-3)
    with pytest.raises(FMICallException):
        fmu.doStep(3 * step, step)
    fmu.freeInstance()


def extract_source(path, directory):
    zipfile.ZipFile(path).extractall(directory)
    description = fmpy.read_model_description(path)
    (source,) = description.buildConfigurations[0].sourceFileSets[0].sourceFiles
    return directory / "sources" / source, description.guid


@pytest.mark.parametrize("case", [case for case in CASES if case != "controller"])
def test_two_fmus_link_statically_and_reproduce_closed_loop(case, exported, headers, tmp_path):
    plant, controller, disturbance = compile_case(case), compile_case("controller"), 0.3 * generate_noise(1500)
    sources, tokens = zip(
        *(extract_source(exported(compiled, "fmu"), tmp_path / compiled.name) for compiled in (plant, controller))
    )
    defines = f"-DDT={DT}", f"-DPLANT_FEEDTHROUGH={plant.program.feedthrough:d}"
    program = build_program(tmp_path, f"-isystem{headers}", *defines, DOUBLES / "fmu_loop.c", *sources)
    result = run([program, *tokens, "100"], disturbance)[0].reshape(-1, 2)
    expected = vibroc.closed_loop(plant, controller, disturbance, delay=1, on_at=100 * DT).outputs.T
    assert is_bit_equal(result, expected) and result[101:, 1].any()
    assert subprocess.run([program, *tokens[::-1], "0"], input=b"").returncode


@pytest.mark.parametrize(("target", "dialect"), [("fmu", "c89"), ("fmu3", "c99")])
def test_the_source_has_every_function_of_the_standard_and_only_prefixed_names(
    target, dialect, exported, headers, tmp_path
):
    source, _ = extract_source(exported(compile_case("controller"), target), tmp_path)
    command = [*find_compiler(), *STRICT, f"-std={dialect}", f"-isystem{headers}", "-c", source, "-o", "fmu.o"]
    subprocess.run(command, cwd=tmp_path, check=True)
    defined = set(subprocess.check_output(["nm", "-gj", "--defined-only", "fmu.o"], cwd=tmp_path, text=True).split())
    header = (headers / ("fmi2Functions.h" if target == "fmu" else "fmi3Functions.h")).read_text()
    header = re.sub(r"FMI2 for Model Exchange.*?FMI2 for Co-Simulation", "", header, flags=re.DOTALL)
    expected_symbols = {f"controller_{name}" for name in re.findall(r"fmi\dFullName\((fmi\w+)\)", header)}
    assert (
        len(expected_symbols) > 30
        and expected_symbols <= defined
        and all(name.startswith("controller_") for name in defined)
    )


def test_a_failed_self_test_refuses_the_instance(exported, headers, tmp_path):
    sources, tokens = zip(*(extract_source(exported(compile_case(case), "fmu"), tmp_path) for case in CASES[:2]))
    selftest = tmp_path / "sources" / "plant_selftest.c"
    selftest.write_text(corrupt_selftest(selftest.read_text()))
    program = build_program(tmp_path, "-O0", f"-isystem{headers}", f"-DDT={DT}", DOUBLES / "fmu_loop.c", *sources)
    assert subprocess.run([program, *tokens, "0"], input=b"").returncode


def test_the_same_model_gives_the_same_fmu(exported, tmp_path):
    second_export = compile_case("mode").export(tmp_path, "fmu") / "plant.fmu"
    assert second_export.read_bytes() == Path(exported(compile_case("mode"), "fmu")).read_bytes()
