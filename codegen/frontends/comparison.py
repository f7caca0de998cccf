"""Comparison of the output of an imported program with that of its source framework."""

import numpy as np

from vibroc.core.errors import ModelError
from vibroc.core.signals import Array


def require_finite_output(expected: Array, framework: str) -> None:
    if not np.isfinite(expected).all():
        raise ModelError(f"the model gives NaN or infinity in {framework} itself")


def describe_mismatch(relative_error: float, framework: str) -> str:
    return (
        f"the imported model differs from {framework}'s own result by {relative_error:.2g} of the output: "
        "the source is not a causal, time-invariant function of its input"
    )


def compute_relative_error(actual: Array, expected: Array) -> float:
    """Return the largest error in arrays of shape (samples, outputs), relative to the peak of its output."""
    return float((np.abs(actual - expected).max(axis=0) / np.maximum(np.abs(expected).max(axis=0), 1e-300)).max())


def require_match(actual: Array, expected: Array, tolerance: float, framework: str) -> None:
    """Raise `ModelError` if the relative error of `actual` exceeds `tolerance`."""
    require_finite_output(expected, framework)
    if not (relative_error := compute_relative_error(actual, expected)) <= tolerance:
        raise ModelError(describe_mismatch(relative_error, framework))
