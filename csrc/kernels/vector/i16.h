/* ---- 16-bit operands ---- */

typedef struct {
    vb_vector sum[VB_MAX_VECTORS], high[VB_MAX_VECTORS];
} vb_block16;

/* The offset, in pairs, of the weights of vector v for one pair of columns. */
VB_INLINE int vb_locate_pair(int v, int rows, int pairs, int pair)
{
    return vb_locate_weight(VB_LANES == 4 ? vb_permute_row(4 * v, rows) : v * VB_LANES, rows, pairs, pair);
}

VB_INLINE void vb_start16(vb_block16 *b, const vb_i32 *bias, int rows, int uses_high)
{
    VB_FOR_VECTORS(rows, (b->sum[v] = vb_load32(bias + vb_locate_pair(v, rows, 1, 0), remaining),
        b->high[v] = vb_splat32(0)))
    (void)uses_high;
}

VB_INLINE void vb_add_high16(vb_block16 *b, const vb_i32 *bias, int rows)
{
    VB_FOR_VECTORS(rows, b->high[v] = vb_add32(b->high[v], vb_load32(bias + vb_locate_pair(v, rows, 1, 0), remaining)))
}

VB_INLINE void vb_flush16(vb_block16 *b, int rows, int split)
{
    VB_FOR_VECTORS(rows, (b->high[v] = vb_add32(b->high[v], vb_sar32(b->sum[v], split)),
                   b->sum[v] = vb_and(b->sum[v], vb_splat32(VB_MASK(split)))))
}

#define VB_MAC(sum, k, pair) vb_mac16(sum, w + 2 * vb_locate_pair(v, rows, (columns + 1) / 2, k), pair, 4 * remaining)
#define VB_LOAD_PAIR(k) vb_load32(w + 2 * vb_locate_pair(v, rows, (columns + 1) / 2, k), remaining)

VB_INLINE void vb_add_pair(vb_block16 *b, const vb_i16 *w, vb_pair pair, int rows, int columns, int k)
{
    VB_FOR_VECTORS(rows, b->sum[v] = VB_MAC(b->sum[v], k, pair); VB_BARRIER(b->sum[v]))
}

#if defined(VB_TILE_PAIRS) && defined(VB_UNROLL_TILE)
/* Adds `count` pairs from pair k on to vector v, in independent short chains that hide the multiplier's latency. */
VB_INLINE void vb_add_chains(vb_block16 *b, const vb_i16 *w, const vb_pair *pairs, int v, int rows, int columns, int k,
    int count)
{
    const int remaining = rows - v * VB_LANES, length = rows > 2 * VB_LANES ? 4 : 2;
    vb_vector chain = vb_splat32(0), total = chain;
    int j;
    VB_UNROLL_TILE for (j = 0; j < count; ++j) {
        chain = j % length ? VB_MAC(chain, k + j, pairs[j]) : vb_pair_sums(pairs[j], VB_LOAD_PAIR(k + j));
        if (j % length == length - 1 || j == count - 1) total = vb_add32(total, chain);
    }
    VB_BARRIER(total);
    b->sum[v] = vb_add32(b->sum[v], total);
    VB_BARRIER(b->sum[v]);
}

/* The inputs of a tile stay in registers, so each vector reads consecutive weights. That is faster from the L2 cache. */
VB_INLINE void vb_add_tile(vb_block16 *b, const vb_i16 *w, const vb_i16 *x, int rows, int columns, int k, int count)
{
    vb_pair pairs[VB_TILE_PAIRS];
    int j;
    VB_UNROLL_TILE for (j = 0; j < count; ++j) pairs[j] = vb_splat_pair(vb_load_word(x + 2 * (k + j)));
    VB_UNROLL_TILE for (j = 0; j < rows; j += VB_LANES) vb_add_chains(b, w, pairs, j / VB_LANES, rows, columns, k, count);
}
#endif

