/* ---- A section in each 64-bit lane ----
 * A product reads the lower words of its lanes. Adding products as 32-bit words drops the carry, which truncates. */

#define VB_SECTION_LANES (VB_LANES / 2)
typedef vb_vector vb_operands;
typedef vb_vector vb_upper_outputs;
typedef vb_vector vb_whole_outputs;

#define VB_DECLARE_SECTIONS() vb_vector P, Q, p, q, w0, w1; (void)&P, (void)&Q, (void)&p, (void)&q
#define vb_open_table(table) (table)
#define vb_splat_input(x) vb_splat32(x)
#define vb_load_weight_pair(table, offset) \
    (w0 = vb_load((table) + 2 * i + (offset), 4 * VB_LANES), w1 = VB_X86(srli_epi64)(w0, 32), (void)w1)
#define vb_load_states(state, operand, words, shift) \
    state = vb_load(words, 4 * VB_LANES); VB_BARRIER(state); operand = VB_X86(srli_epi64)(state, shift)
#define vb_store_states(words, state) (vb_store(words, state, 4 * VB_LANES), words += VB_LANES)
#define vb_add_to_states(state, w, x) state = vb_add64(state, vb_even_products(w, x))
#define vb_subtract_from_states(state, w, x) state = VB_X86(sub_epi64)(state, vb_even_products(w, x))

#define VB_ZERO_UPPER vb_splat32(0)
#define vb_add_upper_outputs(sum, w, x) sum = vb_add32(sum, vb_even_products(w, x))
#define vb_subtract_upper_outputs(sum, w, x) sum = vb_sub32(sum, vb_even_products(w, x))

VB_INLINE vb_i32 vb_reduce_upper_outputs(vb_vector sum)
{
    const __m128i lanes = vb_reduce128(sum);
    return _mm_cvtsi128_si32(_mm_add_epi32(_mm_shuffle_epi32(lanes, 1), _mm_shuffle_epi32(lanes, 3)));
}

#define VB_ZERO_WHOLE vb_splat32(0)
#define vb_add_whole_outputs(sum, w, x) sum = vb_add64(sum, vb_even_products(w, x))

VB_INLINE vb_i64 vb_reduce_whole_outputs(vb_vector sum)
{
    vb_i64 total;
#if VB_LANES == 16
    const __m256i half = _mm256_add_epi64(_mm512_castsi512_si256(sum), _mm512_extracti64x4_epi64(sum, 1));
    const __m128i pair = _mm_add_epi64(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
#elif VB_LANES == 8
    const __m128i pair = _mm_add_epi64(_mm256_castsi256_si128(sum), _mm256_extracti128_si256(sum, 1));
#else
    const __m128i pair = sum;
#endif
    _mm_storel_epi64((__m128i *)(void *)&total, _mm_add_epi64(pair, _mm_unpackhi_epi64(pair, pair)));
    return total;
}
