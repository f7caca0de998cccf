"""Writes an exported directory, and reads it back."""

import os
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from vibroc.codegen.emit.source import emit_selftest
from vibroc.codegen.emit.text import format_csv
from vibroc.codegen.executable import Executable
from vibroc.codegen.export.context import ExportContext
from vibroc.codegen.export.cost import Estimate
from vibroc.codegen.export.manifest import (
    MANIFEST_FILE,
    MANIFEST_VERSION,
    SUPERVISOR_VERSION,
    Manifest,
    compute_sha256,
    encode_manifest,
    has_hash,
    read_manifest,
)
from vibroc.codegen.export.targets import registry
from vibroc.codegen.export.targets.registry import TargetConfig
from vibroc.codegen.formats.validation import validate_program
from vibroc.codegen.ir.program import Program
from vibroc.codegen.model import storage
from vibroc.codegen.model.model import Model, ModelFile, restore_model
from vibroc.codegen.quantise.calibration import select_excerpt
from vibroc.codegen.runtime import interpreter
from vibroc.codegen.runtime.released_state_layout import derive_released_state
from vibroc.codegen.runtime.state_layout import StateDescription
from vibroc.codegen.runtime.toolchain import get_cache_directory
from vibroc.codegen.verify import equality, stress
from vibroc.core.atomic_write import PathLike, convert_write_errors, find_staging_directories, write_files
from vibroc.core.errors import DataError, ModelError
from vibroc.core.signals import Array

GOLDEN_FILE, REFERENCE_FILE, README_FILE = "golden.csv", "reference.vbm", "README.md"


@dataclass(frozen=True, eq=False)
class Export:
    """An exported directory, as read back."""

    directory: Path
    manifest: Manifest
    model: Model
    program: Program  # quantised

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def state(self) -> StateDescription:
        """The layout of the state struct in the exported C."""
        return self.manifest.state or derive_released_state(self.program)

    @property
    def has_legacy_supervisor(self) -> bool:
        """Whether the C has an earlier safety supervisor, which the interpreter does not implement."""
        return self.manifest.version < SUPERVISOR_VERSION and self.program.has_supervisor

    @property
    def runs(self) -> tuple[Array, ...]:
        """The calibration input, synthesised from the stored statistics."""
        assert self.model.calibration is not None
        return self.model.calibration.runs

    def read_golden_vectors(self) -> tuple[Array, Array]:
        """Return the inputs and the expected outputs."""
        path, input_count = self.directory / GOLDEN_FILE, len(self.program.inputs)
        try:
            columns = range(input_count + len(self.program.outputs))
            table = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2, usecols=columns)
        except (OSError, ValueError) as error:
            raise DataError(f"cannot read {path}: {error}") from error
        return np.ascontiguousarray(table[:, :input_count]), np.ascontiguousarray(table[:, input_count:])


def read_export(directory: PathLike) -> Export:
    manifest = read_manifest(Path(directory))

    def restore_export(content: ModelFile) -> Export:
        if content.calibration is None or content.quantised is None:
            raise ModelError("it holds no compiled program")
        return Export(Path(directory), manifest, restore_model(content), validate_program(content.quantised))

    return storage.unpack_archive(Path(directory, REFERENCE_FILE), ModelFile, restore_export)


