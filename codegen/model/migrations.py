"""Upgrades model files of formats 1 and 2 to the current format. No other module knows their names."""

import re
from copy import replace
from typing import Any

import numpy as np

from vibroc.codegen.ir.program import INPUT, Clamp, Program
from vibroc.codegen.ir.supervision import RAMP_WINDOWS, Supervisor, compute_window_samples
from vibroc.codegen.quantise.calibration import Calibration
from vibroc.codegen.runtime import dynamics
from vibroc.core.lti import compute_frequency_response
from vibroc.core.signals import Array

_OPERATIONS = ("Linear", "Mul", "Lookup", "Clamp", "Convert", "Loop")
_RENAMED_FIELDS = {
    "Program": {"rest_input": "operating_point", "shell": "supervisor"},
    "Shell": {"block": "window_samples", "ramp": "ramp_samples"},
    "Linear": {"quiet": "suppress_saturation_flag"},
    "Calibration": {"extents": "value_ranges", "runs": "recorded_runs"},
    "info": {"stretch_rmse": "segment_rmse", "error_shape": "error_spectrum"},
}


def _rename_fields(class_name: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {_RENAMED_FIELDS.get(class_name, {}).get(name, name): value for name, value in fields.items()}


def _unwrap_objects(item: Any) -> Any:
    """Formats 1 and 2 wrap each object as {class name: fields}, and each dictionary as {"map": items}."""
    if isinstance(item, list):
        return list(map(_unwrap_objects, item))
    if not isinstance(item, dict) or "array" in item:
        return item
    ((class_name, wrapped),) = item.items()
    fields = _rename_fields(class_name, {name: _unwrap_objects(value) for name, value in wrapped.items()})
    if class_name == "Signal":  # a name could be a number, and a unit None
        return {"name": str(fields["name"]), "unit": str(fields["unit"] or "")}
    if class_name == "Shell":  # a block was about half a period of the slowest strong mode
        return fields | {"window_samples": 2 * fields["window_samples"]}
    return fields | {"op": class_name} if class_name in _OPERATIONS else fields


def _migrate_note(note: str) -> dict[str, Any]:
    """Notes were stored as text. Those that decide a report's verdict get their code back."""
    if note.startswith("the test repeats a training excitation"):
        return {"code": "test_repeats_training"}
    if match := re.match(r"the excitation repeats every (\d+) samples, so the validation and test scores", note):
        return {"code": "periodic_test", "values": {"period": int(match[1])}}
    return {"code": "text", "values": {"text": note}}


def _migrate_info(info: dict[str, Any]) -> dict[str, Any] | None:
    if "scores" in info:
        return _rename_fields("info", info) | {"type": "fit", "diagnostics": list(map(_migrate_note, info["notes"]))}
    return info | {"type": "design"} if info else None


def migrate_content(content: Any, version: int) -> Any:
    """Return the JSON `content` of a file of format `version`, in the current format."""
    if version >= 3:
        return content
    content = _unwrap_objects(content)
    content["metadata"] = _migrate_info(content.pop("info"))
    return content


def _estimate_period(calibration: Calibration) -> float:
    """Return the period in samples of the plant's strongest mode: a controller was calibrated on its response."""
    run = max(calibration.runs, key=len)
    spectrum = np.abs(np.fft.rfft(run, max(len(run), 16), axis=0)).max(axis=1)
    return max(len(run), 16) / (4 + int(spectrum[4:].argmax()))  # the lowest lines hold offset and drift


def _estimate_pulse_commands(program: Program, trip: Array) -> Array:
    """Return `Supervisor.pulse_commands` for a controller that was stored without its plant.

    The default trip level follows the plant's response to noise at the limit, and a pulse at the limit moves a
    measurement by at least about half of it. The law's peak gain bounds that estimate where the user set the level.
    """
    clamp = program.producers[program.output]
    assert isinstance(clamp, Clamp)
    response = compute_frequency_response(dynamics.linearise_program(program), np.geomspace(1e-3, np.pi, 256))
    peak_gains, limit = np.abs(response).max(axis=0).T, np.maximum(-clamp.low, clamp.high)
    is_strongest = np.arange(len(limit)) == (peak_gains / limit).argmax(axis=1)[:, None]
    return np.where(is_strongest & (peak_gains > 0), np.maximum(2 * limit, peak_gains * trip[:, None] / 16), 0.0)


def add_missing_supervisor(program: Program, kind: str, calibration: Calibration) -> Program:
    """Complete the supervisor of a controller of format 2, and give one to an LQG controller of format 1."""
    stored = program.supervisor
    if (stored.pulse_commands is not None) if stored else (kind != "lqg"):
        return program
    default_trip = 1.5 * np.abs(calibration.value_ranges[INPUT][:2] - program.operating_point).max(axis=0)
    period_samples = _estimate_period(calibration)
    window_samples = compute_window_samples(max(period_samples, stored.window_samples if stored else 0), program.dt)
    trip = stored.trip if stored else default_trip
    supervisor = Supervisor(
        window_samples=window_samples,
        ramp_samples=stored.ramp_samples if stored else RAMP_WINDOWS * window_samples,
        trip=trip,
        trip_latches=bool((trip < 0.9 * default_trip).any()),  # only the user sets a lower level
        pulse_samples=round(period_samples / 2),
        pulse_commands=_estimate_pulse_commands(program, trip),
    )
    return replace(program, supervisor=supervisor)
