"""LR, MLP and GRU with no window: models with state."""

import math
import warnings
from functools import cache

import numpy as np
import pytest
import torch
from nonlinear_structures import (
    DT,
    MODES,
    compute_r2,
    compute_relative_error,
    generate_noise,
    record_duffing,
    record_linear,
    record_response,
    simulate_modes,
)
from scipy import optimize, signal

import vibroc
from vibroc.codegen.runtime import dynamics, virtual_machine
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.lanes import get_lane_count
from vibroc.identify.families.stateful.kernel import ModuleKernel
from vibroc.identify.families.stateful.network import ResonatorNetwork
from vibroc.identify.families.stateful.subnetworks import GruSubnetwork, MlpSubnetwork
from vibroc.identify.fit import fit_surrogates

NETWORK_KINDS = ["mlp", "gru"]


def simulate_with_torch(network, u):
    """The equations of `ResonatorNetwork`, with torch's own layers and complex arithmetic."""
    resonators, count = network.resonators, network.modal_state_count
    v = torch.cat([u[:, :2] + network.actuator(u[:, :2]), u[:, 2:]], dim=1)
    x, motions, outputs = torch.zeros(count).double(), [], []
    for sample in v:
        row = torch.cat([x, sample, torch.ones(1)])
        motions.append(network.projection @ row[:-1])
        force = network.distribution @ network.feedback(torch.stack(motions))[-1]
        outputs.append(network.read_out @ row + force[count:])
        rotated = resonators.compute_poles() * torch.complex(x[:3], torch.stack([x[3], 0 * x[1], x[4]]))
        losses = resonators.losses[:, 0]
        x = torch.cat([rotated.real, rotated.imag[[0, 2]]])
        x = x + losses.sqrt() * (network.drive @ row[count:]) + losses * force[:count]
    z = torch.stack(outputs)
    return z + network.sensor(z)


@pytest.mark.parametrize("max_tape_bytes", [0, 1 << 30])
@pytest.mark.parametrize("subnetwork_type", [MlpSubnetwork, GruSubnetwork])
def test_kernel_and_program_equal_torch(subnetwork_type, max_tape_bytes, random, monkeypatch):
    monkeypatch.setattr("vibroc.identify.families.lanes.MAX_TAPE_BYTES", max_tape_bytes)
    network = ResonatorNetwork(np.array([0.8 + 0.4j, 0.5, -0.2 + 0.7j]), [1, 0], 2, 2)
    network.actuator, network.sensor = subnetwork_type(2, 3, 1), subnetwork_type(2, 4, 2)
    network.attach_feedback(subnetwork_type(3, 5, 1), torch.zeros(3, 9).double())
    network.actuator.scale[:] = torch.tensor([2.0, 0.5])
    kernel, u = ModuleKernel(network), random.normal(size=(21, 2))
    parameters = 0.3 * random.normal(size=len(kernel.get_parameters()))
    delayed, adjoint = np.c_[np.r_[np.zeros((1, 2)), u[:-1]], u], random.normal(size=(21, 2))
    lane_input, lane_adjoint = (
        np.repeat(x[..., None], get_lane_count(), 2).astype(np.float32) for x in (delayed, adjoint)
    )
    weights = kernel.pack_weights(parameters)
    trajectory = kernel.simulate_lanes(weights, np.zeros((kernel.state_count, get_lane_count())), lane_input)
    gradients = kernel.apply_chain_rule(parameters, kernel.propagate_adjoint(weights, lane_adjoint, trajectory))

    expected = simulate_with_torch(network, torch.from_numpy(delayed))
    expected_gradient = torch.autograd.grad((expected * torch.from_numpy(adjoint)).sum(), list(network.parameters()))
    np.testing.assert_allclose(trajectory.y[..., 0], expected.detach(), atol=2e-5)
    np.testing.assert_allclose(gradients[-1], torch.cat([part.ravel() for part in expected_gradient]), atol=2e-4)

    dataset = Dataset([vibroc.Recording(*random.normal(size=(2, 100, 2)), 1)], 0.8, 0.2, False)
    dataset.u_mean, dataset.y_mean, dataset.u_scale, dataset.y_scale = *np.zeros((2, 2)), *np.ones((2, 2))
    program = network.build_program(dataset)
    np.testing.assert_allclose(virtual_machine.run_program(program, u, 0 * program.initial_state)[1], expected.detach())


