"""The statements that compute one element of a fixed-point operation, for csrc/kernels/elements.h."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from vibroc.codegen.emit import elementwise
from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.constants import ConstantPool
from vibroc.codegen.emit.syntax import SATURATION_FLAG, make_call
from vibroc.codegen.formats import fixed_point, fpu_packing
from vibroc.codegen.formats.overflow import INT32_MAX
from vibroc.codegen.ir.program import BITS, Clamp, Convert, Linear, Lookup, Mul, PrimitiveOp, Program, Ref, Table
from vibroc.core.signals import Array

MAX_STATEMENT_PRODUCTS = 8
_SUM = c.Name("sum")


def get_variable(value_name: str) -> c.Name:
    return c.Name(f"{value_name}_i")


def _add_all(addends: Iterable[c.Expression]) -> c.Expression:
    return reduce(lambda left, right: c.Binary(left, "+", right), addends)


def _pack_segments(table: Table) -> Array:
    """Return a 16-bit table as `VB_EVALUATE_SEGMENT` reads it."""
    c0, c1, c2, c3 = table.coefficients.T.astype(np.int64)
    for_positive = for_negative = (c0 << 15) + 2**14
    if table.shape == "odd" and not elementwise.may_table_overflow(table):
        centre = int(table.centre) << 15
        for_positive, for_negative = centre + for_positive, centre + 2**15 - 1 - for_negative
    words = [c3, (c2 << 15) + 2**14, (c1 << 15) + 2**14, for_positive, for_negative]
    return np.pad(np.column_stack(words), ((0, 0), (0, 3))).astype(np.int32)


def compute_sum_bound(op: Linear, bits: int) -> int:
    magnitudes = sum(np.abs(t.weights.astype(np.int64)).reshape(len(op.bias), -1).sum(axis=1) for t in op.terms)
    return (int(np.max(magnitudes)) << bits - 1) + max(map(abs, op.bias.tolist()))


@dataclass(frozen=True)
class ElementSelector:
    """The values `fused_names` are variables, and only the fused operations read those that are not `stored_names`."""

    program: Program
    constants: ConstantPool
    fused_names: Container[str]
    stored_names: Container[str]
    row: c.Expression  # the element's index: with a number, all constants are literals

    def select_op(self, op: PrimitiveOp, total: c.Expression | None) -> Iterator[c.Statement]:
        """Yield the statements that set the variable of `op`. `total` points to its sums from the FPU, if any."""
        result, bits = get_variable(op.out), BITS[self.program.values[op.out].type]
        match op:
            case Linear():
                yield from self._select_sum(op, total)
            case Mul():
                operands = self._get_element(op.left), self._get_element(op.right)
                may_overflow = elementwise.may_product_overflow(self.program, op)
                yield make_call(f"vb_multiply_elements{bits}", result, *operands, may_overflow)
            case Lookup(table=Table() as table):
                x, arguments = self._get_element(op.source), elementwise.get_table_arguments(table)
                if bits == 16:
                    segments = self.constants.add_array(f"{op.out}_segments", _pack_segments(table))
                    flag = self._get_deferred_flag(op.source)
                    yield make_call("vb_look_up_element16", result, x, segments, *arguments, *flag)
                else:
                    segments = elementwise.add_table(self.program, op, self.constants)
                    yield c.Assign(result, make_call("vb_look_up_element32", x, segments, *arguments))
            case Clamp() if elementwise.is_relu16(self.program, op):
                flag = self._get_deferred_flag(op.source)
                yield make_call("vb_relu_element16", result, self._get_element(op.source), *flag)
            case Clamp():
                limits = self._add_constant(f"{op.out}_min", op.low), self._add_constant(f"{op.out}_max", op.high)
                yield c.Assign(result, make_call("vb_limit", self._get_element(op.source), *limits))
            case Convert() if bits == 16:
                yield c.Assign(result, make_call("vb_narrow_element", self._get_element(op.source), int(op.shift)))
                yield make_call("vb_saturate_element16", result, SATURATION_FLAG, False)
            case Convert():
                yield c.Assign(result, c.Binary(self._get_element(op.source), "*", 65536))
            case _:
                raise TypeError(f"a fused loop cannot compute {type(op).__name__}")

    def _get_element(self, ref: Ref, index: int | None = None) -> c.Expression:
        if ref.name in self.fused_names:
            return get_variable(ref.name)
        return c.Cast("vb_i32", c.Index(c.get_address(ref), self.row if index is None else index))

    def _add_constant(self, name: str, data: Array) -> c.Expression:
        """Return the element of `data`, as a literal if it is known."""
        if isinstance(self.row, int) or (data == data[0]).all():
            return int(data[self.row if isinstance(self.row, int) else 0])
        return c.Index(self.constants.add_array(name, data), self.row)

    def _is_saturation_deferred(self, name: str) -> bool:
        """Return whether the value `name` is a sum that only 16-bit activations read, which then saturate it."""
        is_internal = name in self.fused_names and name not in self.stored_names
        return (
            is_internal
            and isinstance(self.program.producers[name], Linear)
            and self.program.values[name].type == "i16"
            and all(
                isinstance(op, Lookup) or elementwise.is_relu16(self.program, op) for op in self.program.consumers[name]
            )
        )

    def _get_deferred_flag(self, ref: Ref) -> tuple[c.Expression, bool]:
        op = self.program.producers.get(ref.name)
        reports = isinstance(op, Linear) and not op.suppress_saturation_flag
        return SATURATION_FLAG, reports and self._is_saturation_deferred(ref.name)

    def _add_bias(self, name: str, bias: Array) -> c.Expression:
        low = self._add_constant(f"{name}_start", bias.astype(np.int32))
        if np.abs(bias).max() <= INT32_MAX:
            return low
        return make_call("vb_join64", self._add_constant(f"{name}_start_high", (bias >> 32).astype(np.int32)), low)

    def _list_starts(self, op: Linear, total: c.Expression | None, bits: int, is_wide: bool) -> list[c.Expression]:
        """Return the addends that stand for the bias, and for the dense terms if there is a `total`."""
        if total is None:
            return [self._add_bias(op.out, op.bias)]
        if bits == 16:
            return [make_call("vb_get_fpu_sum64" if is_wide else "vb_get_fpu_sum32", total)]
        upper, lower = (make_call("vb_get_fpu_sum64", c.add_offset(total, part)) for part in range(2))
        return [self._add_bias(op.out, fpu_packing.compute_remaining_bias(op)), lower, c.Binary(upper, "*", 65536)]

    def _list_products(self, op: Linear, has_total: bool) -> Iterator[tuple[c.Expression, c.Expression, int]]:
        """Yield each weight with its operand and a bound on the weight's magnitude."""
        for index, term in enumerate(op.terms):
            for column, weights in enumerate(
                () if term.dense and has_total else term.weights.reshape(len(op.bias), -1).T
            ):
                weight = self._add_constant(f"{op.out}_column{index}_{column}", weights)
                bound = abs(weight) if isinstance(weight, int) else int(np.abs(weights.astype(np.int64)).max())
                yield weight, self._get_element(term.source, column if term.dense else None), bound

    def _list_partial_sums(self, op: Linear, has_total: bool, bits: int) -> Iterator[c.Expression]:
        """Yield the products of 32-bit operands singly, and those of 16-bit ones in sums that fit 32 bits."""
        products = self._list_products(op, has_total)
        if bits == 32:
            yield from (c.Binary(c.Cast("vb_i64", weight), "*", x) for weight, x, _ in products)
            return
        groups: list[dict[c.Expression, list[c.Expression]]] = []  # the operands of each weight
        group_bound = 0
        for weight, x, bound in products:
            if not groups or group_bound + bound >= 2**16 or len(groups[-1]) == MAX_STATEMENT_PRODUCTS:
                groups.append({})
                group_bound = 0
            groups[-1].setdefault(weight, []).append(x)
            group_bound += bound
        yield from (_add_all(c.Binary(w, "*", _add_all(xs)) for w, xs in group.items()) for group in groups)

    def _select_sum(self, op: Linear, total: c.Expression | None) -> Iterator[c.Statement]:
        result, values = get_variable(op.out), self.program.values
        bits, result_bits = BITS[values[op.terms[0].source.name].type], BITS[values[op.out].type]
        flag, shift = (SATURATION_FLAG, not op.suppress_saturation_flag), int(op.shift)
        if bits == result_bits and (sign := fixed_point.get_addition_sign(op)):
            start, addend = (self._get_element(term.source) for term in op.terms)
            shift, bound = 0, 0 if self._is_attenuation(op, sign) else 1 << bits
            statements: list[c.Statement] = [c.Assign(_SUM, addend, "+=" if sign > 0 else "-=")]
        else:
            bound = compute_sum_bound(op, bits)
            start, *addends = self._list_starts(op, total, bits, bound > INT32_MAX)
            addends += self._list_partial_sums(op, total is not None, bits)
            statements = [c.Assign(_SUM, addend, "+=") for addend in addends]
        if result_bits == 32:
            statements.append(make_call("vb_shift_element32", result, _SUM, max(shift, 0), max(-shift, 0), *flag))
        else:
            statements.append(c.Assign(result, make_call("vb_shift_sum", _SUM, shift)))
            if bound >> shift >= 2**15 - 1 and not self._is_saturation_deferred(op.out):
                statements.append(make_call("vb_saturate_element16", result, *flag))
        yield c.Block(
            (c.Declare("vb_i64" if bound > INT32_MAX else "vb_i32", _SUM.identifier, value=start), *statements)
        )

    def _is_attenuation(self, op: Linear, sign: int) -> bool:
        """Return whether the addition `op` is x - g x with a gate g from 0 to 1, which lies between 0 and x."""
        x, subtrahend = (term.source for term in op.terms)
        product = self.program.producers.get(subtrahend.name)
        return (
            sign < 0
            and isinstance(product, Mul)
            and not subtrahend.start
            and product.right == x
            and elementwise.get_lower_bound(self.program, product.left) >= 0
        )
