/* A plant and its controller in closed loop. Each is called through the entry points of its own library, so a
 * compiled controller runs the same C that it exports. sim/loop/simulation.py declares and fills in the struct. */
#include <math.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif

#define OVERFLOW_LIMIT 1e100

typedef struct {
    int (*step)(void *, void *, void *);
    void (*output)(void *, void *, void *);
    void *state;
} block;

typedef struct {
    double low, high, step; /* a step of 0 does not round */
} converter;

typedef struct {
    block plant, controller;
    int input_count, output_count, command_count, measurement_count;
    int rate_ratio;        /* plant samples in one controller sample */
    int delay_samples;     /* whole plant samples */
    int plant_feedthrough; /* from the commands */
    double delay_fraction; /* of a further plant sample: two successive commands are interpolated */
    const int *control_indices;     /* the plant input of each command */
    const int *measurement_indices; /* into the plant's outputs followed by its disturbances */
    const converter *adc, *dac;     /* or null */
    const double *disturbance;      /* (samples, inputs) */
    const double *sensor_gains;     /* one for each measurement, or null as `sensor_errors` is */
    const double *sensor_errors;    /* (samples, measurements), or null */
    double *u, *measured;           /* one sample each */
    double *results;                /* (samples, outputs + commands) */
    unsigned char *flags;           /* (samples, 2): the plant's and the controller's */
    int (*set_parameter)(void *, int, double); /* of the controller, whose excitations count as parameters */
    int parameter_count;
    const int *parameter_indices;
    const double *parameter_values; /* (samples, parameters) */
    int raised_flags[2];            /* the union of each column of `flags` */
} loop;

static void apply_converters(double *x, const converter *c, int count)
{
    int i;
    for (i = 0; c && i < count; ++i, ++c)
        if (!isnan(x[i])) x[i] = fmin(fmax(c->step ? rint(x[i] / c->step) * c->step : x[i], c->low), c->high);
}

static void step_controller(const loop *l, long long k, const double *y, double *command)
{
    int i;
    for (i = 0; i < l->measurement_count; ++i) {
        const int index = l->measurement_indices[i] - l->output_count;
        l->measured[i] = index < 0 ? y[l->measurement_indices[i]] : l->disturbance[k * l->input_count + index];
        if (l->sensor_errors) l->measured[i] = l->sensor_gains[i] * l->measured[i] + l->sensor_errors[k * l->measurement_count + i];
    }
    apply_converters(l->measured, l->adc, l->measurement_count);
    l->flags[2 * k + 1] = (unsigned char)l->controller.step(l->controller.state, l->measured, command);
    apply_converters(command, l->dac, l->command_count);
}

/* Adds `weight` times the commands of sample k to the plant's input. */
static void add_commands(const loop *l, long long k, double weight)
{
    int i;
    for (i = 0; k >= 0 && i < l->command_count; ++i)
        l->u[l->control_indices[i]] += weight * l->results[k * (l->output_count + l->command_count) + l->output_count + i];
}

/* Runs the samples from k up to `end`. Returns `end`, or the sample at which the loop overflows. */
EXPORT long long run_loop(loop *l, long long k, long long end)
{
    const int width = l->output_count + l->command_count;
    int i, phase = (int)(k % l->rate_ratio);
    for (; k < end; ++k, phase = phase + 1 == l->rate_ratio ? 0 : phase + 1) {
        double *y = l->results + k * width, *command = y + l->output_count;
        int is_controller_due = phase == 0;
        for (i = 0; i < l->input_count; ++i) l->u[i] = l->disturbance[k * l->input_count + i];
        for (i = 0; is_controller_due && i < l->parameter_count; ++i)
            l->set_parameter(l->controller.state, l->parameter_indices[i], l->parameter_values[k * l->parameter_count + i]);
        if (!is_controller_due) {
            for (i = 0; i < l->command_count; ++i) command[i] = command[i - width];
        } else if (!l->delay_samples && !l->plant_feedthrough) {
            l->plant.output(l->plant.state, l->u, y);
            step_controller(l, k, y, command);
            is_controller_due = 0;
        } else if (!l->delay_samples) { /* then the controller has no feedthrough */
            l->controller.output(l->controller.state, l->measured, command);
            apply_converters(command, l->dac, l->command_count);
        }
        add_commands(l, k - l->delay_samples, 1 - l->delay_fraction);
        if (l->delay_fraction) add_commands(l, k - l->delay_samples - 1, l->delay_fraction);
        l->flags[2 * k] = (unsigned char)l->plant.step(l->plant.state, l->u, y);
        if (is_controller_due) step_controller(l, k, y, command);
        l->raised_flags[0] |= l->flags[2 * k], l->raised_flags[1] |= l->flags[2 * k + 1];
        for (i = 0; i < width; ++i)
            if (!(fabs(y[i]) < OVERFLOW_LIMIT)) return k;
    }
    return k;
}

/* Returns the peak-to-peak value of `count` numbers that are `stride` apart, or NaN unless all are finite. */
EXPORT double compute_range(const double *x, long long count, int stride)
{
    double low = *x, high = *x, zero = 0;
    for (; count > 0; --count, x += stride) low = *x < low ? *x : low, high = *x > high ? *x : high, zero += *x - *x;
    return high - low + zero;
}
