/* ---- 16-bit operands ----
 * Row r of a block holds high[r] * 2^split + sum[r]. vibroc has proved that sum cannot overflow between flushes. */

typedef struct {
    vb_i32 sum[16], high[16];
#ifdef VB_VECTORISED
    vb_i32 halves[32]; /* partial sums of the even and the odd columns, not yet added to sum */
#endif
} vb_block16;

/* `statement` for each row r of a block, four at a time. Its constants are at `offset`. */
#define VB_FOR_ROWS(rows, statement) { int q, j; VB_UNROLL for (q = 0; q < (rows); q += 4) \
    VB_UNROLL_SCALAR for (j = 0; j < 4; ++j) { const int r = q + j, offset = vb_permute_row(q, rows) + j; \
        (void)offset; { statement; } } }

#ifdef VB_VECTORISED
#define vb_sum16(b, r) ((b)->sum[r] + (b)->halves[2 * (r)] + (b)->halves[2 * (r) + 1])
#define vb_clear16(b) { int q; VB_UNROLL for (q = 0; q < 32; q += 8) VB_FOR(8, (b)->halves[q + i] = 0) }
#else
#define vb_sum16(b, r) (b)->sum[r]
#define vb_clear16(b)
#endif

/* `uses_high` says whether high will be used. */
VB_INLINE void vb_start16(vb_block16 *b, const vb_i32 *bias, int rows, int uses_high)
{
    VB_FOR_ROWS(VB_ROUND_UP(rows, 8), b->sum[r] = bias[offset])
    if (uses_high) VB_FOR_ROWS(VB_ROUND_UP(rows, 8), b->high[r] = 0)
    vb_clear16(b)
}

VB_INLINE void vb_add_high16(vb_block16 *b, const vb_i32 *bias, int rows)
{
    VB_FOR_ROWS(rows, b->high[r] += bias[offset])
}

VB_INLINE void vb_flush16(vb_block16 *b, int rows, int split)
{
    VB_FOR_ROWS(rows, const vb_i32 sum = vb_sum16(b, r); b->high[r] += sum >> split; b->sum[r] = sum & VB_MASK(split))
    vb_clear16(b)
}

#ifdef VB_VECTORISED
/* Even and odd columns have separate sums, so that eight consecutive weights multiply eight inputs. */
VB_INLINE void vb_add_pair(vb_block16 *b, const vb_i16 *w, const vb_i16 *inputs, int rows)
{
    union { vb_i32 pairs[4]; vb_i16 x[8]; } broadcast;
    vb_i32 pair;
    __builtin_memcpy(&pair, inputs, sizeof pair);
    VB_FOR(4, broadcast.pairs[i] = pair)
#define VB_MAC_FOUR(r) if (r < rows) b->halves[2 * r + i] += w[2 * vb_permute_row(r, rows) + i] * broadcast.x[i]
    VB_FOR(8, VB_MAC_FOUR(0); VB_MAC_FOUR(4); VB_MAC_FOUR(8); VB_MAC_FOUR(12))
}

VB_INLINE void vb_add_columns16(vb_block16 *b, const vb_i16 *w, const vb_i16 *x, int rows, int columns, int first,
    int count)
{
    vb_i16 last[2];
    int c;
    VB_UNROLL_TWICE for (c = first; c < first + count / 2 * 2; c += 2)
        vb_add_pair(b, w + vb_locate_weight(0, rows, columns, c), x + c, rows);
    last[0] = last[1] = x[first + count - 1];
    if (count % 2) vb_add_pair(b, w + vb_locate_weight(0, rows, columns, c), last, rows);
}
#else
VB_DEFINE_MAC8(vb_mac8_group16, 16)
VB_DEFINE_MAC8(vb_mac8_group8, 8)

