"""An orthotropic Kirchhoff plate with point forces and curvature sensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import control
import numpy as np
from numpy.typing import ArrayLike

from vibroc.core.errors import DataError
from vibroc.core.signals import Array, make_signals
from vibroc.sim.structures import ritz

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Point = tuple[float, float]


@dataclass(frozen=True)
class Patch:
    """A sensor that gives the mean curvature over a rectangle. The default size is the plate paper's."""

    centre: Point
    size: Point = (0.085, 0.057)


def _as_patches(locations: Any) -> list[Patch]:
    """Convert one location or several to patches. A point is a patch of zero size."""
    is_single = isinstance(locations, Patch) or (len(locations) == 2 and np.isscalar(locations[0]))
    return [p if isinstance(p, Patch) else Patch(p, (0.0, 0.0)) for p in ([locations] if is_single else locations)]


def make_numbered_labels(stem: str, count: int) -> list[str]:
    return [signal.name for signal in make_signals(None, count, stem)]


@dataclass(frozen=True)
class Plate:
    """Inputs are forces at `S0`. Outputs are `k` times the curvature along the first side at `C0`. Units are SI.

    The side lengths are those of the plate paper. The other defaults are assumed.

    Parameters
    ----------
    S0, C0, D0
        The actuators, the sensors, and disturbance forces: each a point or a list of them.
        A sensor may be a `Patch`.
    damping, alpha
        The damping ratio of every mode or, instead, the viscous coefficient of the paper's equation, in 1/s.
    max_hz
        Every mode below this is kept.
    """

    l1: float = 1.0
    l2: float = 0.5
    h: float = 3.6e-3
    rho: float = 505.6
    E1: float = 23e9
    E2: float = 14e9
    G: float = 2.2e9
    nu1: float = 0.25
    S0: Point | Sequence[Point] = (0.17, 0.25)
    C0: Point | Patch | Sequence[Point | Patch] = (0.5, 0.21)
    k: float = 1.0
    damping: float = 0.01
    max_hz: float = 2000.0
    D0: Point | Sequence[Point] = ()
    alpha: float | None = None
    edges: Literal["free", "simply supported"] = "free"

    def __post_init__(self) -> None:
        for name in ("l1", "l2", "h", "rho", "E1", "E2", "G", "damping" if self.alpha is None else "alpha", "max_hz"):
            if not 0 < getattr(self, name) < np.inf:
                raise DataError(f"{name} must be positive, not {getattr(self, name)}")
        if not self.nu1**2 * self.E2 < self.E1:
            raise DataError("nu1**2 * E2 must be below E1, for a positive definite stiffness")
        if self.edges not in ("free", "simply supported"):
            raise DataError(f"edges must be 'free' or 'simply supported', not {self.edges!r}")
        if not (_as_patches(self.S0) and _as_patches(self.C0)):
            raise DataError("a plate needs at least one force in S0 and one sensor in C0")

    @property
    def _rigid_mode_count(self) -> int:
        return 3 if self.edges == "free" else 0

    @cached_property
    def _axes(self) -> tuple[ritz.Axis, ritz.Axis]:
        # Terms are allocated by the number of bending wavelengths along each side, in a ratio of at most 3 to 1.
        wavelength_ratio = np.sqrt(np.clip(self.l1 / self.l2 * (self.E2 / self.E1) ** 0.25, 1 / 9, 9))
        term_counts = np.round(35 * wavelength_ratio ** np.array([0.5, -0.5])).astype(int).tolist()
        return ritz.Axis(self.l1, term_counts[0], not self._rigid_mode_count), ritz.Axis(
            self.l2, term_counts[1], not self._rigid_mode_count
        )

    @cached_property
    def _modes(self) -> tuple[Array, Array]:
        """Angular frequencies and mass-normalised coefficients, the rigid-body modes first."""
        nu2 = self.nu1 * self.E2 / self.E1
        d11, d22 = (e * self.h**2 / (12 * self.rho * (1 - self.nu1 * nu2)) for e in (self.E1, self.E2))
        eigenvalues, eigenvectors = ritz.compute_modes(
            *self._axes, d11, d22, nu2 * d11, self.G * self.h**2 / (12 * self.rho)
        )
        eigenvalues[: self._rigid_mode_count] = 0
        is_kept = eigenvalues < (2 * np.pi * self.max_hz) ** 2
        if not self._rigid_mode_count < is_kept.sum() <= len(is_kept) // 4:
            raise DataError(
                f"{is_kept.sum() - self._rigid_mode_count} modes lie below max_hz; "
                f"from 1 to {len(is_kept) // 4 - self._rigid_mode_count} can be resolved"
            )
        return np.sqrt(eigenvalues[is_kept]), eigenvectors[:, is_kept] / np.sqrt(self.rho * self.h)

    def _evaluate_shapes(self, name: str, derivative: int) -> Array:
        """Return a derivative of the mode shapes at the locations in the field `name`, as (modes, locations)."""
        rows = []
        for patch in _as_patches(getattr(self, name)):
            extent = np.abs(np.array(patch.centre) - [self.l1 / 2, self.l2 / 2]) + np.abs(patch.size) / 2
            if not (extent <= (0.5 + 1e-12) * np.array([self.l1, self.l2])).all():
                raise DataError(f"{name} = {patch if any(patch.size) else patch.centre} lies outside the plate")
            sides = zip(self._axes, patch.centre, patch.size, (derivative, 0))
            rows.append(np.kron(*(axis.compute_mean(centre, width, order) for axis, centre, width, order in sides)))
        return (np.reshape(rows, (-1, len(self._modes[1]))) @ self._modes[1]).T

    @property
    def frequencies(self) -> Array:
        """The natural frequencies of the elastic modes, in Hz."""
        return self._modes[0][self._rigid_mode_count :] / (2 * np.pi)

    @property
    def disturbance_count(self) -> int:
        return len(_as_patches(self.D0))

    def compute_modal_parameters(self) -> tuple[Array, Array, Array, Array]:
        """Return (omega, damping, input_shapes, output_shapes), with the rigid-body modes first.

        q'' + damping q' + omega**2 q = input_shapes @ forces, and y = q @ output_shapes.
        The forces are those at `S0`, then those at `D0`.
        """
        input_shapes = np.hstack([self._evaluate_shapes("S0", 0), self._evaluate_shapes("D0", 0)])
        omega, output_shapes = self._modes[0], self.k * self._evaluate_shapes("C0", 2)
        output_shapes[: self._rigid_mode_count] = 0
        damping = 2 * self.damping * omega if self.alpha is None else np.full(len(omega), self.alpha)
        return omega, damping, input_shapes, output_shapes

    @property
    def residues(self) -> Array:
        """r in G(s) = sum of r / (s**2 + 2 damping w s + w**2), for each elastic mode.

        With several forces or sensors the shape is (modes, sensors, forces).
        """
        _, _, input_shapes, output_shapes = self.compute_modal_parameters()
        residues = (output_shapes[:, :, None] * input_shapes[:, None])[self._rigid_mode_count :]
        return residues.ravel() if residues[0].size == 1 else residues

    def transfer(self, hz: ArrayLike) -> Array:
        """Return the frequency response at `hz`, with the axes of `residues`."""
        omega, damping = (values[self._rigid_mode_count :] for values in self.compute_modal_parameters()[:2])
        s = 2j * np.pi * np.asarray(hz)[..., None]
        return np.tensordot(1 / (s**2 + damping * s + omega**2), self.residues, 1)

    def compute_mode_shapes(self, x1: ArrayLike, x2: ArrayLike) -> Array:
        """Return the mass-normalised shape of each elastic mode on a grid, as (modes, len(x1), len(x2))."""
        axis1, axis2 = self._axes
        return (
            axis1.evaluate_basis(x1)
            @ self._modes[1][:, self._rigid_mode_count :].T.reshape(-1, axis1.term_count, axis2.term_count)
            @ axis2.evaluate_basis(x2).T
        )

    def to_control(self) -> control.StateSpace:
        """Return the continuous system from "force" and "disturbance" to "strain". Repeated labels are numbered."""
        omega, damping, input_shapes, output_shapes = (
            values[self._rigid_mode_count :] for values in self.compute_modal_parameters()
        )
        is_kept = find_coupled_modes(input_shapes) & find_coupled_modes(output_shapes / omega[:, None])
        omega, damping, input_shapes, output_shapes = (
            omega[is_kept],
            damping[is_kept],
            input_shapes[is_kept],
            output_shapes[is_kept],
        )
        return control.ss(
            np.block([[np.diag(0 * omega), np.diag(omega)], [-np.diag(omega), -np.diag(damping)]]),
            np.r_[0 * input_shapes, input_shapes],
            np.c_[output_shapes.T / omega, 0 * output_shapes.T],
            0,
            inputs=make_numbered_labels("force", input_shapes.shape[1] - self.disturbance_count)
            + make_numbered_labels("disturbance", self.disturbance_count),
            outputs=make_numbered_labels("strain", output_shapes.shape[1]),
        )

    def plot(self, count: int = 12) -> Figure:
        """Plot the first `count` mode shapes, with the actuators as triangles and the sensors as squares."""
        from matplotlib.figure import Figure

        x1, x2 = np.linspace(0, self.l1, 81), np.linspace(0, self.l2, 81)
        shapes = self.compute_mode_shapes(x1, x2)[:count]
        rows = -(-len(shapes) // 4)
        figure = Figure(figsize=(11, 0.6 + rows * np.clip(2.5 * self.l2 / self.l1 + 0.35, 1, 4)), layout="constrained")
        grid = figure.subplots(rows, 4, sharex=True, sharey=True, squeeze=False)
        for axes in grid.flat[len(shapes) :]:
            axes.set_visible(False)
        for axes, shape, hz in zip(grid.flat, shapes, self.frequencies):
            axes.contourf(x1, x2, shape.T / np.abs(shape).max(), np.linspace(-1, 1, 22), cmap="RdBu_r")
            for locations, marker in ((self.S0, "k^"), (self.C0, "ks")):
                axes.plot(*np.transpose([patch.centre for patch in _as_patches(locations)]), marker, markersize=5)
            axes.set(title=f"{hz:.4g} Hz", aspect="equal")
        figure.supxlabel("x₁, m", size="medium")
        figure.supylabel("x₂, m", size="medium")
        return figure


def find_coupled_modes(shapes: Array) -> Array:
    """Return a mask of the modes for which at least one location is off the nodal lines."""
    return np.asarray((np.abs(shapes) > 1e-5 * np.abs(shapes).max(axis=0)).any(axis=1))
