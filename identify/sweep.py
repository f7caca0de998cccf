"""Fits over a grid of settings and seeds, in parallel, and resumably."""

import hashlib
import itertools
import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

from vibroc.codegen.model.model import Model, load
from vibroc.core.atomic_write import PathLike
from vibroc.core.errors import DataError, DataWarning
from vibroc.core.jobs import run_checkpointed_jobs
from vibroc.core.recording import Recording
from vibroc.identify.fit import Recordings, fit, load_family, validate_recordings

Grid = Mapping[str, Any]


@dataclass(frozen=True)
class SweepResult:
    """One fit of a sweep. `settings` are the arguments that `fit` was given."""

    settings: dict[str, Any]
    path: Path
    scores: dict[str, Any]

    def load(self) -> Model:
        return load(self.path)


def _fit_point(data: list[Recording], test: list[Recording] | None, settings: dict[str, Any]) -> Model:
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # the model's diagnostics record them
        return fit(data, test=test, progress=False, **settings)


def _expand_grids(grids: Sequence[Grid]) -> list[dict[str, Any]]:
    points: list[dict[str, Any]] = []
    for grid in grids:
        axes = [list(values) if isinstance(values, list | tuple | range) else [values] for values in grid.values()]
        points += [dict(zip(grid, values)) for values in itertools.product(*axes)]
    if not points:
        raise DataError("the grid has no points")
    for point in points:  # validate every point before the first fit starts
        load_family(
            point.get("kind", "auto"),
            {k: v for k, v in point.items() if k not in ("kind", "seed", "seconds", "forecast", "board", "clock_mhz")},
        )
    return points


def sweep(
    data: Recordings,
    grid: Grid | Sequence[Grid],
    folder: PathLike,
    test: Recordings | None = None,
    jobs: int = -1,
) -> list[SweepResult]:
    """Call `fit` for every combination in `grid`, such as {"kind": "mlp", "window": [50, 200], "seed": [0, 1, 2]}.

    Each model is saved in `folder` as it finishes, under a hash of its data and settings, so a sweep that was
    interrupted resumes where it stopped. Within `joblib.parallel_config(backend="dask")` the fits run on the
    cluster, which needs no shared disk.
    """
    recordings = validate_recordings(data)
    tests = None if test is None else validate_recordings(test, recordings[0])
    points = _expand_grids([grid] if isinstance(grid, Mapping) else grid)
    digest = hashlib.sha256()
    for recording in (*recordings, *(tests or [])):
        digest.update(
            repr((len(recordings), recording.inputs, recording.outputs, recording.dt, len(recording))).encode()
        )
        digest.update(recording.u.data)
        digest.update(recording.y.data)
    keys = [digest.hexdigest() + json.dumps(point, sort_keys=True, default=float) for point in points]
    tasks = [joblib.delayed(_fit_point)(recordings, tests, point) for point in points]
    paths = run_checkpointed_jobs(tasks, keys, folder, ".vbm", Model.save, jobs)
    return [SweepResult(point, path, load(path).info["scores"]) for point, path in zip(points, paths)]