VB_INLINE void vb_add_columns16(vb_block16 *b, const vb_i16 *w, const vb_i16 *x, int rows, int columns, int first,
    int count)
{
    const int grouped_rows = count < 2 ? 0 : (rows + 8 - VB_MAC8_MIN_ROWS) / 8 * 8, group = rows > 8 ? 16 : 8;
    int k, c;
    w += vb_locate_weight(0, rows, columns, first), x += first;
    if (grouped_rows) (rows > 8 ? vb_mac8_group16 : vb_mac8_group8)(b->sum, w, x, count / 2);
    if (grouped_rows > 8) vb_mac8_group16(b->sum + 8, w + 8, x, count / 2);
    if (count > 1)
        for (k = grouped_rows; k < rows; ++k) { /* the remaining rows */
            const vb_i16 *row = w + 2 * vb_permute_row(k, rows);
            vb_i32 sum = b->sum[k];
            VB_UNROLL for (c = 0; c < count / 2; ++c)
                sum += row[2 * group * c] * x[2 * c] + row[2 * group * c + 1] * x[2 * c + 1];
            b->sum[k] = sum;
        }
    if (count % 2) VB_FOR_ROWS(rows, if (r < rows) b->sum[r] += w[group * (count - 1) + 2 * offset] * x[count - 1])
}
#endif

/* Two diagonals are stored as one pair of columns. */
VB_INLINE void vb_diagonals16(vb_block16 *b, const vb_i16 *w, const vb_i16 *x, const vb_i16 *y, int rows)
{
#ifdef VB_VECTORISED
    vb_i16 first[16], second[16];
    VB_FOR_ROWS(VB_PADDED(rows), (first[r] = w[2 * offset], second[r] = w[2 * offset + 1]))
    VB_FOR(VB_PADDED(rows), b->sum[i] += first[i] * x[i] + second[i] * y[i])
#else
    VB_FOR_ROWS(rows, if (r < rows) b->sum[r] += w[2 * offset] * x[r] + w[2 * offset + 1] * y[r])
#endif
}

/* Returns whether a row saturated. */
VB_INLINE int vb_store16(vb_i16 *out, const vb_block16 *b, int rows, int split, int uses_high)
{
#ifdef VB_VECTORISED
    vb_i32 integer[16];
    vb_u32 overflow = 0;
    VB_FOR_ROWS(VB_PADDED(rows), integer[r] = (vb_sum16(b, r) >> split) + (uses_high ? b->high[r] : 0))
    VB_FOR(VB_PADDED(rows), out[i] = (vb_i16)integer[i]; overflow |= (vb_u32)integer[i] + 32768)
    if (overflow > 65535) VB_FOR(VB_PADDED(rows), out[i] = vb_saturate16(integer[i]))
    return overflow > 65535;
#else
    int saturated = 0;
    VB_FOR(rows, vb_i32 integer = (b->sum[i] >> split) + (uses_high ? b->high[i] : 0);
           if (VB_UNLIKELY(integer != (vb_i16)integer)) (void)(integer = (integer >> 31) ^ 32767, saturated = 1);
           out[i] = (vb_i16)integer)
    return saturated;
#endif
}

/* Stores 32-bit results, with 16 fraction bits. Returns whether a row saturated. */
VB_INLINE int vb_store16_wide(vb_i32 *out, const vb_block16 *b, int rows, int split, int uses_high)
{
    int r, saturated = 0;
    for (r = 0; r < rows; ++r) {
        const vb_i32 sum = vb_sum16(b, r), integer = (sum >> split) + (uses_high ? b->high[r] : 0);
        const vb_i32 fraction = (vb_i32)((vb_u32)sum << 1 << (31 - split) >> 16);
        if (VB_UNLIKELY(integer != (vb_i16)integer)) out[r] = (integer >> 31) ^ VB_MAX32, saturated = 1;
        else out[r] = integer * 65536 + fraction;
    }
    return saturated;
}

VB_INLINE vb_i64 vb_dot16(const vb_i16 *w, const vb_i16 *x, int n)
{
#ifdef VB_VECTORISED /* the sum of the low halves is the sum modulo 2^32 less the sum of the high halves */
    vb_i32 high = 0;
    vb_u32 wrapped = 0;
    VB_FOR(VB_PADDED(n), const vb_i32 product = w[i] * x[i]; high += product >> 16; wrapped += (vb_u32)product)
    return (vb_i64)high * 65536 + (vb_u32)(wrapped - ((vb_u32)high << 16));
#else
    vb_i64 sum = 0;
    int i;
    VB_UNROLL for (i = 0; i + 1 < n; i += 2) sum += (vb_i32)w[i] * x[i] + (vb_i32)w[i + 1] * x[i + 1];
    return i < n ? sum + (vb_i32)w[i] * x[i] : sum;
#endif
}

