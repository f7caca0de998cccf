"""Instruction selection for the kernels of csrc/kernels, which work on padded arrays in every instruction set."""

from collections.abc import Iterator
from copy import replace

import numpy as np

from vibroc.codegen.emit import elementwise, fpu_selection, layout
from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.constants import ConstantPool
from vibroc.codegen.emit.intrinsic_selection import select_intrinsic
from vibroc.codegen.emit.planning import plan_program
from vibroc.codegen.emit.scale_selection import select_scale
from vibroc.codegen.emit.selection import SelectedCode
from vibroc.codegen.emit.syntax import ROW, ROW_COUNT, add_offset, make_call
from vibroc.codegen.formats import fixed_point
from vibroc.codegen.formats.overflow import Accumulation, FlushSchedule, get_accumulation
from vibroc.codegen.ir.program import (
    BITS,
    Clamp,
    Convert,
    Delay,
    Intrinsic,
    Linear,
    Lookup,
    Mul,
    PrimitiveOp,
    Program,
    Ref,
    Scale,
    Term,
)
from vibroc.core.signals import Array

_SUFFIXES = {"i16": "16", "i32": "32", "f32": "f", "f64": "d"}
_SET_FLAG = c.Assign(c.SATURATION_FLAG, 1)
_BLOCK = c.Unary("&", c.ROW_BLOCK)


def _get_result_row(name: str) -> c.Expression:
    return add_offset(c.ValueArray(name), ROW)


def _split_bias(op: Linear) -> dict[str, Array]:
    """Return the low and the high 32 bits of the bias, by the names of their constants."""
    return {f"{op.out}_bias_low": op.bias.astype(np.int32), f"{op.out}_bias_high": (op.bias >> 32).astype(np.int32)}


def _report_saturation(op: Linear, store: c.Call) -> c.Statement:
    return store if op.suppress_saturation_flag else c.If(make_call("VB_UNLIKELY", store), (_SET_FLAG,))


def _pair_diagonals(op: Linear, accumulation: Accumulation) -> list[tuple[list[Term], FlushSchedule]]:
    """Return the terms with their flushes. Consecutive diagonal terms form pairs, which share one multiply-add."""
    groups: list[tuple[list[Term], FlushSchedule]] = []
    for term, flush in zip(op.terms, accumulation.flushes):
        previous = groups[-1][0] if groups else []
        if len(previous) == 1 and not (previous[0].dense or term.dense or flush.before):
            previous.append(term)
        else:
            groups.append(([term], flush))
    return groups


