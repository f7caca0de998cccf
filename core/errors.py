"""Exceptions and warnings. Each message is one line that names the cause."""


class VibrocError(Exception):
    """Base of every expected failure."""


class DataError(VibrocError, ValueError):
    """A recording, an array or a setting cannot be used."""


class ModelError(VibrocError, ValueError):
    """A model cannot be fitted, imported, loaded or controlled."""


class AccuracyError(VibrocError):
    """The compiled model would not be close enough to the float one."""


class BuildError(VibrocError):
    """There is no C compiler, or it failed."""


class VerificationError(VibrocError, AssertionError):
    """The C differs from its reference."""


class SaturationWarning(UserWarning):
    """A compiled model met input beyond its range, so its output no longer follows the float model."""


class LoopWarning(UserWarning):
    """A controller tripped, or a simulated loop went where its result is not reliable."""


class DataWarning(UserWarning):
    """A recording can be fitted, but something in it limits how far the model can be trusted."""
