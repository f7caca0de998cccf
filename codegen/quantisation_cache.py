"""Keeps the results of quantisation in the build cache. An entry is an archive, validated like any model file."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from vibroc import core, csrc
from vibroc.codegen.formats.validation import validate_program
from vibroc.codegen.ir.program import Program
from vibroc.codegen.model import storage
from vibroc.codegen.quantise.calibration import Calibration
from vibroc.codegen.runtime.toolchain import describe_compiler, find_compiler, get_cache_directory
from vibroc.core.atomic_write import write_atomically
from vibroc.core.errors import ModelError, VibrocError
from vibroc.core.signals import Array


@dataclass(frozen=True, eq=False)
class Quantisation:
    calibration: Calibration
    program: Program
    snr_db: float


@cache
def _hash_compiler_sources() -> bytes:
    """Return a digest of vibroc's compiler, and of the versions of the libraries that it calculates with."""
    directories = (Path(module).parent for module in (__file__, core.__file__, csrc.__file__))
    paths = sorted(path for directory in directories for path in directory.rglob("*.*") if path.suffix != ".pyc")
    versions = f"{np.__version__} {metadata.version('scipy')}".encode()
    return hashlib.sha256(b"\0".join([versions, *(path.read_bytes() for path in paths)])).digest()


def get_or_compute(key: Any, recorded_runs: Sequence[Array], compute: Callable[[], Quantisation]) -> Quantisation:
    """Return `compute()`, which must depend only on `key` and `recorded_runs`. The cache stores neither."""
    digest = hashlib.sha256(_hash_compiler_sources() + describe_compiler(find_compiler()).encode())
    try:
        digest.update(storage.pack_archive([key, [run.shape for run in recorded_runs]]))
    except ModelError:  # too large for an archive
        return compute()
    for run in recorded_runs:
        digest.update(np.ascontiguousarray(run, np.float64).data)
    path = get_cache_directory() / f"{digest.hexdigest()[:32]}.vbm"

    def restore_entry(entry: Quantisation) -> Quantisation:
        calibration = replace(entry.calibration, recorded_runs=tuple(recorded_runs))
        return Quantisation(calibration, validate_program(entry.program), entry.snr_db)

    with suppress(ModelError):  # missing or damaged
        return storage.unpack_archive(path, Quantisation, restore_entry)
    result = compute()
    entry = replace(result, calibration=replace(result.calibration, recorded_runs=()))
    with suppress(VibrocError), write_atomically(path) as temporary_path:  # a full disk only loses the entry
        temporary_path.write_bytes(storage.pack_archive(entry))
    return result
