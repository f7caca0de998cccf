"""`vibroc demo`."""

from pathlib import Path
from typing import Annotated

import typer

from vibroc.cli import options
from vibroc.cli.options import Json


def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="The directory for the report and the C.")] = Path(
        "vibroc-demo"
    ),
    as_json: Json = False,
) -> None:
    """Record the simulated plate, fit and compile LR, MLP, GRU and a modal model, and damp it."""
    from dataclasses import asdict

    from rich.console import Console

    from vibroc import demo

    rows = demo.run_demo(out, lambda step: typer.echo(step, err=True))
    if as_json:
        options.print_result("", [asdict(row) for row in rows], as_json)
    else:
        Console().print(demo.create_table(rows))
        typer.echo(f"Open {out / demo.REPORT_FILE}. The C directories and {demo.PLOT_FILE} are beside it.")
