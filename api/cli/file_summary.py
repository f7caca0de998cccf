"""The output of `vibroc info` for recordings and FRF files, as text and as JSON values."""

import math
from pathlib import Path
from typing import Any

from vibroc.core.errors import DataError
from vibroc.identify.io.channels import Channel, format_names
from vibroc.identify.io.contents import Contents
from vibroc.identify.io.frf_columns import FrfFormat, has_frequency_response
from vibroc.identify.io.reader import read_contents

Summary = tuple[str, dict[str, Any]]
_NO_TIME_BASE = "no time base: give the sample time as --dt"


def _describe_samples(channel: Channel) -> Summary:
    try:
        samples = channel.get_samples()
    except DataError as error:
        return str(error), {"problem": str(error)}
    scale = abs(samples).max() or 1.0  # so that squares cannot overflow
    mean, std = (samples / scale).mean() * scale, (samples / scale).std() * scale
    values = {"min": samples.min(), "max": samples.max(), "mean": mean, "std": std}
    return "from {min:.6g} to {max:.6g}, mean {mean:.6g}, std {std:.6g}".format(**values), values


def _describe_channels(contents: Contents) -> Summary:
    with contents.add_error_context():
        contents.channels[-1].require_intact()
    sample_times = contents.compute_sample_times()
    dt = sample_times[max(contents.channels, key=lambda channel: (bool(sample_times[channel]), len(channel.data)))]
    if isinstance(dt, str) and not any(isinstance(value, float) for value in sample_times.values()):
        raise DataError(f"{contents.source}: {dt}. Its channels are {format_names(contents.channels)}")
    lines, channels = [f"dt = {dt:.6g} s ({1 / dt:.6g} Hz)" if isinstance(dt, float) else dt or _NO_TIME_BASE], []
    for index, channel in enumerate(contents.channels):
        channel_dt, (text, statistics) = sample_times[channel], _describe_samples(channel)
        values: dict[str, Any] = {
            "name": channel.signal.name,
            "unit": channel.signal.unit,
            "samples": len(channel.data),
        }
        values |= {"dt": None, "time_problem": channel_dt} if isinstance(channel_dt, str) else {"dt": channel_dt}
        timing = f" every {channel_dt:.6g} s" if isinstance(channel_dt, float) else f" ({channel_dt or 'no time base'})"
        channels.append(values | statistics)
        lines.append(
            f"{index:3}  {channel.signal}: {len(channel.data)} samples{'' if channel_dt == dt else timing}, {text}"
        )
    return "\n".join(lines), {"dt": dt if isinstance(dt, float) else None, "channels": channels}


def _describe_frf(contents: Contents) -> Summary:
    from vibroc.identify.io.frf_reader import assemble_frf

    try:
        frf = assemble_frf(contents, None, None, FrfFormat())
    except DataError as error:
        return f"frequency response: {error}", {"problem": str(error)}
    min_hz, max_hz = frf.omega[[0, -1]] / math.tau
    has_coherence = frf.coherence is not None
    text = (
        f"frequency response: {', '.join(frf.input_labels)} -> {', '.join(frf.output_labels)}, {len(frf.omega)} lines "
        f"from {min_hz:.6g} to {max_hz:.6g} Hz, {'with' if has_coherence else 'without'} coherence"
    )
    values = {"inputs": frf.input_labels, "outputs": frf.output_labels, "lines": len(frf.omega)}
    return text, values | {"min_hz": min_hz, "max_hz": max_hz, "coherence": has_coherence}


def describe_file(path: Path, time: str | None) -> Summary:
    contents = read_contents(path, time)
    text, values = _describe_channels(contents)
    if not has_frequency_response(contents.channels):
        return text, values
    frf_text, frf_values = _describe_frf(contents)
    return f"{frf_text}\n{text.removeprefix(_NO_TIME_BASE).lstrip('\n')}", values | {"frf": frf_values}
