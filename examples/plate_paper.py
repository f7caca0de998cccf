"""The plate paper's study, on the simulated plate: LR, MLP and GRU over windows and depths, beside models with state.

    python examples/plate_paper.py [--full] [--windows 200] [--layers 4] [--seeds 0] [--out DIRECTORY]

Every fit and every row is saved when it completes, so the same command resumes after an interruption.
"""

import argparse
import json
import warnings
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import r2_score

import vibroc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--full", action="store_true", help="the paper's full grid: about two hours of one core")
for option in ("--windows", "--layers", "--seeds"):
    parser.add_argument(option, nargs="+", type=int, help="replaces these values of the grid")
parser.add_argument("--out", type=Path, default=Path("plate-paper"))
parser.add_argument("--jobs", type=int, default=-1)
arguments = parser.parse_args()
warnings.simplefilter("ignore", vibroc.SaturationWarning)  # noise drives some poor models beyond their range

rig = vibroc.sim.Rig()
pulses = rig.record(rig.pulses(), input="force")[round(0.64 / rig.dt) :]
noise = rig.record(rig.noise(15_000), input="force", seed=1)
test_start = round(0.8 * len(pulses))

windows, depths, seeds = ([10, 50, 100, 200], [2, 4, 6], [0, 1, 2]) if arguments.full else ([10, 50], [2], [0])
windows, depths, seeds = arguments.windows or windows, arguments.layers or depths, arguments.seeds or seeds
grid = [{"kind": "lr", "window": windows}]
for window in windows:
    settings = {"window": window, "layers": depths, "seed": seeds, "seconds": 3600}  # an epoch is 100 batches
    grid.append(settings | {"kind": "mlp", "width": window, "epochs": 60 if arguments.full else 20})
    grid.append(settings | {"kind": "gru", "epochs": 40 if arguments.full else 10})
grid.append({"kind": ["lr", "mlp", "gru", "modal"], "seconds": 3600})  # with no window, each has state
results = vibroc.sweep(pulses, grid, arguments.out / "models", jobs=arguments.jobs)


def measure_result(result):
    """Return one row of the table. The test and the new excitation are scored on every sample, by the compiled C."""
    path = result.path.with_suffix(".json")
    if not path.exists():
        plant = vibroc.compile(result.load())
        plant.verify(pulses[test_start - 100 : test_start + 400])  # raises if the C differs from the interpreter
        start = 0 if plant.program.recurrent else test_start - 200
        y, noise_response = plant.simulate(pulses[start:])[test_start - start :], plant.simulate(noise)
        row = {part: result.scores[part]["r2"][0] for part in ("training", "validation", "test")}
        row |= {
            "compiled": r2_score(pulses.y[test_start:], y),
            "new": r2_score(noise.y, noise_response),
            "dB": plant.snr_db,
        }
        path.write_text(json.dumps(row))
    return {"window": 0, "layers": 0} | result.settings | json.loads(path.read_text()) | {"result": result}


rows = pd.DataFrame(map(measure_result, results))
columns = ["training", "test", "compiled", "new"]
table = rows.groupby(["kind", "window", "layers"])[columns].agg(["mean", "std"])
table.to_csv(arguments.out / "table.csv")
print(table.round(4).to_string(na_rep=""))
print(f"{len(rows)} models passed verification, with an SNR of at least {rows['dB'].min():.1f} dB")

windowed = rows[rows.window > 0]
figure = Figure(figsize=(11, 6.5), layout="constrained")
for kind, (by_window, by_depth) in zip(["mlp", "gru"], figure.subplots(2, 2, sharey=True)):
    for axes, x_column, group_column in ((by_window, "window", "layers"), (by_depth, "layers", "window")):
        for value, group in windowed[windowed.kind == kind].groupby(group_column):
            scores = group.groupby(x_column)["compiled"].agg(["mean", "std"]).fillna(0)
            (line,) = axes.plot(scores["mean"], "o-", label=f"{group_column} = {value}")
            axes.fill_between(scores.index, scores["mean"] - scores["std"], scores["mean"] + scores["std"], alpha=0.25)
            axes.plot(group.groupby(x_column)["training"].mean(), ":", color=line.get_color())
        axes.set(xlabel=x_column, xticks=scores.index, ylabel=f"R² of the {kind.upper()}")
        axes.legend(ncols=2)
figure.suptitle("Simulated plate: the compiled test score, mean ± σ over seeds. Dotted: the training score")
figure.savefig(arguments.out / "plate-scores.png", dpi=90)

figure = Figure(figsize=(11, 5.8), layout="constrained")
best_rows = {kind.upper(): group.loc[group.validation.idxmax()] for kind, group in windowed.groupby("kind", sort=False)}
best_rows["GRU with state"] = rows[(rows.kind == "gru") & (rows.window == 0)].iloc[0]
for (label, best), pair in zip(best_rows.items(), figure.subplots(2, 4, sharex="row", sharey="row").T):
    plant = vibroc.compile(best.result.load())
    for axes, name, data, score_start in zip(pair, ["test pulses", "noise"], [pulses, noise], [test_start, 200]):
        start = 0 if plant.program.recurrent else score_start - 200
        measured, predicted = 1e6 * data.y[score_start:], 1e6 * plant.simulate(data[start:])[score_start - start :]
        axes.plot(measured[::3], predicted[::3], ".", markersize=1, alpha=0.4)
        axes.axline((0, 0), slope=1, color="k", linewidth=0.6)
        axes.set(
            title=f"{label}\n{name}: R² {r2_score(measured, predicted):.3f}",
            ylim=(2 * measured.min(), 2 * measured.max()),
        )
figure.supxlabel("true curvature, 10⁻⁶/m")
figure.supylabel("predicted by the compiled model, 10⁻⁶/m")
figure.savefig(arguments.out / "plate-predictions.png", dpi=90)
rig.plate.plot().savefig(arguments.out / "plate-modes.png", dpi=80)
for label in ("MLP", "GRU with state"):
    model = best_rows[label].result.load()
    intervals = vibroc.intervals(model, pulses[round(0.64 * len(pulses)) : test_start])
    print(
        f"The 90% intervals of the best {label}, calibrated on the validation split, cover",
        intervals.coverage(pulses[test_start:]),
    )
