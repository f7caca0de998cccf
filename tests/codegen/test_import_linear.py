import control
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal
from sklearn import ensemble, linear_model, preprocessing
from sklearn.compose import TransformedTargetRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline

import vibroc

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
S = control.tf("s")


def create_mlp(activation):
    return MLPRegressor(hidden_layer_sizes=(12, 7), activation=activation, max_iter=15, random_state=0)


def add_scalers(regressor):
    inner = make_pipeline(preprocessing.StandardScaler(), regressor)
    return TransformedTargetRegressor(inner, transformer=preprocessing.MinMaxScaler())


def make_windows(u):
    return sliding_window_view(u, 5, axis=0).transpose(0, 2, 1).reshape(len(u) - 4, -1)


@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LinearRegression(),
        make_pipeline(preprocessing.RobustScaler(), preprocessing.MaxAbsScaler(), linear_model.Ridge()),
        make_pipeline(preprocessing.MinMaxScaler(), TransformedTargetRegressor(linear_model.Lasso(1e-9))),
        make_pipeline(preprocessing.MaxAbsScaler(), PLSRegression(4)),
        GridSearchCV(make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge()), {"ridge__alpha": [1]}, cv=2),
        *(add_scalers(create_mlp(activation)) for activation in ("relu", "tanh", "logistic", "identity")),
    ],
)
@pytest.mark.parametrize("rest", [None, [1000, 0]])
def test_sklearn_regressor_on_tiny_and_offset_signals(estimator, rest, random):
    u = random.normal(size=(2000, 2)) * [1, 1e-6] + [1000, 0]
    x = make_windows(u)
    estimator.fit(x, np.c_[np.sin(x[:, 0]) + 1e6 * x[:, 9] + 500, 1e-6 * x[:, 4]])
    model, expected = vibroc.convert(estimator, dt=1, window=5, rest=rest), estimator.predict(x)
    np.testing.assert_allclose(model.simulate(u)[4:], expected, rtol=1e-9)
    error = vibroc.compile(model, u).simulate(u)[4:] - expected
    assert (np.sqrt(np.mean(error**2, axis=0)) < 1e-3 * expected.std(axis=0)).all()


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (ensemble.RandomForestRegressor(2), "RandomForestRegressor"),
        (linear_model.PoissonRegressor(), "PoissonRegressor"),
        (make_pipeline(preprocessing.PolynomialFeatures(), linear_model.Ridge()), "PolynomialFeatures"),
        (
            TransformedTargetRegressor(linear_model.Ridge(), func=np.log, inverse_func=np.exp),
            "FunctionTransformer",
        ),
    ],
)
def test_other_sklearn_steps_are_refused_by_name(estimator, name, random):
    with pytest.raises(vibroc.ModelError, match="not fitted"):
        vibroc.convert(estimator, dt=1)
    with pytest.raises(vibroc.ModelError, match=name):
        vibroc.convert(estimator.fit(random.normal(size=(30, 2)), random.uniform(1, 2, 30)), dt=1)


def make_mode(hz, damping=0.005):
    w = 2 * np.pi * hz
    return w**2 / (S**2 + 2 * damping * w * S + w**2)


