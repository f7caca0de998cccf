import numpy as np
import torch
from scipy import optimize

from vibroc.core.optimise import Adam, minimise_levenberg_marquardt


def test_levenberg_marquardt_finds_the_minimum_that_scipy_finds(random):
    time = np.linspace(0, 4, 60)
    y = 2 * np.exp(-1.3 * time) + 0.01 * random.normal(size=60)

    def compute_residuals(point):
        return point[0] * np.exp(-point[1] * time) - y

    def linearise_residuals(point):
        jacobian = np.exp(-point[1] * time)[:, None] * np.c_[np.ones(60), -point[0] * time]
        matrix, gradient = jacobian.T @ jacobian, jacobian.T @ compute_residuals(point)
        return lambda damping: point - np.linalg.solve(matrix + damping * np.diag(matrix.diagonal()), gradient)

    start = np.array([0.1, 8.0])
    problem = start, lambda point: np.sum(compute_residuals(point) ** 2), linearise_residuals, 100, 1e-12
    expected = optimize.least_squares(compute_residuals, [1, 1]).x
    np.testing.assert_allclose(minimise_levenberg_marquardt(*problem), expected, rtol=1e-5)
    assert minimise_levenberg_marquardt(*problem, should_stop=lambda: True) is start


def test_adam_matches_torch(random):
    parameters, expected = np.zeros(5), torch.zeros(5, dtype=torch.float64)
    adam, reference = Adam(5), torch.optim.Adam([expected], 0.1, (0.8, 0.98))
    for gradient in random.normal(size=(20, 5)):
        parameters += adam.compute_step(gradient, 0.1)
        expected.grad = torch.tensor(gradient)
        reference.step()
    np.testing.assert_allclose(parameters, expected, rtol=1e-9)
