/* ---- 16-bit kernels for NEON on 32-bit Arm ----
 * Compilers spill the register groups that vld2 and vtbl need, so these two are written in assembly. */

/* Adds lanes `even` and `odd` of x times the next 16 weights: a pair of columns of the rows in a, and of those in b. */
#define VB_MAC_FIRST(even, odd) "vld2.16 {d28-d31}, [%0]!\n" \
    "vmlal.s16 %q1, d28, %P[x][" #even "]\nvmlal.s16 %q1, d30, %P[x][" #odd "]\n"
#define VB_MAC_EIGHT(w, a, b, has_b, inputs, even, odd) { \
    if (has_b) __asm__(VB_MAC_FIRST(even, odd) "vmlal.s16 %q2, d29, %P[x][" #even "]\nvmlal.s16 %q2, d31, %P[x][" #odd "]" \
        : "+r"(w), "+w"(a), "+w"(b) : [x] "x"(inputs) : "d28", "d29", "d30", "d31"); \
    else __asm__(VB_MAC_FIRST(even, odd) : "+r"(w), "+w"(a) : [x] "x"(inputs) : "d28", "d29", "d30", "d31"); }

/* The same for the group of up to 16 rows that starts with vector v. */
#define VB_MAC_GROUP(w, v, inputs, even, odd) { \
    if (rows > 4 * (v) + 8) { \
        VB_MAC_EIGHT(w, b->sum[v], b->sum[((v) + 2) % VB_MAX_VECTORS], 1, inputs, even, odd) \
        VB_MAC_EIGHT(w, b->sum[(v) + 1], b->sum[((v) + 3) % VB_MAX_VECTORS], rows > 4 * (v) + 12, inputs, even, odd) \
    } else if (rows > 4 * (v)) VB_MAC_EIGHT(w, b->sum[v], b->sum[(v) + 1], rows > 4 * (v) + 4, inputs, even, odd) }
#define VB_MAC_BLOCK(inputs, even, odd) \
    { VB_MAC_GROUP(w0, 0, inputs, even, odd) VB_MAC_GROUP(w1, 4, inputs, even, odd) VB_MAC_GROUP(w2, 8, inputs, even, odd) }

VB_INLINE void vb_add_columns16(vb_block16 *b, const vb_i16 *w, const vb_i16 *x, int rows, int columns, int first,
    int count)
{
    const int pairs = (columns + 1) / 2;
    const vb_i16 *w0 = w + 2 * vb_locate_weight(0, rows, pairs, first / 2);
    const vb_i16 *w1 = rows > 16 ? w + 2 * vb_locate_weight(16, rows, pairs, first / 2) : w;
    const vb_i16 *w2 = rows > 32 ? w + 2 * vb_locate_weight(32, rows, pairs, first / 2) : w;
    int k;
    x += first;
    VB_UNROLL_TWICE for (k = 0; k < count / 4; ++k) {
        const int16x4_t inputs = vld1_s16(x);
        x += 4;
        VB_HIDE_POINTER(x);
        VB_MAC_BLOCK(inputs, 0, 1)
        VB_MAC_BLOCK(inputs, 2, 3)
    }
    if (count & 2) {
        const int16x4_t inputs = vb_splat_pair(vb_load_word(x));
        VB_MAC_BLOCK(inputs, 0, 1)
    }
    if (count & 1) {
        const int16x4_t inputs = vld1_dup_s16(x + (count & 2));
        VB_MAC_BLOCK(inputs, 0, 1)
    }
}

/* q8 to q15 hold the table's planes of bytes, q0 is x, q1 the position in the segment, d4 the segment and q3 the sum. */
#define VB_COEFFICIENT16(low, high, planes_low, planes_high) \
    "vtbl.8 " low ", {" planes_low "}, d4\nvtbl.8 " high ", {" planes_high "}, d4\nvzip.8 " low ", " high "\n"
#define VB_HORNER16(add, planes_low, planes_high) \
    "vqrdmulh.s16 q3, q3, q1\n" VB_COEFFICIENT16("d8", "d9", planes_low, planes_high) add " q3, q3, q4\n"
#define vb_lookup16(out, x, table, n, shape, domain, centre, may_overflow) { \
    vb_i16 *target = out; const vb_i16 *source = x; int count = ((n) + 7) / 8; \
    __asm__ __volatile__("vldm %[planes], {d16-d31}\nvdup.16 q5, %[limit]\nvdup.16 q6, %[offset]\n" \
        "1:vld1.16 {q0}, [%[from]]!\nvqabs.s16 q1, q0\n.if %c[bits] < 15\nvmin.s16 q1, q1, q5\n.endif\n" \
        ".if %c[bits] > 4\nvshr.s16 q2, q1, #%c[bits] - 4\nvmovn.i16 d4, q2\n.else\nvmovn.i16 d4, q1\n.endif\n" \
        "vshl.i16 q1, q1, #19 - %c[bits]\nvbic.i16 q1, #0x8000\n" \
        VB_COEFFICIENT16("d6", "d7", "d28, d29", "d30, d31") VB_HORNER16("vadd.i16", "d24, d25", "d26, d27") \
        VB_HORNER16("vadd.i16", "d20, d21", "d22, d23") VB_HORNER16("vqadd.s16", "d16, d17", "d18, d19") \
        "vshr.s16 q1, q0, #15\n" \
        ".if %c[form] == 1\nvbif q3, q0, q1\n" \
        ".elseif %c[form] == 2\nvbic q0, q0, q1\nvqadd.s16 q3, q3, q0\n" \
        ".elseif %c[is_centred]\nveor q3, q3, q1\nvqsub.s16 q3, q3, q1\n" \
        ".else\nveor q0, q6, q1\nvqadd.s16 q3, q3, q0\nveor q3, q3, q1\n.endif\n" \
        "vst1.16 {q3}, [%[to]]!\nsubs %[remaining], %[remaining], #1\nbne 1b" \
        : [to] "+r"(target), [from] "+r"(source), [remaining] "+r"(count) \
        : [planes] "r"((table) + 64), [limit] "r"(VB_MASK(domain)), [offset] "r"(centre), [bits] "i"(domain), \
          [form] "i"(shape), [is_centred] "i"(!(centre)) \
        : "q0", "q1", "q2", "q3", "q4", "q5", "q6", "q8", "q9", "q10", "q11", "q12", "q13", "q14", "q15", "cc", "memory"); \
    } (void)0

VB_INLINE vb_i64 vb_dot16(const vb_i16 *w, const vb_i16 *x, int n)
{
    int64x2_t sum = vdupq_n_s64(0);
    int i;
    if (n == 1) return (vb_i32)w[0] * x[0];
    VB_FOR_STRIDE(n, 8) {
        const int16x8_t a = vld1q_s16(w), b = vld1q_s16(x);
        w += 8, x += 8;
        VB_HIDE_POINTER(w);
        VB_HIDE_POINTER(x);
        sum = vpadalq_s32(sum, vmlal_s16(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vget_high_s16(a), vget_high_s16(b)));
    }
    return vget_lane_s64(vadd_s64(vget_low_s64(sum), vget_high_s64(sum)), 0);
}
