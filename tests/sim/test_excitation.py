import control
import numpy as np
import pytest
import random_structures
from commands import run_command
from scipy.io import loadmat, wavfile

import vibroc

DT, PERIOD, BAND = 1 / 2000, 2.0, (5, 300)
COUNT = round(PERIOD / DT)


def generate_period(**settings):
    """Return the second period of the compiled generator, which follows the soft start."""
    model = vibroc.design_excitation(**{"band": BAND, "dt": DT, "limit": 2.0, "period": PERIOD} | settings)
    count = round(model.info["period"] / DT)
    samples = vibroc.compile(model).generate_samples(3 * count)
    np.testing.assert_array_equal(samples[count : 2 * count], samples[2 * count :])
    return samples[count : 2 * count]


def compute_crest_factors(samples):
    return np.abs(samples).max(axis=0) / np.sqrt(np.mean(samples**2, axis=0))


@pytest.fixture(scope="module")
def generator():
    return vibroc.compile(vibroc.design_excitation(BAND, DT, [(-2, 3), (-1, 1)], PERIOD, actuators=["left", "=2 x"]))


def test_multisines_are_flat_orthogonal_and_within_their_limits(generator):
    samples = generator.generate_samples(2 * COUNT)[COUNT:]
    assert np.abs(samples).max(axis=0) == pytest.approx([2, 1], rel=1e-6) and (np.abs(samples) <= [2, 1]).all()
    assert (compute_crest_factors(samples) <= 1.6).all()
    spectrum, hz = np.abs(np.fft.rfft(samples, axis=0)), np.fft.rfftfreq(COUNT, DT)
    is_excited = spectrum > 1e-6 * spectrum.max(axis=0)
    np.testing.assert_array_equal(is_excited.sum(axis=1), (hz >= BAND[0]) & (hz <= BAND[1]))
    assert (spectrum / spectrum.max(axis=0))[is_excited] == pytest.approx(1, abs=1e-6)


def test_amplitude_ramps_at_start_and_stop_for_any_level(generator):
    ramp_count = round(generator.model.info["ramp_time"] / DT)
    samples, steady = generator.generate_samples(COUNT, stop=True), generator.generate_samples(2 * COUNT)[COUNT:]
    envelope = np.minimum(np.arange(COUNT), np.arange(COUNT)[::-1] - 1).clip(0) / ramp_count
    np.testing.assert_allclose(samples, envelope.clip(0, 1)[:, None] * steady, atol=1e-5)
    assert not samples[[0, -1]].any()
    with pytest.warns(vibroc.SaturationWarning):
        overdriven = generator.simulate(np.full(2 * COUNT, 50.0))
    np.testing.assert_array_equal(overdriven[COUNT:], steady)


def test_generator_is_exact_and_survives_a_file_and_an_export(generator, tmp_path):
    np.testing.assert_array_equal(generator.reference(np.ones(300)), generator.generate_samples(300))
    generator.verify()
    generator.model.save(tmp_path / "excitation.vbm")
    loaded = vibroc.compile(vibroc.load(tmp_path / "excitation.vbm"))
    np.testing.assert_array_equal(loaded.generate_samples(), generator.generate_samples())
    vibroc.testing.assert_export_intact(loaded.export(tmp_path / "export"))


def test_files_hold_the_samples(generator, tmp_path):
    expected = generator.generate_samples(COUNT, stop=True)
    for suffix in ("csv", "mat", "wav"):
        generator.save_samples(tmp_path / f"signal.{suffix}", COUNT)
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "signal.csv", delimiter=",", skiprows=1)[:, 1:], expected)
    variables = loadmat(tmp_path / "signal.mat")
    np.testing.assert_array_equal(np.hstack([variables["left"], variables["x__2_x"]]), expected)
    rate, integers = wavfile.read(tmp_path / "signal.wav")
    assert rate == 2000
    np.testing.assert_allclose(integers / 2**31 * np.abs(expected).max(), expected, atol=1e-8)


def test_odd_multisine_leaves_lines_that_show_distortion():
    samples = generate_period(kind="odd_multisine")[:, 0]
    assert compute_crest_factors(samples) <= 1.6
    lines = np.arange(round(BAND[0] * PERIOD), round(BAND[1] * PERIOD))
    linear, squared, cubed = (np.abs(np.fft.rfft(samples**power))[lines] > 1e-4 for power in (1, 2, 3))
    is_odd = lines % 2 == 1
    assert not linear[~is_odd].any() and not squared[is_odd].any() and squared[~is_odd].all()
    assert 0.1 < (cubed & ~linear)[is_odd].mean() < 0.25


@pytest.mark.parametrize(("kind", "min_band_fraction"), [("sweep", 0.99), ("prbs", 0.65), ("noise", 0.999)])
def test_other_kinds_cover_the_band_with_uncorrelated_channels(kind, min_band_fraction):
    samples = generate_period(kind=kind, actuators=2)
    assert np.abs(samples).max(axis=0) == pytest.approx(2, rel=1e-6) and abs(np.corrcoef(samples.T)[0, 1]) < 0.1
    power, hz = np.abs(np.fft.rfft(samples[:, 0])) ** 2, np.fft.rfftfreq(len(samples), DT)
    parts = np.histogram(hz, np.linspace(*BAND, 6), weights=power)[0]
    assert parts.sum() > min_band_fraction * power.sum() and parts.min() > 0.4 * parts.max()


@pytest.mark.slow
def test_model_lowers_the_response_and_predicts_it():
    structure = random_structures.generate_structure(1, input_count=1, output_count=1, sensor="strain")
    model = vibroc.convert(control.ss(*structure.matrices, DT))
    shaped, flat = generate_period(model=model, period=8.0), generate_period(period=8.0)
    limited = generate_period(model=model, period=8.0, response_limit=0.1)
    shaped_peak, flat_peak, limited_peak = (
        np.abs(structure.simulate(np.tile(x, (4, 1)))[-len(x) :]).max() for x in (shaped, flat, limited)
    )
    assert shaped_peak < 0.7 * flat_peak and limited_peak == pytest.approx(0.1, rel=0.01)
    assert compute_crest_factors(shaped) <= 1.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"band": (5, 1500)}, "high <= 1000"),
        ({"band": 5}, "band must be"),
        ({"limit": None}, "limit must be"),
        ({"dt": None}, "dt"),
        ({"period": 1e9}, "period must be from"),
        ({"band": (5, 5.1)}, "has 1 lines"),
        ({"kind": "chirp"}, "choose from multisine"),
        ({"actuators": 10**9}, "1 to 16 actuators"),
        ({"response_limit": 1}, "needs a model"),
    ],
)
def test_invalid_setting_is_named(settings, message):
    with pytest.raises(vibroc.DataError, match=message):
        vibroc.design_excitation(**{"band": BAND, "dt": DT, "limit": 2.0, "period": PERIOD} | settings)


def test_command_writes_the_generator_or_its_samples(tmp_path):
    for name in ("signal.vbm", "signal.csv"):
        run_command(tmp_path, f"excite --band 20:200 --dt 0.001 --limit 2 --period 0.5 --out {name}")
    table = np.loadtxt(tmp_path / "signal.csv", delimiter=",", skiprows=1)
    expected = vibroc.compile(vibroc.load(tmp_path / "signal.vbm")).generate_samples(stop=True)
    assert np.array_equal(table[:, 1:], expected) and np.abs(expected).max() == pytest.approx(2, rel=1e-3)
    assert "LOW:HIGH" in run_command(tmp_path, "excite --band 20 --dt 0.001 --limit 2", status=1).stderr
