"""One controller in closed loop with many plants, in parallel and resumably."""

import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

import joblib
import msgspec
import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.executable import Executable
from vibroc.codegen.model import storage
from vibroc.core.atomic_write import PathLike, write_atomically
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.errors import DataError, LoopWarning
from vibroc.core.jobs import run_checkpointed_jobs
from vibroc.sim.loop.simulation import closed_loop


@dataclass(frozen=True)
class Run:
    """`reduction_db` is that of each plant output's RMS, over the second half of the run."""

    reduction_db: list[float]
    tripped_at: float | None
    trip_cause: str | None
    diagnostics: tuple[Diagnostic, ...]


@dataclass(frozen=True, repr=False)
class MonteCarlo:
    runs: tuple[Run, ...]

    def __repr__(self) -> str:
        reductions_db = [min(run.reduction_db) for run in self.runs]
        trip_count = sum(run.tripped_at is not None for run in self.runs)
        return (
            f"{len(self.runs)} plants: the RMS falls by {np.median(reductions_db):.1f} dB in the median, "
            f"and by {min(reductions_db):.1f} dB at worst (plant {np.argmin(reductions_db)}); {trip_count} tripped"
        )


def _compute_key(item: Any) -> str:
    """Identify a model by its program, and a structure by its parameters, whatever either has cached."""
    if hasattr(item, "program"):
        item = storage.pack_archive({"program": item.program})
    return repr(item) if is_dataclass(item) else str(joblib.hash(item))


def _simulate_plant(plant: Any, controller: Executable, disturbance: ArrayLike, settings: dict[str, Any]) -> Run:
    disabled_settings: dict[str, Any] = settings | {"on_at": np.inf}
    with warnings.catch_warnings(action="ignore", category=LoopWarning):
        opened = closed_loop(plant, controller, disturbance, **disabled_settings)
        closed = closed_loop(plant, controller, disturbance, **settings)
    open_rms, closed_rms = (
        run.outputs[: -len(controller.outputs), len(run.time) // 2 :].std(axis=1) + 1e-300 for run in (opened, closed)
    )
    return Run(
        (20 * np.log10(open_rms / closed_rms)).tolist(), closed.tripped_at, closed.trip_cause, closed.diagnostics
    )


def _save_run(run: Run, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(msgspec.json.encode(run))


def monte_carlo(
    plants: Sequence[Any],
    controller: Executable,
    disturbance: ArrayLike,
    folder: PathLike | None = None,
    jobs: int = -1,
    **settings: Any,
) -> MonteCarlo:
    """Run `closed_loop`, with these `settings`, for each plant, and compare it with the open loop.

    The runs go through joblib, as those of `sweep` do. Given a `folder`, each is saved there as it finishes, and the
    same call resumes after an interruption.
    """
    if not len(plants) or not (isinstance(controller, Executable) and controller.program.has_supervisor):
        raise DataError("monte_carlo takes a list of plants, and a compiled controller from damp")
    shared_key = _compute_key(controller) + _compute_key((np.asarray(disturbance), settings))
    keys = [shared_key + _compute_key(plant) for plant in plants]
    tasks = [joblib.delayed(_simulate_plant)(plant, controller, disturbance, settings) for plant in plants]
    with tempfile.TemporaryDirectory() as temporary_directory:
        paths = run_checkpointed_jobs(tasks, keys, folder or temporary_directory, ".json", _save_run, jobs)
        return MonteCarlo(tuple(msgspec.json.decode(path.read_bytes(), type=Run) for path in paths))
