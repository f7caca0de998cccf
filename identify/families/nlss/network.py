"""A linear modal core with a small network in its feedback, as one vector of parameters.

    h = network(x, u)        x' = diag(poles) x + B u + W h + b        y = C x + D u + V h + c

The poles cannot leave the unit circle and every unit is bounded, so a bounded input gives a bounded output. That does
not exclude a limit cycle, which the admission test detects.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.lowering.state_space import ModalStates
from vibroc.core.modal_form import ModalForm
from vibroc.core.signals import Array
from vibroc.identify.families.lanes import LaneKernel

_CUBE_LIMIT = 32.0  # as in adjoint.c


@dataclass(frozen=True)
class Layer:
    """The first `cube_count` units are cubic. The others are tanh if `has_tanh`, and otherwise linear."""

    width: int
    has_tanh: bool = True
    cube_count: int = 0


@dataclass(frozen=True)
class _Block:
    """A matrix from one part of a step's row of signals to another."""

    target_offset: int
    row_count: int
    source_offset: int
    column_count: int
    layer: Layer = field(default=Layer(0, has_tanh=False))

    @property
    def size(self) -> int:
        return self.row_count * self.column_count


class Network(LaneKernel):
    """The states are the real parts of all modes, then the imaginary parts of the complex ones.

    Parameters are scaled so that a change of 1 in any of them is large. A pole's decay rate stays above the lower of
    `min_decay_rate` and half of its initial value.
    """

    def __init__(
        self, poles: Array, input_count: int, output_count: int, layers: Sequence[Layer], min_decay_rate: float
    ) -> None:
        self.poles, self.layers = poles, layers
        self._complex_modes = np.flatnonzero(poles.imag)
        self._mode_of_state = np.concatenate([np.arange(len(poles)), self._complex_modes])
        n = len(self._mode_of_state)
        partners = np.arange(n)
        partners[self._complex_modes], partners[len(poles) :] = np.arange(len(poles), n), self._complex_modes
        constant, widths = n + input_count, [layer.width for layer in layers]
        offsets = (constant + 1 + np.cumsum([0, *(layer.width + layer.cube_count for layer in layers)])).tolist()
        next_state = offsets[-1]
        self.blocks = {"layer 0": _Block(offsets[0], widths[0], 0, constant + 1, layers[0])}
        for i in range(1, len(layers)):
            self.blocks[f"bias {i}"] = _Block(offsets[i], widths[i], constant, 1)
            source_offset = offsets[i] - widths[i - 1]
            self.blocks[f"layer {i}"] = _Block(offsets[i], widths[i], source_offset, widths[i - 1], layers[i])
        self.blocks["feedback"] = _Block(next_state, n + output_count, next_state - widths[-1], widths[-1])
        self.blocks["input"] = _Block(next_state, n, n, input_count + 1)
        self.blocks["output"] = _Block(next_state + n, output_count, 0, constant + 1)
        sizes = [block.size for block in self.blocks.values()]
        self._block_offsets = dict(zip(self.blocks, np.cumsum([0, *sizes]).tolist()))
        self.parameter_count = n + sum(sizes)
        table = [
            (b.target_offset, b.row_count, b.source_offset, b.column_count, 2 * n + self._block_offsets[name])
            for name, b in self.blocks.items()
        ]
        activations = [(block.layer.cube_count, block.layer.has_tanh) for block in self.blocks.values()]
        super().__init__(
            [n, input_count, output_count, next_state + n + output_count, len(table)],
            np.hstack([table, activations]),
            partners,
        )
        self._initial_rates = -np.log(np.abs(poles))
        self._min_rates = np.minimum(min_decay_rate, self._initial_rates / 2)
        self._scales = np.ones(self.parameter_count)
        # The response to a resonant force grows with the decay time, and that to a broadband one with its square root.
        loss = (1 - np.abs(poles))[self._mode_of_state, None]
        self.get_block(self._scales, "feedback")[:n] = loss
        self.get_block(self._scales, "input")[:] = np.sqrt(loss)

    def get_block(self, vector: Array, name: str) -> Array:
        """Return a view of one block of a parameter vector."""
        block, start = self.blocks[name], self.state_count + self._block_offsets[name]
        return vector[start : start + block.size].reshape(block.column_count, block.row_count).T

    def get_matrix(self, parameters: Array, name: str) -> Array:
        """Return the weights of one block, without the parameter scaling."""
        return self.get_block(parameters, name) * self.get_block(self._scales, name)

    def set_matrix(self, parameters: Array, name: str, matrix: Array) -> None:
        self.get_block(parameters, name)[:] = matrix / self.get_block(self._scales, name)

    def _compute_excess_rates(self, parameters: Array) -> Array:
        """Return each decay rate less its minimum."""
        return (self._initial_rates - self._min_rates) * np.exp(np.minimum(parameters[: len(self.poles)], 8))

    def compute_poles(self, parameters: Array) -> Array:
        angles, modes = np.zeros(len(self.poles)), self._complex_modes
        angles[modes] = self._initial_rates[modes] * parameters[len(self.poles) : self.state_count]
        rates = self._min_rates + self._compute_excess_rates(parameters)
        return self.poles / np.abs(self.poles) * np.exp(1j * angles - rates)

    def pack_weights(self, parameters: Array) -> Array:
        poles = self.compute_poles(parameters)
        state_matrix = [poles.real[self._mode_of_state], -poles.imag, poles.imag[self._complex_modes]]
        return np.concatenate([*state_matrix, (parameters * self._scales)[self.state_count :]], dtype=np.float32)

    @np.errstate(all="ignore")  # a chaotic model overflows its gradient, and the caller checks for that
    def apply_chain_rule(self, parameters: Array, gradients: Array) -> Array:
        n, mode_count, modes = self.state_count, len(self.poles), self._complex_modes
        by_pole = gradients[..., :mode_count] - 1j * gradients[..., n : n + mode_count]
        by_pole[..., modes] += gradients[..., mode_count:n] + 1j * gradients[..., n + mode_count : 2 * n]
        by_log_pole = by_pole * self.compute_poles(parameters).conj()
        parts = [
            -by_log_pole.real * self._compute_excess_rates(parameters),
            (by_log_pole.imag * self._initial_rates)[..., modes],
            gradients[..., 2 * n :] * self._scales[n:],
        ]
        return np.concatenate(parts, axis=-1)

    def _combine_states(self, rows: Array) -> Array:
        """Return one complex row for each mode, given one real row for each state."""
        result = rows[: len(self.poles)].astype(complex)
        result[self._complex_modes] += 1j * rows[len(self.poles) :]
        return result

    def lower_network(self, parameters: Array, limits: Array, builder: Builder, inputs: Sequence[Ref]) -> Ref:
        """Add the model to a program, and return its output. `limits`, one for each signal, saturate the cubes."""
        n = self.state_count
        feedback, input_matrix, output_matrix, first_layer = (
            self.get_matrix(parameters, name) for name in ("feedback", "input", "output", "layer 0")
        )
        builder.layer = "modes"
        b = self._combine_states(np.hstack([input_matrix[:, :-1], feedback[:n], input_matrix[:, -1:]]))
        c = self._combine_states(np.vstack([first_layer[:, :n], output_matrix[:, :n]]).T).conj().T
        states = ModalStates(builder, ModalForm(self.compute_poles(parameters), b, c))

        def make_terms(weights: Array, sources: Sequence[Ref]) -> list[tuple[ArrayLike, Ref]]:
            return list(zip(np.split(weights, np.cumsum([ref.size for ref in sources])[:-1], axis=1), sources))

        def select_rows(terms: Sequence[tuple[ArrayLike, Ref]], rows: slice) -> list[tuple[ArrayLike, Ref]]:
            return [(np.asarray(weights)[rows], source) for weights, source in terms]

        hidden: list[Ref] = []
        for index, layer in enumerate(self.layers):
            builder.layer = f"hidden layer {index + 1}"
            if index:
                terms = make_terms(self.get_matrix(parameters, f"layer {index}"), hidden)
                bias = self.get_matrix(parameters, f"bias {index}")[:, 0]
            else:
                terms = select_rows(states.output_terms, slice(layer.width)) + make_terms(first_layer[:, n:-1], inputs)
                bias = first_layer[:, -1]
            hidden, cubic_rows, other_rows = [], slice(layer.cube_count), slice(layer.cube_count, None)
            if layer.cube_count < layer.width:
                z = builder.add_linear(select_rows(terms, other_rows), bias[other_rows])
                hidden.append(builder.add_lookup("tanh", z) if layer.has_tanh else z)
            if layer.cube_count:
                limit = np.clip(limits[self.blocks[f"layer {index}"].target_offset :][cubic_rows], 1e-9, _CUBE_LIMIT)
                z = builder.add_linear(select_rows(terms, cubic_rows), bias[cubic_rows])
                z = builder.add_clamp(z, -limit, limit)
                hidden.append(builder.add_product(builder.add_product(z, z), z))
        builder.layer = "read-out"
        terms = select_rows(states.output_terms, slice(len(first_layer), None))
        terms += make_terms(output_matrix[:, n:-1], inputs) + make_terms(feedback[n:], hidden)
        y = builder.add_linear(terms, output_matrix[:, -1])
        builder.layer = "modes"
        states.connect_inputs([*inputs, *hidden])
        return y