#ifdef VB_VECTORISED /* these stay in 16 bits, where a vector has twice the lanes */
VB_INLINE vb_i16 vb_scalar_min16(vb_i16 a, vb_i16 b) { return a < b ? a : b; }
VB_INLINE vb_i16 vb_scalar_max16(vb_i16 a, vb_i16 b) { return a > b ? a : b; }

VB_INLINE vb_i16 vb_add_saturated16(vb_i16 a, vb_i16 b)
{
    return (vb_i16)(a + vb_scalar_min16(vb_scalar_max16(b, (vb_i16)(-32768 - vb_scalar_min16(a, 0))),
        (vb_i16)(32767 - vb_scalar_max16(a, 0))));
}

VB_INLINE vb_i16 vb_mulq15(vb_i16 a, vb_i16 b)
{
    const vb_i16 high = (vb_i16)(a * b >> 16);
    const unsigned short low = (unsigned short)((vb_u32)(unsigned short)a * (unsigned short)b);
    return (vb_i16)(2 * high + (((low >> 14) + 1) >> 1));
}

/* a + b, or a - b where `flip` is -1: that is ~(~a + b), under saturation too. */
#define vb_signed_sum16(a, b, flip) (vb_i16)(vb_add_saturated16((vb_i16)((a) ^ (flip)), b) ^ (flip))
#else
#define vb_signed_sum16(a, b, flip) (vb_i16)vb_clip16(flip ? (vb_i32)(a) - (b) : (vb_i32)(a) + (b))
#define vb_mulq15(a, b) (((vb_i32)(a) * (b) + 16384) >> 15)
#endif

/* The elementwise kernels are macros because some compilers for these CPUs do not inline. */
#define VB_FOR_ELEMENTS(n, statement) { int j; VB_UNROLL_SCALAR for (j = 0; j < VB_PADDED(n); ++j) { statement; } } (void)0

#define vb_plus16(out, a, b, n, subtract) VB_FOR_ELEMENTS(n, (out)[j] = vb_signed_sum16((a)[j], (b)[j], -(subtract)))

/* Only -1 times -1 gives the most negative product, and it should be the most positive. */
#define vb_mul16(out, a, b, n, may_overflow) VB_FOR_ELEMENTS(n, const vb_i16 p = (vb_i16)vb_mulq15((a)[j], (b)[j]); \
    (out)[j] = (vb_i16)((may_overflow) && p == -32768 ? 32767 : p))

VB_INLINE void vb_clamp16(vb_i16 *out, const vb_i16 *x, const vb_i16 *low, const vb_i16 *high, int n)
{
    VB_FOR(VB_PADDED(n), const vb_i16 above = x[i] < low[i] ? low[i] : x[i]; out[i] = above > high[i] ? high[i] : above)
}

#define vb_relu16(out, x, n) VB_FOR_ELEMENTS(n, (out)[j] = (vb_i16)((x)[j] & ~((x)[j] >> 15)))

#ifdef VB_VECTORISED
/* The function at x, from the constant term of its segment and the sum of the other terms. */
VB_INLINE vb_i16 vb_extend_table16(vb_i16 x, vb_i16 constant, vb_i16 increment, int shape, vb_i32 centre,
    int may_overflow)
{
    const vb_i16 negative = (vb_i16)(x >> 15);
    const vb_i16 g = may_overflow ? vb_add_saturated16(constant, increment) : (vb_i16)(constant + increment);
    if (shape == VB_ODD)
        return may_overflow ? vb_signed_sum16((vb_i16)centre, g, negative)
            : (vb_i16)(centre + (g ^ negative) - negative);
    return shape == VB_HINGE ? (x < 0 ? g : x) : vb_add_saturated16((vb_i16)(x & ~negative), g);
}

