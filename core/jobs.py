"""Parallel joblib runs with one checkpoint file for each task."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import joblib

from vibroc.core.atomic_write import PathLike


def _run_indexed(index: int, function: Callable[..., Any], arguments: Any, keywords: Any) -> tuple[int, Any]:
    return index, function(*arguments, **keywords)


def run_checkpointed_jobs(
    tasks: Sequence[Any],
    keys: Sequence[str],
    directory: PathLike,
    suffix: str,
    save_result: Callable[[Any, Path], None],
    job_count: int,
) -> list[Path]:
    """Return the result file of each `joblib.delayed` task, named after the hash of its key.

    Tasks without a file in `directory` are run, and each result is saved as soon as it is available.
    """
    paths = [Path(directory, hashlib.sha256(key.encode()).hexdigest()[:16] + suffix) for key in keys]
    pending = [joblib.delayed(_run_indexed)(i, *task) for i, task in enumerate(tasks) if not paths[i].exists()]
    for index, result in joblib.Parallel(job_count, return_as="generator_unordered", batch_size=1)(pending):
        save_result(result, paths[index])
    return paths
