"""Instructions a step on emulated CPUs. The counts do not depend on this machine or its load."""

import subprocess

import backends
import counting
import joblib
import libraries
import networks
import numpy as np
import torch
from cases import Case
from timing import print_table

import vibroc
from vibroc.codegen.export.boards import BOARDS
from vibroc.codegen.formats import io_scaling

PEER_FLAGS = ["", "-O3 -ffast-math", "-O3 -ffast-math -funroll-loops"]


def count_peer(case, cpu):
    """Return emx-onnx-cgen's count with each of `PEER_FLAGS`. The case's directory keeps them."""
    peer = backends.generate_emx_sources(case.shape, case.net, case.directory, single_step=True)
    count_step = joblib.Memory(case.directory, verbose=0).cache(counting.count_step)
    return [count_step(peer, cpu, flags, case.u, _choose_step_count(case), case.directory) for flags in PEER_FLAGS]


def count_vibroc(case, board):
    """Return vibroc's count, compiled for `board` and built as `estimate` builds it."""
    compiled = vibroc.compile(case.model, case.calibration, name="timed", format="fixed", board=board.name)
    warmup, u = np.split(case.u, [case.warmup_samples])
    return counting.count_vibroc(compiled, board.cpu, u, _choose_step_count(case), case.directory, warmup)


def _choose_step_count(case):
    return int(np.clip(2e5 / case.model.program.multiply_adds, 2, 20))


def count_on_cortex_m4(compiled, u, directory):
    """Return the instructions of `step_raw` on the last sample of `u`, whose result must equal the interpreter's."""
    import unicorn
    from unicorn import arm_const

    for name, text in (compiled.source.files | {"bare.c": (libraries.SOURCE_DIRECTORY / "bare.c").read_text()}).items():
        (directory / name).write_text(text)
    target = "-mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -fno-pic -ffunction-sections"
    for command in (
        f"gcc {target} -O2 -c timed.c",
        f"gcc {target} -O1 -c bare.c",
        "ld -z noexecstack -Ttext=0x10000 --gc-sections -e timed_step_raw timed.o bare.o -o m4.elf",
        "objcopy -O binary m4.elf m4.bin",
    ):
        subprocess.run(f"arm-linux-gnueabihf-{command}".split(), cwd=directory, check=True)
    entry = int.from_bytes((directory / "m4.elf").read_bytes()[24:28], "little")
    cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
    cpu.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
    cpu.mem_map(0, 1 << 20)
    cpu.mem_write(0x10000, (directory / "m4.bin").read_bytes())
    state, inputs, outputs, stack, end = 0x1000, 0x2000, 0x3000, 0xF000, 0x100
    record, program = compiled.library.create_state(), compiled.program
    compiled.library.run(record, u[:-1])
    cpu.mem_write(state, record.tobytes())
    cpu.mem_write(inputs, io_scaling.quantise_input(program, u[-1:])[0].astype("<i4").tobytes())
    for name, value in {"R0": state, "R1": inputs, "R2": outputs, "SP": stack, "LR": end | 1}.items():
        cpu.reg_write(getattr(arm_const, f"UC_ARM_REG_{name}"), value)
    executed = []
    cpu.hook_add(unicorn.UC_HOOK_CODE, lambda *_: executed.append(1))
    cpu.emu_start(entry | 1, end)
    raw = np.frombuffer(cpu.mem_read(outputs, 4 * len(compiled.outputs)), "<i4")
    assert np.array_equal(program.values[program.output].to_real(raw), compiled.reference(u)[-1])
    return len(executed)


def count_layer_on_cortex_m4(directory):
    """Return the instructions for each multiply-add that a second 200 x 200 layer adds to a network, with its ReLU.

    Its weights are as torch draws them and its input is white, so it needs finer weights than a trained layer does.
    """
    u, counts = np.random.default_rng(0).normal(size=(2000, 1)), []
    for layers in (1, 2):
        torch.manual_seed(0)
        model = vibroc.convert(networks.create_network(networks.Shape("mlp", layers, 200, 200, "relu")), 1e-3, 200)
        counts.append(count_on_cortex_m4(vibroc.compile(model, u, name="timed"), u, directory))
    return (counts[1] - counts[0]) / 200**2


def prepare_report(options):
    cases = [Case(shape, options.work) for shape in networks.list_shapes(options)]

    def format_row(case):
        row = [case.shape]
        for board in (BOARDS["ds1104"], BOARDS["microautobox3"]):
            count, peer_counts = count_vibroc(case, board), count_peer(case, board.cpu)
            row += [count, min(peer_counts), f"{min(peer_counts) / count:.2f}×", f"{min(peer_counts[:2]) / count:.2f}×"]
        return row

    def print_report():
        columns = ["emx-onnx-cgen", "ratio", "without -funroll-loops"]
        print_table(["instructions a step", "PowerPC", *columns, "Cortex-A15", *columns], map(format_row, cases))
        for case in (Case(shape, options.work) for shape in networks.HEADLINE[:2] if options.papers):
            count = count_on_cortex_m4(case.compiled, case.u[:500].astype(np.float64), case.directory)
            print(f"Cortex-M4, {case.shape}: {count / case.compiled.program.multiply_adds:.3f} a multiply-add")
        print(f"Cortex-M4, a 200 x 200 layer on white noise: {count_layer_on_cortex_m4(options.work):.3f}")

    return print_report
