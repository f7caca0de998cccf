"""The chaotic laminated cantilever of the beam paper."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import control
import numpy as np
from numpy.typing import ArrayLike

from vibroc import csrc
from vibroc.codegen.runtime.toolchain import FFI, load_library
from vibroc.core.errors import DataError, ModelError
from vibroc.core.recording import Recording
from vibroc.core.signals import Array, Signal, as_samples, require_finite, validate_sample_time
from vibroc.sim.structures import laminate
from vibroc.sim.structures.lyapunov import estimate_largest_exponent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_MODES = 8  # as in beam.c
MAX_SAMPLES = 50_000_000
INPUTS, OUTPUTS = (Signal("load", "Pa"),), (Signal("w_P"), Signal("velocity"))
FFI.cdef("void integrate_beam(void *, void *, void *, long long);")


@cache
def load_beam_library() -> Any:
    return load_library({"beam.c": csrc.read_source("host/beam.c")}, "beam.c", ["-O2", "-lm"])


@dataclass(frozen=True)
class Beam:
    """A cross-ply cantilever under the uniform load `Q1 sin(Q2 t)`, in Pa and rad/s, plus any control load.

    Deflection is in thicknesses, and time is dimensionless: a unit is `1 / equation.tau` seconds. The dimensions are
    the paper's. The lay-up, the materials and the damping `c` are assumed.

    Parameters
    ----------
    layup
        The angle of each ply, 0 or 90, symmetric about the middle.
    modes
        The number of Galerkin modes.
    spring
        (k1, k3): a spring at the tip with the dimensionless force k1 w + k3 w**3.
    P
        Where deflection and velocity are measured, as a fraction of the length.
    """

    Q1: float = 5450.0
    Q2: float = 20 * np.pi
    l: float = 0.5  # noqa: E741
    b: float = 0.02  # the width, which cancels
    h: float = 0.01
    layup: tuple[int, ...] = (90, 0, 90)
    E1: float = 140e9
    E2: float = 8e9
    G13: float = 5e9
    G23: float = 3e9
    nu12: float = 0.3
    rho: float = 1600.0
    c: float = 4.0
    modes: int = 2
    spring: tuple[float, float] = (0.0, 0.0)
    P: float = 0.75
    dt: float = 0.01

    def __post_init__(self) -> None:
        validate_sample_time(self.dt)
        for name in ("l", "b", "h", "E1", "E2", "G13", "G23", "rho"):
            if not 0 < getattr(self, name) < np.inf:
                raise DataError(f"{name} must be positive, not {getattr(self, name)}")
        if not (np.isfinite([self.Q1, self.Q2, self.c, *self.spring]).all() and self.c >= 0 and 0 < self.P <= 1):
            raise DataError("Q1, Q2 and the spring must be finite, c at least 0, and P above 0 and at most 1")
        if not self.nu12**2 * self.E2 < self.E1:
            raise DataError("nu12**2 * E2 must be below E1, for a positive definite stiffness")
        if not self.layup or set(self.layup) - {0, 90} or tuple(self.layup) != tuple(self.layup)[::-1]:
            raise DataError(f"the lay-up must be symmetric, of plies at 0 and 90 degrees, not {self.layup}")
        if self.modes not in range(1, MAX_MODES + 1):
            raise DataError(f"modes must be an integer from 1 to {MAX_MODES}, not {self.modes!r}")

    @cached_property
    def equation(self) -> laminate.Equation:
        poisson = 1 - self.nu12**2 * self.E2 / self.E1
        plies = [(self.E2 / poisson, self.G23) if angle else (self.E1 / poisson, self.G13) for angle in self.layup]
        return laminate.build_equation(plies, self.l, self.h, self.rho, self.c, self.modes)

    @cached_property
    def shape_at_p(self) -> Array:
        """The mode shapes at P, which map the modal deflections to w_P."""
        return laminate.compute_mode_shapes(self.modes, self.P)[0]

    def record(self, initial: ArrayLike | None = None) -> Array:
        """Return the `beam_state` struct of beam.c. `initial` is (w1, w1', w2, w2', ...), in the paper's order."""
        initial_state = np.zeros(2 * self.modes) if initial is None else as_samples(initial, "initial", 1)[:, 0]
        if len(initial_state) != 2 * self.modes or not np.isfinite(initial_state).all():
            raise DataError(f"initial must be {2 * self.modes} numbers: each mode's deflection, then its velocity")
        equation, padding = self.equation, MAX_MODES - self.modes
        # The paper's step resolves two modes. Higher modes need substeps.
        substep_count = np.ceil(self.dt * np.sqrt(np.abs(np.linalg.eigvals(equation.K)).max()) / 0.07)
        return np.concatenate(
            [
                np.pad(np.r_[initial_state[::2], initial_state[1::2]], (0, 2 * padding + 1)),
                [self.modes, substep_count, self.dt, self.Q1, self.Q2 / equation.tau, *self.spring],
                *(np.pad(matrix, (0, padding)).ravel() for matrix in (equation.Cd, equation.K, equation.S, equation.R)),
                *(
                    np.pad(v, (0, padding))
                    for v in (
                        equation.g,
                        laminate.compute_mode_shapes(self.modes, 1.0)[0],
                        equation.tip_force,
                        self.shape_at_p,
                    )
                ),
            ]
        )

    def _validate_control_load(self, duration: float, control: ArrayLike | None) -> Array:
        if not 0 < duration / self.dt < MAX_SAMPLES:
            raise DataError(f"the duration must be above 0 and below {MAX_SAMPLES * self.dt:g}, not {duration!r}")
        sample_count = round(duration / self.dt) + 1
        load = np.zeros((sample_count, 1)) if control is None else as_samples(control, "the control load", 1)
        if len(load) != sample_count:
            raise DataError(
                f"the control load needs {sample_count} samples, from t = 0 to {duration:g}, not {len(load)}"
            )
        require_finite(load, INPUTS)
        return load

    def history(self, duration: float, control: ArrayLike | None = None, initial: ArrayLike | None = None) -> Array:
        """Return the modal deflections and velocities as (samples, 2, modes), by fourth-order Runge-Kutta from t = 0.

        `control` is an additional uniform load in Pa, with a zero-order hold.
        """
        u = self._validate_control_load(duration, control)
        states = np.empty((len(u), 2, self.modes))
        load_beam_library().integrate_beam(*map(FFI.from_buffer, (self.record(initial), u, states)), len(u))
        if not np.isfinite(states).all():
            time = np.isfinite(states).all(axis=(1, 2)).argmin() * self.dt
            hint = ": with an odd number of modes, stretching softens one of them, so use an even number"
            raise ModelError(f"the beam's motion diverges at t = {time:g}{hint if self.modes % 2 else ''}")
        return states

    def simulate(
        self, duration: float, control: ArrayLike | None = None, initial: ArrayLike | None = None
    ) -> Recording:
        """Record the total load, and the deflection and velocity at P. The arguments are those of `history`."""
        u = self._validate_control_load(duration, control)[:, 0]
        load = self.Q1 * np.sin(self.Q2 / self.equation.tau * self.dt * np.arange(len(u))) + u
        return Recording(load, self.history(duration, u, initial) @ self.shape_at_p, self.dt, INPUTS, OUTPUTS)

    def to_control(self) -> control.NonlinearIOSystem:
        """Return the continuous system. Its input is the control load, which adds to `Q1 sin(Q2 t)`."""
        equation, tip, (linear, cubic) = self.equation, laminate.compute_mode_shapes(self.modes, 1.0)[0], self.spring

        def compute_derivative(t: float, x: Array, u: Array, parameters: Any) -> Array:
            w, velocity = x[::2], x[1::2]
            restoring_force = (
                equation.K @ w
                + (w @ equation.S @ w) * (equation.R @ w)
                + equation.tip_force * (linear * (tip @ w) + cubic * (tip @ w) ** 3)
            )
            return np.c_[
                velocity,
                equation.g * (self.Q1 * np.sin(self.Q2 / equation.tau * t) + u[0])
                - equation.Cd @ velocity
                - restoring_force,
            ].ravel()

        return control.nlsys(
            compute_derivative,
            lambda t, x, u, parameters: self.shape_at_p @ x.reshape(-1, 2),
            states=2 * self.modes,
            inputs=[signal.name for signal in INPUTS],
            outputs=[signal.name for signal in OUTPUTS],
            name="beam",
            params={"beam": self},  # closed_loop simulates this object in C instead
        )

    def lyapunov(self, duration: float = 1000.0, starts: int = 12) -> float:
        """Return the largest Lyapunov exponent per unit time: the median over `starts` initial states near zero."""
        rng, sample_count = np.random.default_rng(0), len(self._validate_control_load(duration, None))
        u, trajectory = np.zeros(100), np.empty((100, 2 * self.modes))

        def advance_state(state: Array) -> None:
            load_beam_library().integrate_beam(*map(FFI.from_buffer, (state, u, trajectory)), len(u))

        interval_count = math.ceil(sample_count / len(u))
        initial_states = (self.record(1e-3 * rng.normal(size=2 * self.modes)) for _ in range(starts))
        exponents = [
            estimate_largest_exponent(advance_state, state, 2 * self.modes, interval_count) for state in initial_states
        ]
        return float(np.median(exponents)) / (len(u) * self.dt)

    def plot(self, duration: float = 140.0) -> Figure:
        """Plot the deflection at P, the modal histories, and phase portraits in two and three dimensions."""
        from matplotlib.figure import Figure

        states = self.history(duration)
        time, (w, velocity) = np.arange(len(states)) * self.dt, (states @ self.shape_at_p).T
        figure = Figure(figsize=(11, 7), layout="constrained")
        figure.suptitle(f"Simulated beam: {self.Q1:g} Pa at {self.Q2 / np.pi:.4g}π rad/s; deflections in thicknesses")
        axes = figure.subplot_mosaic("PP;MM;23;23", per_subplot_kw={"3": {"projection": "3d"}})
        axes["P"].plot(time, w, linewidth=0.6)
        axes["P"].set(ylabel="$w_P$", xlim=(0, duration))
        axes["M"].plot(time, states[:, 0], linewidth=0.6, label=[f"mode {i + 1}" for i in range(self.modes)])
        axes["M"].set(xlabel="dimensionless time", ylabel="modal deflection", xlim=(0, duration))
        axes["M"].legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=self.modes, frameon=False)
        axes["2"].plot(w, velocity, linewidth=0.4)
        axes["2"].set(xlabel="$w_P$", ylabel="$dw_P/dt$")
        axes["3"].plot(states[:, 0, 0], states[:, 1, 0], states[:, 0, min(1, self.modes - 1)], linewidth=0.3)
        axes["3"].set(xlabel="$w_1$", ylabel="$dw_1/dt$", zlabel=f"$w_{min(2, self.modes)}$")
        return figure
