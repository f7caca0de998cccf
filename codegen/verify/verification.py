"""Verifies an executable: C against the interpreter, compiled against float64, and the model against data."""

from typing import Any

import numpy as np

from vibroc.codegen.executable import Executable
from vibroc.codegen.ir.program import INPUT_CLIPPED, INPUT_INVALID, SATURATED
from vibroc.codegen.model.system import as_list
from vibroc.codegen.quantise import accuracy
from vibroc.codegen.quantise.dequantise import compute_mode_drift
from vibroc.codegen.verify import equality, stress
from vibroc.codegen.verify.result import Verification
from vibroc.core.errors import DataError
from vibroc.core.metrics import compute_scores
from vibroc.core.recording import Recording


def verify_executable(executable: Executable, data: Any = None) -> Verification:
    """See `Compiled.verify`."""
    program, library, calibration = executable.program, executable.library, executable.calibration
    float_program = executable.model.program
    records: list[Any] = list(calibration.runs) if data is None else as_list(data)
    runs = [executable.get_input_samples(record) for record in records]
    if not all(map(len, runs)):
        raise DataError("there are no samples to verify on")
    comparison = equality.check_equality(program, library.trace, runs)
    comparison.raise_on_failure()
    if executable.source.batch:
        for run in (*runs, stress.generate_inputs(program, 256)):
            library.check_batches(run)
    finite_runs = [np.where(np.isfinite(run), run, program.operating_point) for run in runs]
    trials = accuracy.create_trials(float_program, calibration, finite_runs)
    y, flags = map(np.concatenate, zip(*(library.run(library.create_state(), run) for run in runs)))
    scores = None
    if all(isinstance(record, Recording) for record in records):
        scores = compute_scores(np.concatenate([executable.get_measured_outputs(record) for record in records]), y)
    # Where errors never decay, only a short run shows the rounding error alone.
    plot_length = min(len(runs[0]), calibration.horizon or max(256, int(2e9) // (program.multiply_adds + 1)))
    return Verification(
        name=executable.name,
        format=program.format,
        kernels=library.kernels,
        equality=comparison,
        snr_db=accuracy.to_snr_db(accuracy.measure_noise_ratio(trials, executable.simulate_from_float_state)),
        horizon=calibration.horizon,
        saturated_samples=int(np.count_nonzero(flags & (INPUT_CLIPPED | SATURATED))),
        invalid_samples=int(np.count_nonzero(flags & INPUT_INVALID)),
        scores=scores,
        modes=compute_mode_drift(float_program, program),
        _plot_arguments=(float_program, program, calibration, finite_runs[0][:plot_length], y[:plot_length]),
    )
