/* ---- The safety supervisor ----
 * A measurement alone cannot tell a fault from a disturbance, so the supervisor trips only on the result of a test.
 * Levels are scaled so that the trip level is VB_TRIP_UNITS. `w` is the state, and `v` one input's part of it. */

#define VB_INPUT_WORDS(w, i) ((w) + VB_SCALAR_WORD_COUNT + (i) * VB_INPUT_WORD_COUNT)

VB_INLINE vb_i32 vb_get_larger(vb_i32 a, vb_i32 b) { return a > b ? a : b; }
VB_INLINE vb_i32 vb_get_smaller(vb_i32 a, vb_i32 b) { return a < b ? a : b; }
VB_INLINE vb_i32 vb_get_magnitude(vb_i32 x) { return x < 0 ? -x : x; }
VB_INLINE vb_i32 vb_multiply_eighths(vb_i32 x, int count) { return x + (x >> 3) * (count - 8); }

/* Returns the magnitude of a distance in the stored units of input i, as a level. */
VB_INLINE vb_i32 vb_scale_distance(vb_i32 distance, int i)
{
    const vb_i64 level = (vb_i64)vb_get_magnitude(distance) * vb_input_weights[i];
    return VB_UNLIKELY((vb_i32)(level >> 32) >= VB_MAX_LEVEL >> 16) ? VB_MAX_LEVEL : (vb_i32)(level >> 16);
}

VB_INLINE void vb_latch_trip(vb_i32 *w, vb_i32 cause)
{
    if (!w[VB_W_CAUSE]) w[VB_W_CAUSE] = cause;
}
