/* The minimal loops around a model named "timed". They are compiled separately, so each step is a real call. */
#include "timed.h"

static timed_state state __attribute__((aligned(64)));

void run(const double *u, double *y, int samples)
{
    timed_init(&state);
#if TIMED_SHELL
    timed_enable_at_once(&state);
#endif
    for (; samples--; u += TIMED_INPUTS, y += TIMED_OUTPUTS) timed_step(&state, u, y);
}

#ifdef __x86_64__
#include <x86intrin.h>

/* The ticks that each step takes on its own: the fences keep neighbouring steps from overlapping. */
void measure_latencies(const double *u, double *ticks, int samples)
{
    double y[TIMED_OUTPUTS];
    timed_init(&state);
    for (; samples--; u += TIMED_INPUTS) {
        unsigned long long start;
        _mm_lfence(), start = __rdtsc(), _mm_lfence();
        timed_step(&state, u, y);
        _mm_lfence();
        *ticks++ = (double)(__rdtsc() - start);
    }
}

double read_ticks(void) { return (double)__rdtsc(); }
#endif
