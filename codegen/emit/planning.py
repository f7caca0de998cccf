"""Decides which operations become straight-line C, which a fused modal loop, and which a kernel on padded arrays."""

from copy import replace
from dataclasses import dataclass
from functools import lru_cache

from vibroc.codegen.emit.intrinsic_selection import is_straight_line
from vibroc.codegen.formats.overflow import MIN_VECTOR_ROWS
from vibroc.codegen.ir.modal_banks import MAX_BANK_PORTS, MAX_READOUT_PRODUCTS, ModalBank, find_modal_banks
from vibroc.codegen.ir.program import Clamp, Linear, PrimitiveOp, Program, get_operands
from vibroc.codegen.ir.sections import find_section_banks

MAX_SCALAR_COLUMNS = 7  # of a term; a longer dot product fills a vector
MIN_FUSED_MODES = 3  # in a program; fewer are faster as straight-line C
MODE_LANES = 16  # of the widest instruction set
MAX_SHORT_SIZE, MAX_SHORT_RECURRENT_SIZE = 8, 16  # the 32-bit and the 16-bit lanes of a 256-bit vector


@dataclass(frozen=True, eq=False)
class Plan:
    """Operations are named by their results. A delay is padded as its source is."""

    banks: tuple[ModalBank, ...]
    scalar_ops: frozenset[str]
    kernel_ops: frozenset[str]
    padded_values: frozenset[str]
    bank_values: frozenset[str]
    is_short: bool  # whether the step is worth inlining into each entry point


def _can_fuse(program: Program, bank: ModalBank) -> bool:
    types = {program.values[ref.name].type for op in bank.updates for ref in get_operands(op)}
    types |= {program.values[op.out].type for op in bank.updates}
    is_supported = not any(op.suppress_saturation_flag or op.product_signs for op in bank.updates)
    has_few_inputs = sum(ref.size for ref in bank.inputs) <= MAX_BANK_PORTS
    return has_few_inputs and (types == {"f64"} or (types == {"i32"} and is_supported))


def _can_fuse_readout(bank: ModalBank, banks: list[ModalBank], fused: set[str]) -> bool:
    if (readout := bank.readout) is None or readout.out in fused or len(readout.bias) > MAX_BANK_PORTS:
        return False
    states = {delay.out for other in banks if other.readout is readout for delay in other.delays}
    other_products = sum(term.weights.size for term in readout.terms if term.source.name not in states)
    return other_products <= MAX_READOUT_PRODUCTS and not readout.product_signs


def _is_scalar(program: Program, op: PrimitiveOp) -> bool:
    if program.is_adaptive:
        return is_straight_line(op)
    value, operand_type = program.values[op.out], program.values[get_operands(op)[0].name].type
    if isinstance(op, Linear) and op.product_signs:
        return True
    if operand_type not in ("i32", "f64") or value.size >= MIN_VECTOR_ROWS:
        return False
    if isinstance(op, Linear):
        return all(term.source.size <= MAX_SCALAR_COLUMNS for term in op.terms)
    return isinstance(op, Clamp) and operand_type == "i32"


@lru_cache(maxsize=4)
def plan_program(program: Program) -> Plan:
    banks = [bank for bank in find_modal_banks(program) if _can_fuse(program, bank)]
    if sum(bank.mode_count for bank in banks) < MIN_FUSED_MODES:
        banks = []
    fused = {op.out for bank in find_section_banks(program) for op in (bank.read, bank.readout, bank.update)}
    banks = [bank if _can_fuse_readout(bank, banks, fused) else replace(bank, readout=None) for bank in banks]
    fused |= {op.out for bank in banks for op in (*bank.updates, bank.readout) if op}
    scalar_ops = {name for name, op in program.producers.items() if name not in fused and _is_scalar(program, op)}
    kernel_ops = frozenset(program.producers) - fused - scalar_ops
    padded_values = {
        program.resolve_alias(name)
        for op in program.producers.values()
        if op.out in kernel_ops
        for name in (op.out, getattr(op, "remainder", None) or op.out, *(ref.name for ref in get_operands(op)))
    }
    bank_values = frozenset(delay.source for bank in banks for delay in bank.delays)
    if program.input_type == "f64":
        return Plan(tuple(banks), frozenset(scalar_ops), kernel_ops, frozenset(), frozenset(), program.linear)
    return Plan(
        tuple(banks),
        frozenset(scalar_ops),
        kernel_ops,
        frozenset(padded_values | bank_values),
        bank_values,
        padded_values <= bank_values,
    )


def prefers_short_vectors(program: Program) -> bool:
    """Return whether 256-bit vectors are faster than 512-bit ones, whose shuffles lengthen a chain of dependencies."""
    max_size = MAX_SHORT_RECURRENT_SIZE if program.recurrent else MAX_SHORT_SIZE
    return all(
        program.values[op.out].size <= max_size and program.values[get_operands(op)[0].name].type == "i16"
        for op in program.producers.values()
    )
