"""The adaptive regulation benchmark of Landau and others (2013): its plant, its protocols and its scores."""

from dataclasses import dataclass
from pathlib import Path

import control
import numpy as np
from scipy import io, signal

import vibroc

RATE = 800
BAND = (50, 95)
LIMIT = 0.7
TONE_AMPLITUDE = 0.1
CONSTANT_TONES = {
    1: [(f,) for f in range(50, 100, 5)],
    2: [(f, f + 20) for f in range(50, 80, 5)],
    3: [(f, f + 15, f + 30) for f in range(50, 70, 5)],
}
STEP_TONES = {1: [(60,), (75,), (85,)], 2: [(55, 75), (70, 90)], 3: [(55, 70, 85), (60, 75, 90)]}
CHIRPS = {1: ((50,), 45, 4.5), 2: ((50, 70), 25, 4.0), 3: ((50, 65, 80), 15, 5.0)}  # start, rise in Hz, seconds
MAX_AMPLIFICATION_DB = {1: 6, 2: 7, 3: 9}
MIN_SINGLE_ATTENUATION_DB = {(90,): 28, (95,): 24}
MAX_TRANSIENT_RATIO = 1.21


def select_seconds(y, start, stop):
    return y[round(start * RATE) : round(stop * RATE)]


@dataclass(frozen=True)
class ToneScores:
    """`transient_seconds` is when the energy of the next 3 s first stays within 1.21 times the final one."""

    global_attenuation_db: float
    disturbance_attenuation_db: float
    amplification_db: float
    transient_ratio: float
    transient_seconds: float

    def list_failures(self, tones):
        conditions = {
            "global": self.global_attenuation_db >= MIN_SINGLE_ATTENUATION_DB.get(tones, 30),
            "disturbance": self.disturbance_attenuation_db >= 40,
            "amplification": self.amplification_db <= MAX_AMPLIFICATION_DB[len(tones)],
            "transient": self.transient_ratio <= MAX_TRANSIENT_RATIO,
        }
        return [name for name, is_met in conditions.items() if not is_met]


class Suspension:
    """y = primary d + secondary u + noise. The secondary path holds the whole delay; `delay` adds to it."""

    def __init__(self, directory: Path, delay=0):
        self.delay = delay

        def load_arrays(name, *keys):
            contents = io.loadmat(directory / "suspension" / f"{name}.mat")
            return [contents[key].ravel() for key in keys]

        self.recording = vibroc.Recording(*load_arrays("data_sec2", "u", "y"), 1 / RATE)
        self._primary, (self._noise,) = load_arrays("model_prim", "Bp", "Ap"), load_arrays("bruitbench", "bruitbench")
        numerator, denominator = load_arrays("model_sec", "B", "A")
        a, b, c, d = signal.tf2ss(numerator[1:], np.pad(denominator, (0, len(numerator) - len(denominator))))
        self.model = vibroc.convert(control.ss(a, b, c, d, 1 / RATE, inputs="u", outputs="y"))
        # The path one sample early, since closed_loop needs a delay where the disturbance has feedthrough.
        advanced = a, b * [1, 0], c @ a, np.c_[c @ b, 1]
        self._plant = vibroc.convert(control.ss(*advanced, 1 / RATE, inputs=["u", "disturbance"], outputs="y"))

    def simulate_loop(self, controller, phases, is_on):
        """Return the open and the closed loop's output, for tones whose `phases` have shape (samples, tones)."""
        shaker = is_on * TONE_AMPLITUDE * np.sin(phases).sum(axis=1)
        open_loop = signal.lfilter(*self._primary, shaker) + self._noise[: len(shaker)]
        response = vibroc.closed_loop(self._plant, controller, open_loop, delay=1 + self.delay)
        if response.tripped_at is not None:
            raise RuntimeError(f"the supervisor tripped at {response.tripped_at} s: {response.trip_cause}")
        return open_loop, np.asarray(response.outputs)[0]

    def score_constant_tones(self, controller, tones):
        time = np.arange(30 * RATE) / RATE
        runs = self.simulate_loop(controller, 2 * np.pi * np.outer(time, tones), (time >= 5) & (time < 20))
        open_energy, energy = (select_seconds(y, 17, 20).var() for y in runs)
        hz, spectra = signal.welch(np.array([select_seconds(y, 16, 19) for y in runs]), RATE, "hann", 512)
        open_db, closed_db = 10 * np.log10(spectra)
        bins = [np.where(abs(hz - tone) <= 2, open_db, -np.inf).argmax() for tone in tones]
        starts = np.arange(0, 12, 0.05)
        ratios = np.array([select_seconds(runs[1], 5 + start, 8 + start).var() / energy for start in starts])
        return ToneScores(
            20 * np.log10(open_energy / energy),
            (open_db - closed_db)[bins].min(),
            (closed_db - open_db)[hz >= 14].max(),
            select_seconds(runs[1], 7, 10).var() / energy,
            starts[ratios > MAX_TRANSIENT_RATIO].max(initial=-0.05) + 0.05,
        )

    def score_steps(self, controller, tones):
        """Return the peak, and the longest time after a step until the residual's RMS stays within twice the noise."""
        time, size = np.arange(20 * RATE) / RATE, 10 if len(tones) == 1 else 5
        offsets = size * np.array([0, 1, 0, -1, 0])[np.clip((time - 5) // 3, 0, 4).astype(int)]
        _, y = self.simulate_loop(controller, 2 * np.pi * time[:, None] * (tones + offsets[:, None]), time >= 5)
        is_high = select_seconds(y, 5, 20).reshape(5, 30, -1).std(axis=2) > 2 * self._noise.std()
        return abs(y).max(), (is_high * np.arange(1, 31)).max() / 10

    def score_chirp(self, controller, level):
        """Return the open and the closed loop's peak while the frequencies change."""
        tones, rise, seconds = CHIRPS[level]
        corners = 10 + np.cumsum([0, seconds, 5, seconds])
        time = np.arange(round((corners[-1] + 5) * RATE)) / RATE
        hz = tones + np.interp(time, corners, [0, rise, rise, 0])[:, None]
        runs = self.simulate_loop(controller, 2 * np.pi / RATE * np.cumsum(hz, axis=0), time >= 5)
        return [abs(y[time >= 10]).max() for y in runs]
