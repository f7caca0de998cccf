"""Assertions for your own tests of compiled models. Each raises an `AssertionError` that says what differs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vibroc.codegen.export.checks.integrity import check_directory
from vibroc.codegen.export.checks.regression import RetrainingTolerances, Tolerances, compare_builds, compare_interfaces
from vibroc.codegen.export.checks.replay import replay_capture
from vibroc.codegen.export.checks.report import Report
from vibroc.codegen.export.directory import read_export
from vibroc.codegen.export.ports import SAMPLE_COUNTER, list_ports
from vibroc.codegen.model.model import Model, load
from vibroc.codegen.model.system import as_list
from vibroc.codegen.quantise.search import get_default_snr_db
from vibroc.codegen.verify.result import Verification
from vibroc.compiled import Compiled
from vibroc.core.atomic_write import PathLike
from vibroc.core.errors import DataError, VerificationError

__all__ = [
    "RetrainingTolerances",
    "Tolerances",
    "assert_accurate",
    "assert_bit_exact",
    "assert_export_intact",
    "assert_no_regression",
    "assert_replays",
    "assert_retrained_equivalent",
    "check_export",
    "check_replay",
    "check_retrained",
]


def check_export(
    folder: PathLike,
    on: str | Sequence[str] = "host",
    data: Any = None,
    against: PathLike | None = None,
    tolerances: Tolerances | None = None,
) -> Report:
    """Return the report of `vibroc verify DIRECTORY`, without raising when a check fails."""
    export = read_export(folder)
    baseline = None if against is None else read_export(against)
    records = [] if data is None else as_list(data)
    checks = check_directory(export, on, [export.model.get_input_samples(record) for record in records])
    if baseline:
        checks += compare_builds(export, baseline, tolerances or Tolerances(), records)
    return Report(export.name, tuple(checks))


def check_replay(
    folder: PathLike,
    capture: Any,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    *,
    time: str | None = None,
    samples: slice = slice(None),
) -> Report:
    """Compare a board's capture with the reference, without raising if they differ.

    `capture` is a file, a data frame or a recording of the ports. `inputs` and `outputs` choose its channels where
    they do not have the ports' names. A controller's `enable`, `gain` and `reset` follow the signals among the inputs.
    """
    export = read_export(folder)
    if export.has_legacy_supervisor:
        raise DataError(
            f"{folder} has an earlier safety supervisor, which the interpreter does not implement: "
            "export again, and capture the new build"
        )
    ports, input_count = list_ports(export.program), len(export.program.inputs)
    signals = ports.inputs[:input_count] + ports.outputs[: len(export.program.outputs)]
    control_names = [port.name for port in ports.inputs[input_count:]]
    if export.manifest.target == "rtlib":
        control_names.append(SAMPLE_COUNTER)
    if hasattr(capture, "inputs"):
        capture, captured_controls = capture[samples], [signal.name for signal in capture.inputs[input_count:]]
    else:
        from vibroc.identify.io.reader import read_contents

        contents = read_contents(capture, time)
        has_labels = all(contents.has_channel(port.label) for port in signals)
        names = [port.label if has_labels else port.name for port in signals]
        input_names = [inputs] if isinstance(inputs, str) else list(inputs or names[:input_count])
        explicit_controls = control_names[: max(len(input_names) - input_count, 0)]
        detected_controls = [name for name in control_names[len(explicit_controls) :] if contents.has_channel(name)]
        capture = contents.extract_recording(
            input_names + detected_controls, outputs or names[input_count:], export.program.dt, samples
        )
        captured_controls = explicit_controls + detected_controls
    if (len(capture.inputs) - len(captured_controls), len(capture.outputs)) != (
        input_count,
        len(signals) - input_count,
    ) or {*captured_controls} - {*control_names}:
        raise DataError(f"the capture's channels are not the ports of {export.model!r}: it is {capture!r}")
    if abs(capture.dt / export.program.dt - 1) > 0.01:
        raise DataError(f"the capture has dt = {capture.dt:g} s, but the model has dt = {export.program.dt:g} s")
    compiled = Compiled.from_export(folder)
    columns = dict(zip(captured_controls, capture.u[:, input_count:].T))
    check = replay_capture(
        compiled, capture.u[:, :input_count], capture.y, columns, export.manifest.target.startswith("fmu")
    )
    return Report(export.name, (check,))


def _load_model(source: Model | Compiled | PathLike) -> Model:
    if isinstance(source, Model | Compiled):
        return source.model if isinstance(source, Compiled) else source
    return read_export(source).model if Path(source).is_dir() else load(source)


def check_retrained(
    model: Model | Compiled | PathLike,
    against: Model | Compiled | PathLike,
    plants: Any = (),
    tolerances: RetrainingTolerances | None = None,
) -> Report:
    """Compare a retrained plant or a redesigned controller with the baseline `against`, without raising on a failure.

    Each is a model, a compiled model, a model file or an exported directory. Plants are compared by their FRFs and
    structural modes. Controllers are compared by their margins and reductions in closed loop with each of `plants`.
    """
    from vibroc.sim.commissioning.retraining import compare_controllers, compare_plants  # slow to import

    new, old, tolerances = _load_model(model), _load_model(against), tolerances or RetrainingTolerances()
    plants = list(plants) if isinstance(plants, list | tuple) else [plants]
    plants = [_load_model(plant) if isinstance(plant, str | Path) else plant for plant in plants]
    if not plants and (new.program.supervisor or old.program.supervisor):
        raise DataError("controllers are compared in closed loop: give the plants, or --plant")
    checks = [compare_interfaces(new, old)]
    if checks[0].status == "passed":
        checks += compare_controllers(new, old, plants, tolerances) if plants else compare_plants(new, old, tolerances)
    return Report(f"retrained {'controller' if plants else 'plant'}", tuple(checks))


def assert_retrained_equivalent(
    model: Model | Compiled | PathLike, against: Model | Compiled | PathLike, plants: Any = (), **tolerances: float
) -> Report:
    """`model` behaves as `against` does, within `RetrainingTolerances`. See `check_retrained`."""
    report = check_retrained(model, against, plants, RetrainingTolerances(**tolerances))
    report.raise_on_failure()
    return report


def assert_replays(folder: PathLike, capture: Any, **channels: Any) -> Report:
    """The outputs in a board's capture are what the reference gives for its inputs. See `check_replay`."""
    report = check_replay(folder, capture, **channels)
    report.raise_on_failure()
    return report


