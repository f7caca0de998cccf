"""Linear state-space systems, in a form whose coefficients can be rounded without moving its poles."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.core.modal_form import ModalForm
from vibroc.core.signals import Array


class ModalStates:
    """The states of a `ModalForm` in a program. They can be read before their input is known."""

    def __init__(self, builder: Builder, form: ModalForm) -> None:
        self._builder = builder
        # Each group of states: its view, its input matrix, and the terms that feed it back.
        self._updates: list[tuple[Ref, Array, list[tuple[ArrayLike, Ref]]]] = []
        self.output_terms: list[tuple[ArrayLike, Ref]] = []
        is_complex = form.poles.imag != 0
        if is_complex.any():
            poles, b, c = form.poles[is_complex], form.b[is_complex], form.c[:, is_complex]
            real, imaginary = builder.add_state(len(poles)), builder.add_state(len(poles))
            self._add_state_group(real, b.real, c.real, [(poles.real, real), (-poles.imag, imaginary)])
            self._add_state_group(imaginary, b.imag, -c.imag, [(poles.imag, real), (poles.real, imaginary)])
        if not is_complex.all():
            real_pole_states = builder.add_state(int((~is_complex).sum()))
            self._add_state_group(
                real_pole_states,
                form.b[~is_complex].real,
                form.c[:, ~is_complex].real,
                [(form.poles[~is_complex].real, real_pole_states)],
            )
        if form.block:
            a, b, c = form.block
            block = builder.add_state(len(a))
            self._add_state_group(block, b, c, [(a, block)])

    def _add_state_group(self, state: Ref, b: Array, c: Array, feedback: list[tuple[ArrayLike, Ref]]) -> None:
        self._updates.append((state, b, feedback))
        self.output_terms.append((c, state))

    def connect_inputs(self, sources: Sequence[Ref]) -> None:
        """Update the states from the concatenation of `sources`. One more column of b is a bias."""
        ends = np.cumsum([source.size for source in sources])
        for state, b, feedback in self._updates:
            *parts, bias = np.split(b, ends, axis=1)
            self._builder.set_next_state(
                state, self._builder.add_linear([*feedback, *zip(parts, sources)], bias.sum(axis=1))
            )


def add_state_space(builder: Builder, form: ModalForm, d: Array, u: Ref) -> Ref:
    """Add the system, and return its output for the input `u`."""
    builder.layer = "modes"
    states = ModalStates(builder, form)
    builder.layer = "output"
    y = builder.add_linear([*states.output_terms, *([(d, u)] if d.any() or not states.output_terms else [])])
    builder.layer = "modes"
    states.connect_inputs([u])
    return y
