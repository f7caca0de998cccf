"""The safety supervisor's constants. Each is also a macro of the generated C. docs/supervisor.md gives the reasons."""

from vibroc.codegen.ir import supervision

TRIP_UNITS = supervision.TRIP_UNITS
UNIT_GAIN = supervision.UNIT_GAIN
MAX_LEVEL = 2 * supervision.MAX_INPUT
STARTUP_WINDOWS = 4  # measured after init, before the gain may ramp up
RESUME_WINDOWS = 6  # in which the gain returns after a pause. A crossing within them counts twice
CENTRE_SHIFT = 2  # an input's centre moves 1/4 of the way in each window, so a slower vibration hardly moves it

# The threshold.
MIN_THRESHOLD = TRIP_UNITS >> 10
MARGIN_EIGHTHS = 13  # the threshold, in eighths of a level that was measured with the loop open
OPEN_DECAY_SHIFT = 4  # it loses 1/16 in each window while the gain is zero
HOLD_WINDOWS = 1024  # and once the level has stayed below half of it for this long,
DECAY_SHIFT = 11  # it loses 1/2048 in each window

# The stability test. The first four are the values of the state's `phase`.
CLOSED, HOLDING, SETTLING, OBSERVING = range(4)
TRIP_COUNT = 7  # with this fault count, a pause trips once the level has fallen
EXPIRY_WINDOWS = 128  # the fault count restarts at a crossing if the expiry counter has reached this
EXPIRY_DECREMENT = 16  # of that counter, in each window above half the threshold. Any other window adds 1
MIN_QUIET_WINDOWS = 3  # that end a pause
MAX_QUIET_WINDOWS = 128
BLOCK_WINDOWS = 4  # times the fault count plus 1: a pause ends when the level has not fallen between two such blocks
RISE_EIGHTHS = 10  # of the peak in a pause's first window: a later amplitude above it is a disturbance
IMPACT_RATIO = 4  # to the threshold, of an impact
JUMP_EIGHTHS = 20  # of the previous level: also an impact, after RESUME_WINDOWS times the fault count plus 1

# The saturation test.
SATURATION_WINDOWS = 6  # consecutive saturated windows that start it
PATTERN = 0b1101100010  # from its lowest bit, for two windows each: 1 is the full gain, and 0 is LOW_GAIN
PATTERN_LENGTH = 10
LOW_GAIN = UNIT_GAIN // 8
HOLD_OFF_WINDOWS = 128  # after a test that found an overload

# The sensor test.
STEADY_SHIFT = 3  # an input is steady while its extremes change by less than 1/8 of what they did
PULSE_STEADY_WINDOWS = 8  # steady windows before the first test pulse
MIN_ACTIVITY = TRIP_UNITS >> 12  # of an input that can be tested
MIN_DETECTION = TRIP_UNITS >> 20  # the smallest change that answers a pulse
MIN_RESPONSE = TRIP_UNITS // 96  # the last pulses are sized for twice this or more, which a coarse converter resolves
TONE_SHIFT = 7  # the extremes of a pure tone repeat to 1/128 of its range
TONE_DECAY_SHIFT = 12  # the accepted tone loses 1/4096 in each window
