"""The safety supervisor of a quantised controller: its step, and all that other modules need to know of it.

Its state is the last words of the program's flat state. csrc/kernels/supervisor/ is the same in C. The C
also has a short path for nominal steps, which gives the same bits; this module only maintains the words that admit it.
"""

from collections.abc import Mapping

import numpy as np

from vibroc.codegen.formats.registry import get_format
from vibroc.codegen.ir.program import DTYPES, INPUT_INVALID, Program
from vibroc.codegen.ir.supervision import (
    FLOAT_FRACTION_BITS,
    LIMITED,
    MAX_INPUT_WORD,
    TRIP_CAUSE_SHIFT,
    TRIP_CAUSES,
    TRIPPED,
    UNIT_GAIN,
    TripCause,
)
from vibroc.codegen.supervision import constants as c
from vibroc.codegen.supervision import sensor_test, stability_test
from vibroc.codegen.supervision.mode_gains import apply_mode_gains
from vibroc.codegen.supervision.parameters import (
    compute_ramp_step,
    draw_parameter_words,
    ramp_parameters,
    set_parameter,
)
from vibroc.codegen.supervision.state import (
    Settings,
    State,
    compute_settings,
    convert_to_words,
    multiply_eighths,
    scale_distances,
)
from vibroc.core.signals import Array

STATE_FIELD = "supervisor"  # the int32 array in the C state struct


def get_state_names(program: Program) -> list[str]:
    """Return the name of each int32 word that the supervisor appends to the flat state: none if it does not act."""
    if not (program.supervisor and program.has_supervisor):
        return []
    targets = [
        f"the target of {p.name}" for p in program.all_parameters[len(program.all_parameters) - program.target_count :]
    ]
    return [*program.supervisor.state_names, *(parameter.name for parameter in program.all_parameters), *targets]


def _view_state(program: Program, state: Array) -> State:
    return State(program, np.atleast_2d(state)[:, -len(program.supervisor_words) :])


def get_trip_cause(program: Program, state: Array) -> str | None:
    """Return the value of `TRIP_CAUSES` that is latched in the flat `state`, or None."""
    return TRIP_CAUSES.get(int(_view_state(program, state).cause[0])) if program.has_supervisor else None


def get_startup_samples(program: Program) -> int:
    """Return the samples after init for which an enabled controller's command stays zero."""
    return c.STARTUP_WINDOWS * program.supervisor.window_samples if program.supervisor else 0


def get_ramp_samples(program: Program) -> int:
    """Return the samples in which the applied gain changes by 1."""
    if program.has_supervisor:
        return int(_view_state(program, program.supervisor_words).ramp_time[0, 0])
    return program.supervisor.ramp_samples if program.supervisor else 0


def get_max_gain(program: Program) -> float:
    assert program.supervisor is not None
    return float(program.supervisor.max_gain)


def describe_supervisor(program: Program) -> str:
    """Return a paragraph of plain text for a header or a README. It holds no signal name."""
    assert program.supervisor is not None
    startup_seconds, ramp_seconds = get_startup_samples(program) * program.dt, get_ramp_samples(program) * program.dt
    return (
        f"The controller starts disabled. Once enabled, and {startup_seconds:.3g} s after init at the earliest, its "
        f"gain ramps up in {ramp_seconds:.3g} s. The safety supervisor trips on an unstable loop, on a stuck, railed "
        "or loose sensor, on a NaN, and above the parameter trip_level. The command is then zero until a reset. "
        "To test for faults, it opens the loop at a new vibration peak, lowers the gain in lasting saturation, and "
        "adds small pulses to the command while a measurement is steady."
    )


def apply_controls(
    program: Program, state: Array, enable: Array | bool, gain: Array | float, reset: Array | bool
) -> Array:
    """Return the flat state, or a batch of them, after the C's enable, set_gain and, where `reset` holds, reset."""
    state = state.copy()
    s, is_enabled = _view_state(program, state), np.asarray(enable, bool)
    requested_gain = np.clip(np.where(np.isfinite(gain), gain, 0), 0, get_max_gain(program)) * UNIT_GAIN
    s.assign(True, enabled=is_enabled, gain=requested_gain.astype(np.int64))
    s.assign(~is_enabled, applied_gain=0)
    s.assign(~is_enabled | (s.gain != UNIT_GAIN), nominal_end=0)
    s.assign(np.asarray(reset, bool), cause=0)
    return state


def set_parameters(program: Program, state: Array, values: Mapping[int, Array | float], at_once: bool = False) -> Array:
    """Return the flat state, or a batch of them, after the C's setters. The keys index `program.all_parameters`."""
    state = state.copy()
    for index, value in values.items():
        set_parameter(program, _view_state(program, state), index, value, at_once)
    return state


def disable_monitoring(program: Program, state: Array) -> Array:
    """Return a state that neither pauses nor trips, as its first window never starts: for measuring accuracy."""
    state = state.copy()
    if program.has_supervisor:
        _view_state(program, state).assign(True, sample_index=-(2**31))
    return state


