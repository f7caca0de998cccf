"""Terms of an affine operation that reads only some elements of a value, such as some taps of a delay line."""

import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.ir.program import Ref
from vibroc.core.signals import Array

MAX_INDEX_GAP = 4  # elements that are further apart are read by separate terms


def make_sparse_terms(source: Ref, indices: Array, weights: Array) -> list[tuple[ArrayLike, Ref]]:
    """Return the terms in which column i of `weights` multiplies element `indices[i]` of `source`."""
    unique_indices = np.unique(indices)
    terms: list[tuple[ArrayLike, Ref]] = []
    for run in np.split(unique_indices, np.flatnonzero(np.diff(unique_indices) > MAX_INDEX_GAP) + 1):
        start, is_in_run = int(run[0]), (indices >= run[0]) & (indices <= run[-1])
        matrix = np.zeros((len(weights), int(run[-1]) - start + 1))
        np.add.at(matrix.T, indices[is_in_run] - start, weights[:, is_in_run].T)
        is_diagonal = len(matrix) == matrix.shape[1] and np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
        terms.append((matrix.diagonal() if is_diagonal else matrix, source.slice_elements(start, matrix.shape[1])))
    return terms
