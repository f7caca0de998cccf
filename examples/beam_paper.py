"""The beam paper's study, on the simulated beam: its RNN one step ahead, and a free-run surrogate.

    python examples/beam_paper.py [--full] [--out DIRECTORY]

Every model is saved when it is fitted, so the same command resumes after an interruption.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from sklearn.linear_model import Ridge
from torch import nn

import vibroc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--full", action="store_true", help="the paper's 1000 epochs, and a free run for each load")
parser.add_argument("--out", type=Path, default=Path("beam-paper"))
arguments = parser.parse_args()
warnings.simplefilter("ignore", vibroc.DataWarning)  # one sine is a poor excitation, as the warnings say
EPOCHS, WINDOW, TEST_START = 1000 if arguments.full else 100, 10, 8400
NOISE_LEVELS = [0.0, 0.01] if arguments.full else [0.0]
# The paper's pooled MAE and RMSE: for each (Q1, Q2 / pi), then for each start of the last load.
LOADS = {(5450, 20): (0.030, 0.050), (3450, 20): (0.010, 0.019), (4500, 23): (0.024, 0.039), (4500, 41): (0.041, 0.067)}
STARTS = {"w11": (0.022, 0.038), "w12": (0.019, 0.032), "w21": (0.017, 0.029), "w22": (0.013, 0.021)}


class PaperRnn(nn.Module):
    """Min-max scaling, 50 ReLU Elman units over ten samples, and a linear read-out."""

    def __init__(self, y):
        super().__init__()
        self.low, self.span = y.min(0).values, y.max(0).values - y.min(0).values
        self.core, self.head = nn.RNN(2, 50, nonlinearity="relu", batch_first=True), nn.Linear(50, 2)

    def compute_hidden_state(self, x):
        return self.core((x - self.low) / self.span)[0][:, -1]

    def forward(self, x):
        return self.head(self.compute_hidden_state(x)) * self.span + self.low

    @torch.no_grad()
    def initialise_linear(self, windows, targets):
        """The paper gives no initial weights. These form a delay line, with a ridge regression read-out."""
        self.core.weight_ih_l0[:], self.core.weight_hh_l0[:] = torch.eye(50, 2), torch.eye(50).roll(2, 0).tril()
        self.core.bias_ih_l0[:], self.core.bias_hh_l0[:] = torch.eye(50, 2).sum(1), 0.1
        ridge = Ridge(1e-6).fit(self.compute_hidden_state(windows).double(), (targets - self.low) / self.span)
        self.head.weight[:], self.head.bias[:] = torch.tensor(ridge.coef_), torch.tensor(ridge.intercept_)


def train_rnn(recording):
    """As in the paper, the scaling is that of the whole record, and training sees its first 60%."""
    torch.manual_seed(0)
    y = torch.tensor(recording.y, dtype=torch.float32)
    net, windows = PaperRnn(y), y[:TEST_START].unfold(0, WINDOW, 1).transpose(1, 2)[:-1]
    net.initialise_linear(windows, y[WINDOW:TEST_START])
    optimiser = torch.optim.Adam(net.parameters(), 1e-4, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS)  # the paper gives no learning rate
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(windows)).split(128):
            optimiser.zero_grad()
            ((net(windows[batch]) - y[batch + WINDOW]) / net.span).abs().mean().backward()
            optimiser.step()
        schedule.step()
    return vibroc.convert(net, recording.dt, WINDOW, recording.outputs, forecast=True).calibrated(recording)


def compile_cached(name, create_model, recording, **options):
    path = arguments.out / "models" / f"{name}.vbm"
    if not path.exists():
        create_model().save(path)
    compiled = vibroc.compile(vibroc.load(path), name=name, **options)
    compiled.verify(recording)
    return compiled


def evaluate_one_step(case, paper_errors, rnn, linear, recording):
    rnn.verify(recording)  # raises VerificationError if the C differs from the interpreter
    linear.verify(recording)
    row = {"case": case, "paper MAE": paper_errors[0], "paper RMSE": paper_errors[1]}
    test = recording[TEST_START - WINDOW :]
    for name, y in (("RNN", rnn.simulate(test)), ("persistence", test.y), ("least squares", linear.simulate(test))):
        error = y[WINDOW - 1 : -1] - test.y[WINDOW:]
        for part, e in (("", error), (" w_P", error[:, 0]), (" velocity", error[:, 1]))[: 3 if name == "RNN" else 1]:
            row |= {f"{name} MAE{part}": np.abs(e).mean(), f"{name} RMSE{part}": np.sqrt(np.mean(e**2))}
    return row


def evaluate_free_run(case, beam, noise):
    """Fit on the first 60% of the record, and evaluate on a longer run from starts in the other 40%."""
    clean = beam.simulate(197.0)
    y = clean.y + noise * clean.y.std(axis=0) * np.random.default_rng(0).normal(size=clean.y.shape)
    noisy = vibroc.Recording(clean.u, y, clean.dt, clean.inputs, clean.outputs)
    plant = compile_cached(
        f"cubic {case} {noise}", lambda: vibroc.fit(noisy[:TEST_START], "cubic", test=noisy[TEST_START:]), clean
    )
    run, exponent = plant.simulate(clean[100:14_001], start=noisy[:100]), beam.lyapunov()
    horizons = [vibroc.horizon(model, noisy[TEST_START:], starts=10).median for model in (plant.model, plant)]
    row = {"case": case, "noise": noise, "exponent": exponent, "two Lyapunov times": 2 / exponent}
    ratios = run.std(axis=0) / clean.y[100:14_001].std(axis=0)
    return row | dict(zip(["float", "compiled", "RMS of w_P", "RMS of velocity"], [*horizons, *ratios])), run


one_step_rows, free_run_rows, figure = [], [], Figure(figsize=(11, 8), layout="constrained")
for axes, ((q1, q2), paper_errors) in zip(figure.subplots(4, sharex=True), LOADS.items()):
    case, beam = f"{q1} Pa, {q2}π", vibroc.sim.Beam(q1, q2 * np.pi)
    record = beam.simulate(140.0)
    print(case, flush=True)
    rnn = compile_cached(f"rnn {case} {EPOCHS}", lambda r=record: train_rnn(r), record, min_snr_db=70)
    fit = lambda r=record: vibroc.fit(r[:TEST_START], "lr", test=r[TEST_START:], forecast=True, window=WINDOW)  # noqa: E731
    linear = compile_cached(f"lr {case}", fit, record, min_snr_db=110)
    one_step_rows.append(evaluate_one_step(case, paper_errors, rnn, linear, record))
    axes.plot(record.time, record.y[:, 0], "k", linewidth=1.2, label="beam")
    for noise in NOISE_LEVELS if arguments.full or q2 == 41 else []:
        row, run = evaluate_free_run(case, beam, noise)
        free_run_rows.append(row)
        axes.plot(record.time[100:], run[:, 0], linewidth=0.7, label=f"compiled, fitted with {noise:.0%} noise")
    axes.set(ylabel=f"$w_P$ at {case}", xlim=(0, 140))
for index, (start, paper_errors) in enumerate(STARTS.items()):
    one_step_rows.append(
        evaluate_one_step(
            f"{start} = 0.001", paper_errors, rnn, linear, beam.simulate(140.0, initial=0.001 * np.eye(4)[index])
        )
    )

axes.set_xlabel("dimensionless time; the surrogates receive only the load, and were fitted up to 84")
figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
figure.savefig(arguments.out / "beam-free-run.png", dpi=90)
vibroc.sim.Beam().plot().savefig(arguments.out / "beam.png", dpi=90)
vibroc.influence(rnn, record).plot().savefig(arguments.out / "beam-influence.png", dpi=90)
intervals = vibroc.intervals(rnn, beam.simulate(140.0, initial=[-0.001, 0, 0, 0])[TEST_START:])
print(
    "The RNN's 90% intervals, calibrated on another run, cover", intervals.coverage(record[TEST_START:]), "of the test"
)
for name, rows in (("one-step", one_step_rows), ("free-run", free_run_rows)):
    pd.DataFrame(rows).to_csv(arguments.out / f"{name}.csv", index=False)
    print(pd.DataFrame(rows).set_index("case").T.to_string(float_format="{:.3g}".format))
