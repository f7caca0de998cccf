/* ---- Kernels for every vector instruction set ----
 * They read and write whole vectors of VB_LANES words. Arrays are padded for that, and padded weights are zero. */

#include <string.h>

/* Packing two vectors of words into one of 16-bit lanes takes four words from each in turn. These permute two vectors
 * into and out of that order. The _rows variants allow for the row order of the weights, and vb_to_row_order undoes
 * that order alone. */
#if VB_LANES == 4
#define vb_to_pack_order(v) (void)(v)
#define vb_from_pack_order(v) (void)(v)
#define vb_to_pack_order_rows(v, rows) (void)(v)
#define vb_from_pack_order_rows(v, rows) (void)(v)
#define vb_to_row_order(v, rows) (void)(v)
#endif
#ifndef VB_BARRIER
#define VB_BARRIER(v) (void)0
#endif

/* For loops over a tile, which must be unrolled so that their arrays stay in registers. */
#if defined(__clang__)
#define VB_UNROLL_TILE _Pragma("unroll 10")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define VB_UNROLL_TILE _Pragma("GCC unroll 10")
#endif

#define VB_BYTES (4 * VB_LANES)
#define VB_MIN_BYTES (VB_LANES == 4 ? 16 : 32)

/* Whole vectors are stored, so that store forwarding succeeds. */
#define VB_SPAN(n, size) VB_ROUND_UP(n, VB_MIN_BYTES / (size))

#define VB_ZEROED = {0}
#define VB_EXTRA_ROWS(rows) ((rows) / 4)
#define VB_MAX_VECTORS 10 /* vectors in a block, with its extra rows */

/* `statement` for each vector v of a block, or for each pair from v on. Unrolled by hand, so that the sums stay in
 * registers with compilers that do not unroll. */
#define VB_IF_VECTOR(k, rows, statement) if ((k) * VB_LANES < (rows)) \
    { const int v = k, remaining = (rows) - v * VB_LANES; (void)remaining; statement; }
#define VB_FOR_VECTOR_PAIRS(rows, s) { VB_IF_VECTOR(0, rows, s) VB_IF_VECTOR(2, rows, s) VB_IF_VECTOR(4, rows, s) \
    VB_IF_VECTOR(6, rows, s) VB_IF_VECTOR(8, rows, s) }
#define VB_FOR_VECTORS(rows, s) { VB_IF_VECTOR(0, rows, s) VB_IF_VECTOR(1, rows, s) VB_IF_VECTOR(2, rows, s) \
    VB_IF_VECTOR(3, rows, s) VB_IF_VECTOR(4, rows, s) VB_IF_VECTOR(5, rows, s) VB_IF_VECTOR(6, rows, s) \
    VB_IF_VECTOR(7, rows, s) VB_IF_VECTOR(8, rows, s) VB_IF_VECTOR(9, rows, s) }

/* i takes the first element of each vector of an array. */
#define VB_FOR_STRIDE(n, lanes) VB_UNROLL for (i = 0; i < (n); i += (lanes))

#define vb_load16(p, remaining) vb_load(p, 2 * (remaining))
#define vb_load32(p, remaining) vb_load(p, 4 * (remaining))
#define vb_store_lanes16(p, v, remaining) vb_store(p, v, 2 * (remaining))
#define vb_store_lanes32(p, v, remaining) vb_store(p, v, 4 * (remaining))

/* The 32-bit limit that has the sign of each lane. */
#define vb_signed_limit32(sign) vb_xor(vb_sar32(sign, 31), vb_splat32(VB_MAX32))

VB_INLINE vb_i32 vb_load_word(const void *p)
{
    vb_i32 word;
    memcpy(&word, p, sizeof word);
    return word;
}

#ifndef VB_TABLES_BY_POWER
VB_INLINE void vb_load_segments32(vb_vector *c, const vb_i32 *table, vb_vector segments)
{
    vb_i32 offsets[VB_LANES];
    vb_store(offsets, vb_shl32(segments, 2), VB_BYTES);
    vb_gather_segments32(c, table, offsets);
}
#endif

#define vb_copy(to, from, n) vb_copy_bytes((char *)(to), (const char *)(from), (n) * (int)sizeof *(to))

/* `to` may overlap `from` from below. */
VB_INLINE void vb_copy_bytes(char *to, const char *from, int bytes)
{
    const int vector_bytes = bytes / VB_MIN_BYTES * VB_MIN_BYTES, end = bytes - VB_MIN_BYTES;
    int i;
    if (vector_bytes) {
        const vb_vector last = vb_load(from + end, VB_MIN_BYTES);
        VB_FOR_STRIDE(vector_bytes, VB_BYTES) vb_store(to + i, vb_load(from + i, vector_bytes - i), vector_bytes - i);
        if (vector_bytes < bytes) vb_store(to + end, last, VB_MIN_BYTES);
    } else {
        char buffer[VB_MIN_BYTES];
        memcpy(buffer, from, bytes);
        memcpy(to, buffer, bytes);
    }
}
