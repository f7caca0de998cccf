"""The plate on its shakers, as a simulated experiment."""

from collections.abc import Callable
from dataclasses import dataclass, field

import control
import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, signal

from vibroc.codegen.conversion import convert
from vibroc.core.errors import DataError
from vibroc.core.recording import Recording
from vibroc.core.signals import Array, Signal, as_samples
from vibroc.sim.structures.plate import Plate, find_coupled_modes, make_numbered_labels

PAPER_SAMPLES = 489_562
HEADROOM = 1.25  # a converter's full scale, divided by the peak of its signal


@dataclass(frozen=True)
class Shaker:
    """A spring-mounted armature with a load cell, driven through a first-order lag. The SI values are assumed."""

    mass: float = 0.05
    stiffness: float = 2000.0
    damping: float = 1.0
    lag: float = 0.3e-3
    newtons_per_volt: float = 1.0


@dataclass(frozen=True)
class Rig:
    """One shaker at each of the plate's actuator points.

    Parameters
    ----------
    force_noise, strain_noise
        Noise levels, as fractions of each signal's standard deviation.
    bits
        The ADC resolution. Each full scale is 25% above the peak of its signal.
    actuator, sensor
        Static nonlinearities, such as `np.tanh`: of the command before the shaker, and of the strain before the noise.
    """

    plate: Plate = field(default_factory=Plate)
    shaker: Shaker = field(default_factory=Shaker)
    dt: float = 1 / 30_000
    force_noise: float = 0.01
    strain_noise: float = 0.02
    bits: int | None = None
    actuator: Callable[[Array], Array] | None = None
    sensor: Callable[[Array], Array] | None = None

    def __post_init__(self) -> None:
        if self.bits is not None and self.bits not in range(2, 33):
            raise DataError(f"bits must be an integer from 2 to 32, not {self.bits!r}")

    @property
    def _shaker_count(self) -> int:
        return self.plate.compute_modal_parameters()[2].shape[1] - self.plate.disturbance_count

    def _build_system(self) -> control.StateSpace:
        """Return the system from (commands, disturbances) to (strains, load cell forces).

        The states are the modal displacements, the modal velocities and the coil forces.
        """
        omega, damping, input_shapes, output_shapes = self.plate.compute_modal_parameters()
        shaker, shaker_count, is_rigid = self.shaker, self._shaker_count, omega == 0
        is_kept = find_coupled_modes(input_shapes) & ~is_rigid
        if is_rigid.any():  # rigid-body motion that does not move a shaker is unobservable
            rigid_basis = linalg.orth(input_shapes[is_rigid, :shaker_count], 1e-6)
            is_kept[: rigid_basis.shape[1]], input_shapes[: rigid_basis.shape[1]] = (
                True,
                rigid_basis.T @ input_shapes[is_rigid],
            )
        omega, damping, input_shapes, output_shapes = (
            omega[is_kept],
            damping[is_kept],
            input_shapes[is_kept],
            output_shapes[is_kept],
        )
        (shaker_shapes, disturbance_shapes), mode_count = np.split(input_shapes, [shaker_count], axis=1), len(omega)
        state_count, input_count = 2 * mode_count + shaker_count, input_shapes.shape[1]
        # Each of these is a matrix over (states, inputs).
        armature_force = np.c_[
            -shaker.stiffness * shaker_shapes.T,
            -shaker.damping * shaker_shapes.T,
            np.eye(shaker_count, shaker_count + input_count),
        ]
        modal_force = np.c_[
            -np.diag(omega**2), -np.diag(damping), np.zeros((mode_count, 2 * shaker_count)), disturbance_shapes
        ]
        acceleration = np.linalg.solve(
            np.eye(mode_count) + shaker.mass * shaker_shapes @ shaker_shapes.T,
            modal_force + shaker_shapes @ armature_force,
        )
        coil, command = (
            np.eye(shaker_count, state_count + input_count, offset) for offset in (2 * mode_count, state_count)
        )
        ab = np.vstack(
            [
                np.eye(mode_count, state_count + input_count, mode_count),
                acceleration,
                (shaker.newtons_per_volt * command - coil) / shaker.lag,
            ]
        )
        cd = np.vstack(
            [
                output_shapes.T @ np.eye(mode_count, state_count + input_count),
                armature_force - shaker.mass * shaker_shapes.T @ acceleration,
            ]
        )
        return control.ss(
            *np.split(ab, [state_count], axis=1),
            *np.split(cd, [state_count], axis=1),
            inputs=make_numbered_labels("command", shaker_count)
            + make_numbered_labels("disturbance", input_count - shaker_count),
            outputs=make_numbered_labels("strain", output_shapes.shape[1])
            + make_numbered_labels("force", shaker_count),
        )

    def to_control(self) -> control.StateSpace:
        """Return the true linear system from "command" and "disturbance" to "strain", with a zero-order hold."""
        return self._build_system()[: -self._shaker_count, :].sample(self.dt, name="rig")

    def pulses(self, samples: int = PAPER_SAMPLES, volts: float = 5.0) -> Array:
        """Return the paper's command: a one-sample pulse every 2 s, from 0.64 s."""
        command = np.zeros(samples)
        command[round(0.64 / self.dt) :: round(2 / self.dt)] = volts
        return command

    def noise(self, samples: int, volts: float = 0.05, seed: int = 0) -> Array:
        """Return white noise with the standard deviation `volts`."""
        return np.random.default_rng([seed, 1]).normal(0, volts, samples)

    def _validate_band(self, band: tuple[float, float]) -> None:
        if not 0 < band[0] < band[1] < 0.5 / self.dt:
            raise DataError(f"band={band}: expected 0 < low < high < {0.5 / self.dt:g} Hz")

    def sweep(self, samples: int, volts: float = 0.05, band: tuple[float, float] = (5, 1000)) -> Array:
        """Return a logarithmic sine sweep of amplitude `volts` through `band`, in Hz."""
        self._validate_band(band)
        time = np.arange(samples) * self.dt
        return volts * np.asarray(signal.chirp(time, band[0], samples * self.dt, band[1], "logarithmic", phi=-90))

    def multisine(
        self, samples: int, volts: float = 0.05, band: tuple[float, float] = (5, 1000), seed: int = 0
    ) -> Array:
        """Return one period of a flat random-phase multisine over `band`, with standard deviation `volts`."""
        self._validate_band(band)
        hz = np.fft.rfftfreq(samples, self.dt)
        if not (lines := (hz >= band[0]) & (hz <= band[1])).any():
            raise DataError(f"a period of {samples} samples has no line in the band {band}")
        period = np.fft.irfft(lines * np.exp(2j * np.pi * np.random.default_rng([seed, 2]).random(len(hz))), samples)
        return np.asarray(volts * period / period.std())

    def record(self, command: ArrayLike, input: str = "command", seed: int = 0) -> Recording:
        """Record the noisy strain from a zero initial state. `input` is the "command", or the load cell's "force".

        `command` has a column for each shaker, then one for each of the plate's disturbances, which are recorded too.
        """
        if input not in ("command", "force"):
            raise DataError(f"input must be 'command' or 'force', not {input!r}")
        system, shaker_count = self._build_system(), self._shaker_count
        commands, disturbances = np.split(as_samples(command, "the command", system.ninputs), [shaker_count], axis=1)
        applied = self.actuator(commands) if self.actuator else commands
        measured = convert(system, self.dt).simulate(np.c_[applied, disturbances])
        strain, force = measured[:, :-shaker_count], measured[:, -shaker_count:]
        if self.sensor:
            strain[:] = self.sensor(strain)
        noise_std = np.r_[self.strain_noise * strain.std(axis=0), self.force_noise * force.std(axis=0)]
        measured += noise_std * np.random.default_rng(seed).normal(size=measured.shape)
        if self.bits:
            step = np.maximum(HEADROOM * np.abs(measured).max(axis=0), 1e-300) / 2 ** (self.bits - 1)
            measured[:] = np.rint(measured / step) * step
        inputs = [Signal(name, "N" if input == "force" else "V") for name in make_numbered_labels(input, shaker_count)]
        inputs += [Signal(name, "N") for name in system.input_labels[shaker_count:]]
        outputs = [Signal(name, "1/m") for name in system.output_labels[:-shaker_count]]
        return Recording(np.c_[force if input == "force" else commands, disturbances], strain, self.dt, inputs, outputs)
