import control
import numpy as np
import pytest

import vibroc
from vibroc.sim import Patch, Plate, Rig, Shaker

# Computed independently, for the default plate.
FREQUENCIES_HZ = [
    15.98482,
    24.98173,
    41.24132,
    68.46288,
    78.93425,
    84.83977,
    86.16236,
    106.5210,
    136.9468,
    147.1025,
    150.2758,
    209.1366,
]
RESIDUES = [0, 18.6798, 0, 0, -8.57856, 0, 0, 17.7312, 212.756, 0, 0, 306.028]


def test_default_plate_matches_an_independent_computation():
    plate = Plate()
    np.testing.assert_allclose(plate.frequencies[:12], FREQUENCIES_HZ, rtol=1e-5)
    np.testing.assert_allclose(plate.residues[:12], RESIDUES, atol=1e-3)
    assert (len(plate.frequencies), plate.to_control().nstates) == (102, 2 * 28)
    s, w = 2j * np.pi * 130, 2 * np.pi * plate.frequencies
    assert plate.to_control()(s) == pytest.approx(np.sum(plate.residues / (s**2 + 0.02 * w * s + w**2)))


def test_free_isotropic_square_has_its_published_frequencies():
    e, nu, h, rho = 70e9, 0.3, 0.002, 2700
    plate = Plate(l1=1, l2=1, h=h, rho=rho, E1=e, E2=e, G=e / 2 / (1 + nu), nu1=nu, max_hz=100)
    scaled = 2 * np.pi * plate.frequencies[:6] * np.sqrt(rho * h * 12 * (1 - nu**2) / (e * h**3))
    np.testing.assert_allclose(scaled, [13.4682, 19.5961, 24.2702, 34.8009, 34.8009, 61.0932], rtol=1e-5)


def test_load_cell_measures_the_force_on_the_plate():
    rig = Rig(force_noise=0, strain_noise=0, dt=1e-5)
    time = np.arange(20_000) * rig.dt
    recording = rig.record(np.sin(2 * np.pi * 60 * time), input="force")
    expected = control.forced_response(rig.plate.to_control(), time, recording.u[:, 0]).outputs
    assert np.abs(recording.y[:, 0] - expected).max() < 1e-3 * np.abs(expected).max()
    assert np.abs(recording.u[:, 0] - np.sin(2 * np.pi * 60 * time)).max() > 0.1


def test_massless_shaker_is_an_ideal_force_with_a_first_order_lag():
    rig = Rig(shaker=Shaker(mass=0, stiffness=1e-9, damping=1e-9), dt=1e-7)
    s = 2j * np.pi * 137
    assert rig.to_control()(np.exp(s * rig.dt)) == pytest.approx(rig.plate.to_control()(s) / (1 + 0.3e-3 * s), rel=1e-3)


def test_invalid_plate_parameters_are_rejected():
    with pytest.raises(vibroc.DataError, match="h must be positive"):
        Plate(h=0)
    with pytest.raises(vibroc.DataError, match=r"S0.*outside"):
        Plate(l2=0.2).to_control()


def test_simply_supported_plate_matches_its_closed_form():
    plate = Plate(edges="simply supported", S0=(0.3, 0.2), max_hz=800)
    nu2 = plate.nu1 * plate.E2 / plate.E1
    d11, d22, d66 = np.array([plate.E1, plate.E2, plate.G * (1 - plate.nu1 * nu2)]) * plate.h**2 / (12 * plate.rho)
    a, b = (np.pi * index.ravel() / side for index, side in zip(np.mgrid[1:20, 1:20], (plate.l1, plate.l2)))
    eigenvalues = (d11 * a**4 + 2 * (nu2 * d11 + 2 * d66) * a**2 * b**2 + d22 * b**4) / (1 - plate.nu1 * nu2)
    lowest = np.argsort(eigenvalues)[: len(plate.frequencies)]
    np.testing.assert_allclose(2 * np.pi * plate.frequencies, np.sqrt(eigenvalues[lowest]), rtol=1e-6)
    shapes = np.sin(a * 0.3) * np.sin(b * 0.2) * -(a**2) * np.sin(a * 0.5) * np.sin(b * 0.21)
    np.testing.assert_allclose(plate.residues, 4 * shapes[lowest] / (plate.rho * plate.h * 0.5), atol=1e-3)


def test_several_channels_with_a_patch_and_viscous_damping():
    points = [(0.5 + 0.085 * x, 0.21 + 0.057 * y) for x in np.arange(-9.5, 10) / 20 for y in np.arange(-4.5, 5) / 10]
    plate = Plate(S0=[(0.17, 0.25), (0.8, 0.1)], D0=(0.6, 0.4), C0=[Patch((0.5, 0.21)), *points], alpha=3, max_hz=400)
    system, gain = plate.to_control(), plate.transfer(130.0)
    assert system.input_labels == ["force0", "force1", "disturbance"]
    np.testing.assert_allclose(system.poles().real, -1.5)
    np.testing.assert_allclose(system(2j * np.pi * 130), gain, rtol=1e-6)
    np.testing.assert_allclose(gain[0], gain[1:].mean(axis=0), rtol=2e-3)
    assert gain[1, 2] == pytest.approx(Plate(S0=(0.6, 0.4), C0=points[0], alpha=3, max_hz=400).transfer(130.0))
    assert len(plate.plot(5).axes) == 8


def test_two_load_cells_and_a_disturbance_are_the_forces_on_the_plate():
    plate = Plate(S0=[(0.17, 0.25), (0.8, 0.1)], D0=(0.6, 0.4), max_hz=200)
    rig, time = Rig(plate, force_noise=0, strain_noise=0, dt=1e-5), np.arange(10_000) * 1e-5
    recording = rig.record(np.sin(2 * np.pi * np.outer(time, [60, 33, 90])), input="force")
    expected = control.forced_response(plate.to_control(), time, recording.u.T).outputs[0]
    assert np.abs(recording.y[:, 0] - expected).max() < 3e-3 * np.abs(expected).max()


def test_rig_excitations_quantisation_and_nonlinearities():
    linear_rig = Rig(Plate(max_hz=300), dt=1e-3, force_noise=0, strain_noise=0)
    for command, min_fraction in (
        (linear_rig.multisine(4000, 2, (20, 80)), 1 - 1e-12),
        (linear_rig.sweep(4000, 2, (20, 80)), 0.98),
    ):
        power = np.abs(np.fft.rfft(command)) ** 2
        assert power[80:321].sum() > min_fraction * power.sum()
    nonlinear_rig = Rig(
        linear_rig.plate, dt=1e-3, force_noise=0, strain_noise=0, bits=8, actuator=np.tanh, sensor=np.abs
    )
    recording, expected = nonlinear_rig.record(command), np.abs(linear_rig.record(np.tanh(command)).y)
    assert np.array_equal(recording.u[:, 0], command) and len(np.unique(recording.y)) <= 128
    assert np.abs(recording.y - expected).max() <= 1.25 * expected.max() / 256
