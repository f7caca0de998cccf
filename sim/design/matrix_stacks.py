"""Algebra on stacks of small complex matrices, one for each frequency, with fast paths for scalars and vectors."""

import numpy as np

from vibroc.core.signals import Array

SQUARING_COUNT = 5  # the Schatten norm has order 2 ** (SQUARING_COUNT + 1)


def multiply_stacks(left: Array, right: Array) -> Array:
    return left * right if left.shape[-1] == 1 else left @ right


def conjugate_transpose(stack: Array) -> Array:
    return stack.conj().swapaxes(-1, -2)


def compute_squared_norms(stack: Array) -> Array:
    """Return the squared Frobenius norms."""
    return np.asarray(np.einsum("...ij,...ij->...", stack, stack.conj()).real)


def compute_return_difference(controller: Array, plant: Array) -> Array:
    """Return I - K G, for the loop broken at the actuators."""
    return np.eye(controller.shape[-2]) - multiply_stacks(controller, plant)


def invert_stack(stack: Array) -> Array:
    return 1 / stack if stack.shape[-1] == 1 else np.linalg.inv(stack)


def compute_determinants(stack: Array) -> Array:
    return stack[..., 0, 0] if stack.shape[-1] == 1 else np.asarray(np.linalg.det(stack))


def compute_sensitivity(controller: Array, plant: Array) -> Array:
    return invert_stack(compute_return_difference(controller, plant))


def compute_log_norms(stack: Array) -> Array:
    """Return the logarithm of a Schatten norm: a smooth upper bound on the largest singular value.

    It is exact for vectors, and at most 1.1% too large where two singular values are equal.
    """
    squared_norms = compute_squared_norms(stack) + 1e-300
    log_norms = np.log(squared_norms) / 2
    if min(stack.shape[-2:]) > 1:
        gram = _compute_gram(stack) / squared_norms[..., None, None]
        for _ in range(SQUARING_COUNT - 1):
            gram = gram @ gram
        log_norms += np.log(compute_squared_norms(gram) + 1e-300) / 2 ** (SQUARING_COUNT + 1)
    return log_norms


def differentiate_log_norms(stack: Array) -> Array:
    """Return Y such that the change of `compute_log_norms` is Re trace(Y dX)."""
    squared_norms = compute_squared_norms(stack)[..., None, None] + 1e-300
    adjoint = conjugate_transpose(stack) / squared_norms
    if min(stack.shape[-2:]) == 1:
        return adjoint
    gram = _compute_gram(stack) / squared_norms
    power = np.linalg.matrix_power(gram, 2**SQUARING_COUNT - 1)
    power /= np.einsum("...ij,...ji->...", power, gram).real[..., None, None] + 1e-300
    return adjoint @ power if stack.shape[-2] <= stack.shape[-1] else power @ adjoint


def _compute_gram(stack: Array) -> Array:
    """Return the smaller of X X* and X* X."""
    adjoint = conjugate_transpose(stack)
    return stack @ adjoint if stack.shape[-2] <= stack.shape[-1] else adjoint @ stack
