"""The inputs of a target, and the rendering of its templates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from vibroc.codegen.emit.source import Source
from vibroc.codegen.emit.text import apply_prefix, format_literal, render_template
from vibroc.codegen.export.ports import PortList, list_ports
from vibroc.codegen.ir.program import Program
from vibroc.codegen.model.model import Model
from vibroc.codegen.verify.equality import Tracer
from vibroc.core.signals import Array


@dataclass(frozen=True, eq=False)
class ExportContext:
    model: Model
    program: Program  # quantised
    source: Source
    sources: dict[str, str]  # the model's C and its self-test
    golden_vectors: tuple[Array, Array, Array]  # the self-test's inputs, outputs and flags
    tracer: Tracer  # runs the C
    generator: ExportContext | None = None  # of the excitation that the application plays

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def golden_inputs(self) -> Array:
        return self.golden_vectors[0]

    @property
    def value_ranges(self) -> dict[str, Array]:
        """Rows 0 and 1 are the minimum and the maximum of each value in calibration."""
        assert self.model.calibration is not None
        return self.model.calibration.value_ranges

    @cached_property
    def ports(self) -> PortList:
        return list_ports(self.program)

    def render_template(self, template: str, **variables: Any) -> str:
        """Render a template of csrc/targets. In C, the model's name replaces the `vb_` prefix."""
        defaults = {"name": self.name, "ports": self.ports, "dt": format_literal(self.program.dt)}
        defaults |= {"generator": self.generator, "waveform": (self.generator or self).model.excitation_info}
        text = render_template(f"targets/{template}", **defaults | variables)
        return apply_prefix(text, self.name) if template.endswith((".c", ".h")) else text
