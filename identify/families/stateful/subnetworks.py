"""The torch networks that a stateful MLP or GRU places before, beside and after its resonators."""

import itertools

import torch
from torch import Tensor, nn

from vibroc.codegen.frontends.torch_recorder import convert_cell, to_array
from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.lowering.layers import add_recurrent_cell
from vibroc.identify.families.stateful.kernel import StepGraph, SteppedModule

MEMORYLESS_UPDATE_BIAS = -5.0  # a GRU unit with this bias keeps under 1% of its state


class Subnetwork(SteppedModule):
    """Bounded hidden units and a linear read-out, which is initially zero. Signals are in units of `scale`."""

    scale: Tensor

    def __init__(self, signal_count: int, width: int) -> None:
        super().__init__()
        self.input_count = self.output_count = signal_count
        self.register_buffer("scale", torch.ones(signal_count))
        self.read_out = nn.Linear(width, signal_count)
        nn.init.zeros_(self.read_out.weight), nn.init.zeros_(self.read_out.bias)

    def get_unit_weights(self) -> list[tuple[Tensor, Tensor]]:
        """Return, for each hidden layer, views of the input weights and the biases of its tanh units."""
        raise NotImplementedError

    def compute_hidden(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _record_hidden(self, graph: StepGraph, source: range) -> range:
        raise NotImplementedError

    def _lower_hidden(self, builder: Builder, x: Ref) -> Ref:
        raise NotImplementedError

    @torch.no_grad()
    def _initialise_units(self) -> None:
        for weights, biases in self.get_unit_weights():
            nn.init.normal_(weights, std=weights.shape[1] ** -0.5), nn.init.normal_(biases, std=0.4)

    def _scale_read_out(self) -> tuple[Tensor, Tensor]:
        return self.scale[:, None] * self.read_out.weight, self.scale * self.read_out.bias

    def forward(self, x: Tensor) -> Tensor:
        """`x` has shape (samples, inputs)."""
        return self.scale * self.read_out.forward(self.compute_hidden(x / self.scale))

    def record_step(self, graph: StepGraph, source: range, target: range | None = None) -> range:
        weights, bias = self._scale_read_out()
        return graph.add_linear([(weights, self._record_hidden(graph, source))], bias, target)

    def lower_step(self, builder: Builder, x: Ref, name: str) -> Ref:
        """Add the network to a program, and return its output."""
        builder.layer = f"{name} network"
        hidden = self._lower_hidden(builder, builder.add_linear([(1 / to_array(self.scale), x)]))
        weights, bias = map(to_array, self._scale_read_out())
        return builder.add_linear([(weights, hidden)], bias)


class MlpSubnetwork(Subnetwork):
    def __init__(self, signal_count: int, width: int, layer_count: int) -> None:
        super().__init__(signal_count, width)
        sizes = [signal_count, *[width] * layer_count]
        self.layers = nn.ModuleList(nn.Linear(*shape) for shape in itertools.pairwise(sizes))
        self.double()._initialise_units()

    @property
    def state_count(self) -> int:
        return 0

    def get_unit_weights(self) -> list[tuple[Tensor, Tensor]]:
        return [(layer.get_parameter("weight"), layer.get_parameter("bias")) for layer in self.layers]

    def compute_hidden(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x).tanh()
        return x

    def _record_hidden(self, graph: StepGraph, source: range) -> range:
        for index, (weights, biases) in enumerate(self.get_unit_weights()):
            source = graph.add_linear([(weights if index else weights / self.scale, source)], biases, has_tanh=True)
        return source

    def _lower_hidden(self, builder: Builder, x: Ref) -> Ref:
        for weights, biases in self.get_unit_weights():
            x = builder.add_lookup("tanh", builder.add_linear([(to_array(weights), x)], to_array(biases)))
        return x


class GruSubnetwork(Subnetwork):
    """It starts with no memory, as a layer of tanh units, and so has one equilibrium."""

    def __init__(self, signal_count: int, width: int, layer_count: int) -> None:
        super().__init__(signal_count, width)
        self.cells = nn.GRU(signal_count, width, layer_count)
        for parameter in self.cells.parameters():
            nn.init.zeros_(parameter)
        self.double()._initialise_units()
        for _, _, input_bias, _ in self._get_cell_weights():
            nn.init.constant_(input_bias[width : 2 * width], MEMORYLESS_UPDATE_BIAS)

    @property
    def state_count(self) -> int:
        return self.cells.hidden_size * self.cells.num_layers

    def _get_cell_weights(self) -> list[list[Tensor]]:
        return [list(weights) for weights in self.cells.all_weights]

    def get_unit_weights(self) -> list[tuple[Tensor, Tensor]]:
        rows = slice(2 * self.cells.hidden_size, None)
        return [(weights[rows], biases[rows]) for weights, _, biases, _ in self._get_cell_weights()]

    def compute_hidden(self, x: Tensor) -> Tensor:
        return self.cells.forward(x)[0]

    def _record_hidden(self, graph: StepGraph, source: range) -> range:
        for index, (weights, *others) in enumerate(self._get_cell_weights()):
            source = graph.add_gru([weights if index else weights / self.scale, *others], source)
        return source

    def _lower_hidden(self, builder: Builder, x: Ref) -> Ref:
        for weights in self._get_cell_weights():
            x = add_recurrent_cell(builder, convert_cell("gru", weights), x)[0]
        return x
