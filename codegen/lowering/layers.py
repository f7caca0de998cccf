"""Lowering of network layers. Recurrent weights are stacked by gate in torch's order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.core.signals import Array

MAX_NORMALISED_VARIANCE = 2.0**30
MIN_SOFTPLUS_THRESHOLD = 15  # torch switches to the identity above a threshold; from here on the two agree
_STAGE_VARIANCE_RATIO = 32  # half the domain of "rsqrt_complement", which leaves headroom for the error of a stage
# The arguments of `add_activation`: (function, alpha, beta).
ActivationSpec = tuple[str, float, float]


def add_activation(builder: Builder, function: str, x: Ref, alpha: float = 1.0, beta: float = 1.0) -> Ref:
    """Add an elementwise function of `x`. `alpha` and `beta` have the meanings that they have in ONNX."""
    match function:
        case "identity":
            return x
        case "affine":
            return builder.add_linear([(alpha, x)], beta)
        case "relu":
            return builder.add_clamp(x, low=0.0)
        case "leaky_relu" | "elu" if function == "leaky_relu" or alpha != 1:
            base = x if function == "leaky_relu" else builder.add_lookup("elu", x)
            return builder.add_linear([(alpha, base), (1 - alpha, builder.add_clamp(x, low=0.0))])
        case "hard_sigmoid":
            return builder.add_clamp(builder.add_linear([(alpha, x)], beta), 0.0, 1.0)
        case "scaled_tanh":
            return builder.add_linear([(alpha, builder.add_lookup("tanh", builder.add_linear([(beta, x)])))])
        case "softplus":
            return builder.add_linear([(1.0, builder.add_lookup("softplus_shifted", x))], np.log(2))
    return builder.add_lookup(function, x)


def add_layer_norm(builder: Builder, x: Ref, epsilon: float) -> Ref:
    """Add (x - mean) / sqrt(variance + epsilon), which is exact up to `MAX_NORMALISED_VARIANCE`.

    No table can resolve 1 / sqrt over that range. So sqrt(epsilon) is appended to the centred vector, which is then
    scaled to unit length in stages. Each stage limits the squared length to 1/32 of the previous limit. A positive
    gain does not change the direction, so only the table of the last stage needs to be accurate.
    """
    size = x.size
    mean = builder.add_linear([(np.full((1, size), 1 / size), x)])
    centring = np.eye(size + 1, size) / np.sqrt(size * epsilon)
    terms = [(centring, x), (-centring.sum(axis=1, keepdims=True), mean)]
    vector = builder.add_linear(terms, np.eye(size + 1)[-1])
    stage_count = int(np.ceil(np.log(MAX_NORMALISED_VARIANCE / epsilon) / np.log(_STAGE_VARIANCE_RATIO)))
    for stage in reversed(range(max(stage_count, 1))):
        weights = np.full((1, size + 1), float(_STAGE_VARIANCE_RATIO) ** -stage)
        excess = builder.add_linear([(weights, builder.add_product(vector, vector))], -1.0)
        gain = builder.add_linear([(-np.ones((size + 1, 1)), builder.add_lookup("rsqrt_complement", excess))], 1.0)
        vector = builder.add_linear([(1.0, builder.add_product(vector, gain))])
    return builder.add_linear([(np.sqrt(size), vector.slice_elements(0, size))])


@dataclass(frozen=True)
class Cell:
    """One recurrent layer. The gates are (r, z, n) for a GRU and (i, f, g, o) for an LSTM."""

    kind: str  # "gru", "gru_reset_first", "lstm", "tanh" or "relu"
    input_weights: Array
    state_weights: Array
    input_bias: Array
    state_bias: Array
    initial: tuple[ArrayLike, ArrayLike] = (0.0, 0.0)  # the hidden state, and an LSTM's cell state
    activations: tuple[ActivationSpec, ...] = ()  # in place of the standard ones, in ONNX's order

    @property
    def size(self) -> int:
        return int(self.state_weights.shape[1])

    @property
    def state_count(self) -> int:
        return 2 if self.kind == "lstm" else 1

    @property
    def parameters(self) -> tuple[Array, ...]:
        return self.input_weights, self.state_weights, self.input_bias, self.state_bias

    def get_gate_rows(self, *gates: int) -> list[int]:
        return [gate * self.size + row for gate in gates for row in range(self.size)]

    def add_gate_inputs(self, builder: Builder, x: Ref, h: Ref, *gates: int, gain: float = 1.0) -> Ref:
        """Add the arguments of the activations of `gates`."""
        rows = self.get_gate_rows(*gates)
        # A large x comes from the previous layer. With the state term first, the CPU overlaps the two layers.
        terms = [(gain * self.state_weights[rows], h), (gain * self.input_weights[rows], x)]
        return builder.add_linear(
            terms[:: -1 if x.size < h.size else 1], gain * (self.input_bias + self.state_bias)[rows]
        )

    def apply_activation(self, builder: Builder, index: int, standard_function: str, x: Ref) -> Ref:
        function, alpha, beta = self.activations[index] if self.activations else (standard_function, 1.0, 1.0)
        return add_activation(builder, function, x, alpha, beta)


def add_recurrent_cell(builder: Builder, cell: Cell, x: Ref, start_sample: int = 0) -> tuple[Ref, ...]:
    """Add `cell` with its states, and return its new hidden state and, for an LSTM, its new cell state.

    The states keep their initial values until sample `start_sample`.
    """
    states = [builder.add_state(cell.size, initial=initial) for initial in cell.initial[: cell.state_count]]
    next_states = add_cell_step(builder, cell, x, states)
    if start_sample:
        one = builder.add_linear([(0.0, builder.input.slice_elements(0, 1))], 1.0)
        has_started = builder.add_linear([(np.ones((cell.size, 1)), builder.add_delay(one, start_sample))])
    for state, value, initial in zip(states, next_states, cell.initial):
        if start_sample:
            change = builder.add_product(has_started, builder.add_linear([(1.0, value)], -np.asarray(initial)))
            value = builder.add_linear([(1.0, change)], initial)
        builder.set_next_state(state, value)
    return next_states


def add_cell_step(builder: Builder, cell: Cell, x: Ref, states: Sequence[Ref]) -> tuple[Ref, ...]:
    """Add the state update of `cell`, and return the successors of `states`."""
    if cell.kind == "lstm":
        return _add_lstm_step(builder, cell, x, *states)
    if cell.kind.startswith("gru"):
        return (_add_gru_step(builder, cell, x, states[0]),)
    return (cell.apply_activation(builder, 0, cell.kind, cell.add_gate_inputs(builder, x, states[0], 0)),)


def _add_gru_step(builder: Builder, cell: Cell, x: Ref, h: Ref) -> Ref:
    # sigmoid(a) = (1 + tanh(a / 2)) / 2. In fixed point that halves the rounding error of the gate and its product.
    uses_tanh_reset = cell.kind == "gru" and not cell.activations
    reset_input = cell.add_gate_inputs(builder, x, h, 0, gain=0.5 if uses_tanh_reset else 1.0)
    reset = cell.apply_activation(builder, 0, "tanh" if uses_tanh_reset else "sigmoid", reset_input)
    if cell.kind == "gru_reset_first":
        update_input = cell.add_gate_inputs(builder, x, h, 1)
        candidate_input = cell.add_gate_inputs(builder, x, builder.add_product(reset, h), 2)
    else:
        rows = cell.get_gate_rows(2)
        projected = builder.add_linear([(cell.state_weights[rows], h)], cell.state_bias[rows])
        update_input = cell.add_gate_inputs(builder, x, h, 1)
        gated = builder.add_product(reset, projected)
        terms = [(0.5, projected), (0.5, gated)] if uses_tanh_reset else [(1.0, gated)]
        candidate_input = builder.add_linear([(cell.input_weights[rows], x), *terms], cell.input_bias[rows])
    update = cell.apply_activation(builder, 0, "sigmoid", update_input)
    candidate = cell.apply_activation(builder, 1, "tanh", candidate_input)
    # The new state lies between the old one and the candidate, so it stays within the range of tanh.
    bound = None if cell.activations else max(1.0, float(np.abs(np.asarray(cell.initial[0])).max()))
    # In this form every value has the scale of the state, so in fixed point both operations are unscaled additions.
    state_term = builder.add_product(update, h)
    candidate_term = builder.add_linear([(1.0, candidate), (-1.0, builder.add_product(update, candidate))], bound=bound)
    return builder.add_linear([(1.0, candidate_term), (1.0, state_term)], bound=bound)


def _add_lstm_step(builder: Builder, cell: Cell, x: Ref, h: Ref, c: Ref) -> tuple[Ref, Ref]:
    def add_gate(gate: int, index: int = 0, function: str = "sigmoid") -> Ref:
        return cell.apply_activation(builder, index, function, cell.add_gate_inputs(builder, x, h, gate))

    # Each gate is a value of its own, so that kernels read it in aligned vectors. The output gate is needed last.
    retained = builder.add_product(add_gate(1), c)
    added = builder.add_product(add_gate(0), add_gate(2, 1, "tanh"))
    next_c = builder.add_linear([(1.0, retained), (1.0, added)])
    return builder.add_product(add_gate(3), cell.apply_activation(builder, 2, "tanh", next_c)), next_c
