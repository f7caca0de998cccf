/* ---- AVX-512, with VNNI where the flags allow it ---- */

#if defined(__GNUC__) && !defined(__clang__) /* g++ 12 warns of its own header */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#else
#include <immintrin.h>
#endif

#ifdef __AVX512VNNI__
#define VB_KERNELS "AVX-512 VNNI"
#define vb_mac16(sum, w, pair, bytes) _mm512_dpwssd_epi32(sum, pair, vb_load(w, bytes))
#else
#define VB_KERNELS "AVX-512"
#endif
#define VB_LANES 16
#define VB_ROWS 128
#define VB_TILE_PAIRS 8
#define VB_X86(name) _mm512_##name
#define VB_BITS(name) _mm512_##name##si512
#define vb_as_floats _mm512_castsi512_ps
typedef __m512i vb_vector;

/* Arrays are padded to 32 bytes, so the last vector of one may be 32 bytes. */
VB_INLINE vb_vector vb_load(const void *p, int bytes)
{
    if (bytes > 32) return _mm512_loadu_si512(p);
    return _mm512_inserti64x4(_mm512_setzero_si512(), _mm256_loadu_si256((const __m256i *)p), 0);
}

VB_INLINE void vb_store(void *p, vb_vector v, int bytes)
{
    if (bytes > 32) _mm512_storeu_si512(p, v);
    else _mm256_storeu_si256((__m256i *)p, _mm512_castsi512_si256(v));
}

#define vb_is_zero32(v) _mm512_maskz_set1_epi32(_mm512_cmpeq_epi32_mask(v, _mm512_setzero_si512()), -1)
#define vb_is_minimum16(v) _mm512_movm_epi16(_mm512_cmple_epi16_mask(v, _mm512_set1_epi16(-32768)))
#define vb_test_any(v, mask) (_mm512_test_epi32_mask(v, mask) != 0)
#define vb_select(mask, yes, no) _mm512_ternarylogic_epi32(mask, yes, no, 0xCA)
#define vb_blend_odd(even, odd) _mm512_mask_blend_epi32(0xAAAA, even, odd)
#define vb_reflect16(g, x, sum) _mm512_mask_sub_epi16(g, _mm512_movepi16_mask(x), _mm512_set1_epi16((short)(sum)), g)
#define vb_permute16(table, indices) _mm512_permutexvar_epi16(indices, vb_load(table, 64))
#define vb_permute32_entries16 vb_permute16

VB_INLINE vb_vector vb_align_bytes(vb_vector low, vb_vector high, int bytes)
{
    static const vb_i16 indices[34] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22,
        23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33};
    return _mm512_permutex2var_epi16(low, vb_load(indices + bytes / 2, 64), high);
}

/* Tables of 128 segments are stored as [power][segment], so that permutations can replace a slow gather. */
#define VB_TABLES_BY_POWER

VB_INLINE void vb_load_half_table(vb_vector *c, const vb_i32 *table, vb_vector segments)
{
    const __mmask16 bit5 = _mm512_test_epi32_mask(segments, _mm512_set1_epi32(32));
#define VB_PERMUTE_WORDS(p) _mm512_permutex2var_epi32(vb_load(p, 64), segments, vb_load(p + 16, 64))
#define VB_SELECT_POWER(k) \
    c[k] = _mm512_mask_blend_epi32(bit5, VB_PERMUTE_WORDS(table + 128 * k), VB_PERMUTE_WORDS(table + 128 * k + 32))
    VB_SELECT_POWER(3), VB_SELECT_POWER(2), VB_SELECT_POWER(1), VB_SELECT_POWER(0);
}

/* The upper half of a table is headroom, or is where the function is flat, so most vectors need only the lower half. */
VB_INLINE void vb_load_segments32(vb_vector *c, const vb_i32 *table, vb_vector segments)
{
    const __mmask16 bit6 = _mm512_test_epi32_mask(segments, _mm512_set1_epi32(64));
    vb_load_half_table(c, table, segments);
    if (VB_UNLIKELY(bit6)) {
        vb_vector upper[4];
        vb_load_half_table(upper, table + 64, segments);
#define VB_BLEND_POWER(k) c[k] = _mm512_mask_blend_epi32(bit6, c[k], upper[k])
        VB_BLEND_POWER(3), VB_BLEND_POWER(2), VB_BLEND_POWER(1), VB_BLEND_POWER(0);
    }
}

VB_INLINE __m128i vb_reduce128(vb_vector v)
{
    const __m256i half = _mm256_add_epi32(_mm512_castsi512_si256(v), _mm512_extracti64x4_epi64(v, 1));
    return _mm_add_epi32(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
}

/* Quarters a to d of the eight in v[0] and v[1]. */
#define vb_select_quarters(v, a, b, c, d) _mm512_permutex2var_epi64((v)[0], \
    _mm512_set_epi64(2 * d + 1, 2 * d, 2 * c + 1, 2 * c, 2 * b + 1, 2 * b, 2 * a + 1, 2 * a), (v)[1])
#define VB_SET_PAIR(v, first, second) { const vb_vector result = first; (v)[1] = second, (v)[0] = result; }
#define VB_SHUFFLE_PAIR(v, first, second) \
    VB_SET_PAIR(v, _mm512_shuffle_i32x4((v)[0], (v)[1], first), _mm512_shuffle_i32x4((v)[0], (v)[1], second))

VB_INLINE void vb_to_pack_order(vb_vector *v) { VB_SHUFFLE_PAIR(v, 0x88, 0xDD) }
VB_INLINE void vb_from_pack_order(vb_vector *v)
{
    VB_SET_PAIR(v, vb_select_quarters(v, 0, 4, 1, 5), vb_select_quarters(v, 2, 6, 3, 7))
}

VB_INLINE void vb_to_pack_order_rows(vb_vector *v, int rows)
{
    if (rows <= 8) v[1] = _mm512_shuffle_i32x4(v[0], v[0], 0x55);
    else if (rows <= 16) v[1] = _mm512_shuffle_i32x4(v[0], v[0], 0xEE);
    else if (rows <= 24) VB_SHUFFLE_PAIR(v, 0x04, 0x5E)
    else VB_SHUFFLE_PAIR(v, 0x44, 0xEE)
}

VB_INLINE void vb_from_pack_order_rows(vb_vector *v, int rows)
{
    VB_SET_PAIR(v, rows <= 8 ? vb_select_quarters(v, 0, 4, 1, 5) : _mm512_shuffle_i32x4(v[0], v[1], 0x44),
        rows <= 24 ? vb_select_quarters(v, 2, 6, 3, 7) : _mm512_shuffle_i32x4(v[0], v[1], 0xEE))
}

VB_INLINE void vb_to_row_order(vb_vector *v, int rows)
{
    if (rows > 8) v[0] = _mm512_shuffle_i32x4(v[0], v[0], 0xD8);
    if (rows > 24) v[1] = _mm512_shuffle_i32x4(v[1], v[1], 0xD8);
}
