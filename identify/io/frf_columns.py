"""Identify the frequency axis and the responses among the columns of a table or the arrays of a file."""

import itertools
import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from vibroc.core.errors import DataError
from vibroc.core.signals import Array, Signal
from vibroc.identify.io.alignment import compute_timing
from vibroc.identify.io.channels import Channel, Spectrum, format_names

_FREQUENCY_UNITS = {"hz": 1.0, "khz": 1e3} | dict.fromkeys(("rad/s", "rad/sec", "rad_s", "rads"), 1 / math.tau)
_PHASE_UNITS = {"deg": math.pi / 180, "rad": 1.0}
_FORMS = {
    "real-imaginary": ("real", "imaginary"),
    "magnitude-phase": ("magnitude", "phase"),
    "db-phase": ("db", "phase"),
}
_FREQUENCY_NAME = re.compile(
    r"(?:.*\.)?(f|hz|w|ω|omega|freq|frequency|frequencies|frequenz|freqs)(?:[ _]?(?:domain|axis|vec|vector))?"
    rf"(?:(?: in |[ _/]+)({'|'.join(_FREQUENCY_UNITS)}))?"
)
_FREQUENCY_SYMBOL_UNITS = {"f": "hz", "hz": "hz", "w": "rad/s", "ω": "rad/s", "omega": "rad/s"}
_QUANTITY_WORDS = {
    "coherence": {"coh", "coherence"},
    "real": {"re", "real"},
    "imaginary": {"im", "imag", "imaginary"},
    "phase": {"phase", "angle", "arg", "deg", "degree", "degrees", "°"},
    "db": {"db"},
    "magnitude": {"mag", "magnitude", "abs", "amp", "amplitude", "gain", "modulus"},
}
_KEYWORDS = {"part", "in", "rad", "radians"}.union(*_QUANTITY_WORDS.values())
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|°")
_UNIT_RATIO = re.compile(r"(?!(?i:db))\b\w+ ?/.*")
_DB_REFERENCE = re.compile(r"(?i)(?<=db)\W+ref?\b.*")
_FRF_NAME = re.compile(r"(?:.*\.)?(?:[hg]f?(?![a-z])|frf|tf|resp).*")
_OTHER_SPECTRUM_NAME = re.compile(r"spec|psd|cross|fft")


@dataclass(frozen=True)
class FrfFormat:
    """The caller's statement of what a file leaves ambiguous. See `read_frf`."""

    frequency_unit: str | None = None
    phase_unit: str | None = None
    form: str | None = None

    def __post_init__(self) -> None:
        options = {"frequency_unit": ("Hz", "kHz", "rad/s"), "phase_unit": tuple(_PHASE_UNITS), "form": tuple(_FORMS)}
        for name, choices in options.items():
            value = getattr(self, name)
            if value is not None and str(value).casefold() not in map(str.casefold, choices):
                raise DataError(f"{name}={value!r}: expected one of {', '.join(map(repr, choices))}")
            object.__setattr__(self, name, value and value.casefold())


def _get_words(channel: Channel) -> set[str]:
    """Return the words of a column's title, except those of a ratio of units (deg/Nm) or a dB reference."""
    title = f"{channel.signal.name} {_UNIT_RATIO.sub('', channel.signal.unit)}".replace("dB", " db ")
    return {word.casefold() for word in _WORD.findall(_DB_REFERENCE.sub("", title))}


def _classify_column(channel: Channel) -> str | None:
    words = _get_words(channel)
    default = "magnitude" if re.search(r"\|.+\|", channel.signal.name) else None
    return next((quantity for quantity, names in _QUANTITY_WORDS.items() if words & names), default)


def _get_label(channel: Channel) -> str:
    """Return the name of a column without the words that state its quantity."""
    name = _WORD.sub(
        lambda word: "" if word[0].casefold() in _KEYWORDS else word[0], channel.signal.name.replace("dB", "db")
    )
    return re.sub(r"\(\)|\|", "", name).strip(" _.:/-")


def find_frequency_column(channels: list[Channel]) -> Channel | None:
    """Return the first monotonic channel that is named as a frequency axis."""
    for channel in channels:
        if _FREQUENCY_NAME.fullmatch(channel.signal.name.casefold()) and not channel.error:
            steps = np.diff(channel.data[np.isfinite(channel.data)])
            if not ((steps > 0).any() and (steps < 0).any()):
                return channel
    return None


