"""An export from start to end: its settings, its cost on the board, and the directory."""

from pathlib import Path

from vibroc.codegen.executable import Executable
from vibroc.codegen.export.boards import Board
from vibroc.codegen.export.cost import Estimate, estimate_cost
from vibroc.codegen.export.directory import create_context, write_export
from vibroc.codegen.export.targets.excitation import add_generator_cost
from vibroc.codegen.export.targets.registry import TargetConfig
from vibroc.codegen.ir.program import INPUT
from vibroc.core.atomic_write import PathLike


def _estimate_step(executable: Executable, board: Board) -> Estimate:
    return estimate_cost(executable.program, executable.source, executable.calibration.value_ranges[INPUT], board)


def export_executable(
    directory: PathLike, executable: Executable, config: TargetConfig, force: bool, generator: Executable | None
) -> Path:
    """Write `directory`, unless the application cannot fit the board and `force` is false."""
    if generator:  # its C gets a prefix that cannot equal the controller's
        generator = Executable(generator.model, generator.program, f"{executable.name}_generator", generator.snr_db)
    estimate = None
    if config.board:
        estimate = _estimate_step(executable, config.board)
        estimate = add_generator_cost(estimate, _estimate_step(generator, config.board)) if generator else estimate
        if not force:
            estimate.raise_on_failure()
    context = create_context(executable.bind_parameters(), generator)
    return write_export(directory, context, config, executable.snr_db, estimate)
