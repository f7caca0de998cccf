"""The data of one fit: scaled, and split into training, validation and test samples to suit the excitation."""

from collections.abc import Sequence
from copy import copy, replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import signal

from vibroc.codegen.ir.program import Program, Ref
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.runtime import dynamics, virtual_machine
from vibroc.core.errors import DataError
from vibroc.core.force_window import apply_force_window
from vibroc.core.recording import Recording
from vibroc.core.signals import Array, Signal
from vibroc.identify.data_checks import find_period

MIN_SAMPLES = 32
MIN_HELD_OUT_PERIOD = 500
TRAINING, VALIDATION, TEST = range(3)
SPLIT_NAMES = ("training", "validation", "test")
INTERLEAVED_CYCLES = 16
MIN_SPECTRAL_OVERLAP = 0.5


@dataclass(frozen=True, eq=False)
class Run:
    """The scaled samples of one recording. `splits` holds `TRAINING`, `VALIDATION` or `TEST` for each sample.

    `excitation` is the injected part of `u` in a recording made under feedback.
    """

    u: Array
    y: Array
    splits: Array
    excitation: Array | None = None

    @property
    def is_training(self) -> Array:
        return np.asarray(self.splits == TRAINING)

    @property
    def is_test(self) -> Array:
        return np.asarray(self.splits == TEST)

    @cached_property
    def validation_start(self) -> int:
        """The number of training samples. In a split by time, validation starts at that index."""
        return int(self.is_training.sum())

    @cached_property
    def period(self) -> int | None:
        return find_period(self.u)

    @cached_property
    def pretrigger_length(self) -> int:
        """The number of samples before the excitation if the structure is at equilibrium in them, and otherwise 0."""
        deviation = np.abs(self.u - self.u[0]).max(axis=1)
        count = int((deviation > 0.05 * deviation.max()).argmax())
        if count < 4 or deviation[: count // 2 + 1].max() > 0.01 * deviation.max():  # a slow wave is no pretrigger
            return 0
        return count if (np.ptp(self.y[:count], axis=0) < 0.1 * np.ptp(self.y, axis=0)).all() else 0

    def pad_pretrigger(self, sample_count: int) -> Run:
        """Return the run with its pretrigger, if it has one, longer by `sample_count` training samples."""
        if not self.pretrigger_length or sample_count <= 0:
            return self
        u, y = (
            np.pad(samples, [(sample_count, 0), (0, 0)], "median", stat_length=self.pretrigger_length)
            for samples in (self.u, self.y)
        )
        return Run(u, y, np.pad(self.splits, (sample_count, 0), constant_values=TRAINING))

    @cached_property
    def held_out(self) -> Array:
        """A mask of the samples that show whether a flexible model generalises, if it is trained on the others.

        If the excitation repeats, later samples hold nothing new, so these are the same parts of every period.
        """
        if self.period and self.period >= MIN_HELD_OUT_PERIOD:
            return (np.arange(len(self.u)) % self.period * 3 / self.period % 1 >= 0.85) & ~self.is_test
        return np.asarray(self.splits == VALIDATION)


def _compute_band_powers(u: Array, length: int) -> Array:
    """Return the input's power in at most 16 bands of equal total power, with shape (segments, bands, inputs)."""
    padded = np.pad(u - np.median(u, axis=0), [(length // 2, length // 2), (0, 0)])
    density = signal.spectrogram(padded, 1, "hann", length, length // 2, detrend=False, axis=0)[2]
    total = np.cumsum(density.sum(axis=(1, 2)))
    starts = np.unique(np.searchsorted(total, total[-1] * np.arange(16) / 16))
    return np.add.reduceat(density, starts).transpose(2, 0, 1)


def _is_split_representative(u: Array, splits: Array) -> bool:
    """Test whether each split of the input has, band by band, a good part of the whole recording's power."""
    powers = _compute_band_powers(u / np.maximum(u.std(axis=0), 1e-300), min(max(len(u) // 32, 4), 1024))
    labels, overall = splits[np.linspace(0, len(u) - 1, len(powers)).astype(int)], powers.mean(axis=0)
    overlaps = (np.minimum(powers[labels == label].mean(axis=0), overall).sum() for label in np.unique(labels))
    return bool(min(overlaps) >= MIN_SPECTRAL_OVERLAP * overall.sum())


def assign_splits(
    recording: Recording, training_fraction: float, validation_fraction: float, is_contiguous: bool = False
) -> Array:
    """Split by time. Where that would leave a split without part of the excitation, interleave blocks instead.

    The blocks hold equal energy of the response, so that every split has some.
    """
    count, fractions = len(recording), np.array([training_fraction, training_fraction + validation_fraction])
    splits = np.searchsorted(np.round(count * fractions), np.arange(count), "right").astype(np.int8)
    if is_contiguous or _is_split_representative(apply_force_window(recording.u), splits):
        return splits
    energy = np.cumsum((recording.y - np.median(recording.y, axis=0)) ** 2, axis=0)
    progress = 0.9 * np.mean(energy / np.maximum(energy[-1], 1e-300), axis=1) + 0.1 * np.arange(count) / count
    return np.searchsorted(fractions, INTERLEAVED_CYCLES * progress % 1).astype(np.int8)


def _compute_scaling(parts: Sequence[Array], signals: Sequence[Signal]) -> tuple[Array, Array]:
    samples = np.concatenate(parts)
    for channel, spread in zip(signals, np.ptp(samples, axis=0)):
        if not spread:
            raise DataError(f"channel {channel.name!r} is constant over the training samples, so it cannot be fitted")
    return samples.mean(axis=0), samples.std(axis=0)


@dataclass(eq=False)
class Scaling:
    """The signals of a fit. A scaled signal is (signal - mean) / scale."""

    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]
    dt: float
    u_mean: Array
    u_scale: Array
    y_mean: Array
    y_scale: Array

    @property
    def gain(self) -> Array:
        """The factor from a scaled response to one in physical units, with shape (outputs, inputs)."""
        return np.asarray(self.y_scale[:, None] / self.u_scale)

    def create_builder(self) -> tuple[Builder, Ref]:
        """Return a new program's builder, and its scaled input."""
        builder = Builder(len(self.inputs))
        return builder, builder.add_linear([(1 / self.u_scale, builder.input)], -self.u_mean / self.u_scale)

    def build_program(self, builder: Builder, y: Ref) -> Program:
        """Return the program whose scaled output is `y`, with the scaling folded in."""
        builder.layer = "output"
        output = builder.add_linear([(self.y_scale, y)], self.y_mean)
        return builder.build_program(output, self.inputs, self.outputs, self.dt)

    def start_at_equilibrium(self, program: Program) -> Program:
        return dynamics.start_at_equilibrium(program, self.u_mean)


class Dataset(Scaling):
    """`runs` end before a final test span. `complete_runs` hold every sample, and only the linear fit reads them."""

    def __init__(
        self, recordings: Sequence[Recording], training_fraction: float, validation_fraction: float, forecasts: bool
    ) -> None:
        self.forecasts, self.is_measured = forecasts, True
        self.states_excitation = any(recording.excitation is not None for recording in recordings)
        for index, channel in enumerate(recordings[0].inputs):
            if all(r.excitation is not None and not np.ptp(r.excitation[:, index]) for r in recordings):
                raise DataError(
                    f"the excitation of input {channel.name!r} is constant: under feedback, the open-loop response "
                    "can be found only for an input that received an excitation"
                )
        inputs, outputs, dt = recordings[0].inputs, recordings[0].outputs, recordings[0].dt
        min_length = min(map(len, recordings))
        if min_length * training_fraction < MIN_SAMPLES or min_length * validation_fraction < MIN_SAMPLES // 4:
            raise DataError(
                f"a recording of {min_length} samples is too short: it must leave "
                f"{MIN_SAMPLES} for training and {MIN_SAMPLES // 4} for validation"
            )
        all_splits = [
            assign_splits(recording, training_fraction, validation_fraction, forecasts) for recording in recordings
        ]
        lengths = [len(splits) - int(np.argmax(splits[::-1] != TEST)) for splits in all_splits]
        u_scaling = _compute_scaling([r.u[:n] for r, n in zip(recordings, lengths)], inputs)
        y_scaling = _compute_scaling([r.y[:n] for r, n in zip(recordings, lengths)], outputs)
        super().__init__(inputs, outputs, dt, *u_scaling, *y_scaling)
        self.complete_runs = list(map(self._scale_recording, recordings, all_splits))
        self.runs = [Run(run.u[:n], run.y[:n], run.splits[:n]) for run, n in zip(self.complete_runs, lengths)]

    def _scale_recording(self, recording: Recording, splits: Array) -> Run:
        u = recording.u if self.forecasts else apply_force_window(recording.u)
        u, y = (u - self.u_mean) / self.u_scale, (recording.y - self.y_mean) / self.y_scale
        if recording.excitation is None or not np.ptp(recording.u - recording.excitation, axis=0).any():
            return Run(u, y, splits)
        return Run(u, y, splits, (recording.excitation - recording.excitation.mean(axis=0)) / self.u_scale)

    @property
    def has_feedback(self) -> bool:
        return any(run.excitation is not None for run in self.complete_runs)

    def replace_signals(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Dataset:
        """Return a dataset of derived signals, scaled and of the lengths of `runs`, with the same splits."""
        result = copy(self)
        result.runs = result.complete_runs = [replace(run, u=u, y=y) for run, u, y in zip(self.runs, inputs, outputs)]
        result.is_measured = False
        return result

    def compute_errors(self, program: Program, run: Run, start: int = 0) -> Array:
        """Return the scaled simulated minus measured output, in a free run from equilibrium at sample `start`."""
        with np.errstate(all="ignore"):
            y = virtual_machine.run_program(program, run.u[start:] * self.u_scale + self.u_mean)[1]
            return (y - self.y_mean) / self.y_scale - run.y[start:]

    def compute_validation_error(self, program: Program) -> float:
        """Return the mean square error on the validation samples."""
        depth, errors = sum(delay.depth for delay in program.delays), []
        for run in self.runs:
            is_validation = run.splits == VALIDATION
            start = 0 if program.recurrent else max(0, int(is_validation.argmax()) - depth)
            errors.append(self.compute_errors(program, run, start)[is_validation[start:]])
        return compute_mean_square(errors)

    def compute_held_out_blocks(self, program: Program) -> list[Array]:
        """Return the errors on each held-out block, without the first samples, which the initial state affects."""
        blocks = []
        for run in self.runs:
            indices = np.flatnonzero(run.held_out)
            indices = indices[(indices >= run.validation_start // 4) | (np.arange(len(indices)) >= len(indices) // 5)]
            blocks += np.split(self.compute_errors(program, run)[indices], np.flatnonzero(np.diff(indices) > 1) + 1)
        return blocks

    def compute_held_out_errors(self, program: Program) -> Array:
        return np.concatenate(self.compute_held_out_blocks(program))


def compute_mean_square(errors: Sequence[Array]) -> float:
    """Divergence gives infinity."""
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.mean(np.concatenate(errors) ** 2), nan=np.inf, posinf=np.inf))
