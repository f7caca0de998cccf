"""The S-function, its TLC file and its script, against mocks of Simulink."""

import re
import subprocess
import sys

import numpy as np
import pytest
from subjects import (
    ADAPTIVE_CASES,
    CASES,
    COMMISSIONING_CASES,
    DOUBLES,
    DT,
    build_program,
    compile_case,
    corrupt_selftest,
    get_test_vectors,
    is_bit_equal,
    run,
)


def run_two_blocks(compiled, directory, first, second):
    """The sample time, each input's feedthrough, the outputs of each block, and the messages."""
    program = build_program(directory, "-std=c89", f"-I{DOUBLES}", f"{compiled.name}_sfun.c")
    numbers, messages = run([program], np.hstack([first, second]))
    (dt, *direct), y = np.split(numbers, [1 + first.shape[1]])
    return dt, direct, *np.hsplit(y.reshape(len(first), -1), 2), messages


def delay_flags(compiled, expected):
    flags = expected[:, len(compiled.outputs) :]
    late = np.vstack([0 * flags[:1], flags[:-1]])
    return np.hstack([expected[:, : len(compiled.outputs)], flags if compiled.program.feedthrough else late])


@pytest.mark.parametrize("case", [*CASES, *COMMISSIONING_CASES, *ADAPTIVE_CASES])
def test_two_blocks_each_equal_the_reference(case, tmp_path):
    compiled = compile_case(case)
    (u1, y1), (u2, y2) = get_test_vectors(compiled), get_test_vectors(compiled, 2)
    dt, direct, first, second, messages = run_two_blocks(compiled, compiled.export(tmp_path, "simulink"), u1, u2)
    assert (dt, messages) == (DT, "")
    assert direct == [compiled.program.feedthrough] + [True] * (u1.shape[1] - 1)
    assert is_bit_equal(first, delay_flags(compiled, y1)) and is_bit_equal(second, delay_flags(compiled, y2))
    assert y1.any(axis=0).all() and not np.array_equal(y1, y2)


def test_the_controllers_stimulus_trips_twice_though_reset_stays_high():
    ports, expected = get_test_vectors(compile_case("controller"))
    changes = np.flatnonzero(np.diff(expected[:, 1])) + 1
    assert len(changes) == 3 and changes[1] == 1150 and ports[changes[2], 3] == 1
    assert not compile_case("mode").program.feedthrough


@pytest.mark.parametrize("case", ["mode", "controller", "names"])
def test_the_tlc_file_and_the_golden_ports_agree(case, tmp_path):
    """The C inside the TLC functions, with their library calls expanded as Simulink Coder would."""
    compiled = compile_case(case)
    tlc = (compiled.export(tmp_path, "simulink") / f"{compiled.name}_sfun.tlc").read_text()
    golden = np.loadtxt(tmp_path / f"{compiled.name}_ports.csv", delimiter=",", skiprows=1)
    inputs = get_test_vectors(compiled)[0].shape[1]
    outputs = golden.shape[1] - inputs
    for call, code in {
        r'LibBlockDWorkAddr\(work, "", "", 0\)': "work",
        r'LibBlockInputSignal\((\d+), "", "", 0\)': r"u[\1]",
        r'LibBlockOutputSignal\((\d+), "", "", 0\)': r"y[\1]",
        r"LibSetRTModelErrorStatus\(.*\)": "return 1",
    }.items():
        tlc = re.sub(f"%<{call}>", code, tlc)
    bodies = dict(re.findall(r"%function (\w+)\(block, system\) \w+\n(.*?)%endfunction", tlc, re.DOTALL))
    for unregistered in (".h", ".c", "_selftest.c"):
        (tmp_path / f"{compiled.name}{unregistered}").unlink()
    header, source = re.findall(r'"(.*)"', bodies["BlockTypeSetup"])
    (tmp_path / "model.c").write_text(f"""#include <stdio.h>
        #include "{header}"
        static double work[4096], u[{inputs}], y[{outputs}];
        int main(void) {{
            {bodies["Start"]} {bodies["InitializeConditions"]}
            while (fread(u, sizeof u, 1, stdin)) {{
                {bodies["Outputs"]} fwrite(y, sizeof y, 1, stdout); {bodies["Update"]}
            }}
            return 0;
        }}\n""")
    y = run([build_program(tmp_path, "model.c", f"{source}.c")], golden[:, :inputs])[0].reshape(-1, outputs)
    assert is_bit_equal(y, golden[:, inputs:]) and np.ptp(y[:, 0]) and np.isfinite(golden).all()


def test_a_failed_self_test_is_an_error_and_holds_the_outputs_at_zero(tmp_path):
    compiled = compile_case("mode")
    selftest = compiled.export(tmp_path, "simulink") / "plant_block.c"
    selftest.write_text(corrupt_selftest(selftest.read_text()))
    _, _, first, _, messages = run_two_blocks(
        compiled, tmp_path, get_test_vectors(compiled)[0], get_test_vectors(compiled)[0]
    )
    assert "the self-test failed" in messages and not first.any()


@pytest.mark.parametrize("name", ["int", pytest.param("1st", marks=pytest.mark.slow)])
def test_any_names_give_valid_c_and_matlab(name, tmp_path):
    compiled = compile_case("names", name)
    u, expected = get_test_vectors(compiled)
    assert is_bit_equal(run_two_blocks(compiled, compiled.export(tmp_path, "simulink"), u, u)[2], expected)
    script = (tmp_path / f"{compiled.name}_build.m").read_text()
    ports = re.findall("'(.*?)'", "".join(re.findall(r"^(?:in|out)puts = .*", script, re.MULTILINE)))
    assert len({port.lower() for port in ports}) == 14 and all(re.fullmatch(r"[A-Za-z]\w*", p, re.ASCII) for p in ports)
    assert ports[:7] == ["a_b_3", "a_b_4", "a_b", "A_B_2", "x1st", "int", "Kraft_u"]
    parse = [sys.executable, "-c", "from miss_hit_core.mh_metric import main; main()", "--single", "--ci", tmp_path]
    subprocess.run(parse, check=True, capture_output=True)
    (tmp_path / "rtwmakecfg.m").write_text("x = 'it's';")
    assert subprocess.run(parse, capture_output=True).returncode
