import json
from dataclasses import replace
from xml.etree import ElementTree

import captures
import control
import numpy as np
import pytest
import random_structures
import true_loop
from commands import run_command

import vibroc
from vibroc import testing

STRUCTURE = random_structures.generate_structure(4000, input_count=1, output_count=2, sensor="strain")
ONE_MODE = np.arange(len(STRUCTURE.frequencies_hz)) == 1


def fit_structure(structure, seed):
    experiment = random_structures.record_experiment(structure, seed, excitation="noise", disturbances=["hum"])
    return vibroc.fit(vibroc.Recording(experiment.u, experiment.y, structure.dt), "modal")


@pytest.fixture(scope="module")
def model():
    return fit_structure(STRUCTURE, 0)


@pytest.fixture(scope="module")
def controller(model):
    return vibroc.damp(model, delay=1, limit=10.0)


@pytest.fixture(scope="module")
def law(controller):
    return true_loop.get_controller_matrices(vibroc.compile(controller))


def list_changes(check):
    return [(change.code, *(x for x in change.values.values() if not isinstance(x, str))) for change in check.changes]


@pytest.mark.parametrize("factors", [1.0, 0.96, 1 + 0.03 * ONE_MODE], ids=["unchanged", "all modes", "one mode"])
def test_margins_reductions_and_shifts_match_the_true_loop(model, controller, law, factors):
    structure = STRUCTURE.shift_frequencies(factors)
    check = vibroc.check_loop(captures.record_capture(structure, law), model, controller)
    expected = captures.compute_true_sensitivity(structure, law, check.band_hz)
    assert check.peak_sensitivity == pytest.approx(expected, rel=0.02) and check.peak_sensitivity_std < 0.05
    true_hz = structure.frequencies_hz[: len(check.modes)]
    assert len(true_hz) >= STRUCTURE.in_band.sum()
    assert [mode.frequency_hz.value for mode in check.modes] == pytest.approx(true_hz, rel=0.004)
    reductions_db = true_loop.evaluate_loop(structure.matrices, law, structure.dt, true_hz).reductions_db
    assert [mode.reduction_db.value for mode in check.modes] == pytest.approx(reductions_db, abs=1.5)
    moved_hz = true_hz[true_hz != STRUCTURE.frequencies_hz[: len(true_hz)]]
    assert [change.values.get("hz") for change in check.changes] == pytest.approx(moved_hz, rel=0.004)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")
def test_noise_in_a_short_capture_moves_no_weak_mode():
    structure = random_structures.generate_structure(6019)
    model = vibroc.convert(control.ss(*structure.matrices, structure.dt))
    controller = vibroc.damp(model, delay=1, limit=10.0)
    law = true_loop.get_controller_matrices(vibroc.compile(controller))
    capture = captures.record_capture(structure, law, disturbance_ratio=0.5)
    for start in range(0, 30_000, 6000):
        check = vibroc.check_loop(capture[start : start + 6000], model, controller)
        expected = captures.compute_true_sensitivity(structure, law, check.band_hz)
        assert not check.changes and check.peak_sensitivity == pytest.approx(expected, rel=0.03)


def test_delay_and_gain_are_named(model, controller, law):
    check = vibroc.check_loop(captures.record_capture(STRUCTURE, law, delay=2, gain=0.5), model, controller)
    assert list_changes(check) == [
        ("controller_gain_changed", pytest.approx(0.5, abs=0.02)),
        ("delay_changed", pytest.approx(2, abs=0.1), 1),
    ]


def test_reversed_sensor_is_named_with_the_loop_open(model, controller, law):
    miswired = replace(STRUCTURE, output_shapes=STRUCTURE.output_shapes * [[1], [-0.7]])
    capture = captures.record_capture(miswired, law, gain=0.0)
    check = vibroc.check_loop(capture, model, controller)
    assert list_changes(check) == [
        ("sign_reversed", pytest.approx(-0.7, abs=0.02)),
        ("controller_off", pytest.approx(0, abs=1e-3)),
    ]
    assert check.changes[0].values["sensor"] == model.outputs[1].name


