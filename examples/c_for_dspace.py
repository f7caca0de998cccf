"""From a recording of the simulated plate to exports that build for dSPACE boards.

python examples/c_for_dspace.py [DIRECTORY]
"""

import sys
from pathlib import Path

import vibroc

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "dspace")
rig = vibroc.sim.Rig()
recording = rig.record(rig.noise(150_000))
model = vibroc.fit(recording, "modal")
plant = vibroc.compile(model, name="plate")
damper = vibroc.compile(vibroc.damp(model, delay=1, limit=5.0, rate=10_000), name="damper")
print(plant, plant.estimate("scalexio"), damper, damper.estimate("ds1104"), sep="\n")

# The damper on a DS1104, in Simulink or standalone. The sensor's amplifier is assumed to give 5 V at peak strain.
strain_per_volt = abs(recording.y).max() / 5
damper.export(output_directory / "damper_simulink", "simulink", "ds1104")
damper.export(
    output_directory / "damper_rtlib", "rtlib", adc={"strain": (5, strain_per_volt)}, dac={"command": (1, 1.0)}
)

# The plate as a hardware-in-the-loop model on a SCALEXIO, and as plain C.
plant.export(output_directory / "plate_fmu", "fmu", "scalexio")
plant.export(output_directory / "plate_c")
print(f"Wrote four directories in {output_directory}. The README.md in each says how to build it.")
