"""What both adaptive controllers share: their plants, scaled inputs, parameters, limits, supervisor and calibration."""

import warnings
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np

from vibroc.codegen.ir.parameters import Parameter
from vibroc.codegen.ir.program import Ref
from vibroc.codegen.ir.supervision import Supervisor
from vibroc.codegen.lowering.builder import Builder
from vibroc.codegen.model.adaptive_info import AdaptiveInfo, FeedforwardLaw, ToneLaw
from vibroc.codegen.model.model import Model
from vibroc.core.diagnostics.diagnostic import Diagnostic
from vibroc.core.errors import DataError, LoopWarning
from vibroc.core.lti import Matrices
from vibroc.core.signals import Array, Signal
from vibroc.sim.adaptive.filters import make_static_system
from vibroc.sim.adaptive.results import AdaptiveAnalysis
from vibroc.sim.design import arguments, signal_levels
from vibroc.sim.design.damping import require_adequate_fit
from vibroc.sim.design.plant import Resonance
from vibroc.sim.design.plant_set import LoopLayout, PlantSet, build_plant_set
from vibroc.sim.design.requirements import Requirements
from vibroc.sim.design.supervision import configure_supervisor
from vibroc.sim.wiring import Connection

MAX_CHANNEL_COUNT = 8  # of actuators, and of measurements
CALIBRATION_SAMPLE_COUNT = 8192
MAX_OVERLOAD = 256.0  # of a command over its limit, up to which several commands keep their proportions
CALIBRATION_LEVEL = 0.1  # the commands' RMS over their limit, unless a measurement then passes its trip level
FREEZE = Parameter("freeze", 0, 0, 1, description="1 stops the adaptation", is_integer=True)


def convert_models(model: Any, rate: float | None) -> list[Model]:
    return arguments.convert_plants(model, 1 / rate if rate and arguments.is_positive(rate) else None)


def build_plants(
    models: Sequence[Model],
    connection: Connection,
    performance_indices: Sequence[int],
    delay: float | None,
    limit: Any,
    rate: float | None,
    antialias: Any,
    sensor_scale: Array | None = None,
) -> tuple[PlantSet, tuple[Array, Array]]:
    """Return the scaled plants and the command limits, for the arguments that `damp` documents."""
    for name, indices in (("actuators", connection.control_indices), ("measurements", connection.measurement_indices)):
        if len(indices) > MAX_CHANNEL_COUNT:
            raise DataError(f"an adaptive controller takes at most {MAX_CHANNEL_COUNT} {name}, not {len(indices)}")
    timing = arguments.resolve_delay_and_filter(models, delay, antialias)
    layout = LoopLayout(connection, tuple(performance_indices), arguments.resolve_rate_ratio(models[0], rate), *timing)
    limits = arguments.resolve_limits(models, connection.control_indices, limit)
    plants = build_plant_set(models, layout, np.maximum(-limits[0], limits[1]), False, sensor_scale)
    # A fit's direct term is then an artefact, which the internal model leaves out as one more error.
    if plants.nominal.has_feedthrough and not models[0].fit_info:
        raise DataError("delay must be above 0 for a model with feedthrough, since the controller has feedthrough too")
    for fitted in models:
        require_adequate_fit(fitted)
    return plants, limits


@dataclass(frozen=True)
class AuxiliaryInput:
    """An input that is not a measurement of the plant's loop. `scale` is its largest expected magnitude."""

    signal: Signal
    scale: float


