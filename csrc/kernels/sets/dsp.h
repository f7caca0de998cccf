/* ---- Arm DSP instructions, as on the Cortex-M4: two multiply-adds in one ---- */

#define VB_KERNELS "Arm DSP"
#define VB_MAC8_MIN_ROWS 2

VB_INLINE vb_i32 vb_clip16(vb_i32 x)
{
    __asm__("ssat %0, #16, %0" : "+r"(x));
    return x;
}

/* Eight sums need every register, which compilers do not allocate. Thirteen instructions do sixteen multiply-adds. */
#define VB_TWO_ROWS(address, a, b) \
    "ldrd r0, r12, " address "\nsmlad " a ", r0, r3, " a "\nsmlad " b ", r12, r3, " b "\n"
#define VB_PAIRS(count) ".rept " count "\nldr r3, [r2], #4\n" VB_TWO_ROWS("[r1, #8]", "r6", "r7") \
    VB_TWO_ROWS("[r1, %4]", "r8", "r9") VB_TWO_ROWS("[r1, %5]", "r10", "r11") \
    VB_TWO_ROWS("[r1], %6", "r4", "r5") ".endr\n"
#define VB_DEFINE_MAC8(name, group) \
VB_NOINLINE void name(vb_i32 *sum, const vb_i16 *w, const vb_i16 *x, int pairs) \
{ \
    register vb_i32 *r0 __asm__("r0") = sum; \
    register const vb_i16 *r1 __asm__("r1") = w, *r2 __asm__("r2") = x; \
    register int r3 __asm__("r3") = pairs; \
    __asm__ __volatile__("push {r4-r11}\npush {r0, r1}\nldm r0, {r4-r11}\nsubs lr, r3, #8\nblt 2f\n" \
                         "1:" VB_PAIRS("8") "subs lr, lr, #8\nbge 1b\n2:tst lr, #4\nbeq 3f\n" VB_PAIRS("4") \
                         "3:ands lr, lr, #3\nbeq 5f\n4:" VB_PAIRS("1") "subs lr, lr, #1\nbne 4b\n" \
                         "5:pop {r0, r1}\nstm r0, {r4-r11}\npop {r4-r11}" \
                         : "+r"(r0), "+r"(r1), "+r"(r2), "+r"(r3) \
                         : "i"(2 * (group)), "i"(2 * (group) + 8), "i"(4 * (group)) : "r12", "lr", "cc", "memory"); \
}
