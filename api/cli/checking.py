"""`vibroc verify`."""

import tempfile
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import vibroc
from vibroc.cli import options
from vibroc.cli.options import Crop, Detrend, Inputs, Json, Outputs, Resample, Samples, Time

if TYPE_CHECKING:
    from vibroc.codegen.export.checks.report import Report
    from vibroc.codegen.verify.result import Verification

Junit = Annotated[Path | None, typer.Option(help="Write the checks as JUnit XML.")]


def parse_tolerances(tolerance_type: Any, assignments: list[str]) -> Any:
    try:
        return tolerance_type(**{name: float(value) for name, value in (pair.split("=") for pair in assignments)})
    except (TypeError, ValueError) as error:
        names = ", ".join(field.name for field in fields(tolerance_type))
        raise vibroc.DataError(f"--tolerance takes NAME=NUMBER, where NAME is one of {names}") from error


def print_report(report: Report, verification: Verification | None, junit: Path | None, as_json: bool) -> None:
    """Write and print the checks, and raise if one did not pass."""
    from vibroc.core.atomic_write import write_atomically

    if junit:
        with write_atomically(junit) as file:
            file.write_bytes(report.format_junit())
    text = "\n".join(map(str, filter(None, [verification, report])))
    options.print_result(text, report.as_dict() | (verification.as_dict() if verification else {}), as_json)
    report.raise_on_failure()


def verify(
    target: Annotated[Path, typer.Argument(help="An exported directory, or a model file to compile first.")],
    recording: Annotated[Path | None, typer.Argument(help="A recording to verify and score on.")] = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    samples: Samples = None,
    time: Time = None,
    resample: Resample = False,
    crop: Crop = None,
    detrend: Detrend = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="The recording is a board's capture: check that it equals the reference.")
    ] = False,
    on: Annotated[
        list[str] | None,
        typer.Option(
            help="Platforms: host, gcc, clang, sanitize, x86-32, powerpc, armv7, zig, all, a board or boards."
        ),
    ] = None,
    against: Annotated[Path | None, typer.Option(help="An earlier export to compare with.")] = None,
    tolerance: Annotated[list[str] | None, typer.Option(metavar="NAME=NUMBER", help="A limit for --against.")] = None,
    junit: Junit = None,
    as_json: Json = False,
) -> None:
    """Check that the C equals Python bit for bit. The exit status is 0 only if every check ran and passed."""
    from vibroc.codegen.export.directory import read_export

    options.reject_overwrite(junit, target, recording)
    tolerances = parse_tolerances(vibroc.testing.Tolerances, tolerance or [])
    if replay and not (recording and target.is_dir()):
        raise vibroc.DataError("--replay takes the exported directory that the board ran, and then its capture")
    if replay and (resample or crop or detrend):
        raise vibroc.DataError("--replay compares the capture as it is: choose a part of it with --samples")
    compiled, data = options.load_compiled_with_data(
        target,
        None if replay else recording,
        inputs,
        outputs,
        samples,
        time=time,
        resample=resample,
        crop=crop,
        detrend=detrend,
    )
    with tempfile.TemporaryDirectory() as temporary_directory, options.show_spinner("building and comparing"):
        directory = target if target.is_dir() else compiled.export(temporary_directory)
        report = vibroc.testing.check_export(directory, on or "host", data, against, tolerances)
        # The verification metrics describe the stored program, which a directory that fails may not hold.
        has_metrics = report.passed and not replay and not read_export(directory).has_legacy_supervisor
        verification = compiled.verify(data) if has_metrics else None
    if replay:
        replay_report = vibroc.testing.check_replay(
            target, recording, inputs, outputs, time=time, samples=options.parse_sample_range(samples)
        )
        report = replace(report, checks=report.checks + replay_report.checks)
    print_report(report, verification, junit, as_json)
