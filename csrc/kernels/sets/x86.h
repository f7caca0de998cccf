/* ---- Primitives common to SSE, AVX2 and AVX-512 ---- */

/* Stops the compiler from regrouping a long sum into more partial sums than there are registers. */
#if defined(__GNUC__) && VB_LANES < 16 && !defined(__AVX512VL__)
#define VB_BARRIER(v) __asm__("" : "+x"(v))
#elif defined(__GNUC__) && defined(__AVX512F__)
#define VB_BARRIER(v) __asm__("" : "+v"(v))
#endif

#if defined(__GNUC__)
#define VB_HIDE_POINTER(p) __asm__("" : "+r"(p))
#else
#define VB_HIDE_POINTER(p) (void)0
#endif

#define vb_splat32(x) VB_X86(set1_epi32)(x)
#define vb_and(a, b) VB_BITS(and_)(a, b)
#define vb_or(a, b) VB_BITS(or_)(a, b)
#define vb_xor(a, b) VB_BITS(xor_)(a, b)
#define vb_and_not(mask, v) VB_BITS(andnot_)(mask, v)

#define vb_splat16(x) VB_X86(set1_epi16)((short)(x))
#define vb_add16(a, b) VB_X86(add_epi16)(a, b)
#define vb_add_saturated16(a, b) VB_X86(adds_epi16)(a, b)
#define vb_sub_saturated16(a, b) VB_X86(subs_epi16)(a, b)
#define vb_min16(a, b) VB_X86(min_epi16)(a, b)
#define vb_max16(a, b) VB_X86(max_epi16)(a, b)
#define vb_shl16(v, n) VB_X86(slli_epi16)(v, n)
#define vb_sar16(v, n) VB_X86(srai_epi16)(v, n)
#define vb_shr16(v, n) VB_X86(srli_epi16)(v, n)
#define vb_pair_sums(a, b) VB_X86(madd_epi16)(a, b)
#define vb_pack(a, b) VB_X86(packs_epi32)(a, b)
#define vb_interleave(v, a, b) ((v)[0] = VB_X86(unpacklo_epi16)(a, b), (v)[1] = VB_X86(unpackhi_epi16)(a, b))

#define vb_add32(a, b) VB_X86(add_epi32)(a, b)
#define vb_sub32(a, b) VB_X86(sub_epi32)(a, b)
#define vb_shl32(v, n) VB_X86(slli_epi32)(v, n)
#define vb_sar32(v, n) VB_X86(srai_epi32)(v, n)
#define vb_shr32(v, n) VB_X86(srli_epi32)(v, n)

#define VB_ON_FLOATS(name, a, b) VB_BITS(castps_)(VB_X86(name)(vb_as_floats(a), vb_as_floats(b)))
#define vb_addf(a, b) VB_ON_FLOATS(add_ps, a, b)
#define vb_multiplyf(a, b) VB_ON_FLOATS(mul_ps, a, b)
#define vb_minf(a, b) VB_ON_FLOATS(min_ps, a, b)
#define vb_maxf(a, b) VB_ON_FLOATS(max_ps, a, b)
#define vb_truncate(v) VB_X86(cvttps_epi32)(vb_as_floats(v))
#define vb_to_floats(v) VB_BITS(castps_)(VB_X86(cvtepi32_ps)(v))

#ifndef VB_ONLY_SSE2
#define vb_min32(a, b) VB_X86(min_epi32)(a, b)
#define vb_max32(a, b) VB_X86(max_epi32)(a, b)
#define vb_abs_min16(x, limit) VB_X86(min_epu16)(VB_X86(abs_epi16)(x), limit)
#define vb_abs_min32(x, limit) VB_X86(min_epu32)(VB_X86(abs_epi32)(x), limit)
#define vb_mulq15(a, b) VB_X86(mulhrs_epi16)(a, b)
#define vb_even_products(a, b) VB_X86(mul_epi32)(a, b)
#endif

