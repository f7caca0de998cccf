"""A stable linear state-space model, fitted by maximum likelihood with the noise spectrum unknown."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np

from vibroc.codegen.ir.program import Program
from vibroc.codegen.lowering.state_space import add_state_space
from vibroc.codegen.model.fit_info import ErrorBound, FitInfo, MeasuredFrf
from vibroc.core.budget import TimeBudget
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.local_rational import estimate_response
from vibroc.core.modal_form import ModalForm
from vibroc.core.signals import Array
from vibroc.identify.context import FitContext, FitResult
from vibroc.identify.dataset import Dataset, Scaling
from vibroc.identify.families.modal.feedback import (
    is_feedback_harmless,
    make_feedback_error,
    may_have_feedback_bias,
    project_on_excitation,
)
from vibroc.identify.families.modal.noise import reweight_fit
from vibroc.identify.families.modal.order_selection import SearchResult, select_model_order
from vibroc.identify.families.modal.rational import RationalFit, refine_poles
from vibroc.identify.families.modal.reduction import realise_fit
from vibroc.identify.families.modal.regularisation import (
    diagnose_unexcited_peaks,
    lower_unexcited_peaks,
    regularise_out_of_band,
)
from vibroc.identify.families.modal.spectra import ExcitedBand, Record, Spectrum, estimate_excited_band, select_spectra
from vibroc.identify.families.modal.uncertainty import analyse_errors, estimate_modes
from vibroc.identify.families.modal.validation import score_held_out_samples, simulate_record

FINAL_SIZE = 3_000_000  # lines × regressors × outputs, in the last refinement
MIN_SAMPLES_PER_INPUT = 256  # for a nonparametric FRF


@dataclass(frozen=True, eq=False)
class LinearFit:
    """Between scaled signals: y = offset + G(z) u / z**delay."""

    form: ModalForm
    d: Array
    delay: int
    offset: Array
    info: FitInfo

    def to_program(self, scaling: Scaling) -> Program:
        builder, u = scaling.create_builder()
        y = add_state_space(builder, self.form, self.d, builder.add_delay(u, self.delay))
        return scaling.start_at_equilibrium(scaling.build_program(builder, builder.add_linear([(1.0, y)], self.offset)))


def _refine_on_more_lines(
    fit: RationalFit, sources: Sequence[Spectrum], band: ExcitedBand, budget: TimeBudget
) -> RationalFit:
    line_count = FINAL_SIZE // ((fit.poles.order + 1) * (fit.input_count + 1) * len(fit.coefficients))
    line_count = max(line_count, 2 * sum(len(spectrum.angles) for spectrum in fit.spectra))
    fit = regularise_out_of_band(reweight_fit(fit, select_spectra(sources, line_count, fit.spectra[0].delay)), band)
    fit = refine_poles(fit, 3, 3 / fit.count, lambda: budget.is_expired)
    return refine_poles(reweight_fit(fit), 5, 1 / fit.count, lambda: budget.is_expired)


def fit_spectra(
    sources: Sequence[Spectrum],
    band: ExcitedBand,
    scaling: Scaling,
    context: FitContext,
    order: int | None,
    delay: int | None,
) -> tuple[LinearFit, SearchResult, RationalFit]:
    """Return the largest fit that the board can run, with no offset yet; its search; and its final rational form."""
    while True:
        search = select_model_order(sources, order, delay, context.budget.split_off(0.85))
        fit = lower_unexcited_peaks(_refine_on_more_lines(search.fit, sources, band, context.budget), band)
        info = FitInfo(diagnostics=(*search.diagnostics, *diagnose_unexcited_peaks(fit, band)))
        order, delay = 3 * fit.poles.driven_order // 4, fit.spectra[0].delay
        linear = LinearFit(*realise_fit(fit), delay, np.zeros(len(fit.coefficients)), info)
        if order < 2 or not context.check_cost(linear.to_program(scaling)):
            return linear, search, fit


def add_uncertainty(info: FitInfo, fit: RationalFit, band: ExcitedBand, scaling: Scaling) -> FitInfo:
    analysis = analyse_errors(fit, band)
    magnitude = analysis.bound.transpose(2, 0, 1) * scaling.gain
    bound = ErrorBound(analysis.angles / (2 * np.pi * scaling.dt), magnitude)
    return replace(info, error_bound=bound, error_budget=analysis.budget, modes=estimate_modes(fit, band, scaling.dt))


def _measure_frf(dataset: Dataset, band: ExcitedBand, frequency_hz: Array) -> MeasuredFrf | None:
    """Return the nonparametric FRF on the excited DFT lines nearest to `frequency_hz`."""
    sample_count = max(len(run.u) for run in dataset.complete_runs)
    lines = np.unique(np.clip(np.rint(frequency_hz * dataset.dt * sample_count), 1, sample_count // 2))
    angles = 2 * np.pi * lines / sample_count
    angles = angles[band.contains(angles)]
    if sample_count < MIN_SAMPLES_PER_INPUT * len(dataset.inputs) or not len(angles):
        return None
    estimate = estimate_response([(run.u, run.y, run.excitation) for run in dataset.complete_runs], angles)
    response = estimate.response * dataset.gain
    return MeasuredFrf(angles / (2 * np.pi * dataset.dt), response.real, response.imag, estimate.std * dataset.gain)


def _estimate_offset(fit: RationalFit, dataset: Dataset) -> Array:
    """Return the mean of the output that the model leaves unexplained."""
    runs = dataset.complete_runs
    if fit.spectra[0].record is None:
        gain = fit.compute_response(np.zeros(1))[..., 0].real
        means = [run.y.mean(axis=0) - gain @ run.u.mean(axis=0) for run in runs]
    else:
        means = [run.y.mean(axis=0) - simulate_record(fit, index).mean(axis=0) for index, run in enumerate(runs)]
    return np.asarray(np.average(means, axis=0, weights=[len(run.u) for run in runs]))


def _complete_fit(
    linear: LinearFit, fit: RationalFit, scored: RationalFit, band: ExcitedBand, dataset: Dataset
) -> LinearFit:
    """Add the offset, the uncertainty and the measured FRF, and the scores of the fit `scored` on its records."""
    linear = replace(linear, offset=_estimate_offset(fit, dataset))
    if not dataset.is_measured:
        return linear
    info = add_uncertainty(linear.info, fit, band, dataset)
    assert info.error_bound is not None
    scores = score_held_out_samples(scored, [run.splits for run in dataset.complete_runs], dataset.y_scale)
    measured_frf = _measure_frf(dataset, band, info.error_bound.frequency_hz)
    return replace(linear, info=replace(info, scores=scores, measured_frf=measured_frf))


def _fit_directly(dataset: Dataset, context: FitContext, order: int | None, delay: int | None) -> LinearFit:
    """Fit y to u. Under feedback, the excited band is still that of the excitation."""
    runs = dataset.complete_runs
    records = [Record(run.u, run.y) for run in runs]
    band = estimate_excited_band(_make_excitation_records(dataset) if dataset.has_feedback else records)
    linear, search, fit = fit_spectra([r.select_spectrum() for r in records], band, dataset, context, order, delay)
    return _complete_fit(linear, fit, search.fit, band, dataset)


def _make_excitation_records(dataset: Dataset) -> list[Record]:
    """Return records from the excitation to (u, y)."""
    runs = dataset.complete_runs
    return [Record(run.u if run.excitation is None else run.excitation, np.c_[run.u, run.y]) for run in runs]


def _fit_indirectly(dataset: Dataset, context: FitContext, order: int | None, delay: int | None) -> LinearFit:
    """Fit the responses of u and y to the excitation, and then the plant between those two."""
    records = _make_excitation_records(dataset)
    sources, band = [record.select_spectrum() for record in records], estimate_excited_band(records)
    first_stage = select_model_order(sources, None, 0, context.budget.split_off(0.5))
    closed_loop = _refine_on_more_lines(first_stage.fit, sources, band, context.budget)
    projections = project_on_excitation(closed_loop, sources, len(dataset.inputs))
    linear, _, fit = fit_spectra(projections, band, dataset, context, order, delay)
    diagnostics = (*(linear.info.diagnostics or first_stage.diagnostics), Diagnostic("closed_loop_scores"))
    return _complete_fit(replace(linear, info=FitInfo(diagnostics=diagnostics)), fit, first_stage.fit, band, dataset)


def fit_linear(
    dataset: Dataset,
    context: FitContext,
    order: int | None = None,
    delay: int | None = None,
    rejects_feedback: bool = True,
) -> LinearFit:
    """Fit every sample of `dataset`. The scores are those of a refit without the held-out samples.

    Feedback biases a direct fit only through its residual. So where that is small the direct fit is kept: unlike the
    indirect one, it does not need a loop that is linear and time-invariant.
    """
    linear = _fit_directly(dataset, context.split_off(0.4) if dataset.has_feedback else context, order, delay)
    if dataset.has_feedback and not is_feedback_harmless(linear.info):
        return _fit_indirectly(dataset, context, order, delay)
    if rejects_feedback and may_have_feedback_bias(dataset, linear.info):
        raise make_feedback_error()
    return linear


def fit_modal(dataset: Dataset, context: FitContext, order: int | None = None, delay: int | None = None) -> FitResult:
    """`order` is the maximum number of poles, and `delay` the input delay in samples. By default both are estimated."""
    linear = fit_linear(dataset, context, order, delay)
    return FitResult(linear.to_program(dataset), "modal", linear.info)
