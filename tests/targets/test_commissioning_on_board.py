"""A whole commissioning through the exported RTLib applications, on emulated PowerPC and a true structure."""

import numpy as np
import pandas as pd
import pytest
from mock_board import Application, Rig
from random_structures import generate_structure

import vibroc
from vibroc import testing
from vibroc.codegen.export.boards import POWERPC

STRUCTURE = generate_structure(5100, input_count=1, sensor="strain", collocated=True)
FORCE, LIMIT, PERIOD, SHIFT = vibroc.Signal("force", "V"), 5.0, 4.0, -0.08
ADC_GAIN, DAC_GAIN = 0.5, 1.0
WIRING = {"adc": {"sensor": (5, ADC_GAIN)}, "dac": {"force": (1, DAC_GAIN)}}


def export_application(compiled, directory, **options):
    return Application(compiled.export(directory, "rtlib", **WIRING, **options), POWERPC)


def design_damper(model):
    """A capture passes through the board's own converters, so its model holds the whole loop delay.

    The default `frequency_error` of 5% would not promise a stable loop after the shift.
    """
    return vibroc.compile(vibroc.damp(model, delay=0, limit=LIMIT, frequency_error=0.1), name="damper")


def capture_closed_loop(rig, **values):
    """Return three periods in which the supervisor never paused, after one that holds the transient."""
    periods = [rig.capture_samples(PERIOD, **values)]
    for _ in range(8):
        periods.append(rig.capture_samples(PERIOD))
        capture = pd.concat(periods[-3:]).drop(columns="time")
        is_open = np.isclose(capture["force"], capture["excitation"], rtol=0, atol=1e-7)
        if len(periods) > 3 and not (is_open[1:] & is_open[:-1]).any():
            return capture
    pytest.fail("the supervisor keeps opening the loop")


def read_capture(capture, **options):
    return vibroc.read(capture, "force", "sensor", STRUCTURE.dt, **options)


def measure_reduction_db(structure, capture):
    """The captured vibration, against the true structure's steady response to the same excitation with no damper."""
    excitation = capture["excitation"].to_numpy()
    open_loop = structure.simulate(np.tile(excitation, 3))[-len(excitation) :]
    return 20 * np.log10(open_loop.std() / capture["sensor"].std())


def get_largest_reduction_db(check):
    return max(mode.reduction_db.value for mode in check.modes)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::vibroc.LoopWarning")
def test_commissioning_recovers_from_a_shift_of_the_structure(tmp_path):
    rig = Rig(STRUCTURE, ADC_GAIN, DAC_GAIN, disturbance_rms=0.02, noise_rms=0.002)

    # Excite and capture, with the generator alone on the board.
    signal = vibroc.design_excitation(STRUCTURE.band_hz, STRUCTURE.dt, 1.0, PERIOD, actuators=[FORCE])
    generator = vibroc.compile(signal, name="generator")
    with rig.load_application(export_application(generator, tmp_path / "generator")):
        capture = rig.capture_samples(signal.info["duration"], run=1, level=1)
    testing.assert_replays(tmp_path / "generator", capture)

    # Fit and design.
    model = vibroc.fit(read_capture(capture), "modal")
    damper = design_damper(model)

    with rig.load_application(export_application(damper, tmp_path / "damper", excitation=generator)):
        # Switch on, and measure the loop.
        rig.capture_samples(1.0, run=1, excitation_level=1)
        first_capture = capture_closed_loop(rig, enable=1)
        first = vibroc.check_loop(read_capture(first_capture, excitation="excitation"), model, damper)
        assert not first.changes and first.peak_sensitivity == pytest.approx(first.predicted_peak_sensitivity, rel=0.1)

        # Change a parameter while it runs.
        assert first_capture["force"].max() > 0.8 and not first_capture["limited"].any()
        limited = rig.capture_samples(0.5, upper_limit=0.5)
        assert limited["force"].max() == pytest.approx(0.5) and limited["limited"].any()

        # The structure changes.
        rig.structure = shifted = STRUCTURE.shift_frequencies(1 + SHIFT)
        shifted_capture = capture_closed_loop(rig, upper_limit=LIMIT)
        history = pd.concat(rig.captures).drop(columns="time")
    assert "in every bit" in testing.assert_replays(tmp_path / "damper", history).checks[0].detail

    # The check names each mode that moved, and nothing else.
    recording = read_capture(shifted_capture, excitation="excitation")
    changes = vibroc.check_loop(recording, model, damper).changes
    assert [change.code for change in changes] == ["mode_moved"] * STRUCTURE.in_band.sum()
    assert [change.values["change"] for change in changes] == pytest.approx([SHIFT] * len(changes), abs=0.005)

    # Refit from that closed-loop capture, design again, and measure again.
    new_model = vibroc.fit(recording, "modal")
    new_damper = design_damper(new_model)
    with rig.load_application(export_application(new_damper, tmp_path / "new_damper", excitation=generator)):
        rig.capture_samples(1.0, run=1, excitation_level=1)
        last_capture = capture_closed_loop(rig, enable=1)
    last = vibroc.check_loop(read_capture(last_capture, excitation="excitation"), new_model, new_damper)
    assert not last.changes and last.has_safe_margins
    first_db, last_db = measure_reduction_db(STRUCTURE, first_capture), measure_reduction_db(shifted, last_capture)
    assert first_db > 3 and last_db > max(first_db - 2, measure_reduction_db(shifted, shifted_capture))
    assert get_largest_reduction_db(last) > get_largest_reduction_db(first) - 2
