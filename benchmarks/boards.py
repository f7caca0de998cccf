"""Instructions a step on each board's instruction set, and the coefficients that predict them where nothing can count.

It needs the cross compilers and qemu that .ci/run installs. Counts do not depend on this machine or its load.
"""

import control
import numpy as np
import scipy.optimize
import torch
from torch import nn

import vibroc
from vibroc.codegen.export.boards import BOARDS
from vibroc.codegen.export.cycles import FITTED_CPUS, INSTRUCTION_WEIGHTS, count_operations, predict_instruction_count

DT = 1 / 30_000
# Further settings, and the models that are compiled with them.
VARIANTS = {
    "float64": (
        {"format": "float64"},
        ["1 mode", "8 modes", "30 modes", "damper of 8 modes", "MLP 10 → 8", "GRU 1 × 16"],
    ),
    "float32": ({"format": "float32"}, ["MLP 50 → 2 × 32"]),
    "120 dB": ({"min_snr_db": 120}, ["8 modes", "30 modes", "MLP 10 → 8", "GRU 1 × 16"]),
}
U = np.random.default_rng(0).normal(size=2000)


class Gru(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(1, width, layers, batch_first=True), nn.Linear(width, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.gru(x)[0])


def create_mlp(window: int, width: int, layers: int) -> vibroc.Model:
    sizes = [window] + [width] * layers
    hidden = [part for size in sizes[:-1] for part in (nn.Linear(size, width), nn.ELU())]
    return vibroc.convert(nn.Sequential(*hidden, nn.Linear(sizes[-1], 1)), DT, window).calibrated(U)


def create_modal_model(count: int) -> vibroc.Model:
    rates = 2 * np.pi * np.geomspace(50, 2000, count)
    system = control.parallel(*(control.ss(control.tf([w**2], [1, 0.04 * w, w**2])) for w in rates), 0)
    return vibroc.convert(system, DT).calibrated(U)


def fit_nonlinear_model() -> vibroc.Model:
    recording = vibroc.Recording(U, np.tanh(create_modal_model(2).simulate(U)), DT)
    return vibroc.fit(recording, "nlss", order=4, width=8, members=1, seconds=3)


def main() -> None:
    torch.manual_seed(0)
    models = {
        "1 mode": create_modal_model(1),
        "8 modes": create_modal_model(8),
        "30 modes": create_modal_model(30),
        "damper of 1 mode": vibroc.damp(create_modal_model(1), delay=1),
        "damper of 8 modes": vibroc.damp(create_modal_model(8), delay=1),
        "LR, window 30": create_mlp(30, 0, 0),
        "LR, window 200": create_mlp(200, 0, 0),
        "MLP 10 → 8": create_mlp(10, 8, 1),
        "MLP 50 → 2 × 32": create_mlp(50, 32, 2),
        "MLP 200 → 3 × 100": create_mlp(200, 100, 3),
        "nlss, 2 modes and 8 units": fit_nonlinear_model(),
        "GRU 1 × 16": vibroc.convert(Gru(16, 1), DT).calibrated(U),
        "GRU 2 × 32": vibroc.convert(Gru(32, 2), DT).calibrated(U),
    }
    compiled = [vibroc.compile(model) for model in models.values()]
    variants = {
        f"{name}, {label}": vibroc.compile(models[name], **settings)
        for label, (settings, names) in VARIANTS.items()
        for name in names
    }
    compiled += variants.values()
    boards = {
        BOARDS[name].cpu: BOARDS[name] for name in ("ds1104", "microlabbox", "microautobox3", "scalexio", "scalexio64")
    }
    estimates = [[c.estimate(board.name) for board in boards.values()] for c in compiled]
    if not all(estimate.counted for row in estimates for estimate in row):
        raise SystemExit("a cross compiler or qemu is missing")
    print("| model | multiply-adds |", " | ".join(board.title for board in boards.values()), "|")
    for name, row in zip([*models, *variants], estimates):
        cells = (f"{estimate.instructions:,} ({estimate.load:.0%})" for estimate in row)
        print(f"| {name} | {row[0].multiply_adds:,} |", " | ".join(cells), "|")
    terms = np.array([[count_operations(c.program)[key] for key in INSTRUCTION_WEIGHTS] for c in compiled])
    fitted = []
    for cpu in FITTED_CPUS:
        counts = np.array([row[list(boards).index(cpu)].instructions for row in estimates])
        fitted.append(scipy.optimize.nnls(terms / counts[:, None], np.ones(len(counts)))[0].round(2))
        predictions = {
            "the best weights": terms @ fitted[-1],
            "those in use": [predict_instruction_count(c.program, cpu) for c in compiled],
            "those in use on a float model": [predict_instruction_count(m.program, cpu) for m in models.values()],
        }
        for label, predicted in predictions.items():
            ratios = predicted / counts[: len(predicted)]
            print(f"{cpu.title}: {label} predict {ratios.min():.2f} to {ratios.max():.2f} of the count")
    for key, weights in zip(INSTRUCTION_WEIGHTS, np.transpose(fitted).tolist()):
        print(f'    "{key}": {tuple(weights)},')


if __name__ == "__main__":
    main()
