"""Metrics of simulated against measured outputs."""

from dataclasses import dataclass

import numpy as np

from vibroc.core.signals import Array


@dataclass(frozen=True)
class Scores:
    """One value for each output. RMSE is in the output's units. R² is None for a constant output."""

    r2: tuple[float | None, ...]
    rmse: tuple[float, ...]

    def __str__(self) -> str:
        r2 = ", ".join("undefined" if value is None else f"{value:.5f}" for value in self.r2)
        return f"R² {r2}; RMSE {', '.join(f'{value:.4g}' for value in self.rmse)}"


def compute_scores(measured: Array, simulated: Array) -> Scores:
    with np.errstate(all="ignore"):
        error = np.nan_to_num(np.mean((measured - simulated) ** 2, axis=0), nan=1e300, posinf=1e300)
        r2 = np.maximum(1 - error / measured.var(axis=0), -1e300)
    is_varying = np.ptp(measured, axis=0) > 0
    return Scores(
        tuple(value if is_defined else None for value, is_defined in zip(r2.tolist(), is_varying)),
        tuple(np.sqrt(error).tolist()),
    )
