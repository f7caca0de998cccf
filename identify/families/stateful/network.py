"""A bank of resonators with up to three subnetworks, as one torch module.

    v = u + actuator(u)        f = feedback(P x + Q v)
    x' = diag(poles) x + B v + W f        z = C x + D v + V f        y = z + sensor(z)

The poles cannot leave the unit circle and every hidden unit is bounded, so a bounded input gives a bounded output.
"""

import numpy as np
import torch
from torch import Tensor, nn

from vibroc.codegen.frontends.torch_recorder import to_array
from vibroc.codegen.ir.program import Program, Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.lowering.state_space import ModalStates
from vibroc.core.modal_form import ModalForm
from vibroc.core.signals import Array
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.stateful.kernel import StepGraph, SteppedModule
from vibroc.identify.families.stateful.subnetworks import Subnetwork


class Resonators(nn.Module):
    """The states are the real parts of all modes, then the imaginary parts of the complex ones.

    A change of 1 in any parameter is large. A decay rate stays above half of its initial value.
    """

    def __init__(self, poles: Array) -> None:
        super().__init__()
        self.complex_modes, self._initial_poles = np.flatnonzero(poles.imag), torch.from_numpy(poles.astype(complex))
        self.mode_of_state = np.r_[: len(poles), self.complex_modes]
        self._initial_rates = -self._initial_poles.abs().clamp(min=1e-9).log()
        self._is_complex = torch.from_numpy(poles.imag != 0)
        self.pole_changes = nn.Parameter(torch.zeros(2, len(poles), dtype=torch.float64))
        # The response to a resonant force grows with the decay time, and that to a broadband one with its square root.
        self.losses = (1 - self._initial_poles.abs())[self.mode_of_state.tolist(), None]

    def compute_poles(self) -> Tensor:
        rate_change = (self.pole_changes[0].clamp(max=8).exp() - 1) / 2
        change = torch.complex(-rate_change, self.pole_changes[1] * self._is_complex)
        return self._initial_poles * (self._initial_rates * change).exp()

    def scale_poles(self, factor: float) -> None:
        self._initial_poles = factor * self._initial_poles

    def split_complex(self, rows: Array) -> Array:
        """Return one real row for each state, given one complex row for each mode."""
        return np.concatenate([rows.real, rows.imag[self.complex_modes]])

    def combine_states(self, rows: Array) -> Array:
        """Return one complex row for each mode, given one real row for each state."""
        result = rows[: len(self._initial_poles)].astype(complex)
        result[self.complex_modes] += 1j * rows[len(result) :]
        return result

    def record_rotation(self, graph: StepGraph) -> tuple[range, range]:
        """Add the states and their free motion to `graph`. Return them and their next values."""
        poles, modes, partners = self.compute_poles(), self.complex_modes, np.arange(len(self.mode_of_state))
        partners[modes], partners[len(poles) :] = np.arange(len(poles), len(partners)), modes
        state, next_state = graph.add_state(len(partners))
        graph.add_rotation(
            state,
            poles.real[self.mode_of_state.tolist()],
            torch.cat([-poles.imag, poles.imag[modes.tolist()]]),
            partners,
        )
        return state, next_state


