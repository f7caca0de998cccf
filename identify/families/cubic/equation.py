"""A few modes, coupled by quadratic and cubic stiffness, and integrated by fourth-order Runge-Kutta.

    q' = rates p        p' = rates (force_matrix @ f)        y = output_matrix @ f

The features are f = (q, p, u, u - previous u, 1, monomials of q). Time is in samples. Arrays of signals have their
elements on the second last axis, and segments on the last.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.core.signals import Array

MAX_DEFLECTION = 30.0  # the limit of a scaled deflection within the monomials
RK4_STAGES = ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6))  # (node, weight) of the Butcher tableau


@cache
def list_monomials(mode_count: int) -> list[tuple[int, ...]]:
    """Return the mode indices of each quadratic monomial, then of each cubic one."""
    return [term for degree in (2, 3) for term in combinations_with_replacement(range(mode_count), degree)]


@cache
def _get_factor_indices(mode_count: int) -> tuple[list[int], list[int], list[int], list[int]]:
    """Return each quadratic monomial as two modes, and each cubic one as a quadratic monomial and a mode."""
    squares, cubes = ([term for term in list_monomials(mode_count) if len(term) == degree] for degree in (2, 3))
    return (
        [term[0] for term in squares],
        [term[1] for term in squares],
        [squares.index(term[:2]) for term in cubes],
        [term[2] for term in cubes],
    )


def compute_features(x: Array, forcing: Array) -> Array:
    """Return f for the state `x`. `forcing` is (u, u - previous u, 1)."""
    first, second, square, third = _get_factor_indices(x.shape[-2] // 2)
    q = np.clip(x[..., : x.shape[-2] // 2, :], -MAX_DEFLECTION, MAX_DEFLECTION)
    squares = q[..., first, :] * q[..., second, :]
    forcing = np.broadcast_to(forcing, (*x.shape[:-2], *forcing.shape[-2:]))
    return np.concatenate([x, forcing, squares, squares[..., square, :] * q[..., third, :]], axis=-2)


def simulate_features(rates: Array, force_matrix: Array, x: Array, forcing: Array) -> Array:
    """Return the features at each step from the state `x`. `force_matrix` and `x` may have a leading batch axis."""
    mode_count, state_rates, history = len(rates), np.tile(rates, 2)[:, None], []
    for sample in forcing:
        derivative, next_state = np.zeros(()), x
        for node, weight in RK4_STAGES:
            features = compute_features(x + node * derivative, sample)
            if not node:
                history.append(features)
            velocities = features[..., mode_count : 2 * mode_count, :]
            derivative = state_rates * np.concatenate([velocities, force_matrix @ features], axis=-2)
            next_state = next_state + weight * derivative
        x = next_state
    return np.array(history)


@dataclass(frozen=True, eq=False)
class Equation:
    """`rates` holds each mode's nominal angular frequency, in radians a sample."""

    rates: Array
    force_matrix: Array
    output_matrix: Array

    def add_mode(self, rate: float, output_shape: Array) -> Equation:
        """Return this equation with one more lightly damped, unforced mode. `output_shape` weights its q and p."""
        old_count, new_count = len(self.rates), len(self.rates) + 1
        forcing_size = self.output_matrix.shape[1] - 2 * old_count - len(list_monomials(old_count))
        monomials, first_monomial = list_monomials(new_count), 2 * new_count + forcing_size
        old_columns = [*range(old_count), *range(new_count, new_count + old_count)]
        old_columns += range(2 * new_count, first_monomial)
        old_columns += [first_monomial + monomials.index(term) for term in list_monomials(old_count)]
        force_matrix, output_matrix = (
            np.zeros((row_count, first_monomial + len(monomials))) for row_count in (new_count, len(self.output_matrix))
        )
        force_matrix[:old_count, old_columns], output_matrix[:, old_columns] = self.force_matrix, self.output_matrix
        new_columns = [old_count, new_count + old_count]
        force_matrix[old_count, new_columns], output_matrix[:, new_columns] = (-1, -0.02), output_shape
        return Equation(np.append(self.rates, rate), force_matrix, output_matrix)

    def lower_equation(self, peaks: Array, builder: Builder, u: Ref) -> Ref:
        """Add the model to a program, and return y. The monomials saturate at three times the `peaks` of q."""
        mode_count, limits = len(self.rates), np.clip(3 * peaks, 1e-9, MAX_DEFLECTION)
        builder.layer = "modes"
        x, previous_u = builder.add_state(2 * mode_count), builder.add_delay_line(u, 1)
        velocity_rows = np.eye(mode_count, self.force_matrix.shape[1], mode_count)
        derivative_matrix = np.tile(self.rates, 2)[:, None] * np.vstack([velocity_rows, self.force_matrix])

        def add_factor(state: Ref, index: int) -> Ref:
            rows = [term[index] for term in list_monomials(mode_count) if index < len(term)]
            factors = builder.add_linear([(np.eye(2 * mode_count)[rows], state)])
            return builder.add_clamp(factors, -limits[rows], limits[rows])

        def apply_matrix(matrix: Array, state: Ref, squares: Ref, cubes: Ref) -> Ref:
            ends = np.cumsum([2 * mode_count, u.size, u.size, 1, squares.size])
            linear, present, difference, bias, quadratic, cubic = np.split(matrix, ends, axis=1)
            input_terms = [(present + difference, u), (-difference, previous_u)]
            return builder.add_linear([(linear, state), *input_terms, (quadratic, squares), (cubic, cubes)], bias[:, 0])

        derivatives: list[Ref] = []
        square_count = mode_count * (mode_count + 1) // 2
        for index, (node, _) in enumerate(RK4_STAGES):
            builder.layer = f"Runge-Kutta stage {index + 1}"
            state = builder.add_linear([(1.0, x), (node, derivatives[-1])]) if derivatives else x
            pairs = builder.add_product(add_factor(state, 0), add_factor(state, 1))
            squares = pairs.slice_elements(0, square_count)
            cubes = builder.add_product(
                pairs.slice_elements(square_count, pairs.size - square_count), add_factor(state, 2)
            )
            derivatives.append(apply_matrix(derivative_matrix, state, squares, cubes))
            if not index:
                builder.layer = "read-out"
                y = apply_matrix(self.output_matrix, state, squares, cubes)
        builder.layer = "modes"
        increments = [(weight, derivative) for (_, weight), derivative in zip(RK4_STAGES, derivatives)]
        builder.set_next_state(x, builder.add_linear([(1.0, x), *increments]))
        return y