def simulate_rig(u):
    """A saturating actuator, whose slope at zero is 1, three modes and a curved sensor."""
    strain = simulate_modes(np.tanh(1.6 * u) / 1.6)
    return strain + 0.1 * strain**2


@cache
def fit_rig(kind):
    u = generate_noise(1, 12_000, 400)
    return vibroc.fit(record_response(u, simulate_rig(u)), kind)


@pytest.mark.parametrize("kind", NETWORK_KINDS)
def test_network_learns_actuator_and_sensor(kind):
    u, compiled = generate_noise(2, 6000, 250), vibroc.compile(fit_rig(kind))
    assert compiled.model.kind == kind and compiled.verify(u).snr_db >= 60
    assert compute_relative_error(compiled, u, simulate_rig(u)) < 0.01
    assert compute_relative_error(fit_rig("lr"), u, simulate_rig(u)) > 0.15


@pytest.mark.parametrize("kind", NETWORK_KINDS)
def test_linearisation_is_the_small_signal_response(kind):
    model, u = fit_rig(kind), np.r_[1.0, np.zeros(999)]
    expected = simulate_modes(u)
    actual = signal.dlsim((*dynamics.linearise_program(model.program), DT), u)[1][:, 0]
    assert np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)
    assert [m.frequency_hz for m in model.modes if m.is_structural] == pytest.approx([m[0] for m in MODES], rel=0.002)
    assert model.fit_info.error_bound is not None


@pytest.mark.parametrize("kind", NETWORK_KINDS)
def test_network_returns_to_equilibrium_after_huge_input(kind):
    model, u = fit_rig(kind), np.r_[1000 * generate_noise(3, 2000, 400), np.zeros(12_000)]
    y = model.simulate(u)[:, 0]
    assert np.abs(y).max() < 20 * np.abs(simulate_modes(u)).max()
    assert y[-100:] == pytest.approx(model.simulate(0 * u)[-100:, 0], abs=1e-6)


def test_lr_recovers_linear_system_with_offset_and_delay(random):
    u = random.normal(size=(6000, 2))
    y = np.c_[simulate_modes(u[:, 0]) + 7, simulate_modes(u @ [0.5, 1], MODES[1:]) + 0.1 * u[:, 1]]
    recording = record_response(u[3:], y[:-3])
    model = vibroc.fit(recording, "lr")
    assert model.kind == "lr" and model.program.linear and model.fit_info.error_bound is not None
    assert (np.std(model.simulate(u[3:])[3000:] - y[3000:-3], axis=0) < 0.002 * y.std(axis=0)).all()
    assert np.abs(np.mean(model.simulate(u[3:])[3000:] - y[3000:-3], axis=0)).max() < 0.001


@pytest.mark.parametrize("kind", NETWORK_KINDS)
def test_feedback_subnetwork_learns_nonlinear_spring(kind):
    model, unseen = vibroc.fit(record_duffing(0, 4000), kind, epochs=5), record_duffing(1, 3000)
    assert compute_r2(model, unseen) > 0.999
    assert vibroc.compile(model).verify(unseen).snr_db >= 60


def test_seed_determines_network_and_leaves_global_state():
    recording, state = record_linear(0), torch.random.get_rng_state()
    first, second, other = (vibroc.fit(recording, "gru", seed=seed).simulate(recording) for seed in (0, 0, 1))
    assert np.array_equal(first, second) and not np.array_equal(first, other)
    assert torch.equal(state, torch.random.get_rng_state())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["lr", *NETWORK_KINDS])
