"""The C files of a quantised program. The same program always gives the same bytes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vibroc.codegen.emit import port_scaling, supervision
from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.batch import BatchBuilder, choose_step_count
from vibroc.codegen.emit.constants import ConstantPool
from vibroc.codegen.emit.kernel_library import find_identifiers, select_kernels
from vibroc.codegen.emit.planning import plan_program, prefers_short_vectors
from vibroc.codegen.emit.printer import format_statements
from vibroc.codegen.emit.program_selection import ProgramSelector
from vibroc.codegen.emit.selection import InstructionSelector
from vibroc.codegen.emit.state import describe_state
from vibroc.codegen.emit.step import StepBuilder
from vibroc.codegen.emit.text import C_TYPES, apply_prefix, format_initialiser, format_literal, render_template
from vibroc.codegen.formats import float32, io_scaling
from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.ir.program import BITS, INPUT, Program
from vibroc.codegen.ir.sections import find_section_banks
from vibroc.codegen.runtime.state_layout import StateDescription
from vibroc.core.signals import Array

_COUNTER_COMMENTS = {
    "saturated_steps": "steps since init that clipped an input or saturated",
    "invalid_steps": "steps since init with a NaN or infinite input",
}


@dataclass(frozen=True)
class Cost:
    multiply_adds: int
    constant_bytes: int
    state_bytes: int


@dataclass(frozen=True)
class Source:
    name: str
    header: str
    code: str
    cost: Cost
    state: StateDescription
    batch: str = ""  # for the host only: a function that runs many steps at once, if the program has one

    @property
    def files(self) -> dict[str, str]:
        return {f"{self.name}.h": self.header, f"{self.name}.c": self.code}


def _describe_ports(program: Program) -> list[dict[str, object]]:
    scaling, output = io_scaling.compute_input_scaling(program), program.values[program.output]
    max_output = np.full(output.size, 2.0 ** (BITS[output.type] - 1) if output.type in BITS else float32.MAX_MAGNITUDE)
    directions = [
        ("u", program.inputs, program.values[INPUT], scaling.low, scaling.high),
        ("y", program.outputs, output, output.to_real(-max_output), output.to_real(max_output)),
    ]
    return [
        {
            "variable": f"{variable}[{index}]",
            "signal": signal,
            "low": f"{low[index]:.9g}",
            "high": f"{high[index]:.9g}",
            "offset": format_literal(np.asarray(value.offset)[index]),
            "exponent": np.asarray(value.exponent)[index],
        }
        for variable, signals, value, low, high in directions
        for index, signal in enumerate(signals)
    ]


def _describe_arrays(program: Program, state: StateDescription) -> list[dict[str, Any]]:
    """Return the template context of each member of the state struct."""
    arrays = []
    initial: Array
    for field in state.fields:
        if field.role == "counter":
            layer, initial = _COUNTER_COMMENTS[field.name], np.zeros(1, np.int32)
        elif field.role == "supervisor":
            layer, initial = "safety supervisor", np.array(supervision.get_initial_words(program))
        else:
            layer, initial = program.values[field.name].layer, program.all_delays[field.name].initial
        arrays.append(
            {
                "name": field.name,
                "role": field.role,
                "type": C_TYPES[field.type],
                "length": field.length,
                "layer": layer,
                "initial": format_initialiser(initial if any(initial.tobytes()) else initial[:1]),
            }
        )
    return arrays


def _render_function(template: str, builder: StepBuilder, **context: Any) -> str:
    return render_template(
        template,
        number_format=get_format(builder.program),
        declarations=format_statements(builder.build_declarations()),
        body=format_statements(builder.build_body()),
        input_scaling=format_statements(port_scaling.build_input_scaling(builder.program)),
        output_scaling=format_statements(port_scaling.build_output_scaling(builder.program)),
        **context,
    )


def _render_batch(program: Program, selector: InstructionSelector) -> str:
    if not (step_count := choose_step_count(program)):
        return ""
    builder = BatchBuilder(program, selector)
    input_copy, output_copy = (
        format_statements(c.substitute_nodes(tuple(statements), builder.resolve_operand))
        for statements in (builder.build_input_copy(), builder.build_output_copy())
    )
    return _render_function("batch.c", builder, step_count=step_count, input_copy=input_copy, output_copy=output_copy)


def emit_source(program: Program, name: str, summary: str) -> Source:
    """Return the C of `program`. `name` must be a C identifier, and `summary` is one line for the header."""
    constants, state = ConstantPool(), describe_state(program)
    selector, arrays = ProgramSelector(program, constants), _describe_arrays(program, state)
    scaling = io_scaling.compute_input_scaling(program)
    functions = _render_function(
        "step.c",
        StepBuilder(program, selector),
        program=program,
        is_inlined=plan_program(program).is_short or bool(find_section_banks(program)),
        max_raw_input=int(io_scaling.MAX_STORED_INPUT[program.input_type]),
        supervisor_definitions=supervision.emit_definitions(program, [a for a in arrays if a["role"] == "delay"]),
    )
    batch = _render_batch(program, selector)
    input_arrays = {"operating_point": program.operating_point, "input_low": scaling.low, "input_high": scaling.high}
    tables = render_template(
        "tables.c", input_arrays={name: format_initialiser(x) for name, x in input_arrays.items()}, arrays=arrays
    )
    macros = {"VB_KERNELS", *(["VB_ALIGNED"] if constants.byte_count else [])}
    identifiers = find_identifiers(tables + functions + batch) | macros | constants.identifiers
    kernel_code = select_kernels(identifiers, prefers_short_vectors(program))
    head = render_template("model.c", name=name, number_format=get_format(program), kernel_code=kernel_code)
    cost = Cost(program.multiply_adds, constants.byte_count + state.byte_count, state.byte_count)
    header = render_template(
        "model.h",
        name=name,
        summary=summary,
        program=program,
        number_format=get_format(program),
        cost=cost,
        ports=_describe_ports(program),
        arrays=arrays,
        supervisor_declarations=supervision.emit_declarations(program, name),
    )
    code = apply_prefix(head + tables, name) + constants.emit_definitions(name) + apply_prefix(functions, name)
    return Source(name, apply_prefix(header, name), code, cost, state, apply_prefix(batch, name))


def _format_double_words(doubles: Array) -> str:
    return format_initialiser(doubles.astype(">f8").view(">u4").astype(np.uint32))


def emit_selftest(name: str, u: Array, y: Array, flags: Array) -> str:
    """Return the C that replays `u` and expects `y` and `flags`."""
    text = render_template(
        "selftest.c",
        name=name,
        samples=len(u),
        u=_format_double_words(u),
        y=_format_double_words(y),
        flags=format_initialiser(flags.astype(np.uint8)),
    )
    return apply_prefix(text, name)
