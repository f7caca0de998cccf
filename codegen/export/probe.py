"""Measures a step: its stack, and the instructions that it executes on an emulated CPU."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from vibroc import csrc
from vibroc.codegen.emit.source import Source
from vibroc.codegen.emit.text import apply_prefix
from vibroc.codegen.export.boards import Cpu
from vibroc.codegen.ir.program import Program
from vibroc.codegen.runtime.toolchain import find_compiler, run_compiler
from vibroc.core.errors import BuildError
from vibroc.core.signals import Array

# An address, the bytes and a mnemonic. The bytes of a long x86 instruction continue in a line without one.
_INSTRUCTION = re.compile(rb"0x[0-9a-f]+: +(?:[0-9a-f]+ )+ +[a-z.]")


def count_instructions(log: Iterable[bytes]) -> list[int]:
    """Return the instruction counts between markers, from qemu's log of the blocks that it translates and then runs."""
    block_sizes: dict[bytes, int] = {}
    translated = total = 0
    marks, is_in_marker = [], False
    for line in log:
        if not line.startswith(b"Trace"):
            translated += bool(_INSTRUCTION.match(line))
            continue
        if translated:
            block_sizes[line], translated = translated, 0
        was_in_marker, is_in_marker = is_in_marker, line.endswith(b" vibroc__mark\n")
        if is_in_marker and not was_in_marker:
            marks.append(total)
        total += 0 if is_in_marker else block_sizes.get(line, 0)
    return [after - before for before, after in pairwise(marks)]


def build_probe(source: Source, cpu: Cpu | None, directory: Path) -> list[str]:
    """Build the probe, and return the command that runs it on `cpu`, or on this machine."""
    main = apply_prefix(csrc.read_source("targets/probe.c"), source.name).replace("model.h", f"{source.name}.h")
    for name, text in (source.files | {"_probe.c": main}).items():
        (directory / name).write_text(text, encoding="utf-8")
    compiler = [cpu.compiler, *cpu.flags.split(), "-static"] if cpu else [*find_compiler(), "-O2"]
    model_flags = cpu.estimate_flags.split() if cpu else []
    run_compiler([*compiler, *model_flags, "-c", f"{source.name}.c", "-o", "_model.o"], directory)
    run_compiler([*compiler, "_probe.c", "_model.o", "-o", "probe.exe"], directory)
    return [*(cpu.emulator.split() if cpu else []), str(directory / "probe.exe")]


def generate_inputs(program: Program, input_range: Array) -> Array:
    """Return a few samples across the calibrated range, since branches make the count depend on the data."""
    fractions = [0.5, 1.0, 0.0, 0.75, 0.25, 0.9, 0.1, 0.6][: int(np.clip(1e6 / max(program.multiply_adds, 1), 2, 8))]
    return np.asarray(input_range[0] + np.outer(fractions, input_range[1] - input_range[0]))


def trace_steps(cpu: Cpu, program: Path, input_path: Path) -> list[int]:
    """Run `program` on the emulated `cpu` with `input_path` as stdin, and count the instructions between markers."""
    command = [*cpu.emulator.split(), "-d", "in_asm,exec,nochain", str(program)]
    # qemu's listing of a long x86-64 block can split an instruction in two, so there each block is one instruction.
    single_step = {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1"} if "x86_64" in command[0] else {}
    with (
        input_path.open("rb") as file,
        subprocess.Popen(command, stdin=file, stderr=subprocess.PIPE, env=os.environ | single_step) as run,
    ):
        return count_instructions(run.stderr or ())


@lru_cache(maxsize=32)
def _measure_cached(source: Source, cpu: Cpu | None, u: bytes) -> tuple[int, int | None]:
    with tempfile.TemporaryDirectory() as directory:
        *emulator, program = build_probe(source, cpu, Path(directory))
        process = subprocess.run([*emulator, program, "stack"], input=u, capture_output=True)
        if process.returncode:
            raise BuildError(f"measuring a step failed with exit status {process.returncode}")
        if cpu is None:
            return int(process.stdout), None
        Path(directory, "u").write_bytes(u)
        counts = trace_steps(cpu, Path(program), Path(directory, "u"))
    # A qemu that was built without a disassembler lists no instructions.
    return int(process.stdout), max(counts, default=0) or None


def measure_step(source: Source, cpu: Cpu | None, u: Array) -> tuple[int, int | None]:
    """Return the stack bytes (up to 768 KiB) and the longest step's instructions, which are None without `cpu`."""
    return _measure_cached(source, cpu, u.astype(f"{cpu.byte_order if cpu else '='}f8").tobytes())
