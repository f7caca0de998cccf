"""Compares every setting of two exports. Fields are enumerated by reflection, so a new one is compared by default."""

import math
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import msgspec
import numpy as np

from vibroc.codegen.export.checks.report import Check, create_check
from vibroc.codegen.export.directory import Export
from vibroc.codegen.export.ports import compute_output_limits
from vibroc.codegen.formats.io_scaling import compute_input_scaling
from vibroc.codegen.ir.program import Program

# The program fields that other checks compare: the arithmetic by its outputs and modes, the others as the interface.
_CHECKED_ELSEWHERE = ("values", "delays", "ops", "output", "inputs", "outputs", "dt")


def _flatten_settings(item: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each scalar in nested dictionaries and sequences."""
    if isinstance(item, dict):
        for key, value in item.items():
            yield from _flatten_settings(value, f"{path}.{key}" if path else key)
    elif isinstance(item, list | tuple):
        for index, value in enumerate(item):
            yield from _flatten_settings(value, f"{path}[{index}]")
    else:
        yield path, item


def collect_settings(export: Export) -> dict[str, Any]:
    """Return every scalar setting of the program, the design and the target, by path."""
    program, design = export.program, export.model.design_info or export.model.adaptive_info
    settings = {f.name: getattr(program, f.name) for f in fields(program) if f.name not in _CHECKED_ELSEWHERE}
    settings |= {
        "legacy_supervisor": export.has_legacy_supervisor,
        "feedthrough": program.feedthrough,
        "delay": design.delay if design else None,
        "target": export.manifest.target,
        **(export.manifest.target_settings or {}),
    }
    return dict(_flatten_settings(msgspec.to_builtins(settings, enc_hook=lambda array: array.tolist())))


def _collect_ranges(program: Program) -> dict[str, tuple[float, float]]:
    scaling, limits = compute_input_scaling(program), compute_output_limits(program)
    ranges = {f"input_range[{i}]": bounds for i, bounds in enumerate(zip(scaling.low, scaling.high))}
    if limits is not None:
        ranges |= {f"limits[{i}]": bounds for i, bounds in enumerate(zip(*limits))}
    return {name: (float(low), float(high)) for name, (low, high) in ranges.items()}


def compare_settings(new: Export, old: Export, setting_change: float, range_change: float) -> Check:
    """`setting_change` is relative to a value, and `range_change` to the width of a quantised range."""

    def is_equal(value: Any, old_value: Any) -> bool:
        if isinstance(value, tuple) and isinstance(old_value, tuple):
            return bool(np.abs(np.subtract(value, old_value)).max() <= range_change * np.ptp(old_value))
        if isinstance(value, int | float) and isinstance(old_value, int | float):
            return math.isclose(value, old_value, rel_tol=max(setting_change, 0))
        return bool(value == old_value)

    current, baseline = (collect_settings(export) | _collect_ranges(export.program) for export in (new, old))
    differences = [
        f"{path} is {current.get(path)}, was {baseline.get(path)}"
        for path in current | baseline
        if not is_equal(current.get(path), baseline.get(path))
    ]
    if not differences and any(e.manifest.target == "rtlib" and not e.manifest.target_settings for e in (new, old)):
        return Check("settings", "not run", "a manifest of version 1 does not store the wiring: export again")
    return create_check("settings", not differences, "; ".join(differences) or f"all {len(current)} are equal")
