"""The channels of one file, and their conversion to a `Recording`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from vibroc.core.errors import DataError
from vibroc.core.recording import Recording
from vibroc.core.signals import Array, Signal, validate_sample_time
from vibroc.identify.io.alignment import align_channels, compute_timing, resample_channels
from vibroc.identify.io.channels import ALL, Channel, Selection, TimeBase, match_channels, select_channels
from vibroc.identify.io.time_bases import make_time_base


@dataclass(frozen=True, eq=False)
class Contents:
    """Every error that the methods raise starts with `source`."""

    source: str
    channels: list[Channel]

    @contextmanager
    def add_error_context(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):  # corrupt timestamps overflow, and are then rejected
                yield
        except DataError as error:
            raise DataError(f"{self.source}: {error}") from error

    def _make_signals(self, selected: list[Channel]) -> list[Signal]:
        """Return the signals of `selected`, with the channel index appended to duplicate names."""
        name_counts = Counter(channel.signal.name for channel in set(selected))
        return [
            replace(channel.signal, name=f"{channel.signal.name} {self.channels.index(channel)}")
            if name_counts[channel.signal.name] > 1
            else channel.signal
            for channel in selected
        ]

    def has_channel(self, name: str) -> bool:
        return bool(match_channels(self.channels, name))

    def replace_time_base(self, time: str | int) -> Contents:
        """Return these contents with the channel `time` as the time base of every channel of its length."""
        with self.add_error_context():
            timestamps = select_channels(self.channels, time, "time")[0]
        time_base, previous = make_time_base(timestamps), timestamps.time_base
        if previous and not previous.is_inferred and (previous.timestamps or timestamps).data is timestamps.data:
            # Keep what the file states about these timestamps.
            time_base = previous if previous.timestamps else replace(time_base, dt=previous.dt)
        channels = [
            replace(c, time_base=time_base) if len(c.data) == len(timestamps.data) else c for c in self.channels
        ]
        return replace(self, channels=channels)

    def extract_series(
        self,
        selections: dict[str, Selection],
        dt: float | None = None,
        samples: slice = ALL,
        resample: float | bool = False,
    ) -> tuple[list[tuple[Array, list[Signal]]], float]:
        """Return the samples and signals for each role in `selections`, and their sample time."""
        with self.add_error_context():
            if not isinstance(samples, slice) or samples.step not in (None, 1):
                raise DataError("samples must be slice(start, stop); skipping samples would alias")
            requested_dt = None if dt is None else validate_sample_time(dt)
            groups = [select_channels(self.channels, selection, role) for role, selection in selections.items()]
            selected = [channel for group in groups for channel in group]
            if resample is False or resample is None:
                columns, dt = align_channels(selected, samples, requested_dt)
            else:
                resample_dt = None if resample is True else validate_sample_time(resample)
                columns, dt = resample_channels(selected, samples, requested_dt, resample_dt)
            remaining = iter(columns)
            return [(np.column_stack([next(remaining) for _ in g]), self._make_signals(g)) for g in groups], dt

    def extract_recording(
        self,
        inputs: Selection,
        outputs: Selection,
        dt: float | None = None,
        samples: slice = ALL,
        resample: float | bool = False,
        excitation: Selection = None,
    ) -> Recording:
        selections = {} if isinstance(inputs, list | tuple) and not inputs else {"input": inputs}
        if excitation is not None:
            selections["excitation"] = excitation
        selections["output"] = outputs
        groups, dt = self.extract_series(selections, dt, samples, resample)
        by_role = dict(zip(selections, groups))
        (u, input_signals), (y, output_signals) = by_role.get("input", (None, [])), by_role["output"]
        injected, _ = by_role.get("excitation", (None, []))
        with self.add_error_context():
            return Recording(u, y, dt, input_signals, output_signals, excitation=injected)

    def compute_sample_times(self) -> dict[Channel, float | str | None]:
        """Return each channel's sample time, or the error message for its time base, or None if it has none."""

        @cache
        def compute_sample_time(time_base: TimeBase | None, sample_count: int) -> float | str | None:
            try:
                return compute_timing(time_base, range(sample_count)).dt
            except DataError as error:
                return str(error)

        with self.add_error_context():
            return {channel: compute_sample_time(channel.time_base, len(channel.data)) for channel in self.channels}
