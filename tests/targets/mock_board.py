"""An exported RTLib application, built against the mock of a DS1104 and ControlDesk in doubles/."""

import re
import subprocess
from contextlib import contextmanager

import numpy as np
import pandas as pd
from subjects import DOUBLES, build_program, run

TRC_ENTRY = r'^(\w+)\n{\n  type: (\w+).*\n  alias: "(\w+)"\n(?:  desc.*\n)?  flags: (\w+)'
CHANNEL_COUNT, FULL_SCALE_VOLTS = 8, 10.0


class Application:
    """`variables` and `writable` are the names that the TRC file gives ControlDesk. `cpu` is None for the host."""

    def __init__(self, directory, cpu=None):
        (main,) = directory.glob("*_main.c")
        entries = re.findall(TRC_ENTRY, main.with_suffix(".trc").read_text(), re.MULTILINE)
        types = {"float": "Float64", "int": "Int32"}
        rows = (f"VARIABLE({types[kind]}, {name}, {int(flag == 'PARAM')})\n" for name, kind, _, flag in entries)
        (directory / "variables.h").write_text("".join(rows))
        self.directory, self.byte_order = directory, cpu.byte_order if cpu else "="
        self.variables = [alias for _, _, alias, _ in entries]
        self.writable = [alias for _, _, alias, flag in entries if flag == "PARAM"]
        sources = ["-std=c89", "-I.", f"-I{DOUBLES}", main.name, DOUBLES / "rtlib.c"]
        program = build_program(directory, *sources, compiler=cpu and [cpu.compiler, *cpu.flags.split(), "-static"])
        self.command = [*(cpu.emulator.split() if cpu else []), program]

    def create_rows(self, adc, turnaround=1e-5, second_interrupt=0, **values):
        """The mock's input for the 8 columns `adc`. A variable that is not in `values` stays unchanged."""
        assert {*values} <= {*self.writable}
        columns = [turnaround, second_interrupt, *(values.get(name, np.nan) for name in self.writable)]
        return np.column_stack([adc, *(np.broadcast_to(column, len(adc)) for column in columns)])

    def run_samples(self, adc, **settings):
        """The DAC values and the timer's period after each sample, ControlDesk's capture, and the messages."""
        numbers, messages = run(self.command, self.create_rows(adc, **settings), self.byte_order)
        dac, period, captured = np.hsplit(numbers.reshape(len(adc), -1), [CHANNEL_COUNT, CHANNEL_COUNT + 1])
        return dac, period, pd.DataFrame(captured, columns=self.variables), messages


class Rig:
    """A true structure between a running application's converters, which have 16 bits.

    Its sensors are on ADCH5 and up, and its actuators on DACH1 and up. The gains are in units per volt.
    `captures` holds every capture of the latest application.
    """

    def __init__(self, structure, adc_gain, dac_gain, disturbance_rms, noise_rms):
        self.structure, self.adc_gain, self.dac_gain = structure, adc_gain, dac_gain
        self.disturbance_rms, self.noise_rms = disturbance_rms, noise_rms
        self.state, self.random = np.zeros(len(structure.matrices[0])), np.random.default_rng(0)

    @contextmanager
    def load_application(self, application):
        with subprocess.Popen(application.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            self.application, self.process, self.captures = application, process, []
            yield
            process.stdin.close()
        assert process.returncode == 0

    def capture_samples(self, seconds, **values):
        """Write `values` to the variables, and return the capture of the following `seconds`."""
        (a, b, c, _), application = self.structure.matrices, self.application
        count, dtype = round(seconds / self.structure.dt), f"{application.byte_order}f8"
        rows = application.create_rows(np.zeros((count, CHANNEL_COUNT)), **values).astype(dtype)
        replies = np.zeros((count, CHANNEL_COUNT + 1 + len(application.variables)), dtype)
        disturbances = self.disturbance_rms * self.random.normal(size=(count, b.shape[1]))
        noises = self.noise_rms * self.random.normal(size=(count, len(c)))
        adc_scale, dac_scale = FULL_SCALE_VOLTS * self.adc_gain, FULL_SCALE_VOLTS * self.dac_gain
        for row, reply, disturbance, noise in zip(rows, replies, disturbances, noises):
            row[4 : 4 + len(c)] = quantise_samples((c @ self.state + noise) / adc_scale)
            self.process.stdin.write(row.tobytes())
            self.process.stdin.flush()
            assert self.process.stdout.readinto(reply.view(np.uint8)) == reply.nbytes
            self.state = a @ self.state + b @ (dac_scale * quantise_samples(reply[: b.shape[1]]) + disturbance)
        capture = pd.DataFrame(replies[:, CHANNEL_COUNT + 1 :].astype(float), columns=application.variables)
        self.captures.append(capture.assign(time=np.arange(count) * self.structure.dt))
        return self.captures[-1]


def quantise_samples(fractions):
    return np.minimum(np.maximum(np.rint(fractions * 2**15), -(2**15)), 2**15 - 1) / 2**15
