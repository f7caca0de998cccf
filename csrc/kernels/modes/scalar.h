/* ---- Modal banks, one mode at a time ----
 * These are macros because some compilers for these CPUs do not inline. */

#define VB_MODE_LANES 1
typedef vb_i32 vb_modes;
typedef vb_i64 vb_exact;
typedef int vb_overflow;

#define vb_load_modes(p) (*(p))
#define vb_splat_modes(x) (x)
#define vb_load_weights(a, b, table, first, second) \
    (void)(a = (table)[i + (first)], b = (table)[i + (second)], (void)b)
#define vb_zero_overflow() 0
#define vb_has_overflow(overflow) (overflow)

#define vb_zero_exact() 0
#define vb_join_exact(low, high) vb_join64(high, low)
#define vb_multiply_exact(w, x) ((vb_i64)(w) * (x))
#define vb_add_exact(sum, w, x) ((sum) + (vb_i64)(w) * (x))
#define vb_subtract_exact(sum, w, x) ((sum) - (vb_i64)(w) * (x))
#define vb_reduce_exact(sum) (sum)
#define vb_store_exact(p, sum, shift, overflow) { const vb_i32 high = (vb_i32)((sum) >> 32); \
    vb_i32 scaled = (vb_i32)((vb_u32)high << (32 - (shift)) | (vb_u32)(sum) >> (shift)); \
    if (VB_UNLIKELY(scaled >> (32 - (shift)) != high)) (void)(scaled = (high >> 31) ^ VB_MAX32, overflow = 1); \
    *(p) = scaled; } (void)0
#define vb_store_mode_remainders(p, sum, shift) (void)(*(p) = (vb_i32)((vb_u32)(sum) << (32 - (shift)) >> 16))
