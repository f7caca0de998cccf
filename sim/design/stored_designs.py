"""`combine_designs`: several dampers in one controller, with a run-time parameter that cross-fades between them."""

from collections.abc import Sequence
from copy import replace
from itertools import pairwise
from typing import Any, cast

import numpy as np
from scipy import linalg
from threadpoolctl import threadpool_limits

from vibroc.codegen.executable import Executable
from vibroc.codegen.formats.validation import validate_program
from vibroc.codegen.ir.parameters import Parameter
from vibroc.codegen.ir.program import INPUT, Clamp, Delay, Linear, Op, Program, Ref, Scale, Term, Value, map_operands
from vibroc.codegen.model.model import Model
from vibroc.core.errors import DataError, ModelError
from vibroc.core.lti import Matrices
from vibroc.sim.design import worst_case
from vibroc.sim.design.analysis import linearise_controller, prepare_loop
from vibroc.sim.design.controllers.lowering import append_limits
from vibroc.sim.design.mode_gains import find_max_gain
from vibroc.sim.design.plant_set import PlantSet

DESIGN = "design"
MAX_DESIGN_COUNT = 8
FADE_FRACTIONS = np.linspace(0, 1, 9)[1:-1]  # at which the stability of a cross-fade is checked


def _validate_designs(controllers: Any) -> list[Model]:
    if not (isinstance(controllers, list | tuple) and 2 <= len(controllers) <= MAX_DESIGN_COUNT):
        raise DataError(f"controllers must be a list of 2 to {MAX_DESIGN_COUNT} dampers")
    models = [item.model if isinstance(item, Executable) else item for item in controllers]
    interfaces = []
    for index, model in enumerate(models):
        if not (isinstance(model, Model) and model.design_info and model.calibration and model.program.supervisor):
            raise ModelError(f"controller {index} is not from damp: pass it through damp(plant, controller=...)")
        if model.program.parameters or model.program.is_adaptive or model.program.loops:
            raise ModelError(f"controller {index} is adaptive, windowed or combined already, and cannot be stored")
        interfaces.append(
            {"inputs": model.inputs, "outputs": model.outputs, "dt": model.dt, "delay": model.design_info.delay}
        )
        if name := next((name for name in interfaces[0] if interfaces[0][name] != interfaces[-1][name]), None):
            raise ModelError(f"controller {index} has {name}={interfaces[-1][name]}; expected {interfaces[0][name]}")
    return models


def _blend_laws(first: Matrices, second: Matrices, fraction: float) -> Matrices:
    (a1, b1, c1, d1), (a2, b2, c2, d2), rest = first, second, 1 - fraction
    return linalg.block_diag(a1, a2), np.r_[b1, b2], np.c_[rest * c1, fraction * c2], rest * d1 + fraction * d2


def _check_stability(plants: PlantSet, laws: Sequence[Matrices]) -> float:
    """Return the highest gain that every design and fade allows. Raise `ModelError` if one is unstable below 1."""
    cases = [(f"design {index}", law) for index, law in enumerate(laws)]
    for index, pair in enumerate(pairwise(laws)):
        cases += [(f"the fade from design {index} to {index + 1}", _blend_laws(*pair, f)) for f in FADE_FRACTIONS]
    for subject, law in cases:
        for plant in (member.plant for member in plants.members):
            if not (worst_case.is_nominally_stable(plant, law) and worst_case.is_stable_on_ramp(plant, law)):
                raise ModelError(f"{subject} is unstable on the given plant: design both for a list that includes it")
    return find_max_gain(plants, [law for _, law in cases])


def _merge_programs(programs: Sequence[Program]) -> Program:
    """Return the sum of the laws' commands, each selected by its index, within the widest of their limits."""
    first, size = programs[0], len(programs[0].outputs)
    values, terms = {INPUT: first.values[INPUT]}, []
    ops: list[Op] = []
    delays: list[Delay] = []
    for index, program in enumerate(programs):
        names = {name: f"{name.split('_')[0]}_{len(values) + i}" for i, name in enumerate(program.values)}
        names[INPUT], selected = INPUT, f"selected_{index}"
        for name, value in program.values.items():
            values.setdefault(names[name], replace(value, layer=f"design {index}: {value.layer}"))
        delays += [replace(delay, out=names[delay.out], source=names[delay.source]) for delay in program.delays]
        for op, _ in program.iterate_ops():
            renamed = map_operands(op, lambda ref, names=names: replace(ref, name=names[ref.name]))  # type: ignore[misc]
            ops.append(replace(cast(Any, renamed), out=names[op.out]))
        ops.append(Scale(selected, Ref(names[program.output], 0, size), (DESIGN,), selector=index))
        values[selected] = Value(size, "cross-fade")
        terms.append(Term(np.ones(size), Ref(selected, 0, size)))
    ops.append(Linear("blended_0", tuple(terms), np.zeros(size)))
    values["blended_0"] = Value(size, "cross-fade")
    description = "the index of the stored design that acts"
    parameter = Parameter(DESIGN, 0, 0, len(programs) - 1, "", description, is_integer=True, is_ramped=True)
    merged = replace(first, values=values, ops=tuple(ops), delays=tuple(delays), output="blended_0")
    clamps = [op for program in programs if isinstance(op := program.producers[program.output], Clamp)]
    limits = np.min([op.low for op in clamps], axis=0), np.max([op.high for op in clamps], axis=0)
    return append_limits(replace(merged, parameters=(parameter,)), limits)


def combine_designs(plant: Any, controllers: Sequence[Any]) -> Model:
    """Store several dampers in one controller, whose run-time parameter `design` is the index of the one that acts.

    All laws run all the time, and a change fades the command from one to the next in the ramp time. Each design and
    each fade must be stable on `plant`, which may be a list. The result has no mode gains. Its `info`, trip level and
    ramp time are those of the first design.
    """
    models = _validate_designs(controllers)
    with threadpool_limits(1):
        plants = prepare_loop(plant, models[0])[0]
        max_gain = _check_stability(plants, [plants.scale_controller(linearise_controller(model)) for model in models])
    supervisors = [model.program.supervisor for model in models if model.program.supervisor]
    supervisor = replace(
        supervisors[0],
        window_samples=max(settings.window_samples for settings in supervisors),
        cancels_pulses=any(settings.cancels_pulses for settings in supervisors),
        mode_filters=None,
        max_gain=min(max_gain, *(settings.max_gain for settings in supervisors)),
    )
    program = validate_program(replace(_merge_programs([model.program for model in models]), supervisor=supervisor))
    runs = [run for model in models if model.calibration for run in model.calibration.runs]
    combined = Model(program, "controller").calibrated(runs).summarise_calibration()
    return replace(combined, metadata=models[0].metadata)
