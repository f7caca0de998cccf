"""A co-simulation FMU for FMI 2.0 or 3.0: the sources that dSPACE builds, and a binary for this machine."""

import hashlib
import io
import platform
import sys
import tempfile
import uuid
import zipfile
from pathlib import Path

from vibroc.codegen.emit.text import format_literal, to_single_line
from vibroc.codegen.export.context import ExportContext
from vibroc.codegen.runtime.toolchain import ON_X86, find_compiler, run_compiler


def _get_binary_path(name: str, version: int) -> str:
    system, suffix = {"win32": ("windows", "dll"), "darwin": ("darwin", "dylib")}.get(sys.platform, ("linux", "so"))
    machine = "x86_64" if ON_X86 else platform.machine().lower().replace("arm64", "aarch64")
    # FMI 2.0 reserves linux64, darwin64 and win64 for x86, so other CPUs get FMI 3.0's platform tuple.
    directory = f"{machine}-{system}" if version == 3 or not ON_X86 else f"{system.replace('windows', 'win')}64"
    return f"binaries/{directory}/{name}.{suffix}"


def _build_binary(sources: dict[str, str], main: str, result: str) -> bytes:
    """Build without CPU-specific flags, since the FMU is copied to other machines."""
    with tempfile.TemporaryDirectory() as directory:
        for name, text in sources.items():
            Path(directory, name).write_text(text, encoding="utf-8")
        run_compiler(
            [*find_compiler(), "-O2", "-shared", "-fPIC", "-fvisibility=hidden", main, "-o", result], directory
        )
        return Path(directory, result).read_bytes()


def _assign_value_references(context: ExportContext) -> list[int]:
    """Number the inputs, the outputs and the time. The excitations and parameters follow the outputs, so that the
    references of the signals do not depend on them."""
    input_count, output_count = len(context.ports.inputs), len(context.ports.outputs)
    first = input_count - len(context.program.all_parameters)
    end = input_count + output_count
    return [*range(first), *range(first + output_count, end), *range(first, first + output_count), end]


def render_files(context: ExportContext, version: int) -> dict[str, bytes]:
    all_ports = context.ports.inputs + context.ports.outputs
    content = hashlib.sha256(repr((context.sources, all_ports, version)).encode())
    references = _assign_value_references(context)
    variables = {
        "value_references": references,
        "port_indices": sorted(range(len(references)), key=references.__getitem__),
        "version": version,
        "fmi": f"fmi{version}",
        "token": f"{{{uuid.UUID(bytes=content.digest()[:16])}}}",
        "all_ports": all_ports,
        "units": sorted({port.unit for port in all_ports} - {""}),
        "summary": to_single_line(f"{context.model.kind} model, {context.program.format} format"),
        "stop": format_literal(1000 * context.program.dt),
    }
    main, binary = f"{context.name}_fmu.c", _get_binary_path(context.name, version)
    sources = context.sources | {main: context.render_template("fmu/fmu.c", **variables)}
    header = {f"fmi{version}Functions.h": context.render_template("fmu/types.h", **variables)}
    members: dict[str, str | bytes] = {
        "modelDescription.xml": context.render_template("fmu/description.xml", **variables)
    }
    members |= {f"sources/{name}": text for name, text in sources.items()}
    if version == 3:
        members["sources/buildDescription.xml"] = context.render_template("fmu/build.xml")
    members[binary] = _build_binary(sources | header, main, Path(binary).name)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)  # with a fixed date
            entry.external_attr = 0o100644 << 16
            zipped.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return {f"{context.name}.fmu": archive.getvalue()}