def test_damper_designed_on_surrogate_lowers_true_vibration(kind):
    u = generate_noise(1, 12_000, 600)
    damper = vibroc.damp(vibroc.fit(record_response(u, simulate_modes(u)), kind), delay=1, limit=5.0)
    taps = simulate_modes(np.r_[1.0, np.zeros(2999)])
    response = np.fft.rfft(taps)
    z = np.exp(2j * np.pi * np.fft.rfftfreq(len(taps)))
    a, b, c, d = dynamics.linearise_program(damper.program)
    gain = np.array([(c @ np.linalg.solve(point * np.eye(len(a)) - a, b) + d).item() for point in z])
    return_difference = 1 - gain * response / z
    assert abs(np.ptp(np.unwrap(np.angle(return_difference))[[0, -1]])) < 1e-6  # Nyquist: no encirclement
    assert np.abs(response / return_difference).max() < 0.3 * np.abs(response).max()


@pytest.mark.slow
def test_board_narrows_the_network():
    u = generate_noise(1, 12_000, 400)
    model = vibroc.fit(record_response(u, simulate_rig(u)), "gru", board="ds1104", clock_mhz=10)
    assert model.program.multiply_adds < fit_rig("gru").program.multiply_adds / 2
    assert vibroc.compile(model).estimate("ds1104", 10).load <= 1
    assert compute_relative_error(model, u, simulate_rig(u)) < 0.03


@pytest.mark.slow
def test_shared_linear_fit_gives_the_models_of_fit():
    u = generate_noise(1, 12_000, 400)
    models = fit_surrogates(record_response(u, simulate_rig(u)))
    assert list(models) == ["lr", "mlp", "gru", "modal"]
    for kind, model in models.items():
        assert np.array_equal(model.simulate(u), fit_rig(kind).simulate(u))


def record_chaos(random):
    """A lightly damped hardening spring, x'' + 0.01 x' + 0.1 x + x**3 = u, under a sine and held noise."""
    u = 2 * np.cos(0.05 * np.arange(7000)) + np.repeat(random.uniform(-1, 1, 1400), 5)
    position, velocity, step, x = 0.0, 0.0, 0.005, []
    for force in u.tolist():
        x.append(position)
        for _ in range(10):
            position += step / 2 * velocity
            velocity += step * (force - 0.01 * velocity - 0.1 * position - position**3)
            position += step / 2 * velocity
    return vibroc.Recording(u, x + 1e-3 * random.normal(size=len(x)), 0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::vibroc.DataWarning")
@pytest.mark.parametrize("kind", NETWORK_KINDS)
def test_network_follows_chaotic_structure_and_has_its_small_signal_mode(kind, random):
    recording = record_chaos(random)
    model = vibroc.fit(recording, kind, epochs=10)
    assert model.kind == kind and model.rmse[0] < 0.02 * recording.y.std()
    assert vibroc.horizon(model, recording[5600:], starts=5).median > 4 * math.pi  # two periods of the sine
    deflection = optimize.brentq(lambda x: 0.1 * x + x**3 - model.program.operating_point[0], -1, 1)
    assert model.modes[0].frequency_hz == pytest.approx((0.1 + 3 * deflection**2) ** 0.5 / (2 * math.pi), rel=0.05)
    assert model.modes[0].damping > 0
    assert vibroc.compile(model).verify().snr_db >= 60


@pytest.mark.slow
def test_network_that_memorises_a_repeating_disturbance_is_rejected():
    u, test_u = np.tile(np.repeat(signal.max_len_seq(10)[0] * 2.0 - 1, 2), 5), generate_noise(9, 8000, 400)
    y, notes = simulate_modes(u), []
    for seed in range(4):
        disturbance = simulate_modes(np.tile(np.random.default_rng(seed).normal(size=2046), 5))
        recording = record_response(u, y + 0.08 * y.std() * disturbance / disturbance.std())
        with warnings.catch_warnings(action="ignore"):
            models = [vibroc.fit(recording, "mlp", epochs=3), vibroc.fit(recording, "modal")]
        assert models[0].fit_info.has_diagnostic("periodic_test") == (models[0].kind == "mlp")
        error, linear_error = (compute_relative_error(model, test_u, simulate_modes(test_u)) for model in models)
        assert error < linear_error + 0.015, seed
        notes += models[0].info["notes"]
    assert any("memorised period" in note for note in notes)
