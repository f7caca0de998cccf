"""The cost of a step on a board, and the resource limits."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from vibroc.codegen.emit.source import Source, emit_source
from vibroc.codegen.export import probe
from vibroc.codegen.export.boards import BOARDS, X86, Board, find_board
from vibroc.codegen.export.cycles import count_weight_bytes, estimate_cycles, predict_instruction_count
from vibroc.codegen.formats.registry import FIXED_POINT, FLOAT64, get_format
from vibroc.codegen.ir.program import Linear, Program
from vibroc.core.errors import ModelError
from vibroc.core.signals import Array

SAFE_LOAD, MAX_LOAD = 0.5, 2.0  # fractions of the sample period
PROBED_WINDOW_SAMPLES = 4
MAX_COUNTED_INSTRUCTIONS = 5_000_000  # instructions; the emulator's log of a longer step takes many seconds to read


def _format_bytes(count: float) -> str:
    return f"{count:,.0f} bytes" if count < 1 << 20 else f"{count / (1 << 20):,.1f} MiB"


def _compute_cycles_per_sample(program: Program, board: Board) -> float:
    return program.dt * board.clock_mhz * 1e6


def _describe_overrun(program: Program, board: Board, cycles: int) -> str:
    """Return the shortfall, and the sizes, rates and boards that would fit."""
    available_fraction = _compute_cycles_per_sample(program, board) / cycles
    scale = cycles / estimate_cycles(program, board)
    sufficient_boards = [
        other.name
        for other in BOARDS.values()
        if other.name != board.name
        and (scale if other.cpu == board.cpu else 1) * estimate_cycles(program, other)
        <= _compute_cycles_per_sample(program, other)
    ]
    remedies = [
        f"about {program.multiply_adds * available_fraction:,.0f} multiply-adds in place of {program.multiply_adds:,}"
    ]
    remedies += [f"a sample rate up to {float(f'{available_fraction / program.dt:.3g}'):,g} Hz"]
    if sufficient_boards:
        remedies.append(f"the board {' or '.join(sufficient_boards)}")
    return (
        f"a step needs about {cycles:,} cycles, but the {board.title} at "
        f"{board.clock_mhz:g} MHz has {_compute_cycles_per_sample(program, board):,.0f} cycles a sample; "
        f"what would fit: {'; '.join(remedies)}"
    )


def _check_memory(board: Board, memory: float, stack: int) -> str | None:
    for resource, required, available in (("memory", memory, board.memory_bytes), ("stack", stack, board.stack_bytes)):
        if available is not None and required > available:
            return (
                f"it needs {_format_bytes(required)} of {resource}, "
                f"but the {board.title} has {_format_bytes(available)}; "
                f"what would fit: a model of {available / required:.0%} of this size"
            )
    return None


def check_resource_limits(program: Program, board: str, clock_mhz: float | None = None) -> str | None:
    """Return why a step is predicted to exceed the memory or the sample period, or None. Needs no compiler."""
    profile = find_board(board, clock_mhz)
    weights = sum(term.weights.size for op, _ in program.iterate_ops() if isinstance(op, Linear) for term in op.terms)
    if problem := _check_memory(profile, 4 * weights, 4 * sum(value.size for value in program.values.values())):
        return problem
    cycles = estimate_cycles(program, profile)
    if not program.is_quantised:  # the quantiser may add 50%
        cycles += cycles // 2
    return (
        _describe_overrun(program, profile, cycles) if cycles > _compute_cycles_per_sample(program, profile) else None
    )


def list_exact_formats(program: Program, board: Board) -> list[str]:
    """Return the formats that may be the fastest for `program`, of those that are exact under the board's flags."""
    return [FIXED_POINT.name] if board.cpu.fast_math or program.is_adaptive else [FIXED_POINT.name, FLOAT64.name]