class ResonatorNetwork(SteppedModule):
    """Its input holds one copy of the plant's input for each of `delays`. The actuator acts on the first copy.

    `drive` maps (v, 1) to the states, and `read_out` maps (x, v, 1) to z. With a feedback subnetwork, `projection` maps
    (x, v) to its input, and `distribution` maps its output to the states and z.
    """

    def __init__(self, poles: Array, delays: list[int], channel_count: int, output_count: int) -> None:
        super().__init__()
        self.resonators, self.delays = Resonators(poles), delays
        self.input_count, self.output_count, count = channel_count * len(delays), output_count, self.modal_state_count
        self.drive = nn.Parameter(torch.zeros(count, self.input_count + 1, dtype=torch.float64))
        self.read_out = nn.Parameter(torch.zeros(output_count, count + self.input_count + 1, dtype=torch.float64))
        self.actuator: Subnetwork | None = None
        self.feedback: Subnetwork | None = None
        self.sensor: Subnetwork | None = None

    def attach_feedback(self, feedback: Subnetwork, projection: Tensor) -> None:
        """Add `feedback`, with no effect yet."""
        self.feedback, self.projection = feedback, nn.Parameter(projection)
        self.distribution = nn.Parameter(
            projection.new_zeros(self.modal_state_count + self.output_count, feedback.output_count)
        )

    @property
    def modal_state_count(self) -> int:
        return len(self.resonators.mode_of_state)

    @property
    def state_count(self) -> int:
        subnetworks = (self.actuator, self.feedback, self.sensor)
        return self.modal_state_count + sum(subnetwork.state_count for subnetwork in subnetworks if subnetwork)

    def record_step(self, graph: StepGraph, source: range, target: range | None = None) -> range:
        count, losses = self.modal_state_count, self.resonators.losses
        x, next_x = self.resonators.record_rotation(graph)
        v = source
        if self.actuator:
            v = graph.add_linear([(torch.eye(len(source)), source)])
            self.actuator.record_step(graph, source[: self.actuator.input_count], v[: self.actuator.input_count])
        drive = losses.sqrt() * self.drive
        graph.add_linear([(drive[:, :-1], v)], drive[:, -1], next_x)
        terms = [(self.read_out[:, :count], x), (self.read_out[:, count:-1], v)]
        if self.feedback:
            motion = graph.add_linear([(self.projection[:, :count], x), (self.projection[:, count:], v)])
            force = self.feedback.record_step(graph, motion)
            graph.add_linear([(losses * self.distribution[:count], force)], target=next_x)
            terms.append((self.distribution[count:], force))
        if not self.sensor:
            return graph.add_linear(terms, self.read_out[:, -1], target)
        z = graph.add_linear(terms, self.read_out[:, -1])
        return graph.add_linear([(torch.eye(len(z)), z)], target=self.sensor.record_step(graph, z, target))

    def build_program(self, dataset: Dataset) -> Program:
        """Return the program of the present weights, starting at its equilibrium."""
        resonators, count = self.resonators, self.modal_state_count
        builder, u = dataset.create_builder()
        inputs = [builder.add_delay(u, delay) for delay in self.delays]
        inputs[0] = _add_correction(builder, self.actuator, inputs[0], "actuator")
        drive, rows = to_array(resonators.losses.sqrt() * self.drive), to_array(self.read_out)
        if self.feedback:
            drive = np.c_[drive[:, :-1], to_array(resonators.losses * self.distribution[:count]), drive[:, -1]]
            rows = np.vstack([rows, np.pad(to_array(self.projection), [(0, 0), (0, 1)])])
        b, c = resonators.combine_states(drive), resonators.combine_states(rows[:, :count].T).conj().T
        builder.layer = "modes"
        states = ModalStates(builder, ModalForm(resonators.compute_poles().detach().numpy(), b, c))
        terms = [*states.output_terms, *zip(np.split(rows[:, count:-1], len(inputs), axis=1), inputs)]

        def select_rows(selection: slice) -> list[tuple[Array, Ref]]:
            return [(np.asarray(weights)[selection], source) for weights, source in terms]

        output_terms = select_rows(slice(self.output_count))
        if self.feedback:
            motion = builder.add_linear(select_rows(slice(self.output_count, None)))
            inputs.append(self.feedback.lower_step(builder, motion, "feedback"))
            output_terms.append((to_array(self.distribution[count:]), inputs[-1]))
        builder.layer = "modes"
        states.connect_inputs(inputs)
        builder.layer = "read-out"
        y = _add_correction(
            builder, self.sensor, builder.add_linear(output_terms, rows[: self.output_count, -1]), "sensor"
        )
        return dataset.start_at_equilibrium(dataset.build_program(builder, y))


def _add_correction(builder: Builder, subnetwork: Subnetwork | None, x: Ref, name: str) -> Ref:
    return builder.add_linear([(1.0, x), (1.0, subnetwork.lower_step(builder, x, name))]) if subnetwork else x
