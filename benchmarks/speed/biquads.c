/* A modal plant in CMSIS-DSP: a float32 cascade of one biquad a mode, from each input to each output.
 * Its instruction count does not depend on the coefficients, so they are zero. */
#include "plant.h"
#include "Source/FilteringFunctions/arm_biquad_cascade_df2T_f32.c"

static arm_biquad_cascade_df2T_instance_f32 filters[OUTPUTS][INPUTS];

void *start(void)
{
    static float coefficients[OUTPUTS][INPUTS][5 * MODES], states[OUTPUTS][INPUTS][2 * MODES];
    for (int o = 0; o < OUTPUTS; ++o)
        for (int i = 0; i < INPUTS; ++i)
            filters[o][i] = (arm_biquad_cascade_df2T_instance_f32){MODES, states[o][i], coefficients[o][i]};
    return filters;
}

int step(void *state, const float *u, float *y)
{
    for (int o = 0; o < OUTPUTS; ++o) {
        float sum = 0, part;
        for (int i = 0; i < INPUTS; ++i) arm_biquad_cascade_df2T_f32(&filters[o][i], u + i, &part, 1), sum += part;
        y[o] = APPLY_LIMITS(sum);
    }
    return 0;
}
