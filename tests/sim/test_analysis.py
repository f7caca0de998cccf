"""`analyse`, against python-control and brute force."""

import itertools
from copy import replace

import control
import numpy as np
import pytest
import true_loop
from random_structures import Structure, generate_structure
from scipy import signal

import vibroc
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.model.fit_info import ErrorBound, FitInfo, MeasuredFrf, ModeEstimate
from vibroc.codegen.model.model import Model
from vibroc.core import lti
from vibroc.sim.design.plant import build_generalised_plant
from vibroc.sim.design.worst_case import find_worst_shifts

MODE = control.tf(1e4, [1, 2, 1e4])
PHASE_LEAD = control.tf([-2e-3, 0], [1e-3, 1])  # damps MODE


def get_codes(diagnostics):
    return [diagnostic.code for diagnostic in diagnostics]


def test_margins_match_python_control(rig, damper):
    law, analysis = control.linearize(damper.to_control(), 0, 0), vibroc.analyse(rig, damper)
    loop = -law * rig.to_control() * control.ss(0, 1, 1, 0, rig.dt)
    omega = 2 * np.pi * np.geomspace(0.1, 2499, 4000)
    sensitivity = 1 / (1 + loop(np.exp(1j * omega * rig.dt)))
    assert np.abs(sensitivity).max() == pytest.approx(analysis.peak_sensitivity, rel=0.01)
    margins = analysis.disk_margin, analysis.gain_margin_db, analysis.phase_margin_degrees
    assert control.disk_margins(loop, omega) == pytest.approx(margins, rel=0.01)
    assert analysis.peak_sensitivity == pytest.approx(damper.model.info["peak_sensitivity"], rel=0.05)
    noise = rig.noise(400_000)
    command = vibroc.closed_loop(rig, damper, noise).outputs[1]
    assert command.std() / noise.std() == pytest.approx(analysis.effort, rel=0.05)
    assert len(analysis.plot().axes) == 2 and "lowered by" in repr(analysis)


@pytest.mark.parametrize("decades", [0, 6, 12])
def test_state_scaling_does_not_change_frequency_response(decades, random):
    a, b, c, d = (random.normal(size=shape) for shape in [(12, 12), (12, 3), (2, 12), (2, 3)])
    a *= 0.95 / np.abs(np.linalg.eigvals(a)).max()
    scale, angles = 10 ** random.uniform(-decades, decades, 12), np.linspace(0, np.pi, 50)
    scaled = a * scale / scale[:, None], b / scale[:, None], c * scale, d
    expected = control.ss(a, b, c, d, 1)(np.exp(1j * angles)).transpose(2, 0, 1)
    for system in (scaled, lti.truncate_balanced(scaled, 1e-12, 12)):
        np.testing.assert_allclose(lti.compute_frequency_response(system, angles), expected, rtol=1e-8)


def test_frequency_tolerance_is_boundary_of_stability():
    resonator = control.tf(600, [1, 60, 1e4]).sample(1e-3)
    one_cycle_delay = control.ss(np.eye(62, k=1), np.eye(62, 1, -61), np.eye(1, 62), 0, 1e-3)

    def is_stable(factor):
        shifted = control.ss(control.tf(1e4 * factor**2, [1, 2 * factor, 1e4 * factor**2])).sample(1e-3)
        return np.abs(control.feedback(shifted * one_cycle_delay, control.ss(resonator), 1).poles()).max() < 1

    tolerance = vibroc.analyse(MODE, resonator, delay=62).frequency_tolerance
    assert 0 < tolerance < 0.2 and is_stable(1 - tolerance) and is_stable(1 + tolerance)
    assert not (is_stable(0.975 - tolerance) and is_stable(1.025 + tolerance))
    assert "unstable_with_shifts" in get_codes(vibroc.analyse(MODE, resonator, 62, frequency_error=0.2).faults)


@pytest.mark.parametrize("channel_count", [1, 2])
def test_worst_case_matches_enumeration_of_independent_shifts(channel_count):
    structure = generate_structure(
        3, input_count=channel_count, output_count=channel_count, sensor="strain", collocated=False
    )
    structure = replace(
        structure,
        frequencies_hz=np.array([40.0, 46.0]),
        damping_ratios=np.array([0.01, 0.005]),
        input_shapes=structure.input_shapes[:2],
        output_shapes=structure.output_shapes[:, :2],
    )
    system = control.ss(*structure.matrices, structure.dt)
    damper = vibroc.compile(vibroc.damp(system, limit=1.0))
    controller = true_loop.get_controller_matrices(damper)
    expected = max(
        true_loop.evaluate_loop(
            structure.shift_frequencies(np.array(factors)).matrices, controller, structure.dt
        ).peak_sensitivity
        for factors in itertools.product(np.linspace(0.95, 1.05, 5), repeat=2)
    )
    analysis = vibroc.analyse(system, damper)
    assert (
        analysis.worst_peak_sensitivity == pytest.approx(expected, rel=0.05)
        and 1.05 * analysis.peak_sensitivity < expected < 3
    )


