"""Seeded random structures and their recordings: a reference that uses NumPy and SciPy only, and no part of vibroc."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, signal

SENSORS = ("strain", "acceleration", "feedthrough")
EXCITATIONS = ("noise", "multisine", "sweep_up", "sweep_down", "stepped_sine", "bursts", "impacts")
DISTURBANCES = ("hum", "tones", "drift", "coloured_noise")
DT = 1 / 2000
SAMPLE_COUNT = 32768


@dataclass(frozen=True, eq=False)
class Structure:
    """A continuous modal model behind a zero-order hold, a fractional delay and the sensor's filters.

    `input_shapes` is (modes, inputs), `output_shapes` (outputs, modes) and `feedthrough` (outputs, inputs). `sensor`
    is one of `SENSORS`; "feedthrough" is a strain sensor with a large direct term. `band_hz` is the excited band.
    """

    frequencies_hz: np.ndarray
    damping_ratios: np.ndarray
    input_shapes: np.ndarray
    output_shapes: np.ndarray
    feedthrough: np.ndarray | float = 0.0
    sensor: str = "strain"
    band_hz: tuple[float, float] = (3.0, 260.0)
    antialias_hz: float | None = 700.0
    ac_coupling_hz: float | None = None
    fractional_delay: float = 0.35
    dt: float = DT

    @property
    def input_count(self):
        return self.input_shapes.shape[1]

    @property
    def output_count(self):
        return len(self.output_shapes)

    @property
    def in_band(self):
        """A mask of the modes within the excited band."""
        return (self.frequencies_hz > self.band_hz[0]) & (self.frequencies_hz < self.band_hz[1])

    def shift_frequencies(self, scales):
        """Return the structure with its natural frequencies times `scales`: one factor, or one for each mode."""
        return replace(self, frequencies_hz=self.frequencies_hz * scales)

    def build_continuous_matrices(self):
        omega, zeta = 2 * np.pi * self.frequencies_hz, self.damping_ratios
        a = linalg.block_diag(*([[0, w], [-w, -2 * z * w]] for w, z in zip(omega, zeta)))
        b = np.kron(omega[:, None] * self.input_shapes, [[0], [1]])
        c = np.kron(self.output_shapes, [1, 0])
        d = self.feedthrough + np.zeros((self.output_count, self.input_count))
        if self.sensor == "acceleration":
            c = (self.output_shapes / omega) @ a[1::2]
            d = d + self.output_shapes @ self.input_shapes
        filters = []
        if self.antialias_hz:
            w = 2 * np.pi * self.antialias_hz
            filters.append(([[0, w], [-w, -np.sqrt(2) * w]], [[0], [w]], [[1, 0]], [[0]]))
        if self.ac_coupling_hz:
            w = 2 * np.pi * self.ac_coupling_hz
            filters.append(([[-w]], [[w]], [[-1]], [[1]]))
        for matrices in filters:
            fa, fb, fc, fd = (np.kron(np.eye(self.output_count), matrix) for matrix in matrices)
            a = np.block([[a, np.zeros((len(a), len(fa)))], [fb @ c, fa]])
            b, c, d = np.vstack([b, fb @ d]), np.hstack([fd @ c, fc]), fd @ d
        return a, b, c, d

    @cached_property
    def matrices(self):
        """The discrete (A, B, C, D). The last states hold the previous input, so D is 0."""
        a, b, c, d = self.build_continuous_matrices()
        size, inputs = b.shape
        generator = np.block([[a, b], [np.zeros((inputs, size + inputs))]])
        late, early = (
            linalg.expm(generator * fraction * self.dt)[:size]
            for fraction in (1 - self.fractional_delay, self.fractional_delay)
        )
        transition = np.vstack([late[:, :size] @ early, np.zeros((inputs, size + inputs))])
        return transition, np.vstack([late[:, size:], np.eye(inputs)]), np.hstack([c, d]), np.zeros_like(d)

    def compute_frf(self, frequency_hz):
        """Return the true FRF with shape (lines, outputs, inputs)."""
        poles, b, c = diagonalise_system(*self.matrices[:3])
        z = np.exp(2j * np.pi * np.asarray(frequency_hz) * self.dt)
        return (c / (z[:, None, None] - poles)) @ b

    def simulate(self, u):
        """Return the noise-free response from rest, with shape (samples, outputs)."""
        return simulate_system(self.matrices, u)


def diagonalise_system(a, b, c):
    poles, vectors = np.linalg.eig(a)
    return poles, np.linalg.solve(vectors, b), c @ vectors


def simulate_system(matrices, u):
    """Return the response from rest of a diagonalisable discrete system (A, B, C, D)."""
    u = np.reshape(u, (len(u), -1))
    poles, b, c = diagonalise_system(*matrices[:3])
    y = u @ matrices[3].T
    for pole, row, column in zip(poles, b, c.T):
        y += np.outer(signal.lfilter([0, 1], [1, -pole], u @ row), column).real
    return y


def generate_structure(seed, *, input_count=None, output_count=None, sensor=None, collocated=None):
    """Draw 3 to 6 modes within the excited band and 1 to 3 above it. Arguments that are None are drawn too."""
    rng = np.random.default_rng([seed, 0])
    drawn_counts = rng.choice([1, 2, 3, 4], 2, p=[0.55, 0.25, 0.1, 0.1])
    drawn_sensor, drawn_collocated = str(rng.choice(SENSORS)), rng.random() < 0.5
    collocated = drawn_collocated if collocated is None else collocated
    input_count = input_count or (collocated and output_count) or int(drawn_counts[0])
    output_count = output_count or (input_count if collocated else int(drawn_counts[1]))
    sensor, top_hz = sensor or drawn_sensor, rng.uniform(130, 280)

    def draw_frequencies(low_hz, high_hz, count):
        return low_hz * (high_hz / low_hz) ** ((np.arange(count) + rng.uniform(0.15, 0.85, count)) / count)

    frequencies_hz = np.r_[
        draw_frequencies(14, 0.95 * top_hz, rng.integers(3, 7)), draw_frequencies(1.1 * top_hz, 850, rng.integers(1, 4))
    ]
    mode_count = len(frequencies_hz)

    def draw_shapes(count):
        return 0.22 * rng.uniform(0.4, 1.2, (mode_count, count)) * rng.choice([-1, 1], (mode_count, count))

    input_shapes, output_shapes = draw_shapes(input_count), draw_shapes(output_count).T
    if collocated:
        output_shapes[:input_count] = input_shapes.T[:output_count]
    coupling = np.eye(output_count, input_count) + 0.1 * rng.normal(size=(output_count, input_count))
    return Structure(
        frequencies_hz,
        np.exp(rng.uniform(np.log(0.003), np.log(0.02), mode_count)),
        input_shapes,
        output_shapes,
        rng.uniform(0.5, 2.0) * coupling if sensor == "feedthrough" else 0.0,
        sensor,
        (3.0, top_hz),
        rng.uniform(500, 800),
        rng.uniform(0.5, 2.0) if rng.random() < 0.5 else None,
        rng.uniform(0.05, 0.95),
    )


def generate_excitation(kind, structure, seed=0, sample_count=SAMPLE_COUNT):
    """Return an input of unit RMS in `structure.band_hz`. Sines and impacts drive one input at a time."""
    rng = np.random.default_rng([seed, 1])
    (low_hz, high_hz), dt, input_count = structure.band_hz, structure.dt, structure.input_count
    if kind in ("noise", "bursts"):
        lowpass = signal.butter(8, high_hz, fs=1 / dt, output="sos")
        u = rng.normal(size=(sample_count, input_count))
        if kind == "bursts":
            u[np.arange(sample_count) * 4 / sample_count % 1 > 0.4] = 0
        u = signal.sosfilt(lowpass, u, axis=0)
    elif kind == "multisine":
        period = sample_count // 2 if input_count > 1 else sample_count // 4
        lines_hz = np.fft.rfftfreq(period, dt)[:, None]
        phases = np.exp(2j * np.pi * rng.random((len(lines_hz), input_count)))
        one_period = np.fft.irfft(phases * ((lines_hz >= low_hz) & (lines_hz <= high_hz)), period, axis=0)
        u = one_period[np.arange(sample_count) % period]
    else:
        u = np.zeros((sample_count, input_count))
        for index, samples in enumerate(np.array_split(np.arange(sample_count), input_count)):
            u[samples, index] = generate_single_excitation(kind, len(samples), structure, rng)
    return u / u.std(axis=0)


def generate_single_excitation(kind, sample_count, structure, rng):
    if kind == "impacts":
        pulse = np.hanning(round(1 / (structure.band_hz[1] * structure.dt)) + 2)
        hit_count, u = rng.integers(1, 4), np.zeros(sample_count)
        u[np.arange(hit_count) * (sample_count // hit_count) + rng.choice([0, 200])] = rng.uniform(0.7, 1, hit_count)
        return np.convolve(u, pulse)[:sample_count]
    progress = np.arange(sample_count) / sample_count
    progress = {"sweep_up": progress, "sweep_down": 1 - progress, "stepped_sine": np.floor(progress * 120) / 119}[kind]
    return np.sin(2 * np.pi * structure.dt * np.cumsum(np.interp(progress, [0, 1], structure.band_hz)))


def generate_disturbance(kind, structure, seed=0, sample_count=SAMPLE_COUNT):
    """Return an additive output disturbance of unit RMS, with shape (samples, outputs)."""
    rng = np.random.default_rng([seed, 2, DISTURBANCES.index(kind)])
    time, shape = np.arange(sample_count) * structure.dt, (sample_count, structure.output_count)

    def generate_tone(phase):
        return rng.uniform(0.5, 1, shape[1]) * np.sin(phase[:, None] + rng.uniform(0, 2 * np.pi, shape[1]))

    if kind == "hum":
        wander_hz = rng.uniform(0.01, 0.1) * np.sin(2 * np.pi * (time / rng.uniform(5, 30) + rng.random()))
        phase = 2 * np.pi * structure.dt * np.cumsum(rng.choice([50, 60]) + wander_hz)
        samples = sum(generate_tone(harmonic * phase) / harmonic for harmonic in (1, 2, 3, 5))
    elif kind == "tones":
        samples = sum(generate_tone(2 * np.pi * hz * time) for hz in rng.uniform(8, structure.band_hz[1], 2))
    elif kind == "drift":
        samples = np.cumsum(rng.normal(size=shape) + 0.02 * rng.normal(size=shape[1]), axis=0)
    else:
        centre_hz = rng.uniform(10, structure.band_hz[1])
        bandpass = signal.butter(1, [centre_hz / 1.3, centre_hz * 1.3], "bandpass", fs=1 / structure.dt)
        samples = signal.lfilter(*bandpass, rng.normal(size=shape), axis=0)
    return samples / samples.std(axis=0)


@dataclass(frozen=True, eq=False)
class Experiment:
    """A recording of `structure`. `y - clean_y` is the noise and the disturbances."""

    structure: Structure
    u: np.ndarray
    y: np.ndarray
    clean_y: np.ndarray
    excitation_kind: str
    disturbance_kinds: tuple[str, ...]


def record_experiment(
    structure,
    seed=0,
    *,
    excitation: str | None = None,
    disturbances: Sequence[str] | None = None,
    noise_ratio: float | None = None,
    disturbance_ratio: float | None = None,
    sample_count=SAMPLE_COUNT,
):
    """Record in open loop. Arguments that are None are drawn. The ratios are RMS values over that of the response."""
    rng = np.random.default_rng([seed, 3])
    drawn_excitation, drawn_disturbances = str(rng.choice(EXCITATIONS)), rng.random(len(DISTURBANCES)) < 0.4
    drawn_noise_ratio, drawn_ratios = 10 ** rng.uniform(-2.5, -1.3), 10 ** rng.uniform(-1.7, -0.7, len(DISTURBANCES))
    if disturbances is None:
        disturbances = [kind for kind, is_drawn in zip(DISTURBANCES, drawn_disturbances) if is_drawn]
    excitation = excitation or drawn_excitation
    u = generate_excitation(excitation, structure, seed, sample_count)
    clean_y = structure.simulate(u)
    noise = (drawn_noise_ratio if noise_ratio is None else noise_ratio) * rng.normal(size=clean_y.shape)
    for kind, drawn_ratio in zip(disturbances, drawn_ratios):
        noise += (disturbance_ratio or drawn_ratio) * generate_disturbance(kind, structure, seed, sample_count)
    return Experiment(structure, u, clean_y + clean_y.std(axis=0) * noise, clean_y, excitation, tuple(disturbances))


def record_closed_loop(structure, controller, excitation, input_disturbance, noise_ratio=0.01, seed=0):
    """Return (total command, measured output) under u = excitation + K y, for discrete matrices `controller` of K.

    `input_disturbance` enters with the command and is not recorded. The controller sees the sensor noise.
    """
    (a, b, c, _), (ak, bk, ck, dk) = structure.matrices, map(np.atleast_2d, controller)
    outputs, inputs = len(c), b.shape[1]
    loop = (
        np.block([[a + b @ dk @ c, b @ ck], [bk @ c, ak]]),
        np.block([[b, b @ dk], [np.zeros((len(ak), inputs)), bk]]),
        np.block([[dk @ c, ck], [c, np.zeros((outputs, len(ak)))]]),
        np.block([[np.zeros((inputs, inputs)), dk], [np.zeros((outputs, inputs)), np.eye(outputs)]]),
    )
    excitation = np.reshape(excitation, (-1, inputs))
    force = excitation + np.reshape(input_disturbance, (-1, inputs))
    noise = np.random.default_rng([seed, 4]).normal(size=(len(force), outputs))
    noise *= noise_ratio * simulate_system(loop, np.hstack([force, 0 * noise]))[:, inputs:].std(axis=0)
    feedback, y = np.hsplit(simulate_system(loop, np.hstack([force, noise])), [inputs])
    return excitation + feedback, y
