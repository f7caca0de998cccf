/* ---- SSE2, with SSE4.1 where the flags allow it ---- */

#ifdef __SSE4_1__
#include <smmintrin.h>
#define VB_KERNELS "SSE4.1"
#else
#include <emmintrin.h>
#define VB_KERNELS "SSE2"
#define VB_ONLY_SSE2
#endif

#define VB_LANES 4
#if defined(__x86_64__) || defined(_M_X64)
#define VB_ROWS 32
#else /* half as many registers */
#define VB_ROWS 16
#endif
#define VB_X86(name) _mm_##name
#define VB_BITS(name) _mm_##name##si128
#define vb_as_floats _mm_castsi128_ps
typedef __m128i vb_vector;

#define vb_load(p, bytes) ((void)(bytes), vb_load128(p))
#define vb_store(p, v, bytes) ((void)(bytes), _mm_storeu_si128((__m128i *)(void *)(p), v))
#define vb_load128(p) _mm_loadu_si128((const __m128i *)(const void *)(p))
#define vb_broadcast128 vb_load128
#define vb_gather128(table, offsets) vb_load128((table) + (offsets)[0])
#define vb_reduce128(v) (v)
#define vb_is_zero32(v) _mm_cmpeq_epi32(v, _mm_setzero_si128())
#define vb_is_minimum16(v) _mm_cmpeq_epi16(v, _mm_set1_epi16(-32768))
#define VB_ALIGN_BY(low, high, bytes) _mm_or_si128(_mm_srli_si128(low, bytes), _mm_slli_si128(high, 16 - bytes))
#define vb_align_bytes(low, high, bytes) ((bytes) == 2 ? VB_ALIGN_BY(low, high, 2) : VB_ALIGN_BY(low, high, 4))

#ifdef __SSE4_1__
#define vb_test_any(v, mask) (!_mm_testz_si128(v, mask))
#define vb_select(mask, yes, no) _mm_blendv_epi8(no, yes, mask)
#define vb_blend_odd(even, odd) _mm_blend_epi16(even, odd, 0xCC)
#else
#define vb_test_any(v, mask) (_mm_movemask_epi8(vb_is_zero32(_mm_and_si128(v, mask))) != 0xFFFF)
#define vb_blend_odd(even, odd) vb_select(_mm_set_epi32(0, -1, 0, -1), even, odd)

VB_INLINE vb_vector vb_select(vb_vector mask, vb_vector yes, vb_vector no)
{
    return _mm_or_si128(_mm_and_si128(mask, yes), _mm_andnot_si128(mask, no));
}

VB_INLINE vb_vector vb_min32(vb_vector a, vb_vector b) { return vb_select(_mm_cmpgt_epi32(a, b), b, a); }
VB_INLINE vb_vector vb_max32(vb_vector a, vb_vector b) { return vb_select(_mm_cmpgt_epi32(a, b), a, b); }

VB_INLINE vb_vector vb_abs_min16(vb_vector x, vb_vector limit)
{
    return _mm_min_epi16(_mm_max_epi16(x, _mm_subs_epi16(_mm_setzero_si128(), x)), limit);
}

VB_INLINE vb_vector vb_abs_min32(vb_vector x, vb_vector limit)
{
    const vb_vector negative = _mm_srai_epi32(x, 31);
    return _mm_sub_epi32(vb_min32(_mm_xor_si128(x, negative), _mm_add_epi32(limit, negative)), negative);
}

VB_INLINE vb_vector vb_mulq15(vb_vector a, vb_vector b)
{
    const vb_vector high = _mm_mulhi_epi16(a, b), top_bits = _mm_srli_epi16(_mm_mullo_epi16(a, b), 14);
    return _mm_add_epi16(_mm_add_epi16(high, high), _mm_avg_epu16(top_bits, _mm_setzero_si128()));
}

/* The signed products of the even lanes, from the unsigned ones. */
VB_INLINE vb_vector vb_even_products(vb_vector a, vb_vector b)
{
    const vb_vector correction = _mm_add_epi32(_mm_and_si128(_mm_srai_epi32(a, 31), b),
        _mm_and_si128(_mm_srai_epi32(b, 31), a));
    return _mm_sub_epi64(_mm_mul_epu32(a, b), _mm_slli_epi64(correction, 32));
}

#define VB_SEGMENT(k) _mm_loadl_epi64((const __m128i *)(const void *)(table + 4 * _mm_extract_epi16(segments, k)))
#define VB_TWO_SEGMENTS(k) _mm_unpacklo_epi16(VB_SEGMENT(k), VB_SEGMENT(k + 1))

/* With no byte shuffle, each segment is loaded whole and the eight are transposed. */
VB_INLINE void vb_load_eight_segments(vb_vector *c, const vb_i16 *table, vb_vector segments)
{
    const vb_vector s01 = VB_TWO_SEGMENTS(0), s23 = VB_TWO_SEGMENTS(2), s45 = VB_TWO_SEGMENTS(4),
        s67 = VB_TWO_SEGMENTS(6);
    const vb_vector low03 = _mm_unpacklo_epi32(s01, s23), high03 = _mm_unpackhi_epi32(s01, s23);
    const vb_vector low47 = _mm_unpacklo_epi32(s45, s67), high47 = _mm_unpackhi_epi32(s45, s67);
    c[0] = _mm_unpacklo_epi64(low03, low47), c[1] = _mm_unpackhi_epi64(low03, low47);
    c[2] = _mm_unpacklo_epi64(high03, high47), c[3] = _mm_unpackhi_epi64(high03, high47);
}

#define vb_load_segments16(c, d, table, first, second) \
    (vb_load_eight_segments(c, table, first), vb_load_eight_segments(d, table, second))
#endif
