/* The functions that Python calls. They follow the exported source itself, so the verified code is the exported code. */
#include <string.h>

#include "_batch.c"

#ifdef _WIN32
#define VIBROC_EXPORT __declspec(dllexport)
#else
#define VIBROC_EXPORT __attribute__((visibility("default")))
#endif

VIBROC_EXPORT const char *vibroc__kernels(void) { return VB_KERNELS; }
VIBROC_EXPORT int vibroc__state_bytes(void) { return (int)sizeof(vb_state); }
VIBROC_EXPORT int vibroc__step(vb_state *s, const double *u, double *y) { return vb_step(s, u, y); }
VIBROC_EXPORT void vibroc__output(const vb_state *s, const double *u, double *y) { vb_output(s, u, y); }
VIBROC_EXPORT int vibroc__update(vb_state *s, const double *u) { return vb_update(s, u); }

/* The initial state, with a controller enabled. */
VIBROC_EXPORT void vibroc__init(vb_state *s)
{
    vb_init(s);
#if VB_SHELL
    vb_enable_at_once(s);
#endif
}

#if VB_SHELL
VIBROC_EXPORT void vibroc__operate(vb_state *s, int enable, double gain, int reset)
{
    vb_enable(s, enable);
    vb_set_gain(s, gain);
    if (reset) vb_reset(s);
}

/* `index` counts the excitations too. */
VIBROC_EXPORT int vibroc__set(vb_state *s, int index, double value) { return vb_store_parameter(s->supervisor, index, &value); }

/* As vibroc__run. Before each step it applies three `controls`, and sets the `count` parameters of `indices`. */
VIBROC_EXPORT void vibroc__run_schedule(vb_state *s, const double *u, double *y, int *flags, vb_state *states, long long samples,
                                        const double *controls, const int *indices, int count, const double *values)
{
    int i;
    for (; samples > 0; --samples, u += VB_INPUTS, y += VB_OUTPUTS, controls += 3) {
        vibroc__operate(s, controls[0] != 0, controls[1], controls[2] != 0);
        for (i = 0; i < count; ++i) vibroc__set(s, indices[i], *values++);
        *flags++ = vb_step(s, u, y);
        if (states) *states++ = *s;
    }
}
#endif

/* `states`, unless it is null, receives the state after each step. */
VIBROC_EXPORT void vibroc__run(vb_state *s, const double *u, double *y, int *flags, vb_state *states, long long samples,
                               int stepwise)
{
#ifdef VB_BATCH
    for (; !stepwise && samples >= VB_BATCH; samples -= VB_BATCH) {
        vb_run_batch(s, u, y, flags);
        u += VB_BATCH * VB_INPUTS, y += VB_BATCH * VB_OUTPUTS, flags += VB_BATCH;
    }
#endif
    for (; samples > 0; --samples, u += VB_INPUTS, y += VB_OUTPUTS) {
        *flags++ = vb_step(s, u, y);
        if (states) *states++ = *s;
    }
}
