"""The result of `verify`."""

from copy import replace
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from vibroc.codegen.formats.overflow import get_accumulation
from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.formats.sections import compute_max_operand
from vibroc.codegen.ir.program import BITS, Linear, Program
from vibroc.codegen.ir.sections import find_section_banks
from vibroc.codegen.quantise.dequantise import ModeDrift
from vibroc.codegen.verify.equality import Equality
from vibroc.core.metrics import Scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Headroom:
    """One affine operation. No input can take its accumulator closer to overflow than `headroom_bits`."""

    layer: str
    rows: int
    operand_bits: int
    result_bits: int
    accumulator_bits: int
    headroom_bits: float


def compute_headroom(program: Program) -> list[Headroom]:
    rows = []
    for op in program.producers.values():
        if isinstance(op, Linear) and get_format(program).is_integer:
            out, accumulation = program.values[op.out], get_accumulation(program, op)
            operand_bits = 8 * op.terms[0].weights.itemsize
            headroom_bits = float(np.floor(accumulation.headroom_bits * 100) / 100)
            rows.append(Headroom(out.layer, out.size, operand_bits, BITS[out.type], accumulation.bits, headroom_bits))
    for bank in find_section_banks(program):
        layer, headroom_bits = program.values[bank.update.out].layer, 31 - np.log2(compute_max_operand(bank))
        rows.append(Headroom(layer, 2 * bank.section_count, 32, 64, 64, float(np.floor(headroom_bits * 100) / 100)))
    return rows


@dataclass(frozen=True, repr=False)
class Verification:
    """Three separate comparisons: C against Python, compiled against float64, and the model against the data."""

    name: str
    format: str
    kernels: str
    equality: Equality
    snr_db: float
    horizon: int | None  # the length of the restarted runs behind `snr_db`, if it is not one free run
    saturated_samples: int
    invalid_samples: int
    scores: Scores | None
    modes: list[ModeDrift]
    _plot_arguments: tuple[Any, ...] = field(compare=False)  # the arguments of plots.plot_quantisation

    @property
    def differing_bits(self) -> int:
        return self.equality.differing_bits

    def plot(self) -> Figure:
        """Plot the quantisation noise spectrum, and each affine operation's headroom."""
        from vibroc.codegen.verify.plots import plot_quantisation

        return plot_quantisation(*self._plot_arguments)

    def as_dict(self) -> dict[str, Any]:
        fields = asdict(replace(self, _plot_arguments=()))
        del fields["_plot_arguments"]
        return fields.pop("equality") | fields

    def __repr__(self) -> str:
        comparison = self.equality
        runs = f"runs restarted every {self.horizon} samples" if self.horizon else "a free run"
        lines = [
            f"{self.name} ({self.format}, {self.kernels} kernels)",
            f"  C against Python:    {comparison.differing_bits} of {comparison.compared_bits:,} bits differ "
            f"({comparison.samples:,} samples and {comparison.stress_samples:,} stress vectors; outputs and states)",
            f"  {self.format + ' against float:':<20} {self.snr_db:.1f} dB over {runs}; "
            f"{self.saturated_samples:,} samples saturated",
            f"  model against data:  {self.scores or 'no measured outputs were given'}",
        ]
        lines += [
            f"  mode at {mode.frequency_hz:9.6g} Hz, {mode.damping:7.3%} damping: rounding moves its frequency by "
            f"{mode.frequency_drift:+.1e} and its damping by {mode.damping_drift:+.1e}"
            for mode in self.modes
        ]
        return "\n".join(lines)
