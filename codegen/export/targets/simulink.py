"""A level-2 C S-function, its TLC file, and the MATLAB script that builds and checks it."""

import re

import numpy as np

from vibroc.codegen import supervisor
from vibroc.codegen.emit.text import format_csv
from vibroc.codegen.export.context import ExportContext
from vibroc.codegen.export.ports import SETTING_PORTS, list_setting_ports
from vibroc.codegen.ir.program import Program
from vibroc.codegen.ir.supervision import PARAMETER_CLAMPED
from vibroc.codegen.runtime.control_schedule import create_schedule
from vibroc.codegen.verify import equality
from vibroc.core.errors import VerificationError
from vibroc.core.signals import Array

_MAX_STARTUP_SAMPLES = 100_000


def _generate_settings(program: Program, progress: Array) -> Array:
    """Return a column for each setting port. `progress` is negative during start-up, and then rises from 0 to 1."""
    enable = (np.arange(len(progress)) >= 8) & (progress < 0.95)
    columns = [enable, np.where(progress < 0.4, 1, 0.01), (progress > 0.8) & (progress < 0.9)]
    for p in program.all_parameters:  # from its initial value into its range, and then beyond it
        choices = [program.parameter_values.get(p.name, p.default), 0.25 * p.low + 0.75 * p.high, 2 * p.high + 1]
        columns.append(np.choose(np.digitize(progress, [0.1, 0.3]), choices))
    return np.column_stack(columns)


def _generate_port_vectors(context: ExportContext) -> Array:
    """Return a column for each port. Simulink's sources accept only finite numbers; the self-test covers the rest."""
    program, u = context.program, context.golden_inputs[np.isfinite(context.golden_inputs).all(axis=1)]
    state, settings, schedule = program.initial_state, np.zeros((len(u), 0)), None
    if program.supervisor:
        # The command is zero during start-up, so the vectors begin with that and with a part of the ramp.
        startup_samples = supervisor.get_startup_samples(program) + supervisor.get_ramp_samples(program) // 8
        startup_samples = min(startup_samples, _MAX_STARTUP_SAMPLES)
        settings = _generate_settings(program, np.arange(-startup_samples, len(u)) / len(u))
        u = np.concatenate([np.tile(program.operating_point, (startup_samples, 1)), u])
        columns = {port.name: column for port, column in zip(list_setting_ports(program), settings.T)}
        controls = {port.name: columns.pop(port.name) for port in SETTING_PORTS}
        schedule = create_schedule(program, len(u), **controls, parameters=columns)
        assert schedule is not None
        state = schedule.prepare_state(program, state)
    if difference := equality.compare_run(program, context.tracer, u, state, schedule)[1]:
        raise VerificationError(f"the C differs from the reference {difference}")
    trace = context.tracer(u, state, schedule)
    flags = trace.flags | (PARAMETER_CLAMPED * schedule.mark_clamped_values(program).any(axis=1) if schedule else 0)
    if not program.feedthrough:  # mdlUpdate computes the flags, after mdlOutputs
        flags = np.r_[0, flags[:-1]]
    return np.column_stack(
        [u, settings, trace.y, *(port.decode_flags(flags) for port in context.ports.outputs if port.flag_mask)]
    )


def _inline_includes(text: str, pending: dict[str, str]) -> str:
    """Replace the first #include of each file in `pending` by its contents, and remove any later one."""
    names = "|".join(map(re.escape, pending))

    def expand_include(match: re.Match[str]) -> str:
        return pattern.sub(expand_include, pending.pop(match[1], ""))

    pattern = re.compile(f'^#include "({names})"$', re.MULTILINE)
    return pattern.sub(expand_include, text)


def render_files(context: ExportContext) -> dict[str, str]:
    texts = {
        f"{context.name}_{file}": context.render_template(f"simulink/{file}")
        for file in ("block.h", "block.c", "sfun.c", "sfun.tlc", "build.m")
    }
    # Simulink Coder registers only block.c and block.h, so a packaged build would lack any other file.
    block_file = f"{context.name}_block.c"
    texts[block_file] = _inline_includes(texts[block_file], dict(context.sources))
    column_names = [port.name for port in context.ports.inputs + context.ports.outputs]
    return texts | {
        "rtwmakecfg.m": context.render_template("simulink/rtwmakecfg.m"),
        f"{context.name}_ports.csv": format_csv(column_names, _generate_port_vectors(context)),
    }