@dataclass(frozen=True, repr=False)
class Estimate:
    """One step on a board, without its converters and services.

    Where `counted` is false, the board's cross compiler or emulator is missing, or the step is very long: the
    instructions are then predicted from the operations, and the stack is this machine's.
    `refusal` is why an export would be refused, or None.
    """

    board: str
    clock_mhz: float
    period_s: float
    multiply_adds: int
    constant_bytes: int
    state_bytes: int
    stack_bytes: int
    instructions: int
    cycles: int
    counted: bool
    refusal: str | None

    @property
    def seconds(self) -> float:
        return self.cycles / (self.clock_mhz * 1e6)

    @property
    def load(self) -> float:
        """The estimated time as a fraction of the sample period."""
        return self.seconds / self.period_s

    @property
    def verdict(self) -> str:
        return "does not fit" if self.refusal else "should fit" if self.load <= SAFE_LOAD else "may overrun"

    def format_rows(self) -> list[tuple[str, str]]:
        cpu = BOARDS[self.board].cpu
        method = f"counted on emulated {cpu.title}" if self.counted else "predicted from the operations"
        method += (
            ""
            if self.counted or self.instructions > MAX_COUNTED_INSTRUCTIONS
            else f" ({' and '.join(cpu.tools)} count them)"
        )
        return [
            ("multiply-adds", f"{self.multiply_adds:,}"),
            ("constants", _format_bytes(self.constant_bytes)),
            ("state", _format_bytes(self.state_bytes)),
            (
                "stack",
                f"{_format_bytes(self.stack_bytes)}, measured on {'the emulator' if self.counted else 'the host'}",
            ),
            ("instructions", f"{self.instructions:,} a step, {method}"),
            (
                "estimated time",
                f"{self.cycles:,} cycles, or {self.seconds * 1e6:,.2f} µs at {self.clock_mhz:g} MHz: "
                f"{self.load:.1%} of the period of {self.period_s * 1e6:,.1f} µs",
            ),
            ("verdict", f"{self.verdict}: {self.refusal}" if self.refusal else self.verdict),
        ]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"estimated_seconds": self.seconds, "load": self.load, "verdict": self.verdict}

    def raise_on_failure(self) -> None:
        if self.refusal:
            raise ModelError(f"{self.refusal} (--force, or force=True, exports it anyway)")

    def __repr__(self) -> str:
        rows = (f"  {label + ':':<16}{text}" for label, text in self.format_rows())
        return "\n".join([f"An estimate for the {BOARDS[self.board].title}, not measured on one", *rows])


def estimate_cost(program: Program, source: Source, input_range: Array, board: Board) -> Estimate:
    """`input_range` holds the minimum and the maximum calibration input."""
    cost = source.cost
    predicted = predict_instruction_count(program, board.cpu)
    emulated = board.cpu if board.cpu.installed and predicted <= MAX_COUNTED_INSTRUCTIONS else None
    probed = source
    if program.supervisor:  # its longest step ends a window, which the probe's few steps must reach
        short_windows = replace(program.supervisor, window_samples=PROBED_WINDOW_SAMPLES)
        probed = emit_source(replace(program, supervisor=short_windows), source.name, "")
    stack, count = probe.measure_step(probed, emulated, probe.generate_inputs(program, input_range))
    instructions = count or predicted
    cycles = estimate_cycles(program, board, instructions)
    # The source counts 16-bit weights at two bytes, as on x86.
    constant_bytes = (
        cost.constant_bytes + count_weight_bytes(program, board.cpu)[0] - count_weight_bytes(program, X86)[0]
    )
    # The self-test keeps a state of its own on the stack.
    refusal = _check_memory(board, constant_bytes + cost.state_bytes + stack, cost.state_bytes + stack)
    if not refusal and cycles > MAX_LOAD * _compute_cycles_per_sample(program, board):
        refusal = _describe_overrun(program, board, cycles)
    if not refusal and not get_format(program).is_integer and board.cpu.fast_math:
        refusal = (
            f"the {board.title}'s compiler reorders {program.format} sums, which fails the self-test: "
            "use the fixed format"
        )
    return Estimate(
        board=board.name,
        clock_mhz=board.clock_mhz,
        period_s=program.dt,
        multiply_adds=cost.multiply_adds,
        constant_bytes=constant_bytes,
        state_bytes=cost.state_bytes,
        stack_bytes=stack,
        instructions=instructions,
        cycles=cycles,
        counted=bool(count),
        refusal=refusal,
    )
