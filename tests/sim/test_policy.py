import control
import numpy as np
import pytest

import vibroc
from vibroc.sim.design.controllers import lowering, policy
from vibroc.sim.design.plant_set import LoopLayout, build_plant_set
from vibroc.sim.wiring import Connection

MODE = control.ss([[0, 100], [-100, -2]], [[0], [100]], np.eye(2), 0)


def test_rollout_gradient_matches_finite_differences(random):
    layout = LoopLayout(Connection((0,), (1,)), (0,), rate_ratio=1, delay=2)
    plants = build_plant_set([vibroc.convert(MODE, 1e-2)], layout, np.ones(1))
    matrices = np.array([[0.5, 0.3], [-0.3, 0.5]]), np.ones((2, 1)), -np.ones((1, 2)), -np.ones((1, 1))
    law = lowering.LimitedLaw(matrices, np.zeros((2, 1)), (-0.5 * np.ones(1), np.ones(1)), np.zeros(1))
    network = lowering.Network(random.normal(size=(4, 3)), random.normal(size=(1, 4)))
    lowered = lowering.lower_controller(plants, law, network, reads_all_outputs=True)
    sampler = policy.RolloutSampler(plants, lowered.program, [10 * random.normal(size=(60, 1))], cycle_count=5)
    indices = np.concatenate([np.r_[sampler.controller.weights[term]] for term in lowered.network_terms])
    (rollout,), sampler.discount = sampler.draw_rollouts(1, random), 1.0
    gradient, direction = np.zeros(len(sampler.controller.constants)), random.normal(size=len(indices))
    cost = sampler.compute_cost(rollout, gradient)
    sampler.controller.constants[indices] += 1e-7 * direction
    derivative = (sampler.compute_cost(rollout) - cost) / 1e-7
    assert abs(derivative) > 1e-6 and derivative == pytest.approx(gradient[indices] @ direction, rel=1e-3)


@pytest.mark.filterwarnings("ignore::vibroc.LoopWarning")
@pytest.mark.parametrize(
    ("omega", "limit", "max_ratio"), [(130, 0.7, 0.7), pytest.param(70, 0.9, 1.0, marks=pytest.mark.slow)]
)
def test_policy_is_no_worse_than_linear_law_in_saturation_and_keeps_its_margins(omega, limit, max_ratio):
    model, time = vibroc.convert(MODE[0, 0], 2e-3), np.arange(4000) * 2e-3
    training, test = (np.sin(omega * time + phase) for phase in (0, 1))
    settings = {"limit": limit, "disturbance": training, "trip": 100}
    linear, trained = (vibroc.damp(model, method=method, **settings) for method in ("resonant", "policy"))
    assert trained.info["peak_sensitivity"] == pytest.approx(linear.info["peak_sensitivity"], abs=0.01)
    linear_rms, trained_rms = (
        vibroc.closed_loop(model, vibroc.compile(controller), test).outputs[0, 2000:].std()
        for controller in (linear, trained)
    )
    assert trained_rms <= max_ratio * linear_rms
