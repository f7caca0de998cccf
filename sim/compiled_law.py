"""The linear system that a compiled program implements with its present run-time parameters."""

from copy import replace

import numpy as np

from vibroc.codegen.executable import Executable
from vibroc.codegen.ir.program import Program
from vibroc.codegen.ir.supervisor_parameters import MODE_GAIN
from vibroc.codegen.runtime import dynamics
from vibroc.core.lti import Matrices, connect_series


def bind_law_parameters(program: Program, executable: Executable) -> Program:
    """Return the float64 `program` with the values of `executable` as the defaults of its parameters."""
    parameters = (replace(p, default=float(executable.get_parameter(p.name))) for p in program.parameters)
    return replace(program, parameters=tuple(parameters))


def linearise_with_parameters(program: Program, executable: Executable) -> Matrices:
    """Linearise a float64 form of `executable`. Mode gains other than 1 add the states of their filters."""
    matrices = dynamics.linearise_program(bind_law_parameters(program, executable))
    if program.supervisor and (filters := program.supervisor.mode_filters):
        gains = np.atleast_1d(executable.get_parameter(MODE_GAIN))
        return connect_series(matrices, filters.build_matrices(gains)) if (gains != 1).any() else matrices
    return matrices
