"""A few modes with polynomial stiffness, for structures that are too nonlinear to start from a linear fit."""

import numpy as np
from scipy import signal

from vibroc.codegen.model.fit_info import FitInfo
from vibroc.core.budget import TimeBudget
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array
from vibroc.identify.context import FitContext, FitResult
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.cubic.equation import Equation
from vibroc.identify.families.cubic.shooting import MultipleShootingProblem, select_segments
from vibroc.identify.families.training_data import find_training_spans

MAX_SAMPLES = 12_000
MAX_SEGMENT_LENGTH = 512
MIN_SEGMENT_LENGTH = 16
MAX_MODES = 4
MAX_RATE = 1.2  # radians a sample; above it one Runge-Kutta step a sample is inaccurate
# A new mode's rate relative to the residual's dominant frequency, and the segments to one of its periods.
INITIAL_GUESSES = ((1, 2), (1.5, 4), (0.7, 1), (2.5, 2))
MIN_NOISE_POWER = 1e-6  # of the signal's; on noise-free data, further modes would fit the integration error
MAX_ERROR_RATIO = 0.5  # a further mode must multiply the mean square error by less than this


def _find_dominant_component(residuals: Array) -> tuple[float, Array]:
    """Return the angular frequency with most power in `residuals`, and its shape in the outputs."""
    windowed = (residuals - residuals.mean(axis=0)) * np.hanning(len(residuals))[:, None, None]
    spectrum = np.fft.rfft(windowed, 4 * MAX_SEGMENT_LENGTH, axis=0)
    line = 1 + int(np.sum(np.abs(spectrum[1:]) ** 2, axis=(1, 2)).argmax())
    shape = np.linalg.svd(spectrum[line], full_matrices=False)[0][:, 0]
    shape = shape * np.exp(-1j * np.angle(shape[0]))
    return 2 * np.pi * line / (4 * MAX_SEGMENT_LENGTH), np.c_[shape.real, shape.imag] * residuals.std()


def _is_converged(problem: MultipleShootingProblem) -> bool:
    """Return whether the residuals are white noise, or smaller than any sensor's noise."""
    residuals, error = problem.residuals, problem.mean_square_error
    return error < MIN_NOISE_POWER or bool(np.mean(residuals[1:] * residuals[:-1]) < 0.1 * error)


def _is_improvement(new: MultipleShootingProblem, old: MultipleShootingProblem, error_ratio: float) -> bool:
    return (new.segment_length, error_ratio * old.mean_square_error) > (old.segment_length, new.mean_square_error)


def _add_mode(
    problem: MultipleShootingProblem, max_length: int, budget: TimeBudget, rate_scale: float, segments_per_period: int
) -> MultipleShootingProblem:
    """Return `problem` with one more mode, fitted on short segments first and then on segments of doubling length."""
    rate, output_shape = _find_dominant_component(problem.residuals)
    equation = problem.equation.add_mode(min(rate_scale * rate, MAX_RATE), output_shape)
    period = int(min(2 ** np.round(np.log2(2 * np.pi / equation.rates.max())), max_length))
    problem = problem.resize_segments(max(MIN_SEGMENT_LENGTH, period // segments_per_period))
    state_count = len(problem.initial_states)
    states = np.insert(problem.initial_states, [state_count // 2, state_count], 0, axis=0)
    problem = MultipleShootingProblem(equation, problem.forcing, problem.y, states)
    problem = problem.minimise_error(2, budget, fit_weights=False).minimise_error(60, budget)
    while problem.segment_length < max_length and not budget.is_expired:
        status = f"cubic: {len(equation.rates)} modes, error {problem.mean_square_error**0.5:.3g}"
        budget.report_progress(status, problem.segment_length / max_length)
        longer = problem.resize_segments(2 * problem.segment_length).minimise_error(20, budget, tolerance=0.03)
        if longer.mean_square_error > np.clip(4 * problem.mean_square_error, 0.05, 0.3):
            break  # the simulation diverges from the recording within a segment
        problem = longer
    return problem


def fit_equation(dataset: Dataset, budget: TimeBudget, order: int) -> MultipleShootingProblem:
    """Add modes, up to `order` poles, for as long as each clearly lowers the error."""
    runs = [(run.u[start:stop], run.y[start:stop]) for run in dataset.runs for start, stop in find_training_spans(run)]
    sample_count = min(*(run.validation_start for run in dataset.runs), 8 * max(len(u) - 1 for u, _ in runs))
    if sample_count < 8 * MIN_SEGMENT_LENGTH:
        raise ModelError(f"'cubic' needs at least {8 * MIN_SEGMENT_LENGTH} training samples in each recording")
    max_length = min(MAX_SEGMENT_LENGTH, 1 << (sample_count // 8).bit_length() - 1)
    forcing, y = select_segments(runs, max_length, MAX_SAMPLES)
    empty = Equation(np.zeros(0), np.zeros((0, forcing.shape[1])), np.zeros((y.shape[1], forcing.shape[1])))
    best = MultipleShootingProblem(empty, forcing, y, np.zeros((0, y.shape[2])))
    for mode_count in range(1, min(order // 2, MAX_MODES) + 1):
        extended = _add_mode(best, max_length, budget, *INITIAL_GUESSES[0])
        for guess in INITIAL_GUESSES[1:]:
            # A first mode that reaches the full segment length needs no restart: a second mode can still correct it.
            is_sufficient = extended.segment_length == max_length and mode_count == 1 < order // 2
            if is_sufficient or _is_converged(extended) or budget.is_expired:
                break
            restart = _add_mode(best, max_length, budget, *guess)
            error_ratio = restart.mean_square_error / extended.mean_square_error
            if restart.segment_length == extended.segment_length and abs(error_ratio - 1) < 0.02:
                break  # two starts reached the same minimum
            extended = restart if _is_improvement(restart, extended, 1) else extended
        if mode_count > 1 and not _is_improvement(extended, best, MAX_ERROR_RATIO):
            break
        best = extended
        if _is_converged(best) or budget.is_expired:
            break
    return best


def describe_segment_errors(dataset: Dataset, residuals: Array) -> FitInfo:
    """`residuals` are scaled, with shape (steps, outputs, segments)."""
    length, error = len(residuals), float(np.sqrt(np.mean(residuals**2)))
    density = signal.welch(residuals, nperseg=min(length, 128), axis=0)[1].mean(axis=2)
    return FitInfo(
        diagnostics=(Diagnostic("segment_error", {"length": length, "error": error}),),
        segment_rmse=tuple((np.sqrt(np.mean(residuals**2, axis=(0, 2))) * dataset.y_scale).tolist()),
        error_spectrum=tuple((density / (density.mean(axis=0) + 1e-300)).max(axis=1).tolist()),
    )


def lower_cubic(dataset: Dataset, problem: MultipleShootingProblem) -> FitResult:
    info = describe_segment_errors(dataset, problem.residuals)
    builder, u = dataset.create_builder()
    peaks = np.abs(problem.features[:, : len(problem.equation.rates)]).max(axis=(0, 2))
    program = dataset.build_program(builder, problem.equation.lower_equation(peaks, builder, u))
    return FitResult(dataset.start_at_equilibrium(program), "cubic", info)


def fit_cubic(dataset: Dataset, context: FitContext, order: int = 6) -> FitResult:
    """`order` is the maximum number of poles: two for each mode, up to four modes."""
    return lower_cubic(dataset, fit_equation(dataset, context.budget, order)).mark_truncation(context.budget)
