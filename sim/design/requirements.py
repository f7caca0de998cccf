"""The robustness limits that a design must meet, and that an analysis checks."""

from dataclasses import dataclass
from numbers import Real

from vibroc.core.errors import DataError

MAX_FREQUENCY_ERROR = 0.2
RAMP_GAINS = (0.03, 0.1, 0.3, 0.6)  # the fractions of the full gain at which stability is checked
MAX_SPILLOVER_DB = 1.8
# Holding the norm of [S / max_sensitivity, K S W / MAX_UNCERTAINTY_GAIN] below 1 limits the sensitivity to
# 4/3 of max_sensitivity for every additive error within the bound W, because (3/4)² + 0.66² < 1.
MAX_UNCERTAINTY_GAIN = 0.66
# Likewise with shifted modes, for a sensitivity of at most twice max_sensitivity: (5/6)² + 0.55² < 1.
MAX_SHIFTED_UNCERTAINTY_GAIN = 0.55
# On a fit's error bound. Outside the excited band the bound extrapolates from the few modes that were seen.
BOUND_SAFETY_FACTOR = 1.5


@dataclass(frozen=True)
class Requirements:
    """Every limit follows from the two that the user sets.

    Attributes
    ----------
    max_sensitivity
        The limit on the peak sensitivity of each nominal plant.
    frequency_error
        The relative error of each mode's frequency, independently of the others.
    """

    max_sensitivity: float = 1.5
    frequency_error: float = 0.05

    def __post_init__(self) -> None:
        if not (isinstance(self.max_sensitivity, Real) and 1.05 <= self.max_sensitivity <= 5):
            raise DataError(f"max_sensitivity must be from 1.05 to 5, not {self.max_sensitivity!r}")
        if not (isinstance(self.frequency_error, Real) and 0 <= self.frequency_error <= MAX_FREQUENCY_ERROR):
            raise DataError(
                f"frequency_error must be a fraction from 0 to {MAX_FREQUENCY_ERROR}, not {self.frequency_error!r}"
            )

    @property
    def max_shifted_sensitivity(self) -> float:
        """The design limit with the modes shifted, and at any lower gain."""
        return 5 / 3 * self.max_sensitivity

    @property
    def max_delay_variant_sensitivity(self) -> float:
        """The design limit at each end of the range of an unknown loop delay."""
        return 1.3 * self.max_sensitivity

    @property
    def min_disk_margin(self) -> float:
        """The limit on 1 / max |S - I / 2| of each nominal plant, which holds S and I - S within `max_sensitivity`."""
        return 1 / (self.max_sensitivity - 0.5)

    @property
    def max_measured_sensitivity(self) -> float:
        """The design limit on the measured FRF."""
        return 1.02 * self.max_sensitivity

    @property
    def safe_sensitivity(self) -> float:
        """The largest peak sensitivity, on a model or on the measured FRF, that an analysis accepts."""
        return max(2.0, 4 / 3 * self.max_sensitivity)

    @property
    def safe_shifted_sensitivity(self) -> float:
        """The largest peak sensitivity with the modes shifted that an analysis accepts without a caution."""
        return 1.5 * self.safe_sensitivity
