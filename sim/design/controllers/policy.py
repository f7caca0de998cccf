"""Training of a network beside a linear law, by gradient descent through the model under the command limits."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from vibroc import csrc
from vibroc.codegen.ir.program import Program
from vibroc.codegen.model.system import as_list
from vibroc.codegen.runtime.toolchain import FFI, load_library
from vibroc.codegen.runtime.virtual_machine import VirtualMachine
from vibroc.core.budget import TimeBudget
from vibroc.core.errors import DataError, ModelError
from vibroc.core.optimise import Adam
from vibroc.core.signals import Array, require_finite
from vibroc.sim.design.controllers.lowering import LimitedLaw, Network, lower_controller
from vibroc.sim.design.plant_set import PlantSet

UNIT_COUNT = 16
MAX_FEATURE_COUNT = 24
TRAINING_CYCLES = 5  # of the highest peak, in one rollout
# A validation rollout is long enough to show an oscillation that grows as slowly as the highest peak decays.
MIN_VALIDATION_CYCLES = 40
VALIDATION_TIME_CONSTANTS = 12
MAX_ROLLOUT_STEPS = 8000
ITERATION_COUNT = 250
BATCH_SIZE = 6
# Otherwise a training rollout continues the previous one, so that the network meets the states that it causes itself.
RESTART_PROBABILITY = 0.25
VALIDATION_SIZE = 12
FEATURE_ROLLOUT_COUNT = 24
VALIDATION_INTERVAL = 10
LEARNING_RATE = 0.02
MIN_IMPROVEMENT = 0.01  # of the log mean cost over the linear law
FFI.cdef("double rollout(void *, void *, void *, int, void *, void *, void *, int, double, void *, void *);")


class Rollout(NamedTuple):
    """The initial states, and a disturbance that repeats from sample `start`."""

    plant_state: Array
    controller_state: Array | float
    disturbance: Array
    start: int


@cache
def _load_rollout_library() -> Any:
    sources = {name: csrc.read_source(f"host/{name}") for name in ("reverse.c", "float64.c")}
    return load_library(sources, "reverse.c", ["-O3", "-lm"])


class RolloutSampler:
    """Segments of the disturbance. In each, the controller starts while the uncontrolled structure vibrates."""

    def __init__(self, plants: PlantSet, controller: Program, runs: Sequence[Array], cycle_count: float) -> None:
        model, self._layout = plants.models[0], plants.layout
        self._plant, self.controller = VirtualMachine(model.program), VirtualMachine(controller)
        self._equilibrium = model.simulate(model.program.operating_point[None])[0]
        sensor_indices = list(plants.layout.connection.measurement_indices)
        self._equilibrium[sensor_indices] = controller.operating_point[sensor_indices]
        period = 2 * np.pi / max(plants.nominal.resonances, key=lambda mode: mode.peak).angle
        self.step_count = int(min(cycle_count * period, MAX_ROLLOUT_STEPS))
        self.discount = float(np.exp(-1 / period))
        self._rollouts, outputs = [], []
        for u in runs:
            state, stride = model.program.initial_state, max(1, min(self.step_count, len(u) // 2) // 50, len(u) // 1000)
            for start in range(0, max(len(u) - self.step_count, len(u) // 2) + 1, stride):
                self._rollouts.append(Rollout(state, 0.0, u, start))
                state, y = self._plant(u[start : start + stride], state)
                outputs.append(y)
        is_performance = np.isin(np.arange(len(model.outputs)), plants.layout.performance_indices)
        output_weights = is_performance / np.maximum(np.concatenate(outputs).var(axis=0), 1e-300)
        # Late samples have the largest weight, because the steady state matters more than the transient.
        self._weights = np.linspace(0, 2, self.step_count)[:, None] ** 2 / self.step_count * output_weights
        self._row_size = self._plant.machine.size + self.controller.machine.size + len(controller.outputs)
        self._tape = np.zeros((self.step_count + 1) * self._row_size + len(model.outputs))

    def draw_rollouts(self, count: int, random: np.random.Generator) -> list[Rollout]:
        """Every second rollout starts from the state of another, as after a sudden change of the disturbance."""
        indices = random.integers(len(self._rollouts), size=(count, 2))
        indices[::2, 0] = indices[::2, 1]
        return [
            self._rollouts[input_index]._replace(plant_state=self._rollouts[state_index].plant_state)
            for state_index, input_index in indices
        ]

    def compute_cost(self, rollout: Rollout, gradient: Array | None = None) -> float:
        """Return the weighted mean square output. Its gradient by the controller's constants is added to `gradient`."""
        self._plant.state[:], self.controller.state[:], self._tape[:] = rollout.plant_state, rollout.controller_state, 0
        disturbance = rollout.disturbance.take(rollout.start + np.arange(self.step_count), axis=0, mode="wrap")
        control_indices = np.array(self._layout.connection.control_indices, np.intc)
        arrays = control_indices, disturbance, self._weights, self._equilibrium, self._tape
        indices, u, weights, equilibrium, tape = map(FFI.from_buffer, arrays)
        gradient_buffer = FFI.NULL if gradient is None else FFI.from_buffer(gradient)
        machines, timing = (self._plant.machine, self.controller.machine), (self.step_count, self.discount)
        library, delay = _load_rollout_library(), int(self._layout.delay)
        return float(
            library.rollout(*machines, indices, delay, u, weights, equilibrium, *timing, tape, gradient_buffer)
        )

    def continue_rollout(self, latest: Rollout) -> Rollout:
        """Return the rollout that starts where `latest`, the argument of the last `compute_cost`, ended."""
        start = (latest.start + self.step_count) % len(latest.disturbance)
        return Rollout(self._plant.state.copy(), self.controller.state.copy(), latest.disturbance, start)

    def get_controller_signals(self) -> tuple[Array, Array]:
        """Return the plant's output deviations and the controller's states at each step of the latest rollout."""
        rows = self._tape[: self.step_count * self._row_size].reshape(self.step_count, -1)[
            :, self._plant.machine.size :
        ]
        y, states, _ = np.split(rows.copy(), np.cumsum([len(self._equilibrium), self.controller.state.size]), axis=1)
        return y - self._equilibrium, states


