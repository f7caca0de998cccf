/* ---- NEON, on 32-bit and 64-bit Arm ---- */

#include <arm_neon.h>

#define VB_KERNELS "NEON"
#define VB_LANES 4
#define VB_ROWS 32
typedef int32x4_t vb_vector;

#if defined(__arm__) && defined(__GNUC__)
#define VB_ARM32
#endif

/* With an opaque pointer, the compiler advances it within each load. */
#if defined(__GNUC__)
#define VB_HIDE_POINTER(p) __asm__("" : "+r"(p))
#else
#define VB_HIDE_POINTER(p) (void)0
#endif

#define vb_as16 vreinterpretq_s16_s32
#define vb_as64 vreinterpretq_s64_s32
#define VB_ON16(name, a, b) vreinterpretq_s32_s16(name(vb_as16(a), vb_as16(b)))
#define VB_ON_FLOATS(name, a, b) vreinterpretq_s32_f32(name(vreinterpretq_f32_s32(a), vreinterpretq_f32_s32(b)))

#define vb_load(p, bytes) ((void)(bytes), vreinterpretq_s32_u8(vld1q_u8((const uint8_t *)(const void *)(p))))
#define vb_store(p, v, bytes) ((void)(bytes), vst1q_u8((uint8_t *)(void *)(p), vreinterpretq_u8_s32(v)))
#define vb_splat32(x) vdupq_n_s32(x)
#define vb_and(a, b) vandq_s32(a, b)
#define vb_or(a, b) vorrq_s32(a, b)
#define vb_xor(a, b) veorq_s32(a, b)
#define vb_and_not(mask, v) vbicq_s32(v, mask)
#define vb_select(mask, yes, no) vbslq_s32(vreinterpretq_u32_s32(mask), yes, no)

#define vb_splat16(x) vreinterpretq_s32_s16(vdupq_n_s16((short)(x)))
#define vb_add16(a, b) VB_ON16(vaddq_s16, a, b)
#define vb_add_saturated16(a, b) VB_ON16(vqaddq_s16, a, b)
#define vb_sub_saturated16(a, b) VB_ON16(vqsubq_s16, a, b)
#define vb_min16(a, b) VB_ON16(vminq_s16, a, b)
#define vb_max16(a, b) VB_ON16(vmaxq_s16, a, b)
#define vb_shl16(v, n) VB_ON16(vshlq_s16, v, vb_splat16(n))
#define vb_sar16(v, n) vb_shl16(v, -(n))
#define vb_shr16 vb_sar16 /* only magnitudes below 2^15 are shifted */
#define vb_abs_min16(x, limit) vb_min16(vreinterpretq_s32_s16(vqabsq_s16(vb_as16(x))), limit)
#define vb_mulq15(a, b) VB_ON16(vqrdmulhq_s16, a, b)
#define vb_fix_overflow16(p) (p)
#define vb_pack(a, b) vreinterpretq_s32_s16(vcombine_s16(vqmovn_s32(a), vqmovn_s32(b)))

#define vb_add32(a, b) vaddq_s32(a, b)
#define vb_sub32(a, b) vsubq_s32(a, b)
#define vb_add_saturated32(a, b) vqaddq_s32(a, b)
#define vb_min32(a, b) vminq_s32(a, b)
#define vb_max32(a, b) vmaxq_s32(a, b)
#define vb_shl32(v, n) vshlq_s32(v, vb_splat32(n))
#define vb_sar32(v, n) vb_shl32(v, -(n))
#define vb_shr32(v, n) vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(v), vb_splat32(-(n))))
#define vb_abs_min32(x, limit) vb_min32(vqabsq_s32(x), limit)
#define vb_is_zero32(v) vreinterpretq_s32_u32(vceqq_s32(v, vb_splat32(0)))
#define vb_mulq31(a, b) vqrdmulhq_s32(a, b)
#define vb_evaluate_increment32(c, t) \
    vb_mulq31(vb_add32((c)[1], vb_mulq31(vb_add32((c)[2], vb_mulq31((c)[3], t)), t)), t)
#define vb_fix_overflow32(p) (p)

#define vb_addf(a, b) VB_ON_FLOATS(vaddq_f32, a, b)
#define vb_multiplyf(a, b) VB_ON_FLOATS(vmulq_f32, a, b)
#define vb_minf(a, b) VB_ON_FLOATS(vminq_f32, a, b)
#define vb_maxf(a, b) VB_ON_FLOATS(vmaxq_f32, a, b)
#define vb_truncate(v) vcvtq_s32_f32(vreinterpretq_f32_s32(v))
#define vb_to_floats(v) vreinterpretq_s32_f32(vcvtq_f32_s32(v))

VB_INLINE int32x2_t vb_add_pairwise(vb_vector v) { return vpadd_s32(vget_low_s32(v), vget_high_s32(v)); }
VB_INLINE vb_i32 vb_reduce_add32(vb_vector v)
{
    return vget_lane_s32(vpadd_s32(vb_add_pairwise(v), vb_add_pairwise(v)), 0);
}