def _matches_time_record(frequency: Array, channels: list[Channel]) -> bool:
    """Return whether the line spacing, in Hz, is the reciprocal of the duration of a time record in the file."""
    for time_base, count in {(c.time_base, len(c.data)) for c in channels if len(c.data) != len(frequency)}:
        dt = compute_timing(time_base, range(count)).dt
        if dt and np.allclose(np.diff(frequency) * count * dt, 1, rtol=1e-3):
            return True
    return False


def _convert_frequency(column: Channel, channels: list[Channel], requested_unit: str | None) -> Array:
    frequency, match = column.get_samples(), _FREQUENCY_NAME.fullmatch(column.signal.name.casefold())
    stated_unit = column.signal.unit.casefold() or (match and match[2])
    if requested_unit and _FREQUENCY_UNITS.get(stated_unit or "") not in (None, _FREQUENCY_UNITS[requested_unit]):
        raise DataError(f"frequency_unit={requested_unit!r} contradicts the column {str(column.signal)!r}")
    unit = requested_unit or stated_unit or (match and _FREQUENCY_SYMBOL_UNITS.get(match[1]))
    if not unit and _matches_time_record(frequency, channels):
        unit = "hz"
    if not unit or unit not in _FREQUENCY_UNITS:
        raise DataError(
            f"the unit of {str(column.signal)!r} is ambiguous: give frequency_unit='Hz' or 'rad/s' (--frequency-unit)"
        )
    return frequency * _FREQUENCY_UNITS[unit]


def _convert_phase(column: Channel, requested_unit: str | None) -> Array:
    phase, words = column.data, _get_words(column)
    stated_unit = "deg" if words & {"deg", "degree", "degrees", "°"} else "rad" if words & {"rad", "radians"} else None
    if requested_unit and stated_unit not in (None, requested_unit):
        raise DataError(f"phase_unit={requested_unit!r} contradicts the column {str(column.signal)!r}")
    # Wrapped or unwrapped, a phase in radians cannot change by more than 2π between adjacent lines.
    unit = requested_unit or stated_unit or ("deg" if (np.abs(np.diff(phase)) > 1.01 * math.tau).any() else None)
    if unit is None:
        raise DataError(
            f"the unit of {column.signal.name!r} is ambiguous: give phase_unit='deg' or 'rad' (--phase-unit)"
        )
    return phase * _PHASE_UNITS[unit]


def _combine_columns(columns: dict[str, Channel], frf_format: FrfFormat) -> Array | None:
    """Return the complex response of one label's columns, by quantity, or None if they do not determine one."""
    if {"real", "imaginary"} <= columns.keys():
        return columns["real"].data + 1j * columns["imaginary"].data
    if "phase" not in columns or not (magnitude := columns.get("db") or columns.get("magnitude")):
        return None
    is_db = "db" in columns or frf_format.form == "db-phase"
    if not is_db and (magnitude.data < 0).any():
        raise DataError(
            f"the magnitude {magnitude.signal.name!r} is negative: give form='db-phase' (--form) if it is in dB"
        )
    if not (is_db or frf_format.form) and "log" in _get_words(magnitude):
        raise DataError(
            f"the magnitude {magnitude.signal.name!r} may be in dB or linear: give form='db-phase' or "
            "'magnitude-phase' (--form)"
        )
    gain = 10 ** (magnitude.data / 20) if is_db else magnitude.data
    return np.asarray(gain * np.exp(1j * _convert_phase(columns["phase"], frf_format.phase_unit)))


def _group_columns(columns: list[Channel], form: str | None) -> dict[str, dict[str, Channel]]:
    """Group real columns by response label, then by quantity. Repeated labels are numbered."""
    columns = [column for column in columns if _classify_column(column) != "coherence"]
    quantities = [_classify_column(column) for column in columns]
    labels = list(map(_get_label, columns))
    is_unmatched_pair = len(columns) == 2 and (None in quantities or (all(labels) and labels[0] != labels[1]))
    if form and (is_unmatched_pair or not any(quantities)):
        if len(columns) % 2:
            raise DataError(f"form={form!r} expects pairs of columns after the frequency, but there are {len(columns)}")
        quantities = [named or stated for named, stated in zip(quantities, itertools.cycle(_FORMS[form]))]
        labels = [""] * len(columns)
    parts = [(quantity, label) for quantity, label in zip(quantities, labels) if quantity]
    if len(parts) == len(dict(parts)) == 2 and not all(label for _, label in parts):  # one response: "|H|", "phase"
        labels = [max(label for _, label in parts)] * len(columns)
    groups: dict[tuple[str, int], dict[str, Channel]] = {}
    occurrences: Counter[tuple[str, str]] = Counter()
    for column, label, quantity in zip(columns, labels, quantities):
        if quantity:
            column.get_samples(slice(1, None))  # raises for an invalid cell; the first line may be undefined at 0 Hz
            groups.setdefault((label, occurrences[label, quantity]), {})[quantity] = column
            occurrences[label, quantity] += 1
    return {
        (label or "y") + (str(index) if (label, 1) in groups else ""): group for (label, index), group in groups.items()
    }


