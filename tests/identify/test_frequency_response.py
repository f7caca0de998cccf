"""Nonparametric frequency responses, and models fitted to frequency responses, against known structures."""

import control
import numpy as np
import pytest
import random_structures as reference
from test_modal import RIG, assert_matches_structure, assert_modes, compute_frf, get_grade, record_under_feedback

import vibroc
from vibroc.codegen.runtime.dynamics import linearise_program
from vibroc.identify.dataset import TEST, VALIDATION, assign_splits

pytestmark = pytest.mark.filterwarnings("ignore::vibroc.DataWarning")


def record_structure(structure, excitation="noise", noise_ratio=0.01):
    experiment = reference.record_experiment(structure, excitation=excitation, disturbances=(), noise_ratio=noise_ratio)
    return vibroc.Recording(experiment.u, experiment.y, structure.dt)


def compare_frf(frf, structure):
    """Return the frequencies, the true FRF, the error and the standard deviation, within the excited band."""
    hz = frf.omega / (2 * np.pi)
    is_in_band = (hz > 10) & (hz < 0.9 * structure.band_hz[1])
    expected = structure.compute_frf(hz[is_in_band]).transpose(1, 2, 0)
    return hz[is_in_band], expected, np.abs(frf.frdata[..., is_in_band] - expected), frf.std[..., is_in_band]


@pytest.mark.parametrize("excitation", ["noise", "multisine", "sweep_up", "impacts"])
def test_frf_has_no_leakage_at_the_peaks_and_a_realistic_deviation(excitation):
    frf = vibroc.estimate_frf(record_structure(RIG, excitation)[: 30_001 if excitation == "noise" else None])
    hz, expected, error, std = compare_frf(frf, RIG)
    peaks = np.searchsorted(hz, RIG.frequencies_hz[1:4])
    assert isinstance(frf, control.FrequencyResponseData) and frf.dt == RIG.dt
    assert (error[..., peaks] < 0.01 * np.abs(expected[..., peaks])).all()
    assert frf.coherence[0, np.searchsorted(frf.omega, 2 * np.pi * hz[peaks])].min() > 0.999
    assert 0.4 < np.median(error / std) < 1.2 and np.mean(error > 3 * std) < 0.02


def test_frf_separates_several_inputs():
    structure = reference.generate_structure(1, input_count=2, output_count=3)
    _, expected, error, _ = compare_frf(vibroc.estimate_frf(record_structure(structure)[:8192]), structure)
    assert np.linalg.norm(error) < 0.02 * np.linalg.norm(expected)


def test_coherence_is_the_fraction_of_power_that_the_input_explains(random):
    u, noise = random.normal(size=(2, 4000))
    assert vibroc.estimate_frf(vibroc.Recording(u, 2 * u + noise, 1.0)).coherence.mean() == pytest.approx(0.8, abs=0.05)
    assert vibroc.estimate_frf(vibroc.Recording(u, noise, 1.0)).coherence.mean() < 0.1


def test_frf_under_feedback_is_that_of_the_open_loop():
    hz, expected, error, _ = compare_frf(vibroc.estimate_frf(record_under_feedback(1.0, 0.02)), RIG)
    assert np.median(error / np.abs(expected)) < 0.02
    assert error[0, 0, np.searchsorted(hz, 112)] < 0.2 * np.abs(expected[0, 0, np.searchsorted(hz, 112)])


def test_model_of_an_estimated_frf_matches_the_structure():
    model = vibroc.fit(vibroc.estimate_frf(record_structure(RIG)))
    assert_matches_structure(model, RIG)
    assert model.dt == RIG.dt and get_grade(model) == "good"


@pytest.mark.parametrize("omega", [2 * np.pi * np.arange(0, 300, 0.25), np.geomspace(10, 1900, 700)])
def test_continuous_frf_gives_a_model_that_compiles(omega, random, tmp_path):
    system = control.ss(*RIG.build_continuous_matrices())
    data = 1e-6 * system(1j * omega) * (1 + 0.01 * random.normal(size=(len(omega), 2)) @ [1, 1j])
    vibroc.fit(control.frd(data, omega, inputs="force", outputs="strain"), dt=1e-4).save(tmp_path / "plant.vbm")
    model = vibroc.load(tmp_path / "plant.vbm")
    assert_modes(model, RIG.frequencies_hz[:4], RIG.damping_ratios[:4])
    np.testing.assert_allclose(compute_frf(model, np.array([47.0])).item(), 1e-6 * system(94j * np.pi), rtol=0.02)
    assert (model.inputs[0].name, model.outputs[0].name) == ("force", "strain") and get_grade(model) == "good"
    u = random.normal(size=2000) / 5
    assert np.std(vibroc.compile(model).simulate(u) - model.simulate(u)) < 1e-3 * model.simulate(u).std()


