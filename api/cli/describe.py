"""Summaries of models, as text and as JSON values."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vibroc.codegen.model.model import Model
    from vibroc.codegen.runtime.dynamics import Mode
    from vibroc.compiled import Compiled


def _format_mode(mode: Mode) -> str:
    frequency_std, damping_std = mode.format_stds()
    return f"  mode at {mode.frequency_hz:9.6g}{frequency_std} Hz, {100 * mode.damping:6.3f}{damping_std}% damping"


def _convert_mode(mode: Mode) -> dict[str, Any]:
    """JSON has no complex numbers, so each element of the shape becomes [real, imaginary]."""
    return asdict(mode) | {"shape": None if mode.shape is None else [[x.real, x.imag] for x in mode.shape.tolist()]}


def summarise_model(model: Model) -> tuple[str, dict[str, Any]]:
    from vibroc.codegen.ir.analysis import find_linear_cycles
    from vibroc.codegen.supervisor import describe_supervisor

    modes = model.modes if find_linear_cycles(model.program) and not model.program.supervisor else []
    scores_by_split, info = model.fit_info.scores if model.fit_info else {}, model.info
    lines = [repr(model), *(f"  {split + ':':<12}{scores}" for split, scores in scores_by_split.items())]
    lines += [_format_mode(mode) for mode in modes if mode.is_structural]
    if other_count := sum(not mode.is_structural for mode in modes):
        lines.append(f"  pole pairs that are not structural modes: {other_count} (--json lists them)")
    if model.design_info and model.design_info.disk_margin is not None:
        from vibroc.sim.design.loop_metrics import Analysis

        lines.append(repr(Analysis.stated_by(model)))
    if design := model.design_info or model.adaptive_info:
        limits = zip(model.outputs, *design.limits)
        lines.append(
            "  command limits: " + "; ".join(f"{signal} from {low:.4g} to {high:.4g}" for signal, low, high in limits)
        )
    if model.program.supervisor:
        lines.append(f"  {describe_supervisor(model.program)}")
    lines += [f"  {note}" for note in info.get("notes", ())]
    values = {
        "kind": model.kind,
        "dt": model.dt,
        "inputs": [asdict(signal) for signal in model.inputs],
        "outputs": [asdict(signal) for signal in model.outputs],
        "modes": list(map(_convert_mode, modes)),
    }
    return "\n".join(lines), values | info


def summarise_compiled(compiled: Compiled) -> tuple[str, dict[str, Any]]:
    lines = [repr(compiled)]
    if headroom := compiled.headroom:
        tightest = min(headroom, key=lambda row: row.headroom_bits)
        lines.append(
            f"  no input can overflow an accumulator: the least worst-case headroom is "
            f"{tightest.headroom_bits:.2f} bits, in {tightest.layer!r} (--json lists every operation)"
        )
    values = {
        "name": compiled.name,
        "format": compiled.program.format,
        "kernels": compiled.library.kernels,
        "snr_db": compiled.snr_db,
        "cost": asdict(compiled.source.cost),
        "headroom": [asdict(row) for row in headroom],
    }
    return "\n".join(lines), values