def test_fractional_delay_matches_plant_that_contains_it():
    structure = generate_structure(5, input_count=1, output_count=1, sensor="acceleration", collocated=True)
    undelayed = control.ss(*structure.build_continuous_matrices())
    damper = vibroc.compile(vibroc.damp(undelayed, 1 + structure.fractional_delay, 1.0, rate=1 / structure.dt))
    modes = damper.model.info["modes"]
    hz = [mode["frequency_hz"] for mode in modes]
    loop = true_loop.evaluate_loop(structure.matrices, true_loop.get_controller_matrices(damper), structure.dt, hz)
    assert damper.model.info["peak_sensitivity"] == pytest.approx(loop.peak_sensitivity, rel=0.003)
    np.testing.assert_allclose([mode["reduction_db"] for mode in modes], loop.reductions_db, atol=0.3)


@pytest.mark.parametrize("gain", [-0.002, [[-0.002]], control.tf(-0.002, 1), control.ss(0, 0, 0, -0.002, True)])
def test_static_gain_and_unspecified_sample_time(gain):
    velocity = control.ss(control.tf([1e4, 0], [1, 2, 1e4])).sample(1e-3)
    analysis = vibroc.analyse(velocity, gain)
    matrices = np.zeros((1, 1)), np.zeros((1, 1)), np.zeros((1, 1)), np.array([[-0.002]])
    expected = true_loop.evaluate_loop(control.ssdata(velocity), matrices, 1e-3, [100 / (2 * np.pi)])
    assert analysis.reduction_at(16) == pytest.approx(expected.reductions_db[0], abs=0.05)
    assert analysis.dc_gain == pytest.approx(0.002) and not analysis.faults + analysis.cautions


def test_large_dc_gain_is_a_caution():
    lag = control.tf(-0.5, [0.1, 1])
    analysis = vibroc.analyse(vibroc.convert(MODE, 1e-3), lag + PHASE_LEAD)
    assert analysis.dc_gain == pytest.approx(0.5) and get_codes(analysis.cautions) == ["high_dc_gain"]


@pytest.mark.parametrize(("hidden_residue", "codes"), [(-3e4, ["unstable_on_measured_frf"]), (1e3, [])])
def test_nyquist_check_finds_mode_that_model_lacks(hidden_residue, codes):
    true = control.ss(MODE + control.tf(hidden_residue, [1, 3, 250**2])).sample(1e-3)
    hz, lead = np.arange(1, 100, 0.02), control.ss(PHASE_LEAD).sample(1e-3)
    frf = true_loop.compute_frf(control.ssdata(true), hz, 1e-3)
    model = replace(
        vibroc.convert(MODE, 1e-3), metadata=FitInfo(measured_frf=MeasuredFrf(hz, frf.real, frf.imag, 0 * frf.real))
    )
    analysis, expected = (
        vibroc.analyse(model, lead),
        true_loop.evaluate_loop(control.ssdata(true), control.ssdata(lead), 1e-3),
    )
    assert analysis.stable and analysis.stable_on_measured_frf == expected.is_stable
    assert get_codes(analysis.faults)[:1] == codes


def test_error_bound_that_allows_instability_is_a_fault():
    """The bound is a step to the resonance's height, so the whole safety factor applies wherever it is not 0."""
    bound = ErrorBound(np.array([0, 30, 30.001, 500.0]), np.array([0, 0, 50, 50.0]).reshape(-1, 1, 1))
    model = replace(vibroc.convert(MODE, 1e-3), metadata=FitInfo(error_bound=bound))
    assert get_codes(vibroc.analyse(model, PHASE_LEAD).faults) == ["unstable_within_error_bound"]
    designed = vibroc.damp(model, limit=1.0)
    assert designed.info["uncertainty_gain"] <= 0.44 and designed.info["modes"][0]["reduction_db"] > 12


def test_range_over_amplitudes_covers_measured_reduction(random):
    a, b, c, _ = control.ssdata(control.ss([[0, 100], [-100, -1]], [[0], [100]], [[1, 0]], 0).sample(1e-3))
    builder = Builder(1)
    state = builder.add_state(2)
    friction = builder.add_lookup("tanh", builder.add_linear([(np.array([[0, 20.0]]), state)]))
    builder.set_next_state(state, builder.add_linear([(a, state), (b, builder.input), (-0.005 * b, friction)]))
    program = builder.build_program(builder.add_linear([(c, state)]), [vibroc.Signal("u")], [vibroc.Signal("y")], 1e-3)
    u, lead = 0.2 * random.normal(size=400_000), control.ss(PHASE_LEAD).sample(1e-3)
    model = Model(program, "friction").calibrated(u[:40_000])
    hz, cross_density = signal.csd(u, model.simulate(u)[:, 0], 1000, nperseg=16384)
    frf = cross_density / signal.welch(u, 1000, nperseg=16384)[1]
    gain = true_loop.compute_frf(control.ssdata(lead), hz, 1e-3)[:, 0, 0] * np.exp(-2j * np.pi * hz * 1e-3)
    measured_db = 20 * np.log10(np.abs(frf).max() / np.abs(frf / (1 - gain * frf)).max())
    (mode,) = vibroc.analyse(model, lead).modes
    assert mode.min_reduction_db == mode.reduction_db < measured_db - 6
    assert mode.max_reduction_db == pytest.approx(measured_db, abs=2)


