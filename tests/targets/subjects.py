"""The models that every target is tested with, a run of each, and a strict compiler."""

import subprocess
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

import control
import numpy as np
import pytest
import scipy.signal
from feedforward_reference import build_duct

import vibroc
from vibroc.codegen.runtime import interpreter
from vibroc.codegen.runtime.control_schedule import create_schedule
from vibroc.codegen.runtime.toolchain import find_compiler

DT = 1e-3
DOUBLES = Path(__file__).parent / "doubles"
STRICT = ["-O2", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror"]
FORCE, STRAIN = vibroc.Signal("force", "N"), vibroc.Signal("strain", "µm/m")
FITTED = {
    "lr": {"window": 40},
    "mlp": {"window": 20, "layers": 2, "width": 24, "epochs": 2},
    "gru": {"width": 12, "epochs": 1},
    "nlss": {"width": 4, "members": 1, "order": 2, "seconds": 3},
}
# "mode" has no feedthrough.
CASES = ["mode", "controller", *(pytest.param(kind, marks=pytest.mark.slow) for kind in FITTED)]
# Two stored designs with a run-time switch, and an excitation generator.
COMMISSIONING_CASES = [pytest.param(case, marks=pytest.mark.slow) for case in ("designs", "generator")]
ADAPTIVE_CASES = [pytest.param(case, marks=pytest.mark.slow) for case in ("tones", "feedforward")]
NAMES = ["a*/b", "a b", "a_b", "A_B", "1st", "int", "Kraft µ", '<x>&"', "it's %d\n", "", "板", "time", "saturated"]


def generate_noise(samples, channels=1, seed=0):
    return np.random.default_rng(seed).normal(size=(samples, channels))


def create_damper(law):
    result = vibroc.damp(create_model("mode"), 1, (-2.5, 7.5), controller=law, ramp=0.1, trip=35.0)
    return shorten_windows(result)


def shorten_windows(controller):
    """So that the supervisor starts up, ramps and trips within a short run."""
    settings = replace(controller.program.supervisor, window_samples=20)
    return replace(controller, program=replace(controller.program, supervisor=settings))


@cache
def create_model(case):
    if case == "controller":
        return create_damper(control.tf([-0.3, 0.3], [1, -0.1], DT))
    if case == "designs":
        plant, weaker = create_model("mode"), control.tf([-0.1, 0.1], [1, -0.2], DT)
        return vibroc.combine_designs(plant, [create_model("controller"), create_damper(weaker)])
    if case in ("tones", "feedforward"):
        settings = {"delay": 1, "limit": (-0.5, 1.5), "sensors": "error", "ramp": 0.1, "trip": 35.0}
        if case == "tones":
            return shorten_windows(vibroc.cancel_tones(build_duct(DT), (50, 95), 2, **settings))
        return shorten_windows(vibroc.design_feedforward(build_duct(DT), "upstream", tap_count=20, **settings))
    if case == "mode":
        w = 2 * np.pi * 50
        mode = control.tf([w**2], [1, 0.04 * w, w**2])
        return vibroc.convert(mode, DT, inputs=[FORCE], outputs=[STRAIN]).calibrated(generate_noise(2000))
    if case == "generator":
        return vibroc.design_excitation((20, 200), DT, 2.0, 0.2, actuators=[FORCE])
    if case == "names":
        signals = [vibroc.Signal(name, name) for name in NAMES]
        system = control.ss(0.5, generate_noise(1, 7), generate_noise(6, 1, 1), generate_noise(6, 7, 2), DT)
        return vibroc.convert(system, inputs=signals[:7], outputs=signals[7:]).calibrated(generate_noise(500, 7))
    u = generate_noise(3000)
    y = np.tanh(scipy.signal.lfilter([0.1, 0.2], [1, -1.6, 0.8], u, axis=0))
    with warnings.catch_warnings(action="ignore"):
        return vibroc.fit(vibroc.Recording(u, y, DT, [FORCE], [STRAIN]), case, **FITTED[case])


@cache
def compile_case(case, name=None, format="fixed"):
    return vibroc.compile(
        create_model(case), name=name or ("controller" if case == "controller" else "plant"), format=format
    )


def generate_stimulus(compiled, seed=1):
    """A column for each input port. A controller is enabled, excited, retuned, tripped, reset, and tripped again."""
    u = generate_noise(2400 if compiled.program.supervisor else 300, len(compiled.inputs), seed)
    if not compiled.program.supervisor:
        u[250:255] *= 1e3
        return u
    k = np.arange(len(u))
    u *= np.interp(k % 1200, [599, 600, 1200], [0.02, 7, 2])[:, None]  # a pause, and then commands at the limit
    u[[1100, 2300]] = 1e3
    columns = [
        k >= 20 * seed,
        np.where(k < 400, 1, 0.7) + 2 * (k // 10 == 70),
        k >= 1150,
        0.3 * np.sin(0.2 * k) * (k % 900 < 500),
    ]
    changes = {"lower_limit": -0.1, "upper_limit": 0.2, "trip_level": 30.0, "ramp_time": 0.03}
    for index, (name, parameter) in enumerate(compiled.parameters.items()):  # in range, beyond it, and the default
        values = [parameter.default, changes.get(name, 0.6 * parameter.high), parameter.high + 1, parameter.default]
        columns.append(np.choose(np.digitize(k, np.array([130, 800, 900]) + 7 * index), values))
    return np.column_stack([u, *columns])


def run_reference(compiled, ports):
    """The interpreter's value of each output port, with every flag in its own sample."""
    count, state = len(compiled.inputs), compiled.program.initial_state
    if not compiled.program.supervisor:
        _, y, flags = interpreter.run_program(compiled.program, ports)
        return np.column_stack([y, flags != 0])
    program, (enable, gain, reset, *values) = compiled.program, ports[:, count:].T
    parameters = {parameter.name: column for parameter, column in zip(program.all_parameters, values, strict=True)}
    schedule = create_schedule(program, len(ports), enable=enable, gain=gain, reset=reset, parameters=parameters)
    state = schedule.prepare_state(program, state)
    c_states = compiled.library.trace(ports[:, :count], state, schedule).states  # so that all steps run as one batch
    states, y, flags = interpreter.step_batch(program, schedule.apply_rows(program, c_states[:-1]), ports[:, :count])
    assert np.array_equal(c_states, [state, *states])
    is_clamped = np.any([(x < p.low) | (x > p.high) for p, x in zip(program.all_parameters, values)], axis=0)
    is_clamped |= gain > program.supervisor.max_gain
    return np.column_stack([y, flags & 8 != 0, flags & 16 != 0, flags & 7 != 0, flags >> 5, is_clamped])


@cache
def get_test_vectors(compiled, seed=1):
    return generate_stimulus(compiled, seed), run_reference(compiled, generate_stimulus(compiled, seed))


def build_program(directory, *arguments, compiler=None):
    subprocess.run([*(compiler or find_compiler()), *STRICT, *arguments, "-o", "program"], cwd=directory, check=True)
    return directory / "program"


def run(command, numbers, order="="):
    """Run `command` on an array of doubles, and return the doubles on its stdout and the text on its stderr."""
    process = subprocess.run(command, input=numbers.astype(f"{order}f8").tobytes(), capture_output=True, check=True)
    return np.frombuffer(process.stdout, f"{order}f8").astype(np.float64), process.stderr.decode()


def is_bit_equal(actual, expected):
    return (
        actual.shape == expected.shape and actual.astype(np.float64).tobytes() == expected.astype(np.float64).tobytes()
    )


def corrupt_selftest(text):
    """The self-test's source, with one expected flag changed."""
    head, mark, tail = text.partition("_SAMPLES] = {\n    ")
    assert mark
    return f"{head}{mark}64 + {tail}"
