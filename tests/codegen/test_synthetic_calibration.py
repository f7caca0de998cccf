"""Files hold no recorded sample, and the input that is synthesised in their place serves as well."""

import io
import zipfile

import networks
import numpy as np
import pytest
from scipy import signal, stats

import vibroc
from vibroc.core.signal_statistics import compute_signal_statistics, synthesise_signal

TIME = np.arange(12_000)
EXCITATIONS = {
    "narrowband noise": lambda random: signal.sosfilt(
        signal.butter(4, [0.02, 0.06], "bandpass", output="sos"), random.normal(size=len(TIME))
    ),
    "sweep": lambda random: signal.chirp(TIME, 0.001, len(TIME), 0.1),
    "pulses": lambda random: 5.0 * (TIME % 1500 == 20) + 1e-3 * random.normal(size=len(TIME)),
    "tone with offset": lambda random: 3 + np.sin(0.11 * TIME),
    "steps": lambda random: np.repeat(random.uniform(-1, 1, 60), 200),
}


@pytest.mark.parametrize("excitation", EXCITATIONS)
def test_synthetic_signal_has_the_range_and_spectrum_of_the_original(excitation, random):
    original = EXCITATIONS[excitation](random)
    synthetic = synthesise_signal(compute_signal_statistics(original[:, None]))[:, 0]
    assert original.min() <= synthetic.min() and synthetic.max() <= original.max()
    assert np.ptp(synthetic) > 0.8 * np.ptp(original) and synthetic.std() == pytest.approx(original.std(), rel=0.1)
    expected, actual = (np.cumsum(np.abs(np.fft.rfft(x - x.mean())) ** 2) for x in (original, synthetic))
    bands = np.unique(np.geomspace(20, len(actual) - 1, 12).astype(int))
    np.testing.assert_allclose(actual[bands] / actual[-1], expected[bands] / expected[-1], atol=0.1)


def test_synthetic_signal_keeps_the_lag_between_channels_and_not_the_waveform(random):
    noise = random.normal(size=8003)
    original = np.c_[noise[3:], 1e-6 * noise[:-3]]
    synthetic = synthesise_signal(compute_signal_statistics(original))
    assert stats.pearsonr(synthetic[:-3, 0], synthetic[3:, 1]).statistic > 0.95
    assert np.abs(signal.correlate(synthetic[:, 0], original[:, 0])).max() < 0.1 * len(original)


@pytest.mark.parametrize("excitation", EXCITATIONS)
@pytest.mark.parametrize("family", ["mode", "mlp", "gru"])
def test_loaded_model_meets_its_accuracy_on_the_recorded_input(family, excitation, random, tmp_path):
    import torch

    build_model = {
        "mode": lambda: vibroc.build_modal_model([17, 80], 0.004, [1, 1], [1e4, 1e5], 1e-3),
        "mlp": lambda: vibroc.convert(networks.create_random_network(lambda: networks.create_mlp(12, 16, 2)), 1e-3, 12),
        "gru": lambda: vibroc.convert(networks.create_random_network(lambda: torch.nn.GRU(1, 4)), 1e-3),
    }[family]
    u = EXCITATIONS[excitation](random)
    build_model().calibrated(u).save(tmp_path / "model.vbm")
    verification = vibroc.compile(vibroc.load(tmp_path / "model.vbm")).verify(u)
    assert verification.snr_db >= (80 if family == "mode" else 60) and not verification.saturated_samples


@pytest.mark.filterwarnings("ignore::vibroc.DataWarning")
@pytest.mark.parametrize("settings", [{"kind": "modal"}, {"kind": "lr", "window": 4, "forecast": True}])
def test_model_file_holds_no_recorded_sample(settings, random, tmp_path):
    u = random.normal(size=4000)
    recording = vibroc.Recording(u, signal.lfilter([0, 0.1], [1, -1.9, 0.99], u) + 0.01 * random.normal(size=4000), 1)
    model = vibroc.fit(recording, **settings)
    for stored in (model, model.calibrated(recording)):
        stored.save(tmp_path / "model.vbm")
        with zipfile.ZipFile(tmp_path / "model.vbm") as archive:
            arrays = [np.load(io.BytesIO(archive.read(name))) for name in archive.namelist() if name.endswith(".npy")]
        assert not np.isin(np.concatenate(arrays, axis=None), np.r_[recording.u, recording.y]).any()
