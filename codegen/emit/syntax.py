"""The syntax tree of generated C: expressions, statements, and substitution of operands."""

from collections.abc import Callable
from typing import Any

import msgspec

from vibroc.codegen.ir.program import Ref

MAX_UNROLLED_ELEMENTS = 4


class Node(msgspec.Struct, frozen=True):
    """Base class of expressions and statements."""


class Name(Node, frozen=True):
    """A variable, a constant array or a macro."""

    identifier: str


class ValueArray(Node, frozen=True):
    """The elements of a program's value. It has no address until the enclosing function substitutes one."""

    value_name: str


class Float32Literal(Node, frozen=True):
    value: float


class Float64Literal(Node, frozen=True):
    value: float


class Member(Node, frozen=True):
    owner: Expression
    field: str
    operator: str = "->"


class Index(Node, frozen=True):
    array: Expression
    index: Expression


class Unary(Node, frozen=True):
    operator: str
    operand: Expression


class Cast(Node, frozen=True):
    c_type: str
    operand: Expression


class Binary(Node, frozen=True):
    left: Expression
    operator: str
    right: Expression


class Conditional(Node, frozen=True):
    condition: Expression
    if_true: Expression
    if_false: Expression


class Call(Node, frozen=True):
    """A call of a function or a function-like macro. It is an expression and a statement."""

    function: str
    arguments: tuple[Expression, ...]


class Assign(Node, frozen=True):
    target: Expression
    value: Expression
    operator: str = "="


class Declare(Node, frozen=True):
    """A local variable. C89 requires it to precede the other statements of its block."""

    c_type: str
    identifier: str
    dimensions: tuple[Expression, ...] = ()
    attributes: tuple[str, ...] = ()
    value: Expression | None = None
    is_zeroed: bool = False  # for an array


class For(Node, frozen=True):
    """Counts `variable` from 0 up to `stop`, or until a `Break` if `stop` is None."""

    variable: Name
    stop: Expression | None
    body: tuple[Statement, ...]
    stride: Expression = 1
    hint: str = ""  # a macro that expands to a pragma, or to nothing


class ForRowBlocks(Node, frozen=True):
    """Runs `body` for each block of rows. The instruction set's `macro` chooses the block size."""

    macro: str
    row_count: int
    body: tuple[Statement, ...]


class If(Node, frozen=True):
    condition: Expression
    body: tuple[Statement, ...]
    else_body: tuple[Statement, ...] = ()


class IfDefined(Node, frozen=True):
    """A conditional of the preprocessor."""

    macro: str
    body: tuple[Statement, ...]
    else_body: tuple[Statement, ...]


class Block(Node, frozen=True):
    body: tuple[Statement, ...]


class Return(Node, frozen=True):
    value: Expression


class Break(Node, frozen=True):
    pass


class Comment(Node, frozen=True):
    """Starts a paragraph. `text` may hold any characters, since the printer escapes it."""

    text: str


type Expression = (
    int
    | Name
    | ValueArray
    | Float32Literal
    | Float64Literal
    | Member
    | Index
    | Unary
    | Cast
    | Binary
    | Conditional
    | Call
)
type Statement = Call | Assign | Declare | For | ForRowBlocks | If | IfDefined | Block | Return | Break | Comment

# The variables of the step function, which the templates and the row-block macros declare.
STATE, NEXT_STATE = Name("s"), Name("next")
RAW_INPUTS, RAW_OUTPUTS = Name("in"), Name("out")
ROW, ROW_COUNT, ROW_BLOCK = Name("i"), Name("rows"), Name("block")
WINDOW_INDEX = Name("t")
SATURATION_FLAG = Name("saturated")


def make_call(function: str, *arguments: Expression) -> Call:
    return Call(function, arguments)


def add_offset(base: Expression, offset: Expression, stride: int = 1) -> Expression:
    """Return `base + stride * offset`, without a zero offset or a unit stride."""
    if offset == 0:
        return base
    return Binary(base, "+", offset if stride == 1 else Binary(stride, "*", offset))


def get_address(ref: Ref, row: Expression = 0) -> Expression:
    return add_offset(add_offset(ValueArray(ref.name), ref.start), row)


def build_elementwise(count: int, build_statement: Callable[[Expression], Statement]) -> list[Statement]:
    """Return a statement for each index below `count`, or a loop if there are many. Compilers at -O2 do not unroll."""
    if count > MAX_UNROLLED_ELEMENTS:
        return [For(ROW, count, (build_statement(ROW),))]
    return [build_statement(index) for index in range(count)]


def substitute_nodes[Tree](tree: Tree, get_replacement: Callable[[Node], Expression | None]) -> Tree:
    """Return `tree`, a node or a tuple of nodes, with each node replaced for which `get_replacement` is not None."""

    def visit_item(item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(visit_item, item))
        if not isinstance(item, Node):
            return item
        replacement = get_replacement(item)
        return type(item)(*visit_item(msgspec.structs.astuple(item))) if replacement is None else replacement

    result: Tree = visit_item(tree)
    return result
