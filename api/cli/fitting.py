"""`vibroc fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import vibroc
from vibroc.cli import describe, options
from vibroc.cli.compiling import Board, ClockMhz
from vibroc.cli.options import Crop, Decimate, Detrend, Dt, Inputs, Json, ModelFile, Outputs, ResampleTo, Samples, Time


def _is_frf_file(path: Path, time: str | None) -> bool:
    from vibroc.identify.io.frf_columns import has_frequency_response
    from vibroc.identify.io.reader import read_contents

    return has_frequency_response(read_contents(path, time).channels)


def _create_frf_option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, rich_help_panel="FRF format (if the file does not state it)")


def fit(
    recordings: Annotated[list[Path], typer.Argument(help="CSV, MAT, MF4 or other recordings, or one FRF file.")],
    inputs: Inputs = None,
    outputs: Outputs = None,
    excitation: Annotated[
        list[str] | None, typer.Option(help="Under feedback: the injected part of each input. Repeat for more.")
    ] = None,
    frf: Annotated[bool, typer.Option("--frf", help="The file holds an FRF. --dt is the model's sample time.")] = False,
    dt: Dt = None,
    frequency_unit: Annotated[str | None, _create_frf_option("Hz|kHz|rad/s", "The unit of frequency.")] = None,
    phase_unit: Annotated[str | None, _create_frf_option("deg|rad", "The unit of phase.")] = None,
    form: Annotated[
        str | None, _create_frf_option("FORM", "Each pair of columns: real-imaginary, magnitude-phase or db-phase.")
    ] = None,
    time: Time = None,
    samples: Samples = None,
    resample: ResampleTo = None,
    crop: Crop = None,
    detrend: Detrend = None,
    decimate: Decimate = 1,
    kind: Annotated[str, typer.Option("--kind", "-k", help="auto, modal, nlss, cubic, lr, mlp, gru or rnn.")] = "auto",
    out: ModelFile = None,
    test: Annotated[list[Path] | None, typer.Option(help="A separate recording to score on. Repeat for more.")] = None,
    window: Annotated[
        int | None, typer.Option(help="Input samples that lr, mlp, gru or rnn sees. Without it they have state.")
    ] = None,
    feedback: Annotated[int | None, typer.Option(help="Past outputs that lr or mlp sees.")] = None,
    layers: Annotated[int | None, typer.Option(help="Hidden layers.")] = None,
    width: Annotated[int | None, typer.Option(help="Units in a hidden layer.")] = None,
    epochs: Annotated[int | None, typer.Option(help="The maximum number of training epochs.")] = None,
    order: Annotated[int | None, typer.Option(help="The maximum number of poles of a model with state.")] = None,
    delay: Annotated[int | None, typer.Option(help="The input delay of the linear fit, in samples.")] = None,
    members: Annotated[int | None, typer.Option(help="The maximum number of nlss models to average.")] = None,
    batch: Annotated[int | None, typer.Option(help="Windows in a batch of training.")] = None,
    forecast: Annotated[bool, typer.Option("--forecast", help="Predict the outputs from their own past.")] = False,
    board: Board = None,
    clock_mhz: ClockMhz = None,
    seconds: Annotated[float, typer.Option(help="The time budget in seconds. Ctrl-C ends the search early.")] = 300.0,
    seed: Annotated[int, typer.Option(help="The seed of random initialisation.")] = 0,
    as_json: Json = False,
) -> None:
    """Fit a model to recordings or to an FRF, and score it on held-out data."""
    out = options.resolve_output_path(out, "plant.vbm", *recordings, *(test or []))
    data: Any
    frf_format: dict[str, Any] = {"frequency_unit": frequency_unit, "phase_unit": phase_unit, "form": form}
    frf = frf or any(frf_format.values()) or (not (inputs or outputs or forecast) and _is_frf_file(recordings[0], time))
    if frf:
        if len(recordings) > 1:
            raise vibroc.DataError("a fit to an FRF takes one file: fit each, and give all the models to `vibroc damp`")
        if any((test, excitation, time, samples, resample, crop, detrend, decimate > 1)):
            raise vibroc.DataError("a fit to an FRF takes none of the options that apply to recordings")
        data, tests = vibroc.read_frf(recordings[0], inputs, outputs, **frf_format), []
    else:
        inputs, span = inputs or ([] if forecast else None), options.parse_sample_range(samples)
        reading: dict[str, Any] = {"time": time, "samples": span, "excitation": excitation or None}
        reading["resample"] = False if resample is None else resample
        data, tests = (
            [
                options.preprocess_recording(vibroc.read(p, inputs, outputs, dt, **reading), crop, detrend, decimate)
                for p in paths
            ]
            for paths in (recordings, test or [])
        )
    optional_settings = {
        "window": window,
        "feedback": feedback,
        "layers": layers,
        "width": width,
        "epochs": epochs,
        "batch": batch,
        "order": order,
        "delay": delay,
        "members": members,
    }
    settings: dict[str, Any] = {name: value for name, value in optional_settings.items() if value is not None}
    model = vibroc.fit(
        data,
        kind,
        dt=dt if frf else None,
        test=tests or None,
        seconds=seconds,
        forecast=forecast,
        board=board,
        clock_mhz=clock_mhz,
        seed=seed,
        **settings,
    )
    model.save(out)
    text, values = describe.summarise_model(model)
    options.print_result(f"{text}\nWrote {out}", values, as_json)
