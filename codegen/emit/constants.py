"""The constant arrays of one generated file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from vibroc.codegen.emit.syntax import Name
from vibroc.codegen.emit.text import apply_prefix, format_initialiser
from vibroc.core.signals import Array

_C_TYPES = {"int16": "vb_i16", "int32": "vb_i32", "float32": "float", "float64": "double"}


@dataclass(frozen=True, eq=False)
class _Constant:
    """Where `macro` is defined, the array holds `variant` in place of `data`."""

    name: Name
    data: Array
    macro: str = ""
    variant: Array | None = None
    directives: set[str] = field(default_factory=set)  # the condition of each use, or "" for an unconditional one

    @property
    def directive(self) -> str:
        """The preprocessor's condition for the definition, or "" if it has none."""
        return next(iter(self.directives)) if len(self.directives) == 1 else ""

    def format_definition(self, model_name: str) -> str:
        def format_array(data: Array) -> str:
            declaration = f"static const {_C_TYPES[data.dtype.name]} {self.name.identifier}[{data.size}] VB_ALIGNED"
            return f"{apply_prefix(declaration, model_name)} = {{\n    {format_initialiser(data)}\n}};\n"

        text = format_array(self.data)
        if self.variant is not None:
            text = f"#ifdef {apply_prefix(self.macro, model_name)}\n{format_array(self.variant)}#else\n{text}#endif\n"
        return f"{apply_prefix(self.directive, model_name)}\n{text}#endif\n" if self.directive else text


class ConstantPool:
    """Stores equal arrays once, in the order of their first use."""

    def __init__(self) -> None:
        self._constants: dict[tuple[str, bytes], _Constant] = {}
        self._directive = ""

    @property
    def byte_count(self) -> int:
        """The size of the arrays, except for those that only a macro enables."""
        constants = self._constants.values()
        return sum(constant.data.nbytes for constant in constants if not constant.directive.startswith("#ifdef"))

    @property
    def identifiers(self) -> set[str]:
        """The macros of the kernel library that choose between variants."""
        return {constant.macro for constant in self._constants.values() if constant.macro}

    @contextmanager
    def restrict_uses(self, directive: str) -> Iterator[None]:
        """Declare that the code which adds arrays in this context is compiled only under `directive`."""
        self._directive = directive
        try:
            yield
        finally:
            self._directive = ""

    def add_array(self, name: str, data: Array) -> Name:
        """Return the array that holds `data`. It is called `name` unless an equal one exists."""
        return self._add_constant((data.dtype.name, data.tobytes()), _Constant(Name(f"vb_{name}"), data))

    def add_variants(self, name: str, macro: str, data: Array, variant: Array) -> Name:
        """Return the array that holds `data`, except where `macro` is defined: there it holds `variant`."""
        key = f"{macro} {data.dtype.name} {data.size}", data.tobytes() + variant.tobytes()
        return self._add_constant(key, _Constant(Name(f"vb_{name}"), data, macro, variant))

    def _add_constant(self, key: tuple[str, bytes], constant: _Constant) -> Name:
        constant = self._constants.setdefault(key, constant)
        constant.directives.add(self._directive)
        return constant.name

    def emit_definitions(self, model_name: str) -> str:
        """Return the C, with its prefix applied: the numbers are most of a file, and need not be searched for one."""
        return "".join(f"\n{constant.format_definition(model_name)}" for constant in self._constants.values())
