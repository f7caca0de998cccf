"""Chooses and trains the subnetworks of a stateful MLP or GRU: only those that the data call for."""

from collections.abc import Callable
from copy import deepcopy, replace

import numpy as np

from vibroc.codegen.ir.program import Program
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array
from vibroc.identify.context import FitContext, FitResult
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.blocks.model import BlockModel, Splines
from vibroc.identify.families.cubic.fallback import fit_fallback_equation
from vibroc.identify.families.disturbance import is_at_noise_floor
from vibroc.identify.families.nlss.fit import ModelSearch
from vibroc.identify.families.significance import NOT_SIGNIFICANT
from vibroc.identify.families.stateful import initialisation, problems
from vibroc.identify.families.stateful.equation_start import fit_from_equation
from vibroc.identify.families.stateful.network import ResonatorNetwork
from vibroc.identify.families.stateful.settings import NetworkSettings
from vibroc.identify.families.stateful.subnetworks import Subnetwork
from vibroc.identify.families.stateful.training import Checkpoint, ModuleTrainer
from vibroc.identify.families.training import use_seed
from vibroc.identify.families.training_data import compute_warm_up
from vibroc.identify.selection import Candidate, evaluate_program, select_model

EXTRA_FEEDBACK_SIGNALS = 3  # beyond the channels: a nonlinearity is a few forces, which depend on a few motions
EXTRA_LAG_COUNT = 2  # real poles, for hysteresis and creep
MAX_SPLINE_ROUNDS = 8
FEEDFORWARD_TIME_FRACTION = 0.25  # of the remaining budget, where a network with feedback is trained afterwards


