/* ---- Run-time parameters ----
 * Each is one word of the state `w`. The last ones also have a target, which they may follow along the
 * ramp. The excitations come first: they are set as parameters are, but the public indices leave them out. */

static int vb_store_parameter(vb_i32 *w, int index, const double *value)
{
    const vb_parameter *const p = vb_parameters + index;
    const int is_finite = vb_is_finite(value);
    const double x = is_finite ? *value : 0.0, clamped = x < p->low ? p->low : x > p->high ? p->high : x;
    /* The gain is a power of two, so no compiler flag can change the word. */
    vb_i32 word = (vb_i32)(((vb_i64)(vb_i32)(clamped * p->gain) * p->multiplier + 0x20000000) >> 30);
    if (!is_finite && index >= VB_OUTPUTS) return VB_PARAMETER_CLAMPED;
    word = vb_limit((word + p->step / 2) & -p->step, -p->max_word, p->max_word);
    if (w[VB_W_PARAMETERS + index] != word) w[VB_W_NOMINAL_END] = 0;
    if (!p->ramp_words || !w[VB_W_APPLIED_GAIN]) w[VB_W_PARAMETERS + index] = word;
    if (index >= VB_FIRST_TARGET && w[VB_W_TARGETS + index - VB_FIRST_TARGET] != word) {
        w[VB_W_TARGETS + index - VB_FIRST_TARGET] = word;
        w[VB_W_IS_TUNING] = 1;
    }
    return is_finite && x == clamped ? 0 : VB_PARAMETER_CLAMPED;
}

/* Returns the change in one sample that adds up to `words` in the ramp time. */
VB_INLINE vb_i32 vb_get_ramp_step(const vb_i32 *w, vb_i32 words)
{
    const vb_i32 samples = w[VB_W_RAMP_TIME] > 1 ? w[VB_W_RAMP_TIME] : 1;
    return (words + samples - 1) / samples;
}

/* Moves the parameters towards their targets: all the way while the applied gain is zero. */
static void vb_ramp_parameters(vb_i32 *w)
{
    int i;
    w[VB_W_IS_TUNING] = 0;
    for (i = VB_FIRST_TARGET; i < VB_OUTPUTS + VB_PARAMETER_COUNT; ++i) {
        const vb_i32 distance = w[VB_W_TARGETS + i - VB_FIRST_TARGET] - w[VB_W_PARAMETERS + i];
        if (distance) {
            const vb_i32 step = vb_get_ramp_step(w, vb_parameters[i].ramp_words);
            const vb_i32 change = w[VB_W_APPLIED_GAIN] ? vb_limit(distance, -step, step) : distance;
            w[VB_W_PARAMETERS + i] += change;
            w[VB_W_IS_TUNING] |= change != distance;
        }
        w[VB_W_IS_TUNING] |= i < VB_FIRST_TARGET + VB_MODE_COUNT && w[VB_W_PARAMETERS + i] != VB_UNIT_GAIN;
    }
}

int vb_set_parameter(vb_state *s, int index, double value)
{
    if (index < 0 || index >= VB_PARAMETER_COUNT) return VB_PARAMETER_CLAMPED;
    return vb_store_parameter(s->supervisor, VB_OUTPUTS + index, &value);
}

double vb_get_parameter(const vb_state *s, int index)
{
    const vb_parameter *p;
    if (index < 0 || index >= VB_PARAMETER_COUNT) return 0.0;
    p = vb_parameters + VB_OUTPUTS + index;
    return s->supervisor[VB_W_PARAMETERS + VB_OUTPUTS + index] * 1073741824.0 / p->multiplier / p->gain;
}

int vb_set_excitation(vb_state *s, const double *excitation)
{
    int i, flags = 0;
    for (i = 0; i < VB_OUTPUTS; ++i) /* wrappers set a zero in every step */
        if (s->supervisor[VB_W_EXCITATION + i] || !vb_is_finite(excitation + i) || excitation[i] != 0)
            flags |= vb_store_parameter(s->supervisor, i, excitation + i);
    return flags;
}
