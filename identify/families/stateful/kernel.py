"""Runs a torch module and its back-propagation through time in `adjoint.c`, since torch's own step is too slow for it.

A module describes one step on a `StepGraph`. torch differentiates the weights of that graph by the module's parameters.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vibroc.core.signals import Array
from vibroc.identify.families.lanes import LaneKernel

type Term = tuple[Tensor, range]  # a matrix, and the signals that it multiplies


class StepGraph:
    """One row of signals: the state, the input, a constant 1, hidden signals, the next state and the output.

    The size of the row is unknown until the end, so the last two parts have negative offsets.
    """

    def __init__(self, state_count: int, input_count: int, output_count: int) -> None:
        self.input = range(state_count, state_count + input_count)
        self.output = range(-output_count, 0)
        self._state_count, self._used_state_count, self._hidden_stop = state_count, 0, self.input.stop + 1
        self._blocks: list[tuple[int, ...]] = []
        self._partners = np.arange(state_count)
        self._weights = [torch.zeros(2, state_count, dtype=torch.float64)]
        self._weight_count = 2 * state_count

    def add_state(self, size: int) -> tuple[range, range]:
        """Return the signals of a new state, and those of its next value."""
        start, self._used_state_count = self._used_state_count, self._used_state_count + size
        next_start = start - self._state_count - len(self.output)
        return range(start, start + size), range(next_start, next_start + size)

    def add_rotation(self, state: range, diagonal: Tensor, off_diagonal: Tensor, partners: Array) -> None:
        """Start the next value of `state` as diagonal * state + off_diagonal * state[partners]."""
        self._weights[0][:, state.start : state.stop] = torch.stack([diagonal, off_diagonal])
        self._partners[state] = state.start + partners

    def add_signals(self, size: int) -> range:
        self._hidden_stop += size
        return range(self._hidden_stop - size, self._hidden_stop)

    def add_linear(
        self, terms: Sequence[Term], bias: Tensor | None = None, target: range | None = None, has_tanh: bool = False
    ) -> range:
        """Add `terms` and `bias` to `target`, or to new signals, and return those."""
        target = self.add_signals(len(terms[0][0])) if target is None else target
        if bias is not None:
            terms = [*terms, (bias[:, None], range(self.input.stop, self.input.stop + 1))]
        terms = [term for term in terms if term[0].numel()]
        for index, (matrix, source) in enumerate(terms, 1):
            is_activated = has_tanh and index == len(terms)
            self._blocks.append(
                (target.start, len(target), source.start, len(source), self._weight_count, 0, is_activated)
            )
            self._weights.append(matrix.T)
            self._weight_count += matrix.numel()
        return target

    def add_gru(self, weights: Sequence[Tensor], source: range) -> range:
        """Add a GRU layer with torch's four `weights`, and return its new state."""
        input_weights, state_weights, input_bias, state_bias = weights
        size = state_weights.shape[1]
        (state, next_state), gates = self.add_state(size), self.add_signals(4 * size)
        self.add_linear([(input_weights.roll(size, 0), source)], input_bias.roll(size), gates[: 3 * size])
        self.add_linear([(state_weights, state)], state_bias, gates[size:])
        self._blocks.append((next_state.start, size, gates.start, 0, state.start, 0, False))
        return next_state

    def concatenate_weights(self) -> Tensor:
        return torch.cat([matrix.reshape(-1) for matrix in self._weights])

    def describe_layout(self) -> tuple[list[int], Array, Array]:
        """Return the shape, the blocks and the partners that the C reads."""
        row_size, blocks = self._hidden_stop + self._state_count + len(self.output), np.array(self._blocks)
        blocks[:, [0, 2]] %= row_size
        return [self._state_count, len(self.input), len(self.output), row_size, len(blocks)], blocks, self._partners


class SteppedModule(nn.Module):
    """A float64 module from sequences of `input_count` signals to sequences of `output_count`."""

    input_count: int
    output_count: int

    @property
    def state_count(self) -> int:
        raise NotImplementedError

    def record_step(self, graph: StepGraph, source: range, target: range | None = None) -> range:
        """Add one step to `graph`, and return its output."""
        raise NotImplementedError


class ModuleKernel(LaneKernel):
    """Presents `module` to `Objective`, with its parameters as one vector. Each call loads them into the module."""

    def __init__(self, module: SteppedModule) -> None:
        self._module, self._parameters = module, list(module.parameters())
        super().__init__(*self._record_graph().describe_layout())

    @torch.enable_grad()
    def _record_graph(self) -> StepGraph:
        graph = StepGraph(self._module.state_count, self._module.input_count, self._module.output_count)
        self._module.record_step(graph, graph.input, graph.output)
        return graph

    def get_parameters(self) -> Array:
        return nn.utils.parameters_to_vector(self._parameters).detach().numpy()

    @torch.no_grad()
    def set_parameters(self, parameters: Array) -> None:
        parts = torch.from_numpy(parameters).split([parameter.numel() for parameter in self._parameters])
        for parameter, part in zip(self._parameters, parts):
            parameter.copy_(part.view_as(parameter))

    @torch.enable_grad()
    def pack_weights(self, parameters: Array) -> Array:
        self.set_parameters(parameters)
        self._weights = self._record_graph().concatenate_weights()
        return self._weights.detach().float().numpy()

    def apply_chain_rule(self, parameters: Array, gradients: Array) -> Array:
        """Convert gradients by the weights, last packed from `parameters`, to gradients by the parameters."""
        adjoint = torch.from_numpy(gradients).double()
        parts = torch.autograd.grad(self._weights, self._parameters, adjoint, is_grads_batched=adjoint.ndim > 1)
        return torch.cat([part.reshape(*adjoint.shape[:-1], -1) for part in parts], -1).numpy()
