"""Random modal plants, their dampers, and the hand-written loop for each."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import control
import numpy as np

import vibroc
from vibroc.codegen.runtime import dynamics
from vibroc.core.modal_form import ModalForm

COMMAND_LIMIT = 5


@dataclass(frozen=True)
class Plant:
    """Frequencies are log-uniform from 20 Hz to 2 kHz, and damping ratios from 0.3% to 3%."""

    mode_count: int
    input_count: int
    output_count: int
    rate_hz: int
    seed: int

    def __str__(self):
        return f"{self.mode_count} modes, {self.output_count} × {self.input_count}, {self.rate_hz // 1000} kHz"

    @cached_property
    def form(self):
        random, count = np.random.default_rng(self.seed), self.mode_count
        rates, damping = 2 * np.pi * 20 * 100 ** random.random(count), 0.003 * 10 ** random.random(count)
        poles = np.exp(rates * (-damping + 1j * np.sqrt(1 - damping**2)) / self.rate_hz)
        b = random.normal(size=(count, self.input_count)) * (poles - 1)[:, None]
        return ModalForm(poles, b, random.normal(size=(self.output_count, count)) * np.exp(2j * random.random(count)))

    @cached_property
    def u(self):
        """White noise, or for an odd seed its running mean over five samples."""
        noise = np.random.default_rng(self.seed).normal(size=(self.rate_hz, self.input_count))
        return sum(np.roll(noise, lag, axis=0) for lag in range(5 if self.seed % 2 else 1))

    @cached_property
    def model(self):
        system = control.ss(*self.form.to_matrices(), np.zeros((self.output_count, self.input_count)), 1 / self.rate_hz)
        return vibroc.convert(system).calibrated(self.u)

    def compile_model(self, board=None):
        return vibroc.compile(self.model, name="timed", board=board)

    def generate_peer_sources(self):
        return _generate_peer_sources(self.form, np.zeros((self.output_count, self.input_count)))


@dataclass(frozen=True)
class Damper:
    """The default damper of a plant, which `directory` keeps. Its peers limit their command, and do not supervise."""

    plant: Plant
    directory: Path
    is_supervised: bool = True

    def __str__(self):
        name = f"damper of order {self.model.program.initial_state.size}"
        return f"{name}, {'with its supervisor' if self.is_supervised else 'law alone'}"

    def compile_model(self, board=None):
        compiled = vibroc.compile(self.model, name="timed", board=board)
        if self.is_supervised:
            return compiled
        return type(compiled)(self.model, replace(compiled.program, supervisor=None), "timed", compiled.snr_db)

    @cached_property
    def model(self):
        if not (path := self.directory / f"damper-{self.plant.seed}.vbm").exists():
            vibroc.damp(self.plant.model, delay=1, limit=COMMAND_LIMIT, seconds=5).save(path)
        return vibroc.load(path)

    @cached_property
    def u(self):
        """The plant's response, so small that the command stays within its limits."""
        return 0.01 * self.plant.model.simulate(self.plant.u)

    def generate_peer_sources(self):
        a, b, c, d = dynamics.linearise_program(self.model.program)
        poles, vectors = np.linalg.eig(a)
        is_kept, output_gains = poles.imag >= 0, c @ vectors * np.where(poles.imag, 2, 1)
        form = ModalForm(poles[is_kept], np.linalg.solve(vectors, b)[is_kept], output_gains[:, is_kept])
        return _generate_peer_sources(form, d, COMMAND_LIMIT)


def _generate_peer_sources(form, feedthrough, limit=None):
    def format_array(name, numbers):
        text = str(numbers.tolist()).translate(str.maketrans("[]", "{}"))
        return f"static const double {name}{''.join(f'[{length}]' for length in numbers.shape)} = {text};\n"

    is_real = form.poles.imag == 0
    sizes = {"MODES": (~is_real).sum(), "REAL_POLES": is_real.sum(), "FEEDTHROUGH": int(feedthrough.any())}
    sizes |= dict(zip(("OUTPUTS", "INPUTS"), feedthrough.shape))
    header = "".join(f"#define {name} {size}\n" for name, size in sizes.items()) + format_array(
        "direct_gain", feedthrough
    )
    limited = f"(x > {limit} ? {limit} : x < -{limit} ? -{limit} : x)" if limit else "x"
    header += f"#define APPLY_LIMITS(x) {limited}\n"
    for name, numbers in {"pole": form.poles, "input_gain": form.b, "output_gain": form.c.T.conj()}.items():
        header += format_array(name, np.stack([numbers.real, numbers.imag], axis=-1)[~is_real])
        header += format_array(f"real_{name}", numbers.real[is_real]) if is_real.any() else ""
    return {"plant.h": header, "modes.c": Path(__file__).with_name("modes.c").read_text()}


def draw_plants(count, seed):
    """Half have one input and one output."""
    random = np.random.default_rng(seed)
    plants = []
    for index in range(count):
        ports = random.integers(1, 5, 2).tolist() if index % 2 else [1, 1]
        mode_count, rate_hz = round(4 * 15 ** random.random()), int(random.choice([10_000, 20_000, 30_000]))
        plants.append(Plant(mode_count, *ports, rate_hz, int(random.integers(1 << 30))))
    return sorted(plants, key=lambda plant: plant.mode_count * plant.input_count * plant.output_count)
