"""One damper, designed from a recording of the simulated plate, in closed loop with the plate and with four surrogates.

python examples/closed_loop.py
"""

import numpy as np

import vibroc

rig = vibroc.sim.Rig(vibroc.sim.Plate(max_hz=300), dt=1e-3)
recording = rig.record(rig.noise(30_000))
models = {kind: vibroc.fit(recording, kind) for kind in ("modal", "lr", "mlp", "gru")}
damper = vibroc.compile(vibroc.damp(models["gru"], delay=1, limit=5.0, band=(5, 40)), name="damper")
print(vibroc.analyse(models["gru"], damper))


def measure_reduction_db(plant):
    """Return the reduction of the 25 Hz peak, from the pulse response without and with the damper."""
    pulse = np.r_[0.1, np.zeros(12_000)]
    in_band = np.abs(np.fft.rfftfreq(len(pulse), rig.dt) / 25 - 1) < 0.1
    runs = (vibroc.closed_loop(plant, damper, pulse, on_at=enable_time) for enable_time in (np.inf, None))
    open_loop_peak, closed_loop_peak = (np.abs(np.fft.rfft(run.outputs[0]))[in_band].max() for run in runs)
    return 20 * np.log10(open_loop_peak / closed_loop_peak)


print(f"The plate itself: its 25 Hz peak falls by {measure_reduction_db(rig):.1f} dB")
for kind, model in models.items():
    plant = vibroc.compile(model, name=kind)
    plant.verify()
    print(f"Compiled {kind}: {measure_reduction_db(plant):.1f} dB")
