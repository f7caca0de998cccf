"""`vibroc compile`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import vibroc
from vibroc.cli import describe, options
from vibroc.cli.options import Crop, Detrend, Inputs, Json, Resample, Samples, Time

Board = Annotated[
    str | None,
    typer.Option(
        help="ds1104, ds1103, ds1007, microautobox2, microautobox3, microlabbox, microlabbox2, scalexio or scalexio64."
    ),
]
ClockMhz = Annotated[float | None, typer.Option(help="The board's clock, in place of the assumed one.")]
_CHANNEL_SYNTAX = "NAME=CHANNEL:GAIN[:OFFSET]"


def _parse_channels(option: str, assignments: list[str] | None) -> dict[str, list[float]]:
    channels = {}
    for text in assignments or []:
        name, _, numbers = text.rpartition("=")
        if name in channels:
            raise vibroc.DataError(f"--{option} names {name!r} twice")
        try:
            channels[name] = [float(number) for number in numbers.split(":")] if name else []
        except ValueError:
            channels[name] = []
        if len(channels[name]) not in (2, 3):
            raise vibroc.DataError(f"--{option} takes {_CHANNEL_SYNTAX}, such as strain=5:2e-4, not {text!r}")
    return channels


def compile(
    model: Annotated[Path, typer.Argument(help="A model file, or an ONNX file.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The directory to write. By default, NAME_TARGET.")
    ] = None,
    target: Annotated[str, typer.Option(help="c, simulink, rtlib, fmu (FMI 2.0) or fmu3.")] = "c",
    board: Board = None,
    clock_mhz: ClockMhz = None,
    force: Annotated[bool, typer.Option("--force", help="Export a model that does not fit the board.")] = False,
    adc: Annotated[
        list[str] | None,
        typer.Option(
            metavar=_CHANNEL_SYNTAX, help="rtlib: an input's channel, its units per volt, and its value at 0 V."
        ),
    ] = None,
    dac: Annotated[
        list[str] | None, typer.Option(metavar=_CHANNEL_SYNTAX, help="rtlib: the same for an output.")
    ] = None,
    excitation: Annotated[
        Path | None, typer.Option(help="rtlib: a model file from `vibroc excite`, which the controller plays.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The prefix of the C names. By default, the file's name.")] = None,
    format: Annotated[
        str | None, typer.Option(help="fixed, float32 or float64. By default fixed, or the fastest on --board.")
    ] = None,
    min_snr_db: Annotated[
        float | None, typer.Option(help="The minimum accuracy against float. Lower is faster.")
    ] = None,
    calibration: Annotated[Path | None, typer.Option(help="A recording of typical input, to set the ranges.")] = None,
    inputs: Inputs = None,
    samples: Samples = None,
    time: Time = None,
    resample: Resample = False,
    crop: Crop = None,
    detrend: Detrend = None,
    dt: Annotated[
        float | None, options.create_seconds_option("ONNX: the sample time, if the recording has none.")
    ] = None,
    window: Annotated[int | None, typer.Option(help="ONNX: the samples that the network sees at once.")] = None,
    layout: Annotated[str | None, typer.Option(help="ONNX: the order of the input's axes, such as bct.")] = None,
    as_json: Json = False,
) -> None:
    """Quantise a model, check its C against Python, and export the C as a directory."""
    from vibroc.codegen.emit.text import to_identifier
    from vibroc.codegen.export.targets.registry import create_target_config

    if model.suffix.lower() == ".onnx":
        source = _import_onnx(model, calibration, inputs, samples, dt, window, layout, time, crop, detrend, resample)
    elif dt or window or layout:
        raise vibroc.DataError("--dt, --window and --layout are for ONNX files: a model file has its own")
    else:
        source = vibroc.load(model)
        if calibration:
            read_options: dict[str, Any] = {"time": time, "resample": resample, "crop": crop, "detrend": detrend}
            source = source.calibrated(
                options.read_model_data(source, calibration, inputs, None, samples, False, **read_options)
            )
    name, converters = to_identifier(name or model.stem), (_parse_channels("adc", adc), _parse_channels("dac", dac))
    generator = vibroc.load(excitation) if excitation else None
    config = create_target_config(source, name, target, board, clock_mhz, *converters, generator)  # before compiling
    with options.show_spinner("compiling and checking"):
        compiled = vibroc.compile(source, None, name, format, min_snr_db, board=board)
        directory = compiled.export(
            out or f"{name}_{target}",
            target,
            board,
            clock_mhz=clock_mhz,
            force=force,
            adc=converters[0],
            dac=converters[1],
            excitation=generator,
        )
    text, metrics = describe.summarise_compiled(compiled)
    if config.board:
        estimate = compiled.estimate(config.board.name, clock_mhz)
        text, metrics = f"{text}\n{estimate}", metrics | {"estimate": estimate.as_dict()}
    options.print_result(f"{text}\nWrote {directory}", metrics | {"folder": str(directory)}, as_json)


def _import_onnx(
    path: Path,
    calibration: Path | None,
    inputs: Inputs,
    samples: Samples,
    dt: float | None,
    window: int | None,
    layout: str | None,
    time: Time,
    crop: Crop,
    detrend: Detrend,
    resample: Resample,
) -> vibroc.Model:
    from vibroc.identify.io.reader import read_contents

    if calibration is None:
        raise vibroc.DataError("an ONNX file does not say how large its input is: give a recording with --calibration")
    ((u, signals),), dt = read_contents(calibration, time).extract_series(
        {"input": inputs}, dt, options.parse_sample_range(samples), resample and (dt or True)
    )
    u = options.preprocess_recording(vibroc.Recording(None, u, dt), crop, detrend).y
    return vibroc.convert(path, dt, window, inputs=signals, layout=layout).calibrated(u)
