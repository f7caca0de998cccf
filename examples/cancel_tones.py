"""Two drifting tones on the simulated plate, cancelled from its one sensor. Writes cancel_tones.png.

python examples/cancel_tones.py
"""

import numpy as np
from matplotlib.figure import Figure

import vibroc

rig = vibroc.sim.Rig(vibroc.sim.Plate(max_hz=300), dt=1e-3)
model = vibroc.fit(rig.record(rig.noise(30_000)), "modal")
canceller = vibroc.compile(vibroc.cancel_tones(model, band=(40, 110), tone_count=2, delay=1, limit=5.0))
print(vibroc.analyse(model, canceller))

time = np.arange(30_000) * rig.dt
phases = 2 * np.pi * rig.dt * np.cumsum(np.outer(45 + 0.3 * time, [1, 2]), axis=0)  # a shaft that speeds up
force = np.sin(phases).sum(axis=1) + 0.02 * np.random.default_rng(0).normal(size=len(time))
y = np.asarray(vibroc.closed_loop(rig, canceller, force, on_at=15.0).outputs)[0]
open_loop = np.asarray(vibroc.closed_loop(rig, canceller, force, on_at=np.inf).outputs)[0]
print(f"The vibration falls by {20 * np.log10(open_loop[-10_000:].std() / y[-10_000:].std()):.1f} dB")

figure = Figure(figsize=(9, 3.5), layout="constrained")
axes = figure.subplots()
image = axes.specgram(y / open_loop.std(), NFFT=512, Fs=1 / rig.dt, noverlap=384, vmin=-70, vmax=0)[-1]
axes.set(xlabel="time, s", ylabel="frequency, Hz", ylim=(0, 150), title="The canceller is enabled at 15 s")
figure.colorbar(image, label="dB/Hz re the open loop's power")
figure.savefig("cancel_tones.png")
