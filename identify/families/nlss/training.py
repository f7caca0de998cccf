"""Trains feedback networks. Each starts with the behaviour of the linear fit."""

from collections.abc import Sequence
from concurrent.futures import Executor
from copy import replace
from dataclasses import dataclass

import numpy as np
from scipy import signal

from vibroc.codegen.ir.program import Program, Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.core.signals import Array
from vibroc.identify.context import FitContext
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.blocks.model import BlockModel
from vibroc.identify.families.excitation import get_input_spectrum
from vibroc.identify.families.nlss.lbfgs import GaussianPrior, PreconditionedLbfgs
from vibroc.identify.families.nlss.network import Layer, Network
from vibroc.identify.families.nlss.objective import Objective
from vibroc.identify.families.training_data import Split, compute_warm_up, make_penalty_run, prepare_runs

PRIOR_SAMPLE_COUNT = 25  # the prior on the parameters has the weight of this many samples
TANH_PRIOR_PRECISION = 1000  # of tanh units beside cubic ones, which extrapolate better
MAX_AMBIGUOUS_DELAY = 8
MIN_STALLED_ROUNDS = 4  # without progress, before training stops


@dataclass(frozen=True)
class Architecture:
    """Extra modes start where the linear fit's error is, up to twice as many if that is outside the excited band.

    Extra lags are real poles, for hysteresis and creep.
    """

    name: str
    layers: tuple[Layer, ...]
    extra_mode_count: int
    extra_lag_count: int


@dataclass(frozen=True, eq=False)
class Member:
    """One network of an ensemble, after `round_count` rounds of training.

    `peaks` are those of its signals in training. A cube saturates at `headroom` times its argument's peak.
    """

    architecture: Architecture
    network: Network
    parameters: Array
    peaks: Array
    prior: GaussianPrior
    round_count: int
    headroom: float = 2.0


