"""Compares a capture of a board's ports with the reference interpreter."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from vibroc.codegen import supervisor
from vibroc.codegen.executable import Executable
from vibroc.codegen.export.checks.report import Check
from vibroc.codegen.export.ports import SAMPLE_COUNTER, SETTING_PORTS, list_setting_ports
from vibroc.codegen.ir.program import Program
from vibroc.codegen.quantise.accuracy import to_snr_db
from vibroc.codegen.verify.reference import run_reference
from vibroc.core.signals import Array

_RELATIVE_TOLERANCE = 1e-14  # the rounding error of a number written with 15 digits
# Input rows and output rows that an FMI importer's log may pair. It starts with the initial values, and may record an
# input before or after the step that uses it.
_FMU_LOG_ALIGNMENTS = ((slice(-1), slice(1, None)), (slice(1, None), slice(1, None)), (slice(1, None), slice(-1)))


def _find_mismatches(y: Array, expected: Array) -> Array:
    return np.argwhere(np.abs(y - expected) > _RELATIVE_TOLERANCE * np.abs(expected))


def _get_memory_length(program: Program) -> int | None:
    """Return the number of samples that depend on the initial state, or None if it is unbounded."""
    return None if program.recurrent or program.has_supervisor else sum(delay.depth for delay in program.delays)


def _diagnose_mismatch(
    program: Program, y: Array, expected: Array, settings: Mapping[str, Array], from_initial_state: bool
) -> str:
    if len(y) > 1 and not len(_find_mismatches(y[1:], expected[:-1])):
        return "the outputs are correct but one sample late, so look for a delay between the block and the capture"
    if program.has_supervisor and "enable" not in settings:
        return "the capture has no 'enable', so the controller was assumed to be enabled from the start"
    noise_ratio = float(np.sum((y - expected) ** 2) / max(np.sum((expected - expected.mean(axis=0)) ** 2), 1e-300))
    causes = []
    if noise_ratio < 1e-6:
        causes.append("the numbers were saved with fewer than 15 digits")
    if missing := [repr(port.name) for port in list_setting_ports(program) if port.name not in settings]:
        causes.append(f"a setting that the capture lacks ({', '.join(missing)}) was changed")
    if not from_initial_state and _get_memory_length(program) is None:
        causes.append("the capture began after the model did")
    agreement = f"they agree to {to_snr_db(noise_ratio):.0f} dB"
    return f"{agreement}; check whether {' or '.join(causes)}" if causes else agreement


def _replay_segment(
    compiled: Executable, u: Array, y: Array, settings: Mapping[str, Array], first_row: int, from_initial_state: bool
) -> tuple[Array, Array, str | None]:
    """Return the compared outputs, the expected outputs, and a description of the first difference or None."""
    program = compiled.program
    controls = {name: column > 0.5 if name in ("enable", "reset") else column for name, column in settings.items()}

    def replay_rows(rows: Array) -> Array:
        parameters = {name: column[rows] for name, column in controls.items()}
        arguments = {port.name: parameters.pop(port.name, None) for port in SETTING_PORTS}
        return run_reference(compiled, u[rows], **arguments, parameters=parameters or None)

    expected = replay_rows(np.arange(len(u)))
    disabled_count = int(np.argmax(controls["enable"])) if "enable" in controls and not from_initial_state else 0
    if disabled_count and len(_find_mismatches(y, expected)):
        # The supervisor's start-up may have ended before the capture began, so repeat the disabled rows to cover it.
        rows = np.r_[np.arange(2 * supervisor.get_startup_samples(program)) % disabled_count, : len(u)]
        after_startup = replay_rows(rows)
        expected = min(expected, after_startup[-len(u) :], key=lambda candidate: len(_find_mismatches(y, candidate)))
    mismatches = _find_mismatches(y, expected)
    skip_count = None if from_initial_state else _get_memory_length(program)
    if len(mismatches) and skip_count and len(y) > 2 * skip_count:
        y, expected, first_row = y[skip_count:], expected[skip_count:], first_row + skip_count
        mismatches = _find_mismatches(y, expected)
    if not len(mismatches):
        return y, expected, None
    sample, output = mismatches[0]
    difference = (
        f"the board differs from the reference at sample {first_row + sample} in {compiled.outputs[output].name!r}: "
        f"{float(y[sample, output])!r}, not {float(expected[sample, output])!r}; "
        f"{_diagnose_mismatch(program, y, expected, settings, from_initial_state)}"
    )
    return y, expected, difference


def _replay_aligned(compiled: Executable, u: Array, y: Array, columns: Mapping[str, Array]) -> Check:
    settings = dict(columns)
    counter = settings.pop(SAMPLE_COUNTER, None)
    is_running = np.ones(len(u), bool) if counter is None else counter > 0
    if counter is not None and len(gaps := np.flatnonzero((np.diff(counter) != 1) & is_running[1:])):
        return Check("replay", "not run", f"the capture misses samples before its sample {gaps[0] + 1}")
    if len(nonzero := np.flatnonzero(y.any(axis=1) & ~is_running)):
        return Check("replay", "failed", f"an output is not zero at sample {nonzero[0]}, while the model is stopped")
    compared_count, is_exact, output_varies = 0, True, False
    for start, end in pairwise([0, *np.flatnonzero(np.diff(is_running)) + 1, len(u)]):
        if is_running[start]:
            segment_settings = {name: column[start:end] for name, column in settings.items()}
            from_initial_state = counter is not None and counter[start] == 1
            actual, expected, difference = _replay_segment(
                compiled, u[start:end], y[start:end], segment_settings, start, from_initial_state
            )
            if difference:
                return Check("replay", "failed", difference)
            compared_count += len(actual)
            is_exact &= np.array_equal(actual, expected)
            output_varies |= bool(np.ptp(expected, axis=0).any())
    if not output_varies:
        return Check("replay", "not run", "the outputs never change in this capture, so it proves nothing")
    precision = "in every bit" if is_exact else "to the 15 digits of the capture"
    detail = f"the board equals the reference {precision}, on {compared_count:,} samples"
    if skip_count := int(is_running.sum()) - compared_count:
        detail += f"; the first {skip_count} depend on earlier input"
    return Check("replay", "passed", detail)


def replay_capture(compiled: Executable, u: Array, y: Array, columns: Mapping[str, Array], is_fmu: bool) -> Check:
    """`columns` holds whichever of a controller's settings and the RTLib sample counter were captured."""
    check = _replay_aligned(compiled, u, y, columns)
    if check.status != "passed" and is_fmu and len(u) > 2:
        for input_rows, output_rows in _FMU_LOG_ALIGNMENTS:
            shifted_columns = {name: column[input_rows] for name, column in columns.items()}
            shifted_check = _replay_aligned(compiled, u[input_rows], y[output_rows], shifted_columns)
            if shifted_check.status == "passed":
                return shifted_check
    return check
