"""The Hammerstein-Wiener model y = g(G(z) f(u)), where f and g act on each channel separately.

It has no nonlinearity in a feedback path. With stable poles it therefore has one equilibrium for each constant input,
reaches it from every state, and has a bounded output for a bounded input.
"""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass

import numpy as np

from vibroc.codegen.ir.program import Program, Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.lowering.state_space import add_state_space
from vibroc.core.signals import Array
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.blocks.spline import Spline
from vibroc.identify.families.modal.fit import LinearFit
from vibroc.identify.families.training_data import simulate_scaled

type Splines = tuple[Spline, ...]  # one for each channel, or none for the identity


def apply_splines(splines: Splines, x: Array) -> Array:
    return np.column_stack([spline.compute_values(column) for spline, column in zip(splines, x.T)]) if splines else x


def _lower_splines(splines: Splines, builder: Builder, x: Ref, layer: str) -> Ref:
    if not splines:
        return x
    builder.layer = layer
    channels = [spline.lower_spline(builder, x.slice_elements(index, 1)) for index, spline in enumerate(splines)]
    terms = [(np.outer(unit, row), ref) for unit, (parts, _) in zip(np.eye(x.size), channels) for row, ref in parts]
    return builder.add_linear(terms, [bias for _, bias in channels])


@dataclass(frozen=True, eq=False)
class BlockModel:
    """Between scaled signals. With no splines it is the linear fit."""

    linear: LinearFit
    input_splines: Splines = ()
    output_splines: Splines = ()

    @property
    def name(self) -> str:
        parts = [
            name for name, splines in (("Hammerstein", self.input_splines), ("Wiener", self.output_splines)) if splines
        ]
        knot_count = max((len(spline.knots) for spline in self.input_splines + self.output_splines), default=0)
        return f"{'-'.join(parts)} nlss of {knot_count} knots" if parts else "modal"

    def _add_linear_dynamics(self, builder: Builder, v: Ref) -> Ref:
        z = add_state_space(builder, self.linear.form, self.linear.d, builder.add_delay(v, self.linear.delay))
        return builder.add_linear([(1.0, z)], self.linear.offset)

    def build_program(self, dataset: Dataset, add_dynamics: Callable[[Builder, Ref], Ref] | None = None) -> Program:
        """`add_dynamics` replaces G(z): it adds a model of `get_inner_dataset` to the program."""
        builder, u = dataset.create_builder()
        v = _lower_splines(self.input_splines, builder, u, "input nonlinearity")
        z = (add_dynamics or self._add_linear_dynamics)(builder, v)
        y = _lower_splines(self.output_splines, builder, z, "output nonlinearity")
        return dataset.start_at_equilibrium(dataset.build_program(builder, y))

    def remove_mean_error(self, dataset: Dataset) -> BlockModel:
        """Return this model with its offset lowered by its mean error on the samples that are not held out."""
        program = self.build_program(dataset)
        errors = np.concatenate([dataset.compute_errors(program, run)[~run.held_out] for run in dataset.runs])
        return replace(self, linear=replace(self.linear, offset=self.linear.offset - errors.mean(axis=0)))

    def simulate_inner_signals(self, dataset: Dataset) -> tuple[list[Array], list[Array]]:
        """Return the input and the output of G(z) on each run."""
        program = self.linear.to_program(dataset)
        inputs = [apply_splines(self.input_splines, run.u) for run in dataset.runs]
        return inputs, [simulate_scaled(dataset, program, v) for v in inputs]

    def get_inner_dataset(self, dataset: Dataset) -> Dataset:
        """Return the data between the splines: f(u), and y less the nonlinear part of g."""
        inputs, outputs = self.simulate_inner_signals(dataset)
        targets = [run.y + z - apply_splines(self.output_splines, z) for run, z in zip(dataset.runs, outputs)]
        return dataset.replace_signals(inputs, targets)
