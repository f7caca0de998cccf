"""Predicts a step's instructions from its operations, and its cycles from the tables of a board's core and caches."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from vibroc.codegen.export.boards import ARM, E500, POWERPC, X86, X86_64, Board, Cpu, ProductKind
from vibroc.codegen.formats.overflow import MIN_VECTOR_ROWS
from vibroc.codegen.ir.analysis import find_linear_cycles
from vibroc.codegen.ir.modal_banks import find_modal_banks
from vibroc.codegen.ir.program import (
    DTYPES,
    ElementType,
    Intrinsic,
    Linear,
    Lookup,
    PrimitiveOp,
    Program,
    UpdateSections,
    get_operands,
)
from vibroc.codegen.ir.sections import find_section_banks

CACHE_LINE_BYTES = 32

# Instructions for each item of `count_operations`, on `FITTED_CPUS`. benchmarks/boards.py checks and fits them.
FITTED_CPUS = POWERPC, E500, ARM, X86, X86_64
INSTRUCTION_WEIGHTS = {
    "step": (44.05, 41.42, 25.1, 43.7, 27.9),
    "supervisor": (527.19, 581.64, 535.53, 571.09, 536.51),
    "operation": (5.32, 1.57, 4.03, 0.0, 0.0),
    "i16 product": (1.45, 1.45, 0.3, 0.55, 0.51),
    "i32 product": (7.28, 7.66, 2.16, 3.61, 3.41),
    "section product": (8.22, 7.67, 1.27, 3.02, 2.93),
    "f32 product": (4.82, 3.8, 1.35, 1.0, 1.02),
    "f64 product": (3.62, 3.75, 3.59, 4.29, 4.19),
    "i16 activation": (22.0, 22.0, 5.95, 3.54, 3.71),
    "wide activation": (83.66, 76.71, 22.96, 19.12, 16.26),
    "i16 result": (8.0, 8.0, 4.05, 6.42, 5.44),
    "wide result": (10.0, 10.0, 3.0, 3.0, 3.0),  # not fitted: from a model that is mostly elementwise
    "delayed sample": (7.62, 6.62, 1.59, 1.4, 1.29),
}


def _iterate_typed_ops(program: Program) -> Iterator[tuple[PrimitiveOp, ElementType, int]]:
    """Yield each operation, the type of its operands and its executions. Before quantisation the type is a guess."""
    feedback_names = (
        set() if program.is_quantised else {name for cycle in find_linear_cycles(program) for name in cycle}
    )
    for op, repeat_count in program.iterate_ops():
        operand_names = [program.resolve_alias(ref.name) for ref in get_operands(op)]
        if program.is_quantised:
            yield op, program.values[get_operands(op)[0].name if isinstance(op, Linear) else op.out].type, repeat_count
        else:
            yield op, "i32" if program.supervisor or feedback_names.intersection(operand_names) else "i16", repeat_count


def _count_weights(op: Linear | UpdateSections) -> int:
    """Terms whose weights are all 1 need no multiplication in float64, and sections skip columns of zeros."""
    if isinstance(op, UpdateSections):
        return int(op.weights[:, op.weights.any(axis=0)].size)
    return sum(term.weights.size for term in op.terms if term.weights.dtype.kind != "f" or (term.weights != 1).any())


def count_products(program: Program) -> Counter[ProductKind]:
    counts: Counter[ProductKind] = Counter()
    readouts = {bank.readout for bank in find_section_banks(program)}
    for op, element_type, repeat_count in _iterate_typed_ops(program):
        if isinstance(op, Linear | UpdateSections):
            is_section = op in readouts or isinstance(op, UpdateSections)
            counts["section" if is_section else element_type] += repeat_count * _count_weights(op)
        elif isinstance(op, Intrinsic) and op.function in ("multiply_add", "dot"):
            pairs = zip(op.operands[::2], op.operands[1::2])
            counts[element_type] += repeat_count * sum(max(left.size, right.size) for left, right in pairs)
    return counts


def count_operations(program: Program) -> Counter[str]:
    """Return the count in one step of each key of `INSTRUCTION_WEIGHTS`."""
    counts = Counter({f"{kind} product": count for kind, count in count_products(program).items()})
    modal_updates: set[PrimitiveOp] = {op for bank in find_modal_banks(program) for op in bank.updates}
    modal_updates |= {op for bank in find_section_banks(program) for op in (bank.read, bank.update)}
    counts.update(step=1, supervisor=int(bool(program.supervisor)))
    counts["delayed sample"] = sum(delay.initial.size for delay in program.delays if delay.depth > 1)
    for op, element_type, repeat_count in _iterate_typed_ops(program):
        key = f"{'i16' if element_type == 'i16' else 'wide'} {'activation' if isinstance(op, Lookup) else 'result'}"
        size = 0 if op in modal_updates else program.values[op.out].size  # a mode's products include its store
        counts.update({"operation": repeat_count, key: repeat_count * size})
    return counts


def predict_instruction_count(program: Program, cpu: Cpu) -> int:
    column = FITTED_CPUS.index(cpu)
    return round(sum(INSTRUCTION_WEIGHTS[key][column] * count for key, count in count_operations(program).items()))


def _get_weight_bytes(program: Program, op: Linear | UpdateSections, element_type: ElementType, cpu: Cpu) -> float:
    """The FPU holds three 16-bit weights in two doubles, and each 32-bit weight of a matrix in one."""
    if cpu.has_fpu_sums and element_type == "i16":
        return 16 / 3
    is_matrix = isinstance(op, Linear) and len(op.bias) >= MIN_VECTOR_ROWS and all(term.dense for term in op.terms)
    if cpu.has_fpu_sums and element_type == "i32" and is_matrix and not find_section_banks(program):
        return 8
    return np.dtype(DTYPES[element_type]).itemsize


def count_weight_bytes(program: Program, cpu: Cpu) -> tuple[int, int]:
    """Return the bytes of the weights as `cpu` stores them, and the bytes of them that one step reads."""
    stored_bytes = read_bytes = 0
    for op, element_type, repeat_count in _iterate_typed_ops(program):
        if isinstance(op, Linear | UpdateSections):
            byte_count = round(_count_weights(op) * _get_weight_bytes(program, op, element_type, cpu))
            stored_bytes, read_bytes = stored_bytes + byte_count, read_bytes + repeat_count * byte_count
    return stored_bytes, read_bytes


def estimate_cycles(program: Program, board: Board, instructions: int | None = None) -> int:
    """Return a cycle for each instruction, plus the cycles for which multiplications and cache misses stall the core.

    `instructions` defaults to the prediction. Weights are read in a cycle, so all miss a cache that they exceed.
    """
    products, (stored_bytes, read_bytes) = count_products(program), count_weight_bytes(program, board.cpu)
    multiplier_cycles = sum(cycles * products[kind] for kind, cycles in board.cpu.stall_cycles)
    line_cycles = sum(cache.miss_cycles for cache in board.caches if stored_bytes > cache.byte_count)
    instructions = instructions or predict_instruction_count(program, board.cpu)
    return round(instructions + multiplier_cycles + line_cycles * read_bytes / CACHE_LINE_BYTES)
