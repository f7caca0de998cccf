/* ---- A gain for each mode ----
 * A band-pass takes the part of the law's commands that drives its mode, and gain - 1 times that is added to them.
 * A mode whose gain is 1 is skipped. `next` receives the filters' states, unless it is null. */
static void vb_apply_mode_gains(const vb_i32 *w, vb_i32 *next, vb_i32 *commands)
{
    vb_i64 sums[VB_OUTPUTS];
    int i, j;
    for (j = 0; j < VB_OUTPUTS; ++j) sums[j] = commands[j];
    for (i = 0; i < VB_MODE_COUNT; ++i) {
        const vb_i32 offset = w[VB_W_MODE_GAIN + i] - VB_UNIT_GAIN, *const pole = vb_mode_poles + 2 * i;
        const vb_i32 last_real = w[VB_W_MODE_REAL + i], last_imaginary = w[VB_W_MODE_IMAGINARY + i];
        vb_i64 sum;
        vb_i32 real, imaginary, change;
        if (!offset) continue;
        sum = (vb_i64)pole[0] * last_real - (vb_i64)pole[1] * last_imaginary + 0x20000000;
        for (j = 0; j < VB_OUTPUTS; ++j)
            sum += (vb_i64)vb_mode_input_weights[i * VB_OUTPUTS + j] * (commands[j] * ((vb_i32)1 << VB_MODE_SHIFT));
        real = vb_saturate32(sum >> 30);
        imaginary = vb_saturate32(((vb_i64)pole[1] * last_real + (vb_i64)pole[0] * last_imaginary + 0x20000000) >> 30);
        change = vb_saturate32(((vb_i64)vb_mode_readouts[2 * i] * real - (vb_i64)vb_mode_readouts[2 * i + 1] * imaginary) >> 28);
        change = vb_saturate32((vb_i64)change * offset >> 29);
        for (j = 0; j < VB_OUTPUTS; ++j) sums[j] += (vb_i64)change * vb_mode_output_weights[i * VB_OUTPUTS + j] >> (24 + VB_MODE_SHIFT);
        if (next) next[VB_W_MODE_REAL + i] = real, next[VB_W_MODE_IMAGINARY + i] = imaginary;
    }
    for (j = 0; j < VB_OUTPUTS; ++j) commands[j] = vb_saturate32(sums[j]);
}