class NetworkSearch:
    """`candidates` holds the admitted networks so far, and `rejections` names the others with their violations."""

    def __init__(self, search: ModelSearch, settings: NetworkSettings, context: FitContext) -> None:
        self._search, self._settings, self._context = search, settings, context
        self._dataset = search.dataset
        best = search.blocks.best_candidate
        self._blocks = (
            BlockModel(search.start) if best is search.blocks.linear_candidate else search.blocks.models[best]
        )
        self.candidates: list[Candidate] = []
        self.rejections: list[str] = []

    def _create_within_cost(self, create_network: Callable[[int], ResonatorNetwork]) -> ResonatorNetwork | None:
        """Return the widest network that fits the board. `create_network` takes the divisor of the widths."""
        networks = map(create_network, self._settings.width_divisors)
        return next((n for n in networks if not self._context.check_cost(n.build_program(self._dataset))), None)

    def _create_feedforward_network(self, width_divisor: int) -> ResonatorNetwork:
        """Return a subnetwork for each side that has splines. With no splines, the sensor has one."""
        blocks = self._blocks
        network = initialisation.create_linear_network(self._dataset, blocks.linear)
        if blocks.input_splines:
            network.actuator = self._settings.create_subnetwork(len(self._dataset.inputs), width_divisor)
        if blocks.output_splines or not blocks.input_splines:
            network.sensor = self._settings.create_subnetwork(len(self._dataset.outputs), width_divisor)
        return network

    def _follow_splines(
        self, subnetwork: Subnetwork, splines: Splines, signals: list[Array], context: FitContext
    ) -> None:
        samples = np.concatenate(signals)
        initialisation.spread_units(subnetwork, samples)
        if splines:
            problem = problems.make_spline_problem(self._settings.kind, splines, samples, context.seed)
            ModuleTrainer(subnetwork, problem).load_best_checkpoint(MAX_SPLINE_ROUNDS, context)

    def _train_candidate(self, network: ResonatorNetwork, trainer: ModuleTrainer, context: FitContext) -> None:
        """Add the best admitted checkpoint of `trainer`, whose module is `network` or a part of it, and load it."""
        name, violations = trainer.problem.name, []
        checkpoints = trainer.train_module(self._settings.max_rounds, context)

        def build_program(checkpoint: Checkpoint) -> Program:
            trainer.load_checkpoint(checkpoint)
            return network.build_program(self._dataset)

        def retrain_network(final_context: FitContext) -> Program:
            return build_program(trainer.refine_checkpoint(checkpoints[0], final_context))

        checkpoints += [] if network.feedback else [trainer.initial_checkpoint]
        while checkpoints and (
            violation := self._search.admission.find_violation(program := build_program(checkpoints[0]))
        ):
            violations.append(violation)
            checkpoints = checkpoints[1 + len(checkpoints) // 3 :]
        if violations:
            self.rejections.append(f"the most accurate {name} ({violations[0]})")
        if checkpoints and network.feedback and not self._search.blocks.significance.is_significant(program):
            self.rejections.append(f"{name} ({NOT_SIGNIFICANT})")
        elif checkpoints:
            candidate = evaluate_program(self._dataset, self._settings.kind, name, program)
            self.candidates.append(replace(candidate, retrain=retrain_network if network.feedback else None))

    def add_feedforward_network(self, context: FitContext) -> ResonatorNetwork | None:
        """Train and return the network with no feedback subnetwork. Return None if none fits the board."""
        dataset, blocks, name = self._dataset, self._blocks, self._settings.kind
        if not (network := self._create_within_cost(self._create_feedforward_network)):
            return None
        if network.actuator:
            self._follow_splines(network.actuator, blocks.input_splines, [run.u for run in dataset.runs], context)
        if network.sensor:
            self._follow_splines(
                network.sensor, blocks.output_splines, blocks.simulate_inner_signals(dataset)[1], context
            )
        if network.sensor and not network.actuator and not blocks.output_splines:
            trainer = ModuleTrainer(network.sensor, problems.make_sensor_problem(name, dataset, blocks.linear))
        else:
            trainer = ModuleTrainer(
                network, problems.make_simulation_problem(name, dataset, blocks.linear, network.delays)
            )
        self._train_candidate(network, trainer, context)
        return network

    def add_feedback_network(self, feedforward: ResonatorNetwork | None) -> None:
        """The subnetworks of `feedforward` are the start of those before and after the resonators."""
        dataset, linear = self._dataset, self._blocks.linear if feedforward else self._search.start
        lag_rates = np.geomspace(min(4 / compute_warm_up(dataset, linear), 0.5), 1, EXTRA_LAG_COUNT + 2)[1:-1]
        signal_count = EXTRA_FEEDBACK_SIGNALS + max(len(dataset.inputs), len(dataset.outputs))

        def create_network(width_divisor: int) -> ResonatorNetwork:
            network = initialisation.create_linear_network(dataset, linear, lag_rates)
            if feedforward:
                network.actuator, network.sensor = deepcopy((feedforward.actuator, feedforward.sensor))
            initialisation.attach_feedback(network, self._settings.create_subnetwork(signal_count, width_divisor, True))
            return network

        if network := self._create_within_cost(create_network):
            name = f"{self._settings.kind} with feedback"
            problem = problems.make_simulation_problem(name, dataset, linear, network.delays)
            self._train_candidate(network, ModuleTrainer(network, problem), self._context)

    def add_networks(self) -> bool:
        """Fill `candidates`. Return False if no network fits the board."""
        blocks, context = self._search.blocks, self._context
        needs_feedback = not is_at_noise_floor(self._dataset, blocks.best_candidate)
        with use_seed(context.seed):
            network = self.add_feedforward_network(
                context.split_off(FEEDFORWARD_TIME_FRACTION if needs_feedback else 1)
            )
            if not network:
                return False
            if needs_feedback and not context.should_stop():
                self.add_feedback_network(network if blocks.is_dominant else None)
        return True


def select_network(
    dataset: Dataset, search: ModelSearch, context: FitContext, settings: NetworkSettings
) -> FitResult | None:
    """Return the best admitted network, with the linear fit's FRF, error bound and modes; None if none fits the board.

    Where the linear fit fails and an equation of motion does not, the network starts from that equation instead.
    """
    problem = fit_fallback_equation(dataset, context, search.min_error)
    if problem and (result := fit_from_equation(dataset, context, problem, settings)):
        return result
    networks = NetworkSearch(search, settings, context)
    if not networks.add_networks():
        return None
    rejections = ", ".join(networks.rejections)
    if networks.candidates:
        result = select_model(networks.candidates, context, search.admission.find_violation, search.linear.info)
    else:
        result = FitResult(search.linear.to_program(dataset), "modal", search.linear.info)
        result = result.add_diagnostics(Diagnostic("linear_fallback", {"kind": settings.kind}))
    return result.add_diagnostics(Diagnostic("not_admitted", {"candidates": rejections})) if rejections else result


def fit_network(
    dataset: Dataset, context: FitContext, settings: NetworkSettings, order: int | None, delay: int | None
) -> FitResult:
    """`order` and `delay` are those of the linear fit. Modes are dropped until a network fits the board."""
    while True:
        search = ModelSearch(dataset, context, order, delay)
        if result := select_network(dataset, search, context, settings):
            return result
        poles = search.linear.form.poles
        if (order := 3 * (len(poles) + int(np.count_nonzero(poles.imag))) // 4) < 2:
            raise ModelError(
                f"the smallest {settings.kind} does not fit the board: lower the sample rate, or fit 'modal'"
            )
