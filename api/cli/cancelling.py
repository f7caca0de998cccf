"""`vibroc cancel-tones` and `vibroc design-feedforward`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import vibroc
from vibroc.cli import describe, options
from vibroc.cli.options import Json

if TYPE_CHECKING:
    from vibroc.codegen.model.model import Model

Models = Annotated[list[Path], typer.Argument(help="The model files of one or more plants.")]
Delay = Annotated[
    float | None, typer.Option(help="The samples of loop delay, beyond the model's own. By default from 0 to 1.")
]
Limit = Annotated[
    list[float] | None, typer.Option(help="The largest command: once, or for each actuator. By default, the recorded.")
]
Rate = Annotated[float | None, typer.Option(help="The controller's rate in Hz, if below the model's.")]
Actuators = Annotated[list[str] | None, typer.Option(help="An input to drive. The others are disturbances.")]
Sensors = Annotated[list[str] | None, typer.Option(help="An output to lower. Repeat for more.")]
FrequencyError = Annotated[float, typer.Option(help="The relative error of each mode's frequency.")]
Antialias = Annotated[
    float | None, typer.Option(help="The cutoff in Hz of a sensor filter that the model lacks, or 0 for none.")
]
Trip = Annotated[list[float] | None, typer.Option(help="The trip level: once, or for each sensor.")]
Ramp = Annotated[float | None, typer.Option(help="The seconds in which the gain ramps up.")]


def _convert_settings(limit: list[float] | None, antialias: float | None, **lists: Any) -> dict[str, Any]:
    settings = {name: values or None for name, values in lists.items()}
    limits = [(-peak, peak) for peak in limit or []] or None
    return settings | {"limit": limits, "antialias": ... if antialias is None else antialias or None}


def _save_controller(plants: list[Model], controller: Model, out: Path, as_json: bool) -> None:
    from vibroc.sim.adaptive.analysis import analyse_adaptive  # slow to import

    assert controller.adaptive_info is not None
    controller.save(out)
    text, metrics = describe.summarise_model(controller)
    with options.show_spinner("Analysing the loop"):
        analysis = analyse_adaptive(plants, controller)
    options.print_result(
        "\n".join(
            [
                text,
                f"  designed for {controller.adaptive_info.describe_design(controller.dt)}",
                *analysis.format_lines(),
                f"Wrote {out}",
            ]
        ),
        metrics,
        as_json,
    )


def cancel_tones(
    models: Models,
    band: Annotated[str, typer.Option(metavar="LOW:HIGH", help="The band in which the tones lie, in Hz.")],
    tone_count: Annotated[int | None, typer.Option(help="The number of tones. Default 1, or one an order.")] = None,
    delay: Delay = None,
    limit: Limit = None,
    tachometer: Annotated[str | None, typer.Option(help="The name of an input with the shaft's speed in Hz.")] = None,
    rpm: Annotated[bool, typer.Option("--rpm", help="The tachometer gives revolutions a minute.")] = False,
    reference: Annotated[str | None, typer.Option(help="The name of an input with one period a revolution.")] = None,
    order: Annotated[list[float] | None, typer.Option(help="A multiple of the speed. Repeat for more.")] = None,
    damper: Annotated[str, typer.Option(metavar="auto|none|FILE", help="The damper beneath the canceller.")] = "auto",
    rate: Rate = None,
    actuator: Actuators = None,
    sensor: Sensors = None,
    max_sensitivity: Annotated[float, typer.Option(help="The limit on the amplification beside a tone.")] = 2.0,
    frequency_error: FrequencyError = 0.01,
    antialias: Antialias = None,
    trip: Trip = None,
    ramp: Ramp = None,
    out: Annotated[Path | None, options.create_out_option("canceller.vbm")] = None,
    as_json: Json = False,
) -> None:
    """Design an adaptive controller that cancels tones of unknown, changing frequency."""
    out = options.resolve_output_path(out, "canceller.vbm", *models, Path(damper))
    band_hz = options.parse_band(band)
    plants = [vibroc.load(path) for path in models]
    with options.show_spinner("Designing the controller"):
        controller = vibroc.cancel_tones(
            plants,
            band_hz,
            tone_count,
            delay,
            tachometer=vibroc.Signal(tachometer, "rpm") if tachometer and rpm else tachometer,
            reference=reference,
            damper=damper if damper == "auto" else None if damper == "none" else vibroc.load(damper),
            rate=rate,
            max_sensitivity=max_sensitivity,
            progress=False,
            frequency_error=frequency_error,
            ramp=ramp,
            **_convert_settings(limit, antialias, orders=order, actuators=actuator, sensors=sensor, trip=trip),
        )
    _save_controller(plants, controller, out, as_json)


def design_feedforward(
    models: Models,
    reference: Annotated[list[str], typer.Option(help="An upstream output or measured input. Repeat for more.")],
    delay: Delay = None,
    limit: Limit = None,
    tap_count: Annotated[int | None, typer.Option(help="The length of the adaptive filter.")] = None,
    rate: Rate = None,
    actuator: Actuators = None,
    sensor: Sensors = None,
    frequency_error: FrequencyError = 0.01,
    antialias: Antialias = None,
    trip: Trip = None,
    ramp: Ramp = None,
    out: Annotated[Path | None, options.create_out_option("feedforward.vbm")] = None,
    as_json: Json = False,
) -> None:
    """Design the optimal causal filter of measured references, with filtered-x LMS to adapt it."""
    out = options.resolve_output_path(out, "feedforward.vbm", *models)
    plants = [vibroc.load(path) for path in models]
    with options.show_spinner("Designing the controller"):
        controller = vibroc.design_feedforward(
            plants,
            reference,
            delay,
            tap_count=tap_count,
            rate=rate,
            frequency_error=frequency_error,
            ramp=ramp,
            **_convert_settings(limit, antialias, actuators=actuator, sensors=sensor, trip=trip),
        )
    _save_controller(plants, controller, out, as_json)
