"""Detect which channel or header field is the time base."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from vibroc.identify.io.channels import Channel, TimeBase

SECONDS_PER_UNIT = {
    unit: seconds
    for seconds, units in {
        1e-9: "ns nsec nanos nanosecond nanoseconds",
        1e-6: "us μs usec μsec micros microsecond microseconds",
        1e-3: "ms msec millis millisecond milliseconds",
        1.0: "s sec secs second seconds sek sekunde sekunden",
        60.0: "min minute minutes",
        3600.0: "h hs hour hours",
    }.items()
    for unit in units.split()
}
HERTZ_PER_UNIT = {"hz": 1.0, "khz": 1e3, "mhz": 1e6}
RATE_NAME = r"sampl\w+[ _]?(?:rate|freq\w*)|fs|abtastrate"
PERIOD_NAME = r"sampl\w+[ _]?(?:interval|period|time)|(?:x|t|time)[ _]?(?:increment|interval|step)|dt|delta[ _]?t"
_UNITS = "|".join(SECONDS_PER_UNIT)
_TIME_NAME = re.compile(
    r"(?:(?:elapsed|relative|rel\.?|sim|simulation|date)[ _]?)?"
    r"(?:(?:t|time|tout|time[ _]?(?:stamps?|domain|axis|base|vec|vector)|zeit|temps|tiempo|tempo)"
    rf"(?:(?: in | ?/ ?|[ _])(?:{_UNITS}))?|(?:milli|micro|nano)?seconds|millis|micros)"
)
_AXIS_NAME = re.compile(r"x|x[-_ ](axis|value)|0|[(\[].*[)\]]")
_STATED_TIME = re.compile(
    rf"\W*(?:({RATE_NAME}|rate)|{PERIOD_NAME})"
    r"\W*?(?:[(\[](\w+)[)\]])?[\s:=]+(\d+(?:\.\d+|,\d\d?|(?<=\b0),\d+)?(?:e[-+]?\d+)?)\s*(\w*)\s*"
)
_MAX_UNIX_SECONDS = 1e11  # a larger timestamp must be in a smaller unit
_PROBE_SAMPLES = 32


def is_time_name(name: str) -> bool:
    return bool(_TIME_NAME.fullmatch(name.casefold()))


def parse_stated_dt(rows: Iterable[list[str]], default_unit: str = "") -> float | None:
    """Return the sample time from the first row such as "Sample rate: 250 Hz". A value needs a unit."""
    for row in rows:
        match = _STATED_TIME.fullmatch(" ".join(row)[:200].casefold())
        if match and (value := float(match[3].replace(",", "."))):
            is_rate, unit = match[1], match[2] or match[4] or default_unit
            if unit in (HERTZ_PER_UNIT if is_rate else SECONDS_PER_UNIT):
                return 1 / (value * HERTZ_PER_UNIT[unit]) if is_rate else value * SECONDS_PER_UNIT[unit]
    return None


def parse_raster(label: str) -> float | None:
    """Return the period in a ControlDesk raster name such as "10ms"."""
    return parse_stated_dt([["dt", label]])


def make_time_base(channel: Channel) -> TimeBase:
    """Use `channel` as timestamps, in its stated unit or in the unit that ends its name (`millis`, `clockUs`).

    Timestamps without a unit are seconds only if they advance by less than 1: a counter of milliseconds or samples
    is far more likely than a vibration record with a sample time of 1 s or more.
    """
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", channel.signal.name)
    if channel.signal.unit or words[-1].casefold() in SECONDS_PER_UNIT:
        return TimeBase(channel, SECONDS_PER_UNIT.get((channel.signal.unit or words[-1]).casefold()))
    head = np.asarray(channel.data[:_PROBE_SAMPLES].real, np.float64)
    is_counter = len(head) > 1 and (np.median(np.diff(head)) >= 1 or _MAX_UNIX_SECONDS < head[0] < np.inf)
    return TimeBase(channel, None if is_counter else 1.0)


def detect_time_base(channel: Channel) -> TimeBase | None:
    """Return the time base that `channel` is, if its name and unit identify it as one."""
    name, unit = channel.signal.name.casefold(), channel.signal.unit.casefold()
    if name == "t" and unit and unit not in SECONDS_PER_UNIT:  # a torque or a temperature
        return None
    is_time = is_time_name(name) or (_AXIS_NAME.fullmatch(name) and unit in SECONDS_PER_UNIT)
    return make_time_base(channel) if is_time else None


def infer_time_base(channel: Channel) -> TimeBase | None:
    """Return a time base if the unlabelled `channel` starts with uniform steps between 0 and 1."""
    steps = np.diff(np.asarray(channel.data[:_PROBE_SAMPLES], np.float64))
    step = np.median(steps) if len(steps) > 2 else 0
    is_uniform = 0 < step < 1 and np.mean(np.abs(steps - step) < 0.4 * step) > 0.8
    return TimeBase(channel, is_inferred=True) if is_uniform else None


def find_time_bases(channels: list[Channel], stated_dt: float | None = None) -> dict[Channel, TimeBase]:
    """Return the time channels among `channels`. `stated_dt` scales those whose unit is unknown."""
    time_bases = {
        channel: time_base if time_base.seconds_per_unit else replace(time_base, dt=stated_dt)
        for channel in channels
        if (time_base := detect_time_base(channel))
    }
    unambiguous = {c: time_base for c, time_base in time_bases.items() if c.signal.name != "T" or c.signal.unit}
    dates = {channel: TimeBase(channel, is_inferred=True) for channel in channels if "time" in channel.aliases}
    return unambiguous or time_bases or dates


def assign_time_bases(
    columns: list[Channel], time_bases: dict[Channel, TimeBase], default: TimeBase | None = None
) -> list[Channel]:
    """Give each table column the nearest time base on its left. A time column that ends early ends its columns."""
    usable = {c: time_base for c, time_base in time_bases.items() if np.isfinite(c.data[:64]).any()} or time_bases
    current, follows_time_column, result = next(iter(usable.values()), default), False, []
    for column in columns:
        if column in usable and not follows_time_column:  # of two adjacent time columns, the first applies
            current = usable[column]
        follows_time_column = column in usable
        result.append(replace(column, time_base=current))
    for time_base in usable.values() if len(usable) > 1 else ():
        timestamps = time_base.timestamps
        members = {index: column for index, column in enumerate(result) if column.time_base is time_base}
        if timestamps and members and np.isnan(timestamps.data[-1]):
            is_empty = np.all([np.isnan(column.data) for column in members.values() if not column.error], axis=0)
            end = len(is_empty) - int(is_empty[::-1].argmin())
            shortened = replace(time_base, timestamps=replace(timestamps, data=timestamps.data[:end]))
            for index, column in members.items():
                result[index] = replace(column, data=column.data[:end], time_base=shortened)
    return result
