"""Compares a build with an earlier one, in settings, accuracy, modes, size and cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vibroc.codegen.emit.source import emit_source
from vibroc.codegen.export.checks.report import Check, create_check
from vibroc.codegen.export.checks.settings import compare_settings
from vibroc.codegen.export.directory import Export
from vibroc.codegen.library import Library
from vibroc.codegen.model.model import Model
from vibroc.codegen.quantise import accuracy
from vibroc.codegen.quantise.dequantise import compute_quantised_modes
from vibroc.codegen.runtime import dynamics
from vibroc.core.metrics import compute_scores
from vibroc.core.signals import Array


@dataclass(frozen=True)
class Tolerances:
    """The permitted differences from the baseline. Changes and growths are relative: 0.1 is 10%."""

    agreement_db: float = 40.0  # the minimum ratio of the old output to the difference between the two
    snr_drop_db: float = 3.0  # against each build's own float model
    rmse_growth: float = 0.02  # against measured data, where that is given
    frequency_change: float = 0.001
    damping_change: float = 0.05
    size_growth: float = 0.1
    cost_growth: float = 0.1
    setting_change: float = 1e-9  # any numeric setting: supervisor, operating point, delay or wiring
    range_change: float = 0.001  # an input range or an output limit, relative to its width


@dataclass(frozen=True)
class RetrainingTolerances:
    """The permitted differences, beyond the fits' own uncertainty. Changes and losses are relative: 0.1 is 10%."""

    frequency_change: float = 0.005
    damping_change: float = 0.25
    frf_change: float = 0.1
    margin_loss: float = 0.25
    disk_margin_loss: float = 0.45  # dampers of equal peak sensitivity differ widely in this
    reduction_loss_db: float = 3.0
    limit_change: float = 0.25


def compare_interfaces(new: Model, old: Model) -> Check:
    is_equal = (new.inputs, new.outputs, new.dt) == (old.inputs, old.outputs, old.dt)
    return create_check(
        "interface", is_equal, "the same signals and sample time" if is_equal else f"{new!r}; was {old!r}"
    )


def compare_builds(new: Export, old: Export, tolerances: Tolerances, records: Sequence[Any] = ()) -> list[Check]:
    """`records` are recordings or inputs. Without them, both builds run on the old one's calibration input."""
    checks = [
        compare_interfaces(new.model, old.model),
        compare_settings(new, old, tolerances.setting_change, tolerances.range_change),
    ]
    if (len(new.model.inputs), len(new.model.outputs)) == (len(old.model.inputs), len(old.model.outputs)):
        checks += _compare_outputs(new, old, tolerances, records)
    snr, old_snr = new.manifest.snr_db, old.manifest.snr_db
    checks.append(
        create_check("accuracy against float", snr >= old_snr - tolerances.snr_drop_db, f"{snr} dB; was {old_snr} dB")
    )
    checks.append(_compare_modes(new, old, tolerances))
    for key, growth in (
        ("constant_bytes", tolerances.size_growth),
        ("state_bytes", tolerances.size_growth),
        ("multiply_adds", tolerances.cost_growth),
    ):
        current, baseline = getattr(new.manifest.cost, key), getattr(old.manifest.cost, key)
        checks.append(
            create_check(key.replace("_", " "), current <= baseline * (1 + growth), f"{current}; was {baseline}")
        )
    return checks


def _compare_outputs(new: Export, old: Export, tolerances: Tolerances, records: Sequence[Any]) -> list[Check]:
    libraries = [Library(build.program, emit_source(build.program, build.name, "")) for build in (new, old)]

    def simulate(library: Library, u: Array) -> Array:
        return library.run(library.create_state(), u)[0]

    runs = [old.model.get_input_samples(record) for record in records] or list(old.runs)
    assert old.model.calibration is not None
    horizon = old.model.calibration.horizon
    segments = [u[start : start + horizon] for u in runs for start in range(0, len(u), horizon)] if horizon else runs
    trials = [accuracy.Trial(u, None, simulate(libraries[1], u)) for u in segments]
    agreement = accuracy.to_snr_db(accuracy.measure_noise_ratio(trials, lambda u, _: simulate(libraries[0], u)))
    detail = (
        "identical"
        if agreement >= 300
        else f"they agree to {agreement:.1f} dB; {tolerances.agreement_db:g} dB is required"
    )
    checks = [create_check("outputs", agreement >= tolerances.agreement_db, detail)]
    if records and all(hasattr(record, "y") for record in records):
        measured = np.concatenate([old.model.get_measured_outputs(record) for record in records])
        current, baseline = (
            compute_scores(measured, np.concatenate([simulate(library, u) for u in runs])) for library in libraries
        )
        is_within_tolerance = all(a <= b * (1 + tolerances.rmse_growth) for a, b in zip(current.rmse, baseline.rmse))
        checks.append(create_check("accuracy against data", is_within_tolerance, f"{current}; was {baseline}"))
    return checks


def _compare_modes(new: Export, old: Export, tolerances: Tolerances) -> Check:
    current, baseline = (compute_quantised_modes(build.model.program, build.program) for build in (new, old))
    if not current and not baseline:
        return Check("modes", "not applicable", "neither model has linear modes")
    if len(current) != len(baseline):
        return Check("modes", "failed", f"{len(current)} modes; were {len(baseline)}")
    changes = np.abs([dynamics.compute_mode_change(mode, current) for mode in baseline])
    worst_mode = baseline[
        int(
            (changes / np.maximum([tolerances.frequency_change, tolerances.damping_change], 1e-300))
            .max(axis=1)
            .argmax()
        )
    ]
    frequency, damping = changes.max(axis=0)
    return create_check(
        "modes",
        frequency <= tolerances.frequency_change and damping <= tolerances.damping_change,
        f"frequencies move by up to {frequency:.3%} and damping by up to {damping:.2%}, "
        f"most at {worst_mode.frequency_hz:.5g} Hz",
    )
