"""Random programs, for comparing the C with the interpreter."""

from copy import replace

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from vibroc.codegen.formats.activations import ACTIVATIONS
from vibroc.codegen.ir.mode_filters import ModeFilters
from vibroc.codegen.ir.parameters import Parameter
from vibroc.codegen.ir.supervision import Supervisor
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.lowering.layers import Cell, add_recurrent_cell
from vibroc.codegen.lowering.state_space import add_state_space
from vibroc.codegen.passes.windowing import apply_window
from vibroc.codegen.quantise import modes, ranges, sections
from vibroc.codegen.quantise.calibration import calibrate_program
from vibroc.codegen.quantise.quantiser import Precision, Quantiser
from vibroc.codegen.runtime.dynamics import is_at_equilibrium, start_at_equilibrium
from vibroc.core.modal_form import ModalForm
from vibroc.core.signals import make_signals

FLOAT_TYPES = {"float32": "f32", "float64": "f64"}
SIZES = st.sampled_from([1, 2, 3, 4, 7, 8, 9, 16, 17, 31, 33, 64, 75])
LAYER_KINDS = ["dense", "diagonal", "lookup", "mul", "clamp", "past", "feedback", "resonator", "relu", "gru", "modes"]


def add_gru(builder, x, size, random):
    shapes = [(3 * size, x.size), (3 * size, size), 3 * size, 3 * size]
    return add_recurrent_cell(builder, Cell("gru", *(random.normal(size=shape) / size**0.5 for shape in shapes)), x)[0]


def _add_random_scale(builder, x, random):
    """A selector, one gain, or a gain for each element."""
    name, is_ramped = f"p{len(builder.values)}", bool(random.random() < 0.7)
    if random.random() < 0.3:
        return builder.add_scale(x, [Parameter(name, 1, 0, 2, is_integer=True, is_ramped=is_ramped)], selector=1)
    highs = (10 ** random.uniform(-2, 1, x.size if x.size < 10 else 1)).tolist()
    return builder.add_scale(
        x, [Parameter(f"{name}_{i}", h / 2, 0, h, is_ramped=is_ramped) for i, h in enumerate(highs)]
    )


def add_modes(builder, x, mode_count, output_count, random):
    """Add slow and fast complex poles, and some real ones, with their readout."""
    angles = np.pi * 10 ** random.uniform(-3, 0, mode_count) * (random.random(mode_count) < 0.8)
    poles = np.exp(-(10 ** random.uniform(-4, -0.5, mode_count)) + 1j * angles)
    b, c = (
        random.normal(size=shape) + 1j * random.normal(size=shape)
        for shape in [(mode_count, x.size), (output_count, mode_count)]
    )
    return add_state_space(builder, ModalForm(poles, b, c), random.normal(size=(output_count, x.size)), x)


