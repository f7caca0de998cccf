"""Recordings made under feedback, where the disturbances reach the input and bias a direct fit."""

from collections.abc import Sequence
from copy import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vibroc.codegen.model.fit_info import FitInfo
from vibroc.core.errors import DataError
from vibroc.core.signals import Array
from vibroc.identify.dataset import Dataset, Run
from vibroc.identify.families.modal.rational import RationalFit, Regressors, solve_scaled
from vibroc.identify.families.modal.spectra import Spectrum

MAX_PROJECTED_LINES = 30_000
MAX_TESTED_SAMPLES = 1 << 15
MAX_LAGS = 24
MAX_REGRESSORS = 300
MAX_OPEN_LOOP_CAUSALITY = 0.015
MAX_HARMLESS_DISTORTION = 0.1
MIN_HARMLESS_R2 = 0.8


def project_on_excitation(closed_loop: RationalFit, sources: Sequence[Spectrum], input_count: int) -> list[Spectrum]:
    """Return the parts of u and y that the excitation causes, by a fit from it to (u, y). They obey y = G u."""
    results = []
    for source, transient in zip(sources, closed_loop.transients):
        spectrum = source.select_lines(MAX_PROJECTED_LINES).with_delay(closed_loop.spectra[0].delay)
        forced = np.einsum("oik,ik->ok", closed_loop.compute_response(spectrum.angles), spectrum.u)
        noisy = forced + Regressors(spectrum, closed_loop.poles).compute_errors(closed_loop.coefficients, transient)
        (u, y), (noisy_u, noisy_y) = np.split(forced, [input_count]), np.split(noisy, [input_count])
        results.append(
            replace(
                spectrum,
                u=u,
                y=y,
                variance=np.ones(y.shape),
                record=None,
                is_silent=False,
                tail_fractions=1.0,
                delay=0,
                noisy_lines=(noisy_u, noisy_y),
            )
        )
    return results


def compute_granger_causality(u: Array, y: Array) -> float:
    """Return the logarithm of the factor by which past outputs lower the error of predicting an input, less chance."""
    samples = np.hstack([u, y])[:MAX_TESTED_SAMPLES]
    (sample_count, channel_count), input_count = samples.shape, u.shape[1]
    lag_count = int(np.clip(min(sample_count // 50, MAX_REGRESSORS) // channel_count, 1, MAX_LAGS))
    windows = sliding_window_view(samples - samples.mean(axis=0), lag_count + 1, axis=0)[..., ::-1]
    rows = windows.mT.reshape(len(windows), -1)
    is_input = np.arange(rows.shape[1]) % channel_count < input_count
    # The noise floor on the outputs keeps a smooth open-loop input from being predicted by rounding-level detail.
    covariance = rows.T @ rows / len(rows) + np.diag(np.where(is_input, 1e-10, 1e-4))
    is_past, errors = np.arange(rows.shape[1]) >= channel_count, []
    for is_used in (is_past & is_input, is_past):
        cross = covariance[is_used, :input_count]
        explained = np.sum(cross * solve_scaled(covariance[np.ix_(is_used, is_used)], cross), axis=0)
        errors.append(np.maximum(covariance.diagonal()[:input_count] - explained, 1e-12))
    return float(np.log(errors[0] / errors[1]).max() - 3 * np.sum(is_past & ~is_input) / len(rows))


def is_feedback_harmless(info: FitInfo) -> bool:
    """Return whether the residual of a direct fit is too small for its feedback to bias that fit."""
    if info.error_budget is None:
        return True
    min_r2 = min((r2 for r2 in info.scores["training"].r2 if r2 is not None), default=1.0)
    return info.error_budget.distortion < MAX_HARMLESS_DISTORTION and min_r2 > MIN_HARMLESS_R2


def may_have_feedback_bias(dataset: Dataset, info: FitInfo) -> bool:
    """Return whether an input depends on past outputs, and the linear fit's residual is large enough to bias it."""
    if dataset.states_excitation or is_feedback_harmless(info):
        return False
    return has_feedback_path(dataset.complete_runs, [run.y for run in dataset.complete_runs])


def has_feedback_path(runs: Sequence[Run], signals: Sequence[Array]) -> bool:
    """Return whether the past of `signals`, one for each run, helps to predict the input.

    Feedback of a random disturbance would destroy an input's periodicity, so periodic runs are not tested.
    """
    causalities = [0.0 if run.period else compute_granger_causality(run.u, x) for run, x in zip(runs, signals)]
    return bool(np.median(causalities) > MAX_OPEN_LOOP_CAUSALITY)


def make_feedback_error() -> DataError:
    return DataError(
        "the input depends on past outputs, so the recording was made under feedback and a direct fit is biased: "
        "give the injected signal as excitation= (--excitation), or the input itself if no loop was closed"
    )
