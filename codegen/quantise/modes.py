"""The ranges and the word lengths of modal banks."""

from copy import replace

import numpy as np

from vibroc.codegen.formats.io_scaling import WIDE_INPUT_BITS
from vibroc.codegen.ir.modal_banks import ModalBank, find_modal_banks
from vibroc.codegen.ir.program import INPUT, Linear, Program
from vibroc.codegen.quantise.ranges import RangeAnalysis


def find_stable_banks(program: Program) -> list[ModalBank]:
    poles = ((bank, bank.compute_poles()) for bank in find_modal_banks(program))
    return [bank for bank, bank_poles in poles if bank_poles is not None and np.abs(bank_poles).max() < 1 - 1e-9]


def centre_modal_inputs(program: Program, analysis: RangeAnalysis, is_integer: bool = True) -> RangeAnalysis:
    """Return ranges in which the operands of stable banks are zero at the equilibrium, so that they need no bias."""
    ranges, banks = dict(analysis.ranges), find_stable_banks(program)
    updates = [op for bank in banks for op in bank.updates]
    for name in {program.resolve_alias(term.source.name) for op in updates for term in op.terms}:
        if name in ranges and name != program.output and all(type(op) is Linear for op in program.consumers[name]):
            offset = analysis.nominal_values[name]
            if name == INPUT and is_integer:
                step = np.ldexp(1.0, ranges[name].range_bits - (WIDE_INPUT_BITS - 1))
                offset = np.rint(offset / step) * step
            ranges[name] = replace(ranges[name], offset=offset)
    return replace(analysis, ranges=ranges, modal_ops=frozenset(op.out for op in updates))
