/* ---- Operations of adaptive controllers, on 32-bit operands. Each result saturates at its declared limit ---- */

/* These are macros so that every shift of a 64-bit number is by a constant. */
#define VB_PRODUCT(a, b, shift) ((vb_i64)(a) * (b) >> (shift))
#define VB_SHIFT_SUM(sum, shift) ((sum) >> (shift))
#define VB_ROUND_SUM(sum, shift) vb_saturate32((((sum) >> ((shift) - 1)) + 1) >> 1)

/* With n <= 2^guard_bits the sum is at most 2^62. */
VB_INLINE vb_i64 vb_inner_product(const vb_i32 *a, const vb_i32 *b, int n, int guard_bits)
{
    vb_i64 sum = 0;
    int i;
    VB_UNROLL for (i = 0; i < n; ++i) sum += (vb_i64)(a[i] >> guard_bits) * b[i];
    return sum;
}

#ifdef VB_LANES
/* The padding of either operand may hold anything, so a mask clears it. */
VB_INLINE vb_i64 vb_long_inner_product(const vb_i32 *a, const vb_i32 *b, int n, int guard_bits)
{
    static const vb_i32 masks[32] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
    vb_vector sum[2];
    vb_i64 lanes[VB_LANES / 2], total = 0;
    int i;
    sum[0] = sum[1] = vb_splat32(0);
    VB_FOR_STRIDE(n, VB_LANES) {
        const vb_vector x = vb_sar32(vb_load32(a + i, n - i), guard_bits);
        vb_mac32(sum, n - i < VB_LANES ? vb_and(x, vb_load32(masks + 16 - (n - i), n - i)) : x, vb_load32(b + i, n - i), 0);
    }
    vb_store(lanes, vb_add64(sum[0], sum[1]), VB_BYTES);
    VB_FOR_STRIDE(VB_LANES / 2, 1) total += lanes[i];
    return total;
}
#else
#define vb_long_inner_product vb_inner_product
#endif

/* Sums of elementwise products, VB_PRODUCT_LANES elements at a time. */
#ifdef VB_X86
#define VB_PRODUCT_LANES VB_LANES
typedef struct { vb_vector half[2]; } vb_sums;
#define vb_splat_factors(x) vb_splat32(x)
#define vb_load_factors(p, remaining) vb_load32(p, remaining)

VB_INLINE vb_vector vb_sar64(vb_vector v, int shift)
{
#if VB_LANES == 16 && defined(__AVX512F__)
    return _mm512_srai_epi64(v, (unsigned)shift);
#else
    const vb_vector sign = VB_X86(srli_epi64)(VB_X86(slli_epi64)(vb_splat32(1), 63), shift);
    return VB_X86(sub_epi64)(vb_xor(VB_X86(srli_epi64)(v, shift), sign), sign);
#endif
}

VB_INLINE vb_sums vb_zero_sums(void)
{
    vb_sums sums;
    sums.half[0] = sums.half[1] = vb_splat32(0);
    return sums;
}

VB_INLINE vb_sums vb_add_products(vb_sums sums, vb_vector a, vb_vector b, int shift)
{
    vb_sums products = vb_zero_sums();
    vb_mac32(products.half, a, b, 0);
    sums.half[0] = vb_add64(sums.half[0], vb_sar64(products.half[0], shift));
    sums.half[1] = vb_add64(sums.half[1], vb_sar64(products.half[1], shift));
    return sums;
}

VB_INLINE void vb_store_sums(vb_i32 *out, vb_sums sums, int shift, int remaining)
{
    const vb_vector one = VB_X86(srli_epi64)(vb_splat32(1), 32);
    int overflow = 0;
    sums.half[0] = vb_add64(vb_sar64(sums.half[0], shift - 1), one);
    sums.half[1] = vb_add64(vb_sar64(sums.half[1], shift - 1), one);
    vb_store_lanes32(out, vb_shift_saturate32(sums.half, 1, &overflow), remaining);
}
#else
#define VB_PRODUCT_LANES 1
typedef vb_i64 vb_sums;
#define vb_splat_factors(x) (x)
#define vb_load_factors(p, remaining) (*(p))
#define vb_zero_sums() 0
#define vb_add_products(sums, a, b, shift) ((sums) + VB_PRODUCT(a, b, shift))
#define vb_store_sums(out, sums, shift, remaining) (*(out) = VB_ROUND_SUM(sums, shift))
#endif