def get_training_runs(plants: PlantSet, disturbance: Any) -> list[Array]:
    """Return the inputs that a policy is trained against, after checking that the loop can be simulated."""
    model, layout = plants.models[0], plants.layout
    if layout.rate_ratio > 1 or layout.delay < 1 or layout.delay % 1 or layout.antialias or model.program.loops:
        raise ModelError(
            "a policy is trained at the model's own rate, with no antialias and a whole delay of at least 1"
        )
    if max(layout.connection.measurement_indices) >= len(model.outputs):
        raise ModelError("a policy cannot read a measured disturbance: sensors must be outputs of the model")
    if disturbance is not None:
        runs = [model.get_input_samples(run) for run in as_list(disturbance)]
    elif model.calibration:
        runs = list(model.calibration.runs)
    else:
        raise DataError("disturbance is required: the model has no calibration input to train a policy against")
    for run in runs:
        require_finite(run, model.inputs)
    if min(map(len, runs)) < 64:
        raise DataError(f"each disturbance needs at least 64 samples, not {min(map(len, runs))}")
    return runs


def _compute_whitening_basis(features: Array) -> Array:
    """Return rows that map `features` to their main principal components, with about unit variance."""
    scale = features.std(axis=0).clip(1e-150)
    _, singular_values, directions = np.linalg.svd(features / scale / len(features) ** 0.5, full_matrices=False)
    return np.asarray(directions / (singular_values[:, None] + 0.03 * singular_values[0]) / scale)[:MAX_FEATURE_COUNT]


