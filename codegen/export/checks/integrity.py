"""Verifies an exported directory: its files, and its C on each platform."""

import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from vibroc.codegen.export.boards import BOARDS, Board, look_up_board
from vibroc.codegen.export.checks.platforms import Platform, PlatformBuild, select_platforms
from vibroc.codegen.export.checks.report import Check, create_check
from vibroc.codegen.export.directory import Export
from vibroc.codegen.export.manifest import find_changed_files
from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.quantise.calibration import select_excerpt
from vibroc.codegen.verify import equality
from vibroc.core.errors import BuildError, VerificationError
from vibroc.core.signals import Array


def _create_board_platform(board: Board) -> Platform:
    cpu = board.cpu
    return Platform(board.name, cpu.compiler, f"{cpu.flags} -static", cpu.emulator, cpu.byte_order, not cpu.fast_math)


def _resolve_platforms(on: str | Sequence[str]) -> list[Platform]:
    """As `select_platforms`, and also a board by name or all "boards", each on an emulated CPU."""
    selected: list[Platform] = []
    for name in ",".join([on] if isinstance(on, str) else on).split(","):
        boards = list(BOARDS.values()) if name.strip() == "boards" else list(filter(None, [look_up_board(name)]))
        selected += list(map(_create_board_platform, boards)) or select_platforms(name)
    return list(dict.fromkeys(selected))


def check_directory(export: Export, on: str | Sequence[str] = "host", runs: Sequence[Array] = ()) -> list[Check]:
    """Build the directory's own sources on each platform, and run the golden vectors, `runs` and stress vectors."""
    platforms = _resolve_platforms(on)
    runs = runs or select_excerpt(export.runs, int(np.clip(2e8 / export.program.multiply_adds, 256, 8192)), 1)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        checks = list(pool.map(lambda platform: _check_platform(export, platform, runs), platforms))
    if all(check.status == "not applicable" for check in checks):
        checks = [Check(check.name, "not run", check.detail) for check in checks]
    changed = find_changed_files(export.directory, export.manifest)
    detail = f"changed or missing: {', '.join(changed)}" if changed else "every hash matches the manifest"
    return [*checks, create_check("files", not changed, detail)]


def _check_platform(export: Export, platform: Platform, runs: Sequence[Array]) -> Check:
    if not get_format(export.program).is_integer and not platform.ieee_float:
        return Check(
            platform.name, "not applicable", f"{export.program.format} is exact only where each operation is rounded"
        )
    compiler = platform.find_command()
    if compiler is None:
        return Check(platform.name, "not run", f"it needs {' and '.join(platform.tools)}")
    with tempfile.TemporaryDirectory() as build_directory:
        try:
            executable = PlatformBuild(export, platform, compiler, Path(build_directory))
            _check_golden_vectors(export, executable)
            if export.has_legacy_supervisor:
                detail = "the golden vectors match (an earlier safety supervisor, so not compared with the interpreter)"
            else:
                comparison = equality.check_equality(export.program, executable.trace, runs, 4)
                comparison.raise_on_failure()
                detail = f"0 of {comparison.compared_bits:,} bits differ"
            if executable.selftest_result:
                raise VerificationError(f"the C self-test fails at sample {executable.selftest_result - 1}")
        except (BuildError, VerificationError) as error:
            return Check(platform.name, "failed", str(error))
    return Check(platform.name, "passed", f"{detail}; the self-test passes")


def _check_golden_vectors(export: Export, executable: PlatformBuild) -> None:
    u, expected = export.read_golden_vectors()
    y = executable.trace(u).y
    if len(mismatches := np.argwhere(equality.count_differing_bits(y, expected))):
        sample, output = mismatches[0]
        raise VerificationError(
            f"the C differs from the golden vectors at sample {sample} "
            f"in output {export.program.outputs[output].name!r}: "
            f"{float(y[sample, output])!r}, not {float(expected[sample, output])!r}"
        )
