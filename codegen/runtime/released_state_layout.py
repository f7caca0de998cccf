"""The state layout of exports whose manifest has none. It describes existing files, so it must never change.

For that reason it shares no rule with the emitter.
"""

from vibroc.codegen.ir.program import ElementType, Program, get_operands
from vibroc.codegen.runtime.state_layout import COUNTER_MEMBERS, FieldRole, StateDescription, pack_fields

_SUPERVISOR_SCALAR_COUNT = 13


def derive_released_state(program: Program) -> StateDescription:
    """Return the layout that model formats 1 and 2 implied for the quantised `program`."""
    members: list[tuple[str, FieldRole, ElementType, int]] = []
    if program.supervisor:
        members.append(("supervisor", "supervisor", "i32", _SUPERVISOR_SCALAR_COUNT + len(program.inputs)))
    operands = [ref for op, _ in program.iterate_ops() for ref in get_operands(op)]
    for delay in sorted(program.delays, key=lambda delay: program.values[delay.out].type == "i16"):
        value = program.values[delay.out]
        lanes = 16 if value.type == "i16" else 8
        end = max(
            [value.size, *(ref.start + ref.size + -ref.size % lanes for ref in operands if ref.name == delay.out)]
        )
        members.append((delay.out, "delay", value.type, end + -end % lanes))
    return pack_fields(COUNTER_MEMBERS + members)
