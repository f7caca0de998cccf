"""`vibroc damp`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import vibroc
from vibroc.cli import describe, options
from vibroc.cli.options import Json


def _parse_numbers(text: str, option: str) -> list[float]:
    try:
        return [float(part) for part in text.split(":")]
    except ValueError as error:
        raise vibroc.DataError(f"{option} takes numbers, with a colon between two, not {text!r}") from error


def _read_spectrum(path: Path) -> tuple[Any, Any]:
    import numpy as np  # slow to import

    try:  # `read` would take a first row of 0,1 for the names of the columns
        table = np.loadtxt(path, delimiter=",", ndmin=2, encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise vibroc.DataError(f"{path} must hold comma-separated numbers, with no header: {error}") from error
    return table[:, 0], table[:, 1:]


def damp(
    models: Annotated[list[Path], typer.Argument(help="The model files of one or more plants.")],
    delay: Annotated[
        float | None,
        typer.Option(help="Samples of loop delay beyond the model's own. By default 1, safe from 0 to 1 (FRFs: 2)."),
    ] = None,
    limit: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SIZE|LOW:HIGH",
            help="The command's limit: once, or for each actuator. By default the recorded range, which an FRF lacks.",
        ),
    ] = None,
    method: Annotated[str, typer.Option(help="resonant, lqg, ppf, velocity or policy.")] = "resonant",
    mode: Annotated[list[float] | None, typer.Option(help="A mode to damp, in Hz. Repeat for more.")] = None,
    band: Annotated[str | None, typer.Option(metavar="LOW:HIGH", help="Damp the modes in this band, in Hz.")] = None,
    rate: Annotated[float | None, typer.Option(help="The controller's rate in Hz, if below the model's.")] = None,
    actuator: Annotated[list[str] | None, typer.Option(help="An input to drive. The others are disturbances.")] = None,
    sensor: Annotated[list[str] | None, typer.Option(help="An output or disturbance to read. Repeat for more.")] = None,
    performance: Annotated[list[str] | None, typer.Option(help="An output to lower. Repeat for more.")] = None,
    max_sensitivity: Annotated[float, typer.Option(help="The limit on the peak sensitivity.")] = 1.5,
    frequency_error: Annotated[
        float, typer.Option(help="The fraction by which each mode's frequency may shift.")
    ] = 0.05,
    highpass: Annotated[float | None, typer.Option(help="The lowest high-pass corner in Hz. 0 allows DC gain.")] = None,
    antialias: Annotated[
        float | None, typer.Option(help="The cutoff in Hz of a sensor filter that the model lacks, or 0 for none.")
    ] = None,
    disturbance_spectrum: Annotated[
        Path | None, typer.Option(help="A CSV file of frequencies in Hz and power spectral densities, with no header.")
    ] = None,
    controller: Annotated[Path | None, typer.Option(help="Check your own controller's model file instead.")] = None,
    trip: Annotated[list[float] | None, typer.Option(help="The trip level: once, or for each sensor.")] = None,
    ramp: Annotated[float | None, typer.Option(help="The seconds in which the gain ramps up.")] = None,
    seconds: Annotated[float, typer.Option(help="The time budget in seconds.")] = 300.0,
    out: Annotated[Path | None, options.create_out_option("controller.vbm")] = None,
    as_json: Json = False,
) -> None:
    """Design a damper for one or more plant models, with safe margins and a safety supervisor."""
    out = options.resolve_output_path(out, "controller.vbm", *models, *filter(None, [controller, disturbance_spectrum]))
    limits = [_parse_numbers(text, "--limit") for text in limit or []]
    designed = vibroc.damp(
        [vibroc.load(path) for path in models],
        delay,
        [pair if len(pair) > 1 else [-pair[0], pair[0]] for pair in limits] or None,
        method=method,
        modes=mode or None,
        band=options.parse_band(band) if band else None,
        rate=rate,
        actuators=actuator or None,
        sensors=sensor or None,
        performance=performance or None,
        max_sensitivity=max_sensitivity,
        frequency_error=frequency_error,
        highpass=highpass,
        antialias=... if antialias is None else antialias or None,
        disturbance_spectrum=_read_spectrum(disturbance_spectrum) if disturbance_spectrum else None,
        controller=controller and vibroc.load(controller),
        trip=trip or None,
        ramp=ramp,
        seconds=seconds,
    )
    designed.save(out)
    text, metrics = describe.summarise_model(designed)
    options.print_result(f"{text}\nWrote {out}", metrics, as_json)
