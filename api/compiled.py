"""`vibroc.compile`: the compiler's result, with its verification, export and python-control adapter."""

from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from vibroc.codegen.compiler import compile_model
from vibroc.codegen.executable import Executable
from vibroc.codegen.export.boards import find_board
from vibroc.codegen.export.cost import Estimate, estimate_cost, list_exact_formats
from vibroc.codegen.export.cycles import estimate_cycles
from vibroc.codegen.export.directory import read_export
from vibroc.codegen.export.exporter import export_executable
from vibroc.codegen.export.targets.registry import create_target_config
from vibroc.codegen.export.targets.rtlib import Channels
from vibroc.codegen.ir.program import INPUT
from vibroc.codegen.model.model import Model
from vibroc.codegen.quantise.costs import FPU_COSTS, VECTOR_COSTS
from vibroc.codegen.verify.reference import run_reference
from vibroc.codegen.verify.result import Headroom, Verification, compute_headroom
from vibroc.codegen.verify.verification import verify_executable
from vibroc.core.atomic_write import PathLike
from vibroc.core.errors import AccuracyError, DataError, ModelError
from vibroc.core.signals import Array

if TYPE_CHECKING:
    import control

MAX_GENERATED_VALUES = 1 << 27


class Compiled(Executable):
    """The C of a model, called through cffi. `step` and `reset` keep a state; a copy or a pickle has its own.

    Attributes
    ----------
    snr_db : float
        Compiled against float64, on the calibration input.
    saturated_samples, invalid_samples : int
        In the latest `simulate`, or in the steps since `reset`, whichever came last.
    """

    @classmethod
    def from_export(cls, directory: PathLike) -> Self:
        """Build the program in an exported directory again."""
        export = read_export(directory)
        return cls(export.model, export.program, export.name, export.manifest.snr_db)

    @property
    def headroom(self) -> list[Headroom]:
        """For each affine operation, its word lengths and its proved distance from overflow."""
        return compute_headroom(self.program)

    def reference(self, u: Any, start: Any = None, **settings: Any) -> Array:
        """Return the interpreter's free run. `simulate` gives the same bits for the same arguments."""
        return run_reference(self, u, start, **settings)

    def verify(self, data: Any = None) -> Verification:
        """Check the C on recordings or inputs (by default the calibration input) and on stress vectors.

        Raises `VerificationError` if one bit of an output or a state differs from the interpreter's.
        """
        return verify_executable(self, data)

    def generate_samples(self, sample_count: int | None = None, stop: bool = False) -> Array:
        """Return an excitation generator's output at `level` 1, which begins with its soft start.

        `sample_count` defaults to the advised duration. With `stop`, the last samples ramp down to zero.
        """
        if (info := self.model.excitation_info) is None:
            raise ModelError(f"this {self.model.kind} model generates no signal: compile one from design_excitation")
        count = round(info.duration / self.dt) if sample_count is None else sample_count
        if not isinstance(count, Integral) or not 1 <= int(count) * len(self.outputs) <= MAX_GENERATED_VALUES:
            raise DataError(
                f"sample_count must be from 1 to {MAX_GENERATED_VALUES // len(self.outputs)}, not {count!r}"
            )
        stop_index = count - round(info.ramp_time / self.dt) - 2 if stop else count
        return self.simulate(1.0 * (np.arange(count) < stop_index))

    def save_samples(self, path: PathLike, sample_count: int | None = None) -> None:
        """Write `generate_samples(sample_count, stop=True)` as a CSV, MAT or WAV file."""
        from vibroc.identify.io.writer import write_signals

        write_signals(path, self.generate_samples(sample_count, stop=True), self.outputs, self.dt)

    def estimate(self, board: str, clock_mhz: float | None = None) -> Estimate:
        """Estimate the cost of one step on a dSPACE board, and its time relative to the sample period."""
        return estimate_cost(
            self.program, self.source, self.calibration.value_ranges[INPUT], find_board(board, clock_mhz)
        )

    def export(
        self,
        folder: PathLike,
        target: str = "c",
        board: str | None = None,
        *,
        clock_mhz: float | None = None,
        force: bool = False,
        adc: Channels | None = None,
        dac: Channels | None = None,
        excitation: Model | Compiled | None = None,
    ) -> Path:
        """Write a directory that builds without Python: the C, its self-test, a wrapper for the target and a README.

        Parameters
        ----------
        target
            "c", "simulink", "rtlib", "fmu" (FMI 2.0) or "fmu3".
        board, clock_mhz
            As in `estimate`. A model that cannot fit the board is refused, unless `force` is true.
        adc, dac
            For "rtlib", each input and output by name: (channel, units per volt), and perhaps its value at 0 V.
            For an excitation generator, `adc` names the sensors to capture.
        excitation
            For a controller's "rtlib" application, a generator from `design_excitation` to play at `excitation_level`.
        """
        generator_model = excitation.model if isinstance(excitation, Compiled) else excitation
        config = create_target_config(self, self.name, target, board, clock_mhz, adc, dac, generator_model)
        generator = compile(excitation) if isinstance(excitation, Model) else excitation
        return export_executable(folder, self, config, force, generator)

    def to_control(self) -> control.NonlinearIOSystem:
        """Return the C as a discrete python-control system with named signals. Its zero state is rest."""
        from vibroc.sim.adapter import CompiledSystem

        return CompiledSystem(self)


def compile(
    model: Model,
    calibration: Any = None,
    name: str = "model",
    format: str | None = None,
    min_snr_db: float | None = None,
    vector: bool = True,
    board: str | None = None,
) -> Compiled:
    """Quantise a model, generate its C, and build that for this machine.

    Parameters
    ----------
    model
        From `fit`, `convert`, `damp` or `load`.
    calibration
        Typical input: a recording, an array, or a list of them. A fitted model needs none.
    name
        The prefix of every C name.
    format
        "fixed", "float32" or "float64". The default is "fixed", unless a `board` is given.
    min_snr_db
        The minimum accuracy against the float64 model: by default 80 for a linear state-space model and 60
        for any other. Lower is faster. If it cannot be met, `AccuracyError` names the layer.
    vector
        False runs the plain C kernels here. The source and the results are the same either way.
    board
        Unless `format` is given, chooses the one with the fewest estimated cycles that is exact on this board.
        Word lengths are chosen by their cost on its CPU.
    """
    profile = None if board is None else find_board(board)
    costs = FPU_COSTS if profile and profile.cpu.has_fpu_sums else VECTOR_COSTS
    if format is not None or profile is None or not isinstance(model, Model):
        return compile_model(
            Compiled, model, calibration, name, "fixed" if format is None else format, min_snr_db, vector, costs
        )
    candidates, errors = [], []
    for exact_format in list_exact_formats(model.program, profile):
        try:
            candidates.append(
                compile_model(Compiled, model, calibration, name, exact_format, min_snr_db, vector, costs)
            )
        except AccuracyError as error:
            errors.append(error)
    if not candidates:
        raise errors[0]
    return min(candidates, key=lambda candidate: estimate_cycles(candidate.program, profile))
