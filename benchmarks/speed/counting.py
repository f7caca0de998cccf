"""Instructions a step under qemu. The counts do not depend on this machine or its load."""

import subprocess
from pathlib import Path

import numpy as np

from vibroc.codegen.export import probe

VIBROC_DRIVER = """#include "timed.h"
static timed_state state;
void *start(void) {
    const char *saved = "%s";
    unsigned i;
    for (i = 0; i < sizeof state; ++i) ((char *)&state)[i] = saved[i];
    return &state;
}"""


def count_step(files, cpu, flags, u, steps, directory, function="step"):
    """Return the mean count of `function` over the second half of `steps`, when the state is no longer zero.

    `files` define `start` and `function`, and `flags` follow those of `cpu` for them. `u` has the dtype of the samples.
    """
    for name, text in files.items():
        (directory / name).write_text(text)
    compiler, sources = [cpu.compiler, *cpu.flags.split()], [name for name in files if name.endswith(".c")]
    subprocess.run([*compiler, *flags.split(), "-c", *sources], cwd=directory, check=True)
    defines = [f"-DNUMBER={'float' if u.itemsize == 4 else 'double'}", f"-DSTEPS={steps}", f"-DCHANNELS={u.shape[1]}"]
    inputs = [Path(__file__).with_name("counted.c"), *(name[:-1] + "o" for name in sources)]
    subprocess.run(
        [*compiler, *defines, f"-DSTEP={function}", "-static", *inputs, "-lm", "-o", "counted"],
        cwd=directory,
        check=True,
    )
    u[:1000].astype(u.dtype.newbyteorder(cpu.byte_order)).tofile(directory / "u")
    return np.mean(probe.trace_steps(cpu, directory / "counted", directory / "u")[steps // 2 :])


def count_vibroc(compiled, cpu, u, steps, directory, warmup):
    """Return the count of the export, built as `estimate` builds it. It starts in the state that `warmup` leaves."""
    record = compiled.library.create_state(compiled.prepare_state())
    if len(warmup):
        compiled.library.run(record, warmup)
    state = record.astype(record.dtype.newbyteorder(cpu.byte_order)).tobytes()
    files = compiled.source.files | {"driver.c": VIBROC_DRIVER % "".join(f"\\{byte:o}" for byte in state)}
    return count_step(files, cpu, cpu.estimate_flags, u.astype(np.float64), steps, directory, "timed_step")
