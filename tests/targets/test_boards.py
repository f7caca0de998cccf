"""Board profiles: equal bits under each board's flags, counted costs, and refusals."""

import os
import shutil
import subprocess

import networks
import numpy as np
import pytest
from subjects import CASES, DT, FITTED, compile_case, create_model, generate_noise

import vibroc
from vibroc import testing
from vibroc.codegen.export import boards, probe
from vibroc.codegen.export.boards import ARM, BOARDS, E500, POWERPC, X86, X86_64
from vibroc.codegen.export.cost import check_resource_limits
from vibroc.codegen.export.cycles import estimate_cycles, predict_instruction_count

BOARD_BY_CPU = {board.cpu: board.name for board in BOARDS.values()}
# Copying and clearing, and what GCC itself adds for position-independent code and stack guards.
ALLOWED_SYMBOLS = {"memcpy", "memmove", "memset", "_GLOBAL_OFFSET_TABLE_", "__stack_chk_fail"}
# C89 with long long, and no other extension.
MICROTEC_FLAGS = ["-O1", "-std=c89", "-pedantic-errors", "-Wno-long-long", "-U__GNUC__"]
ALL_CASES = [*CASES[:2], *FITTED]


@pytest.fixture
def no_cross_tools(monkeypatch):
    monkeypatch.setattr(boards.Cpu, "installed", False)


def create_network(width, dt=DT):
    net = networks.create_random_network(lambda: networks.create_mlp(20, width, 2))
    return vibroc.convert(net, dt, window=20).calibrated(generate_noise(300))


@pytest.mark.slow
@pytest.mark.parametrize("case", ALL_CASES)
def test_equal_bits_and_few_symbols_under_each_boards_flags(case, tmp_path):
    compiled = compile_case(case)
    report = testing.check_export(compiled.export(tmp_path), list(BOARD_BY_CPU.values()))
    assert [check.status for check in report.checks] == ["passed"] * 6, report
    commands = [[cpu.compiler, *cpu.flags.split()] for cpu in BOARD_BY_CPU]
    for command in [*commands, [POWERPC.compiler, *MICROTEC_FLAGS]]:
        subprocess.run([*command, "-c", f"{compiled.name}.c", f"{compiled.name}_selftest.c"], cwd=tmp_path, check=True)
        nm = [command[0].replace("gcc", "nm"), "-uj", f"{compiled.name}.o", f"{compiled.name}_selftest.o"]
        undefined_symbols = set(subprocess.check_output(nm, cwd=tmp_path, text=True).split())
        assert (
            f"{compiled.name}_step" in undefined_symbols
            and {name for name in undefined_symbols if not name.startswith(compiled.name)} <= ALLOWED_SYMBOLS
        )


