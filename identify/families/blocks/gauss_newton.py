"""Fits a block model to its simulation error by Levenberg-Marquardt, with analytic Jacobians."""

from collections.abc import Callable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from vibroc.core.modal_form import ModalForm
from vibroc.core.optimise import minimise_levenberg_marquardt
from vibroc.core.signals import Array
from vibroc.identify.families.blocks.filters import ColumnFilter, ModeFilter
from vibroc.identify.families.blocks.model import BlockModel, Splines, apply_splines
from vibroc.identify.families.training_data import OUT_OF_BAND_PENALTY, TrainingRun

MAX_ITERATIONS = 20
CHUNK_LENGTH = 2048  # samples of the Jacobian that are held at once
MIN_ERROR = 1e-12  # added to the mean square error, so that its logarithm is finite
MAX_RATE_CHANGE = 4.0  # the factor by which one fit may change a pole's decay rate
# Prior standard deviations, for scaled signals.
SLOPE_CHANGE_STD = 0.3  # between adjacent knots
INITIAL_STATE_STD = 10.0  # of a mode's initial contribution to the output


def _list_chunks(run: TrainingRun) -> list[slice]:
    return [slice(start, start + CHUNK_LENGTH) for start in range(0, len(run.u), CHUNK_LENGTH)]


def _remove_unscored_tail(run: TrainingRun) -> TrainingRun:
    length = np.flatnonzero(run.weights)[-1] + 1
    return TrainingRun(run.u[:length], run.y[:length], run.weights[:length], run.is_penalty)


def _solve_within_limits(
    matrix: Array, gradient: Array, damping: float, is_free: Array, min_step: Array, max_step: Array
) -> Array:
    """Return the damped Newton step. An element that exceeds a limit is held there, and the others are solved again.

    Clipping alone would leave the others compensating for a change that is not made, and the step would fail.
    """
    step = np.zeros(len(gradient))
    while True:
        step[is_free] = 0
        factor = linalg.cho_factor(
            matrix[np.ix_(is_free, is_free)] + damping * np.eye(is_free.sum()), check_finite=False
        )
        step[is_free] = -linalg.cho_solve(factor, (gradient + matrix @ step)[is_free])
        is_outside = (step < min_step) | (step > max_step)
        if not (is_outside & is_free).any():
            return step
        step, is_free = np.clip(step, min_step, max_step), is_free & ~is_outside


@dataclass(frozen=True, eq=False)
class _Simulation:
    """The input `v` and the output `z` of G(z) on one run, and the model's errors."""

    v: Array
    z: Array
    errors: Array


@dataclass(frozen=True, eq=False)
class _Point:
    """`error` is the mean square error on the data. `cost` is -2 log posterior, with that as the noise variance."""

    parameters: Array
    model: BlockModel
    simulations: list[_Simulation]
    error: float
    cost: float
    has_converged: bool = False


