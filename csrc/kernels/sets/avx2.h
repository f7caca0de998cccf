/* ---- AVX2 ---- */

#include <immintrin.h>

#define VB_KERNELS "AVX2"
#define VB_LANES 8
#define VB_TILE_PAIRS 4
#define VB_ROWS 64
#define VB_X86(name) _mm256_##name
#define VB_BITS(name) _mm256_##name##si256
#define vb_as_floats _mm256_castsi256_ps
typedef __m256i vb_vector;

#define vb_load(p, bytes) ((void)(bytes), _mm256_loadu_si256((const __m256i *)(const void *)(p)))
#define vb_store(p, v, bytes) ((void)(bytes), _mm256_storeu_si256((__m256i *)(void *)(p), v))
#define vb_load128(p) _mm_loadu_si128((const __m128i *)(const void *)(p))
#define vb_broadcast128(p) _mm256_broadcastsi128_si256(vb_load128(p))
#define vb_gather128(table, offsets) \
    _mm256_inserti128_si256(_mm256_castsi128_si256(vb_load128((table) + (offsets)[0])), \
        vb_load128((table) + (offsets)[4]), 1)
#define vb_reduce128(v) _mm_add_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1))
#define vb_is_zero32(v) _mm256_cmpeq_epi32(v, _mm256_setzero_si256())
#define vb_is_minimum16(v) _mm256_cmpeq_epi16(v, _mm256_set1_epi16(-32768))
#define vb_test_any(v, mask) (!_mm256_testz_si256(v, mask))
#define vb_select(mask, yes, no) _mm256_blendv_epi8(no, yes, mask)
#define vb_blend_odd(even, odd) _mm256_blend_epi32(even, odd, 0xAA)

/* With AVX-512 flags, a model of few units uses these vectors, whose chains of dependencies are shorter. */
#if defined(__AVX512BW__) && defined(__AVX512VL__)
#define vb_reflect16(g, x, sum) _mm256_mask_sub_epi16(g, _mm256_movepi16_mask(x), _mm256_set1_epi16((short)(sum)), g)
#define vb_permute16(table, indices) _mm256_permutexvar_epi16(indices, vb_load(table, 32))
#define vb_permute32_entries16(table, indices) \
    _mm256_permutex2var_epi16(vb_load(table, 32), indices, vb_load((table) + 16, 32))
#endif
#if defined(__AVX512VNNI__) && defined(__AVX512VL__)
#define vb_mac16(sum, w, pair, bytes) _mm256_dpwssd_epi32(sum, pair, vb_load(w, bytes))
#elif defined(__AVXVNNI__)
#define vb_mac16(sum, w, pair, bytes) _mm256_dpwssd_avx_epi32(sum, pair, vb_load(w, bytes))
#endif

VB_INLINE vb_vector vb_align_bytes(vb_vector low, vb_vector high, int bytes)
{
    const vb_vector middle = _mm256_permute2x128_si256(low, high, 0x21);
    return bytes == 2 ? _mm256_alignr_epi8(middle, low, 2) : _mm256_alignr_epi8(middle, low, 4);
}

VB_INLINE void vb_to_pack_order(vb_vector *v)
{
    const vb_vector first = _mm256_permute2x128_si256(v[0], v[1], 0x20);
    v[1] = _mm256_permute2x128_si256(v[0], v[1], 0x31), v[0] = first;
}

/* A full group of rows is stored in pack order, which avoids these slow shuffles. */
VB_INLINE void vb_to_pack_order_rows(vb_vector *v, int rows)
{
    if (rows <= 8) v[1] = _mm256_permute2x128_si256(v[0], v[0], 0x11);
}

VB_INLINE void vb_from_pack_order_rows(vb_vector *v, int rows)
{
    if (rows <= 8) vb_to_pack_order(v);
}

VB_INLINE void vb_to_row_order(vb_vector *v, int rows)
{
    if (rows > 8) vb_to_pack_order(v);
}

#define vb_from_pack_order vb_to_pack_order
