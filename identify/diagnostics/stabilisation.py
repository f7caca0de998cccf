"""The stabilisation diagram of a frequency response, by the least-squares complex frequency-domain method (LSCF).

It shares no estimator with `fit`, so it is an independent check of the modes that `fit` finds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import control
import numpy as np
from scipy import linalg

from vibroc.core.errors import DataError
from vibroc.core.frequency_response import estimate_frf
from vibroc.core.recording import Recording
from vibroc.core.signals import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ORDER = 400
FREQUENCY_TOLERANCE, DAMPING_TOLERANCE = 0.01, 0.05  # the customary relative changes from one order to the next
MAX_DAMPING = 0.2


@dataclass(frozen=True)
class StabilisationPole:
    """A pole is stable if the previous order has one of the same frequency and damping."""

    order: int
    frequency_hz: float
    damping: float
    is_stable: bool


@dataclass(frozen=True, eq=False, repr=False)
class StabilisationDiagram:
    """A physical mode is a column of stable poles. `magnitude` is the norm of the FRF at each of `frequency_hz`."""

    poles: tuple[StabilisationPole, ...]
    frequency_hz: Array
    magnitude: Array

    def plot(self) -> Figure:
        from vibroc.core import plotting  # Matplotlib is slow to import

        figure, (axes,) = plotting.create_figure(1, 4.5)
        for is_stable, marker, colour in ((False, ".", "0.6"), (True, "+", "C0")):
            poles = [pole for pole in self.poles if pole.is_stable == is_stable]
            label = "stable pole" if is_stable else "other pole"
            frequencies_hz, orders = [pole.frequency_hz for pole in poles], [pole.order for pole in poles]
            axes.scatter(frequencies_hz, orders, marker=marker, color=colour, label=label)
        plotting.set_labels(axes, "frequency, Hz", "model order")
        plotting.add_legend(axes)
        frf_axes = axes.twinx()
        frf_axes.semilogy(self.frequency_hz, self.magnitude, "k", linewidth=0.7)
        frf_axes.set(ylabel="FRF magnitude", xlim=(self.frequency_hz[0], self.frequency_hz[-1]))
        return figure

    def __repr__(self) -> str:
        max_order = max((pole.order for pole in self.poles), default=0)
        stable_hz = [f"{pole.frequency_hz:.5g}" for pole in self.poles if pole.is_stable and pole.order == max_order]
        return f"Stable poles at order {max_order}: {', '.join(stable_hz) + ' Hz' if stable_hz else 'none'}"


def _estimate_rates(angles: Array, responses: Array, weights: Array, max_order: int) -> dict[int, Array]:
    """Return, for each even order, the logarithms of the decaying complex roots of the common denominator.

    `responses` has shape (input-output pairs, lines), and `angles` spans 0 to π.
    """
    powers = np.exp(1j * np.outer(angles, np.arange(max_order + 1)))
    numerator_gram = linalg.toeplitz((weights @ powers).real)
    denominator_gram = linalg.toeplitz(((weights * np.sum(np.abs(responses) ** 2, axis=0)) @ powers).real)
    cross = [linalg.toeplitz((h @ powers.conj()).real, (h @ powers).real) for h in weights * responses]
    # A Cholesky factor's leading blocks serve every lower order.
    factor = np.linalg.cholesky(numerator_gram + 1e-10 * numerator_gram[0, 0] * np.eye(max_order + 1))
    projected = np.array([linalg.solve_triangular(factor, matrix, lower=True) for matrix in cross])
    rates = {}
    for order in range(2, max_order + 1, 2):
        block = projected[:, : order + 1, : order + 1].reshape(-1, order + 1)
        reduced = denominator_gram[: order + 1, : order + 1] - block.T @ block
        # Fixing the highest coefficient makes the poles that only fit noise unstable, so they can be dropped.
        roots = np.roots(np.r_[1, np.linalg.lstsq(reduced[:-1, :-1], -reduced[:-1, -1])[0][::-1]]).astype(complex)
        rates[order] = np.log(roots[(roots.imag > 0) & (np.abs(roots) < 1)])
    return rates


def compute_stabilisation_diagram(
    data: control.FrequencyResponseData | Recording | Sequence[Recording],
    band: tuple[float, float] | None = None,
    max_order: int = 80,
) -> StabilisationDiagram:
    """Fit models of every even order up to `max_order` to an FRF, and mark the poles that stay the same.

    `data` is an FRF, or recordings to estimate one from. `band` is (low, high) in Hz. By default it ends at the
    highest line whose coherence is above 0.5, or at the last line.
    """
    if not (isinstance(max_order, int | np.integer) and 4 <= max_order <= MAX_ORDER):
        raise DataError(f"max_order must be a whole number from 4 to {MAX_ORDER}, not {max_order!r}")
    frf = data if isinstance(data, control.FrequencyResponseData) else estimate_frf(data)
    frequency_hz, responses = frf.omega / (2 * np.pi), np.reshape(frf.frdata, (-1, len(frf.omega)))
    coherence = getattr(frf, "coherence", None)
    weights = np.ones(len(frequency_hz)) if coherence is None else np.reshape(coherence, (-1, len(frf.omega))).mean(0)
    if band is None:  # isolated lines beyond the excited band can be coherent by chance
        band = 0.0, frequency_hz[np.cumsum(weights - 0.5).argmax()]
    is_used = (frequency_hz >= band[0]) & (frequency_hz <= band[1]) & np.isfinite(responses).all(axis=0)
    if is_used.sum() <= max_order:
        raise DataError(f"{is_used.sum()} lines lie in the band; max_order={max_order} needs more than {max_order}")
    frequency_hz, responses, weights = frequency_hz[is_used], responses[:, is_used], weights[is_used]
    scaled = responses / np.maximum(np.linalg.norm(responses, axis=1, keepdims=True), 1e-300)
    to_hz = frequency_hz.max() / np.pi
    poles: list[StabilisationPole] = []
    previous = np.zeros((2, 0))
    for order, rates in _estimate_rates(frequency_hz / to_hz, scaled, weights, max_order).items():
        current = np.array([np.abs(rates) * to_hz, -rates.real / np.abs(rates)])
        for hz, damping in sorted(current.T.tolist()):
            is_close = np.abs(previous / [[hz], [damping]] - 1) < [[FREQUENCY_TOLERANCE], [DAMPING_TOLERANCE]]
            if damping < MAX_DAMPING and hz >= frequency_hz.min():
                poles.append(StabilisationPole(order, hz, damping, bool(is_close.all(axis=0).any())))
        previous = current
    return StabilisationDiagram(tuple(poles), frequency_hz, np.linalg.norm(responses, axis=0))