def test_frf_with_several_inputs_gives_the_mode_shapes(random):
    structure, hz = reference.generate_structure(2, input_count=2, output_count=3), np.arange(3, 200, 0.2)
    data = structure.compute_frf(hz).transpose(1, 2, 0)
    model = vibroc.fit(control.frd(data * (1 + 0.01 * random.normal(size=data.shape)), 2 * np.pi * hz), dt=structure.dt)
    for mode, expected in zip(
        [m for m in model.modes if m.is_structural][:3], structure.output_shapes.T[:3], strict=True
    ):
        np.testing.assert_allclose(mode.shape / mode.shape[0], expected / expected[0], rtol=0.03)


def test_lines_of_low_coherence_count_for_little(random):
    hz = np.arange(3, 260, 0.25)
    data, is_corrupt = RIG.compute_frf(hz)[:, 0, 0], random.random(len(hz)) < 0.3
    frf = control.frd(data * np.where(is_corrupt, 0.5, 1 + 0.003 * random.normal(size=len(hz))), 2 * np.pi * hz)
    frf.coherence = np.where(is_corrupt, 0.5, 0.9999)[None]
    assert_matches_structure(vibroc.fit(frf, dt=RIG.dt), RIG, 0.02)


@pytest.mark.parametrize(
    ("line_count", "options", "message"),
    [
        (100, {}, "dt is required.* below 0.0314"),
        (100, {"dt": 0.1}, "above the Nyquist frequency"),
        (100, {"dt": 1e-3, "kind": "nlss"}, "gives a 'modal' model"),
        (5, {"dt": 1e-3}, "has 5 finite lines"),
        (2**20 + 1, {"dt": 1e-7}, "the limit is 1,048,576"),
    ],
)
def test_unusable_frf_is_refused_with_the_cause(line_count, options, message):
    with pytest.raises(vibroc.DataError, match=message):
        vibroc.fit(control.frd(np.ones(line_count), 1.0 + np.arange(line_count)), **options)


def test_excitation_is_kept_by_every_transformation(random):
    u, y = random.normal(size=(2, 1000))
    recording = vibroc.Recording(u, y, 1e-3, excitation=2 * u)
    for result in (recording[10:90], recording.crop(0.1, 0.5), recording.detrend(), recording.resample(2.5e-3)):
        np.testing.assert_allclose(result.excitation, 2 * result.u, atol=1e-12)
    with pytest.raises(vibroc.DataError, match="expected the shape of u"):
        vibroc.Recording(u, y, 1e-3, excitation=u[1:])


@pytest.mark.parametrize("excitation", reference.EXCITATIONS)
def test_held_out_samples_hold_every_mode(excitation):
    recording = record_structure(RIG, excitation, 0.0)
    splits, hz = assign_splits(recording, 0.64, 0.16), np.fft.rfftfreq(len(recording), RIG.dt)
    for mode_hz in RIG.frequencies_hz[:3]:
        response = np.fft.irfft(np.fft.rfft(recording.y[:, 0]) * (np.abs(hz / mode_hz - 1) < 0.1))
        assert 0.1 < np.sum(response[np.isin(splits, [VALIDATION, TEST])] ** 2) / np.sum(response**2) < 0.6


@pytest.mark.slow
def test_damper_designed_from_an_frf_damps_the_true_structure(random):
    hz = np.arange(2, 300, 0.1)
    data = RIG.compute_frf(hz)[:, 0, 0] * (1 + 0.01 * random.normal(size=(len(hz), 2)) @ [1, 1j])
    controller = vibroc.damp(vibroc.fit(control.frd(data, 2 * np.pi * hz), dt=RIG.dt), delay=1, limit=5.0)
    delayed = control.ss(0, 1, 1, 0, RIG.dt) * control.ss(*linearise_program(controller.program), RIG.dt)
    loop = control.feedback(control.ss(*RIG.matrices, RIG.dt), delayed, sign=1)
    assert np.abs(loop.poles()).max() < 1
    assert np.abs(loop(np.exp(2j * np.pi * hz * RIG.dt))).max() < 0.5 * np.abs(data).max()
