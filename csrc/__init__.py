"""Hand-written C and the templates of generated C."""

from pathlib import Path

DIRECTORY = Path(__file__).parent


def read_source(name: str) -> str:
    """Return the contents of the file at the relative path `name`."""
    return (DIRECTORY / name).read_text(encoding="utf-8")
