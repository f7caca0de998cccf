"""Calls `mode_filters.c`. Each filter keeps its state, so a long run can be processed in chunks that fit the cache."""

from functools import cache
from typing import Any

import numpy as np

from vibroc import csrc
from vibroc.codegen.runtime.toolchain import FFI, load_library
from vibroc.core.signals import Array

_LANE_COUNT = 8  # as in mode_filters.c

FFI.cdef(f"""
    void filter_modes({"void *, " * 3}int, int);
    void filter_columns({"void *, " * 5}int, int, int, int);
""")


@cache
def _load_kernels() -> Any:
    name = "mode_filters.c"
    return load_library({name: csrc.read_source(f"host/{name}")}, name, ["-O3", "-ffp-contract=fast"])


class ModeFilter:
    """x[k + 1] = poles * x[k] + forcing[k], element by element."""

    def __init__(self, poles: Array, initial_state: Array | float = 0.0) -> None:
        self._poles = np.array(poles, complex)
        self._state = np.zeros_like(self._poles) + initial_state

    def filter_chunk(self, forcing: Array) -> Array:
        """Return x, with the shape (samples, modes) of `forcing`, which may be overwritten."""
        rows = np.ascontiguousarray(forcing, complex)
        _load_kernels().filter_modes(*map(FFI.from_buffer, (self._poles, self._state, rows)), *rows.shape)
        return rows


class ColumnFilter:
    """Applies one system with a single input to each of several signals. `residues` has shape (outputs, modes)."""

    def __init__(self, poles: Array, residues: Array, feedthrough: Array, column_count: int) -> None:
        self._poles, self._residues = (np.array(part, complex, order="C") for part in (poles, residues))
        self._feedthrough = feedthrough
        self._state = np.zeros((-(-column_count // _LANE_COUNT), len(poles), 2, _LANE_COUNT))

    def filter_chunk(self, columns: Array) -> Array:
        """Return the responses to `columns`, of shape (samples, columns), with shape (samples, outputs, columns)."""
        vector_count, (output_count, mode_count) = len(self._state), self._residues.shape
        u = np.zeros((len(columns), vector_count * _LANE_COUNT))
        u[:, : columns.shape[1]] = columns
        y = np.ascontiguousarray(u[:, None] * self._feedthrough[:, None])
        buffers = map(FFI.from_buffer, (self._poles, self._residues, self._state, u, y))
        _load_kernels().filter_columns(*buffers, len(u), mode_count, output_count, vector_count)
        return y[..., : columns.shape[1]]
