/* ---- Operations on one element, for fused loops ----
 * Each sets a variable of 32 bits. `flag` becomes 1 at a saturation if `reports` is true. */

#define VB_UNUSED(x) (void)(x)
#define VB_REPORT(condition, flag, reports) { if ((reports) && (condition)) flag = 1; }

#define vb_saturate_element16(v, flag, reports) { \
    if (VB_UNLIKELY(v != (vb_i16)v)) { v = (v >> 31) ^ 32767; VB_REPORT(1, flag, reports) } } (void)0

/* `sum`, of 32 or 64 bits, shifted right or left and saturated to 32 bits. One of the shifts is 0. */
#define vb_shift_element32(v, sum, right, left, flag, reports) { v = (vb_i32)((vb_u32)(sum >> right) << left); \
    if (VB_UNLIKELY(v >> left != sum >> right)) { v = sum < 0 ? VB_MIN32 : VB_MAX32; VB_REPORT(1, flag, reports) } } (void)0

#define vb_shift_sum(sum, shift) (vb_i32)(sum >> shift)
#define vb_narrow_element(x, shift) (((x) >> ((shift) - 1)) - ((x) >> (shift)))

/* Only -1 times -1 overflows. */
#define vb_multiply_elements16(v, a, b, may_overflow) v = ((a) * (b) + 16384) >> 15; \
    if ((may_overflow) && VB_UNLIKELY(v == 32768)) v = 32767
#define vb_multiply_elements32(v, a, b, may_overflow) v = (vb_i32)(((vb_i64)(a) * (b) + 1073741824) >> 31); \
    if ((may_overflow) && VB_UNLIKELY(v == VB_MIN32)) v = VB_MAX32

/* The activations saturate x to 16 bits themselves, within the tests that they need anyway. */
#define vb_relu_element16(v, x, flag, reports) { v = x; \
    if (v < 0) { VB_REPORT(VB_UNLIKELY(v < -32768), flag, reports) v = 0; } \
    else if (VB_UNLIKELY(v > 32767)) { v = 32767; VB_REPORT(1, flag, reports) } } (void)0

/* A segment has eight words: c3, then c2, c1 and the addends of the last product for x >= 0 and x < 0, each times 2^15
 * and with its rounding constant. */
#define VB_LOCATE_SEGMENT(x, domain) (((domain) > 9 ? (x) >> ((domain) - 9) % 16U : (x) << (9 - (domain)) % 16U) & 480)
#define VB_EVALUATE_SEGMENT(v, magnitude, table, domain, is_negative, is_subtracted, on_limit) { \
    vb_i32 fraction = magnitude; const vb_i32 *c; \
    if (VB_UNLIKELY(fraction > VB_MASK(domain))) { fraction = VB_MASK(domain); on_limit } \
    c = (const vb_i32 *)(const void *)((const char *)(table) + VB_LOCATE_SEGMENT(fraction, domain)); \
    fraction = fraction << (19 - (domain)) & 32767; \
    v = ((((c[0] * fraction + c[1]) >> 15) * fraction + c[2]) >> 15) * fraction; \
    v = ((is_subtracted) ? c[3 + (is_negative)] - v : c[3 + (is_negative)] + v) >> 15; }

/* With `may_overflow`, the segments give the cubic alone. Otherwise those of an odd table give the result. */
#define vb_look_up_element16(v, x, table, shape, domain, centre, may_overflow, flag, reports) { const vb_i32 argument = x; \
    if (argument < 0) { \
        VB_EVALUATE_SEGMENT(v, -argument, table, domain, 1, (shape) == VB_ODD && !(may_overflow), \
            VB_REPORT(argument < -32768, flag, reports)) \
        if (may_overflow) v = (shape) == VB_ODD ? vb_clip16((centre) - vb_clip16(v)) : vb_clip16(v); \
    } else if ((shape) == VB_HINGE) { \
        v = argument; \
        if (VB_UNLIKELY(v > 32767)) { v = 32767; VB_REPORT(1, flag, reports) } \
    } else { \
        VB_EVALUATE_SEGMENT(v, argument, table, domain, 0, 0, VB_REPORT(argument > 32767, flag, reports)) \
        if (may_overflow) v = vb_clip16(((shape) == VB_ODD ? (centre) : vb_clip16(argument)) + vb_clip16(v)); \
    } } (void)0
