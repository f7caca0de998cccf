/* ---- Modal banks, a vector of modes at a time ----
 * A sum has 64-bit lanes. */

#define VB_MODE_LANES VB_LANES
typedef vb_vector vb_modes;
typedef struct { vb_vector half[2]; } vb_exact;
typedef int vb_overflow;

#define vb_load_modes(p) vb_load(p, 4 * VB_LANES)
#define vb_splat_modes(x) vb_splat32(x)
#define vb_load_weights(a, b, table, first, second) \
    (void)(a = vb_load_modes((table) + i + (first)), b = vb_load_modes((table) + i + (second)), (void)b)
#define vb_zero_overflow() 0
#define vb_has_overflow(overflow) (overflow)

VB_INLINE vb_exact vb_make_exact(vb_vector even, vb_vector odd)
{
    vb_exact sum;
    sum.half[0] = even, sum.half[1] = odd;
    return sum;
}

#define vb_odd_products(w, x) vb_even_products(vb_duplicate_odd(w), vb_duplicate_odd(x))
#define VB_ON_HALVES(name, sum, w, x) vb_make_exact(VB_X86(name)((sum).half[0], vb_even_products(w, x)), \
    VB_X86(name)((sum).half[1], vb_odd_products(w, x)))

#define vb_zero_exact() vb_make_exact(vb_splat32(0), vb_splat32(0))
#define vb_multiply_exact(w, x) vb_make_exact(vb_even_products(w, x), vb_odd_products(w, x))
VB_INLINE vb_exact vb_add_exact(vb_exact sum, vb_modes w, vb_modes x) { return VB_ON_HALVES(add_epi64, sum, w, x); }
VB_INLINE vb_exact vb_subtract_exact(vb_exact sum, vb_modes w, vb_modes x) { return VB_ON_HALVES(sub_epi64, sum, w, x); }

VB_INLINE vb_exact vb_join_exact(vb_vector low, vb_vector high)
{
    vb_exact sum;
    vb_join_words(sum.half, low, high);
    return sum;
}

VB_INLINE vb_i64 vb_reduce_exact(vb_exact sum)
{
    vb_i64 lanes[VB_LANES / 2], total = 0;
    int i;
    vb_store(lanes, vb_add64(sum.half[0], sum.half[1]), VB_BYTES);
    VB_FOR_STRIDE(VB_LANES / 2, 1) total += lanes[i];
    return total;
}

/* Stores `scaled`, which is the sum over 2^shift unless it has overflowed. A branch keeps the recurrence short. */
VB_INLINE int vb_store_modes(vb_i32 *p, vb_vector scaled, vb_vector high, int shift)
{
    const vb_vector excess = vb_xor(vb_sar32(scaled, 32 - shift), high);
    if (VB_UNLIKELY(vb_test_any(excess, excess))) {
        vb_store(p, vb_select(vb_is_zero32(excess), scaled, vb_signed_limit32(high)), VB_BYTES);
        return 1;
    }
    vb_store(p, scaled, VB_BYTES);
    return 0;
}

#define vb_store_exact(p, sum, shift, overflow) { const vb_vector high = vb_high_words((sum).half); \
    if (vb_store_modes(p, vb_blend_odd(VB_X86(srli_epi64)((sum).half[0], shift), \
        VB_X86(slli_epi64)((sum).half[1], 32 - (shift))), high, shift)) overflow = 1; } (void)0
#define vb_store_mode_remainders(p, sum, shift) \
    vb_store(p, vb_shr32(vb_shl32(vb_low_words((sum).half), 32 - (shift)), 16), VB_BYTES)
