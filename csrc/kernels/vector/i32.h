/* ---- 32-bit operands ---- */

/* A vector of rows needs two vectors of 64-bit sums. */
typedef struct {
    vb_vector sum[VB_MAX_VECTORS][2];
} vb_block32;

#define VB_BLOCKS32(n, statements) VB_BLOCKS(vb_block32, VB_ROWS > 16 ? VB_ROWS / 2 : 16, n, statements)

VB_INLINE void vb_start32(vb_block32 *b, const vb_i32 *low, const vb_i32 *high, int rows)
{
    VB_FOR_VECTORS(rows, vb_join_words(b->sum[v], vb_load32(low + v * VB_LANES, remaining),
        vb_load32(high + v * VB_LANES, remaining)))
}

VB_INLINE void vb_dense32(vb_block32 *b, const vb_i32 *w, const vb_i32 *x, int rows, int columns)
{
    int c;
    VB_UNROLL_TWICE for (c = 0; c < columns; ++c) {
        const vb_vector broadcast = vb_splat32(x[c]);
        VB_FOR_VECTORS(rows, vb_mac32(b->sum[v],
            vb_load32(w + vb_locate_weight(v * VB_LANES, rows, columns, c), remaining), broadcast, 1);
                VB_BARRIER(b->sum[v][0]); VB_BARRIER(b->sum[v][1]))
    }
}

VB_INLINE void vb_diagonal32(vb_block32 *b, const vb_i32 *w, const vb_i32 *x, int rows)
{
    VB_FOR_VECTORS(rows, vb_mac32(b->sum[v], vb_load32(w + v * VB_LANES, remaining),
        vb_load32(x + v * VB_LANES, remaining), 0))
}

VB_INLINE vb_vector vb_shift_saturate32(const vb_vector *sum, int shift, int *overflow)
{
    const vb_vector high = vb_high_words(sum);
    const vb_vector joined = vb_or(vb_shr32(vb_low_words(sum), shift), vb_shl32(high, 32 - shift));
    const vb_vector excess = vb_xor(vb_sar32(joined, 32 - shift), high);
    if (!VB_UNLIKELY(vb_test_any(excess, excess))) return joined; /* a branch keeps a recurrence short */
    *overflow = 1;
    return vb_select(vb_is_zero32(excess), joined, vb_signed_limit32(high));
}

VB_INLINE int vb_store32(vb_i32 *out, const vb_block32 *b, int rows, int shift)
{
    int overflow = 0;
    VB_FOR_VECTORS(rows, vb_store_lanes32(out + v * VB_LANES, vb_shift_saturate32(b->sum[v], shift, &overflow),
        remaining))
    return overflow;
}

VB_INLINE void vb_store_remainder32(vb_i32 *out, const vb_block32 *b, int rows, int shift)
{
    VB_FOR_VECTORS(rows, vb_store_lanes32(out + v * VB_LANES,
        vb_shr32(vb_shl32(vb_low_words(b->sum[v]), 32 - shift), 16), remaining))
}

VB_INLINE vb_i64 vb_dot32(const vb_i32 *w, const vb_i32 *x, int n)
{
    vb_vector sum[2];
    vb_i64 lanes[VB_LANES / 2], total = 0;
    int i;
    if (n < 4) {
        VB_FOR_STRIDE(n, 1) total += (vb_i64)w[i] * x[i];
        return total;
    }
    sum[0] = sum[1] = vb_splat32(0);
    VB_FOR_STRIDE(n, VB_LANES) vb_mac32(sum, vb_load32(w + i, n - i), vb_load32(x + i, n - i), 0);
    vb_store(lanes, vb_add64(sum[0], sum[1]), VB_BYTES);
    VB_FOR_STRIDE(VB_LANES / 2, 1) total += lanes[i];
    return total;
}

VB_INLINE void vb_plus32(vb_i32 *out, const vb_i32 *a, const vb_i32 *b, int n, int subtract)
{
    const vb_vector flip = vb_splat32(-subtract); /* a - b = ~(~a + b), and that holds under saturation too */
    int i;
    VB_FOR_STRIDE(n, VB_LANES)
        vb_store_lanes32(out + i, vb_xor(vb_add_saturated32(vb_xor(vb_load32(a + i, n - i), flip),
            vb_load32(b + i, n - i)), flip), n - i);
}

VB_INLINE void vb_mul32(vb_i32 *out, const vb_i32 *a, const vb_i32 *b, int n, int may_overflow)
{
    int i;
    VB_FOR_STRIDE(n, VB_LANES) {
        const vb_vector p = vb_mulq31(vb_load32(a + i, n - i), vb_load32(b + i, n - i));
        vb_store_lanes32(out + i, may_overflow ? vb_fix_overflow32(p) : p, n - i);
    }
}

VB_INLINE void vb_clamp32(vb_i32 *out, const vb_i32 *x, const vb_i32 *low, const vb_i32 *high, int n)
{
    int i;
    VB_FOR_STRIDE(n, VB_LANES) {
        const vb_vector above = vb_max32(vb_load32(x + i, n - i), vb_load32(low + i, n - i));
        vb_store_lanes32(out + i, vb_min32(above, vb_load32(high + i, n - i)), n - i);
    }
}

#define VB_ADD32(a, b, saturates) ((saturates) ? vb_add_saturated32(a, b) : vb_add32(a, b))

VB_INLINE void vb_lookup32(vb_i32 *out, const vb_i32 *x, const vb_i32 *table, int n, int shape, int domain,
                           vb_i32 centre, int may_overflow)
{
    int i;
    VB_UNROLL_TWICE for (i = 0; i < n; i += VB_LANES) {
        const vb_vector v = vb_load32(x + i, n - i), magnitude = vb_abs_min32(v, vb_splat32(VB_MASK(domain)));
        const vb_vector t = vb_and(vb_shl32(magnitude, 38 - domain), vb_splat32(VB_MAX32)), negative = vb_sar32(v, 31);
        vb_vector c[4], g;
        vb_load_segments32(c, table, vb_sar32(magnitude, domain - 7));
        g = VB_ADD32(c[0], vb_evaluate_increment32(c, t), may_overflow);
        if (shape == VB_ODD) g = vb_xor(VB_ADD32(vb_xor(vb_splat32(centre), negative), g, may_overflow), negative);
        else if (shape == VB_HINGE) g = vb_select(negative, g, v);
        else g = vb_add_saturated32(vb_and_not(negative, v), g);
        vb_store_lanes32(out + i, g, n - i);
    }
}
