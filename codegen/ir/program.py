"""A program is one causal step, (state, u) -> (state, y), over named vectors.

The same classes describe float64, float32 and fixed-point programs. Only the types of the values differ.
"""

from collections.abc import Callable, Iterator
from copy import replace
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched
from typing import Literal

import msgspec
import numpy as np

from vibroc.codegen.ir import supervisor_parameters
from vibroc.codegen.ir.parameters import Parameter
from vibroc.codegen.ir.supervision import FLOAT_FRACTION_BITS, Supervisor
from vibroc.core.signals import Array, Signal

ElementType = Literal["f64", "f32", "i16", "i32"]
BITS = {"i16": 16, "i32": 32}
DTYPES = {"f64": np.float64, "f32": np.float32, "i16": np.int16, "i32": np.int32}
INPUT = "u"

# The flags that a step returns.
INPUT_CLIPPED = 1
INPUT_INVALID = 2
SATURATED = 4


@dataclass(frozen=True, eq=False)
class Value:
    """A vector. Once quantised, element i stands for offset[i] + stored[i] * 2**exponent[i]."""

    size: int
    layer: str
    type: ElementType = "f64"
    bound: float | None = None  # an analytic bound on the magnitude, if one is known
    exponent: Array | None = None
    offset: Array | None = None

    def to_real(self, stored: Array) -> Array:
        if self.exponent is None or self.offset is None:
            return stored
        return stored * np.ldexp(1.0, self.exponent) + self.offset

    def to_stored(self, real: Array) -> Array:
        """Return the inverse of `to_real`, without rounding."""
        if self.exponent is None or self.offset is None:
            return real
        return (real - self.offset) * np.ldexp(1.0, -self.exponent)


@dataclass(frozen=True)
class Ref:
    """A view of consecutive elements of a value."""

    name: str
    start: int
    size: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def slice_elements(self, start: int, size: int) -> Ref:
        return Ref(self.name, self.start + start, size)


@dataclass(frozen=True, eq=False)
class Term:
    """A matrix times an operand. One-dimensional weights are a diagonal matrix."""

    weights: Array
    source: Ref

    @property
    def dense(self) -> bool:
        return self.weights.ndim == 2

    @property
    def matrix(self) -> Array:
        return self.weights if self.dense else np.diag(self.weights)


class Operation(msgspec.Struct, frozen=True, eq=False, tag=True, tag_field="op"):
    """Base class of the operations. They compare by identity, and are stored under their class names."""


class Linear(Operation, frozen=True):
    """The sum of the terms and the bias. In fixed point: floor(exact sum / 2**shift), saturated.

    With `product_signs`, only the upper words of the 64-bit bias and products are summed. It holds a sign for each
    column of each term: 1 rounds that product down to a multiple of 2**32, and -1 rounds it up.
    """

    out: str
    terms: tuple[Term, ...]
    bias: Array
    shift: int = 0
    remainder: str | None = None  # a second result: the top 16 of the bits that the shift discards
    suppress_saturation_flag: bool = False  # saturation is harmless and not reported; in float64 there is none
    product_signs: tuple[Array, ...] = ()


class Mul(Operation, frozen=True):
    """The elementwise product. In fixed point it is rounded to the operands' width."""

    out: str
    left: Ref
    right: Ref


@dataclass(frozen=True, eq=False)
class Table:
    """A piecewise cubic g over 0 <= |x| < 2**domain_bits, constant beyond, and how it extends to x.

    odd: centre + sign(x) g(|x|).  hinge: x where x >= 0, else g(|x|).  bump: max(x, 0) + g(|x|).
    """

    shape: Literal["odd", "hinge", "bump"]
    coefficients: Array  # (segments, 4), lowest power first
    domain_bits: int
    centre: float


class Lookup(Operation, frozen=True):
    """An elementwise function: exact in float64, and a table once quantised."""

    out: str
    source: Ref
    function: str
    table: Table | None = None


class Clamp(Operation, frozen=True):
    """Elementwise limits."""

    out: str
    source: Ref
    low: Array
    high: Array


