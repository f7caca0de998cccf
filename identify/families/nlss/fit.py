"""Nonlinear state-space models: the linear fit between static nonlinearities, and with a network in its feedback."""

from concurrent.futures import ThreadPoolExecutor

from vibroc.codegen.ir.program import Program
from vibroc.identify.context import FitContext, FitResult
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.admission import AdmissionTest
from vibroc.identify.families.blocks.model import BlockModel
from vibroc.identify.families.blocks.search import BlockSearch, fit_first_model
from vibroc.identify.families.disturbance import is_at_noise_floor, remove_disturbance
from vibroc.identify.families.modal.feedback import has_feedback_path, make_feedback_error, may_have_feedback_bias
from vibroc.identify.families.modal.fit import fit_linear
from vibroc.identify.families.nlss.ensemble import EnsembleSearch
from vibroc.identify.families.nlss.network import Layer
from vibroc.identify.families.nlss.objective import THREAD_COUNT
from vibroc.identify.families.nlss.training import Architecture, Trainer
from vibroc.identify.families.significance import NOT_SIGNIFICANT
from vibroc.identify.families.training_data import damp_unresolved_poles
from vibroc.identify.selection import (
    evaluate_program,
    is_clearly_lower,
    select_candidate,
    select_model,
)

DEFAULT_WIDTH, DEFAULT_MEMBERS = 16, 12
MAX_STALLED_TRIALS = 5


def _list_architectures(dataset: Dataset, width: int) -> list[Architecture]:
    # A structure's nonlinearity is local: a few forces, which depend on a few motions. Linear bottleneck layers on
    # both sides of the network impose that, and limit overfitting.
    bottleneck = Layer(3 + max(len(dataset.inputs), len(dataset.outputs)), has_tanh=False)
    return [
        # Stiffness that grows with deflection is usually cubic, and keeps growing where tanh would saturate.
        Architecture("small", (Layer(width, cube_count=width // 2),), 0, 2),
        Architecture("deep", (bottleneck, Layer(width), Layer(width), bottleneck), 14, 3),
        Architecture("wide", (Layer(width), Layer(width)), 4, 3),
    ]


class ModelSearch:
    """The candidates of one fit: the linear fit first, then the block models, then those that are added.

    `dataset` has had its disturbance removed. `order` and `delay` are the settings of the linear fit, and
    `start` is that fit as training starts from it.
    """

    def __init__(
        self, dataset: Dataset, context: FitContext, order: int | None = None, delay: int | None = None
    ) -> None:
        self._context = context
        self.linear = fit_linear(dataset, context.split_off(0.5), order, delay, rejects_feedback=False)
        self.start = damp_unresolved_poles(dataset, self.linear)
        first_model = fit_first_model(dataset, self.start, context)
        self.dataset = remove_disturbance(dataset, first_model.build_program(dataset))
        self.blocks = BlockSearch(self.dataset, self.linear, context)
        self.blocks.search_models(first_model, order, delay)
        if self.blocks.is_dominant:
            # A smaller residual reveals more of the disturbance.
            best = self.blocks.best_candidate
            cleaned = remove_disturbance(dataset, best.program)
            if is_clearly_lower(evaluate_program(cleaned, best.kind, best.name, best.program).error, best.error):
                self.dataset, self.blocks = cleaned, BlockSearch(cleaned, self.linear, context)
                self.blocks.search_models(first_model, order, delay)
        self.start = BlockModel(self.start).remove_mean_error(self.dataset).linear
        self.candidates = list(self.blocks.models)
        self.admission = AdmissionTest(self.dataset, self.candidates[0].program)
        self._pool = ThreadPoolExecutor(THREAD_COUNT)
        if may_have_feedback_bias(dataset, self.linear.info) and self._has_disturbance_feedback():
            raise make_feedback_error()

    def _has_disturbance_feedback(self) -> bool:
        """Return whether the residual of a nonlinear model still predicts the input.

        A shaker feeds the structure's distortion back to its load cell. That biases no model that reproduces it.
        """
        dataset, context = self.dataset, self._context.split_off(0.3)
        trainer = Trainer(dataset, BlockModel(self.start), self._pool)
        members = trainer.train_member(_list_architectures(dataset, DEFAULT_WIDTH)[0], [context.seed, 0], context)
        if not members:
            return True
        program = trainer.build_program(members[:1])
        return has_feedback_path(dataset.runs, [dataset.compute_errors(program, run) for run in dataset.runs])

    @property
    def min_error(self) -> float:
        return min(candidate.error for candidate in self.candidates)

    def add_networks(self, width: int = DEFAULT_WIDTH, max_members: int = DEFAULT_MEMBERS) -> None:
        """Try each architecture once, then the best from new seeds for as long as averaging lowers the error."""
        if is_at_noise_floor(self.dataset, select_candidate(self.candidates)) or self._context.should_stop():
            return
        first_architecture, *other_architectures = _list_architectures(self.dataset, width)
        bases = [self.blocks.models[self.blocks.best_candidate]] if self.blocks.is_dominant else []
        context, searches, initial_error = self._context.split_off(0.6), {}, self.min_error
        for base in [*bases, BlockModel(self.start)]:
            trainer = Trainer(self.dataset, base, self._pool)
            search = EnsembleSearch(self.dataset, trainer, self.admission, max_members)
            searches[search] = search.add_member(first_architecture, [context.seed, 0], context.split_off(0.4))
            if not is_clearly_lower(min(searches.values()), initial_error):
                return  # as far as these data show, there is no nonlinearity in a feedback path
        search = min(searches, key=searches.__getitem__)
        if not self.blocks.significance.is_significant(select_candidate(list(search.ensembles)).program):
            return
        if not is_at_noise_floor(self.dataset, select_candidate(list(search.ensembles))):
            for index, architecture in enumerate(other_architectures, 1):
                search.add_member(architecture, [context.seed, index], context.split_off(0.4))
        architecture, stalled_count = search.select_architecture(), 0
        if architecture == first_architecture:
            search.discard_other_architectures(architecture)  # they are no better, and do not extrapolate
        for index in range(max_members - 1):
            best = select_candidate(list(search.ensembles))
            # With a periodic excitation a selected ensemble is trained anew, so it needs no more members here.
            is_complete = stalled_count == MAX_STALLED_TRIALS or (
                search.is_periodic and len(search.ensembles[best]) > 1
            )
            if is_complete or context.should_stop():
                break
            search.add_member(
                architecture, [context.seed, 1 + len(other_architectures) + index], context.split_off(0.8)
            )
            has_progressed = select_candidate(list(search.ensembles)).error < 0.98 * best.error
            stalled_count = 0 if has_progressed else stalled_count + 1
        self.candidates += search.ensembles

    def _find_violation(self, program: Program) -> str | None:
        if not program.linear and not self.blocks.significance.is_significant(program):
            return NOT_SIGNIFICANT
        return self.admission.find_violation(program)

    def select_model(self) -> FitResult:
        """Return the best admitted candidate, with the linear fit's FRF, error bound and modes."""
        with self._pool:
            return select_model(self.candidates, self._context, self._find_violation, self.linear.info)


def fit_nlss(
    dataset: Dataset,
    context: FitContext,
    order: int | None = None,
    delay: int | None = None,
    width: int = DEFAULT_WIDTH,
    members: int = DEFAULT_MEMBERS,
) -> FitResult:
    """`order` and `delay` are those of the linear fit. Up to `members` networks are averaged."""
    search = ModelSearch(dataset, context, order, delay)
    search.add_networks(width, members)
    return search.select_model()
