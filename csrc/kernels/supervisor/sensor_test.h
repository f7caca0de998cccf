/* ---- The sensor test ----
 * An input whose extremes stop changing from window to window gets growing pulses, which are added to the command.
 * The extremes of a live sensor change at one of them, whatever else it measures. One that misses them all trips. */

VB_INLINE vb_i32 vb_get_range(const vb_i32 *v, int i) { return vb_scale_distance(v[VB_W_MAXIMUM] - v[VB_W_MINIMUM], i); }

VB_INLINE vb_i32 vb_get_change(const vb_i32 *v, int i)
{
    const vb_i32 upper = vb_get_magnitude(v[VB_W_MAXIMUM] - v[VB_W_LAST_MAXIMUM]);
    return vb_scale_distance(upper + vb_get_magnitude(v[VB_W_MINIMUM] - v[VB_W_LAST_MINIMUM]), i);
}

VB_INLINE int vb_has_pulse(const vb_i32 *w)
{
    vb_i32 pulses = 0;
    int i;
    VB_UNROLL
    for (i = 0; i < VB_INPUTS; ++i) pulses |= VB_INPUT_WORDS(w, i)[VB_W_PULSE];
    return pulses != 0;
}

/* Opens the loop at a pure tone that is new and large. As hum, it could drive a mode that no sensor shows. */
static void vb_check_for_hum(vb_i32 *w)
{
    const vb_i32 accepted = vb_get_larger(w[VB_W_THRESHOLD] >> 1, w[VB_W_ACCEPTED_TONE]);
    int i;
    if (!w[VB_W_APPLIED_GAIN] || !w[VB_W_RESUME_GAIN]) return;
    for (i = 0; i < VB_INPUTS; ++i) {
        const vb_i32 *const v = VB_INPUT_WORDS(w, i), range = vb_get_range(v, i);
        if (vb_get_change(v, i) >= range >> VB_TONE_SHIFT || range >= VB_TESTABLE_RANGE) continue;
        if (range > accepted && v[VB_W_ACTIVITY] > range >> 4) {
            w[VB_W_RESUME_LIMIT] = w[VB_W_NOMINAL_END] = 0;
            w[VB_W_IS_FAST_RESUME] = 1;
        }
        w[VB_W_ACCEPTED_TONE] = vb_get_larger(w[VB_W_ACCEPTED_TONE], vb_multiply_eighths(range, 10));
    }
}

/* Returns the change that answers a pulse. It is near the input's noise, so that the pulses can start small. */
VB_INLINE vb_i32 vb_get_detection_level(const vb_i32 *v)
{
    return vb_get_smaller(v[VB_W_ACTIVITY] >> VB_STEADY_SHIFT, vb_get_larger(4 * v[VB_W_RESIDUAL], VB_MIN_DETECTION));
}

VB_INLINE vb_i32 vb_get_largest_closed_pulse(const vb_i32 *v) { return 2 * vb_get_larger(v[VB_W_ACTIVITY], VB_MIN_RESPONSE); }

/* Ends a window in which input i was steady. Its pulses run only once it has stopped ringing down. Feedback could
 * cancel them, so the last two are larger and have the loop open. */
static void vb_advance_pulses(vb_i32 *w, int i, vb_i32 range, vb_i32 change)
{
    vb_i32 *const v = VB_INPUT_WORDS(w, i);
    const vb_i32 largest = vb_get_largest_closed_pulse(v);
    vb_i32 size;
    if (!v[VB_W_STEADY_WINDOWS] || vb_multiply_eighths(range, 9) < v[VB_W_STEADY_RANGE]) {
        v[VB_W_STEADY_WINDOWS] = v[VB_W_RESIDUAL] = v[VB_W_PULSE] = 0;
        v[VB_W_STEADY_RANGE] = range;
    }
    v[VB_W_STEADY_WINDOWS] = vb_get_smaller(v[VB_W_STEADY_WINDOWS] + 1, VB_PULSE_STEADY_WINDOWS);
    size = vb_get_magnitude(v[VB_W_PULSE]);
    if (!size) {
        v[VB_W_RESIDUAL] = vb_get_larger(v[VB_W_RESIDUAL], change);
    } else if (size > vb_multiply_eighths(largest, 12)) {
        const int is_railed = vb_scale_distance(v[VB_W_MAXIMUM] + v[VB_W_MINIMUM], i) >= VB_TRIP_UNITS;
        vb_latch_trip(w, is_railed ? VB_CAUSE_SENSOR_RAILED : range ? VB_CAUSE_SENSOR_LOOSE : VB_CAUSE_SENSOR_STUCK);
    } else {
        size = size < largest ? vb_get_smaller(4 * size, largest) : vb_multiply_eighths(size, 10);
        v[VB_W_PULSE] = v[VB_W_PULSE] > 0 ? -size : size;
    }
}

