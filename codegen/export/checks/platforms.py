"""The compilers, flags and CPUs that an exported directory can be built with and run on."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vibroc import csrc
from vibroc.codegen.emit.text import apply_prefix
from vibroc.codegen.export.directory import Export
from vibroc.codegen.library import Trace
from vibroc.codegen.runtime.control_schedule import Schedule
from vibroc.codegen.runtime.state_layout import StateLayout
from vibroc.codegen.runtime.toolchain import NATIVE_FLAGS, find_compiler, find_zig, run_compiler
from vibroc.core.errors import BuildError, DataError, VerificationError
from vibroc.core.signals import Array

_NATIVE = " ".join(NATIVE_FLAGS)
_STRICT = "-O2 -pedantic -Wall -Wextra -Wshadow -Werror"
_SANITIZE = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"


@dataclass(frozen=True)
class Platform:
    """`compiler` is a command, or "host" or "zig" for the ones that vibroc finds itself."""

    name: str
    compiler: str
    flags: str
    emulator: str = ""
    byte_order: str = "="
    ieee_float: bool = True  # float arithmetic is rounded operation by operation, as float32 models need

    def find_command(self) -> Sequence[str] | None:
        """Return the compiler command, or None if it or the emulator is not installed."""
        if self.compiler in ("host", "zig"):
            return find_compiler() if self.compiler == "host" else find_zig()
        return [self.compiler] if all(map(shutil.which, self.tools)) else None

    @property
    def tools(self) -> list[str]:
        return [
            "the ziglang package" if self.compiler == "zig" else self.compiler,
            *self.emulator.split()[:1],
        ]


def _list_desktop_platforms(c: str, cpp: str) -> list[Platform]:
    return [
        *(Platform(f"{c}-O{level}", c, f"-O{level} {_NATIVE if level % 2 else ''}") for level in range(4)),
        Platform(f"{c}-fast-math", c, f"-O3 -ffast-math {_NATIVE}", ieee_float=False),
        Platform(f"{c}-c89", c, f"-std=c89 {_STRICT} -DVIBROC_PORTABLE"),
        Platform(f"{c}-c89-native", c, f"-std=c89 {_STRICT} {_NATIVE}"),
        Platform(f"{c}-c++", cpp, f"-x c++ -std=c++11 {_STRICT} {_NATIVE}"),
    ]


PLATFORMS = (
    Platform("host", "host", f"-O2 {_NATIVE}"),
    *_list_desktop_platforms("gcc", "g++"),
    *_list_desktop_platforms("clang", "clang++"),
    Platform("sanitize-portable", "gcc", f"{_SANITIZE} -DVIBROC_PORTABLE"),
    Platform("sanitize-native", "gcc", f"{_SANITIZE} {_NATIVE}"),
    Platform("x86-32-x87", "i686-linux-gnu-gcc", "-O2 -static", "qemu-i386", "<", ieee_float=False),
    Platform("x86-32-sse", "i686-linux-gnu-gcc", "-O2 -static -msse2 -mfpmath=sse", "qemu-i386", "<"),
    Platform(
        "x86-32-fast-math",
        "i686-linux-gnu-gcc",
        "-O2 -static -march=sandybridge -mno-avx -ffast-math",
        "qemu-i386 -cpu max",
        "<",
        ieee_float=False,
    ),
    Platform("powerpc", "powerpc-linux-gnu-gcc", "-O2 -static", "qemu-ppc -cpu 603e", ">"),
    Platform(
        "armv7",
        "arm-linux-gnueabihf-gcc",
        "-O2 -static -mcpu=cortex-a15 -mfpu=neon-vfpv4",
        "qemu-arm -cpu cortex-a15",
        "<",
    ),
    Platform("arm-dsp", "arm-linux-gnueabihf-gcc", "-O2 -static -march=armv7-a+fp -mthumb", "qemu-arm", "<"),
    Platform("zig", "zig", f"-O2 {_NATIVE}"),
)


def select_platforms(names: str | Sequence[str]) -> list[Platform]:
    """Return platforms by name, by prefix (such as "gcc" or "x86-32"), or "all". Commas separate names."""
    selected: dict[Platform, None] = {}
    for name in ",".join([names] if isinstance(names, str) else names).split(","):
        prefix = name.strip()
        matches = [p for p in PLATFORMS if prefix in ("all", p.name)] or [
            p for p in PLATFORMS if p.name.startswith(f"{prefix}-")
        ]
        if not matches:
            raise DataError(f"unknown platform {prefix!r}: choose all, or from {', '.join(p.name for p in PLATFORMS)}")
        selected |= dict.fromkeys(matches)
    return list(selected)


class PlatformBuild:
    """The sources in an exported directory, built for a platform in `build_directory`.

    `selftest_result` holds what the C self-test returned in the latest run from the initial state.
    """

    def __init__(self, export: Export, platform: Platform, compiler: Sequence[str], build_directory: Path) -> None:
        sources = [f"{export.name}.c", f"{export.name}_selftest.c"]
        for file in (f"{export.name}.h", *sources):
            try:
                shutil.copyfile(export.directory / file, build_directory / file)
            except OSError as error:
                raise BuildError(f"cannot read {export.directory / file}: {error.strerror}") from error
        driver = apply_prefix(csrc.read_source("host/driver.c"), export.name).replace("model.h", f"{export.name}.h")
        (build_directory / "_driver.c").write_text(driver, encoding="utf-8")
        program = build_directory / ("driver.exe" if sys.platform == "win32" else "driver")
        run_compiler([*compiler, *platform.flags.split(), "_driver.c", *sources, "-o", program.name], build_directory)
        self._command = [*platform.emulator.split(), str(program)]
        self._byte_order = platform.byte_order
        # The interpreter cannot represent a legacy supervisor's state, so that state stays opaque.
        self._layout = None if export.has_legacy_supervisor else StateLayout(export.program, export.state)
        step = [
            ("y", np.float64, (len(export.program.outputs),)),
            ("flags", np.int32),
            ("state", self._layout.dtype if self._layout else f"V{export.state.byte_count}"),
        ]
        self._step_dtype = np.dtype(step).newbyteorder(self._byte_order)  # type: ignore[arg-type]
        self.selftest_result = 0

    def trace(self, u: Array, state: Array | None = None, schedule: Schedule | None = None) -> Trace:
        """Run the C on `u`, from the flat `state` or else from the initial state. `schedule` sets every parameter."""
        records = [self._layout.create_state(state)] if self._layout and state is not None else []
        rows = np.hstack([u, schedule.controls, schedule.values]) if schedule else u
        parts = [np.array([len(records) + (2 if schedule else 0)], np.int32), *records, rows]
        data = b"".join(part.astype(part.dtype.newbyteorder(self._byte_order)).tobytes() for part in parts)  # type: ignore[arg-type]
        process = subprocess.run(self._command, input=data, capture_output=True)
        header_dtype = np.dtype([("selftest", self._step_dtype["flags"]), ("state", self._step_dtype["state"])])
        if process.returncode or len(process.stdout) != header_dtype.itemsize + len(u) * self._step_dtype.itemsize:
            lines = process.stderr.decode(errors="replace").splitlines()
            cause = next((line for line in lines if "error" in line.lower()), f"exit status {process.returncode}")
            raise VerificationError(f"the C did not run as expected: {cause}")
        first, steps = (
            np.frombuffer(process.stdout, header_dtype, 1),
            np.frombuffer(process.stdout, self._step_dtype, offset=header_dtype.itemsize),
        )
        if state is None:
            self.selftest_result = int(first["selftest"][0])
        states = np.empty((len(u) + 1, 0))
        if self._layout:
            states = np.concatenate([self._layout.flatten_records(part["state"]) for part in (first, steps)])
        return Trace(steps["y"].astype(np.float64), steps["flags"].astype(np.int32), states)
