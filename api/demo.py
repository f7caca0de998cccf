"""The whole job on the simulated plate: record, fit, compile, verify, and close the loop."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich import box
from rich.table import Table
from scipy import signal

import vibroc
from vibroc.codegen.runtime.toolchain import find_compiler
from vibroc.core.atomic_write import write_atomically
from vibroc.core.signals import Array
from vibroc.identify.fit import fit_surrogates

PLOT_FILE, REPORT_FILE = "open_and_closed_loop.png", "report.html"
FAMILIES = ("lr", "mlp", "gru")
BOARD = "microlabbox"
PULSE_VOLTS = 5.0
SATURATION_VOLTS = 2.0  # of the saturating actuator, and the RMS of its commands
PEAK_COUNT, PEAK_BANDWIDTH = 3, 0.1  # a peak's height is the maximum within this fraction of its frequency
PLOTTED_SECONDS = 0.6  # the damped plate has settled by then
PREDICTION_SECONDS = 0.04  # the plotted part of a prediction
RING_DOWN_SECONDS = 8.0  # the undamped plate has settled by then


@dataclass(frozen=True)
class Row:
    """`reductions_db` maps the frequency of each of the highest peaks, in Hz, to its reduction by the damper."""

    name: str
    test_r2: float | None = None
    new_r2: float | None = None
    snr_db: float | None = None
    differing_bits: int | None = None
    ns_per_sample: float | None = None
    reductions_db: dict[float, float] | None = None
    saturating_error: float | None = None


@dataclass(frozen=True, eq=False)
class PulseResponses:
    """The responses to one pulse, minus the output at equilibrium."""

    open_loop: Array
    closed_loop: Array
    dt: float

    @cached_property
    def spectra(self) -> tuple[Array, Array, Array]:
        """The frequencies, and the gain in dB from disturbance to strain without and with the controller."""
        gains = np.abs(np.fft.rfft([self.open_loop, self.closed_loop])) / PULSE_VOLTS
        open_db, closed_db = 20 * np.log10(gains + 1e-30)
        return np.fft.rfftfreq(len(self.open_loop), self.dt), open_db, closed_db

    def find_highest_peaks(self) -> list[float]:
        hz, gain_db, _ = self.spectra
        indices = signal.find_peaks(gain_db)[0]
        return sorted(hz[indices[np.argsort(gain_db[indices])[-PEAK_COUNT:]]].tolist())

    def compute_reductions(self, peaks_hz: list[float]) -> dict[float, float]:
        hz, open_db, closed_db = self.spectra
        bands = {peak: np.abs(hz / peak - 1) <= PEAK_BANDWIDTH for peak in peaks_hz}
        return {peak: float(open_db[band].max() - closed_db[band].max()) for peak, band in bands.items()}


@dataclass(frozen=True, eq=False)
class Predictions:
    """The noise-free response of the saturating rig to a new excitation, and each compiled model's."""

    expected: Array
    actual: dict[str, Array]
    dt: float

    def compute_relative_error(self, kind: str) -> float:
        return float(np.sqrt(np.mean((self.actual[kind] - self.expected) ** 2)) / self.expected.std())


def _simulate_pulse(simulate: Callable[[Array], Array], plant: Any, controller: vibroc.Compiled) -> PulseResponses:
    dt = controller.dt
    zeros = np.zeros(round(RING_DOWN_SECONDS / dt))
    pulse = np.r_[PULSE_VOLTS, zeros[1:]]
    closed = vibroc.closed_loop(plant, controller, pulse).outputs[0]
    return PulseResponses((simulate(pulse) - simulate(zeros))[:, 0], closed - np.median(closed), dt)


def _measure_compiled(compiled: vibroc.Compiled, recordings: list[Any], output_directory: Path) -> dict[str, Any]:
    """Export a compiled model, and return its metrics. Its SNR is that on the first recording, its R² on the last."""
    verifications = [compiled.verify(recording) for recording in recordings]
    compiled.export(output_directory / compiled.name)
    u, seconds = compiled.get_input_samples(recordings[0]), []
    for _ in range(3):
        start = time.perf_counter()
        compiled.simulate(u)
        seconds.append(time.perf_counter() - start)
    return {
        "new_r2": verifications[-1].scores and verifications[-1].scores.r2[0],
        "snr_db": verifications[0].snr_db,
        "differing_bits": sum(verification.differing_bits for verification in verifications),
        "ns_per_sample": min(seconds) / len(u) * 1e9,
    }


