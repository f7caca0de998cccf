"""A designed damper in each number format that a board can select."""

import numpy as np
import pytest

import vibroc
from vibroc.codegen.export.boards import BOARDS


@pytest.mark.parametrize("board", {board.cpu: board.name for board in reversed(BOARDS.values())}.values())
def test_designed_damper_verifies_and_exports_for_each_cpu(damper, board, tmp_path, monkeypatch):
    monkeypatch.setattr(type(BOARDS[board].cpu), "installed", False)
    compiled = vibroc.compile(damper.model, board=board)
    assert compiled.verify(damper.calibration.runs[0][:500]).snr_db >= 60
    assert (compiled.export(tmp_path, board=board) / "model.c").exists()


def test_initial_state_keeps_negative_zeros(damper):
    compiled = vibroc.compile(damper.model, format="float64")
    program = compiled.program.replace_initial_state(-np.zeros(compiled.program.initial_state.size))
    library = type(compiled)(compiled.model, program, "zeros", np.nan).library
    state = library.layout.flatten_records(library.create_state())[0]
    assert all(np.signbit(state[span]).all() for span in program.state_spans.values())
