"""Shared libraries of vibroc's C and of its peers. Builds are kept in the case's directory."""

import ctypes
import hashlib
import subprocess
from pathlib import Path

import numpy as np

SOURCE_DIRECTORY = Path(__file__).parent


def get_vibroc_flags(march):
    return {
        "best": f"-O2 -march={march}",  # as vibroc.compile builds it
        "SSE4.1": "-O2 -march=sandybridge -mno-avx",
        "SSE2": "-O2",
        "plain": "-O2 -DVIBROC_PORTABLE",
    }


def build_library(directory, files, compiler, flags):
    """Return a shared library from the C files of `files`, built once."""
    path = directory / (hashlib.sha256(repr((files, compiler, flags)).encode()).hexdigest()[:16] + ".so")
    if not path.exists():
        for name, text in files.items():
            (directory / name).write_text(text)
        sources = [name for name in files if name.endswith((".c", ".cpp"))]
        options = [*flags.split(), "-fPIC", "-fno-semantic-interposition", "-c"]
        subprocess.run([compiler, *options, *sources], cwd=directory, check=True)
        # Linking separately keeps -ffast-math from changing this process's floating-point mode.
        objects = [Path(name).with_suffix(".o") for name in sources]
        subprocess.run([compiler, "-shared", "-Wl,-Bsymbolic", *objects, "-o", path, "-lm"], cwd=directory, check=True)
    return ctypes.CDLL(str(path))


def call_kernel(function, u, samples):
    """Return what `function(u, y, samples)` writes to y."""
    return run_into(function, u, np.empty(samples, u.dtype), samples)


def run_into(function, u, y, samples):
    function(ctypes.c_void_p(u.ctypes.data), ctypes.c_void_p(y.ctypes.data), samples)
    return y


def build_vibroc(compiled, directory, flags):
    """Return a library of the exported source and the loops of loop.c."""
    return build_library(
        directory, compiled.source.files | {"loop.c": (SOURCE_DIRECTORY / "loop.c").read_text()}, "gcc", flags
    )
