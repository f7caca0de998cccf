/* ---- Dense 16-bit products, in every instruction set ---- */

/* Flushes the accumulators after every `interval` columns, except after the last. */
VB_INLINE void vb_dense16_flushing(vb_block16 *b, const vb_i16 *w, const vb_i16 *x, int rows, int columns, int interval,
                                   int split)
{
    const int last = (columns - 1) / interval * interval;
    int c;
    for (c = 0; c < last; c += interval) {
        vb_add_columns16(b, w, x, rows, columns, c, interval);
        vb_flush16(b, rows, split);
    }
    vb_add_columns16(b, w, x, rows, columns, last, columns - last);
}

#define vb_dense16(b, w, x, rows, columns) vb_add_columns16(b, w, x, rows, columns, 0, columns)
