"""Finds banks of uncoupled modes: the operations that `lowering.state_space.ModalStates` creates."""

from dataclasses import dataclass

import numpy as np

from vibroc.codegen.ir.program import Delay, Linear, Program, Ref
from vibroc.core.signals import Array

MAX_BANK_PORTS = 8  # inputs, or outputs: each holds a register throughout the loop
MAX_READOUT_PRODUCTS = 256  # of a fused readout's other terms, which are straight-line C


@dataclass(frozen=True, eq=False)
class ModalBank:
    """Row i of each of `updates` is a state of mode i, and reads only that mode's states and a few inputs.

    Attributes
    ----------
    updates
        The real and the imaginary parts of complex poles, or one operation for real poles.
    delays
        The delays of the updates' results, and then those of their remainders.
    readout
        The only other operation that reads the states, if the bank can be updated in place where it stands.
    """

    updates: tuple[Linear, ...]
    delays: tuple[Delay, ...]
    readout: Linear | None

    @property
    def mode_count(self) -> int:
        return len(self.updates[0].bias)

    @property
    def inputs(self) -> list[Ref]:
        return list(dict.fromkeys(term.source for op in self.updates for term in op.terms if term.dense))

    def get_feedback_weights(self, update_index: int, state_index: int) -> Array:
        """Return the weight of each mode's state `state_index` in its state `update_index`."""
        terms, name = self.updates[update_index].terms, self.delays[state_index].out
        return sum((term.weights for term in terms if term.source.name == name), np.zeros(self.mode_count))

    def get_input_weights(self) -> Array:
        """Return the weights of the elements of `inputs`, with shape (modes, updates, elements)."""
        rows = [
            np.hstack([
                sum((t.weights for t in op.terms if t.source == ref), np.zeros((self.mode_count, ref.size)))
                for ref in self.inputs
            ])
            for op in self.updates
        ]  # fmt: skip
        return np.stack(rows, axis=1)

    def get_output_weights(self) -> Array:
        """Return the weights of the states in `readout`, with shape (modes, outputs, updates)."""
        assert self.readout is not None
        zeros, terms = np.zeros((len(self.readout.bias), self.mode_count)), self.readout.terms
        columns = [sum((t.weights for t in terms if t.source.name == delay.out), zeros).T for delay in self.delays]
        return np.stack(columns, axis=2)

    def compute_poles(self) -> Array | None:
        """Return a pole of each mode of a float64 bank, or None unless the update is a complex multiplication."""
        real = self.get_feedback_weights(0, 0)
        if len(self.updates) == 1:
            return real + 0j
        imaginary = self.get_feedback_weights(1, 0)
        expected = self.get_feedback_weights(1, 1), -self.get_feedback_weights(0, 1)
        return real + 1j * imaginary if np.array_equal([real, imaginary], expected) else None


def find_modal_banks(program: Program) -> list[ModalBank]:
    positions = {op.out: index for index, op in enumerate(program.ops) if isinstance(op, Linear)}
    unit_delays = {delay.out: delay for delay in program.delays if delay.depth == 1}
    banks: list[ModalBank] = []
    for op in program.ops:
        if not isinstance(op, Linear) or any(op in bank.updates for bank in banks):
            continue
        diagonal_operands = (unit_delays.get(term.source.name) for term in op.terms if not term.dense)
        sources = {delay.source for delay in diagonal_operands if delay}
        updates = tuple(
            other for other in program.ops[positions[op.out] :] if isinstance(other, Linear) and other.out in sources
        )
        results = [*(update.out for update in updates), *(update.remainder for update in updates if update.remainder)]
        delays = tuple(delay for name in results for delay in program.delays if delay.source == name)
        is_closed = [delay.source for delay in delays if delay.depth == 1] == results and len(delays) == len(results)
        if updates[:1] == (op,) and len(updates) <= 2 and is_closed and _is_uncoupled(program, updates, delays):
            banks.append(ModalBank(updates, delays, _find_readout(program, updates, delays)))
    return banks


def _is_uncoupled(program: Program, updates: tuple[Linear, ...], delays: tuple[Delay, ...]) -> bool:
    """Return whether the diagonal terms read whole `delays`, and the dense terms the first update's inputs."""
    states = {Ref(delay.out, 0, program.values[delay.out].size) for delay in delays}
    internal_names = {name for delay in delays for name in (delay.out, delay.source)}
    input_names = {term.source.name for term in updates[0].terms if term.dense} - internal_names
    return all(
        term.source.name in input_names if term.dense else term.source in states for op in updates for term in op.terms
    )


def _find_readout(program: Program, updates: tuple[Linear, ...], delays: tuple[Delay, ...]) -> Linear | None:
    results, states = {delay.source for delay in delays}, {delay.out for delay in delays}
    readers = {op for name in results for op in program.consumers[name]} - set(updates)
    if len(readers) != 1 or program.output in results:
        return None
    (readout,) = readers
    if not isinstance(readout, Linear) or readout not in program.ops[: program.ops.index(updates[0])]:
        return None
    earlier_ops = program.ops[: program.ops.index(readout)]
    producers = (program.producers.get(term.source.name) for term in updates[0].terms if term.dense)
    has_inputs = all(op is None or op in earlier_ops for op in producers)
    reads_whole_states = all(
        term.dense and term.source.size == len(updates[0].bias) for term in readout.terms if term.source.name in states
    )
    return readout if has_inputs and reads_whole_states else None
