"""Banks of second-order sections in delta form: how fixed point realises the stable modes of a linear model.

A section has two 64-bit states, P and Q. `ReadSections` gives their 32-bit operands p and q, and `UpdateSections` adds
whole products to them, modulo 2^64:

    P += coupling q + (weights of P) . u
    Q += -coupling p - damping q + (weights of Q) . u

A row of its weights is (coupling, damping), and then the weights of P and of Q for each input. For a complex pole z
they are |z - 1| and 2 - 2 Re z, times 2^shift. A real pole has no coupling, and uses only Q. The state holds every P
and then every Q, each as its lower and its upper word. Both halves may be padded with sections that never change.
"""

from dataclasses import dataclass
from functools import lru_cache

from vibroc.codegen.ir.program import Linear, Program, ReadSections, Ref, UpdateSections
from vibroc.core.errors import ModelError

SECTION_LANES = 8  # of the widest instruction set
MAX_UNPADDED_SECTIONS = 2  # so few are faster as straight-line C


@dataclass(frozen=True, eq=False)
class SectionBank:
    """`readout` is the only other operation that reads the operands."""

    read: ReadSections
    readout: Linear
    update: UpdateSections

    @property
    def section_count(self) -> int:
        return len(self.update.weights)

    @property
    def padded_count(self) -> int:
        return self.read.source.size // 4

    @property
    def inputs(self) -> tuple[Ref, ...]:
        return self.update.operands[2:]

    @property
    def operand_refs(self) -> list[Ref]:
        """The views of p and of q."""
        return [Ref(self.read.out, start, self.section_count) for start in (0, self.padded_count)]


def _match_bank(program: Program, update: UpdateSections) -> SectionBank | None:
    """Return the bank of `update`, if its state can be updated in place once the readout has read it."""
    read = program.producers.get(update.operands[1].name) if len(update.operands) > 2 else None
    delays = [(delay.out, delay.depth) for delay in program.all_delays.values() if delay.source == update.out]
    if not isinstance(read, ReadSections) or delays != [(read.source.name, 1)]:
        return None
    readouts = set(program.consumers[read.out]) - {update}
    if len(readouts) != 1 or not isinstance(readout := readouts.pop(), Linear):
        return None
    bank = SectionBank(read, readout, update)
    sizes = {name: factor * bank.padded_count for name, factor in [(read.source.name, 4), (read.out, 2)]}
    is_whole = update.operands[:2] == tuple(Ref(name, 0, size) for name, size in sizes.items())
    has_sizes = all(program.values[name].size == size for name, size in sizes.items())
    is_private = program.consumers[update.out] == [read, update] and read.out not in program.aliases.values()
    is_unnested = not program.loops and program.output not in (read.out, update.out)
    is_last = is_unnested and program.ops.index(update) > program.ops.index(program.producers[program.output])
    terms = [term for term in readout.terms if term.source.name == read.out]
    reads_all = [term.source for term in terms] == bank.operand_refs and all(term.dense for term in terms)
    return bank if is_whole and has_sizes and is_private and is_last and reads_all else None


@lru_cache(maxsize=4)
def find_section_banks(program: Program) -> list[SectionBank]:
    """Raise `ModelError` if an operation on sections is not part of a bank."""
    ops = [op for op in program.producers.values() if isinstance(op, ReadSections | UpdateSections)]
    matches = (_match_bank(program, op) for op in ops if isinstance(op, UpdateSections) and op.weights.ndim == 2)
    banks = [bank for bank in matches if bank]
    if len(ops) != 2 * len(banks):
        raise ModelError("each UpdateSections needs its own delay, one ReadSections and one dense readout")
    return banks
