/* ---- The supervisor's step ----
 * A window is nominal if it starts with the loop closed at a gain of 1, and with no pulse, excitation or changing
 * parameter. A sample of it that is within all limits takes a short path, which only tracks the inputs' extremes and
 * leaves the law's command as it is. Every other sample takes the general step. */

VB_INLINE int vb_has_nominal_window(const vb_i32 *w) { return (vb_u32)w[VB_W_SAMPLE_INDEX] < (vb_u32)w[VB_W_NOMINAL_END]; }

VB_INLINE int vb_is_within_limits(const vb_i32 *w, vb_i32 command, int j)
{
    return command > w[VB_W_LOWER_LIMIT + j] && command < w[VB_W_UPPER_LIMIT + j];
}

/* Returns 0 if input i needs the general step. Only a new extreme can pass the threshold or the trip level. */
VB_INLINE int vb_track_nominal_input(vb_i32 *w, vb_i32 x, int i)
{
    vb_i32 *const v = VB_INPUT_WORDS(w, i);
#if defined(__powerpc__) || defined(__PPC__) /* which has no conditional move */
    if (x <= v[VB_W_MAXIMUM] && x >= v[VB_W_MINIMUM]) return 1;
#endif
    v[VB_W_MAXIMUM] = vb_get_larger(v[VB_W_MAXIMUM], x);
    v[VB_W_MINIMUM] = vb_get_smaller(v[VB_W_MINIMUM], x);
    return vb_get_magnitude(x - v[VB_W_CENTRE]) <= v[VB_W_MAX_DEVIATION];
}

VB_INLINE void vb_restart_window(vb_i32 *w)
{
    int i;
    w[VB_W_SAMPLE_INDEX] = w[VB_W_NOMINAL_END] = w[VB_W_SATURATED_SAMPLES] = 0;
    for (i = 0; i < VB_INPUTS; ++i) {
        VB_INPUT_WORDS(w, i)[VB_W_MAXIMUM] = -VB_MAX_INPUT_WORD;
        VB_INPUT_WORDS(w, i)[VB_W_MINIMUM] = VB_MAX_INPUT_WORD;
    }
}

#define VB_MONITORED_COUNT ((int)(sizeof vb_monitored_inputs / sizeof *vb_monitored_inputs))

/* Admits the short path, up to the check for hum, if the window that starts is nominal. */
VB_INLINE void vb_admit_short_path(vb_i32 *w)
{
    vb_i32 max_level = w[VB_W_THRESHOLD], is_busy = w[VB_W_PHASE] | w[VB_W_CAUSE] | w[VB_W_IS_TUNING] | vb_has_pulse(w);
    int i;
    for (i = 0; i < VB_MONITORED_COUNT; ++i) max_level = vb_get_smaller(max_level, w[VB_W_TRIP_LEVEL + i]);
    for (i = 0; i < VB_INPUTS; ++i) {
        const vb_i64 deviation = (vb_i64)max_level * vb_inverse_weights[i] >> 16;
        VB_INPUT_WORDS(w, i)[VB_W_MAX_DEVIATION] = deviation < 2 * VB_MAX_INPUT_WORD ? (vb_i32)deviation : 2 * VB_MAX_INPUT_WORD;
    }
    for (i = 0; i < VB_OUTPUTS; ++i) is_busy |= w[VB_W_EXCITATION + i];
    if (!is_busy && w[VB_W_GAIN] == VB_UNIT_GAIN && w[VB_W_APPLIED_GAIN] == VB_UNIT_GAIN && w[VB_W_RESUME_GAIN] == VB_UNIT_GAIN &&
        w[VB_W_RESUME_LIMIT] == VB_UNIT_GAIN)
        w[VB_W_NOMINAL_END] = VB_MAINS_SAMPLES - 1;
}

/* The level is the inputs' largest amplitude in a window, taken from their centres so that offset and drift do not count. */
VB_NOINLINE void vb_end_window(vb_i32 *w)
{
    vb_i32 level = 0, range = 0;
    int i;
    for (i = 0; i < VB_INPUTS; ++i) {
        const vb_i32 *const v = VB_INPUT_WORDS(w, i);
        const vb_i32 distance = vb_get_larger(v[VB_W_MAXIMUM] - v[VB_W_CENTRE], v[VB_W_CENTRE] - v[VB_W_MINIMUM]);
        level = vb_get_larger(level, vb_scale_distance(distance, i));
        if (!w[VB_W_APPLIED_GAIN]) range = vb_get_larger(range, vb_get_range(v, i));
    }
    vb_advance_stability_test(w, level, range >> 1);
    if (vb_advance_sensor_tests(w)) w[VB_W_RESUME_LIMIT] = w[VB_W_IS_FAST_RESUME] = 0;
    else w[VB_W_RESUME_LIMIT] = vb_get_gain_limit(w);
    for (i = 0; i < VB_INPUTS; ++i) {
        vb_i32 *const v = VB_INPUT_WORDS(w, i);
        const vb_i32 middle = (v[VB_W_MAXIMUM] + v[VB_W_MINIMUM]) >> 1;
        v[VB_W_CENTRE] = w[VB_W_AGE] | w[VB_W_APPLIED_GAIN] ? v[VB_W_CENTRE] + ((middle - v[VB_W_CENTRE]) >> VB_CENTRE_SHIFT) : middle;
        v[VB_W_LAST_MAXIMUM] = v[VB_W_MAXIMUM];
        v[VB_W_LAST_MINIMUM] = v[VB_W_MINIMUM];
    }
    w[VB_W_AGE] = vb_get_smaller(w[VB_W_AGE] + 1, VB_STARTUP_WINDOWS);
    vb_restart_window(w);
    vb_admit_short_path(w);
}

