"""The program of a tone canceller, in the form of internal model control.

It subtracts the model's response to the applied command from the measurements, which leaves the disturbance. That
is the trackers' only input, so neither saturation nor the supervisor's gain can wind them up.
"""

import numpy as np

from vibroc.codegen.ir.parameters import Parameter
from vibroc.codegen.ir.program import Ref
from vibroc.codegen.model.adaptive_info import ToneLaw
from vibroc.core.signals import Array
from vibroc.sim.adaptive import filters
from vibroc.sim.adaptive.frame import ControllerFrame
from vibroc.sim.adaptive.tone_search import add_frequency_tracking
from vibroc.sim.adaptive.tone_sources import OrderSource
from vibroc.sim.adaptive.tone_trackers import SIGNAL_LIMIT, Trackers

STEP_SIZE = Parameter("step_size", 1.0, 0.0, 2.0, description="the bandwidth of the trackers, relative to the design's")
LEAKAGE = Parameter("leakage", 0.0, 0.0, 1.0, description="the fraction of each tone that is left", is_ramped=True)


def add_tone_canceller(
    frame: ControllerFrame, law: ToneLaw, tone_count: int, source: OrderSource | None, trip: Array
) -> Ref:
    """Return the scaled command."""
    builder, plants, previous_command = frame.builder, frame.plants, frame.previous_command
    # Neither a measurement within the trip level nor the response to a tone at the command limit saturates a tracker.
    level = max(float(np.max(trip / plants.measurement_scale)), 1.0)
    terms = []
    if law.filters.damper:
        builder.layer = "damper"
        damping = filters.add_filter(builder, law.filters.damper, frame.measured)
        previous_command = builder.add_linear([(1.0, previous_command), (-1.0, builder.add_delay(damping, 1))])
        terms.append((1.0, damping))
    builder.layer = "internal model"
    response = filters.add_filter(builder, filters.advance_system(law.filters.model), previous_command)
    disturbance = builder.add_linear([(1 / level, frame.measured), (-1 / level, response)], bound=4 * SIGNAL_LIMIT)
    builder.layer = "band-pass"
    disturbance = filters.add_filter(builder, law.filters.bandpass, disturbance)
    if source:
        positions = source.add_positions(builder, law.schedule, law.band, plants.nominal.dt)
        trackers = Trackers(builder, law.schedule, positions, disturbance, STEP_SIZE)
        trackers.advance_phasors()
    else:
        trackers = add_frequency_tracking(builder, law.schedule, tone_count, disturbance, STEP_SIZE)[0]
    cancelling = trackers.add_cancelling_signal()
    # This equals a leak of that fraction of the bandwidth in the equivalent integrator.
    leaked = builder.add_scale(cancelling, [LEAKAGE])
    cancelling = builder.add_linear([(level, cancelling), (-level, leaked)], bound=SIGNAL_LIMIT * level)
    builder.layer = "equaliser"
    command = builder.add_linear([*terms, (1.0, filters.add_filter(builder, law.filters.equaliser, cancelling))])
    return frame.scale_into_limits(command) if command.size > 1 else command
