"""The default fit against the linear one on simulated nonlinear structures, scored on a narrower band of noise.

    python benchmarks/nonlinear.py [NAME ...] [--seeds 0 1 2] [--seconds 300]

The seed selects the recording as well as the fit's random numbers. Budgets and times are in CPU seconds.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import signal

import vibroc
from vibroc.core.budget import CLOCK

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from nonlinear_structures import (
    DT,
    compute_relative_error,
    generate_noise,
    record_response,
    simulate_feedback,
    simulate_modes,
)

FIVE_MODES = [(19, 0.01, 2.5), (61, 0.008, -1), (144, 0.012, 0.75), (320, 0.01, -0.375), (705, 0.015, 0.15)]


def saturate_input(u, gain):
    return np.tanh(gain * u) / gain + 0.12 * np.tanh(gain * u) ** 2


def simulate_rig(u, gain):
    strain = simulate_modes(saturate_input(u, gain), FIVE_MODES, 1e-4)
    return strain + 0.07 * strain**2


# The sample time, the number of samples, the bandwidth in Hz, and the response.
STRUCTURES = {
    "saturation": (1e-4, 200_000, 1200, lambda u: simulate_rig(u, 1.6)),
    "hard-saturation": (1e-4, 200_000, 1200, lambda u: simulate_rig(u, 4)),
    "clipping": (DT, 40_000, 400, lambda u: simulate_modes(np.clip(u, -0.4, 0.3))),
    "dead-zone": (DT, 40_000, 400, lambda u: np.tanh(simulate_modes(u - np.clip(u, -0.15, 0.15)))),
    "amplifier": (DT, 40_000, 400, lambda u: simulate_modes(np.tanh(2 * signal.lfilter([0.5], [1, -0.5], u)))),
    "cubic-spring": (DT, 40_000, 400, lambda u: simulate_feedback(u, lambda y, _: 0.03 * y**3)),
    "saturation-and-spring": (
        DT,
        40_000,
        400,
        lambda u: simulate_feedback(saturate_input(u, 3), lambda y, _: 0.02 * y**3),
    ),
    "friction": (DT, 40_000, 400, lambda u: simulate_feedback(u, lambda _, change: 0.03 * np.tanh(30 * change))),
    "end-stop": (DT, 40_000, 400, lambda u: simulate_feedback(u, lambda y, _: 0.15 * max(y - 0.5, 0))),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=STRUCTURES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--seconds", type=float, default=300)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", vibroc.DataWarning)
    CLOCK.set(time.process_time)
    print("| structure | seed | linear error | default error | CPU seconds | model |\n|---|--:|--:|--:|--:|---|")
    for name in arguments.names or STRUCTURES:
        dt, sample_count, bandwidth_hz, simulate_structure = STRUCTURES[name]
        test_u = generate_noise(1000, sample_count // 2, 2 * bandwidth_hz / 3, dt)
        expected = simulate_structure(test_u)
        for seed in arguments.seeds:
            u = generate_noise(seed, sample_count, bandwidth_hz, dt)
            recording, start = record_response(u, simulate_structure(u), dt), time.process_time()
            model = vibroc.fit(recording, seed=seed, seconds=arguments.seconds)
            seconds, systems = time.process_time() - start, (vibroc.fit(recording, "modal"), vibroc.compile(model))
            errors = " | ".join(f"{compute_relative_error(system, test_u, expected):.2%}" for system in systems)
            description = (
                f"{model.fit_info.diagnostics[0].values['selected']}, {model.program.multiply_adds} multiply-adds"
            )
            print(f"| {name} | {seed} | {errors} | {seconds:.0f} | {description} |", flush=True)


if __name__ == "__main__":
    main()