/* Ramps both gains. While the applied gain is zero no test runs. */
VB_INLINE void vb_update_gains(vb_i32 *w)
{
    const vb_i32 resume_gain = w[VB_W_RESUME_GAIN] + (w[VB_W_IS_FAST_RESUME] ? VB_FAST_RESUME_STEP : VB_RESUME_STEP);
    int i;
    if (!w[VB_W_ENABLED] || w[VB_W_CAUSE] || (!w[VB_W_APPLIED_GAIN] && w[VB_W_AGE] < VB_STARTUP_WINDOWS)) {
        w[VB_W_APPLIED_GAIN] = 0;
    } else if (w[VB_W_APPLIED_GAIN] != w[VB_W_GAIN]) {
        const vb_i32 step = vb_get_ramp_step(w, VB_UNIT_GAIN);
        w[VB_W_APPLIED_GAIN] += vb_limit(w[VB_W_GAIN] - w[VB_W_APPLIED_GAIN], -step, step);
    }
    w[VB_W_RESUME_GAIN] = w[VB_W_PHASE] == VB_CLOSED ? vb_get_smaller(resume_gain, w[VB_W_RESUME_LIMIT]) : 0;
    if (w[VB_W_APPLIED_GAIN]) return;
    w[VB_W_RESUME_GAIN] = w[VB_W_RESUME_LIMIT];
    w[VB_W_PHASE] = VB_CLOSED;
    w[VB_W_NOMINAL_END] = w[VB_W_FAULT_COUNT] = w[VB_W_CLOSED_WINDOWS] = w[VB_W_SATURATED_WINDOWS] = w[VB_W_ACCEPTED_TONE] = 0;
    for (i = 0; i < VB_INPUTS; ++i) VB_INPUT_WORDS(w, i)[VB_W_PULSE] = 0;
}

/* Advances the window and the tests by one sample. */
VB_INLINE void vb_update_state(vb_i32 *w, const vb_i32 *x, vb_i32 amplitude, int is_crossing)
{
    int i;
    for (i = 0; i < VB_INPUTS; ++i) {
        vb_i32 *const v = VB_INPUT_WORDS(w, i);
        if (x[i] > v[VB_W_MAXIMUM]) v[VB_W_MAXIMUM] = x[i];
        if (x[i] < v[VB_W_MINIMUM]) v[VB_W_MINIMUM] = x[i];
    }
    if (vb_is_calibrating(w) && w[VB_W_APPLIED_GAIN])
        w[VB_W_THRESHOLD] = vb_get_larger(w[VB_W_THRESHOLD], vb_limit(vb_multiply_eighths(amplitude, VB_MARGIN_EIGHTHS), VB_THRESHOLD_FLOOR, VB_MAX_LEVEL));
    if (w[VB_W_PHASE] == VB_HOLDING) vb_advance_hold(w, amplitude);
    w[VB_W_SAMPLE_INDEX] += 1;
    if (is_crossing) {
        vb_handle_crossing(w, amplitude);
        vb_restart_window(w);
    }
    if (w[VB_W_SAMPLE_INDEX] == VB_MAINS_SAMPLES) {
        if (w[VB_W_NOMINAL_END]) w[VB_W_NOMINAL_END] = VB_WINDOW_SAMPLES - 1;
        vb_check_for_hum(w);
    }
    if (w[VB_W_SAMPLE_INDEX] >= VB_WINDOW_SAMPLES) vb_end_window(w);
    vb_update_gains(w);
}

/* Returns output j: the law's command times `gain`, plus any test pulse and the excitation, within the limits. */
VB_INLINE vb_i32 vb_compute_command(const vb_i32 *w, vb_i32 command, vb_i32 gain, int has_pulse, int j)
{
    const vb_i32 low = w[VB_W_LOWER_LIMIT + j], high = w[VB_W_UPPER_LIMIT + j];
    vb_i64 sum;
    int i;
    if (gain == VB_UNIT_GAIN && !has_pulse && !w[VB_W_EXCITATION + j]) return vb_limit(command, low, high);
    sum = ((vb_i64)command * gain + VB_UNIT_GAIN / 2) >> 29;
    if (VB_UNLIKELY(has_pulse))
        for (i = 0; i < VB_INPUTS; ++i) sum += (vb_i64)VB_INPUT_WORDS(w, i)[VB_W_PULSE] * vb_pulse_weights[i * VB_OUTPUTS + j] >> 16;
    if (!w[VB_W_CAUSE]) sum += w[VB_W_EXCITATION + j];
    return vb_limit(vb_saturate32(sum), low, high);
}

