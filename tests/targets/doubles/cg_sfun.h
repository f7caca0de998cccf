/* A mock of Simulink's engine, with two blocks of the S-function that includes this.
 * Each row on stdin holds the input ports of both. Writes the sample time and each input's feedthrough, then a row of
 * the output ports of both for each row read. */
#include <stdio.h>
#include <string.h>

#if !defined(MDL_START) || !defined(MDL_INITIALIZE_CONDITIONS) || !defined(MDL_UPDATE) || S_FUNCTION_LEVEL != 2
#error "Simulink would not call every method"
#endif

#define GUARD 0x5A

static SimStruct blocks[2];

static void call_outputs(SimStruct *S)
{
    S->in_outputs = 1;
    mdlOutputs(S, 0);
    S->in_outputs = 0;
}

int main(void)
{
    SimStruct *S;
    double row[PORTS];
    int i;
    for (S = blocks; S < blocks + 2; ++S) {
        mdlInitializeSizes(S);
        mdlInitializeSampleTimes(S);
        if (S->rates != 1 || S->works != 1 || S->offset != 0.0 || strcmp(S->work_name, "work")) abort();
        S->work = (real_T *)malloc(8 * (size_t)(S->work_width + 1));
        memset(S->work, GUARD, 8 * (size_t)(S->work_width + 1));
        mdlStart(S);
        if (S->error) fprintf(stderr, "%s\n", S->error);
        mdlInitializeConditions(S);
    }
    fwrite(&blocks->period, 8, 1, stdout);
    for (i = 0; i < blocks->inputs; ++i) row[i] = blocks->direct[i];
    fwrite(row, 8, (size_t)blocks->inputs, stdout);
    while (!feof(stdin)) {
        for (S = blocks; S < blocks + 2 && fread(row, 8, (size_t)S->inputs, stdin); ++S) {
            /* A solver may try other inputs before those of the sample. */
            for (i = 0; i < S->inputs; ++i) S->u[i] = 1.0 - row[i];
            call_outputs(S);
            memcpy(S->u, row, sizeof row);
            call_outputs(S);
            fwrite(S->y, 8, (size_t)S->outputs, stdout);
        }
        while (S > blocks) mdlUpdate(--S, 0);
    }
    for (S = blocks; S < blocks + 2; ++S) {
        mdlTerminate(S);
        if (*(unsigned char *)(S->work + S->work_width) != GUARD) abort();
    }
    return 0;
}
