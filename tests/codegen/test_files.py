"""Writing an export under failures and concurrency, and the build cache."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import control
import numpy as np
import pytest

import vibroc
from vibroc.codegen.export.manifest import find_changed_files, read_manifest
from vibroc.codegen.runtime.toolchain import get_cache_directory

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, symbolic links and POSIX permissions")


@cache
def compile_filter(pole):
    return vibroc.compile(vibroc.convert(control.tf(1, [1, -pole], 1)), np.random.default_rng(0).normal(size=200))


def read_entries(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def directory(tmp_path):
    directory = compile_filter(0.1).export(tmp_path / "mon modèle")
    (directory / "notes.txt").write_text("user")
    return directory


def assert_complete(directory):
    """The directory holds an intact export, the user's file, and no lock file or staging directory."""
    manifest = read_manifest(directory)
    assert find_changed_files(directory, manifest) == []
    assert set(read_entries(directory)) == {*manifest.files, "manifest.json", "notes.txt"}
    assert (directory / "notes.txt").read_text() == "user" and list(directory.parent.iterdir()) == [directory]


def test_the_directory_and_user_files_keep_their_inodes(directory, monkeypatch):
    monkeypatch.chdir(directory)
    paths = directory, directory / "notes.txt"
    inodes = [path.stat().st_ino for path in paths]
    compile_filter(0.2).export(".", "simulink")
    assert_complete(directory)
    assert [path.stat().st_ino for path in paths] == inodes and not (directory / "main.c").exists()


def export_until_killed(compiled, directory, function_name, call_index):
    """Export in a child process that exits without cleanup at a call of `os.<function_name>`."""
    if not (pid := os.fork()):
        calls, function = itertools.count(), getattr(os, function_name)
        try:
            setattr(os, function_name, lambda *args: os._exit(9) if next(calls) == call_index else function(*args))
            compiled.export(directory)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 9


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("function_name", "call_index"), [("fsync", 3), *(("replace", i) for i in range(9))])
def test_another_model_exports_after_two_killed_exports(function_name, call_index, directory):
    old_manifest = (directory / "manifest.json").read_bytes()
    export_until_killed(compile_filter(0.2), directory, function_name, call_index)
    export_until_killed(compile_filter(0.3), directory, "replace", 2)
    assert (directory / "manifest.json").read_bytes() == old_manifest
    compile_filter(0.4).export(directory)
    assert_complete(directory)


@on_linux
def test_a_full_disk_leaves_the_old_files(directory):
    import resource

    old_entries, compiled = read_entries(directory), compile_filter(0.2)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(compiled.source.header) + 1, limits[1]))
    try:
        with pytest.raises(vibroc.DataError, match=r"cannot write .*too large"):
            compiled.export(directory)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_entries(directory) == old_entries


def test_concurrent_exports_are_serialised(directory):
    builds = [compile_filter(pole) for pole in (0.1, 0.2, 0.3, 0.4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda compiled: compiled.export(directory), builds * 3))
    assert_complete(directory)


@on_linux
def test_a_symbolic_link_is_neither_followed_nor_replaced(directory, tmp_path):
    (directory / "rtwmakecfg.m").symlink_to(tmp_path / "elsewhere")
    old_entries = read_entries(directory)
    with pytest.raises(vibroc.DataError, match="not a plain file"):
        compile_filter(0.2).export(directory, "simulink")
    assert read_entries(directory) == old_entries and not (tmp_path / "elsewhere").exists()


@on_linux
def test_the_cache_is_private_even_in_a_shared_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("VIBROC_CACHE", str(tmp_path))
    tmp_path.chmod(0o1777)
    private = get_cache_directory()
    assert private.parent == tmp_path and private.stat().st_mode & 0o777 == 0o700
    private.chmod(0o777)
    with pytest.raises(vibroc.BuildError, match="other users have access"):
        get_cache_directory()


def test_processes_share_a_cache(tmp_path):
    code = """import ctypes
from vibroc.codegen.runtime.toolchain import build_library
for i in range(3):
    assert ctypes.CDLL(str(build_library({"f.c": "int f(void) { return %d; }" % i}, "f.c", []))).f() == i"""
    cache = tmp_path / "mon cache é"
    processes = [
        subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"VIBROC_CACHE": str(cache)}) for _ in "ab"
    ]
    assert [process.wait() for process in processes] == [0, 0] and len(list(cache.iterdir())) == 3
