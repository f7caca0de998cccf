/* A mock of the part of Simulink's S-function interface that the export uses. It aborts on misuse. */
#ifndef SIMSTRUC_H
#define SIMSTRUC_H
#include <stdlib.h>

#define PORTS 32
#define SS_OPTION_EXCEPTION_FREE_CODE 2u

typedef double real_T;
typedef int int_T;

typedef struct {
    int parameters, continuous, discrete, inputs, outputs, rates, works, work_width, in_outputs;
    int input_widths[PORTS], output_widths[PORTS], contiguous[PORTS], direct[PORTS];
    unsigned options;
    real_T period, offset, u[PORTS], y[PORTS], *work;
    const char *work_name, *error;
} SimStruct;

#define ssSetNumSFcnParams(S, n) ((S)->parameters = (n))
#define ssGetNumSFcnParams(S) ((S)->parameters)
#define ssGetSFcnParamsCount(S) 0
#define ssSetNumContStates(S, n) ((S)->continuous = (n))
#define ssSetNumDiscStates(S, n) ((S)->discrete = (n))
#define ssSetNumInputPorts(S, n) (((S)->inputs = (n)) <= PORTS)
#define ssSetNumOutputPorts(S, n) (((S)->outputs = (n)) <= PORTS)
#define ssSetInputPortWidth(S, port, n) ((S)->input_widths[port] = (n))
#define ssSetOutputPortWidth(S, port, n) ((S)->output_widths[port] = (n))
#define ssSetInputPortRequiredContiguous(S, port, on) ((S)->contiguous[port] = (on))
#define ssSetInputPortDirectFeedThrough(S, port, on) ((S)->direct[port] = (on))
#define ssSetNumSampleTimes(S, n) ((S)->rates = (n))
#define ssSetSampleTime(S, index, seconds) ((&(S)->period)[index] = (seconds))
#define ssSetOffsetTime(S, index, seconds) ((&(S)->offset)[index] = (seconds))
#define ssSetNumDWork(S, n) ((S)->works = (n))
#define ssSetDWorkWidth(S, index, n) ((&(S)->work_width)[index] = (n))
#define ssSetDWorkName(S, index, name) ((&(S)->work_name)[index] = (name))
#define ssSetOptions(S, bits) ((S)->options = (bits))
#define ssSetErrorStatus(S, message) ((S)->error = (message))
#define ssGetDWork(S, index) ((void *)(&(S)->work)[index])
#define ssGetOutputPortRealSignal(S, port) ((S)->y + (port))

static const real_T *ssGetInputPortRealSignal(SimStruct *S, int port)
{
    if (!S->contiguous[port] || S->input_widths[port] != 1 || (S->in_outputs && !S->direct[port])) abort();
    return S->u + port;
}

#endif
