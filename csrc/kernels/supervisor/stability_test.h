/* ---- The stability test ----
 * An amplitude above the threshold opens the loop for a pause, and adds to the fault count. If the level falls in each
 * pause, the count trips the supervisor. If it rises or persists, a disturbance drives it: the threshold moves above it
 * and the count restarts. So the threshold stays within a fixed factor of a level that was reached with the loop open. */

/* After enable_at_once nothing has been measured, so the first quarter of a window sets the threshold. */
VB_INLINE int vb_is_calibrating(const vb_i32 *w) { return !w[VB_W_AGE] && w[VB_W_SAMPLE_INDEX] <= VB_WINDOW_SAMPLES / 4; }

/* Returns whether `amplitude` is an impact, in the first window of a pause. An instability overshoots there too: by a
 * large factor if it reached the threshold soon after closing, and by any factor after the fast ramp. */
VB_INLINE int vb_is_impact(const vb_i32 *w, vb_i32 amplitude)
{
    const int is_late = w[VB_W_CLOSED_WINDOWS] >= VB_RESUME_WINDOWS * (w[VB_W_FAULT_COUNT] + 1);
    if (is_late && amplitude > vb_multiply_eighths(w[VB_W_LAST_LEVEL], VB_JUMP_EIGHTHS)) return 1;
    return amplitude > VB_IMPACT_RATIO * w[VB_W_THRESHOLD] && (w[VB_W_CLOSED_WINDOWS] || !w[VB_W_IS_FAST_RESUME]);
}

/* Returns whether `amplitude` opens the loop, or shows that a disturbance rises while it is open. */
VB_INLINE int vb_detect_crossing(const vb_i32 *w, vb_i32 amplitude)
{
    if (amplitude <= w[VB_W_THRESHOLD] || !w[VB_W_APPLIED_GAIN]) return 0;
    if (w[VB_W_PHASE] == VB_CLOSED) return w[VB_W_RESUME_GAIN] && !vb_is_calibrating(w);
    if (w[VB_W_PHASE] == VB_SETTLING) return vb_is_impact(w, amplitude);
    return w[VB_W_PHASE] == VB_OBSERVING && amplitude > vb_multiply_eighths(w[VB_W_PEAK], VB_RISE_EIGHTHS);
}

/* Starts a pause if the loop was closed. A crossing within a pause starts a hold, which lasts for a few samples.
 * The low gain of a saturation test can itself cause a crossing, which then ends that test and restarts the count. */
static void vb_handle_crossing(vb_i32 *w, vb_i32 amplitude)
{
    const int is_testing = w[VB_W_SATURATED_WINDOWS] >= VB_SATURATION_WINDOWS;
    if (w[VB_W_PHASE] == VB_CLOSED) {
        const vb_i32 count = w[VB_W_EXPIRY_COUNTER] < VB_EXPIRY_WINDOWS && !is_testing ? w[VB_W_FAULT_COUNT] : 0;
        const int increment = count && w[VB_W_CLOSED_WINDOWS] < VB_RESUME_WINDOWS ? 2 : 1;
        w[VB_W_PHASE] = VB_SETTLING;
        w[VB_W_FAULT_COUNT] = count + increment;
        w[VB_W_THRESHOLD] += increment * (w[VB_W_THRESHOLD] >> 4);
    } else {
        w[VB_W_IS_FAST_RESUME] = w[VB_W_PHASE] == VB_SETTLING;
        w[VB_W_PHASE] = VB_HOLDING;
        w[VB_W_FAULT_COUNT] = 0;
    }
    w[VB_W_PEAK] = amplitude;
    w[VB_W_AGE] = vb_get_larger(w[VB_W_AGE], 1);
    w[VB_W_SATURATED_WINDOWS] = is_testing ? -VB_HOLD_OFF_WINDOWS : vb_get_smaller(w[VB_W_SATURATED_WINDOWS], 0);
}

VB_INLINE void vb_close_loop(vb_i32 *w, vb_i32 threshold)
{
    w[VB_W_PHASE] = VB_CLOSED;
    w[VB_W_THRESHOLD] = vb_get_smaller(threshold, VB_MAX_LEVEL);
    w[VB_W_CLOSED_WINDOWS] = w[VB_W_QUIET_WINDOWS] = w[VB_W_EXPIRY_COUNTER] = 0;
}

/* Ends a hold once the amplitude has reversed, which that of a railed sensor does not. An impact gets the fast ramp.
 * A peak near the old threshold may be an instability's overshoot, so the margin is from 9/8 to 3/2. */