def _generate_golden_vectors(program: Program, runs: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    """Return inputs, outputs and flags: enough of `runs` to fill every delay line, then stress vectors."""
    depth = max((delay.depth for delay in program.delays), default=0)
    u = np.concatenate([select_excerpt(runs, 192 + min(depth, 4096), 1)[0], stress.generate_inputs(program, 128)])
    _, y, flags = interpreter.run_program(program, u)
    return u, y, flags


def _find_owned_files(directory: Path, name: str) -> set[str]:
    """Return the unmodified files of the previous export, and those that an interrupted export already renamed."""
    manifests = [read_manifest(directory)] if (directory / MANIFEST_FILE).exists() else []
    if manifests and manifests[0].name != name:
        raise DataError(f"{directory} holds the export of {manifests[0].name!r}: choose another directory")
    for staging_directory in find_staging_directories(directory):
        with suppress(DataError):  # without a complete manifest, no staged file was renamed
            manifests.append(read_manifest(staging_directory))
    return {
        file for manifest in manifests for file, sha256 in manifest.files.items() if has_hash(directory / file, sha256)
    }


def _install_files(directory: Path, files: dict[str, bytes], manifest: Manifest) -> None:
    """Write `files` and then the manifest. The lock file is in the cache, so that `directory` gets none."""
    lock_name = compute_sha256(os.fsencode(os.path.normcase(os.path.realpath(directory))))
    with convert_write_errors(directory), FileLock(get_cache_directory() / "locks" / f"{lock_name}.lock"):
        owned_files = _find_owned_files(directory, manifest.name)

        def has_conflict(name: str) -> bool:
            path = directory / name
            return path.exists() and name not in owned_files and not has_hash(path, compute_sha256(files[name]))

        if has_conflict(README_FILE):
            files[f"{manifest.name}_{README_FILE}"] = files.pop(README_FILE)
        if name := next(filter(has_conflict, files), None):
            raise DataError(
                f"{directory / name} was not written by an export, or was edited: move it, or choose another directory"
            )
        manifest = replace(manifest, files={name: compute_sha256(data) for name, data in files.items()})
        write_files(directory, files | {MANIFEST_FILE: encode_manifest(manifest)}, owned_files)


def create_context(executable: Executable, generator: Executable | None = None) -> ExportContext:
    """Verify the C of `executable` and of its excitation's `generator`, and add their self-tests."""
    model = executable.model.summarise_calibration()  # no recorded sample may reach a file
    assert model.calibration is not None
    program, source, tracer = executable.program, executable.source, executable.library.trace
    equality.check_equality(program, tracer, select_excerpt(model.calibration.runs, 1024, 1)).raise_on_failure()
    golden = _generate_golden_vectors(program, model.calibration.runs)
    sources = source.files | {f"{source.name}_selftest.c": emit_selftest(source.name, *golden)}
    generator_context = create_context(generator) if generator else None
    return ExportContext(model, program, source, sources, golden, tracer, generator_context)


def write_export(
    directory: PathLike, context: ExportContext, config: TargetConfig, snr_db: float, estimate: Estimate | None
) -> Path:
    """Write `directory`. Only a previous export's own files are replaced."""
    model, program, source, (u, y, flags) = context.model, context.program, context.source, context.golden_vectors
    assert model.calibration is not None
    columns = [*(f"u{i}" for i in range(u.shape[1])), *(f"y{i}" for i in range(y.shape[1])), "flags"]
    texts = context.sources | {GOLDEN_FILE: format_csv(columns, np.column_stack([u, y, flags]))}
    texts |= context.generator.sources if context.generator else {}
    files = {file: text.encode("ascii") for file, text in texts.items()} | registry.render_wrapper(context, config)
    files[README_FILE] = registry.render_readme(context, config, snr_db, estimate)
    files[REFERENCE_FILE] = model.serialise_model(program)
    manifest = Manifest(
        version=MANIFEST_VERSION,
        name=source.name,
        target=config.target,
        kind=model.kind,
        format=program.format,
        dt=float(program.dt),
        inputs=program.inputs,
        outputs=program.outputs,
        snr_db=round(float(snr_db), 1),
        cost=source.cost,
        state=source.state,
        target_settings=config.summarise_settings(),
        estimate=estimate.as_dict() if estimate else None,
        model_sha256=compute_sha256(storage.pack_archive({"program": model.program})),
        data_sha256=compute_sha256(b"".join(run.astype("<f8").tobytes() for run in model.calibration.runs)),
        files={},
    )
    _install_files(Path(directory), files, manifest)
    return Path(directory)
