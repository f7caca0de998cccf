"""The arguments of `convert` that the importers share."""

from dataclasses import dataclass

from vibroc.codegen.ir.program import Program, Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.core.errors import DataError
from vibroc.core.signals import make_signals


@dataclass(frozen=True)
class ImportRequest:
    dt: float | None
    window: int | None
    input_count: int | None
    output_count: int | None
    layout: str | None

    def require_sample_time(self) -> float:
        if self.dt is None:
            raise DataError("this model has no sample time of its own: give dt")
        return self.dt

    def build_program(self, builder: Builder, y: Ref) -> Program:
        """Return the program with output `y` and default signal names."""
        inputs, outputs = make_signals(None, builder.input.size, "u"), make_signals(None, y.size, "y")
        return builder.build_program(y, inputs, outputs, self.require_sample_time())
