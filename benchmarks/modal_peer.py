"""vibroc against sdypy-EMA on the same measured FRFs of random structures, judged on the true structure.

    python benchmarks/modal_peer.py [STRUCTURE_COUNT]

sdypy-EMA (LSCF poles, LSFD residues) cannot select poles by itself, so it is given the true frequencies to pick by. It
has no delay term, so the true delay of the hold and the filter is removed for it. vibroc is given the FRF alone.
Times are CPU seconds on one thread.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from sdypy import EMA
from threadpoolctl import threadpool_limits

import vibroc
from vibroc.core.frequency_response import FrequencyResponse

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import random_structures

FIRST_SEED = 5000
PEER_ORDER = 60


def measure_frf(structure, seed):
    """Return the FRF in the excited band, from noise with random disturbances."""
    experiment = random_structures.record_experiment(structure, seed, excitation="noise")
    frf = vibroc.estimate_frf(vibroc.Recording(experiment.u, experiment.y, structure.dt))
    lines = frf.omega <= 2 * np.pi * structure.band_hz[1]
    quality = {"coherence": frf.coherence[:, lines], "std": frf.std[..., lines], "correlation_hz": frf.correlation_hz}
    return FrequencyResponse(frf.frdata[..., lines], frf.omega[lines], **quality)


def fit_with_vibroc(frf, structure):
    model = vibroc.fit(frf, dt=structure.dt)
    modes = [(mode.frequency_hz, mode.damping) for mode in model.modes]
    return np.array(modes), model.to_control()(np.exp(1j * frf.omega * structure.dt), squeeze=False)[:, 0]


def fit_with_peer(frf, structure):
    line_hz = frf.omega / (2 * np.pi)
    spacing = line_hz[1] - line_hz[0]
    missing_count = round(line_hz[0] / spacing)  # it expects evenly spaced lines from 0 Hz
    delay_seconds = (0.5 + structure.fractional_delay) * structure.dt + 2**0.5 / (2 * np.pi * structure.antialias_hz)
    lag = np.exp(-1j * frf.omega * delay_seconds)
    model = EMA.Model(
        np.pad(frf.frdata[:, 0] / lag, [(0, 0), (missing_count, 0)]),
        np.r_[np.arange(missing_count) * spacing, line_hz],
        freq_lower=structure.band_hz[0],
        freq_upper=line_hz[-1] + spacing / 4,
        pol_order_high=PEER_ORDER,
        frf_form="accelerance" if structure.sensor == "acceleration" else "receptance",
    )
    model.get_poles(show_progress=False)
    model.select_closest_poles(structure.frequencies_hz[structure.in_band], f_window=8)
    response = model.get_constants()[0]
    return np.c_[model.nat_freq, model.nat_xi], lag * [np.interp(line_hz, model.freq, row) for row in response]


def compute_errors(structure, frf, modes, response):
    """Return the relative RMS errors of the FRF, and of the frequencies and dampings of the modes in the band."""
    line_hz = frf.omega / (2 * np.pi)
    is_scored = line_hz >= structure.band_hz[0]
    expected = structure.compute_frf(line_hz[is_scored])[:, :, 0].T
    true_modes = np.c_[structure.frequencies_hz, structure.damping_ratios][structure.in_band]
    nearest = modes[np.abs(modes[:, 0] - true_modes[:, :1]).argmin(axis=1)]
    frf_error = np.linalg.norm(response[:, is_scored] - expected) / np.linalg.norm(expected)
    return frf_error, *np.sqrt(np.mean((nearest / true_modes - 1) ** 2, axis=0))


def main(structure_count):
    results = {"vibroc": [], "sdypy-EMA": []}
    for seed in range(FIRST_SEED, FIRST_SEED + structure_count):
        structure = random_structures.generate_structure(seed, input_count=1)
        frf = measure_frf(structure, seed)
        for name, fit_frf in zip(results, (fit_with_vibroc, fit_with_peer)):
            start = time.process_time()
            fitted = fit_frf(frf, structure)
            seconds = time.process_time() - start
            results[name].append((*compute_errors(structure, frf, *fitted), seconds))
        print(seed, structure.sensor, *(np.round(rows[-1], 5) for rows in results.values()), file=sys.stderr)
    print("| median (worst) | FRF error | frequency error | damping error | CPU seconds |\n|---|--:|--:|--:|--:|")
    for name, rows in results.items():
        cells = zip(np.median(rows, axis=0), np.max(rows, axis=0), (".2%", ".4%", ".2%", ".2f"))
        print(f"| {name} |", " | ".join(f"{median:{spec}} ({worst:{spec}})" for median, worst, spec in cells), "|")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 30)
