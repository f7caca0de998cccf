/* ---- 32-bit operands, summed in 64 bits ---- */

/* A block is two rows, whose sums stay in registers. It holds its row index and the size of its group of rows. */
typedef struct {
    vb_i64 first, second;
    int row, group;
} vb_block32;

#define VB_BLOCK32(count, n, statements) { const int rows = count; vb_block32 block; \
    block.row = i & 15, block.group = (n) - (i & ~15) > 8 ? 16 : 8; statements }
#define VB_BLOCKS32(n, statements) { for (i = 0; i < (n) - 1; i += 2) VB_BLOCK32(2, n, statements) \
    i = (n) - 1; if ((n) % 2) VB_BLOCK32(1, n, statements) }

VB_INLINE void vb_start32(vb_block32 *b, const vb_i32 *low, const vb_i32 *high, int rows)
{
    b->first = vb_join64(high[0], low[0]), b->second = rows > 1 ? vb_join64(high[1], low[1]) : 0;
}

VB_INLINE void vb_dense32(vb_block32 *b, const vb_i32 *w, const vb_i32 *x, int rows, int columns)
{
    int c, offset = b->row - b->row * columns;
    VB_UNROLL_TWICE for (c = 0; c < columns; ++c, offset += b->group) {
        b->first += (vb_i64)w[offset] * x[c];
        if (rows > 1) b->second += (vb_i64)w[offset + 1] * x[c];
    }
}

VB_INLINE void vb_diagonal32(vb_block32 *b, const vb_i32 *w, const vb_i32 *x, int rows)
{
    b->first += (vb_i64)w[0] * x[0];
    if (rows > 1) b->second += (vb_i64)w[1] * x[1];
}

/* Returns whether a row saturated. */
VB_INLINE int vb_store32(vb_i32 *out, const vb_block32 *b, int rows, int shift)
{
    return vb_store_row32(out, b->first, shift) | (rows > 1 && vb_store_row32(out + 1, b->second, shift));
}

VB_INLINE void vb_store_remainder32(vb_i32 *out, const vb_block32 *b, int rows, int shift)
{
    out[0] = vb_get_remainder(b->first, shift);
    if (rows > 1) out[1] = vb_get_remainder(b->second, shift);
}

VB_INLINE vb_i64 vb_dot32(const vb_i32 *w, const vb_i32 *x, int n)
{
    vb_i64 sum = 0;
    int i;
    for (i = 0; i < n; ++i) sum += (vb_i64)w[i] * x[i];
    return sum;
}

VB_INLINE vb_i64 vb_mulq31(vb_i32 a, vb_i32 b) { return ((vb_i64)a * b + 1073741824) >> 31; }

VB_INLINE void vb_plus32(vb_i32 *out, const vb_i32 *a, const vb_i32 *b, int n, int subtract)
{
    int i;
    for (i = 0; i < n; ++i) out[i] = vb_saturate32(subtract ? (vb_i64)a[i] - b[i] : (vb_i64)a[i] + b[i]);
}

VB_INLINE void vb_mul32(vb_i32 *out, const vb_i32 *a, const vb_i32 *b, int n, int may_overflow)
{
    int i;
    for (i = 0; i < n; ++i) out[i] = may_overflow ? vb_saturate32(vb_mulq31(a[i], b[i])) :
        (vb_i32)vb_mulq31(a[i], b[i]);
}

VB_INLINE void vb_clamp32(vb_i32 *out, const vb_i32 *x, const vb_i32 *low, const vb_i32 *high, int n)
{
    int i;
    for (i = 0; i < n; ++i) out[i] = vb_limit(x[i], low[i], high[i]);
}

/* 128 cubic segments over |x| < 2^domain. The table is stored as [segment][power]. */
VB_INLINE vb_i32 vb_look_up_element32(vb_i32 x, const vb_i32 *table, int shape, int domain, vb_i32 centre,
    int may_overflow)
{
    const vb_i32 v = vb_limit(x, -VB_MASK(domain), VB_MASK(domain)), magnitude = v < 0 ? -v : v;
    const vb_i32 t = (magnitude & VB_MASK(domain - 7)) << (38 - domain), *c = table + 4 * (magnitude >> (domain - 7));
    const vb_i32 quadratic = c[1] + (vb_i32)vb_mulq31(c[2] + (vb_i32)vb_mulq31(c[3], t), t);
    const vb_i64 cubic = c[0] + vb_mulq31(quadratic, t), g = may_overflow ? vb_saturate32(cubic) : cubic;
    if (!may_overflow) return (vb_i32)(shape == VB_ODD ? (v < 0 ? centre - g : centre + g) : v < 0 ? g : x);
    if (shape == VB_ODD) return vb_saturate32(v < 0 ? centre - g : centre + g);
    return vb_saturate32(v < 0 ? g : shape == VB_HINGE ? x : x + g);
}

VB_INLINE void vb_lookup32(vb_i32 *out, const vb_i32 *x, const vb_i32 *table, int n, int shape, int domain,
                           vb_i32 centre, int may_overflow)
{
    int i;
    for (i = 0; i < n; ++i) out[i] = vb_look_up_element32(x[i], table, shape, domain, centre, may_overflow);
}