def _saturate_command(command: Array) -> Array:
    return SATURATION_VOLTS * np.tanh(command / SATURATION_VOLTS)


def _predict_saturating_rig() -> Predictions:
    rig = vibroc.sim.Rig(actuator=_saturate_command)
    models = fit_surrogates(rig.record(rig.noise(180_000, SATURATION_VOLTS)))
    command = rig.multisine(60_000, SATURATION_VOLTS)
    expected = vibroc.convert(rig.to_control()).simulate(_saturate_command(command))[:, 0]
    actual = {kind: vibroc.compile(models[kind]).simulate(command)[:, 0] for kind in FAMILIES}
    return Predictions(expected, actual, rig.dt)


def run_demo(output_directory: Path, report_step: Callable[[str], None]) -> list[Row]:
    find_compiler()
    report_step("Recording the simulated plate: 16 s of pulses at 30 kHz, and 2 s of noise as a new excitation")
    rig = vibroc.sim.Rig()
    pulses, noise = rig.record(rig.pulses(volts=PULSE_VOLTS)), rig.record(rig.noise(60_000), seed=1)
    test = pulses[round(0.8 * len(pulses)) :]
    report_step("Fitting and compiling LR, MLP, GRU and a modal model")
    plants = {kind: vibroc.compile(model, name=kind) for kind, model in fit_surrogates(pulses).items()}
    report_step("Designing a damper on the modal model, and compiling it")
    controller = vibroc.compile(vibroc.damp(plants["modal"].model, delay=1, limit=PULSE_VOLTS), name="controller")
    report_step("Fitting them again, to 6 s of noise through a saturating actuator")
    predictions = _predict_saturating_rig()
    report_step("Closing the loop around the reference plate")
    responses = {"reference": _simulate_pulse(vibroc.convert(rig.to_control()).simulate, rig.to_control(), controller)}
    peaks_hz = responses["reference"].find_highest_peaks()
    rows = [Row("reference", reductions_db=responses["reference"].compute_reductions(peaks_hz))]
    for kind, plant in plants.items():
        report_step(f"Verifying {kind}, and closing the loop around it")
        responses[kind] = _simulate_pulse(plant.simulate, plant.to_control(), controller)
        rows.append(
            Row(
                kind,
                plant.model.info["scores"]["test"]["r2"][0],
                reductions_db=responses[kind].compute_reductions(peaks_hz),
                saturating_error=predictions.compute_relative_error(kind) if kind in FAMILIES else None,
                **_measure_compiled(plant, [test, noise], output_directory),
            )
        )
    rows.append(Row("controller", **_measure_compiled(controller, [test.y], output_directory)))
    report_step("Writing the picture and the report")
    with write_atomically(output_directory / PLOT_FILE) as file:
        _plot_results(responses, predictions).savefig(file, dpi=110)
    others = [plant.model for kind, plant in plants.items() if kind != "gru"]
    vibroc.report(plants["gru"], noise, controller, board=BOARD, compare=others).save(output_directory / REPORT_FILE)
    return rows


def _format_reductions(reductions_db: dict[float, float]) -> str:
    return ", ".join(f"{reduction:z.1f}" for reduction in reductions_db.values())


def create_table(rows: list[Row]) -> Table:
    peaks = ", ".join(f"{hz:.0f}" for hz in rows[0].reductions_db or ())
    columns: dict[str, tuple[str, Callable[[Any], str]]] = {
        "new_r2": ("R² on\nnoise", "{:.4f}".format),
        "reductions_db": (f"damping, dB, at\n{peaks} Hz", _format_reductions),
        "saturating_error": ("error with\nsaturation", "{:.1%}".format),
        "snr_db": ("SNR,\ndB", "{:.1f}".format),
        "differing_bits": ("differing\nbits", str),
        "ns_per_sample": ("ns a\nsample", "{:.0f}".format),
    }
    caption = (
        "Compiled fixed-point C at 30 kHz, on a simulated plate. Each surrogate should predict the reference's "
        "damping. LR is linear, so only the networks can learn a saturating actuator."
    )
    table = Table("", box=box.SIMPLE_HEAD, caption=caption, pad_edge=False, padding=0)
    for heading, _ in columns.values():
        table.add_column(heading, justify="right")
    for row in rows:
        cells = ((getattr(row, name), format_cell) for name, (_, format_cell) in columns.items())
        table.add_row(row.name, *("" if value is None else format_cell(value) for value, format_cell in cells))
    return table


