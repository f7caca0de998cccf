import control
import numpy as np
import pytest
from scipy import signal

import vibroc
from vibroc.core import lti
from vibroc.sim import wiring

ACCELEROMETER = control.ss(control.tf([1, 0, 0], [1, 4, 400**2]) + control.tf(50, [1, 300]))


@pytest.mark.parametrize(("rate_ratio", "delay"), [(1, 0.3), (1, 2.5), (4, 1.4), (2, 0.5), (3, 2)])
def test_fractional_delay_equals_oversampled_integer_delay(rate_ratio, delay, random):
    u = random.normal(size=200)
    oversampled = np.r_[np.zeros(round(10 * delay)), np.repeat(u, 10)]
    expected = control.forced_response(ACCELEROMETER.sample(1e-4 * rate_ratio), U=oversampled).outputs[:2000:10]
    system = lti.sample_with_delay(control.ssdata(ACCELEROMETER.sample(1e-3)), rate_ratio, delay, 1)
    np.testing.assert_allclose(signal.dlsim((*system, 1), u)[1][:, 0], expected, atol=1e-9)


def test_delay_model_inputs_delays_only_selected_inputs(random):
    system, u = ACCELEROMETER * np.array([[1.0, -2.0]]), random.normal(size=(100, 2))
    oversampled = np.repeat(u, 4, axis=0)
    oversampled[:, 1] = np.r_[0, oversampled[:-1, 1]]
    expected = control.forced_response(system.sample(2.5e-4), U=oversampled.T, squeeze=False).outputs[0, ::4]
    delayed = wiring.delay_model_inputs(vibroc.convert(system, 1e-3), [1], 0.25)
    np.testing.assert_allclose(delayed.simulate(u)[:, 0], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("inputs", "outputs", "expected"),
    [
        (["tip"], ["force"], ((1,), (1,))),
        (["disturbance", "strain"], ["y[0]"], ((1,), (2, 0))),
        (["u[0]", "u[1]"], ["y[0]"], ((1,), (0, 1))),
    ],
)
def test_signals_connect_by_name_or_position(inputs, outputs, expected):
    connection = wiring.connect_signals(["disturbance", "force"], ["strain", "tip"], inputs, outputs)
    assert connection == wiring.Connection(*expected)


@pytest.mark.parametrize("inputs", [["u[0]"], ["tip", "strian"], ["force"]])
def test_ambiguous_connection_is_refused(inputs):
    with pytest.raises(vibroc.ModelError, match="cannot connect the controller's inputs"):
        wiring.connect_signals(["disturbance", "force"], ["strain", "tip"], inputs, ["force"])


@pytest.mark.parametrize("source", [-2, [[-2.0]], control.tf(-2, 1), control.ss(0, 0, 0, -2, True)])
def test_system_without_sample_time_gets_the_given_one(source):
    model = wiring.convert_system(source, 1e-3, "controller")
    assert model.dt == 1e-3 and model.simulate([1.0, 3.0]).tolist() == [[-2], [-6]]
