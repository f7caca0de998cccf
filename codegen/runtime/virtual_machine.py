"""Free runs of float64 programs: in C under feedback, and batched by the interpreter otherwise."""

from dataclasses import dataclass
from functools import cache
from itertools import batched
from typing import Any, get_args

import numpy as np

from vibroc import csrc
from vibroc.codegen.formats.activations import ACTIVATIONS
from vibroc.codegen.ir.program import (
    INPUT,
    Clamp,
    Intrinsic,
    IntrinsicFunction,
    Linear,
    Lookup,
    Mul,
    PrimitiveOp,
    Program,
    Ref,
    Round,
    Scale,
    Term,
)
from vibroc.codegen.runtime import interpreter
from vibroc.codegen.runtime.toolchain import FFI, load_library
from vibroc.core.signals import Array

COPY, DENSE, DIAGONAL, MUL, LOOKUP, CLAMP, ROUND, LOAD, OBSERVE = range(9)
INTRINSIC_OPCODES = dict(zip(get_args(IntrinsicFunction.__value__), range(OBSERVE + 1, 100)))


@dataclass
class ValueRange:
    """The minimum, maximum and sum of each element of a value, over `count` samples."""

    low: Array
    high: Array
    total: Array
    count: int


def _merge_range(ranges: dict[str, ValueRange], name: str, new: ValueRange) -> None:
    if old := ranges.get(name):
        low, high = np.minimum(old.low, new.low), np.maximum(old.high, new.high)
        new = ValueRange(low, high, old.total + new.total, old.count + new.count)
    ranges[name] = new


FFI.cdef("""
    typedef struct {
        void *code, *constants, *memory, *ranges;
        int instruction_count, output_instruction_count, size, inputs, output, outputs;
    } machine;
    void run(machine *, void *, void *, long long);
""")


@cache
def load_virtual_machine() -> Any:
    return load_library({"float64.c": csrc.read_source("host/float64.c")}, "float64.c", ["-O3", "-lm"])


class Bytecode:
    """A program as instructions for csrc/host/float64.c."""

    def __init__(self, program: Program, observed: bool) -> None:
        names = [INPUT, *program.state_spans]
        names += [name for name in program.values if name not in names]
        sizes = {name: program.values[name].size for name in names}
        self.offsets = dict(zip(names, np.cumsum([0, *sizes.values()]).tolist()))
        self.size = sum(sizes.values())
        self.instructions: list[tuple[int, ...]] = []
        self.constants = [np.zeros(1)]
        self.weights: dict[Term, slice] = {}  # the span of each in `constants`, in column-major order
        self._constant_count = 1
        for op, _ in program.iterate_ops():
            if isinstance(op, Scale):
                op = Linear(op.out, (Term(program.get_default_factors(op), op.source),), np.zeros(op.source.size))
            self._emit_op(op, self.offsets[op.out], sizes[op.out])
            if observed:
                self._emit_instruction(OBSERVE, 0, sizes[op.out], self.offsets[op.out])
        self.output_instruction_count = len(self.instructions)
        for delay in program.delays:
            offset, size = self.offsets[delay.out], sizes[delay.source]
            if shifted_size := sizes[delay.out] - size:
                self._emit_instruction(COPY, offset, shifted_size, offset + size)
            self._emit_instruction(COPY, offset + shifted_size, size, self.offsets[delay.source])

    def _emit_instruction(self, opcode: int, out: int, size: int, source: int, extra: int = 0, data: Any = ()) -> None:
        self.instructions.append((opcode, out, size, source, extra, self._constant_count))
        self.constants.append(np.ravel(data))
        self._constant_count += self.constants[-1].size

    def _get_offset(self, ref: Ref) -> int:
        return self.offsets[ref.name] + ref.start

    def _emit_op(self, op: PrimitiveOp, out: int, size: int) -> None:
        if isinstance(op, Linear):
            self._emit_instruction(LOAD, out, size, 0, data=op.bias)
            for term in op.terms:
                self.weights[term] = slice(self._constant_count, self._constant_count + term.weights.size)
                opcode = DENSE if term.dense else DIAGONAL
                self._emit_instruction(
                    opcode, out, size, self._get_offset(term.source), term.source.size, term.weights.T
                )
        elif isinstance(op, Mul):
            self._emit_instruction(MUL, out, size, self._get_offset(op.left), self._get_offset(op.right))
        elif isinstance(op, Lookup):
            self._emit_instruction(LOOKUP, out, size, self._get_offset(op.source), list(ACTIVATIONS).index(op.function))
        elif isinstance(op, Clamp):
            self._emit_instruction(CLAMP, out, size, self._get_offset(op.source), data=[op.low, op.high])
        elif isinstance(op, Round):
            self._emit_instruction(ROUND, out, size, self._get_offset(op.source), data=op.step)
        elif isinstance(op, Intrinsic):
            self._emit_intrinsic(op, out, size)

    def _emit_intrinsic(self, op: Intrinsic, out: int, size: int) -> None:
        self._emit_instruction(LOAD, out, size, 0, data=np.zeros(size))
        for refs in batched(op.operands, 2 if op.function in ("multiply_add", "dot", "divide") else 1, strict=True):
            data = [ref.size > 1 for ref in refs] if op.table is None else np.r_[op.table.shape, op.table.ravel()]
            count = size if op.function == "multiply_add" else refs[0].size
            sources = self._get_offset(refs[0]), self._get_offset(refs[-1])
            self._emit_instruction(INTRINSIC_OPCODES[op.function], out, count, *sources, data=data)
        self._emit_instruction(CLAMP, out, size, out, data=np.repeat([-op.limit, op.limit], size))


