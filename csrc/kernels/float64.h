/* ---- float64 ----
 * It equals the reference where double is IEEE 754, rounds to nearest and is evaluated as double, and where the
 * compiler neither fuses nor reorders operations. The self-test shows whether that holds. */

/* 2^-100. Added to each input, it keeps a ring-down from reaching subnormal numbers. */
#define vb_guard_double(x) ((x) + 7.8886090522101181e-31)

/* Stores x, saturated at 2^20 and flushed to zero below 2^-50. Returns whether it saturated. */
VB_INLINE int vb_store_double(double *out, double x)
{
    const vb_i32 word = vb_get_magnitude_word(&x);
    *out = x;
    if (!VB_UNLIKELY(word < 0x3CD00000 || word >= 0x41300000)) return 0;
    *out = word < 0x3CD00000 ? 0.0 : x < 0 ? -1048576.0 : 1048576.0;
    return word >= 0x41300000 && *out != x;
}

VB_INLINE double vb_dot_double(const double *w, const double *x, int n)
{
    double sum = w[0] * x[0];
    int i;
    VB_UNROLL for (i = 1; i < n; ++i) sum += w[i] * x[i];
    return sum;
}

VB_INLINE void vb_muld(double *out, const double *a, const double *b, int n)
{
    int i;
    for (i = 0; i < n; ++i) vb_store_double(out + i, a[i] * b[i]);
}

VB_INLINE void vb_clampd(double *out, const double *x, const double *low, const double *high, int n)
{
    int i;
    for (i = 0; i < n; ++i) vb_store_double(out + i, x[i] < low[i] ? low[i] : x[i] > high[i] ? high[i] : x[i]);
}

/* 128 cubic segments, `density` of them to a unit of x. The table is stored as [segment][power]. */
VB_INLINE void vb_lookupd(double *out, const double *x, const double *table, int n, int shape, double density,
                          double centre)
{
    int i;
    for (i = 0; i < n; ++i) {
        const double v = x[i], scaled = (v < 0 ? -v : v) * density, position = scaled < 128 ? scaled : 128;
        const int segment = position < 127 ? (int)position : 127;
        const double t = position - segment, *c = table + 4 * segment, g = c[0] + (c[1] + (c[2] + c[3] * t) * t) * t;
        vb_store_double(out + i, shape == VB_ODD ? centre + (v < 0 ? -g : g) : v < 0 ? g : shape == VB_HINGE ? v : v + g);
    }
}

/* Whether operations are rounded one by one, to nearest, in the written order. The operands hide from folding. */
VB_INLINE int vb_is_arithmetic_exact(void)
{
    static volatile double operands[4] = {1.0000000009313226, 1.0000000018626451, 9007199254740992.0, 1.0};
    const double x = operands[0], rounded_square = operands[1], large = operands[2], one = operands[3];
    return x * x - rounded_square == 0 && (one + large) - large == 0 && (3 * one + large) - large == 4;
}
