"""Nonparametric frequency responses by the local rational method.

On the DFT lines of any finite record, Y = G U + T + noise, where the transient T has the poles of G. In a window of
neighbouring lines both are ratios of quadratics with one denominator. Fitting T removes the leakage, and fitting the
denominator resolves a peak that is narrower than the window.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from vibroc.core.errors import DataError
from vibroc.core.force_window import apply_force_window
from vibroc.core.signals import Array

TERM_COUNT = 3  # the coefficients of each local polynomial
POLE_PENALTY = 1.5  # a free pole fits noise better than a linear parameter does
RIDGE = 1e-13
MAX_BATCH_SIZE = 1 << 21  # complex numbers


@dataclass(frozen=True, eq=False)
class LocalEstimate:
    """`response` and `std` have shape (angles, outputs, inputs), and `coherence` (angles, outputs)."""

    angles: Array
    response: Array
    std: Array
    coherence: Array
    window_angle: float


def get_min_window_length(input_count: int) -> int:
    """Return the number of lines in a window: twice the number of parameters, and one."""
    return 2 * TERM_COUNT * (input_count + 2) + 1


def _accumulate_grams(
    spectra: Sequence[tuple[Array, int]], angles: Array, half_width: float
) -> tuple[Array, Array, Array]:
    """Return the Gram matrix of (channel × monomial), that of the monomials, and the part that transients explain."""
    gram = monomial_gram = transient_part = np.zeros(())
    for lines, sample_count in spectra:
        spacing = 2 * np.pi / sample_count
        length = min(max(2 * round(half_width / spacing) + 1, 2 * TERM_COUNT + 1), len(lines) - 1)
        first = np.clip(np.rint(angles / spacing).astype(int) - length // 2, 1, len(lines) - length)
        indices = first[:, None] + np.arange(length)
        monomials = ((indices * spacing - angles[:, None]) / half_width)[..., None] ** np.arange(TERM_COUNT)
        regressors = (lines[indices][..., None] * monomials[:, :, None]).reshape(*indices.shape, -1)
        overlap, own_gram = monomials.mT @ regressors, monomials.mT @ monomials
        gram, monomial_gram = gram + regressors.conj().mT @ regressors, monomial_gram + own_gram
        transient_part = transient_part + overlap.conj().mT @ np.linalg.solve(own_gram, overlap)
    return gram, monomial_gram, transient_part


def _solve_local_models(gram: Array, monomial_gram: Array, input_count: int, ridge: Array) -> list[tuple[Array, ...]]:
    """Return (response, its variance over that of the noise, sum of squares) for the polynomial and rational models."""
    size, count = TERM_COUNT * input_count, len(gram)
    inverse = np.linalg.inv(gram[:, :size, :size] + ridge[:, None, None] * np.eye(size))
    cross = gram[:, :size, size:].reshape(count, size, -1, TERM_COUNT).transpose(0, 2, 1, 3)
    numerators = inverse[:, None] @ cross
    output_gram = gram[:, size:, size:].reshape(count, -1, TERM_COUNT, cross.shape[1], TERM_COUNT)
    residual_gram = np.einsum("koioj->koij", output_gram) - cross.conj().mT @ numerators
    at_centre, variance = numerators[:, :, ::TERM_COUNT], np.einsum("kii->ki", inverse).real[:, None, ::TERM_COUNT]
    polynomial = at_centre[..., 0], variance + np.zeros(at_centre.shape[:3]), residual_gram[..., 0, 0].real
    # A denominator of unit mean square, unlike a monic one, is not biased by the noise.
    whitening = np.linalg.inv(np.linalg.cholesky(monomial_gram / monomial_gram[:, :1, :1]))[:, None]
    squares, vectors = np.linalg.eigh(whitening @ residual_gram @ whitening.mT)
    denominators = whitening.mT @ vectors
    constant = denominators[..., 0, :1] + 1e-150
    response = (at_centre @ denominators[..., :1])[..., 0] / constant
    slopes = at_centre @ denominators[..., 1:] - response[..., None] * denominators[..., :1, 1:]
    curvatures = np.maximum(squares[..., 1:] - squares[..., :1], ridge[:, None, None])[:, :, None]
    rational_variance = (variance + np.sum(np.abs(slopes) ** 2 / curvatures, axis=-1)) / np.abs(constant) ** 2
    return [polynomial, (response, rational_variance, squares[..., 0])]


def _estimate_batch(
    spectra: Sequence[tuple[Array, int]], input_count: int, angles: Array, half_width: float
) -> tuple[Array, Array, Array]:
    """Choose, for each angle and output, the local model of minimum description length."""
    plain, monomial_gram, transient_part = _accumulate_grams(spectra, angles, half_width)
    size, line_count = TERM_COUNT * input_count, monomial_gram[:, :1, 0]
    powers = np.einsum("kii->ki", plain).real[:, ::TERM_COUNT] + 1e-60
    ridge, output_powers = RIDGE * powers[:, :input_count].sum(axis=1), powers[:, input_count:]
    # An impact or the start of a sweep looks like a transient. So the transient has a prior: the size of the output.
    min_squares = _solve_local_models(plain - transient_part, monomial_gram, input_count, ridge)[1][2]
    shrinkage = np.mean(np.abs(min_squares) / output_powers, axis=1)
    projected, candidates = plain - transient_part / (1 + shrinkage)[:, None, None], []
    for gram, transient_count in ((plain, 0), (projected, TERM_COUNT * len(spectra))):
        models = _solve_local_models(gram, monomial_gram, input_count, ridge)
        for (response, variance, squares), pole_count in zip(models, (0, TERM_COUNT - 1)):
            parameter_count = size + transient_count + pole_count
            noise = np.maximum(squares, 100 * RIDGE * output_powers) / np.maximum(line_count - parameter_count, 1)
            length = np.log(noise) + (parameter_count + POLE_PENALTY * pole_count) * np.log(2 * line_count) / line_count
            candidates.append((length[..., None], response, variance * noise[..., None], noise[..., None]))
    lengths, *fields = map(np.array, zip(*candidates))
    response, variance, noise = (np.take_along_axis(field, lengths.argmin(axis=0)[None], 0)[0] for field in fields)
    input_density = plain[:, :size:TERM_COUNT, :size:TERM_COUNT] / line_count[..., None]
    explained = np.einsum("koi,kij,koj->ko", response.conj(), input_density, response).real
    explained = np.maximum(explained - np.einsum("koi,kii->ko", variance, input_density).real, 0)
    return response, np.sqrt(variance), explained / (explained + noise[..., 0])


def estimate_line_step(input_lines: Array) -> float:
    """Return about half the spacing of the excited lines, and at least 1. It is larger for a periodic input."""
    power = np.sum(np.abs(input_lines) ** 2, axis=1)
    return max(1.0, float(power @ power / (2 * power @ uniform_filter1d(power, 33) + 1e-300)))


def estimate_local_response(records: Sequence[tuple[Array, Array]], angles: Array) -> LocalEstimate:
    """Estimate the response from u to y in the `records` (u, y), at `angles` in radians a sample."""
    input_count, sample_count = records[0][0].shape[1], max(len(u) for u, _ in records)
    if sample_count < 2 * (length := get_min_window_length(input_count)) + 2:
        raise DataError(f"an FRF of {input_count} inputs needs {2 * length + 2} samples; there are {sample_count}")
    scale = np.max([np.hstack(record).std(axis=0) for record in records], axis=0)
    scale[scale == 0] = 1
    spectra = [(fft.rfft(np.hstack(record) / scale, axis=0, norm="ortho"), len(record[0])) for record in records]
    line_step = estimate_line_step(spectra[0][0][1:, :input_count])
    half_width = line_step * (length - 1) * np.pi / sample_count
    column_count = TERM_COUNT * len(scale)
    batch_count = 1 + int(len(angles) * column_count * (column_count + half_width * sample_count) / MAX_BATCH_SIZE)
    batches = np.array_split(angles, min(batch_count, len(angles)))
    estimates = (_estimate_batch(spectra, input_count, batch, half_width) for batch in batches)
    response, std, coherence = map(np.concatenate, zip(*estimates))
    gain = scale[input_count:, None] / scale[:input_count]
    return LocalEstimate(angles, response * gain, std * gain, coherence, 2 * half_width)


def estimate_response(records: Sequence[tuple[Array, Array, Array | None]], angles: Array) -> LocalEstimate:
    """Estimate the response from u to y in the `records` (u, y, excitation).

    Under feedback it is the response of y to the excitation, times the inverse of that of u.
    """
    if all(excitation is None for *_, excitation in records):
        return estimate_local_response([(apply_force_window(u), y) for u, y, _ in records], angles)
    input_count = records[0][0].shape[1]
    references = [u if excitation is None else excitation for u, _, excitation in records]
    joint_records = [(reference, np.hstack(record[:2])) for reference, record in zip(references, records)]
    joint = estimate_local_response(joint_records, angles)
    inverse = np.linalg.pinv(joint.response[:, :input_count])
    response = joint.response[:, input_count:] @ inverse
    # The errors of the two responses are correlated, so their standard deviations add.
    std = joint.std[:, input_count:] + np.abs(response) @ joint.std[:, :input_count]
    std = np.sqrt(std**2 @ np.abs(inverse) ** 2)
    return LocalEstimate(angles, response, std, joint.coherence[:, input_count:], joint.window_angle)


def estimate_response_on_lines(records: Sequence[tuple[Array, Array, Array | None]], max_count: int) -> LocalEstimate:
    """Estimate the response on each DFT line, or on `max_count` of them: all low ones, then at a constant ratio."""
    sample_count = max(len(u) for u, *_ in records)
    line_count = sample_count // 2
    lines = np.arange(1, line_count + 1)
    if line_count > max_count:
        offsets = np.geomspace(1, line_count * max_count, 2000)
        offset = offsets[np.searchsorted(offsets * np.log1p(line_count / offsets), max_count - 1)]
        lines = np.unique(np.rint(np.geomspace(offset + 1, offset + line_count, max_count) - offset))
    return estimate_response(records, 2 * np.pi * lines / sample_count)
