"""Prints the syntax tree as C89."""

from collections.abc import Iterable, Iterator

from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.text import escape_comment, format_literal

_INDENT = "    "
_PRECEDENCE = {"<": 1, "==": 1, "+": 2, "-": 2, "*": 3, "/": 3}
_CONDITIONAL, _PREFIX, _POSTFIX = 0, 4, 5


def format_expression(node: c.Expression, min_precedence: int = _CONDITIONAL) -> str:
    """Return `node` as C, in parentheses if it binds less tightly than `min_precedence`."""
    precedence = _POSTFIX
    match node:
        case int():
            text, precedence = format_literal(int(node)), _PREFIX if node < 0 else _POSTFIX
        case c.Float32Literal(value):
            text, precedence = format_literal(value, single=True), _PREFIX if value < 0 else _POSTFIX
        case c.Float64Literal(value):
            text, precedence = format_literal(value), _PREFIX if value <= 0 else _POSTFIX
        case c.Name(identifier):
            text = identifier
        case c.Member(owner, field, operator):
            text = f"{format_expression(owner, _POSTFIX)}{operator}{field}"
        case c.Index(array, index):
            text = f"{format_expression(array, _POSTFIX)}[{format_expression(index)}]"
        case c.Call(function, arguments):
            text = f"{function}({', '.join(map(format_expression, arguments))})"
        case c.Unary(operator, operand):
            text, precedence = operator + format_expression(operand, _POSTFIX), _PREFIX
        case c.Cast(c_type, operand):
            text, precedence = f"({c_type}){format_expression(operand, _PREFIX)}", _PREFIX
        case c.Binary(left, operator, right):
            precedence = _PRECEDENCE[operator]
            text = f"{format_expression(left, precedence)} {operator} {format_expression(right, precedence + 1)}"
        case c.Conditional(condition, if_true, if_false):
            parts = [format_expression(part, _CONDITIONAL + 1) for part in (condition, if_true, if_false)]
            text, precedence = "{} ? {} : {}".format(*parts), _CONDITIONAL
        case _:
            raise TypeError(f"cannot print {node!r}: it has no address")
    return text if precedence >= min_precedence else f"({text})"


def _format_declaration(node: c.Declare) -> str:
    dimensions = "".join(f"[{format_expression(length)}]" for length in node.dimensions)
    words = [node.c_type, node.identifier + dimensions, *node.attributes]
    if node.value is not None:
        words += ["=", format_expression(node.value)]
    elif node.is_zeroed:
        words += ["=", "{" * len(node.dimensions) + "0" + "}" * len(node.dimensions)]
    return " ".join(words) + ";"


def _format_body(body: Iterable[c.Statement]) -> Iterator[str]:
    lines = [line for statement in body for line in _format_statement(statement)]
    return (line if line[:1] in "#" else _INDENT + line for line in (lines[1:] if lines[:1] == [""] else lines))


def _format_compound(head: str, body: tuple[c.Statement, ...]) -> list[str]:
    # A call always gets braces, because a macro may expand to several statements.
    if len(body) == 1 and isinstance(body[0], c.Assign | c.Return | c.Break):
        return [f"{head} {_format_statement(body[0])[0]}"]
    return [f"{head} {{", *_format_body(body), "}"]


def _format_statement(node: c.Statement) -> list[str]:
    match node:
        case c.Call():
            return [f"{format_expression(node)};"]
        case c.Assign(target, value, operator):
            return [f"{format_expression(target)} {operator} {format_expression(value)};"]
        case c.Declare():
            return [_format_declaration(node)]
        case c.For(variable, stop, body, stride, hint):
            condition = "" if stop is None else " " + format_expression(c.Binary(variable, "<", stop))
            name = variable.identifier
            increment = f"++{name}" if stride == 1 else f"{name} += {format_expression(stride)}"
            return _format_compound(f"{hint} for ({name} = 0;{condition}; {increment})".lstrip(), body)
        case c.ForRowBlocks(macro, row_count, body):
            return [f"{macro}({row_count},", *_format_body(body), ")"]
        case c.If(condition, body, else_body) if else_body:
            head = f"if ({format_expression(condition)}) {{"
            return [head, *_format_body(body), "} else {", *_format_body(else_body), "}"]
        case c.If(condition, body):
            return _format_compound(f"if ({format_expression(condition)})", body)
        case c.IfDefined(macro, body, else_body):
            branches = [[line for item in branch for line in _format_statement(item)] for branch in (body, else_body)]
            return [f"#ifdef {macro}", *branches[0], "#else", *branches[1], "#endif"]
        case c.Block(body):
            return ["{", *_format_body(body), "}"]
        case c.Return(value):
            return [f"return {format_expression(value)};"]
        case c.Break():
            return ["break;"]
        case c.Comment(text):
            return ["", f"/* {escape_comment(text)} */"]


def format_statements(statements: Iterable[c.Statement]) -> str:
    """Return `statements` as the indented lines of a function body."""
    return "\n".join(_format_body(statements))