@st.composite
def float_programs(draw, clamps_output=False):
    """Every operation, on views at unaligned offsets, with weights over many orders of magnitude."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    builder = Builder(draw(st.integers(1, 3)))
    values = [builder.input]

    def draw_view():
        ref = values[-1]
        start = draw(st.integers(0, ref.size // 2))
        return ref.slice_elements(start, draw(st.integers(1, ref.size - start))) if draw(st.booleans()) else ref

    def add_dense(rows, *extra):
        gain = 10.0 ** draw(st.integers(-3, 2))
        sources = [draw_view(), *draw(st.lists(st.sampled_from(values), max_size=2))]
        terms = [(gain * random.normal(size=(rows, ref.size)), ref) for ref in sources]
        return builder.add_linear([*terms, *extra], gain * random.normal(size=rows))

    for kind in draw(st.lists(st.sampled_from(LAYER_KINDS), min_size=2, max_size=7)):
        x = draw_view()
        if kind == "dense":
            x = add_dense(draw(SIZES))
        elif kind == "diagonal":
            x = add_dense(x.size, (random.normal(size=x.size), x))
        elif kind == "lookup":
            x = builder.add_lookup(draw(st.sampled_from(list(ACTIVATIONS))), add_dense(draw(SIZES)))
        elif kind == "mul":
            x = builder.add_product(x, builder.add_lookup("tanh", add_dense(x.size)))
        elif kind == "clamp":
            x = builder.add_clamp(x, -random.random(x.size), *([random.random(x.size)] * draw(st.booleans())))
        elif kind == "relu":
            x = builder.add_clamp(x, low=0.0)
        elif kind == "gru":
            x = add_gru(builder, x, draw(SIZES), random)
        elif kind == "modes":
            x = x.slice_elements(0, min(x.size, draw(st.integers(1, 10))))
            x = add_modes(builder, x, draw(SIZES), draw(st.integers(1, 9)), random)
        elif kind == "past":
            x = builder.add_delay_line(x, draw(st.integers(1, max(1, min(20, 300 // x.size)))))
        else:
            size = draw(SIZES)
            state = builder.add_state(size, initial=random.normal(size=size))
            x = add_dense(size, (random.uniform(-0.999, 0.999, size), state))
            x = builder.add_lookup("tanh", x) if kind == "feedback" else x
            builder.set_next_state(state, x)
        if clamps_output and draw(st.integers(0, 3)) == 3:
            x = _add_random_scale(builder, x, random)
        values.append(x)
    y = add_dense(draw(st.integers(1, 5))) if draw(st.booleans()) else draw_view()
    if clamps_output:
        limit = 10.0 ** random.uniform(-2, 1, y.size)
        y = builder.add_clamp(y, -limit, limit)
    program = builder.build_program(
        y, make_signals(None, builder.input.size, "u"), make_signals(None, y.size, "y"), 1e-3
    )
    is_windowed = draw(st.integers(0, 4)) == 4 and not program.parameters
    return apply_window(program, draw(st.integers(2, 5))) if is_windowed else program


def _create_supervisor(random, u, output_count):
    """Windows and ramps are short, and trip levels near the input's amplitude, so that short runs change its state."""
    trip_level = u.std(axis=0) * 10 ** random.uniform(-0.5, 1.5, u.shape[1])
    pulses = random.normal(size=(u.shape[1], output_count)) * 10 ** random.uniform(-2, 1)
    poles = random.uniform(0.9, 0.999, 3) * np.exp(1j * random.uniform(0, 3, 3))
    weights = random.normal(size=(2, 3, output_count))
    filters = ModeFilters(np.c_[poles.real, poles.imag], random.normal(size=(3, 2)), *weights, 0.0, 2.0)
    return Supervisor(
        *random.integers(1, [9, 40]).tolist(),
        trip_level,
        random.random() < 0.2,
        2,
        pulses,
        mode_filters=filters if random.random() < 0.5 else None,
        unmonitored_inputs=(0,) if u.shape[1] > 2 else (),
    )


@st.composite
def quantised_programs(draw, at_equilibrium=False):
    """(program, calibration input), with each operation's precision drawn at random."""
    is_supervised = not at_equilibrium and draw(st.booleans())
    program = draw(float_programs(clamps_output=is_supervised))
    mean = draw(st.sampled_from([0.0, 0.3, 1000.0]))
    u = mean + 10.0 ** draw(st.integers(-3, 1)) * np.random.default_rng(0).normal(size=(200, len(program.inputs)))
    program = replace(program, operating_point=np.full(len(program.inputs), mean))
    if is_supervised:
        random = np.random.default_rng(draw(st.integers(0, 2**32)))
        program = replace(program, supervisor=_create_supervisor(random, u, len(program.outputs)))
    if at_equilibrium or draw(st.booleans()):
        program = start_at_equilibrium(program, program.operating_point)
    assume(is_at_equilibrium(program) or not at_equilibrium)
    precision = Precision(
        int32_ops=frozenset(name for name in program.producers if draw(st.booleans())),
        extra_bits={name: draw(st.integers(0, 6)) for name in program.producers},
        extended_precision=draw(st.booleans()),
        clip_tanh_input=draw(st.booleans()),
        float_type=None if at_equilibrium else draw(st.sampled_from([None, None, None, None, "f32", "f64"])),
    )
    analysis = modes.centre_modal_inputs(program, ranges.analyse_ranges(program, calibrate_program(program, [u])))
    int32_ops = precision.int32_ops | analysis.linear_feedback_ops
    return Quantiser(program, analysis, replace(precision, int32_ops=int32_ops)).run(), u


