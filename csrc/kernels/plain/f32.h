/* ---- float32 operands ---- */

typedef struct {
    float sum[16];
} vb_blockf;

VB_INLINE void vb_startf(vb_blockf *b, const float *bias, int rows)
{
    int r;
    for (r = 0; r < VB_ROUND_UP(rows, 4); ++r) b->sum[r] = bias[r];
}

VB_INLINE void vb_densef(vb_blockf *b, const float *w, const float *x, int rows, int columns)
{
    int r, c;
#ifdef VB_VECTORISED
    for (c = 0; c < columns; ++c)
        VB_UNROLL for (r = 0; r < rows; r += 4)
            VB_FOR(4, b->sum[r + i] += w[vb_locate_weight(0, rows, columns, c) + r + i] * x[c])
#else /* four rows at a time keep their sums in registers */
    for (r = 0; r < rows; r += 4) {
        float s0 = b->sum[r], s1 = b->sum[r + 1], s2 = b->sum[r + 2], s3 = b->sum[r + 3];
        for (c = 0; c < columns; ++c) {
            const float *column = w + vb_locate_weight(0, rows, columns, c) + r;
            s0 += column[0] * x[c];
            if (rows > 1) s1 += column[1] * x[c], s2 += column[2] * x[c], s3 += column[3] * x[c];
        }
        b->sum[r] = s0, b->sum[r + 1] = s1, b->sum[r + 2] = s2, b->sum[r + 3] = s3;
    }
#endif
}

VB_INLINE void vb_diagonalf(vb_blockf *b, const float *w, const float *x, int rows)
{
    int r;
    for (r = 0; r < rows; ++r) b->sum[r] += w[r] * x[r];
}

/* Returns whether a row saturated. */
VB_INLINE int vb_storef(float *out, const vb_blockf *b, int rows)
{
    int r, saturated = 0;
    for (r = 0; r < rows; ++r) {
        out[r] = vb_limit_float(b->sum[r]);
        saturated |= (b->sum[r] > VB_MAX_FLOAT) | (b->sum[r] < -VB_MAX_FLOAT);
    }
    return saturated;
}

VB_INLINE void vb_mulf(float *out, const float *a, const float *b, int n)
{
    int i;
    for (i = 0; i < n; ++i) out[i] = vb_limit_float(a[i] * b[i]);
}

VB_INLINE void vb_clampf(float *out, const float *x, const float *low, const float *high, int n)
{
    int i;
    for (i = 0; i < n; ++i) out[i] = vb_limit_float(x[i] < low[i] ? low[i] : x[i] > high[i] ? high[i] : x[i]);
}

/* 128 cubic segments, `density` of them to a unit of x. The table is stored as [segment][power]. */
VB_INLINE void vb_lookupf(float *out, const float *x, const float *table, int n, int shape, float density,
                          float centre)
{
    int i;
    for (i = 0; i < n; ++i) {
        const float v = x[i], scaled = vb_abs_float(v) * density, position = scaled < 128.0f ? scaled : 128.0f;
        const int segment = position < 127.0f ? (int)position : 127;
        const float t = position - (float)segment, *c = table + 4 * segment;
        const float g = c[0] + (c[1] + (c[2] + c[3] * t) * t) * t;
        if (shape == VB_ODD) out[i] = vb_limit_float(centre + (v < 0 ? -g : g));
        else out[i] = vb_limit_float(v < 0 ? g : shape == VB_HINGE ? v : v + g);
    }
}
