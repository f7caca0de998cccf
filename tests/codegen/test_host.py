"""What the host adds around the exported C: batches, threads, and the cache of compiled results."""

from copy import replace

import networks
import numpy as np
import pytest

import vibroc
from vibroc.codegen import library
from vibroc.codegen.quantise import search
from vibroc.codegen.runtime import interpreter, toolchain
from vibroc.codegen.runtime.toolchain import get_cache_directory

U = np.random.default_rng(0).normal(size=(1000, 1))


def create_perceptron(seed=0):
    return vibroc.convert(networks.create_random_network(lambda: networks.create_mlp(12, 9, 1), seed), 1e-3, 12)


@pytest.fixture(scope="module")
def compiled():
    return vibroc.compile(create_perceptron(), U)


@pytest.mark.parametrize("core_count", [1, 3])
def test_batches_and_threads_give_the_outputs_flags_and_state_of_single_steps(compiled, core_count, monkeypatch):
    monkeypatch.setattr(library, "THREAD_MULTIPLY_ADDS", 1000)
    monkeypatch.setattr(library, "_count_cores", lambda: core_count)
    u = U.copy()
    u[[5, 330, 333, 990]], u[[331, 667]] = np.nan, 1e6  # some of them at the boundaries between threads
    record = compiled.library.create_state()
    record["invalid_steps"] = 10
    y, flags = compiled.library.run(record, u)
    state, expected, expected_flags = interpreter.run_program(compiled.program, u)
    assert compiled.source.batch and np.array_equal(y, expected) and np.array_equal(flags, expected_flags)
    assert np.array_equal(compiled.library.layout.flatten_records(record)[0], state)
    assert (record["invalid_steps"], record["saturated_steps"]) == (14, np.count_nonzero(flags & 5))


def test_verify_detects_incorrect_batch_function(compiled):
    broken = vibroc.compile(compiled.model)
    corrupted = replace(
        compiled.source, batch=compiled.source.batch.replace("(physical, in);", "(physical, in) | (k == 7);")
    )
    broken.library = library.Library(compiled.program, corrupted)
    with pytest.raises(vibroc.VerificationError, match="in batches"):
        broken.verify()


class SearchCalled(Exception):
    pass


@pytest.fixture
def forbid_search(compiled, monkeypatch):
    def raise_search_called(*_):
        raise SearchCalled

    monkeypatch.setattr(search, "quantise_program", raise_search_called)


def test_cached_compile_gives_an_identical_export(compiled, forbid_search, tmp_path):
    cached = vibroc.compile(create_perceptron(), U.copy())
    assert (cached.source, cached.snr_db) == (compiled.source, compiled.snr_db)
    first, second = (executable.export(tmp_path / name) for executable, name in [(compiled, "a"), (cached, "b")])
    assert (first / "manifest.json").read_bytes() == (second / "manifest.json").read_bytes()


@pytest.mark.parametrize(
    "compile_variant",
    [
        lambda: vibroc.compile(create_perceptron(seed=1), U),
        lambda: vibroc.compile(create_perceptron(), np.r_[U[:-1], [[0.0]]]),
        lambda: vibroc.compile(create_perceptron(), [U[:500], U[500:]]),
        lambda: vibroc.compile(create_perceptron(), U, min_snr_db=61),
        lambda: vibroc.compile(create_perceptron(), U, format="float32"),
    ],
)
def test_cache_misses_when_an_argument_changes(forbid_search, compile_variant):
    with pytest.raises(SearchCalled):
        compile_variant()


def test_damaged_cache_entry_is_recomputed(compiled):
    for entry in get_cache_directory().glob("*.vbm"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert vibroc.compile(create_perceptron(), U).source == compiled.source


def test_missing_compiler_is_named_in_the_error(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", "missing-cc")
    with pytest.raises(vibroc.BuildError, match="named in CC, 'missing-cc', was not found"):
        toolchain.find_compiler()
    monkeypatch.delenv("CC")
    monkeypatch.setattr(toolchain, "find_zig", lambda: None)
    with pytest.raises(vibroc.BuildError, match="no C compiler was found"):
        toolchain.find_compiler()
