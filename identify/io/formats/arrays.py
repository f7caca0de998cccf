"""Named arrays, as in NumPy, HDF5 and MAT files. A numeric vector is one channel, and a matrix is several."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from vibroc.core.recording import MAX_CHANNELS
from vibroc.core.signals import Array, Signal
from vibroc.identify.io.channels import Channel, Spectrum, TimeBase
from vibroc.identify.io.limits import import_optional, require_channel_count, require_size, require_zip_size
from vibroc.identify.io.time_bases import PERIOD_NAME, RATE_NAME, find_time_bases, infer_time_base

# Returns the channels of a struct that has a vendor's layout, given its path and fields, or else None.
StructParser = Callable[[str, Mapping[str, Any]], list[Channel] | None]
_SAMPLING_SCALAR = re.compile(rf"(?:time_?)?(?:({RATE_NAME})(?:_?hz)?|(?:{PERIOD_NAME}|ts)(?:_s)?)")


@dataclass(frozen=True)
class _Dataset:
    """An array with HDF5 attributes."""

    values: Any
    attributes: Mapping[str, Any]


def split_array(name: str, value: Any, sample_count: int | None = None) -> list[Channel]:
    """Return the channels of an array. Time is the axis of length `sample_count`, or else the longer axis."""
    if not isinstance(value, np.ndarray) or (array := np.squeeze(value)).dtype.kind not in "biufc" or array.size < 2:
        return []
    signal = Signal(name or "0")
    if array.dtype.kind == "c":
        error = "holds complex numbers: use read_frf for a frequency response"
        return [Channel(signal, array.real.ravel(), error, spectrum=Spectrum(value))]
    if array.ndim == 1:
        return [Channel(signal, array)]
    if array.ndim == 2 and min(array.shape) <= MAX_CHANNELS:
        is_time_first = len(array) == sample_count if sample_count in array.shape else len(array) > array.shape[1]
        rows: Array = array.T if is_time_first else array
        return [Channel(Signal(f"{name}[{index}]" if name else str(index)), row) for index, row in enumerate(rows)]
    return [Channel(signal, array.ravel(), f"has shape {array.shape}: reshape it to (samples, channels)")]


def _find_stated_dt(variables: Mapping[str, Any]) -> float | None:
    """Return the sample time from the first scalar with a name such as `dt` or `Fs`."""
    for name, value in variables.items():
        match = _SAMPLING_SCALAR.fullmatch(name.casefold())
        if match and isinstance(value, np.ndarray | np.number | int | float):
            number = np.squeeze(value)
            if number.ndim == 0 and number.dtype.kind in "iuf" and 0 < number < np.inf:
                return 1 / float(number) if match[1] else float(number)
    return None


def _split_dataset(name: str, dataset: _Dataset) -> list[Channel]:
    unit = next((value for key, value in dataset.attributes.items() if key.casefold() in ("unit", "units")), "")
    unit = unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit)
    time_base = TimeBase(dt=dt) if (dt := _find_stated_dt(dataset.attributes)) else None
    channels = split_array(name, dataset.values)
    return [replace(c, signal=Signal(c.signal.name, unit), time_base=time_base) for c in channels]


@dataclass
class _TreeVisitor:
    """Collects the channels of nested structs. Each takes the time base of the innermost struct that has one."""

    parse_struct: StructParser
    separator: str
    stated_dts: set[float] = field(default_factory=set)

    def visit_struct(self, variables: Mapping[str, Any], prefix: str) -> list[Channel]:
        channels: list[Channel] = []
        vectors: list[Channel] = []
        for name, value in variables.items():
            path = prefix + name
            array = value.values if isinstance(value, _Dataset) else value
            if isinstance(array, np.ndarray) and array.dtype.names:
                fields = {key: array[key] for key in array.dtype.names}
                channels += self.visit_struct({**getattr(value, "attributes", {}), **fields}, prefix)
            elif isinstance(value, dict):
                parsed = self.parse_struct(path, value)
                channels += self.visit_struct(value, path + self.separator) if parsed is None else parsed
            elif isinstance(value, list):
                channels += self.visit_struct({f"{name}[{i}]": item for i, item in enumerate(value)}, prefix)
            else:
                members = _split_dataset(path, value) if isinstance(value, _Dataset) else split_array(path, value)
                channels += members
                if len(members) == 1:
                    vectors.append(replace(members[0], signal=Signal(name, members[0].signal.unit)))
            require_channel_count(len(channels))
        if dt := _find_stated_dt(variables):
            self.stated_dts.add(dt)
        default = TimeBase(dt=dt) if dt else None
        by_length = {len(vector.data): base for vector, base in reversed(find_time_bases(vectors, dt).items())}
        return [replace(c, time_base=c.time_base or by_length.get(len(c.data), default)) for c in channels]


def extract_channels(
    variables: Mapping[str, Any], parse_struct: StructParser = lambda *_: None, separator: str = "."
) -> list[Channel]:
    """Return the channels in `variables`. Complex arrays come last, so that they do not shift channel indices."""
    visitor = _TreeVisitor(parse_struct, separator)
    channels = sorted(visitor.visit_struct(variables, ""), key=lambda channel: channel.spectrum is not None)
    # A channel with no time base takes the file's only stated sample time, or else its matrix's first column.
    default = TimeBase(dt=visitor.stated_dts.pop()) if len(visitor.stated_dts) == 1 else None
    inferred = None
    for index, channel in enumerate(channels):
        name = channel.signal.name
        if name == "0" or name.endswith("[0]"):
            inferred = infer_time_base(channel) if len(channels) > 1 else None
        elif not (name.isdecimal() or name.endswith("]")):
            inferred = None
        is_applicable = inferred and inferred.timestamps and len(inferred.timestamps.data) == len(channel.data)
        time_base = channel.time_base or default or (inferred if is_applicable else None)
        channels[index] = replace(channel, time_base=time_base)
    return channels


def read_numpy(path: Path) -> list[Channel]:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return extract_channels({"": loaded})
        require_zip_size(path)
        return extract_channels(dict(loaded))


def require_hdf5_size(file: Any) -> None:
    sizes: list[int] = []
    file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    require_size(sum(sizes))


def read_hdf5(path: Path) -> list[Channel]:
    """Read groups as structs. Scalar attributes may state the sample time, and a dataset's `unit` its unit."""
    h5py = import_optional("h5py", "h5py")
    groups: dict[str, dict[str, Any]] = {}

    def get_scalar_attributes(item: Any) -> dict[str, Any]:
        return {name: value for name, value in item.attrs.items() if np.size(value) == 1}

    def load_item(item_path: str, item: Any) -> None:
        parent, _, name = item_path.rpartition("/")
        if isinstance(item, h5py.Group):
            groups[parent][name] = groups[item_path] = get_scalar_attributes(item)
        elif isinstance(item, h5py.Dataset) and item.size:
            groups[parent][name] = _Dataset(item[()], get_scalar_attributes(item)) if item.size > 1 else item[()]

    with h5py.File(path, "r") as file:
        require_hdf5_size(file)
        groups[""] = get_scalar_attributes(file)
        file.visititems(load_item)
    return extract_channels(groups[""], separator="/")
