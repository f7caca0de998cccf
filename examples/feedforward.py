"""Broadband noise that is measured upstream of a structure, cancelled by feedforward. Writes feedforward.png.

python examples/feedforward.py
"""

import numpy as np
from matplotlib.figure import Figure
from scipy import signal

import vibroc

DT = 1e-3
rng = np.random.default_rng(0)


def simulate_structure(command, disturbance):
    """Three modes. The disturbance reaches them 5 samples after its sensor."""
    y = 0
    for hz, command_gain, disturbance_gain in [(40, 1.0, 0.8), (110, 0.7, -0.5), (230, 0.5, 0.6)]:
        pole = np.exp(2 * np.pi * hz * DT * (1j - 0.02))
        force = command_gain * command + disturbance_gain * np.pad(disturbance, (5, 0))[:-5]
        y += signal.lfilter([0, 0.1], np.poly([pole, pole.conjugate()]), force)
    return y + 0.02 * rng.normal(size=len(y))


u = rng.normal(size=(30_000, 2))
recording = vibroc.Recording(u, simulate_structure(*u.T), DT, inputs=["command", "upstream"], outputs=["error"])
model = vibroc.fit(recording, "modal")
controller = vibroc.compile(vibroc.design_feedforward(model, references=["upstream"], delay=1, limit=10.0))
print(vibroc.analyse(model, controller))

# From 20 s the reference sensor reads 40% low, which to the filter is a change of the primary path.
fault = vibroc.sim.SensorFault("gain", at=20.0, value=0.6, sensor="upstream")
response = vibroc.closed_loop(
    model, controller, 0.5 * rng.normal(size=30_000), on_at=10.0, noise=[0.02, 0], fault=fault
)
y = np.asarray(response.outputs)[0]
print(f"The vibration falls by {20 * np.log10(y[:10_000].std() / y[-5000:].std()):.1f} dB")

figure = Figure(figsize=(9, 3.5), layout="constrained")
axes = figure.subplots()
image = axes.specgram(y / y[:10_000].std(), NFFT=256, Fs=1 / DT, noverlap=128, vmin=-65, vmax=-10)[-1]
axes.set(xlabel="time, s", ylabel="frequency, Hz", title="Enabled at 10 s. The reference's gain changes at 20 s")
figure.colorbar(image, label="dB/Hz re the open loop's power")
figure.savefig("feedforward.png")