#ifndef VB_ARM32
/* Each pair of inputs multiplies a vector of rows, so no horizontal sum is needed. */
VB_INLINE void vb_add_columns16(vb_block16 *b, const vb_i16 *w, const vb_i16 *x, int rows, int columns, int first,
    int count)
{
    const int end = (first + count) / 2;
    int k = first / 2;
    if (count % 2) vb_add_pair(b, w, vb_splat_single(x[2 * end]), rows, columns, end);
#if defined(VB_TILE_PAIRS) && defined(VB_UNROLL_TILE)
    {
        const int remainder = count / 2 % VB_TILE_PAIRS;
        if (count > 8) VB_HIDE_POINTER(w); /* or the compiler stores a second copy of the weights */
        for (; k + VB_TILE_PAIRS <= end; k += VB_TILE_PAIRS) vb_add_tile(b, w, x, rows, columns, k, VB_TILE_PAIRS);
        if (remainder) vb_add_tile(b, w, x, rows, columns, end - remainder, remainder);
    }
#else
    VB_UNROLL for (; k < end; ++k) vb_add_pair(b, w, vb_splat_pair(vb_load_word(x + 2 * k)), rows, columns, k);
#endif
}
#endif

VB_INLINE void vb_add_interleaved(vb_block16 *b, const vb_i16 *w, vb_vector x, vb_vector y, int v, int rows)
{
    const int remaining = rows - v * VB_LANES;
    vb_vector interleaved[2];
    vb_interleave(interleaved, x, y);
    vb_from_pack_order_rows(interleaved, remaining);
    b->sum[v] = vb_add_pair_sums(b->sum[v], w + 2 * vb_locate_pair(v, rows, 1, 0), interleaved[0], 4 * remaining);
    if (remaining <= VB_LANES) return;
    b->sum[v + 1] = vb_add_pair_sums(b->sum[v + 1], w + 2 * vb_locate_pair(v + 1, rows, 1, 0), interleaved[1],
        4 * (remaining - VB_LANES));
}

VB_INLINE void vb_diagonals16(vb_block16 *b, const vb_i16 *w, const vb_i16 *x, const vb_i16 *y, int rows)
{
    VB_FOR_VECTOR_PAIRS(rows, vb_add_interleaved(b, w, vb_load16(x + v * VB_LANES, remaining),
        vb_load16(y + v * VB_LANES, remaining), v, rows))
}

#define vb_integer_part16(b, v, split) vb_add32(vb_sar32((b)->sum[v], split), (b)->high[v])

/* The upper halves of the result are zero where every row fits. */
VB_INLINE vb_vector vb_store_pair16(vb_i16 *out, const vb_block16 *b, int v, int remaining, int split)
{
    vb_vector integer[2], overflow;
    integer[0] = vb_integer_part16(b, v, split);
    integer[1] = remaining > VB_LANES ? vb_integer_part16(b, v + 1, split) : integer[0];
    overflow = vb_or(vb_add32(integer[0], vb_splat32(32768)), vb_add32(integer[1], vb_splat32(32768)));
    vb_to_pack_order_rows(integer, remaining);
    vb_store_lanes16(out + v * VB_LANES, vb_pack(integer[0], integer[1]), remaining);
    return overflow;
}

VB_INLINE int vb_store16(vb_i16 *out, const vb_block16 *b, int rows, int split, int uses_high)
{
    vb_vector overflow = vb_splat32(0);
    (void)uses_high;
    VB_FOR_VECTOR_PAIRS(rows, overflow = vb_or(overflow, vb_store_pair16(out, b, v, remaining, split)))
    return vb_test_any(overflow, vb_splat32(-65536));
}

/* Returns vector v with 16 fraction bits. Overflow is rare, and a branch keeps its handling out of a recurrence. */
VB_INLINE vb_vector vb_append_fraction(const vb_block16 *b, int v, int split, int uses_high, int *overflow)
{
    const vb_vector integer = vb_integer_part16(b, v, split);
    const vb_vector low = split > 16 ? vb_sar32(b->sum[v], split - 16) : vb_shl32(b->sum[v], 16 - split);
    const vb_vector joined = uses_high ? vb_add32(vb_shl32(b->high[v], 16), low) : low;
    const vb_vector excess = vb_xor(vb_sar32(joined, 16), integer);
    if (!VB_UNLIKELY(vb_test_any(excess, excess))) return joined;
    *overflow = 1;
    return vb_select(vb_is_zero32(excess), joined, vb_signed_limit32(integer));
}

