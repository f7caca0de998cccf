"""A generator from `design_excitation` that an application plays into a controller's excitation input."""

import math
from copy import replace
from dataclasses import dataclass

from vibroc.codegen.export.cost import MAX_LOAD, Estimate
from vibroc.codegen.export.manifest import compute_sha256
from vibroc.codegen.ir.program import Program
from vibroc.codegen.model import storage
from vibroc.codegen.model.model import Model
from vibroc.core.errors import DataError


@dataclass(frozen=True)
class ExcitationSource:
    """`output_indices` holds, for each command, the generator's output that excites it, or None."""

    output_indices: list[int | None]
    model_sha256: str


def connect_generator(controller: Program, generator: Model) -> ExcitationSource:
    """Match the generator's outputs to the commands: by name, or by position if no name matches."""
    if not isinstance(generator, Model) or generator.excitation_info is None:
        raise DataError(f"excitation must be a generator from design_excitation, not {generator!r}")
    if controller.supervisor is None:
        raise DataError("excitation is for a controller: export the generator alone to record without one")
    if not math.isclose(generator.dt, controller.dt, rel_tol=1e-6):
        raise DataError(f"excitation has dt={generator.dt:g} s; expected the controller's {controller.dt:g} s")
    commands, names = ([signal.name for signal in system.outputs] for system in (controller, generator))
    indices: list[int | None] = [names.index(name) if name in names else None for name in commands]
    if not {*names} & {*commands} and len(names) == len(commands):
        indices = [*range(len(names))]
    elif not {*names} <= {*commands}:
        raise DataError(f"excitation drives {names}, but the controller's commands are {commands}")
    for command, index in zip(controller.outputs, indices):
        if index is not None and command.unit and (unit := generator.outputs[index].unit) not in ("", command.unit):
            raise DataError(f"the excitation of {command.name!r} is in {unit!r}; expected {command.unit!r}")
    return ExcitationSource(indices, compute_sha256(storage.pack_archive({"program": generator.program})))


def add_generator_cost(controller: Estimate, generator: Estimate) -> Estimate:
    """Return the estimate of one step of both."""
    names = ("multiply_adds", "constant_bytes", "state_bytes", "instructions")
    total = replace(
        controller,
        **{name: getattr(controller, name) + getattr(generator, name) for name in names},
        stack_bytes=max(controller.stack_bytes, generator.stack_bytes),
        refusal=controller.refusal or generator.refusal,
    )
    if total.refusal or total.load <= MAX_LOAD:
        return total
    return replace(total, refusal=f"with its excitation, a step needs {total.load:.0%} of the sample period")
