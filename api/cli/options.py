"""Options that several commands share, and their conversion to objects."""

import functools
import inspect
import json
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import vibroc

if TYPE_CHECKING:
    from vibroc.codegen.model.system import SystemBase


def _parse_seconds(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    try:
        return float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError) as error:
        raise typer.BadParameter(f"expected seconds, such as 5e-4 or 1/800, not {text!r}") from error


def create_seconds_option(description: str) -> Any:
    """Return an option for a sample time, which may be written as the reciprocal of a rate."""
    return typer.Option(parser=_parse_seconds, metavar="SECONDS", help=description)


def create_out_option(default: str) -> Any:
    return typer.Option("--out", "-o", help=f"The model file to write. By default {default}.")


Inputs = Annotated[
    list[str] | None,
    typer.Option("--inputs", "--input", "-i", help="An input channel, by name or index. Repeat for more."),
]
Outputs = Annotated[
    list[str] | None, typer.Option("--outputs", "--output", "-y", help="An output channel. Repeat for more.")
]
Dt = Annotated[float | None, create_seconds_option("The sample time, if the file has none, such as 5e-4 or 1/800.")]
Samples = Annotated[str | None, typer.Option(metavar="START:STOP", help="Use only these samples of each recording.")]
Time = Annotated[str | None, typer.Option(help="The channel that holds time, if its name does not identify it.")]
Crop = Annotated[str | None, typer.Option(metavar="START:STOP", help="Use only these seconds of each recording.")]
Detrend = Annotated[str | None, typer.Option(metavar="linear|mean", help="Subtract this trend from each channel.")]
Decimate = Annotated[int, typer.Option(metavar="N", help="Keep every Nth sample, after an anti-aliasing filter.")]
ResampleTo = Annotated[float | None, create_seconds_option("Resample every channel to this sample time.")]
Resample = Annotated[bool, typer.Option("--resample", help="Resample the recording to the model's sample time.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
ModelFile = Annotated[Path | None, create_out_option("plant.vbm")]
Excitation = Annotated[
    list[str] | None,
    typer.Option(help="For a recording made under feedback, the channel injected into an input. Repeat for more."),
]
_TABLE_OPTIONS: dict[str, tuple[Any, str]] = {
    "separator": (str | None, "The cell delimiter: one character, tab or space."),
    "decimal": (str | None, "The decimal mark: a point or a comma."),
    "header_row": (int | None, "The index, from 0, of the line that holds the channel names."),
    "encoding": (str | None, "The text encoding, such as cp1251."),
}


def add_table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `TableFormat` to a command that reads recordings, which is one that has `--time`."""
    signature = inspect.signature(command)
    if "time" not in signature.parameters:
        return command

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        from vibroc.identify.io.table_format import DEFAULT_TABLE_FORMAT, TableFormat

        with DEFAULT_TABLE_FORMAT.set(TableFormat(**{name: arguments.pop(name) for name in _TABLE_OPTIONS})):
            command(**arguments)

    parameters = list(signature.parameters.values())
    for name, (value_type, description) in _TABLE_OPTIONS.items():
        option = typer.Option(help=description, rich_help_panel="Table format (detected by default)")
        annotation = Annotated[value_type, option]  # type: ignore[valid-type]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def print_result(text: object, values: Any, as_json: bool) -> None:
    typer.echo(json.dumps(values, indent=2, default=str) if as_json else str(text))


def show_spinner(description: str) -> AbstractContextManager[Any]:
    """Show a spinner with `description` on a terminal while the context is active."""
    from rich.console import Console
    from rich.text import Text

    return Console(stderr=True).status(Text(description))


def parse_band(band: str) -> tuple[float, float]:
    try:
        low_hz, high_hz = map(float, band.split(":"))
    except ValueError as error:
        raise vibroc.DataError(f"--band takes LOW:HIGH in Hz, such as 50:95, not {band!r}") from error
    return low_hz, high_hz


def parse_sample_range(samples: str | None) -> slice:
    if not (bounds := re.fullmatch(r"(-?\d+)?:(-?\d+)?", samples or ":")):
        raise vibroc.DataError(f"--samples takes START:STOP, such as 1000:5000, not {samples!r}")
    return slice(*(None if bound is None else int(bound) for bound in bounds.groups()))


def preprocess_recording(
    recording: vibroc.Recording, crop: str | None, detrend: str | None, decimate: int = 1
) -> vibroc.Recording:
    if crop is not None:
        try:
            start, stop = (float(bound) if bound else None for bound in crop.split(":"))
        except ValueError as error:
            raise vibroc.DataError(f"--crop takes START:STOP in seconds, such as 0.5:12, not {crop!r}") from error
        recording = recording.crop(start, stop)
    recording = recording if detrend is None else recording.detrend(detrend)
    return recording if decimate == 1 else recording.decimate(decimate)


def reject_overwrite(target: Path | None, *sources: Path | None) -> None:
    if target and target.exists() and any(s and s.exists() and target.samefile(s) for s in sources):
        raise vibroc.DataError(f"{target} is also being read: choose another name for the result")


def resolve_output_path(out: Path | None, default: str, *sources: Path) -> Path:
    if out is None and Path(default).exists():
        raise vibroc.DataError(f"{default} exists: name it with --out to replace it, or choose another name")
    reject_overwrite(out, *sources)
    return out or Path(default)


def read_model_data(
    model: SystemBase,
    path: Path,
    inputs: Inputs,
    outputs: Outputs,
    samples: Samples,
    read_outputs: bool = True,
    *,
    time: Time = None,
    resample: Resample = False,
    crop: Crop = None,
    detrend: Detrend = None,
    excitation: Excitation = None,
) -> Any:
    """Read a recording for `model`, or only the input samples if the file lacks the output channels.

    Channels default to the model's own names, and the sample time to the model's.
    """
    from vibroc.identify.io.channels import format_names
    from vibroc.identify.io.frf_columns import has_frequency_response
    from vibroc.identify.io.reader import read_contents

    timing: tuple[float | None, slice, float | bool] = (
        (None, parse_sample_range(samples), model.dt) if resample else (model.dt, parse_sample_range(samples), False)
    )
    contents = read_contents(path, time)
    if model.program.forecasts:  # a forecaster's inputs are its outputs
        names = outputs or inputs or [signal.name for signal in model.inputs]
        return preprocess_recording(contents.extract_recording([], names, *timing), crop, detrend)
    input_names = inputs or [signal.name for signal in model.inputs]
    if not inputs and (missing := [name for name in input_names if not contents.has_channel(name)]):
        if has_frequency_response(contents.channels):
            raise vibroc.DataError(
                f"{path} holds an FRF, but no time record {missing[0]!r}: omit it, since a model file stores the FRF "
                "that it was fitted to"
            )
        raise vibroc.DataError(
            f"{path} has no channel {missing[0]!r} for the model: "
            f"choose with --input from {format_names(contents.channels)}"
        )
    output_names = outputs or [signal.name for signal in model.outputs]
    if read_outputs and (outputs or all(map(contents.has_channel, output_names))):
        recording = contents.extract_recording(input_names, output_names, *timing, excitation=excitation or None)
        return preprocess_recording(recording, crop, detrend)
    return preprocess_recording(contents.extract_recording([], input_names, *timing), crop, detrend).y


def load_compiled(path: Path, board: str | None = None) -> vibroc.Compiled:
    """Load an export directory, or compile a model file as `vibroc compile` does."""
    return load_compiled_with_data(path, None, board=board)[0]


def load_compiled_with_data(
    path: Path, recording: Path | None, *selections: Any, board: str | None = None, **read_options: Any
) -> tuple[vibroc.Compiled, Any]:
    """Load or compile `path`, and read `recording` for it. An uncalibrated model is calibrated on the recording."""
    with show_spinner(f"compiling {path.name}"):
        source = vibroc.Compiled.from_export(path) if path.is_dir() else vibroc.load(path)
        data = read_model_data(source, recording, *selections, **read_options) if recording else None
        if isinstance(source, vibroc.Model):
            source = vibroc.compile(source, None if source.calibration else data, path.stem, board=board)
    return source, data
