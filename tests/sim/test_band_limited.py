"""Delays and filters that are added to a fit, against the true structure with the same ones."""

from dataclasses import replace

import control
import numpy as np
import pytest
import random_structures as reference
from scipy import signal

import vibroc
from vibroc.core import lti
from vibroc.sim import band_limited
from vibroc.sim.design.linearisation import add_analogue_filter, parse_antialias


def fit_structure(seed):
    structure = reference.generate_structure(seed, input_count=1, output_count=1)
    experiment = reference.record_experiment(structure, excitation="noise", disturbances=(), sample_count=8192)
    model = vibroc.fit(vibroc.Recording(experiment.u, experiment.y, structure.dt), "modal")
    return structure, model, np.linspace(*structure.band_hz, 400)


def assert_response(system, angles, expected):
    """The quantile leaves out the antiresonances."""
    assert np.quantile(np.abs(lti.compute_frequency_response(system, angles) / expected - 1), 0.8) < 0.05


@pytest.mark.parametrize(("seed", "rate_ratio", "delay"), [(6003, 1, 0.5), (6017, 1, 1.3), (6026, 2, 0.7)])
def test_fractional_delay_of_a_fit_equals_that_of_the_true_structure(seed, rate_ratio, delay):
    structure, model, hz = fit_structure(seed)
    whole, fraction = divmod(structure.fractional_delay + rate_ratio * delay, 1)
    angles, system = 2 * np.pi * hz * structure.dt, control.ssdata(model.to_control())
    expected = (
        replace(structure, fractional_delay=fraction).compute_frf(hz) * np.exp(-1j * whole * angles)[:, None, None]
    )
    system, remainder = band_limited.absorb_fractional_delay(model, system, rate_ratio, delay, 1)
    assert_response(lti.sample_with_delay(system, 1, rate_ratio * remainder, 1), angles, expected)


def test_filter_on_a_fit_multiplies_its_response():
    structure, model, hz = fit_structure(6003)
    gain = signal.freqs(*signal.butter(2, 2 * np.pi * 600, analog=True), 2 * np.pi * hz)[1]
    system = add_analogue_filter(model, control.ssdata(model.to_control()), parse_antialias(600))
    assert_response(system, 2 * np.pi * hz * structure.dt, structure.compute_frf(hz) * gain[:, None, None])


def test_delay_and_filter_are_exact_at_a_mode_near_the_nyquist_frequency(random):
    pole, u, angle = np.exp(2.5j - 0.004), random.normal(size=8192), np.array([2.5])
    y = signal.lfilter([0, 1], np.poly([pole, pole.conjugate()]), u) + 0.01 * random.normal(size=len(u))
    model = vibroc.fit(vibroc.Recording(u, y, 1e-3), "modal")
    system = control.ssdata(model.to_control())
    changed = band_limited.filter_inputs(model, system, 1, ((2000,), (1, 2000)), 0.4)
    ratio = lti.compute_frequency_response(changed, angle) / lti.compute_frequency_response(system, angle)
    np.testing.assert_allclose(ratio, np.exp(-1j) / (1 + 1.25j), rtol=0.03)
