"""Reference structures, controller design and closed loops."""

from vibroc.sim.loop.sensors import Converter, SensorFault
from vibroc.sim.structures.beam import Beam
from vibroc.sim.structures.plate import Patch, Plate
from vibroc.sim.structures.rig import Rig, Shaker

__all__ = ["Beam", "Converter", "Patch", "Plate", "Rig", "SensorFault", "Shaker"]