static void vb_advance_hold(vb_i32 *w, vb_i32 amplitude)
{
    const vb_i32 peak = w[VB_W_PEAK] = vb_get_larger(w[VB_W_PEAK], amplitude);
    if (amplitude >= peak >> 1 || w[VB_W_SAMPLE_INDEX] < VB_WINDOW_SAMPLES >> 5) return;
    w[VB_W_IS_FAST_RESUME] |= peak > VB_IMPACT_RATIO * w[VB_W_THRESHOLD];
    vb_close_loop(w, vb_multiply_eighths(peak, 12) - vb_multiply_eighths(w[VB_W_THRESHOLD], 3));
}

/* Ends a pause's first window. Each pause outlasts the cycle before it, so a periodic disturbance shows in it. */
static void vb_start_observing(vb_i32 *w, vb_i32 level)
{
    const vb_i32 cycle_windows = w[VB_W_FAULT_COUNT] > 1 ? w[VB_W_REQUIRED_WINDOWS] + w[VB_W_CLOSED_WINDOWS] : 0;
    w[VB_W_REQUIRED_WINDOWS] = vb_get_smaller(cycle_windows + VB_MIN_QUIET_WINDOWS, VB_MAX_QUIET_WINDOWS);
    w[VB_W_PHASE] = VB_OBSERVING;
    w[VB_W_PEAK] = vb_get_larger(w[VB_W_PEAK], level);
    w[VB_W_LAST_BLOCK_PEAK] = 2 * VB_MAX_LEVEL;
    w[VB_W_IS_FAST_RESUME] = w[VB_W_QUIET_WINDOWS] = w[VB_W_BLOCK_WINDOWS] = w[VB_W_BLOCK_PEAK] = 0;
}

/* Ends a later window of a pause, which lasts until the level has fallen or has stopped falling. */
static void vb_observe_pause(vb_i32 *w, vb_i32 level)
{
    const vb_i32 block_peak = w[VB_W_BLOCK_PEAK] = vb_get_larger(w[VB_W_BLOCK_PEAK], level), last_peak = w[VB_W_LAST_BLOCK_PEAK];
    vb_i32 threshold = w[VB_W_THRESHOLD];
    w[VB_W_QUIET_WINDOWS] = level < vb_multiply_eighths(threshold, 5) ? w[VB_W_QUIET_WINDOWS] + 1 : 0;
    if (w[VB_W_QUIET_WINDOWS] >= VB_MIN_QUIET_WINDOWS) {
        if (w[VB_W_FAULT_COUNT] >= VB_TRIP_COUNT) vb_latch_trip(w, VB_CAUSE_UNSTABLE);
        w[VB_W_PEAK] = 0; /* the ring-down is over, so any crossing is a rise */
    }
    if (w[VB_W_QUIET_WINDOWS] < w[VB_W_REQUIRED_WINDOWS]) {
        const vb_i32 block_windows = VB_BLOCK_WINDOWS * (w[VB_W_FAULT_COUNT] + 1);
        if (++w[VB_W_BLOCK_WINDOWS] < block_windows) return;
        w[VB_W_LAST_BLOCK_PEAK] = block_peak;
        w[VB_W_BLOCK_WINDOWS] = w[VB_W_BLOCK_PEAK] = 0;
        if (block_peak <= last_peak - (last_peak >> 5) || w[VB_W_QUIET_WINDOWS] >= block_windows) return;
        /* The level persists. An impact in one block does not count. */
        threshold = vb_get_larger(threshold, vb_multiply_eighths(vb_get_smaller(block_peak, last_peak), VB_MARGIN_EIGHTHS));
        if (threshold > w[VB_W_THRESHOLD]) w[VB_W_FAULT_COUNT] = 1, w[VB_W_REQUIRED_WINDOWS] = VB_MIN_QUIET_WINDOWS;
    }
    vb_close_loop(w, threshold);
}

/* Returns the gain that the saturation test prescribes for the current window. */
VB_INLINE vb_i32 vb_get_gain_limit(const vb_i32 *w)
{
    const vb_i32 index = w[VB_W_SATURATED_WINDOWS] - VB_SATURATION_WINDOWS;
    return index < 0 || (VB_PATTERN >> (index >> 1) & 1) ? VB_UNIT_GAIN : VB_LOW_GAIN;
}

/* Returns whether the law asks for a limit of output j that is not zero. At the low gain half of it counts. */
VB_INLINE int vb_is_saturated(const vb_i32 *w, vb_i32 command, int j)
{
    const int shift = w[VB_W_RESUME_LIMIT] == VB_LOW_GAIN;
    const vb_i32 low = w[VB_W_LOWER_LIMIT + j], high = w[VB_W_UPPER_LIMIT + j];
    return (command <= low >> shift && low) || (command >= high >> shift && high);
}

