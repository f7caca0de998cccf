"""The program of a feedforward controller: modified filtered-x LMS, normalised and leaky.

It adapts on the error that its present coefficients would give: the measurement, less the model's response to the
applied command, plus the filtered regressors times the coefficients. So neither the plant's delay, nor saturation, nor
the supervisor's gain is in the adaptation's loop. The weighted commands count as further errors.
"""

from collections.abc import Iterable
from copy import replace
from itertools import chain, product

import numpy as np
from numpy.typing import ArrayLike

from vibroc.codegen.ir.parameters import Parameter
from vibroc.codegen.ir.program import Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.model.adaptive_info import FeedforwardLaw
from vibroc.core.lti import Matrices, connect_series
from vibroc.sim.adaptive import filters, wiener
from vibroc.sim.adaptive.frame import FREEZE, ControllerFrame

STEP_SIZE = Parameter("step_size", 0.1, 0.0, 1.0, description="the normalised step size")
LEAKAGE = Parameter(
    "leakage", 0.001, 0.0, 1.0, description="the pull towards the initial filter, relative to the adaptation"
)
SIGNAL_RMS = 1 / 16  # of the innovations and the errors at the highest level; each saturates at 1
TAIL_LIMIT = 8.0  # a tone at a resonance is amplified
MIN_COEFFICIENT_LIMIT = 4.0  # of a change; a filter that cancels the whole disturbance has a norm of about 1
PRECONDITIONED_LIMIT_RATIO = 8  # close resonators have large coefficients of opposite signs
MAX_STEP = 0.5  # of a coefficient in one sample, which the normalisation never exceeds
TAP_BLOCK_COUNT = 2  # the earlier samples and the present one. The resonators' two blocks follow
ERROR_POWER_WEIGHT = 0.25  # in the normalisation, so that the coefficients hold while the references are silent
OFFSET_RATE = 2.0**-11  # at which the estimate of an error sensor's offset converges


def _add_regressors(builder: Builder, law: FeedforwardLaw, source: Ref) -> list[Ref]:
    """Return the earlier samples of `source`, the present one, and the states of the resonators."""
    present = builder.add_linear([(1.0, source)], bound=1.0)
    earlier, poles = builder.add_delay_line(present, law.tap_count - 1), law.tail_poles
    if not len(poles):
        return [earlier, present]
    oldest, gains = earlier.slice_elements(0, 1), wiener.compute_tail_gains(poles)
    return [earlier, present, *filters.add_resonators(builder, poles, gains, oldest, TAIL_LIMIT)]


def _add_dot(builder: Builder, left: Iterable[Ref], right: Iterable[Ref], limit: float) -> Ref:
    return builder.add_intrinsic("dot", list(chain.from_iterable(zip(left, right, strict=True))), limit)


def _add_filtered_regressors(
    builder: Builder, law: FeedforwardLaw, path: Matrices, innovations: list[Ref]
) -> list[list[Ref]]:
    """Return, for each output of `path`, the regressors in the order of the coefficients."""
    rows: list[list[Ref]] = [[] for _ in path[2]]
    for command, innovation in product(range(len(law.coefficients)), innovations):
        builder.layer = "filtered references"
        column = path[0], path[1][:, [command]], path[2], path[3][:, [command]]
        for row, filtered in zip(rows, filters.split_elements(filters.add_filter(builder, column, innovation), 1)):
            row += _add_regressors(builder, law, filtered)
    return rows


def _add_errors(builder: Builder, disturbances: Ref, coefficients: list[Ref], rows: list[list[Ref]]) -> Ref:
    """Return the errors that `coefficients` would give, less the sensors' offsets, and then the weighted commands."""
    builder.layer, selection = "errors", np.eye(len(rows))
    terms = [(unit[:, None], _add_dot(builder, coefficients, row, 4.0)) for unit, row in zip(selection, rows)]
    offsets, sensors = builder.add_state(disturbances.size), selection[:, : disturbances.size]
    errors = builder.add_linear([*terms, (sensors, disturbances), (-sensors, offsets)], bound=1.0)
    offset_terms = [(1.0, offsets), (OFFSET_RATE, errors.slice_elements(0, offsets.size))]
    builder.set_next_state(offsets, builder.add_linear(offset_terms, bound=16.0))
    return errors


def _add_gains(
    builder: Builder, errors: Ref, rows: list[list[Ref]], coefficient_count: int, step_size: Parameter
) -> Ref:
    """Return minus the step size times `errors`, over the power of the regressors."""
    builder.layer, power_limit = "normalisation", 2 ** np.ceil(np.log2(4 * coefficient_count))
    regressors = list(chain.from_iterable(rows))
    weighted = builder.add_linear([(ERROR_POWER_WEIGHT * coefficient_count, errors)])
    power = _add_dot(builder, [errors, *regressors], [weighted, *regressors], power_limit)
    powers = builder.add_linear([(np.ones((errors.size, 1)), power)], power_limit * 2.0**-29, bound=power_limit)
    negated = builder.add_linear([(-1.0, errors)], bound=1.0)
    steps = builder.add_scale(builder.add_scale(negated, [step_size]), [FREEZE], selector=0)
    return builder.add_intrinsic("divide", [steps, powers], 2**15 / power_limit)


