"""Seeded closed-loop runs of a compiled damper on a true structure: with a fault, and with correct wiring."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import control
import numpy as np
from random_structures import Structure
from scipy import optimize, signal
from true_loop import compute_loop_poles, get_controller_matrices

import vibroc
from vibroc.sim import SensorFault

FAULTS = ("reversed", "gain", "delay", "stuck", "railed", "loose", "hum", "nan", "resonant_hum", "slow")
EVENTS = ("run_up", "fade_in", "knocks", "offset", "overload", "bursts", "sweeps", "periodic_impacts")
EVENT_SECONDS, SETTLED_SECONDS, TOTAL_SECONDS = 12.0, 15.0, 18.0


@dataclass(frozen=True)
class FaultResult:
    peak_ratio: float  # of the true vibration to the open loop's, on the worst output
    latency: float  # seconds from the fault to the trip, or infinity
    cause: str | None
    final_command: float


@dataclass(frozen=True)
class EventResult:
    cause: str | None
    loss_db: float  # of the RMS under the final steady noise, against the linear law without a supervisor
    open_fraction: float  # of the samples under that noise whose command is zero


@dataclass(frozen=True, eq=False)
class Bench:
    structure: Structure
    damper: vibroc.Compiled
    seconds: float = TOTAL_SECONDS

    @cached_property
    def plant(self):
        return vibroc.convert(control.ss(*self.structure.matrices, self.structure.dt))

    @cached_property
    def law(self):
        return get_controller_matrices(self.damper)

    @cached_property
    def time(self):
        return np.arange(round(self.seconds / self.structure.dt)) * self.structure.dt

    @property
    def limit(self):
        return float(np.min(self.damper.model.info["limits"][1]))

    def simulate(self, disturbance, controller=None, **settings):
        with warnings.catch_warnings(action="ignore", category=vibroc.LoopWarning):
            return vibroc.closed_loop(self.plant, controller or self.damper, disturbance, **settings)

    def generate_noise(self, rng):
        """Return noise of unit RMS in each input, over the excited band."""
        white = rng.normal(size=(len(self.time), self.structure.input_count))
        lowpass = signal.butter(4, self.structure.band_hz[1], fs=1 / self.structure.dt, output="sos")
        noise = signal.sosfilt(lowpass, white, axis=0)
        return noise / noise.std(axis=0)

    def compute_growth_rate(self, sensor_gain=1.0, delay=1):
        """Return the real part of the fastest pole of the linear loop, in 1/s."""
        (a, b, c, d), size = self.structure.matrices, self.structure.input_count
        plant = control.ss(a, b, sensor_gain * c, d, True)
        for _ in range(delay - 1):
            plant = plant * control.ss(np.zeros((size, size)), np.eye(size), np.eye(size), 0, True)
        return np.log(np.abs(compute_loop_poles(control.ssdata(plant), self.law)).max()) / self.structure.dt

    def find_sensor_gain(self, growth_rate, bounds=(-1.0, 10.0)):
        """Return a gain between 0 and one of `bounds` that gives `growth_rate`, or None. Below 0.1 is as if loose."""
        for bound in bounds:
            if self.compute_growth_rate(bound) > growth_rate:
                gain = optimize.brentq(lambda gain: self.compute_growth_rate(gain) - growth_rate, 0, bound, rtol=1e-6)
                if abs(gain) >= 0.1:
                    return gain
        return None

    def run_fault(self, kind, seed, at_full_gain=True, level=None):
        """Return the `FaultResult` under noise of RMS `level` times the limit, or None if the loop stays stable.

        The fault starts after the ramp, or before it. A delay is there from the start: without or with the ramp.
        "slow" has a growth rate of 0.01 to 1 per second: the sensors are too sensitive, or reversed and weak.
        """
        rng, outputs = np.random.default_rng([seed, FAULTS.index(kind)]), self.structure.output_count
        disturbance = self.limit * (level or 10 ** rng.uniform(-2, -1)) * self.generate_noise(rng)
        opened = self.simulate(disturbance, on_at=np.inf).outputs[:outputs]
        open_peaks, at = np.abs(opened).max(axis=1), rng.uniform(3, 5) if at_full_gain else 0.0
        settings = {"on_at": 0.5, "noise": 0.01 * opened.std(axis=1), "seed": seed}
        sensor, delay = int(rng.integers(outputs)), int(rng.integers(2, 12))
        loop_changes = {"reversed": {"sensor_gain": -1.0}, "gain": {"sensor_gain": 10.0}, "delay": {"delay": delay}}
        if kind == "slow":
            gain = self.find_sensor_gain(10 ** rng.uniform(-2, 0), rng.permutation([-1.0, 10.0]))
            if gain is None:
                return None
            settings["fault"] = SensorFault("gain", at, gain)
        if kind in loop_changes and self.compute_growth_rate(**loop_changes[kind]) <= 0:
            return None
        if kind == "delay":
            at, settings = 0.0, settings | {"delay": delay, "on_at": None if at_full_gain else 0.5}
        elif kind != "slow":
            values = {
                "gain": 10.0,
                "stuck": rng.uniform(-1, 1) * open_peaks[sensor],
                "railed": rng.uniform(1, 5) * self.damper.program.supervisor.trip[sensor],
                "hum": 10 ** rng.uniform(-0.7, 0.2) * open_peaks[sensor],
            }
            affected = None if kind in loop_changes else sensor
            settings["hum_hz"] = float(rng.choice([50, 60]))
            if kind == "resonant_hum":  # the worst case: the law has a high gain there, and the structure too
                mode_hz = self.structure.frequencies_hz[self.structure.frequencies_hz > 45].min()
                kind, settings["hum_hz"] = "hum", float(mode_hz * rng.uniform(0.98, 1.02))
            settings["fault"] = SensorFault("loose" if kind == "hum" else kind, at, values.get(kind), affected)
        run = self.simulate(disturbance, **settings)
        return FaultResult(
            float((np.abs(run.outputs[:outputs]).max(axis=1) / open_peaks).max()),
            np.inf if run.tripped_at is None else run.tripped_at - at,
            run.trip_cause,
            float(np.abs(run.outputs[outputs:, -100:]).max()),
        )

    def generate_event(self, kind, rng):
        """Return a disturbance in units of the limit, which lasts until `EVENT_SECONDS`."""
        time, noise, shape = self.time, self.generate_noise(rng), rng.uniform(-1, 1, self.structure.input_count)
        start, mode_hz = rng.uniform(0, 5), rng.choice(self.structure.frequencies_hz[self.structure.in_band])
        amplitude, rise = 10 ** rng.uniform(-2, -0.5), np.clip((time - start) / 10 ** rng.uniform(-0.5, 1), 0, 1)
        tone = np.outer(np.sin(2 * np.pi * mode_hz * rng.choice([1, rng.uniform(0.6, 1.6)]) * time), shape)
        either = noise if rng.random() < 0.5 else tone
        if kind == "run_up":
            phase = 2 * np.pi * rng.uniform(0.8, 2) * mode_hz * np.cumsum(rise) * self.structure.dt
            return amplitude * np.outer(rise**2 * np.sin(phase), shape)
        if kind == "fade_in":
            return amplitude * rise[:, None] ** rng.choice([1, 2]) * either
        if kind == "knocks":
            impulses, count = np.zeros(len(time)), round(10 ** rng.uniform(0, 1.7))
            impulses[rng.integers(len(time), size=count)] = rng.choice([-1, 1], count) * 10 ** rng.uniform(
                0, 1.5, count
            )
            knocks = np.convolve(impulses, np.hanning(rng.integers(3, 12)), "same")
            return amplitude * (np.outer(knocks, shape) + rng.choice([0, 0.03]) * noise)
        if kind == "periodic_impacts":  # which the noise leaves only a few times above the threshold
            impulses = (time > start) & (np.arange(len(time)) % round(rng.uniform(0.3, 1.5) / self.structure.dt) == 0)
            impacts = np.convolve(impulses, np.hanning(rng.integers(3, 12)), "same")
            return amplitude / 10 * (10 ** rng.uniform(1, 2) * np.outer(impacts, shape) + noise)
        if kind == "overload":
            is_overloaded = (time > start) & (time < start + rng.uniform(0.2, 6))
            return amplitude / 3 * noise + 10 ** rng.uniform(0, 0.7) * is_overloaded[:, None] * either
        if kind == "sweeps":
            (low_hz, high_hz), period = self.structure.band_hz, rng.uniform(0.5, 3)
            frequency_hz = low_hz + (high_hz - low_hz) * (time % period) / period
            sweep = np.sin(2 * np.pi * np.cumsum(frequency_hz) * self.structure.dt) * (time > start / 2)
            return amplitude * np.outer(sweep, shape)
        if kind == "bursts":
            return amplitude * (np.sin(rng.uniform(2, 30) * time) > 0)[:, None] * noise
        return amplitude * (time > start)[:, None] * noise

    @cached_property
    def final_noise(self):
        """The disturbance that follows each event, and the RMS that the linear law alone leaves of it."""
        noise = (
            0.03 * self.limit * self.generate_noise(np.random.default_rng(0)) * (self.time >= EVENT_SECONDS)[:, None]
        )
        return noise, self.compute_final_rms(self.simulate(noise, control.ss(*self.law, self.structure.dt)))

    def compute_final_rms(self, run):
        return np.linalg.norm(run.outputs[: self.structure.output_count, self.time >= SETTLED_SECONDS].std(axis=1))

    def run_event(self, kind, seed):
        """Return the `EventResult` of a correctly wired damper."""
        rng, trip = np.random.default_rng([seed, 100 + EVENTS.index(kind)]), self.damper.program.supervisor.trip
        event = self.limit * self.generate_event(kind, rng) * (self.time < EVENT_SECONDS)[:, None]
        settings = {"on_at": [None, 0.0, 0.0, 1.0][rng.integers(4)], "noise": rng.choice([0, 1e-4, 1e-3]) * trip}
        if kind == "offset":
            settings |= {"offset": rng.uniform(-1, 1) * trip, "drift": rng.uniform(-0.02, 0.02) * trip}
            settings |= {"hum": rng.choice([0, 0.003]) * trip}
        run = self.simulate(event + self.final_noise[0], **settings, seed=seed)
        linear_rms = self.final_noise[1]
        if kind == "offset":  # the law passes on some of the sensor's errors, with or without a supervisor
            law, errors = control.ss(*self.law, self.structure.dt), settings | {"on_at": None}
            linear_rms = self.compute_final_rms(self.simulate(self.final_noise[0], law, **errors, seed=seed))
        loss_db = 20 * np.log10(self.compute_final_rms(run) / linear_rms)
        commands = run.outputs[self.structure.output_count :, self.time >= SETTLED_SECONDS]
        return EventResult(run.trip_cause, float(loss_db), float(np.mean(~commands.any(axis=0))))