VB_INLINE void vb_store_words(vb_i32 *out, const vb_vector *words, int remaining)
{
    vb_store_lanes32(out, words[0], remaining);
    if (remaining > VB_LANES) vb_store_lanes32(out + VB_LANES, words[1], remaining - VB_LANES);
}

VB_INLINE int vb_store16_wide(vb_i32 *out, const vb_block16 *b, int rows, int split, int uses_high)
{
    vb_vector words[2];
    int overflow = 0;
    VB_FOR_VECTOR_PAIRS(rows, words[0] = vb_append_fraction(b, v, split, uses_high, &overflow);
        words[1] = remaining > VB_LANES ? vb_append_fraction(b, v + 1, split, uses_high, &overflow) : words[0];
        vb_to_row_order(words, remaining); vb_store_words(out + v * VB_LANES, words, remaining))
    return overflow;
}

#ifndef VB_ARM32
VB_INLINE vb_i64 vb_dot16(const vb_i16 *w, const vb_i16 *x, int n)
{
    vb_vector high = vb_splat32(0), wrapped = high;
    int i;
    if (n == 1) return (vb_i32)w[0] * x[0];
    VB_FOR_STRIDE(n, 2 * VB_LANES) {
        const vb_vector pairs = vb_pair_sums(vb_load16(w + i, n - i), vb_load16(x + i, n - i));
        high = vb_add32(high, vb_sar32(pairs, 16));
        wrapped = vb_add32(wrapped, pairs);
    }
    /* The lower halves add up to less than 2^31 in all, so the sum modulo 2^32 gives them exactly. */
    return (vb_i64)vb_reduce_add32(high) * 65536 + vb_reduce_add32(vb_sub32(wrapped, vb_shl32(high, 16)));
}
#endif

VB_INLINE void vb_plus16(vb_i16 *out, const vb_i16 *a, const vb_i16 *b, int n, int subtract)
{
    int i;
    VB_FOR_STRIDE(n, 2 * VB_LANES) {
        const vb_vector x = vb_load16(a + i, n - i), y = vb_load16(b + i, n - i);
        vb_store_lanes16(out + i, subtract ? vb_sub_saturated16(x, y) : vb_add_saturated16(x, y), n - i);
    }
}

VB_INLINE void vb_mul16(vb_i16 *out, const vb_i16 *a, const vb_i16 *b, int n, int may_overflow)
{
    int i;
    VB_FOR_STRIDE(n, 2 * VB_LANES) {
        const vb_vector p = vb_mulq15(vb_load16(a + i, n - i), vb_load16(b + i, n - i));
        vb_store_lanes16(out + i, may_overflow ? vb_fix_overflow16(p) : p, n - i);
    }
}

VB_INLINE void vb_clamp16(vb_i16 *out, const vb_i16 *x, const vb_i16 *low, const vb_i16 *high, int n)
{
    int i;
    VB_FOR_STRIDE(n, 2 * VB_LANES) {
        const vb_vector above = vb_max16(vb_load16(x + i, n - i), vb_load16(low + i, n - i));
        vb_store_lanes16(out + i, vb_min16(above, vb_load16(high + i, n - i)), n - i);
    }
}

VB_INLINE void vb_relu16(vb_i16 *out, const vb_i16 *x, int n)
{
    int i;
    VB_FOR_STRIDE(n, 2 * VB_LANES) vb_store_lanes16(out + i, vb_max16(vb_load16(x + i, n - i), vb_splat32(0)), n - i);
}

