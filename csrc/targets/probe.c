/* Takes one step of a model for each input on stdin, so that an emulator's log shows what a step executes.
 * With an argument, it prints how many bytes of stack the steps used. */
#include <stdio.h>

#include "model.h"

#define NOINLINE __attribute__((noinline))
#define MAX_SAMPLES 1024
#define FILL_WORDS (3 << 16) /* 768 KiB, of the 1 MiB of stack that Windows gives */
#define FILL_PATTERN 0x5EEDFACEu

static vb_state state;
static volatile int marks;
static volatile unsigned *volatile stack_bottom;

/* The log names this function before and after each step. */
NOINLINE void vibroc__mark(void) { ++marks; }

/* Fills the stack below the caller's frame, where the next call will have its own. */
NOINLINE static void fill_stack(void)
{
    volatile unsigned frame[FILL_WORDS];
    int i;
    for (i = 0; i < FILL_WORDS; ++i) frame[i] = FILL_PATTERN;
    stack_bottom = frame;
}

int main(int argc, char **argv)
{
    static double u[MAX_SAMPLES][VB_INPUTS], y[VB_OUTPUTS];
    const int samples = (int)fread(u, sizeof u[0], MAX_SAMPLES, stdin);
    int i;
    (void)argv;
    vb_init(&state);
#if VB_SHELL
    vb_enable_at_once(&state);
#endif
    if (argc > 1) fill_stack();
    for (i = 0; i < samples; ++i) {
        vibroc__mark();
        vb_step(&state, u[i], y);
    }
    vibroc__mark();
    if (argc > 1) {
        for (i = 0; i < FILL_WORDS && stack_bottom[i] == FILL_PATTERN; ++i) {}
        printf("%d\n", (FILL_WORDS - i) * (int)sizeof(unsigned));
    }
    return 0;
}
