/* A modal plant as an engineer writes it, in double: rotate each mode's two states, and add the input and output terms.
 * "plant.h" defines the sizes and the arrays of poles and gains. */
#include "plant.h"

void *start(void)
{
    static double state[MODES + REAL_POLES][2] __attribute__((aligned(64)));
    for (int m = 0; m < MODES + REAL_POLES; ++m) state[m][0] = state[m][1] = 0;
    return state;
}

int step(double (*restrict state)[2], const double *restrict u, double *restrict y)
{
    double sums[OUTPUTS] = {0};
    for (int m = 0; m < MODES; ++m) {
        const double re = state[m][0], im = state[m][1];
        double next_re = pole[m][0] * re - pole[m][1] * im, next_im = pole[m][1] * re + pole[m][0] * im;
        for (int o = 0; o < OUTPUTS; ++o) sums[o] += output_gain[m][o][0] * re + output_gain[m][o][1] * im;
        for (int i = 0; i < INPUTS; ++i) next_re += input_gain[m][i][0] * u[i], next_im += input_gain[m][i][1] * u[i];
        state[m][0] = next_re, state[m][1] = next_im;
    }
#if REAL_POLES
    for (int m = 0; m < REAL_POLES; ++m) {
        double next = real_pole[m] * state[MODES + m][0];
        for (int o = 0; o < OUTPUTS; ++o) sums[o] += real_output_gain[m][o] * state[MODES + m][0];
        for (int i = 0; i < INPUTS; ++i) next += real_input_gain[m][i] * u[i];
        state[MODES + m][0] = next;
    }
#endif
#if FEEDTHROUGH
    for (int o = 0; o < OUTPUTS; ++o)
        for (int i = 0; i < INPUTS; ++i) sums[o] += direct_gain[o][i] * u[i];
#endif
    for (int o = 0; o < OUTPUTS; ++o) y[o] = APPLY_LIMITS(sums[o]);
    return 0;
}