def draw_stress_state(program: Program, random: np.random.Generator) -> Array:
    """Return words for any phase of each test, close to the end of a window or of a period of mains hum."""
    words = (c.MAX_LEVEL * 10 ** random.uniform(-4, 0, len(get_state_names(program)))).astype(np.int64)
    s, settings = _view_state(program, words), compute_settings(program)

    def choose(*values: int) -> int:
        return int(random.choice(values))

    def draw_gain() -> int:
        return choose(UNIT_GAIN, int(random.integers(2 * UNIT_GAIN)))

    enabled, cause = choose(0, 1, 1, 1, 1), choose(0, 0, 0, 0, choose(*TripCause))
    s.assign(True, minimum=-s.minimum, centre=s.centre >> 4)
    s.assign(
        True,
        last_maximum=s.maximum + (s.last_maximum >> choose(0, 12, 31)),
        last_minimum=s.minimum - (s.last_minimum >> choose(0, 12, 31)),
        sample_index=max(0, choose(settings.window_samples, settings.mains_samples) - choose(1, 1, 2, 5)),
        nominal_end=0,
        enabled=enabled,
        cause=cause,
        gain=draw_gain(),
        applied_gain=draw_gain() if enabled and not cause else 0,
        resume_gain=choose(0, int(random.integers(UNIT_GAIN)), UNIT_GAIN),
        resume_limit=choose(0, c.LOW_GAIN, UNIT_GAIN, UNIT_GAIN),
        is_fast_resume=choose(0, 1),
        age=choose(0, c.STARTUP_WINDOWS - 1, c.STARTUP_WINDOWS, c.STARTUP_WINDOWS),
        phase=choose(c.CLOSED, c.CLOSED, c.HOLDING, c.SETTLING, c.OBSERVING),
        fault_count=int(random.integers(c.TRIP_COUNT + 1)),
        expiry_counter=choose(0, c.EXPIRY_WINDOWS - 1, c.EXPIRY_WINDOWS, c.HOLD_WINDOWS),
        closed_windows=choose(0, 1, c.RESUME_WINDOWS, 3 * c.RESUME_WINDOWS, c.HOLD_WINDOWS),
        quiet_windows=choose(0, c.MIN_QUIET_WINDOWS - 1, int(random.integers(c.MAX_QUIET_WINDOWS)), c.HOLD_WINDOWS - 1),
        required_windows=choose(c.MIN_QUIET_WINDOWS, c.MAX_QUIET_WINDOWS),
        block_windows=choose(0, c.BLOCK_WINDOWS * (c.TRIP_COUNT + 1)),
        saturated_samples=int(random.integers(settings.window_samples)),
        saturated_windows=int(random.integers(-2, c.SATURATION_WINDOWS + 2 * c.PATTERN_LENGTH)),
        saturation_reference=int(random.integers(settings.window_samples)),
        steady_windows=random.integers(c.PULSE_STEADY_WINDOWS + 1, size=s.pulse.shape),
        activity=s.activity >> 4,
        residual=s.residual >> 8,
        pulse=s.pulse // 8 * random.integers(-1, 2, s.pulse.shape),
    )
    draw_parameter_words(program, s, random)
    return words


def _restart_window(s: State, mask: Array) -> None:
    s.assign(mask, sample_index=0, nominal_end=0, saturated_samples=0, maximum=-MAX_INPUT_WORD, minimum=MAX_INPUT_WORD)


def _end_window(s: State, mask: Array, settings: Settings) -> None:
    """Advance each test by one window, and admit the short path if the next one is nominal."""
    level = scale_distances(settings, np.maximum(s.maximum - s.centre, s.centre - s.minimum)).max(axis=0)
    half_range = scale_distances(settings, s.maximum - s.minimum).max(axis=0) >> 1
    stability_test.advance_test(s, mask, settings, level, half_range)
    is_suspect = sensor_test.advance_tests(s, mask, settings)
    s.assign(mask, resume_limit=np.where(is_suspect, 0, stability_test.get_gain_limit(s)))
    s.assign(mask & is_suspect, is_fast_resume=0)
    middle, is_first = s.maximum + s.minimum >> 1, (s.age == 0) & (s.applied_gain == 0)
    s.assign(mask, centre=np.where(is_first, middle, s.centre + (middle - s.centre >> c.CENTRE_SHIFT)))
    s.assign(mask, last_maximum=s.maximum, last_minimum=s.minimum)
    s.assign(mask, age=np.minimum(s.age + 1, c.STARTUP_WINDOWS))
    _restart_window(s, mask)

    max_level = np.minimum(s.threshold, s.trip_level.min(axis=0))
    s.assign(mask, max_deviation=np.minimum(max_level * settings.inverse_weights[:, None] >> 16, 2 * MAX_INPUT_WORD))
    is_nominal = (np.array([s.gain, s.applied_gain, s.resume_gain, s.resume_limit]) == UNIT_GAIN).all(axis=0)
    is_nominal &= ~np.vstack([s.phase, s.cause, s.is_tuning, s.pulse, s.excitation]).any(axis=0)
    s.assign(mask & is_nominal, nominal_end=settings.mains_samples - 1)