class Scale(Operation, frozen=True):
    """Element i times the present value of `parameters[i]`, or of the only one. In float64 they have their defaults.

    With a `selector`, the factor is max(0, 1 - |value - selector|). It cannot overflow: see formats/scaling.py.
    """

    out: str
    source: Ref
    parameters: tuple[str, ...]
    selector: int | None = None


class Convert(Operation, frozen=True):
    """A change of word length: round(x / 2**shift) to 16 bits, or x * 2**16 to 32."""

    out: str
    source: Ref
    shift: int


class Round(Operation, frozen=True):
    """Rounding to multiples of `step`. It simulates quantisation noise in a float64 program."""

    out: str
    source: Ref
    step: Array


type IntrinsicFunction = Literal[
    "multiply_add", "dot", "divide", "magnitude", "positive", "hardmax", "interpolate", "read_row"
]


class Intrinsic(Operation, frozen=True):
    """An operation of adaptive controllers, whose result saturates at +-`limit`. formats/intrinsics.py defines each."""

    out: str
    function: IntrinsicFunction
    operands: tuple[Ref, ...]
    limit: float  # a power of two
    table: Array | None = None
    shifts: tuple[int, ...] = ()  # once quantised: of each product and then of their sum, or of a quotient


class ReadSections(Operation, frozen=True):
    """Bits `shift` to `shift` + 31 of each 64-bit state of second-order sections. ir/sections.py describes them."""

    out: str
    source: Ref
    shift: int


class UpdateSections(Operation, frozen=True):
    """The next state of second-order sections. `operands` are the state, what was read from it, and the inputs."""

    out: str
    operands: tuple[Ref, ...]
    weights: Array  # a row for each section
    origins: tuple[tuple[str, ...], ...]  # the delays of each bank of the float64 model whose modes these are, in order
    basis: Array  # for each section, the 2 x 2 matrix from what is read to the deviation of its mode's float64 states


@dataclass(frozen=True, eq=False)
class Delay:
    """State: the `depth` earlier values of `source`, oldest first. It shifts after the step."""

    out: str
    source: str
    depth: int
    initial: Array
    # Set on both delays of modes in companion form: the weights of the two that give this state of the float64 model.
    basis: Array | None = None


class Loop(Operation, frozen=True):
    """A sub-program restarted on every step and run over a window of the input.

    `item` takes each sample held in the delay `past`, then the present input. Afterwards the values and
    delays of the body are visible with their values from the last iteration.
    """

    item: str
    past: str
    steps: int
    delays: tuple[Delay, ...]
    ops: tuple[PrimitiveOp, ...]


PrimitiveOp = Linear | Mul | Lookup | Clamp | Scale | Convert | Round | Intrinsic | ReadSections | UpdateSections
Op = PrimitiveOp | Loop


def get_operands(op: PrimitiveOp) -> tuple[Ref, ...]:
    if isinstance(op, Linear):
        return tuple(term.source for term in op.terms)
    if isinstance(op, Intrinsic | UpdateSections):
        return op.operands
    return (op.left, op.right) if isinstance(op, Mul) else (op.source,)


def map_operands(op: PrimitiveOp, transform: Callable[[Ref], Ref]) -> PrimitiveOp:
    """Return `op` with each operand `ref` replaced by `transform(ref)`."""
    if isinstance(op, Linear):
        return replace(op, terms=tuple(Term(term.weights, transform(term.source)) for term in op.terms))
    if isinstance(op, Intrinsic | UpdateSections):
        return msgspec.structs.replace(op, operands=tuple(map(transform, op.operands)))
    if isinstance(op, Mul):
        return replace(op, left=transform(op.left), right=transform(op.right))
    return msgspec.structs.replace(op, source=transform(op.source))


