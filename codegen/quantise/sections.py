"""Replaces the stable modal banks of a quantised linear program by second-order sections in delta form."""

from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np

from vibroc.codegen.formats import io_scaling
from vibroc.codegen.formats.sections import MAX_OPERAND, SHIFTS, analyse_dynamics
from vibroc.codegen.formats.validation import validate_program
from vibroc.codegen.ir.modal_banks import MAX_BANK_PORTS, MAX_READOUT_PRODUCTS, ModalBank
from vibroc.codegen.ir.program import (
    INPUT,
    Clamp,
    Delay,
    Linear,
    Program,
    ReadSections,
    Ref,
    Scale,
    Term,
    UpdateSections,
    Value,
)
from vibroc.codegen.ir.sections import MAX_UNPADDED_SECTIONS, SECTION_LANES
from vibroc.codegen.quantise import affine
from vibroc.codegen.quantise.equilibrium import enforce_equilibrium
from vibroc.codegen.quantise.modes import find_stable_banks
from vibroc.codegen.quantise.quantiser import Precision, Quantiser
from vibroc.codegen.quantise.ranges import RangeAnalysis
from vibroc.codegen.runtime import interpreter
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

MAX_CONTROLLER_NOISE = 1e-10  # 100 dB, which leaves 80 dB in a loop that has lowered the vibration by 20 dB
_MAX_WEIGHT = 2**31 - 2
_UNEXCITED_STEP = 1e-100  # of a mode without input: its output weights round to zero, and its basis stays invertible


@dataclass(frozen=True, eq=False)
class _Realisation:
    """The operations that replace `banks`, and the terms of their readout, in physical units."""

    banks: Sequence[ModalBank]
    read: ReadSections
    update: UpdateSections
    output_terms: tuple[Term, ...]


def _group_banks(program: Program) -> list[list[ModalBank]]:
    """Return the banks that can become sections, grouped by their readout and their inputs."""
    groups: dict[tuple[Linear, tuple[Ref, ...]], list[ModalBank]] = {}
    # Sections are updated last, so their readout may stand anywhere.
    updates = {op for bank in find_stable_banks(program) for op in bank.updates}
    reordered = replace(program, ops=tuple(sorted(program.ops, key=updates.__contains__)))
    banks = [bank for bank in find_stable_banks(reordered) if bank.inputs]
    banks = [bank for bank in banks if all(program.resolve_alias(ref.name) == INPUT for ref in bank.inputs)]
    states = {delay.out for bank in banks for delay in bank.delays}
    for bank in banks:
        readout, results = bank.readout, {op.out for op in bank.updates}
        reads_results = not readout or any(term.source.name in results for term in readout.terms)
        if readout and not reads_results and readout.out not in program.aliases.values():
            port_count = max(len(readout.bias), sum(ref.size for ref in bank.inputs))
            other_products = sum(term.weights.size for term in readout.terms if term.source.name not in states)
            if port_count <= MAX_BANK_PORTS and other_products <= MAX_READOUT_PRODUCTS:
                groups.setdefault((readout, tuple(bank.inputs)), []).append(bank)
    return list(groups.values())


def _to_complex(parts: Array, axis: int) -> Array:
    """Return the first part along `axis`, plus i times the second if there is one."""
    return np.asarray(sum(part * unit for part, unit in zip(np.moveaxis(parts, axis, 0), (1 + 0j, 1j))))


def _round_feedback(poles: Array) -> tuple[Array, int]:
    """Return the coupling and the damping of each section as columns, and the largest shift at which they fit."""
    is_complex = poles.imag != 0
    coupling, damping = np.abs(poles - 1) * is_complex, (1 - poles.real) * (1 + is_complex)
    shift = max(s for s in SHIFTS if (max(coupling.max(), damping.max()) + 1e-8) * 2**s < _MAX_WEIGHT)
    rounded = np.rint(np.ldexp(coupling, shift))
    damping += np.ldexp(rounded, -shift) ** 2 - coupling**2  # so that the rounded coupling leaves the radius unchanged
    return np.c_[rounded, np.rint(np.ldexp(damping, shift))].astype(np.int32), shift


