"""Chooses the splines of a block model: which sides have them, and how many knots. No step is random."""

from copy import replace

import numpy as np

from vibroc.codegen.ir.program import Program
from vibroc.core.signals import Array
from vibroc.identify.context import FitContext
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.blocks.gauss_newton import BlockProblem
from vibroc.identify.families.blocks.model import BlockModel, Splines
from vibroc.identify.families.blocks.spline import Spline, make_knots
from vibroc.identify.families.disturbance import is_at_noise_floor
from vibroc.identify.families.modal.fit import LinearFit, fit_linear
from vibroc.identify.families.significance import SignificanceTest
from vibroc.identify.families.training_data import Split, compute_warm_up, make_penalty_run, prepare_runs
from vibroc.identify.selection import NEGLIGIBLE_ERROR, Candidate, evaluate_program, is_clearly_lower, select_candidate

# They are odd, so that no knot lies at the operating point of a symmetric signal.
INTERVAL_COUNTS = (3, 7, 15, 31, 63)
DOMINANT_ERROR_RATIO = 0.5  # splines that leave less than this fraction of the linear fit's error are its main cause
MIN_DISTORTION_FRACTION = 0.1  # of the error; with less of it at the resonances, the error is mostly disturbance


def _resample_splines(splines: Splines, signals: list[Array], interval_count: int) -> Splines:
    """Return `splines`, or the identity if there are none, on new knots for each channel of `signals`."""
    knots = [make_knots(samples, interval_count) for samples in np.concatenate(signals).T]
    return tuple(
        Spline(k, splines[i].compute_derivative(k) if splines else np.ones(len(k))) for i, k in enumerate(knots)
    )


def _resample_model(dataset: Dataset, model: BlockModel, interval_count: int) -> BlockModel:
    return BlockModel(
        model.linear,
        _resample_splines(model.input_splines, [run.u for run in dataset.runs], interval_count),
        _resample_splines(model.output_splines, model.simulate_inner_signals(dataset)[1], interval_count),
    )


def _train_model(
    dataset: Dataset, model: BlockModel, split: Split, fit_dynamics: bool, context: FitContext
) -> BlockModel:
    warm_up = compute_warm_up(dataset, model.linear)
    runs = prepare_runs(dataset, split, warm_up)
    if fit_dynamics:
        runs += make_penalty_run(dataset, model.linear, runs, warm_up)
    return BlockProblem(model, runs, fit_dynamics).minimise_error(context.should_stop)


def fit_first_model(dataset: Dataset, linear: LinearFit, context: FitContext) -> BlockModel:
    """Return the linear fit between splines of the fewest knots."""
    start = _resample_model(dataset, BlockModel(linear), INTERVAL_COUNTS[0])
    return _train_model(dataset, start, "training", False, context)


class BlockSearch:
    """`models` maps each candidate so far to its model. The first is the linear fit."""

    def __init__(self, dataset: Dataset, linear: LinearFit, context: FitContext) -> None:
        self._dataset, self._context = dataset, context
        # The other models fit their offset to these samples, and under drift that alone would make them look better.
        program = linear.to_program(dataset)
        centred = BlockModel(linear).remove_mean_error(dataset).build_program(dataset)
        error = min(evaluate_program(dataset, "modal", "modal", p).error for p in (program, centred))
        self.linear_candidate = Candidate("modal", "modal", program, error)
        self.models = {self.linear_candidate: BlockModel(linear)}
        self.significance = SignificanceTest(dataset, program)

    @property
    def best_candidate(self) -> Candidate:
        best = select_candidate(list(self.models))
        return best if self.significance.is_significant(best.program) else self.linear_candidate

    @property
    def is_dominant(self) -> bool:
        """Whether static nonlinearities explain most of the linear fit's error."""
        return self.best_candidate.error < DOMINANT_ERROR_RATIO * self.linear_candidate.error

    def _add_candidate(self, model: BlockModel) -> Candidate:
        dataset = self._dataset

        def retrain_model(context: FitContext) -> Program:
            return _train_model(dataset, model, "all", self.is_dominant, context).build_program(dataset)

        candidate = evaluate_program(dataset, "nlss", model.name, model.build_program(dataset))
        candidate = replace(candidate, retrain=retrain_model)
        self.models[candidate] = model
        self._context.budget.report_progress(f"{model.name}: error {candidate.error**0.5:.3g}", 0.5)
        return candidate

    def _train_candidate(self, start: BlockModel, fit_dynamics: bool) -> Candidate:
        return self._add_candidate(_train_model(self._dataset, start, "training", fit_dynamics, self._context))

    def _add_knots(self, candidate: Candidate) -> Candidate:
        """Double the knots for as long as that clearly lowers the error."""
        knot_count = len(self.models[candidate].input_splines[0].knots)
        for interval_count in (count for count in INTERVAL_COUNTS if count >= knot_count):
            if self._context.should_stop():
                break
            # The linear fit is close to G(z) already. Refining it pays only where the splines remove most of the error.
            start = _resample_model(self._dataset, self.models[candidate], interval_count)
            finer = self._train_candidate(start, self.is_dominant)
            if not is_clearly_lower(finer.error, candidate.error):
                break
            candidate = finer
        return candidate

    def search_models(self, first_model: BlockModel, order: int | None, delay: int | None) -> None:
        """`order` and `delay` are the settings of the linear fit."""
        if self.linear_candidate.error <= NEGLIGIBLE_ERROR:
            return
        candidate, context = self._add_candidate(first_model.remove_mean_error(self._dataset)), self._context
        budget = first_model.linear.info.error_budget
        is_distorted = budget is not None and budget.distortion**2 > MIN_DISTORTION_FRACTION * candidate.error
        if is_distorted and not self.is_dominant and not context.should_stop():
            # Distortion at a peak of few lines biases its damping, and that error can exceed the distortion itself.
            refined = self._train_candidate(first_model, True)
            candidate = refined if self.is_dominant else candidate
        candidate = self._add_knots(candidate)
        if self.is_dominant and not is_at_noise_floor(self._dataset, candidate) and not context.should_stop():
            # Distortion hides weak modes from the first linear fit, and may add false ones.
            model = self.models[candidate]
            linear = fit_linear(model.get_inner_dataset(self._dataset), context.split_off(0.5), order, delay)
            refitted = self._add_knots(self._train_candidate(replace(model, linear=linear), True))
            candidate = select_candidate([candidate, refitted])
        model = self.models[candidate]
        for simpler in (replace(model, output_splines=()), replace(model, input_splines=())):
            if self.best_candidate is not self.linear_candidate and not context.should_stop():
                self._train_candidate(simpler, False)
