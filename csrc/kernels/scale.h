/* ---- Products with run-time parameters ----
 * A factor is at most 2^30, which stands for the top of its range, so no product overflows. */

/* With a selector of 0 or more, the factor is 1 where the parameter equals it, and falls to 0 at a distance of 1. */
VB_INLINE vb_i32 vb_get_factor(vb_i32 word, int selector, int range_bits)
{
    const vb_i32 unit = (vb_i32)1 << (30 - range_bits);
    vb_i32 distance;
    if (selector < 0) return word;
    distance = word - selector * unit;
    return distance <= -unit || distance >= unit ? 0 : (unit - (distance < 0 ? -distance : distance)) << range_bits;
}

VB_INLINE void vb_scale32(vb_i32 *out, const vb_i32 *x, int n, const vb_i32 *words, int stride, int selector, int range_bits)
{
    int i;
    VB_UNROLL for (i = 0; i < n; ++i)
        out[i] = (vb_i32)(((vb_i64)x[i] * vb_get_factor(words[i * stride], selector, range_bits) + 0x20000000) >> 30);
}

VB_INLINE void vb_scalef(float *out, const float *x, int n, const vb_i32 *words, int stride, int selector, int range_bits)
{
    int i;
    for (i = 0; i < n; ++i)
        out[i] = vb_limit_float(x[i] * ((float)(vb_get_factor(words[i * stride], selector, range_bits) >> 7) / 8388608.0f));
}

VB_INLINE void vb_scaled(double *out, const double *x, int n, const vb_i32 *words, int stride, int selector, int range_bits)
{
    int i;
    for (i = 0; i < n; ++i)
        vb_store_double(out + i, x[i] * ((vb_get_factor(words[i * stride], selector, range_bits) >> 7) / 8388608.0));
}
