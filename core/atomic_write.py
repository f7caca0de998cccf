"""File writes that replace the destination only when the new contents are complete and on disk."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from vibroc.core.errors import DataError

PathLike = str | os.PathLike[str]
_TEMPORARY_PATTERN = ".vibroc-" + "[0-9a-f]" * 12


def _generate_temporary_name() -> str:
    return f".vibroc-{secrets.token_hex(6)}"


@contextmanager
def convert_write_errors(path: PathLike) -> Iterator[None]:
    """Raise an `OSError` of the block as a `DataError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror or error}") from error


def _sync_file(temporary_path: Path, destination: Path) -> None:
    """Flush `temporary_path` to disk, and give it the permissions of an existing `destination`."""
    with temporary_path.open("r+b") as file:
        os.fsync(file.fileno())
    if destination.exists():
        shutil.copymode(destination, temporary_path)


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    with convert_write_errors(path):
        destination = Path(os.path.realpath(path))
        if destination.exists() and not destination.is_file():
            raise DataError(f"cannot write {path}: it is not a plain file")
        destination.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = destination.with_name(_generate_temporary_name() + destination.suffix)
        try:
            yield temporary_path
            _sync_file(temporary_path, destination)
            os.replace(temporary_path, destination)
        finally:
            temporary_path.unlink(missing_ok=True)


def find_staging_directories(directory: Path) -> list[Path]:
    """Return the staging directories of `write_files` calls that were interrupted, with the files not yet renamed."""
    return [path for path in directory.glob(_TEMPORARY_PATTERN) if path.is_dir()]


def write_files(directory: Path, contents: Mapping[str, bytes], obsolete: Collection[str] = ()) -> None:
    """Stage `contents`, delete the `obsolete` files, then rename the staged files in order. The caller holds a lock.

    A failure during staging changes nothing. A later one leaves the staging directory, until a call succeeds.
    """
    with convert_write_errors(directory):
        if directory.exists() and not directory.is_dir():
            raise DataError(f"cannot write {directory}: it is not a directory")
        for path in (directory / name for name in (*obsolete, *contents)):
            if path.is_symlink() or (path.exists() and not path.is_file()):
                raise DataError(f"cannot write {path}: it is not a plain file")
        staging_directory = directory / _generate_temporary_name()
        staging_directory.mkdir(parents=True)
        try:
            for name, data in contents.items():
                (staging_directory / name).write_bytes(data)
                _sync_file(staging_directory / name, directory / name)
        except BaseException:
            shutil.rmtree(staging_directory, ignore_errors=True)
            raise
        for name in set(obsolete) - set(contents):
            (directory / name).unlink(missing_ok=True)
        for name in contents:
            os.replace(staging_directory / name, directory / name)
        for path in find_staging_directories(directory):
            shutil.rmtree(path, ignore_errors=True)
