"""The C of a controller's safety supervisor."""

import textwrap
from dataclasses import asdict, astuple
from typing import Any

import numpy as np

from vibroc.codegen import supervisor
from vibroc.codegen.emit.text import format_initialiser, format_literal, render_template
from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.ir.program import Program
from vibroc.codegen.ir.supervision import (
    INPUT_FIELDS,
    MAX_INPUT_WORD,
    PARAMETER_CLAMPED,
    SCALAR_FIELDS,
    TRIP_CAUSE_SHIFT,
    TRIP_CAUSES,
)
from vibroc.codegen.supervision import constants
from vibroc.codegen.supervision.mode_gains import compute_mode_weights
from vibroc.codegen.supervision.state import compute_settings, locate_parameter_groups


def emit_declarations(program: Program, name: str) -> str:
    """Return the supervisor's part of the header, or an empty string."""
    if not program.supervisor:
        return ""
    description = textwrap.wrap(supervisor.describe_supervisor(program), 116)
    return render_template(
        "supervisor.h",
        description=description,
        causes=TRIP_CAUSES,
        cause_shift=TRIP_CAUSE_SHIFT,
        parameters=program.all_parameters[len(program.outputs) :],
        values=program.parameter_values,
        max_gain=supervisor.get_max_gain(program),
        clamped_flag=PARAMETER_CLAMPED,
    )


def get_initial_words(program: Program) -> list[int]:
    """Return the supervisor's state after init, which is disabled."""
    if not program.supervisor:
        return []
    return list(map(int, supervisor.apply_controls(program, program.supervisor_words, False, 1.0, False)))


def emit_definitions(program: Program, fields: list[dict[str, Any]]) -> str:
    """Return the C that defines vb_run_supervised. `fields` names and sizes the law's state arrays."""
    if not program.supervisor:
        return ""
    settings, number_format = asdict(compute_settings(program)), get_format(program)
    settings |= asdict(compute_mode_weights(program)) if program.supervisor.mode_filters else {}
    return render_template(
        "supervisor.c",
        word_groups={"SCALAR": SCALAR_FIELDS, "INPUT": INPUT_FIELDS},
        constants={name.upper(): int(value) for name, value in settings.items() if not np.ndim(value)}
        | {name: value for name, value in vars(constants).items() if name.isupper()}
        | {"MAX_INPUT_WORD": MAX_INPUT_WORD, "TRIP_CAUSE_SHIFT": TRIP_CAUSE_SHIFT}
        | {f"W_{name.upper()}": span.start for name, span in locate_parameter_groups(program).items()}
        | {
            "FIRST_TARGET": len(program.all_parameters) - program.target_count,
            "MODE_COUNT": program.supervisor.mode_count,
        },
        parameter_rows={
            p.name: ", ".join(map(format_literal, (float(p.low), float(p.high), *astuple(p.encoding), p.ramp_words)))
            for p in program.all_parameters
        },
        command_state=program.supervisor.command_state,
        arrays={name: format_initialiser(value.ravel()) for name, value in settings.items() if np.ndim(value)},
        fields=fields,
        raw=number_format.raw_c_type,
        is_integer=number_format.is_integer,
    )
