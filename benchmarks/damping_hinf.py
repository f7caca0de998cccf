"""The reference plate solved by python-control's H-infinity synthesis, beside vibroc, at equal robustness.

python benchmarks/damping_hinf.py

It needs slycot, which is not a dependency of vibroc. The synthesis is the textbook one: a design model of the modes
below 300 Hz, and an additive uncertainty weight for the others. It takes weights, not limits, so the weights are
scanned, and the strongest design that meets vibroc's limits on the whole plate is reported.
"""

import itertools
import time
import warnings

import control
import numpy as np
from scipy import signal

import vibroc
from vibroc.sim import Plate

DT, MODES_HZ, DESIGN_BAND_HZ = 1e-4, (25, 137, 209), 300
TARGETS_DB = np.array([25, 16, 12])
MAX_SENSITIVITY, MAX_WORST_SENSITIVITY = 1.5, 2.5
TARGET_OFFSETS_DB = (-9, -6, -3, 0, 3)
UNCERTAINTY_LEVELS = (0.05, 0.1, 0.2, 0.4)  # above the design band, relative to the highest peak
NOISE_LEVELS = (0.01, 0.03, 0.06)  # likewise, within it


def build_design_model():
    """Return the sampled and delayed modes of the design band, and their highest peak.

    The system is mapped by the bilinear transform, which keeps H-infinity norms, and time is in samples. The outputs
    are the coordinate of each target mode and then the sensor, each with a peak of 1.
    """
    a, b, c, d = control.ssdata(Plate(max_hz=DESIGN_BAND_HZ).to_control().sample(DT) * control.ss(0, 1, 1, 0, DT))
    poles, vectors = np.linalg.eig(a)
    indices = [np.abs(poles - np.exp(2j * np.pi * hz * DT)).argmin() for hz in MODES_HZ]
    rows = np.linalg.inv(vectors)[indices]
    modal_peaks = np.abs(rows @ b) / (1 - np.abs(poles[indices, None]))
    peak = (np.abs(c @ vectors).T[indices] * modal_peaks).max()
    c, d = np.vstack([2 * (rows / modal_peaks).real, c / peak]), np.vstack([0 * modal_peaks, d / peak])
    inverse = np.linalg.inv(a + np.eye(len(a)))
    return (2 * inverse @ (a - np.eye(len(a))), 2 * inverse @ b, 2 * c @ inverse, d - c @ inverse @ b), peak


def design_hinf_controller(system, peak, offset_db, uncertainty_level, noise_level):
    """Minimise the norm from (input disturbance, weighted sensor error) to (weighted modes, plant input / limit)."""
    a, b, c, d = system
    weights = np.r_[10 ** ((TARGETS_DB + offset_db) / 20), 1][:, None]
    c, d = np.insert(weights * c, 3, 0, axis=0), np.insert(weights * d, 3, 1 / MAX_SENSITIVITY, axis=0)
    unweighted = control.ss(a, np.hstack([b, 0 * b, b]), c, np.hstack([d, np.eye(len(c))[:, -1:], d]))
    pole = 2 * np.pi * 350 * DT
    zero = pole * np.sqrt(noise_level / uncertainty_level)
    error_weight = control.ss(control.tf(uncertainty_level * np.array([1, zero, zero**2]), [1, 0.7 * pole, pole**2]))
    unit = control.ss([], [], [], 1)
    controller = control.hinfsyn(unweighted * control.append(unit, error_weight, unit), 1, 1)[0]
    a, b, c, d, _ = signal.cont2discrete(control.ssdata(controller), 1, "bilinear")
    return control.ss(a, b / peak, c, d / peak, DT)


def print_analysis(name, analysis, state_count, seconds):
    reductions = ", ".join(f"{analysis.reduction_at(hz):.1f}" for hz in MODES_HZ)
    worst = f"{analysis.worst_peak_sensitivity:.2f}" if analysis.stable_with_shifts else "unstable"
    cells = name, reductions, f"{analysis.peak_sensitivity:.2f}", worst, f"{analysis.relative_dc_gain:.2f}"
    print("|", " | ".join([*cells, str(state_count), f"{seconds:.1f} s"]), "|", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    model, design_model, designs = vibroc.convert(Plate().to_control(), DT), build_design_model(), []
    for weights in itertools.product(TARGET_OFFSETS_DB, UNCERTAINTY_LEVELS, NOISE_LEVELS):
        start = time.process_time()
        controller = design_hinf_controller(*design_model, *weights)
        seconds = time.process_time() - start
        designs.append((vibroc.analyse(model, controller), controller.nstates, seconds))
        print_analysis(f"weights {weights}", *designs[-1])
    nominal = [one for one in designs if one[0].stable and one[0].peak_sensitivity <= MAX_SENSITIVITY]
    robust = [one for one in nominal if not one[0].faults and one[0].worst_peak_sensitivity <= MAX_WORST_SENSITIVITY]
    print("The strongest designs:")
    for name, candidates in (("H∞, nominal limit only", nominal), ("H∞, equal robustness", robust)):
        if candidates:
            print_analysis(name, *max(candidates, key=lambda one: sum(map(one[0].reduction_at, MODES_HZ))))
    start = time.process_time()
    damper = vibroc.damp(model, 1, 5.0, modes=MODES_HZ)
    seconds = time.process_time() - start
    print_analysis("vibroc", vibroc.analyse(model, damper), damper.program.initial_state.size, seconds)
