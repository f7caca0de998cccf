"""`fit`: from recordings to a scored model."""

import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from copy import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from vibroc.codegen.ir.program import Program
from vibroc.codegen.model.model import Model
from vibroc.codegen.quantise.calibration import select_excerpt
from vibroc.core.budget import start_budget
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.errors import DataError, DataWarning, ModelError
from vibroc.core.recording import Recording, validate_recordings
from vibroc.core.signals import Array
from vibroc.identify.context import FitContext, FitResult
from vibroc.identify.data_checks import diagnose_data, diagnose_repetition
from vibroc.identify.dataset import Dataset
from vibroc.identify.scoring import compute_sample_limit, score_model

if TYPE_CHECKING:
    import control

# The module of each family, imported on first use. It defines fit_KIND(dataset, context, **settings) -> FitResult.
FAMILIES = {
    "auto": "auto",
    "nlss": "nlss.fit",
    "cubic": "cubic.fit",
    "lr": "regression",
    "mlp": "perceptron",
    "gru": "recurrent",
    "rnn": "recurrent",
    "modal": "modal.fit",
}
SETTING_LIMITS = {
    "window": (1, 4096),
    "feedback": (0, 4096),
    "layers": (1, 32),
    "width": (1, 1024),
    "epochs": (1, 10**6),
    "batch": (1, 65536),
    "order": (2, 400),
    "delay": (0, 4096),
    "members": (1, 16),
}
DEFAULT_SPLIT = 0.64, 0.16  # the fractions for training and validation
DEFAULT_SECONDS = 300.0
Recordings = Recording | Sequence[Recording]


def load_family(kind: str, settings: dict[str, Any]) -> Callable[..., FitResult]:
    if kind not in FAMILIES:
        raise DataError(f"unknown kind {kind!r}: choose from {', '.join(FAMILIES)}")
    function = getattr(import_module(f"vibroc.identify.families.{FAMILIES[kind]}"), f"fit_{kind}")
    parameters = list(inspect.signature(function).parameters.values())[2:]
    for name, value in settings.items():
        defaults = [parameter.default for parameter in parameters if parameter.name == name]
        if not defaults:
            raise DataError(
                f"{kind!r} has no setting {name!r}; it has {', '.join(p.name for p in parameters) or 'none'}"
            )
        low, high = SETTING_LIMITS[name]
        if not (isinstance(value, int | np.integer) and low <= value <= high) and not (value is None is defaults[0]):
            raise DataError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
    return function


def _make_cost_check(board: str | None, clock_mhz: float | None) -> Callable[[Program], str | None]:
    if board is None:
        if clock_mhz is not None:
            raise DataError("clock_mhz is the clock of a board: name the board too")
        return lambda program: None
    from vibroc.codegen.export.boards import find_board
    from vibroc.codegen.export.cost import check_resource_limits

    find_board(board, clock_mhz)
    return lambda program: check_resource_limits(program, board, clock_mhz)


def _is_frf(data: object) -> bool:
    return "control" in sys.modules and isinstance(data, sys.modules["control"].FrequencyResponseData)


def _validate_data_type(data: object) -> None:
    for item in data if isinstance(data, list | tuple) else [data]:
        if _is_frf(item):
            raise DataError("fit takes one FRF at a time: fit each, and give damp the list of models")
        if not isinstance(item, Recording):
            raise DataError(
                f"the data must be a Recording, a list of them or one FRF, not {type(item).__name__}: "
                "read a file with vibroc.read or vibroc.read_frf"
            )


def _pair_with_next_sample(recording: Recording) -> Recording:
    return Recording(recording.y[:-1], recording.y[1:], recording.dt, recording.outputs, recording.outputs)


