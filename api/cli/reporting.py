"""`vibroc report`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import vibroc
from vibroc.cli import options
from vibroc.cli.compiling import Board, ClockMhz
from vibroc.cli.options import Crop, Detrend, Excitation, Inputs, Json, Outputs, Resample, Samples, Time


def report(
    files: Annotated[
        list[Path],
        typer.Argument(
            help="The plant's model file or exported directory; then any further plants that the controller serves, "
            "and a recording of the first."
        ),
    ],
    controller: Annotated[
        Path | None, typer.Option(help="Its controller: a model file or an exported directory.")
    ] = None,
    board: Board = None,
    clock_mhz: ClockMhz = None,
    compare: Annotated[list[Path] | None, typer.Option(help="Another model file to compare. Repeat for more.")] = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    excitation: Excitation = None,
    time: Time = None,
    samples: Samples = None,
    resample: Resample = False,
    crop: Crop = None,
    detrend: Detrend = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The page to write. By default report.html.")] = None,
    as_json: Json = False,
) -> None:
    """Write one HTML page: is the model good, is the C exact, does it fit the board, and is the loop safe?"""
    out = options.resolve_output_path(out, "report.html", *files, *filter(None, [controller, *(compare or [])]))
    model, *others = files
    plant_paths = [path for path in others if path.is_dir() or path.suffix.lower() == ".vbm"]
    recordings = [path for path in others if path not in plant_paths]
    if len(recordings) > 1:
        raise vibroc.DataError(f"a report takes one recording, not {len(recordings)}")
    recording = recordings[0] if recordings else None
    plant, data = options.load_compiled_with_data(
        model,
        recording,
        inputs,
        outputs,
        samples,
        board=board,
        time=time,
        resample=resample,
        crop=crop,
        detrend=detrend,
        excitation=excitation,
    )
    if recording and not isinstance(data, vibroc.Recording):
        raise vibroc.DataError(
            f"{recording} has no channel {plant.outputs[0].name!r}: choose the outputs with --output"
        )
    damper = options.load_compiled(controller, board) if controller else None
    with options.show_spinner("checking and drawing"):
        other_models = [vibroc.load(path) for path in compare or []]
        plants = [plant, *(vibroc.Compiled.from_export(p) if p.is_dir() else vibroc.load(p) for p in plant_paths)]
        result = vibroc.report(plants, data, damper, board=board, clock_mhz=clock_mhz, compare=other_models)
        result.save(out)
    options.print_result(
        f"{result}\nWrote {out}", {"verdicts": list(map(asdict, result.verdicts)), "page": str(out)}, as_json
    )
