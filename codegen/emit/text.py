"""Names, comments and numbers as C text, and the templates that hold them."""

import io
import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
import numpy as np

from vibroc import csrc
from vibroc.core.signals import Array

C_TYPES = {"i16": "vb_i16", "i32": "vb_i32", "f32": "float", "f64": "double"}
# Files of these names would shadow a standard header or another file of the export, or name a Windows device.
_RESERVED_NAMES = re.compile(
    "main|limits|float|math|string|strings|stdio|stdlib|stddef|stdint|stdarg|features|time|endian|alloca|errno"
    "|fcntl|io|immintrin|con|prn|aux|nul|com[0-9]|lpt[0-9]",
    re.IGNORECASE,
)
_TRANSLITERATIONS = str.maketrans({"µ": "u", "μ": "u", "°": "deg", "²": "^2", "³": "^3", "·": "*", "ß": "ss"})


def _to_ascii(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.translate(_TRANSLITERATIONS))
    return "".join(c if " " <= c <= "~" else "_" for c in letters if not unicodedata.combining(c))


def to_ascii_word(name: str) -> str:
    """Return `name` in ASCII letters, digits and single underscores. Other letters become their code points."""
    escaped = "".join(f"u{ord(c):04x}" if c.isalnum() and _to_ascii(c) == "_" else c for c in name)
    return re.sub("[^A-Za-z0-9]+", "_", _to_ascii(escaped)).strip("_")[:48].rstrip("_")


def to_identifier(name: str) -> str:
    """Return `name`, minimally changed to be a C prefix and a file name."""
    word = to_ascii_word(name) or "model"
    return f"model_{word}" if word[0].isdigit() or _RESERVED_NAMES.fullmatch(word) else word


def escape_comment(text: object) -> str:
    """Return text that cannot end a C comment, open another, or form a trigraph or a line continuation."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", _to_ascii(str(text)).replace("\\", "|"))


def to_single_line(text: str) -> str:
    """Return `text` without the control characters that XML cannot hold."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_<>|&!~\[\]]", r"\\\g<0>", to_single_line(text))


def format_csv(titles: Sequence[str], table: Array) -> str:
    """Return `table` as CSV, with enough digits to restore each double exactly."""
    text = io.StringIO()
    np.savetxt(text, table, "%.17g", ",", header=",".join(titles), comments="")
    return text.getvalue()


def format_literal(number: float | int, single: bool = False) -> str:
    if isinstance(number, int):
        return "(-2147483647 - 1)" if number == -(2**31) else str(number)
    return f"{number:.8e}f" if single else repr(float(number))


def format_initialiser(array: Array) -> str:
    """Return the elements of `array`, in lines that fit an initialiser."""
    flat = array.ravel()
    if flat.dtype == np.uint32:
        items, items_per_line = [f"0x{word:08X}u" for word in flat.tolist()], 8
    elif flat.dtype.itemsize <= 2:
        items, items_per_line = list(map(str, flat.tolist())), 16
    else:
        items, items_per_line = [format_literal(number, flat.dtype == np.float32) for number in flat.tolist()], 8
    return ",\n    ".join(
        ", ".join(items[start : start + items_per_line]) for start in range(0, len(items), items_per_line)
    )


def apply_prefix(source: str, name: str) -> str:
    """Return `source` with the identifier prefixes vb_ and VB_ replaced by `name`, outside comments and strings."""
    prefixes = {"vb_": f"{name}_", "VB_": f"{name.upper()}_"}
    return re.sub(r'/\*.*?\*/|"[^"\n]*"|\b(?:vb|VB)_', lambda m: prefixes.get(m[0], m[0]), source, flags=re.DOTALL)


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([csrc.DIRECTORY / "templates", csrc.DIRECTORY]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(comment=escape_comment, literal=format_literal, markdown=escape_markdown)
    environment.globals["kernels"] = lambda file: csrc.read_source(f"kernels/{file}").rstrip("\n")
    return environment


def render_template(template: str, **context: Any) -> str:
    return _create_environment().get_template(f"{template}.j2").render(context)