@pytest.mark.slow
def test_other_structure_and_other_controller_are_unexplained(model, controller, law):
    other = random_structures.generate_structure(4001, input_count=1, output_count=2, sensor="strain")
    assert vibroc.check_loop(captures.record_capture(other, law, gain=0), model, controller).has_change(
        "plant_unexplained"
    )
    other_law = *law[:2], law[2] * (np.arange(len(law[0])) < len(law[0]) // 2), law[3]
    capture = captures.record_capture(STRUCTURE, other_law, gain=0.1)
    assert vibroc.check_loop(capture, model, controller).has_change("controller_unexplained")


@pytest.mark.slow
def test_report_has_the_measured_loop(model, controller, law):
    capture = captures.record_capture(STRUCTURE, law, gain=0.7)
    report = vibroc.report(model, capture, controller)
    assert "The loop as measured" in [section.title for section in report.sections]
    assert report.verdicts[-1].answer == "partly" and "0.70 times its designed gain" in report.verdicts[-1].reason


def test_unusable_capture_is_refused(model, controller, law):
    capture = captures.record_capture(STRUCTURE, law)
    u, y, excitation = capture.u, capture.y, capture.excitation
    for recording, message in (
        (vibroc.Recording(u, y, capture.dt), "with an excitation"),
        (vibroc.Recording(u, y, capture.dt, excitation=0 * u), "is constant"),
        (vibroc.Recording(u, y, 2 * capture.dt, excitation=excitation), "the controller has dt"),
        (vibroc.Recording(u, y[:, 0], capture.dt, excitation=excitation), "do not include"),
        (vibroc.Recording(u, y, capture.dt, excitation=np.sin(0.3 * np.arange(len(u)))), "covers no band"),
    ):
        with pytest.raises(vibroc.DataError, match=message):
            vibroc.check_loop(recording, model, controller)


def test_retrained_plant_and_controller_pass(model, controller):
    retrained = fit_structure(STRUCTURE, 1)
    testing.assert_retrained_equivalent(retrained, model)
    testing.assert_retrained_equivalent(vibroc.damp(retrained, delay=1, limit=10.0), controller, [model, retrained])


def test_shifted_mode_and_changed_gain_fail(model, tmp_path):
    model.save(tmp_path / "baseline.vbm")
    shifted = fit_structure(STRUCTURE.shift_frequencies(1 + 0.02 * ONE_MODE), 2)
    report = testing.check_retrained(shifted, tmp_path / "baseline.vbm")
    assert "structural modes" in [check.name for check in report.problems]
    assert ElementTree.fromstring(report.format_junit()).get("failures") == str(len(report.problems))
    amplified = vibroc.convert(1.5 * model.to_control(), inputs=model.inputs, outputs=model.outputs)
    assert [check.name for check in testing.check_retrained(amplified, model).problems] == ["frequency response"]


@pytest.mark.parametrize(
    ("gain", "delay", "failure"), [(0.1, 0, "reductions on plant 0"), (1, 3, "margins on plant 0")]
)
def test_weaker_or_less_robust_controller_fails(model, controller, law, gain, delay, failure):
    system = gain * control.ss(*captures.delay_controller(law, delay), STRUCTURE.dt)
    changed = vibroc.convert(system, inputs=controller.inputs, outputs=controller.outputs)
    assert failure in [check.name for check in testing.check_retrained(changed, controller, model).problems]
    with pytest.raises(vibroc.DataError, match="give the plants"):
        testing.check_retrained(changed, controller)


@pytest.mark.slow
def test_commands_check_a_capture_and_compare_models(model, controller, law, tmp_path):
    model.save(tmp_path / "plant.vbm")
    controller.save(tmp_path / "damper.vbm")
    shifted = STRUCTURE.shift_frequencies(1 + 0.03 * ONE_MODE)
    header = ",".join(["time [s]", "Injected", *(item.name for item in (*model.inputs, *model.outputs))])
    for name, gain in (("safe", 1.0), ("off", 0.0)):
        capture = captures.record_capture(shifted, law, gain=gain)
        table = np.c_[capture.time, capture.excitation, capture.u, capture.y]
        np.savetxt(tmp_path / f"{name}.csv", table, delimiter=",", header=header, comments="")
    result = json.loads(
        run_command(tmp_path, "check-loop safe.csv plant.vbm damper.vbm --excitation Injected --json").stdout
    )
    expected = captures.compute_true_sensitivity(shifted, law, result["band_hz"])
    assert result["peak_sensitivity"] == pytest.approx(expected, rel=0.02)
    assert [change["code"] for change in result["changes"]] == ["mode_moved"]
    assert "Changed" in run_command(tmp_path, "check-loop off.csv plant.vbm damper.vbm --excitation Injected").stdout

    fit_structure(shifted, 1).save(tmp_path / "shifted.vbm")
    run_command(tmp_path, "compare damper.vbm damper.vbm --plant plant.vbm")
    run_command(tmp_path, "compare shifted.vbm plant.vbm --junit report.xml", status=1)
    assert ElementTree.parse(tmp_path / "report.xml").find("testcase[@name='structural modes']/failure") is not None
    run_command(tmp_path, "compare shifted.vbm plant.vbm --tolerance frequency_change=0.04 --tolerance frf_change=1")


def test_pause_of_the_supervisor_is_left_out(model, controller, law):
    opened, closed = (
        captures.record_capture(STRUCTURE, law, 1, gain=0.0)[:6000],
        captures.record_capture(STRUCTURE, law),
    )
    u, y, excitation = (
        np.vstack([getattr(part, name) for part in (opened, closed)]) for name in ("u", "y", "excitation")
    )
    check = vibroc.check_loop(vibroc.Recording(u, y, STRUCTURE.dt, excitation=excitation), model, controller)
    expected = captures.compute_true_sensitivity(STRUCTURE, law, check.band_hz)
    assert not check.changes and check.peak_sensitivity == pytest.approx(expected, rel=0.02)


def test_capture_shorter_than_the_slowest_modes_decay_is_refused(rig, plant, damper, random):
    excitation = 0.3 * random.normal(size=(30_000, 1))
    y, command = np.asarray(vibroc.closed_loop(rig, damper, 0 * excitation, excitation=excitation).outputs)
    capture = vibroc.Recording(command, y, rig.dt, plant.inputs, plant.outputs, excitation=excitation)
    with pytest.raises(vibroc.DataError, match=r"slowest mode: record longer, and at least [23]"):
        vibroc.check_loop(capture[-10_000:], plant, damper)
