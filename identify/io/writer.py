"""Write signals as a CSV, MAT or WAV file that `read` accepts."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.io import savemat, wavfile

from vibroc.core.atomic_write import PathLike, write_atomically
from vibroc.core.errors import DataError
from vibroc.core.signals import Array, Signal

_CHUNK_ROWS = 1 << 16


def write_csv(path: PathLike, samples: Array, signals: Sequence[Signal], dt: float) -> None:
    # A leading apostrophe stops a spreadsheet from evaluating a name as a formula, also if it splits at semicolons.
    names = [re.sub(r"(^|;)(?=[ \"]*[-=+@])", r"\1'", " ".join(str(signal).split())) for signal in signals]
    table = np.column_stack([np.arange(len(samples)) * dt, samples])
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow(["time [s]", *names])
        for chunk in np.split(table, range(_CHUNK_ROWS, len(table), _CHUNK_ROWS)):
            file.write(("%.13g" + ",%r" * len(names) + "\n") * len(chunk) % tuple(chunk.ravel().tolist()))


def write_mat(path: PathLike, samples: Array, signals: Sequence[Signal], dt: float) -> None:
    """Write one column vector for the time, and one for each signal, named as MATLAB allows."""
    names = [
        re.sub(r"^(?![A-Za-z])|^(?=time$)", "x_", re.sub(r"\W", "_", s.name, flags=re.ASCII))[:60] for s in signals
    ]
    names = [f"{name}_{index}" if names.count(name) > 1 else name for index, name in enumerate(names)]
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        savemat(file, {"time": np.arange(len(samples)) * dt, **dict(zip(names, samples.T))}, oned_as="column")


def write_wav(path: PathLike, samples: Array, signals: Sequence[Signal], dt: float) -> None:
    """Write 32-bit samples, scaled so that the largest of all channels is full scale."""
    if abs(round(1 / dt) * dt - 1) > 1e-6:
        raise DataError(f"a WAV file needs a whole number of samples a second, not {1 / dt:.9g}")
    with write_atomically(path) as temporary_path:
        scaled = samples / (np.abs(samples).max() or 1) * (2**31 - 1)
        wavfile.write(temporary_path, round(1 / dt), np.rint(scaled).astype(np.int32))


WRITERS = {".csv": write_csv, ".mat": write_mat, ".wav": write_wav}


def write_signals(path: PathLike, samples: Array, signals: Sequence[Signal], dt: float) -> None:
    """Write the format that the extension of `path` names."""
    if (suffix := Path(path).suffix.lower()) not in WRITERS:
        raise DataError(f"cannot write {path}: its extension must be one of {', '.join(WRITERS)}")
    WRITERS[suffix](path, samples, signals, dt)
