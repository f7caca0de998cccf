"""The poles of a fit, their real basis functions and their parameters."""

from copy import replace
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from vibroc.core.signals import Array

MAX_DECAY = 6.0  # nepers a sample: such a pole is a one-sample delay


@dataclass(frozen=True, eq=False)
class PoleSet:
    """One pole of each conjugate pair, then the real poles.

    The basis functions have real coefficients: each pole plus its conjugate, each pair's quadrature, and last 1. The
    parameters are the logarithm of each pole's decay rate, then each pair's angle.

    Attributes
    ----------
    is_driven
        False for a pole of a disturbance, such as a tone. It has a transient term only, and is no part of the model.
    peak_weights
        The prior's cost for each pole's squared peak gain.
    """

    values: Array = field(default_factory=lambda: np.zeros(0, complex))
    is_driven: Array = field(default_factory=lambda: np.zeros(0, bool))
    peak_weights: Array = field(default_factory=lambda: np.zeros(0))

    def __len__(self) -> int:
        return len(self.values)

    def select(self, indices: Array) -> PoleSet:
        return PoleSet(self.values[indices], self.is_driven[indices], self.peak_weights[indices])

    def append(self, values: Array) -> PoleSet:
        """Return this set with more driven poles."""
        padding = (0, len(values))
        is_driven = np.pad(self.is_driven, padding, constant_values=True)
        poles = PoleSet(np.append(self.values, values), is_driven, np.pad(self.peak_weights, padding))
        return poles.select(np.argsort(poles.values.imag == 0, kind="stable"))

    @cached_property
    def pair_count(self) -> int:
        return int(np.count_nonzero(self.values.imag))

    @property
    def order(self) -> int:
        return len(self) + self.pair_count

    @property
    def driven_order(self) -> int:
        return int(self.is_driven[self.pole_indices].sum())

    @cached_property
    def pole_indices(self) -> Array:
        """The index of the pole behind each basis function or parameter."""
        return np.r_[: len(self), : self.pair_count]

    @cached_property
    def with_conjugates(self) -> Array:
        return np.append(self.values, self.values[: self.pair_count].conj())

    @cached_property
    def decays(self) -> Array:
        return -np.log(np.abs(self.values))

    @property
    def angles(self) -> Array:
        return np.abs(np.angle(self.values))

    @property
    def damping_ratios(self) -> Array:
        return np.asarray(self.decays / np.hypot(self.decays, self.angles))

    @cached_property
    def energies(self) -> Array:
        """About the output power of each pole's basis functions under white noise."""
        return np.asarray(np.bincount(self.pole_indices) / (1 - np.abs(self.values) ** 2))

    @property
    def peak_penalties(self) -> Array:
        return np.asarray(self.peak_weights / self.decays**2)

    @property
    def parameter_scales(self) -> Array:
        """How far each parameter can move before the pole is a different one."""
        return np.append(np.ones(len(self)), self.decays[: self.pair_count])

    def compute_kernels(self, z: Array) -> Array:
        """Return 1 / (z - pole), with a row for each of `with_conjugates`."""
        return np.reciprocal(z - self.with_conjugates[:, None])

    def combine_pairs(self, rows: Array) -> Array:
        """Turn a row for each of `with_conjugates` into one for each basis function but the last."""
        own, conjugate = rows[: self.pair_count], rows[len(self) :]
        return np.concatenate([own + conjugate, rows[self.pair_count : len(self)], 1j * (own - conjugate)])

    def combine_basis(self, kernels: Array) -> Array:
        return np.vstack([self.combine_pairs(kernels), np.ones(kernels.shape[1])])

    def to_residues(self, coefficients: Array) -> Array:
        """Turn a row for each basis function but the last into the residue of each of `with_conjugates`."""
        paired = coefficients[: self.pair_count] + 1j * coefficients[len(self) :]
        return np.concatenate([paired, coefficients[self.pair_count : len(self)], paired.conj()])

    def apply_chain_rule(self, derivatives: Array) -> Array:
        """Turn derivatives by each of `with_conjugates` into derivatives by each parameter."""
        rows = self.combine_pairs(derivatives * self.with_conjugates[:, None])
        rows[: len(self)] *= -self.decays[:, None]
        return rows

    def apply_step(self, step: Array, min_decay: float, max_decays: Array | float = MAX_DECAY) -> PoleSet:
        """Return the poles after a step in their parameters. They stay stable, and pairs stay pairs."""
        pairs = slice(self.pair_count)
        decays = np.clip(self.decays * np.exp(np.clip(step[: len(self)], -2, 2)), min_decay, max_decays)
        angles = np.abs(np.angle(self.values[pairs] * np.exp(1j * step[len(self) :])))
        directions = np.sign(self.values.real).astype(complex)
        directions[pairs] = np.exp(1j * np.clip(angles, 0.05 * decays[pairs], np.pi - 0.05 * decays[pairs]))
        return replace(self, values=np.exp(-decays) * directions)


def compute_final_states(poles: Array, u: Array) -> Array:
    """Return the last state of x' = pole x + u from 0, and its derivative by the pole: shape (2, poles, inputs)."""
    length = int(np.sqrt(len(u))) + 1
    blocks = np.pad(u[::-1], [(0, length**2 - len(u)), (0, 0)])
    blocks = np.array([blocks, blocks * np.arange(length**2)[:, None]]).reshape(2, length, length, -1)
    inner, outer = (np.exp(np.log(poles)[:, None] * np.arange(length) * stride) for stride in (1, length))
    states = np.einsum("qa,daiq->dqi", outer, np.tensordot(blocks, inner, (2, 1)))
    states[1] /= poles[:, None]
    return np.asarray(states)
