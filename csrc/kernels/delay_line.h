/* ---- Delay lines ---- */

#ifdef VB_X86
/* Shifts whole vectors in registers. An unaligned load of the previous step's stores would wait for them to retire. */
VB_INLINE void vb_shift_vectors(char *line, const void *sample, int line_bytes, int sample_bytes)
{
    static const vb_i16 masks[64] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
        0, 0, 0, 0, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1,
        -1, -1, -1, -1, -1, -1, -1};
    const int last = (line_bytes - 1) / VB_BYTES * VB_BYTES;
    const vb_vector is_newest = vb_load(masks + 32 - (line_bytes - sample_bytes - last) / 2, VB_BYTES);
    const vb_vector newest = sample_bytes == 2 ? vb_splat16(*(const vb_i16 *)sample) : vb_splat32(vb_load_word(sample));
    vb_vector low = vb_load(line, line_bytes);
    int i;
    VB_FOR_STRIDE(last, VB_BYTES) {
        const vb_vector high = vb_load(line + i + VB_BYTES, line_bytes - i - VB_BYTES);
        vb_store(line + i, vb_align_bytes(low, high, sample_bytes), VB_BYTES);
        low = high;
    }
    vb_store(line + last, vb_select(is_newest, newest, vb_align_bytes(low, low, sample_bytes)), line_bytes - last);
}

#define vb_shift_in(line, sample, length, size) \
    vb_shift_vectors((char *)(line), sample, (length) * (int)sizeof *(line), (size) * (int)sizeof *(line))
#else
/* Drops the oldest sample of a padded line of `length` elements, and appends one of `size` elements and 2 or 4 bytes. */
#define vb_shift_in(line, sample, length, size) \
    vb_copy(line, (line) + (size), (length) - (size)); vb_copy((line) + (length) - (size), sample, size)
#endif
