"""Operations whose results only a product with an indicator reads. The C skips them while that indicator is 0.

The result is the same to the bit, so the program needs no branch of its own.
"""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from functools import lru_cache

from vibroc.codegen.emit import fpu_selection
from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.selection import SelectedCode
from vibroc.codegen.ir.program import Clamp, Intrinsic, Linear, Op, PrimitiveOp, Program, Ref


@dataclass(frozen=True, eq=False)
class ConditionalRegion:
    """Consecutive operations. The `products` among them multiply by `condition`, and nothing else is read outside."""

    condition: Ref
    ops: tuple[PrimitiveOp, ...]
    products: tuple[PrimitiveOp, ...]


def _get_condition(program: Program, op: Op) -> Ref | None:
    """Return the first factor of `op`, if it is a single product with an indicator of one element."""
    if not (isinstance(op, Intrinsic) and op.function == "multiply_add" and len(op.operands) == 2):
        return None
    producer = program.producers.get((first := op.operands[0]).name)
    return first if first.size == 1 and isinstance(producer, Intrinsic) and producer.function == "positive" else None


def _can_skip(program: Program, op: PrimitiveOp, readers: list[PrimitiveOp]) -> bool:
    """Return whether `op` has no effect but on `readers`: no flag, no state and no output."""
    is_silent = isinstance(op, Intrinsic | Clamp) or (isinstance(op, Linear) and op.suppress_saturation_flag)
    is_stored = op.out == program.output or op.out in program.aliases.values() or bool(getattr(op, "remainder", None))
    return is_silent and not is_stored and all(consumer in readers for consumer in program.consumers[op.out])


@lru_cache(maxsize=4)
def find_conditional_regions(program: Program) -> dict[str, ConditionalRegion]:
    """Return the region of each operation that is in one, by the name of its result."""
    regions: dict[str, ConditionalRegion] = {}
    pending = [op for op, _ in program.iterate_ops()] if program.is_adaptive else []
    while pending:
        if (condition := _get_condition(program, last := pending.pop())) is None:
            continue
        ops, products = [last], [last]
        while (op := pending[-1]).out != condition.name:
            if _get_condition(program, op) == condition:
                products.append(op)
            elif not _can_skip(program, op, ops):
                break
            ops.append(pending.pop())
        if len(ops) > len(products):
            region = ConditionalRegion(condition, tuple(ops[::-1]), tuple(products[::-1]))
            regions |= dict.fromkeys((op.out for op in ops), region)
    return regions


def _build_zeroing(name: str, size: int) -> list[c.Statement]:
    return c.build_elementwise(size, lambda index: c.Assign(c.Index(c.ValueArray(name), index), 0))


def select_conditional_op(
    program: Program, op: PrimitiveOp, select_op: Callable[[PrimitiveOp], SelectedCode]
) -> SelectedCode:
    """Return what `select_op` does, except that the last operation of a region holds the code of all of it."""
    code, region = select_op(op), find_conditional_regions(program).get(op.out)
    if region is None or op is not region.ops[-1]:
        return replace(code, statements=()) if region else code
    body: list[c.Statement] = []
    for inner in region.ops:
        inner_code = select_op(inner)
        body.append(c.Comment(f"{program.values[inner.out].layer}: {inner_code.description}"))
        if inner_code.fpu_statements:
            body.append(c.IfDefined(fpu_selection.MACRO, inner_code.fpu_statements, inner_code.statements))
        else:
            body += inner_code.statements
    zeroing = [
        line for product in region.products for line in _build_zeroing(product.out, program.values[product.out].size)
    ]
    statement = c.If(c.Index(c.ValueArray(region.condition.name), region.condition.start), tuple(body), tuple(zeroing))
    return replace(
        code,
        description=f"{len(region.ops)} operations that only an indicator passes",
        statements=(statement,),
        fpu_statements=(),
    )
