"""Every instruction set against the interpreter: natively, under qemu, or, for AVX-512, in software."""

import os
import subprocess
from functools import cache
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import programs
import pytest
from hypothesis import HealthCheck, given, settings

from vibroc.codegen.emit.source import emit_source
from vibroc.codegen.emit.state import describe_state
from vibroc.codegen.export.checks.platforms import Platform, PlatformBuild
from vibroc.codegen.library import Library
from vibroc.codegen.verify import equality

STRICT_FLAGS = "-O2 -std=c89 -pedantic -Wall -Wextra -Wshadow -Werror"
SIMDE_FLAGS = f"-O1 -mavx2 -Wno-psabi -include {Path(__file__).with_name('avx512_in_software.h')}"
ARM = "arm-linux-gnueabihf-gcc"
# Each name is the value of VB_KERNELS that its flags must select.
PLATFORMS = [
    Platform("AVX-512 VNNI", "gcc", f"{SIMDE_FLAGS} -DWITH_VNNI"),
    Platform("AVX-512", "gcc", SIMDE_FLAGS),
    Platform("AVX2", "gcc", f"{STRICT_FLAGS} -mavx2"),
    Platform(
        "SSE4.1", "i686-linux-gnu-gcc", f"{STRICT_FLAGS} -static -msse4.1 -mfpmath=sse", "qemu-i386 -cpu max", "<"
    ),
    Platform("SSE2", "gcc", STRICT_FLAGS),
    Platform("NEON", ARM, f"{STRICT_FLAGS} -static -mcpu=cortex-a15 -mfpu=neon-vfpv4", "qemu-arm -cpu cortex-a15", "<"),
    Platform("NEON", "aarch64-linux-gnu-gcc", f"{STRICT_FLAGS} -static", "qemu-aarch64", "<"),
    Platform("Arm DSP", ARM, f"{STRICT_FLAGS} -static -march=armv7-a+fp -mthumb", "qemu-arm", "<"),
    Platform("FPU sums", "powerpc-linux-gnu-gcc", f"{STRICT_FLAGS} -static", "qemu-ppc -cpu 603e", ">"),
]
PRECISIONS = ["narrow", "mixed", "wide", "modes", "sections", "float32"]
for_each_platform = pytest.mark.parametrize("platform", PLATFORMS, ids=lambda p: f"{p.name} {p.compiler}")
build_every_kernel = cache(programs.build_every_kernel)


def write_sources(program, directory):
    for name, text in emit_source(program, "any", "").files.items():
        (directory / name).write_text(text)
    with (directory / "any.c").open("a") as file:
        file.write("const char *any_kernels(void) { return ANY_KERNELS; }\n")
    return directory


def check_platform(program, u, platform, directory):
    has_kernels = "VIBROC_PORTABLE" in (write_sources(program, directory) / "any.c").read_text()
    expected = platform.name if has_kernels else "portable"
    (directory / "any_selftest.c").write_text(
        "#include <string.h>\nconst char *any_kernels(void);\n"
        f'int any_selftest(void) {{ return strcmp(any_kernels(), "{expected}"); }}\n'
    )
    (directory / "build").mkdir()
    state = describe_state(program)
    export = SimpleNamespace(name="any", directory=directory, program=program, state=state, has_legacy_supervisor=False)
    built = PlatformBuild(export, platform, platform.find_command(), directory / "build")
    equality.check_equality(program, built.trace, [u], stress_state_count=4).raise_on_failure()
    assert built.selftest_result == 0, "other kernels were chosen"


@pytest.mark.parametrize(
    ("precision", "vector"), [*product(PRECISIONS, [True, False]), ("float64", True), ("float64 modes", True)]
)
def test_every_kernel_on_this_machine(precision, vector):
    program, u = build_every_kernel(precision)
    library = Library(program, emit_source(program, "any", ""), vector)
    equality.check_equality(program, library.trace, [u]).raise_on_failure()
    assert (library.kernels != "portable") == (vector and program.format != "float64")


@pytest.mark.parametrize(
    "platform",
    [
        Platform("FPU sums", "host", "-O1 -DVIBROC_PORTABLE -DVIBROC_FPU_SUMS"),
        pytest.param(
            Platform("portable", "powerpc-linux-gnu-gcc", "-O2 -static -DVIBROC_PORTABLE", "qemu-ppc -cpu 603e", ">"),
            marks=pytest.mark.slow,
        ),
    ],
    ids=lambda platform: platform.name,
)
def test_every_16_bit_kernel_in_scalar_c(platform, tmp_path):
    check_platform(*build_every_kernel("narrow"), platform, tmp_path)


@pytest.mark.slow
@for_each_platform
@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_kernel_in_every_instruction_set(precision, platform, tmp_path):
    check_platform(*build_every_kernel(precision), platform, tmp_path)


@pytest.mark.slow
@for_each_platform
@settings(max_examples=int(os.environ.get("VIBROC_EXAMPLES", 3)), suppress_health_check=list(HealthCheck))
@given(programs.quantised_programs())
def test_random_programs_in_every_instruction_set(platform, tmp_path_factory, case):
    check_platform(*case, platform, tmp_path_factory.mktemp("set"))


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["g++ -O2 -x c++", "clang -O2 -std=c89", "gcc -O0"])
@pytest.mark.parametrize("precision", ["mixed", "float32"])
def test_avx512_compiles_to_its_own_instructions_without_a_warning(precision, compiler, tmp_path):
    flags = "-march=icelake-server -pedantic -Wall -Wextra -Wshadow -Werror -S any.c"
    subprocess.run(
        f"{compiler} {flags}".split(), cwd=write_sources(build_every_kernel(precision)[0], tmp_path), check=True
    )
    assembly = (tmp_path / "any.s").read_text()
    assert "zmm" in assembly and ("vpdpwssd" in assembly) == (precision == "mixed")
