"""`vibroc excite`, `vibroc check-loop` and `vibroc compare`."""

from pathlib import Path
from typing import Annotated

import typer

import vibroc
from vibroc.cli import describe, options
from vibroc.cli.checking import Junit, parse_tolerances, print_report
from vibroc.cli.options import Crop, Excitation, Inputs, Json, Outputs, Samples, Time


def excite(
    band: Annotated[str, typer.Option(metavar="LOW:HIGH", help="The band to excite, in Hz.")],
    limit: Annotated[list[float], typer.Option(help="The peak: once, or for each actuator.")],
    dt: Annotated[float | None, options.create_seconds_option("The sample time. By default, the model's.")] = None,
    period: Annotated[float | None, typer.Option(help="The period in seconds.")] = None,
    kind: Annotated[str, typer.Option(help="multisine, odd_multisine, sweep, prbs or noise.")] = "multisine",
    model: Annotated[Path | None, typer.Option(help="A first model, to shape the spectrum with.")] = None,
    actuator: Annotated[list[str] | None, typer.Option(help="The name of an actuator. Repeat for more.")] = None,
    response_limit: Annotated[
        list[float] | None, typer.Option(help="The largest response of the model: once, or for each output.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of the random phases.")] = 0,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="A model file (by default excitation.vbm), or a CSV, MAT or WAV file."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Design a test signal, as a model to compile for a board or as a file of samples."""
    out = options.resolve_output_path(out, "excitation.vbm", *filter(None, [model]))
    band_hz = options.parse_band(band)
    generator = vibroc.design_excitation(
        band_hz,
        dt,
        [(-peak, peak) for peak in limit],
        period,
        kind,
        model=model and vibroc.load(model),
        actuators=actuator or None,
        response_limit=[(-peak, peak) for peak in response_limit or []] or None,
        seed=seed,
    )
    if out.suffix.lower() == ".vbm":
        generator.save(out)
    else:
        vibroc.compile(generator).save_samples(out)
    text, metrics = describe.summarise_model(generator)
    options.print_result(f"{text}\nWrote {out}", metrics, as_json)


def check_loop(
    capture: Annotated[Path, typer.Argument(help="A capture of the running loop.")],
    model: Annotated[Path, typer.Argument(help="The plant's model file.")],
    controller: Annotated[Path, typer.Argument(help="The controller's model file.")],
    excitation: Excitation,
    inputs: Inputs = None,
    outputs: Outputs = None,
    time: Time = None,
    samples: Samples = None,
    crop: Crop = None,
    as_json: Json = False,
) -> None:
    """Measure a running loop's margins, and name what differs from its design. Unsafe margins give exit status 1."""
    plant, law = vibroc.load(model), vibroc.load(controller)
    recording = vibroc.read(
        capture,
        inputs or [signal.name for signal in law.outputs],
        outputs or [signal.name for signal in law.inputs if signal not in plant.inputs],
        law.dt,
        excitation=excitation,
        time=time,
        samples=options.parse_sample_range(samples),
    )
    with options.show_spinner("estimating the loop"):
        result = vibroc.check_loop(options.preprocess_recording(recording, crop, None), plant, law)
    options.print_result(result, result.as_dict(), as_json)
    if not result.has_safe_margins:
        raise vibroc.VerificationError(f"the measured peak sensitivity of {result.peak_sensitivity:.2f} is not safe")


def compare(
    model: Annotated[Path, typer.Argument(help="The new model file or exported directory.")],
    against: Annotated[Path, typer.Argument(help="The baseline.")],
    plant: Annotated[
        list[Path] | None, typer.Option(help="A plant on which to compare two controllers. Repeat for more.")
    ] = None,
    tolerance: Annotated[list[str] | None, typer.Option(metavar="NAME=NUMBER", help="A limit to change.")] = None,
    junit: Junit = None,
    as_json: Json = False,
) -> None:
    """Check that a retrained plant or a redesigned controller behaves as its baseline does."""
    options.reject_overwrite(junit, model, against, *plant or [])
    tolerances = parse_tolerances(vibroc.testing.RetrainingTolerances, tolerance or [])
    print_report(vibroc.testing.check_retrained(model, against, plant or [], tolerances), None, junit, as_json)