/* The left shift that brings x > 0 to at least 2^30. */
VB_INLINE int vb_count_spare_bits(vb_i32 x)
{
#if defined(__GNUC__)
    return __builtin_clz((unsigned)x) - 1;
#else
    int count = 0, step;
    for (step = 16; step; step >>= 1)
        if (!(x >> (31 - step))) x <<= step, count += step;
    return count;
#endif
}

/* Multiplies by a 16-bit reciprocal of the normalised divisor, which needs only a 32-bit division. */
VB_INLINE vb_i32 vb_divide(vb_i32 numerator, vb_i32 divisor, int shift)
{
    const vb_i32 positive = divisor < 1 ? 1 : divisor;
    const int spare_bits = vb_count_spare_bits(positive);
    int saturated;
    return vb_shift_saturate((vb_i64)numerator * (VB_MAX32 / (positive << spare_bits >> 15)), shift - spare_bits,
                             &saturated);
}

/* |x|, less one step where x is negative, so that it cannot overflow. */
VB_INLINE vb_i32 vb_fold_sign(vb_i32 x) { return x ^ x >> 31; }

/* The larger plus 3/8 of the smaller, for a and b >= 0: from 0.97 to 1.07 times their Euclidean norm. */
VB_INLINE vb_i32 vb_combine_magnitudes(vb_i32 a, vb_i32 b)
{
    const vb_i32 smaller = a < b ? a : b, larger = a < b ? b : a;
    const vb_u32 sum = (vb_u32)larger + (vb_u32)((smaller >> 2) + (smaller >> 3));
    return (vb_i32)(sum < (vb_u32)VB_MAX32 ? sum : (vb_u32)VB_MAX32);
}

/* Indicators are 0 or 2^30, which stands for 1. */
VB_INLINE vb_i32 vb_indicate_positive(vb_i32 x) { return x > 0 ? 1073741824 : 0; }

VB_INLINE void vb_hardmax(vb_i32 *out, const vb_i32 *x, int n)
{
    vb_i32 largest = VB_MIN32;
    int i, first = n;
    for (i = 0; i < n; ++i) largest = x[i] > largest ? x[i] : largest;
    for (i = 0; i < n; ++i) {
        const int index = x[i] == largest ? i : n;
        first = index < first ? index : first;
    }
    for (i = 0; i < n; ++i) out[i] = vb_indicate_positive(i == first);
}

#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__clang__)
#define VB_UNROLL_COLUMNS _Pragma("GCC unroll 8")
#else
#define VB_UNROLL_COLUMNS
#endif

/* The table has 2^segment_bits + 1 rows over the whole range of x, and entries below 2^30. */
VB_INLINE void vb_interpolate(vb_i32 *out, int stride, vb_i32 x, const vb_i32 *table, int columns, int segment_bits)
{
    const vb_u32 position = (vb_u32)x ^ 0x80000000u;
    const vb_i32 *row = table + (position >> (32 - segment_bits)) * columns;
    const vb_i32 fraction = (vb_i32)(position << segment_bits >> 1);
    int c;
    VB_UNROLL_COLUMNS for (c = 0; c < columns; ++c)
        out[c * stride] = row[c] + (vb_i32)VB_PRODUCT(row[columns + c] - row[c], fraction, 31);
}

/* The row at index position >> shift, or the nearest one. */
VB_INLINE void vb_read_row(vb_i32 *out, vb_i32 position, int shift, const vb_i32 *table, vb_i32 rows, int columns)
{
    const vb_i32 index = position < 0 ? 0 : position >> shift;
    const vb_i32 *row = table + (index < rows ? index : rows - 1) * columns;
    int c;
    for (c = 0; c < columns; ++c) out[c] = row[c];
}