/* A limit cycle does not grow, so lasting saturation starts a test of its own. It trips if the saturation follows a
 * pattern of the gain, which no disturbance knows. Otherwise it lowers the threshold, so that a pause follows. */
VB_INLINE void vb_test_saturation(vb_i32 *w, vb_i32 level)
{
    const vb_i32 index = w[VB_W_SATURATED_WINDOWS] - VB_SATURATION_WINDOWS, count = w[VB_W_SATURATED_SAMPLES];
    if (index < 0) {
        w[VB_W_SATURATED_WINDOWS] = w[VB_W_SATURATED_WINDOWS] < 0 || count > VB_WINDOW_SAMPLES >> 3 ? w[VB_W_SATURATED_WINDOWS] + 1 : 0;
        if (w[VB_W_SATURATED_WINDOWS] < VB_SATURATION_WINDOWS) return;
        w[VB_W_PEAK] = level;
        w[VB_W_THRESHOLD] = vb_get_larger(w[VB_W_THRESHOLD], 2 * level); /* the low gain raises the level */
        w[VB_W_SATURATION_REFERENCE] = vb_multiply_eighths(count, 6);
        w[VB_W_IS_FAST_RESUME] = 1;
    } else if ((index & 1) && (count > w[VB_W_SATURATION_REFERENCE]) != (vb_get_gain_limit(w) == VB_UNIT_GAIN)) {
        w[VB_W_SATURATED_WINDOWS] = -VB_HOLD_OFF_WINDOWS;
        w[VB_W_THRESHOLD] = vb_get_smaller(w[VB_W_THRESHOLD], vb_multiply_eighths(w[VB_W_PEAK], 5));
        w[VB_W_CLOSED_WINDOWS] = w[VB_W_EXPIRY_COUNTER] = 0;
    } else if (++w[VB_W_SATURATED_WINDOWS] >= VB_SATURATION_WINDOWS + 2 * VB_PATTERN_LENGTH) {
        vb_latch_trip(w, VB_CAUSE_UNSTABLE);
    }
}

/* An instability spends over 1/16 of its rise above half the threshold, however slow it is. It then runs the expiry
 * counter down to zero before it crosses, so its fault count does not expire. */
VB_INLINE void vb_observe_closed_loop(vb_i32 *w, vb_i32 level)
{
    const int is_quiet = level < w[VB_W_THRESHOLD] >> 1;
    w[VB_W_CLOSED_WINDOWS] = vb_get_smaller(w[VB_W_CLOSED_WINDOWS] + 1, VB_HOLD_WINDOWS);
    w[VB_W_EXPIRY_COUNTER] = vb_limit(w[VB_W_EXPIRY_COUNTER] + (is_quiet ? 1 : -VB_EXPIRY_DECREMENT), 0, VB_HOLD_WINDOWS);
    w[VB_W_QUIET_WINDOWS] = is_quiet ? vb_get_smaller(w[VB_W_QUIET_WINDOWS] + 1, VB_HOLD_WINDOWS) : 0;
    if (w[VB_W_QUIET_WINDOWS] >= VB_HOLD_WINDOWS && !VB_HOLDS_THRESHOLD) w[VB_W_THRESHOLD] -= w[VB_W_THRESHOLD] >> VB_DECAY_SHIFT;
    vb_test_saturation(w, level);
}

/* Ends a window with this `level`. `half_range` holds no offset, even in the first window. */
VB_INLINE void vb_advance_stability_test(vb_i32 *w, vb_i32 level, vb_i32 half_range)
{
    const vb_i32 decayed = w[VB_W_THRESHOLD] - (w[VB_W_THRESHOLD] >> VB_OPEN_DECAY_SHIFT);
    if (w[VB_W_PHASE] == VB_OBSERVING) vb_observe_pause(w, level);
    else if (w[VB_W_PHASE] != VB_CLOSED) vb_start_observing(w, level);
    else if (w[VB_W_APPLIED_GAIN]) vb_observe_closed_loop(w, level);
    else w[VB_W_THRESHOLD] = vb_get_larger(vb_multiply_eighths(half_range, VB_MARGIN_EIGHTHS), decayed);
    w[VB_W_THRESHOLD] = vb_limit(w[VB_W_THRESHOLD], VB_THRESHOLD_FLOOR, VB_MAX_LEVEL);
    w[VB_W_LAST_LEVEL] = level;
}
