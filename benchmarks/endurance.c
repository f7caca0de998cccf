/* A feedforward controller and a plant with inputs (command, disturbance), for runs too long to hold in memory. */
#include "controller.h"
#include "plant.h"

static plant_state plant;
static controller_state controller;
static double inputs[2];

/* Triangular noise of unit variance. */
static double draw_noise(void)
{
    static unsigned long long x = 1;
    x = x * 6364136223846793005ULL + 1442695040888963407ULL;
    return ((double)(x >> 48) + (double)(x >> 32 & 65535) - 65535) / 26754.96;
}

void start(void) { plant_init(&plant), controller_init(&controller), controller_enable(&controller, 1); }

/* Returns the measured error's power. The disturbance is `gain` times its reference. */
double run_block(int sample_count, double level, double gain, double noise)
{
    double power = 0, measured[2];
    for (int i = 0; i < sample_count; ++i) {
        measured[1] = level * draw_noise();
        inputs[1] = gain * measured[1];
        plant_step(&plant, inputs, measured);
        measured[0] += noise * draw_noise();
        controller_step(&controller, measured, inputs);
        power += measured[0] * measured[0];
    }
    return power / sample_count;
}
