/* ---- float32 operands ----
 * Each lane is one row, so every sum keeps its order. Magnitudes are compared as integers. */

typedef struct {
    vb_vector sum[VB_MAX_VECTORS];
} vb_blockf;

VB_INLINE vb_vector vb_splatf(float x) { return vb_splat32(vb_load_word(&x)); }

#define vb_absf(x) vb_and(x, vb_splat32(VB_MAX32))
#define vb_signf(x) vb_and(x, vb_splat32(VB_MIN32))

VB_INLINE vb_vector vb_limitf(vb_vector x)
{
    const vb_vector underflow = vb_sar32(vb_sub32(vb_absf(x), vb_splatf(VB_MIN_FLOAT)), 31);
    return vb_and_not(underflow, vb_or(vb_minf(vb_absf(x), vb_splatf(VB_MAX_FLOAT)), vb_signf(x)));
}

VB_INLINE void vb_startf(vb_blockf *b, const float *bias, int rows)
{
    VB_FOR_VECTORS(rows, b->sum[v] = vb_load32(bias + v * VB_LANES, remaining))
}

VB_INLINE void vb_densef(vb_blockf *b, const float *w, const float *x, int rows, int columns)
{
    int c;
    VB_UNROLL for (c = 0; c < columns; ++c) {
        const vb_vector broadcast = vb_splatf(x[c]);
        VB_FOR_VECTORS(rows, b->sum[v] = vb_addf(b->sum[v],
            vb_multiplyf(broadcast, vb_load32(w + vb_locate_weight(v * VB_LANES, rows, columns, c), remaining))))
    }
}

VB_INLINE void vb_diagonalf(vb_blockf *b, const float *w, const float *x, int rows)
{
    VB_FOR_VECTORS(rows, b->sum[v] = vb_addf(b->sum[v],
        vb_multiplyf(vb_load32(w + v * VB_LANES, remaining), vb_load32(x + v * VB_LANES, remaining))))
}

VB_INLINE int vb_storef(float *out, const vb_blockf *b, int rows)
{
    vb_vector overflow = vb_splat32(0);
    VB_FOR_VECTORS(rows, vb_store_lanes32(out + v * VB_LANES, vb_limitf(b->sum[v]), remaining);
            overflow = vb_or(overflow, vb_sub32(vb_splatf(VB_MAX_FLOAT), vb_absf(b->sum[v]))))
    return vb_test_any(overflow, vb_splat32(VB_MIN32));
}

VB_INLINE void vb_mulf(float *out, const float *a, const float *b, int n)
{
    int i;
    VB_FOR_STRIDE(n, VB_LANES) vb_store_lanes32(out + i,
        vb_limitf(vb_multiplyf(vb_load32(a + i, n - i), vb_load32(b + i, n - i))), n - i);
}

VB_INLINE void vb_clampf(float *out, const float *x, const float *low, const float *high, int n)
{
    int i;
    VB_FOR_STRIDE(n, VB_LANES) {
        const vb_vector above = vb_maxf(vb_load32(x + i, n - i), vb_load32(low + i, n - i));
        vb_store_lanes32(out + i, vb_limitf(vb_minf(above, vb_load32(high + i, n - i))), n - i);
    }
}

VB_INLINE void vb_lookupf(float *out, const float *x, const float *table, int n, int shape, float density,
                          float centre)
{
    int i;
    for (i = 0; i < n; i += VB_LANES) {
        const vb_vector v = vb_load32(x + i, n - i), negative = vb_sar32(v, 31);
        const vb_vector position = vb_minf(vb_multiplyf(vb_absf(v), vb_splatf(density)), vb_splatf(128.0f));
        const vb_vector segment = vb_truncate(vb_minf(position, vb_splatf(127.0f)));
        const vb_vector t = vb_addf(position, vb_to_floats(vb_sub32(vb_splat32(0), segment)));
        vb_vector c[4], g;
        vb_load_segments32(c, (const vb_i32 *)(const void *)table, segment);
        g = vb_addf(c[2], vb_multiplyf(c[3], t));
        g = vb_addf(c[1], vb_multiplyf(g, t));
        g = vb_addf(c[0], vb_multiplyf(g, t));
        if (shape == VB_ODD) g = vb_addf(vb_splatf(centre), vb_xor(g, vb_signf(v)));
        else if (shape == VB_HINGE) g = vb_select(negative, g, v);
        else g = vb_addf(vb_and_not(negative, v), g);
        vb_store_lanes32(out + i, vb_limitf(g), n - i);
    }
}
