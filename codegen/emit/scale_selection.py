"""Instruction selection for `Scale`, whose factors are words of the supervisor's state."""

from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.selection import SelectedCode
from vibroc.codegen.ir.program import Program, Scale
from vibroc.codegen.supervisor import STATE_FIELD

_KERNELS = {"i32": "vb_scale32", "f32": "vb_scalef", "f64": "vb_scaled"}


def select_scale(program: Program, op: Scale) -> SelectedCode:
    value, first = program.values[op.out], program.law_parameters[op.parameters[0]]
    call = c.make_call(
        _KERNELS[value.type],
        c.ValueArray(op.out),
        c.get_address(op.source),
        value.size,
        c.add_offset(c.Member(c.STATE, STATE_FIELD), program.locate_parameter(first.name)),
        int(len(op.parameters) > 1),
        *((-1, 0) if op.selector is None else (op.selector, first.range_bits)),
    )
    name = first.group if len(op.parameters) > 1 and first.group else first.name
    description = f"times {name}" if op.selector is None else f"selected by {name} = {op.selector}"
    return SelectedCode(description, (call,), writes_padding=False)
