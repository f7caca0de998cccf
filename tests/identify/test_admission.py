"""The admission test and the selection, on programs whose faults are known by construction."""

import numpy as np
import pytest
from nonlinear_structures import generate_noise, record_response, simulate_modes

from vibroc.codegen.lowering.state_space import add_state_space
from vibroc.codegen.model.fit_info import FitInfo
from vibroc.core.budget import TimeBudget
from vibroc.core.modal_form import ModalForm
from vibroc.identify.context import FitContext
from vibroc.identify.dataset import Dataset
from vibroc.identify.families.admission import AdmissionTest
from vibroc.identify.selection import Candidate, select_model


def add_resonator(builder, u, pole, gain):
    form = ModalForm(np.array([pole]), np.ones((1, 1), complex), np.full((1, 1), gain, complex))
    return add_state_space(builder, form, np.zeros((1, 1)), u)


def add_cubic_feedback(builder, u, slope, cubic_gain):
    """x' = slope x + cubic_gain clamp(x, ±2)³ + 0.05 u."""
    x = builder.add_state(1)
    z = builder.add_clamp(builder.add_linear([(1.0, x)]), -2, 2)
    cube = builder.add_product(builder.add_product(z, z), z)
    builder.set_next_state(x, builder.add_linear([(slope, x), (cubic_gain, cube), (0.05, u)]))
    return x


def add_difference_power(builder, u):
    """A term that is small for low-pass input, and large for white input."""
    difference = builder.add_linear([(1.0, u), (-1.0, builder.add_delay(u, 1))])
    return builder.add_linear([(0.1, builder.add_product(builder.add_product(difference, difference), difference))])


@pytest.fixture(scope="module")
def dataset():
    u = generate_noise(0, 4000, 150)
    return Dataset([record_response(u, simulate_modes(u))], 0.64, 0.16, False)


def build_program(dataset, add_term=None):
    builder, u = dataset.create_builder()
    terms = [add_resonator(builder, u, 0.9 * np.exp(0.2j), 0.1), *([add_term(builder, u)] if add_term else [])]
    return dataset.start_at_equilibrium(dataset.build_program(builder, builder.add_linear([(1.0, y) for y in terms])))


@pytest.mark.parametrize(
    ("add_term", "expected"),
    [
        (lambda builder, u: builder.add_linear([(0.05, builder.add_lookup("tanh", u))]), None),
        (lambda builder, u: add_cubic_feedback(builder, u, 0.5, 0.01), None),
        (lambda builder, u: add_cubic_feedback(builder, u, 0.5, 0.6), "no return to equilibrium"),  # a second one
        (lambda builder, u: add_cubic_feedback(builder, u, 0.5, -1.5), "no return to equilibrium"),  # a limit cycle
        (lambda builder, u: add_cubic_feedback(builder, u, -1.05, 0.1), "unstable equilibrium"),
        (lambda builder, u: add_resonator(builder, u, 0.99 * np.exp(2.5j), 0.01), "out-of-band peak"),
        (add_difference_power, "large deviation"),
    ],
)
def test_admission_names_violation(dataset, add_term, expected):
    assert AdmissionTest(dataset, build_program(dataset)).find_violation(build_program(dataset, add_term)) == expected


def test_selection_rejects_best_candidate_and_retrained_model_with_violations(dataset):
    baseline, stable, unstable = (
        build_program(dataset, add_term)
        for add_term in (None, lambda b, u: add_cubic_feedback(b, u, 0.5, 0.01), add_difference_power)
    )
    candidates = [
        Candidate("modal", "baseline", baseline, 0.1),
        Candidate("nlss", "stable", stable, 0.01, retrain=lambda context: unstable),
        Candidate("nlss", "unstable", unstable, 0.001),
    ]
    find_violation = AdmissionTest(dataset, baseline).find_violation
    result = select_model(candidates, FitContext(TimeBudget(np.inf)), find_violation, FitInfo())
    assert result.program is stable and result.info.has_diagnostic("not_admitted")
