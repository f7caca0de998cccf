"""The export targets: validation of their options, their wrapper files and the README."""

import re
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from vibroc.codegen import supervisor
from vibroc.codegen.emit.text import apply_prefix, format_literal, render_template
from vibroc.codegen.executable import Executable
from vibroc.codegen.export.boards import Board, find_board
from vibroc.codegen.export.context import ExportContext
from vibroc.codegen.export.cost import Estimate
from vibroc.codegen.export.ports import LEVEL_PORT, compute_output_limits
from vibroc.codegen.export.targets import fmu, rtlib, simulink
from vibroc.codegen.formats import io_scaling
from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.ir.program import INPUT
from vibroc.codegen.ir.supervisor_parameters import EXCITATION
from vibroc.codegen.model.model import Model
from vibroc.core.errors import DataError
from vibroc.core.signals import Array

# Each target, and the model names whose files or C names would shadow the vendor's.
_RESERVED_NAME_PATTERNS = {
    "c": "",
    "simulink": "simstruc(_types)?|simulink|cg_sfun|mex|matrix|tmwtypes|rtwtypes|rtw?|rti|sl|ss|brtenv|ds[0-9]{4}",
    "rtlib": "brtenv|ds[0-9]{4}|(int|init|io|tic|tmr)1104|ds(std|types|msg)|hostsvc|rtlib|msg|ts",
    "fmu": "fmi[23](Functions|FunctionTypes|TypesPlatform)?",
    "fmu3": "fmi[23](Functions|FunctionTypes|PlatformTypes)?",
}
TARGETS = tuple(_RESERVED_NAME_PATTERNS)


@dataclass(frozen=True)
class TargetConfig:
    """A validated combination of target, board and wiring."""

    target: str = "c"
    board: Board | None = None
    wiring: rtlib.Wiring | None = None

    def summarise_settings(self) -> dict[str, Any]:
        """Return, as JSON values, every field but `target` and `board`. The board affects only the estimate."""
        settings = {name: value for name, value in vars(self).items() if name not in ("target", "board")}
        return dict(msgspec.to_builtins(settings))


def create_target_config(
    system: Model | Executable,
    name: str,
    target: str,
    board: str | None,
    clock_mhz: float | None,
    adc: rtlib.Channels | None,
    dac: rtlib.Channels | None,
    excitation: Model | None,
) -> TargetConfig:
    """Validate the arguments of an export. `system` need not be compiled."""
    if target not in TARGETS:
        raise DataError(f"unknown target {target!r}: choose from {', '.join(TARGETS)}")
    if re.fullmatch(_RESERVED_NAME_PATTERNS[target], name, re.IGNORECASE):
        raise DataError(f"the name {name!r} clashes with the {target} target's own headers: compile with another name")
    if board is None and target == "rtlib":
        board = "ds1104"
    if board is None and clock_mhz is not None:
        raise DataError("a clock needs a board")
    profile = None if board is None else find_board(board, clock_mhz)
    if profile and target not in profile.targets:
        raise DataError(
            f"there is no {target} target for the {profile.title}: choose from {', '.join(profile.targets)}"
        )
    if target != "rtlib" and (adc or dac):
        raise DataError("adc and dac are for the rtlib target: the others take signals in physical units")
    if target != "rtlib" and excitation is not None:
        raise DataError(
            f"excitation is for the rtlib target: for {target}, export the generator too, "
            "and connect it to the controller's excitation input"
        )
    is_generator = (system if isinstance(system, Model) else system.model).excitation_info is not None
    wiring = rtlib.create_wiring(system.program, adc, dac, is_generator, excitation) if target == "rtlib" else None
    return TargetConfig(target, profile, wiring)


def render_wrapper(context: ExportContext, config: TargetConfig) -> dict[str, bytes]:
    """Return the target-specific files."""
    if config.target.startswith("fmu"):
        return fmu.render_files(context, 3 if config.target == "fmu3" else 2)
    if config.wiring:
        texts = rtlib.render_files(context, config.wiring)
    elif config.target == "simulink":
        texts = simulink.render_files(context)
    else:
        operating_point, pulse = (
            ", ".join(map(format_literal, context.program.operating_point)),
            format_literal(context.value_ranges[INPUT][1, 0]),
        )
        main = render_template(
            "main.c",
            name=context.name,
            operating_point=operating_point,
            pulse=pulse,
            controller=context.ports.is_controller,
            is_generator=context.model.excitation_info is not None,
        )
        texts = {"main.c": apply_prefix(main, context.name), "Makefile": render_template("Makefile", name=context.name)}
    return {name: text.encode("ascii") for name, text in texts.items()}


def _format_ranges(bounds: Array | None) -> list[str]:
    return [] if bounds is None else [f"{low:.4g} to {high:.4g}" for low, high in bounds[:2].T]


def render_readme(context: ExportContext, config: TargetConfig, snr_db: float, estimate: Estimate | None) -> bytes:
    program, design = context.program, context.model.design_info or context.model.adaptive_info
    scaling = io_scaling.compute_input_scaling(program)
    return context.render_template(
        "README.md",
        config=config,
        program=program,
        number_format=get_format(program),
        kind=context.model.kind,
        delay=design.delay if design else None,
        snr_db=snr_db,
        cost=context.source.cost,
        estimate=estimate,
        calibrated=[_format_ranges(context.value_ranges[name]) for name in (INPUT, context.model.program.output)],
        limits=[_format_ranges(np.array([scaling.low, scaling.high])), _format_ranges(compute_output_limits(program))],
        rate_error=program.dt / rtlib.round_to_timer(program.dt) - 1,
        status=rtlib.STATUS_VARIABLES,
        is_generator=context.model.excitation_info is not None,
        level_port=LEVEL_PORT,
        parameters=[p for p in program.all_parameters if p.group != EXCITATION],
        supervisor_description=supervisor.describe_supervisor(program) if program.supervisor else "",
        golden_sample_count=len(context.golden_inputs),
    ).encode()
