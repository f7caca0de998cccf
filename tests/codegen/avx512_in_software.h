/* Included first, this makes a model take its AVX-512 path on any CPU: SIMDe supplies the instructions. */
#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define __AVX512BW__ 1
#ifdef WITH_VNNI
#define __AVX512VNNI__ 1
#endif

/* SIMDe 0.7 lacks three intrinsics. Each is lane-wise, so it equals its SSE2 counterpart on each 128-bit quarter. */
#define IN_QUARTERS(name, result, argument, quarter, call) \
    static inline result name(argument v, int n) \
    { \
        union { argument whole; quarter part[4]; } in = {v}; \
        union { result whole; __typeof__(call(in.part[0], n)) part[4]; } out; \
        for (int i = 0; i < 4; ++i) out.part[i] = call(in.part[i], n); \
        return out.whole; \
    }
#define TO_FLOATS(v, n) _mm_cvtepi32_ps(v)
#define TRUNCATE(v, n) _mm_cvttps_epi32(v)
IN_QUARTERS(shift_right, simde__m512i, simde__m512i, __m128i, _mm_srai_epi32)
IN_QUARTERS(to_floats, simde__m512, simde__m512i, __m128i, TO_FLOATS)
IN_QUARTERS(truncate_floats, simde__m512i, simde__m512, __m128, TRUNCATE)

#undef _mm512_madd_epi16 /* its alias has the wrong parameters */
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#undef _mm512_srai_epi32
#undef _mm512_cvtepi32_ps
#undef _mm512_cvttps_epi32
#define _mm512_srai_epi32 shift_right
#define _mm512_cvtepi32_ps(v) to_floats(v, 0)
#define _mm512_cvttps_epi32(v) truncate_floats(v, 0)

#undef _mm512_mask_sub_epi16 /* it lacks this one too */
#define _mm512_mask_sub_epi16(other, mask, a, b) simde_mm512_mask_mov_epi16(other, mask, simde_mm512_sub_epi16(a, b))
