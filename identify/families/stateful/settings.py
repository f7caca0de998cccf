"""The sizes of the subnetworks of a stateful MLP or GRU."""

from dataclasses import dataclass

from vibroc.core.errors import DataError
from vibroc.identify.families.stateful.subnetworks import GruSubnetwork, MlpSubnetwork, Subnetwork

UNITS_PER_CHANNEL = 8  # of an actuator or sensor subnetwork
FEEDBACK_WIDTHS, FEEDBACK_LAYERS = {"mlp": 16, "gru": 12}, {"mlp": 2, "gru": 1}
MAX_PARAMETERS = 8192  # of a subnetwork; the preconditioner is a dense matrix
WIDTH_DIVISORS = (1, 2, 4)  # of the default widths, where a board needs a cheaper model


@dataclass(frozen=True)
class NetworkSettings:
    """`width` and `layers` apply to every subnetwork. With None each has its own default."""

    kind: str
    width: int | None = None
    layers: int | None = None
    max_rounds: int = 100

    @property
    def width_divisors(self) -> tuple[int, ...]:
        return WIDTH_DIVISORS[:1] if self.width else WIDTH_DIVISORS

    def create_subnetwork(self, signal_count: int, width_divisor: int, is_feedback: bool = False) -> Subnetwork:
        width = self.width or (FEEDBACK_WIDTHS[self.kind] if is_feedback else UNITS_PER_CHANNEL * signal_count)
        layer_count = self.layers or (FEEDBACK_LAYERS[self.kind] if is_feedback else 1)
        subnetwork_type = MlpSubnetwork if self.kind == "mlp" else GruSubnetwork
        subnetwork = subnetwork_type(signal_count, max(width // width_divisor, 1), layer_count)
        if (count := sum(parameter.numel() for parameter in subnetwork.parameters())) > MAX_PARAMETERS:
            raise DataError(
                f"width={width} and layers={layer_count} give a subnetwork of {count} weights; "
                f"without a window the limit is {MAX_PARAMETERS}"
            )
        return subnetwork
