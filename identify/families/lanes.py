"""Calls `adjoint.c`, which simulates a network and back-propagates through it, for one run in each SIMD lane."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vibroc import csrc
from vibroc.codegen.runtime.toolchain import FFI, load_library
from vibroc.core.signals import Array

STATE_STRIDE = 16  # steps from one stored state to the next: CHUNK in adjoint.c
MAX_TAPE_BYTES = 24 << 20  # beyond this, computing the rows again is faster than reading them from memory
_ALIGNMENT_BYTES = 64

FFI.cdef(f"""
    int get_lane_count(void);
    void record_signals({"void *, " * 7}int);
    void simulate_network({"void *, " * 8}int, int);
    void propagate_adjoint({"void *, " * 10}int, int);
""")


@cache
def _load_kernels() -> Any:
    return load_library({"adjoint.c": csrc.read_source("host/adjoint.c")}, "adjoint.c", ["-O3", "-ffp-contract=fast"])


def get_lane_count() -> int:
    """Return the number of runs that the C simulates at once: 16 with AVX-512, and otherwise 8."""
    return int(_load_kernels().get_lane_count())


def allocate_lanes(*shape: int) -> Array:
    """Return an uninitialised float32 array of shape (*shape, lanes), in which no SIMD vector crosses a cache line."""
    size = int(np.prod(shape)) * get_lane_count()
    buffer = np.empty(size + _ALIGNMENT_BYTES // 4, np.float32)
    offset = -buffer.ctypes.data % _ALIGNMENT_BYTES // 4
    return buffer[offset : offset + size].reshape(*shape, get_lane_count())


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The inputs and outputs of a simulation, and its state at every multiple of `STATE_STRIDE` steps."""

    u: Array
    y: Array
    states: Array
    rows: Array  # the signals of every step, or of the last chunk only


class LaneKernel(ABC):
    """A network as `adjoint.c` reads it. The last axis of every array of signals holds the SIMD lanes.

    `shape` holds the numbers of states, inputs, outputs, signals in a row, and blocks.
    """

    def __init__(self, shape: list[int], blocks: ArrayLike, partners: ArrayLike) -> None:
        self.state_count, self.input_count, self.output_count, self.row_size, _ = shape
        self._description = [np.array(part, np.intc) for part in (shape, blocks, partners)]

    @abstractmethod
    def pack_weights(self, parameters: Array) -> Array:
        """Return the weights in the layout that the C reads."""

    @abstractmethod
    def apply_chain_rule(self, parameters: Array, gradients: Array) -> Array:
        """Convert gradients by the packed weights to gradients by the parameters, along the last axis."""

    def _call_kernel(self, name: str, arrays: Sequence[Array], *counts: int) -> None:
        getattr(_load_kernels(), name)(*map(FFI.from_buffer, (*self._description, *arrays)), *counts)

    def simulate_lanes(self, weights: Array, x: Array, u: Array) -> Trajectory:
        """Simulate from the state `x`."""
        y, states = allocate_lanes(len(u), self.output_count), allocate_lanes(len(u) // STATE_STRIDE + 2, len(x))
        keeps_rows = len(u) * self.row_size * u.shape[2] * u.itemsize <= MAX_TAPE_BYTES
        states[0], rows = x, allocate_lanes(len(u) if keeps_rows else STATE_STRIDE, self.row_size)
        self._call_kernel("simulate_network", (weights, states, u, y, rows), len(u), keeps_rows)
        return Trajectory(u, y, states[: -(-len(u) // STATE_STRIDE)], rows)

    def record_signals(self, weights: Array, trajectory: Trajectory, span: slice) -> Array:
        """Return the row of signals of each step in `span`, which starts at a multiple of `STATE_STRIDE`."""
        u, x = trajectory.u[span], trajectory.states[span.start // STATE_STRIDE]
        rows = allocate_lanes(len(u), self.row_size)
        self._call_kernel("record_signals", (weights, x, u, rows), len(u))
        return rows

    def propagate_adjoint(self, weights: Array, output_adjoint: Array, trajectory: Trajectory) -> Array:
        """Return the gradient of sum(output_adjoint * trajectory.y), with shape (lanes, weights)."""
        gradient, scratch = allocate_lanes(len(weights)), allocate_lanes(STATE_STRIDE + 1, self.row_size)
        gradient[:] = 0
        arrays = weights, trajectory.states, trajectory.u, trajectory.rows, output_adjoint, gradient, scratch
        self._call_kernel("propagate_adjoint", arrays, len(output_adjoint), len(trajectory.rows) == len(output_adjoint))
        return gradient.T
