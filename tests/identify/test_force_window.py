import numpy as np

import vibroc
from vibroc.core.force_window import apply_force_window


def test_window_removes_noise_between_impacts(random):
    impacts = 500.0 * (np.arange(20_000) % 5000 == 100)[:, None]
    windowed = apply_force_window(impacts + random.normal(size=impacts.shape))
    assert np.linalg.norm(windowed - impacts) < 10  # the noise has a norm of 141


def test_window_keeps_the_ringing_of_a_load_cell():
    rig = vibroc.sim.Rig()
    force = rig.record(rig.pulses(200_000), input="force").u
    assert np.array_equal(apply_force_window(force), force)


def test_window_removes_drift_between_impacts(random):
    impact, drift = 500.0 * (np.arange(4096) == 10)[:, None], 5 * np.sin(np.arange(4096) / 350)[:, None]
    windowed = apply_force_window(impact + drift + 0.2 * random.normal(size=impact.shape))
    assert np.ptp(windowed[20:]) == 0