typedef vb_vector vb_pair;
#define vb_splat_pair(word) vb_splat32(word)
#define vb_splat_single(x) vb_splat16(x)
#ifndef vb_mac16
#define vb_mac16(sum, w, pair, bytes) vb_add32(sum, vb_pair_sums(pair, vb_load(w, bytes)))
#endif
#define vb_add_pair_sums vb_mac16

#if defined(vb_permute16)
/* One permutation selects a coefficient. A 17th segment holds the value at the limit, so |-32768| needs no clamp. */
VB_INLINE void vb_permute_table(vb_vector *c, const vb_i16 *table, vb_vector segments)
{
    c[3] = vb_permute16(table + 128, segments), c[2] = vb_permute16(table + 144, segments);
    c[1] = vb_permute16(table + 160, segments), c[0] = vb_permute32_entries16(table + 176, segments);
}

#define vb_load_segments16(c, d, table, first, second) \
    (vb_permute_table(c, table, first), vb_permute_table(d, table, second))
#define vb_get_magnitude16(x, domain) \
    ((domain) == 15 ? VB_X86(abs_epi16)(x) : vb_abs_min16(x, vb_splat16(VB_MASK(domain))))
#elif !defined(vb_load_segments16)
/* A byte shuffle selects from sixteen bytes, for two vectors at once. */
VB_INLINE void vb_load_coefficient16(vb_vector *c, vb_vector *d, const vb_i16 *planes, vb_vector segments)
{
    const vb_vector low = VB_X86(shuffle_epi8)(vb_broadcast128(planes), segments);
    const vb_vector high = VB_X86(shuffle_epi8)(vb_broadcast128(planes + 8), segments);
    *c = VB_X86(unpacklo_epi8)(low, high), *d = VB_X86(unpackhi_epi8)(low, high);
}

VB_INLINE void vb_load_segments16(vb_vector *c, vb_vector *d, const vb_i16 *table, vb_vector first, vb_vector second)
{
    const vb_vector segments = VB_X86(packs_epi16)(first, second);
    VB_HIDE_POINTER(table); /* so that the compiler broadcasts each plane in one instruction */
    vb_load_coefficient16(c + 3, d + 3, table + 112, segments),
        vb_load_coefficient16(c + 2, d + 2, table + 96, segments);
    vb_load_coefficient16(c + 1, d + 1, table + 80, segments), vb_load_coefficient16(c, d, table + 64, segments);
}
#endif

#ifndef VB_TABLES_BY_POWER
VB_INLINE void vb_gather_segments32(vb_vector *c, const vb_i32 *table, const vb_i32 *offsets)
{
    const vb_vector s0 = vb_gather128(table, offsets), s1 = vb_gather128(table, offsets + 1);
    const vb_vector s2 = vb_gather128(table, offsets + 2), s3 = vb_gather128(table, offsets + 3);
    const vb_vector low01 = VB_X86(unpacklo_epi32)(s0, s1), high01 = VB_X86(unpackhi_epi32)(s0, s1);
    const vb_vector low23 = VB_X86(unpacklo_epi32)(s2, s3), high23 = VB_X86(unpackhi_epi32)(s2, s3);
    c[0] = VB_X86(unpacklo_epi64)(low01, low23), c[1] = VB_X86(unpackhi_epi64)(low01, low23);
    c[2] = VB_X86(unpacklo_epi64)(high01, high23), c[3] = VB_X86(unpackhi_epi64)(high01, high23);
}
#endif

VB_INLINE vb_i32 vb_reduce_add32(vb_vector v)
{
    __m128i sum = vb_reduce128(v);
    sum = _mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0x4E));
    return _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0xB1)));
}

/* 64-bit lanes: the first vector holds the even ones, and the second the odd ones. */
#define vb_duplicate_odd(v) VB_BITS(castps_)(VB_X86(shuffle_ps)(vb_as_floats(v), vb_as_floats(v), 0xF5))
#define vb_low_words(v) vb_blend_odd((v)[0], VB_X86(slli_epi64)((v)[1], 32))
#define vb_high_words(v) vb_blend_odd(VB_X86(srli_epi64)((v)[0], 32), (v)[1])
#define vb_add64(a, b) VB_X86(add_epi64)(a, b)