def assert_bit_exact(compiled: Compiled, data: Any = None) -> Verification:
    """The C equals the interpreter, in outputs and states, on `data` and on stress vectors."""
    return compiled.verify(data)


def assert_accurate(
    compiled: Compiled,
    data: Any,
    min_snr_db: float | None = None,
    min_r2: float | None = None,
    max_rmse: float | None = None,
) -> Verification:
    """On `data` the C is exact, never saturates, and meets each limit in every output.

    `min_snr_db` is against the float model, and has the same default as in `vibroc.compile`.
    """
    result = compiled.verify(data)
    required_snr_db = get_default_snr_db(compiled.model.program) if min_snr_db is None else min_snr_db
    failures = []
    if result.saturated_samples:
        failures.append(f"{result.saturated_samples} samples saturate")
    if result.snr_db < required_snr_db:
        failures.append(f"{result.snr_db:.1f} dB against float is below {required_snr_db:g} dB")
    if result.scores is None and (min_r2, max_rmse) != (None, None):
        raise DataError("min_r2 and max_rmse need a recording with measured outputs")
    if result.scores:
        if min_r2 is not None and not all(r2 is not None and r2 >= min_r2 for r2 in result.scores.r2):
            failures.append(f"{result.scores} does not meet min_r2={min_r2:g}")
        if max_rmse is not None and max(result.scores.rmse) > max_rmse:
            failures.append(f"{result.scores} does not meet max_rmse={max_rmse:g}")
    if failures:
        raise VerificationError(f"{compiled.name}: {'; '.join(failures)}")
    return result


def assert_export_intact(folder: PathLike, on: str | Sequence[str] = "host", data: Any = None) -> Report:
    """The directory matches its manifest, and its C reproduces the reference on each platform."""
    report = check_export(folder, on, data)
    report.raise_on_failure()
    return report


def assert_no_regression(folder: PathLike, against: PathLike, data: Any = None, **tolerances: float) -> Report:
    """The export in `folder` is intact, and within `Tolerances` of the one in `against`."""
    report = check_export(folder, "host", data, against, Tolerances(**tolerances))
    report.raise_on_failure()
    return report