/* 16 cubic segments over |x| < 2^domain. The table is [segment][power], and then the same as planes of bytes. */
VB_INLINE void vb_lookup16(vb_i16 *out, const vb_i16 *x, const vb_i16 *table, int n, int shape, int domain,
                           vb_i32 centre, int may_overflow)
{
    int offset;
    /* in stages, so that only the table loads are scalar */
    VB_UNROLL for (offset = 0; offset < n; offset += 64) {
        const int padded = VB_PADDED(n - offset < 64 ? n - offset : 64);
        const vb_i16 *const v = x + offset;
        vb_i16 t[64], segments[4 * 64], c0[64], c1[64], c2[64], g[64];
        VB_FOR(padded, const vb_i16 above = vb_scalar_max16(v[i], (vb_i16)-VB_MASK(domain));
               g[i] = vb_scalar_min16(vb_scalar_max16(above, (vb_i16)-above), (vb_i16)VB_MASK(domain)))
        VB_FOR(padded, t[i] = (vb_i16)((g[i] << (19 - domain)) & 32767); g[i] = (vb_i16)((g[i] >> (domain - 4)) * 4))
        VB_FOR(padded, __builtin_memcpy(segments + 4 * i, table + (unsigned short)g[i], 8))
        VB_FOR(padded, c0[i] = segments[4 * i]; c1[i] = segments[4 * i + 1]; c2[i] = segments[4 * i + 2];
            g[i] = segments[4 * i + 3])
        VB_FOR(padded, g[i] = (vb_i16)(c2[i] + vb_mulq15(g[i], t[i])))
        VB_FOR(padded, g[i] = (vb_i16)(c1[i] + vb_mulq15(g[i], t[i])))
        VB_FOR(padded, out[offset + i] =
            vb_extend_table16(v[i], c0[i], vb_mulq15(g[i], t[i]), shape, centre, may_overflow))
    }
}
#else
/* Sets g to the cubic of its segment at `magnitude`. The table is [segment][power]. */
#define VB_EVALUATE_CUBIC16(g, magnitude, table, domain, may_overflow) { \
    const vb_i32 limited = VB_UNLIKELY((magnitude) > VB_MASK(domain)) ? VB_MASK(domain) : (magnitude); \
    const vb_i32 t = (limited & VB_MASK((domain) - 4)) << (19 - (domain)); \
    const vb_i16 *const c = (table) + 4 * (limited >> ((domain) - 4)); \
    g = c[0] + vb_mulq15(c[1] + vb_mulq15(c[2] + vb_mulq15(c[3], t), t), t); \
    if (may_overflow) g = vb_clip16(g); }

/* 16 cubic segments over |x| < 2^domain. */
#define vb_lookup16(out, x, table, n, shape, domain, centre, may_overflow) { \
    const vb_i16 *source = x; vb_i16 *target = out; int count; \
    for (count = n; count; --count) { \
        vb_i32 v = *source++, g; \
        if (v < 0) { \
            VB_EVALUATE_CUBIC16(g, -v, table, domain, may_overflow) \
            v = (shape) == VB_ODD ? (centre) - g : g; \
        } else if ((shape) != VB_HINGE) { \
            VB_EVALUATE_CUBIC16(g, v, table, domain, may_overflow) \
            v = ((shape) == VB_ODD ? (centre) : v) + g; \
        } \
        *target++ = (vb_i16)((may_overflow) ? vb_clip16(v) : v); \
    } } (void)0
#endif

VB_INLINE void vb_narrow(vb_i16 *out, const vb_i32 *x, int n, int shift)
{
    VB_FOR(VB_PADDED(n) - n, out[n + i] = 0)
    VB_FOR(n, out[i] = vb_saturate16((x[i] >> (shift - 1)) - (x[i] >> shift)))
}

VB_INLINE void vb_widen(vb_i32 *out, const vb_i16 *x, int n) { VB_FOR(n, out[i] = (vb_i32)x[i] * 65536) }
