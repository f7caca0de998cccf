"""The printer, the selection of kernel definitions, the number formats and the stored state layout."""

import json
import re
import subprocess
import zipfile
from copy import replace
from pathlib import Path

import control
import msgspec
import numpy as np
import programs
import pytest

import vibroc
from vibroc.codegen.emit import syntax as c
from vibroc.codegen.emit.kernel_library import select_kernels
from vibroc.codegen.emit.printer import format_expression, format_statements
from vibroc.codegen.emit.source import emit_source
from vibroc.codegen.emit.text import render_template
from vibroc.codegen.export.directory import read_export
from vibroc.codegen.formats.registry import FIXED_POINT, FLOAT32, FLOAT64, get_format, parse_format
from vibroc.codegen.runtime.released_state_layout import derive_released_state
from vibroc.codegen.runtime.state_layout import StateDescription, StateLayout

A, B = c.Name("a"), c.Name("b")
RELEASED_EXPORTS = sorted((Path(__file__).parent / "released").glob("v[12]-*.zip"))


@pytest.fixture(scope="module")
def one_mode():
    system = control.ss([[0.9, 0.3], [-0.3, 0.9]], [[1], [0]], [[1, 1]], 0, 1e-3)
    return vibroc.compile(vibroc.convert(system), np.random.default_rng(0).normal(size=500), name="mode")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (c.Binary(c.Binary(A, "-", B), "-", 1), "a - b - 1"),
        (c.Binary(A, "-", c.Binary(B, "-", 1)), "a - (b - 1)"),
        (c.Binary(c.Binary(A, "+", B), "*", 2), "(a + b) * 2"),
        (c.Index(c.add_offset(A, B, 3), 0), "(a + 3 * b)[0]"),
        (c.Cast("int", c.Binary(A, "+", B)), "(int)(a + b)"),
        (c.Unary("-", -1), "-(-1)"),
        (c.Index(c.Conditional(c.Binary(A, "<", 1), A, B), 0), "(a < 1 ? a : b)[0]"),
        (c.make_call("f", True, -(2**31), c.Float32Literal(0.5)), "f(1, (-2147483647 - 1), 5.00000000e-01f)"),
    ],
)
def test_printer_respects_c_precedence(expression, expected):
    assert format_expression(expression) == expected


def test_printer_escapes_comments():
    assert format_statements([c.Comment("a */ b")]).strip() == "/* a * / b */"


def test_substitution_replaces_operands_but_not_equal_identifiers():
    tree = (c.If(A, (c.make_call("a", c.ValueArray("a"), A),)),)
    resolved = c.substitute_nodes(tree, lambda node: c.Index(B, 0) if isinstance(node, c.ValueArray) else None)
    assert format_statements(resolved).split() == ["if", "(a)", "{", "a(b[0],", "a);", "}"]
    with pytest.raises(TypeError, match="no address"):
        format_statements(tree)


def test_export_holds_only_the_kernels_that_it_uses(one_mode):
    code = one_mode.source.code
    assert "mode_get_upper_product(" in code and one_mode.source.cost.state_bytes == 24
    for unused in ("mode_lookup", "mode_clamp", "mode_dense", "mode_block", "mode_dot", "float32", "intrin", "neon"):
        assert unused not in code


@pytest.mark.parametrize("precision", ["narrow", "wide", "float32"])
def test_every_emitted_definition_is_referenced(precision):
    code = emit_source(programs.build_every_kernel(precision)[0], "any", "").code
    code = re.sub(r"/\*.*?\*/", "", code, flags=re.DOTALL)
    definitions = re.findall(r"^#define (\w+)", code, re.M) + re.findall(r"^ANY_INLINE [^(]*?(\w+)\(", code, re.M)
    words = re.findall(r"\w+", code)
    unreferenced = {name for name in set(definitions) if words.count(name) == definitions.count(name)}
    assert unreferenced == {"ANY_KERNELS"}


def test_selecting_every_kernel_gives_the_whole_library():
    library = render_template("kernels.c")
    assert select_kernels(re.findall(r"\w+", library)).split() == library.split()


def test_number_format_is_independent_of_the_stage(one_mode):
    float_program = one_mode.model.program
    assert (get_format(float_program), float_program.is_quantised) == (FLOAT64, False)
    assert (get_format(one_mode.program), one_mode.program.is_quantised) == (FIXED_POINT, True)
    scaled_input = replace(one_mode.program.values["u"], type="f64")
    scaled = replace(float_program, values=float_program.values | {"u": scaled_input})
    assert (get_format(scaled), scaled.is_quantised) == (FLOAT64, True)
    assert parse_format("float32") is FLOAT32
    with pytest.raises(vibroc.DataError, match="choose from fixed, float32, float64"):
        parse_format("float16")


def test_state_layout_is_rebuilt_from_json(one_mode):
    stored = json.loads(json.dumps(msgspec.to_builtins(one_mode.source.state)))
    layout = StateLayout(one_mode.program, msgspec.convert(stored, StateDescription))
    state = np.arange(one_mode.program.initial_state.size) + 1.0
    assert layout.create_state(state).tobytes() == one_mode.library.create_state(state).tobytes()
    assert layout.flatten_records(layout.create_state(state)).tolist() == [state.tolist()]


@pytest.mark.parametrize("change", [{"name": "other"}, {"type": "i16"}, {"length": 0}, {"offset": -4}, {"offset": 999}])
def test_state_layout_that_cannot_hold_the_state_is_rejected(one_mode, change):
    first, *others = one_mode.source.state.fields
    with pytest.raises(vibroc.ModelError, match="state layout"):
        StateLayout(one_mode.program, replace(one_mode.source.state, fields=(replace(first, **change), *others)))


@pytest.mark.parametrize("archive", RELEASED_EXPORTS, ids=lambda path: path.stem)
def test_derived_layout_equals_the_struct_of_a_released_export(archive, tmp_path):
    zipfile.ZipFile(archive).extractall(tmp_path)
    directory = next(tmp_path.rglob("manifest.json")).parent
    export = read_export(directory)
    description, struct = derive_released_state(export.program), f"{export.name}_state"
    conditions = [f"sizeof({struct}) == {description.byte_count}"] + [
        f"offsetof({struct}, {field.name}) == {field.offset}" for field in description.fields if field.role == "delay"
    ]
    code = f'#include <stddef.h>\n#include "{export.name}.h"\n_Static_assert({" && ".join(conditions)}, "layout");\n'
    subprocess.run(["gcc", "-fsyntax-only", "-I.", "-xc", "-"], input=code, text=True, cwd=directory, check=True)
