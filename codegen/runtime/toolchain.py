"""Finds a C compiler, runs it, and caches the libraries that it builds."""

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cffi
import platformdirs

from vibroc.core.atomic_write import write_atomically
from vibroc.core.errors import BuildError, DataError

FFI = cffi.FFI()  # each module declares its own C functions with FFI.cdef
ON_X86 = platform.machine().lower() in ("x86_64", "amd64")
NATIVE_FLAGS = ("-march=native",) if ON_X86 else ()


def find_zig() -> tuple[str, ...] | None:
    return (sys.executable, "-m", "ziglang", "cc") if importlib.util.find_spec("ziglang") else None


def find_compiler() -> tuple[str, ...]:
    """Return the command in CC, or else the first of cc, gcc, clang and ziglang."""
    if configured := os.environ.get("CC", "").strip():
        command = (configured,) if shutil.which(configured) else tuple(shlex.split(configured))
        if not shutil.which(command[0]):
            raise BuildError(f"the C compiler named in CC, {configured!r}, was not found")
        return command
    installed = ((name,) for name in ("cc", "gcc", "clang") if shutil.which(name))
    if compiler := next(installed, None) or find_zig():
        return compiler
    raise BuildError("no C compiler was found: install gcc or clang, or run `pip install ziglang`")


def run_compiler(command: Sequence[str], directory: Path | str) -> str:
    """Run `command` in `directory` and return its standard output, or raise `BuildError`."""
    try:
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace", input="")
    except OSError as error:
        raise BuildError(f"cannot run the C compiler {command[0]}: {error.strerror}") from error
    if process.returncode:
        lines = process.stderr.strip().splitlines() or [f"exit status {process.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        raise BuildError(f"the C compiler {command[0]} failed: {cause}")
    return process.stdout


@cache
def describe_compiler(compiler: tuple[str, ...]) -> str:
    """Return the predefined macros, which identify the compiler's version and the CPU features that it uses."""
    macros = run_compiler([*compiler, *NATIVE_FLAGS, "-dM", "-E", "-x", "c", os.devnull], tempfile.gettempdir())
    return "\n".join(sorted(macros.splitlines()))


def _is_private(directory: Path) -> bool:
    if sys.platform == "win32":  # where the user's own directories are private already
        return True
    status = directory.lstat()
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def get_cache_directory() -> Path:
    """Return a directory that only this user can access, since it holds executable code and model weights."""
    directory = Path(os.path.realpath(os.environ.get("VIBROC_CACHE") or platformdirs.user_cache_dir("vibroc")))
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(directory):
            directory /= f"user-{os.geteuid()}"
            directory.mkdir(mode=0o700, exist_ok=True)
        cause = None if _is_private(directory) else "other users have access to it"
    except OSError as error:
        cause = error.strerror or str(error)
    if cause:
        raise BuildError(f"cannot use {directory} as the build cache ({cause}): set VIBROC_CACHE")
    return directory


def build_library(sources: Mapping[str, str], main: str, flags: Sequence[str]) -> Path:
    """Return the path of a shared library built from the file `main` of `sources`. Builds are cached."""
    compiler = find_compiler()
    command = [*compiler, "-shared", "-fPIC", *NATIVE_FLAGS, main, *flags]
    key = hashlib.sha256("\0".join([describe_compiler(compiler), *command, *sources, *sources.values()]).encode())
    library = get_cache_directory() / (key.hexdigest()[:32] + (".dll" if sys.platform == "win32" else ".so"))
    if not library.exists():
        try:
            with tempfile.TemporaryDirectory() as directory, write_atomically(library) as temporary_path:
                for name, text in sources.items():
                    Path(directory, name).write_text(text, encoding="utf-8")
                run_compiler([*command, "-o", "built" + library.suffix], directory)
                shutil.copyfile(Path(directory, "built" + library.suffix), temporary_path)
        except DataError:
            if not library.exists():  # Windows will not replace one that another process built and loaded meanwhile
                raise
    return library


def load_library(sources: Mapping[str, str], main: str, flags: Sequence[str]) -> Any:
    """Build the file `main` of `sources`, unless it is cached, and return its functions that `FFI` declares."""
    try:
        return FFI.dlopen(str(build_library(sources, main, flags)))
    except OSError as error:
        cause = str(error).partition(".  ")[0]
        raise BuildError(f"{cause}. If it is damaged, delete it, or set VIBROC_CACHE to another directory") from error