class VirtualMachine:
    """Runs one program without a `Loop` in C. It is reusable, but not thread-safe."""

    def __init__(self, program: Program, observed: bool = False) -> None:
        code, self._program = Bytecode(program, observed), program
        self.constants, self.weights = np.concatenate(code.constants), code.weights
        memory, ranges, inputs = np.zeros(code.size), np.zeros(3 * code.size), len(program.inputs)
        self._initial_state = program.initial_state
        self.state = memory[inputs : inputs + self._initial_state.size]
        self.state[:] = self._initial_state
        # The minimum, maximum and sum of each result so far, if it is observed.
        self.value_ranges = {
            name: ranges[3 * code.offsets[name] :][: 3 * program.values[name].size].reshape(3, -1)
            for name in program.producers
        }
        for view in self.value_ranges.values():
            view[:2] = [[np.inf], [-np.inf]]
        self._buffers = list(
            map(FFI.from_buffer, (np.array(code.instructions, np.intc), self.constants, memory, ranges))
        )
        sizes = [
            len(code.instructions),
            code.output_instruction_count,
            code.size,
            inputs,
            code.offsets[program.output],
            len(program.outputs),
        ]
        self.machine = FFI.new("machine *", [*self._buffers, *sizes])

    def __call__(self, u: Array, state: Array | None = None) -> tuple[Array, Array]:
        """Return the final state and the outputs."""
        y = np.empty((len(u), len(self._program.outputs)))
        self.state[:] = self._initial_state if state is None else state
        load_virtual_machine().run(
            self.machine, FFI.from_buffer(np.ascontiguousarray(u, np.float64)), FFI.from_buffer(y), len(u)
        )
        return self.state.copy(), y


def run_program(
    program: Program, u: Array, state: Array | None = None, ranges: dict[str, ValueRange] | None = None
) -> tuple[Array, Array]:
    """Return the final state and the outputs. The range of every result is merged into `ranges`, if that is given."""

    def record_range(name: str, x: Array) -> None:
        if ranges is not None:
            _merge_range(ranges, name, ValueRange(x.min(axis=0), x.max(axis=0), x.sum(axis=0), len(x)))

    record_range(INPUT, u)
    if not program.recurrent or program.loops:
        return interpreter.run_program(program, u, state, record_range)[:2]
    runner = VirtualMachine(program, observed=ranges is not None)
    result = runner(u, state)
    if ranges is not None:
        for name, (low, high, total) in runner.value_ranges.items():
            _merge_range(ranges, name, ValueRange(low, high, total, len(u)))
    return result
