/* Runge-Kutta integration of the beam's modal equation, w'' + damping w' + stiffness w + (w S w) R w + spring = g q.
 * sim/structures/beam.py fills the struct. The entry points are those of a compiled model, for closed loops. */
#include <math.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif

#define MAX_MODES 8

typedef struct {
    double x[2 * MAX_MODES]; /* w, then w' */
    double sample_index, mode_count, substep_count, dt;
    double load_amplitude, load_frequency, linear_spring, cubic_spring;
    double damping[MAX_MODES][MAX_MODES], stiffness[MAX_MODES][MAX_MODES];
    double s[MAX_MODES][MAX_MODES], r[MAX_MODES][MAX_MODES];
    double g[MAX_MODES], tip_shape[MAX_MODES], tip_force[MAX_MODES], output_shape[MAX_MODES];
} beam_state;

static double compute_dot(const double *a, const double *b, int n)
{
    double sum = 0;
    while (n--) sum += a[n] * b[n];
    return sum;
}

static void compute_derivative(const beam_state *beam, const double *x, double time, double control, double *derivative)
{
    const int n = (int)beam->mode_count;
    const double tip = compute_dot(beam->tip_shape, x, n);
    const double spring_force = (beam->linear_spring + beam->cubic_spring * tip * tip) * tip;
    const double load = beam->load_amplitude * sin(beam->load_frequency * time) + control;
    double axial_strain = 0;
    int i;
    for (i = 0; i < n; ++i) axial_strain += x[i] * compute_dot(beam->s[i], x, n);
    for (i = 0; i < n; ++i) {
        derivative[i] = x[n + i];
        derivative[n + i] = beam->g[i] * load - compute_dot(beam->damping[i], x + n, n) -
                            compute_dot(beam->stiffness[i], x, n) - axial_strain * compute_dot(beam->r[i], x, n) -
                            beam->tip_force[i] * spring_force;
    }
}

EXPORT void vibroc__output(const beam_state *beam, const double *u, double *y)
{
    const int n = (int)beam->mode_count;
    (void)u;
    y[0] = compute_dot(beam->output_shape, beam->x, n);
    y[1] = compute_dot(beam->output_shape, beam->x + n, n);
}

/* The control load `u` is constant over the step. */
EXPORT int vibroc__step(beam_state *beam, const double *u, double *y)
{
    static const double nodes[4] = {0, 0.5, 0.5, 1}, weights[4] = {1. / 6, 1. / 3, 1. / 3, 1. / 6};
    const int state_count = 2 * (int)beam->mode_count;
    const double h = beam->dt / beam->substep_count;
    int substep, stage, i;
    vibroc__output(beam, u, y);
    for (substep = 0; substep < beam->substep_count; ++substep) {
        double k[2 * MAX_MODES] = {0}, sum[2 * MAX_MODES] = {0}, x[2 * MAX_MODES];
        for (stage = 0; stage < 4; ++stage) {
            for (i = 0; i < state_count; ++i) x[i] = beam->x[i] + nodes[stage] * h * k[i];
            compute_derivative(beam, x, beam->sample_index * beam->dt + (substep + nodes[stage]) * h, *u, k);
            for (i = 0; i < state_count; ++i) sum[i] += weights[stage] * k[i];
        }
        for (i = 0; i < state_count; ++i) beam->x[i] += h * sum[i];
    }
    beam->sample_index += 1;
    return 0;
}

/* `states` receives the state before each step. */
EXPORT void integrate_beam(beam_state *beam, const double *u, double *states, long long sample_count)
{
    double y[2];
    int i;
    for (; sample_count > 0; --sample_count) {
        for (i = 0; i < 2 * beam->mode_count; ++i) *states++ = beam->x[i];
        vibroc__step(beam, u++, y);
    }
}