def build_every_modal_kernel(float_type):
    """Return (program, input) with each kind of bank: with a bias or not, read out or not."""
    random = np.random.default_rng(0)
    builder = Builder(2)
    first = add_modes(builder, builder.input, 37, 3, random)
    second = add_modes(builder, builder.add_clamp(first, low=0.1), 21, 2, random)
    y = add_modes(builder, second, 14, 9, random)
    program = builder.build_program(y, make_signals(None, 2, "u"), make_signals(None, 9, "y"), 1e-3)
    u = random.normal(size=(200, 2))
    analysis = modes.centre_modal_inputs(program, ranges.analyse_ranges(program, calibrate_program(program, [u])))
    return Quantiser(program, analysis, Precision(frozenset(program.producers), float_type=float_type)).run(), u


def build_every_section_kernel():
    """Return (program, input) with sections in loops and in straight-line C, read by whole and truncated products."""
    random = np.random.default_rng(0)
    builder = Builder(2)
    limited = builder.add_clamp(add_modes(builder, builder.input, 13, 2, random), -1e3, 1e3)
    delayed = builder.add_delay(builder.input, 2)
    real_form = ModalForm(random.uniform(-0.9, 0.99, 5) + 0j, random.normal(size=(5, 2)), random.normal(size=(3, 5)))
    parts = [
        builder.add_linear([(random.normal(size=(3, 2)), limited)]),
        add_modes(builder, builder.input.slice_elements(1, 1), 37, 3, random),
        add_modes(builder, delayed.slice_elements(0, 1), 2, 3, random),
        add_state_space(builder, real_form, np.zeros((3, 2)), delayed),
    ]
    y = builder.add_linear([(1.0, part) for part in parts])
    program = builder.build_program(y, make_signals(None, 2, "u"), make_signals(None, 3, "y"), 1e-3)
    u = random.normal(size=(200, 2))
    analysis = modes.centre_modal_inputs(program, ranges.analyse_ranges(program, calibrate_program(program, [u])))
    return next(sections.generate_candidates(program, analysis)), u


def build_every_kernel(precision):
    """Return (program, input) for "narrow", "mixed", "wide", "modes" or a float format: every kernel and remainder."""
    if precision == "sections":
        return build_every_section_kernel()
    if precision.endswith("modes"):
        return build_every_modal_kernel(FLOAT_TYPES.get(precision.split()[0]))
    random = np.random.default_rng(0)
    builder = Builder(2)

    def add_dense(rows, *sources):
        terms = [(random.normal(size=(rows, ref.size)) / ref.size**0.5, ref) for ref in sources]
        return builder.add_linear(terms, random.normal(size=rows))

    first = builder.add_lookup("elu", add_dense(170, builder.add_delay_line(builder.input, 37), builder.input))
    second = builder.add_clamp(add_dense(50, first), low=0.0)
    gated = add_gru(builder, second.slice_elements(3, 41), 27, random)
    third = builder.add_lookup("gelu", add_dense(5, gated, builder.add_delay_line(gated.slice_elements(1, 3), 2)))
    limited = builder.add_clamp(add_dense(20, third), -random.random(20), random.random(20))
    state = builder.add_state(12)
    builder.set_next_state(
        state, builder.add_linear([(random.uniform(-0.99, 0.99, 12), state), (1.0, limited.slice_elements(8, 12))])
    )
    y = add_dense(2, builder.add_product(limited, limited), state, second)
    program = builder.build_program(y, make_signals(None, 2, "u"), make_signals(None, 2, "y"), 1e-3)
    u = random.normal(size=(200, 2))
    analysis, names = ranges.analyse_ranges(program, calibrate_program(program, [u])), list(program.producers)
    wide = {"narrow": [], "mixed": names[1::2]}.get(precision, names)
    extra_bits = {name: 6 * (index % 4 < 2) for index, name in enumerate(names)}
    return Quantiser(
        program,
        analysis,
        Precision(analysis.linear_feedback_ops | set(wide), extra_bits, float_type=FLOAT_TYPES.get(precision)),
    ).run(), u