VB_INLINE void vb_join_words(vb_vector *v, vb_vector low, vb_vector high)
{
    vb_vector words[2];
    words[0] = low, words[1] = high;
    v[0] = vb_low_words(words), v[1] = vb_high_words(words);
}

/* `is_broadcast` says that every lane of x is equal. */
VB_INLINE void vb_mac32(vb_vector *sum, vb_vector w, vb_vector x, int is_broadcast)
{
    sum[0] = vb_add64(sum[0], vb_even_products(w, x));
    sum[1] = vb_add64(sum[1], vb_even_products(vb_duplicate_odd(w), is_broadcast ? x : vb_duplicate_odd(x)));
}

VB_INLINE vb_vector vb_mulq31(vb_vector a, vb_vector b)
{
    vb_vector p[2];
    p[0] = p[1] = VB_X86(srli_epi64)(vb_splat32(1073741824), 32);
    vb_mac32(p, a, b, 0);
    return vb_blend_odd(VB_X86(srli_epi64)(p[0], 31), vb_add64(p[1], p[1]));
}

/* c[1] + t (c[2] + t c[3]) for the even lanes, each product rounded. The result is in the low half of 64 bits. */
VB_INLINE vb_vector vb_evaluate_even_lanes(vb_vector c1, vb_vector c2, vb_vector c3, vb_vector t)
{
    const vb_vector half = VB_X86(srli_epi64)(vb_splat32(1073741824), 32);
    const vb_vector addend1 = vb_or(VB_X86(slli_epi64)(c1, 31), half);
    const vb_vector addend2 = vb_or(VB_X86(slli_epi64)(c2, 31), half);
    c3 = VB_X86(srli_epi64)(vb_add64(vb_even_products(c3, t), addend2), 31);
    return VB_X86(srli_epi64)(vb_add64(vb_even_products(c3, t), addend1), 31);
}

/* t (c[1] + t (c[2] + t c[3])). The even and the odd lanes stay apart until the end, which shortens the chain. */
VB_INLINE vb_vector vb_evaluate_increment32(const vb_vector *c, vb_vector t)
{
    const vb_vector half = VB_X86(srli_epi64)(vb_splat32(1073741824), 32), odd_t = vb_duplicate_odd(t);
    const vb_vector even = vb_add64(vb_even_products(vb_evaluate_even_lanes(c[1], c[2], c[3], t), t), half);
    const vb_vector odd = vb_add64(vb_even_products(vb_evaluate_even_lanes(vb_duplicate_odd(c[1]),
        vb_duplicate_odd(c[2]), vb_duplicate_odd(c[3]), odd_t), odd_t), half);
    return vb_blend_odd(VB_X86(srli_epi64)(even, 31), vb_add64(odd, odd));
}

/* Only -1 times -1 gives the most negative product, and it should be the most positive. */
VB_INLINE vb_vector vb_fix_overflow16(vb_vector p) { return vb_xor(p, vb_is_minimum16(p)); }
VB_INLINE vb_vector vb_fix_overflow32(vb_vector p) { return vb_xor(p, vb_is_zero32(vb_xor(p, vb_splat32(VB_MIN32)))); }

/* Overflow is rare, and a branch keeps its handling out of a recurrent cell's chain of dependencies. */
VB_INLINE vb_vector vb_add_saturated32(vb_vector a, vb_vector b)
{
    const vb_vector sum = vb_add32(a, b), overflow = vb_and_not(vb_xor(a, b), vb_xor(a, sum));
    if (!VB_UNLIKELY(vb_test_any(overflow, vb_splat32(VB_MIN32)))) return sum;
    return vb_select(vb_sar32(overflow, 31), vb_xor(vb_sar32(a, 31), vb_splat32(VB_MAX32)), sum);
}