class KernelSelector:
    """An `InstructionSelector` that adds the constants of its calls to `constants`."""

    def __init__(self, program: Program, constants: ConstantPool) -> None:
        self._program, self._constants = program, constants

    def select_copy(self, target: c.Expression, source: c.Expression, count: int) -> c.Statement:
        return make_call("vb_copy", target, source, count)

    def select_state_copy(self, target: c.Expression, source: c.Expression, delay: Delay) -> c.Statement:
        return make_call("vb_copy", target, source, make_call("VB_SPAN", delay.initial.size, delay.initial.itemsize))

    def select_shift(self, line: c.Expression, sample: c.Expression, delay: Delay) -> list[c.Statement]:
        length, size = delay.initial.size, delay.initial.size // delay.depth
        is_padded = self._program.resolve_alias(delay.out) in plan_program(self._program).padded_values
        if is_padded and size * delay.initial.itemsize <= 4:
            return [make_call("vb_shift_in", line, sample, length, size)]
        return [
            self.select_copy(line, add_offset(line, size), length - size),
            self.select_copy(add_offset(line, length - size), sample, size),
        ]

    def add_initial_value(self, delay: Delay) -> c.Expression:
        return self._add_padded(delay.out, "initial", delay.initial)

    def select_op(self, op: PrimitiveOp) -> SelectedCode:
        if op.out not in fpu_selection.find_regions(self._program):
            return self._select_kernel(op)
        with self._constants.restrict_uses(f"#ifdef {fpu_selection.MACRO}"):
            fpu_statements = fpu_selection.select_fused_op(self._program, op, self._constants)
        with self._constants.restrict_uses(f"#ifndef {fpu_selection.MACRO}"):
            return replace(self._select_kernel(op), fpu_statements=fpu_statements)

    def _select_kernel(self, op: PrimitiveOp) -> SelectedCode:
        if isinstance(op, Intrinsic):
            return select_intrinsic(self._constants, op)
        if isinstance(op, Linear):
            return self._select_affine(op)
        if isinstance(op, Scale):
            return select_scale(self._program, op)
        description, kernel, arguments = self._select_elementwise(op)
        return SelectedCode(description, (make_call(kernel, c.ValueArray(op.out), *arguments),))

    def _add_padded(self, value_name: str, role: str, data: Array) -> c.Name:
        lanes = layout.LANES[self._program.values[value_name].type]
        return self._constants.add_array(f"{value_name}_{role}", layout.pad_array(data, lanes))

    def _add_packed(self, name: str, data: Array, element_type: str) -> c.Expression:
        """Return the address of the constants of the block that starts at `ROW`."""
        packed = layout.pack_weights(data, element_type)
        row_length = packed.size // layout.round_up(len(data), 8)
        return add_offset(self._constants.add_array(name, packed), ROW, row_length)

    def _select_elementwise(self, op: PrimitiveOp) -> tuple[str, str, list[c.Expression]]:
        """Return a description, the kernel, and its arguments after the result."""
        value = self._program.values[op.out]
        suffix = _SUFFIXES[value.type]
        match op:
            case Mul():
                arguments = [c.get_address(op.left), c.get_address(op.right), value.size]
                if value.type in BITS:
                    arguments.append(elementwise.may_product_overflow(self._program, op))
                return "product", f"vb_mul{suffix}", arguments
            case Lookup():
                return op.function, f"vb_lookup{suffix}", self._get_lookup_arguments(op)
            case Clamp() if elementwise.is_relu16(self._program, op):
                return "ReLU", "vb_relu16", [c.get_address(op.source), value.size]
            case Clamp():
                limits = self._add_padded(op.out, "low", op.low), self._add_padded(op.out, "high", op.high)
                return "clamp", f"vb_clamp{suffix}", [c.get_address(op.source), *limits, value.size]
            case Convert() if value.type == "i16":
                return "conversion to 16 bits", "vb_narrow", [c.get_address(op.source), value.size, int(op.shift)]
            case Convert():
                return "conversion to 32 bits", "vb_widen", [c.get_address(op.source), value.size]
        raise TypeError(f"no kernel computes {type(op).__name__}")

    def _get_lookup_arguments(self, op: Lookup) -> list[c.Expression]:
        value, table = self._program.values[op.out], op.table
        assert table is not None
        arguments = [c.get_address(op.source), elementwise.add_table(self._program, op, self._constants), value.size]
        if value.type in BITS:
            return [*arguments, *elementwise.get_table_arguments(table)]
        density = len(table.coefficients) * 2.0**-table.domain_bits
        literal = c.Float32Literal if value.type == "f32" else c.Float64Literal
        return [*arguments, elementwise.get_table_shape(table), literal(density), literal(float(table.centre))]

    def _select_affine(self, op: Linear) -> SelectedCode:
        operand_type, result = self._program.values[op.terms[0].source.name].type, self._program.values[op.out]
        suffix = _SUFFIXES[operand_type]
        description = f"sum of {' + '.join(str(term.source.size if term.dense else 1) for term in op.terms)} products"
        if operand_type not in BITS:
            body = self._select_float_block(op)
        elif (
            operand_type == result.type and op.suppress_saturation_flag and (sign := fixed_point.get_addition_sign(op))
        ):
            operands = (c.get_address(term.source) for term in op.terms)
            call = make_call(f"vb_plus{suffix}", c.ValueArray(op.out), *operands, result.size, sign < 0)
            return SelectedCode("saturating sum" if sign > 0 else "saturating difference", (call,))
        else:
            accumulation = get_accumulation(self._program, op)
            description += f" of {BITS[operand_type]} bits in {accumulation.bits}"
            description += f", with {accumulation.headroom_bits:.1f} bits of headroom"
            if accumulation.is_rowwise:
                loop = c.For(ROW, result.size, tuple(self._select_dot_products(op, operand_type)))
                return SelectedCode(description, (loop,), writes_padding=False)
            if operand_type == "i16":
                return self._select_sums16(op, accumulation, description)
            body = self._select_block32(op)
        return SelectedCode(description, (c.ForRowBlocks(f"VB_BLOCKS{suffix.upper()}", result.size, tuple(body)),))

    def _select_dot_products(self, op: Linear, operand_type: str) -> Iterator[c.Statement]:
        """Yield the statements for one row, with a 64-bit accumulator."""
        low, high = (c.Index(self._constants.add_array(*item), ROW) for item in _split_bias(op).items())
        total = c.Name("sum")
        yield c.Declare("vb_i64", total.identifier, value=make_call("vb_join64", high, low))
        for index, term in enumerate(op.terms):
            data = layout.pad_array(term.weights, 1, layout.LANES[operand_type]) if term.dense else term.weights
            weights, x = self._constants.add_array(f"{op.out}_weights{index}", data), c.get_address(term.source)
            if term.dense:
                row = add_offset(weights, ROW, data.shape[1])
                yield c.Assign(total, make_call(f"vb_dot{_SUFFIXES[operand_type]}", row, x, term.source.size), "+=")
            else:
                yield c.Assign(total, c.Binary(c.Cast("vb_i64", c.Index(weights, ROW)), "*", c.Index(x, ROW)), "+=")
        store = f"vb_store_row{_SUFFIXES[self._program.values[op.out].type]}"
        yield _report_saturation(op, make_call(store, _get_result_row(op.out), total, int(op.shift)))
        if op.remainder:
            remainder = make_call("vb_get_remainder", total, int(op.shift))
            yield c.Assign(c.Index(c.ValueArray(op.remainder), ROW), remainder)

    def _skip_zero_state(self, op: Linear, ref: Ref, product: c.Call) -> c.Statement:
        """Return `product`, skipped in a window's first iteration if `ref` is a state that starts at zero."""
        delays = (delay for loop in self._program.loops if op in loop.ops for delay in loop.delays)
        starts_at_zero = any(delay.out == ref.name and not delay.initial.any() for delay in delays)
        return c.If(c.WINDOW_INDEX, (product,)) if starts_at_zero else product

    def _select_products(self, op: Linear, operand_type: str) -> Iterator[c.Statement]:
        suffix = _SUFFIXES[operand_type]
        for index, term in enumerate(op.terms):
            weights, source = self._add_packed(f"{op.out}_weights{index}", term.weights, operand_type), term.source
            if term.dense:
                product = make_call(f"vb_dense{suffix}", _BLOCK, weights, c.get_address(source), ROW_COUNT, source.size)
                yield self._skip_zero_state(op, source, product)
            else:
                yield make_call(f"vb_diagonal{suffix}", _BLOCK, weights, c.get_address(source, ROW), ROW_COUNT)

    def _select_float_block(self, op: Linear) -> Iterator[c.Statement]:
        yield make_call("vb_startf", _BLOCK, self._add_packed(f"{op.out}_bias", op.bias, "f32"), ROW_COUNT)
        yield from self._select_products(op, "f32")
        yield _report_saturation(op, make_call("vb_storef", _get_result_row(op.out), _BLOCK, ROW_COUNT))

    def _select_block32(self, op: Linear) -> Iterator[c.Statement]:
        low, high = (self._add_packed(name, words, "i32") for name, words in _split_bias(op).items())
        yield make_call("vb_start32", _BLOCK, low, high, ROW_COUNT)
        yield from self._select_products(op, "i32")
        arguments = _BLOCK, ROW_COUNT, int(op.shift)
        yield _report_saturation(op, make_call("vb_store32", _get_result_row(op.out), *arguments))
        if op.remainder:
            yield make_call("vb_store_remainder32", _get_result_row(op.remainder), *arguments)

    def _select_sums16(self, op: Linear, accumulation: Accumulation, description: str) -> SelectedCode:
        is_wide = self._program.values[op.out].type == "i32"
        split = int(op.shift) + (16 if is_wide else 0)
        uses_high = accumulation.split_bias or accumulation.flush_count > 0
        bias = op.bias & (1 << split) - 1 if accumulation.split_bias else op.bias
        start = self._add_packed(f"{op.out}_bias", bias.astype(np.int32), "i16")
        body: list[c.Statement] = [make_call("vb_start16", _BLOCK, start, ROW_COUNT, uses_high)]
        for terms, flush in _pair_diagonals(op, accumulation):
            data = (
                terms[0].weights if terms[0].dense else layout.pad_array(np.array([t.weights for t in terms]).T, 1, 2)
            )
            weights = self._add_packed(f"{op.out}_weights{op.terms.index(terms[0])}", data, "i16")
            body += self._select_product16(op, terms, weights, flush, split)
        if accumulation.split_bias:
            high_bias = self._add_packed(f"{op.out}_bias_high", (op.bias >> split).astype(np.int32), "i16")
            body.append(make_call("vb_add_high16", _BLOCK, high_bias, ROW_COUNT))
        kernel = "vb_store16_wide" if is_wide else "vb_store16"
        store = make_call(kernel, _get_result_row(op.out), _BLOCK, ROW_COUNT, split, uses_high)
        body.append(_report_saturation(op, store) if accumulation.may_saturate else store)
        return SelectedCode(description, (c.ForRowBlocks("VB_BLOCKS16", len(op.bias), tuple(body)),))

    def _select_product16(
        self, op: Linear, terms: list[Term], weights: c.Expression, flush: FlushSchedule, split: int
    ) -> Iterator[c.Statement]:
        """Yield a dense term or a pair of diagonal ones, with its flushes."""
        source = terms[0].source
        arguments = _BLOCK, weights, c.get_address(source), ROW_COUNT, source.size
        if flush.before:
            yield make_call("vb_flush16", _BLOCK, ROW_COUNT, split)
        if not terms[0].dense:
            operands = c.get_address(source, ROW), c.get_address(terms[-1].source, ROW)
            yield make_call("vb_diagonals16", _BLOCK, weights, *operands, ROW_COUNT)
        elif flush.interval:
            yield make_call("vb_dense16_flushing", *arguments, flush.interval, split)
        else:
            yield self._skip_zero_state(op, source, make_call("vb_dense16", *arguments))