def _split_complex_array(name: str, values: Array, line_count: int) -> list[tuple[str, str, Array]]:
    """Return (output, input, response) for an array with one frequency axis, then outputs, then inputs."""
    axes = [axis for axis, size in enumerate(values.shape) if size == line_count]
    if len(axes) != 1 or values.ndim > 3:
        return []
    matrix = np.moveaxis(values, axes[0], -1)
    matrix = matrix.reshape(matrix.shape[:-1] + (1,) * (3 - matrix.ndim) + (line_count,))
    output_count, input_count = matrix.shape[:2]
    return [
        (f"{name}[{row}]" if output_count > 1 else name, f"u{column}" if input_count > 1 else "u", matrix[row, column])
        for row in range(output_count)
        for column in range(input_count)
    ]


def _find_complex_responses(
    channels: list[Channel], line_count: int, has_selection: bool
) -> list[tuple[str, str, Array]]:
    arrays = {
        channel.signal.name: responses
        for channel in channels
        if channel.spectrum
        and (responses := _split_complex_array(channel.signal.name, channel.spectrum.values, line_count))
    }
    if len(arrays) > 1 and not has_selection:
        names = [
            n for n in arrays if _FRF_NAME.fullmatch(n.casefold()) and not _OTHER_SPECTRUM_NAME.search(n.casefold())
        ]
        if not names:
            raise DataError(
                f"it has several complex arrays: give outputs to select from {', '.join(map(repr, arrays))}"
            )
        arrays = {name: arrays[name] for name in names}
    return [response for responses in arrays.values() for response in responses]


def extract_spectra(channels: list[Channel], frf_format: FrfFormat, has_selection: bool) -> list[Spectrum]:
    """Return the responses and coherence functions that share the frequency axis among `channels`."""
    axis = find_frequency_column(channels) or (channels[0] if frf_format.form or frf_format.frequency_unit else None)
    if axis is None:
        raise DataError(
            "no channel is named as a frequency axis: if it is the first, give frequency_unit and form; "
            f"the channels are {format_names(channels)}"
        )
    frequency_hz = _convert_frequency(axis, channels, frf_format.frequency_unit)
    columns = [c for c in channels if len(c.data) == len(frequency_hz) and c is not axis and not c.spectrum]
    responses = _find_complex_responses(channels, len(frequency_hz), has_selection)
    for label, group in () if responses else _group_columns(columns, frf_format.form).items():
        if (values := _combine_columns(group, frf_format)) is not None:
            output_name, _, input_name = label.partition("/")
            responses.append((output_name.strip(), input_name.strip() or "u", values))
        elif not has_selection:
            raise DataError(
                f"{format_names(group.values())} has no counterpart: expected real and imaginary parts, or magnitude "
                "and phase, under the same name; give outputs (--output) to select a complete response, or form "
                "(--form) to pair the only two columns"
            )
    if not responses:
        forms = ", ".join(map(repr, _FORMS))
        raise DataError(f"no column is named as part of a response: give form (--form), one of {forms}")
    spectra = [Spectrum(values, frequency_hz, Signal(y), Signal(u)) for y, u, values in responses]
    coherences = [c for c in columns if _classify_column(c) == "coherence" and np.isfinite(c.data).any()]
    return spectra + _match_coherence(coherences, spectra)


def _match_coherence(columns: list[Channel], spectra: list[Spectrum]) -> list[Spectrum]:
    """Assign coherence columns to responses: by output name, or else in order if there is one per response."""
    by_label = {_get_label(column): column for column in columns}
    matches = [by_label.get(spectrum.output.name) for spectrum in spectra if spectrum.output]
    if not all(matches):
        matches = [*columns] if len(columns) == len(spectra) else []
    return [
        Spectrum(column.data, spectrum.frequency_hz, spectrum.output, spectrum.input, is_coherence=True)
        for column, spectrum in zip(matches, spectra)
        if column
    ]


def has_frequency_response(channels: list[Channel]) -> bool:
    """Return whether `channels` hold a stored FRF, or a frequency axis with a complex or phase column."""
    if any(channel.spectrum and channel.spectrum.output for channel in channels):
        return True
    has_response = any(c.spectrum or _classify_column(c) in ("imaginary", "phase") for c in channels)
    return has_response and find_frequency_column(channels) is not None