def _realise_sections(banks: Sequence[ModalBank], quantised: Program, index: int) -> _Realisation:
    """A mode's complex state x gives p = Re(gain x) and q = Re(gain x (pole - 1) / |pole - 1|).

    The phase of the gain keeps the first input out of P, and its magnitude makes the peak amplitude fill 32 bits.
    """
    poles, inputs = np.concatenate([np.asarray(bank.compute_poles()) for bank in banks]), banks[0].inputs
    steps = np.concatenate([np.ldexp(1.0, np.asarray(quantised.values[r.name].exponent)[r.span]) for r in inputs])
    b = np.concatenate([_to_complex(bank.get_input_weights(), 1) for bank in banks]) * steps
    c = np.concatenate([_to_complex(bank.get_output_weights(), 2) for bank in banks])
    feedback, shift = _round_feedback(poles)
    if (dynamics := analyse_dynamics(feedback, shift)) is None:
        raise ModelError("a pole is too near the real axis or the unit circle for a section")
    is_complex, count = poles.imag != 0, len(poles)
    phase = np.divide(1j * b[:, 0].conj(), np.abs(b[:, 0]), out=np.ones(count, complex), where=b[:, 0] != 0)
    gains = np.c_[phase * is_complex, np.where(is_complex, phase * (poles - 1) / np.abs(poles - 1), 1)]
    input_weights = (b[:, :, None] * gains[:, None]).real.reshape(count, -1)
    range_steps = dynamics.compute_peak_amplitude(input_weights) / (0.99 * MAX_OPERAND)
    weight_steps = np.ldexp(np.abs(input_weights).max(axis=1), shift) / _MAX_WEIGHT
    steps = np.maximum(range_steps, weight_steps)[:, None]
    steps[steps == 0] = _UNEXCITED_STEP
    rounded = np.rint(np.ldexp(input_weights, shift) / steps)
    # The complex state for each operand at 1, with the other at 0.
    determinants = np.where(is_complex, (gains[:, 0] * gains[:, 1].conj()).imag, 1)[:, None]
    states = steps * np.where(is_complex[:, None], gains[:, ::-1].conj() * [-1j, 1j] / determinants, [0, 1])
    padded_count = count if count <= MAX_UNPADDED_SECTIONS else count + -count % SECTION_LANES
    read = ReadSections(f"operands_{index}", Ref(f"sections_{index}", 0, 4 * padded_count), shift)
    update = UpdateSections(
        f"updated_{index}",
        (read.source, Ref(read.out, 0, 2 * padded_count), *inputs),
        np.c_[feedback, rounded].astype(np.int32),
        tuple(tuple(delay.out for delay in bank.delays) for bank in banks),
        np.stack([states.real, states.imag], axis=1),
    )
    terms = (Term((c.conj().T * states[:, k]).real, Ref(read.out, k * padded_count, count)) for k in (0, 1))
    return _Realisation(banks, read, update, tuple(terms))


