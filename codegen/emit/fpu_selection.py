"""Fused code for CPUs whose floating-point unit is the fast multiplier.

A region is a run of consecutive operations, and consists of stages. A stage sums its dense terms in the FPU, and then
one loop computes all its operations for one element at a time, so that their results stay in registers.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TypeGuard

from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.constants import ConstantPool
from vibroc.codegen.emit.element_selection import ElementSelector, compute_sum_bound, get_variable
from vibroc.codegen.emit.planning import plan_program
from vibroc.codegen.emit.syntax import ROW, add_offset, make_call
from vibroc.codegen.emit.text import C_TYPES
from vibroc.codegen.formats.fpu_packing import Packing, pack_weights, select_packing
from vibroc.codegen.formats.overflow import INT32_MAX, MIN_VECTOR_ROWS
from vibroc.codegen.ir.program import (
    BITS,
    Clamp,
    Convert,
    Linear,
    Lookup,
    Loop,
    Mul,
    PrimitiveOp,
    Program,
    Ref,
    get_operands,
)

MACRO = "VB_FPU_SUMS"
MAX_LOOP_COLUMNS = 2  # in a loop, up to this many integer products cost less than a total from the FPU
MAX_UNROLLED_PRODUCTS = 160  # of a sum in straight-line code, whose weights are literals and need no load
MAX_UNROLLED_PROGRAM = 512  # multiply-adds; the straight-line code of more would outgrow an instruction cache of 16 KiB
_TOTALS = c.Name("totals")
type Region = tuple[PrimitiveOp, ...]


def _get_dense_operands(op: PrimitiveOp) -> tuple[Ref, ...]:
    return tuple(term.source for term in op.terms if term.dense) if isinstance(op, Linear) else ()


def _is_matrix_product(op: PrimitiveOp) -> TypeGuard[Linear]:
    return sum(ref.size for ref in _get_dense_operands(op)) > MAX_LOOP_COLUMNS


def _get_operand_bits(program: Program, op: PrimitiveOp) -> int | None:
    return BITS.get(program.values[get_operands(op)[0].name].type)


def _is_unrolled(program: Program, op: PrimitiveOp) -> bool:
    if not _is_matrix_product(op) or _get_operand_bits(program, op) != 16:
        return False
    is_small = sum(term.weights.size for term in op.terms if term.dense) <= MAX_UNROLLED_PRODUCTS
    return is_small and (len(op.bias) < MIN_VECTOR_ROWS or program.multiply_adds <= MAX_UNROLLED_PROGRAM)


def _uses_fpu(program: Program, op: PrimitiveOp) -> bool:
    return _is_matrix_product(op) and not _is_unrolled(program, op)


def _can_fuse(program: Program, op: PrimitiveOp) -> bool:
    if op.out not in plan_program(program).kernel_ops or not _get_operand_bits(program, op):
        return False
    if not isinstance(op, Linear):
        return isinstance(op, Mul | Lookup | Clamp | Convert)
    if op.remainder or (program.values[op.out].type == "i16" and compute_sum_bound(op, 16) >> op.shift >= INT32_MAX):
        return False  # one variable could not hold its result before saturation
    return not _uses_fpu(program, op) or (len(op.bias) >= MIN_VECTOR_ROWS and bool(select_packing(op)))


def _is_worth_fusing(program: Program, ops: Sequence[PrimitiveOp]) -> bool:
    vector_count = sum(program.values[op.out].size >= MIN_VECTOR_ROWS for op in ops)
    return vector_count > 1 or any(map(_is_matrix_product, ops))


@lru_cache(maxsize=4)
def find_regions(program: Program) -> dict[str, Region]:
    """Return the region of each operation that is in one, by the name of its result."""
    # A batch appends a result to its delay line before the next operation runs.
    last_names = set() if program.recurrent else {delay.source for delay in program.delays}
    runs: list[list[PrimitiveOp]] = [[]]
    for ops in (program.ops, *(loop.ops for loop in program.loops)):
        for op in ops:
            if isinstance(op, Loop) or not _can_fuse(program, op):
                runs.append([])
                continue
            runs[-1].append(op)
            if op.out in last_names:
                runs.append([])
        runs.append([])
    return {op.out: tuple(run) for run in runs if _is_worth_fusing(program, run) for op in run}


def _split_stages(program: Program, region: Region) -> list[list[PrimitiveOp]]:
    """Start a stage wherever an operation needs any other element of the stage's results than its own."""
    stages: list[list[PrimitiveOp]] = []
    for op in region:
        names = {other.out for other in stages[-1]} if stages else set()
        crossing = [*_get_dense_operands(op), *(ref for ref in get_operands(op) if ref.start)]
        has_same_size = bool(stages) and program.values[op.out].size == program.values[stages[-1][0].out].size
        if not has_same_size or any(ref.name in names for ref in crossing):
            stages.append([])
        stages[-1].append(op)
    return stages


