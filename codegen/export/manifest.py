"""The schema of an export's manifest.json, and the hashes that identify the export's files."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec

from vibroc.codegen.emit.source import Cost
from vibroc.codegen.emit.text import to_identifier
from vibroc.codegen.runtime.state_layout import StateDescription
from vibroc.core.errors import DataError

MANIFEST_FILE = "manifest.json"
MANIFEST_VERSION = 4
SUPERVISOR_VERSION = 4  # the first manifest version whose C has the current safety supervisor


class _Header(msgspec.Struct, frozen=True):
    version: int = msgspec.field(name="vibroc_export")


class Manifest(_Header, frozen=True, kw_only=True):
    """`state` and `target_settings` are None in version 1. `files` maps each file name to its SHA-256."""

    name: str
    target: str = "c"
    kind: str
    format: str
    dt: float
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    snr_db: float
    cost: Cost
    state: StateDescription | None = None
    target_settings: dict[str, Any] | None = None
    estimate: dict[str, Any] | None = None
    model_sha256: str
    data_sha256: str
    files: dict[str, str]

    def __post_init__(self) -> None:
        if self.name != to_identifier(self.name) or any(Path(name).name != name for name in self.files):
            raise ValueError("name must be a C identifier, and each key of files a file name")
        if self.version > 1 and (self.state is None or self.target_settings is None):
            raise ValueError("state and target_settings are required")


def compute_sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def has_hash(path: Path, expected_hash: str) -> bool:
    """Return whether the file has this SHA-256, also after a checkout that converted LF to CRLF."""
    if not path.is_file():
        return False
    data = path.read_bytes()
    return expected_hash in (compute_sha256(data), compute_sha256(data.replace(b"\r\n", b"\n")))


def find_changed_files(directory: Path, manifest: Manifest) -> list[str]:
    """Return the names of the files of `manifest` that are missing or modified."""
    return [name for name, expected_hash in manifest.files.items() if not has_hash(directory / name, expected_hash)]


def encode_manifest(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST_FILE
    try:
        data = path.read_bytes()
        version = msgspec.json.decode(data, type=_Header).version
        if version in range(1, MANIFEST_VERSION + 1):
            return msgspec.json.decode(data, type=Manifest)
    except FileNotFoundError as error:
        raise DataError(f"{directory} is not an exported directory: it has no {MANIFEST_FILE}") from error
    except (OSError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is damaged, or is not a vibroc manifest: {error}") from error
    raise DataError(f"{directory} has export format {version}, which needs a newer vibroc")
