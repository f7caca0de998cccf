/* ---- Sums of integer products in the floating-point unit ----
 * vibroc has proved that every partial sum is an integer below 2^53. So it is exact in any order, fused or not.
 * Nothing converts between integers and floats, which these CPUs do slowly: only their bit patterns are used.
 * These are macros because some compilers for these CPUs do not inline. */

typedef union { float number; vb_i32 bits; } vb_fpu_operand;
typedef union { double number; vb_i64 bits; } vb_fpu_total;

/* The number is x + 98304. The bias compensates for that. */
#define vb_set_fpu_operand16(operands, j, x) (operands)[j].bits = (vb_i32)(x) * 128 + 0x47C00000
#define VB_SET_OPERAND_AT(operands, x, j) vb_set_fpu_operand16(operands, j, (x)[j]);
#define VB_SET_TWO_OPERANDS(operands, x, j) VB_SET_OPERAND_AT(operands, x, j) VB_SET_OPERAND_AT(operands, x, j + 1)
#define vb_load_fpu_operands16(operands, x, n) { int j; \
    for (j = 0; j < (n) / 4 * 4; j += 4) { VB_SET_TWO_OPERANDS(operands, x, j) VB_SET_TWO_OPERANDS(operands, x, j + 2) } \
    for (j = (n) / 4 * 4; j < (n); ++j) { VB_SET_OPERAND_AT(operands, x, j) } } (void)0

/* A 32-bit operand is two of 16 bits: its upper half, and its lower half less 32768. */
#define vb_set_fpu_operand32(operands, j, x) \
    (vb_set_fpu_operand16(operands, 2 * (j), (x) >> 16), vb_set_fpu_operand16(operands, 2 * (j) + 1, ((x) & 65535) - 32768))
#define vb_load_fpu_operands32(operands, x, n) { int j; \
    for (j = 0; j < (n); ++j) { vb_set_fpu_operand32(operands, j, (x)[j]); } } (void)0

/* A total is a sum plus 1.5 * 2^52, so its low bits are those of the integer. */
#define VB_FPU_ZERO 6755399441055744.0
#define vb_get_fpu_sum32(total) ((vb_i32)(total)->bits)
#define vb_get_fpu_sum64(total) ((total)->bits - (vb_i64)0x43380000 * 65536 * 65536)

/* Runs `statements` for each block of rows from row i on. A block has up to 24 accumulators, s0 to s23.
 * In triples, three rows with the sums a, b and c share two of them, which hold 2^18 a + b and 2^18 b + c.
 * In halves, a row has one for each half of its 32-bit operands. */
#define VB_FPU_SUMS_EACH(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11) f(12) f(13) f(14) f(15) \
    f(16) f(17) f(18) f(19) f(20) f(21) f(22) f(23)
#define VB_DECLARE_SUM(k) double s##k = 0;
#define VB_FPU_BLOCK(rows, packs, parts) enum { is_packed = packs, part_count = parts, triple_count = packs * (rows) / 3, \
    weight_count = (rows) - triple_count, sum_count = parts * weight_count }; \
    const double *weight; VB_FPU_SUMS_EACH(VB_DECLARE_SUM)
#define VB_FPU_BLOCKS(n, max_rows, packs, parts, statements) { \
    for (i = 0; i < ((n) - 1) / max_rows * max_rows; i += max_rows) { VB_FPU_BLOCK(max_rows, packs, parts) statements } \
    i = ((n) - 1) / max_rows * max_rows; { VB_FPU_BLOCK(((n) - 1) % max_rows + 1, packs, parts) statements } }
#define VB_FPU_TRIPLES(n, statements) VB_FPU_BLOCKS(n, 36, 1, 1, statements)
#define VB_FPU_SINGLES(n, statements) VB_FPU_BLOCKS(n, 24, 0, 1, statements)
#define VB_FPU_HALVES(n, statements) VB_FPU_BLOCKS(n, 12, 0, 2, statements)

