/* Two FMUs, linked statically, in closed loop with one sample of delay. Reads the disturbance, and writes the plant's
 * output and the command. The controller is enabled at the sample that the third argument gives. */
#include <stdio.h>
#include <stdlib.h>

#include "fmi2FunctionTypes.h"

#define DECLARE(model) \
    fmi2InstantiateTYPE model##_fmi2Instantiate; \
    fmi2SetupExperimentTYPE model##_fmi2SetupExperiment; \
    fmi2EnterInitializationModeTYPE model##_fmi2EnterInitializationMode; \
    fmi2ExitInitializationModeTYPE model##_fmi2ExitInitializationMode; \
    fmi2SetRealTYPE model##_fmi2SetReal; \
    fmi2SetBooleanTYPE model##_fmi2SetBoolean; \
    fmi2GetRealTYPE model##_fmi2GetReal; \
    fmi2DoStepTYPE model##_fmi2DoStep; \
    fmi2FreeInstanceTYPE model##_fmi2FreeInstance; \
    static fmi2Component model
#define START(model, token) \
    model = model##_fmi2Instantiate(#model, fmi2CoSimulation, token, "", &callbacks, 0, 0); \
    require(model##_fmi2SetupExperiment(model, 0, 0, 0, 0, 0)); \
    require(model##_fmi2EnterInitializationMode(model)); \
    require(model##_fmi2ExitInitializationMode(model))
#define STEP(model, u, output, y) \
    require(model##_fmi2SetReal(model, references, 1, u)); \
    require(model##_fmi2DoStep(model, sample * DT, DT, 1)); \
    require(model##_fmi2GetReal(model, references + output, 1, y))

DECLARE(plant);
DECLARE(controller);

static void require(fmi2Status status)
{
    if (status != fmi2OK) abort();
}

int main(int count, char **arguments)
{
    const fmi2CallbackFunctions callbacks = {0, calloc, free, 0, 0};
    const fmi2ValueReference references[] = {0, 1, 2, 3, 4};
    double u, y[2] = {0, 0};
    int sample;
    if (count != 4) return 1;
    START(plant, arguments[1]);
    START(controller, arguments[2]);
    for (sample = 0; fread(&u, sizeof u, 1, stdin); ++sample) {
        const fmi2Boolean enable = sample >= atoi(arguments[3]);
        u += y[1];
#if PLANT_FEEDTHROUGH
        STEP(plant, &u, 1, y);
#else
        require(plant_fmi2GetReal(plant, references + 1, 1, y));
        STEP(plant, &u, 1, &u); /* the output at the end of the step belongs to the next sample */
#endif
        require(controller_fmi2SetBoolean(controller, references + 1, 1, &enable));
        STEP(controller, y, 4, y + 1);
        fwrite(y, sizeof y, 1, stdout);
    }
    plant_fmi2FreeInstance(plant);
    controller_fmi2FreeInstance(controller);
    return 0;
}