def _replace_banks(quantised: Program, realisation: _Realisation) -> Program:
    """Return `quantised` with the sections in place of their banks, and with the readout not yet changed."""
    read, update, first_bank = realisation.read, realisation.update, realisation.banks[0]
    names = {op.out for bank in realisation.banks for op in bank.updates}
    names |= {op.remainder for op in quantised.ops if isinstance(op, Linear) and op.out in names and op.remainder}
    names |= {delay.out for delay in quantised.delays if delay.source in names}
    layer, size = quantised.values[first_bank.updates[0].out].layer, read.source.size
    values = {name: value for name, value in quantised.values.items() if name not in names}
    for name, length in [(read.source.name, size), (read.out, size // 2), (update.out, size)]:
        values[name] = Value(length, layer, "i32", None, np.zeros(length, np.int64), np.zeros(length))
    state = Delay(read.source.name, update.out, 1, np.zeros(size, np.int32))
    delays = (state, *(delay for delay in quantised.delays if delay.out not in names))
    ops = (read, *quantised.map_ops(lambda op: [] if op.out in names else [op]), update)
    return replace(quantised, values=values, delays=delays, ops=ops)


def _truncate_products(exact: Linear, value: Value) -> tuple[Linear, Value]:
    """Return the sum of the upper words of the products of `exact`, in a format so coarse that it cannot saturate.

    The terms round down and up in turn, so that their mean errors cancel.
    """
    magnitudes = np.hstack([np.abs(term.weights).reshape(len(exact.bias), -1) for term in exact.terms])
    bound = np.maximum(magnitudes.sum(axis=1) + np.abs(exact.bias) / 2**31, 2 * magnitudes.max(axis=1))
    excess_bits = np.frexp(1.001 * bound)[1].astype(np.int64)
    terms, signs = [], []
    for index, term in enumerate(exact.terms):
        halves = np.rint(np.ldexp(term.weights.T, 31 - excess_bits).T)
        terms.append(Term(2 * halves.astype(np.int32), term.source))
        signs.append(np.full(term.source.size if term.dense else 1, (-1) ** index, np.int8))
    bias = np.rint(np.ldexp(exact.bias, -excess_bits)).astype(np.int64) << 32
    op = replace(exact, terms=tuple(terms), bias=bias, shift=32, product_signs=tuple(signs))
    return op, replace(value, exponent=value.exponent + excess_bits)


def generate_candidates(program: Program, analysis: RangeAnalysis) -> Iterator[Program]:
    """Yield the quantised forms of the float64 `program` that have sections, cheapest first. There may be none."""
    is_linear = all(isinstance(op, Linear | Scale | Clamp) for op in program.ops)
    if not (is_linear and analysis.is_at_equilibrium and (groups := _group_banks(program))):
        return
    quantised = Quantiser(program, analysis, Precision(frozenset(program.producers))).run()
    if io_scaling.quantise_input(quantised, program.operating_point[None])[0].any():
        return
    equilibrium = interpreter.create_evaluation(quantised, quantised.initial_state[None], program.operating_point[None])
    equilibrium.run_ops()

    def describe_operand(ref: Ref) -> affine.Operand:
        """The operand is its deviation from the equilibrium."""
        exponent = np.asarray(quantised.values[ref.name].exponent)[ref.span]
        nominal = equilibrium.values[ref.name][0, ref.span] if ref.name in equilibrium.values else np.zeros(ref.size)
        return affine.Operand(ref, exponent, -np.ldexp(nominal, exponent), nominal)

    def build_candidate(readouts: Sequence[Linear], values: dict[str, Value]) -> Program:
        ops = {op.out: op for op in readouts}
        candidate = replace(quantised, ops=quantised.map_ops(lambda op: [ops.get(op.out, op)]))
        return validate_program(enforce_equilibrium(replace(candidate, values=quantised.values | values)))

    try:
        readouts: dict[str, Linear] = {}
        for index, banks in enumerate(groups, 1):
            quantised = _replace_banks(quantised, realisation := _realise_sections(banks, quantised, index))
            assert banks[0].readout is not None
            op = readouts.get(banks[0].readout.out, banks[0].readout)
            terms = (*realisation.output_terms, *(term for term in op.terms if term.source.name in quantised.values))
            readouts[op.out] = replace(op, terms=terms, bias=analysis.nominal_values[op.out])
        exact, rounded = {}, []
        for name, op in readouts.items():
            value, operands = quantised.values[name], [describe_operand(term.source) for term in op.terms]
            op = replace(op, suppress_saturation_flag=analysis.ranges[name].suppress_saturation_flag)
            exact[name] = affine.rescale_affine_op(op, operands, np.asarray(value.exponent), np.asarray(value.offset))
            rounded.append(affine.quantise_int32(exact[name], operands))
        if program.output in exact and not program.consumers[program.output]:
            op, value = _truncate_products(exact[program.output], quantised.values[program.output])
            yield build_candidate([*rounded, op], {op.out: value})
        yield build_candidate(rounded, {})
    except ModelError:  # the proof has failed, so the modes keep their saturating form
        return
