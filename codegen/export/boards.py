"""The dSPACE boards: what is known or assumed of each, and the Debian tools that substitute for its toolchain."""

import re
import shutil
from copy import replace
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from vibroc.codegen.ir.program import ElementType
from vibroc.core.errors import DataError

KIB, MIB = 1 << 10, 1 << 20
type ProductKind = ElementType | Literal["section"]


@dataclass(frozen=True)
class Cpu:
    """An instruction set, with a cross compiler and an emulator for it."""

    title: str
    compiler: str
    flags: str
    emulator: str
    byte_order: str
    estimate_flags: str = ""  # added for the model's C when its instructions are counted
    # For each product, the cycles that its multiplications occupy the multiplier beyond one for each instruction.
    stall_cycles: tuple[tuple[ProductKind, float], ...] = ()

    @property
    def has_fpu_sums(self) -> bool:
        """Whether csrc/kernels/sets/scalar.h selects the FPU for 16-bit products, whose weights are then doubles."""
        return self.compiler.startswith("powerpc")

    @property
    def fast_math(self) -> bool:
        """Whether the compiler may reorder float arithmetic, which breaks the float formats."""
        return "-math" in self.flags

    @property
    def tools(self) -> list[str]:
        return [self.compiler, self.emulator.split()[0]]

    @property
    def installed(self) -> bool:
        return all(map(shutil.which, self.tools))


# These boards use the Microtec compiler, so the code that is specific to GCC does not count.
POWERPC = Cpu(
    "PowerPC",
    "powerpc-linux-gnu-gcc",
    "-O2 -mcpu=603e",
    "qemu-ppc -cpu 603e",
    ">",
    "-U__GNUC__",
    (("i16", 2 / 3), ("i32", 2), ("section", 2), ("f64", 1)),
)
E500 = Cpu(
    "PowerPC e500", "powerpc-linux-gnu-gcc", "-O2 -mcpu=e500mc -funsafe-math-optimizations", "qemu-ppc -cpu e500mc", ">"
)
# Not Thumb, in which qemu's listing of a long block can split an instruction in two.
ARM = Cpu(
    "32-bit Arm",
    "arm-linux-gnueabihf-gcc",
    "-O2 -marm -mcpu=cortex-a15 -mfpu=neon-vfpv4",
    "qemu-arm -cpu cortex-a15",
    "<",
    stall_cycles=(("section", 0.5), ("f64", 1)),
)
X86 = Cpu("32-bit x86", "i686-linux-gnu-gcc", "-O2 -march=sandybridge -mno-avx -ffast-math", "qemu-i386 -cpu max", "<")
X86_64 = Cpu("64-bit x86", "x86_64-linux-gnu-gcc", X86.flags, "qemu-x86_64 -cpu max", "<")


@dataclass(frozen=True)
class Cache:
    """A level of data cache. `miss_cycles` is the time that a miss adds for each 32 bytes."""

    byte_count: int
    miss_cycles: int


@dataclass(frozen=True)
class Board:
    """Clocks, caches and memories are assumed. `stack_bytes` is None where the size of the stack is not known."""

    name: str
    title: str
    cpu: Cpu
    clock_mhz: float
    memory_bytes: int
    stack_bytes: int | None
    targets: tuple[str, ...]
    caches: tuple[Cache, ...] = (Cache(32 * KIB, 8), Cache(1 * MIB, 60))

    @property
    def tool(self) -> str:
        """The dSPACE program that builds for it."""
        return "ConfigurationDesk" if "fmu" in self.targets else "RTI"


_RTI, _CONFIGURATION_DESK = ("c", "simulink"), ("c", "simulink", "fmu", "fmu3")
BOARDS = {
    board.name: board
    for board in (
        Board("ds1104", "DS1104", POWERPC, 250, 32 * MIB, 128 * KIB, (*_RTI, "rtlib"), (Cache(16 * KIB, 30),)),
        Board("microautobox2", "MicroAutoBox II", POWERPC, 900, 16 * MIB, 64 * KIB, _RTI),
        Board("ds1103", "DS1103", POWERPC, 1000, 32 * MIB, 64 * KIB, _RTI),
        Board("microlabbox", "MicroLabBox", E500, 2000, 1024 * MIB, None, _RTI),
        Board("ds1007", "DS1007", E500, 2000, 1024 * MIB, None, _RTI),
        Board("microautobox3", "MicroAutoBox III", ARM, 1400, 1024 * MIB, None, _CONFIGURATION_DESK),
        Board("microlabbox2", "MicroLabBox II", X86, 2000, 1024 * MIB, None, _CONFIGURATION_DESK),
        Board("scalexio", "SCALEXIO", X86, 2800, 1024 * MIB, None, _CONFIGURATION_DESK),
        Board("scalexio64", "64-bit SCALEXIO", X86_64, 2800, 1024 * MIB, None, _CONFIGURATION_DESK),
    )
}
_BOARDS_BY_ALIAS = BOARDS | {
    "ds1202": BOARDS["microlabbox"],
    "ds1203": BOARDS["microlabbox2"],
    "ds1403": BOARDS["microautobox3"],
    "ds1401": BOARDS["microautobox2"],
}


def look_up_board(name: str) -> Board | None:
    """Return the board of this name, in any case and with any punctuation, such as "MicroAutoBox III"."""
    normalised = re.sub("[^a-z0-9]", "", str(name).lower())
    return _BOARDS_BY_ALIAS.get(re.sub("i{2,3}$", lambda numeral: str(len(numeral[0])), normalised))


def find_board(name: str, clock_mhz: float | None = None) -> Board:
    """Return the profile of a board, with the user's clock in place of the assumed one."""
    board = look_up_board(name)
    if board is None:
        raise DataError(f"unknown board {name!r}: choose from {', '.join(BOARDS)}")
    if clock_mhz is None:
        return board
    if not isinstance(clock_mhz, Real) or not 1 <= clock_mhz <= 100_000:
        raise DataError(f"the clock is in MHz, from 1 to 100,000, so it cannot be {clock_mhz!r}")
    return replace(board, clock_mhz=float(clock_mhz))