class BlockProblem:
    """The parameter vector holds increments from the model `start`, and the initial states of each run.

    G(z) keeps its value unless `fit_dynamics`. A run that `is_penalty` bypasses the splines and the offset.
    """

    def __init__(self, start: BlockModel, runs: Sequence[TrainingRun], fit_dynamics: bool) -> None:
        self._start, self._fit_dynamics, form = start, fit_dynamics, start.linear.form
        output_count, input_count = start.linear.d.shape
        mode_count = len(form.poles)
        sizes = {("f", i): len(spline.knots) for i, spline in enumerate(start.input_splines)}
        sizes |= {("g", o): len(spline.knots) for o, spline in enumerate(start.output_splines)}
        sizes |= {("offset", o): 1 for o in range(output_count)}
        if fit_dynamics:
            sizes |= {("poles", 0): 2 * mode_count} | {("d", o): input_count for o in range(output_count)}
            # With one input, b is redundant with c. With one output, c is redundant with b.
            if input_count > 1:
                sizes |= {("b", 0): 2 * mode_count * input_count}
            if output_count > 1 or input_count == 1:
                sizes |= {("c", o): 2 * mode_count for o in range(output_count)}
        self._runs = [_remove_unscored_tail(run.delay_input([start.linear.delay])) for run in runs]
        sizes |= {("state", r): 2 * mode_count for r in range(len(self._runs))}
        ends = np.cumsum(list(sizes.values()))
        self._indices = {key: np.arange(end - size, end) for (key, size), end in zip(sizes.items(), ends)}
        self._size = int(ends[-1])
        self._total_weight = output_count * sum(run.weights @ run.weights for run in runs if not run.is_penalty)
        self._is_complex = form.poles.imag != 0
        self._state_scales = 1 / np.maximum(np.linalg.norm(form.c, axis=0), 1e-12)
        self._prior_matrix, self._prior_offset = self._build_prior()
        # Fitting noise lowers the cost by this much for each parameter. Averaging periods leaves fewer samples to fit.
        sample_count = output_count * sum(np.count_nonzero(run.weights) for run in runs if not run.is_penalty)
        self._insignificant_decrease = self._size * self._total_weight / sample_count
        self._min_parameters, self._max_parameters = np.full(self._size, -np.inf), np.full(self._size, np.inf)
        if fit_dynamics:
            rates, indices = -np.log(np.maximum(np.abs(form.poles), 1e-9)), self._indices["poles", 0][::2]
            self._min_parameters[indices] = rates * (1 - MAX_RATE_CHANGE)
            self._max_parameters[indices] = rates * (1 - 1 / MAX_RATE_CHANGE)

    def _build_prior(self) -> tuple[Array, Array]:
        """Return (matrix, offset) such that matrix @ parameters + offset has unit variance."""
        matrices, offsets = [np.zeros((0, self._size))], [np.zeros(0)]
        for (name, index), indices in self._indices.items():
            if name == "state":
                rows, values = np.eye(len(indices)) / INITIAL_STATE_STD, np.zeros(len(indices))
            elif name in ("f", "g"):
                values = (self._start.input_splines if name == "f" else self._start.output_splines)[index].slopes
                rows = np.diff(np.eye(len(indices)), axis=0) / SLOPE_CHANGE_STD
            else:
                continue
            offsets.append(rows @ values)
            if name != "state" and (self._fit_dynamics or (name == "g" and self._start.input_splines)):
                # The spline's scale is redundant with that of another block, so its mean slope is held.
                rows = np.vstack([rows, np.full(len(indices), 10 * self._total_weight**0.5 / len(indices))])
                offsets.append(np.zeros(1))
            matrices.append(np.zeros((len(rows), self._size)))
            matrices[-1][:, indices] = rows
        return np.vstack(matrices), np.concatenate(offsets)

    def _get_complex(self, parameters: Array, name: str, index: int = 0) -> Array:
        """Return one row for each mode. That of a real pole is real. Parameters that are not fitted are zero."""
        if (name, index) not in self._indices:
            return np.zeros((len(self._is_complex), 1))
        column_count = self._start.linear.d.shape[1] if name == "b" else 1
        values = parameters[self._indices[name, index]].view(complex).reshape(-1, column_count)
        return np.where(self._is_complex[:, None], values, values.real)

    def _build_model(self, parameters: Array) -> BlockModel:
        start, linear = self._start, self._start.linear
        outputs = range(len(linear.d))

        def update_splines(splines: Splines, name: str) -> Splines:
            return tuple(
                replace(s, slopes=s.slopes + parameters[self._indices[name, i]]) for i, s in enumerate(splines)
            )

        linear = replace(linear, offset=linear.offset + [parameters[self._indices["offset", o]][0] for o in outputs])
        if self._fit_dynamics:
            form = linear.form
            form = ModalForm(
                form.poles * np.exp(self._get_complex(parameters, "poles")[:, 0]),
                form.b + self._get_complex(parameters, "b"),
                form.c + np.array([self._get_complex(parameters, "c", o)[:, 0] for o in outputs]),
            )
            linear = replace(linear, form=form, d=linear.d + [parameters[self._indices["d", o]] for o in outputs])
        return BlockModel(linear, update_splines(start.input_splines, "f"), update_splines(start.output_splines, "g"))

    def _iterate_states(self, parameters: Array, form: ModalForm, index: int, v: Array) -> Iterator[Array]:
        """Yield the conjugate states of each chunk of the run `index`, with shape (samples, modes).

        Viewed as floats, they are the derivatives of Re(c x) by the real and the imaginary parts of c, interleaved.
        """
        initial_state = self._get_complex(parameters, "state", index)[:, 0] * self._state_scales
        states, b = ModeFilter(form.poles.conj(), initial_state.conj()), np.array(form.b.T.conj(), complex, order="C")
        for chunk in _list_chunks(self._runs[index]):
            yield states.filter_chunk(np.dot(v[chunk], b.view(float)).view(complex))

    def _simulate_run(self, parameters: Array, model: BlockModel, index: int) -> _Simulation:
        run, linear = self._runs[index], model.linear
        v = run.u if run.is_penalty else apply_splines(model.input_splines, run.u)
        c = np.array(linear.form.c, complex, order="C").view(float)
        z = np.concatenate([x.view(float) @ c.T for x in self._iterate_states(parameters, linear.form, index, v)])
        z += v @ linear.d.T + linear.offset
        if run.is_penalty:
            return _Simulation(v, z, z - run.y - np.average(z - run.y, axis=0, weights=run.weights))
        return _Simulation(v, z, apply_splines(model.output_splines, z) - run.y)

    def _evaluate_point(self, parameters: Array) -> _Point:
        model = self._build_model(parameters)
        simulations = [self._simulate_run(parameters, model, index) for index in range(len(self._runs))]
        square_sums = np.array([np.sum(run.weights**2 @ s.errors**2) for run, s in zip(self._runs, simulations)])
        is_penalty = np.array([run.is_penalty for run in self._runs])
        error = float(square_sums[~is_penalty].sum() / self._total_weight) + MIN_ERROR
        prior_cost = np.sum((self._prior_matrix @ parameters + self._prior_offset) ** 2)
        cost = self._total_weight * np.log(error) + OUT_OF_BAND_PENALTY * square_sums[is_penalty].sum() + prior_cost
        return _Point(parameters, model, simulations, error, float(cost))

    def _iterate_jacobians(self, point: _Point, index: int) -> Iterator[tuple[Array, Array, Array]]:
        """Yield, for each chunk and output of the run `index`: parameter indices, the Jacobian and the residuals."""
        run, simulation, model = self._runs[index], point.simulations[index], point.model
        form, d, poles = model.linear.form, model.linear.d, model.linear.form.poles.conj()
        input_splines, output_splines = ((), ()) if run.is_penalty else (model.input_splines, model.output_splines)
        weight_scale = np.sqrt(OUT_OF_BAND_PENALTY if run.is_penalty else 1 / point.error)
        basis_filters = [
            ColumnFilter(form.poles, form.c * form.b[:, i], d[:, i], len(spline.knots))
            for i, spline in enumerate(input_splines)
        ]
        state_filter, pole_filter = ModeFilter(poles, self._state_scales), ModeFilter(poles)
        b_filter, is_ringing = ModeFilter(np.repeat(poles, d.shape[1])), np.ones(len(poles), bool)
        for chunk, x in zip(_list_chunks(run), self._iterate_states(point.parameters, form, index, simulation.v)):
            v, weights = simulation.v[chunk], weight_scale * run.weights[chunk]
            # Each holds parameter indices, the mode of each pair of them, and the conjugate derivatives of its state.
            derivatives, modes = [], np.arange(len(poles))
            if is_ringing.any():
                free_response = state_filter.filter_chunk(np.zeros_like(x))
                indices = self._indices["state", index][np.repeat(is_ringing, 2)]
                derivatives.append((indices, modes[is_ringing], free_response.compress(is_ringing, axis=1)))
                is_ringing = np.abs(free_response[-1]) > np.finfo(float).eps * self._state_scales
            if self._fit_dynamics:
                derivatives.append((self._indices["poles", 0], modes, pole_filter.filter_chunk(poles * x)))
            if ("b", 0) in self._indices:
                responses = b_filter.filter_chunk(np.tile(v, len(poles)))
                derivatives.append((self._indices["b", 0], np.repeat(modes, d.shape[1]), responses))
            basis_responses = [
                basis_filter.filter_chunk(spline.compute_basis(u))
                for basis_filter, spline, u in zip(basis_filters, input_splines, run.u[chunk].T)
            ]
            for o, (c, z) in enumerate(zip(form.c.conj(), simulation.z[chunk].T) if weights.any() else ()):
                blocks = [(indices, (columns * c[modes]).view(float)) for indices, modes, columns in derivatives]
                blocks += [(self._indices["f", i], columns[:, o]) for i, columns in enumerate(basis_responses)]
                direct = {("c", o): x.view(float), ("d", o): v, ("offset", o): np.full((len(v), 1), not run.is_penalty)}
                blocks += [(self._indices[key], columns) for key, columns in direct.items() if key in self._indices]
                slopes = output_splines[o].compute_derivative(z) if output_splines else 1
                if output_splines:
                    blocks.append((self._indices["g", o], output_splines[o].compute_basis(z)))
                indices, jacobian = (np.concatenate(parts, axis=-1) for parts in zip(*blocks))
                inner_count = len(indices) - (len(output_splines[o].knots) if output_splines else 0)
                jacobian[:, :inner_count] *= (weights * slopes)[:, None]
                jacobian[:, inner_count:] *= weights[:, None]
                yield indices, jacobian, simulation.errors[chunk, o] * weights

    def _compute_normal_equations(self, point: _Point) -> tuple[Array, Array]:
        """Return half of the cost's Gauss-Newton matrix, and half of its gradient."""
        prior = self._prior_matrix
        matrix, gradient = prior.T @ prior, prior.T @ (prior @ point.parameters + self._prior_offset)
        for index in range(len(self._runs)):
            for indices, jacobian, residuals in self._iterate_jacobians(point, index):
                matrix[np.ix_(indices, indices)] += jacobian.T @ jacobian
                gradient[indices] += residuals @ jacobian
        return matrix, gradient

    def _linearise_residuals(self, point: _Point) -> Callable[[float], _Point]:
        if point.has_converged:
            return lambda damping: point
        matrix, gradient = self._compute_normal_equations(point)
        scales = 1 / np.sqrt(matrix.diagonal() + 1e-30 * self._total_weight / point.error)
        matrix, gradient = matrix * np.outer(scales, scales), gradient * scales
        limits = [(limit - point.parameters) / scales for limit in (self._min_parameters, self._max_parameters)]

        def solve_step(damping: float) -> _Point:
            step = _solve_within_limits(matrix, gradient, damping + 1e-10, self._get_free_mask(), *limits)
            trial = self._evaluate_point(point.parameters + scales * step)
            return replace(trial, has_converged=point.cost - trial.cost < self._insignificant_decrease)

        return solve_step

    def _get_free_mask(self) -> Array:
        """Return False for the imaginary parts that belong to real poles."""
        mask = np.ones(self._size, bool)
        for (name, _), indices in self._indices.items():
            if name in ("poles", "b", "c", "state") and len(indices):
                mask[indices.reshape(len(self._is_complex), -1, 2)[~self._is_complex, :, 1]] = False
        return mask

    def minimise_error(self, should_stop: Callable[[], bool]) -> BlockModel:
        """Stop after a step that lowers the cost by no more than fitting every parameter to noise would."""
        start = self._evaluate_point(np.zeros(self._size))
        return minimise_levenberg_marquardt(
            start, lambda point: point.cost, self._linearise_residuals, MAX_ITERATIONS, 0.0, should_stop
        ).model
