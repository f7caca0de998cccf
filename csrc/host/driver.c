/* Runs an exported model on another platform. Everything is in that platform's byte order.
 * Reads a word of options, a state if they say so, and then inputs to the end of the file. With settings, each sample's
 * inputs are followed by enable, gain, reset, the excitations and the parameters.
 * Writes the result of the self-test, the first state, and for each sample the outputs, flags and new state. */
#include <stdio.h>

#include "model.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

enum { HAS_STATE = 1, HAS_SETTINGS = 2 };

static vb_state state;

static int write_bytes(const void *data, size_t size) { return fwrite(data, size, 1, stdout) == 1; }
static int read_bytes(void *data, size_t size) { return fread(data, size, 1, stdin) == 1; }

static int apply_settings(void)
{
#ifdef VB_PARAMETER_COUNT
    double row[3 + VB_OUTPUTS + VB_PARAMETER_COUNT];
    int i;
    if (!read_bytes(row, sizeof row)) return 0;
    vb_enable(&state, row[0] != 0);
    vb_set_gain(&state, row[1]);
    if (row[2] != 0) vb_reset(&state);
    vb_set_excitation(&state, row + 3);
    for (i = 0; i < VB_PARAMETER_COUNT; ++i) vb_set_parameter(&state, i, row[3 + VB_OUTPUTS + i]);
#endif
    return 1;
}

int main(void)
{
    double u[VB_INPUTS], y[VB_OUTPUTS];
    vb_i32 options, word;
#ifdef _WIN32
    _setmode(0, _O_BINARY);
    _setmode(1, _O_BINARY);
#endif
    vb_init(&state);
#if VB_SHELL
    vb_enable_at_once(&state);
#endif
    if (!read_bytes(&options, sizeof options) || ((options & HAS_STATE) && !read_bytes(&state, sizeof state))) return 1;
    word = options & HAS_STATE ? 0 : vb_selftest();
    if (!write_bytes(&word, sizeof word) || !write_bytes(&state, sizeof state)) return 1;
    while (read_bytes(u, sizeof u)) {
        if ((options & HAS_SETTINGS) && !apply_settings()) return 1;
        word = vb_step(&state, u, y);
        if (!write_bytes(y, sizeof y) || !write_bytes(&word, sizeof word)) return 1;
        if (!write_bytes(&state, sizeof state)) return 1;
    }
    return 0;
}