@pytest.mark.parametrize("sensor", ["feedthrough", "acceleration"])
def test_shifted_mode_takes_the_phase_of_the_models_own_delay_and_filter(sensor):
    structure = generate_structure(75, sensor=sensor)
    delayed, shifted = (
        lti.add_input_delay(plant.matrices, 4, 1) for plant in (structure, structure.shift_frequencies(1.05))
    )
    plant, hz = build_generalised_plant(delayed, 1, 1, 1, 0, structure.dt), 1.05 * structure.frequencies_hz[3:5]
    expected = true_loop.compute_frf(shifted, hz, structure.dt)
    np.testing.assert_allclose(plant.compute_response(2 * np.pi * structure.dt * hz, 1.05).yu, expected, rtol=0.02)
    for loop in (plant.scale_frequencies(1.05).build_loop_matrices(), plant.build_loop_matrices(np.full(7, 1.05))):
        np.testing.assert_allclose(true_loop.compute_frf(loop, hz, structure.dt), expected, rtol=0.02)


def test_weak_design_names_the_error_bound_that_limits_it():
    bound = ErrorBound(np.array([0, 10, 11, 25, 26, 500.0]), np.array([0, 0, 25, 25, 0, 0.0]).reshape(-1, 1, 1))
    model = vibroc.convert(MODE, 1e-3)
    with pytest.warns(vibroc.LoopWarning, match="falls by only .* limited by the fit's error bound"):
        limitation = vibroc.damp(replace(model, metadata=FitInfo(error_bound=bound)), limit=1.0).design_info.limitation
    assert 11 <= limitation.values["frequency_hz"] <= 25
    designed = vibroc.damp(model, limit=1.0, max_sensitivity=1.05)
    assert designed.design_info.limitation.code in ("limited_by_sensitivity", "limited_by_truncation")
    assert designed.info["limitation"] in repr(vibroc.analyse(model, designed))


@pytest.mark.slow
def test_main_mode_is_damped_through_its_best_sensor_or_else_named():
    system = control.ss(MODE) + control.ss(control.tf(2e5, [1, 20, 1e6]))
    model = vibroc.convert(control.ss(system.A, system.B, np.vstack([system.C, system.C]), 0), 1e-3)

    def design_damper(errors):
        magnitude = np.outer([0, 0, 1, 0, 0], errors)[:, :, None]
        bound = ErrorBound(np.array([0, 15, 15.9, 17, 500.0]), magnitude)
        return vibroc.damp(replace(model, metadata=FitInfo(error_bound=bound)), 1, 1.0)

    assert design_damper([20.0, 500.0]).info["modes"][0]["reduction_db"] > 8
    with pytest.warns(vibroc.LoopWarning, match="the main peak"):
        design_damper([500.0, 500.0])


def test_rms_and_summary_of_a_fit_cover_only_what_was_measured():
    system = (control.ss(MODE) + control.ss(control.tf(1e6, [1, 20, 1e6]))).sample(1e-3)
    hz, lead = np.linspace(5, 40, 2000), control.ss(0.1 * PHASE_LEAD).sample(1e-3)
    frf = true_loop.compute_frf(control.ssdata(system), hz, 1e-3)
    estimates = ModeEstimate(15.9, 0.01, 0.0, 0.0, True), ModeEstimate(159.0, 0.01, 0.0, 0.0, False)
    info = FitInfo(measured_frf=MeasuredFrf(hz, frf.real, frf.imag, np.ones(frf.shape)), modes=estimates)
    analysis = vibroc.analyse(replace(vibroc.convert(system), metadata=info), lead)
    gain = true_loop.compute_frf(control.ssdata(lead), hz, 1e-3) * np.exp(-2j * np.pi * hz * 1e-3)[:, None, None]
    expected_db = 20 * np.log10(np.linalg.norm(frf) / np.linalg.norm(frf / (1 - gain * frf)))
    assert analysis.energy_reduction_db == pytest.approx(expected_db, abs=0.05) and expected_db > 2
    assert len(analysis.modes) == 2 and [label for label, _ in analysis.peaks()] == ["15.92"]


def test_worst_case_includes_two_modes_that_move_towards_each_other():
    """Between the modes, a gain that nearly inverts the plant with both shifted has a small sensitivity otherwise."""
    structure = Structure(np.array([26.5, 31.8]), np.array([0.004, 0.007]), np.ones((2, 1)), np.array([[1.0, 0.8]]))
    hz, plant = np.linspace(28.6, 29.4, 9), build_generalised_plant(structure.matrices, 1, 1, 1, 0, structure.dt)
    gain = (1 + 0.1j) / structure.shift_frequencies(np.array([1.05, 0.95])).compute_frf(hz)
    worst = find_worst_shifts(plant, 2 * np.pi * structure.dt * hz, gain, 0.05)
    assert (worst.sensitivity > 9).all()
