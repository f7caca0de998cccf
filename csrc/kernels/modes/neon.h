/* ---- Modal banks, four modes at a time ----
 * The weights are stored in the order of their loads. */

#define VB_NEON_MODES
#define VB_MODE_LANES 4
typedef int32x4_t vb_modes;
typedef int64x2x2_t vb_exact;
typedef int32x4_t vb_overflow; /* a lane is negative after an overflow */

#define vb_load_modes(p) vld1q_s32(p)
#define vb_splat_modes(x) vdupq_n_s32(x)
#define vb_load_weights(a, b, table, first, second) { const int32x4x2_t pair = vld2q_s32(table); \
    table += 8; VB_HIDE_POINTER(table); a = pair.val[0], b = pair.val[1]; } (void)b
#define vb_zero_overflow() vdupq_n_s32(0)

VB_INLINE int vb_has_overflow(vb_overflow overflow)
{
    const int32x2_t halves = vorr_s32(vget_low_s32(overflow), vget_high_s32(overflow));
    return vget_lane_s32(vpmin_s32(halves, halves), 0) < 0;
}

/* Negative in the lanes whose upper word does not fit in `bits` bits. */
#define vb_find_overflow(high, bits) ((bits) == 31 ? vaddq_s32(high, vdupq_n_s32(1 << 30)) : \
    vnegq_s32(vb_shr32(vaddq_s32(high, vdupq_n_s32(1 << ((bits) - 1))), bits)))

VB_INLINE vb_exact vb_make_exact(int64x2_t first, int64x2_t second)
{
    vb_exact sum;
    sum.val[0] = first, sum.val[1] = second;
    return sum;
}

VB_INLINE vb_exact vb_join_exact(vb_modes low, vb_modes high)
{
    const int32x4x2_t interleaved = vzipq_s32(low, high);
    return vb_make_exact(vb_as64(interleaved.val[0]), vb_as64(interleaved.val[1]));
}

#define vb_zero_exact() vb_make_exact(vdupq_n_s64(0), vdupq_n_s64(0))
#define vb_multiply_exact(w, x) \
    vb_make_exact(vmull_s32(vget_low_s32(w), vget_low_s32(x)), vmull_s32(vget_high_s32(w), vget_high_s32(x)))
#define VB_ON_HALVES(name, sum, w, x) vb_make_exact(name((sum).val[0], vget_low_s32(w), vget_low_s32(x)), \
    name((sum).val[1], vget_high_s32(w), vget_high_s32(x)))
VB_INLINE vb_exact vb_add_exact(vb_exact sum, vb_modes w, vb_modes x) { return VB_ON_HALVES(vmlal_s32, sum, w, x); }
VB_INLINE vb_exact vb_subtract_exact(vb_exact sum, vb_modes w, vb_modes x) { return VB_ON_HALVES(vmlsl_s32, sum, w, x); }

VB_INLINE vb_i64 vb_reduce_exact(vb_exact sum)
{
    const int64x2_t halves = vaddq_s64(sum.val[0], sum.val[1]);
    return vget_lane_s64(vadd_s64(vget_low_s64(halves), vget_high_s64(halves)), 0);
}

#define VB_NARROW(name, sum, shift) vcombine_s32(name((sum).val[0], shift), name((sum).val[1], shift))
#define vb_store_exact(p, sum, shift, overflow) (vst1q_s32(p, VB_NARROW(vqshrn_n_s64, sum, shift)), \
    (void)(overflow = vorrq_s32(overflow, vb_find_overflow(VB_NARROW(vshrn_n_s64, sum, 32), shift))))
#define vb_store_mode_remainders(p, sum, shift) vst1q_s32(p, vandq_s32(vdupq_n_s32(65535), \
    (shift) > 16 ? VB_NARROW(vshrn_n_s64, sum, ((shift) > 16 ? (shift) - 16 : 1)) : \
    vb_shl32(vcombine_s32(vmovn_s64((sum).val[0]), vmovn_s64((sum).val[1])), 16 - (shift))))
