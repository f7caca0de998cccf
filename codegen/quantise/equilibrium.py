"""Makes the initial state an exact equilibrium of a quantised program, so that a constant input gives no drift."""

from copy import replace

import numpy as np

from vibroc.codegen.formats import fixed_point
from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.ir.program import BITS, Linear, PrimitiveOp, Program
from vibroc.codegen.runtime import interpreter


def _evaluate_step(program: Program) -> interpreter.Evaluation:
    evaluation = interpreter.create_evaluation(program, program.initial_state[None], program.operating_point[None])
    evaluation.run_ops()
    return evaluation


def _fill_delays(program: Program, evaluation: interpreter.Evaluation) -> Program:
    """Return `program` with every delay filled with the value of its source in `evaluation`."""
    delays = (
        replace(
            delay,
            initial=np.tile(evaluation.values[delay.source][0], delay.depth).astype(delay.initial.dtype),
        )
        for delay in program.delays
    )
    return replace(program, delays=tuple(delays))


def enforce_equilibrium(program: Program) -> Program:
    """Iterate `program` to an equilibrium. If it reaches none, adjust its biases by the few bits that create one."""
    has_error_feedback = any(isinstance(op, Linear) and op.remainder for op in program.ops)
    settled = program
    for _ in range(1 if has_error_feedback else 200):
        advanced = _fill_delays(settled, _evaluate_step(settled))
        if np.array_equal(advanced.initial_state, settled.initial_state):
            return settled
        settled = advanced
    # A product of states changes with them, so each delay of such a product needs another pass.
    for _ in program.delays if get_format(program).is_integer else ():
        program = _adjust_biases(program)
        if np.array_equal(_fill_delays(program, _evaluate_step(program)).initial_state, program.initial_state):
            break
    return program


def _adjust_biases(program: Program) -> Program:
    """Return `program` advanced by one step, with biases that make each affine operation repeat its result."""
    target = _evaluate_step(program)
    program = _fill_delays(program, target)
    values = target.values
    values |= {delay.out: delay.initial[None].astype(np.int64) for delay in program.delays}

    def adjust_bias(op: PrimitiveOp) -> list[PrimitiveOp]:
        if not isinstance(op, Linear):
            target.apply_op(op)  # re-evaluate on the advanced state
            return [op]
        bits, out_bits = (BITS[program.values[name].type] for name in (op.terms[0].source.name, op.out))
        sources = [values[term.source.name][:, term.source.span] for term in op.terms]
        result, total, _ = fixed_point.evaluate_affine(op, sources, bits, out_bits)
        expected = values[op.out]
        if op.remainder:
            exact = (expected << op.shift) + (values[op.remainder] << op.shift >> 16)
            return [replace(op, bias=op.bias + (exact - total)[0])]
        min_total = expected << op.shift if op.shift >= 0 else expected >> -op.shift
        nearest = np.clip(total, min_total, min_total + (1 << max(op.shift, 0)) - 1)
        if op.product_signs:  # the sum is a multiple of 2^32, and only a saturated result is not
            nearest = -(-min_total >> 32) << 32
        return [replace(op, bias=op.bias + np.where(result == expected, 0, nearest - total)[0])]

    return replace(program, ops=program.map_ops(adjust_bias))
