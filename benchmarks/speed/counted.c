/* STEPS calls of STEP, with a mark before and after each, for qemu's log. NUMBER is the type of its samples. */
#include <stdio.h>

void *start(void); /* returns the state */
int STEP(void *state, const NUMBER *u, NUMBER *y);

__attribute__((noinline)) void vibroc__mark(void) { __asm__ volatile(""); }

int main(void)
{
    static NUMBER u[4096], y[4];
    void *state;
    int k;
    if (!fread(u, sizeof *u, 4096, stdin)) return 1;
    state = start();
    for (k = 0; k < STEPS; ++k) {
        vibroc__mark();
        STEP(state, u + CHANNELS * k, y);
    }
    vibroc__mark();
    return 0;
}
