"""SysIdentPy's polynomial NARX, given a time budget.

Settings of increasing size are tried until the budget expires, on two processes. For each output, the one with the
lowest free-run error on the last fifth of the training data is kept.
"""

import multiprocessing
import time
import warnings

import numpy as np

# (lags, degree, terms)
SETTINGS = [
    (4, 1, 99),
    (10, 1, 99),
    (3, 3, 20),
    (20, 1, 99),
    (5, 3, 40),
    (40, 1, 160),
    (10, 2, 60),
    (7, 3, 60),
    (80, 1, 320),
    (16, 2, 100),
    (10, 3, 100),
]
MAX_MATRIX_SIZE = 3e7  # of its matrix of candidate terms; longer data are truncated
VALIDATION_SAMPLES = 4000


def _advance_input(u):
    """Shift `u` by one sample: the peer's lags start at 1, and vibroc's models see the present input."""
    return np.concatenate([u[1:], u[-1:]])


def simulate_free_run(fitted, u, y):
    """Return the free run, which starts from as many measured outputs as the model has lags."""
    model, u_scale, y_scale = fitted
    with warnings.catch_warnings(action="ignore"):
        return model.predict(X=_advance_input(u) / u_scale, y=y[: model.max_lag, None] / y_scale)[:, 0] * y_scale


def _fit_setting(job):
    from math import comb

    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)
    recordings, output, (lags, degree, terms) = job
    inputs = recordings[0][0].shape[1]
    term_count = comb(lags * (inputs + 1) + degree, degree)
    max_samples = int(MAX_MATRIX_SIZE / term_count / len(recordings))
    u, y = (np.concatenate([r[side][: int(0.8 * len(r[0]))][:max_samples] for r in recordings]) for side in (0, 1))
    y = y[:, [output]]
    model = FROLS(
        ylag=lags,
        xlag=lags if inputs == 1 else [list(range(1, lags + 1))] * inputs,
        n_terms=min(terms, term_count),
        order_selection=False,
        estimator=LeastSquares(),
        basis_function=Polynomial(degree),
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(X=_advance_input(u) / u.std(axis=0), y=y / y.std())
        fitted = model, u.std(axis=0), y.std()
        validation_runs = [
            (u[int(0.8 * len(u)) :][:VALIDATION_SAMPLES], y[int(0.8 * len(u)) :][:VALIDATION_SAMPLES, output])
            for u, y in recordings[:: -(-len(recordings) // 4)]
        ]
        error = np.mean([np.mean((simulate_free_run(fitted, u, y) - y) ** 2) for u, y in validation_runs])
    return output, np.nan_to_num(error, nan=np.inf), (lags, degree, terms), fitted


def fit_models(recordings, seconds, max_lags):
    """Return for each output (settings, model), or None if nothing finished in time."""
    data, outputs = [(r.u, r.y) for r in recordings], range(recordings[0].y.shape[1])
    jobs = [(data, output, settings) for settings in SETTINGS if settings[0] <= max_lags for output in outputs]
    deadline, finished = time.monotonic() + seconds, []
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        results = pool.imap_unordered(_fit_setting, jobs)
        try:
            for _ in jobs:
                finished.append(results.next(max(0, deadline - time.monotonic())))
        except multiprocessing.TimeoutError:
            pass
    best = (min((r for r in finished if r[0] == output), key=lambda r: r[1], default=None) for output in outputs)
    return [result and result[2:] for result in best]