VB_INLINE int vb_test_any(vb_vector v, vb_vector mask)
{
    const uint32x2_t nonzero = vreinterpret_u32_u16(vmovn_u32(vtstq_s32(v, mask)));
    return vget_lane_u32(vpmax_u32(nonzero, nonzero), 0) != 0;
}

VB_INLINE vb_vector vb_pair_sums(vb_vector a, vb_vector b)
{
    return vcombine_s32(vb_add_pairwise(vmull_s16(vget_low_s16(vb_as16(a)), vget_low_s16(vb_as16(b)))),
                        vb_add_pairwise(vmull_s16(vget_high_s16(vb_as16(a)), vget_high_s16(vb_as16(b)))));
}

#define vb_add_pair_sums(sum, w, x, bytes) vb_add32(sum, vb_pair_sums(x, vb_load(w, bytes)))

VB_INLINE void vb_interleave(vb_vector *v, vb_vector a, vb_vector b)
{
    const int16x8x2_t interleaved = vzipq_s16(vb_as16(a), vb_as16(b));
    v[0] = vreinterpretq_s32_s16(interleaved.val[0]), v[1] = vreinterpretq_s32_s16(interleaved.val[1]);
}

typedef int16x4_t vb_pair;
#define vb_splat_pair(word) vreinterpret_s16_s32(vdup_n_s32(word))
#define vb_splat_single(x) vdup_n_s16(x)

VB_INLINE vb_vector vb_mac16(vb_vector sum, const vb_i16 *w, vb_pair pair, int bytes)
{
    const int16x4x2_t columns = vld2_s16(w);
    (void)bytes;
    return vmlal_lane_s16(vmlal_lane_s16(sum, columns.val[0], pair, 0), columns.val[1], pair, 1);
}

VB_INLINE uint8x8_t vb_lookup_bytes(const vb_i16 *plane, uint8x8_t segments)
{
    const uint8x16_t bytes = vreinterpretq_u8_s32(vb_load(plane, 16));
    uint8x8x2_t halves;
    halves.val[0] = vget_low_u8(bytes), halves.val[1] = vget_high_u8(bytes);
    return vtbl2_u8(halves, segments);
}

VB_INLINE vb_vector vb_load_coefficient16(const vb_i16 *planes, uint8x8_t segments)
{
    const uint8x8x2_t interleaved = vzip_u8(vb_lookup_bytes(planes, segments), vb_lookup_bytes(planes + 8, segments));
    return vreinterpretq_s32_u8(vcombine_u8(interleaved.val[0], interleaved.val[1]));
}

VB_INLINE void vb_load_eight_segments(vb_vector *c, const vb_i16 *table, vb_vector segments)
{
    const uint8x8_t bytes = vmovn_u16(vreinterpretq_u16_s32(segments));
    c[0] = vb_load_coefficient16(table + 64, bytes), c[1] = vb_load_coefficient16(table + 80, bytes);
    c[2] = vb_load_coefficient16(table + 96, bytes), c[3] = vb_load_coefficient16(table + 112, bytes);
}

#define vb_load_segments16(c, d, table, first, second) \
    (vb_load_eight_segments(c, table, first), vb_load_eight_segments(d, table, second))

VB_INLINE void vb_gather_segments32(vb_vector *c, const vb_i32 *table, const vb_i32 *offsets)
{
    const int32x4x2_t even = vzipq_s32(vb_load(table + offsets[0], 16), vb_load(table + offsets[2], 16));
    const int32x4x2_t odd = vzipq_s32(vb_load(table + offsets[1], 16), vb_load(table + offsets[3], 16));
    const int32x4x2_t low = vzipq_s32(even.val[0], odd.val[0]), high = vzipq_s32(even.val[1], odd.val[1]);
    c[0] = low.val[0], c[1] = low.val[1], c[2] = high.val[0], c[3] = high.val[1];
}

/* 64-bit lanes: the first vector holds lanes 0 and 1, and the second 2 and 3. */
#define vb_low_words(v) vcombine_s32(vmovn_s64(vb_as64((v)[0])), vmovn_s64(vb_as64((v)[1])))
#define vb_high_words(v) vcombine_s32(vshrn_n_s64(vb_as64((v)[0]), 32), vshrn_n_s64(vb_as64((v)[1]), 32))
#define vb_add64(a, b) vreinterpretq_s32_s64(vaddq_s64(vb_as64(a), vb_as64(b)))

VB_INLINE void vb_join_words(vb_vector *v, vb_vector low, vb_vector high)
{
    const int32x4x2_t interleaved = vzipq_s32(low, high);
    v[0] = interleaved.val[0], v[1] = interleaved.val[1];
}

VB_INLINE void vb_mac32(vb_vector *sum, vb_vector w, vb_vector x, int is_broadcast)
{
    sum[0] = vreinterpretq_s32_s64(vmlal_s32(vb_as64(sum[0]), vget_low_s32(w), vget_low_s32(x)));
    sum[1] = vreinterpretq_s32_s64(vmlal_s32(vb_as64(sum[1]), vget_high_s32(w),
        is_broadcast ? vget_low_s32(x) : vget_high_s32(x)));
}