def _plot_spectra(axes: Axes, name: str, response: PulseResponses, reference: PulseResponses) -> None:
    hz, open_db, closed_db = response.spectra
    band, max_db = (hz >= 5) & (hz <= 1000), reference.spectra[1].max() + 5
    for gain_db, label in zip(reference.spectra[1:], ("reference plate", None)):
        axes.semilogx(hz[band], gain_db[band], color="0.8", linewidth=4, label=label)
    for gain_db, label in ((open_db, "open loop"), (closed_db, "closed loop")):
        axes.semilogx(hz[band], gain_db[band], linewidth=1, label=label)
    title = f"{name}: {_format_reductions(response.compute_reductions(reference.find_highest_peaks()))} dB"
    axes.set(title=title, xlabel="frequency, Hz", xlim=(5, 1000), ylim=(max_db - 70, max_db))


def _plot_prediction(axes: Axes, kind: str, predictions: Predictions) -> None:
    sample_count = round(PREDICTION_SECONDS / predictions.dt)
    expected, actual = (1e3 * y[-sample_count:] for y in (predictions.expected, predictions.actual[kind]))
    milliseconds = 1e3 * predictions.dt * np.arange(len(expected))
    axes.plot(milliseconds, expected, color="0.8", linewidth=4, label="reference plate")
    axes.plot(milliseconds, actual, linewidth=1, label="predicted")
    axes.plot(milliseconds, actual - expected, "C3", linewidth=1, label="error")
    axes.set(title=f"{kind.upper()}: {predictions.compute_relative_error(kind):.1%} error", xlabel="time, ms")
    axes.margins(x=0)


def _plot_results(responses: dict[str, PulseResponses], predictions: Predictions) -> Figure:
    figure, reference = Figure(figsize=(11, 8.8), layout="constrained"), responses["reference"]
    top, middle, bottom = figure.subfigures(3, height_ratios=[1.25, 0.8, 1], hspace=0.04)
    reference_db = _format_reductions(reference.compute_reductions(reference.find_highest_peaks()))
    titles = (
        f"Compiled at 30 kHz, each surrogate predicts how far the three highest peaks fall: {reference_db} dB",
        "The same damper on the simulated reference plate, after one 5 V pulse",
        "Only the networks learn a saturating actuator (a new excitation)",
    )
    for row, title in zip((top, middle, bottom), titles):
        row.suptitle(title, fontweight="bold", fontsize=11)
    spectrum_axes, prediction_axes = (row.subplots(1, len(FAMILIES), sharey=True) for row in (top, bottom))
    for kind, upper, lower in zip(FAMILIES, spectrum_axes, prediction_axes):
        _plot_spectra(upper, kind.upper(), responses[kind], reference)
        _plot_prediction(lower, kind, predictions)
    spectrum_axes[0].set_ylabel("gain, dB re 1/(m·V)")
    spectrum_axes[0].legend(loc="lower left", fontsize="small", frameon=False, handlelength=1)
    prediction_axes[0].set_ylabel("curvature, 10⁻³/m")
    prediction_axes[-1].legend(loc="upper left", fontsize="x-small", frameon=False, handlelength=1)
    axes, seconds = middle.subplots(), np.arange(0, PLOTTED_SECONDS, reference.dt)
    for y, label in ((reference.open_loop, "open loop"), (reference.closed_loop, "closed loop")):
        axes.plot(seconds, 1e6 * y[: len(seconds)], label=label, linewidth=0.8)
    axes.set(xlabel="time, s", ylabel="curvature, 10⁻⁶/m", xlim=(0, PLOTTED_SECONDS))
    axes.legend(loc="upper right", fontsize="small", ncols=2)
    return figure
