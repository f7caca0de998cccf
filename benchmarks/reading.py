"""Compare `vibroc.read` with `pandas.read_csv` on long CSV files: python benchmarks/reading.py [row_count]"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

import vibroc

REPEAT_COUNT = 5


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def write_table(path: Path, row_count: int, decimals: int | None) -> None:
    signals = np.random.default_rng(0).normal(size=(2, row_count))
    columns = {"time": np.arange(row_count) / 30_000, "Force": signals[0], "Strain": signals[1]}
    table = pyarrow.table({name: x if decimals is None else x.round(decimals) for name, x in columns.items()})
    pyarrow.csv.write_csv(table, path)


def main(row_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "run.csv")
        for style, decimals, has_decimal_commas in (
            ("17 digits", None, False),
            ("6 decimals", 6, False),
            ("decimal commas", 6, True),
        ):
            write_table(path, row_count, decimals)
            if has_decimal_commas:
                path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))
            options = {"sep": ";", "decimal": ","} if has_decimal_commas else {}
            readers = partial(vibroc.read, path, "Force", "Strain"), partial(pd.read_csv, path, **options)
            timings = [[measure_seconds(reader) for reader in readers] for _ in range(REPEAT_COUNT)]
            vibroc_seconds, pandas_seconds = np.median(timings, axis=0)
            print(
                f"{style}, {path.stat().st_size / 1e6:.0f} MB: vibroc {vibroc_seconds:.3f} s, "
                f"pandas {pandas_seconds:.3f} s, ratio {vibroc_seconds / pandas_seconds:.2f}"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5_000_000)
