import pytest

import vibroc


@pytest.fixture(scope="session")
def rig():
    return vibroc.sim.Rig(vibroc.sim.Plate(max_hz=300), dt=1 / 5000)


@pytest.fixture(scope="session")
def plant(rig):
    return vibroc.compile(vibroc.fit(rig.record(rig.noise(40_000)), "modal"), name="plant")


@pytest.fixture(scope="session")
def damper(plant):
    return vibroc.compile(vibroc.damp(plant.model, delay=1, limit=5.0), name="damper")
