/* ---- Plain C ---- */

/* On 32-bit PowerPC the floating-point unit is the fast multiplier. VIBROC_FPU_SUMS makes plain C use it anywhere. */
#if defined(VIBROC_FPU_SUMS) || (!defined(VIBROC_PORTABLE) && (defined(__PPC__) || defined(_MCCPPC) || defined(_CCCPPC)) \
    && !defined(__PPC64__) && !defined(__ALTIVEC__) && !defined(_SOFT_FLOAT) && !defined(__NO_FPRS__))
#define VB_FPU_SUMS
#endif
#ifdef VB_FPU_SUMS
#define VB_KERNELS "FPU sums"
#else
#define VB_KERNELS "portable"
#endif
#define VB_MAC8_MIN_ROWS 7 /* from this many rows on, the eight-row kernel is faster than single rows */

/* Where there is a vector unit, these compilers use it at -O2 for loops of the right shape. */
#if (defined(__SSE2__) || defined(__ARM_NEON) || defined(__ALTIVEC__) || defined(__riscv_vector)) \
    && !defined(VB_FPU_SUMS) && (defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 12))
#define VB_VECTORISED
#endif

VB_INLINE vb_i32 vb_clip16(vb_i32 x) { return VB_UNLIKELY(x != (vb_i16)x) ? (x >> 31) ^ 32767 : x; }

/* Adds `pairs` pairs of columns to eight rows of a group. A separate function leaves enough registers for the sums. */
#define VB_ROW(s, offset) s += w[2 * (offset)] * even + w[2 * (offset) + 1] * odd
#define VB_DEFINE_MAC8(name, group) \
VB_NOINLINE void name(vb_i32 *sum, const vb_i16 *w, const vb_i16 *x, int pairs) \
{ \
    vb_i32 s0 = sum[0], s1 = sum[1], s2 = sum[2], s3 = sum[3], s4 = sum[4], s5 = sum[5], s6 = sum[6], s7 = sum[7]; \
    for (; pairs > 0; --pairs, x += 2, w += 2 * (group)) { \
        const vb_i32 even = x[0], odd = x[1]; \
        VB_ROW(s0, 0), VB_ROW(s1, 1), VB_ROW(s2, 2), VB_ROW(s3, 3); \
        VB_ROW(s4, (group) / 2), VB_ROW(s5, (group) / 2 + 1), VB_ROW(s6, (group) / 2 + 2), \
            VB_ROW(s7, (group) / 2 + 3); \
    } \
    sum[0] = s0, sum[1] = s1, sum[2] = s2, sum[3] = s3, sum[4] = s4, sum[5] = s5, sum[6] = s6, sum[7] = s7; \
}