@pytest.mark.slow
@pytest.mark.parametrize("cpu", [POWERPC, E500, ARM, X86, X86_64], ids=lambda cpu: cpu.title)
def test_the_count_equals_single_stepping_and_the_stack_is_the_compilers(cpu, tmp_path):
    compiled = compile_case("mlp")
    result = compiled.estimate(BOARD_BY_CPU[cpu])
    *emulator, program = probe.build_probe(compiled.source, cpu, tmp_path)
    u = (
        probe.generate_inputs(compiled.program, compiled.calibration.value_ranges["u"])
        .astype(f"{cpu.byte_order}f8")
        .tobytes()
    )
    stepping = os.environ | {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1"}
    log = subprocess.run([*emulator, "-d", "exec,nochain", program], input=u, env=stepping, capture_output=True).stderr
    steps = "".join("|" if line.endswith(b"vibroc__mark") else "." for line in log.splitlines()).split("|")[1:-1]
    assert result.counted and result.instructions == max(map(len, steps))
    subprocess.run(
        [cpu.compiler, *cpu.flags.split(), *cpu.estimate_flags.split(), "-fstack-usage", "-c", "plant.c"],
        cwd=tmp_path,
        check=True,
    )
    frames = [int(line.split("\t")[1]) for line in (tmp_path / "plant.su").read_text().splitlines()]
    assert max(frames) / 2 <= result.stack_bytes <= sum(frames) + 128


@pytest.mark.slow
@pytest.mark.parametrize("case", ALL_CASES)
def test_the_prediction_is_within_a_factor_of_two_of_the_count(case):
    compiled = compile_case(case)
    for cpu in (POWERPC, X86):
        count = compiled.estimate(BOARD_BY_CPU[cpu]).instructions
        assert 0.5 < predict_instruction_count(compiled.program, cpu) / count < 2
        assert 0.5 < predict_instruction_count(compiled.model.program, cpu) / count < 2


def test_without_cross_tools_the_estimate_says_that_it_is_predicted(no_cross_tools, tmp_path):
    compiled = compile_case("controller")
    result, half_clock = compiled.estimate("DS1104"), compiled.estimate("ds1104", clock_mhz=125)
    assert not result.counted and "predicted" in repr(result) and result.verdict == "should fit"
    assert result.seconds == pytest.approx(result.cycles / 250e6)
    assert half_clock.load == pytest.approx(2 * result.load)
    assert 0 < result.stack_bytes < 4096 and result.multiply_adds == compiled.program.multiply_adds
    readme = (compiled.export(tmp_path, "simulink", "MicroAutoBox III") / "README.md").read_text()
    for text in ("MicroAutoBox III", "ConfigurationDesk", "µm/m", "-2.5 to 7.5", "an estimate", "Nothing has run"):
        assert text in readme


def test_a_model_that_is_too_slow_is_refused_with_what_would_fit(no_cross_tools, tmp_path):
    compiled = vibroc.compile(create_network(64, 1 / 30_000))
    full_load_mhz = compiled.estimate("ds1104").cycles * 30_000 / 1e6  # the clock at which it takes one period
    assert [compiled.estimate("ds1104", full_load_mhz * factor).verdict for factor in (2.01, 1, 0.501, 0.499)] == [
        "should fit",
        "may overrun",
        "may overrun",
        "does not fit",
    ]
    with pytest.raises(vibroc.ModelError, match=r"about 1,3\d\d multiply-adds.*up to 7,500 Hz.*scalexio.*--force"):
        compiled.export(tmp_path / "out", board="ds1104", clock_mhz=full_load_mhz / 4)
    assert not (tmp_path / "out").exists()
    forced = compiled.export(tmp_path / "out", board="ds1104", clock_mhz=full_load_mhz / 4, force=True)
    assert "does not fit" in (forced / "README.md").read_text()


def test_a_model_beyond_the_stack_or_with_reordered_floats_is_refused(no_cross_tools, monkeypatch, tmp_path):
    monkeypatch.setitem(
        boards._BOARDS_BY_ALIAS, "ds1104", boards.Board("ds1104", "DS1104", POWERPC, 250, 1 << 20, 16, ("c",))
    )
    with pytest.raises(vibroc.ModelError, match="bytes of stack, but the DS1104 has 16 bytes"):
        compile_case("mode").export(tmp_path, board="ds1104")
    with pytest.raises(vibroc.ModelError, match="use the fixed format"):
        compile_case("mode", format="float32").export(tmp_path, "fmu", "scalexio")


def test_cycles_add_the_multipliers_stalls_and_the_misses_of_weights_that_exceed_a_cache():
    small, large = (create_network(width).program for width in (16, 64))
    assert estimate_cycles(small, BOARDS["microlabbox"], 1000) == 1000
    assert estimate_cycles(small, BOARDS["ds1104"], 1000) == round(1000 + 2 / 3 * (20 * 16 + 16 * 16 + 16))
    product_count = 20 * 64 + 64 * 64 + 64  # at 16/3 bytes they exceed 16 KiB, and fit 32 KiB
    assert estimate_cycles(large, BOARDS["ds1103"], 1000) == round(1000 + 2 / 3 * product_count)
    assert estimate_cycles(large, BOARDS["ds1104"], 1000) == pytest.approx(
        1000 + (2 / 3 + 30 * 16 / 3 / 32) * product_count, abs=2
    )


@pytest.mark.parametrize(
    ("case", "board", "expected"),
    [
        ("mode", "ds1104", "float64"),
        ("controller", "MicroAutoBox II", "float64"),
        ("mode", "microlabbox", "fixed"),
        ("mode", "scalexio", "fixed"),
        ("network", "ds1104", "fixed"),
    ],
)
def test_a_board_selects_the_fastest_format_that_is_exact_under_its_flags(case, board, expected):
    model = create_network(32) if case == "network" else create_model(case)
    assert vibroc.compile(model, board=board).program.format == expected


def test_a_format_overrides_the_board_whose_name_is_still_checked():
    assert vibroc.compile(create_model("mode"), format="fixed", board="ds1104").program.format == "fixed"
    with pytest.raises(vibroc.DataError, match="unknown board"):
        vibroc.compile(create_model("mode"), format="fixed", board="ds9999")


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES[:2])
def test_float64_is_exact_under_the_flags_of_powerpc_and_arm_and_the_selftest_detects_others(case, tmp_path):
    report = testing.check_export(compile_case(case, format="float64").export(tmp_path), ["ds1104", "microautobox3"])
    assert [check.status for check in report.checks] == ["passed"] * 3, report
    name = compile_case(case).name
    (tmp_path / "check.c").write_text(f"int {name}_selftest(void);\nint main(void) {{ return -{name}_selftest(); }}\n")
    sources = ["check.c", f"{name}.c", f"{name}_selftest.c"]
    subprocess.run([X86.compiler, "-O2", "-static", "-mfpmath=387", *sources, "-o", "x87"], cwd=tmp_path, check=True)
    assert subprocess.run([*X86.emulator.split(), tmp_path / "x87"]).returncode == 1