def _update_gains(s: State, settings: Settings) -> None:
    """Ramp both gains. While the applied gain is zero no test runs."""
    may_act = (s.enabled != 0) & (s.cause == 0) & ((s.applied_gain != 0) | (s.age >= c.STARTUP_WINDOWS))
    ramp_step = compute_ramp_step(s, UNIT_GAIN)
    ramped_gain = s.applied_gain + np.clip(s.gain - s.applied_gain, -ramp_step, ramp_step)
    resume_gain = s.resume_gain + np.where(s.is_fast_resume != 0, settings.fast_resume_step, settings.resume_step)
    s.assign(True, applied_gain=np.where(may_act, ramped_gain, 0))
    s.assign(True, resume_gain=np.where(s.phase == c.CLOSED, np.minimum(resume_gain, s.resume_limit), 0))
    if (is_off := s.applied_gain == 0).any():
        s.assign(is_off, resume_gain=s.resume_limit, nominal_end=0, phase=c.CLOSED, fault_count=0)
        s.assign(is_off, closed_windows=0, saturated_windows=0, accepted_tone=0, pulse=0)


def _update_state(s: State, settings: Settings, x: Array, amplitude: Array, is_crossing: Array) -> None:
    """Advance the window and the tests by one sample."""
    s.assign(True, maximum=np.maximum(s.maximum, x), minimum=np.minimum(s.minimum, x))
    initial_threshold = np.clip(multiply_eighths(amplitude, c.MARGIN_EIGHTHS), settings.threshold_floor, c.MAX_LEVEL)
    is_calibrating = (s.applied_gain != 0) & stability_test.is_calibrating(s, settings)
    s.assign(is_calibrating, threshold=np.maximum(s.threshold, initial_threshold))
    if (is_holding := s.phase == c.HOLDING).any():
        stability_test.advance_hold(s, is_holding, settings, amplitude)
    s.assign(True, sample_index=s.sample_index + 1)
    if is_crossing.any():
        stability_test.handle_crossing(s, is_crossing, amplitude)
        _restart_window(s, is_crossing)
    if (ends_mains_period := s.sample_index == settings.mains_samples).any():
        s.assign(ends_mains_period & (s.nominal_end != 0), nominal_end=settings.window_samples - 1)
        sensor_test.check_for_hum(s, ends_mains_period, settings)
    if (ends_window := s.sample_index >= settings.window_samples).any():
        _end_window(s, ends_window, settings)
    _update_gains(s, settings)


def step_supervisor(
    program: Program, words: Array, measured: Array, law_output: Array, input_flags: Array
) -> tuple[Array, Array, Array, Array]:
    """Return, for a batch of steps, the next words, the commands, the flags, and whether the law's state is reset."""
    settings, words = compute_settings(program), words.astype(np.int64)
    s, law = State(program, words), convert_to_words(program, law_output)
    x = np.clip(convert_to_words(program, measured), -MAX_INPUT_WORD, MAX_INPUT_WORD).T
    amplitudes, is_active = scale_distances(settings, x - s.centre), s.applied_gain != 0
    is_crossing = stability_test.detect_crossing(s, settings, amplitudes.max(axis=0))

    gain = np.where(is_crossing & program.feedthrough, 0, s.applied_gain * s.resume_gain >> 29)
    pulses = np.where(is_active & (s.sample_index < settings.pulse_samples), s.pulse, 0)
    command = apply_mode_gains(program, s, law) * gain[:, None] + UNIT_GAIN // 2 >> 29
    command += (pulses[:, :, None] * settings.pulse_weights[:, None] >> 16).sum(axis=0)
    excitation, low, high = np.where(s.cause == 0, s.excitation, 0).T, s.lower_limit.T, s.upper_limit.T
    command = np.clip(command + excitation, low, high)
    is_law_limited = (gain[:, None] != 0) & ((law <= settings.law_low) | (law >= settings.law_high))
    is_driven = (gain[:, None] != 0) | (excitation != 0)
    is_limited = (is_law_limited | is_driven & ((command <= low) | (command >= high))).any(axis=1)

    is_monitored = is_active & (s.sample_index >= 0)
    s.latch_trip(is_monitored & (input_flags & INPUT_INVALID != 0), TripCause.SENSOR_INVALID)
    exceeds_trip_level = (amplitudes[settings.monitored_inputs] > s.trip_level).any(axis=0)
    s.latch_trip(is_monitored & exceeds_trip_level, TripCause.TRIP_LEVEL)
    s.assign(
        is_monitored & (gain != 0) & stability_test.is_saturated(s, law.T), saturated_samples=s.saturated_samples + 1
    )
    _update_state(s, settings, x, amplitudes.max(axis=0), is_crossing)
    ramp_parameters(program, s)

    if not get_format(program).is_integer:
        command = np.ldexp(command.astype(DTYPES[program.input_type]), -FLOAT_FRACTION_BITS)
    flags = np.where(s.cause != 0, TRIPPED | s.cause << TRIP_CAUSE_SHIFT, 0) | np.where(is_limited, LIMITED, 0)
    return words, command, flags, s.applied_gain == 0
