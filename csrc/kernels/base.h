/* ---- Scalar arithmetic and compiler attributes ---- */

#if defined(__GNUC__) && defined(__OPTIMIZE__)
#define VB_INLINE static __inline__ __attribute__((always_inline, unused))
#elif defined(__GNUC__)
#define VB_INLINE static __attribute__((unused))
#elif defined(_MSC_VER)
#define VB_INLINE static __forceinline
#else
#define VB_INLINE static
#endif
#if defined(__GNUC__)
#define VB_NOINLINE static __attribute__((noinline, unused))
#define VB_UNLIKELY(condition) __builtin_expect((condition) != 0, 0)
#define VB_NONNULL __attribute__((nonnull))
#define VB_EXTENSION __extension__
#else
#define VB_NOINLINE static
#define VB_UNLIKELY(condition) (condition)
#define VB_NONNULL
#define VB_EXTENSION
#endif

#if defined(__GNUC__) && defined(__AVX512BW__)
#define VB_ALIGNED __attribute__((aligned(64)))
#elif defined(__GNUC__)
#define VB_ALIGNED __attribute__((aligned(32)))
#else
#define VB_ALIGNED
#endif

#if defined(__clang__)
#define VB_UNROLL _Pragma("unroll 4")
#define VB_UNROLL_TWICE _Pragma("unroll 2")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define VB_UNROLL _Pragma("GCC unroll 4")
#define VB_UNROLL_TWICE _Pragma("GCC unroll 2")
#else
#define VB_UNROLL
#define VB_UNROLL_TWICE
#endif

/* Define VIBROC_INT64 if the compiler's signed 64-bit type has another name. */
#ifndef VIBROC_INT64
#define VIBROC_INT64 long long
#endif
VB_EXTENSION typedef VIBROC_INT64 vb_i64;
VB_EXTENSION typedef unsigned VIBROC_INT64 vb_u64;

/* These fail to compile where a size or the right shift of a negative number is not as assumed. */
typedef int vb_assumes_sizes[sizeof(vb_i16) == 2 && sizeof(vb_i32) == 4 && sizeof(vb_i64) == 8 ? 1 : -1];
typedef int vb_assumes_double[sizeof(double) == 8 && CHAR_BIT == 8 ? 1 : -1];
typedef int vb_assumes_shift[(-3 >> 1) == -2 && ((vb_i64)-3 >> 1) == -2 ? 1 : -1];

#define VB_MAX32 2147483647
#define VB_MIN32 (-VB_MAX32 - 1)
#define VB_MASK(n) ((vb_i32)(((vb_u32)1 << ((n) & 31)) - 1)) /* 2^n - 1, for n up to 31 */
#define VB_ROUND_UP(n, to) (((n) + (to) - 1) / (to) * (to))

VB_INLINE vb_i32 vb_limit(vb_i32 x, vb_i32 low, vb_i32 high) { return x < low ? low : x > high ? high : x; }

VB_INLINE vb_i16 vb_saturate16(vb_i32 x) { return (vb_i16)vb_limit(x, -32768, 32767); }

VB_INLINE vb_i32 vb_saturate32(vb_i64 x)
{
    return VB_UNLIKELY(x != (vb_i32)x) ? (vb_i32)(x >> 63) ^ VB_MAX32 : (vb_i32)x;
}

/* A 64-bit constant is stored as two signed halves, since C89 cannot write it. */
VB_INLINE vb_i64 vb_join64(vb_i32 high, vb_i32 low) { return (vb_i64)high * 65536 * 65536 + (vb_u32)low; }

