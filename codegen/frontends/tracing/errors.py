"""Import failures after which another interpretation of the network can be tried."""

from vibroc.core.errors import ModelError


class LayoutError(ModelError):
    """The network does not take its input in the layout that was tried."""


class ShortTraceError(ModelError):
    """The network may read samples that are older than the traced input. A longer trace can include them.

    `lag` is the first sample at which the output is wrong, or -1 if that is unknown.
    """

    def __init__(self, message: str, lag: int = -1) -> None:
        super().__init__(message)
        self.lag = lag


def create_layer_error(layer: str, reason: str) -> ModelError:
    return ModelError(f"cannot import layer {layer!r}: {reason}")