@dataclass(frozen=True, eq=False)
class Program:
    """The step of one plant or controller. The input is the value named `INPUT`."""

    values: dict[str, Value]
    delays: tuple[Delay, ...]
    ops: tuple[Op, ...]
    output: str
    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]
    dt: float
    operating_point: Array  # the input at equilibrium, in physical units
    supervisor: Supervisor | None = None
    forecasts: bool = False  # the output is the next sample of the input
    parameters: tuple[Parameter, ...] = ()  # those that `Scale` reads
    parameter_values: dict[str, float] = field(default_factory=dict)  # after init, where they differ from the defaults

    @property
    def input_type(self) -> ElementType:
        return self.values[INPUT].type

    @property
    def format(self) -> str:
        """The name of the number format, for display and storage. Select by `formats.registry.get_format`."""
        return {"f64": "float64", "f32": "float32"}.get(self.input_type, "fixed")

    @property
    def is_quantised(self) -> bool:
        """Whether the quantiser has given the values their scaling, whatever their number format."""
        return self.values[INPUT].exponent is not None

    @property
    def initial_state(self) -> Array:
        """All delays concatenated, then the supervisor's words, as float64, which holds every type exactly."""
        return np.concatenate([*(delay.initial for delay in self.delays), self.supervisor_words], dtype=np.float64)

    @cached_property
    def supervisor_words(self) -> Array:
        """The supervisor's initial state, then the word of each parameter, then the targets of the last ones."""
        if not (self.supervisor and self.has_supervisor):
            return np.zeros(0, np.int64)
        words = [p.encode_values(self.parameter_values.get(p.name, p.default)) for p in self.all_parameters]
        state = self.supervisor.initial_state
        state[self.supervisor.state_names.index("is_tuning")] = bool(self.parameter_values)
        return np.r_[state, *words, *words[len(words) - self.target_count :]]

    @property
    def target_count(self) -> int:
        """The number of parameters that can follow a target: the mode gains and those of the law."""
        return len(self.parameters) + (self.supervisor.mode_count if self.supervisor else 0)

    @cached_property
    def law_parameters(self) -> dict[str, Parameter]:
        return {parameter.name: parameter for parameter in self.parameters}

    @cached_property
    def all_parameters(self) -> tuple[Parameter, ...]:
        """The excitations, the supervisor's parameters once it acts, and then those of the law."""
        clamp = self.producers.get(self.output)
        if not (self.supervisor and self.has_supervisor and isinstance(clamp, Clamp)):
            return self.parameters
        input_steps, steps = (np.ldexp(1.0, np.asarray(self.values[name].exponent)) for name in (INPUT, self.output))
        word_scale, limits = (
            1.0 if self.input_type in BITS else 2.0**FLOAT_FRACTION_BITS,
            np.array([clamp.low, clamp.high]),
        )
        return (
            *supervisor_parameters.list_command_parameters(self.outputs, limits, steps, word_scale),
            *supervisor_parameters.list_trip_parameters(self.supervisor, self.inputs, input_steps / word_scale),
            supervisor_parameters.create_ramp_parameter(self.supervisor, self.dt),
            *supervisor_parameters.list_mode_gains(self.supervisor, self.dt),
            *self.parameters,
        )

    def locate_parameter(self, name: str) -> int:
        """Return the index in `supervisor_words` of the law's parameter `name`."""
        end = len(self.supervisor_words) - self.target_count
        return end - len(self.parameters) + list(self.law_parameters).index(name)

    def get_default_factors(self, op: Scale) -> Array:
        values = np.resize([float(self.law_parameters[name].default) for name in op.parameters], op.source.size)
        return values if op.selector is None else np.maximum(1 - np.abs(values - op.selector), 0)

    @property
    def has_supervisor(self) -> bool:
        """Whether a safety supervisor acts. Before quantisation, its settings are only carried."""
        return self.supervisor is not None and self.is_quantised

    @cached_property
    def state_spans(self) -> dict[str, slice]:
        ends = np.cumsum([0, *(delay.initial.size for delay in self.delays)]).tolist()
        return {delay.out: slice(start, end) for delay, start, end in zip(self.delays, ends, ends[1:])}

    def replace_initial_state(self, state: Array) -> Program:
        spans = self.state_spans
        return replace(self, delays=tuple(replace(d, initial=state[spans[d.out]]) for d in self.delays))

    def iterate_ops(self) -> Iterator[tuple[PrimitiveOp, int]]:
        """Yield each operation in order, loop bodies included, with its executions per step."""
        for op in self.ops:
            if isinstance(op, Loop):
                yield from ((inner, op.steps) for inner in op.ops)
            else:
                yield op, 1

    def map_ops(self, transform: Callable[[PrimitiveOp], list[PrimitiveOp]]) -> tuple[Op, ...]:
        """Return the operations with each replaced by `transform(op)`, loop bodies included."""
        ops: list[Op] = []
        for op in self.ops:
            if isinstance(op, Loop):
                ops.append(replace(op, ops=tuple(new for inner in op.ops for new in transform(inner))))
            else:
                ops.extend(transform(op))
        return tuple(ops)

    @cached_property
    def loops(self) -> tuple[Loop, ...]:
        return tuple(op for op in self.ops if isinstance(op, Loop))

    @cached_property
    def all_delays(self) -> dict[str, Delay]:
        return {d.out: d for d in self.delays + tuple(d for loop in self.loops for d in loop.delays)}

    @cached_property
    def producers(self) -> dict[str, PrimitiveOp]:
        return {op.out: op for op, _ in self.iterate_ops()}

    @cached_property
    def aliases(self) -> dict[str, str]:
        """Values that only hold samples of another value, and so share its format."""
        return {d.out: d.source for d in self.all_delays.values()} | {loop.item: INPUT for loop in self.loops}

    @property
    def output_remainder(self) -> str | None:
        """The value that holds 16 fraction bits of the output, if any. Output scaling adds them."""
        op = self.producers[self.output]
        return op.remainder if isinstance(op, Linear) else None

    def resolve_alias(self, name: str) -> str:
        """Return the input or result whose samples `name` holds."""
        while name in self.aliases:
            name = self.aliases[name]
        return name

    @cached_property
    def consumers(self) -> dict[str, list[PrimitiveOp]]:
        """For the input and each result, the operations that read it, directly or through delays."""
        consumers: dict[str, list[PrimitiveOp]] = {name: [] for name in self.values if name not in self.aliases}
        for op, _ in self.iterate_ops():
            for ref in get_operands(op):
                consumers[self.resolve_alias(ref.name)].append(op)
        return consumers

    @cached_property
    def recurrent(self) -> bool:
        """Whether some delay is read before its source is computed, as it is under feedback."""
        sources = {delay.out: delay.source for delay in self.delays}
        computed = {INPUT}
        for op, _ in self.iterate_ops():
            if any(sources.get(ref.name, INPUT) not in computed for ref in get_operands(op)):
                return True
            computed.add(op.out)
        return False

    @cached_property
    def linear(self) -> bool:
        return all(
            isinstance(op, Linear | Scale | Convert | ReadSections | UpdateSections) for op, _ in self.iterate_ops()
        )

    @cached_property
    def is_adaptive(self) -> bool:
        """Whether it has an `Intrinsic`. Its ranges are then declared, and not calibrated."""
        return any(isinstance(op, Intrinsic) for op, _ in self.iterate_ops())

    @cached_property
    def feedthrough(self) -> bool:
        """Whether the output of a step depends on the input of the same step."""
        dependent = {INPUT, *(loop.item for loop in self.loops)}
        for op, _ in self.iterate_ops():
            if any(ref.name in dependent for ref in get_operands(op)):
                dependent.add(op.out)
        return self.output in dependent

    @cached_property
    def multiply_adds(self) -> int:
        """The multiply-adds in one step."""
        affine_ops = ((op, repeat_count) for op, repeat_count in self.iterate_ops() if isinstance(op, Linear))
        count = sum(term.weights.size * repeat_count for op, repeat_count in affine_ops for term in op.terms)
        count += sum(int(np.count_nonzero(op.weights)) for op in self.ops if isinstance(op, UpdateSections))
        sums = (op for op in self.ops if isinstance(op, Intrinsic) and op.function in ("multiply_add", "dot"))
        return count + sum(max(a.size, b.size) for op in sums for a, b in batched(op.operands, 2, strict=True))