/* Weights are stored as [block][column][row or packed row], and the first column starts the sums. */
#define VB_START_SUM(k) if (k < sum_count) s##k = weight[k / part_count];
#define vb_start_fpu(weights, columns) { \
    const double *volatile opaque = weights; /* or the compiler preloads weights, and runs out of registers */ \
    weight = opaque + (i - is_packed * i / 3) * ((columns) + 1); \
    VB_FPU_SUMS_EACH(VB_START_SUM) weight += weight_count; } (void)0

#define VB_ADD_PRODUCT(k) if (k < sum_count) s##k += column[k / part_count] * (k % part_count ? last_part : first_part);
#define VB_ADD_COLUMN(j, count) if (j < (count)) { const double *const column = weight + j * weight_count; \
    const double first_part = operand[j * part_count].number; \
    const double last_part = operand[(j + 1) * part_count - 1].number; VB_FPU_SUMS_EACH(VB_ADD_PRODUCT) }
#define VB_ADD_COLUMNS(count) VB_ADD_COLUMN(0, count) VB_ADD_COLUMN(1, count) VB_ADD_COLUMN(2, count) \
    VB_ADD_COLUMN(3, count) weight += (count) * weight_count; operand += (count) * part_count;
#define vb_dense_fpu(operands, columns) { enum { unrolled = sum_count > 12 ? 2 : 4 }; \
    const vb_fpu_operand *operand = operands; int j; \
    for (j = 0; j < (columns) / unrolled; ++j) { VB_ADD_COLUMNS(unrolled) } \
    VB_ADD_COLUMNS((columns) % unrolled) } (void)0

/* Keeps x from being regrouped with other terms under flags such as -ffast-math, or held with excess precision. */
#if defined(__GNUC__) && defined(__PPC__)
#define VB_FIX_DOUBLE(x) __asm__("" : "+f"(x))
#elif defined(__GNUC__)
#define VB_FIX_DOUBLE(x) __asm__("" : "+m"(x))
#else
#define VB_FIX_DOUBLE(x) (void)0
#endif

/* (first - second / 2^18) / 2^18 is a - c / 2^36, and |c| < 2^34. So it rounds to a, and b and c follow exactly. */
#define VB_STORE_TRIPLE(k, first, second) if (k < triple_count) { double x; \
    if (k % 4 == 0) minus_step = constant; /* or the compiler starts all triples at once, and runs out of registers */ \
    x = first + second * minus_step; VB_FIX_DOUBLE(x); \
    x = x * (1 / 262144.0) + VB_FPU_ZERO; VB_FIX_DOUBLE(x); total[3 * k].number = x; \
    x -= VB_FPU_ZERO; VB_FIX_DOUBLE(x); \
    x = first + x * -262144.0; VB_FIX_DOUBLE(x); total[3 * k + 1].number = x + VB_FPU_ZERO; \
    x = second + x * -262144.0; VB_FIX_DOUBLE(x); total[3 * k + 2].number = x + VB_FPU_ZERO; }
#define VB_STORE_SINGLE(k) \
    if (k >= 2 * triple_count && k < sum_count) total[k + triple_count].number = s##k + VB_FPU_ZERO;
#define vb_store_fpu(totals) { volatile vb_fpu_total *const total = totals; \
    static const volatile double constant = -1 / 262144.0; double minus_step = 0; \
    VB_STORE_TRIPLE(0, s0, s1) VB_STORE_TRIPLE(1, s2, s3) VB_STORE_TRIPLE(2, s4, s5) VB_STORE_TRIPLE(3, s6, s7) \
    VB_STORE_TRIPLE(4, s8, s9) VB_STORE_TRIPLE(5, s10, s11) VB_STORE_TRIPLE(6, s12, s13) VB_STORE_TRIPLE(7, s14, s15) \
    VB_STORE_TRIPLE(8, s16, s17) VB_STORE_TRIPLE(9, s18, s19) VB_STORE_TRIPLE(10, s20, s21) \
    VB_STORE_TRIPLE(11, s22, s23) VB_FPU_SUMS_EACH(VB_STORE_SINGLE) } (void)0
