"""Selects the definitions of csrc/kernels that a model's code needs, as a linker selects from a static library.

Definitions are copied whole and unchanged. Every branch of a preprocessor conditional is considered, since the user's
compiler flags choose the instruction set. A kernel file must start each top-level definition on a new line, and
put a comment directly above the definitions that it describes.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby

from vibroc.codegen.emit.text import render_template

_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_IDENTIFIER = re.compile(r"\b(?:vb|VB|VIBROC)_\w+")
_DEFINED_NAME = re.compile(
    r"""\#define\ (\w+)                           # a macro
    | VB_DEFINE_\w+\((\w+)                        # a function that a macro defines
    | VB_(?:NO)?INLINE\ [^(]*?(\w+)\(             # a function
    | typedef\ .*?(\w+);$                         # a type, but not a compile-time assertion""",
    re.VERBOSE | re.DOTALL,
)
_SET_NAME = "VB_KERNELS"
_SHORT_VECTORS_DEFINITION = "#define VB_FEW_UNITS /* so 256-bit vectors are faster than longer ones */"
_SECTION_HEADING = "/* ----"


@dataclass(eq=False)
class _Item:
    """A top-level definition, directive, comment or blank line."""

    text: str
    name: str | None = None
    is_root: bool = False  # it is always emitted
    requires: list[_Item] = field(default_factory=list)  # its comments and enclosing conditionals

    def __post_init__(self) -> None:
        self.identifiers = find_identifiers(self.text)


def find_identifiers(code: str) -> set[str]:
    """Return the prefixed identifiers of `code`, outside comments."""
    return {name for part in _COMMENT.split(code) for name in _IDENTIFIER.findall(part)}


def _split_top_level(source: str) -> Iterator[str]:
    lines: list[str] = []
    for line in source.splitlines():
        lines.append(line)
        text = "\n".join(lines)
        code = "".join(_COMMENT.split(text)).strip()
        if "/*" in code or line.endswith("\\"):
            continue
        is_declaration = code.startswith(("VB_INLINE", "VB_NOINLINE", "typedef"))
        if not is_declaration or (code.count("{") == code.count("}") and code.endswith(("}", ";"))):
            yield text
            lines = []
    if lines:
        raise ValueError(f"unterminated kernel definition: {lines[0]}")


@cache
def _parse_library() -> list[_Item]:
    items: list[_Item] = []
    conditionals: list[list[_Item]] = []  # the directives so far of each open conditional
    headings: list[tuple[int, _Item]] = []  # with the depth of conditionals at which each stands
    comments: list[_Item] = []
    for text in _split_top_level(render_template("kernels.c")):
        items.append(item := _Item(text))
        if text.startswith(("#el", "#endif")):
            directives = conditionals[-1]
            headings = [(depth, heading) for depth, heading in headings if depth < len(conditionals)]
            if text.startswith("#endif"):
                conditionals.pop()[0].requires.append(item)
            else:
                item.requires.append(directives[-1])  # a branch depends on the conditions before it
                directives.append(item)
        elif text.startswith(_SECTION_HEADING):
            headings = [entry for entry in headings if entry[0] < len(conditionals)] + [(len(conditionals), item)]
        elif text.startswith("/*"):
            comments = [item]
        elif not text:
            item.is_root, comments = True, []
        else:
            item.requires += [*comments, *(directives[-1] for directives in conditionals)]
            if text.startswith("#if"):
                conditionals.append([item])
                continue
            item.requires += [heading for _, heading in headings[-1:]]
            if match := _DEFINED_NAME.match("".join(_COMMENT.split(text)).strip()):
                item.name = match[match.lastindex or 0]
            else:
                item.is_root = True
    return items


@cache
def _index_definitions() -> dict[str | None, list[_Item]]:
    definitions: dict[str | None, list[_Item]] = {}
    for item in _parse_library():
        definitions.setdefault(item.name, []).append(item)
    return definitions


def _find_dependencies(roots: Iterable[_Item]) -> set[_Item]:
    definitions = _index_definitions()
    selected: set[_Item] = set()
    pending = list(roots)
    while pending:
        if (item := pending.pop()) not in selected:
            selected.add(item)
            pending += item.requires
            pending += [definition for name in item.identifiers for definition in definitions.get(name, ())]
    return selected


def _needs_instruction_set(roots: Iterable[_Item]) -> bool:
    return any("VIBROC_PORTABLE" in item.identifiers for item in _find_dependencies(roots))


@cache
def _list_portable_roots() -> list[_Item]:
    return [item for item in _parse_library() if item.is_root and not _needs_instruction_set([item])]


def select_kernels(identifiers: Iterable[str], prefers_short_vectors: bool = False) -> str:
    """Return the C that defines those of `identifiers` that are in the library, and all that they depend on.

    Code that needs no instruction set gets neither their headers nor their conditionals.
    """
    items, names = _parse_library(), set(identifiers)
    roots = [item for item in items if item.name in names - {_SET_NAME}]
    is_portable = not _needs_instruction_set(roots)
    roots += _list_portable_roots() if is_portable else [i for i in items if i.is_root or i.name == _SET_NAME]
    selected = _find_dependencies(roots)
    paragraphs = groupby((item.text for item in items if item in selected), key=bool)
    code = "\n\n".join("\n".join(texts) for is_code, texts in paragraphs if is_code) + "\n"
    if is_portable:
        return f'#define {_SET_NAME} "portable"\n\n{code}'
    return f"{_SHORT_VECTORS_DEFINITION}\n\n{code}" if prefers_short_vectors else code