VB_INLINE vb_vector vb_evaluate_cubic16(const vb_vector *c, vb_vector x, vb_vector magnitude, int shape, int domain,
    vb_i32 centre, int may_overflow)
{
    const vb_vector t = vb_and(vb_shl16(magnitude, 19 - domain), vb_splat16(32767)), negative = vb_sar16(x, 15);
    vb_vector g = vb_add16(c[2], vb_mulq15(c[3], t));
    g = vb_add16(c[1], vb_mulq15(g, t));
#ifdef vb_reflect16
    if (shape == VB_ODD && !may_overflow) {
        g = vb_add16(vb_add16(c[0], vb_splat16(centre)), vb_mulq15(g, t));
        return vb_reflect16(g, x, 2 * centre);
    }
#endif
    (void)may_overflow;
    g = vb_add_saturated16(c[0], vb_mulq15(g, t));
    if (shape == VB_HINGE) return vb_select(negative, g, x);
    if (shape == VB_BUMP) return vb_add_saturated16(vb_and_not(negative, x), g);
    if (!centre) return vb_sub_saturated16(vb_xor(g, negative), negative);
    /* centre - g = ~(~centre + g), and that holds under saturation too */
    return vb_xor(vb_add_saturated16(vb_xor(vb_splat16(centre), negative), g), negative);
}

#ifndef vb_get_magnitude16
#define vb_get_magnitude16(x, domain) vb_abs_min16(x, vb_splat16(VB_MASK(domain)))
#endif

#ifndef VB_ARM32
VB_INLINE void vb_lookup16(vb_i16 *out, const vb_i16 *x, const vb_i16 *table, int n, int shape, int domain,
                           vb_i32 centre, int may_overflow)
{
    int i;
    VB_UNROLL_TWICE for (i = 0; i < n; i += 4 * VB_LANES) {
        const int j = i + 2 * VB_LANES;
        const vb_vector a = vb_load16(x + i, n - i), b = j < n ? vb_load16(x + j, n - j) : a;
        const vb_vector magnitude_a = vb_get_magnitude16(a, domain), magnitude_b = vb_get_magnitude16(b, domain);
        vb_vector c[4], d[4];
        vb_load_segments16(c, d, table, vb_shr16(magnitude_a, domain - 4), vb_shr16(magnitude_b, domain - 4));
        vb_store_lanes16(out + i, vb_evaluate_cubic16(c, a, magnitude_a, shape, domain, centre, may_overflow), n - i);
        if (j >= n) break;
        vb_store_lanes16(out + j, vb_evaluate_cubic16(d, b, magnitude_b, shape, domain, centre, may_overflow), n - j);
    }
}
#endif

VB_INLINE vb_vector vb_shift_round(vb_vector x, int shift)
{
    return vb_sub32(vb_sar32(x, shift - 1), vb_sar32(x, shift));
}

VB_INLINE void vb_narrow(vb_i16 *out, const vb_i32 *x, int n, int shift)
{
    int i;
    if (n == 1) { /* one element was just stored on its own, and a vector load would stall */
        vb_store_lanes16(out, vb_splat16(vb_saturate16((x[0] >> (shift - 1)) - (x[0] >> shift))), 1);
        return;
    }
    VB_FOR_STRIDE(n, 2 * VB_LANES) {
        const int j = i + VB_LANES;
        vb_vector words[2];
        words[0] = vb_shift_round(vb_load32(x + i, n - i), shift);
        words[1] = j < n ? vb_shift_round(vb_load32(x + j, n - j), shift) : words[0];
        vb_to_pack_order(words);
        vb_store_lanes16(out + i, vb_pack(words[0], words[1]), n - i);
    }
}

VB_INLINE void vb_widen(vb_i32 *out, const vb_i16 *x, int n)
{
    int i;
    VB_FOR_STRIDE(n, 2 * VB_LANES) {
        vb_vector words[2];
        vb_interleave(words, vb_splat32(0), vb_load16(x + i, n - i));
        vb_from_pack_order(words);
        vb_store_words(out + i, words, n - i);
    }
}
