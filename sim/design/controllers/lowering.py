"""The construction of a controller's program, which ends in the command limits."""

from copy import replace
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from vibroc.codegen.formats.validation import validate_program
from vibroc.codegen.ir.program import Clamp, Linear, Program, Ref, Term, Value
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.lowering.state_space import ModalStates
from vibroc.codegen.passes.simplify import simplify_program
from vibroc.core.lti import Matrices
from vibroc.core.modal_form import to_modal_form
from vibroc.core.signals import Array
from vibroc.sim.design.plant_set import PlantSet

MIN_SETTLING_RATE = 1e-4  # per sample; a slower pole is treated as an integrator


@dataclass(frozen=True, eq=False)
class LimitedLaw:
    """A linear law between the scaled signals, with its limits and operating point in physical units.

    Attributes
    ----------
    back_calculation
        The gain that feeds the limited minus the unlimited command back to the state.
    equilibrium
        The measurements at which the command is zero.
    """

    matrices: Matrices
    back_calculation: Array
    limits: tuple[Array, Array]
    equilibrium: Array


@dataclass(frozen=True, eq=False)
class Network:
    """Adds `output_weights @ (tanh(z) - z)` to the scaled command, for z = `input_weights` @ (states, measurements).

    Its derivative at the equilibrium is zero, so the linear law alone acts on small vibrations.
    """

    input_weights: Array
    output_weights: Array


@dataclass(frozen=True, eq=False)
class LoweredLaw:
    """A controller's program before simplification.

    Attributes
    ----------
    network_terms
        The terms that hold a network's input weights, and then its output weights.
    command_weights
        The linear law's scaled command from the program's states and the scaled measurements.
    """

    program: Program
    network_terms: tuple[Term, ...]
    command_weights: Array

    def simplify_program(self) -> Program:
        return validate_program(simplify_program(self.program))


def compute_back_calculation(controller: Matrices) -> Array:
    """Return an anti-windup gain for a controller whose state would not settle by itself, and zeros otherwise."""
    a, _, c, _ = controller
    if np.abs(np.linalg.eigvals(a)).max(initial=0) <= 1 - MIN_SETTLING_RATE:
        return np.zeros(c.T.shape)
    covariance = linalg.solve_discrete_are(a.T, c.T, 1e-2 * np.eye(len(a)) / np.sum(c**2), np.eye(len(c)))
    return np.asarray(a @ covariance @ c.T @ np.linalg.inv(np.eye(len(c)) + c @ covariance @ c.T))


def lower_controller(
    plants: PlantSet, law: LimitedLaw, network: Network | None = None, reads_all_outputs: bool = False
) -> LoweredLaw:
    """With `reads_all_outputs`, the program's inputs are all of the plant's outputs, as a rollout supplies them."""
    model, sensor_indices = plants.models[0], list(plants.layout.connection.measurement_indices)
    inputs = model.outputs if reads_all_outputs else plants.measurement_signals
    selection = np.eye(len(inputs))[sensor_indices] if reads_all_outputs else np.eye(len(inputs))
    builder, command_scale = Builder(len(inputs)), plants.command_scale[:, None]
    scaling = selection / plants.measurement_scale[:, None] if reads_all_outputs else 1 / plants.measurement_scale
    y = builder.add_linear([(scaling, builder.input)], -law.equilibrium / plants.measurement_scale)
    builder.layer = "filter"
    (a, b, c, d), back = law.matrices, law.back_calculation
    input_matrix = np.hstack([b - back @ d, back / plants.command_scale]) if back.any() else b
    states = ModalStates(builder, to_modal_form(a - back @ c, input_matrix, command_scale * c, cluster_tolerance=0.01))
    terms: list[tuple[ArrayLike, Ref]] = list(states.output_terms)
    if d.any() or not terms:
        terms.append((command_scale * d, y))
    network_values = []
    if network:
        builder.layer = "policy"
        sources = [*(state for _, state in states.output_terms), y]
        blocks = np.split(network.input_weights, np.cumsum([source.size for source in sources[:-1]]), axis=1)
        z = builder.add_linear(list(zip(blocks, sources)))
        activation = builder.add_linear([(1.0, builder.add_lookup("tanh", z)), (-1.0, z)])
        correction = builder.add_linear([(network.output_weights, activation)])
        terms.append((plants.command_scale, correction))
        network_values = [z.name, correction.name]
    builder.layer = "command"
    command = builder.add_clamp(builder.add_linear(terms), *law.limits)
    builder.layer = "filter"
    states.connect_inputs([y, command] if back.any() else [y])
    program = builder.build_program(command, inputs, plants.command_signals, plants.nominal.dt, simplified=False)
    network_ops = [op for op in program.ops if isinstance(op, Linear) and op.out in network_values]
    network_terms = tuple(term for op in network_ops for term in op.terms)
    command_weights = np.hstack([*(np.asarray(weights) / command_scale for weights, _ in states.output_terms), d])
    return LoweredLaw(replace(program, operating_point=law.equilibrium @ selection), network_terms, command_weights)


def append_limits(program: Program, limits: tuple[Array, Array], offset: Array | float = 0.0) -> Program:
    """Return any program with its output plus `offset` clamped to `limits`."""
    size = len(program.outputs)
    unlimited, limited = (f"command_{len(program.values)}{suffix}" for suffix in ("unlimited", "limited"))
    ops = (
        Linear(unlimited, (Term(np.ones(size), Ref(program.output, 0, size)),), np.zeros(size) + offset),
        Clamp(limited, Ref(unlimited, 0, size), *(np.array(limit) for limit in limits)),
    )
    values = program.values | dict.fromkeys((unlimited, limited), Value(size, "command"))
    return validate_program(replace(program, values=values, ops=program.ops + ops, output=limited))
