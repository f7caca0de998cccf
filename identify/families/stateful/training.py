"""Trains a module on its simulation error, by the preconditioned L-BFGS method of `nlss`."""

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from vibroc.core.signals import Array
from vibroc.identify.context import FitContext
from vibroc.identify.families.nlss.lbfgs import GaussianPrior, PreconditionedLbfgs
from vibroc.identify.families.nlss.objective import THREAD_COUNT, Objective
from vibroc.identify.families.nlss.training import MIN_STALLED_ROUNDS, PRIOR_SAMPLE_COUNT
from vibroc.identify.families.stateful.kernel import ModuleKernel, SteppedModule
from vibroc.identify.families.training_data import Split
from vibroc.identify.selection import ERROR_TOLERANCE

MIN_ROUND_DECREASE = 0.02  # the fraction by which the held-out mean square error must fall to count as progress
MIN_STEP_DECREASE = 2e-4  # a round ends at a step that lowers the cost by less than this fraction


@dataclass(frozen=True, eq=False)
class TrainingProblem:
    name: str
    create_objective: Callable[[ModuleKernel, Split, Executor], Objective[ModuleKernel]]


@dataclass(frozen=True, eq=False)
class Checkpoint:
    parameters: Array
    round_count: int


class ModuleTrainer:
    """The present parameters of `module` are `initial_checkpoint`, and the mean of the prior."""

    def __init__(self, module: SteppedModule, problem: TrainingProblem) -> None:
        self.problem, self._kernel = problem, ModuleKernel(module)
        self.initial_checkpoint = Checkpoint(self._kernel.get_parameters(), 0)

    def load_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._kernel.set_parameters(checkpoint.parameters)

    def _create_optimiser(
        self, start: Checkpoint, split: Split, pool: ThreadPoolExecutor, seed: int
    ) -> tuple[PreconditionedLbfgs, Objective[ModuleKernel]]:
        objective, mean = self.problem.create_objective(self._kernel, split, pool), self.initial_checkpoint.parameters
        objective.update_states(start.parameters)
        prior = GaussianPrior(mean, PRIOR_SAMPLE_COUNT / objective.sample_count, np.ones_like(mean))
        return PreconditionedLbfgs(start.parameters, prior, np.random.default_rng(seed)), objective

    def train_module(self, max_rounds: int, context: FitContext) -> list[Checkpoint]:
        """Return the checkpoint of each round that lowered the held-out error, the best first."""
        checkpoints: list[Checkpoint] = []
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            optimiser, objective = self._create_optimiser(self.initial_checkpoint, "training", pool, context.seed)
            held_out = self.problem.create_objective(self._kernel, "held_out", pool)
            held_out.update_states(optimiser.parameters)
            progress_error, progress_round = held_out.update_states(optimiser.parameters), 0
            min_error = (1 + ERROR_TOLERANCE) ** 2 * progress_error  # a first round may equal the initial error
            for round_count in range(1, max_rounds + 1):
                if context.should_stop():
                    break
                optimiser.run_round(objective, context.should_stop, MIN_STEP_DECREASE)
                if (error := held_out.update_states(optimiser.parameters)) < min_error:
                    checkpoints, min_error = [Checkpoint(optimiser.parameters, round_count), *checkpoints], error
                if error < (1 - MIN_ROUND_DECREASE) * progress_error:
                    progress_error, progress_round = error, round_count
                status = f"{self.problem.name}: round {round_count}, error {min_error**0.5:.3g}"
                context.budget.report_progress(status, 1 - 0.9**round_count)
                max_stalled_rounds = max(MIN_STALLED_ROUNDS, progress_round // 4) if progress_round else 1
                if round_count - progress_round >= max_stalled_rounds:
                    break
        return checkpoints

    def load_best_checkpoint(self, max_rounds: int, context: FitContext) -> None:
        """Train the module, and leave it with the weights of the lowest held-out error."""
        self.load_checkpoint([*self.train_module(max_rounds, context), self.initial_checkpoint][0])

    def refine_checkpoint(self, checkpoint: Checkpoint, context: FitContext) -> Checkpoint:
        """Return `checkpoint` after a quarter as many rounds again, on the held-out samples too."""
        round_count = max(1, checkpoint.round_count // 4)
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            optimiser, objective = self._create_optimiser(checkpoint, "all", pool, context.seed)
            for index in range(round_count):
                if context.should_stop():
                    break
                context.budget.report_progress(f"{self.problem.name}: on all samples", index / round_count)
                optimiser.run_round(objective, context.should_stop, MIN_STEP_DECREASE)
        return Checkpoint(optimiser.parameters, checkpoint.round_count + round_count)
