"""A finding as a code and its values. Logic tests the code; the text exists only for display."""

from dataclasses import dataclass, field

from vibroc.core.diagnostics import (
    adaptive_messages,
    commissioning_messages,
    data_messages,
    design_messages,
    loop_messages,
    training_messages,
)

MESSAGES = (
    data_messages.MESSAGES
    | training_messages.MESSAGES
    | design_messages.MESSAGES
    | loop_messages.MESSAGES
    | commissioning_messages.MESSAGES
    | adaptive_messages.MESSAGES
)


@dataclass(frozen=True)
class Diagnostic:
    """`code` is a key of `MESSAGES`, and `values` fills that template. Model files store both."""

    code: str
    values: dict[str, float | int | str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            str(self)
        except (KeyError, ValueError) as error:
            raise ValueError(f"diagnostic code {self.code!r} is unknown or does not take {self.values}") from error

    def __str__(self) -> str:
        return MESSAGES[self.code].format_map(self.values)
