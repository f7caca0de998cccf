/* A mock of the part of RTLib that the export uses. rtlib.c implements it.
 * As in RTLib, several of these are macros that expand to blocks, and a second entry stops the timer. */
typedef double Float64;
typedef long Int32;
typedef unsigned short UInt16;

#define DS1104_ADC2 2
#define DS1104_ADC3 4
#define DS1104_ADC4 8
#define DS1104_ADC5 16
#define DS1104_DACMODE_TRANSPARENT 7
#define MSG_SM_USER 0

extern int board_ready, board_in_interrupt;
extern void (*board_handler)(void);
extern Float64 board_period, board_turnaround;
void board_background(void);

#define init() { board_ready = 1; }
#define RTLIB_BACKGROUND_SERVICE() { board_background(); }
#define RTLIB_SRT_START(seconds, handler) { board_period = (seconds); board_handler = (handler); }
#define RTLIB_SRT_ISR_BEGIN() { if (board_in_interrupt) { board_handler = 0; return; } board_in_interrupt = 1; }
#define RTLIB_SRT_ISR_END() { board_in_interrupt = 0; }
#define RTLIB_TIC_START() ((void)0)
#define RTLIB_TIC_READ() board_turnaround

void ds1104_adc_start(UInt16 converters);
Float64 ds1104_adc_read_conv(UInt16 converter);
void ds1104_adc_read_mux(UInt16 *channels, UInt16 count, Float64 *values);
void ds1104_dac_init(UInt16 mode);
void ds1104_dac_write(UInt16 channel, Float64 value);
void host_service(UInt16 service, void *timestamp);
void msg_info_set(int module, int number, const char *text);
void msg_error_set(int module, int number, const char *text);