SYSTEMS = {
    "four slow modes in one polynomial": make_mode(10) + make_mode(17) - make_mode(40) + make_mode(95),
    "repeated mode": make_mode(200, 0.02) ** 2,
    "four equal lags": (300 / (S + 300)) ** 4,
    "integrator": 1 / S,
    "double integrator and mode": 1e4 / S**2 + make_mode(300),
    "filtered PID": 2 + 50 / S + 0.01 * S / (S / 3000 + 1),
    "unstable": 500 / (S - 500),
    "gain": control.tf(2.5, 1),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_continuous_transfer_function(name, random):
    system, dt = SYSTEMS[name], 1 / 30_000
    u = random.normal(size=20_000)
    model = vibroc.convert(system, dt=dt)
    length = 300 if name == "unstable" else 5000
    # Time in samples keeps scipy's own companion form well scaled.
    numerator, denominator = (
        p * dt ** np.arange(len(system.den[0][0]))[-len(p) :] for p in (system.num[0][0], system.den[0][0])
    )
    expected = signal.lsim((numerator, denominator), u[:length], np.arange(length), interp=False)[1]
    assert np.abs(model.simulate(u[:length])[:, 0] - expected).max() < 1e-6 * np.abs(expected).max()
    verification = vibroc.compile(model, u).verify(u)
    assert verification.snr_db >= (60 if name == "gain" else 80)
    assert (verification.horizon is not None) == (
        name in ("integrator", "double integrator and mode", "filtered PID", "unstable")
    )


@pytest.mark.parametrize(
    "filter", [signal.butter(4, 0.01), ([0, 0, 0.5, 0.25], [1, 0, 0, 0]), signal.cheby1(6, 1, 0.6)]
)
def test_discrete_transfer_function(filter, random):
    u = random.normal(size=5000)
    expected = signal.lfilter(*filter, u)
    model = vibroc.convert(control.tf(*filter, 1e-3))
    assert np.abs(model.simulate(u)[:, 0] - expected).max() < 1e-6 * expected.std()
    assert np.std(vibroc.compile(model, u).simulate(u)[:, 0] - expected) < 1e-4 * expected.std()
    assert np.abs(vibroc.compile(model, u, min_snr_db=115).simulate(u)[:, 0] - expected).max() < 1e-5 * expected.std()


def test_several_inputs_and_outputs_keep_their_names(random):
    a = random.normal(size=(7, 7))
    a *= 0.98 / np.abs(np.linalg.eigvals(a)).max()
    matrices = a, random.normal(size=(7, 2)), random.normal(size=(3, 7)), random.normal(size=(3, 2))
    u = random.normal(size=(3000, 2))
    model = vibroc.convert(control.ss(*matrices, 0.01, inputs=["left", "right"]))
    assert [channel.name for channel in model.inputs] == ["left", "right"]
    np.testing.assert_allclose(vibroc.compile(model, u).simulate(u), signal.dlsim((*matrices, 1), u)[1], atol=1e-3)
    pair = control.tf([[[1], [2, 0]]], [[[1, -0.5], [1, -0.5]]], 0.01)
    expected = signal.lfilter([0, 1], [1, -0.5], u[:, 0]) + signal.lfilter([2], [1, -0.5], u[:, 1])
    np.testing.assert_allclose(vibroc.convert(pair).simulate(u)[:, 0], expected, atol=1e-12)


def test_linear_system_refusals():
    with pytest.raises(vibroc.ModelError, match="improper"):
        vibroc.convert(S + 1, dt=1)
    with pytest.raises(vibroc.DataError, match="give dt"):
        vibroc.convert(1 / S)
    with pytest.raises(vibroc.DataError, match=r"has dt = 0\.1"):
        vibroc.convert(control.tf(1, [1, 0.5], 0.1), dt=0.2)
    with pytest.raises(vibroc.ModelError, match="not finite"):
        vibroc.convert(control.ss(np.nan, 1, 1, 0, 1))


LOW_PASS = signal.butter(2, 0.05)
FILTERS = {
    "FIR of 61 taps": (signal.firwin(61, 0.1), [1]),
    "FIR of 501 taps": (signal.firwin(501, 0.1), [1]),
    "delay of 100": (np.eye(101)[100], [1]),
    "delay of 3000": (np.r_[np.zeros(3000), -0.3], [1]),
    "delayed IIR": (np.r_[np.zeros(200), LOW_PASS[0]], LOW_PASS[1]),
    "FIR and IIR in series": (np.convolve(signal.firwin(101, 0.2), LOW_PASS[0]), LOW_PASS[1]),
}


@pytest.mark.parametrize("name", FILTERS)
def test_fir_filters_and_delays_compile_to_80_db(name, random):
    numerator, denominator = FILTERS[name]
    system = control.tf(numerator, np.pad(denominator, (0, len(numerator) - len(denominator))), 1e-4)
    u = random.normal(size=8000)
    expected, model = signal.lfilter(numerator, denominator, u)[:, None], vibroc.convert(system)
    np.testing.assert_allclose(model.simulate(u), expected, atol=1e-10)
    assert np.std(vibroc.compile(model, u).simulate(u) - expected) < 1e-4 * expected.std()
    assert model.program.multiply_adds <= np.count_nonzero(numerator) + 20


def test_each_entry_of_a_transfer_matrix_has_its_own_delay(random):
    system = control.tf([[[1], [2, 1]]], [[np.r_[1, -0.5, np.zeros(70)], np.r_[1, np.zeros(120)]]], 0.01)
    u = random.normal(size=(500, 2))
    expected = signal.lfilter(np.eye(72)[71], [1, -0.5], u[:, 0]) + signal.lfilter([0] * 119 + [2, 1], 1, u[:, 1])
    np.testing.assert_allclose(vibroc.convert(system).simulate(u)[:, 0], expected, atol=1e-12)


def test_shift_register_in_state_space_form_compiles(random):
    taps, u = signal.firwin(101, 0.1), random.normal(size=2000)
    system = control.ss(np.eye(100, k=-1), np.eye(100, 1), taps[None, 1:], taps[0], 1e-3)
    expected = signal.lfilter(taps, 1, u)
    assert np.std(vibroc.compile(vibroc.convert(system), u).simulate(u)[:, 0] - expected) < 1e-4 * expected.std()


def test_state_limit_is_enforced_before_any_decomposition(monkeypatch):
    monkeypatch.setattr("vibroc.codegen.frontends.from_control.to_modal_form", None)
    with pytest.raises(vibroc.ModelError, match="2049 states in feedback; the limit is 2048"):
        vibroc.convert(control.ss(0.5 * np.eye(2049), np.ones((2049, 1)), np.ones((1, 2049)), 0, 1))
