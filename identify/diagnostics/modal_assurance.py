"""The modal assurance criterion (MAC) between the modes of two models."""

import numpy as np

from vibroc.codegen.model.model import Model
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array


def _get_unit_shapes(model: Model, output_names: list[str]) -> Array:
    """Return the shapes at these outputs, with shape (modes, outputs) and unit norm."""
    indices = [[signal.name for signal in model.outputs].index(name) for name in output_names]
    shapes = np.reshape([np.asarray(mode.shape)[indices] for mode in model.modes], (-1, len(indices)))
    return np.asarray(shapes / np.maximum(np.linalg.norm(shapes, axis=1, keepdims=True), 1e-300))


def compute_mac(first: Model, second: Model | None = None) -> Array:
    """Return the MAC of each of `first.modes` (rows) with each of `second.modes` (columns), from 0 to 1.

    The shapes are compared at the outputs that both models name. Without `second`, this is the auto-MAC of `first`.
    """
    second = first if second is None else second
    if not (isinstance(first, Model) and isinstance(second, Model)):
        raise ModelError("compute_mac takes models from fit, convert or load: of a Compiled, pass its model")
    first_names, second_names = ([signal.name for signal in model.outputs] for model in (first, second))
    if len(shared_names := [name for name in first_names if name in second_names]) < 2:
        raise ModelError(
            f"a MAC needs at least two outputs in common, but the models have {first_names} and {second_names}"
        )
    return np.abs(_get_unit_shapes(first, shared_names).conj() @ _get_unit_shapes(second, shared_names).T) ** 2
