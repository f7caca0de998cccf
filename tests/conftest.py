import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from vibroc.core.budget import CLOCK

# The tests run two at a time.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("vibroc", derandomize=True, deadline=None, database=None)
settings.load_profile("vibroc")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "measured" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["VIBROC_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def counting_clock():
    """Each reading advances the clock by 1/64 s, so a time budget is a number of polls on every machine."""
    ticks = itertools.count()
    CLOCK.set(lambda: next(ticks) / 64)


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def measured():
    """The directory of public measurements that docs/benchmarks.md describes."""
    directory = Path(os.environ.get("VIBROC_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip(f"no measured data in {directory}: set VIBROC_DATA")
    return directory
