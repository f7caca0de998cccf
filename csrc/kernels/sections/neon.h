/* ---- Four sections at a time ----
 * The weights are stored in the order of their loads. Those of upper products are halved, since vqdmulh doubles. */

#define VB_NEON_SECTIONS
#define VB_SECTION_LANES 4
typedef int32x4_t vb_operands;
typedef int32x4_t vb_upper_outputs;
typedef int64x2_t vb_whole_outputs;
#define vb_open_table(table) (table)
#define vb_splat_input(x) vdupq_n_s32(x)

#ifdef VB_ARM32
/* Compilers for 32-bit Arm copy registers to form groups and halves, so this is assembly on fixed registers. */
#define VB_DECLARE_SECTIONS() register int32x4_t w0 __asm__("q10"), w1 __asm__("q11"); \
    register int64x2_t P0 __asm__("q12"), P1 __asm__("q13"), Q0 __asm__("q14"), Q1 __asm__("q15"); \
    int32x4_t p, q; __asm__("" : "=w"(P0), "=w"(P1), "=w"(Q0), "=w"(Q1), "=w"(p), "=w"(q))
#define vb_load_weight_pair(table, offset) \
    __asm__ volatile("vld1.32 {d20-d23}, [%2]!" : "=w"(w0), "=w"(w1), "+r"(table))
#define vb_load_states(state, operand, words, shift) __asm__ volatile("vld1.32 {%e0-%f1}, [%3]\n" \
    "vshrn.i64 %e2, %q0, #" #shift "\nvshrn.i64 %f2, %q1, #" #shift \
    : "=w"(state##0), "=w"(state##1), "=w"(operand) : "r"(words) : "memory")
#define vb_store_states(words, state) \
    __asm__ volatile("vst1.32 {%e1-%f2}, [%0]!" : "+r"(words) : "w"(state##0), "w"(state##1) : "memory")
#define VB_ON_STATES(name, state, w, x) __asm__ volatile(#name ".s32 %q0, %e2, %e3\n" #name ".s32 %q1, %f2, %f3" \
    : "+&w"(state##0), "+&w"(state##1) : "w"(w), "w"(x))
#define vb_add_whole_outputs(sum, w, x) \
    __asm__ volatile("vmlal.s32 %q0, %e1, %e2\nvmlal.s32 %q0, %f1, %f2" : "+&w"(sum) : "w"(w), "w"(x))
#define VB_ON_OUTPUTS(name, sum, w, x) \
    __asm__ volatile("vqdmulh.s32 %q1, %q1, %q2\n" #name ".i32 %q0, %q0, %q1" : "+w"(sum), "+w"(w) : "w"(x))
#else
#define VB_DECLARE_SECTIONS() int64x2_t P0, P1, Q0, Q1; int32x4_t p, q, w0, w1; \
    (void)&P0, (void)&P1, (void)&Q0, (void)&Q1, (void)&p, (void)&q
#define vb_load_weight_pair(table, offset) (w0 = vld1q_s32(table), w1 = vld1q_s32((table) + 4), table += 8, (void)w1)
#define vb_load_states(state, operand, words, shift) \
    (state##0 = vb_as64(vld1q_s32(words)), state##1 = vb_as64(vld1q_s32((words) + 4)), \
        operand = vcombine_s32(vshrn_n_s64(state##0, shift), vshrn_n_s64(state##1, shift)))
#define vb_store_states(words, state) (vst1q_s32(words, vreinterpretq_s32_s64(state##0)), \
    vst1q_s32((words) + 4, vreinterpretq_s32_s64(state##1)), words += 8)
#define VB_ON_STATES(name, state, w, x) (state##0 = name##_s32(state##0, vget_low_s32(w), vget_low_s32(x)), \
    state##1 = name##_s32(state##1, vget_high_s32(w), vget_high_s32(x)))
#define vb_add_whole_outputs(sum, w, x) \
    sum = vmlal_s32(vmlal_s32(sum, vget_low_s32(w), vget_low_s32(x)), vget_high_s32(w), vget_high_s32(x))
#define VB_ON_OUTPUTS(name, sum, w, x) sum = name##q_s32(sum, vqdmulhq_s32(w, x))
#endif

#define vb_add_to_states(state, w, x) VB_ON_STATES(vmlal, state, w, x)
#define vb_subtract_from_states(state, w, x) VB_ON_STATES(vmlsl, state, w, x)

#define VB_ZERO_UPPER vdupq_n_s32(0)
#define vb_add_upper_outputs(sum, w, x) VB_ON_OUTPUTS(vadd, sum, w, x)
#define vb_subtract_upper_outputs(sum, w, x) VB_ON_OUTPUTS(vsub, sum, w, x)

VB_INLINE vb_i32 vb_reduce_upper_outputs(int32x4_t sum)
{
    const int32x2_t halves = vadd_s32(vget_low_s32(sum), vget_high_s32(sum));
    return vget_lane_s32(vpadd_s32(halves, halves), 0);
}

#define VB_ZERO_WHOLE vdupq_n_s64(0)
#define vb_reduce_whole_outputs(sum) vget_lane_s64(vadd_s64(vget_low_s64(sum), vget_high_s64(sum)), 0)
