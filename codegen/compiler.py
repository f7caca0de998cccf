"""The compiler's driver: calibrate, quantise, emit and build."""

from dataclasses import replace
from typing import Any

import numpy as np

from vibroc.codegen.emit.text import to_identifier
from vibroc.codegen.executable import Executable
from vibroc.codegen.formats.registry import parse_format
from vibroc.codegen.ir.program import Program
from vibroc.codegen.model.model import Model
from vibroc.codegen.model.system import as_list
from vibroc.codegen.quantisation_cache import Quantisation, get_or_compute
from vibroc.codegen.quantise import accuracy, search
from vibroc.codegen.quantise.costs import VECTOR_COSTS, OperationCosts
from vibroc.codegen.runtime.toolchain import find_compiler
from vibroc.core.errors import AccuracyError, DataError, ModelError

STATE_SPACE_SNR_DB = 80.0


def compile_model[Result: Executable](
    result_type: type[Result],
    model: Model,
    calibration_data: Any = None,
    name: str = "model",
    format: str = "fixed",
    min_snr_db: float | None = None,
    vector: bool = True,
    costs: OperationCosts = VECTOR_COSTS,
) -> Result:
    """Return `model` as a built executable of `result_type`.

    `costs` are those of the target CPU. `vibroc.compile` documents the other parameters.
    """
    if not isinstance(model, Model):
        raise ModelError(f"cannot compile a {type(model).__name__}: pass it through vibroc.convert first")
    number_format = parse_format(format)
    if min_snr_db is not None and not np.isfinite(min_snr_db):
        raise DataError(f"min_snr_db must be a finite number, not {min_snr_db}")
    if min_snr_db is None and model.kind == "state-space" and not model.program.recurrent:
        min_snr_db = STATE_SPACE_SNR_DB  # an FIR filter has no feedback, so its program looks like a regression
    find_compiler()
    if calibration_data is not None:
        model = model.adopt_signal_names(calibration_data)
        runs, ranges = [model.get_input_samples(run) for run in as_list(calibration_data)], None
    elif model.calibration is not None:
        runs, ranges = list(model.calibration.recorded_runs), replace(model.calibration, recorded_runs=())
    else:
        raise ModelError("this model has no signal ranges: give a typical input as calibration")
    name = to_identifier(name)
    builds: dict[Program, Result] = {}

    def quantise_model() -> Quantisation:
        calibrated = model if ranges else model.calibrated(runs)
        assert calibrated.calibration is not None

        def build_simulator(program: Program) -> accuracy.Simulator:
            builds[program] = result_type(calibrated, program, name, np.nan, vector)
            return builds[program].simulate_from_float_state

        program, snr_db = search.quantise_program(
            model.program, calibrated.calibration, min_snr_db, number_format, build_simulator, costs
        )
        builds[program].snr_db = snr_db
        return Quantisation(calibrated.calibration, program, snr_db)

    try:
        result = get_or_compute([model.program, ranges, format, min_snr_db, costs], runs, quantise_model)
    except AccuracyError:
        # Ranges that also cover a remote operating point leave too few bits, so start at the mean input instead.
        inputs = list(ranges.runs) if ranges and not runs else runs
        if (centred := accuracy.centre_operating_point(model.program, inputs)) is None:
            raise
        return compile_model(
            result_type, replace(model, program=centred), inputs, name, format, min_snr_db, vector, costs
        )
    if result.program in builds:
        return builds[result.program]
    calibrated = model if ranges else replace(model, calibration=result.calibration)
    return result_type(calibrated, result.program, name, result.snr_db, vector)