/* Replaces the law's `commands` by the final ones, and returns the supervisor's flags. `next` is `w` itself, or null. */
VB_INLINE int vb_step_supervisor(const vb_i32 *w, vb_i32 *next, const vb_i32 *x, vb_i32 *commands, int input_flags)
{
    vb_i32 amplitude = 0, gain = (vb_i32)((vb_i64)w[VB_W_APPLIED_GAIN] * w[VB_W_RESUME_GAIN] >> 29);
    int i, flags = 0, is_crossing, has_pulse, is_saturated = 0, exceeds_trip_level = 0;
    for (i = 0; i < VB_MONITORED_COUNT; ++i) {
        const int input = (int)vb_monitored_inputs[i];
        const vb_i32 distance = vb_scale_distance(x[input] - VB_INPUT_WORDS(w, input)[VB_W_CENTRE], input);
        amplitude = vb_get_larger(amplitude, distance);
        if (distance > w[VB_W_TRIP_LEVEL + i]) exceeds_trip_level = 1;
    }
    is_crossing = vb_detect_crossing(w, amplitude);
    if (VB_FEEDTHROUGH && is_crossing) gain = 0; /* else the command does not hold this sample yet */
    for (i = 0; gain && i < VB_OUTPUTS; ++i) {
        if (vb_is_within_limits(w, commands[i], i) && w[VB_W_RESUME_LIMIT] != VB_LOW_GAIN) continue;
        if (commands[i] <= vb_law_low[i] || commands[i] >= vb_law_high[i]) flags = VB_LIMITED;
        if (vb_is_saturated(w, commands[i], i)) is_saturated = 1;
    }
#if VB_MODE_COUNT
    if (w[VB_W_IS_TUNING]) vb_apply_mode_gains(w, next, commands);
#endif
    has_pulse = w[VB_W_SAMPLE_INDEX] < VB_PULSE_SAMPLES && w[VB_W_APPLIED_GAIN] && vb_has_pulse(w);
    for (i = 0; i < VB_OUTPUTS; ++i) {
        commands[i] = vb_compute_command(w, commands[i], gain, has_pulse, i);
        if (!vb_is_within_limits(w, commands[i], i) && (gain || (w[VB_W_EXCITATION + i] && !w[VB_W_CAUSE]))) flags = VB_LIMITED;
    }
    if (!next) return flags;
    if (next[VB_W_APPLIED_GAIN] && next[VB_W_SAMPLE_INDEX] >= 0) {
        if (input_flags & VB_INPUT_INVALID) vb_latch_trip(next, VB_CAUSE_SENSOR_INVALID);
        if (exceeds_trip_level) vb_latch_trip(next, VB_CAUSE_TRIP_LEVEL);
        next[VB_W_SATURATED_SAMPLES] += is_saturated;
    }
    vb_update_state(next, x, amplitude, is_crossing);
    if (next[VB_W_IS_TUNING]) vb_ramp_parameters(next);
    return next[VB_W_CAUSE] ? flags | VB_TRIPPED | (int)next[VB_W_CAUSE] << VB_TRIP_CAUSE_SHIFT : flags;
}

void vb_enable(vb_state *s, int on)
{
    s->supervisor[VB_W_ENABLED] = on != 0;
    if (!on) s->supervisor[VB_W_APPLIED_GAIN] = s->supervisor[VB_W_NOMINAL_END] = 0;
}

void vb_enable_at_once(vb_state *s)
{
    vb_enable(s, 1);
    if (!s->supervisor[VB_W_CAUSE]) s->supervisor[VB_W_APPLIED_GAIN] = s->supervisor[VB_W_GAIN];
}

int vb_set_gain(vb_state *s, double gain)
{
    const double requested = vb_is_finite(&gain) ? gain : -1.0;
    const double clamped = requested < 0 ? 0 : requested > VB_MAX_GAIN ? VB_MAX_GAIN : requested;
    s->supervisor[VB_W_GAIN] = (vb_i32)(clamped * VB_UNIT_GAIN);
    if (s->supervisor[VB_W_GAIN] != VB_UNIT_GAIN) s->supervisor[VB_W_NOMINAL_END] = 0;
    return clamped == requested ? 0 : VB_PARAMETER_CLAMPED;
}

void vb_reset(vb_state *s) { s->supervisor[VB_W_CAUSE] = 0; }
