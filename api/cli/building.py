"""`vibroc build`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import vibroc
from vibroc.cli import describe, options
from vibroc.cli.options import Json, ModelFile

MODAL_VARIABLES = ("frequencies_hz", "damping_ratios", "input_shapes", "output_shapes")
STRUCTURAL_VARIABLES = ("mass", "damping", "stiffness", "input_matrix", "output_matrix")


def build(
    path: Annotated[
        Path,
        typer.Argument(
            help=f"An NPZ or MAT file with the variables {', '.join(MODAL_VARIABLES)}; "
            f"or {', '.join(STRUCTURAL_VARIABLES)}."
        ),
    ],
    dt: Annotated[float, options.create_seconds_option("The sample time, such as 5e-4 or 1/800.")],
    response: Annotated[
        list[str] | None, typer.Option(help="displacement (the default), velocity or acceleration: once, or for each.")
    ] = None,
    inputs: Annotated[list[str] | None, typer.Option("--input", "-i", help="An input's name. Repeat for more.")] = None,
    outputs: Annotated[list[str] | None, typer.Option("--output", "-y", help="An output's name, likewise.")] = None,
    out: ModelFile = None,
    as_json: Json = False,
) -> None:
    """Build a model from a modal table, or from mass, damping and stiffness matrices."""
    from vibroc.identify.io.reader import read_variables

    out = options.resolve_output_path(out, "plant.vbm", path)
    variables, responses = read_variables(path), response or ["displacement"]
    is_structural = "mass" in variables
    names = STRUCTURAL_VARIABLES if is_structural else MODAL_VARIABLES
    if missing := [name for name in names if name not in variables]:
        raise vibroc.DataError(f"{path} has no variable {missing[0]!r}: it needs {', '.join(names)}")
    build_model: Any = vibroc.build_structural_model if is_structural else vibroc.build_modal_model
    model = build_model(
        *(variables[name] for name in names),
        dt,
        response=responses if len(responses) > 1 else responses[0],
        inputs=inputs or None,
        outputs=outputs or None,
    )
    model.save(out)
    text, metrics = describe.summarise_model(model)
    options.print_result(f"{text}\nWrote {out}", metrics, as_json)