def test_resource_limits_of_a_float_program_need_no_compiler(monkeypatch):
    monkeypatch.setattr(shutil, "which", None)
    assert check_resource_limits(create_model("mode").program, "ds1104") is None
    wide = create_network(200, 1 / 30_000).program
    assert (
        "what would fit" in check_resource_limits(wide, "ds1104")
        and check_resource_limits(wide, "ds1104", 100_000) is None
    )
    assert "of memory" in check_resource_limits(
        vibroc.convert(networks.create_mlp(20, 3000, 2), 10.0, 20).program, "microautobox2"
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"target": "labview"}, "unknown target"),
        ({"board": "ds9999"}, "unknown board"),
        ({"target": "fmu", "board": "ds1104"}, "no fmu target for the DS1104: choose from c, simulink, rtlib"),
        ({"target": "rtlib", "board": "scalexio"}, "no rtlib target"),
        ({"board": "ds1104", "clock_mhz": 250e6}, "in MHz"),
        ({"board": "ds1104", "clock_mhz": np.nan}, "in MHz"),
        ({"clock_mhz": 250}, "needs a board"),
        ({"adc": {"force": (5, 1)}}, "for the rtlib target"),
    ],
)
def test_incompatible_options_are_refused(arguments, cause, tmp_path):
    with pytest.raises(vibroc.DataError, match=cause):
        compile_case("mode").export(tmp_path, **arguments)


def test_a_name_that_would_shadow_a_vendors_header_is_refused(tmp_path):
    with pytest.raises(vibroc.DataError, match="clashes"):
        compile_case("mode", "simstruc").export(tmp_path, "simulink")


def test_controldesk_platform_names_select_their_boards():
    assert [boards.find_board(name).name for name in ("DS1203", "ds1403")] == ["microlabbox2", "microautobox3"]


@pytest.mark.slow
def test_estimate_of_a_controller_counts_the_step_that_ends_a_window(tmp_path):
    controller, cpu = compile_case("controller"), BOARDS["ds1104"].cpu
    executable = probe.build_probe(controller.source, cpu, tmp_path)[-1]
    generate_noise(5 * controller.program.supervisor.window_samples).astype(">f8").tofile(tmp_path / "y")
    counts = probe.trace_steps(cpu, executable, tmp_path / "y")
    assert max(counts[:8]) < 0.8 * max(counts) < controller.estimate("ds1104").instructions < 1.2 * max(counts)