def _add_update(
    builder: Builder,
    law: FeedforwardLaw,
    changes: list[Ref],
    steps: list[list[Ref]],
    retention: Ref,
    limits: list[float],
) -> None:
    """Advance the blocks of one filter's `changes`. `steps` has the factors whose products sum to the step of each."""
    direct_count = len(changes) if law.preconditioner is None else TAP_BLOCK_COUNT
    for change, factors, limit in zip(changes[:direct_count], steps, limits):
        builder.set_next_state(change, builder.add_intrinsic("multiply_add", [retention, change, *factors], limit))
    if law.preconditioner is not None:
        tail_steps = [builder.add_intrinsic("multiply_add", factors, MAX_STEP) for factors in steps[direct_count:]]
        for change, rows in zip(changes[direct_count:], np.vsplit(law.preconditioner, 2)):
            retained = builder.add_intrinsic("multiply_add", [retention, change], limits[-1])
            change_terms: list[tuple[ArrayLike, Ref]] = [(1.0, retained), *zip(np.hsplit(rows, 2), tail_steps)]
            builder.set_next_state(change, builder.add_linear(change_terms, bound=limits[-1]))


def add_feedforward(
    frame: ControllerFrame, law: FeedforwardLaw, step_size: float, leakage: float, error_rms: float, level: float
) -> Ref:
    """Return the scaled command. The errors have `error_rms` by design, and at most `level` times that."""
    builder, (command_count, reference_count, _) = frame.builder, law.coefficients.shape
    error_count, error_gain = frame.measured.size - reference_count, SIGNAL_RMS / (level * error_rms)
    builder.layer = "internal model"
    response = filters.add_filter(builder, filters.advance_system(law.model), frame.previous_command)
    gains = np.repeat([error_gain, SIGNAL_RMS / level], [error_count, reference_count])
    compensated = builder.add_linear([(gains, frame.measured), (-gains, response)])
    builder.layer = "whitener"
    references = compensated.slice_elements(error_count, reference_count)
    innovations = filters.split_elements(filters.add_filter(builder, law.whitener, references), 1)
    builder.layer = "regressors"
    regressors = [block for innovation in innovations for block in _add_regressors(builder, law, innovation)]

    builder.layer, sizes = "coefficients", [block.size for block in regressors] * command_count
    initial = np.split(law.coefficients.ravel() / error_rms, np.cumsum(sizes)[:-1])
    changes = [builder.add_state(size) for size in sizes]
    block_count = len(regressors) // reference_count
    is_preconditioned = (np.arange(len(sizes)) % block_count >= TAP_BLOCK_COUNT) & (law.preconditioner is not None)
    min_limits = MIN_COEFFICIENT_LIMIT * np.where(is_preconditioned, PRECONDITIONED_LIMIT_RATIO, 1)
    limits = np.maximum(min_limits, 2 * np.abs(law.coefficients).max() / error_rms).tolist()
    coefficients = [
        builder.add_linear([(1.0, change)], bias, bound=2 * limit)
        for change, bias, limit in zip(changes, initial, limits)
    ]
    builder.layer = "adaptive filter"
    terms = [
        (unit[:, None] / error_gain, _add_dot(builder, coefficients[start:][: len(regressors)], regressors, 4.0))
        for unit, start in zip(np.eye(command_count), range(0, len(sizes), len(regressors)))
    ]
    builder.layer = "equaliser"
    command = filters.add_filter(builder, law.equaliser, builder.add_linear(terms))

    weighted = wiener.append_effort(filters.select_outputs(law.model, slice(error_count)), law.effort_filter)
    rows = _add_filtered_regressors(builder, law, connect_series(law.equaliser, weighted), innovations)
    errors = _add_errors(builder, compensated.slice_elements(0, error_count), coefficients, rows)
    step_parameter = replace(STEP_SIZE, default=step_size)
    steps = filters.split_elements(_add_gains(builder, errors, rows, law.coefficients.size, step_parameter), 1)
    builder.layer = "adaptation"
    leak = builder.add_parameter(replace(LEAKAGE, default=leakage))
    leak = builder.add_scale(builder.add_scale(leak, [step_parameter]), [FREEZE], selector=0)
    retention = builder.add_linear([(-1 / law.coefficients.size, leak)], 1.0)
    gradients = [list(chain.from_iterable(zip(steps, blocks))) for blocks in zip(*rows)]
    for start in range(0, len(changes), block_count):
        span = slice(start, start + block_count)
        _add_update(builder, law, changes[span], gradients[span], retention, limits[span])
    return command