class ControllerFrame:
    """The start and the end of a controller's program. Its inputs are the measurements, then the `auxiliary` one.

    Attributes
    ----------
    measured
        The scaled deviations of the measurements.
    previous_command
        The scaled command that the supervisor applied in the previous step.
    """

    def __init__(self, plants: PlantSet, limits: tuple[Array, Array], auxiliary: AuxiliaryInput | None = None) -> None:
        self.plants, self._limits, self._auxiliary = plants, limits, [auxiliary] if auxiliary else []
        count, scale = len(plants.measurement_scale), 1 / plants.measurement_scale
        self.builder = builder = Builder(count + len(self._auxiliary))
        self._equilibrium = signal_levels.compute_equilibrium(plants)
        self.measured = builder.add_linear(
            [(scale, builder.input.slice_elements(0, count))], -scale * self._equilibrium
        )
        self._command_state = builder.add_state(len(plants.command_scale))
        self.previous_command = builder.add_linear([(1 / plants.command_scale, self._command_state)])

    def configure_supervisor(
        self, band: tuple[float, float], damper: Matrices | None, trip: Array, ramp: float | None, trip_latches: bool
    ) -> Supervisor:
        """Return a supervisor whose window and test pulses suit `band`, in radians a sample, and the modes below it."""
        if not (ramp is None or ramp == 0 or arguments.is_positive(ramp)):
            raise DataError(f"ramp must be at least 0 seconds, not {ramp!r}")
        plants, dt = self.plants, self.plants.nominal.dt
        modes = [mode for mode in plants.nominal.resonances if mode.angle <= band[1]]
        peak = max((mode.peak for mode in modes), default=1.0)
        modes += [Resonance(angle / (2 * np.pi * dt), 1.0, angle, peak, -1) for angle in band]
        law = damper or make_static_system(np.zeros((len(plants.command_scale), len(trip))))
        loop = plants.build_physical_loop(), plants.unscale_controller(law), dt, modes
        supervisor = configure_supervisor(*loop, self._limits, trip, ramp, trip_latches)
        assert supervisor.pulse_commands is not None
        return replace(
            supervisor,
            trip=np.r_[trip, [auxiliary.scale for auxiliary in self._auxiliary]],
            pulse_commands=np.pad(supervisor.pulse_commands, ((0, len(self._auxiliary)), (0, 0))),
            holds_threshold=True,  # a pause costs the whole attenuation, so the residual's own peaks must not start one
            max_gain=1.0,  # more would overshoot the cancellation
            unmonitored_inputs=tuple(range(len(trip), len(trip) + len(self._auxiliary))),
        )

    def scale_into_limits(self, command: Ref) -> Ref:
        """Return the scaled `command` over its largest ratio to a limit, if that is above 1.

        Clipping each element would turn a large command in a weak direction of the plant into its strong ones.
        """
        builder, ones = self.builder, np.ones((command.size, 1))
        builder.layer = "limiter"
        command = builder.add_linear([(1.0, command)], bound=MAX_OVERLOAD)
        magnitudes = builder.add_intrinsic("magnitude", [command], MAX_OVERLOAD)
        factors = self.plants.command_scale / np.abs(self._limits).max(axis=0)
        ratios = builder.add_linear([(factors, magnitudes)], bound=MAX_OVERLOAD)
        largest = builder.add_intrinsic("dot", [builder.add_intrinsic("hardmax", [ratios], 2), ratios], MAX_OVERLOAD)
        divisors = builder.add_linear([(ones, builder.add_clamp(largest, 1, MAX_OVERLOAD))], bound=MAX_OVERLOAD)
        return builder.add_intrinsic("divide", [command, divisors], 2)

    def build_model(self, kind: str, command: Ref, supervisor: Supervisor, calibration_input: Array) -> Model:
        """Return the controller that gives the scaled `command`. `calibration_input` is a deviation of its inputs."""
        builder, plants = self.builder, self.plants
        builder.layer = "command"
        unlimited = builder.add_linear([(plants.command_scale, command)], bound=1.001 * np.abs(self._limits).max())
        limited = builder.add_clamp(unlimited, *self._limits)
        builder.set_next_state(self._command_state, limited)
        inputs = (*plants.measurement_signals, *(auxiliary.signal for auxiliary in self._auxiliary))
        operating_point = np.pad(self._equilibrium, (0, len(self._auxiliary)))
        program = replace(
            builder.build_program(limited, inputs, plants.command_signals, plants.nominal.dt),
            operating_point=operating_point,
            supervisor=replace(supervisor, command_state=self._command_state.name),
        )
        model, count = Model(program, kind), len(self._equilibrium)
        # The ranges follow from the limits, so the accuracy is measured at a fixed fraction of those.
        command_rms = model.simulate(operating_point + calibration_input).std(axis=0) / plants.command_scale
        peaks = np.abs(calibration_input[:, :count]).max(axis=0) / supervisor.trip[:count]
        gain = CALIBRATION_LEVEL / max(command_rms.max(), CALIBRATION_LEVEL * peaks.max())
        gains = np.pad(np.full(count, gain), (0, len(self._auxiliary)), constant_values=1)
        return model.calibrated(operating_point + gains * calibration_input).summarise_calibration()

    def attach_info(
        self,
        controller: Model,
        law: ToneLaw | FeedforwardLaw,
        requirements: Requirements,
        analysis: AdaptiveAnalysis,
        diagnostics: Sequence[Diagnostic],
        max_delay: float | None = None,
    ) -> Model:
        """Return `controller` with its metadata, and warn of `diagnostics` and of the analysis's cautions."""
        layout, (low, high) = self.plants.layout, (tuple(side.tolist()) for side in self._limits)
        settings = (
            self.plants.measurement_scale,
            float(requirements.max_sensitivity),
            float(requirements.frequency_error),
        )
        findings = (*diagnostics, *analysis.cautions)
        for finding in findings:
            warnings.warn(str(finding), LoopWarning, stacklevel=3)
        delay, metrics = 0 if max_delay else layout.delay, analysis.as_dict()
        info = AdaptiveInfo(law, delay, layout.antialias, (low, high), *settings, metrics, findings, max_delay)
        return replace(controller, metadata=info)