class _RegionSelector:
    def __init__(self, program: Program, region: Region, constants: ConstantPool) -> None:
        self._program, self._region, self._constants = program, region, constants
        refs = dict.fromkeys(ref for op in region if _uses_fpu(program, op) for ref in _get_dense_operands(op))
        self._operand_arrays = {ref: c.Name(f"operands{index}") for index, ref in enumerate(refs)}
        self._loaded_refs: set[Ref] = set()

    def select_region(self) -> c.Block:
        declarations = (
            c.Declare("vb_fpu_operand", array.identifier, (ref.size * self._get_bits(ref.name) // 16,))
            for ref, array in self._operand_arrays.items()
        )
        return c.Block((*declarations, *map(self._select_stage, _split_stages(self._program, self._region))))

    def _get_bits(self, name: str) -> int:
        return BITS[self._program.values[name].type]

    def _get_whole_ref(self, name: str) -> Ref:
        return Ref(name, 0, self._program.values[name].size)

    def _needs_array(self, name: str, stage: Sequence[PrimitiveOp]) -> bool:
        """Return whether anything reads the value `name` other than as a variable of its stage or an FPU operand."""

        def reads_array(op: PrimitiveOp) -> bool:
            if op in self._region and isinstance(op, Linear) and _uses_fpu(self._program, op):
                terms = (term for term in op.terms if term.source.name == name)
                return op not in stage and any(not t.dense or t.source != self._get_whole_ref(name) for t in terms)
            return op not in stage

        program = self._program
        return name in (program.output, *program.aliases.values()) or any(map(reads_array, program.consumers[name]))

    def _select_dense_sums(self, ops: Sequence[Linear], packing: Packing, start: int) -> Iterator[c.Statement]:
        """Yield the code that stores the totals of `ops`, which have the same dense operands, from `start` on."""
        refs = _get_dense_operands(ops[0])
        for ref in refs:
            if ref not in self._loaded_refs:
                self._loaded_refs.add(ref)
                macro = f"vb_load_fpu_operands{self._get_bits(ref.name)}"
                yield make_call(macro, self._operand_arrays[ref], c.get_address(ref), ref.size)
        weights = self._constants.add_array(f"{ops[0].out}_fpu_weights", pack_weights(ops, packing))
        body = (
            make_call("vb_start_fpu", weights, sum(ref.size for ref in refs)),
            *(make_call("vb_dense_fpu", self._operand_arrays[ref], ref.size) for ref in refs),
            make_call("vb_store_fpu", add_offset(add_offset(_TOTALS, start), ROW, packing.part_count)),
        )
        yield c.ForRowBlocks(packing, len(ops) * len(ops[0].bias), body)

    def _select_stage(self, stage: Sequence[PrimitiveOp]) -> c.Block:
        groups: dict[tuple[tuple[Ref, ...], Packing], list[Linear]] = {}
        for op in stage:
            if isinstance(op, Linear) and _uses_fpu(self._program, op) and (packing := select_packing(op)):
                groups.setdefault((_get_dense_operands(op), packing), []).append(op)
        size, total_count = self._program.values[stage[0].out].size, 0
        totals: dict[str, tuple[c.Expression, int]] = {}
        statements: list[c.Statement] = []
        for (_, packing), ops in groups.items():
            statements += self._select_dense_sums(ops, packing, total_count)
            for op in ops:
                totals[op.out] = add_offset(_TOTALS, total_count), packing.part_count
                total_count += size * packing.part_count
        if total_count:
            statements.insert(0, c.Declare("vb_fpu_total", _TOTALS.identifier, (total_count,)))
        if any(_is_unrolled(self._program, op) for op in stage):
            statements += (c.Block(tuple(self._select_element(stage, totals, row))) for row in range(size))
        else:
            statements.append(c.For(ROW, size, tuple(self._select_element(stage, totals, ROW))))
        self._loaded_refs.update(self._get_whole_ref(op.out) for op in stage)
        return c.Block(tuple(statements))

    def _select_element(
        self, stage: Sequence[PrimitiveOp], totals: Mapping[str, tuple[c.Expression, int]], row: c.Expression
    ) -> Iterator[c.Statement]:
        """Yield the code of `stage` for the element `row`. `totals` has the address and the stride of FPU sums."""
        names = [op.out for op in stage]
        array_names = [name for name in names if self._needs_array(name, stage)]
        operand_names = [name for name in names if self._get_whole_ref(name) in self._operand_arrays]
        selector = ElementSelector(self._program, self._constants, names, {*array_names, *operand_names}, row)
        addresses = {name: add_offset(address, row, stride) for name, (address, stride) in totals.items()}
        yield from (c.Declare("vb_i32", get_variable(name).identifier) for name in names)
        for op in stage:
            yield from selector.select_op(op, addresses.get(op.out))
        for name in array_names:
            c_type = C_TYPES[self._program.values[name].type]
            yield c.Assign(c.Index(c.ValueArray(name), row), c.Cast(c_type, get_variable(name)))
        for name in operand_names:
            operands = self._operand_arrays[self._get_whole_ref(name)]
            yield make_call(f"vb_set_fpu_operand{self._get_bits(name)}", operands, row, get_variable(name))


def select_fused_op(program: Program, op: PrimitiveOp, constants: ConstantPool) -> tuple[c.Statement, ...]:
    """Return the code of `op`, which is in a region. The first operation of a region computes all of it."""
    region, unused = find_regions(program)[op.out], make_call("VB_UNUSED", c.ValueArray(op.out))
    return (_RegionSelector(program, region, constants).select_region(), unused) if op is region[0] else (unused,)
