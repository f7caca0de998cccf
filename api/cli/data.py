"""`vibroc info` and `vibroc run`."""

from pathlib import Path
from typing import Annotated

import typer

import vibroc
from vibroc.cli import describe, options
from vibroc.cli.options import Crop, Detrend, Inputs, Json, Outputs, Resample, Samples, Time


def info(
    path: Annotated[Path, typer.Argument(help="A recording, an FRF file, a model file or an export directory.")],
    time: Time = None,
    as_json: Json = False,
) -> None:
    """List the contents of a recording, an FRF file, a model file or an export."""
    if path.is_dir():
        options.print_result(*describe.summarise_compiled(options.load_compiled(path)), as_json)
    elif path.suffix.lower() == ".vbm":
        options.print_result(*describe.summarise_model(vibroc.load(path)), as_json)
    else:
        from vibroc.cli.file_summary import describe_file

        options.print_result(*describe_file(path, time), as_json)


def run(
    model: Annotated[Path, typer.Argument(help="A model file or an export directory.")],
    recording: Annotated[Path, typer.Argument(help="The file that holds the input.")],
    inputs: Inputs = None,
    outputs: Outputs = None,
    time: Time = None,
    samples: Samples = None,
    resample: Resample = False,
    crop: Crop = None,
    detrend: Detrend = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A CSV file for the simulated outputs.")] = None,
    as_json: Json = False,
) -> None:
    """Run the compiled C on a recording's input, starting from the equilibrium."""
    from dataclasses import asdict

    from vibroc.core.metrics import compute_scores
    from vibroc.identify.io.writer import write_csv

    options.reject_overwrite(out, model, recording)
    compiled, data = options.load_compiled_with_data(
        model, recording, inputs, outputs, samples, time=time, resample=resample, crop=crop, detrend=detrend
    )
    y = compiled.simulate(data)
    scores = compute_scores(compiled.get_measured_outputs(data), y) if hasattr(data, "y") else None
    lines = [
        f"{len(y)} samples, {compiled.saturated_samples} saturated",
        *([f"model against data: {scores}"] if scores else []),
    ]
    if out:
        write_csv(out, y, compiled.outputs, compiled.dt)
        lines.append(f"Wrote {out}")
    values = {
        "samples": len(y),
        "saturated_samples": compiled.saturated_samples,
        "scores": scores and asdict(scores),
    }
    options.print_result("\n".join(lines), values, as_json)
