/* The two adaptive algorithms as plain float C, for one actuator and one sensor, with no supervisor and no parameters.
   "tables.h" has the design. `run` closes the loop through the internal model, so its input is the open loop's. */
#include <math.h>
#include <string.h>

#define MAX_POLES 64

typedef struct { int count; float direct; const float *modes; /* rows of pole and residue */ } filter;
typedef struct { float re[MAX_POLES], im[MAX_POLES]; } filter_state;

#include "tables.h"

static float apply_filter(const filter *f, filter_state *s, float u)
{
    float y = f->direct * u;
    for (int i = 0; i < f->count; ++i) {
        const float *mode = f->modes + 4 * i, re = s->re[i], im = s->im[i];
        y += mode[2] * re - mode[3] * im;
        s->re[i] = mode[0] * re - mode[1] * im + u;
        s->im[i] = mode[1] * re + mode[0] * im;
    }
    return y;
}

static float clamp(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

#ifdef TONE_COUNT

static struct {
    filter_state model, bandpass, equaliser, bank;
    float position[TONE_COUNT], re[TONE_COUNT], im[TONE_COUNT], factor[TONE_COUNT], timer, command;
} s;

static float compute_magnitude(float a, float b)
{
    a = fabsf(a), b = fabsf(b);
    return a > b ? a + 0.375f * b : b + 0.375f * a;
}

/* Returns the amplitude of the filter bank's highest peak. */
static float find_peak(float *position)
{
    float peak = -1;
    for (int i = 0; i + 1 < EDGE_COUNT; ++i) {
        const float height = bin_weights[i] * compute_magnitude(s.bank.re[i + 1] - s.bank.re[i], s.bank.im[i + 1] - s.bank.im[i]);
        if (height > peak) peak = height, *position = bin_positions[i];
    }
    return peak;
}

/* Reassigns the tracker of lowest priority, narrows neighbours and merges duplicates. */
static void search_tones(const float *re, const float *im, const float *amplitude, float *position_step)
{
    float candidate = 0;
    const float peak = find_peak(&candidate);
    int lowest = 0, is_near = 0, from = -1, to = 0;
    for (int i = 0; i < TONE_COUNT; ++i) {
        if (amplitude[i] * s.factor[i] < amplitude[lowest] * s.factor[lowest]) lowest = i;
        is_near |= fabsf(candidate - s.position[i]) < NEAR_DISTANCE * (s.position[i] + CENTRE);
    }
    if (!is_near && peak > CAPTURE_RATIO * amplitude[lowest] * s.factor[lowest]) position_step[lowest] += candidate - s.position[lowest];
    for (int i = 0; i < TONE_COUNT; ++i) {
        float target = 1;
        for (int j = 0; j < TONE_COUNT; ++j) {
            const float distance = fabsf(s.position[i] - s.position[j]) / (s.position[i] + CENTRE);
            if (j == i || distance >= NEIGHBOUR_DISTANCE) continue;
            const int is_close = distance < DUPLICATE_DISTANCE;
            if (amplitude[j] > (is_close ? 1 : MIN_NEIGHBOUR_AMPLITUDE) * amplitude[i]) target -= 1 - distance / NEIGHBOUR_DISTANCE;
            if (is_close && amplitude[j] > amplitude[i] && (from < 0 || amplitude[i] > amplitude[from])) from = i, to = j;
        }
        s.factor[i] += NEIGHBOUR_RATE * (clamp(target, MIN_BANDWIDTH_FACTOR, 1) - s.factor[i]);
    }
    if (from >= 0) s.re[to] += re[from], s.im[to] += im[from], s.re[from] -= re[from], s.im[from] -= im[from];
}

static float step(const float *disturbance)
{
    const float response = apply_filter(&model, &s.model, s.command), measured = *disturbance + response;
    float residual = apply_filter(&bandpass, &s.bandpass, measured - response), cancelling = 0;
    float re[TONE_COUNT], im[TONE_COUNT], amplitude[TONE_COUNT], position_step[TONE_COUNT];
    for (int i = 0; i < TONE_COUNT; ++i) residual -= s.re[i];
    for (int i = 0; i < TONE_COUNT; ++i) {
        const float x = (s.position[i] + 1) * (SEGMENT_COUNT / 2);
        const int index = x < SEGMENT_COUNT ? (int)x : SEGMENT_COUNT - 1;
        const float *lower = schedule + 6 * index;
        float row[6]; /* cosine, sine, frequency gain, gain, inverse */
        for (int c = 0; c < 6; ++c) row[c] = lower[c] + (x - index) * (lower[6 + c] - lower[c]);
        const float correction = s.factor[i] * row[3] * residual;
        re[i] = s.re[i] + correction, im[i] = s.im[i];
        amplitude[i] = compute_magnitude(re[i], im[i]) + 1e-15f;
        cancelling -= row[4] * re[i] - row[5] * im[i];
        position_step[i] = -s.factor[i] * row[2] * correction * im[i] / (amplitude[i] * amplitude[i]);
        s.re[i] = row[0] * re[i] - row[1] * im[i];
        s.im[i] = row[1] * re[i] + row[0] * im[i];
    }
    if (s.timer > 0) search_tones(re, im, amplitude, position_step), s.timer -= 1;
    s.timer += TIMER_RATE;
    for (int i = 0; i < TONE_COUNT; ++i) s.position[i] = clamp(s.position[i] + position_step[i], -1, 1);
    for (int i = 0; i < EDGE_COUNT; ++i) {
        const float previous = s.bank.re[i];
        s.bank.re[i] = bank_poles[2 * i] * previous - bank_poles[2 * i + 1] * s.bank.im[i] + residual;
        s.bank.im[i] = bank_poles[2 * i + 1] * previous + bank_poles[2 * i] * s.bank.im[i];
    }
    return s.command = clamp(apply_filter(&equaliser, &s.equaliser, cancelling), -1, 1);
}

static void initialise(void)
{
    memset(&s, 0, sizeof s);
    for (int i = 0; i < TONE_COUNT; ++i) s.position[i] = (2 * i + 1.0f) / TONE_COUNT - 1, s.factor[i] = 1;
}

#else

#define SIZE (TAP_COUNT + 2 * TAIL_COUNT)

static struct {
    filter_state model, whitener, equaliser, paths[2];
    float regressors[3][SIZE], weights[SIZE], offset, command; /* for the command, the error and the effort */
} s;

static void advance_regressors(float *x, float input)
{
    float *re = x + TAP_COUNT, *im = re + TAIL_COUNT;
    for (int i = 0; i < TAIL_COUNT; ++i) {
        const float *pole = tail + 3 * i, next = pole[0] * re[i] - pole[1] * im[i] + pole[2] * x[0];
        im[i] = pole[1] * re[i] + pole[0] * im[i];
        re[i] = next;
    }
    memmove(x, x + 1, (TAP_COUNT - 1) * sizeof *x);
    x[TAP_COUNT - 1] = input;
}

static float step(const float *inputs)
{
    const float response = apply_filter(&model, &s.model, s.command), measured = inputs[0] + response;
    const float innovation = apply_filter(&whitener, &s.whitener, inputs[1]);
    const float *x = s.regressors[0], *r = s.regressors[1], *q = s.regressors[2];
    float output = 0, error = measured - response - s.offset, effort = 0, power = 1e-12f;
    advance_regressors(s.regressors[0], innovation);
    advance_regressors(s.regressors[1], apply_filter(&error_path, s.paths, innovation));
    advance_regressors(s.regressors[2], apply_filter(&effort_path, s.paths + 1, innovation));
    for (int i = 0; i < SIZE; ++i) {
        output += s.weights[i] * x[i], error += s.weights[i] * r[i], effort += s.weights[i] * q[i];
        power += r[i] * r[i] + q[i] * q[i];
    }
    const float gain = STEP_SIZE / (power + ERROR_POWER_WEIGHT * (error * error + effort * effort));
    for (int i = 0; i < SIZE - PRECONDITIONED_COUNT; ++i)
        s.weights[i] -= gain * (error * r[i] + effort * q[i]) + LEAK * (s.weights[i] - initial_weights[i]);
#if PRECONDITIONED_COUNT
    float gradient[PRECONDITIONED_COUNT];
    for (int j = 0; j < PRECONDITIONED_COUNT; ++j) gradient[j] = gain * (error * r[TAP_COUNT + j] + effort * q[TAP_COUNT + j]);
    for (int i = TAP_COUNT; i < SIZE; ++i) s.weights[i] -= LEAK * (s.weights[i] - initial_weights[i]);
    for (int j = 0; j < PRECONDITIONED_COUNT; ++j) /* the matrix is symmetric */
        for (int i = 0; i < PRECONDITIONED_COUNT; ++i) s.weights[TAP_COUNT + i] -= preconditioner[j * PRECONDITIONED_COUNT + i] * gradient[j];
#endif
    s.offset += OFFSET_RATE * error;
    return s.command = clamp(apply_filter(&equaliser, &s.equaliser, output), -1, 1);
}

static void initialise(void)
{
    memset(&s, 0, sizeof s);
    memcpy(s.weights, initial_weights, sizeof s.weights);
}

#endif

void run(const float *u, float *y, int samples)
{
    initialise();
    for (; samples--; u += INPUT_COUNT) *y++ = step(u);
}
