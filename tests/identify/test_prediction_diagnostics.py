import math
import subprocess

import numpy as np
import pytest
from scipy import signal

import vibroc

pytestmark = pytest.mark.filterwarnings("ignore::vibroc.DataWarning")


@pytest.fixture(scope="module")
def tones():
    time = np.arange(3000)
    return vibroc.Recording(None, np.c_[np.sin(0.3 * time) + 2, np.cos(0.3 * time) + np.sin(0.71 * time)], 0.01)


def test_multi_step_forecast_is_equal_in_python_and_c(tones, tmp_path):
    vibroc.fit(tones[:2000], "lr", forecast=True, window=8).save(tmp_path / "tones.vbm")
    model, past = vibroc.load(tmp_path / "tones.vbm"), tones[2000:2500]
    compiled = vibroc.compile(model, name="tones")
    np.testing.assert_allclose(model.forecast(past, 40), tones.y[2500:2540], atol=1e-3)
    np.testing.assert_allclose(compiled.forecast(past.y, 40), tones.y[2500:2540], atol=1e-2)
    assert min(compiled.verify(tones).scores.r2) > 0.99
    directory = compiled.export(tmp_path / "c")
    (directory / "use.c").write_text(f"""#include <stdio.h>
        #include "tones.h"
        int main(void) {{
            static const double past[] = {{{", ".join(map(repr, past.y[-8:].ravel().tolist()))}}};
            tones_state s; double ahead[80]; int k;
            tones_init(&s);
            for (k = 0; k < 8; ++k) tones_forecast(&s, past + 2 * k, ahead, 40);
            for (k = 0; k < 80; ++k) printf("%.17g ", ahead[k]);
            return 0;
        }}""")
    subprocess.run(["cc", "use.c", "tones.c", "-o", "use"], cwd=directory, check=True)
    output_values = subprocess.run([directory / "use"], capture_output=True, check=True).stdout.split()
    assert np.array_equal(np.array(output_values, float), compiled.forecast(past, 40).ravel())
    with pytest.raises(vibroc.DataError, match="at least 8 past samples"):
        model.forecast(past[:7])


def test_recording_without_input_requires_forecast(tones):
    with pytest.raises(vibroc.DataError, match="forecast=True"):
        vibroc.fit(tones)
    assert vibroc.fit(tones, forecast=True).kind == "lr"


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_interval_coverage_holds_at_low_and_high_amplitude(random, level):
    def make_recording(amplitude):
        u = random.normal(size=len(amplitude)) * amplitude
        y = signal.lfilter([0, 1], [1, -1.6, 0.9], u)
        return vibroc.Recording(u, y + (0.05 + 0.2 * amplitude) * random.standard_t(5, len(u)), 0.01)

    mixed = np.repeat(np.tile([0.1, 3.0], 5), 1000)
    result = vibroc.intervals(vibroc.fit(make_recording(mixed), "modal"), make_recording(mixed), level)
    for amplitude in (mixed, np.full(10_000, 0.1), np.full(10_000, 3.0)):
        assert result.coverage(make_recording(amplitude))[0] == pytest.approx(level, abs=0.05)
    assert len(result.plot(make_recording(mixed)).axes) == 1 and "intervals" in repr(result)


def test_interval_coverage_holds_when_calibrated_from_a_nonzero_state():
    rig = vibroc.sim.Rig(vibroc.sim.Plate(max_hz=300))
    recording = rig.record(rig.noise(120_000))
    result = vibroc.intervals(vibroc.fit(recording[:70_000], "modal"), recording[70_000:])
    assert result.coverage(rig.record(rig.noise(50_000), seed=1))[0] == pytest.approx(0.9, abs=0.03)


def test_influence_of_a_linear_model_is_its_impulse_response(random):
    u = random.normal(size=(4000, 2)) * [1, 10]
    y = signal.lfilter([0, 0, 0, 2.0], 1, u[:, 0]) + signal.lfilter([0.1], [1, -0.5], u[:, 1])
    recording = vibroc.Recording(u, y, 1.0)
    for model in (vibroc.fit(recording, "lr", window=30), vibroc.fit(recording, "lr", window=5, feedback=1)):
        result = vibroc.influence(model, recording, lags=30, point_count=64)
        expected = np.c_[2 * np.eye(30)[3], 0.5 ** np.arange(30)] / y.std()
        np.testing.assert_allclose(result.sensitivity[:, 0], expected, atol=0.05)
    assert "peaks at lag 3," in repr(result) and len(result.plot().axes) == 1


@pytest.mark.slow
def test_cubic_model_tracks_a_chaotic_duffing_oscillator_from_noisy_displacement(random):
    # Python's float arithmetic gives the same chaotic record on every machine, which a library's solver does not.
    position, velocity, step, x = 1.0, 0.0, 0.002, []
    for k in range(450_000):
        x.append(position)
        position += step / 2 * velocity
        force = position - position * position * position + 0.4 * math.cos((k + 0.5) * step)
        velocity = (velocity * (1 - step / 8) + step * force) / (1 + step / 8)
        position += step / 2 * velocity
    time, x = np.arange(9000) * 0.1, np.array(x[::50])
    recording = vibroc.Recording(np.cos(time), x + 1e-3 * random.normal(size=9000), 0.1)
    model = vibroc.fit(recording[:6000], "cubic", order=2)
    compiled = vibroc.compile(model)
    compiled.verify()
    assert model.rmse[0] < 2e-3
    assert vibroc.horizon(compiled, recording[6000:], starts=15).median > 20  # over three periods of the force
    assert compiled.simulate(recording).std() == pytest.approx(x.std(), rel=0.2)


def test_board_limits_the_cost_of_the_fitted_model():
    rig = vibroc.sim.Rig(vibroc.sim.Plate(max_hz=300), dt=2e-4)
    recording = rig.record(rig.noise(8000))
    model = vibroc.fit(recording, "modal", board="ds1104", clock_mhz=4)
    assert 0 < len(model.modes) < 8 and vibroc.compile(model).estimate("ds1104", 4).load <= 1
    with pytest.raises(vibroc.ModelError, match="does not fit the board"):
        vibroc.fit(recording, "lr", window=200, board="ds1104", clock_mhz=2)
