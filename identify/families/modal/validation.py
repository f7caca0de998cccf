"""Scores on held-out samples, for a fit whose final form uses every sample."""

from collections.abc import Sequence
from copy import replace

import numpy as np
from scipy import fft

from vibroc.core.metrics import Scores
from vibroc.core.signals import Array
from vibroc.identify.dataset import TRAINING
from vibroc.identify.families.modal.rational import RationalFit, Regressors, refine_poles
from vibroc.identify.families.modal.spectra import Spectrum, transform_samples
from vibroc.identify.scoring import compute_split_scores

MAX_IMPUTATIONS = 10
IMPUTATION_TOLERANCE = 1e-3  # of the squared error on the training samples


def simulate_record(fit: RationalFit, index: int) -> Array:
    """Return the free run through a record from the fitted initial state, without disturbances or offset."""
    spectrum, poles = fit.spectra[index], fit.poles.select(fit.poles.is_driven)
    assert spectrum.record is not None
    is_kept = np.append(fit.poles.is_driven[fit.poles.pole_indices], True)
    terms, transient = fit.terms[is_kept], fit.transients[index][:, is_kept].T
    u, sample_count = spectrum.record.get_input_lines(spectrum.delay), len(spectrum.record.u)
    residues, initial = poles.to_residues(terms[:-1]), poles.to_residues(transient[:-1])
    initial = initial - np.matvec(residues, Regressors(spectrum, poles).final_states[0])
    # The transient's constant term is an impulse on the last sample, which no initial state can produce.
    initial = np.pad(initial, [(0, 1), (0, 0)])
    numerators = np.concatenate([np.concatenate([residues, terms[-1:]]), initial[..., None]], 2)
    z, lines = np.exp(1j * spectrum.spacing * np.arange(u.shape[1])), []
    for start in range(0, len(z), 4096):
        block = slice(start, start + 4096)
        gains = np.tensordot(numerators[:-1], poles.compute_kernels(z[block]), (0, 0)) + numerators[-1, ..., None]
        lines.append(np.einsum("oik,ik->ok", gains, np.vstack([u[:, block], z[block]])))
    return np.asarray(fft.irfft(np.hstack(lines), sample_count).T * np.sqrt(sample_count / 2))


def _replace_output(spectrum: Spectrum, y: Array) -> Spectrum:
    lines = np.rint(spectrum.angles / spectrum.spacing).astype(int)
    return replace(spectrum, y=transform_samples(y)[:, lines])


def score_held_out_samples(fit: RationalFit, splits: Sequence[Array], y_scale: Array) -> dict[str, Scores]:
    """Refit on the training samples, and return the free-run scores of each split in the last outputs.

    The DFT needs every sample, so the held-out ones are replaced by the model's own output until it has converged
    (expectation-maximisation).
    """
    records = [spectrum.record for spectrum in fit.spectra if spectrum.record]
    is_training = [labels[:, None] == TRAINING for labels in splits]

    def simulate_records(fit: RationalFit) -> list[Array]:
        runs = [simulate_record(fit, index) for index in range(len(records))]
        errors = [(record.y - y)[mask[:, 0]] for record, y, mask in zip(records, runs, is_training)]
        return [y + np.concatenate(errors).mean(axis=0) for y in runs]

    outputs, previous_fit, previous_change = [record.y for record in records], fit, np.inf
    for _ in range(MAX_IMPUTATIONS):
        previous, simulated = outputs, simulate_records(fit)
        outputs = list(map(np.where, is_training, (record.y for record in records), simulated))
        change, residual = (
            sum(np.sum((a - b) ** 2) for a, b in zip(outputs, others)) for others in (previous, simulated)
        )
        if change > previous_change:  # with very uneven weights the iteration need not contract
            fit = previous_fit
        if not IMPUTATION_TOLERANCE * residual < change < previous_change:
            break
        spectra, previous_fit, previous_change = list(map(_replace_output, fit.spectra, outputs)), fit, change
        fit = refine_poles(RationalFit(spectra, fit.poles), 1, 1.0, lambda: False)
    labels, columns = np.concatenate(splits), slice(-len(y_scale), None)
    measured, predicted = (
        np.concatenate(parts)[:, columns] * y_scale for parts in ([r.y for r in records], simulate_records(fit))
    )
    return compute_split_scores(measured, predicted, labels)
