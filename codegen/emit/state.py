"""Chooses the layout of the C state struct. Exports store the result, so it may change between versions."""

import math

import numpy as np

from vibroc.codegen import supervisor
from vibroc.codegen.emit.layout import compute_array_lengths
from vibroc.codegen.ir.program import DTYPES, Program
from vibroc.codegen.runtime.state_layout import COUNTER_MEMBERS, MAX_ALIGNMENT, Member, StateDescription, pack_fields


def _get_alignment(member: Member) -> int:
    """Return the alignment that the end of `member` keeps, in bytes."""
    return math.gcd(member[3] * np.dtype(DTYPES[member[2]]).itemsize, MAX_ALIGNMENT)


def describe_state(program: Program) -> StateDescription:
    """Return the layout for the quantised `program`.

    Whole vectors come first, so that they are aligned where the struct is, and so that no compiler adds padding.
    """
    array_lengths = compute_array_lengths(program)
    members: list[Member] = [
        (delay.out, "delay", program.values[delay.out].type, array_lengths[delay.out]) for delay in program.delays
    ]
    if word_count := len(supervisor.get_state_names(program)):
        padding = word_count % 2 if program.input_type == "f64" else 0  # a struct of doubles has a multiple of 8 bytes
        members.append((supervisor.STATE_FIELD, "supervisor", "i32", word_count + padding))
    return pack_fields(sorted(members + COUNTER_MEMBERS, key=_get_alignment, reverse=True))
