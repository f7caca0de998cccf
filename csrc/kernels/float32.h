/* ---- float32 ----
 * It equals the reference where float is IEEE 754, rounds to nearest and is evaluated as float, and where the
 * compiler neither fuses nor reorders operations. The self-test shows whether that holds. */

#define VB_MAX_FLOAT 1048576.0f               /* 2^20 */
#define VB_MIN_FLOAT 8.8817841970012523e-16f /* 2^-50: subnormal numbers are slow, and some CPUs flush them */

VB_INLINE float vb_abs_float(float x) { return x < 0 ? -x : x; }

VB_INLINE float vb_limit_float(float x)
{
    const float capped = x > VB_MAX_FLOAT ? VB_MAX_FLOAT : x,
        saturated = capped < -VB_MAX_FLOAT ? -VB_MAX_FLOAT : capped;
    return ((x < VB_MIN_FLOAT) & (x > -VB_MIN_FLOAT)) ? 0.0f : saturated;
}

#define vb_round_to_float(x) vb_limit_float((float)(x))
