"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
import warnings
from typing import Annotated

import typer

from vibroc.cli import (
    building,
    cancelling,
    checking,
    commissioning,
    compiling,
    damping,
    data,
    demo,
    fitting,
    options,
    reporting,
)
from vibroc.core.errors import VibrocError

app = typer.Typer(
    help="From a recording of a structure to verified fixed-point C and a damping loop.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    commissioning.excite,
    data.info,
    fitting.fit,
    building.build,
    compiling.compile,
    checking.verify,
    data.run,
    damping.damp,
    cancelling.cancel_tones,
    cancelling.design_feedforward,
    commissioning.check_loop,
    commissioning.compare,
    reporting.report,
):
    app.command()(options.add_table_options(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib import metadata  # slow to import

        typer.echo(f"vibroc {metadata.version('vibroc')}")
        raise typer.Exit


@app.callback()
def add_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app()
    except VibrocError as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