class Trainer:
    """Trains networks that replace the linear dynamics of `base`, between its splines."""

    def __init__(self, dataset: Dataset, base: BlockModel, pool: Executor) -> None:
        self._dataset, self._base, self._pool = dataset, base, pool
        inner_dataset, linear = base.get_inner_dataset(dataset), base.linear
        # A short delay may only fit the phase in the excited band, so the network also gets the present input.
        self._delays = [linear.delay, 0] if 0 < linear.delay <= MAX_AMBIGUOUS_DELAY else [linear.delay]
        self._warm_up = warm_up = compute_warm_up(dataset, linear)
        self._inner_dataset, program = inner_dataset, linear.to_program(dataset)
        errors = [dataset.compute_errors(program, run)[warm_up:] for run in inner_dataset.runs]
        length = min(2048, *map(len, errors))
        densities = [signal.welch(error, nperseg=length, axis=0)[1].sum(axis=1) for error in errors]
        self._error_spectrum: Array = np.sqrt(np.sum(densities, axis=0))
        self._distinct_sample_count = sum(min(len(run.u), run.period or len(run.u)) for run in dataset.runs)

    def build_program(self, members: Sequence[Member]) -> Program:
        """Return the program whose dynamics are the mean of `members`."""

        def add_dynamics(builder: Builder, v: Ref) -> Ref:
            inputs = [builder.add_delay(v, delay) for delay in self._delays]
            outputs = [m.network.lower_network(m.parameters, m.headroom * m.peaks, builder, inputs) for m in members]
            return builder.add_linear([(1 / len(outputs), y) for y in outputs])

        return self._base.build_program(self._dataset, add_dynamics)

    def _create_objective(self, network: Network, split: Split) -> Objective:
        runs = prepare_runs(self._inner_dataset, split, self._warm_up)
        if split != "held_out":
            runs += make_penalty_run(self._inner_dataset, self._base.linear, runs, self._warm_up)
        return Objective(network, [run.delay_input(self._delays) for run in runs], self._warm_up, self._pool)

    def _create_network(self, architecture: Architecture) -> Network:
        spectrum, warm_up, linear = self._error_spectrum, self._warm_up, self._base.linear
        # Distortion excites modes outside the input's band, and the linear fit has none of those.
        is_excited = get_input_spectrum(self._dataset).find_excited_lines(2 * spectrum.size - 2)
        mode_count = int(architecture.extra_mode_count * (1 + spectrum[~is_excited].sum() / spectrum.sum()))
        quantiles = (np.arange(mode_count) + 0.5) / max(mode_count, 1)
        angles = np.interp(quantiles, np.cumsum(spectrum) / spectrum.sum(), np.linspace(4 / warm_up, 3, spectrum.size))
        rates = np.geomspace(min(4 / warm_up, 0.5), 1, architecture.extra_lag_count + 2)[1:-1]
        poles = np.r_[linear.form.poles, np.exp((1j - 0.07) * angles), np.exp(-rates)].astype(complex)
        output_count, input_count = linear.d.shape
        return Network(poles, input_count * len(self._delays), output_count, architecture.layers, 3 / warm_up)

    def _initialise_linear_part(self, objective: Objective, random: np.random.Generator) -> Array:
        """Return the parameters of the linear fit, with states of unit size and no network."""
        network, linear = objective.network, self._base.linear
        form, is_complex, parameters = linear.form, network.poles.imag != 0, np.zeros(network.parameter_count)
        extra_count, padding = len(is_complex) - len(form.poles), [(0, 0), (0, network.input_count - form.b.shape[1])]
        b = np.vstack([np.pad(form.b, padding), random.normal(size=(extra_count, network.input_count))]).astype(complex)

        def set_input_matrix(matrix: Array) -> None:
            rows = np.vstack([matrix.real, matrix.imag[is_complex]])
            network.set_matrix(parameters, "input", np.pad(rows, [(0, 0), (0, 1)]))

        set_input_matrix(b)
        objective.update_states(parameters)
        sizes, imaginary_sizes = np.split(objective.compute_state_rms(), [len(is_complex)])
        sizes[is_complex] = np.hypot(sizes[is_complex], imaginary_sizes)
        # A state that the recorded input hardly excites is scaled for white noise, or its gain would be huge.
        sizes = np.maximum(sizes, np.linalg.norm(b, axis=1) / np.sqrt(1 - np.abs(network.poles) ** 2))
        sizes = np.maximum(sizes / np.sqrt(1 + is_complex), 1e-12)
        set_input_matrix(b / sizes[:, None])
        objective.reset_states()
        # The extra states have small output weights from the start, or their gradient would be zero.
        extra_c = 0.03 * np.sqrt(np.mean(self._error_spectrum**2)) * random.normal(size=(len(linear.d), extra_count))
        c = np.hstack([form.c * sizes[: len(form.poles)], extra_c])
        output_matrix = np.c_[c.real, -c.imag[:, is_complex], np.pad(linear.d, padding), linear.offset]
        network.set_matrix(parameters, "output", output_matrix)
        return parameters

    def _initialise_optimiser(self, objective: Objective, seed: list[int]) -> PreconditionedLbfgs:
        network, random = objective.network, np.random.default_rng(seed)
        parameters = self._initialise_linear_part(objective, random)
        prior = GaussianPrior(
            parameters.copy(), PRIOR_SAMPLE_COUNT / self._distinct_sample_count, np.ones_like(parameters)
        )
        if (last_layer := network.layers[-1]).cube_count:
            tanh_count = last_layer.width - last_layer.cube_count
            network.get_block(prior.relative_precisions, "feedback")[:, :tanh_count] = TANH_PRIOR_PRECISION
        for index, layer in enumerate(network.layers):
            weights = network.get_block(parameters, f"layer {index}")
            weights[:] = random.normal(size=weights.shape) / np.sqrt(weights.shape[1]) * (1 if index else 0.5)
            bias = network.get_block(parameters, f"bias {index}") if index else weights[:, -1:]
            bias[:] = random.normal(size=(layer.width, 1)) * (0.4 if layer.has_tanh else 0)
        # A nonlinear spring usually acts near a sensor, so half of the cubes start as functions of an output.
        outputs, weights = (network.get_block(parameters, name)[:, :-1] for name in ("output", "layer 0"))
        for index in range(network.layers[0].cube_count // 2):
            perturbation = 0.3 * weights[index] if index >= len(outputs) else 0
            weights[index] = 0.5 * outputs[index % len(outputs)] + perturbation
        objective.update_states(parameters)
        return PreconditionedLbfgs(parameters, prior, random)

    def train_member(self, architecture: Architecture, seed: list[int], context: FitContext) -> list[Member]:
        """Train with early stopping on the held-out samples. Return the checkpoints that improved, the best first."""
        network = self._create_network(architecture)
        objective, held_out = self._create_objective(network, "training"), self._create_objective(network, "held_out")
        optimiser, checkpoints = self._initialise_optimiser(objective, seed), []
        held_out.update_states(optimiser.parameters)
        min_error = progress_error = held_out.update_states(optimiser.parameters)
        # Where a round is cheap, a longer plateau is affordable.
        max_stalled_rounds = MIN_STALLED_ROUNDS * np.clip(
            5e7 / (network.parameter_count * objective.sample_count * network.output_count), 1, 8
        )
        round_count = progress_round = 0
        while round_count - progress_round < (max(max_stalled_rounds, progress_round // 4) if progress_round else 2):
            if context.should_stop():
                break
            optimiser.run_round(objective, context.should_stop)
            round_count, error = round_count + 1, held_out.update_states(optimiser.parameters)
            if error < min_error:
                min_error, parameters = error, optimiser.parameters
                peaks = objective.measure_peaks(parameters)
                checkpoints.append(Member(architecture, network, parameters, peaks, optimiser.prior, round_count))
            if error < 0.99 * progress_error:
                progress_error, progress_round = error, round_count
            status = f"{architecture.name} nlss: round {round_count}, error {min_error**0.5:.3g}"
            context.budget.report_progress(status, 1 - 0.9**round_count)
        return checkpoints[::-1]

    def _run_rounds(
        self, member: Member, optimiser: PreconditionedLbfgs, objective: Objective, count: int, context: FitContext
    ) -> list[Member]:
        """Return the checkpoint of each round, the last first."""
        checkpoints = []
        for index in range(count):
            if context.should_stop():
                break
            context.budget.report_progress(f"nlss: round {index + 1} of {count} on all samples", index / count)
            optimiser.run_round(objective, context.should_stop)
            peaks = objective.measure_peaks(optimiser.parameters)
            checkpoints.append(replace(member, parameters=optimiser.parameters, peaks=peaks, prior=optimiser.prior))
        return checkpoints[::-1]

    def refine_member(self, member: Member, context: FitContext) -> list[Member]:
        """Train `member` for a quarter as many rounds again, on all samples, and return the checkpoints."""
        objective = self._create_objective(member.network, "all")
        objective.update_states(member.parameters)
        optimiser = PreconditionedLbfgs(member.parameters, member.prior, np.random.default_rng(context.seed))
        return self._run_rounds(member, optimiser, objective, max(1, member.round_count // 4), context)

    def retrain_member(self, member: Member, round_count: int, seed: list[int], context: FitContext) -> list[Member]:
        """Train a network like `member` from a new `seed`, on all samples, and return the checkpoints."""
        objective = self._create_objective(member.network, "all")
        return self._run_rounds(member, self._initialise_optimiser(objective, seed), objective, round_count, context)
