import control
import numpy as np
import pytest
import random_structures

import vibroc


def test_mac_matches_the_tabulated_shapes_whatever_the_order_of_outputs(random):
    shapes, other_shapes = random.normal(size=(2, 3, 4))
    first = vibroc.build_modal_model([20, 50, 90], 0.01, [1, 1, 1], shapes, 1e-3, outputs=list("abcd"))
    second = vibroc.build_modal_model([21, 55, 80], 0.02, [1, 2, 3], other_shapes, 1e-3, outputs=list("dcbe"))
    expected = [[(a @ b) ** 2 / (a @ a) / (b @ b) for b in other_shapes[:, 2::-1]] for a in shapes[:, 1:]]
    np.testing.assert_allclose(vibroc.compute_mac(first, second), expected, atol=1e-9)
    with pytest.raises(vibroc.ModelError, match="two outputs in common"):
        vibroc.compute_mac(first, vibroc.build_modal_model(20, 0.01, 1, 1, 1e-3, outputs="a"))


@pytest.mark.parametrize("seed", range(3))
def test_stabilisation_diagram_has_a_stable_column_at_each_true_mode(seed):
    structure = random_structures.generate_structure(seed, input_count=1, output_count=2)
    experiment = random_structures.record_experiment(structure, seed, excitation="noise", disturbances=())
    diagram = vibroc.compute_stabilisation_diagram(vibroc.Recording(experiment.u, experiment.y, structure.dt))
    stable = np.array([(pole.frequency_hz, pole.damping) for pole in diagram.poles if pole.is_stable])
    for hz, damping in np.c_[structure.frequencies_hz, structure.damping_ratios][structure.in_band]:
        column = stable[np.abs(stable[:, 0] / hz - 1) < 0.005]
        assert len(column) >= 5 and np.median(column[:, 1]) == pytest.approx(damping, rel=0.3)
    assert len(diagram.plot().axes[0].collections[1].get_offsets()) == len(stable)


def test_stabilisation_diagram_takes_a_python_control_frf(random):
    omega = np.linspace(1, 600, 500)
    response = control.tf(1, [1, 4, 4e4])(1j * omega) * (1 + 1e-3 * random.normal(size=500))
    diagram = vibroc.compute_stabilisation_diagram(control.frd(response, omega), max_order=20)
    assert repr(diagram).startswith("Stable poles at order 20: 31.8")
    with pytest.raises(vibroc.DataError, match="lines lie in the band"):
        vibroc.compute_stabilisation_diagram(control.frd(response, omega), band=(10, 11))
