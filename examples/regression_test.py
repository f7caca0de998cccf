"""Regression tests of a compiled model, to copy into your own project.

    pytest examples/regression_test.py

In your project, `released` is a directory that you exported once and put under version control.
"""

import pytest

import vibroc
from vibroc import testing

RIG = vibroc.sim.Rig(vibroc.sim.Plate(max_hz=300), dt=1 / 2000)
RECORDING = RIG.record(RIG.noise(40_000))


def build_plant(**settings):
    return vibroc.compile(vibroc.fit(RECORDING, "modal", **settings), name="plant")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return build_plant().export(tmp_path_factory.mktemp("released"))


def test_compiled_model_is_bit_exact_and_matches_new_measurements():
    testing.assert_accurate(build_plant(), RIG.record(RIG.noise(10_000, seed=1), seed=1), min_r2=0.99)


def test_released_export_is_unmodified(released):
    testing.assert_export_intact(released)


def test_new_build_matches_the_released_export(released, tmp_path):
    testing.assert_no_regression(build_plant().export(tmp_path), against=released, data=RECORDING)


def test_model_with_missing_modes_fails_the_regression_test(released, tmp_path):
    with pytest.raises(AssertionError, match="outputs failed"):
        testing.assert_no_regression(build_plant(order=4).export(tmp_path), against=released, data=RECORDING)