/* floor(sum / 2^shift), saturated, for shifts from -16 to 31. Only 32-bit words are shifted by a variable. */
VB_INLINE vb_i32 vb_shift_saturate(vb_i64 sum, int shift, int *saturated)
{
    const int left_shift = shift < 0 ? -shift : 0;
    const vb_i32 high = (vb_i32)(sum >> 32);
    const vb_u32 low = (vb_u32)sum;
    const vb_i32 scaled = (vb_i32)(shift > 0 ? (vb_u32)high << ((32 - shift) & 31) | low >> (shift & 31) :
        low << left_shift);
    if (!VB_UNLIKELY(shift > 0 ? scaled >> ((32 - shift) & 31) != high : scaled >> left_shift != sum)) return scaled;
    *saturated = 1;
    return (high >> 31) ^ VB_MAX32;
}

/* Stores the sum of one row. Returns whether it saturated. */
VB_INLINE int vb_store_row32(vb_i32 *out, vb_i64 sum, int shift)
{
    int saturated = 0;
    *out = vb_shift_saturate(sum, shift, &saturated);
    return saturated;
}

/* Stores the sum of one row in 16 bits. Returns whether it saturated. */
VB_INLINE int vb_store_row16(vb_i16 *out, vb_i64 sum, int shift)
{
    int saturated = 0;
    const vb_i32 wide = vb_shift_saturate(sum, shift, &saturated);
    *out = vb_saturate16(wide);
    return *out != wide;
}

/* floor(w x / 2^32), which is one instruction on most CPUs. */
#define vb_get_upper_product(w, x) ((vb_i32)((vb_i64)(w) * (x) >> 32))

/* Stores a sum of upper words, as if it had been shifted in 64 bits. Returns whether it saturated. */
VB_INLINE int vb_store_upper_sum(vb_i32 *out, vb_i32 sum, int shift)
{
    *out = (vb_i32)((vb_u32)sum << (32 - shift));
    if (!VB_UNLIKELY(*out >> (32 - shift) != sum)) return 0;
    *out = (sum >> 31) ^ VB_MAX32;
    return 1;
}

/* The top 16 of the bits that the shift discards. */
VB_INLINE vb_i32 vb_get_remainder(vb_i64 sum, int shift) { return (vb_i32)((vb_u32)sum << (32 - shift) >> 16); }

/* How a table of g(|x|) extends to x: centre + sign(x) g, or x where x >= 0 and g elsewhere, or max(x, 0) + g. */
#define VB_ODD 0
#define VB_HINGE 1
#define VB_BUMP 2

/* Weights are stored as [group of 16 rows][column][row], and a last group may have 8 rows. */
VB_INLINE int vb_locate_weight(int row, int rows, int columns, int column)
{
    const int group = row / 16 * 16;
    return group * columns + column * (rows - group > 8 ? 16 : 8) + row % 16;
}

/* 16-bit weights are stored in pairs of columns, and a group of 16 has its rows in the order 0-3, 8-11, 4-7, 12-15. */
VB_INLINE int vb_permute_row(int row, int rows)
{
    return rows - row / 16 * 16 > 8 ? (row & ~12) | (row & 4) << 1 | (row & 8) >> 1 : row;
}

/* Runs `statements` for the `rows` rows from row i on, with the accumulators in `block`, until all n rows are done.
 * The last block takes a few extra rows if that avoids another block. */
#define VB_LAST_BLOCK_START(n, max_rows) \
    ((n) > VB_EXTRA_ROWS(max_rows) ? ((n) - VB_EXTRA_ROWS(max_rows) - 1) / (max_rows) * (max_rows) : 0)
#define VB_BLOCKS(type, max_rows, n, statements) { \
    for (i = 0; i < VB_LAST_BLOCK_START(n, max_rows); i += (max_rows)) { const int rows = max_rows; type block; \
        statements } \
    i = VB_LAST_BLOCK_START(n, max_rows); { const int rows = (n) - VB_LAST_BLOCK_START(n, max_rows); type block; \
        statements } }
#define VB_BLOCKS16(n, statements) VB_BLOCKS(vb_block16, VB_ROWS, n, statements)
#define VB_BLOCKSF(n, statements) VB_BLOCKS(vb_blockf, VB_ROWS, n, statements)
