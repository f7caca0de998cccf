/* A mock of a DS1104 and ControlDesk. variables.h, which the test writes from the TRC file, lists the variables.
 * A row on stdin is one sample: 8 ADC values, the seconds that it takes, where a second interrupt arrives (1: at the ADC,
 * 2: just before a DAC write), and each writable variable (NaN leaves it unchanged).
 * A row on stdout is the 8 DAC values and the period after the sample, then each variable as the host service read it. */
#include <stdio.h>
#include <stdlib.h>

#include "brtenv.h"

#define VARIABLE(type, name, writable) extern volatile type name;
#include "variables.h"
#undef VARIABLE

int board_ready, board_in_interrupt;
void (*board_handler)(void);
Float64 board_period, board_turnaround;

static double adc[8], dac[8] = {9, 9, 9, 9, 9, 9, 9, 9}, second_interrupt, captured[256];
static int started, dac_ready, variables;

static double read_number(void)
{
    double number;
    if (!fread(&number, sizeof number, 1, stdin)) exit(0);
    return number;
}

static void interrupt_at(double stage)
{
    if (second_interrupt != stage) return;
    second_interrupt = 0;
    board_handler();
}

void ds1104_adc_start(UInt16 converters) { started |= converters; }

Float64 ds1104_adc_read_conv(UInt16 converter)
{
    if (converter < 2 || converter > 5 || !(started & 1 << (converter - 1))) abort();
    started &= ~(1 << (converter - 1));
    interrupt_at(1);
    return adc[converter + 2];
}

void ds1104_adc_read_mux(UInt16 *channels, UInt16 count, Float64 *values)
{
    for (; count; --count, ++channels) {
        if (*channels < 1 || *channels > 4) abort();
        *values++ = adc[*channels - 1];
    }
}

void ds1104_dac_init(UInt16 mode) { dac_ready = board_ready && mode == DS1104_DACMODE_TRANSPARENT; }

void ds1104_dac_write(UInt16 channel, Float64 value)
{
    if (!dac_ready || channel < 1 || channel > 8 || !(value >= -1 && value <= 1) || (value != 0 && !board_handler)) abort();
    interrupt_at(2);
    dac[channel - 1] = value;
}

void host_service(UInt16 service, void *timestamp)
{
    if (service != 1 || timestamp) abort();
    variables = 0;
#define VARIABLE(type, name, writable) captured[variables++] = name;
#include "variables.h"
#undef VARIABLE
}

void msg_info_set(int module, int number, const char *text) { fprintf(stderr, "info %d %d %s\n", module, number, text); }
void msg_error_set(int module, int number, const char *text) { fprintf(stderr, "error %d %d %s\n", module, number, text); }

void board_background(void)
{
    double value;
    int i;
    for (i = 0; i < 8; ++i) adc[i] = read_number();
    board_turnaround = read_number();
    second_interrupt = read_number();
#define VARIABLE(type, name, writable) if (writable && (value = read_number(), value == value)) name = (type)value;
#include "variables.h"
    if (board_handler) board_handler();
    else host_service(1, 0);
    fwrite(dac, sizeof dac, 1, stdout);
    fwrite(&board_period, sizeof board_period, 1, stdout);
    fwrite(captured, sizeof *captured, (size_t)variables, stdout);
    fflush(stdout); /* a test may compute the next row from this one */
}
