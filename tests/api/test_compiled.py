import copy
import pickle

import numpy as np
import pytest

import vibroc


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda compiled: pickle.loads(pickle.dumps(compiled))])
def test_copy_continues_from_the_same_state_and_is_independent(duplicate, random):
    u = random.normal(size=400)
    original = vibroc.compile(vibroc.build_modal_model(20, 0.01, 1, 1, 1e-3), u)
    expected = original.simulate(u)
    for sample in u[:10]:
        original.step(sample)
    duplicated = duplicate(original)
    assert isinstance(duplicated, vibroc.Compiled) and duplicated.snr_db == original.snr_db
    for compiled in (duplicated, original):
        assert np.array_equal([compiled.step(sample) for sample in u[10:]], expected[10:])


def test_model_without_names_takes_those_of_its_calibration_recording(random):
    u, force = random.normal(size=400), vibroc.Signal("force", "N")
    recording = vibroc.Recording(u, u, 1e-3, [force], ["strain"])
    model = vibroc.build_modal_model(20, 0.01, 1, 1, 1e-3, outputs="tip")
    for result in (model.calibrated(recording), vibroc.compile(model, recording)):
        assert (result.inputs, result.outputs) == ((force,), (vibroc.Signal("tip"),))