def train_policy(plants: PlantSet, law: LimitedLaw, runs: Sequence[Array], budget: TimeBudget) -> Network | None:
    """Return the network with the lowest cost on validation rollouts, or None if none improves on the linear law."""
    command_count, measurement_count = law.matrices[3].shape
    signal_count = len(law.matrices[0]) + measurement_count
    zero_network = Network(np.zeros((UNIT_COUNT, signal_count)), np.zeros((command_count, UNIT_COUNT)))
    lowered, random = lower_controller(plants, law, zero_network, reads_all_outputs=True), np.random.default_rng(0)
    damping = max(plants.nominal.resonances, key=lambda mode: mode.peak).damping
    validation_cycles = max(MIN_VALIDATION_CYCLES, VALIDATION_TIME_CONSTANTS / (2 * np.pi * damping))
    sampler, validator = (
        RolloutSampler(plants, lowered.program, runs, cycles) for cycles in (TRAINING_CYCLES, validation_cycles)
    )
    weight_indices = np.concatenate([np.r_[sampler.controller.weights[term]] for term in lowered.network_terms])
    validation, features = validator.draw_rollouts(VALIDATION_SIZE, random), []
    for rollout in sampler.draw_rollouts(FEATURE_ROLLOUT_COUNT, random):
        sampler.compute_cost(rollout)
        y, states = sampler.get_controller_signals()
        features.append(
            np.c_[states, y[:, list(plants.layout.connection.measurement_indices)] / plants.measurement_scale]
        )
    basis = _compute_whitening_basis(np.concatenate(features))
    # The network's output has the size of the unlimited linear command, so that it can act in saturation.
    linear_command = np.concatenate(features) @ lowered.command_weights.T
    output_scale = np.maximum(linear_command.std(axis=0), 1)[:, None]
    input_size = UNIT_COUNT * len(basis)
    parameters = np.r_[random.normal(size=input_size) / len(basis) ** 0.5, np.zeros(command_count * UNIT_COUNT)]

    def load_network() -> Network:
        input_weights = parameters[:input_size].reshape(UNIT_COUNT, -1) @ basis
        network = Network(input_weights, output_scale * parameters[input_size:].reshape(command_count, -1))
        sampler.controller.constants[weight_indices] = np.r_[input_weights.T.ravel(), network.output_weights.T.ravel()]
        return network

    def compute_unit_gradient(rollout: Rollout) -> Array:
        """The gradients of chaotic rollouts differ by orders of magnitude, so each is normalised."""
        sampler.compute_cost(rollout, by_constants := np.zeros(len(sampler.controller.constants)))
        by_inputs, by_outputs = np.split(by_constants[weight_indices], [UNIT_COUNT * signal_count])
        by_inputs, by_outputs = by_inputs.reshape(-1, UNIT_COUNT).T, by_outputs.reshape(UNIT_COUNT, -1).T
        gradient = np.r_[(by_inputs @ basis.T).ravel(), (output_scale * by_outputs).ravel()]
        return np.asarray(np.nan_to_num(gradient / (np.linalg.norm(gradient) + 1e-300)))

    def compute_validation_cost() -> float:
        validator.controller.constants[:] = sampler.controller.constants
        return float(np.log(np.mean([validator.compute_cost(rollout) for rollout in validation])))

    linear_cost, adam = compute_validation_cost(), Adam(len(parameters))
    best_network, best_cost = None, linear_cost - MIN_IMPROVEMENT
    load_network()
    continued: dict[int, Rollout] = {}
    for iteration in range(ITERATION_COUNT):
        gradient = np.zeros(len(parameters))
        for index, fresh in enumerate(sampler.draw_rollouts(BATCH_SIZE, random)):
            rollout = fresh if random.random() < RESTART_PROBABILITY or not iteration else continued[index]
            gradient += compute_unit_gradient(rollout)
            continued[index] = sampler.continue_rollout(rollout)
        parameters += adam.compute_step(gradient, LEARNING_RATE * (1 - iteration / ITERATION_COUNT))
        network = load_network()
        if (iteration + 1) % VALIDATION_INTERVAL == 0:
            if (cost := compute_validation_cost()) < best_cost:
                best_network, best_cost = network, cost
            gain_db = 10 / np.log(10) * (linear_cost - best_cost)
            budget.report_progress(f"training the policy: {gain_db:.1f} dB gained", iteration / ITERATION_COUNT)
            if budget.is_expired:
                break
    return best_network