/* Ends a window for input i. */
VB_INLINE void vb_test_sensor(vb_i32 *w, int i)
{
    vb_i32 *const v = VB_INPUT_WORDS(w, i);
    const vb_i32 range = vb_get_range(v, i), change = vb_get_change(v, i), steady_level = v[VB_W_ACTIVITY] >> VB_STEADY_SHIFT;
    const int is_drifting = v[VB_W_STEADY_WINDOWS] && !v[VB_W_PULSE] && vb_get_magnitude(range - v[VB_W_STEADY_RANGE]) > steady_level;
    const int is_testable = range < VB_TESTABLE_RANGE && !is_drifting;
    if (change >= (v[VB_W_PULSE] ? vb_get_detection_level(v) : steady_level) || !is_testable || v[VB_W_ACTIVITY] <= VB_MIN_ACTIVITY) {
        const vb_i32 activity = vb_get_larger(change, v[VB_W_PULSE] ? 0 : vb_multiply_eighths(v[VB_W_ACTIVITY], 6));
        const vb_i32 largest = vb_get_smaller(vb_get_larger(w[VB_W_THRESHOLD] >> 1, VB_MIN_RESPONSE), vb_max_responses[i]);
        /* With no ramp, the first change is from init. */
        v[VB_W_ACTIVITY] = w[VB_W_AGE] || !w[VB_W_APPLIED_GAIN] ? vb_get_smaller(activity, largest) : 0;
        v[VB_W_STEADY_WINDOWS] = v[VB_W_PULSE] = 0;
    }
    if (!w[VB_W_APPLIED_GAIN]) /* a sensor that is quiet before the ramp is tested too */
        v[VB_W_ACTIVITY] = vb_get_larger(v[VB_W_ACTIVITY], vb_get_smaller(vb_max_responses[i], VB_MIN_RESPONSE));
    if (vb_get_smaller(change, range) < v[VB_W_ACTIVITY] >> VB_STEADY_SHIFT && v[VB_W_ACTIVITY] > VB_MIN_ACTIVITY && is_testable)
        vb_advance_pulses(w, i, range, change);
}

/* Ends a window, and returns whether a suspect input keeps the loop open in the next. */
VB_INLINE int vb_advance_sensor_tests(vb_i32 *w)
{
    const int is_open = !w[VB_W_APPLIED_GAIN] || w[VB_W_PHASE] != VB_CLOSED || !w[VB_W_RESUME_GAIN];
    int i, is_suspect = 0, may_start = w[VB_W_APPLIED_GAIN] && !vb_has_pulse(w); /* two inputs' pulses could cancel */
    for (i = 0; i < VB_INPUTS; ++i) {
        vb_i32 *const v = VB_INPUT_WORDS(w, i);
        vb_test_sensor(w, i);
        if (!v[VB_W_STEADY_WINDOWS]) continue;
        if (may_start && v[VB_W_STEADY_WINDOWS] >= VB_PULSE_STEADY_WINDOWS) v[VB_W_PULSE] = 4 * vb_get_detection_level(v), may_start = 0;
        is_suspect |= is_open || vb_get_magnitude(v[VB_W_PULSE]) > vb_get_largest_closed_pulse(v);
    }
    w[VB_W_ACCEPTED_TONE] -= w[VB_W_ACCEPTED_TONE] >> VB_TONE_DECAY_SHIFT;
    return is_suspect;
}