def _calibrate_result(result: FitResult, inputs: list[Array]) -> Model:
    program = result.program
    if count := compute_sample_limit(program):
        inputs = select_excerpt(inputs, count, int(np.clip(count // (8 * program.delays[0].depth), 1, 16)))
    return Model(program, result.kind, metadata=result.info).calibrated(inputs)


def _score_result(
    result: FitResult,
    dataset: Dataset,
    recordings: Sequence[Recording],
    tests: Sequence[Recording],
    data_diagnostics: Sequence[Diagnostic],
) -> Model:
    runs = dataset.complete_runs if result.kind == "modal" else dataset.runs
    model = _calibrate_result(result, [recording.u[: len(run.u)] for recording, run in zip(recordings, runs)])
    # A modal model has seen every sample, and brings the scores of a refit without the held-out ones.
    scores = result.info.scores if result.kind == "modal" else {}
    labelled = [] if scores else [(r, run.splits) for r, run in zip(recordings, dataset.complete_runs)]
    new_scores, score_diagnostics = score_model(model, labelled, tests) if labelled or tests else ({}, [])
    diagnostics = (*result.info.diagnostics, *data_diagnostics, *score_diagnostics)
    info = replace(result.info, scores=scores | new_scores, diagnostics=diagnostics, has_separate_test=bool(tests))
    return replace(model, program=replace(model.program, forecasts=dataset.forecasts), metadata=info)


def _warn_of(diagnostics: Sequence[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        warnings.warn(str(diagnostic), DataWarning, stacklevel=4)


def _fit_recordings(
    data: Recordings, test: Recordings | None, kind: str, forecast: bool, context: FitContext, settings: dict[str, Any]
) -> Model:
    recordings = validate_recordings(data)
    tests = [] if test is None else validate_recordings(test, recordings[0])
    if forecast:
        if settings.get("feedback") or kind in ("modal", "nlss", "cubic"):
            raise DataError("to forecast, choose auto, lr, mlp, gru or rnn, with no feedback")
        recordings, tests = list(map(_pair_with_next_sample, recordings)), list(map(_pair_with_next_sample, tests))
    elif not recordings[0].inputs:
        raise DataError("this recording has no input: name one, or fit with forecast=True")
    dataset = Dataset(recordings, *((0.8, 0.2) if tests else DEFAULT_SPLIT), forecast)
    if dataset.has_feedback:
        if kind not in ("auto", "modal"):
            raise DataError(f"feedback would bias a {kind!r} model: fit a recording with an excitation as 'modal'")
        kind = "modal"
    data_diagnostics = [] if forecast else diagnose_data(recordings)
    _warn_of(data_diagnostics)
    result = load_family(kind, settings)(dataset, context, **settings)
    can_memorise = not forecast and result.kind != "modal"  # a modal model has too few parameters
    repetition = diagnose_repetition(recordings, [run.period for run in dataset.runs], tests) if can_memorise else []
    _warn_of(repetition)
    return _score_result(result, dataset, recordings, tests, data_diagnostics + repetition)


def fit(
    data: Recordings | control.FrequencyResponseData,
    kind: str = "auto",
    *,
    dt: float | None = None,
    test: Recordings | None = None,
    seconds: float = DEFAULT_SECONDS,
    forecast: bool = False,
    board: str | None = None,
    clock_mhz: float | None = None,
    seed: int = 0,
    progress: bool | None = None,
    **settings: int | None,
) -> Model:
    """Fit a model that predicts the outputs from the inputs alone.

    Each recording is split: 64% for training, 16% for validation and 20% for the test. The split is by time or, for
    a sweep or an impact, into interleaved blocks. `model.info` holds the free-run scores of each part.

    Parameters
    ----------
    data
        A recording, a list of them, or a `control.FrequencyResponseData`, which gives a "modal" model.
    kind
        "auto", "modal", "nlss", "cubic", "lr", "mlp", "gru" or "rnn".
    dt
        The sample time of a model that is fitted to a frequency response, in seconds.
    test
        Separate test recordings. `data` is then split 80% to 20% between training and validation.
    forecast
        Predict the next sample of the outputs from their past, with no input. The scores are then one step ahead.
    board, clock_mhz
        A dSPACE board, such as "ds1104". Only a model that is estimated to run there in real time is returned.
    seconds
        The time budget. When it ends, or on Ctrl-C, the best model so far is returned.
    progress
        Whether to show a progress bar. By default, on a terminal.
    settings
        Those of the family, such as `window`, `layers`, `width`, `feedback`, `epochs` or `order`.
    """
    load_family(kind, settings)
    if not seconds > 0:
        raise DataError(f"seconds must be above 0, not {seconds}")
    check_cost = _make_cost_check(board, clock_mhz)
    is_frf = _is_frf(data)
    if is_frf and (kind not in ("auto", "modal") or forecast or test is not None):
        raise DataError("a frequency response gives a 'modal' model, and takes no test or forecast")
    if not is_frf:
        _validate_data_type(data)
        if dt is not None:
            raise DataError("dt applies to a frequency response; for a recording, use recording.resample(dt)")
    with start_budget(seconds, progress) as budget, threadpool_limits(1, "blas"):  # the matrices are small
        context = FitContext(budget, seed, check_cost)
        if is_frf:
            from vibroc.identify.families.modal.from_frf import extract_lines, fit_frf

            model = fit_frf(extract_lines(data, dt), context, **settings)
        else:
            model = _fit_recordings(data, test, kind, forecast, context, settings)
    if reason := check_cost(model.program):
        raise ModelError(f"the fitted model does not fit the board: {reason}")
    assert model.fit_info is not None
    for diagnostic in model.fit_info.diagnostics:
        if diagnostic.code in ("search_truncated", "order_limit"):
            warnings.warn(str(diagnostic), DataWarning, stacklevel=2)
    settings = {name: None if value is None else int(value) for name, value in settings.items()}
    return replace(model, metadata=replace(model.fit_info, settings=settings, seed=int(seed))).summarise_calibration()


def fit_surrogates(recording: Recording) -> dict[str, Model]:
    """Return the default "lr", "mlp", "gru" and "modal" models. They share one linear fit, which `fit` would repeat."""
    from vibroc.identify.families.nlss.fit import ModelSearch
    from vibroc.identify.families.stateful.regression import fit_state_regression
    from vibroc.identify.families.stateful.search import select_network
    from vibroc.identify.families.stateful.settings import NetworkSettings

    dataset = Dataset([recording], *DEFAULT_SPLIT, forecasts=False)
    with start_budget(DEFAULT_SECONDS, None) as budget, threadpool_limits(1, "blas"):
        context = FitContext(budget)
        search = ModelSearch(dataset, context)
        results = (
            fit_state_regression(dataset, search.linear),
            *(select_network(dataset, search, context, NetworkSettings(kind)) for kind in ("mlp", "gru")),
            FitResult(search.linear.to_program(dataset), "modal", search.linear.info),
        )
        models = [_score_result(result, dataset, [recording], [], []) for result in results if result]
    return {model.kind: model.summarise_calibration() for model in models}
